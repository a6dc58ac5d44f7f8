//! Model weights on disk: safetensors, MXNet `.params` files and a shim's envelope.

mod envelope;
mod mxnet;
mod names;
mod safetensors;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

use ::safetensors::Dtype;
pub(crate) use envelope::Envelope;
use half::{bf16, f16};
use indexmap::IndexMap;
use ndarray::ArrayD;

use crate::base::bounded;
pub use crate::base::error::weights::WeightsError;

type Result<T, E = WeightsError> = std::result::Result<T, E>;

/// The largest model as f64, and room for a header.
const MAX_BYTES: u64 = 8 * fedkern::MAX_LEN as u64 + (1 << 30);

/// Named `f32` tensors in order, with text metadata: what a weights file holds.
///
/// ```
/// use fedkern_runtime::weights::Tensors;
///
/// let layout = [("0.weight".to_owned(), vec![1, 2]), ("0.bias".to_owned(), vec![1])];
/// let file = Tensors::from_flat(&layout, &[1.0, 2.0, 0.5])?.to_safetensors();
/// assert_eq!(Tensors::from_bytes(&file)?.arrange(&layout)?, [1.0, 2.0, 0.5]);
/// # Ok::<(), fedkern_runtime::weights::WeightsError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tensors {
    arrays: IndexMap<String, ArrayD<f32>>,
    metadata: BTreeMap<String, String>,
    /// The file gave no names, so that only the order tells the tensors apart.
    unnamed: bool,
    /// A model file's int8 trunk, which lies beside the floats as a tensor of bytes.
    trunk: Option<Vec<u8>>,
}

impl Tensors {
    /// No tensors and no metadata.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a file in any format that [`from_bytes`](Self::from_bytes) takes.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let formats = [safetensors::recognises, mxnet::recognises, envelope::recognises];
        let bytes = bounded::read_if(path, MAX_BYTES, |start| formats.iter().any(|format| format(start)))
            .map_err(|cause| WeightsError::Read { path: path.into(), cause })?;
        Self::from_bytes(&bytes)
            .map_err(|cause| WeightsError::InFile { path: path.into(), cause: cause.into() })
    }

    /// Reads safetensors, MXNet `.params` or a [shim's bytes](crate::shim::Shim::to_bytes), telling them apart by content.
    ///
    /// Arrays without names are called `#0`, `#1` and so on.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match Self::from_state(bytes) {
            Err(WeightsError::UnknownFormat) if envelope::recognises(bytes) => {
                Envelope::from_bytes(bytes)?.tensors()
            }
            bare => bare,
        }
    }

    fn from_state(bytes: &[u8]) -> Result<Self> {
        // safetensors goes first: it starts with a length, which may equal MXNet's magic.
        if safetensors::recognises(bytes) {
            safetensors::read(bytes)
        } else if mxnet::recognises(bytes) {
            mxnet::read(bytes)
        } else {
            Err(WeightsError::UnknownFormat)
        }
    }

    /// Cuts a flat vector into the tensors of `layout`. The inverse of [`arrange`](Self::arrange).
    pub fn from_flat(layout: &[(String, Vec<usize>)], mut values: &[f32]) -> Result<Self> {
        let mut tensors = Self::new();
        for (name, shape) in layout {
            let len = shape.iter().fold(1_usize, |len, &dim| len.saturating_mul(dim));
            let (own, rest) = values.split_at(len.min(values.len()));
            tensors.push_values(name.clone(), shape, own.to_vec())?;
            values = rest;
        }
        if values.is_empty() { Ok(tensors) } else { Err(WeightsError::LeftOver { count: values.len() }) }
    }

    /// Appends a tensor, under a name that no other has.
    pub fn push(&mut self, name: impl Into<String>, array: ArrayD<f32>) -> Result<()> {
        let name = name.into();
        let is_the_trunks = self.trunk.is_some() && name == safetensors::TRUNK_NAME;
        if name == safetensors::METADATA_KEY || is_the_trunks || self.arrays.contains_key(&name) {
            return Err(WeightsError::NameTaken { name });
        }
        self.arrays.insert(name, array);
        Ok(())
    }

    /// Appends a tensor from a file's little-endian elements, rounded to nearest. A batch norm's count is passed over.
    fn push_stored(&mut self, name: String, shape: &[usize], dtype: Dtype, bytes: &[u8]) -> Result<()> {
        fn each<const N: usize>(bytes: &[u8], decode: impl Fn([u8; N]) -> f32) -> Vec<f32> {
            bytes.as_chunks().0.iter().copied().map(decode).collect()
        }
        if names::is_batch_count(&name) {
            return Ok(());
        }
        let values = match dtype {
            Dtype::F16 => each(bytes, |element| f16::from_le_bytes(element).to_f32()),
            Dtype::BF16 => each(bytes, |element| bf16::from_le_bytes(element).to_f32()),
            Dtype::F32 => each(bytes, f32::from_le_bytes),
            Dtype::F64 => each(bytes, |element| f64::from_le_bytes(element) as f32),
            other => return Err(WeightsError::ElementType { name, found: other.to_string().to_lowercase() }),
        };
        self.push_values(name, shape, values)
    }

    fn push_values(&mut self, name: String, shape: &[usize], values: Vec<f32>) -> Result<()> {
        let found = values.len();
        match ArrayD::from_shape_vec(shape, values) {
            Ok(array) => self.push(name, array),
            Err(_) => Err(WeightsError::Length { name, shape: shape.into(), found }),
        }
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&ArrayD<f32>> {
        self.arrays.get(name)
    }

    /// The tensors with their names, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &ArrayD<f32>)> {
        self.arrays.iter().map(|(name, array)| (name.as_str(), array))
    }

    pub(crate) fn trunk(&self) -> Option<&[u8]> {
        self.trunk.as_deref()
    }

    pub(crate) fn set_trunk(&mut self, bytes: Option<&[u8]>) {
        self.trunk = bytes.map(Vec::from);
    }

    /// The text that is saved beside the tensors.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// The metadata, to change it.
    pub fn metadata_mut(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.metadata
    }

    /// A safetensors file. Equal tensors in the same order give equal bytes, and −0 is written as +0.
    pub fn to_safetensors(&self) -> Vec<u8> {
        safetensors::write(self)
    }

    /// All values as one vector, in the order of `layout` and row-major within each tensor.
    ///
    /// Tensors are matched by name, or in order if the file gave no names. One that is missing, extra, of
    /// another shape or not finite is an error.
    pub fn arrange(&self, layout: &[(String, Vec<usize>)]) -> Result<Vec<f32>> {
        let find = |position, name: &String| {
            if self.unnamed { self.arrays.get_index(position) } else { self.arrays.get_key_value(name) }
        };
        let mut spare: IndexMap<_, _> = self.arrays.iter().collect();
        let matches =
            Vec::from_iter(layout.iter().enumerate().map(|(position, (name, _))| find(position, name)));
        for (name, _) in matches.iter().flatten() {
            spare.shift_remove(name);
        }

        let mut flat = Vec::new();
        for ((name, expected), found) in layout.iter().cloned().zip(matches) {
            let Some((_, array)) = found else {
                let spare = spare.into_keys().cloned().collect();
                return Err(WeightsError::Missing { name, expected, spare });
            };
            if array.shape() != expected {
                return Err(WeightsError::Shape { name, expected, found: array.shape().into() });
            }
            if let Some((index, &value)) = array.iter().enumerate().find(|(_, value)| !value.is_finite()) {
                return Err(WeightsError::NotFinite { name, index, value });
            }
            flat.extend(array);
        }
        match spare.first() {
            Some((&name, array)) => {
                Err(WeightsError::Extra { name: name.clone(), found: array.shape().into() })
            }
            None => Ok(flat),
        }
    }
}

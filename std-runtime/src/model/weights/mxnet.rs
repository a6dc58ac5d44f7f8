//! MXNet's `.params` format, little-endian and without padding:
//!
//! ```text
//! file:  u64 0x112 | u64 0 | u64 count | arrays | u64 names (0 or count) | each name: u64 length, bytes
//! array: u32 magic | i32 storage | i32 ndim | i64 dims[] | i32 device type | i32 device id | i32 dtype | data
//! ```
//!
//! Version 1 has no storage field. The oldest form has no magic either, and its dims are u32.

use safetensors::Dtype::{self, *};

use super::{Tensors, WeightsError};

const FILE_MAGIC: [u8; 8] = 0x112_u64.to_le_bytes();
const V1: u32 = 0xF993_FAC8;
const V2: u32 = 0xF993_FAC9;
const V3: u32 = 0xF993_FACA;

/// The types of element, by MXNet's number for each.
const DTYPES: [Dtype; 13] = [F32, F64, F16, U8, I32, I8, I64, BOOL, I16, U16, U32, U64, BF16];

pub(super) fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(&FILE_MAGIC)
}

pub(super) fn read(bytes: &[u8]) -> Result<Tensors, WeightsError> {
    let mut file = Reader { rest: bytes };
    file.take(16, "the header")?;
    // Nothing is reserved for a count: a false one ends at the end of the file.
    let count = file.u64("the header")?;
    let arrays = (0..count).map(|index| file.array(index)).collect::<Result<Vec<_>, _>>()?;
    let named = file.u64("the number of names")?;
    let names: Vec<_> = match named {
        0 => (0..count).map(positional_name).collect(),
        _ if named == count => (0..count).map(|_| file.name()).collect::<Result<_, _>>()?,
        _ => return Err(damaged(format!("it has {named} names for {count} arrays"))),
    };
    if !file.rest.is_empty() {
        return Err(damaged(format!("{} bytes follow its end", file.rest.len())));
    }
    let mut tensors = Tensors { unnamed: named == 0, ..Tensors::new() };
    for (name, array) in names.into_iter().zip(arrays) {
        tensors.push_stored(name, &array.shape, array.dtype, array.data)?;
    }
    Ok(tensors)
}

fn positional_name(index: u64) -> String {
    format!("#{index}")
}

/// PyTorch's name for a parameter: `arg:norm_gamma` is `norm.weight`.
fn pytorch_name(name: &str) -> String {
    let name = name.strip_prefix("arg:").or(name.strip_prefix("aux:")).unwrap_or(name);
    match name.rsplit_once(['.', '_']) {
        Some((layer, "weight" | "gamma")) => format!("{layer}.weight"),
        Some((layer, "bias" | "beta")) => format!("{layer}.bias"),
        None if name == "gamma" => "weight".into(),
        None if name == "beta" => "bias".into(),
        _ => name.into(),
    }
}

fn damaged(reason: String) -> WeightsError {
    WeightsError::Damaged { format: "MXNet .params file", reason }
}

/// An array as the file holds it. Its name comes later.
struct Array<'a> {
    shape: Vec<usize>,
    dtype: Dtype,
    data: &'a [u8],
}

struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn array(&mut self, index: u64) -> Result<Array<'a>, WeightsError> {
        let name = positional_name(index);
        let what = &format!("array {name}");
        let magic = self.u32(what)?;
        let storage = if matches!(magic, V2 | V3) { self.u32(what)? } else { 0 };
        if storage != 0 {
            let storage = match storage {
                1 => "row_sparse".into(),
                2 => "csr".into(),
                other => format!("unknown ({other})"),
            };
            return Err(WeightsError::Sparse { name, storage });
        }
        let dims: Result<Vec<u64>, _> = match magic {
            V1 | V2 | V3 => (0..self.u32(what)?).map(|_| self.u64(what)).collect(),
            ndim => (0..ndim).map(|_| self.u32(what).map(u64::from)).collect(),
        };
        let shape = Vec::from_iter(dims?.into_iter().map(saturate));
        // Only version 3 has scalars. Before it, no dims meant an array that was never filled.
        if shape.is_empty() && magic != V3 {
            return Err(damaged(format!("{what} was saved before it had a shape")));
        }
        let _device = self.take(8, what)?;
        let number = self.u32(what)?;
        let Some(&dtype) = DTYPES.get(number as usize) else {
            return Err(WeightsError::ElementType { name, found: format!("the unknown type {number}") });
        };
        let bytes = shape.iter().fold(dtype.bitsize() / 8, |bytes, &dim| bytes.saturating_mul(dim));
        Ok(Array { shape, dtype, data: self.take(bytes, what)? })
    }

    fn name(&mut self) -> Result<String, WeightsError> {
        let len = self.u64("a name")?;
        let name = str::from_utf8(self.take(saturate(len), "a name")?);
        name.map(pytorch_name).map_err(|_| damaged("a name is not UTF-8".into()))
    }

    fn take(&mut self, len: usize, what: &str) -> Result<&'a [u8], WeightsError> {
        let left = self.rest.len();
        let taken = self.rest.split_off(..len);
        taken.ok_or_else(|| damaged(format!("{what} needs {len} more bytes, but {left} are left")))
    }

    fn word<const N: usize>(&mut self, what: &str) -> Result<[u8; N], WeightsError> {
        self.take(N, what).map(|bytes| std::array::from_fn(|i| bytes[i]))
    }

    fn u32(&mut self, what: &str) -> Result<u32, WeightsError> {
        self.word(what).map(u32::from_le_bytes)
    }

    fn u64(&mut self, what: &str) -> Result<u64, WeightsError> {
        self.word(what).map(u64::from_le_bytes)
    }
}

/// A size past `usize` is also past the end of the file, and is refused as that.
fn saturate(size: u64) -> usize {
    usize::try_from(size).unwrap_or(usize::MAX)
}

//! The constants that a file stores: in itself, or in a data file beside it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use half::{bf16, f16};

use super::constant::{Allowance, Constant};
use super::operator::lengths;
use crate::base::clipped;
use crate::model::onnx::proto::{DataLocation, DataType, TensorProto};

/// How the elements of one type are stored.
pub(super) struct Element {
    bytes: usize,
    pub is_integer: bool,
    /// The value of its bits.
    decode: fn(u64) -> f64,
}

impl Element {
    pub fn of(data_type: i32) -> Result<Self, String> {
        let float = |bytes, decode| Ok(Self { bytes, is_integer: false, decode });
        let integer = |bytes, decode| Ok(Self { bytes, is_integer: true, decode });
        match DataType::try_from(data_type) {
            Ok(DataType::Float) => float(4, |bits| f32::from_bits(bits as u32).into()),
            Ok(DataType::Double) => float(8, f64::from_bits),
            Ok(DataType::Float16) => float(2, |bits| f16::from_bits(bits as u16).into()),
            Ok(DataType::Bfloat16) => float(2, |bits| bf16::from_bits(bits as u16).into()),
            Ok(DataType::Uint8 | DataType::Bool) => integer(1, |bits| (bits as u8).into()),
            Ok(DataType::Int8) => integer(1, |bits| (bits as i8).into()),
            Ok(DataType::Uint16) => integer(2, |bits| (bits as u16).into()),
            Ok(DataType::Int16) => integer(2, |bits| (bits as i16).into()),
            Ok(DataType::Int32) => integer(4, |bits| (bits as i32).into()),
            Ok(DataType::Int64) => integer(8, |bits| bits as i64 as f64),
            _ => Err(format!("fedkern does not read ONNX's element type {data_type}")),
        }
    }

    fn decode_all(&self, raw: &[u8]) -> Vec<f64> {
        let little_endian = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        raw.chunks(self.bytes).map(little_endian).map(self.decode).collect()
    }
}

/// A tensor's values. A data file is looked for in `folder`.
pub(super) fn load(
    tensor: &TensorProto,
    folder: Option<&Path>,
    allowance: &mut Allowance,
) -> Result<Constant, String> {
    let mut load = || {
        let element = Element::of(tensor.data_type)?;
        let dims = lengths(&tensor.dims)?;
        let len = allowance.check_stored(&dims)?;
        let values = if tensor.data_location == DataLocation::External as i32 {
            element.decode_all(&external(tensor, folder, len * element.bytes)?)
        } else {
            internal(tensor, &element, len)?
        };
        allowance.store(&dims, element.is_integer, values)
    };
    load().map_err(|reason| format!("the tensor {:?}: {reason}", clipped(&tensor.name)))
}

fn internal(tensor: &TensorProto, element: &Element, len: usize) -> Result<Vec<f64>, String> {
    if tensor.raw_data.len() == len * element.bytes {
        return Ok(element.decode_all(&tensor.raw_data));
    }
    Ok(match tensor.data_type() {
        _ if !tensor.raw_data.is_empty() => {
            return Err(format!("it has {} bytes, and needs {}", tensor.raw_data.len(), len * element.bytes));
        }
        DataType::Float => tensor.float_data.iter().map(|&value| value.into()).collect(),
        DataType::Double => tensor.double_data.clone(),
        DataType::Int64 => tensor.int64_data.iter().map(|&value| value as f64).collect(),
        _ => tensor.int32_data.iter().map(|&bits| (element.decode)(bits as u64)).collect(),
    })
}

/// The `len` bytes that a tensor has in a data file.
fn external(tensor: &TensorProto, folder: Option<&Path>, len: usize) -> Result<Vec<u8>, String> {
    let entry =
        |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
    let number = |key: &str| {
        let parsed = entry(key).map(|text| text.parse::<u64>()).transpose();
        parsed.map_err(|_| format!("its {key} in a data file is not a number"))
    };
    let location = entry("location").ok_or("it names no data file")?;
    if let Some(length) = number("length")?.filter(|&length| length != len as u64) {
        return Err(format!("it has {length} bytes, and needs {len}"));
    }
    let offset = number("offset")?.unwrap_or(0);
    let read =
        folder.ok_or(ErrorKind::NotFound.into()).and_then(|folder| read_part(folder, location, offset, len));
    read.map_err(|error| {
        let file = format!("its values are in the file {:?}", clipped(location));
        match error.kind() {
            ErrorKind::NotFound => {
                format!(
                    "{file}, which is missing; put it beside the model, or export with external_data=False"
                )
            }
            _ => format!("{file}, which cannot be read: {error}"),
        }
    })
}

/// Part of a plain file within `folder`. A model from elsewhere must not make weights of the user's other files.
fn read_part(folder: &Path, location: &str, offset: u64, len: usize) -> io::Result<Vec<u8>> {
    // The folder of a bare file name is empty.
    let folder = Path::new(".").join(folder).canonicalize()?;
    let path = folder.join(location).canonicalize()?;
    if !path.starts_with(&folder) || !path.is_file() {
        return Err(io::Error::other("it is not a plain file within the model's folder"));
    }
    let mut file = File::open(path)?;
    if offset.saturating_add(len as u64) > file.metadata()?.len() {
        return Err(io::Error::other("it is cut short, or belongs to another model"));
    }
    let mut bytes = vec![0; len];
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

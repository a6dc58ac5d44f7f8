//! The safetensors format: the length of a JSON header, the header, the data.

use safetensors::{Dtype, SafeTensors};
use serde_json::{Map, Value, json};

use super::{Tensors, WeightsError};

pub(super) const METADATA_KEY: &str = "__metadata__";
pub(super) const TRUNK_NAME: &str = "int8_trunk";

pub(super) fn recognises(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

pub(super) fn read(bytes: &[u8]) -> Result<Tensors, WeightsError> {
    let (header_len, header) = SafeTensors::read_metadata(bytes).map_err(|error| WeightsError::Damaged {
        format: "safetensors file",
        reason: format!("{error} (it is {} bytes long)", bytes.len()),
    })?;
    // `read_metadata` has checked that the offsets cover exactly these bytes.
    let data = &bytes[size_of::<u64>() + header_len..];
    let mut entries = Vec::from_iter(header.tensors());
    entries.sort_by(|(a, a_info), (b, b_info)| (a_info.data_offsets, a).cmp(&(b_info.data_offsets, b)));

    let mut tensors = Tensors::new();
    tensors.metadata_mut().extend(header.metadata().clone().unwrap_or_default());
    for (name, info) in entries {
        let (start, end) = info.data_offsets;
        if name == TRUNK_NAME && info.dtype == Dtype::U8 {
            tensors.set_trunk(Some(&data[start..end]));
        } else {
            tensors.push_stored(name, &info.shape, info.dtype, &data[start..end])?;
        }
    }
    Ok(tensors)
}

// The crate's own writer orders the metadata by a random hash, so its files differ from run to run.
pub(super) fn write(tensors: &Tensors) -> Vec<u8> {
    let mut header = Map::new();
    if !tensors.metadata().is_empty() {
        header.insert(METADATA_KEY.into(), json!(tensors.metadata()));
    }
    let mut data = Vec::new();
    for (name, array) in tensors.iter() {
        let start = data.len();
        // Adding zero turns −0 into +0.
        data.extend(array.iter().flat_map(|value| (value + 0.0).to_le_bytes()));
        let info = json!({ "data_offsets": [start, data.len()], "dtype": "F32", "shape": array.shape() });
        header.insert(name.into(), info);
    }
    if let Some(trunk) = tensors.trunk() {
        let offsets = [data.len(), data.len() + trunk.len()];
        data.extend(trunk);
        header.insert(
            TRUNK_NAME.into(),
            json!({ "data_offsets": offsets, "dtype": "U8", "shape": [trunk.len()] }),
        );
    }
    // Any crate in a build can switch serde_json to insertion order.
    header.sort_keys();
    let mut header = Value::Object(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');
    [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat()
}

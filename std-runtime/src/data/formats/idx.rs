//! IDX, the format of MNIST: images in one file and labels in another.

use std::path::{Path, PathBuf};

use super::array::{Array, Header, Kind};
use super::input::Input;
use super::{Request, Want};
use crate::data::samples::Samples;
use crate::data::{DataError, Result};

pub(super) fn read(images: Input, path: &Path, request: &Request) -> Result<Samples> {
    let mut samples = array(images)?.alone(request)?;
    let Samples { features, origin, labels, .. } = &mut samples;
    if let (&[height, width], false) = (features.shape(), request.source.channels_last) {
        features.reshape(&[1, height, width], &origin.file)?;
    }
    if request.labels == Want::Yes {
        let problem = || format!("is needed: no labels-idx1 file lies beside {}", origin.file);
        let labels_path =
            labels_beside(path).ok_or_else(|| DataError::setting(request.labels_key(), problem()))?;
        *labels = array(Input::open(&labels_path)?)?.labels(features.len(), request.gaps)?;
    }
    Ok(samples)
}

/// The labels under the usual name, gzipped or not.
fn labels_beside(images: &Path) -> Option<PathBuf> {
    let name = images.file_name()?.to_str()?;
    let labels = name.replace("images-idx3", "labels-idx1").replace("images.idx3", "labels.idx1");
    let other_packing = labels.strip_suffix(".gz").map_or_else(|| format!("{labels}.gz"), String::from);
    let candidates = (labels != name).then_some([labels, other_packing])?;
    candidates.into_iter().map(|name| images.with_file_name(name)).find(|path| path.exists())
}

pub(super) fn array(mut input: Input) -> Result<Array> {
    let magic = input.header_bytes(4)?;
    let (kind, item_bytes) = match magic[..3] {
        [0, 0, 0x08] => (Kind::Unsigned, 1),
        [0, 0, 0x09] => (Kind::Signed, 1),
        [0, 0, 0x0B] => (Kind::Signed, 2),
        [0, 0, 0x0C] => (Kind::Signed, 4),
        [0, 0, 0x0D] => (Kind::Float, 4),
        [0, 0, 0x0E] => (Kind::Float, 8),
        _ => return Err(DataError::format(input.place, format!("no IDX file starts with {magic:02x?}"))),
    };
    let lengths = input.header_bytes(4 * usize::from(magic[3]))?;
    let axes = lengths.as_chunks().0.iter().map(|&len| u32::from_be_bytes(len) as usize).collect();
    Array::new(Header { kind, item_bytes, big_endian: true, column_major: false, axes }, input)
}

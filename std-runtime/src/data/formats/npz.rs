//! NumPy's .npz: a zip archive of .npy arrays.
//!
//! ndarray-npy must be told an array's type beforehand, reads no text, and allocates what a header
//! claims, so the header is parsed here.

use std::io::{BufReader, Read, Seek, SeekFrom};

use zip::{CompressionMethod, ZipArchive};

use super::array::{Array, Header, Kind};
use super::input::{Input, MAX_DEFLATE_RATIO};
use super::{DEFAULT_LABEL, Request};
use crate::base::{clipped, listed};
use crate::data::samples::{Labels, Origin, Samples};
use crate::data::{Column, DataError, Result};

/// NumPy itself refuses headers over 10,000 bytes.
const MAX_HEADER_BYTES: usize = 1 << 16;

pub(super) fn read(mut reader: impl Read + Seek, file: &str, request: &Request) -> Result<Samples> {
    request.refuse_ignore(file)?;
    let size = reader.seek(SeekFrom::End(0)).map_err(|cause| DataError::io(file, cause))?;
    let zip = ZipArchive::new(reader).map_err(|cause| DataError::io(file, cause))?;
    let mut archive = Archive { zip, file, size };

    let features = archive.array("x")?.features()?;
    let labels = match request.labels {
        None => Labels::NONE,
        Some([]) => archive.array("y")?.labels(&features)?,
        Some(_) if request.has_default_label() && archive.index_of(DEFAULT_LABEL).is_none() => {
            archive.array("y")?.labels(&features)?
        }
        Some([Column::Name(name)]) => archive.array(name)?.labels(&features)?,
        Some(_) => return Err(DataError::setting("data.label", format!("must name one array of {file}"))),
    };
    let owners = match request.client {
        None => None,
        Some(Column::Name(name)) => Some(archive.array(name)?.names(&features)?),
        Some(_) => return Err(DataError::setting("data.client", format!("must name an array of {file}"))),
    };
    Ok(Samples { features, labels, owners, origin: Origin::of_arrays(file) })
}

struct Archive<'a, R> {
    zip: ZipArchive<R>,
    file: &'a str,
    size: u64,
}

impl<R: Read + Seek> Archive<'_, R> {
    fn index_of(&self, name: &str) -> Option<usize> {
        self.zip.index_for_name(&format!("{name}.npy"))
    }

    fn array(&mut self, name: &str) -> Result<Array<'_>> {
        let Some(index) = self.index_of(name) else {
            let entries = self.zip.file_names().flatten();
            let arrays: Vec<String> =
                entries.filter_map(|entry| entry.strip_suffix(".npy").map(Into::into)).collect();
            let hint = match arrays[..] {
                [] => "if it is a spreadsheet or a zipped table, save the table as CSV".into(),
                _ => format!("its arrays are {}", listed(&arrays)),
            };
            let wanted = format!("array {name:?}");
            return Err(DataError::NotFound { place: self.file.into(), wanted, hint });
        };
        let place = format!("{}, array {name:?}", self.file);
        let entry = self.zip.by_index(index).map_err(|cause| DataError::io(&place, cause))?;
        let ratio = if entry.compression() == CompressionMethod::Stored { 1 } else { MAX_DEFLATE_RATIO };
        let at_most = entry.size().min(self.size.saturating_mul(ratio));
        let mut input = Input { place, reader: Box::new(BufReader::new(entry)), at_most };
        Array::new(read_header(&mut input)?, input)
    }
}

fn read_header(input: &mut Input) -> Result<Header> {
    let length_bytes = match input.header_bytes(8)?[..] {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _] => 2,
        [0x93, b'N', b'U', b'M', b'P', b'Y', 2 | 3, _] => 4,
        _ => return Err(DataError::format(&input.place, "is not a .npy array of version 1, 2 or 3")),
    };
    let len =
        input.header_bytes(length_bytes)?.iter().rev().fold(0, |len, &byte| len << 8 | usize::from(byte));
    if len > MAX_HEADER_BYTES {
        let limit = MAX_HEADER_BYTES as u64;
        return Err(DataError::TooLarge { place: input.place.clone(), limit, unit: "bytes in a header" });
    }
    let text = String::from_utf8_lossy(&input.header_bytes(len)?).replace('"', "'").replace(' ', "");
    parse_header(&text).ok_or_else(|| {
        let problem = if text.contains("'|O") {
            "holds pickled Python objects; convert it with .astype(str) or .astype(\"float32\")".into()
        } else {
            format!("is not a plain array of real numbers or text: {}", clipped(text.trim()))
        };
        DataError::format(&input.place, problem)
    })
}

/// Parses `{'descr':'<f4','fortran_order':False,'shape':(3,2),}`.
fn parse_header(text: &str) -> Option<Header> {
    let between = |start: &str, end: &[char]| Some(text.split_once(start)?.1.split_once(end)?.0);
    let (order, descr) = between("'descr':'", &['\''])?.split_at_checked(1)?;
    let (letter, count) = descr.split_at_checked(1)?;
    let count: usize = count.parse().ok()?;
    let (kind, item_bytes) = match letter {
        "u" | "b" => (Kind::Unsigned, count),
        "i" => (Kind::Signed, count),
        "f" => (Kind::Float, count),
        "S" => (Kind::Bytes, count),
        "U" => (Kind::Utf32, count.checked_mul(4)?),
        _ => return None,
    };
    let column_major = between("'fortran_order':", &[',', '}'])?.to_lowercase().parse().ok()?;
    // Python 2 wrote an L after long integers.
    let lengths = between("'shape':(", &[')'])?.split_terminator(',');
    let axes = lengths.map(|len| len.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
    Some(Header { kind, item_bytes, big_endian: order == ">", column_major, axes })
}

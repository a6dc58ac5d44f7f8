//! Files that people take for tables, and that are refused as what they are.

use serde::de::IgnoredAny;

pub(super) const SPREADSHEET: &str = "is a spreadsheet, which fedkern does not read; save the sheet as CSV";

/// Why a file that starts with these bytes is not read, if it is of a known kind.
pub(super) fn refusal(start: &[u8]) -> Option<String> {
    let kinds: [(&[u8], _); 5] = [
        (b"PAR1\x15", "a Parquet file"),
        (b"\x89HDF", "an HDF5 file"),
        (b"MATLAB 5.0 MAT", "a MATLAB file"),
        (b"MATLAB 7.3 MAT", "a MATLAB file"),
        (b"SQLite format 3\0", "an SQLite database"),
    ];
    if start.starts_with(b"\xd0\xcf\x11\xe0") {
        return Some(SPREADSHEET.into());
    }
    let kind = kinds.into_iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, kind)| kind);
    let kind = kind.or(is_json(start).then_some("JSON"))?;
    Some(format!("is {kind}, which fedkern does not read; save its rows as CSV, or its arrays as .npz"))
}

/// Whether they are a JSON object or list with no table below it, or the start of one. A title such as `[data]` is not.
fn is_json(start: &[u8]) -> bool {
    let text = encoding_rs::UTF_8.decode(start).0;
    let text = text.trim_start();
    if !text.starts_with(['{', '[']) {
        return false;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => {
            text[values.byte_offset()..].trim_start().chars().next().is_none_or(|next| "{[".contains(next))
        }
        // Python also writes NaN, which is no JSON.
        Some(Err(error)) => error.is_eof() || text[1..].trim_start().starts_with(['"', '{', '[']),
        None => false,
    }
}

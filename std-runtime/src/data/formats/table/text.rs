//! From bytes in any usual encoding to text whose lines end in `\n`.

use std::borrow::Cow;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::data::formats::input::Input;
use crate::data::{DataError, Result, memory};

const MAX_BYTES: u64 = 2 << 30;
const MAX_LINE_BYTES: u64 = 16 << 20;

pub(super) fn read(mut input: Input, path: &Path) -> Result<String> {
    decode(read_within_limits(&mut input, path)?)
        .ok_or_else(|| DataError::format(input.place, "is not text, .npz or IDX; save it as CSV in UTF-8"))
}

/// The text of a file, or `None` if it holds none.
pub(crate) fn decode(mut bytes: Vec<u8>) -> Option<String> {
    let encoding = match bytes[..] {
        // `Encoding::decode` knows UTF-16 only by a byte-order mark.
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ => encoding_of(&bytes),
    };
    let text = match encoding.decode(&bytes) {
        (_, _, true) => return None,
        (Cow::Owned(text), ..) => text,
        // The bytes are the text already, and a copy would double a large table's memory.
        (Cow::Borrowed(text), ..) => {
            let mark_len = bytes.len() - text.len();
            bytes.drain(..mark_len);
            String::from_utf8(bytes).ok()?
        }
    };
    (!text.contains('\0')).then(|| if text.contains('\r') { with_line_feeds(text) } else { text })
}

/// The encoding of text that has no byte-order mark. A detector of code pages would take a header with three `µT`
/// for Chinese, and so rename its columns.
pub(in crate::data::formats) fn encoding_of(bytes: &[u8]) -> &'static Encoding {
    if Encoding::utf8_valid_up_to(bytes) == bytes.len() { UTF_8 } else { WINDOWS_1252 }
}

/// Works in place, as the text may be most of a run's memory.
fn with_line_feeds(text: String) -> String {
    let mut bytes = text.into_bytes();
    let mut after_return = false;
    bytes.retain_mut(|byte| {
        let keep = !(after_return && *byte == b'\n');
        after_return = *byte == b'\r';
        if after_return {
            *byte = b'\n';
        }
        keep
    });
    String::from_utf8(bytes).expect("only ASCII bytes changed")
}

/// Reads in pieces, so that an endless line or pipe is refused early.
fn read_within_limits(input: &mut Input, path: &Path) -> Result<Vec<u8>> {
    let place = input.place.clone();
    let too_large = |place, limit, unit| Err(DataError::TooLarge { place, limit, unit });
    let too_long = |place| too_large(place, MAX_BYTES, "bytes in a table; save it as .npz");
    let len = Input::measure(path, MAX_BYTES)?;
    if len > MAX_BYTES {
        return too_long(place);
    }
    let is_line_end = |byte: &u8| matches!(byte, b'\n' | b'\r');
    let mut bytes = Vec::new();
    memory::reserve(&mut bytes, len as usize, &place)?;
    let mut line_start = 0;
    loop {
        let start = bytes.len();
        let piece = input.start()?;
        if piece.is_empty() {
            return Ok(bytes);
        }
        // A piece is far shorter than the limit, so only a line that began before it can be too long.
        let line_len = start - line_start + piece.iter().position(is_line_end).unwrap_or(piece.len());
        if line_len as u64 > MAX_LINE_BYTES {
            return too_large(place, MAX_LINE_BYTES, "bytes in a line");
        }
        if (start + piece.len()) as u64 > MAX_BYTES {
            return too_long(place);
        }
        line_start = piece.iter().rposition(is_line_end).map_or(line_start, |end| start + end + 1);
        if start + piece.len() > bytes.capacity() {
            memory::reserve(&mut bytes, start.max(piece.len()), &place)?;
        }
        bytes.extend_from_slice(piece);
        input.reader.consume(bytes.len() - start);
    }
}

//! From bytes in any usual encoding to text whose lines end in `\n`.

use std::borrow::Cow;
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};
use indexmap::IndexSet;

use crate::data::formats::input::Input;
use crate::data::{DataError, Result, memory};

const MAX_BYTES: u64 = 2 << 30;
const MAX_LINE_BYTES: u64 = 16 << 20;

/// The detector tries some 25 encodings on each byte, which is too slow for all of a large table.
const SAMPLE_WORDS: usize = 10_000;
/// Tells the detector to expect Windows-1252. With no hint it takes `naïve`, `£5` or `µg/m³` for other encodings.
const WESTERN_DOMAIN: &[u8] = b"fr";

pub(super) fn read(mut input: Input, path: &Path) -> Result<String> {
    decode(read_within_limits(&mut input, path)?)
        .ok_or_else(|| DataError::format(input.place, "is not text, .npz or IDX; save it as CSV in UTF-8"))
}

/// The text of a file, or `None` if it holds none.
pub(crate) fn decode(mut bytes: Vec<u8>) -> Option<String> {
    let encoding = match bytes[..] {
        // The detector knows no UTF-16, and `Encoding::decode` knows it only by a byte-order mark.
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

/// The likeliest encoding of text that has no byte-order mark.
pub(in crate::data::formats) fn encoding_of(bytes: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&telling_words(bytes), true);
    let guess = detector.guess(Some(WESTERN_DOMAIN), Utf8Detection::Allow);
    // The rest of the text may refute a guess from a sample. Windows-1252 has a letter for every byte.
    guess.decode_without_bom_handling_and_without_replacement(bytes).map_or(WINDOWS_1252, |_| guess)
}

/// The first word that is not UTF-8, and some that follow, as the detector is made for prose. In a table, a label
/// that is repeated would outvote the rest, and a header with three `µT` would pass for Chinese.
fn telling_words(bytes: &[u8]) -> Vec<u8> {
    // No usual encoding has these bytes inside a letter.
    let ends_word = |byte: &u8| *byte < b'0' || *byte == b';';
    let is_ascii_or_sign = |byte: &u8| matches!(byte, 0..=0x7f | 0xa0..=0xbf);
    let utf8 = &bytes[..Encoding::utf8_valid_up_to(bytes)];
    let start = utf8.iter().rposition(ends_word).map_or(0, |end| end + 1);
    let mut words = bytes[start..].split_inclusive(ends_word).take(SAMPLE_WORDS);
    let mut sample = IndexSet::<&[u8]>::from_iter(words.next());
    sample.extend(words.filter(|word| !word.iter().all(is_ascii_or_sign)));
    Vec::from_iter(sample).concat()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guess_that_later_text_refutes_gives_way_to_windows_1252() {
        let sample = encoding_rs::SHIFT_JIS.encode("これは日本語のテキストです,1\n").0;
        let bytes = [&sample[..], &b"1,2\n".repeat(SAMPLE_WORDS), b"caf\xe9,3\n"].concat();
        assert!(decode(bytes).unwrap().ends_with("café,3\n"));
    }
}

//! From bytes in any usual encoding to text whose lines end in `\n`, a piece at a time.

use std::borrow::Cow;
use std::io::{BufRead, Cursor};
use std::path::Path;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::data::formats::input::Input;
use crate::data::{DataError, Result, memory};

const MAX_BYTES: u64 = 2 << 30;
const MAX_LINE_BYTES: usize = 16 << 20;

/// Little enough to be parsed while it is still in the cache.
const PIECE_BYTES: usize = 1 << 18;

/// A file's text.
pub(super) struct Text<'a> {
    input: Input<'a>,
    decoder: Decoder,
    /// Decoded, and not yet given out.
    pending: String,
    after_return: bool,
    is_at_end: bool,
    /// At least the lines that are not empty.
    pub lines: usize,
    pub bytes: usize,
}

impl<'a> Text<'a> {
    /// Goes through the file once, to hold it to the limits and find its encoding. Only a pipe's bytes are kept.
    pub fn open(mut input: Input<'a>, path: &Path) -> Result<Self> {
        let size = path.metadata().ok().filter(|about| about.is_file()).map(|about| about.len());
        check_size(size.unwrap_or(0), &input.place)?;
        let wide = wide_encoding(input.start()?);
        let mut survey = Survey::default();
        let mut kept = Vec::new();
        let place = input.place.clone();
        while let piece @ [_, ..] = input.start()? {
            survey.add(piece, &place)?;
            if size.is_none() {
                memory::append(&mut kept, piece, &place)?;
            }
            let len = piece.len();
            input.reader.consume(len);
        }
        input.reader = if size.is_some() { Input::open(path)?.reader } else { Box::new(Cursor::new(kept)) };
        let encoding = wide.unwrap_or(if survey.is_utf8() { UTF_8 } else { WINDOWS_1252 });
        Ok(Self {
            input,
            decoder: encoding.new_decoder(),
            pending: String::new(),
            after_return: false,
            is_at_end: false,
            lines: survey.lines + 1,
            bytes: survey.bytes,
        })
    }

    /// The whole text.
    pub fn all(mut self) -> Result<String> {
        memory::check(self.bytes, &self.input.place)?;
        while !self.is_at_end {
            self.decode_more()?;
        }
        if self.pending.contains('\0') { Err(not_text(&self.input.place)) } else { Ok(self.pending) }
    }

    /// The next piece, of at least that many whole lines if there are so many. It is empty at the end.
    pub fn piece(&mut self, least_lines: usize) -> Result<String> {
        let mut end = 0;
        let mut lines = 0;
        let mut is_quoted = false;
        while !self.is_at_end {
            self.decode_more()?;
            let Some(last) = self.pending[end..].rfind('\n') else { continue };
            let fresh = &self.pending.as_bytes()[end..=end + last];
            lines += count(fresh, b'\n');
            is_quoted ^= count(fresh, b'"') % 2 == 1;
            end += last + 1;
            // A quoted cell may span lines, but a stray quote must not keep a whole file in memory.
            if end >= PIECE_BYTES && lines >= least_lines && !is_quoted || end >= MAX_LINE_BYTES {
                let rest = self.pending.split_off(end);
                return Ok(std::mem::replace(&mut self.pending, rest));
            }
        }
        Ok(std::mem::take(&mut self.pending))
    }

    fn decode_more(&mut self) -> Result<()> {
        let place = self.input.place.clone();
        let bytes = self.input.start()?;
        let bytes = &bytes[..bytes.len().min(PIECE_BYTES)];
        self.is_at_end = bytes.is_empty();
        let room = self.decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or_default();
        let mut text = String::with_capacity(room);
        let (result, read) =
            self.decoder.decode_to_string_without_replacement(bytes, &mut text, self.is_at_end);
        if result != DecoderResult::InputEmpty {
            return Err(not_text(&place));
        }
        self.input.reader.consume(read);
        if !text.is_empty() {
            let rest = text.strip_prefix('\n').filter(|_| self.after_return).unwrap_or(&text);
            self.pending.try_reserve(rest.len()).map_err(|cause| DataError::io(&place, cause))?;
            self.pending.push_str(&with_line_feeds(rest));
            self.after_return = text.ends_with('\r');
        }
        Ok(())
    }
}

pub(super) fn not_text(place: &str) -> DataError {
    DataError::format(place, "is not text, .npz or IDX; save it as CSV in UTF-8")
}

pub(super) fn count(bytes: &[u8], wanted: u8) -> usize {
    memchr::memchr_iter(wanted, bytes).count()
}

/// The text of a small file, or `None` if it holds none.
pub(crate) fn decode(bytes: Vec<u8>) -> Option<String> {
    let (text, _, is_damaged) = wide_encoding(&bytes).unwrap_or_else(|| encoding_of(&bytes)).decode(&bytes);
    (!is_damaged && !text.contains('\0')).then(|| with_line_feeds(&text).into())
}

/// A decoder knows UTF-16 only by a byte-order mark.
fn wide_encoding(start: &[u8]) -> Option<&'static Encoding> {
    match start {
        [1..=255, 0, 1..=255, 0, ..] => Some(UTF_16LE),
        [0, 1..=255, 0, 1..=255, ..] => Some(UTF_16BE),
        _ => None,
    }
}

/// The encoding of text that has no byte-order mark. A detector of code pages would take a header with three `µT`
/// for Chinese, and so rename its columns.
pub(in crate::data::formats) fn encoding_of(bytes: &[u8]) -> &'static Encoding {
    if Encoding::utf8_valid_up_to(bytes) == bytes.len() { UTF_8 } else { WINDOWS_1252 }
}

fn with_line_feeds(text: &str) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text.into() }
}

fn check_size(bytes: u64, place: &str) -> Result<()> {
    if bytes > MAX_BYTES {
        let unit = "bytes in a table; split it into several files, or save it as .npz";
        return Err(DataError::TooLarge { place: place.into(), limit: MAX_BYTES, unit });
    }
    Ok(())
}

/// What one pass over a file's bytes finds. It refuses an endless line or pipe early.
#[derive(Default)]
struct Survey {
    bytes: usize,
    lines: usize,
    /// The bytes of the last line so far.
    line_bytes: usize,
    /// The start of a letter that the last piece cut.
    unfinished: Vec<u8>,
    has_other_bytes: bool,
}

impl Survey {
    fn add(&mut self, piece: &[u8], place: &str) -> Result<()> {
        self.bytes += piece.len();
        check_size(self.bytes as u64, place)?;
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', piece).chain([piece.len()]) {
            self.line_bytes += end - start;
            if self.line_bytes > MAX_LINE_BYTES {
                let limit = MAX_LINE_BYTES as u64;
                return Err(DataError::TooLarge { place: place.into(), limit, unit: "bytes in a line" });
            }
            if end < piece.len() {
                self.lines += usize::from(self.line_bytes > 0);
                self.line_bytes = 0;
            }
            start = end + 1;
        }
        if !self.has_other_bytes {
            self.unfinished.extend(piece);
            let error = str::from_utf8(&self.unfinished).err();
            self.has_other_bytes = error.is_some_and(|error| error.error_len().is_some());
            self.unfinished.drain(..error.map_or(self.unfinished.len(), |error| error.valid_up_to()));
        }
        Ok(())
    }

    fn is_utf8(&self) -> bool {
        !self.has_other_bytes && self.unfinished.is_empty()
    }
}

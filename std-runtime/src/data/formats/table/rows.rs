//! Splits text into rows of trimmed cells, and knows the line of each. Every CSV file that fedkern reads gets
//! its reader here.

use std::io::Read;

use csv::{Reader, ReaderBuilder, StringRecord};

use super::number::{is_number, truth};
use super::text::count;
use crate::data::gaps::is_missing;
use crate::data::{DataError, Result};

/// The rows that are looked at, which also bounds the lines above a header.
pub(super) const SAMPLE_ROWS: usize = 200;
/// In order of preference: a comma or a space may also be inside a cell.
const SEPARATORS: [u8; 5] = *b"\t;|, ";

/// How a file separates its cells.
#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub(super) separator: u8,
    /// The rows above the table that only declare its separator: 0 or 1.
    pub declaring_rows: usize,
}

impl Dialect {
    /// The one that sets the most numbers free: in rows of the `width` that is expected, and else in any.
    pub(super) fn of_numbers(text: &str, width: usize) -> Self {
        Self::best(text, |rows| {
            let split = rows.take(SAMPLE_ROWS).filter(|row| row.len() > 1 && !row.is_comment());
            split.fold((0, 0, 0), |(in_full_rows, in_all, rows), row| {
                let numbers = row.numbers();
                (in_full_rows + if row.len() < width { 0 } else { numbers }, in_all + numbers, rows + 1)
            })
        })
    }

    /// For a file of labels or owners, which mostly has one cell a line. That cell may hold spaces.
    pub(super) fn of_list(text: &str) -> Self {
        let dialect = Self::of_numbers(text, 2);
        let last = Rows::new(text, dialect).take(SAMPLE_ROWS).last();
        let has_words = dialect.separator == b' ' && last.is_some_and(|row| row.words() > 0);
        if has_words { Self { separator: b'\t', ..dialect } } else { dialect }
    }

    /// The one under which the header has a column named as one of the `keys`, and else the most columns. Any other
    /// cell may hold any separator.
    pub fn of_header(text: &str, keys: &[&str]) -> Self {
        let is_key = |cell: &str| keys.iter().any(|key| cell.eq_ignore_ascii_case(key));
        Self::best(text, |mut rows| {
            let separator = rows.dialect.separator;
            let header = rows.next().unwrap_or_default();
            (separator != b' ', header.cells().any(is_key), header.len(), separator == b',')
        })
    }

    /// What Excel's `sep=;` on the first line says, or else the one whose rows get the highest score.
    fn best<Score: Ord>(text: &str, score: impl Fn(Rows) -> Score) -> Self {
        let first_line = text.lines().next().unwrap_or_default().trim_matches('"');
        if let Some((key, &[separator, ..])) = first_line.as_bytes().split_at_checked(4)
            && key.eq_ignore_ascii_case(b"sep=")
            && separator.is_ascii()
        {
            return Self { separator, declaring_rows: 1 };
        }
        // Of equals the last wins.
        let candidates = SEPARATORS.into_iter().rev().map(|separator| Self { separator, declaring_rows: 0 });
        candidates.max_by_key(|&dialect| score(Rows::new(text, dialect))).expect("there are separators")
    }

    /// A reader that gives every row, of whatever length, the header too.
    pub fn reader<R: Read>(self, source: R) -> Reader<R> {
        ReaderBuilder::new().delimiter(self.separator).has_headers(false).flexible(true).from_reader(source)
    }
}

#[derive(Clone, Default)]
pub(super) struct Row {
    /// Counted from 1.
    pub line: u32,
    /// Whether a blank line lies right above it.
    pub follows_blank: bool,
    /// Where it starts in its piece of the text.
    start: usize,
    /// Whether a quote opens here and never closes, which would swallow the rows below.
    pub open_quote: bool,
    record: StringRecord,
}

impl Row {
    pub fn len(&self) -> usize {
        self.record.len()
    }

    pub fn cell(&self, index: usize) -> &str {
        let cell = self.record.get(index).unwrap_or_default().trim();
        // The csv crate leaves the quotes on a cell that a space precedes.
        cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).map_or(cell, str::trim)
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|index| self.cell(index))
    }

    /// The length without empty cells at the end.
    pub fn filled_len(&self) -> usize {
        (0..self.len()).rfind(|&index| !self.cell(index).is_empty()).map_or(0, |last| last + 1)
    }

    pub fn numbers(&self) -> usize {
        self.cells().filter(|cell| is_number(cell) || truth(cell).is_some()).count()
    }

    pub fn words(&self) -> usize {
        self.cells().filter(|cell| is_word(cell) && truth(cell).is_none()).count()
    }

    pub fn has(&self, byte: u8) -> bool {
        memchr::memchr(byte, self.record.as_slice().as_bytes()).is_some()
    }

    /// Refuses a row that has not that many cells, but for empty ones at its end.
    pub fn check_shape(&self, width: usize, file: &str) -> Result<()> {
        let place = || format!("{file}, line {}", self.line);
        if self.open_quote {
            return Err(DataError::format(
                place(),
                "a quote opens here and never closes; close or remove it, or set data.bad_rows = \"skip\"",
            ));
        }
        if !(self.filled_len()..=self.len()).contains(&width) {
            return Err(DataError::Ragged { place: place(), found: self.len(), expected: width });
        }
        Ok(())
    }

    /// A row that starts with a colour, or with a spreadsheet's `#N/A` or `#DIV/0!`, is not one.
    pub fn is_comment(&self) -> bool {
        let first = self.cell(0);
        let is_error = first == "#N/A" || first.ends_with(['!', '?']);
        first.starts_with('#')
            && (first.trim_start_matches('#').starts_with(' ') || (self.filled_len() == 1 && !is_error))
    }
}

pub(super) fn is_word(cell: &str) -> bool {
    !is_number(cell) && !is_missing(cell)
}

pub(super) struct Rows<'a> {
    text: &'a str,
    pub dialect: Dialect,
    reader: Reader<&'a [u8]>,
    /// The lines above the text.
    lines_above: u32,
    /// Whether a blank line has come since the last row.
    is_after_blank: bool,
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        let mut rows = Self::below(text, dialect, 0, false);
        rows.by_ref().take(dialect.declaring_rows).for_each(drop);
        rows
    }

    /// For a later piece of a file.
    pub fn below(text: &'a str, dialect: Dialect, lines_above: u32, is_after_blank: bool) -> Self {
        Self { text, dialect, reader: dialect.reader(text.as_bytes()), lines_above, is_after_blank }
    }

    /// Once all rows are read: the lines so far, and whether the last is blank.
    pub fn end(&self) -> (u32, bool) {
        (self.lines_above + self.reader.position().line() as u32 - 1, self.is_after_blank)
    }

    /// Reads the next row that is not blank into `row`, or returns false at the end.
    pub fn advance(&mut self, row: &mut Row) -> bool {
        loop {
            let start = self.reader.position().clone();
            // Valid text, split at an ASCII byte into rows of any length, leaves nothing to fail.
            let has_row = self.reader.read_record(&mut row.record).expect("text is a valid table");
            let source = &self.text.as_bytes()[start.byte() as usize..self.reader.position().byte() as usize];
            let empty_lines = source.iter().take_while(|&&byte| byte == b'\n').count();
            self.is_after_blank |= empty_lines > 0;
            if !has_row {
                return false;
            }
            row.start = start.byte() as usize + empty_lines;
            row.line = self.lines_above + start.line() as u32 + empty_lines as u32;
            row.open_quote = row.has(b'\n') && count(source, b'"') % 2 == 1;
            match self.dialect.separator {
                b' ' => row.record = words(&row.record),
                b',' => drop_last_semicolons(&mut row.record),
                _ => {}
            }
            let is_blank = row.filled_len() == 0;
            row.follows_blank = std::mem::replace(&mut self.is_after_blank, is_blank);
            if !is_blank {
                return true;
            }
        }
    }

    /// Goes back to the second line of the last row, if a stray quote made that swallow the lines below it.
    pub fn retry_below(&mut self, row: &Row) {
        if row.has(b'\n') {
            let rest = self.text[row.start..].split_once('\n').unwrap_or_default().1;
            *self = Self::below(rest, self.dialect, row.line, false);
        }
    }
}

/// Some loggers end each line of commas with a semicolon.
fn drop_last_semicolons(record: &mut StringRecord) {
    let last = record.iter().next_back().unwrap_or_default().trim_end();
    if last.ends_with(';') {
        let cell = last.trim_end_matches(';').to_owned();
        record.truncate(record.len() - 1);
        record.push_field(&cell);
    }
}

/// A run of spaces is one separator, and the space after a comment's `#` is none.
fn words(record: &StringRecord) -> StringRecord {
    let mut words = record.iter().filter(|word| !word.is_empty()).peekable();
    let comment = words.next_if_eq(&"#").map(|_| format!("# {}", words.next().unwrap_or_default()));
    comment.as_deref().into_iter().chain(words).collect()
}

impl Iterator for Rows<'_> {
    type Item = Row;

    fn next(&mut self) -> Option<Row> {
        let mut row = Row::default();
        self.advance(&mut row).then_some(row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_decides_whatever_the_other_cells_hold() {
        for (text, separator) in [
            ("id\nab,\n", b','),
            ("id , gateway\nab , gate 1\n", b','),
            ("id\t,client\nab\t,1\n", b','),
            ("a note on each round,round,client\n", b','),
            ("Unnamed: 0.1;Unnamed: 0;round;client\n", b';'),
            ("device;gateway\n", b';'),
            ("id;gateway\nab;1,2,3\n", b';'),
            ("\u{feff}\"round\";\"client\"\n1;2\n", b';'),
            ("client\trows\tclass_a,b,c,d\n", b'\t'),
        ] {
            assert_eq!(Dialect::of_header(text, &["id", "round", "client"]).separator, separator, "{text:?}");
        }
    }
}

//! Splits text into rows of trimmed cells, and knows the line of each. Every CSV file that fedkern reads gets
//! its reader here.

use std::io::Read;

use csv::{Reader, ReaderBuilder, StringRecord};

use super::number::is_number;
use crate::data::categories::is_missing;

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
        self.cells().filter(|cell| is_number(cell)).count()
    }

    pub fn words(&self) -> usize {
        self.cells().filter(|cell| is_word(cell)).count()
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
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        let mut rows = Self { text, dialect, reader: dialect.reader(text.as_bytes()) };
        rows.by_ref().take(dialect.declaring_rows).for_each(drop);
        rows
    }

    /// Reads the next row that is not blank into `row`, or returns false at the end.
    pub fn advance(&mut self, row: &mut Row) -> bool {
        loop {
            let start = self.reader.position().clone();
            // Valid text, split at an ASCII byte into rows of any length, leaves nothing to fail.
            if !self.reader.read_record(&mut row.record).expect("text is a valid table") {
                return false;
            }
            let source = &self.text.as_bytes()[start.byte() as usize..self.reader.position().byte() as usize];
            row.line = start.line() as u32 + source.iter().take_while(|&&byte| byte == b'\n').count() as u32;
            row.open_quote = row.record.as_slice().contains('\n')
                && source.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
            if self.dialect.separator == b' ' {
                row.record = words(&row.record);
            }
            if row.filled_len() > 0 {
                return true;
            }
        }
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

//! Splits text into rows of trimmed cells, and knows the line of each.

use csv::{Reader, StringRecord};

use super::dialect::Dialect;
use super::number::is_number;
use crate::data::categories::is_missing;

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

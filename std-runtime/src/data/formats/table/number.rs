//! Numbers with a decimal point or a decimal comma.

use std::borrow::Cow;

use crate::base::clipped;
use crate::data::gaps::Gaps;
use crate::data::samples::cell_place;
use crate::data::{DataError, Result};

/// A cell's number, under either decimal mark.
pub(super) fn parse(cell: &str) -> Option<f64> {
    // Rust would also take words such as "infinity", and the "1," of "1, 2".
    if !cell.ends_with(|last: char| last.is_ascii_digit() || last == '.') {
        return None;
    }
    cell.parse().ok().or_else(|| cell.replace(',', ".").replace('−', "-").parse().ok())
}

pub(super) fn is_number(cell: &str) -> bool {
    parse(cell).is_some()
}

/// `true` or `false`, in any letter case.
pub(super) fn truth(cell: &str) -> Option<bool> {
    let is_true = cell.eq_ignore_ascii_case("true");
    (is_true || cell.eq_ignore_ascii_case("false")).then_some(is_true)
}

/// Makes the name `1,0` the same as `1`.
pub(super) fn with_decimal_point(name: &str) -> Cow<'_, str> {
    if name.contains(',') && is_number(name) { name.replace(',', ".").into() } else { name.into() }
}

/// Whether these are 0, 1, 2, … or 1, 2, 3, …
pub(super) fn counts_up(cells: &[&str]) -> bool {
    let from = |start: u32| (start..).zip(cells).all(|(count, cell)| parse(cell) == Some(count.into()));
    from(0) || from(1)
}

/// Reads a file's numbers, and watches for signs that a point or comma in them separates thousands.
pub(super) struct NumberReader<'a> {
    pub file: &'a str,
    columns: &'a [String],
    gaps: &'a Gaps,
    /// The first number with each mark, and its place.
    point: Option<(String, String)>,
    comma: Option<(String, String)>,
    /// Whether some comma cannot be one between thousands.
    comma_is_decimal: bool,
}

impl<'a> NumberReader<'a> {
    pub fn new(file: &'a str, columns: &'a [String], gaps: &'a Gaps) -> Self {
        Self { file, columns, gaps, point: None, comma: None, comma_is_decimal: false }
    }

    /// A cell's number, or NaN if it is missing. It is an f64 so that it rounds to f32 as NumPy's would.
    pub fn read(&mut self, cell: &str, line: u32, column: usize, advice: &'static str) -> Result<f64> {
        match parse(cell) {
            Some(number) if self.gaps.has_number(number) => Ok(f64::NAN),
            Some(number) if (number as f32).is_finite() => {
                self.watch_marks(cell, line, column);
                Ok(number)
            }
            None if self.gaps.has_cell(cell) => Ok(f64::NAN),
            _ => truth(cell).map(f64::from).ok_or_else(|| DataError::NotANumber {
                place: self.place(line, column),
                text: clipped(cell),
                advice,
            }),
        }
    }

    pub fn place(&self, line: u32, column: usize) -> String {
        cell_place(self.file, line, &self.columns[column])
    }

    /// Hears of a number that is read.
    pub fn watch_marks(&mut self, cell: &str, line: u32, column: usize) {
        let place = || cell_place(self.file, line, &self.columns[column]);
        match cell.bytes().position(|byte| matches!(byte, b'.' | b',')) {
            Some(mark) if cell.as_bytes()[mark] == b',' => {
                let whole = cell[..mark].trim_start_matches(['-', '+']);
                self.comma_is_decimal |=
                    cell[mark + 1..].len() != 3 || whole.len() > 3 || whole.starts_with('0');
                self.comma.get_or_insert_with(|| (cell.into(), place()));
            }
            Some(_) => _ = self.point.get_or_insert_with(|| (cell.into(), place())),
            None => {}
        }
    }

    pub fn check_marks(self, separator: u8) -> Result<()> {
        let Some((comma, place)) = self.comma else { return Ok(()) };
        let doubt = match self.point {
            Some((point, other_place)) => {
                format!("{comma:?} has a comma, but {point:?} ({other_place}) has a point")
            }
            // Semicolons are what spreadsheets separate with where the comma is decimal.
            None if self.comma_is_decimal || separator == b';' => return Ok(()),
            None => format!("the comma in {comma:?} could be decimal, or separate thousands"),
        };
        let advice = "write numbers with decimal points and no thousands marks";
        Err(DataError::format(place, format!("{doubt}; {advice}")))
    }
}

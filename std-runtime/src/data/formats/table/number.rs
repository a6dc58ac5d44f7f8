//! Numbers with a decimal point or a decimal comma.

use crate::base::clipped;
use crate::data::categories::is_missing;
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

/// Whether these are 0, 1, 2, … or 1, 2, 3, …
pub(super) fn counts_up(cells: &[&str]) -> bool {
    let from = |start: u32| (start..).zip(cells).all(|(count, cell)| parse(cell) == Some(count.into()));
    from(0) || from(1)
}

/// Reads a file's numbers, and watches for signs that a point or comma in them separates thousands.
#[derive(Default)]
pub(super) struct NumberReader<'a> {
    pub file: &'a str,
    columns: &'a [String],
    /// The first number with each mark, and its place.
    point: Option<(String, String)>,
    comma: Option<(String, String)>,
    /// Whether some comma cannot be one between thousands.
    comma_is_decimal: bool,
}

impl<'a> NumberReader<'a> {
    pub fn new(file: &'a str, columns: &'a [String]) -> Self {
        Self { file, columns, ..Self::default() }
    }

    /// A cell's number, or NaN if it is missing. It is an f64 so that it rounds to f32 as NumPy's would.
    pub fn read(&mut self, cell: &str, line: u32, column: usize, advice: &'static str) -> Result<f64> {
        let place = || cell_place(self.file, line, &self.columns[column]);
        let number = match parse(cell) {
            Some(number) if (number as f32).is_finite() => number,
            None if is_missing(cell) => return Ok(f64::NAN),
            _ => return Err(DataError::NotANumber { place: place(), text: clipped(cell), advice }),
        };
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
        Ok(number)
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

//! A column of labels or owners, kept as text until it is known whether all are numbers.

use csv::StringRecord;

use super::number::{NumberReader, parse, with_decimal_point};
use crate::data::categories::Categories;
use crate::data::gaps::Gaps;
use crate::data::samples::Labels;
use crate::data::{Result, memory};

/// For a cell that is kept: its text, where that ends, and its row. The lists that hold these grow by doubling.
const CELL_BYTES: usize = 48;

/// The cells that are kept between two looks at the memory.
const CHECKED_CELLS: usize = 1 << 15;

/// A recording repeats its label and its owner in every row, so only the changes are kept.
#[derive(Default)]
pub(super) struct Names {
    cells: StringRecord,
    /// The first row of each of those.
    starts: Vec<u32>,
    rows: u32,
}

impl Names {
    pub fn last(&self) -> Option<&str> {
        self.cells.iter().next_back()
    }

    pub fn push(&mut self, cell: &str, file: &str) -> Result<()> {
        if self.last() != Some(cell) {
            if self.starts.len() >= CHECKED_CELLS && self.starts.len().is_power_of_two() {
                memory::check(self.starts.len() * CELL_BYTES, file)?;
            }
            self.cells.push_field(cell);
            self.starts.push(self.rows);
        }
        self.rows += 1;
        Ok(())
    }

    /// They are numbers, if every cell is a number or missing. `lines` has each row's, and `column` is theirs.
    pub fn labels(
        self,
        gaps: &Gaps,
        numbers: &mut NumberReader,
        lines: &[u32],
        column: usize,
    ) -> Result<(Labels, StringRecord)> {
        let is_missing = |label: &str| gaps.has_label(&with_decimal_point(label));
        let number = |label| parse(label).filter(|&number| (number as f32).is_finite());
        if self.cells.iter().any(|label| parse(label).is_none() && !is_missing(label)) {
            return Ok((Labels::Words(self.categories(is_missing, numbers.file)?), self.cells));
        }
        let mut values = Vec::new();
        memory::reserve(&mut values, self.cells.len(), numbers.file)?;
        for (label, &row) in self.cells.iter().zip(&self.starts) {
            let line = lines[row as usize];
            values.push(match number(label) {
                _ if is_missing(label) => f64::NAN,
                Some(value) => {
                    numbers.watch_marks(label, line, column);
                    value
                }
                None => numbers.read(label, line, column, "correct it, or remove the row")?,
            });
        }
        Ok((Labels::Numbers { values: self.for_each_row(values, numbers.file)?, width: 1 }, self.cells))
    }

    pub fn owners(self, gaps: &Gaps, file: &str) -> Result<(Categories, StringRecord)> {
        Ok((self.categories(|name| gaps.has_cell(name), file)?, self.cells))
    }

    fn categories(&self, is_missing: impl Fn(&str) -> bool, file: &str) -> Result<Categories> {
        let Categories { names, codes } =
            Categories::with_gaps(&self.cells, |name| with_decimal_point(name).into(), is_missing);
        Ok(Categories { names, codes: self.for_each_row(codes, file)? })
    }

    /// From a value for each cell that is kept.
    fn for_each_row<T: Copy>(&self, values: Vec<T>, file: &str) -> Result<Vec<T>> {
        if values.len() == self.rows as usize {
            return Ok(values);
        }
        let mut all = Vec::new();
        memory::reserve(&mut all, self.rows as usize, file)?;
        for (value, &end) in values.into_iter().zip(self.starts[1..].iter().chain([&self.rows])) {
            all.resize(end as usize, value);
        }
        Ok(all)
    }
}

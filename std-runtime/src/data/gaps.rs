//! The ways to write that there is no value.

use super::categories::canonical;

/// Whether a cell is one of the usual ones.
pub(super) fn is_missing(cell: &str) -> bool {
    // C's printf gives NaN a sign, and capitals under %F.
    let is_nan = ["NaN", "nan", "NAN"].contains(&cell.strip_prefix('-').unwrap_or(cell));
    is_nan || ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null"].contains(&cell)
}

/// Those, and the ones of `data.missing_values`.
#[derive(Debug, Default)]
pub(super) struct Gaps {
    /// In 32 bits, as an array may hold them.
    numbers: Vec<f32>,
    words: Vec<String>,
    classes: Vec<String>,
}

impl Gaps {
    pub fn new(missing_values: &[String], classes: &[String]) -> Self {
        let mut gaps =
            Self { classes: classes.iter().map(|class| canonical(class)).collect(), ..Self::default() };
        gaps.classes.sort_unstable();
        for value in missing_values.iter().map(|value| value.trim()) {
            gaps.numbers.extend(value.parse::<f64>().map(|number| number as f32));
            gaps.words.push(value.to_lowercase());
        }
        gaps
    }

    pub fn has_numbers(&self) -> bool {
        !self.numbers.is_empty()
    }

    pub fn has_number(&self, number: f64) -> bool {
        self.numbers.contains(&(number as f32))
    }

    pub fn has_cell(&self, cell: &str) -> bool {
        let is_listed = || {
            self.words.contains(&cell.to_lowercase())
                || cell.parse().is_ok_and(|number| self.has_number(number))
        };
        is_missing(cell) || !self.words.is_empty() && is_listed()
    }

    /// A class is never missing, whatever it is called.
    pub fn has_label(&self, label: &str) -> bool {
        self.has_cell(label) && !self.is_class(label)
    }

    pub fn has_label_number(&self, label: f64) -> bool {
        self.has_number(label) && !self.is_class(&label.to_string())
    }

    /// Whether classes are listed, and a label is neither one of them nor missing.
    pub fn is_unlisted(&self, label: &str) -> bool {
        !self.classes.is_empty() && !self.is_class(label) && !self.has_cell(label)
    }

    fn is_class(&self, label: &str) -> bool {
        self.classes.binary_search(&canonical(label)).is_ok()
    }
}

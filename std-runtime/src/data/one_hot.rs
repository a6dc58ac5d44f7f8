//! Columns of words, which become a feature for each value.

use indexmap::IndexSet;

use super::categories::{Categories, canonical, lookalikes};
use super::features::Stored;
use super::samples::Samples;
use super::{Categorical, DataError, Features, Result, memory};
use crate::base::{clipped, listed};

/// A column with more is an identifier or a measurement.
const MAX_VALUES: usize = 10_000;

/// The cells of a categorical column, in the order in which they were first read. Until all files are read, the column
/// holds each cell's index.
#[derive(Default)]
pub(super) struct Vocabulary {
    cells: IndexSet<String>,
    /// The column's values, if a key or a model has settled them.
    pub given: Vec<String>,
}

impl Vocabulary {
    pub fn new(given: &[String]) -> Self {
        Self { cells: IndexSet::new(), given: given.into() }
    }

    pub fn index_of(&mut self, cell: &str, place: impl Fn() -> String) -> Result<f32> {
        let index = self.cells.get_index_of(cell).unwrap_or_else(|| self.cells.insert_full(cell.into()).0);
        if index >= MAX_VALUES {
            return Err(DataError::TooLarge {
                place: place(),
                limit: MAX_VALUES as u64,
                unit: "values in a categorical column",
            });
        }
        Ok(index as f32)
    }

    /// The column's values, and for each cell which of them it is. `is_used` tells the cells that some row still has.
    fn settle(&self, is_used: &[bool]) -> (Vec<String>, Vec<Option<usize>>) {
        let mut values = self.given.clone();
        if values.is_empty() {
            let used = self.cells.iter().zip(is_used).filter(|&(_, &is_used)| is_used);
            values = Categories::with_gaps(used.map(|(cell, _)| cell), String::clone, |_| false).names;
        }
        let exact = IndexSet::<_>::from_iter(values.iter().map(|value| canonical(value)));
        let find = |cell: &String| {
            let cell = canonical(cell);
            exact
                .get_index_of(&cell)
                .or_else(|| exact.iter().position(|value| value.eq_ignore_ascii_case(&cell)))
        };
        let places = self.cells.iter().map(find).collect();
        (exact.into_iter().collect(), places)
    }
}

/// Gives each feature that has a vocabulary a feature for each of its values, and tells which those are.
pub(super) fn expand(
    samples: &mut Samples,
    vocabularies: &[Option<Vocabulary>],
    notes: &mut Vec<String>,
) -> Result<Vec<Categorical>> {
    if vocabularies.iter().all(Option::is_none) {
        return Ok(Vec::new());
    }
    let Samples { features, origin, .. } = samples;
    let file = &origin.file;
    let rows = features.len();
    let narrow = features.floats(file)?;

    let mut settled = Vec::new();
    let mut categoricals = Vec::new();
    for (column, vocabulary) in vocabularies.iter().enumerate() {
        let Some(vocabulary) = vocabulary else {
            origin.column_of_feature.push(column);
            settled.push(None);
            continue;
        };
        let name = &origin.feature_columns[column];
        let mut is_used = vec![false; vocabulary.cells.len()];
        for index in narrow[column..].iter().step_by(vocabularies.len()).filter(|index| !index.is_nan()) {
            is_used[*index as usize] = true;
        }
        let (values, places) = vocabulary.settle(&is_used);
        let place = format!("{file}, column {:?}", clipped(name));
        if values.is_empty() {
            return Err(DataError::Empty { place, what: "values" });
        }
        let unknown = (0..places.len()).filter(|&index| is_used[index] && places[index].is_none());
        let unknown = Vec::from_iter(unknown.map(|index| vocabulary.cells[index].clone()));
        if !unknown.is_empty() {
            notes.push(format!(
                "{place}: the model has no feature for {}, so those rows have 0 in all of {}",
                listed(&unknown),
                listed(&values)
            ));
        }
        if let Some([first, second]) = lookalikes(&values) {
            notes.push(format!(
                "{place}: {first:?} and {second:?} differ only in letter case, and count as two"
            ));
        }
        origin.column_of_feature.extend(std::iter::repeat_n(column, values.len()));
        settled.push(Some((values.len(), places)));
        categoricals.push(Categorical { column: name.as_str().into(), values });
    }

    let width = origin.column_of_feature.len();
    let mut wide = Vec::new();
    memory::reserve(&mut wide, rows.saturating_mul(width), file)?;
    for (&value, column) in narrow.iter().zip(settled.iter().cycle()) {
        match column {
            None => wide.push(value),
            // Under `missing = "mean"` these become each value's share.
            Some((count, _)) if value.is_nan() => wide.extend(std::iter::repeat_n(value, *count)),
            Some((count, places)) => {
                wide.extend((0..*count).map(|place| f32::from(places[value as usize] == Some(place))))
            }
        }
    }
    *features = Features::new(Stored::F32(wide), &[rows, width], file)?;
    Ok(categoricals)
}

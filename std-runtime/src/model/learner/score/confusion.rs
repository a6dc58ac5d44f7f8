//! Which classes a model takes for which.

use std::collections::BTreeMap;
use std::iter::Sum;

/// Rows are counted in a table if that has at most this many cells for each of them, and are otherwise sorted.
const TABLE_CELLS_PER_ROW: usize = 4;

/// How often each class was taken for each other. It holds only the pairs that occur.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Confusion {
    /// The true class, the predicted one and their count, in order.
    cells: Vec<(u32, u32, u64)>,
}

impl Confusion {
    /// From each row's true and predicted class.
    pub(crate) fn of_pairs(pairs: &[(u32, u32)]) -> Self {
        let largest = pairs.iter().fold(0, |largest, pair| pair.0.max(pair.1).max(largest));
        let side = largest as usize + 1;
        if side.saturating_mul(side) > TABLE_CELLS_PER_ROW * pairs.len() {
            return Self::of_cells(pairs.iter().map(|&(class, predicted)| (class, predicted, 1)).collect());
        }
        let mut table = vec![0; side * side];
        for &(class, predicted) in pairs {
            table[class as usize * side + predicted as usize] += 1;
        }
        let filled = table.into_iter().enumerate().filter(|&(_, count)| count > 0);
        let cells = filled.map(|(place, count)| ((place / side) as u32, (place % side) as u32, count));
        Self { cells: cells.collect() }
    }

    fn of_cells(mut cells: Vec<(u32, u32, u64)>) -> Self {
        cells.sort_by_key(|&(class, predicted, _)| (class, predicted));
        cells.dedup_by(|next, kept| {
            let is_same = (next.0, next.1) == (kept.0, kept.1);
            if is_same {
                kept.2 += next.2;
            }
            is_same
        });
        cells.shrink_to_fit();
        Self { cells }
    }

    /// The rows of `class` that were taken for `predicted`.
    pub fn count(&self, class: u32, predicted: u32) -> u64 {
        let place = self.cells.binary_search_by_key(&(class, predicted), |cell| (cell.0, cell.1));
        place.map_or(0, |place| self.cells[place].2)
    }

    /// The true class, the predicted class and the count of each pair that occurs, in that order.
    pub fn cells(&self) -> impl Iterator<Item = (u32, u32, u64)> + '_ {
        self.cells.iter().copied()
    }

    /// The classes that occur as a true or a predicted one, in order.
    pub fn classes(&self) -> Vec<ClassScore> {
        let mut classes = BTreeMap::new();
        for (class, predicted, count) in self.cells() {
            classes.entry(class).or_insert(ClassScore::new(class)).support += count;
            let column = classes.entry(predicted).or_insert(ClassScore::new(predicted));
            column.predicted += count;
            if class == predicted {
                column.right += count;
            }
        }
        classes.into_values().collect()
    }

    /// The mean F1 of those [classes](Self::classes), as scikit-learn's `f1_score(average="macro")`. It is NaN for no
    /// rows.
    pub fn macro_f1(&self) -> f64 {
        mean_f1(&self.classes())
    }
}

impl Sum for Confusion {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        Self::of_cells(parts.flat_map(|part| part.cells).collect())
    }
}

/// How well one class is told from the others. A share of no rows is 0, as in scikit-learn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClassScore {
    /// Its index, or that of its column where a row has several labels.
    pub class: u32,
    /// The rows that are of this class.
    pub support: u64,
    /// The rows that were taken for it.
    pub predicted: u64,
    /// The rows that are both.
    pub right: u64,
}

impl ClassScore {
    /// That of a class which does not occur.
    pub(crate) fn new(class: u32) -> Self {
        Self { class, support: 0, predicted: 0, right: 0 }
    }

    /// The share of the rows taken for it that are of it.
    pub fn precision(&self) -> f64 {
        share(self.right, self.predicted)
    }

    /// The share of its rows that were found.
    pub fn recall(&self) -> f64 {
        share(self.right, self.support)
    }

    /// The harmonic mean of the two.
    pub fn f1(&self) -> f64 {
        share(2 * self.right, self.support + self.predicted)
    }
}

pub(super) fn mean_f1(classes: &[ClassScore]) -> f64 {
    classes.iter().map(ClassScore::f1).sum::<f64>() / classes.len() as f64
}

fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

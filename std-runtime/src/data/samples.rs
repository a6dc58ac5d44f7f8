//! What one file holds, before the model says what its labels mean, and the rules for missing values.

use super::categories::Categories;
use super::dataset::Targets;
use super::features::pick;
use super::{DataError, Dataset, Features, Missing, Result};
use crate::base::clipped;

/// One file's rows. A missing number is NaN.
#[derive(Clone, Debug)]
pub(super) struct Samples {
    pub features: Features,
    pub labels: Labels,
    pub owners: Option<Categories>,
    pub origin: Origin,
}

/// Where samples were cut from their recordings.
#[derive(Clone, Debug)]
pub(super) struct Windows {
    /// The rows in each.
    pub length: usize,
    /// Whether the hop is shorter than that, so that neighbours share rows.
    pub overlap: bool,
    /// Each sample's recording. They are numbered from 0, in the order of the samples.
    pub recordings: Vec<u32>,
    /// Each sample's first row, counted on through all files. It only grows, and two samples share rows just if
    /// theirs are less than `length` apart.
    pub first_rows: Vec<u64>,
}

#[derive(Clone, Debug)]
pub(super) enum Labels {
    /// `width` for each row, which is 0 if no labels were asked for.
    Numbers { values: Vec<f64>, width: usize },
    /// One for each row.
    Words(Categories),
}

/// Where each value came from, for messages.
#[derive(Clone, Debug, Default)]
pub(super) struct Origin {
    /// Only if the samples are windows.
    pub windows: Option<Windows>,
    pub file: String,
    /// A table's line for each row, and its columns' names. All are empty for arrays.
    pub lines: Vec<u32>,
    pub feature_columns: Vec<String>,
    pub label_columns: Vec<String>,
    pub client_column: Option<String>,
    /// A table's labels, as they are written.
    pub label_cells: csv::StringRecord,
    /// The number of columns, if they are known only by position.
    pub headerless_width: Option<usize>,
    /// Each row's number in the file, once some have been dropped.
    pub kept: Option<Vec<u32>>,
}

/// One of a row's values.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Feature(usize),
    Label(usize),
    Client,
}

impl Origin {
    pub fn of_arrays(file: &str) -> Self {
        Self { file: file.into(), ..Self::default() }
    }

    pub fn place(&self, row: usize, field: Field) -> String {
        let row = self.kept.as_ref().map_or(row, |kept| kept[row] as usize);
        let (column, otherwise) = match field {
            Field::Feature(index) => (self.feature_columns.get(index), format!("element {index}")),
            Field::Label(index) => (self.label_columns.get(index), "label".into()),
            Field::Client => (self.client_column.as_ref(), "client".into()),
        };
        match self.lines.get(row).zip(column) {
            Some((&line, column)) => cell_place(&self.file, line, column),
            None => format!("{}, row {row}, {otherwise}", self.file),
        }
    }
}

pub(super) fn cell_place(file: &str, line: u32, column: &str) -> String {
    format!("{file}, line {line}, column {:?}", clipped(column))
}

impl Labels {
    pub const NONE: Self = Self::Numbers { values: Vec::new(), width: 0 };

    pub fn width(&self) -> usize {
        match self {
            Self::Numbers { width, .. } => *width,
            Self::Words(_) => 1,
        }
    }
}

impl Samples {
    pub fn of_dataset(dataset: Dataset, name: &str) -> Self {
        let labels = match &*dataset.targets {
            Targets::Classes { classes, .. } => {
                Labels::Numbers { values: classes.iter().map(|&class| class.into()).collect(), width: 1 }
            }
            Targets::Values { values, width } => {
                Labels::Numbers { values: values.iter().map(|&value| value.into()).collect(), width: *width }
            }
            Targets::Input => Labels::NONE,
        };
        let owners = dataset.owners.map(std::sync::Arc::unwrap_or_clone);
        Self { features: dataset.features, labels, owners, origin: Origin::of_arrays(name) }
    }

    /// Refuses infinities, and refuses or drops rows with gaps. Under [`Missing::Mean`] gaps in
    /// features stay, until the training rows are known.
    pub fn check_values(&mut self, missing: Missing, notes: &mut Vec<String>) -> Result<()> {
        let len = self.features.len();
        let mut gappy = Vec::new();
        for row in 0..len {
            for (field, value) in self.not_finite(row) {
                let place = || self.origin.place(row, field);
                let advice = match (missing, field) {
                    _ if value.is_infinite() => {
                        let text = value.to_string();
                        let advice = "correct it, or remove the row";
                        return Err(DataError::NotANumber { place: place(), text, advice });
                    }
                    (Missing::Drop, _) | (Missing::Mean, Field::Feature(_)) => {
                        gappy.extend(Some(row as u32).filter(|row| gappy.last() != Some(row)));
                        continue;
                    }
                    _ if self.labels.width() == 0 => "fill it in, or remove the row",
                    (_, Field::Feature(_)) => "fill it in, or set data.missing to \"drop\" or \"mean\"",
                    _ => "fill it in, or set data.missing to \"drop\"",
                };
                return Err(DataError::Missing { place: place(), advice });
            }
        }
        if gappy.is_empty() {
            return Ok(());
        }
        let file = &self.origin.file;
        let count = gappy.len();
        if missing == Missing::Mean {
            notes.push(format!("{file}: filled missing values with the mean in {count} of {len} rows"));
            return Ok(());
        }
        if count == len {
            return Err(DataError::Empty { place: file.clone(), what: "rows without missing values" });
        }
        notes.push(format!("{file}: dropped {count} of {len} rows for their missing values"));
        self.keep((0..len as u32).filter(|row| gappy.binary_search(row).is_err()).collect());
        Ok(())
    }

    /// A row's values that are infinite, or missing (NaN).
    fn not_finite(&self, row: usize) -> impl Iterator<Item = (Field, f32)> {
        let numbers = match &self.labels {
            Labels::Numbers { values, width } => &values[row * width..][..*width],
            Labels::Words(_) => &[],
        };
        let no_word = matches!(&self.labels, Labels::Words(words) if words.is_missing(row));
        let no_owner = self.owners.as_ref().is_some_and(|owners| owners.is_missing(row));
        let labels = numbers.iter().enumerate().map(|(index, &label)| (Field::Label(index), label as f32));
        (self.features.not_finite(row).map(|(index, value)| (Field::Feature(index), value)))
            .chain(labels.filter(|(_, label)| !label.is_finite()))
            .chain(no_word.then_some((Field::Label(0), f32::NAN)))
            .chain(no_owner.then_some((Field::Client, f32::NAN)))
    }

    fn keep(&mut self, rows: Vec<u32>) {
        self.features = self.features.select(&rows);
        self.owners = self.owners.as_ref().map(|owners| owners.select(&rows));
        match &mut self.labels {
            Labels::Numbers { values, width } => *values = pick(values, *width, &rows),
            Labels::Words(words) => *words = words.select(&rows),
        }
        self.origin.kept = Some(rows);
    }

    /// Each feature's mean over those of `rows` that have it.
    pub fn feature_means(&self, rows: &[u32]) -> Result<Vec<f32>> {
        let mut totals = vec![(0.0, 0u32); self.features.width()];
        let mut sample = vec![0.0; self.features.width()];
        for &row in rows {
            self.features.features(row as usize, &mut sample);
            for ((sum, count), &value) in totals.iter_mut().zip(&sample).filter(|(_, value)| !value.is_nan())
            {
                *sum += f64::from(value);
                *count += 1;
            }
        }
        let mean = |(index, (sum, count))| match count {
            0 => Err(DataError::Missing {
                place: self.origin.place(rows[0] as usize, Field::Feature(index)),
                advice: "no training row has one to take a mean of, so list the column in data.ignore",
            }),
            _ => Ok((sum / f64::from(count)) as f32),
        };
        totals.into_iter().enumerate().map(mean).collect()
    }
}

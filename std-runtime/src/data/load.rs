//! From files or arrays to a training set, a test set and their scaling.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use fedkern::{Purpose, Stream};

use super::categories::lookalikes;
use super::formats::{self, Request};
use super::labels::Encoding;
use super::samples::{Field, Samples};
use super::{
    Column, DataError, Dataset, Demands, Features, Missing, Result, Scaling, Source, Target, Task, memory,
};

/// For each row, while it is given a target, held out or not, and dealt to a client.
const WORKING_ROW_BYTES: usize = 24;

/// Reads a source's files.
pub fn read(source: &Source) -> Result<Raw> {
    read_for(source, &Demands::default())
}

/// The same, for a model that may have columns and a shape of its own.
pub(crate) fn read_for(source: &Source, demands: &Demands) -> Result<Raw> {
    source.validate()?;
    let mut notes = Vec::new();
    let has_labels = source.target == Target::Label;
    let request = Request {
        features: &demands.columns,
        is_training_file: true,
        labels: has_labels.then_some(&source.label),
        unread_labels: if has_labels { &[] } else { &source.label },
        labels_file: ("data.train_labels", source.train_labels.as_deref().filter(|_| has_labels)),
        client: source.client.as_ref(),
        ignore: &source.ignore,
        width: None,
    };
    let mut train = formats::read(&source.train, &request, &mut notes)?;

    // The test file's columns may come in another order, so they are found by the training file's names.
    let label_names: Vec<Column> =
        train.origin.label_columns.iter().map(|name| name.as_str().into()).collect();
    let is_named = !source.label.is_empty() && !label_names.is_empty();
    let request = Request {
        features: &train.origin.feature_columns,
        labels: has_labels.then_some(if is_named { &label_names } else { &source.label }),
        labels_file: ("data.test_labels", source.test_labels.as_deref().filter(|_| has_labels)),
        width: train.origin.headerless_width,
        ..Request::default()
    };
    let mut test = source.test.as_ref().map(|path| formats::read(path, &request, &mut notes)).transpose()?;
    // Each file is held to the model on its own, before the test rows take the training rows' shape.
    if source.shape.is_none() {
        std::iter::once(&mut train).chain(&mut test).try_for_each(|samples| demands.fit(samples))?;
    }
    Raw::checked(train, test, source, notes)
}

/// Reads only a file's features, for a model that was trained on these [`Data::columns`] and this `shape`.
///
/// A table's columns may come in any order, among any others. A missing value is an error. Lines that are
/// skipped as titles or comments are told in `notes`.
#[doc(hidden)] // For tests and fuzzers. Users have `Predictions::of_file`.
pub fn read_features(
    path: impl AsRef<Path>,
    columns: &[String],
    shape: &[usize],
    notes: &mut Vec<String>,
) -> Result<Features> {
    let mut samples = read_unlabelled(path.as_ref(), columns, notes)?;
    samples.features.reshape(shape, &samples.origin.file)?;
    Ok(samples.features)
}

/// The same, for a model that takes only samples of its own shape, or flat ones.
pub(crate) fn read_features_for(path: &Path, demands: &Demands, notes: &mut Vec<String>) -> Result<Features> {
    let mut samples = read_unlabelled(path, &demands.columns, notes)?;
    // The features were chosen by these names, or are all of a table that has none.
    samples.origin.feature_columns.clear();
    demands.fit(&mut samples)?;
    Ok(samples.features)
}

fn read_unlabelled(path: &Path, columns: &[String], notes: &mut Vec<String>) -> Result<Samples> {
    let request = Request { features: columns, ..Request::default() };
    let mut samples = formats::read(path, &request, notes)?;
    samples.check_values(Missing::Error, notes)?;
    Ok(samples)
}

/// Samples whose shape is known, and whose labels wait for the model.
#[derive(Debug)]
pub struct Raw {
    train: Samples,
    test: Option<Samples>,
    source: Source,
    notes: Vec<String>,
}

/// Everything that a run needs to know about its samples.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Data {
    /// The rows that clients train on.
    pub train: Dataset,
    /// The rows that the model is scored on.
    pub test: Option<Dataset>,
    /// What the features of both are to be scaled by.
    pub scaling: Scaling,
    /// The label of each class, in order. Empty if the targets are values.
    pub classes: Vec<String>,
    /// The features' names, if they came from a table.
    pub columns: Vec<String>,
    /// What was skipped, dropped, filled in or renumbered, for the user to read.
    pub notes: Vec<String>,
}

impl Raw {
    /// Treats datasets as [`read`] treats files. Of `source` it follows `test_fraction`, `shape`,
    /// `target`, `normalize`, `mean`, `std` and `classes`.
    ///
    /// ```
    /// use fedkern_runtime::data::{Dataset, Raw, Source, Task};
    /// use fedkern_runtime::ndarray::{Array1, Array2};
    ///
    /// let x = Array2::from_shape_fn((100, 3), |(row, column)| (row * column) as f32);
    /// let y = Array1::from_shape_fn(100, |row| row % 2);
    /// let raw = Raw::new(Dataset::classification(&x, &y)?, None, &Source::default())?;
    ///
    /// let data = raw.prepare(Task::Classes { outputs: 2 }, 0)?;
    /// assert_eq!((data.train.len(), data.scaling.mean.len()), (80, 3));
    /// # Ok::<(), fedkern_runtime::data::DataError>(())
    /// ```
    pub fn new(train: Dataset, test: Option<Dataset>, source: &Source) -> Result<Self> {
        source.validate()?;
        let test = test.map(|test| Samples::of_dataset(test, "the test set"));
        Self::checked(Samples::of_dataset(train, "the training set"), test, source, Vec::new())
    }

    fn checked(
        mut train: Samples,
        mut test: Option<Samples>,
        source: &Source,
        mut notes: Vec<String>,
    ) -> Result<Self> {
        let shape = source.shape.clone().unwrap_or_else(|| train.features.shape().into());
        for samples in std::iter::once(&mut train).chain(&mut test) {
            samples.check_values(source.missing, &mut notes)?;
            samples.features.reshape(&shape, &samples.origin.file)?;
        }
        Ok(Self { train, test, source: source.clone(), notes })
    }

    /// One sample's shape.
    pub fn shape(&self) -> &[usize] {
        self.train.features.shape()
    }

    /// Turns labels into targets, holds out test rows by `seed`, and measures the scaling on the rest.
    pub fn prepare(self, task: Task, seed: u64) -> Result<Data> {
        self.prepare_for(task, seed, &Demands::default())
    }

    /// The same, where what a model demands takes the place of the source's keys and of the rows' own.
    pub(crate) fn prepare_for(self, task: Task, seed: u64, demands: &Demands) -> Result<Data> {
        let Self { mut train, mut test, source, mut notes } = self;
        std::iter::once(&mut train).chain(&mut test).try_for_each(|samples| demands.fit(samples))?;
        for Samples { features, labels, origin, .. } in std::iter::once(&train).chain(&test) {
            // The targets are held twice, whole and split.
            let row_bytes = WORKING_ROW_BYTES + 2 * size_of::<f32>() * labels.width();
            memory::check(features.len().saturating_mul(row_bytes), &origin.file)?;
        }
        let fraction = if test.is_some() { 0.0 } else { source.test_fraction };
        let (train_rows, test_rows) = hold_out(train.features.len(), fraction, seed)?;
        if source.missing == Missing::Mean {
            let means = train.feature_means(&train_rows)?;
            std::iter::once(&mut train)
                .chain(&mut test)
                .for_each(|samples| samples.features.fill_gaps(&means));
        }

        let encoding = match demands.target(&source) {
            Target::Label => Encoding::new(task, demands.classes(&source), &train, &mut notes)?,
            Target::Input => Encoding::of_input(task, train.features.width())?,
        };
        let encode = |samples: &mut Samples| {
            let targets = Arc::new(encoding.encode(samples)?);
            let owners = samples.owners.take().map(Arc::new);
            Ok(Dataset { features: samples.features.clone(), targets, owners })
        };
        let all = encode(&mut train)?;
        let test_file = test.as_mut().map(encode).transpose()?;
        if let Some((samples, set)) = test.as_ref().zip(test_file.as_ref())
            && let Some(row) = first_unseen_class(&all, set)
        {
            let place = samples.origin.place(row, Field::Label(0));
            notes.push(format!(
                "{place}: no training row has this label; correct it, or add such rows to train on"
            ));
        }
        let (train_set, test_set) = match test_rows[..] {
            [] => (all, test_file),
            _ => (all.select(&train_rows), Some(all.select(&test_rows))),
        };
        let clients = train_set.owner_names().unwrap_or_default();
        for (what, names) in [("labels", &encoding.classes[..]), ("clients", clients)] {
            notes.extend(lookalikes(names).map(|[first, second]| {
                format!("the {what} {first:?} and {second:?} differ only in letter case, and count as two")
            }));
        }
        Ok(Data {
            scaling: Scaling::of(&source, demands, &train_set.features)?,
            classes: encoding.classes,
            columns: if demands.columns.is_empty() {
                train.origin.feature_columns
            } else {
                demands.columns.clone()
            },
            train: train_set,
            test: test_set,
            notes,
        })
    }
}

/// The rows to train on and those to test on, each in file order.
fn hold_out(len: usize, fraction: f64, seed: u64) -> Result<(Vec<u32>, Vec<u32>)> {
    let count = if fraction > 0.0 { (libm::round(fraction * len as f64) as usize).max(1) } else { 0 };
    if count >= len {
        let problem = format!("is {fraction}, which leaves none of the {len} rows to train on");
        return Err(DataError::setting("data.test_fraction", problem));
    }
    let mut held = vec![false; len];
    for row in Stream::new(seed, Purpose::Holdout, 0, 0).permutation(len as u32, 0).iter().take(count) {
        held[row as usize] = true;
    }
    Ok((0..len as u32).partition(|&row| !held[row as usize]))
}

fn first_unseen_class(train: &Dataset, test: &Dataset) -> Option<usize> {
    let seen: HashSet<&u32> = train.classes()?.iter().collect();
    test.classes()?.iter().position(|class| !seen.contains(class))
}

//! From files or arrays to samples of a known shape.

use std::path::Path;

use super::formats::{self, Request};
use super::samples::Samples;
use super::{Column, Dataset, Demands, Features, Missing, Result, Source, Target};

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
/// Clones share the features.
#[derive(Clone, Debug)]
pub struct Raw {
    pub(super) train: Samples,
    pub(super) test: Option<Samples>,
    pub(super) source: Source,
    pub(super) notes: Vec<String>,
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
}

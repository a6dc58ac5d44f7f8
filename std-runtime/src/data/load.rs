//! From files or arrays to samples of a known shape.

use std::path::Path;

use super::findings::in_both_sets;
use super::samples::Samples;
use super::set::{Purpose, SetReader};
use super::{Dataset, Demands, Features, Missing, Result, Source};

/// Reads a source's files.
///
/// It knows no model, so where it cuts windows, a file's labels count as classes unless some have a fraction.
/// [`Setup::new`](crate::Setup::new) goes by the loss.
pub fn read(source: &Source) -> Result<Raw> {
    read_for(source, &Demands::default())
}

/// The same, for a model that may have columns and a shape of its own.
pub(crate) fn read_for(source: &Source, demands: &Demands) -> Result<Raw> {
    source.validate()?;
    let mut notes = Vec::new();
    let mut train = SetReader::new(Purpose::Training, source, demands).read(&mut notes)?;
    let read_test = || SetReader::for_test(source, demands, &train).read(&mut notes);
    let mut test = source.test.is_some().then(read_test).transpose()?;
    notes.extend(test.as_ref().and_then(|test| in_both_sets(&train.origin, &test.origin)));
    // Each file is held to the model on its own, before the test rows take the training rows' shape.
    if source.shape.is_none() {
        std::iter::once(&mut train).chain(&mut test).try_for_each(|samples| demands.fit(samples))?;
    }
    Raw::shaped(train, test, source, notes)
}

/// Reads `source.train` for a model that is to be scored on it.
pub(super) fn read_to_score(source: &Source, demands: &Demands) -> Result<Raw> {
    let mut notes = Vec::new();
    let mut samples = SetReader::new(Purpose::Scoring, source, demands).read(&mut notes)?;
    fit(&mut samples, demands)?;
    Ok(Raw { train: samples, test: None, source: source.clone(), notes })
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
    let demands = Demands { columns: columns.into(), shape: Some(shape.into()), ..Demands::default() };
    Ok(Unlabelled::read(&Source::new(path.as_ref()), &demands, notes)?.0.features)
}

/// Samples to predict.
#[derive(Clone, Debug)]
pub(crate) struct Unlabelled(Samples);

impl Unlabelled {
    /// Reads `source.train` for a model.
    pub fn read(source: &Source, demands: &Demands, notes: &mut Vec<String>) -> Result<Self> {
        source.validate_windows()?;
        let mut samples = SetReader::new(Purpose::Predicting, source, demands).read(notes)?;
        fit(&mut samples, demands)?;
        Ok(Self(samples))
    }

    pub fn features(&self) -> &Features {
        &self.0.features
    }

    /// A sample's file, and its first and last line there. In an array these are rows, counted from 0.
    pub fn place(&self, sample: usize) -> (&str, [u32; 2]) {
        let origin = &self.0.origin;
        let (file, first) = origin.locate(sample);
        (file, [first, origin.last_lines.get(sample).copied().unwrap_or(first)])
    }
}

/// Gives samples the shape of a saved model, and fills their gaps as its training rows' were.
fn fit(samples: &mut Samples, demands: &Demands) -> Result<()> {
    let Samples { features, origin, .. } = samples;
    // The features were chosen by the model's names, or are all of a table that has none.
    if origin.feature_columns.len() == demands.columns.len() {
        origin.feature_columns.clone_from(&demands.columns);
    }
    match &demands.shape {
        Some(shape) if demands.has_exact_shape => {
            features.fit(shape, demands.has_channels_last, &origin.file)?
        }
        Some(shape) => features.reshape(shape, &origin.file)?,
        None => {}
    }
    if demands.means.len() == features.row_width() {
        features.fill_gaps(&demands.means);
    } else if !demands.means.is_empty() {
        // The means are of a table's columns, and these windows come cut already.
        samples.check_values(Missing::Error, &mut Default::default())?;
    }
    Ok(())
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
    /// Treats datasets as [`read`] treats files. Of `source` it follows the keys for held-out sets
    /// and scaling, and `shape`, `target` and `classes`.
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
        Self::shaped(Samples::of_dataset(train, "the training set"), test, source, Vec::new())
    }

    fn shaped(
        mut train: Samples,
        mut test: Option<Samples>,
        source: &Source,
        notes: Vec<String>,
    ) -> Result<Self> {
        let shape = source.shape.clone().unwrap_or_else(|| train.features.shape().into());
        for samples in std::iter::once(&mut train).chain(&mut test) {
            samples.features.reshape(&shape, &samples.origin.file)?;
        }
        Ok(Self { train, test, source: source.clone(), notes })
    }

    /// The same samples under other keys, which must be the same [as read](Source::as_read).
    pub(crate) fn with_source(self, source: &Source) -> Self {
        Self { source: source.clone(), ..self }
    }

    /// One sample's shape.
    pub fn shape(&self) -> &[usize] {
        self.train.features.shape()
    }
}

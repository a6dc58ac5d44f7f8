//! Labelled samples in memory.

use std::fmt::Display;
use std::sync::Arc;

use fedkern::backend::prefetch;
use ndarray::{ArrayRef, ArrayRef1, Dimension};

use super::categories::Categories;
use super::features::pick;
use super::{DataError, Element, Features, Reading, Result, Scaling, Task};
use crate::base::little_endian;

/// A class index travels as an f32, which holds every whole number below this.
pub(super) const MAX_CLASSES: u32 = 1 << 24;

/// Samples with their targets and, optionally, their owners. Clones share the storage.
///
/// ```
/// use fedkern_runtime::{data::Dataset, ndarray::array};
///
/// let x = array![[0.5, 1.0], [2.0, 3.5], [1.5, 0.0]];
/// let dataset = Dataset::classification(&x, &array![0, 1, 0])?.with_owners(["bo", "al", "bo"])?;
///
/// let mut row = [0.0; 2];
/// dataset.features(1, &mut row);
/// assert_eq!((row, dataset.class(1)), ([2.0, 3.5], Some(1)));
/// assert_eq!(dataset.owners(), Some(&[1, 0, 1][..]));
/// # Ok::<(), fedkern_runtime::data::DataError>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Dataset {{ len: {}, shape: {:?}, .. }}", self.len(), self.shape())]
pub struct Dataset {
    pub(super) features: Features,
    pub(super) targets: Arc<Targets>,
    pub(super) owners: Option<Arc<Categories>>,
    target_scaling: Option<Arc<Scaling>>,
}

#[derive(Clone)]
pub(super) enum Targets {
    /// With a `width` of 1 a target is the index of its class, and else a one-hot row.
    Classes { classes: Vec<u32>, width: usize },
    /// Each row has `width` of them.
    Values { values: Vec<f32>, width: usize },
    /// Each row's own features.
    Input,
}

impl Dataset {
    pub(super) fn new(features: Features, targets: Targets, owners: Option<Categories>) -> Self {
        Self { features, targets: Arc::new(targets), owners: owners.map(Arc::new), target_scaling: None }
    }

    /// Samples along the first axis of `x`, each with a class index.
    pub fn classification<T: Element, D: Dimension, L: Element>(
        x: &ArrayRef<T, D>,
        labels: &ArrayRef1<L>,
    ) -> Result<Self> {
        let features = features_of(x)?;
        check_length("labels", labels.len(), features.len())?;
        let class = |(row, label): (usize, &L)| match label.to_f64() {
            label if f64::from(label as u32) == label && (label as u32) < MAX_CLASSES => Ok(label as u32),
            label => Err(DataError::LabelOutOfRange {
                place: format!("labels, row {row}"),
                label,
                advice: "a class index is a whole number from 0 to 16777215",
            }),
        };
        let classes = labels.iter().enumerate().map(class).collect::<Result<_>>()?;
        Ok(Self::new(features, Targets::Classes { classes, width: 1 }, None))
    }

    /// Samples along the first axis of `x`, each with one value, or one row of values, from `y`.
    pub fn regression<T: Element, D: Dimension, Y: Element, E: Dimension>(
        x: &ArrayRef<T, D>,
        y: &ArrayRef<Y, E>,
    ) -> Result<Self> {
        let features = features_of(x)?;
        check_length("y", y.shape().first().copied().unwrap_or(0), features.len())?;
        let width = y.len() / features.len();
        if width == 0 {
            return Err(DataError::Empty { place: "y".into(), what: "columns" });
        }
        let values: Vec<f32> = y.iter().map(|value| value.to_f64() as f32).collect();
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            return Err(not_finite("y", at / width, at % width, values[at]));
        }
        Ok(Self::new(features, Targets::Values { values, width }, None))
    }

    /// Gives each row an owner: numbers or words, from an array or any other list.
    pub fn with_owners(self, owners: impl IntoIterator<Item: Display>) -> Result<Self> {
        let owners = Categories::new(owners.into_iter().map(|owner| owner.to_string()), |name| name);
        check_length("owners", owners.codes.len(), self.len())?;
        if let Some(row) = (0..self.len()).find(|&row| owners.is_missing(row)) {
            let place = format!("owners, row {row}");
            return Err(DataError::Missing { place, advice: "name the row's client" });
        }
        Ok(Self { owners: Some(Arc::new(owners)), ..self })
    }

    /// The number of rows, which is never 0.
    #[expect(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.features.len()
    }

    /// Whether the two show the very same storage. Equal copies do not.
    pub(crate) fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.targets, &other.targets) && self.features.is_clone_of(&other.features)
    }

    /// One sample's shape, as the model takes it.
    pub fn shape(&self) -> &[usize] {
        self.features.shape()
    }

    /// Writes a row's features, unscaled, to `out`.
    ///
    /// # Panics
    /// If `row` is past the end, or `out` is not as long as one sample.
    pub fn features(&self, row: usize, out: &mut [f32]) {
        self.features.features(row, out);
    }

    /// Starts to bring a row into the cache.
    pub(crate) fn prefetch(&self, row: usize) {
        self.features.prefetch(row);
        match &*self.targets {
            Targets::Classes { classes, .. } => prefetch(&classes[row..=row]),
            Targets::Values { values, width } => prefetch(&values[row * width..][..*width]),
            Targets::Input => {}
        }
    }

    /// A row's class, or `None` if the targets are values or `row` is past the end.
    pub fn class(&self, row: usize) -> Option<u32> {
        self.classes()?.get(row).copied()
    }

    pub(crate) fn classes(&self) -> Option<&[u32]> {
        match &*self.targets {
            Targets::Classes { classes, .. } => Some(classes),
            Targets::Values { .. } | Targets::Input => None,
        }
    }

    /// Whether each sample is its own target.
    pub(crate) fn is_own_target(&self) -> bool {
        matches!(*self.targets, Targets::Input)
    }

    /// Whether its targets are values of any size, and not classes, probabilities or the samples themselves.
    pub(super) fn is_regression(&self, task: Task) -> bool {
        matches!((task, &*self.targets), (Task::Values { .. }, Targets::Values { .. }))
    }

    /// Writes a row's target to `out`: its class index, its class as a one-hot row, its values or its features.
    /// Values are scaled, if [`Source::normalize_targets`](super::Source::normalize_targets) says so.
    ///
    /// # Panics
    /// If `row` is past the end, or `out` is not [`target_width`](Self::target_width) long.
    pub fn target(&self, row: usize, out: &mut [f32]) {
        assert_eq!(out.len(), self.target_width(), "the buffer must be as long as one target");
        match &*self.targets {
            Targets::Classes { classes, width: 1 } => out[0] = classes[row] as f32,
            Targets::Classes { classes, .. } => {
                out.fill(0.0);
                out[classes[row] as usize] = 1.0;
            }
            Targets::Values { values, width } => out.copy_from_slice(&values[row * width..][..*width]),
            Targets::Input => self.features(row, out),
        }
    }

    /// What its targets were scaled by, with a value for each, if they were.
    pub(crate) fn target_scaling(&self) -> Option<&Scaling> {
        self.target_scaling.as_deref()
    }

    /// Scales a regression's targets, in the arithmetic that the kernel scales features in.
    pub(super) fn scale_targets(&mut self, scaling: &Scaling) -> Result<()> {
        let Targets::Values { values, .. } = Arc::make_mut(&mut self.targets) else { return Ok(()) };
        for (value, (mean, std)) in values.iter_mut().zip(scaling.factors()) {
            let scaled = (*value - mean) / std;
            if !scaled.is_finite() {
                let problem = format!(
                    "cannot scale {value:e} by the mean {mean:e} and the deviation {std:e} in 32 bits"
                );
                return Err(DataError::setting("data.normalize_targets", problem));
            }
            *value = scaled;
        }
        self.target_scaling = Some(Arc::new(scaling.clone()));
        Ok(())
    }

    /// How many numbers a row's target is.
    pub fn target_width(&self) -> usize {
        match *self.targets {
            Targets::Classes { width, .. } | Targets::Values { width, .. } => width,
            Targets::Input => self.features.width(),
        }
    }

    /// Each row's client. Those with rows here are numbered from 0, in the sorted order of their names.
    pub fn owners(&self) -> Option<&[u32]> {
        self.owners.as_ref().map(|owners| &owners.codes[..])
    }

    /// The same rows, which nobody owns.
    pub(crate) fn without_owners(&self) -> Self {
        Self { owners: None, ..self.clone() }
    }

    /// How its samples were made from files.
    pub(crate) fn reading(&self) -> &Arc<Reading> {
        &self.features.reading
    }

    /// What the data calls each of those clients.
    pub fn owner_names(&self) -> Option<&[String]> {
        self.owners.as_ref().map(|owners| &owners.names[..])
    }

    /// The bytes of its features and targets.
    pub(crate) fn bytes(&self) -> usize {
        let targets = match &*self.targets {
            Targets::Classes { classes, .. } => size_of_val(&classes[..]),
            Targets::Values { values, .. } => size_of_val(&values[..]),
            Targets::Input => 0,
        };
        self.features.bytes() + targets
    }

    /// Shows `sink` all that training can see of it, for a checksum.
    pub(crate) fn feed(&self, sink: &mut dyn FnMut(&[u8])) {
        self.shape().iter().for_each(|&len| sink(&(len as u64).to_le_bytes()));
        self.features.feed(sink);
        match &*self.targets {
            Targets::Classes { classes, .. } => sink(&little_endian(classes)),
            Targets::Values { values, .. } => sink(&little_endian(values)),
            Targets::Input => {}
        }
        sink(&little_endian(self.owners().unwrap_or_default()));
        if let Some(Scaling { mean, std }) = self.target_scaling() {
            sink(&little_endian(mean));
            sink(&little_endian(std));
        }
    }

    /// A view of these rows, on the same features.
    pub(super) fn select(&self, rows: &[u32]) -> Self {
        let targets = match *self.targets {
            Targets::Classes { ref classes, width } => {
                Targets::Classes { classes: pick(classes, 1, rows), width }
            }
            Targets::Values { ref values, width } => {
                Targets::Values { values: pick(values, width, rows), width }
            }
            Targets::Input => Targets::Input,
        };
        let owners = self.owners.as_ref().map(|owners| owners.select(rows));
        let target_scaling = self.target_scaling.clone();
        Self { target_scaling, ..Self::new(self.features.select(rows), targets, owners) }
    }
}

fn features_of<T: Element, D: Dimension>(x: &ArrayRef<T, D>) -> Result<Features> {
    let stored = match x.as_slice() {
        Some(row_major) => T::store(row_major.iter().copied()),
        None => T::store(x.iter().copied()),
    };
    let features = Features::new(stored, x.shape(), "x")?;
    match (0..features.len()).find_map(|row| Some((row, features.not_finite(row).next()?))) {
        Some((row, (element, value))) => Err(not_finite("x", row, element, value)),
        None => Ok(features),
    }
}

fn not_finite(array: &str, row: usize, element: usize, value: f32) -> DataError {
    DataError::NotANumber {
        place: format!("{array}, row {row}, element {element}"),
        text: value.to_string(),
        advice: "replace it, or leave the row out",
    }
}

pub(super) fn check_length(place: &str, found: usize, samples: usize) -> Result<()> {
    if found != samples {
        return Err(DataError::Length { place: place.into(), found, samples });
    }
    Ok(())
}

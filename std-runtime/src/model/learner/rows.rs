//! Some rows of a dataset, as the kernel reads them.

use fedkern::backend::prefetch;
use fedkern::{Error, Result, Samples};

use crate::data::Dataset;

/// A client's share of a [`Dataset`]. It copies nothing until a row is read.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    dataset: &'a Dataset,
    /// `None` is all of them.
    rows: Option<&'a [u32]>,
    width: usize,
    /// What is read in place of the dataset's features, one row after another.
    features: Option<&'a [f32]>,
}

impl<'a> Rows<'a> {
    /// Those rows, in that order.
    pub fn new(dataset: &'a Dataset, rows: &'a [u32]) -> Self {
        Self { rows: Some(rows), ..Self::all(dataset) }
    }

    /// Every row.
    pub fn all(dataset: &'a Dataset) -> Self {
        Self { dataset, rows: None, width: dataset.shape().iter().product(), features: None }
    }

    /// The same rows and targets, with other features.
    pub(crate) fn with_features(self, features: &'a [f32]) -> Self {
        Self { width: features.len() / self.len().max(1), features: Some(features), ..self }
    }

    /// Their dataset, if they are all of it.
    pub(crate) fn as_whole(&self) -> Option<&'a Dataset> {
        self.rows.is_none().then_some(self.dataset)
    }

    pub(crate) fn dataset(&self) -> &'a Dataset {
        self.dataset
    }

    /// Starts to bring a row into the cache, if there is such a row.
    pub(crate) fn prefetch(&self, row: usize) {
        let Ok(place) = self.place(row) else { return };
        match self.features {
            Some(features) => prefetch(&features[row * self.width..][..self.width]),
            None => self.dataset.prefetch(place),
        }
    }

    /// The features in a row.
    pub(crate) fn width(&self) -> usize {
        self.width
    }

    /// Where a row lies in the dataset.
    pub(crate) fn place(&self, row: usize) -> Result<usize> {
        let place = self.rows.map_or(Some(row), |rows| rows.get(row).map(|&place| place as usize));
        let missing = Error::Boundaries { from: row, to: row.saturating_add(1), len: self.len() };
        place.filter(|&place| place < self.dataset.len()).ok_or(missing)
    }
}

impl Samples for Rows<'_> {
    fn len(&self) -> usize {
        self.rows.map_or(self.dataset.len(), <[u32]>::len)
    }

    fn read(&mut self, row: usize, features: &mut [f32], target: &mut [f32]) -> Result<()> {
        let sizes = [
            ("features of a sample", features.len(), self.width),
            ("targets of a sample", target.len(), self.dataset.target_width()),
        ];
        if let Some((what, expected, given)) =
            sizes.into_iter().find(|(_, expected, given)| expected != given)
        {
            return Err(Error::Length { what, expected, given });
        }
        let place = self.place(row)?;
        match self.features {
            Some(all) => features.copy_from_slice(&all[row * self.width..][..self.width]),
            None => self.dataset.features(place, features),
        }
        self.dataset.target(place, target);
        Ok(())
    }

    fn will_read(&self, row: usize) {
        self.prefetch(row);
    }
}

/// Reads those rows one after another into `features` and `targets`, whose rows are `widths` long.
pub(crate) fn read_batch(
    samples: &mut dyn Samples,
    rows: impl ExactSizeIterator<Item = usize>,
    widths: [usize; 2],
    features: &mut Vec<f32>,
    targets: &mut Vec<f32>,
) -> Result<()> {
    features.resize(rows.len() * widths[0], 0.0);
    targets.resize(rows.len() * widths[1], 0.0);
    let room = features.chunks_mut(widths[0].max(1)).zip(targets.chunks_mut(widths[1].max(1)));
    room.zip(rows).try_for_each(|((features, target), row)| samples.read(row, features, target))
}

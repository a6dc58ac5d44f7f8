//! Samples' features, kept in their stored type and shared between views.

use std::sync::Arc;

use fedkern::backend::prefetch;

use super::{DataError, Result};
use crate::base::little_endian;
use sealed::Sealed;
pub(super) use sealed::Stored;

/// A number type that an array of features or labels can have: any integer or float.
///
/// `u8`, `i8`, `u16`, `i16` and `f32` features are kept as they are; others become `f32`.
pub trait Element: Sealed {}

mod sealed {
    /// Every feature of every row, row-major.
    #[derive(Clone, Debug)]
    pub enum Stored {
        U8(Vec<u8>),
        I8(Vec<i8>),
        U16(Vec<u16>),
        I16(Vec<i16>),
        F32(Vec<f32>),
    }

    pub trait Sealed: Copy {
        fn to_f64(self) -> f64;

        fn store(values: impl Iterator<Item = Self>) -> Stored {
            Stored::F32(values.map(|value| value.to_f64() as f32).collect())
        }
    }
}

macro_rules! elements {
    ($($number:ty $(=> $kept:ident)?),*) => {$(
        impl Element for $number {}

        impl Sealed for $number {
            fn to_f64(self) -> f64 {
                self as f64
            }

            $(fn store(values: impl Iterator<Item = Self>) -> Stored {
                Stored::$kept(values.collect())
            })?
        }
    )*};
}

elements!(u8 => U8, i8 => I8, u16 => U16, i16 => I16, f32 => F32, u32, i32, u64, i64, usize, isize, f64);

/// Evaluates `$body` with `$values` bound to the stored numbers, whatever their type.
macro_rules! with_values {
    ($stored:expr, $values:ident => $body:expr) => {
        match &*$stored {
            Stored::U8($values) => $body,
            Stored::I8($values) => $body,
            Stored::U16($values) => $body,
            Stored::I16($values) => $body,
            Stored::F32($values) => $body,
        }
    };
}

/// Samples without labels, as [`read_features`](super::read_features) gives them. Cheap to clone.
#[derive(Clone, derive_more::Debug)]
#[debug("Features {{ len: {len}, shape: {shape:?}, .. }}")]
#[doc(hidden)] // As `read_features` is.
pub struct Features {
    stored: Arc<Stored>,
    /// The stored rows that this view shows, unless it shows them all.
    rows: Option<Arc<[u32]>>,
    len: usize,
    shape: Arc<[usize]>,
    width: usize,
}

impl Features {
    pub(super) fn is_clone_of(&self, other: &Self) -> bool {
        let place =
            |features: &Self| (Arc::as_ptr(&features.stored), features.rows.as_deref().map(<[u32]>::as_ptr));
        place(self) == place(other)
    }

    /// The first of the `axes` runs over the rows. With no other, a sample is one number.
    pub(super) fn new(stored: Stored, axes: &[usize], place: &str) -> Result<Self> {
        let (len, shape) = match axes {
            [] | [0, ..] => return Err(DataError::Empty { place: place.into(), what: "rows" }),
            [len] => (*len, &[1][..]),
            [len, shape @ ..] => (*len, shape),
        };
        if shape.contains(&0) {
            return Err(DataError::Empty { place: place.into(), what: "features" });
        }
        check_rows(len, place)?;
        let width = shape.iter().product();
        Ok(Self { stored: Arc::new(stored), rows: None, len, shape: shape.into(), width })
    }

    /// The number of rows, which is never 0.
    #[expect(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// One sample's shape, as the model takes it.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Writes a row's features, unscaled, to `out`.
    ///
    /// # Panics
    /// If `row` is past the end, or `out` is not as long as one sample.
    pub fn features(&self, row: usize, out: &mut [f32]) {
        fn widen<T: Copy + Into<f32>>(values: &[T], out: &mut [f32]) {
            out.iter_mut().zip(values).for_each(|(out, &value)| *out = value.into());
        }
        assert_eq!(out.len(), self.width, "the buffer must be as long as one sample");
        with_values!(self.stored, values => widen(&values[self.span(row)], out));
    }

    /// Starts to bring a row into the cache.
    pub(super) fn prefetch(&self, row: usize) {
        with_values!(self.stored, values => prefetch(&values[self.span(row)]));
    }

    fn span(&self, row: usize) -> std::ops::Range<usize> {
        let row = self.rows.as_ref().map_or(row, |rows| rows[row] as usize);
        row * self.width..(row + 1) * self.width
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    /// The bytes of the rows that this view shows.
    pub(super) fn bytes(&self) -> usize {
        self.len * with_values!(self.stored, values => size_of_val(&values[..self.width]))
    }

    /// Shows `sink` each row as it is stored, little-endian.
    pub(super) fn feed(&self, sink: &mut dyn FnMut(&[u8])) {
        for row in 0..self.len {
            with_values!(self.stored, values => sink(&little_endian(&values[self.span(row)])));
        }
    }

    /// A view of these rows, on the same storage.
    pub(super) fn select(&self, rows: &[u32]) -> Self {
        let stored_row = |&row: &u32| self.rows.as_ref().map_or(row, |shown| shown[row as usize]);
        Self { rows: Some(rows.iter().map(stored_row).collect()), len: rows.len(), ..self.clone() }
    }

    pub(super) fn reshape(&mut self, shape: &[usize], place: &str) -> Result<()> {
        let sorted = |mut axes: Vec<usize>| {
            axes.sort_unstable();
            axes
        };
        let old = long_axes(&self.shape);
        let new = long_axes(shape);
        let advice = if width_of(shape) != Some(self.width) {
            "both must hold the same number of values"
        } else if old != new && sorted(old) == sorted(new) {
            "a new shape does not move values, so transpose the array before saving it"
        } else {
            self.shape = shape.into();
            return Ok(());
        };
        let found = self.shape.to_vec();
        Err(DataError::Shape { place: place.into(), found, expected: shape.into(), advice })
    }

    /// As [`reshape`](Self::reshape), for a model's input, whose axes are neither merged nor cut.
    pub(super) fn fit(&mut self, shape: &[usize], has_channels_last: bool, place: &str) -> Result<()> {
        let advice = if width_of(shape) != Some(self.width) {
            "the model takes another number of values"
        } else if fits_model(&self.shape, shape) {
            self.shape = shape.into();
            return Ok(());
        } else if long_axes(shape).len() <= 1 {
            "the model takes flat rows, so flatten each sample before saving the array"
        } else if has_channels_last {
            "the model takes its channels last, so save the array in its shape, or as flat rows"
        } else {
            "the model takes its channels first, so save the array in its shape, or as flat rows"
        };
        let found = self.shape.to_vec();
        Err(DataError::Shape { place: place.into(), found, expected: shape.into(), advice })
    }

    /// The position and value of each of a row's features that is NaN or infinite.
    pub(super) fn not_finite(&self, row: usize) -> impl Iterator<Item = (usize, f32)> {
        let values = match &*self.stored {
            Stored::F32(values) => &values[self.span(row)],
            _ => &[],
        };
        // Nearly every row is clean, and a pass with no early exit runs on SIMD.
        let clean = values.iter().fold(true, |clean, value| clean & value.is_finite());
        let suspects = if clean { &[] } else { values };
        suspects.iter().copied().enumerate().filter(|(_, value)| !value.is_finite())
    }

    /// Replaces each NaN with the value for its position in the sample.
    pub(super) fn fill_gaps(&mut self, with: &[f32]) {
        if let Stored::F32(values) = Arc::make_mut(&mut self.stored) {
            let gaps = values.iter_mut().zip(with.iter().cycle()).filter(|(value, _)| value.is_nan());
            gaps.for_each(|(gap, &value)| *gap = value);
        }
    }
}

/// The axes that decide where a value lies.
fn long_axes(shape: &[usize]) -> Vec<usize> {
    shape.iter().copied().filter(|&len| len > 1).collect()
}

/// Whether a model takes samples of the `found` shape: they are flat, or differ from its own only by axes of length 1.
pub(crate) fn fits_model(found: &[usize], model: &[usize]) -> bool {
    let found = long_axes(found);
    found == long_axes(model) || found.len() <= 1 && width_of(&found) == width_of(model)
}

/// Whether samples of the two shapes have their values in the same places.
pub(crate) fn is_same_layout(ours: &[usize], theirs: &[usize]) -> bool {
    fits_model(ours, theirs) || fits_model(theirs, ours)
}

/// The values in a sample of that shape, if they can be counted.
pub(super) fn width_of(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1_usize, |width, &len| width.checked_mul(len))
}

pub(super) fn check_rows(len: usize, place: &str) -> Result<()> {
    let limit = u64::from(u32::MAX) - 1;
    if len as u64 > limit {
        Err(DataError::TooLarge { place: place.into(), limit, unit: "rows" })
    } else {
        Ok(())
    }
}

/// The chosen rows of a row-major table.
pub(super) fn pick<T: Copy>(values: &[T], width: usize, rows: &[u32]) -> Vec<T> {
    rows.iter().flat_map(|&row| &values[row as usize * width..][..width]).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn views_of_views_share_the_stored_bytes() {
        let all = Features::new(u8::store(0..8), &[4, 2], "x").unwrap();
        let view = all.select(&[1, 2, 3]).select(&[2]);
        let mut row = [0.0; 2];
        view.features(0, &mut row);
        assert_eq!(row, [6.0, 7.0]);
        assert!(Arc::ptr_eq(&all.stored, &view.stored) && matches!(*view.stored, Stored::U8(_)));
    }
}

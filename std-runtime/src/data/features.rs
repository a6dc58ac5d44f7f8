//! Samples' features, kept in their stored type and shared between views.

use std::sync::Arc;

use fedkern::backend::prefetch;

use super::{DataError, Reading, Result, memory};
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
    (in $stored:expr, $values:ident => $body:expr) => {
        match $stored {
            Stored::U8($values) => $body,
            Stored::I8($values) => $body,
            Stored::U16($values) => $body,
            Stored::I16($values) => $body,
            Stored::F32($values) => $body,
        }
    };
    ($stored:expr, $values:ident => $body:expr) => {
        with_values!(in &*$stored, $values => $body)
    };
}

impl Stored {
    fn len(&self) -> usize {
        with_values!(self, values => values.len())
    }

    /// Its values as floats, which they become if they are not.
    pub(super) fn floats(&mut self, place: &str) -> Result<&mut Vec<f32>> {
        fn widened<T: Copy + Into<f32>>(values: &[T], capacity: usize, place: &str) -> Result<Vec<f32>> {
            let mut floats = Vec::new();
            memory::reserve(&mut floats, capacity, place)?;
            floats.extend(values.iter().map(|&value| value.into()));
            Ok(floats)
        }
        if !matches!(self, Self::F32(_)) {
            *self = Self::F32(with_values!(self, values => widened(values, values.capacity(), place)?));
        }
        let Self::F32(values) = self else { unreachable!("they have just been widened") };
        Ok(values)
    }

    /// Adds the values of another file. If the two types differ, all become floats.
    fn append(&mut self, other: &mut Self, place: &str) -> Result<()> {
        match (self, other) {
            (Self::U8(ours), Self::U8(theirs)) => memory::append(ours, theirs, place),
            (Self::I8(ours), Self::I8(theirs)) => memory::append(ours, theirs, place),
            (Self::U16(ours), Self::U16(theirs)) => memory::append(ours, theirs, place),
            (Self::I16(ours), Self::I16(theirs)) => memory::append(ours, theirs, place),
            (ours, theirs) => memory::append(ours.floats(place)?, theirs.floats(place)?, place),
        }
    }
}

/// Samples without labels, as [`read_features`](super::read_features) gives them. Cheap to clone.
#[derive(Clone, derive_more::Debug)]
#[debug("Features {{ len: {len}, shape: {shape:?}, .. }}")]
#[doc(hidden)] // As `read_features` is.
pub struct Features {
    stored: Arc<Stored>,
    /// The stored row at which each sample starts, unless each stored row is a sample.
    rows: Option<Arc<[u32]>>,
    len: usize,
    shape: Arc<[usize]>,
    /// The values in a sample.
    width: usize,
    /// The values in a stored row. A window is several rows, so windows that overlap share their memory.
    row_width: usize,
    /// The channels, if they are stored last and given first. Otherwise 1.
    turned_channels: usize,
    /// How they were made from files.
    pub(super) reading: Arc<Reading>,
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
        Ok(Self {
            stored: Arc::new(stored),
            rows: None,
            len,
            shape: shape.into(),
            width,
            row_width: width,
            turned_channels: 1,
            reading: Arc::default(),
        })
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
        fn widen<T: Copy + Into<f32>>(values: &[T], channels: usize, out: &mut [f32]) {
            if channels == 1 {
                return out.iter_mut().zip(values).for_each(|(out, &value)| *out = value.into());
            }
            for (channel, plane) in out.chunks_exact_mut(values.len() / channels).enumerate() {
                for (out, step) in plane.iter_mut().zip(values.chunks_exact(channels)) {
                    *out = step[channel].into();
                }
            }
        }
        assert_eq!(out.len(), self.width, "the buffer must be as long as one sample");
        with_values!(self.stored, values => widen(&values[self.span(row)], self.turned_channels, out));
    }

    /// Starts to bring a row into the cache.
    pub(super) fn prefetch(&self, row: usize) {
        with_values!(self.stored, values => prefetch(&values[self.span(row)]));
    }

    fn span(&self, row: usize) -> std::ops::Range<usize> {
        let row = self.rows.as_ref().map_or(row, |rows| rows[row] as usize);
        row * self.row_width..row * self.row_width + self.width
    }

    /// The values in a stored row.
    pub(super) fn row_width(&self) -> usize {
        self.row_width
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    /// The bytes of the rows that this view shows.
    pub(super) fn bytes(&self) -> usize {
        let shown = self.len.saturating_mul(self.width).min(self.stored.len());
        with_values!(self.stored, values => size_of_val(&values[..shown]))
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

    /// The mean of each value of a stored row, over those of the samples `rows` that have it, or NaN if none has.
    pub(super) fn stored_means(&self, rows: &[u32]) -> Vec<f32> {
        fn add<T: Copy + Into<f32>>(sample: &[T], totals: &mut [(f64, u64)]) {
            for stored_row in sample.chunks(totals.len()) {
                let values = totals.iter_mut().zip(stored_row.iter().map(|&value| value.into()));
                for ((sum, count), value) in values.filter(|(_, value): &(_, f32)| !value.is_nan()) {
                    *sum += f64::from(value);
                    *count += 1;
                }
            }
        }
        let mut totals = vec![(0.0, 0); self.row_width];
        for &row in rows {
            with_values!(self.stored, values => add(&values[self.span(row as usize)], &mut totals));
        }
        totals.into_iter().map(|(sum, count)| (sum / count as f64) as f32).collect()
    }

    /// Replaces each NaN with the value for its position in a stored row, which new files will get too.
    pub(super) fn fill_gaps(&mut self, with: &[f32]) {
        Arc::make_mut(&mut self.reading).means = with.into();
        // Filling copies what other views share, so it is done only if there is a gap.
        if matches!(&*self.stored, Stored::F32(values) if values.iter().any(|value| value.is_nan()))
            && let Stored::F32(values) = Arc::make_mut(&mut self.stored)
        {
            let gaps = values.iter_mut().zip(with.iter().cycle()).filter(|(value, _)| value.is_nan());
            gaps.for_each(|(gap, &value)| *gap = value);
        }
    }
}

/// What is done while files are read. Until they are cut into windows, each stored row is a sample.
impl Features {
    pub(super) fn floats(&mut self, place: &str) -> Result<&mut Vec<f32>> {
        Arc::make_mut(&mut self.stored).floats(place)
    }

    /// Frees all rows but these, which ascend. There may be none left.
    pub(super) fn retain(&mut self, rows: impl IntoIterator<Item = usize>) {
        let width = self.width;
        let mut kept = 0;
        with_values!(in Arc::make_mut(&mut self.stored), values => {
            for row in rows {
                values.copy_within(row * width..(row + 1) * width, kept * width);
                kept += 1;
            }
            values.truncate(kept * width);
            values.shrink_to_fit();
        });
        self.len = kept;
    }

    /// Takes over the rows of the file `place`, and leaves it none.
    pub(super) fn append(&mut self, other: &mut Self, place: &str) -> Result<()> {
        other.reshape(&self.shape, place)?;
        self.len += other.len;
        check_rows(self.len, place)?;
        let mut values = std::mem::replace(&mut other.stored, Arc::new(Stored::U8(Vec::new())));
        Arc::make_mut(&mut self.stored).append(Arc::make_mut(&mut values), place)
    }

    /// Makes samples of the shape `[length, features]`, from each of the `first_rows`.
    pub(super) fn cut(&mut self, length: usize, first_rows: &[u64]) {
        self.rows = Some(first_rows.iter().map(|&row| row as u32).collect());
        self.len = first_rows.len();
        self.shape = [length, self.row_width].into();
        self.width = length * self.row_width;
    }

    /// Moves the last axis of each sample to the front, unless a model takes it where it is: by its `shape`, if that
    /// tells, or else by `takes_channels_last`.
    pub(super) fn turn_for(&mut self, shape: Option<&[usize]>, takes_channels_last: bool) {
        let mut turned = self.shape.to_vec();
        turned.rotate_right(1);
        let fits = |found: &[usize]| shape.is_some_and(|shape| long_axes(found) == long_axes(shape));
        let turns = if fits(&turned) == fits(&self.shape) { !takes_channels_last } else { fits(&turned) };
        if turns && turned.len() > 1 {
            self.turned_channels = turned[0];
            self.shape = turned.into();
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

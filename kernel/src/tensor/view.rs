use core::fmt;
use core::ops::Range;

use super::Shape;
use super::cut::split_part;
use crate::math::matrix::Matrix;
use crate::{Error, Result};

/// A borrowed tensor: all of a row-major buffer, or a block that was cut from one.
///
/// Two views are equal if their shapes and elements are.
#[derive(Clone, Copy)]
pub struct View<'a, T = f32> {
    data: &'a [T],
    shape: Shape,
    strides: [usize; Shape::MAX_RANK],
}

impl<'a, T: Copy> View<'a, T> {
    /// Views all of `data` as a row-major tensor.
    pub fn new(data: &'a [T], shape: Shape) -> Result<Self> {
        Error::check_length("elements of a view", shape.len(), data.len())?;
        Ok(Self { data, shape, strides: shape.dense_strides() })
    }

    /// The lengths of its axes.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The elements in row-major order, if no gaps lie between them.
    pub fn as_slice(&self) -> Option<&'a [T]> {
        (self.outer_axes() == 0).then(|| &self.data[..self.shape.len()])
    }

    /// The elements in row-major order.
    pub fn iter(&self) -> impl Iterator<Item = T> + use<'a, T> {
        self.runs().flatten().copied()
    }

    /// Copies the elements into `out`, which must have their number, in row-major order.
    pub fn copy_to(&self, out: &mut [T]) -> Result<()> {
        Error::check_length("elements to copy", self.shape.len(), out.len())?;
        self.copy_to_rows(out, out.len(), 0);
        Ok(())
    }

    /// Copies the elements into `out`, `width` at a time, each lot `stride` after the one before.
    pub(crate) fn copy_to_rows(&self, out: &mut [T], width: usize, stride: usize) {
        let (mut row, mut col) = (0, 0);
        for mut run in self.runs() {
            while !run.is_empty() {
                let piece;
                (piece, run) = run.split_at(run.len().min(width - col));
                out[row * stride + col..][..piece.len()].copy_from_slice(piece);
                (row, col) = if col + piece.len() == width { (row + 1, 0) } else { (row, col + piece.len()) };
            }
        }
    }

    /// The part that lies in `range` along `axis`. The caller has checked both.
    pub(super) fn narrow(&self, axis: usize, range: Range<usize>) -> Self {
        let (start, shape) = split_part(self.shape, axis, self.strides[axis], range);
        let data = if shape.is_empty() { &[] } else { &self.data[start..] };
        Self { data, shape, strides: self.strides }
    }

    /// How many leading axes must be stepped through one by one, because gaps lie along them.
    fn outer_axes(&self) -> usize {
        let dense = self.shape.dense_strides();
        let has_gaps = |&axis: &usize| self.shape.dim(axis) > 1 && self.strides[axis] != dense[axis];
        (0..Shape::MAX_RANK).rfind(has_gaps).filter(|_| !self.shape.is_empty()).map_or(0, |axis| axis + 1)
    }

    /// The stretches without gaps, in order.
    fn runs(&self) -> impl Iterator<Item = &'a [T]> + use<'a, T> {
        let (Self { data, shape, strides }, outer) = (*self, self.outer_axes());
        let count: usize = (0..outer).map(|axis| shape.dim(axis)).product();
        (0..count).map(move |mut run| {
            let mut start = 0;
            for axis in (0..outer).rev() {
                start += run % shape.dim(axis) * strides[axis];
                run /= shape.dim(axis);
            }
            &data[start..][..shape.len() / count]
        })
    }
}

impl<'a> View<'a> {
    /// Views each row of `rows` as a sample of that shape.
    pub(crate) fn of_samples(rows: Matrix<'a>, sample: Shape) -> Self {
        let shape = sample.batched(rows.rows());
        let mut strides = shape.dense_strides();
        strides[0] = rows.strides()[0];
        Self { data: rows.data(), shape, strides }
    }
}

impl<T: Copy + PartialEq> PartialEq for View<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape && self.iter().eq(other.iter())
    }
}

impl<T: Copy + fmt::Debug> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View{} ", self.shape)?;
        f.debug_list().entries(self.iter()).finish()
    }
}

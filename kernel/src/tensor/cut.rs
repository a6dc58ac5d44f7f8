//! Cutting a tensor into views.

use core::ops::Range;

use super::{Shape, View};
use crate::{Error, Result};

/// The axis that `dim` names in a tensor of that rank. A negative `dim` counts from the end.
pub fn axis(dim: isize, rank: usize) -> Result<usize> {
    let axis = if dim < 0 { rank.checked_add_signed(dim) } else { Some(dim.unsigned_abs()) };
    axis.filter(|&axis| axis < rank).ok_or(Error::Axis { dim, rank })
}

/// Where chunk `index` of `count` lies in `0..len`. The first `len % count` chunks are one longer, and any
/// past the last are empty.
///
/// ```
/// let lengths = [0, 1, 2, 3, 4].map(|index| fedkern::tensor::chunk_range(11, 5, index).len());
/// assert_eq!(lengths, [3, 2, 2, 2, 2]);
/// ```
pub fn chunk_range(len: usize, count: usize, index: usize) -> Range<usize> {
    let start = |index: usize| if index < count { len / count * index + index.min(len % count) } else { len };
    start(index)..start(index.saturating_add(1))
}

/// The ranges between neighbouring `boundaries`, once they are seen to be in order and within `len`.
pub fn split_ranges(
    len: usize,
    boundaries: &[usize],
) -> Result<impl ExactSizeIterator<Item = Range<usize>> + Clone> {
    let ranges = boundaries.windows(2).map(|pair| pair[0]..pair[1]);
    match ranges.clone().find(|range| range.start > range.end || range.end > len) {
        Some(range) => Err(Error::Boundaries { from: range.start, to: range.end, len }),
        None if ranges.len() == 0 => Err(Error::NoParts { operation: "split" }),
        None => Ok(ranges),
    }
}

/// The views between neighbouring `boundaries` along `dim`: `[0, 2, 5]` gives `0..2` and `2..5`.
pub fn split<'a, T: Copy>(
    x: View<'a, T>,
    boundaries: &[usize],
    dim: isize,
) -> Result<impl ExactSizeIterator<Item = View<'a, T>> + Clone> {
    let axis = axis(dim, x.shape().rank())?;
    Ok(split_ranges(x.shape().dim(axis), boundaries)?.map(move |range| x.narrow(axis, range)))
}

/// Exactly `count` views along `dim`, sized by [`chunk_range`]. An absent tensor gives absent chunks.
pub fn chunk<'a, T: Copy>(
    x: Option<View<'a, T>>,
    count: usize,
    dim: isize,
) -> Result<impl ExactSizeIterator<Item = Option<View<'a, T>>> + Clone> {
    check_chunkable(&[x], count, dim)?;
    Ok((0..count).map(move |index| one_chunk(x, count, dim, index)))
}

/// Chunks each of `tensors`, and gives `count` micro-batches, each with one chunk of every tensor.
pub fn scatter<'a, T: Copy>(
    tensors: &[Option<View<'a, T>>],
    count: usize,
    dim: isize,
) -> Result<impl ExactSizeIterator<Item = impl ExactSizeIterator<Item = Option<View<'a, T>>> + Clone> + Clone>
{
    check_chunkable(tensors, count, dim)?;
    Ok((0..count).map(move |index| tensors.iter().map(move |&x| one_chunk(x, count, dim, index))))
}

/// Where one part of a [`split`] starts, and its shape, on an axis whose elements lie `stride` apart. A parallel
/// layer's branches are such parts, which a model works out at compile time.
pub(crate) const fn split_part(
    whole: Shape,
    axis: usize,
    stride: usize,
    part: Range<usize>,
) -> (usize, Shape) {
    (part.start.saturating_mul(stride), whole.with_dim(axis, part.end - part.start))
}

fn check_chunkable<T: Copy>(tensors: &[Option<View<T>>], count: usize, dim: isize) -> Result<()> {
    if count == 0 {
        return Err(Error::NoParts { operation: "chunk" });
    }
    tensors.iter().flatten().try_for_each(|x| axis(dim, x.shape().rank()).map(drop))
}

fn one_chunk<T: Copy>(x: Option<View<T>>, count: usize, dim: isize, index: usize) -> Option<View<T>> {
    let x = x?;
    let axis = axis(dim, x.shape().rank()).ok()?;
    Some(x.narrow(axis, chunk_range(x.shape().dim(axis), count, index)))
}

//! Cuts ndarray arrays into views and joins them again, by the rules of [`fedkern::tensor`].
//!
//! Cutting copies nothing. Joining makes a new row-major array. A negative `dim` counts from the last axis,
//! and a tensor that may be absent, such as an optional mask, is an `Option`.
//!
//! ```
//! use fedkern_runtime::ndarray::array;
//! use fedkern_runtime::tensor::{cat, chunk, gather, scatter};
//!
//! let x = array![[1, 2, 3], [4, 5, 6]];
//! let columns = chunk(Some(x.view()), 2, -1)?;
//! assert_eq!(columns[0].unwrap(), array![[1, 2], [4, 5]]);
//! assert_eq!(cat(&columns, -1)?.unwrap(), x);
//!
//! // Two micro-batches of a batch that has no mask.
//! let micro_batches = scatter(&[Some(x.view()), None], 2, 0)?;
//! assert_eq!(micro_batches[1], [Some(array![[4, 5, 6]].view()), None]);
//! assert_eq!(gather(&micro_batches, 0)?, [Some(x), None]);
//! # Ok::<(), fedkern_runtime::fedkern::Error>(())
//! ```

#[cfg(test)]
mod tests;

use std::ops::Range;

use fedkern::backend::{all_present, axis, split_ranges};
use fedkern::tensor::chunk_range;
use fedkern::{Error, Result, Shape};
use ndarray::{Array, ArrayBase, ArrayView, Axis, Data, Dimension};

/// A view, or an absent tensor.
pub type MaybeView<'a, A, D> = Option<ArrayView<'a, A, D>>;

/// The views between neighbouring `boundaries` along `dim`: `[0, 2, 5]` gives `0..2` and `2..5`.
pub fn split<'a, A, D: Dimension>(
    x: ArrayView<'a, A, D>,
    boundaries: &[usize],
    dim: isize,
) -> Result<Vec<ArrayView<'a, A, D>>> {
    let axis = Axis(axis(dim, x.ndim())?);
    Ok(split_ranges(x.len_of(axis), boundaries)?.map(|range| narrow(&x, axis, range)).collect())
}

/// Exactly `count` views along `dim`, sized by [`chunk_range`]. An absent tensor gives absent chunks.
pub fn chunk<A, D: Dimension>(x: MaybeView<A, D>, count: usize, dim: isize) -> Result<Vec<MaybeView<A, D>>> {
    Ok(scatter(&[x], count, dim)?.into_iter().flatten().collect())
}

/// Chunks each of `tensors`, and gives `count` micro-batches, each with one chunk of every tensor.
///
/// Tensors of different ranks go into one list by [`into_dyn`](ArrayBase::into_dyn).
pub fn scatter<'a, A, D: Dimension>(
    tensors: &[MaybeView<'a, A, D>],
    count: usize,
    dim: isize,
) -> Result<Vec<Vec<MaybeView<'a, A, D>>>> {
    if count == 0 {
        return Err(Error::NoParts { operation: "chunk" });
    }
    let one_chunk = |x: &ArrayView<'a, A, D>, index| {
        let axis = Axis(axis(dim, x.ndim())?);
        Ok(narrow(x, axis, chunk_range(x.len_of(axis), count, index)))
    };
    let micro_batch =
        |index| tensors.iter().map(|x| x.as_ref().map(|x| one_chunk(x, index)).transpose()).collect();
    (0..count).map(micro_batch).collect()
}

/// Joins arrays or views along `dim`. It undoes [`split`].
pub fn concat<S, D>(parts: &[ArrayBase<S, D>], dim: isize) -> Result<Array<S::Elem, D>>
where
    S: Data<Elem: Clone + Default>,
    D: Dimension,
{
    let first = parts.first().ok_or(Error::NoParts { operation: "concat" })?;
    let axis = axis(dim, first.ndim())?;
    parts.iter().try_for_each(|part| check_joinable(first.shape(), part.shape(), axis))?;
    let mut shape = first.raw_dim();
    shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();

    // ndarray's own `concatenate` lays the joined axis outermost, so that its result is not row-major.
    let (mut joined, mut start) = (Array::default(shape), 0);
    for part in parts {
        let end = start + part.shape()[axis];
        joined.slice_axis_mut(Axis(axis), (start..end).into()).assign(part);
        start = end;
    }
    Ok(joined)
}

/// [`concat()`] for tensors that may be absent: all absent gives absent. It undoes [`chunk`].
pub fn cat<S, D>(parts: &[Option<ArrayBase<S, D>>], dim: isize) -> Result<Option<Array<S::Elem, D>>>
where
    S: Data<Elem: Clone + Default>,
    D: Dimension,
{
    if !all_present(parts.iter().map(Option::is_some))? {
        return Ok(None);
    }
    concat(&Vec::from_iter(parts.iter().flatten().map(|part| part.view())), dim).map(Some)
}

/// Undoes [`scatter`]: tensor `i` of the result is the [`cat`] of every micro-batch's tensor `i`.
pub fn gather<A, S, D>(
    micro_batches: &[Vec<Option<ArrayBase<S, D>>>],
    dim: isize,
) -> Result<Vec<Option<Array<A, D>>>>
where
    A: Clone + Default,
    S: Data<Elem = A>,
    D: Dimension,
{
    let expected = micro_batches.first().ok_or(Error::NoParts { operation: "gather" })?.len();
    if let Some(given) = micro_batches.iter().map(Vec::len).find(|&given| given != expected) {
        return Err(Error::Length { what: "tensors in each micro-batch", expected, given });
    }
    let parts = |index: usize| micro_batches.iter().map(move |tensors| Some(tensors[index].as_ref()?.view()));
    (0..expected).map(|index| cat(&Vec::from_iter(parts(index)), dim)).collect()
}

fn narrow<'a, A, D: Dimension>(
    x: &ArrayView<'a, A, D>,
    axis: Axis,
    range: Range<usize>,
) -> ArrayView<'a, A, D> {
    x.clone().slice_axis_move(axis, range.into())
}

fn check_joinable(left: &[usize], right: &[usize], axis: usize) -> Result<()> {
    let (what, expected, given) = if left.len() != right.len() {
        ("axes of each part to join", left.len(), right.len())
    } else if let Some(other) = (0..left.len()).find(|&other| other != axis && left[other] != right[other]) {
        ("length of an axis that is not joined", left[other], right[other])
    } else {
        return Ok(());
    };
    // An array can have more axes than a kernel shape holds. Then the error gives only the two numbers.
    Err(match (Shape::from_slice(left), Shape::from_slice(right)) {
        (Ok(left), Ok(right)) => Error::Shapes { operation: "concat", left, right },
        _ => Error::Length { what, expected, given },
    })
}

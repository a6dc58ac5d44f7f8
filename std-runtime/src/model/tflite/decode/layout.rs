//! The readers of the operators that only move values about.

use std::ops::Range;

use super::operators::fused;
use super::{Decoder, Draft, MAX_INTEGERS, axis};
use crate::model::import::elements;
use crate::model::tflite::file::{Operator, OptionsType};
use crate::model::tflite::step::{Operation, Taken};

pub(super) fn reshape<'a>(decoder: &mut Decoder<'a>, operator: &Operator<'a>) -> Taken<Draft<'a>> {
    let (input, dims) = decoder.computed(operator, 0)?;
    Ok(Draft::new(Operation::Reshape, input, reshaped(decoder, operator, &dims)?))
}

/// The shape that a `RESHAPE`, an `EXPAND_DIMS` or a `SQUEEZE` gives an input of that shape.
pub(super) fn reshaped(decoder: &Decoder, operator: &Operator, dims: &[usize]) -> Taken<Vec<usize>> {
    let listed = |options| -> Taken<Vec<i64>> {
        let list = operator.options(options)?.list::<i32>(0, "shape")?;
        if list.len() > MAX_INTEGERS {
            return Err(format!("its options list {} axes", list.len()));
        }
        Ok(list.iter().map(i64::from).collect())
    };
    match operator.code.builtin {
        "EXPAND_DIMS" => {
            let [new] = decoder.integers(operator, 1)?[..] else {
                return Err("it names no single axis".into());
            };
            let (before, after) = dims.split_at(axis(new, dims.len() + 1)?);
            Ok([before, &[1], after].concat())
        }
        "SQUEEZE" => squeezed(dims, &listed(OptionsType::Squeeze)?),
        // Old converters wrote the shape in the options.
        _ if operator.input(1).is_none() => filled(&listed(OptionsType::Reshape)?, dims),
        _ => filled(&decoder.integers(operator, 1)?, dims),
    }
}

/// With no axis listed, all those of length 1 go.
fn squeezed(dims: &[usize], listed: &[i64]) -> Taken<Vec<usize>> {
    let axes = listed.iter().map(|&listed| axis(listed, dims.len())).collect::<Taken<Vec<_>>>()?;
    if axes.iter().any(|&axis| dims[axis] != 1) {
        return Err(format!("the axes {listed:?} of {dims:?} are not all of length 1"));
    }
    let stays = |&axis: &usize| if axes.is_empty() { dims[axis] != 1 } else { !axes.contains(&axis) };
    Ok((0..dims.len()).filter(stays).map(|axis| dims[axis]).collect())
}

/// The `wanted` shape, in which −1 stands for what is left of the elements of `dims`.
fn filled(wanted: &[i64], dims: &[usize]) -> Taken<Vec<usize>> {
    let mut shape = Vec::from_iter(wanted.iter().map(|&len| usize::try_from(len).unwrap_or(0)));
    if let Some(open) = wanted.iter().position(|&len| len == -1) {
        shape[open] = 1;
        shape[open] = elements(dims).checked_div(elements(&shape)).unwrap_or(0);
    }
    if elements(&shape) != elements(dims) {
        return Err(format!("the shape {dims:?} cannot become {wanted:?}"));
    }
    Ok(shape)
}

pub(super) fn transpose<'a>(decoder: &mut Decoder<'a>, operator: &Operator<'a>) -> Taken<Draft<'a>> {
    let (input, dims) = decoder.computed(operator, 0)?;
    let listed = decoder.integers(operator, 1)?;
    let order = listed.iter().map(|&listed| axis(listed, dims.len())).collect::<Taken<Vec<_>>>()?;
    if order.len() != dims.len() || !(0..dims.len()).all(|axis| order.contains(&axis)) {
        return Err(format!("{listed:?} is no order of the axes of {dims:?}"));
    }
    let output = order.iter().map(|&axis| dims[axis]).collect();
    let moves_nothing = order.iter().filter(|&&axis| dims[axis] > 1).is_sorted();
    Ok(Draft::new(
        if moves_nothing { Operation::Reshape } else { Operation::Transpose(order) },
        input,
        output,
    ))
}

pub(super) fn pad<'a>(decoder: &mut Decoder<'a>, operator: &Operator<'a>) -> Taken<Draft<'a>> {
    let (input, dims) = decoder.computed(operator, 0)?;
    decoder.check_batch(&dims)?;
    let zeros = decoder.ends(operator, 1, dims.len())?;
    let output = Vec::from_iter(dims.iter().zip(&zeros).map(|(len, [before, after])| before + len + after));
    decoder.check_batch(&output)?;
    Ok(Draft::new(Operation::Pad(zeros), input, output))
}

pub(super) fn concatenation<'a>(decoder: &mut Decoder<'a>, operator: &Operator<'a>) -> Taken<Draft<'a>> {
    let options = operator.options(OptionsType::Concatenation)?;
    let (first, mut dims) = decoder.computed(operator, 0)?;
    let along = axis(options.get::<i32>(0, "axis")?.into(), dims.len())?;
    let mut inputs = vec![first];
    for slot in 1..operator.inputs.len() {
        let (input, other) = decoder.computed(operator, slot)?;
        if other.len() != dims.len() || (0..dims.len()).any(|axis| axis != along && other[axis] != dims[axis])
        {
            return Err(format!("the shapes {dims:?} and {other:?} do not join along axis {along}"));
        }
        dims[along] = dims[along].saturating_add(other[along]);
        inputs.push(input);
    }
    decoder.check_batch(&dims)?;
    Ok(Draft { operation: Operation::Concat(along), inputs, fused: fused(options, 1)?, dims })
}

pub(super) fn slice<'a>(decoder: &mut Decoder<'a>, operator: &Operator<'a>) -> Taken<Draft<'a>> {
    let (input, dims) = decoder.computed(operator, 0)?;
    let starts = decoder.integers(operator, 1)?;
    let sizes = decoder.integers(operator, 2)?;
    let range = |((&start, &size), &len): ((&i64, &i64), &usize)| {
        let start = usize::try_from(start).ok()?;
        let end = if size == -1 { len } else { start.checked_add(usize::try_from(size).ok()?)? };
        (start < end && end <= len).then_some(start..end)
    };
    let ranges = starts.iter().zip(&sizes).zip(&dims).map(range).collect::<Option<Vec<_>>>();
    let ranges = ranges
        .filter(|_| starts.len() == dims.len() && sizes.len() == dims.len())
        .ok_or_else(|| format!("{sizes:?} from {starts:?} is no part of {dims:?}"))?;
    let output = ranges.iter().map(Range::len).collect();
    Ok(sliced(input, &dims, ranges, output))
}

pub(super) fn strided_slice<'a>(decoder: &mut Decoder<'a>, operator: &Operator<'a>) -> Taken<Draft<'a>> {
    let (input, dims) = decoder.computed(operator, 0)?;
    let (ranges, output) = strided_ranges(decoder, operator, &dims)?;
    Ok(sliced(input, &dims, ranges, output))
}

/// What a `STRIDED_SLICE` takes of each axis of that shape, and the shape that it gives.
pub(super) fn strided_ranges(
    decoder: &Decoder,
    operator: &Operator,
    dims: &[usize],
) -> Taken<(Vec<Range<usize>>, Vec<usize>)> {
    let options = operator.options(OptionsType::StridedSlice)?;
    let begins = decoder.integers(operator, 1)?;
    let ends = decoder.integers(operator, 2)?;
    let strides = decoder.integers(operator, 3)?;
    let is_plain = options.get::<i32>(2, "ellipsis_mask")? == 0
        && options.get::<i32>(3, "new_axis_mask")? == 0
        && !options.get::<bool>(5, "offset")?;
    if !is_plain || strides.iter().any(|&stride| stride != 1) {
        return Err("it is taken only with a stride of 1, and without an ellipsis or a new axis".into());
    }
    let open_begins: i32 = options.get(0, "begin_mask")?;
    let open_ends: i32 = options.get(1, "end_mask")?;
    let indexed: i32 = options.get(4, "shrink_axis_mask")?;

    let mut ranges = Vec::new();
    let mut output = Vec::new();
    for (axis, &len) in dims.iter().enumerate() {
        let is_set = |mask: i32| mask >> axis & 1 == 1;
        let bound = |bounds: &[i64], open: i32| {
            let bound = *bounds.get(axis).filter(|_| !is_set(open))?;
            Some(if bound < 0 { bound + len as i64 } else { bound }.clamp(0, len as i64) as usize)
        };
        let start = bound(&begins, open_begins).unwrap_or(0);
        let end = if is_set(indexed) { start + 1 } else { bound(&ends, open_ends).unwrap_or(len) };
        if start >= end || end > len {
            return Err(format!("from {begins:?} to {ends:?} it takes nothing of {dims:?}"));
        }
        ranges.push(start..end);
        output.extend((!is_set(indexed)).then_some(end - start));
    }
    Ok((ranges, output))
}

fn sliced<'a>(input: usize, dims: &[usize], ranges: Vec<Range<usize>>, output: Vec<usize>) -> Draft<'a> {
    let takes_all = elements(&output) == elements(dims);
    Draft::new(if takes_all { Operation::Reshape } else { Operation::Slice(ranges) }, input, output)
}

//! The operators that move, cut and join elements, of constants and of computed tensors alike.

use std::ops::Range;

use ndarray::{ArrayViewD, Axis, Slice};

use super::Reader;
use super::constant::{Constant, span};
use super::operator::{Fault, Operator, Taken, Value, distinct_axes, length, lengths, position};
use crate::model::import::{MAX_OPERATORS, common_shape};
use crate::model::onnx::proto::AttributeType;

/// The memory that a part of a sequence takes even if it is empty, in a constant's elements.
const ELEMENTS_PER_PART: usize = 32;

impl Reader<'_> {
    pub(super) fn shape(&mut self, op: &Operator) -> Taken<Value> {
        let dims = op.value(0)?.dims()?;
        let dims = &dims[clamped(op.int("start", 0)?, op.int("end", i64::MAX)?, dims.len())];
        Ok(self.allowance.fold(&[dims.len()], true, dims.iter().map(|&len| len as f64))?.into())
    }

    pub(super) fn size(&mut self, op: &Operator) -> Taken<Value> {
        let size = op.value(0)?.dims()?.iter().map(|&len| len as f64).product();
        Ok(self.allowance.fold(&[], true, [size])?.into())
    }

    pub(super) fn reshape(&mut self, op: &Operator) -> Taken<Value> {
        let zero_copies = !op.flag("allowzero", false)?;
        let shape = op.required_list("shape", 1)?;
        let x = op.value(0)?;
        let old = x.dims()?;
        let inferred = shape.iter().position(|&len| len == -1);
        let mut dims = Vec::new();
        for (axis, &len) in shape.iter().enumerate() {
            dims.push(match old.get(axis) {
                Some(&old) if len == 0 && zero_copies => old,
                _ if inferred == Some(axis) => 1,
                _ => length(len)?,
            });
        }
        if let Some(axis) = inferred {
            dims[axis] = elements(old)? / span(&dims)?;
        }
        self.reshaped(x, &dims)
    }

    pub(super) fn flatten(&mut self, op: &Operator) -> Taken<Value> {
        let x = op.value(0)?;
        let dims = x.dims()?;
        // The axis may also be the one after the last.
        let (rows, columns) = match op.int("axis", 1)? {
            axis if axis == dims.len() as i64 => (dims, &[][..]),
            axis => dims.split_at(position(axis, dims.len())?),
        };
        self.reshaped(x, &[elements(rows)?, elements(columns)?])
    }

    pub(super) fn squeeze(&mut self, op: &Operator) -> Taken<Value> {
        let x = op.value(0)?;
        let dims = x.dims()?;
        let squeezed = match op.list("axes", 1)? {
            Some(axes) => without(dims, &distinct_axes(&axes, dims.len())?),
            None => dims.iter().copied().filter(|&len| len != 1).collect(),
        };
        self.reshaped(x, &squeezed)
    }

    pub(super) fn unsqueeze(&mut self, op: &Operator) -> Taken<Value> {
        let axes = op.required_list("axes", 1)?;
        let x = op.value(0)?;
        let mut dims = x.dims()?.to_vec();
        let mut axes = distinct_axes(&axes, dims.len() + axes.len())?;
        axes.sort_unstable();
        for axis in axes {
            dims.insert(axis, 1);
        }
        self.reshaped(x, &dims)
    }

    pub(super) fn transpose(&mut self, op: &Operator) -> Taken<Value> {
        let x = op.value(0)?;
        let rank = x.dims()?.len();
        let order = match op.ints("perm")? {
            Some(order) if order.len() == rank => distinct_axes(&order, rank)?,
            Some(order) => return Err(format!("{order:?} is no order of {rank} axes").into()),
            None => (0..rank).rev().collect(),
        };
        match x {
            Value::Constant(constant) => self.copied(constant, constant.values.view().permuted_axes(order)),
            _ => Ok(x.computed()?.transpose(&order)?.into()),
        }
    }

    pub(super) fn expand(&mut self, op: &Operator) -> Taken<Value> {
        let shape = lengths(&op.required_list("shape", 1)?)?;
        let x = op.value(0)?;
        let dims = common_shape(x.dims()?, &shape)?;
        match x {
            Value::Constant(constant) => self.copied(constant, broadcast(constant, &dims)?),
            _ if elements(&dims)? == elements(x.dims()?)? => self.reshaped(x, &dims),
            _ => Err("it repeats a computed tensor".into()),
        }
    }

    pub(super) fn concat(&mut self, op: &Operator) -> Taken<Value> {
        let axis = op.required_int("axis")?;
        let inputs = 0..op.node.input.len();
        if op.has_computed_input() {
            let parts = inputs.map(|index| op.computed(index).cloned()).collect::<Taken<Vec<_>>>()?;
            let axis = position(axis, op.computed(0)?.dims().len())?;
            return Ok(self.graph.concat(&parts, axis)?.into());
        }
        let first = op.constant(0)?;
        let axis = Axis(position(axis, first.values.ndim())?);
        let parts = inputs.map(|index| Ok(op.constant(index)?.values.view())).collect::<Taken<Vec<_>>>()?;
        let misfit = || format!("the shapes of its constants do not join along axis {}", axis.index());
        if parts.iter().any(|part| part.ndim() != first.values.ndim()) {
            return Err(misfit().into());
        }
        // This is no larger than its inputs, which have been counted.
        self.copied(first, ndarray::concatenate(axis, &parts).map_err(|_| misfit())?.view())
    }

    pub(super) fn slice(&mut self, op: &Operator) -> Taken<Value> {
        let starts = op.required_list("starts", 1)?;
        let ends = op.required_list("ends", 2)?;
        let axes = op.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
        let steps = op.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
        if [&ends, &axes, &steps].iter().any(|list| list.len() != starts.len()) || steps.contains(&0) {
            return Err("its starts, ends, axes and steps do not go together".into());
        }
        let mut x = op.value(0)?.clone();
        if x.is_computed() && steps.iter().any(|&step| step != 1) {
            return Err("it is taken only with a step of 1".into());
        }
        for (index, axis) in distinct_axes(&axes, x.dims()?.len())?.into_iter().enumerate() {
            let len = x.dims()?[axis];
            let range = if steps[index] > 0 {
                clamped(starts[index], ends[index], len)
            } else {
                // Backwards, the start is the last element that is taken, and the end lies before the first.
                let after = |index: i64| if index == -1 { i64::MAX } else { index.saturating_add(1) };
                clamped(after(ends[index]), after(starts[index]), len)
            };
            let longest_step = len.max(1) as i64;
            x = self.part(&x, axis, range, steps[index].clamp(-longest_step, longest_step) as isize)?;
        }
        Ok(x)
    }

    pub(super) fn split(&mut self, op: &Operator) -> Taken<Vec<Option<Value>>> {
        // The number of outputs says the same.
        op.ignore("num_outputs");
        let count = op.node.output.len();
        let x = op.value(0)?;
        let axis = position(op.int("axis", 0)?, x.dims()?.len())?;
        let len = x.dims()?[axis];
        let ranges = match (op.optional_constant(1)?, op.attribute("split", AttributeType::Ints)?) {
            (Some(sizes), _) => parts_of_sizes(len, &sizes.integers()?)?,
            (None, Some(sizes)) => parts_of_sizes(len, &sizes.ints)?,
            (None, None) => parts_of_size(len, len.div_ceil(count))?,
        };
        let mut parts = Vec::new();
        for (index, range) in ranges.into_iter().enumerate() {
            parts.push(self.wants(op, index).then(|| self.part(x, axis, range, 1)).transpose()?);
        }
        Ok(parts)
    }

    /// The newer exporter writes this and `SequenceAt` for a split, unless it optimises the graph.
    pub(super) fn split_to_sequence(&mut self, op: &Operator) -> Taken<Value> {
        // It has no effect where sizes are given.
        op.ignore("keepdims");
        let sizes = op.constant(1)?;
        let x = op.value(0)?;
        let axis = position(op.int("axis", 0)?, x.dims()?.len())?;
        let len = x.dims()?[axis];
        let ranges = match sizes.integers()?[..] {
            [size] if sizes.values.ndim() == 0 => parts_of_size(len, length(size)?)?,
            ref sizes => parts_of_sizes(len, sizes)?,
        };
        self.allowance.spend(ranges.len() * ELEMENTS_PER_PART)?;
        let parts = ranges.into_iter().map(|range| self.part(x, axis, range, 1));
        Ok(Value::Sequence(parts.collect::<Taken<_>>()?))
    }

    pub(super) fn sequence_at(&mut self, op: &Operator) -> Taken<Value> {
        let index = op.constant(1)?.scalar()? as i64;
        match op.value(0)? {
            Value::Sequence(parts) => Ok(parts[position(index, parts.len())?].clone()),
            Value::Unknown { .. } => Err(Fault::UnknownInput),
            _ => Err("its input is no sequence".into()),
        }
    }

    pub(super) fn gather(&mut self, op: &Operator) -> Taken<Value> {
        let indices = op.constant(1)?;
        let x = op.value(0)?;
        let old = x.dims()?;
        let axis = position(op.int("axis", 0)?, old.len())?;
        let dims = [&old[..axis], indices.values.shape(), &old[axis + 1..]].concat();
        let indices = indices.integers()?.into_iter().map(|index| position(index, old[axis]));
        let indices = indices.collect::<Result<Vec<_>, _>>()?;
        if let Value::Constant(constant) = x {
            // The same elements, with one axis for the indices.
            let mut flat = old.to_vec();
            flat[axis] = indices.len();
            span(&flat)?;
            let selected = ndarray::indices(flat).into_iter().map(|mut index| {
                index[axis] = indices[index[axis]];
                constant.values[index]
            });
            return Ok(self.allowance.fold(&dims, constant.is_integer, selected)?.into());
        }
        match indices.first() {
            Some(&first) if indices.iter().copied().eq(first..first + indices.len()) => {
                let part = self.part(x, axis, first..first + indices.len(), 1)?;
                self.reshaped(&part, &dims)
            }
            _ => Err("it is taken only with indices that follow each other".into()),
        }
    }

    fn reshaped(&mut self, x: &Value, dims: &[usize]) -> Taken<Value> {
        match x {
            Value::Constant(constant) if constant.values.len() == elements(dims)? => {
                Ok(self.allowance.fold(dims, constant.is_integer, constant.values.iter().copied())?.into())
            }
            Value::Constant(_) => Err(format!("the shape {:?} cannot become {dims:?}", x.dims()?).into()),
            _ => Ok(x.computed()?.reshape(dims)?.into()),
        }
    }

    /// Every `step`th element of a range within that axis, from its end if the step is negative.
    fn part(&mut self, x: &Value, axis: usize, range: Range<usize>, step: isize) -> Taken<Value> {
        match x {
            Value::Constant(constant) => self
                .copied(constant, constant.values.slice_axis(Axis(axis), Slice::from(range).step_by(step))),
            _ => Ok(self.graph.slice(x.computed()?, axis, range)?.into()),
        }
    }

    /// A constant with those values, of the same type as `source`.
    fn copied(&mut self, source: &Constant, values: ArrayViewD<f64>) -> Taken<Value> {
        Ok(self.allowance.fold(values.shape(), source.is_integer, values.iter().copied())?.into())
    }
}

/// The part of a length between two indices, which may be negative or lie outside it.
fn clamped(start: i64, end: i64, len: usize) -> Range<usize> {
    let len = len as i64;
    let within = |index: i64| if index < 0 { index + len } else { index }.clamp(0, len) as usize;
    within(start)..within(end).max(within(start))
}

/// Cuts a length into parts of one size, but for a shorter last one.
fn parts_of_size(len: usize, size: usize) -> Result<Vec<Range<usize>>, String> {
    if size == 0 || len.div_ceil(size) > MAX_OPERATORS {
        return Err(format!("a length of {len} is cut into 1 to {MAX_OPERATORS} parts, so not by {size}"));
    }
    Ok((0..len).step_by(size).map(|start| start..len.min(start + size)).collect())
}

fn parts_of_sizes(len: usize, sizes: &[i64]) -> Result<Vec<Range<usize>>, String> {
    let sizes = lengths(sizes)?;
    if sizes.iter().copied().fold(0, usize::saturating_add) != len {
        return Err(format!("its sizes do not add up to the length of {len}"));
    }
    let mut end = 0;
    let next_part = |size: usize| {
        end += size;
        end - size..end
    };
    Ok(sizes.into_iter().map(next_part).collect())
}

fn elements(dims: &[usize]) -> Result<usize, String> {
    span(dims).map(|_| dims.iter().product())
}

/// A shape without those axes.
pub(super) fn without(dims: &[usize], axes: &[usize]) -> Vec<usize> {
    (0..dims.len()).filter(|axis| !axes.contains(axis)).map(|axis| dims[axis]).collect()
}

pub(super) fn broadcast<'a>(constant: &'a Constant, dims: &[usize]) -> Result<ArrayViewD<'a, f64>, String> {
    let misfit =
        || format!("a constant of shape {:?} cannot be broadcast to {dims:?}", constant.values.shape());
    constant.values.broadcast(dims).ok_or_else(misfit)
}

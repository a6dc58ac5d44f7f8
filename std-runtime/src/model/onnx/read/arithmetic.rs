//! Sums and products, casts, and the operators that are taken only on constants.

use std::iter::repeat;

use ndarray::{Axis, arr0};

use super::Reader;
use super::constant::Constant;
use super::layers::reduction;
use super::layout::broadcast;
use super::operator::{Fault, Operator, Taken, Value, lengths};
use super::stored::{self, Element};
use crate::model::import::{Tensor, common_shape};
use crate::model::onnx::proto::{AttributeType, DataType};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
}

impl Reader<'_> {
    pub(super) fn arithmetic(&mut self, op: &Operator, kind: Arithmetic) -> Taken<Value> {
        let left = op.value(0)?;
        let right = op.value(1)?;
        let tensor = match (left.is_computed(), kind, right.is_computed()) {
            (false, Arithmetic::Add, false) => return self.fold_pair(op, |a, b| a + b),
            (false, Arithmetic::Sub, false) => return self.fold_pair(op, |a, b| a - b),
            (false, Arithmetic::Mul, false) => return self.fold_pair(op, |a, b| a * b),
            (false, Arithmetic::Div, false) => return self.fold_pair(op, |a, b| a / b),

            (true, Arithmetic::Add, true) => self.graph.add(op.computed(0)?, op.computed(1)?)?,
            (true, Arithmetic::Mul, true) => self.graph.multiply(op.computed(0)?, op.computed(1)?)?,
            (true, Arithmetic::Sub, true) => {
                return Err("it subtracts one computed tensor from another".into());
            }
            (_, Arithmetic::Div, true) => return Err("it divides by a computed tensor".into()),

            (true, Arithmetic::Add, false) => self.graph.shift(op.computed(0)?, op.array(1)?.view())?,
            (true, Arithmetic::Sub, false) => self.graph.shift(op.computed(0)?, (-op.array(1)?).view())?,
            (true, Arithmetic::Mul, false) => self.graph.scale(op.computed(0)?, op.array(1)?.view())?,
            (true, Arithmetic::Div, false) => {
                let factor = op.array(1)?.recip();
                if factor.iter().any(|factor| factor.is_infinite()) {
                    return Err("it divides by zero".into());
                }
                self.graph.scale(op.computed(0)?, factor.view())?
            }

            (false, Arithmetic::Add, true) => self.graph.shift(op.computed(1)?, op.array(0)?.view())?,
            (false, Arithmetic::Mul, true) => self.graph.scale(op.computed(1)?, op.array(0)?.view())?,
            (false, Arithmetic::Sub, true) => {
                let negated = self.times(op.computed(1)?, -1.0)?;
                self.graph.shift(&negated, op.array(0)?.view())?
            }
        };
        Ok(tensor.into())
    }

    pub(super) fn times(&mut self, x: &Tensor, factor: f32) -> Taken<Tensor> {
        Ok(self.graph.scale(x, arr0(factor).into_dyn().view())?)
    }

    pub(super) fn cast(&mut self, op: &Operator) -> Taken<Value> {
        // These are for 8-bit floats.
        op.ignore("saturate");
        op.ignore("round_mode");
        let to = match &*op.kind {
            "Cast" => i32::try_from(op.required_int("to")?).unwrap_or_default(),
            _ if op.value(1)?.is_computed() || !op.constant(1)?.is_integer => DataType::Float as i32,
            _ => DataType::Int64 as i32,
        };
        let is_integer = Element::of(to)?.is_integer;
        let x = op.value(0)?;
        let convert: fn(f64) -> f64 = match DataType::try_from(to) {
            Ok(DataType::Float | DataType::Double) if x.is_computed() => return Ok(x.clone()),
            _ if x.is_computed() => return Err("a computed tensor is cast only to f32 or f64".into()),
            Ok(DataType::Float | DataType::Double) => |value| value,
            Ok(DataType::Int32 | DataType::Int64) => f64::trunc,
            Ok(DataType::Bool) => |value| f64::from(value != 0.0),
            _ => return Err("a constant is cast only to f32, f64, i32, i64 or bool".into()),
        };
        let values = &op.constant(0)?.values;
        Ok(self.allowance.fold(values.shape(), is_integer, values.iter().copied().map(convert))?.into())
    }

    /// A `Constant` node.
    pub(super) fn literal(&mut self, op: &Operator) -> Taken<Value> {
        let constant = if let Some(tensor) = op.tensor("value")? {
            stored::load(tensor, self.folder, &mut self.allowance)
        } else if let Some(value) = op.attribute("value_float", AttributeType::Float)? {
            self.allowance.store(&[], false, vec![value.f().into()])
        } else if let Some(value) = op.attribute("value_int", AttributeType::Int)? {
            self.allowance.store(&[], true, vec![value.i() as f64])
        } else if let Some(list) = op.attribute("value_floats", AttributeType::Floats)? {
            let values = list.floats.iter().map(|&value| value.into()).collect();
            self.allowance.store(&[list.floats.len()], false, values)
        } else if let Some(list) = op.attribute("value_ints", AttributeType::Ints)? {
            let values = list.ints.iter().map(|&value| value as f64).collect();
            self.allowance.store(&[list.ints.len()], true, values)
        } else {
            Err("it holds no plain numbers".into())
        };
        Ok(constant?.into())
    }

    pub(super) fn constant_of_shape(&mut self, op: &Operator) -> Taken<Value> {
        let fill = match op.tensor("value")? {
            Some(tensor) => stored::load(tensor, self.folder, &mut self.allowance)?,
            None => self.allowance.fold(&[], false, [0.0])?,
        };
        let dims = lengths(&op.required_list("shape", 0)?)?;
        Ok(self.allowance.fold(&dims, fill.is_integer, repeat(fill.scalar()?))?.into())
    }

    pub(super) fn range(&mut self, op: &Operator) -> Taken<Value> {
        let [start, end, step] = operands(op)?;
        let is_integer = start.is_integer;
        let start = start.scalar()?;
        let step = step.scalar()?;
        let len = ((end.scalar()? - start) / step).ceil() as usize;
        Ok(self.allowance.fold(&[len], is_integer, (0..len).map(|index| start + index as f64 * step))?.into())
    }

    /// A `Where` node.
    pub(super) fn choose(&mut self, op: &Operator) -> Taken<Value> {
        let inputs @ [_, if_true, _] = operands(op)?;
        self.fold_elements(
            inputs,
            if_true.is_integer,
            |[condition, a, b]| if condition != 0.0 { a } else { b },
        )
    }

    pub(super) fn modulo(&mut self, op: &Operator) -> Taken<Value> {
        // The remainder has the dividend's sign with `fmod`, and the divisor's without.
        if op.flag("fmod", false)? {
            self.fold_pair(op, |a, b| a % b)
        } else {
            self.fold_pair(op, |a, b| (a % b + b) % b)
        }
    }

    pub(super) fn compare(&mut self, op: &Operator, holds: fn(&f64, &f64) -> bool) -> Taken<Value> {
        self.fold_elements(operands(op)?, true, |[a, b]| holds(&a, &b).into())
    }

    pub(super) fn fold_pair(&mut self, op: &Operator, function: fn(f64, f64) -> f64) -> Taken<Value> {
        let inputs @ [first, _] = operands(op)?;
        self.fold_elements(inputs, first.is_integer, |[a, b]| function(a, b))
    }

    pub(super) fn fold_each(&mut self, op: &Operator, function: fn(f64) -> f64) -> Taken<Value> {
        let inputs @ [only] = operands(op)?;
        self.fold_elements(inputs, only.is_integer, |[value]| function(value))
    }

    /// The lengths of a constant's vectors, by which PyTorch's `weight_norm` divides.
    pub(super) fn reduce_l2(&mut self, op: &Operator) -> Taken<Value> {
        if op.has_computed_input() {
            return Err(Fault::NoSuchOperator);
        }
        let values = &op.constant(0)?.values;
        let (axes, dims) = reduction(op, values.shape())?;
        let mut squares = values.mapv(|value| value * value);
        for axis in axes {
            squares = squares.sum_axis(Axis(axis)).insert_axis(Axis(axis));
        }
        Ok(self.allowance.fold(&dims, false, squares.into_iter().map(f64::sqrt))?.into())
    }

    /// A function of the elements that meet when the constants are broadcast together.
    fn fold_elements<const N: usize>(
        &mut self,
        inputs: [&Constant; N],
        is_integer: bool,
        function: impl Fn([f64; N]) -> f64,
    ) -> Taken<Value> {
        let dims =
            inputs.iter().try_fold(Vec::new(), |dims, input| common_shape(&dims, input.values.shape()))?;
        let views = inputs.iter().map(|input| broadcast(input, &dims)).collect::<Result<Vec<_>, _>>()?;
        let values = ndarray::indices(&dims[..]).into_iter().map(|index| {
            let value = function(std::array::from_fn(|input| views[input][&index]));
            if is_integer { value.trunc() } else { value }
        });
        Ok(self.allowance.fold(&dims, is_integer, values)?.into())
    }
}

/// All the inputs of an operator that fedkern has no layer for, and so takes only on constants.
fn operands<'a, const N: usize>(op: &'a Operator) -> Taken<[&'a Constant; N]> {
    if op.has_computed_input() {
        return Err(Fault::NoSuchOperator);
    }
    let inputs = (0..op.node.input.len()).map(|index| op.constant(index)).collect::<Taken<Vec<_>>>()?;
    inputs.try_into().map_err(|_| format!("it is taken only with {N} inputs").into())
}

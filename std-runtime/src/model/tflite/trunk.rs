//! The frozen steps of an int8 model, as a trunk.
//!
//! Each factor is worked out as TensorFlow Lite Micro does it, down to which products are `f32` and which `f64`, since
//! its last bit can decide how a result rounds.

use super::fixed::{quantised, rescale};
use super::step::{Arithmetic, Operation, Quantisation, Rectifier, Side, Step, Taken, Weights};
use super::tables;
use crate::model::import::{Pooling, Reduction, Slide, elements};
use crate::model::int8::{Filters, Operand, Output, Term, TrunkBuilder, Value, Window};

/// The bits that each term of a sum gains before it is rescaled.
const SUM_SHIFT: u32 = 20;

/// Why a step cannot be part of a trunk.
pub(super) struct Fault {
    pub step: usize,
    pub reason: String,
}

/// A step's output in the trunk. If the file has it in float, these are the bytes that it is converted from or to.
#[derive(Clone, Copy)]
struct Stored {
    value: Value,
    quantisation: Quantisation,
}

/// The bytes of the trunk that computes the last of those steps, or at least one fault, the earliest first.
pub(super) fn build(steps: &[Step]) -> Result<Vec<u8>, Vec<Fault>> {
    let at = |step| move |reason| vec![Fault { step, reason }];
    let batch = steps[0].dims[0];
    let quantisation =
        steps.iter().find_map(|step| step.quantisation).ok_or(IN_FLOAT.into()).map_err(at(0))?;
    let started = TrunkBuilder::new(&steps[0].sample(batch), quantisation.scale, quantisation.zero_point);
    let (builder, value) = started.map_err(at(0))?;

    let mut trunk = Lowering { steps, batch, builder, stored: vec![Stored { value, quantisation }] };
    for (index, step) in steps.iter().enumerate().skip(1) {
        match check(steps, step).and_then(|()| trunk.lower(step)) {
            Ok(stored) => trunk.stored.push(stored),
            Err(reason) => {
                let mut faults = at(index)(reason);
                let fault = |step| Some(Fault { step, reason: check(steps, &steps[step]).err()? });
                faults.extend((index + 1..steps.len()).filter_map(fault));
                return Err(faults);
            }
        }
    }
    trunk.finish().map_err(at(steps.len() - 1))
}

/// The shape of the features that a trunk gives, if that is its last step.
pub(super) fn features(step: &Step, batch: usize) -> Vec<usize> {
    let sample = step.sample(batch);
    let idle_axes = sample[..sample.len() - 1].iter().take_while(|&&len| len == 1).count();
    match &sample[idle_axes..] {
        shape if shape.len() <= 3 => shape.into(),
        shape => vec![elements(shape)],
    }
}

const IN_FLOAT: &str = "it computes in float, among the frozen int8 layers";
const NOT_IN_INT8: &str = "the frozen int8 layers cannot include it";

/// Refuses what can be told without the steps before being built.
fn check(steps: &[Step], step: &Step) -> Taken<()> {
    let is_int8 =
        step.inputs.iter().map(|&input| &steps[input]).chain([step]).all(|step| step.quantisation.is_some());
    match step.operation {
        Operation::Reshape | Operation::Convert => Ok(()),
        Operation::Softmax(_) | Operation::Arithmetic(Arithmetic::Div, _) => Err(NOT_IN_INT8.into()),
        _ if is_int8 => Ok(()),
        _ => Err(IN_FLOAT.into()),
    }
}

struct Lowering<'s, 'a> {
    steps: &'s [Step<'a>],
    batch: usize,
    builder: TrunkBuilder,
    /// One for each step so far.
    stored: Vec<Stored>,
}

impl Lowering<'_, '_> {
    fn finish(mut self) -> Taken<Vec<u8>> {
        let last = self.steps.len() - 1;
        let Stored { value, quantisation } = self.stored[last];
        let output = self.builder.reshape(value, &features(&self.steps[last], self.batch))?;
        self.builder.finish(output, quantisation.scale)
    }

    fn lower(&mut self, step: &Step) -> Taken<Stored> {
        let x = self.stored[step.inputs[0]];
        let quantisation = step.quantisation.unwrap_or(x.quantisation);
        let output = output(quantisation, step.fused);
        let value = match &step.operation {
            Operation::Reshape => self.same_bytes(x, quantisation)?,
            Operation::Convert if quantisation == x.quantisation => x.value,
            Operation::Convert if self.steps[step.inputs[0]].quantisation.is_some() => self.builder.table(
                x.value,
                &tables::requantise(x.quantisation, quantisation)?,
                output.zero_point,
            )?,
            Operation::Conv(weights, slides) => with_filters(step, weights, x, quantisation, |filters| {
                self.builder.conv(x.value, filters, window(slides), output)
            })?,
            Operation::Depthwise(weights, slides) => {
                with_filters(step, weights, x, quantisation, |filters| {
                    self.builder.depthwise(x.value, filters, window(slides), output)
                })?
            }
            Operation::Dense(weights) => with_filters(step, weights, x, quantisation, |filters| {
                self.builder.dense(x.value, filters, output)
            })?,
            Operation::Pool(pooling, slides) => {
                let kernel = slides.map(|slide| slide.kernel);
                match pooling {
                    Pooling::Max => self.builder.max_pool(x.value, kernel, window(slides), output)?,
                    Pooling::Average { .. } => {
                        self.builder.average_pool(x.value, kernel, window(slides), output)?
                    }
                }
            }
            Operation::Reduce(reduction, axes) => self.reduce(x, *reduction, axes, quantisation)?,
            Operation::Pad(zeros) => self.builder.pad(self.same_bytes(x, quantisation)?, &zeros[1..])?,
            Operation::Slice(ranges)
                if ranges[0] == (0..self.batch) && self.starts_with_batch(step.inputs[0]) =>
            {
                self.builder.slice(self.same_bytes(x, quantisation)?, &ranges[1..])?
            }
            Operation::Transpose(order) if order[0] == 0 && self.starts_with_batch(step.inputs[0]) => {
                let order = Vec::from_iter(order[1..].iter().map(|axis| axis - 1));
                self.builder.transpose(self.same_bytes(x, quantisation)?, &order)?
            }
            Operation::Concat(axis) if step.fused.is_none() && *axis > 0 => {
                let parts =
                    step.inputs.iter().map(|&input| self.same_bytes(self.stored[input], quantisation));
                self.builder.concatenate(&parts.collect::<Taken<Vec<_>>>()?, axis - 1)?
            }
            Operation::Arithmetic(kind, sides) => self.arithmetic(step, *kind, sides, quantisation)?,
            Operation::Activation(activation) => {
                let table = tables::activation(*activation, x.quantisation, quantisation)?;
                self.builder.table(x.value, &table, output.zero_point)?
            }
            _ => return Err(NOT_IN_INT8.into()),
        };
        Ok(Stored { value: self.builder.reshape(value, &step.sample(self.batch))?, quantisation })
    }

    /// Whether a step's other axes are those that it has in the trunk.
    fn starts_with_batch(&self, step: usize) -> bool {
        self.steps[step].dims[0] == self.batch
    }

    /// The input of an operator that copies bytes, which must then mean the same.
    fn same_bytes(&self, x: Stored, output: Quantisation) -> Taken<Value> {
        if x.quantisation != output {
            return Err("it copies int8 values between tensors of different scales or zero points".into());
        }
        Ok(x.value)
    }

    /// `axes` count the batch's.
    fn reduce(&mut self, x: Stored, reduction: Reduction, axes: &[usize], to: Quantisation) -> Taken<Value> {
        let shape = self.builder.shape(x.value);
        let start = axes.first().map_or(0, |axis| axis - 1);
        let end = axes.last().copied().unwrap_or(0);
        if (start..end).any(|axis| shape[axis] > 1 && !axes.contains(&(axis + 1))) {
            return Err("in int8 its axes must be neighbours".into());
        }
        let folded = [&shape[..start], &shape[start..end], &shape[end..]].map(elements);
        let input = self.builder.reshape(x.value, &folded)?;
        match reduction {
            Reduction::Mean => {
                let factor = rescale(f64::from(x.quantisation.scale) / f64::from(to.scale))?;
                self.builder.mean(input, 1..2, factor, to.zero_point)
            }
            Reduction::Max => {
                self.same_bytes(x, to)?;
                self.builder.max_pool(input, [1, folded[1]], Window::EVERY_POSITION, output(to, None))
            }
        }
    }

    fn arithmetic(
        &mut self,
        step: &Step,
        kind: Arithmetic,
        sides: &[Side; 2],
        to: Quantisation,
    ) -> Taken<Value> {
        let (left, left_scale) = self.operand(step, &sides[0])?;
        let (right, right_scale) = self.operand(step, &sides[1])?;
        let output = output(to, step.fused);
        if kind == Arithmetic::Mul {
            return self.builder.mul(
                [left, right],
                rescale(left_scale * right_scale / f64::from(to.scale))?,
                output,
            );
        }
        let common_scale = 2.0 * left_scale.max(right_scale);
        let terms = [
            Term { operand: left, rescale: rescale(left_scale / common_scale)?, is_subtracted: false },
            Term {
                operand: right,
                rescale: rescale(right_scale / common_scale)?,
                is_subtracted: kind == Arithmetic::Sub,
            },
        ];
        let factor = rescale(common_scale / (f64::from(1 << SUM_SHIFT) * f64::from(to.scale)))?;
        self.builder.add(terms, factor, output)
    }

    /// A side of a sum or a product, and its scale.
    fn operand<'c>(&self, step: &Step, side: &'c Side) -> Taken<(Operand<'c>, f64)> {
        match side {
            Side::Input(slot) => {
                let Stored { value, quantisation } = self.stored[step.inputs[*slot]];
                Ok((Operand::Value(value), quantisation.scale.into()))
            }
            Side::Constant(constant) => {
                let Quantisation { scale, zero_point } = constant.quantisation()?;
                // The batch's axis goes with any others of length 1.
                let shape = &constant.shape[constant.shape.iter().take_while(|&&len| len == 1).count()..];
                Ok((Operand::Constant { shape, values: constant.bytes()?, zero_point }, scale.into()))
            }
        }
    }
}

/// Lends the constants of a layer with weights to `add`.
fn with_filters(
    step: &Step,
    Weights { weights, bias }: &Weights,
    x: Stored,
    to: Quantisation,
    add: impl FnOnce(&Filters) -> Taken<Value>,
) -> Taken<Value> {
    let bytes = weights.bytes()?;
    let scales =
        weights.filter_scales(if matches!(step.operation, Operation::Depthwise(..)) { 3 } else { 0 })?;
    let from = x.quantisation.scale;
    let product = |scale: f32| match step.operation {
        Operation::Dense(_) if scales.len() == 1 => f64::from(from * scale),
        _ => f64::from(from) * f64::from(scale),
    };
    let rescales = scales.iter().map(|&scale| rescale(product(scale) / f64::from(to.scale)));
    add(&Filters {
        shape: &weights.shape,
        weights: bytes,
        biases: &bias.as_ref().map(|bias| bias.words()).transpose()?.unwrap_or_default(),
        rescales: &rescales.collect::<Taken<Vec<_>>>()?,
    })
}

fn window(slides: &[Slide; 2]) -> Window {
    Window {
        stride: slides.map(|slide| slide.stride),
        dilation: slides.map(|slide| slide.dilation),
        padding: slides.map(|slide| slide.padding),
    }
}

fn output(quantisation: Quantisation, fused: Option<Rectifier>) -> Output {
    let zero_point = quantisation.zero_point;
    let clamp = match fused {
        None => [i8::MIN, i8::MAX],
        Some(Rectifier::Relu) => [zero_point, i8::MAX],
        Some(Rectifier::Relu6) => [zero_point, quantised(6.0, quantisation)],
    };
    Output { zero_point, clamp }
}

//! Writes the bytes of a [`Trunk`], an operator at a time.
//!
//! Shapes have their channels last, and no batch. Weights come in TensorFlow Lite's order.

mod arguments;
mod plan;
#[cfg(test)]
mod tests;

use std::ops::Range;

use fedkern::backend::int8::{self as stored, Kind, LIMIT, Part, Word};
use fedkern::{MAX_LAYERS, Trunk};
use plan::Plan;

pub(crate) use arguments::{Filters, Operand, Output, Rescale, Term, Window};

/// The error says why an operator does not fit. The caller knows where it stands.
type Result<T> = std::result::Result<T, String>;

/// A tensor of the trunk that is being built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value(usize);

/// Collects operators, and then gives each tensor its place.
#[derive(Debug)]
pub(crate) struct TrunkBuilder {
    input_scale: f32,
    tensors: Vec<Tensor>,
    operators: Vec<Operator>,
}

#[derive(Clone, Debug)]
struct Tensor {
    shape: Vec<usize>,
    zero_point: i8,
    /// The operator that writes its bytes, counted from 1. The input's is 0.
    writer: usize,
}

#[derive(Debug)]
struct Operator {
    kind: Kind,
    input: Value,
    output: Value,
    clamp: [i8; 2],
    settings: Settings,
    constants: Vec<u8>,
}

/// The start of an operator's body, as far as it is known before the tensors have their places.
#[derive(Debug)]
enum Settings {
    None,
    Convolution(stored::Convolution),
    Sum(Second, [stored::Term; 2], stored::Factor),
    Product(Second, stored::Factor),
    Concatenation { other: Value, rows: usize },
}

/// The operand that is repeated.
#[derive(Clone, Copy, Debug)]
enum Second {
    Value(Value),
    Constant(stored::Tensor),
}

const NO_CLAMP: [i8; 2] = [i8::MIN, i8::MAX];

impl TrunkBuilder {
    const INPUT: Value = Value(0);

    /// Starts with the input, and how it is quantised.
    pub fn new(shape: &[usize], scale: f32, zero_point: i8) -> Result<(Self, Value)> {
        check_end("input", shape, scale)?;
        let input = Tensor { shape: shape.to_vec(), zero_point, writer: 0 };
        Ok((Self { input_scale: scale, tensors: vec![input], operators: Vec::new() }, Self::INPUT))
    }

    pub fn shape(&self, value: Value) -> &[usize] {
        &self.tensors[value.0].shape
    }

    pub fn zero_point(&self, value: Value) -> i8 {
        self.tensors[value.0].zero_point
    }

    /// A convolution over `[height, width, channels]`. Its weights' last axis says how many groups it has.
    pub fn conv(&mut self, input: Value, filters: &Filters, window: Window, output: Output) -> Result<Value> {
        let [height, width, channels] = self.image(input)?;
        let [count, down, across, depth] = filters.axes()?;
        if !channels.is_multiple_of(depth) || !count.is_multiple_of(channels / depth) {
            return Err(format!("weights of shape {:?} do not fit {channels} channels", filters.shape));
        }
        let (window, [height, width]) = window.over([height, width], [down, across])?;
        let settings = stored::Convolution { window, groups: Word::from_count(channels / depth) };
        self.filter(Kind::Conv, input, settings, filters, &[height, width, count], output)
    }

    /// A convolution of each channel on its own, with any number of filters for each.
    pub fn depthwise(
        &mut self,
        input: Value,
        filters: &Filters,
        window: Window,
        output: Output,
    ) -> Result<Value> {
        let [height, width, channels] = self.image(input)?;
        let [leading, down, across, count] = filters.axes()?;
        if leading != 1 || !count.is_multiple_of(channels) {
            return Err(format!(
                "depthwise weights of shape {:?} do not fit {channels} channels",
                filters.shape
            ));
        }
        if channels == 1 {
            // With one channel it is an ordinary convolution, which is faster.
            let of_filter = |filter| filters.weights[filter..].iter().step_by(count).copied();
            let weights: Vec<i8> = (0..count).flat_map(of_filter).collect();
            let filters = Filters { shape: &[count, down, across, 1], weights: &weights, ..*filters };
            return self.conv(input, &filters, window, output);
        }
        let (window, [height, width]) = window.over([height, width], [down, across])?;
        let settings = stored::Convolution { window, groups: Word::from_count(channels) };
        self.filter(Kind::Depthwise, input, settings, filters, &[height, width, count], output)
    }

    /// Cuts the input into rows as long as the weights', and gives `[rows, outputs]`, or `[outputs]` for one row.
    pub fn dense(&mut self, input: Value, filters: &Filters, output: Output) -> Result<Value> {
        let [outputs, inputs] = filters.axes()?;
        let len = len_of(self.shape(input))?;
        if !len.is_multiple_of(inputs) {
            return Err(format!("an input of shape {:?} is not made of rows of {inputs}", self.shape(input)));
        }
        let rows = len / inputs;
        let input = self.reshape(input, &[rows, inputs])?;
        let (window, _) = Window::EVERY_POSITION.over([1, rows], [1, 1])?;
        let settings = stored::Convolution { window, groups: Word::from_count(1) };
        let shape = if rows == 1 { vec![outputs] } else { vec![rows, outputs] };
        self.filter(Kind::Dense, input, settings, filters, &shape, output)
    }

    /// The sum of two terms, times `rescale`.
    pub fn add(&mut self, mut terms: [Term; 2], rescale: Rescale, output: Output) -> Result<Value> {
        if self.must_swap(terms.map(|term| term.operand)) {
            terms.reverse();
        }
        let stored_terms = [terms[0].stored()?, terms[1].stored()?];
        let factor = rescale.stored()?;
        let operands = terms.map(|term| term.operand);
        self.combine(Kind::Add, operands, output, |second| Settings::Sum(second, stored_terms, factor))
    }

    /// The product of two operands, times `rescale`.
    pub fn mul(&mut self, mut operands: [Operand; 2], rescale: Rescale, output: Output) -> Result<Value> {
        if self.must_swap(operands) {
            operands.reverse();
        }
        let factor = rescale.stored()?;
        self.combine(Kind::Mul, operands, output, |second| Settings::Product(second, factor))
    }

    /// Averages the bytes as they are, without the padding. So the output has the input's scale.
    pub fn average_pool(
        &mut self,
        input: Value,
        kernel: [usize; 2],
        window: Window,
        output: Output,
    ) -> Result<Value> {
        self.pool(Kind::AveragePool, input, kernel, window, output)
    }

    /// The output has the input's scale.
    pub fn max_pool(
        &mut self,
        input: Value,
        kernel: [usize; 2],
        window: Window,
        output: Output,
    ) -> Result<Value> {
        self.pool(Kind::MaxPool, input, kernel, window, output)
    }

    /// The mean over neighbouring `axes`, which are dropped. `rescale` is the input's scale over the output's.
    pub fn mean(
        &mut self,
        input: Value,
        axes: Range<usize>,
        rescale: Rescale,
        zero_point: i8,
    ) -> Result<Value> {
        let shape = self.shape(input).to_vec();
        let Some(reduced) = shape.get(axes.clone()) else {
            return Err(format!("an input of shape {shape:?} has no axes {axes:?}"));
        };
        let before = &shape[..axes.start];
        let after = &shape[axes.end..];
        let count = len_of(reduced)?;
        let factor = rescale.divided(count)?.stored()?;
        let input = self.reshape(input, &[len_of(before)?, count, len_of(after)?])?;
        let output = Output { zero_point, clamp: NO_CLAMP };
        self.push(Kind::Mean, input, Settings::None, factor.bytes(), &[before, after].concat(), output)
    }

    /// Puts zeros `[before, after]` each axis.
    pub fn pad(&mut self, input: Value, padding: &[[usize; 2]]) -> Result<Value> {
        let shape = self.shape(input);
        if padding.len() != shape.len() || shape.len() > 3 {
            return Err(format!("an input of shape {shape:?} cannot be padded by {padding:?}"));
        }
        let grown = |(len, [before, after]): (&usize, &[usize; 2])| {
            len.saturating_add(*before).saturating_add(*after)
        };
        let padded: Vec<usize> = shape.iter().zip(padding).map(grown).collect();
        let corner = corner(padding.iter().map(|[before, _]| *before));
        self.move_bytes(Kind::Pad, input, corner.bytes(), &padded)
    }

    /// Copies that range of each axis.
    pub fn slice(&mut self, input: Value, ranges: &[Range<usize>]) -> Result<Value> {
        let shape = self.shape(input);
        let fits = ranges.iter().zip(shape).all(|(range, len)| !range.is_empty() && range.end <= *len);
        if !fits || ranges.len() != shape.len() || shape.len() > 3 {
            return Err(format!("an input of shape {shape:?} has no slice {ranges:?}"));
        }
        let sliced: Vec<usize> = ranges.iter().map(Range::len).collect();
        let corner = corner(ranges.iter().map(|range| range.start));
        self.move_bytes(Kind::Slice, input, corner.bytes(), &sliced)
    }

    /// Reorders the axes: the output's axis `n` is the input's `order[n]`.
    pub fn transpose(&mut self, input: Value, order: &[usize]) -> Result<Value> {
        let shape = self.shape(input);
        if order.len() != shape.len()
            || shape.len() > 3
            || !(0..shape.len()).all(|axis| order.contains(&axis))
        {
            return Err(format!("an input of shape {shape:?} cannot have its axes in the order {order:?}"));
        }
        let transposed: Vec<usize> = order.iter().map(|axis| shape[*axis]).collect();
        let missing = 3 - order.len();
        let order: Vec<u8> =
            (0..missing).chain(order.iter().map(|axis| missing + axis)).map(|axis| axis as u8).collect();
        self.move_bytes(Kind::Transpose, input, &order, &transposed)
    }

    /// Joins the bytes of values that have one scale and zero point.
    pub fn concatenate(&mut self, inputs: &[Value], axis: usize) -> Result<Value> {
        let (first, others) = inputs.split_first().ok_or("there is nothing to concatenate")?;
        others.iter().try_fold(*first, |joined, other| self.concatenate_two(joined, *other, axis))
    }

    /// The same bytes under another shape, at no cost.
    pub fn reshape(&mut self, input: Value, shape: &[usize]) -> Result<Value> {
        if len_of(shape)? != len_of(self.shape(input))? {
            return Err(format!("the shape {:?} cannot become {shape:?}", self.shape(input)));
        }
        self.tensors.push(Tensor { shape: shape.to_vec(), ..self.tensors[input.0] });
        Ok(Value(self.tensors.len() - 1))
    }

    /// Any function of one byte. The table starts with the output for −128.
    pub fn table(&mut self, input: Value, table: &[i8; 256], zero_point: i8) -> Result<Value> {
        let shape = self.shape(input).to_vec();
        self.push(
            Kind::Table,
            input,
            Settings::None,
            table.bytes(),
            &shape,
            Output { zero_point, clamp: NO_CLAMP },
        )
    }

    /// The bytes of the trunk whose features are `output`, which has that `scale`.
    pub fn finish(self, output: Value, scale: f32) -> Result<Vec<u8>> {
        check_end("features", self.shape(output), scale)?;
        let bytes = Plan::new(&self, output).write(scale);
        Trunk::new(&bytes).map_err(|error| error.to_string())?;
        Ok(bytes)
    }

    fn image(&self, value: Value) -> Result<[usize; 3]> {
        let shape = self.shape(value);
        shape.try_into().map_err(|_| format!("the input's shape {shape:?} is not [height, width, channels]"))
    }

    fn filter(
        &mut self,
        kind: Kind,
        input: Value,
        settings: stored::Convolution,
        filters: &Filters,
        shape: &[usize],
        output: Output,
    ) -> Result<Value> {
        let constants = filters.stored(shape[shape.len() - 1])?;
        self.push(kind, input, Settings::Convolution(settings), &constants, shape, output)
    }

    fn pool(
        &mut self,
        kind: Kind,
        input: Value,
        kernel: [usize; 2],
        window: Window,
        output: Output,
    ) -> Result<Value> {
        let [height, width, channels] = self.image(input)?;
        let (window, [height, width]) = window.over([height, width], kernel)?;
        self.push(kind, input, Settings::None, window.bytes(), &[height, width, channels], output)
    }

    fn move_bytes(&mut self, kind: Kind, input: Value, body: &[u8], shape: &[usize]) -> Result<Value> {
        let output = Output { zero_point: self.zero_point(input), clamp: NO_CLAMP };
        self.push(kind, input, Settings::None, body, shape, output)
    }

    fn shape_of<'a>(&'a self, operand: Operand<'a>) -> &'a [usize] {
        match operand {
            Operand::Value(value) => self.shape(value),
            Operand::Constant { shape, .. } => shape,
        }
    }

    /// The kernel repeats the second operand, and only that one can be a constant.
    fn must_swap(&self, [first, second]: [Operand; 2]) -> bool {
        let rank = |operand| without_leading_ones(self.shape_of(operand)).len();
        matches!(first, Operand::Constant { .. })
            || (matches!(second, Operand::Value(_)) && rank(first) < rank(second))
    }

    fn combine(
        &mut self,
        kind: Kind,
        [first, second]: [Operand; 2],
        output: Output,
        settings: impl FnOnce(Second) -> Settings,
    ) -> Result<Value> {
        let Operand::Value(input) = first else { return Err("both operands are constants".into()) };
        let mut shape = self.shape(input).to_vec();
        let other_shape = self.shape_of(second);
        if !shape.ends_with(without_leading_ones(other_shape)) {
            return Err(format!("the shape {other_shape:?} is not the last axes of {shape:?}"));
        }
        while shape.len() < other_shape.len() {
            shape.insert(0, 1);
        }
        let (second, constant) = match second {
            Operand::Value(value) => (Second::Value(value), &[][..]),
            Operand::Constant { shape, values, zero_point } => {
                check_count("a constant", shape, values.len())?;
                (Second::Constant(plan::stored_tensor(0, shape, zero_point)), values)
            }
        };
        self.push(kind, input, settings(second), bytemuck::cast_slice(constant), &shape, output)
    }

    fn concatenate_two(&mut self, first: Value, second: Value, axis: usize) -> Result<Value> {
        let [left, right] = [self.shape(first), self.shape(second)];
        let has_axis = axis < left.len() && left.len() == right.len();
        if !has_axis || left[..axis] != right[..axis] || left[axis + 1..] != right[axis + 1..] {
            return Err(format!("the shapes {left:?} and {right:?} cannot be joined along axis {axis}"));
        }
        let zero_point = self.zero_point(first);
        if zero_point != self.zero_point(second) {
            return Err(format!(
                "the zero points {zero_point} and {} cannot be joined",
                self.zero_point(second)
            ));
        }
        let mut shape = left.to_vec();
        shape[axis] += right[axis];
        let settings = Settings::Concatenation { other: second, rows: len_of(&shape[..axis])? };
        self.push(Kind::Concatenate, first, settings, &[], &shape, Output { zero_point, clamp: NO_CLAMP })
    }

    fn push(
        &mut self,
        kind: Kind,
        input: Value,
        settings: Settings,
        constants: &[u8],
        shape: &[usize],
        Output { zero_point, clamp }: Output,
    ) -> Result<Value> {
        len_of(shape)?;
        if clamp[0] > clamp[1] {
            return Err(format!("no value lies between {} and {}", clamp[0], clamp[1]));
        }
        if self.operators.len() == MAX_LAYERS {
            return Err(format!("an int8 trunk has at most {MAX_LAYERS} operators"));
        }
        let output = Value(self.tensors.len());
        self.operators.push(Operator { kind, input, output, clamp, settings, constants: constants.to_vec() });
        self.tensors.push(Tensor { shape: shape.to_vec(), zero_point, writer: self.operators.len() });
        Ok(output)
    }
}

/// The values of a tensor with that shape, if a trunk can have one.
fn len_of(shape: &[usize]) -> Result<usize> {
    match shape.iter().fold(1_usize, |len, axis| len.saturating_mul(*axis)) {
        0 => Err(format!("the shape {shape:?} is empty")),
        len @ ..=LIMIT => Ok(len),
        _ => {
            Err(format!("the shape {shape:?} has more than {LIMIT} values, which is an int8 tensor's limit"))
        }
    }
}

fn check_count(what: &str, shape: &[usize], given: usize) -> Result<()> {
    let len = len_of(shape)?;
    if given == len {
        Ok(())
    } else {
        Err(format!("the shape {shape:?} of {what} needs {len} values, not {given}"))
    }
}

/// Checks the input or the features, which the rest of a model sees.
fn check_end(what: &str, shape: &[usize], scale: f32) -> Result<()> {
    len_of(shape)?;
    if shape.len() > 3 {
        return Err(format!("the shape {shape:?} of the {what} has more than three axes"));
    }
    if !scale.is_normal() || scale < 0.0 {
        return Err(format!("the scale {scale} of the {what} is not a normal number above 0"));
    }
    Ok(())
}

/// The kernel's three offsets, for those along a tensor's last axes.
fn corner(offsets: impl DoubleEndedIterator<Item = usize>) -> [Word; 3] {
    let mut corner = [0; 3];
    for (place, offset) in corner.iter_mut().rev().zip(offsets.rev()) {
        *place = offset;
    }
    corner.map(Word::from_count)
}

fn without_leading_ones(shape: &[usize]) -> &[usize] {
    &shape[shape.iter().take_while(|len| **len == 1).count()..]
}

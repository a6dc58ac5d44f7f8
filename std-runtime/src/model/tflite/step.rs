//! A model as a list of steps: the file's operators, once their options are read and their shapes are known.

use std::ops::Range;

use super::constant::Constant;
use crate::model::import::{Pooling, Reduction, Slide, Unsupported};

/// A value, or why an operator cannot be taken.
pub(super) type Taken<T> = Result<T, String>;

/// One operator and its output. The first step is the model's input, and the last is its output.
pub(super) struct Step<'a> {
    pub operation: Operation<'a>,
    /// The earlier steps whose outputs it reads.
    pub inputs: Vec<usize>,
    /// What follows the operation, before its result is stored.
    pub fused: Option<Rectifier>,
    /// The output's shape, with the batch and with its channels last.
    pub dims: Vec<usize>,
    /// How the output is stored, unless it is float.
    pub quantisation: Option<Quantisation>,
    /// TFLite's name for the operator.
    pub name: &'static str,
    /// The operator's number in the file.
    pub operator: usize,
}

pub(super) enum Operation<'a> {
    Input,
    /// Its weights are `[filters, height, width, channels of a group]`.
    Conv(Weights<'a>, [Slide; 2]),
    /// Its weights are `[1, height, width, filters]`.
    Depthwise(Weights<'a>, [Slide; 2]),
    /// Its weights are `[outputs, inputs]`, and it cuts its input into rows of that length.
    Dense(Weights<'a>),
    Pool(Pooling, [Slide; 2]),
    /// The axes are sorted, and differ.
    Reduce(Reduction, Vec<usize>),
    /// Zeros before and after each axis.
    Pad(Vec<[usize; 2]>),
    /// A part of each axis.
    Slice(Vec<Range<usize>>),
    Reshape,
    /// Axis `i` of the output is this axis of the input.
    Transpose(Vec<usize>),
    /// Along that axis.
    Concat(usize),
    /// At least one side is an input.
    Arithmetic(Arithmetic, [Side<'a>; 2]),
    Activation(Activation),
    /// The same real values, stored in another way.
    Convert,
    /// Of its input times this factor.
    Softmax(f32),
}

pub(super) struct Weights<'a> {
    pub weights: Constant<'a>,
    pub bias: Option<Constant<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
}

/// An operand of arithmetic.
pub(super) enum Side<'a> {
    /// Which of the step's `inputs` it is.
    Input(usize),
    Constant(Constant<'a>),
}

/// The activations that an operator can have fused in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rectifier {
    Relu,
    Relu6,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activation {
    Rectifier(Rectifier),
    /// With its slope below zero.
    LeakyRelu(f32),
    Tanh,
    Logistic,
    HardSwish,
}

/// The byte `q` stands for `(q − zero_point)·scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Quantisation {
    pub scale: f32,
    pub zero_point: i8,
}

impl Step<'_> {
    /// Whether `train_last` counts it.
    pub fn has_weights(&self) -> bool {
        matches!(self.operation, Operation::Conv(..) | Operation::Depthwise(..) | Operation::Dense(_))
    }

    pub fn unsupported(&self, reason: String) -> Unsupported {
        Unsupported { operator: self.name.into(), place: place(self.operator), reason }
    }

    /// The shape of one sample's output. A dense layer on a sequence has its steps folded into the batch's axis.
    pub fn sample(&self, batch: usize) -> Vec<usize> {
        match self.dims[..] {
            [rows, ref rest @ ..] if rows == batch && !rest.is_empty() => rest.into(),
            [rows, ref rest @ ..] => [&[rows / batch], rest].concat(),
            [] => vec![1],
        }
    }
}

/// Where an operator stands, by the number that viewers of models show as its location.
pub(super) fn place(operator: usize) -> String {
    format!("operator {operator}")
}

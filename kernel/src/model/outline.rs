//! A read-only view of a model's planned layers, for a back end that runs them elsewhere.

use core::ops::Range;

use super::{Model, Node};
use crate::Shape;
use crate::layer::{Activation, Cell, Kind, Map, Op, Recurrent, Transpose, Window};

/// One layer, as [`Model::layers`] lists it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LayerInfo {
    /// Its place in the description.
    pub index: usize,
    /// Its type, such as `"conv2d"`.
    pub name: &'static str,
    /// What it computes.
    pub operation: Operation,
    /// One sample's input. A branch's is its part of the parallel layer's, and a join's is all of that.
    pub input: Shape,
    /// One sample's output.
    pub output: Shape,
    /// Whether the backward pass needs the gradient of its input.
    pub input_flows: bool,
    /// Whether the backward pass needs the gradient of its output.
    pub output_flows: bool,
    /// Whether its parameters lie among the frozen ones.
    pub frozen: bool,
    /// Whether it has trained parameters that stay with their client.
    pub personal: bool,
    /// Where its weight, and then its bias, lie among the frozen or the trained parameters.
    pub parameters: Range<usize>,
    /// Where a batch norm's means, and then its variances, lie. That is always among the frozen parameters.
    pub statistics: Range<usize>,
}

/// What a layer computes. Each variant is what the [`Layer`](crate::Layer) constructor of that name builds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the constructors document the layers and their settings")]
pub enum Operation {
    Linear,
    #[non_exhaustive]
    Conv {
        window: Window,
        groups: usize,
    },
    MaxPool(Window),
    AvgPool(Window),
    GlobalAvgPool,
    #[non_exhaustive]
    GroupNorm {
        groups: usize,
    },
    Relu,
    LeakyRelu {
        slope: f32,
    },
    Tanh,
    Sigmoid,
    Dropout {
        p: f32,
    },
    Flatten,
    Parallel,
    /// Its input starts at this element of the parallel layer's.
    Branch {
        column: usize,
    },
    Join,
    Residual,
    BatchNorm {
        eps: f32,
    },
    Relu6,
    Silu,
    Hardswish,
    Reshape,
    ChannelsFirst,
    ChannelsLast,
    Gru {
        all_steps: bool,
    },
    Lstm {
        all_steps: bool,
    },
}

impl<'a> Model<'a> {
    /// The layers that run, in order: all but the inputs.
    ///
    /// ```
    /// use fedkern::backend::Operation;
    /// use fedkern::{Layer, Model, Shape, model};
    ///
    /// const MODEL: Model = model![Layer::input(Shape::new([4])), Layer::linear(3), Layer::relu()];
    /// let outline = MODEL.layers().map(|layer| (layer.operation, layer.parameters, layer.input_flows));
    /// assert!(outline.eq([(Operation::Linear, 0..15, false), (Operation::Relu, 15..15, true)]));
    /// ```
    #[doc(hidden)] // For the GPU back end.
    pub fn layers(&self) -> impl Iterator<Item = LayerInfo> + use<'a> {
        let model = *self;
        self.steps().filter_map(move |(index, node)| {
            Some(LayerInfo {
                index,
                name: node.kind.name(),
                operation: operation(node)?,
                input: node.input.shape,
                output: node.output.shape,
                input_flows: node.input.flows,
                output_flows: node.output.flows,
                frozen: node.is_frozen(),
                personal: node.role.is_personal(),
                parameters: model.parameter_range(node),
                statistics: node.statistics(),
            })
        })
    }

    /// What [`with_frozen`](Self::with_frozen) set.
    pub const fn frozen(&self) -> &'a [f32] {
        self.frozen
    }

    /// The `mean` and `std` that [`with_scaling`](Self::with_scaling) set, or two empty slices.
    pub const fn scaling(&self) -> (&'a [f32], &'a [f32]) {
        (self.scaling.mean, self.scaling.std)
    }
}

fn operation(node: &Node) -> Option<Operation> {
    Some(match node.kind {
        Kind::Op(Op::Linear(_)) => Operation::Linear,
        Kind::Op(Op::Conv(conv)) => Operation::Conv { window: conv.window, groups: conv.groups },
        Kind::Op(Op::Pool(pool)) if pool.max => Operation::MaxPool(pool.window),
        Kind::Op(Op::Pool(pool)) => Operation::AvgPool(pool.window),
        Kind::Op(Op::GlobalAvgPool(_)) => Operation::GlobalAvgPool,
        Kind::Op(Op::GroupNorm(norm)) => Operation::GroupNorm { groups: norm.groups },
        Kind::Map(Map::Activation(Activation::Relu)) => Operation::Relu,
        Kind::Map(Map::Activation(Activation::LeakyRelu { slope })) => Operation::LeakyRelu { slope },
        Kind::Map(Map::Activation(Activation::Tanh)) => Operation::Tanh,
        Kind::Map(Map::Activation(Activation::Sigmoid)) => Operation::Sigmoid,
        Kind::Map(Map::Dropout(dropout)) => Operation::Dropout { p: dropout.p },
        Kind::Flatten => Operation::Flatten,
        Kind::Parallel => Operation::Parallel,
        Kind::Branch { .. } => Operation::Branch { column: node.column },
        Kind::Join => Operation::Join,
        Kind::Residual => Operation::Residual,
        Kind::Op(Op::BatchNorm(norm)) => Operation::BatchNorm { eps: norm.eps },
        Kind::Map(Map::Activation(Activation::Relu6)) => Operation::Relu6,
        Kind::Map(Map::Activation(Activation::Silu)) => Operation::Silu,
        Kind::Map(Map::Activation(Activation::Hardswish)) => Operation::Hardswish,
        Kind::Reshape(_) => Operation::Reshape,
        Kind::Op(Op::Transpose(Transpose::ChannelsFirst)) => Operation::ChannelsFirst,
        Kind::Op(Op::Transpose(Transpose::ChannelsLast)) => Operation::ChannelsLast,
        Kind::Recurrent(Recurrent { cell: Cell::Gru, all_steps, .. }) => Operation::Gru { all_steps },
        Kind::Recurrent(Recurrent { cell: Cell::Lstm, all_steps, .. }) => Operation::Lstm { all_steps },
        Kind::Input { .. } | Kind::Misbuilt(_) => return None,
    })
}

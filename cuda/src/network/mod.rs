//! A model, planned as the operations of its forward and its backward pass.
//!
//! Each layer takes its regions and makes its tables for the same sizes that it gives its operations. That is what
//! keeps them in bounds.

mod activation;
mod branches;
mod conv;
mod depthwise;
mod geometry;
mod input_gradient;
mod loss;
mod moves;
mod norm;
mod padding;
mod pool;
mod product;
mod sum;
mod support;
mod tiling;

use branches::Fork;
use fedkern::Model;
use fedkern::backend::{LayerInfo, Operation as Kind};
pub(crate) use loss::Losses;
pub(crate) use sum::Sum;
pub use support::check_model;

use crate::Result;
use crate::layout::{Begin, Ending, Function};
use crate::program::{Builder, Operation, Region};

/// What lies between two layers.
#[derive(Clone, Copy)]
pub(crate) struct Tensor {
    pub value: Region,
    /// Absent if nothing needs it.
    pub gradient: Option<Region>,
}

/// What a network is asked to do.
#[derive(Clone, Copy)]
pub(crate) struct Task {
    /// The trained parameters.
    pub weights: Region,
    /// What becomes of their gradient. Without it there is no backward pass.
    pub gradient: Option<Gradient>,
    /// Whether dropout draws masks.
    pub drops: bool,
}

/// Where the chains of some weights' gradients end.
#[derive(Clone, Copy)]
pub(crate) struct Gradient {
    out: Region,
    begin: Begin,
    ending: Ending,
    /// With offsets, each gradient gets the correction `scale·w − offset`.
    offsets: Option<Region>,
    scale: f32,
    decay: f32,
}

impl Gradient {
    pub fn write(out: Region) -> Self {
        Self { out, begin: Begin::Zero, ending: Ending::Keep, offsets: None, scale: 0.0, decay: 0.0 }
    }

    /// The chains go on from what is there.
    pub fn add(out: Region) -> Self {
        Self { begin: Begin::Output, ..Self::write(out) }
    }

    /// Each weight takes a step of plain SGD as soon as its chain ends, so no gradient reaches memory.
    pub fn descend(weights: Region, offsets: Option<Region>, scale: f32, decay: f32) -> Self {
        Self { ending: Ending::Descend, offsets, scale, decay, ..Self::write(weights) }
    }
}

pub(crate) struct Network {
    pub input: Tensor,
    pub output: Tensor,
    pub forward: Vec<Operation>,
    pub backward: Vec<Operation>,
    /// The inputs and the multiply-adds of one row's forward pass.
    pub work: usize,
}

impl Network {
    pub fn plan(builder: &mut Builder, model: &Model, task: Task) -> Result<Self> {
        model.check()?;
        check_model(model)?;
        let layers = Vec::from_iter(model.layers());
        let width = model.input_shape().len();
        let input_flows = layers.first().is_some_and(|first| first.input_flows) && task.gradient.is_some();
        let input = Tensor {
            value: builder.rows(width)?,
            gradient: input_flows.then(|| builder.rows(width)).transpose()?,
        };
        let mut planner = Planner {
            frozen: builder.frozen(model.frozen())?,
            builder,
            task,
            current: input,
            forks: Vec::new(),
            forward: Vec::new(),
            backward: Vec::new(),
            work: width,
        };
        moves::plan_scaling(&mut planner, model)?;
        for place in 0..layers.len() {
            planner.add(&layers[place], Fused::at(&layers, place))?;
        }
        let Planner { current: output, forward, backward, work, .. } = planner;
        Ok(Self { input, output, forward, backward: backward.into_iter().rev().flatten().collect(), work })
    }
}

/// A ReLU's work is done by its neighbours, as they store their results: its forward pass by a product before it, and
/// its backward pass by a product or a pool after it.
#[derive(Clone, Copy, Default)]
struct Fused {
    with_previous: bool,
    with_next: bool,
}

impl Fused {
    fn at(layers: &[LayerInfo], place: usize) -> Self {
        let fuse = |pair: &[LayerInfo]| {
            matches!(
                [pair[0].operation, pair[1].operation],
                [Kind::Linear | Kind::Conv { .. }, Kind::Relu]
                    | [Kind::Relu, Kind::Linear | Kind::Conv { .. }]
                    | [Kind::Relu, Kind::MaxPool(_) | Kind::AvgPool(_) | Kind::GlobalAvgPool]
            )
        };
        Self {
            with_previous: place > 0 && fuse(&layers[place - 1..=place]),
            with_next: layers.get(place..=place + 1).is_some_and(fuse),
        }
    }

    /// How the chains of a product's forward pass end.
    fn forward_ending(self) -> Ending {
        if self.with_next { Ending::Rectify } else { Ending::Keep }
    }

    /// How those of its input's gradient do, and what that ending reads.
    fn backward_ending(self, input: Region) -> (Ending, Option<Region>) {
        if self.with_previous { (Ending::Gate, Some(input)) } else { (Ending::Keep, None) }
    }
}

struct Planner<'a, 'gpu> {
    builder: &'a mut Builder<'gpu>,
    task: Task,
    frozen: Region,
    /// What the next layer gets.
    current: Tensor,
    /// The parallel and residual layers that have not been joined yet.
    forks: Vec<Fork>,
    forward: Vec<Operation>,
    /// Each layer's part of the backward pass, which takes the last first.
    backward: Vec<Vec<Operation>>,
    work: usize,
}

impl Planner<'_, '_> {
    fn add(&mut self, layer: &LayerInfo, relus: Fused) -> Result<()> {
        let unfused = Fused::default();
        match layer.operation {
            Kind::Linear => conv::plan(self, layer, None, 1, relus),
            Kind::Conv { window, groups, .. } => conv::plan(self, layer, Some(window), groups, relus),
            Kind::MaxPool(window) => pool::plan(self, layer, window, true, relus),
            Kind::AvgPool(window) => pool::plan(self, layer, window, false, relus),
            Kind::GlobalAvgPool => pool::plan_global(self, layer, relus),
            Kind::GroupNorm { groups, .. } => norm::plan_group_norm(self, layer, groups),
            Kind::BatchNorm { eps } => norm::plan_batch_norm(self, layer, eps),
            Kind::Relu => activation::plan(self, Function::Relu, 0.0, relus),
            Kind::LeakyRelu { slope } => activation::plan(self, Function::LeakyRelu, slope, unfused),
            Kind::Relu6 => activation::plan(self, Function::Relu6, 0.0, unfused),
            Kind::Hardswish => activation::plan(self, Function::Hardswish, 0.0, unfused),
            Kind::Tanh => activation::plan(self, Function::Tanh, 0.0, unfused),
            Kind::Sigmoid => activation::plan(self, Function::Sigmoid, 0.0, unfused),
            Kind::Silu => activation::plan(self, Function::Silu, 0.0, unfused),
            Kind::Dropout { p } => activation::plan_dropout(self, layer, p),
            Kind::Flatten | Kind::Reshape => Ok(()),
            Kind::ChannelsFirst => moves::plan_transpose(self, layer, layer.output.dims()[0], true),
            Kind::ChannelsLast => moves::plan_transpose(self, layer, layer.input.dims()[0], false),
            Kind::Parallel | Kind::Residual => {
                self.forks.push(Fork::new(self.current, layer.operation == Kind::Residual));
                Ok(())
            }
            Kind::Branch { column } => branches::plan_branch(self, layer, column),
            Kind::Join => branches::plan_join(self, layer),
            _ => Err(support::unsupported(layer)),
        }
    }

    /// Room for a gradient, if it flows and there will be a backward pass.
    fn gradient(&mut self, width: usize, flows: bool) -> Result<Option<Region>> {
        (flows && self.task.gradient.is_some()).then(|| self.builder.rows(width)).transpose()
    }

    /// Moves on past a layer, and gives its input and its output.
    fn advance(&mut self, layer: &LayerInfo) -> Result<(Tensor, Tensor)> {
        let width = layer.output.len();
        let output =
            Tensor { value: self.builder.rows(width)?, gradient: self.gradient(width, layer.output_flows)? };
        Ok((std::mem::replace(&mut self.current, output), output))
    }

    /// A layer's weights, and then its biases.
    fn parameters(&self, layer: &LayerInfo) -> Region {
        let all = if layer.frozen { self.frozen } else { self.task.weights };
        all.part(layer.parameters.clone())
    }

    /// Where their gradient goes, if anywhere.
    fn gradient_of(&self, layer: &LayerInfo) -> Option<Gradient> {
        let all = self.task.gradient.filter(|_| !layer.frozen)?;
        let own = |vector: Region| vector.part(layer.parameters.clone());
        Some(Gradient { out: own(all.out), offsets: all.offsets.map(own), ..all })
    }
}

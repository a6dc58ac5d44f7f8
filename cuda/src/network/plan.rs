//! Turns layers into stages, and gives each value and gradient a place in the workspace.

use fedkern::Model;
use fedkern::backend::{LayerInfo, Operation};

use super::conv::Conv;
use super::map::{Activation, Dropout, Function};
use super::norm::GroupNorm;
use super::parallel::Parallel;
use super::pool::Pool;
use super::support::unsupported;
use super::{Stage, Task};
use crate::Result;
use crate::error::check_size;
use crate::gpu::{Buffer, Gpu, MOST_ELEMENTS};

/// A dense matrix in the workspace, in sizes per row, so that one plan serves any number of rows.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub offset: usize,
    pub width: usize,
}

/// What lies between two layers.
#[derive(Clone, Copy)]
pub(crate) struct Tensor {
    pub value: Region,
    /// Absent if nothing needs it.
    pub gradient: Option<Region>,
}

/// Where a ReLU and a product are neighbours, the product does the ReLU's work as it stores its results: the forward
/// pass of the one after it, and the backward pass of the one before it.
#[derive(Clone, Copy, Default)]
pub(super) struct Fused {
    pub with_previous: bool,
    pub with_next: bool,
}

impl Fused {
    fn at(layers: &[LayerInfo], place: usize) -> Self {
        let is_product =
            |layer: &LayerInfo| matches!(layer.operation, Operation::Linear | Operation::Conv { .. });
        let fuses = |neighbour: &LayerInfo| match layers[place].operation {
            Operation::Relu => is_product(neighbour),
            _ => neighbour.operation == Operation::Relu,
        };
        Self {
            with_previous: layers[..place].last().is_some_and(fuses),
            with_next: layers.get(place + 1).is_some_and(fuses),
        }
    }
}

pub(super) struct Planner<'a> {
    pub gpu: &'a Gpu,
    pub task: Task,
    pub stages: Vec<Box<dyn Stage>>,
    /// What the next layer gets.
    pub current: Tensor,
    /// The parallel layers that have not been joined yet.
    pub open: Vec<Parallel>,
    pub width: usize,
    pub has_dropout: bool,
}

impl<'a> Planner<'a> {
    pub fn new(gpu: &'a Gpu, model: &Model, task: Task) -> Result<Self> {
        let current = Tensor { value: Region { offset: 0, width: 0 }, gradient: None };
        let mut planner =
            Self { gpu, task, stages: Vec::new(), current, open: Vec::new(), width: 0, has_dropout: false };
        let flows = model.layers().next().is_some_and(|first| first.input_flows);
        planner.current = planner.tensor(model.input_shape().len(), flows)?;
        Ok(planner)
    }

    /// Plans the layer at that place.
    pub fn add(&mut self, layers: &[LayerInfo], place: usize) -> Result<()> {
        let layer = &layers[place];
        let relus = Fused::at(layers, place);
        let unfused = Fused::default();
        match layer.operation {
            Operation::Linear => Conv::plan(self, layer, None, 1, relus),
            Operation::Conv { window, groups, .. } => Conv::plan(self, layer, Some(window), groups, relus),
            Operation::MaxPool(window) => Pool::plan(self, layer, window, true),
            Operation::AvgPool(window) => Pool::plan(self, layer, window, false),
            Operation::GlobalAvgPool => Pool::plan_global(self, layer),
            Operation::GroupNorm { groups, .. } => GroupNorm::plan(self, layer, groups),
            Operation::Relu => Activation::plan(self, Function::Relu, 0.0, relus),
            Operation::LeakyRelu { slope } => Activation::plan(self, Function::LeakyRelu, slope, unfused),
            Operation::Tanh => Activation::plan(self, Function::Tanh, 0.0, unfused),
            Operation::Sigmoid => Activation::plan(self, Function::Sigmoid, 0.0, unfused),
            Operation::Dropout { p } => Dropout::plan(self, layer, p),
            Operation::Flatten => Ok(()),
            Operation::Parallel => {
                self.open.push(Parallel::new(self.current));
                Ok(())
            }
            Operation::Branch { column } => Parallel::branch(self, layer, column),
            Operation::Join => Parallel::join(self, layer),
            _ => Err(unsupported(layer)),
        }
    }

    /// Every offset into a region then fits a table.
    pub fn region(&mut self, width: usize) -> Result<Region> {
        let region = Region { offset: self.width, width };
        self.width = self.width.saturating_add(width);
        check_size("the activations of one batch", self.width.saturating_mul(self.task.rows), MOST_ELEMENTS)?;
        Ok(region)
    }

    /// Room for a gradient, if it flows and there will be a backward pass.
    pub fn gradient(&mut self, width: usize, flows: bool) -> Result<Option<Region>> {
        (flows && self.task.backward).then(|| self.region(width)).transpose()
    }

    fn tensor(&mut self, width: usize, flows: bool) -> Result<Tensor> {
        Ok(Tensor { value: self.region(width)?, gradient: self.gradient(width, flows)? })
    }

    /// Moves on past a layer, and gives its input and its output.
    pub fn advance(&mut self, layer: &LayerInfo) -> Result<(Tensor, Tensor)> {
        let output = self.tensor(layer.output.len(), layer.output_flows)?;
        Ok((std::mem::replace(&mut self.current, output), output))
    }

    pub fn push(&mut self, stage: impl Stage + 'static) -> Result<()> {
        self.stages.push(Box::new(stage));
        Ok(())
    }

    pub fn table(&self, entries: impl IntoIterator<Item = usize>) -> Result<Buffer<u32>> {
        self.gpu.upload("a layer's tables", &Vec::from_iter(entries.into_iter().map(|entry| entry as u32)))
    }
}

/// Every offset of nested axes, each a count and a stride, with the last one fastest.
pub(super) fn offsets(axes: &[(usize, usize)]) -> Vec<usize> {
    axes.iter().fold(vec![0], |outer, &(count, stride)| {
        outer.into_iter().flat_map(|base| (0..count).map(move |index| base + index * stride)).collect()
    })
}

//! A model, planned as launches that each cover the batches of many clients.
//!
//! Every client has room for the same number of rows. One with a shorter batch computes its spare rows too, and
//! nothing reads them: a weight gradient's chain stops at its true size. So most kernels see one long batch.

mod conv;
mod loss;
mod map;
mod norm;
mod parallel;
mod plan;
mod pool;
mod product;
mod support;

use fedkern::backend::LayerInfo;
use fedkern::{Loss, Model};
use loss::LossStage;
pub(crate) use plan::Region;
use plan::{Planner, Tensor};
pub use support::check_model;

use crate::Result;
use crate::gpu::{Argument, Buffer, Gpu, Pointer};

/// What a network will be asked to do.
#[derive(Clone, Copy)]
pub(crate) struct Task {
    /// The most rows of one client.
    pub rows: usize,
    pub backward: bool,
    pub loss: Option<Loss>,
}

pub(crate) struct Network {
    pub gpu: Gpu,
    stages: Vec<Box<dyn Stage>>,
    pub loss: Option<LossStage>,
    pub input: Tensor,
    pub output: Tensor,
    /// The workspace that each row needs.
    pub width: usize,
    pub has_dropout: bool,
    pub trained_len: usize,
    frozen: Buffer<f32>,
}

/// One layer's launches.
///
/// Each rests on the plan, which took regions and made tables for the same sizes that the stage gives its kernels.
///
/// # Safety
/// The methods need what those of [`Pass`] do, and a pass of the network that holds this stage.
trait Stage: Send + Sync {
    unsafe fn forward(&self, pass: &Pass) -> Result<()>;
    unsafe fn backward(&self, pass: &Pass, gradient: Gradient) -> Result<()>;
}

impl Network {
    pub fn new(gpu: &Gpu, model: &Model, task: Task) -> Result<Self> {
        model.check()?;
        check_model(model)?;
        let mut planner = Planner::new(gpu, model, task)?;
        let input = planner.current;
        map::Scaling::plan(&mut planner, model)?;
        let layers = Vec::from_iter(model.layers());
        (0..layers.len()).try_for_each(|place| planner.add(&layers, place))?;
        let loss = task.loss.map(|loss| LossStage::plan(&mut planner, loss)).transpose()?;
        let Planner { stages, current: output, width, has_dropout, .. } = planner;
        let trained_len = model.trained_len();
        let frozen = gpu.upload("the frozen weights", model.frozen())?;
        Ok(Self { gpu: gpu.clone(), stages, loss, input, output, width, has_dropout, trained_len, frozen })
    }

    /// A pass over `rows` for each of `clients`, with no sizes and no dropout.
    pub fn pass<'a>(
        &'a self,
        workspace: &'a Buffer<f32>,
        weights: &'a Buffer<f32>,
        [clients, rows]: [usize; 2],
    ) -> Pass<'a> {
        Pass { network: self, workspace, weights, clients, rows, sizes: None, dropout: None }
    }
}

/// One batch for each client, in one workspace. It is *sound* if each field is as described, and on the network's GPU.
pub(crate) struct Pass<'a> {
    pub network: &'a Network,
    /// It holds the network's width for each row of each client.
    pub workspace: &'a Buffer<f32>,
    /// It holds each client's trained parameters, one client's after another.
    pub weights: &'a Buffer<f32>,
    pub clients: usize,
    /// Each client has this many, which is no more than the network was planned for.
    pub rows: usize,
    /// Each client's true batch size, which is at most `rows`. A loss needs them.
    pub sizes: Option<Pointer>,
    /// Each client's [`words`](fedkern::DropoutKey::words). Without them, dropout does nothing.
    pub dropout: Option<Pointer>,
}

/// What a backward pass does with the weights' gradients. At each pointer, one client's part follows another's.
#[derive(Clone, Copy)]
pub(crate) enum Gradient {
    Write(Pointer),
    /// The chains go on from what is there.
    Add(Pointer),
    /// Each of the weights there takes its step as soon as its chain ends, so no gradient reaches memory.
    Descend(Pointer, Descent),
}

/// A step of plain SGD.
#[derive(Clone, Copy)]
pub(crate) struct Descent {
    pub rate: f32,
    pub decay: f32,
    /// With offsets, each gradient gets the correction `scale·w − offset`.
    pub scale: f32,
    pub offsets: Option<Pointer>,
}

impl Gradient {
    /// The part for a layer's parameters, unless it is frozen.
    fn of(mut self, layer: &LayerInfo) -> Option<Self> {
        let (Self::Write(all) | Self::Add(all) | Self::Descend(all, _)) = &mut self;
        *all = all.at(layer.parameters.start);
        if let Self::Descend(_, Descent { offsets: Some(offsets), .. }) = &mut self {
            *offsets = offsets.at(layer.parameters.start);
        }
        (!layer.frozen).then_some(self)
    }

    fn pointer(self) -> Pointer {
        let (Self::Write(pointer) | Self::Add(pointer) | Self::Descend(pointer, _)) = self;
        pointer
    }
}

impl Pass<'_> {
    /// # Safety
    /// The pass must be [sound](Pass).
    pub unsafe fn forward(&self) -> Result<()> {
        // SAFETY: the caller's promise, and these are the network's own stages.
        self.network.stages.iter().try_for_each(|stage| unsafe { stage.forward(self) })
    }

    /// # Safety
    /// The pass must be [sound](Pass), and have run forward. The gradient's pointers must reach as far as the weights.
    pub unsafe fn backward(&self, gradient: Gradient) -> Result<()> {
        // SAFETY: the caller's promise, and these are the network's own stages.
        self.network.stages.iter().rev().try_for_each(|stage| unsafe { stage.backward(self, gradient) })
    }

    /// The rows of all clients.
    pub fn all_rows(&self) -> usize {
        self.clients * self.rows
    }

    /// Where a region lies in the workspace.
    pub fn range(&self, region: Region) -> std::ops::Range<usize> {
        region.offset * self.all_rows()..(region.offset + region.width) * self.all_rows()
    }

    pub fn at(&self, region: Region) -> Pointer {
        self.workspace.pointer().at(self.range(region).start)
    }

    /// Launches a kernel with a thread for each element of `width` in each row.
    ///
    /// # Safety
    /// As for [`Gpu::launch`].
    unsafe fn for_each(&self, name: &str, width: usize, arguments: &[Argument]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.network.gpu.for_each(name, [self.all_rows() * width, 1], arguments) }
    }

    /// The first client's parameters of a layer, and the distance to the next client's.
    fn parameters(&self, layer: &LayerInfo) -> (Pointer, usize) {
        let Network { frozen, trained_len, .. } = self.network;
        let (all, stride) = if layer.frozen { (frozen, 0) } else { (self.weights, *trained_len) };
        (all.pointer().at(layer.parameters.start), stride)
    }
}

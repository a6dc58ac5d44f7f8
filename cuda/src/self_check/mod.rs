//! Runs every kernel on a small case, and compares it with the CPU.
//!
//! The cases form a ladder. Each needs only one kernel that no earlier case has run, so the first to fail names it.

mod layers;
mod rounds;

use fedkern::{Description, Layer, Model, Node, Purpose, Stream};

use crate::{Error, Gpu, Result};

pub(crate) fn first_wrong_kernel(gpu: &Gpu) -> Result<Option<&'static str>> {
    match layers::check(gpu).and_then(|()| rounds::check(gpu)) {
        Ok(()) => Ok(None),
        Err(Failure::Wrong(kernel)) => Ok(Some(kernel)),
        Err(Failure::Stopped(Error::OutOfMemory { needed, free, total, .. })) => {
            Err(Error::OutOfMemory { what: "the self-check", needed, free, total })
        }
        Err(Failure::Stopped(error)) => Err(error),
    }
}

enum Failure {
    /// That kernel gave other bits than the CPU.
    Wrong(&'static str),
    /// The case could not be run.
    Stopped(Error),
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Stopped(error.into())
    }
}

type Checked = Result<(), Failure>;

/// No case has a NaN, and a zero's sign is outside the rule. So floats too are compared as they are.
fn compare<T: PartialEq>(kernel: &'static str, on_gpu: T, on_cpu: T) -> Checked {
    if on_gpu == on_cpu { Ok(()) } else { Err(Failure::Wrong(kernel)) }
}

/// Values from `low` up to `high`, which depend only on the seed.
fn noise(seed: u64, len: usize, [low, high]: [f32; 2]) -> Vec<f32> {
    let mut stream = Stream::new(seed, Purpose::Synthetic, 0, 0);
    (0..len).map(|_| low + (high - low) * stream.uniform()).collect()
}

/// A model that owns its weights.
struct Net {
    description: Description<Vec<Node>>,
    weights: Vec<f32>,
    frozen: Vec<f32>,
    scaling: [&'static [f32]; 2],
}

impl Net {
    fn new(layers: &[Layer]) -> Result<Self> {
        let description = Description::in_storage(layers, vec![Node::EMPTY; layers.len()])?;
        let weights = noise(1, description.as_model().trained_len(), [-0.3, 0.3]);
        // A batch norm's variances are among them.
        let frozen = noise(2, description.as_model().frozen_len(), [0.1, 0.9]);
        Ok(Self { description, weights, frozen, scaling: [&[]; 2] })
    }

    /// For an input of two channels.
    fn scaled(self) -> Self {
        Self { scaling: [&[0.3, -0.1], &[0.7, 1.9]], ..self }
    }

    fn model(&self) -> Model<'_> {
        self.description.as_model().with_frozen(&self.frozen).with_scaling(self.scaling[0], self.scaling[1])
    }
}

/// Every activation function, each on a branch of its own.
fn activations() -> Vec<Layer> {
    let functions = [
        Layer::relu(),
        Layer::leaky_relu(0.1),
        Layer::relu6(),
        Layer::hardswish(),
        Layer::tanh(),
        Layer::sigmoid(),
        Layer::silu(),
    ];
    let branches = functions.into_iter().flat_map(|function| [Layer::branch(), function]);
    [Layer::parallel()].into_iter().chain(branches).chain([Layer::join()]).collect()
}

/// A padded maximum and a padded average, each after a ReLU.
fn pools() -> Vec<Layer> {
    let max = Layer::max_pool1d(3).stride(2).padding(1);
    let average = Layer::avg_pool1d(3).stride(2).padding(1).count_padding(false);
    vec![
        Layer::parallel(),
        Layer::branch(),
        Layer::relu(),
        max,
        Layer::branch(),
        Layer::relu(),
        average,
        Layer::join(),
    ]
}

//! Where a network behind a shim computes. Its weights and gradients stay on the host, where optimisers reach them.

use fedkern::tensor::View;
use fedkern::{DropoutKey, Model, Simd};

use crate::base::{Device, Error, Result};
use crate::model::Network;

#[derive(Clone, Debug)]
pub(super) enum Processor {
    Cpu,
    /// With its number.
    #[cfg(feature = "cuda")]
    Cuda(fedkern_cuda::Gpu, usize),
}

/// A forward pass, wherever it ran.
#[derive(Debug)]
pub(super) enum Tape {
    Cpu(fedkern::Tape<Vec<f32>>),
    #[cfg(feature = "cuda")]
    Cuda(Box<fedkern_cuda::Tape>, usize),
}

impl Processor {
    /// Refuses a device that the network cannot run on, by trying an empty batch there.
    pub fn open(device: Device, network: &Network) -> Result<Self> {
        let processor = match device {
            Device::Cpu => Self::Cpu,
            #[cfg(feature = "cuda")]
            Device::Cuda(ordinal) => {
                Self::Cuda(fedkern_cuda::Gpu::open(ordinal).map_err(Error::gpu(ordinal))?, ordinal)
            }
            #[cfg(not(feature = "cuda"))]
            Device::Cuda(ordinal) => return Err(Error::without_cuda(ordinal)),
        };
        let empty = View::new(&[], fedkern::Shape::new([0, network.model().input_shape().len()]))?;
        processor.forward(network, &[empty], None).map(|_| processor)
    }

    pub fn forward(
        &self,
        network: &Network,
        inputs: &[View],
        dropout: Option<DropoutKey>,
    ) -> Result<(Vec<f32>, Tape)> {
        let (model, weights) = (network.model(), network.weights());
        match *self {
            Self::Cpu => {
                // Each pass clears new memory, so a small one goes without most of the spare room.
                let exact = model.tape_len(model.rows_of(inputs)?);
                let memory = vec![0.0; exact + Model::FAST_SCRATCH.min(exact.saturating_mul(4))];
                let mut tape = fedkern::Tape::new(Simd::best(), memory);
                Ok((tape.forward(&model, weights, inputs, dropout)?.to_vec(), Tape::Cpu(tape)))
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(ref gpu, ordinal) => {
                let outcome = fedkern_cuda::Tape::forward(gpu, &model, weights, inputs, dropout);
                let (output, tape) = outcome.map_err(Error::gpu(ordinal))?;
                Ok((output, Tape::Cuda(Box::new(tape), ordinal)))
            }
        }
    }
}

impl Tape {
    /// Adds to the weights' `gradient`, and gives each input's.
    pub fn backward(
        self,
        network: &Network,
        output_gradient: &[f32],
        gradient: &mut [f32],
    ) -> Result<Vec<Vec<f32>>> {
        let (model, weights) = (network.model(), network.weights());
        match self {
            Self::Cpu(mut tape) => {
                tape.backward(&model, weights, output_gradient, gradient)?;
                Ok(tape.input_gradients(&model)?.flatten().map(|view| view.iter().collect()).collect())
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(tape, ordinal) => {
                let inputs =
                    tape.backward(weights, output_gradient, gradient).map_err(Error::gpu(ordinal))?;
                Ok(inputs.into_iter().flatten().collect())
            }
        }
    }
}

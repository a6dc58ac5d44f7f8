//! fedkern's own layers behind a shim.

use fedkern::tensor::View;
use fedkern::{DropoutKey, Model, Shape, Simd, Turn};
use ndarray::{ArrayD, ArrayViewD, ArrayViewMutD, CowArray, IxDyn};

use super::{Module, Parameter, Shim};
use crate::base::{Device, Error, Result};
use crate::model::Network;
use crate::model::network::batch_array;

/// The [`Module`] for a [`Network`].
#[derive(Clone, Debug)]
pub struct NetworkModule {
    network: Network,
    gradient: Vec<f32>,
    /// With the network's seed, it keys dropout when no key was set.
    passes: u32,
    next_key: Option<DropoutKey>,
    processor: Processor,
}

/// A network's forward pass, kept for its backward one.
#[derive(Debug)]
pub struct Recorded {
    tape: Tape,
    input_shapes: Vec<Vec<usize>>,
}

impl Shim<NetworkModule> {
    /// A shim for a network, with its layers in the config.
    pub fn of_network(network: Network) -> Result<Self> {
        let layers = network.layers().to_vec();
        let gradient = vec![0.0; network.weights().len()];
        let network = network.with_input_gradients()?;
        let processor = Processor::Cpu;
        let mut shim = Self::new(NetworkModule { network, gradient, passes: 0, next_key: None, processor });
        shim.config.insert("layers", layers)?;
        Ok(shim)
    }
}

impl NetworkModule {
    /// The network, with its weights as they stand.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// The GPU that it has been moved to, if any.
    #[cfg(feature = "cuda")]
    #[doc(hidden)] // For the tests across crates, which count its launches.
    pub fn gpu(&self) -> Option<&fedkern_cuda::Gpu> {
        match &self.processor {
            Processor::Cpu => None,
            Processor::Cuda(gpu, _) => Some(gpu),
        }
    }

    fn run(
        &self,
        inputs: &[ArrayViewD<f32>],
        dropout: Option<DropoutKey>,
    ) -> Result<(ArrayD<f32>, Recorded)> {
        let dense = Vec::from_iter(inputs.iter().map(|x| x.as_standard_layout()));
        let views: Vec<_> = dense.iter().map(view).collect::<Result<_>>()?;
        let rows = inputs.first().and_then(|x| x.shape().first().copied()).unwrap_or(0);
        let (output, tape) = self.processor.forward(&self.network, &views, dropout)?;
        let input_shapes = inputs.iter().map(|x| x.shape().to_vec()).collect();
        Ok((batch_array(rows, self.network.model().output_shape(), output)?, Recorded { tape, input_shapes }))
    }
}

fn view<'a>(dense: &'a CowArray<f32, IxDyn>) -> Result<View<'a>> {
    Ok(View::new(dense.as_slice().unwrap_or_default(), Shape::from_slice(dense.shape())?)?)
}

impl Module for NetworkModule {
    type Saved = Recorded;

    fn parameters(&mut self) -> Vec<Parameter<'_>> {
        let tensors = self.network.named_tensors();
        let shared_len = self.network.model().shared_len();
        let (trained, mut frozen) = self.network.parameters_mut();
        // Each has the shared parameters, and then the personal ones.
        let mut trained: [&mut [f32]; 2] = trained.split_at_mut(shared_len).into();
        let mut gradient: [&mut [f32]; 2] = self.gradient.split_at_mut(shared_len).into();
        let parameter = |(name, info): (String, fedkern::TensorInfo)| {
            let part = usize::from(info.personal);
            let value = take(if info.frozen { &mut frozen } else { &mut trained[part] }, info.shape)?;
            let gradient = if info.frozen { None } else { Some(take(&mut gradient[part], info.shape)?) };
            Some(Parameter { name, value, gradient })
        };
        tensors.into_iter().filter_map(parameter).collect()
    }

    fn forward(&mut self, inputs: &[ArrayViewD<f32>]) -> Result<(ArrayD<f32>, Recorded)> {
        let own = DropoutKey::new(Turn { seed: self.network.seed(), round: 0, client: 0 }, self.passes);
        self.passes = self.passes.wrapping_add(1);
        let key = self.next_key.take().unwrap_or(own);
        self.run(inputs, Some(key))
    }

    fn backward(&mut self, saved: Recorded, output_gradient: ArrayViewD<f32>) -> Result<Vec<ArrayD<f32>>> {
        let Recorded { tape, input_shapes } = saved;
        let model = self.network.model();
        let output_gradient = Vec::from_iter(output_gradient.iter().copied());
        let weights = self.network.weights();
        let gradients: Vec<Vec<f32>> = match tape {
            Tape::Cpu(mut tape) => {
                tape.backward(&model, weights, &output_gradient, &mut self.gradient)?;
                tape.input_gradients(&model)?.flatten().map(|view| view.iter().collect()).collect()
            }
            #[cfg(feature = "cuda")]
            Tape::Cuda(tape, ordinal) => {
                let inputs = tape.backward(weights, &output_gradient, &mut self.gradient);
                inputs.map_err(Error::gpu(ordinal))?.into_iter().flatten().collect()
            }
        };
        // Each gradient has the shape that its input came in, which may have been one array of flat rows.
        if let ([shape], 2..) = (&input_shapes[..], gradients.len()) {
            let widths = Vec::from_iter(model.input_shapes().map(|shape| shape.len()));
            let row = |row: usize| {
                gradients.iter().zip(&widths).flat_map(move |(own, width)| &own[row * width..][..*width])
            };
            let joined = (0..shape[0]).flat_map(row).copied().collect();
            return Ok(vec![batch_array(shape[0], model.input_shape(), joined)?]);
        }
        let arrays =
            input_shapes.into_iter().zip(gradients).map(|(shape, own)| ArrayD::from_shape_vec(shape, own));
        arrays.collect::<Result<_, _>>().map_err(Error::custom)
    }

    fn predict(&mut self, inputs: &[ArrayViewD<f32>]) -> Result<ArrayD<f32>> {
        Ok(self.run(inputs, None)?.0)
    }

    fn set_dropout_key(&mut self, key: DropoutKey) {
        self.next_key = Some(key);
    }

    fn has_personal_layers(&self) -> bool {
        self.network.model().personal_len() > 0
    }

    fn to_device(&mut self, device: Device) -> Result<()> {
        self.processor = Processor::open(device, &self.network)?;
        Ok(())
    }
}

/// Cuts the next tensor off a flat vector.
fn take<'a>(flat: &mut &'a mut [f32], shape: Shape) -> Option<ArrayViewMutD<'a, f32>> {
    ArrayViewMutD::from_shape(shape.dims(), flat.split_off_mut(..shape.len())?).ok()
}

/// Where a network computes. Its weights and gradients stay on the host, where optimisers reach them.
#[derive(Clone, Debug)]
enum Processor {
    Cpu,
    /// With its number.
    #[cfg(feature = "cuda")]
    Cuda(fedkern_cuda::Gpu, usize),
}

/// A forward pass, wherever it ran.
#[derive(Debug)]
enum Tape {
    Cpu(fedkern::Tape<Vec<f32>>),
    #[cfg(feature = "cuda")]
    Cuda(Box<fedkern_cuda::Tape>, usize),
}

impl Processor {
    /// Refuses a device that the network cannot run on, by trying an empty batch there.
    fn open(device: Device, network: &Network) -> Result<Self> {
        let processor = match device {
            Device::Cpu => Self::Cpu,
            #[cfg(feature = "cuda")]
            Device::Cuda(ordinal) => {
                Self::Cuda(fedkern_cuda::Gpu::open(ordinal).map_err(Error::gpu(ordinal))?, ordinal)
            }
            #[cfg(not(feature = "cuda"))]
            Device::Cuda(ordinal) => return Err(Error::without_cuda(ordinal)),
        };
        let empty = View::new(&[], Shape::new([0, network.model().input_shape().len()]))?;
        processor.forward(network, &[empty], None).map(|_| processor)
    }

    fn forward(
        &self,
        network: &Network,
        inputs: &[View],
        dropout: Option<DropoutKey>,
    ) -> Result<(Vec<f32>, Tape)> {
        let model = network.model();
        let weights = network.weights();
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

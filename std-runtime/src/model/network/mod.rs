//! A model of fedkern's layers that owns its weights.

mod flatten;
mod foreign;
mod prefix;
mod saved;

use std::ops::Range;
use std::sync::Arc;

use fedkern::{Description, Layer, Misfit, Model, Node, Shape, Simd, TensorInfo, Trunk};
use flatten::FlatLayers;
use ndarray::{ArrayD, ArrayRef, Dimension};
pub use saved::SavedModel;

use crate::base::{Error, Result};
use crate::data::Scaling;
use crate::model::LayerSpec;
use crate::model::layer::check_extent;
use crate::model::weights::Tensors;

/// Layers with PyTorch's names, their weights, and the input's scaling: what the kernel's [`Model`] borrows.
///
/// ```
/// use fedkern_runtime::experiment::LayerSpec;
/// use fedkern_runtime::{Network, ndarray::Array2};
///
/// let layers = [LayerSpec::linear(3), LayerSpec::relu()];
/// let network = Network::new(&[4], &layers, 0)?;
/// assert_eq!(network.predict(&Array2::zeros((5, 4)))?.shape(), [5, 3]);
/// assert!(network.to_tensors()?.get("0.weight").is_some());
/// # Ok::<(), fedkern_runtime::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Network {
    layout: Arc<Layout>,
    /// The top-level layers that run, if this is one [half](prefix::Halves) of the layout.
    stage: Option<Range<usize>>,
    weights: Vec<f32>,
    frozen: Arc<Vec<f32>>,
    scaling: Scaling,
    /// Bytes that [`Trunk::new`] has accepted.
    trunk: Option<Arc<[u8]>>,
    seed: u64,
}

#[derive(Debug)]
struct Layout {
    specs: Vec<LayerSpec>,
    /// One for each of the description's layers.
    names: Vec<String>,
    description: Description<Vec<Node>>,
}

impl Layout {
    fn new(inputs: impl Iterator<Item = Layer>, specs: &[LayerSpec]) -> Result<Self> {
        check_extent(specs).map_err(|reason| Error::setting("model.layers", reason))?;
        let mut flat = FlatLayers::default();
        inputs.for_each(|input| flat.push(input, "input"));
        flat.extend("", specs)?;
        let FlatLayers { layers, names } = flat;
        match Description::in_storage(&layers, vec![Node::EMPTY; layers.len().min(fedkern::MAX_LAYERS)]) {
            Ok(description) => Ok(Self { specs: specs.into(), names, description }),
            Err(fedkern::Error::Layer { index, kind, input, misfit }) => {
                // An experiment has no joins of its own.
                let kind = if matches!(misfit, Misfit::Branches { .. }) { "residual" } else { kind };
                Err(Error::Layer { name: names[index].clone(), kind, input, misfit })
            }
            Err(other) => Err(other.into()),
        }
    }
}

impl Network {
    /// A network for samples of that shape, with starting weights drawn from `seed`.
    pub fn new(input: &[usize], layers: &[LayerSpec], seed: u64) -> Result<Self> {
        Self::with_inputs(&[input], layers, seed)
    }

    /// A network whose first layer is a parallel one, with an input for each branch.
    pub fn with_inputs(inputs: &[&[usize]], layers: &[LayerSpec], seed: u64) -> Result<Self> {
        Self::if_allowed(inputs, layers, seed, |_| Ok(()))
    }

    /// The same, if `allow` accepts the model before its weights take any memory.
    pub(crate) fn if_allowed(
        inputs: &[&[usize]],
        layers: &[LayerSpec],
        seed: u64,
        allow: impl FnOnce(&Model) -> Result<()>,
    ) -> Result<Self> {
        let mut network = Self { seed, ..Self::unset(inputs, layers, allow)? };
        let Self { layout, weights, frozen, .. } = &mut network;
        layout.description.as_model().initialize(seed, 0, weights, Arc::make_mut(frozen).as_mut_slice())?;
        Ok(network)
    }

    /// A network of zeros, if `allow` accepts its model.
    fn unset(
        inputs: &[&[usize]],
        layers: &[LayerSpec],
        allow: impl FnOnce(&Model) -> Result<()>,
    ) -> Result<Self> {
        let shapes: Vec<_> = inputs.iter().map(|dims| Shape::from_slice(dims)).collect::<Result<_, _>>()?;
        let layout = Arc::new(Layout::new(shapes.into_iter().map(Layer::input), layers)?);
        let model = layout.description.as_model();
        allow(&model)?;
        let weights = vec![0.0; model.trained_len()];
        let frozen = Arc::new(vec![0.0; model.frozen_len()]);
        Ok(Self { layout, stage: None, weights, frozen, scaling: Scaling::default(), trunk: None, seed: 0 })
    }

    /// Has inputs scaled on their way in.
    pub fn with_scaling(self, scaling: Scaling) -> Result<Self> {
        let scaled = Self { scaling, ..self };
        scaled.model().check()?;
        Ok(scaled)
    }

    /// Puts an int8 [`Trunk`] in front of the layers, whose input must be its features. Any scaling is of the
    /// trunk's input, so set that afterwards.
    pub fn with_trunk(self, bytes: Vec<u8>) -> Result<Self> {
        Trunk::new(&bytes)?;
        let whole = Self { trunk: Some(bytes.into()), ..self };
        whole.model().check()?;
        Ok(whole)
    }

    /// The bytes of its trunk.
    pub(crate) fn trunk(&self) -> Option<&[u8]> {
        self.trunk.as_deref()
    }

    /// A network with the same inputs, trunk and scaling, and these layers, whose weights are drawn from `seed`.
    pub(crate) fn with_layers(
        &self,
        layers: &[LayerSpec],
        seed: u64,
        allow: impl FnOnce(&Model) -> Result<()>,
    ) -> Result<Self> {
        let inputs = self.layer_inputs();
        let head = Self::if_allowed(&Vec::from_iter(inputs.iter().map(Vec::as_slice)), layers, seed, allow)?;
        Self { trunk: self.trunk.clone(), ..head }.with_scaling(self.scaling.clone())
    }

    /// The shape of each input of the layers. Behind a trunk, that is its features.
    fn layer_inputs(&self) -> Vec<Vec<usize>> {
        self.model().head().input_shapes().map(|shape| shape.dims().to_vec()).collect()
    }

    /// The name of the layer at that place in the description.
    pub(crate) fn layer_name(&self, index: usize) -> &str {
        &self.layout.names[index]
    }

    /// The same network, whose backward pass goes on to the inputs.
    pub(crate) fn with_input_gradients(self) -> Result<Self> {
        if self.trunk.is_some() {
            let reason = "a shim gives its inputs' gradient, and none passes through an int8 trunk";
            return Err(Error::setting("model", reason));
        }
        let layout = Layout::new(self.model().input_shapes().map(Layer::input_with_gradient), self.layers())?;
        Ok(Self { layout: Arc::new(layout), ..self })
    }

    /// The kernel's view of it.
    pub fn model(&self) -> Model<'_> {
        let model = self.layout.description.as_model();
        let model = model.with_frozen(&self.frozen).with_scaling(&self.scaling.mean, &self.scaling.std);
        let model = self.trunk().map_or(model, |bytes| model.with_trunk(Trunk::from_checked(bytes)));
        match self.stage.clone() {
            Some(layers) => model.stage(layers).expect("the cut was made in this layout"),
            None => model,
        }
    }

    /// The layers, as an experiment gives them.
    pub fn layers(&self) -> &[LayerSpec] {
        &self.layout.specs
    }

    /// The input's scaling.
    pub fn scaling(&self) -> &Scaling {
        &self.scaling
    }

    /// The trained parameters, in canonical order: the shared ones, and then any personal ones.
    pub fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// The trained parameters, to change them.
    pub fn weights_mut(&mut self) -> &mut [f32] {
        &mut self.weights
    }

    /// The frozen parameters, in canonical order.
    pub fn frozen(&self) -> &[f32] {
        &self.frozen
    }

    /// All its parameters: trained, frozen, and of an int8 trunk.
    pub(crate) fn parameter_count(&self) -> usize {
        let operators = self.model().trunk().into_iter().flat_map(fedkern::Trunk::outline);
        self.weights.len() + self.frozen.len() + operators.map(|operator| operator.parameters).sum::<usize>()
    }

    /// What its starting weights were drawn from, or 0 if it was opened from a file.
    pub(crate) fn seed(&self) -> u64 {
        self.seed
    }

    /// The trained and the frozen parameters.
    pub(crate) fn parameters_mut(&mut self) -> (&mut [f32], &mut [f32]) {
        (&mut self.weights, Arc::make_mut(&mut self.frozen).as_mut_slice())
    }

    /// The same network with other trained parameters.
    pub fn with_weights(&self, weights: &[f32]) -> Result<Self> {
        Error::check_shape("the weights", &[self.weights.len()], &[weights.len()])?;
        let mut network = self.clone();
        network.weights.copy_from_slice(weights);
        Ok(network)
    }

    /// The kernel's digest of all the f32 weights.
    pub fn digest(&self) -> Result<u64> {
        Ok(self.model().digest(&self.weights)?)
    }

    /// Each tensor with its name in PyTorch's `state_dict`, in model order.
    pub fn named_tensors(&self) -> Vec<(String, TensorInfo)> {
        let named = |info: TensorInfo| (format!("{}.{}", self.layer_name(info.layer), info.name), info);
        self.model().tensors().map(named).collect()
    }

    /// Every parameter, frozen ones too, but none of a trunk's.
    pub fn to_tensors(&self) -> Result<Tensors> {
        let mut all = Vec::new();
        for info in self.model().tensors() {
            all.extend_from_slice(&(if info.frozen { self.frozen() } else { self.weights() })[info.range]);
        }
        Ok(Tensors::from_flat(&self.tensor_shapes(), &all)?)
    }

    /// Takes every parameter from `tensors`. One that is missing, extra or misshapen changes nothing.
    ///
    /// If they come from a model file with an int8 trunk, the network must have that same trunk.
    pub fn load(&mut self, tensors: &Tensors) -> Result<()> {
        if tensors.trunk().is_some_and(|trunk| Some(trunk) != self.trunk()) {
            return Err(Error::setting(
                "model",
                "the weights follow an int8 trunk that these layers do not have",
            ));
        }
        let all = tensors.arrange(&self.tensor_shapes())?;
        let mut rest = &all[..];
        for (_, info) in self.named_tensors() {
            let values;
            (values, rest) = rest.split_at(info.range.len());
            let (weights, frozen) = self.parameters_mut();
            (if info.frozen { frozen } else { weights })[info.range].copy_from_slice(values);
        }
        Ok(())
    }

    /// The outputs for the samples along the first axis of `x`, each in its own shape or flat.
    pub fn predict<D: Dimension>(&self, x: &ArrayRef<f32, D>) -> Result<ArrayD<f32>> {
        let model = self.model();
        let rows = x.shape().first().copied().unwrap_or(0);
        if x.shape() != [rows, model.input_shape().len()] {
            Error::check_shape("the input", &batched(rows, model.input_shape()), x.shape())?;
        }
        let inputs = Vec::from_iter(x.iter().copied());
        let mut outputs = vec![0.0; rows * model.output_shape().len()];
        self.predict_flat(Simd::best(), &self.weights, &inputs, &mut outputs, &mut Vec::new())?;
        batch_array(rows, model.output_shape(), outputs)
    }

    /// [`Model::predict`], in scratch that grows to what is fast.
    pub(crate) fn predict_flat(
        &self,
        simd: Simd,
        weights: &[f32],
        inputs: &[f32],
        outputs: &mut [f32],
        scratch: &mut Vec<f32>,
    ) -> Result<()> {
        let model = self.model();
        let row_len = model.head().predict_len(1) - model.head().predict_len(0);
        let rows = rows_within_cache(&model, row_len, inputs.len() / model.input_shape().len());
        let len = model.predict_len(rows) + Model::FAST_SCRATCH;
        scratch.resize(scratch.len().max(len), 0.0);
        Ok(model.predict(simd, weights, inputs, outputs, &mut scratch[..len])?)
    }

    pub(crate) fn tensor_shapes(&self) -> Vec<(String, Vec<usize>)> {
        self.named_tensors().into_iter().map(|(name, info)| (name, info.shape.dims().into())).collect()
    }
}

/// The floats of activations that training takes for each row of a batch. A trunk takes none.
pub(crate) fn training_row_len(model: &Model) -> usize {
    model.head().tape_len(1) - model.head().tape_len(0)
}

/// How many of `rows` a processor should run at once, in even parts, if each has `row_len` floats of activations.
pub(crate) fn rows_within_cache(model: &Model, row_len: usize, rows: usize) -> usize {
    /// DS-CNN trains half as fast again in parts of this size as in batches of 16, on an EPYC with 512 KB of L2.
    const CACHE_FLOATS: usize = 256 * 1024;

    // Each part reads all the weights again, and moves their gradient.
    let room = CACHE_FLOATS.max(2 * (model.trained_len() + model.frozen_len()));
    let parts = rows.div_ceil((room / row_len).max(1));
    rows.div_ceil(parts.max(1)).max(1)
}

pub(crate) fn batched(rows: usize, sample: Shape) -> Vec<usize> {
    [&[rows], sample.dims()].concat()
}

pub(crate) fn batch_array(rows: usize, sample: Shape, values: Vec<f32>) -> Result<ArrayD<f32>> {
    ArrayD::from_shape_vec(batched(rows, sample), values).map_err(Error::custom)
}

//! Puts any model behind one interface: fedkern's own, or one that you write in ndarray.
//!
//! A [`Module`] computes. A [`Shim`] around it trains, copies and saves it, and a [`ShimLearner`] takes it into a
//! federation. `examples/own_model.rs` shows all three.
//!
//! ```
//! use fedkern_runtime::experiment::LayerSpec;
//! use fedkern_runtime::shim::{KeyedOptimizer, Shim};
//! use fedkern_runtime::{Network, fedkern, ndarray::array};
//!
//! let network = Network::new(&[1], &[LayerSpec::linear(1)], 0)?;
//! let mut shim = Shim::of_network(network)?;
//! let mut optimizer = KeyedOptimizer::new(fedkern::Optimizer::sgd(0.2));
//! let (x, y) = (array![[0.0], [1.0]].into_dyn(), array![[1.0], [3.0]].into_dyn());
//! for _ in 0..200 {
//!     let (output, backward) = shim.begin_update(&[x.view()])?;
//!     backward((output - &y).view())?;
//!     shim.finish_update(&mut optimizer)?;
//! }
//! assert!((shim.predict(&[x.view()])? - &y).iter().all(|error| error.abs() < 1e-3));
//! # Ok::<(), fedkern_runtime::Error>(())
//! ```

mod learner;
mod module;
mod network;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use fedkern::Simd;
pub use learner::ShimLearner;
pub use module::{Module, Parameter};
use ndarray::{ArrayD, ArrayViewD};
pub use network::{NetworkModule, Recorded};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::base::sync::lock;
use crate::base::{Device, Error, Result};
use crate::model::weights::{Envelope, Tensors};

/// Tells one shim from every other in the process, so that an optimiser can keep state for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ShimId(u64);

/// A model behind the one interface. See the [module](self).
#[derive(Debug)]
pub struct Shim<M> {
    id: ShimId,
    /// Several backward callbacks may be pending, and each adds to the gradients.
    module: Mutex<M>,
    config: Config,
    device: Device,
}

impl<M: Module> Shim<M> {
    /// Wraps a module, on the CPU and with an empty config.
    pub fn new(module: M) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = ShimId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        Self { id, module: Mutex::new(module), config: Config::default(), device: Device::Cpu }
    }

    /// Its id.
    pub fn id(&self) -> ShimId {
        self.id
    }

    /// Where it computes.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The settings that are saved with it.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The settings, to change them.
    pub fn config_mut(&mut self) -> &mut Config {
        &mut self.config
    }

    /// The module, to read or change it.
    pub fn module_mut(&mut self) -> &mut M {
        self.module.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// The output, in evaluation mode. The first axis of each input is the batch.
    pub fn predict(&self, inputs: &[ArrayViewD<f32>]) -> Result<ArrayD<f32>> {
        lock(&self.module).predict(inputs)
    }

    /// The output in training mode, and a callback. That takes the output's gradient, adds to the parameters'
    /// gradients, and gives the inputs'.
    #[expect(clippy::type_complexity, reason = "an alias cannot name a closure")]
    pub fn begin_update<'a>(
        &'a self,
        inputs: &[ArrayViewD<f32>],
    ) -> Result<(ArrayD<f32>, impl FnOnce(ArrayViewD<f32>) -> Result<Vec<ArrayD<f32>>> + use<'a, M>)> {
        let (output, saved) = lock(&self.module).forward(inputs)?;
        let shape = output.shape().to_vec();
        let backward = move |gradient: ArrayViewD<f32>| {
            Error::check_shape("the output's gradient", &shape, gradient.shape())?;
            lock(&self.module).backward(saved, gradient)
        };
        Ok((output, backward))
    }

    /// Makes one call to `optimizer` with all the trained parameters and their gradients, each as one flat
    /// vector. Then it writes the result back and zeroes the gradients. If the optimiser fails, nothing changes.
    pub fn finish_update(&mut self, optimizer: &mut (impl Optimizer + ?Sized)) -> Result<()> {
        let mut weights = self.weights();
        let mut gradient = Vec::new();
        for Parameter { name, value, gradient: own } in self.module_mut().parameters() {
            if let Some(own) = own {
                Error::check_shape(format_args!("the gradient of `{name}`"), value.shape(), own.shape())?;
                gradient.extend(&own);
            }
        }
        if weights.is_empty() {
            return Ok(());
        }
        optimizer.step(self.id, &mut weights, &mut gradient)?;
        self.set_weights(&weights)?;
        self.zero_gradients();
        Ok(())
    }

    /// The trained parameters as one vector, each row-major, in the module's order.
    pub fn weights(&self) -> Vec<f32> {
        let mut weights = Vec::new();
        for parameter in trained(&mut *lock(&self.module)) {
            weights.extend(&parameter.value);
        }
        weights
    }

    /// The inverse of [`weights`](Self::weights).
    pub fn set_weights(&mut self, weights: &[f32]) -> Result<()> {
        let trained = trained(self.module_mut());
        let len = trained.iter().map(|parameter| parameter.value.len()).sum();
        Error::check_shape("the weights", &[len], &[weights.len()])?;
        assign(trained, weights);
        Ok(())
    }

    /// Drops the gradients that have been accumulated.
    pub fn zero_gradients(&mut self) {
        let parameters = self.module_mut().parameters();
        parameters.into_iter().filter_map(|parameter| parameter.gradient).for_each(|mut own| own.fill(0.0));
    }

    /// A deep copy, with a new id.
    pub fn copy(&self) -> Self {
        Self { config: self.config.clone(), device: self.device, ..Self::new(lock(&self.module).clone()) }
    }

    /// Moves the model. If that fails, it stays where it was and still works.
    pub fn to_device(&mut self, device: Device) -> Result<()> {
        self.module_mut().to_device(device)?;
        self.device = device;
        Ok(())
    }

    /// A MessagePack map of `config` and `state`, which is a safetensors file of every parameter.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut tensors = Tensors::new();
        for Parameter { name, value, .. } in lock(&self.module).parameters() {
            tensors.push(name, value.to_owned())?;
        }
        Ok(Envelope::new(self.config.0.clone(), &tensors).to_bytes())
    }

    /// Loads what [`to_bytes`](Self::to_bytes) gave. The state may also be an MXNet `.params` file.
    /// It checks everything before it changes anything.
    pub fn from_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let envelope = Envelope::from_bytes(bytes)?;
        let parameters = self.module_mut().parameters();
        let layout =
            Vec::from_iter(parameters.iter().map(|one| (one.name.clone(), one.value.shape().to_vec())));
        assign(parameters, &envelope.tensors()?.arrange(&layout)?);
        self.config = Config(envelope.config);
        Ok(())
    }
}

fn trained(module: &mut impl Module) -> Vec<Parameter<'_>> {
    module.parameters().into_iter().filter(|parameter| parameter.gradient.is_some()).collect()
}

fn assign(parameters: Vec<Parameter>, values: &[f32]) {
    let elements = parameters.into_iter().flat_map(|parameter| parameter.value);
    elements.zip(values).for_each(|(element, &value)| *element = value);
}

/// A shim's settings, by name. A value is anything that JSON can hold.
///
/// ```
/// let mut config = fedkern_runtime::shim::Config::default();
/// config.insert("window", [50, 3])?;
/// assert_eq!(config.get("window")?, Some(vec![50, 3]));
/// assert_eq!(config.get::<f32>("gain")?, None);
/// assert!(config.get::<String>("window").is_err());
/// # Ok::<(), fedkern_runtime::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config(Map<String, Value>);

impl Config {
    /// The value of that key, if there is one. One of another type is an error.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.0.get(key).map(T::deserialize).transpose().map_err(|cause| refusal(key, cause))
    }

    /// Sets a key, or replaces its value.
    pub fn insert(&mut self, key: &str, value: impl Serialize) -> Result<()> {
        self.0.insert(key.into(), serde_json::to_value(value).map_err(|cause| refusal(key, cause))?);
        Ok(())
    }

    /// Removes a key, and tells whether it was there.
    pub fn remove(&mut self, key: &str) -> bool {
        self.0.shift_remove(key).is_some()
    }

    /// The keys, in the order in which they were first set.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

fn refusal(key: &str, cause: serde_json::Error) -> Error {
    Error::setting("config", format!("key `{key}`: {cause}"))
}

/// An optimiser over flat vectors. A closure of the same arguments is one too.
pub trait Optimizer {
    /// Moves `weights`. It may overwrite `gradient`. Any state belongs to the shim `id`.
    fn step(&mut self, id: ShimId, weights: &mut [f32], gradient: &mut [f32]) -> Result<()>;
}

impl<F: FnMut(ShimId, &mut [f32], &mut [f32]) -> Result<()>> Optimizer for F {
    fn step(&mut self, id: ShimId, weights: &mut [f32], gradient: &mut [f32]) -> Result<()> {
        self(id, weights, gradient)
    }
}

/// One of the kernel's optimisers, with a state for each shim that it meets.
#[derive(Clone, Debug)]
pub struct KeyedOptimizer {
    optimizer: fedkern::Optimizer,
    states: HashMap<ShimId, Vec<f32>>,
}

impl KeyedOptimizer {
    /// Every state starts at zero.
    pub fn new(optimizer: fedkern::Optimizer) -> Self {
        Self { optimizer, states: HashMap::new() }
    }

    /// Changes the learning rate, and keeps the states.
    pub fn set_lr(&mut self, lr: f32) {
        self.optimizer = self.optimizer.lr(lr);
    }
}

impl Optimizer for KeyedOptimizer {
    fn step(&mut self, id: ShimId, weights: &mut [f32], gradient: &mut [f32]) -> Result<()> {
        let state =
            self.states.entry(id).or_insert_with(|| vec![0.0; self.optimizer.state_len(weights.len())]);
        Ok(self.optimizer.step(Simd::best(), weights, gradient, state, None)?)
    }
}

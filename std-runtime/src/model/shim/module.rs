//! What a model must do to stand behind a shim.

use fedkern::DropoutKey;
use ndarray::{ArrayD, ArrayRef, ArrayViewD, ArrayViewMutD, Dimension};

use crate::base::{Device, Error, Result};

/// A differentiable model with named parameters. Its `clone` must be deep.
///
/// ```
/// use fedkern_runtime::ndarray::{Array0, ArrayD, ArrayViewD, arr0, array};
/// use fedkern_runtime::shim::{Module, Parameter, Shim};
/// use fedkern_runtime::Result;
///
/// /// `y = gain·x`.
/// #[derive(Clone)]
/// struct Amplifier {
///     gain: Array0<f32>,
///     gradient: Array0<f32>,
/// }
///
/// impl Module for Amplifier {
///     type Saved = ArrayD<f32>;
///
///     fn parameters(&mut self) -> Vec<Parameter<'_>> {
///         vec![Parameter::trained("gain", &mut self.gain, &mut self.gradient)]
///     }
///
///     fn forward(&mut self, inputs: &[ArrayViewD<f32>]) -> Result<(ArrayD<f32>, Self::Saved)> {
///         Ok((&inputs[0] * self.gain[()], inputs[0].to_owned()))
///     }
///
///     fn backward(&mut self, x: Self::Saved, dy: ArrayViewD<f32>) -> Result<Vec<ArrayD<f32>>> {
///         self.gradient += (x * &dy).sum();
///         Ok(vec![&dy * self.gain[()]])
///     }
/// }
///
/// let shim = Shim::new(Amplifier { gain: arr0(3.0), gradient: arr0(0.0) });
/// let x = array![1.0, 2.0].into_dyn();
/// let (y, backward) = shim.begin_update(&[x.view()])?;
/// assert_eq!(backward(y.view())?, [x * 9.0]);
/// # Ok::<(), fedkern_runtime::Error>(())
/// ```
pub trait Module: Clone + Send {
    /// What a forward pass keeps for its backward pass.
    type Saved;

    /// Every parameter, always in the same order.
    fn parameters(&mut self) -> Vec<Parameter<'_>>;

    /// The output in training mode. The first axis of each input is the batch.
    fn forward(&mut self, inputs: &[ArrayViewD<f32>]) -> Result<(ArrayD<f32>, Self::Saved)>;

    /// Adds to the parameters' gradients, and gives each input's.
    fn backward(&mut self, saved: Self::Saved, output_gradient: ArrayViewD<f32>) -> Result<Vec<ArrayD<f32>>>;

    /// The output in evaluation mode. Override it if that differs from training, as with dropout.
    fn predict(&mut self, inputs: &[ArrayViewD<f32>]) -> Result<ArrayD<f32>> {
        Ok(self.forward(inputs)?.0)
    }

    /// Keys the next forward pass's random draws, so that a federation's result does not depend on its threads.
    fn set_dropout_key(&mut self, _key: DropoutKey) {}

    /// Whether some of its parameters must stay with their client.
    #[doc(hidden)] // Only a network's can.
    fn has_personal_layers(&self) -> bool {
        false
    }

    /// Moves the model, or fails and leaves it as it was.
    fn to_device(&mut self, device: Device) -> Result<()> {
        match device {
            Device::Cpu => Ok(()),
            _ => Err(Error::Device { device, reason: "this model runs only on the CPU".into() }),
        }
    }
}

/// One of a [`Module`]'s tensors.
#[derive(Debug)]
#[non_exhaustive]
pub struct Parameter<'a> {
    /// Its name in saved files.
    pub name: String,
    /// Its values.
    pub value: ArrayViewMutD<'a, f32>,
    /// Its accumulated gradient, unless it is frozen.
    pub gradient: Option<ArrayViewMutD<'a, f32>>,
}

impl<'a> Parameter<'a> {
    /// A parameter that trains.
    pub fn trained<D: Dimension>(
        name: impl Into<String>,
        value: &'a mut ArrayRef<f32, D>,
        gradient: &'a mut ArrayRef<f32, D>,
    ) -> Self {
        Self { gradient: Some(gradient.view_mut().into_dyn()), ..Self::frozen(name, value) }
    }

    /// A parameter that is saved, but neither trained nor uploaded.
    pub fn frozen<D: Dimension>(name: impl Into<String>, value: &'a mut ArrayRef<f32, D>) -> Self {
        Self { name: name.into(), value: value.view_mut().into_dyn(), gradient: None }
    }
}

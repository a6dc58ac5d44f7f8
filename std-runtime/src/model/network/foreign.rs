//! What the reader of a foreign model asks of the kernel, which has the rules for shapes and parameters.

use fedkern::{Layer, Shape};

use super::{Layout, Network};
use crate::base::Result;
use crate::model::LayerSpec;
use crate::model::weights::Tensors;

/// What one layer comes to on a given input.
pub(crate) struct Outline {
    pub output: Vec<usize>,
    pub parameters: usize,
}

impl Network {
    /// Checks a layer against its input, and takes no memory for its weights.
    pub(crate) fn outline(input: &[usize], layer: &LayerSpec) -> Result<Outline> {
        let input = Layer::input(Shape::from_slice(input)?);
        let layout = Layout::new([input].into_iter(), std::slice::from_ref(layer))?;
        let model = layout.description.as_model();
        let parameters = model.trained_len() + model.frozen_len();
        Ok(Outline { output: model.output_shape().dims().into(), parameters })
    }

    /// A network whose tensors, frozen ones too, have those values, in model order.
    pub(crate) fn of_parameters(input: &[usize], layers: &[LayerSpec], values: &[f32]) -> Result<Self> {
        let mut network = Self::unset(&[input], layers, |_| Ok(()))?;
        network.load(&Tensors::from_flat(&network.tensor_shapes(), values)?)?;
        Ok(network)
    }
}

//! Which models there is PTX for.

use fedkern::Model;
use fedkern::backend::{LayerInfo, Operation};

use crate::{Error, Result};

/// Refuses a model that does not run on the GPU, and names the first thing that stands in the way. It needs no GPU.
pub fn check_model(model: &Model) -> Result<()> {
    if model.trunk().is_some() {
        return Err(Error::Unsupported { what: "an int8 trunk".into() });
    }
    model.layers().try_for_each(|layer| check_layer(&layer))
}

fn check_layer(layer: &LayerInfo) -> Result<()> {
    use Operation::*;

    let refuse =
        |setting| Err(Error::Unsupported { what: format!("the layer `{}` with {setting}", layer.name) });
    match layer.operation {
        Conv { window, .. } if window.dilation != [1; 2] => refuse("dilation"),
        Conv { window, .. } if window.padding != window.padding_after => refuse("uneven padding"),
        MaxPool(window) | AvgPool(window) if window.is_padded() => refuse("padding"),
        Linear | Conv { .. } | MaxPool(_) | AvgPool(_) | GlobalAvgPool | GroupNorm { .. } => Ok(()),
        Relu | LeakyRelu { .. } | Tanh | Sigmoid | Dropout { .. } => Ok(()),
        Flatten | Parallel | Branch { .. } | Join => Ok(()),
        _ => Err(unsupported(layer)),
    }
}

pub(super) fn unsupported(layer: &LayerInfo) -> Error {
    Error::Unsupported { what: format!("the layer `{}`", layer.name) }
}

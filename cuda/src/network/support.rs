//! Which models there is PTX for.

use fedkern::Model;
use fedkern::backend::{LayerInfo, Operation};

use crate::{Error, Result};

/// Refuses a model that does not run on the GPU, and names the first thing that stands in the way. It needs no GPU.
pub fn check_model(model: &Model) -> Result<()> {
    if model.trunk().is_some() {
        return Err(Error::Unsupported { what: "an int8 trunk".into() });
    }
    let is_recurrent =
        |layer: &LayerInfo| matches!(layer.operation, Operation::Gru { .. } | Operation::Lstm { .. });
    model.layers().find(is_recurrent).map_or(Ok(()), |layer| Err(unsupported(&layer)))
}

pub(super) fn unsupported(layer: &LayerInfo) -> Error {
    Error::Unsupported { what: format!("the layer `{}`", layer.name) }
}

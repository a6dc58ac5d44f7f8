//! How many layers a model may have, and how deeply they may nest.

use fedkern::MAX_LAYERS;

use super::{LayerKind, LayerSpec};

/// The TOML and JSON readers go only a little deeper, and a run must be able to read what it writes.
const MAX_NESTING: usize = 24;

pub(crate) fn check_extent(layers: &[LayerSpec]) -> Result<(), String> {
    match 1 + entries(layers, 0).ok_or_else(too_deep)? {
        ..=MAX_LAYERS => Ok(()),
        count => Err(format!(
            "with its input and any branches and joins, the model has {count} layers; the limit is {MAX_LAYERS}"
        )),
    }
}

pub(crate) fn too_deep() -> String {
    format!("the limit is {MAX_NESTING} parallel layers, one inside another")
}

/// How many the kernel's flat list takes for these layers, or `None` if they nest too deeply.
fn entries(layers: &[LayerSpec], depth: usize) -> Option<usize> {
    let of_layer = |layer: &LayerSpec| match &layer.kind {
        LayerKind::Parallel { .. } if depth == MAX_NESTING => None,
        LayerKind::Parallel { branches, .. } => {
            branches.iter().try_fold(2, |count, branch| Some(count + 1 + entries(branch, depth + 1)?))
        }
        _ => Some(1),
    };
    layers.iter().map(of_layer).sum()
}

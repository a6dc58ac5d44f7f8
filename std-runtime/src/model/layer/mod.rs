//! A layer as the experiment file describes it.

mod build;
mod table;

use std::ops::Not;

use fedkern::MAX_LAYERS;
use serde::{Deserialize, Serialize};

/// One entry of `model.layers`. Unlike the kernel's [`Layer`](fedkern::Layer), it nests and has a name.
///
/// A setting that the layer's type does not have is refused once the layer goes into a [`Network`](crate::Network).
///
/// ```
/// use fedkern_runtime::{Network, experiment::LayerSpec};
///
/// let tower = [LayerSpec::conv1d(8, 5).stride(2), LayerSpec::relu(), LayerSpec::global_avg_pool()];
/// let towers = LayerSpec::parallel([tower.clone(), tower]).splits([0, 3, 6]).frozen();
/// let network = Network::new(&[6, 50], &[towers, LayerSpec::linear(4).named("head")], 0)?;
/// assert_eq!(network.weights().len(), 16 * 4 + 4);
///
/// let refusal = Network::new(&[6], &[LayerSpec::linear(4).stride(2)], 0).unwrap_err();
/// assert_eq!(refusal.to_string(), "`model.layers`: layer 0: this type of layer takes no `stride`");
/// # Ok::<(), fedkern_runtime::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "table::LayerTable")]
#[non_exhaustive]
pub struct LayerSpec {
    /// What the layer computes.
    #[serde(flatten)]
    pub kind: LayerKind,
    /// Whether its weights, and those of any branches, stay as they start.
    #[serde(skip_serializing_if = "Not::not")]
    pub frozen: bool,
    /// Stands for the layer's position in the names of its tensors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The first setting that it was given, but that its type does not have.
    #[serde(skip)]
    stray: Option<&'static str>,
}

/// A layer's type and sizes, as in `torch.nn`. [`LayerSpec`]'s constructors make one. A pair is `[height, width]`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields mean what PyTorch's arguments do")]
pub enum LayerKind {
    /// A dense layer of `out` units.
    #[non_exhaustive]
    Linear { out: usize, bias: bool },
    /// A convolution along one axis, to `out` channels.
    #[non_exhaustive]
    Conv1d { out: usize, kernel: usize, stride: usize, padding: usize, groups: usize, bias: bool },
    /// A convolution along two axes, to `out` channels.
    #[non_exhaustive]
    Conv2d {
        out: usize,
        kernel: [usize; 2],
        stride: [usize; 2],
        padding: [usize; 2],
        groups: usize,
        bias: bool,
    },
    /// The maximum of each window along one axis.
    #[non_exhaustive]
    MaxPool1d { kernel: usize, stride: usize },
    /// The maximum of each window along two axes.
    #[non_exhaustive]
    MaxPool2d { kernel: [usize; 2], stride: [usize; 2] },
    /// The mean of each window along one axis.
    #[non_exhaustive]
    AvgPool1d { kernel: usize, stride: usize },
    /// The mean of each window along two axes.
    #[non_exhaustive]
    AvgPool2d { kernel: [usize; 2], stride: [usize; 2] },
    /// The mean of each channel.
    GlobalAvgPool,
    /// Zero for negative values.
    Relu,
    /// Negative values times `slope`.
    #[non_exhaustive]
    LeakyRelu { slope: f32 },
    /// The hyperbolic tangent.
    Tanh,
    /// The logistic function.
    Sigmoid,
    /// The sample as one axis.
    Flatten,
    /// Zeroes each value with probability `p` in training, and scales the others up.
    #[non_exhaustive]
    Dropout { p: f32 },
    /// Normalises each group of channels, then scales and shifts each channel.
    #[non_exhaustive]
    GroupNorm { groups: usize },
    /// Branches side by side, their outputs flattened and joined. With `splits`, branch `i` gets
    /// `splits[i]..splits[i + 1]` of the sample's first axis; without, all of it.
    #[non_exhaustive]
    Parallel {
        #[serde(skip_serializing_if = "Option::is_none")]
        splits: Option<Vec<usize>>,
        branches: Vec<Vec<LayerSpec>>,
    },
}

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

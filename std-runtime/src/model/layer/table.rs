//! A layer, from its keys in a file.

use serde::Deserialize;

use super::LayerSpec;

/// The keys of all layer types side by side. serde's tagged enums buffer their input, which would lose the
/// place of a mistake inside a layer.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a layer, such as { type = \"relu\" }")]
pub(super) struct LayerTable {
    r#type: Type,
    out: Option<usize>,
    kernel: Option<Size>,
    stride: Option<Size>,
    padding: Option<Size>,
    groups: Option<usize>,
    bias: Option<bool>,
    slope: Option<f32>,
    p: Option<f32>,
    splits: Option<Vec<usize>>,
    branches: Option<Vec<Vec<LayerSpec>>>,
    #[serde(default)]
    frozen: bool,
    name: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Type {
    Linear,
    Conv1d,
    Conv2d,
    MaxPool1d,
    MaxPool2d,
    AvgPool1d,
    AvgPool2d,
    GlobalAvgPool,
    Relu,
    LeakyRelu,
    Tanh,
    Sigmoid,
    Flatten,
    Dropout,
    GroupNorm,
    Parallel,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "expected a whole number from 0, or a pair of them")]
enum Size {
    Single(usize),
    Pair([usize; 2]),
}

impl Size {
    fn single(self) -> Result<usize, String> {
        match self {
            Self::Single(size) => Ok(size),
            Self::Pair(pair) => Err(format!("a 1-D layer takes single numbers, not the pair {pair:?}")),
        }
    }

    fn pair(self) -> [usize; 2] {
        match self {
            Self::Single(size) => [size; 2],
            Self::Pair(pair) => pair,
        }
    }
}

impl TryFrom<LayerTable> for LayerSpec {
    type Error = String;

    fn try_from(mut table: LayerTable) -> Result<Self, String> {
        let mut layer = table.take_layer()?;
        if let Some(key) = table.leftover() {
            layer = layer.misbuilt(key);
        }
        layer = match table.stride {
            Some(Size::Single(step)) => layer.stride(step),
            Some(Size::Pair(steps)) => layer.strides(steps),
            None => layer,
        };
        layer = match table.padding {
            Some(Size::Single(zeros)) => layer.padding(zeros),
            Some(Size::Pair(zeros)) => layer.paddings(zeros),
            None => layer,
        };
        layer = table.groups.into_iter().fold(layer, Self::groups);
        layer = table.bias.into_iter().fold(layer, Self::bias);
        layer = table.splits.into_iter().fold(layer, Self::splits);
        layer.check_settings()?;
        Ok(Self { frozen: table.frozen, name: table.name, ..layer })
    }
}

impl LayerTable {
    /// Takes the keys that the type's constructor needs.
    fn take_layer(&mut self) -> Result<LayerSpec, String> {
        let (out, kernel) = (&mut self.out, &mut self.kernel);
        Ok(match self.r#type {
            Type::Linear => LayerSpec::linear(need(out, "out")?),
            Type::Conv1d => LayerSpec::conv1d(need(out, "out")?, need(kernel, "kernel")?.single()?),
            Type::Conv2d => LayerSpec::conv2d(need(out, "out")?, need(kernel, "kernel")?.pair()),
            Type::MaxPool1d => LayerSpec::max_pool1d(need(kernel, "kernel")?.single()?),
            Type::MaxPool2d => LayerSpec::max_pool2d(need(kernel, "kernel")?.pair()),
            Type::AvgPool1d => LayerSpec::avg_pool1d(need(kernel, "kernel")?.single()?),
            Type::AvgPool2d => LayerSpec::avg_pool2d(need(kernel, "kernel")?.pair()),
            Type::GlobalAvgPool => LayerSpec::global_avg_pool(),
            Type::Relu => LayerSpec::relu(),
            Type::LeakyRelu => LayerSpec::leaky_relu(self.slope.take().unwrap_or(0.01)),
            Type::Tanh => LayerSpec::tanh(),
            Type::Sigmoid => LayerSpec::sigmoid(),
            Type::Flatten => LayerSpec::flatten(),
            Type::Dropout => LayerSpec::dropout(need(&mut self.p, "p")?),
            Type::GroupNorm => LayerSpec::group_norm(need(&mut self.groups, "groups")?),
            Type::Parallel => LayerSpec::parallel(need(&mut self.branches, "branches")?),
        })
    }

    /// A key that only another type's constructor takes.
    fn leftover(&self) -> Option<&'static str> {
        let keys = [
            self.out.and(Some("`out`")),
            self.kernel.and(Some("`kernel`")),
            self.slope.and(Some("`slope`")),
            self.p.and(Some("`p`")),
            self.branches.as_ref().and(Some("`branches`")),
        ];
        keys.into_iter().flatten().next()
    }
}

fn need<T>(value: &mut Option<T>, key: &str) -> Result<T, String> {
    value.take().ok_or_else(|| format!("this type of layer needs `{key}`"))
}

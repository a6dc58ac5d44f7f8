//! From an experiment's nested layers to the kernel's flat list, with PyTorch's name for each entry.

use fedkern::Layer;

use crate::base::{Error, Result};
use crate::model::{LayerKind, LayerSpec};

#[derive(Default)]
pub(super) struct FlatLayers {
    pub layers: Vec<Layer>,
    pub names: Vec<String>,
}

impl FlatLayers {
    pub fn push(&mut self, layer: Layer, name: &str) {
        self.layers.push(layer);
        self.names.push(name.into());
    }

    pub fn extend(&mut self, prefix: &str, specs: &[LayerSpec]) -> Result<()> {
        for (position, spec) in specs.iter().enumerate() {
            let name = format!("{prefix}{}", spec.name.clone().unwrap_or_else(|| position.to_string()));
            spec.check_settings()
                .map_err(|reason| Error::setting("model.layers", format!("layer {name}: {reason}")))?;
            let layer = opening_layer(&spec.kind);
            self.push(if spec.frozen { layer.frozen() } else { layer }, &name);
            if let LayerKind::Parallel { splits, branches } = &spec.kind {
                self.branches(&name, splits.as_deref(), branches)?;
            }
        }
        Ok(())
    }

    fn branches(&mut self, name: &str, splits: Option<&[usize]>, branches: &[Vec<LayerSpec>]) -> Result<()> {
        if let Some(splits) = splits.filter(|splits| splits.len() != branches.len() + 1) {
            let (count, given) = (branches.len(), splits.len());
            let reason =
                format!("layer {name} has {count} branches, so it needs {} splits, not {given}", count + 1);
            return Err(Error::setting("model.layers", reason));
        }
        for (index, branch) in branches.iter().enumerate() {
            let name = format!("{name}.{index}");
            self.push(
                splits.map_or(Layer::branch(), |at| Layer::branch_slice(at[index], at[index + 1])),
                &name,
            );
            self.extend(&format!("{name}."), branch)?;
        }
        self.push(Layer::join(), name);
        Ok(())
    }
}

fn opening_layer(kind: &LayerKind) -> Layer {
    match *kind {
        LayerKind::Linear { out, bias } => Layer::linear(out).bias(bias),
        LayerKind::Conv1d { out, kernel, stride, padding, groups, bias } => {
            Layer::conv1d(out, kernel).stride(stride).padding(padding).groups(groups).bias(bias)
        }
        LayerKind::Conv2d { out, kernel, stride, padding, groups, bias } => {
            Layer::conv2d(out, kernel).strides(stride).paddings(padding).groups(groups).bias(bias)
        }
        LayerKind::MaxPool1d { kernel, stride } => Layer::max_pool1d(kernel).stride(stride),
        LayerKind::MaxPool2d { kernel, stride } => Layer::max_pool2d(kernel).strides(stride),
        LayerKind::AvgPool1d { kernel, stride } => Layer::avg_pool1d(kernel).stride(stride),
        LayerKind::AvgPool2d { kernel, stride } => Layer::avg_pool2d(kernel).strides(stride),
        LayerKind::GlobalAvgPool => Layer::global_avg_pool(),
        LayerKind::Relu => Layer::relu(),
        LayerKind::LeakyRelu { slope } => Layer::leaky_relu(slope),
        LayerKind::Tanh => Layer::tanh(),
        LayerKind::Sigmoid => Layer::sigmoid(),
        LayerKind::Flatten => Layer::flatten(),
        LayerKind::Dropout { p } => Layer::dropout(p),
        LayerKind::GroupNorm { groups } => Layer::group_norm(groups),
        LayerKind::Parallel { .. } => Layer::parallel(),
    }
}

//! From an experiment's nested layers to the kernel's flat list, with PyTorch's name for each entry.

use fedkern::{Layer, Shape};

use crate::base::{Error, Result};
use crate::model::layer::Window;
use crate::model::{LayerKind, LayerSpec, Padding};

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
            let name = spec.full_name(prefix, position);
            let layer = opening_layer(spec)
                .map_err(|reason| Error::setting("model.layers", format!("layer {name}: {reason}")))?;
            let layer = if spec.personal { layer.personal() } else { layer };
            self.push(if spec.frozen { layer.frozen() } else { layer }, &name);
            match &spec.kind {
                LayerKind::Parallel { splits, branches } => {
                    self.branches(&name, splits.as_deref(), branches)?
                }
                LayerKind::Residual { branches } => self.branches(&name, None, branches)?,
                _ => {}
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

fn opening_layer(spec: &LayerSpec) -> Result<Layer, String> {
    use LayerKind::*;

    spec.check_settings()?;
    let steps = |layer: Layer, all_steps| if all_steps { layer.all_steps() } else { layer };
    let layer = match spec.kind {
        Linear { out, bias } => Layer::linear(out).bias(bias),
        Conv1d { out, kernel, groups, bias, dilation, .. } => {
            Layer::conv1d(out, kernel).dilation(dilation).groups(groups).bias(bias)
        }
        Conv2d { out, kernel, groups, bias, dilation, .. } => {
            Layer::conv2d(out, kernel).dilations(dilation).groups(groups).bias(bias)
        }
        MaxPool1d { kernel, .. } => Layer::max_pool1d(kernel),
        MaxPool2d { kernel, .. } => Layer::max_pool2d(kernel),
        AvgPool1d { kernel, count_include_pad, .. } => {
            Layer::avg_pool1d(kernel).count_padding(count_include_pad)
        }
        AvgPool2d { kernel, count_include_pad, .. } => {
            Layer::avg_pool2d(kernel).count_padding(count_include_pad)
        }
        GlobalAvgPool => Layer::global_avg_pool(),
        Relu => Layer::relu(),
        Relu6 => Layer::relu6(),
        LeakyRelu { slope } => Layer::leaky_relu(slope),
        Silu => Layer::silu(),
        Hardswish => Layer::hardswish(),
        Tanh => Layer::tanh(),
        Sigmoid => Layer::sigmoid(),
        Flatten => Layer::flatten(),
        Reshape { ref shape } => Layer::reshape(Shape::from_slice(shape).map_err(|error| error.to_string())?),
        ChannelsFirst => Layer::channels_first(),
        ChannelsLast => Layer::channels_last(),
        Dropout { p } => Layer::dropout(p),
        GroupNorm { groups } => Layer::group_norm(groups),
        BatchNorm { eps } => Layer::batch_norm(eps),
        Gru { out, bias, all_steps } => steps(Layer::gru(out).bias(bias), all_steps),
        Lstm { out, bias, all_steps } => steps(Layer::lstm(out).bias(bias), all_steps),
        Parallel { .. } => Layer::parallel(),
        Residual { .. } => Layer::residual(),
    };
    Ok(spec.kind.window().map_or(layer, |window| with_window(layer, window)))
}

/// Gives a convolution or a pool its stride and its padding.
fn with_window(layer: Layer, window: Window) -> Layer {
    let layer = match (window.stride, window.padding) {
        (&[down, across], &[above, beside]) => layer.strides([down, across]).paddings([above, beside]),
        (stride, padding) => layer.stride(stride[0]).padding(padding[0]),
    };
    match window.other_padding {
        Some(Padding::Same) => layer.padding_same(),
        Some(Padding::Ends(ends)) => layer.padding_ends(ends),
        Some(Padding::Sides(sides)) => layer.padding_sides(sides),
        None => layer,
    }
}

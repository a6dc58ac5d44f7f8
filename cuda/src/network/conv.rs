//! Convolutions as three products. A linear layer is the convolution of images of one position.

use fedkern::backend::{LayerInfo, Window};

use super::depthwise::Depthwise;
use super::geometry::{Geometry, Span};
use super::input_gradient;
use super::padding::Padding;
use super::product::{Matrix, Part, Product, offsets};
use super::{Fused, Planner, Tensor};
use crate::Result;
use crate::program::Region;

/// The sizes are those of one group.
#[derive(Clone, Copy)]
pub(super) struct Conv {
    pub geometry: Geometry,
    pub groups: usize,
    pub channels: usize,
    pub filters: usize,
    /// Each filter's terms, and then any biases.
    pub parameters: Region,
}

pub(super) fn plan(
    planner: &mut Planner,
    layer: &LayerInfo,
    window: Option<Window>,
    groups: usize,
    relus: Fused,
) -> Result<()> {
    let (x, y) = planner.advance(layer)?;
    let conv = Conv {
        geometry: window.map_or(Geometry::line(Span::whole(1)), |window| Geometry::new(layer, window)),
        groups,
        channels: layer.input.dims()[0] / groups,
        filters: layer.output.dims()[0] / groups,
        parameters: planner.parameters(layer),
    };
    planner.work = planner.work.saturating_add(y.value.width.saturating_mul(conv.terms()));
    if conv.channels == 1 && conv.filters == 1 {
        return plan_depthwise(planner, layer, conv, [x, y], relus);
    }

    let gradient = planner.gradient_of(layer);
    let builder = &mut *planner.builder;
    let padded = Padding::of_inputs(conv.geometry).apply(builder, x.value, &mut planner.forward)?;
    let patches = conv.patches(builder.target.rows, padded);
    let outputs = conv.outputs(builder.target.rows);
    let biases = conv.first_bias().map(|first| conv.parameters.part(first..conv.parameters.len));
    let part = Part { out: outputs.clone(), a: patches.clone(), b: conv.weights() };
    let regions = [y.value, padded, conv.parameters];
    let product = Product::for_samples(groups, vec![part], regions, biases, (relus.forward_ending(), None));
    planner.forward.push(product.plan(builder)?);

    let Some(dy) = y.gradient else { return Ok(()) };
    let mut backward = Vec::new();
    if let Some(dx) = x.gradient {
        backward = input_gradient::plan(builder, &conv, dx, dy, relus.backward_ending(x.value))?;
    }
    // This comes last, because it may move the weights.
    if let Some(gradient) = gradient {
        let part = Part { out: conv.weights(), a: outputs.transposed(), b: patches.transposed() };
        let product = Product::over_samples(groups, part, [dy, padded], conv.first_bias(), gradient);
        backward.push(product.plan(builder)?);
    }
    planner.backward.push(backward);
    Ok(())
}

fn plan_depthwise(
    planner: &mut Planner,
    layer: &LayerInfo,
    conv: Conv,
    [x, y]: [Tensor; 2],
    relus: Fused,
) -> Result<()> {
    let depthwise = Depthwise { geometry: conv.geometry, channels: conv.groups, parameters: conv.parameters };
    let gradient = planner.gradient_of(layer);
    let builder = &mut *planner.builder;
    planner.forward.push(depthwise.forward(builder, y.value, x.value, relus.forward_ending())?);
    let Some(dy) = y.gradient else { return Ok(()) };
    let mut backward = Vec::new();
    if let Some(dx) = x.gradient {
        backward.push(depthwise.input_gradient(builder, dx, dy, relus.backward_ending(x.value))?);
    }
    if let Some(gradient) = gradient {
        backward.push(depthwise.weight_gradient(builder, gradient, dy, x.value)?);
    }
    planner.backward.push(backward);
    Ok(())
}

impl Conv {
    /// Those of an output's sum: an input channel and a tap.
    pub fn terms(&self) -> usize {
        self.channels * self.geometry.taps()
    }

    pub fn weights_len(&self) -> usize {
        self.groups * self.filters * self.terms()
    }

    fn first_bias(&self) -> Option<usize> {
        Some(self.weights_len()).filter(|&first| first < self.parameters.len)
    }

    /// `[filter, term]`
    fn weights(&self) -> Matrix {
        let first = offsets(&[(self.filters, self.terms())]);
        Matrix { first, second: offsets(&[(self.terms(), 1)]), group_stride: self.filters * self.terms() }
    }

    /// `[sample and position, filter]`
    fn outputs(&self, rows: usize) -> Matrix {
        let positions = self.geometry.outputs();
        let group_stride = self.filters * positions;
        let first = offsets(&[(rows, self.groups * group_stride), (positions, 1)]);
        Matrix { first, second: offsets(&[(self.filters, positions)]), group_stride }
    }

    /// `[sample and position, term]`, over the padded input.
    fn patches(&self, rows: usize, padded: Region) -> Matrix {
        let Geometry { down, across } = self.geometry;
        let pitch = across.padded();
        let plane = down.padded() * pitch;
        Matrix {
            first: offsets(&[
                (rows, padded.width),
                (down.outputs, down.stride * pitch),
                (across.outputs, across.stride),
            ]),
            second: offsets(&[
                (self.channels, plane),
                (down.taps, down.dilation * pitch),
                (across.taps, across.dilation),
            ]),
            group_stride: self.channels * plane,
        }
    }
}

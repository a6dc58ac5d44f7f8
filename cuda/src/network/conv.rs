//! Convolutions as three products. A linear layer is the convolution of images of one position.

use fedkern::backend::{LayerInfo, Window};

use super::depthwise::Depthwise;
use super::geometry::{Geometry, Span};
use super::moves::rearrange;
use super::padding::{Band, Padding, Reach};
use super::product::{Matrix, Part, Product, nest, offsets};
use super::tiling::Tiling;
use super::{Fused, Planner, Tensor};
use crate::Result;
use crate::layout::{Ending, Header};
use crate::program::{Builder, Operation, Region};

/// The cycles of a multiprocessor that it takes to copy a float with padding, as measured on an H100.
const COPY_CYCLES: f32 = 0.8;

/// The sizes are those of one group.
#[derive(Clone, Copy)]
struct Conv {
    geometry: Geometry,
    groups: usize,
    channels: usize,
    filters: usize,
    /// Each filter's terms, and then any biases.
    parameters: Region,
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
        conv.plan_input_gradient(builder, dx, dy, relus.backward_ending(x.value), &mut backward)?;
    }
    // This comes last, because it may move the weights.
    if let Some(gradient) = gradient {
        let part = Part { out: conv.weights(), a: outputs.transposed(), b: patches.transposed() };
        backward.push(
            Product::over_samples(groups, part, [dy, padded], conv.first_bias(), gradient).plan(builder)?,
        );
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
    fn terms(&self) -> usize {
        self.channels * self.geometry.taps()
    }

    fn weights_len(&self) -> usize {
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

    /// Each input gathers one chain, over the taps that reach it and within a tap over the filters. Inputs that the same
    /// taps reach make one part of a product.
    fn plan_input_gradient(
        &self,
        builder: &mut Builder,
        dx: Region,
        dy: Region,
        ending: (Ending, Option<Region>),
        operations: &mut Vec<Operation>,
    ) -> Result<()> {
        let target = builder.target;
        // In global memory, threads that take neighbouring channels should find their weights side by side.
        let turns_weights = !target.is_resident && self.geometry.taps() > 1 && self.channels > 1;
        let weights = if turns_weights { self.turn_weights(builder, operations)? } else { self.parameters };
        let product = |reach: &[Reach; 2], padded: Region| {
            let parts = self.input_parts(target.rows, reach, turns_weights);
            Product::for_samples(self.groups, parts, [dx, padded, weights], None, ending)
        };

        // Exact parts waste no term, but those at the edges may leave their tiles nearly empty.
        let Geometry { down, across } = self.geometry;
        let ways = [[true, true], [true, false], [false, false]];
        let ways = &ways[..if target.is_resident || self.geometry.taps() == 1 { 1 } else { ways.len() }];
        let mut best = None;
        for &[exact_down, exact_across] in ways {
            let reach = [Reach::new(down, exact_down), Reach::new(across, exact_across)];
            let padding = Padding::of_outputs(&reach);
            let copied =
                if padding.is_empty() { 0 } else { padding.width(dy) * target.rows * target.clients };
            let cycles = Tiling::choose(target, &product(&reach, dy)).cycles
                + COPY_CYCLES * copied as f32 / target.gpu.multiprocessors() as f32;
            if best.as_ref().is_none_or(|&(least, _)| cycles < least) {
                best = Some((cycles, reach));
            }
        }
        let (_, reach) = best.expect("there is a way");
        let padded = Padding::of_outputs(&reach).apply(builder, dy, operations)?;
        operations.push(product(&reach, padded).plan(builder)?);
        Ok(())
    }

    /// A copy of the weights as `[group, filter, tap, channel]`.
    fn turn_weights(&self, builder: &mut Builder, operations: &mut Vec<Operation>) -> Result<Region> {
        let turned = builder.vector(self.weights_len())?;
        let pick = |at: usize| {
            let term = at % self.terms();
            Some(at - term + term % self.channels * self.geometry.taps() + term / self.channels)
        };
        operations.push(Operation {
            counter: Header::Active,
            ..rearrange(builder, turned, self.parameters, pick)?
        });
        Ok(turned)
    }

    /// A part for each pair of a band down and a band across.
    fn input_parts(&self, rows: usize, [down, across]: &[Reach; 2], turned_weights: bool) -> Vec<Part> {
        let Self { geometry, groups, channels, filters, .. } = *self;
        let (channel_stride, tap_stride) = if turned_weights { (1, channels) } else { (geometry.taps(), 1) };
        let pitch = across.padded;
        let plane = down.padded * pitch;
        let each_filter = |stride: usize| (0..filters).map(move |filter| filter * stride);
        let mut parts = Vec::new();
        for (high, wide) in
            down.bands.iter().flat_map(|high| across.bands.iter().map(move |wide| (high, wide)))
        {
            // Each element of one list down, a pitch apart, with each of one across.
            let grid = |outer: &[u32], list: fn(&Band) -> &Vec<usize>, pitch: usize, step: usize| {
                let lines = nest(outer, list(high).iter().map(|row| row * pitch));
                nest(&lines, list(wide).iter().map(|col| col * step))
            };
            let samples = |width: usize| offsets(&[(rows, width)]);
            let out = Matrix {
                first: grid(
                    &samples(groups * channels * geometry.inputs()),
                    |band| &band.inputs,
                    geometry.across.inputs,
                    1,
                ),
                second: offsets(&[(channels, geometry.inputs())]),
                group_stride: channels * geometry.inputs(),
            };
            let a = Matrix {
                first: grid(&samples(groups * filters * plane), |band| &band.first_outputs, pitch, 1),
                second: nest(&grid(&[0], |band| &band.distances, pitch, 1), each_filter(plane)),
                group_stride: filters * plane,
            };
            let taps = grid(&[0], |band| &band.taps, geometry.across.taps * tap_stride, tap_stride);
            let b = Matrix {
                first: offsets(&[(channels, channel_stride)]),
                second: nest(&taps, each_filter(self.terms())),
                group_stride: filters * self.terms(),
            };
            parts.push(Part { out, a, b });
        }
        parts
    }
}

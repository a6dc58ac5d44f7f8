//! Group and batch normalisation. Both end in a scale and a shift for each channel, which are the weight and the bias
//! of a depthwise layer with one tap.

use fedkern::backend::{GROUP_NORM_EPSILON, LayerInfo};

use super::depthwise::Depthwise;
use super::geometry::{Geometry, Span};
use super::{Planner, Sum};
use crate::Result;
use crate::layout::Ending;
use crate::program::{Operation, Region, Writes, parameters};

fn scale_and_shift(planner: &Planner, layer: &LayerInfo) -> Depthwise {
    let channels = layer.input.dims()[0];
    let geometry = Geometry::line(Span::pointwise(layer.input.len() / channels));
    Depthwise { geometry, channels, parameters: planner.parameters(layer) }
}

pub(super) fn plan_group_norm(planner: &mut Planner, layer: &LayerInfo, groups: usize) -> Result<()> {
    let (x, y) = planner.advance(layer)?;
    let affine = scale_and_shift(planner, layer);
    let gradient = planner.gradient_of(layer);
    let builder = &mut *planner.builder;
    let width = x.value.width;
    let group_len = width / groups;
    let normal = builder.rows(width)?;
    let means = builder.rows(groups)?;
    let variances = builder.rows(groups)?;

    let mean = Sum::mean(x.value, group_len);
    planner.forward.extend(mean.plan(builder, means)?);
    planner.forward.extend(Sum { centres: Some(means), squares: true, ..mean }.plan(builder, variances)?);
    let mut parameters = parameters![Writes(y.value), Writes(normal), x.value, means, variances, group_len];
    parameters.extend(parameters![
        GROUP_NORM_EPSILON,
        affine.parameters,
        width / affine.channels,
        affine.channels
    ]);
    planner.forward.push(Operation::on_rows("group_norm", width, parameters));

    let Some(dy) = y.gradient else { return Ok(()) };
    let mut backward = Vec::new();
    if let Some(dx) = x.gradient {
        let slopes = builder.rows(groups)?;
        backward.push(affine.input_gradient(builder, dx, dy, (Ending::Keep, None))?);
        // The forward pass is done with its means.
        let mean = Sum::mean(dx, group_len);
        backward.extend(mean.plan(builder, means)?);
        backward.extend(Sum { factors: Some(normal), ..mean }.plan(builder, slopes)?);
        let parameters =
            parameters![Writes(dx), normal, means, slopes, variances, group_len, GROUP_NORM_EPSILON];
        backward.push(Operation::on_rows("group_norm_backward", width, parameters));
    }
    if let Some(gradient) = gradient {
        backward.push(affine.weight_gradient(builder, gradient, dy, normal)?);
    }
    planner.backward.push(backward);
    Ok(())
}

pub(super) fn plan_batch_norm(planner: &mut Planner, layer: &LayerInfo, eps: f32) -> Result<()> {
    let (x, y) = planner.advance(layer)?;
    let affine = scale_and_shift(planner, layer);
    let gradient = planner.gradient_of(layer);
    let width = x.value.width;
    let statistics = planner.frozen.part(layer.statistics.clone());
    let normal = planner.gradient(width, gradient.is_some())?;
    let batch_norm = |to: Region, normal: Option<Region>, from: Region, backward: bool| {
        let mut parameters = parameters![Writes(to), Writes(normal), from, backward, statistics, eps];
        parameters.extend(parameters![affine.parameters, width / affine.channels, affine.channels]);
        Operation::on_rows("batch_norm", width, parameters)
    };
    planner.forward.push(batch_norm(y.value, normal, x.value, false));

    let Some(dy) = y.gradient else { return Ok(()) };
    let mut backward = Vec::from_iter(x.gradient.map(|dx| batch_norm(dx, None, dy, true)));
    if let Some((gradient, normal)) = gradient.zip(normal) {
        backward.push(affine.weight_gradient(planner.builder, gradient, dy, normal)?);
    }
    planner.backward.push(backward);
    Ok(())
}

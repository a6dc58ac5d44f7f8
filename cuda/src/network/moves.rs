//! The operations of `copy.ptx`, and the layers that need no other.

use fedkern::Model;
use fedkern::backend::LayerInfo;

use super::Planner;
use crate::Result;
use crate::program::{Builder, Operation, Region, Table, Writes, parameters};

/// Copies or adds that many columns of each row.
pub(super) fn copy(to: Region, from: Region, width: usize, adds: bool) -> Operation {
    let parameters = parameters![Writes(to), to.width, from, from.width, None::<Table>, adds];
    Operation::on_columns("copy", width, parameters)
}

/// Fills each column of `to` from the one that `pick` names, or with zeros.
pub(super) fn rearrange(
    builder: &mut Builder,
    to: Region,
    from: Region,
    pick: impl Fn(usize) -> Option<usize>,
) -> Result<Operation> {
    let picks = builder.places(to.width, pick)?;
    Ok(Operation::on_columns(
        "copy",
        to.width,
        parameters![Writes(to), to.width, from, from.width, picks, false],
    ))
}

/// Moves a sample's `channels` to its first axis, or else to its last.
pub(super) fn plan_transpose(
    planner: &mut Planner,
    layer: &LayerInfo,
    channels: usize,
    first: bool,
) -> Result<()> {
    let (x, y) = planner.advance(layer)?;
    let pixels = x.value.width / channels;
    // The input is a matrix of that size.
    let [rows, cols] = if first { [pixels, channels] } else { [channels, pixels] };
    let transpose = |rows: usize, cols: usize| move |at: usize| Some(at % rows * cols + at / rows);
    planner.forward.push(rearrange(planner.builder, y.value, x.value, transpose(rows, cols))?);
    if let Some((dx, dy)) = x.gradient.zip(y.gradient) {
        planner.backward.push(vec![rearrange(planner.builder, dx, dy, transpose(cols, rows))?]);
    }
    Ok(())
}

/// The input's scaling, in place. The model has been checked, so its pairs divide the width.
pub(super) fn plan_scaling(planner: &mut Planner, model: &Model) -> Result<()> {
    let (means, deviations @ [_, ..]) = model.scaling() else { return Ok(()) };
    let x = planner.current;
    // Where the channels come last, the pairs start again at each position.
    let repeats = if model.has_channels_last() { x.value.width / means.len() } else { 1 };
    let means = planner.builder.frozen(&means.repeat(repeats))?;
    let deviations = planner.builder.frozen(&deviations.repeat(repeats))?;
    let run = x.value.width / means.len;
    let scale = |values: Region, means: Option<Region>| {
        Operation::on_columns("scale", values.width, parameters![Writes(values), means, deviations, run])
    };
    planner.forward.push(scale(x.value, Some(means)));
    planner.backward.extend(x.gradient.map(|dx| vec![scale(dx, None)]));
    Ok(())
}

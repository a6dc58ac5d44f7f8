//! The layers that go element by element. Each turns its gradient in place, and keeps its output apart.

use fedkern::backend::LayerInfo;

use super::{Fused, Planner, Region};
use crate::Result;
use crate::layout::Function;
use crate::program::{Operation, Writes, parameters};

/// The columns that share a block of random words.
const DRAWS_EACH: usize = 4;

/// Gives the input and the output.
fn advance(planner: &mut Planner) -> Result<(Region, Region)> {
    let x = planner.current.value;
    planner.current.value = planner.builder.rows(x.width)?;
    Ok((x, planner.current.value))
}

pub(super) fn plan(planner: &mut Planner, function: Function, slope: f32, fused: Fused) -> Result<()> {
    let x = planner.current.value;
    if !fused.with_previous {
        let (_, y) = advance(planner)?;
        planner.forward.push(Operation::on_rows(
            "activate",
            x.width,
            parameters![Writes(y), x, function, slope],
        ));
    }
    if let Some(gradient) = planner.current.gradient.filter(|_| !fused.with_next) {
        let needs_input = matches!(function, Function::Hardswish | Function::Silu);
        let values = if needs_input { x } else { planner.current.value };
        let parameters = parameters![Writes(gradient), values, function, slope];
        planner.backward.push(vec![Operation::on_rows("activate_backward", x.width, parameters)]);
    }
    Ok(())
}

pub(super) fn plan_dropout(planner: &mut Planner, layer: &LayerInfo, chance: f32) -> Result<()> {
    if !planner.task.drops {
        return Ok(());
    }
    let (x, y) = advance(planner)?;
    let dropout = |to: Region, from: Region| {
        let parameters = parameters![Writes(to), from, x.width, layer.index, chance];
        Operation::on_rows("dropout", x.width.div_ceil(DRAWS_EACH), parameters)
    };
    planner.forward.push(dropout(y, x));
    planner.backward.extend(planner.current.gradient.map(|gradient| vec![dropout(gradient, gradient)]));
    Ok(())
}

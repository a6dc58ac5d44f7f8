//! Layers with branches. A parallel one puts their outputs side by side, and a residual one adds them.

use fedkern::backend::LayerInfo;

use super::moves::copy;
use super::{Planner, Tensor};
use crate::program::{Operation, Writes, parameters};
use crate::{Error, Result};

/// Such a layer, while it is being planned.
pub(super) struct Fork {
    input: Tensor,
    is_residual: bool,
    has_open_branch: bool,
    /// The outputs of the branches that have ended.
    ends: Vec<Tensor>,
}

impl Fork {
    pub fn new(input: Tensor, is_residual: bool) -> Self {
        Self { input, is_residual, has_open_branch: false, ends: Vec::new() }
    }

    /// Takes the innermost one, with any branch of it ended.
    fn take(planner: &mut Planner) -> Result<Self> {
        let no_fork = Error::Kernel(fedkern::Error::NoParts { operation: "a join" });
        let mut fork = planner.forks.pop().ok_or(no_fork)?;
        if fork.has_open_branch {
            fork.ends.push(planner.current);
        }
        Ok(fork)
    }
}

/// Its input starts at that column of the fork's.
pub(super) fn plan_branch(planner: &mut Planner, layer: &LayerInfo, column: usize) -> Result<()> {
    let fork = Fork::take(planner)?;
    let whole = fork.input;
    planner.forks.push(Fork { has_open_branch: true, ..fork });

    // No layer changes its input, so branches can share one.
    let width = layer.input.len();
    let mut value = whole.value;
    if width < whole.value.width {
        value = planner.builder.rows(width)?;
        planner.forward.push(copy(value, whole.value.at_column(column), width, false));
    }
    planner.current = Tensor { value, gradient: planner.gradient(width, layer.output_flows)? };
    if let Some((whole, part)) = whole.gradient.zip(planner.current.gradient) {
        planner.backward.push(vec![copy(whole.at_column(column), part, width, true)]);
    }
    Ok(())
}

pub(super) fn plan_join(planner: &mut Planner, layer: &LayerInfo) -> Result<()> {
    let Fork { input, is_residual, ends, .. } = Fork::take(planner)?;
    let (_, joined) = planner.advance(layer)?;
    let mut backward = Vec::new();
    let mut column = 0;
    for (number, end) in ends.into_iter().enumerate() {
        let width = end.value.width;
        planner.forward.push(copy(
            joined.value.at_column(column),
            end.value,
            width,
            is_residual && number > 0,
        ));
        if let Some((part, joined)) = end.gradient.zip(joined.gradient) {
            backward.push(copy(part, joined.at_column(column), width, false));
        }
        if !is_residual {
            column += width;
        }
    }
    // The branches add to it.
    backward.extend(input.gradient.map(|dx| Operation::on_rows("clear", dx.width, parameters![Writes(dx)])));
    planner.backward.push(backward);
    Ok(())
}

//! The parallel layer: a split or a chunk on the way in, and a concat on the way out.

use fedkern::backend::LayerInfo;

use super::plan::{Planner, Tensor};
use super::{Gradient, Pass, Region, Stage};
use crate::gpu::arguments;
use crate::{Error, Result};

/// Copies or adds the narrower region to the other's columns from the given one, or takes it from them.
///
/// # Safety
/// The pass must be a [sound](Pass) one of the regions' network, and those columns must lie inside both.
pub(super) unsafe fn copy(pass: &Pass, to: (Region, usize), from: (Region, usize), adds: bool) -> Result<()> {
    let width = to.0.width.min(from.0.width);
    let start = |(region, column)| pass.at(region).at(column);
    let arguments = arguments![start(to), to.0.width, start(from), from.0.width, width, adds];
    // SAFETY: the caller's promise.
    unsafe { pass.for_each("copy_columns", width, arguments) }
}

/// A parallel layer while it is being planned.
pub(super) struct Parallel {
    input: Tensor,
    /// The outputs of the branches that have ended. There are none until the first one begins.
    ends: Option<Vec<Tensor>>,
}

impl Parallel {
    pub fn new(input: Tensor) -> Self {
        Self { input, ends: None }
    }

    /// Takes the innermost parallel layer, with any branch of it ended.
    fn take(planner: &mut Planner) -> Result<(Tensor, Vec<Tensor>)> {
        let Self { input, ends } =
            planner.open.pop().ok_or(Error::Kernel(fedkern::Error::NoParts { operation: "a join" }))?;
        Ok((input, ends.map_or(Vec::new(), |ends| [ends, vec![planner.current]].concat())))
    }

    pub fn branch(planner: &mut Planner, layer: &LayerInfo, column: usize) -> Result<()> {
        let (whole, ends) = Self::take(planner)?;
        let width = layer.input.len();
        planner.open.push(Self { input: whole, ends: Some(ends) });
        // No layer changes its input, so branches can share one.
        let value = if width == whole.value.width { whole.value } else { planner.region(width)? };
        planner.current = Tensor { value, gradient: planner.gradient(width, layer.output_flows)? };
        planner.push(Branch { whole, column, part: planner.current })
    }

    pub fn join(planner: &mut Planner, layer: &LayerInfo) -> Result<()> {
        let (input, ends) = Self::take(planner)?;
        let (_, joined) = planner.advance(layer)?;
        let ends = ends
            .into_iter()
            .scan(0, |next, end| Some((std::mem::replace(next, *next + end.value.width), end)));
        planner.push(Join { input, ends: ends.collect(), joined })
    }
}

struct Branch {
    whole: Tensor,
    column: usize,
    part: Tensor,
}

impl Stage for Branch {
    unsafe fn forward(&self, pass: &Pass) -> Result<()> {
        if self.part.value.width == self.whole.value.width {
            return Ok(());
        }
        // SAFETY: the kernel planned the branch's part inside the whole.
        unsafe { copy(pass, (self.part.value, 0), (self.whole.value, self.column), false) }
    }

    unsafe fn backward(&self, pass: &Pass, _: Gradient) -> Result<()> {
        let Some((whole, part)) = self.whole.gradient.zip(self.part.gradient) else { return Ok(()) };
        // SAFETY: as in the forward pass.
        unsafe { copy(pass, (whole, self.column), (part, 0), true) }
    }
}

struct Join {
    input: Tensor,
    /// Each branch's output, after its column in the joined row.
    ends: Vec<(usize, Tensor)>,
    joined: Tensor,
}

impl Stage for Join {
    unsafe fn forward(&self, pass: &Pass) -> Result<()> {
        let joined = self.joined.value;
        // SAFETY: the joined row is the branches' outputs, side by side.
        self.ends.iter().try_for_each(|&(at, end)| unsafe { copy(pass, (joined, at), (end.value, 0), false) })
    }

    unsafe fn backward(&self, pass: &Pass, _: Gradient) -> Result<()> {
        for &(column, end) in &self.ends {
            if let Some((part, joined)) = end.gradient.zip(self.joined.gradient) {
                // SAFETY: as in the forward pass.
                unsafe { copy(pass, (part, 0), (joined, column), false)? };
            }
        }
        // The branches add to it.
        self.input.gradient.map_or(Ok(()), |dx| pass.workspace.clear(pass.range(dx)))
    }
}

//! The layers that go element by element. Each turns its gradient in place, and keeps its output apart unless
//! the product before it applies it.

use fedkern::Model;
use fedkern::backend::LayerInfo;

use super::plan::{Fused, Planner, Tensor};
use super::{Gradient, Pass, Region, Stage};
use crate::Result;
use crate::gpu::{Argument, Buffer, Pointer, arguments};

/// Gives the input's value, and the output.
fn advance(planner: &mut Planner) -> Result<(Region, Tensor)> {
    let x = planner.current.value;
    planner.current.value = planner.region(x.width)?;
    Ok((x, planner.current))
}

/// An activation function, as `nonlinear.ptx` numbers them.
#[derive(Clone, Copy)]
pub(super) enum Function {
    Relu,
    LeakyRelu,
    Tanh,
    Sigmoid,
}

pub(super) struct Activation {
    x: Region,
    y: Tensor,
    function: Function,
    slope: f32,
    fused: Fused,
}

impl Activation {
    pub fn plan(planner: &mut Planner, function: Function, slope: f32, fused: Fused) -> Result<()> {
        let (x, y) =
            if fused.with_previous { (planner.current.value, planner.current) } else { advance(planner)? };
        planner.push(Self { x, y, function, slope, fused })
    }
}

impl Stage for Activation {
    unsafe fn forward(&self, pass: &Pass) -> Result<()> {
        if self.fused.with_previous {
            return Ok(());
        }
        let arguments =
            arguments![pass.at(self.y.value), pass.at(self.x), self.function as usize, self.slope];
        // SAFETY: both regions have that width.
        unsafe { pass.for_each("activate", self.x.width, arguments) }
    }

    unsafe fn backward(&self, pass: &Pass, _: Gradient) -> Result<()> {
        let Some(dy) = self.y.gradient.filter(|_| !self.fused.with_next) else { return Ok(()) };
        let arguments = arguments![pass.at(dy), pass.at(self.y.value), self.function as usize, self.slope];
        // SAFETY: both regions have that width.
        unsafe { pass.for_each("activate_backward", dy.width, arguments) }
    }
}

pub(super) struct Dropout {
    x: Region,
    y: Tensor,
    index: usize,
    chance: f32,
}

impl Dropout {
    pub fn plan(planner: &mut Planner, layer: &LayerInfo, chance: f32) -> Result<()> {
        planner.has_dropout = true;
        let (x, y) = advance(planner)?;
        planner.push(Self { x, y, index: layer.index, chance })
    }

    fn arguments(&self, pass: &Pass, to: Region, from: Region) -> [Argument; 7] {
        let Self { index, chance, .. } = *self;
        *arguments![pass.at(to), pass.at(from), pass.dropout, to.width, pass.rows, index, chance]
    }
}

impl Stage for Dropout {
    unsafe fn forward(&self, pass: &Pass) -> Result<()> {
        let Self { x, y, .. } = *self;
        // SAFETY: both regions have one width, and a sound pass has a key for each client or none.
        unsafe {
            match pass.dropout {
                Some(_) => pass.for_each("dropout", x.width, &self.arguments(pass, y.value, x)),
                None => super::parallel::copy(pass, (y.value, 0), (x, 0), false),
            }
        }
    }

    unsafe fn backward(&self, pass: &Pass, _: Gradient) -> Result<()> {
        let Some(dy) = pass.dropout.and(self.y.gradient) else { return Ok(()) };
        // SAFETY: as in the forward pass.
        unsafe { pass.for_each("dropout", dy.width, &self.arguments(pass, dy, dy)) }
    }
}

/// The input's scaling, in place.
pub(super) struct Scaling {
    x: Tensor,
    means: Buffer<f32>,
    deviations: Buffer<f32>,
    count: usize,
}

impl Scaling {
    pub fn plan(planner: &mut Planner, model: &Model) -> Result<()> {
        let (means, deviations @ [_, ..]) = model.scaling() else { return Ok(()) };
        let count = means.len();
        let means = planner.gpu.upload("the input's scaling", means)?;
        let deviations = planner.gpu.upload("the input's scaling", deviations)?;
        planner.push(Self { x: planner.current, means, deviations, count })
    }

    fn arguments(&self, pass: &Pass, values: Region, means: Option<Pointer>) -> [Argument; 5] {
        *arguments![pass.at(values), means, &self.deviations, values.width / self.count, self.count]
    }
}

impl Stage for Scaling {
    unsafe fn forward(&self, pass: &Pass) -> Result<()> {
        let x = self.x.value;
        // SAFETY: the model was checked, so it has `count` means and as many deviations, and `count` divides the width.
        unsafe { pass.for_each("scale", x.width, &self.arguments(pass, x, Some(self.means.pointer()))) }
    }

    unsafe fn backward(&self, pass: &Pass, _: Gradient) -> Result<()> {
        let Some(dx) = self.x.gradient else { return Ok(()) };
        // SAFETY: as in the forward pass.
        unsafe { pass.for_each("scale", dx.width, &self.arguments(pass, dx, None)) }
    }
}

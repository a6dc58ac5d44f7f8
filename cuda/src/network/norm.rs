//! Group normalisation.

use fedkern::backend::LayerInfo;

use super::plan::{Planner, Tensor};
use super::product::{Axis, Layout, Matrix, Product};
use super::{Gradient, Pass, Region, Stage};
use crate::Result;
use crate::gpu::{Argument, arguments};
use crate::sum::Sum;

pub(super) struct GroupNorm {
    layer: LayerInfo,
    x: Tensor,
    y: Tensor,
    /// The normalised input, and for the input's gradient its products with another.
    normal: Region,
    terms: Option<Region>,
    /// One value for each group. The backward pass uses `means` again.
    means: Region,
    variances: Region,
    slopes: Region,
    partials: Region,
    mean: Sum,
    /// Each channel is a product's group of its own.
    channels: Layout,
    /// Either axis of a channel's one scale.
    single: Axis,
}

impl GroupNorm {
    pub fn plan(planner: &mut Planner, layer: &LayerInfo, groups: usize) -> Result<()> {
        let (x, y) = planner.advance(layer)?;
        let width = layer.input.len();
        let channels = layer.input.dims()[0];
        let mean = Sum::mean(width / groups);
        let stage = Self {
            layer: layer.clone(),
            x,
            y,
            normal: planner.region(width)?,
            terms: planner.gradient(width, layer.input_flows)?,
            means: planner.region(groups)?,
            variances: planner.region(groups)?,
            slopes: planner.region(groups)?,
            partials: planner.region(groups * mean.partials_len())?,
            mean,
            channels: Layout::planes(planner, channels, 1, width / channels)?,
            single: Axis::new(planner, &[])?,
        };
        planner.push(stage)
    }

    /// # Safety
    /// As for a [`Stage`]. `to` has a column for each group, and `values` one for each element.
    unsafe fn average(&self, pass: &Pass, to: Region, values: Region, squares: bool) -> Result<()> {
        let pointers = [to, values, self.partials].map(|region| pass.at(region));
        // SAFETY: the caller's promise, and the partials were planned for a sum in each group.
        unsafe {
            Sum { squares, ..self.mean }.launch(&pass.network.gpu, pass.all_rows() * to.width, pointers)
        }
    }

    /// Ends a kernel's arguments with those by which it finds each element's scale and shift.
    fn with_parameters(&self, pass: &Pass, arguments: &[Argument]) -> Vec<Argument> {
        let (first, stride) = pass.parameters(&self.layer);
        let channels = self.layer.input.dims()[0];
        let batch = pass.rows * self.normal.width;
        [arguments, arguments![first, self.channels.positions, channels, batch, stride]].concat()
    }
}

impl Stage for GroupNorm {
    unsafe fn forward(&self, pass: &Pass) -> Result<()> {
        let regions = [self.x.value, self.y.value, self.normal, self.means, self.variances];
        let [x, y, normal, means, variances] = regions.map(|region| pass.at(region));
        let arguments = self.with_parameters(pass, arguments![y, normal, variances, self.mean.width]);
        // SAFETY: the plan. The means and variances have a column for each group, and the rest one for each element.
        unsafe {
            self.average(pass, self.means, self.x.value, false)?;
            pass.for_each("centre", self.normal.width, arguments![normal, x, means, self.mean.width])?;
            self.average(pass, self.variances, self.normal, true)?;
            pass.for_each("normalize", self.normal.width, &arguments)
        }
    }

    unsafe fn backward(&self, pass: &Pass, gradient: Gradient) -> Result<()> {
        let Some(dy) = self.y.gradient else { return Ok(()) };
        if let Some((dx, terms)) = self.x.gradient.zip(self.terms) {
            let at = |region| Argument::from(pass.at(region));
            let first = self.with_parameters(pass, &[dx, terms, dy, self.normal].map(at));
            let last = [dx, self.normal, self.means, self.slopes, self.variances].map(at);
            // SAFETY: as in the forward pass. The slopes too have a column for each group.
            unsafe {
                pass.for_each("norm_terms", dx.width, &first)?;
                self.average(pass, self.means, dx, false)?;
                self.average(pass, self.slopes, terms, false)?;
                pass.for_each("norm_backward", dx.width, &[&last[..], arguments![self.mean.width]].concat())?;
            }
        }
        let Some(gradient) = gradient.of(&self.layer) else { return Ok(()) };
        // The scales are its weights, and the shifts its biases.
        let channels = self.layer.input.dims()[0];
        let out = Matrix::new((gradient.pointer(), pass.network.trained_len), 1, [&self.single; 2]);
        let a = self.channels.matrix(pass, dy).transposed();
        let product = Product { groups: channels, out, a, b: self.channels.matrix(pass, self.normal) };
        // SAFETY: the layout was planned for these regions, and the layer has two parameters for each channel.
        unsafe { product.over_samples(pass, self.channels.positions, Some(channels), gradient) }
    }
}

//! Convolutions as three products. A linear layer is the convolution of images of one position.

use fedkern::backend::{LayerInfo, Window};

use super::plan::{Fused, Planner, Tensor, offsets};
use super::product::{Axis, Ending, Layout, Matrix, Product};
use super::{Gradient, Pass, Region, Stage};
use crate::Result;
use crate::gpu::{Buffer, Pointer, arguments};

pub(super) struct Conv {
    layer: LayerInfo,
    groups: usize,
    x: Tensor,
    y: Tensor,
    /// The input, with its padding.
    padded: Spread,
    /// Over that, a column for each term of a sum: an input channel and a tap.
    patches: Layout,
    outputs: Layout,
    /// A group's weights, by term and by filter.
    weights: [Axis; 2],
    /// A group's biases, repeated for each row of the outputs.
    biases: Option<[Axis; 2]>,
    input_gradient: Option<InputGradient>,
    relus: Fused,
}

/// Each element gathers one chain, over the taps and within a tap over the filters. That is a convolution too: of
/// the output's gradient, with zeros between its strides and around it, and with the kernel reversed.
struct InputGradient {
    dx: Region,
    spread: Spread,
    patches: Layout,
    inputs: Layout,
    weights: [Axis; 2],
}

/// The sizes of one group. Each pair is `[down, across]`.
struct Geometry {
    groups: usize,
    channels: usize,
    filters: usize,
    input: [usize; 2],
    output: [usize; 2],
    kernel: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
}

impl Geometry {
    fn new(layer: &LayerInfo, window: Option<Window>, groups: usize) -> Self {
        let or_one = |pair: &dyn Fn(Window) -> [usize; 2]| window.map_or([1; 2], pair);
        Self {
            groups,
            channels: layer.input.dims()[0] / groups,
            filters: layer.output.dims()[0] / groups,
            input: or_one(&|window| window.extent(&layer.input)),
            output: or_one(&|window| window.extent(&layer.output)),
            kernel: or_one(&|window| window.kernel),
            stride: or_one(&|window| window.stride),
            padding: window.map_or([0; 2], |window| window.padding),
        }
    }

    fn terms(&self) -> usize {
        self.channels * area(self.kernel)
    }
}

fn area([height, width]: [usize; 2]) -> usize {
    height * width
}

impl Conv {
    pub fn plan(
        planner: &mut Planner,
        layer: &LayerInfo,
        window: Option<Window>,
        groups: usize,
        relus: Fused,
    ) -> Result<()> {
        let (x, y) = planner.advance(layer)?;
        let sizes = Geometry::new(layer, window, groups);
        let Geometry { channels, filters, input, output, kernel, stride, padding, .. } = sizes;
        let extent = [0, 1].map(|axis| input[axis] + 2 * padding[axis]);
        let source = |axis: usize, at: usize| at.checked_sub(padding[axis]);
        let padded = Spread::new(planner, x.value, input, extent, source)?;
        let samples = (planner.task.rows, padded.to.width);
        let patches = Layout {
            positions: area(output),
            group_stride: channels * area(extent),
            rows: Axis::new(planner, &[samples, (output[0], stride[0] * extent[1]), (output[1], stride[1])])?,
            cols: Axis::new(planner, &[(channels, area(extent)), (kernel[0], extent[1]), (kernel[1], 1)])?,
        };

        let has_biases = layer.parameters.len() > groups * filters * sizes.terms();
        let biases = has_biases
            .then(|| Axis::pair(planner, &[(planner.task.rows * area(output), 0)], &[(filters, 1)]))
            .transpose()?;
        let gradients = x.gradient.zip(y.gradient);
        let input_gradient =
            gradients.map(|(dx, dy)| InputGradient::new(planner, &sizes, dx, dy)).transpose()?;
        planner.push(Self {
            layer: layer.clone(),
            groups,
            x,
            y,
            padded,
            patches,
            outputs: Layout::planes(planner, groups, filters, area(output))?,
            weights: Axis::pair(planner, &[(sizes.terms(), 1)], &[(filters, sizes.terms())])?,
            biases,
            input_gradient,
            relus,
        })
    }

    /// The weights of one group.
    fn group_len(&self) -> usize {
        self.weights[0].len * self.weights[1].len
    }

    fn weights(&self, parameters: (Pointer, usize)) -> Matrix<'_> {
        Matrix::new(parameters, self.group_len(), self.weights.each_ref())
    }

    /// Where the biases start among the layer's parameters.
    fn first_bias(&self) -> usize {
        self.groups * self.group_len()
    }
}

impl InputGradient {
    fn new(planner: &mut Planner, sizes: &Geometry, dx: Region, dy: Region) -> Result<Self> {
        let &Geometry { groups, channels, filters, input, output, kernel, stride, padding } = sizes;
        let extent = [0, 1].map(|axis| input[axis] + kernel[axis] - 1);
        let spread = Spread::new(planner, dy, output, extent, |axis, at| {
            let unpadded = (at + padding[axis]).checked_sub(kernel[axis] - 1)?;
            unpadded.is_multiple_of(stride[axis]).then_some(unpadded / stride[axis])
        })?;
        let taps = offsets(&[(kernel[0], extent[1]), (kernel[1], 1)]).into_iter().rev();
        let terms = taps.flat_map(|tap| (0..filters).map(move |filter| tap + filter * area(extent)));
        let samples = (planner.task.rows, spread.to.width);
        let patches = Layout {
            positions: area(input),
            group_stride: filters * area(extent),
            rows: Axis::new(planner, &[samples, (input[0], extent[1]), (input[1], 1)])?,
            cols: Axis::of(planner, terms.collect())?,
        };
        let by_term = [(area(kernel), 1), (filters, sizes.terms())];
        let weights = Axis::pair(planner, &by_term, &[(channels, area(kernel))])?;
        let inputs = Layout::planes(planner, groups, channels, area(input))?;
        Ok(Self { dx, spread, patches, inputs, weights })
    }
}

impl Stage for Conv {
    unsafe fn forward(&self, pass: &Pass) -> Result<()> {
        let (first, stride) = pass.parameters(&self.layer);
        let out = self.outputs.matrix(pass, self.y.value);
        let a = self.patches.matrix(pass, self.padded.to);
        let product = Product { groups: self.groups, out, a, b: self.weights((first, stride)) };
        let biases = (first.at(self.first_bias()), stride);
        let start = self.biases.as_ref().map(|axes| Matrix::new(biases, axes[1].len, axes.each_ref()));
        let ending = if self.relus.with_next { Ending::Rectify } else { Ending::Keep };
        // SAFETY: the plan. Every window lies inside the padded input, and the parameters are the layer's own.
        unsafe {
            self.padded.launch(pass)?;
            product.for_samples(pass, self.outputs.positions, start, ending)
        }
    }

    unsafe fn backward(&self, pass: &Pass, gradient: Gradient) -> Result<()> {
        let Self { groups, x, relus, .. } = *self;
        let Some(dy) = self.y.gradient else { return Ok(()) };
        let (first, stride) = pass.parameters(&self.layer);
        if let Some(InputGradient { dx, spread, patches, inputs, weights }) = &self.input_gradient {
            let b = Matrix::new((first, stride), self.group_len(), weights.each_ref());
            let product =
                Product { groups, out: inputs.matrix(pass, *dx), a: patches.matrix(pass, spread.to), b };
            let ending = if relus.with_previous { Ending::Gate(pass.at(x.value)) } else { Ending::Keep };
            // SAFETY: the plan. Every window lies inside the spread gradient, and `x` lies as `dx` does.
            unsafe {
                spread.launch(pass)?;
                product.for_samples(pass, inputs.positions, None, ending)?;
            }
        }
        // This comes last, because it may move the weights.
        let Some(gradient) = gradient.of(&self.layer) else { return Ok(()) };
        let out = self.weights((gradient.pointer(), stride)).transposed();
        let a = self.outputs.matrix(pass, dy).transposed();
        let product = Product { groups, out, a, b: self.patches.matrix(pass, self.padded.to) };
        let biases = self.biases.is_some().then(|| self.first_bias());
        // SAFETY: these are the forward pass's matrices, as `dy` lies as `y` does and the gradient as the weights do.
        unsafe { product.over_samples(pass, self.outputs.positions, biases, gradient) }
    }
}

/// Images laid out again with zeros among them, so that a product needs no test for an edge.
struct Spread {
    from: Region,
    to: Region,
    /// Absent if they are fine where they are.
    picks: Option<Buffer<u32>>,
}

impl Spread {
    /// `source` gives the old place along an axis for each new one. Where it has none, or is past the end, is a zero.
    fn new(
        planner: &mut Planner,
        from: Region,
        old: [usize; 2],
        new: [usize; 2],
        source: impl Fn(usize, usize) -> Option<usize>,
    ) -> Result<Self> {
        if old == new && (0..2).all(|axis| (0..new[axis]).all(|at| source(axis, at) == Some(at))) {
            return Ok(Self { from, to: from, picks: None });
        }
        let to = planner.region((from.width / area(old)).saturating_mul(area(new)))?;
        let source = |axis: usize, at| source(axis, at).filter(|&at| at < old[axis]);
        let pick = |at: usize| {
            let row = source(0, at / new[1] % new[0])?;
            let col = source(1, at % new[1])?;
            Some((at / area(new) * old[0] + row) * old[1] + col)
        };
        let picks = planner.table((0..to.width).map(|at| pick(at).unwrap_or(u32::MAX as usize)))?;
        Ok(Self { from, to, picks: Some(picks) })
    }

    /// # Safety
    /// As for a [`Stage`].
    unsafe fn launch(&self, pass: &Pass) -> Result<()> {
        let Self { from, to, picks: Some(ref picks) } = *self else { return Ok(()) };
        let arguments = arguments![pass.at(to), to.width, pass.at(from), from.width, picks];
        // SAFETY: there is a pick for each column of `to`, which is a column of `from` or stands for a zero.
        unsafe { pass.for_each("gather_columns", to.width, arguments) }
    }
}

//! Which input each tap of a window reads.

use fedkern::backend::{LayerInfo, Window};

/// A window along one axis.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub inputs: usize,
    pub outputs: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding at the start, and at the end.
    pub before: usize,
    pub after: usize,
}

impl Span {
    /// One window over all of that many inputs.
    pub const fn whole(inputs: usize) -> Self {
        Self { inputs, outputs: 1, taps: inputs, stride: 1, dilation: 1, before: 0, after: 0 }
    }

    /// Each of that many outputs is its own input.
    pub const fn pointwise(len: usize) -> Self {
        Self { outputs: len, taps: 1, ..Self::whole(len) }
    }

    pub fn padded(&self) -> usize {
        self.before + self.inputs + self.after
    }

    /// There is none in the padding.
    fn input_of(&self, output: usize, tap: usize) -> Option<usize> {
        let input = (output * self.stride + tap * self.dilation).checked_sub(self.before)?;
        (input < self.inputs).then_some(input)
    }

    /// The output whose tap reads that input, if the strides allow one. It may lie past either end.
    pub fn virtual_output(&self, input: usize, tap: usize) -> Option<isize> {
        let start = (input + self.before) as isize - (tap * self.dilation) as isize;
        (start % self.stride as isize == 0).then_some(start / self.stride as isize)
    }

    /// The same, if it exists.
    pub fn output_of(&self, input: usize, tap: usize) -> Option<usize> {
        let output = usize::try_from(self.virtual_output(input, tap)?).ok()?;
        (output < self.outputs).then_some(output)
    }
}

/// A window over a plane, which is one channel of a sample. Inputs, outputs and taps are numbered row by row.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub down: Span,
    pub across: Span,
}

impl Geometry {
    pub fn new(layer: &LayerInfo, window: Window) -> Self {
        let span = |axis: usize| Span {
            inputs: window.extent(&layer.input)[axis],
            outputs: window.extent(&layer.output)[axis],
            taps: window.kernel[axis],
            stride: window.stride[axis],
            dilation: window.dilation[axis],
            before: window.padding[axis],
            after: window.padding_after[axis],
        };
        Self { down: span(0), across: span(1) }
    }

    /// A plane of one row.
    pub const fn line(across: Span) -> Self {
        Self { down: Span::whole(1), across }
    }

    pub fn inputs(&self) -> usize {
        self.down.inputs * self.across.inputs
    }

    pub fn outputs(&self) -> usize {
        self.down.outputs * self.across.outputs
    }

    pub fn taps(&self) -> usize {
        self.down.taps * self.across.taps
    }

    pub fn input_of(&self, output: usize, tap: usize) -> Option<usize> {
        let Self { down, across } = self;
        let row = down.input_of(output / across.outputs, tap / across.taps)?;
        let col = across.input_of(output % across.outputs, tap % across.taps)?;
        Some(row * across.inputs + col)
    }

    pub fn output_of(&self, input: usize, tap: usize) -> Option<usize> {
        let Self { down, across } = self;
        let row = down.output_of(input / across.inputs, tap / across.taps)?;
        let col = across.output_of(input % across.inputs, tap % across.taps)?;
        Some(row * across.outputs + col)
    }
}

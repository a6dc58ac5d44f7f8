//! Which input each tap of each output reads.

use core::ops::Range;

use super::Conv;
use crate::layer::Context;

/// A convolution on a given input. A 1-D one has a height of 1.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    pub groups: usize,
    /// The input channels of one group.
    pub channels: usize,
    /// The output channels of one group.
    pub filters: usize,
    pub down: Axis,
    pub across: Axis,
}

/// Tap `t` of output `o` reads the input at `o·stride + t·dilation − padding`, if there is one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub inputs: usize,
    pub outputs: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The zeros before the input. Those after it follow from the number of outputs.
    pub padding: usize,
}

impl Geometry {
    #[inline(never)]
    pub fn new(conv: &Conv, cx: &Context) -> Self {
        let window = &conv.window;
        let axis = |axis: usize| Axis {
            inputs: window.extent(cx.input)[axis],
            outputs: window.extent(cx.output)[axis],
            taps: window.kernel[axis],
            stride: window.stride[axis],
            dilation: window.dilation[axis],
            padding: window.padding[axis],
        };
        Self {
            groups: conv.groups,
            channels: cx.input.dim(0) / conv.groups,
            filters: conv.out / conv.groups,
            down: axis(0),
            across: axis(1),
        }
    }

    /// Whether there are several filters, and each reads just the channel of its own number.
    #[cfg(vectors)]
    pub fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.channels == 1 && self.filters == 1
    }

    /// The elements in one channel of the input.
    pub fn pixels(&self) -> usize {
        self.down.inputs * self.across.inputs
    }

    /// The elements in one channel of the output.
    pub fn positions(&self) -> usize {
        self.down.outputs * self.across.outputs
    }

    pub fn taps(&self) -> usize {
        self.down.taps * self.across.taps
    }

    /// The weights of one filter: a kernel for each channel of its group.
    pub fn filter_len(&self) -> usize {
        self.channels * self.taps()
    }

    /// The weights of all filters. The bias follows them.
    pub fn weights_len(&self) -> usize {
        self.groups * self.filters * self.filter_len()
    }
}

impl Axis {
    /// The input that a tap reads, which must not be padding.
    #[inline(always)]
    pub fn input(&self, output: usize, tap: usize) -> usize {
        output * self.stride + tap * self.dilation - self.padding
    }

    /// The taps of an output that read the input, and not the padding.
    pub fn taps_inside(&self, output: usize) -> Range<usize> {
        self.inside(output * self.stride, self.dilation, self.taps)
    }

    /// Whether some output reads nothing but padding.
    pub fn has_blind_output(&self) -> bool {
        (0..self.outputs).any(|output| self.taps_inside(output).is_empty())
    }

    /// The outputs whose `tap` reads the input, and not the padding.
    pub fn outputs_inside(&self, tap: usize) -> Range<usize> {
        self.inside(tap * self.dilation, self.stride, self.outputs)
    }

    /// Those `i` below `count` for which `start + i·step` lies in the input, counted from the start of the padding.
    fn inside(&self, start: usize, step: usize, count: usize) -> Range<usize> {
        let first = self.padding.saturating_sub(start).div_ceil(step);
        let end = (self.padding + self.inputs).saturating_sub(start).div_ceil(step).min(count);
        first.min(end)..end
    }
}

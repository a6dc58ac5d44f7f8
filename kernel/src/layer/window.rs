//! The geometry that convolutions and pools share. A 1-D layer is a 2-D one of height 1.

use crate::error::check;
use crate::{MAX_LEN, Misfit, Shape};

/// What one output of a convolution or a pool sees. Each pair is `[down, across]`; in 1-D the height is 1.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Window {
    pub(crate) planar: bool,
    /// Whether the padding is yet to follow from the input. No planned window has this set.
    pub(crate) pads_same: bool,
    /// Whether an average counts the padding among its terms.
    pub count_padding: bool,
    /// Its taps.
    pub kernel: [usize; 2],
    /// How far it moves from one output to the next.
    pub stride: [usize; 2],
    /// How far apart its taps are.
    pub dilation: [usize; 2],
    /// The padding before the input: at the top and on the left.
    pub padding: [usize; 2],
    /// The padding after the input: at the bottom and on the right.
    pub padding_after: [usize; 2],
}

impl Window {
    pub(crate) const fn line(kernel: usize) -> Self {
        Self { planar: false, ..Self::plane([1, kernel]) }
    }

    pub(crate) const fn plane(kernel: [usize; 2]) -> Self {
        Self {
            planar: true,
            pads_same: false,
            count_padding: true,
            kernel,
            stride: [1; 2],
            dilation: [1; 2],
            padding: [0; 2],
            padding_after: [0; 2],
        }
    }

    /// `value` on each real axis, and `neutral` on the one that a 1-D layer lacks.
    pub(crate) const fn on_each_axis(&self, value: usize, neutral: usize) -> [usize; 2] {
        [if self.planar { value } else { neutral }, value]
    }

    pub(crate) const fn pad(&mut self, before: [usize; 2], after: [usize; 2]) {
        self.pads_same = false;
        self.padding = before;
        self.padding_after = after;
    }

    pub(crate) const fn taps(&self) -> usize {
        self.kernel[0].saturating_mul(self.kernel[1])
    }

    /// Whether any side has padding.
    pub const fn is_padded(&self) -> bool {
        !matches!([self.padding, self.padding_after], [[0, 0], [0, 0]])
    }

    /// Whether it has no dilation, and the same padding at both ends of each axis.
    pub(crate) fn is_even(&self) -> bool {
        self.dilation == [1; 2] && self.padding == self.padding_after
    }

    /// The height and width of each channel of a sample.
    pub const fn extent(&self, sample: &Shape) -> [usize; 2] {
        if self.planar { [sample.dim(1), sample.dim(2)] } else { [1, sample.dim(1)] }
    }

    /// Works out "same" padding, and drops settings that have no effect, so that equal windows have equal bytes.
    pub(crate) const fn fit(&mut self, input: &Shape) {
        let mut axis = 0;
        while axis < 2 {
            if self.kernel[axis] == 1 && self.dilation[axis] > 1 {
                self.dilation[axis] = 1;
            }
            // A stride of 0 is refused later.
            if self.pads_same && self.stride[axis] > 0 {
                let from_last_window = (self.extent(input)[axis] - 1) % self.stride[axis] + 1;
                let total = self.reach(axis).saturating_sub(from_last_window);
                self.padding[axis] = total / 2;
                self.padding_after[axis] = total - total / 2;
            }
            axis += 1;
        }
        self.pads_same = false;
        self.count_padding |= !self.is_padded();
    }

    pub(crate) const fn output(&self, input: &Shape, channels: usize) -> Result<Shape, Misfit> {
        match (self.planar, input.rank()) {
            (true, 3) => {
                Ok(Shape::new([channels, check!(self.outputs(input, 0)), check!(self.outputs(input, 1))]))
            }
            (false, 2) => Ok(Shape::new([channels, check!(self.outputs(input, 1))])),
            (true, _) => Err(Misfit::Rule("it takes [channels, height, width]")),
            (false, _) => Err(Misfit::Rule("it takes [channels, length]")),
        }
    }

    /// The inputs from the first tap to the last.
    const fn reach(&self, axis: usize) -> usize {
        self.kernel[axis].saturating_sub(1).saturating_mul(self.dilation[axis]).saturating_add(1)
    }

    const fn outputs(&self, input: &Shape, axis: usize) -> Result<usize, Misfit> {
        let stride = self.stride[axis];
        let reach = self.reach(axis);
        let padding = self.padding[axis].saturating_add(self.padding_after[axis]);
        let padded = self.extent(input)[axis].saturating_add(padding);
        if self.kernel[axis] == 0 || stride == 0 {
            Err(Misfit::Rule("the kernel and the stride must be at least 1"))
        } else if self.dilation[axis] == 0 {
            Err(Misfit::Rule("the dilation must be at least 1"))
        } else if padded > MAX_LEN || stride > MAX_LEN {
            Err(Misfit::TooLarge)
        } else if self.kernel[axis] > padded {
            Err(Misfit::Window { kernel: self.kernel[axis], padded })
        } else if reach > padded {
            Err(Misfit::Dilation { reach, padded })
        } else {
            Ok((padded - reach) / stride + 1)
        }
    }
}

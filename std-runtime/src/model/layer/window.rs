//! What convolutions and pools have in common, in one form for both ranks.

use super::LayerKind::{self, *};

/// Padding that one number for each axis cannot say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// TensorFlow's rule: `n` inputs give `⌈n / stride⌉` outputs, and an odd zero goes at the end.
    Same,
    /// `[before, after]`, of a 1-D layer.
    Ends([usize; 2]),
    /// `[[top, bottom], [left, right]]`, of a 2-D layer.
    Sides([[usize; 2]; 2]),
}

/// A convolution's or a pool's window. Each list has a number for each of the layer's axes.
#[derive(Clone, Copy)]
pub(crate) struct Window<'a> {
    pub kernel: &'a [usize],
    pub stride: &'a [usize],
    /// A pool has none.
    pub dilation: &'a [usize],
    pub padding: &'a [usize],
    pub other_padding: Option<Padding>,
}

impl LayerKind {
    pub(crate) fn window(&self) -> Option<Window<'_>> {
        use std::slice::from_ref;

        let dilation: &[usize] = match self {
            Conv1d { dilation, .. } => from_ref(dilation),
            Conv2d { dilation, .. } => dilation,
            _ => &[],
        };
        match self {
            Conv1d { kernel, stride, padding, other_padding, .. }
            | MaxPool1d { kernel, stride, padding, other_padding }
            | AvgPool1d { kernel, stride, padding, other_padding, .. } => Some(Window {
                kernel: from_ref(kernel),
                stride: from_ref(stride),
                dilation,
                padding: from_ref(padding),
                other_padding: *other_padding,
            }),
            Conv2d { kernel, stride, padding, other_padding, .. }
            | MaxPool2d { kernel, stride, padding, other_padding }
            | AvgPool2d { kernel, stride, padding, other_padding, .. } => {
                Some(Window { kernel, stride, dilation, padding, other_padding: *other_padding })
            }
            _ => None,
        }
    }

    pub(super) fn has_window_over(&self, axes: usize) -> bool {
        self.window().is_some_and(|window| window.kernel.len() == axes)
    }
}

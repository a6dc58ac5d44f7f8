//! Moves a sample's channels from its last axis to its first, or back.

use super::{Compute, Context, Footprint};
use crate::math::matrix::{Matrix, MatrixMut};
use crate::math::product::copy;
use crate::{Shape, Simd};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Transpose {
    ChannelsFirst,
    ChannelsLast,
}

impl Transpose {
    pub const fn name(&self) -> &'static str {
        match self {
            Self::ChannelsFirst => "channels_first",
            Self::ChannelsLast => "channels_last",
        }
    }

    pub const fn footprint(&self, input: &Shape) -> Footprint {
        Footprint::without_parameters(match (self, input.dims()) {
            (Self::ChannelsFirst, &[height, width, channels]) => Shape::new([channels, height, width]),
            (Self::ChannelsLast, &[channels, height, width]) => Shape::new([height, width, channels]),
            (_, &[rows, cols]) => Shape::new([cols, rows]),
            _ => *input,
        })
    }

    /// One channel, or one pixel, lies the same in both orders.
    pub const fn moves_nothing(&self, input: &Shape) -> bool {
        matches!(self.size(input), [1, _] | [_, 1])
    }

    /// The input as the matrix that is transposed.
    const fn size(&self, input: &Shape) -> [usize; 2] {
        let rows = match self {
            Self::ChannelsFirst => input.len() / input.dim(input.rank() - 1),
            Self::ChannelsLast => input.dim(0),
        };
        [rows, input.len() / rows]
    }
}

impl Compute for Transpose {
    fn forward(&self, cx: &mut Context, _parameters: &[f32], x: Matrix, y: MatrixMut) {
        transpose_each(cx.simd, x, self.size(cx.input), y);
    }

    fn input_gradient(&self, cx: &mut Context, _parameters: &[f32], _x: Matrix, dy: Matrix, dx: MatrixMut) {
        let [rows, cols] = self.size(cx.input);
        transpose_each(cx.simd, dy, [cols, rows], dx);
    }
}

/// Each sample of `from` is a matrix of that size.
fn transpose_each(simd: Simd, from: Matrix, [rows, cols]: [usize; 2], mut to: MatrixMut) {
    for sample in 0..from.rows() {
        let transposed = Matrix::dense(from.row(sample), rows, cols).transposed();
        copy(simd, MatrixMut::dense(to.row_mut(sample), cols, rows), transposed);
    }
}

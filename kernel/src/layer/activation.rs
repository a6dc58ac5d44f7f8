//! Activations. A derivative is taken from the output where that can be done, so that the input need not be kept.

use crate::math::elementary::{sigmoid, sigmoid_slope, tanh, tanh_slope};
use crate::math::fpu::Arithmetic;
use crate::math::matrix::{Matrix, MatrixMut};
use crate::{Misfit, Simd};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activation {
    Relu,
    LeakyRelu { slope: f32 },
    Tanh,
    Sigmoid,
    Relu6,
    Silu,
    Hardswish,
}

const SIXTH: f32 = 1.0 / 6.0;
const THIRD: f32 = 1.0 / 3.0;

impl Activation {
    pub const fn name(&self) -> &'static str {
        match self {
            Self::Relu => "relu",
            Self::LeakyRelu { .. } => "leaky_relu",
            Self::Tanh => "tanh",
            Self::Sigmoid => "sigmoid",
            Self::Relu6 => "relu6",
            Self::Silu => "silu",
            Self::Hardswish => "hardswish",
        }
    }

    /// Whether two inputs can give one output, and differ in their derivatives.
    pub const fn backward_reads_input(&self) -> bool {
        cfg!(feature = "mobile-activations") && matches!(self, Self::Silu | Self::Hardswish)
    }

    pub const fn check(&self) -> Result<(), Misfit> {
        match *self {
            Self::LeakyRelu { slope } if !slope.is_finite() || slope < 0.0 => {
                Err(Misfit::Rule("the slope must be finite and not negative"))
            }
            _ => Ok(()),
        }
    }

    pub fn forward(self, simd: Simd, mut values: MatrixMut) {
        simd.vectorize(
            #[inline(always)]
            |fpu| match self {
                Self::Relu => values.map(|x| if x < 0.0 { 0.0 } else { x }),
                Self::LeakyRelu { slope } => values.map(|x| if x < 0.0 { slope * x } else { x }),
                Self::Tanh | Self::Sigmoid if !cfg!(feature = "sigmoid-tanh") => {}
                Self::Tanh => values.map(
                    #[inline(always)]
                    |x| tanh(fpu, x),
                ),
                Self::Sigmoid => values.map(
                    #[inline(always)]
                    |x| sigmoid(fpu, x),
                ),
                _ if !cfg!(feature = "mobile-activations") => {}
                Self::Relu6 => values.map(relu6),
                Self::Silu => values.map(
                    #[inline(always)]
                    |x| x * sigmoid(fpu, x),
                ),
                Self::Hardswish => values.map(|x| x * (relu6(x + 3.0) * SIXTH)),
            },
        );
    }

    /// Turns `dy` into `dx`. `kept` is `x` if [`Self::backward_reads_input`], and else `y`.
    pub fn backward(self, simd: Simd, kept: Matrix, mut gradient: MatrixMut) {
        simd.vectorize(
            #[inline(always)]
            |fpu| match self {
                Self::Relu => gradient.map_with(kept, |dy, y| if y <= 0.0 { 0.0 } else { dy }),
                Self::LeakyRelu { slope } => {
                    gradient.map_with(kept, |dy, y| if y <= 0.0 { slope * dy } else { dy })
                }
                Self::Tanh | Self::Sigmoid if !cfg!(feature = "sigmoid-tanh") => {}
                Self::Tanh => gradient.map_with(
                    kept,
                    #[inline(always)]
                    |dy, y| dy * tanh_slope(fpu, y),
                ),
                Self::Sigmoid => gradient.map_with(kept, |dy, y| dy * sigmoid_slope(y)),
                _ if !cfg!(feature = "mobile-activations") => {}
                Self::Relu6 => {
                    gradient.map_with(kept, |dy, y| if (y <= 0.0) | (y >= 6.0) { 0.0 } else { dy })
                }
                Self::Silu => gradient.map_with(
                    kept,
                    #[inline(always)]
                    |dy, x| {
                        let gate = sigmoid(fpu, x);
                        dy * (gate * fpu.fma(x, 1.0 - gate, 1.0))
                    },
                ),
                Self::Hardswish => gradient.map_with(
                    kept,
                    #[inline(always)]
                    |dy, x| {
                        let slope = if x >= 3.0 { 1.0 } else { fpu.fma(x, THIRD, 0.5) };
                        if x <= -3.0 { 0.0 } else { dy * slope }
                    },
                ),
            },
        );
    }
}

/// NaN passes through.
#[inline(always)]
fn relu6(x: f32) -> f32 {
    x.clamp(0.0, 6.0)
}

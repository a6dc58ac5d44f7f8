//! What the builder's operators take, and how each is checked and stored.

use fedkern::backend::int8::{self as stored, WEIGHTS_TAIL, Word};

use super::{Result, Value, check_count};

/// The real factor `multiplier · 2^(shift − 31)`. A negative shift is to the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rescale {
    pub multiplier: i32,
    pub shift: i32,
}

/// How an operator's results are stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Output {
    pub zero_point: i8,
    /// The lowest and the highest byte: the fused activation.
    pub clamp: [i8; 2],
}

/// The constants of a convolution or a dense layer. The weights' zero point is 0.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Filters<'a> {
    /// A convolution's `[filters, height, width, channels of a group]`, a depthwise one's `[1, height, width, filters]`,
    /// or a dense layer's `[outputs, inputs]`.
    pub shape: &'a [usize],
    pub weights: &'a [i8],
    /// One for each filter, or none.
    pub biases: &'a [i32],
    /// One for each filter, or one for all.
    pub rescales: &'a [Rescale],
}

/// How a kernel moves down and across.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// `[[top, bottom], [left, right]]`.
    pub padding: [[usize; 2]; 2],
}

/// One side of a sum or a product. The smaller side must have the last axes of the larger, and is repeated.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Operand<'a> {
    Value(Value),
    Constant { shape: &'a [usize], values: &'a [i8], zero_point: i8 },
}

/// One side of a sum.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Term<'a> {
    pub operand: Operand<'a>,
    /// Applied after a shift of 20 bits to the left.
    pub rescale: Rescale,
    pub is_subtracted: bool,
}

impl Rescale {
    pub(super) fn stored(self) -> Result<stored::Factor> {
        let Self { multiplier, shift } = self;
        if multiplier < 0 || !(-31..=30).contains(&shift) {
            return Err(format!(
                "its scales give the factor {multiplier}·2^({shift} − 31), which is out of range"
            ));
        }
        Ok(stored::Factor { multiplier: Word { bytes: multiplier.to_le_bytes() }, shift: shift as i8 })
    }

    /// The factor over `count`, cut off where TensorFlow Lite Micro's mean cuts it.
    pub(super) fn divided(self, count: usize) -> Result<Self> {
        self.stored()?;
        let gained = (count.ilog2() as i32).min(31 + self.shift);
        let multiplier = (i64::from(self.multiplier) << gained) / count as i64;
        Ok(Self { multiplier: multiplier as i32, shift: self.shift - gained })
    }
}

impl Term<'_> {
    pub(super) fn stored(self) -> Result<stored::Term> {
        Ok(stored::Term { factor: self.rescale.stored()?, sign: if self.is_subtracted { -1 } else { 1 } })
    }
}

impl Filters<'_> {
    /// The weights' shape, which must have that rank.
    pub(super) fn axes<const RANK: usize>(&self) -> Result<[usize; RANK]> {
        check_count("the weights", self.shape, self.weights.len())?;
        self.shape
            .try_into()
            .map_err(|_| format!("the weights' shape {:?} does not have {RANK} axes", self.shape))
    }

    /// The constants of `count` filters, as the kernel reads them.
    pub(super) fn stored(&self, count: usize) -> Result<Vec<u8>> {
        let biases = match self.biases.len() {
            0 => vec![0; count],
            len if len == count => self.biases.to_vec(),
            len => return Err(format!("{count} filters have {len} biases")),
        };
        let factors: Vec<stored::Factor> = match self.rescales {
            [shared] => vec![shared.stored()?; count],
            each if each.len() == count => {
                each.iter().map(|rescale| rescale.stored()).collect::<Result<_>>()?
            }
            each => return Err(format!("{count} filters have {} scales", each.len())),
        };
        let mut bytes: Vec<u8> = biases.into_iter().flat_map(i32::to_le_bytes).collect();
        bytes.extend(factors.iter().flat_map(|factor| factor.multiplier.bytes));
        bytes.extend(factors.iter().map(|factor| factor.shift as u8));
        bytes.extend(bytemuck::cast_slice::<i8, u8>(self.weights));
        bytes.extend([0; WEIGHTS_TAIL]);
        Ok(bytes)
    }
}

impl Window {
    /// Strides and dilations of 1, and no padding.
    pub const EVERY_POSITION: Self = Self { stride: [1; 2], dilation: [1; 2], padding: [[0; 2]; 2] };

    /// The window of a `kernel` over an image of that `size`, and the output's size.
    pub(super) fn over(self, size: [usize; 2], kernel: [usize; 2]) -> Result<(stored::Window, [usize; 2])> {
        let (down, height) = self.along(0, size[0], kernel[0])?;
        let (across, width) = self.along(1, size[1], kernel[1])?;
        Ok((stored::Window { down, across }, [height, width]))
    }

    fn along(self, axis: usize, len: usize, kernel: usize) -> Result<(stored::Slide, usize)> {
        let stride = self.stride[axis];
        let dilation = self.dilation[axis];
        let [before, after] = self.padding[axis];
        if [kernel, stride, dilation].contains(&0) {
            return Err(format!(
                "a kernel of {kernel}, a stride of {stride} and a dilation of {dilation} must be above 0"
            ));
        }
        let span = (kernel - 1).saturating_mul(dilation).saturating_add(1);
        let padded = len.saturating_add(before).saturating_add(after);
        let Some(travel) = padded.checked_sub(span) else {
            return Err(fedkern::Misfit::Window { kernel: span, padded }.to_string());
        };
        let [kernel, stride_word, dilation, padding] =
            [kernel, stride, dilation, before].map(Word::from_count);
        Ok((stored::Slide { kernel, stride: stride_word, dilation, padding }, travel / stride + 1))
    }
}

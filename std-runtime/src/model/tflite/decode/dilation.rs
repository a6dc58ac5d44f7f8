//! A dilated convolution, as the converter often leaves it.
//!
//! `SPACE_TO_BATCH_ND` pads its input and deals it into `dilation` interleaved parts. A plain convolution runs over
//! each, and `BATCH_TO_SPACE_ND` weaves them together again and crops the excess. In 1-D the convolution also has a
//! reshape on each side. All of that is one convolution, with the same sums.
//!
//! TensorFlow Lite Micro pads int8 parts with a byte that it never sets. Here the padding is zeros, as in LiteRT.

use super::operators::Convolution;
use super::{Decoder, Draft, Known, check_size, layout, only_output};
use crate::model::import::MAX_ELEMENTS;
use crate::model::tflite::file::Operator;
use crate::model::tflite::step::{Operation, Taken};

pub(super) const ONLY_USE: &str = "it is taken only around one convolution, as its dilation";

/// The operators after a `SPACE_TO_BATCH_ND`, by their numbers.
struct Chain {
    expand: Option<usize>,
    convolution: usize,
    squeeze: Option<usize>,
    weave: usize,
}

impl<'a> Decoder<'a> {
    /// Takes a `SPACE_TO_BATCH_ND`, and the operators up to its `BATCH_TO_SPACE_ND`.
    pub(super) fn dilated_convolution(&mut self, deal: &Operator) -> Taken<()> {
        let operators = &self.file.operators;
        let chain = self.chain(deal).ok_or(ONLY_USE)?;
        let weave = &operators[chain.weave];
        let (input, dims) = self.computed(deal, 0)?;
        self.check_batch(&dims)?;
        let blocks = self.integers(deal, 1)?;
        let fits = matches!(blocks.len(), 1 | 2)
            && dims.len() == blocks.len() + 2
            && blocks.iter().all(|block| (1..=MAX_ELEMENTS as i64).contains(block))
            && blocks == self.integers(weave, 1)?;
        let mut convolution = Convolution::read(self, &operators[chain.convolution])?;
        let is_plain = convolution.slides.iter().all(|slide| slide.stride == 1 && slide.dilation == 1);
        if !fits || !is_plain || convolution.is_padded_same {
            return Err(ONLY_USE.into());
        }

        let mut parts = dims.clone();
        let paddings = self.ends(deal, 2, blocks.len())?;
        for (axis, (&block, [before, after])) in blocks.iter().zip(&paddings).enumerate() {
            parts[0] = parts[0].saturating_mul(block as usize);
            parts[1 + axis] = (before + dims[1 + axis] + after) / block as usize;
        }
        check_size(&parts, 1)?;
        let idle_axis = self.idle_axis(&chain, &parts)?;
        let mut image = dims.clone();
        if let Some(axis) = idle_axis {
            image.insert(axis, 1);
        }

        let crops = self.ends(weave, 2, blocks.len())?;
        let slides = (1..).zip(&mut convolution.slides).filter(|&(axis, _)| Some(axis) != idle_axis);
        for (index, (_, slide)) in slides.enumerate() {
            slide.dilation = blocks[index] as usize;
            for end in 0..2 {
                slide.padding[end] = paddings[index][end].checked_sub(crops[index][end]).ok_or(ONLY_USE)?;
            }
        }

        let dealt = only_output(deal)?;
        let woven = only_output(weave)?;
        let input =
            self.push(chain.convolution, Draft::new(Operation::Reshape, input, image.clone()), dealt)?;
        let draft = convolution.over(input, &image)?;
        let mut output = draft.dims.clone();
        if let Some(axis) = idle_axis {
            output.remove(axis);
        }
        let convolved = self.push(chain.convolution, draft, only_output(&operators[chain.convolution])?)?;
        let last = self.push(chain.weave, Draft::new(Operation::Reshape, convolved, output), woven)?;
        self.tensors[woven] = Known::Computed(last);
        self.absorbed
            .extend([chain.convolution, chain.weave].into_iter().chain(chain.expand).chain(chain.squeeze));
        Ok(())
    }

    fn chain(&self, deal: &Operator) -> Option<Chain> {
        const RESHAPES: &[&str] = &["RESHAPE", "EXPAND_DIMS", "SQUEEZE"];
        let mut tensor = *deal.outputs.first()?;
        // Moves on to the tensor's only reader, if it has one of those names.
        let mut next = |names: &[&str]| {
            let [index] = self.readers[tensor][..] else { return None };
            let reader = &self.file.operators[index];
            if reader.input(0) != Some(tensor) || !names.contains(&reader.code.builtin) {
                return None;
            }
            tensor = *reader.outputs.first()?;
            Some(index)
        };
        Some(Chain {
            expand: next(RESHAPES),
            convolution: next(&["CONV_2D", "DEPTHWISE_CONV_2D"])?,
            squeeze: next(RESHAPES),
            weave: next(&["BATCH_TO_SPACE_ND"])?,
        })
    }

    /// The axis of length 1 that makes 1-D parts of that shape images. 2-D ones need none.
    fn idle_axis(&self, chain: &Chain, parts: &[usize]) -> Taken<Option<usize>> {
        match (parts, chain.expand, chain.squeeze) {
            ([_, _, _, _], None, None) => Ok(None),
            (&[count, steps, channels], Some(expand), Some(_)) => {
                match layout::reshaped(self, &self.file.operators[expand], parts)? {
                    image if image == [count, 1, steps, channels] => Ok(Some(1)),
                    image if image == [count, steps, 1, channels] => Ok(Some(2)),
                    _ => Err(ONLY_USE.into()),
                }
            }
            _ => Err(ONLY_USE.into()),
        }
    }
}

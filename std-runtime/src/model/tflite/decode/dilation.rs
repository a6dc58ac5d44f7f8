//! A dilated convolution, as the converter leaves it under a dynamic batch.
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

/// What happens along one axis of the input.
struct Dealt {
    dilation: usize,
    /// The zeros before and after the input that count for an output which is not cropped.
    padding: [usize; 2],
    /// The length of each part.
    part_len: usize,
}

impl Decoder<'_> {
    /// Takes a `SPACE_TO_BATCH_ND`, and the operators up to its `BATCH_TO_SPACE_ND`.
    pub(super) fn dilated_convolution(&mut self, deal: &Operator) -> Taken<()> {
        let operators = &self.file.operators;
        let chain = self.chain(deal).ok_or(ONLY_USE)?;
        let (input, dims) = self.computed(deal, 0)?;
        self.check_batch(&dims)?;
        let axes = self.dealt_axes(deal, &operators[chain.weave], &dims)?;
        let idle_axis = self.idle_axis(&chain, &dims, &axes)?;

        let mut convolution = Convolution::read(self, &operators[chain.convolution])?;
        if convolution.is_padded_same
            || convolution.slides.iter().any(|slide| slide.stride > 1 || slide.dilation > 1)
        {
            return Err(ONLY_USE.into());
        }
        let slides = (1..).zip(&mut convolution.slides).filter(|&(axis, _)| Some(axis) != idle_axis);
        for ((_, slide), dealt) in slides.zip(&axes) {
            slide.dilation = dealt.dilation;
            slide.padding = dealt.padding;
        }

        let mut image = dims;
        if let Some(axis) = idle_axis {
            image.insert(axis, 1);
        }
        let expanded = Draft::new(Operation::Reshape, input, image.clone());
        let expanded = self.push(chain.convolution, expanded, only_output(deal)?)?;

        let convolved = convolution.over(expanded, &image)?;
        let mut output = convolved.dims.clone();
        let convolved =
            self.push(chain.convolution, convolved, only_output(&operators[chain.convolution])?)?;

        if let Some(axis) = idle_axis {
            output.remove(axis);
        }
        let woven = only_output(&operators[chain.weave])?;
        let squeezed = self.push(chain.weave, Draft::new(Operation::Reshape, convolved, output), woven)?;
        self.tensors[woven] = Known::Computed(squeezed);
        self.absorbed.extend([chain.convolution, chain.weave]);
        self.absorbed.extend(chain.expand.into_iter().chain(chain.squeeze));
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

    /// One for each axis of `dims` between the batch and the channels.
    fn dealt_axes(&self, deal: &Operator, weave: &Operator, dims: &[usize]) -> Taken<Vec<Dealt>> {
        let blocks = self.integers(deal, 1)?;
        if dims.len() != blocks.len() + 2 || blocks != self.integers(weave, 1)? {
            return Err(ONLY_USE.into());
        }
        let paddings = self.ends(deal, 2, blocks.len())?;
        let crops = self.ends(weave, 2, blocks.len())?;
        let dealt = |axis: usize| {
            let dilation =
                usize::try_from(blocks[axis]).ok().filter(|block| (1..=MAX_ELEMENTS).contains(block))?;
            let [before, after] = paddings[axis];
            let padding = [before.checked_sub(crops[axis][0])?, after.checked_sub(crops[axis][1])?];
            Some(Dealt { dilation, padding, part_len: (before + dims[1 + axis] + after) / dilation })
        };
        (0..blocks.len()).map(dealt).collect::<Option<_>>().ok_or(ONLY_USE.into())
    }

    /// The axis of length 1 that makes images of 1-D parts. 2-D ones need none.
    fn idle_axis(&self, chain: &Chain, dims: &[usize], axes: &[Dealt]) -> Taken<Option<usize>> {
        match (axes, chain.expand, chain.squeeze) {
            ([_, _], None, None) => Ok(None),
            ([along], Some(expand), Some(_)) => {
                let parts @ [count, steps, channels] = [dims[0] * along.dilation, along.part_len, dims[2]];
                check_size(&parts, 1)?;
                match layout::reshaped(self, &self.file.operators[expand], &parts)? {
                    image if image == [count, 1, steps, channels] => Ok(Some(1)),
                    image if image == [count, steps, 1, channels] => Ok(Some(2)),
                    _ => Err(ONLY_USE.into()),
                }
            }
            _ => Err(ONLY_USE.into()),
        }
    }
}

//! Dropout on a SIMD host, where samples may have their channels last.
//!
//! The words belong to the elements in canonical order. So those of a block of channels and pixels are drawn in that
//! order, and then boiled down to one set of channels for each pixel: those that it drops.

use core::array::from_fn;
use core::hint::select_unpredictable;
use core::ops::Range;

use super::{Dropout, DropoutKey};
use crate::Simd;
use crate::layer::Context;
use crate::layer::bundle::{bundle, each_bundle};
use crate::layer::room::{PANEL, with_room};
use crate::math::blocks;
use crate::math::matrix::{Matrix, MatrixMut};
use crate::math::philox::philox_words;

/// Words come in fours, so a line of them may start and end with some that are not its own.
const SLACK: usize = 8;
/// The pixels whose sets are found together. The last group reads on past the end of its lines.
const GROUP: usize = 32;
/// A set of channels is the bits of one word.
const MOST_CHANNELS: usize = u32::BITS as usize;

pub(super) fn apply(
    layer: Dropout,
    cx: &mut Context,
    key: &DropoutKey,
    position: usize,
    mut values: MatrixMut,
) {
    let simd = cx.simd;
    // With the channels first, a sample is as good as one long channel.
    let all_channels = if cx.channels_last { cx.input.dim(0) } else { 1 };
    let all_pixels = values.cols() / all_channels;
    with_room(cx.scratch, &mut |room| {
        let (drawn, sets) = room[..2 * PANEL].split_at_mut(PANEL);
        for row in 0..values.rows() {
            let draw = |four: usize, words: &mut [f32]| {
                philox_words(
                    simd,
                    key.key,
                    key.counter(position, row, four),
                    bytemuck::cast_slice_mut(words),
                );
            };
            for channels in blocks(all_channels, MOST_CHANNELS) {
                for pixels in blocks(all_pixels, PANEL / channels.len() - SLACK - GROUP) {
                    let words = words_of(&channels, &pixels, all_pixels, &draw, drawn);
                    let block = &mut values.row_mut(row)[pixels.start * all_channels + channels.start..];
                    if all_channels == 1 {
                        mask_line(layer, simd, words.row(0), &mut block[..pixels.len()]);
                    } else {
                        let sets = dropped_sets(layer, simd, words, bytemuck::cast_slice_mut(sets));
                        let block = MatrixMut::new(block, [pixels.len(), channels.len()], [all_channels, 1]);
                        mask_pixels(layer, simd, sets, block);
                    }
                }
            }
        }
    });
}

/// [`Dropout::drops`] in integers: the least top 24 bits of a word that keep its element.
#[derive(Clone, Copy)]
struct Threshold(u32);

impl Threshold {
    fn of(layer: Dropout) -> Self {
        let exact = layer.p * (1 << 24) as f32;
        let below = exact as u32;
        Self(below + u32::from((below as f32) < exact))
    }

    #[inline(always)]
    fn drops(self, word: u32) -> bool {
        word >> 8 < self.0
    }
}

/// For values that lie as their words do.
fn mask_line(layer: Dropout, simd: Simd, words: &[f32], values: &mut [f32]) {
    let scale = layer.scale();
    let threshold = Threshold::of(layer);
    let words = Matrix::dense(words, 1, values.len());
    let mut values = MatrixMut::dense(values, 1, words.cols());
    simd.vectorize_by_eight(
        #[inline(always)]
        move || {
            values.map_with(words, |value, word| {
                select_unpredictable(threshold.drops(word.to_bits()), 0.0, value * scale)
            });
        },
    );
}

/// For each pixel, a bit for each channel that it drops. The first channel has the highest.
fn dropped_sets<'a>(layer: Dropout, simd: Simd, words: Matrix, room: &'a mut [u32]) -> &'a [u32] {
    let [channels, pixels] = words.size();
    let pitch = words.strides()[0];
    let threshold = Threshold::of(layer);
    let (groups, _) = room[..pixels.next_multiple_of(GROUP)].as_chunks_mut::<GROUP>();
    simd.vectorize(
        #[inline(always)]
        move |_| {
            for (group, out) in groups.iter_mut().enumerate() {
                let mut sets = [0; GROUP];
                for channel in 0..channels {
                    let words: [f32; GROUP] = bundle(words.data(), channel * pitch + group * GROUP);
                    for (set, word) in sets.iter_mut().zip(&words) {
                        *set = 2 * *set + u32::from(threshold.drops(word.to_bits()));
                    }
                }
                *out = sets;
            }
        },
    );
    &room[..pixels]
}

/// For values that are `[pixels, channels]`.
fn mask_pixels(layer: Dropout, simd: Simd, dropped: &[u32], mut values: MatrixMut) {
    if values.cols() == MOST_CHANNELS {
        // One pass over whole cache lines.
        return simd.vectorize(
            #[inline(always)]
            |_| mask_bundle::<MOST_CHANNELS>(layer, dropped, &mut values, 0),
        );
    }
    each_bundle!(simd, values.cols(), |first, N| mask_bundle::<N>(layer, dropped, &mut values, first));
}

#[inline(always)]
fn mask_bundle<const N: usize>(layer: Dropout, dropped: &[u32], values: &mut MatrixMut, first: usize) {
    let scale = layer.scale();
    let pitch = values.strides()[0];
    let bits: [u32; N] = from_fn(|lane| 1 << (values.cols() - 1 - first - lane));
    for (pixel, &set) in values.data_mut()[first..].chunks_mut(pitch).zip(dropped) {
        let mut masked: [f32; N] = bundle(pixel, 0);
        for (value, bit) in masked.iter_mut().zip(&bits) {
            *value = select_unpredictable(set & bit != 0, 0.0, *value * scale);
        }
        pixel[..N].copy_from_slice(&masked);
    }
}

/// The words of `[channels, pixels]`, as the bits of floats. `draw` fills whole fours, from the one of that number on.
fn words_of<'a>(
    channels: &Range<usize>,
    pixels: &Range<usize>,
    all_pixels: usize,
    draw: &dyn Fn(usize, &mut [f32]),
    room: &'a mut [f32],
) -> Matrix<'a> {
    let first = channels.start * all_pixels + pixels.start;
    let mut draw_at = |at: usize, element: usize, len: usize| {
        draw(element / 4, &mut room[at / 4 * 4..(at + len).next_multiple_of(4)]);
    };
    let mut pitch = all_pixels;
    if pixels.len() == all_pixels {
        draw_at(first % 4, first, channels.len() * all_pixels);
    } else {
        // With this pitch, each line starts at the same place in a four as its first element does.
        pitch = pixels.len().next_multiple_of(4) + SLACK + all_pixels % 4;
        for line in 0..channels.len() {
            draw_at(first % 4 + line * pitch, first + line * all_pixels, pixels.len());
        }
    }
    Matrix::new(&room[first % 4..], [channels.len(), pixels.len()], [pitch, 1])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use std::vec;

    use super::*;
    use crate::testing::{cases, noise, same_bits, transposed};
    use crate::{Shape, Simd, Turn};

    proptest! {
        #![proptest_config(cases(100))]

        #[test]
        fn the_threshold_lies_where_the_rule_turns(
            p in prop_oneof![0.0..1_f32, 0.0..1e-6_f32, select(&[0.0, f32::MIN_POSITIVE, 0.5, 1.0])],
        ) {
            let layer = Dropout { p };
            let threshold = Threshold::of(layer);
            let turn = threshold.0.wrapping_shl(8);
            for word in [0, turn.wrapping_sub(1), turn, u32::MAX] {
                prop_assert_eq!(threshold.drops(word), layer.drops(word), "{}", word);
            }
        }

        #[test]
        fn each_element_gets_its_own_word_in_either_order(
            (channels, pixels) in prop_oneof![(1..140_usize, 1..220_usize), (1..4_usize, 3000..7000_usize)],
            (scratch, channels_last) in (select(&[0, 30_000]), any::<bool>()),
            p in select(&[0.0, 0.3, 0.3, 1.0]),
        ) {
            let shape = &Shape::new([channels, pixels]);
            let key = &DropoutKey::new(Turn { seed: 1, round: 2, client: 3 }, 4).starting_at(5);
            let dropped = |simd, channels_last, mut values: std::vec::Vec<f32>| {
                let scratch = &mut vec![f32::NAN; scratch];
                let cx = &mut Context { simd, input: shape, output: shape, input_major: false, channels_last, with_relu: false, statistics: &[], scratch };
                Dropout { p }.apply(cx, key, 6, MatrixMut::dense(&mut values, 2, shape.len()));
                values
            };
            let arranged = |values: &[f32]| transposed(values, [if channels_last { channels } else { 1 }, pixels]);
            let x = noise(1, 2 * shape.len());
            let plain = arranged(&dropped(Simd::SCALAR, false, x.clone()));
            for simd in Simd::available().skip(1) {
                prop_assert!(same_bits(&dropped(simd, channels_last, arranged(&x)), &plain), "{simd}");
            }
        }
    }
}

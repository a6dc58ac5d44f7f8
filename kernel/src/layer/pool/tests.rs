use proptest::prelude::*;
use std::vec;
use std::vec::Vec;

use super::*;
use crate::Simd;
use crate::testing::{cases, noise, same_bits, transposed};

/// Few values, so that there are many ties.
fn coarse(len: usize) -> Vec<f32> {
    let values = [f32::NEG_INFINITY, f32::NEG_INFINITY, -1.0, -1.0, 0.0, 0.0, 2.0, 2.0, 3.0, f32::NAN];
    noise(1, len).into_iter().map(|draw| values[(draw.abs() * 9.5) as usize]).collect()
}

/// Any window, with padding that is less than its kernel.
fn windows() -> impl Strategy<Value = Window> {
    let halving = (1..3_usize).prop_map(|down| Window { stride: [down, 2], ..Window::plane([down, 2]) });
    let pair = |values: Range<usize>| [values.clone(), values];
    let unpadded =
        (pair(1..4), pair(1..4)).prop_map(|(kernel, stride)| Window { stride, ..Window::plane(kernel) });
    let padded = (prop_oneof![halving.clone(), unpadded.clone()], pair(0..6), pair(0..6), any::<bool>())
        .prop_map(|(window, before, after, count_padding)| {
            let within = |padding: [usize; 2]| [0, 1].map(|axis| padding[axis] % window.kernel[axis]);
            Window { padding: within(before), padding_after: within(after), count_padding, ..window }
        });
    // Some windows of this one are cut down at both ends.
    let wide =
        Window { padding: [5, 6], padding_after: [6, 3], count_padding: false, ..Window::plane([7, 8]) };
    prop_oneof![5 => halving, 5 => unpadded, 10 => padded, 1 => Just(wide)]
}

proptest! {
    #![proptest_config(cases(400))]

    #[test]
    fn pools_equal_their_definition(
        window in windows(),
        (channels, height, width) in (1..23_usize, 3..8_usize, prop_oneof![3..8_usize, 3..40_usize]),
        max: bool,
    ) {
        let pool = Pool { max, window };
        let Window { kernel, stride, padding, .. } = window;
        let input = Shape::new([channels, height, width]);
        let output = pool.footprint(&input).unwrap().output;
        let (x, dy, [rows, cols]) = (if max { coarse(input.len()) } else { noise(1, input.len()) }, noise(2, output.len()), pool.window.extent(&output));

        let (mut y, mut dx) = (vec![0.0; dy.len()], vec![0.0; x.len()]);
        for at in 0..y.len() {
            let taps = (0..window.taps()).filter_map(|tap| {
                let row = (at / cols % rows * stride[0] + tap / kernel[1]).checked_sub(padding[0])?;
                let col = (at % cols * stride[1] + tap % kernel[1]).checked_sub(padding[1])?;
                (row < height && col < width).then_some((at / cols / rows * height + row) * width + col)
            });
            if !max {
                let size = if window.count_padding { window.taps() } else { taps.clone().count() } as f32;
                y[at] = taps.clone().fold(0.0, |sum, tap| sum + x[tap]) / size;
                taps.for_each(|tap| dx[tap] += dy[at] / size);
                continue;
            }
            let beats = |tap: usize, best: usize| x[tap] > x[best] || x[tap].is_nan() && !x[best].is_nan();
            let winner = taps.reduce(|best, tap| if beats(tap, best) { tap } else { best }).unwrap();
            y[at] = x[winner];
            dx[winner] += dy[at];
        }

        for (simd, channels_last) in Simd::available().flat_map(|simd| [(simd, false), (simd, simd.has_vectors())]) {
            let arranged = |values: &[f32]| match channels_last {
                true => transposed(values, [channels, values.len() / channels]),
                false => values.to_vec(),
            };
            let (input, output) = (&input, &output);
            let cx = &mut Context { simd, input, output, input_major: false, channels_last, with_relu: false, statistics: &[], scratch: &mut [] };
            let (x, dy) = (arranged(&x), arranged(&dy));
            let (x, dy) = (Matrix::dense(&x, 1, input.len()), Matrix::dense(&dy, 1, output.len()));
            let mut ours = (vec![9.0; y.len()], vec![9.0; dx.len()]);
            pool.forward(cx, &[], x, MatrixMut::dense(&mut ours.0, 1, output.len()));
            pool.input_gradient(cx, &[], x, dy, MatrixMut::dense(&mut ours.1, 1, input.len()));
            prop_assert!(same_bits(&ours.0, &arranged(&y)) && same_bits(&ours.1, &arranged(&dx)), "{simd}");
        }
    }
}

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

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn pools_equal_their_definition(
        (kernel, stride) in prop_oneof![
            (1..3_usize).prop_map(|down| ([down, 2], [down, 2])),
            ([1..4_usize, 1..4_usize], [1..4_usize, 1..4_usize]),
        ],
        (channels, height, width) in (1..23_usize, 3..8_usize, 3..40_usize),
        max: bool,
    ) {
        let pool = Pool { max, window: Window { stride, ..Window::plane(kernel) } };
        let input = Shape::new([channels, height, width]);
        let output = pool.footprint(&input).unwrap().output;
        let (x, dy, [rows, cols]) = (if max { coarse(input.len()) } else { noise(1, input.len()) }, noise(2, output.len()), pool.window.extent(&output));

        let (mut y, mut dx) = (vec![0.0; dy.len()], vec![0.0; x.len()]);
        for at in 0..y.len() {
            let corner = (at / cols / rows * height + at / cols % rows * stride[0]) * width + at % cols * stride[1];
            let taps = (0..pool.window.taps()).map(|tap| corner + tap / kernel[1] * width + tap % kernel[1]);
            if !max {
                let size = pool.window.taps() as f32;
                y[at] = taps.clone().fold(0.0, |sum, tap| sum + x[tap]) / size;
                taps.for_each(|tap| dx[tap] += dy[at] / size);
                continue;
            }
            let beats = |tap: usize, best: usize| x[tap] > x[best] || x[tap].is_nan() && !x[best].is_nan();
            let winner = taps.fold(corner, |best, tap| if beats(tap, best) { tap } else { best });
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

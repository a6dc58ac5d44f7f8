//! Every convolution's loops, against a list of its multiplications.

use proptest::prelude::*;
use proptest::sample::select;
use std::vec;
use std::vec::Vec;

use super::geometry::Axis;
use super::*;
use crate::math::fpu::{Arithmetic, Fpu};
use crate::optim::{Parameters, Step};
use crate::testing::{cases, noise, same_bits, transposed};
use crate::{Correction, Optimizer, Simd};

/// Room for the path that skips zeros.
const AMPLE: usize = 40_000;

/// Visits every multiplication in one sample, as places in the input, the weight and the output. Each
/// output's terms come in the order of its weights, and each weight's in the order of the positions.
fn terms(geometry: &Geometry, mut visit: impl FnMut(usize, usize, usize)) {
    let Geometry { down, across, .. } = geometry;
    let place = |axis: &Axis, output: usize, tap: usize| {
        (output * axis.stride + tap * axis.dilation).checked_sub(axis.padding).filter(|&at| at < axis.inputs)
    };
    for weight in 0..geometry.weights_len() {
        let filter = weight / geometry.filter_len();
        let channel =
            filter / geometry.filters * geometry.channels + weight / geometry.taps() % geometry.channels;
        for position in 0..geometry.positions() {
            let row = place(down, position / across.outputs, weight / across.taps % down.taps);
            let col = place(across, position % across.outputs, weight % across.taps);
            if let (Some(row), Some(col)) = (row, col) {
                let pixel = (channel * down.inputs + row) * across.inputs + col;
                visit(pixel, weight, filter * geometry.positions() + position);
            }
        }
    }
}

/// A layer and a batch, with the channels first.
struct Case {
    geometry: Geometry,
    rows: usize,
    w: Vec<f32>,
    x: Vec<f32>,
    dy: Vec<f32>,
}

/// `y`, `dx` and the gradient of the parameters.
type Results = [Vec<f32>; 3];

/// The ways to run a case.
#[derive(Clone, Copy, Debug)]
struct Run {
    scratch: usize,
    channels_last: bool,
    with_relu: bool,
}

/// No routine here reads a shape: the geometry has all.
const NO_SHAPE: &Shape = &Shape::new([]);

impl Run {
    fn context(self, simd: Simd, scratch: &mut [f32]) -> Context<'_> {
        let Self { channels_last, with_relu, .. } = self;
        Context {
            simd,
            input: NO_SHAPE,
            output: NO_SHAPE,
            input_major: false,
            channels_last,
            with_relu,
            statistics: &[],
            scratch,
        }
    }
}

impl Case {
    /// That share of `dy` is zero.
    fn new(geometry: Geometry, rows: usize, zeros: f32) -> Self {
        let filters = geometry.groups * geometry.filters;
        let w = noise(1, geometry.weights_len() + filters);
        let x = noise(2, rows * geometry.groups * geometry.channels * geometry.pixels());
        let outputs = rows * filters * geometry.positions();
        let draws = noise(3, outputs).into_iter().zip(noise(4, outputs));
        let dy = draws.map(|(value, draw)| if draw.abs() < zeros { 0.0 } else { value }).collect();
        Self { geometry, rows, w, x, dy }
    }

    /// What the weights' chains continue from.
    fn earlier_gradient(&self) -> Vec<f32> {
        noise(5, self.w.len())
    }

    fn expected(&self, with_relu: bool) -> Results {
        let Self { geometry, rows, w, .. } = self;
        let fpu = Fpu::BASELINE;
        let mut y = vec![0.0; self.dy.len()];
        let mut dx = vec![0.0; self.x.len()];
        let mut dw = self.earlier_gradient();
        for row in 0..*rows {
            let [input, output] =
                [self.x.len(), self.dy.len()].map(|len| row * len / rows..(row + 1) * len / rows);
            let (x, dx) = (&self.x[input.clone()], &mut dx[input]);
            let (y, dy) = (&mut y[output.clone()], &self.dy[output]);
            for at in 0..y.len() {
                let bias = geometry.weights_len() + at / geometry.positions();
                y[at] = w[bias];
                dw[bias] += dy[at];
            }
            let mut by_tap = vec![];
            terms(geometry, |i, k, o| {
                y[o] = fpu.fma(w[k], x[i], y[o]);
                dw[k] = fpu.fma(dy[o], x[i], dw[k]);
                by_tap.push((i, k, o));
            });
            by_tap.sort_by_key(|&(_, k, _)| k % geometry.taps());
            by_tap.into_iter().for_each(|(i, k, o)| dx[i] = fpu.fma(w[k], dy[o], dx[i]));
        }
        if with_relu {
            y.iter_mut().filter(|y| **y < 0.0).for_each(|y| *y = 0.0);
            dx.iter_mut().zip(&self.x).filter(|(_, x)| **x <= 0.0).for_each(|(dx, _)| *dx = 0.0);
        }
        [y, dx, dw]
    }

    fn batch<'a>(&self, values: &'a [f32]) -> Matrix<'a> {
        Matrix::dense(values, self.rows, values.len() / self.rows)
    }

    fn batch_mut<'a>(&self, values: &'a mut [f32]) -> MatrixMut<'a> {
        let width = values.len() / self.rows;
        MatrixMut::dense(values, self.rows, width)
    }

    /// The same samples, of so many pixels, with their channels last.
    fn turned(&self, values: &[f32], pixels: usize) -> Vec<f32> {
        transposed(values, [values.len() / self.rows / pixels, pixels])
    }

    fn turned_back(&self, values: &[f32], pixels: usize) -> Vec<f32> {
        transposed(values, [pixels, values.len() / self.rows / pixels])
    }

    /// What the routines of a level come to, in the order of channels that it takes.
    fn computed(&self, simd: Simd, mut run: Run) -> Results {
        let geometry = &self.geometry;
        // Samples of one pixel are the same in both orders.
        let [pixels, positions] =
            if simd.has_vectors() { [geometry.pixels(), geometry.positions()] } else { [1, 1] };
        run.channels_last |= geometry.is_depthwise();
        let x_last = self.turned(&self.x, pixels);
        let x = &self.batch(if run.channels_last { &x_last } else { &self.x });
        let dy = self.turned(&self.dy, positions);
        let dy = &self.batch(&dy);

        let scratch = &mut vec![f32::NAN; run.scratch];
        let cx = &mut run.context(simd, scratch);
        let mut y = vec![9.0; self.dy.len()];
        let mut dx = vec![9.0; self.x.len()];
        let mut dw = self.earlier_gradient();
        forward(geometry, cx, &self.w, x, &mut self.batch_mut(&mut y));
        input_gradient(geometry, cx, &self.w, &self.batch(&x_last), dy, &mut self.batch_mut(&mut dx));
        weight_gradient(geometry, cx, true, x, dy, &mut Sink::Accumulate(&mut dw));
        [self.turned_back(&y, positions), self.turned_back(&dx, pixels), dw]
    }

    fn assert_every_level_agrees(&self, run: Run) {
        for simd in Simd::available() {
            let with_relu = run.with_relu && simd.has_vectors();
            let computed = self.computed(simd, Run { with_relu, ..run });
            for ((ours, expected), name) in
                computed.iter().zip(self.expected(with_relu)).zip(["y", "dx", "dW"])
            {
                assert!(same_bits(ours, &expected), "{name} on {simd}");
            }
        }
    }
}

/// With dilation and uneven padding. The padding after the input grows until one window fits.
fn axis(inputs: usize, taps: usize, stride: usize, dilation: usize, [before, after]: [usize; 2]) -> Axis {
    let outputs = (before + inputs + after).saturating_sub((taps - 1) * dilation + 1) / stride + 1;
    Axis { inputs, outputs, taps, stride, dilation, padding: before }
}

fn axes(inputs: core::ops::Range<usize>, taps: core::ops::Range<usize>) -> impl Strategy<Value = Axis> {
    let padding = prop_oneof![Just([0; 2]), [0..5_usize, 0..5_usize]];
    (inputs, taps, select(&[1, 1, 1, 2, 2, 3, 4]), select(&[1, 1, 1, 1, 2, 3]), padding)
        .prop_map(|(inputs, taps, stride, dilation, padding)| axis(inputs, taps, stride, dilation, padding))
}

fn layer([groups, channels, filters]: [usize; 3], down: Axis, across: Axis) -> Geometry {
    Geometry { groups, channels, filters, down, across }
}

/// Each kind is small but for the sizes that cut it into several pieces.
fn layers() -> impl Strategy<Value = Geometry> {
    let kind = |sizes: [core::ops::Range<usize>; 3], down, across| {
        (sizes, down, across).prop_map(|(sizes, down, across)| layer(sizes, down, across))
    };
    prop_oneof![
        4 => kind([1..3, 1..15, 1..20], axes(1..7, 1..4), axes(1..20, 1..6)),
        // Depthwise.
        3 => kind([2..80, 1..2, 1..2], axes(1..9, 1..4), axes(1..20, 1..6)),
        // Wide and 1×1.
        1 => (48..70_usize, 48..70_usize, 1..30_usize).prop_map(|(channels, filters, width)| {
            layer([1, channels, filters], axis(2, 1, 1, 1, [0, 0]), axis(width, 1, 1, 1, [0, 0]))
        }),
        // Several strips of channels, and several panels of weights.
        1 => kind([1..2, 30..80, 30..80], axes(1..3, 1..3), axes(1..5, 1..4)),
        // A kernel, or a line of it, that is larger than a panel.
        1 => kind([1..2, 1..3, 60..66], axes(1..4, 1..4), axes(40..44, 35..110)),
        1 => kind([60..66, 1..2, 1..2], axes(1..4, 1..4), axes(40..44, 35..110)),
        // Taps that lie far apart, even further than the input is long, and are padded to be causal.
        1 => (1..9_usize, 1..20_usize, 1..70_usize, 2..4_usize, 4..130_usize).prop_map(|(channels, filters, width, taps, dilation)| {
            let causal = axis(width, taps, 1, dilation, [(taps - 1) * dilation, 0]);
            layer([1, channels, filters], axis(1, 1, 1, 1, [0, 0]), causal)
        }),
        // More outputs than a table or a padded image holds.
        1 => kind([1..2, 1..10, 1..3], axes(20..40, 1..4), axes(20..40, 1..4)),
        1 => kind([1..2, 1..10, 1..3], axes(1..3, 1..3), axes(700..1300, 1..4)),
    ]
}

fn runs() -> impl Strategy<Value = Run> {
    (select(&[SCRATCH, AMPLE]), any::<[bool; 2]>()).prop_map(|(scratch, [channels_last, with_relu])| Run {
        scratch,
        channels_last,
        with_relu,
    })
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn every_level_equals_the_list_of_terms(
        geometry in layers(),
        rows in 1..4_usize,
        zeros in select(&[0.0, 0.9]),
        run in runs(),
    ) {
        Case::new(geometry, rows, zeros).assert_every_level_agrees(run);
    }
}

proptest! {
    #![proptest_config(cases(96))]

    #[test]
    fn a_step_equals_one_along_the_buffered_gradient(geometry in layers(), zeros in select(&[0.0, 0.95]), run in runs()) {
        let case = Case::new(geometry, 2, zeros);
        let optimizer = Optimizer::sgd(0.1).momentum(0.9);
        let offset = noise(6, case.w.len());
        let correction = Some(Correction { scale: 0.3, offset: &offset });
        let start = [case.w.clone(), noise(7, case.w.len())];
        let scratch = &mut vec![f32::NAN; run.scratch];
        let run = Run { channels_last: true, ..run };

        let [mut plain, mut plain_state] = start.clone();
        let mut gradient = vec![0.0; case.w.len()];
        let (x, dy) = (case.batch(&case.x), case.batch(&case.dy));
        weight_gradient(&geometry, &mut run.context(Simd::SCALAR, scratch), true, &x, &dy, &mut Sink::Accumulate(&mut gradient));
        optimizer.step_checked(Simd::SCALAR, &mut plain, &mut gradient, &mut plain_state, correction);

        let x_last = case.turned(&case.x, geometry.pixels());
        let dy_last = case.turned(&case.dy, geometry.positions());
        for simd in Simd::available() {
            let (x, dy) = if simd.has_vectors() { (case.batch(&x_last), case.batch(&dy_last)) } else { (x, dy) };
            let [mut weights, mut state] = start.clone();
            let step = Step::begin(&optimizer, correction, &mut state);
            let sink = &mut Sink::Step(&step, Parameters::new(&mut weights, correction, &mut state));
            weight_gradient(&geometry, &mut run.context(simd, scratch), true, &x, &dy, sink);
            prop_assert!(same_bits(&weights, &plain) && same_bits(&state, &plain_state), "{simd}");
        }
    }

    /// Whether or not it pays.
    #[cfg(vectors)]
    #[test]
    fn runs_of_positions_equal_the_list_of_terms(
        (channels, filters, down, across) in (1..9_usize, 1..9_usize, axes(1..6, 1..4), axes(1..40, 1..8)),
        (rows, run) in (1..3_usize, runs()),
    ) {
        use vector::narrow::{Narrow, Product};

        let geometry = &layer([1, channels, filters], down, across);
        let case = Case::new(*geometry, rows, 0.3);
        let [plain_y, plain_dx, _] = case.expected(run.with_relu);
        let x_last = case.turned(&case.x, geometry.pixels());
        let dy = case.turned(&case.dy, geometry.positions());
        let x = &case.batch(if run.channels_last { &x_last } else { &case.x });
        let scratch = &mut vec![f32::NAN; run.scratch];
        for (simd, positions) in Simd::available().skip(1).flat_map(|simd| (2..17).map(move |len| (simd, len))) {
            let cx = &mut run.context(simd, scratch);
            if let Some(narrow) = Narrow::new(geometry, Product::Output, positions) {
                let mut y = vec![9.0; case.dy.len()];
                narrow.forward(cx, &case.w, x, &mut case.batch_mut(&mut y));
                prop_assert!(same_bits(&case.turned_back(&y, geometry.positions()), &plain_y), "y by {positions}");
            }
            if let Some(narrow) = Narrow::new(geometry, Product::InputGradient, positions) {
                let mut dx = vec![9.0; case.x.len()];
                narrow.input_gradient(cx, &case.w, &case.batch(&x_last), &case.batch(&dy), &mut case.batch_mut(&mut dx));
                prop_assert!(same_bits(&case.turned_back(&dx, geometry.pixels()), &plain_dx), "dx by {positions}");
            }
        }
    }

    /// Whether or not it pays. The sizes reach several slabs of channels, words of filters, bands of rows and pieces
    /// of a row.
    #[cfg(vectors)]
    #[test]
    fn skipping_zeros_equals_the_list_of_terms(
        (channels, filters, down, across) in prop_oneof![
            (1..36_usize, 1..6_usize, axes(4..12, 1..5), axes(5..12, 1..6)),
            (1..4_usize, 60..135_usize, axes(4..7, 1..5), axes(5..9, 1..6)),
            (1..10_usize, 1..3_usize, axes(30..50, 1..5), axes(30..50, 1..6)),
            (1..10_usize, 1..3_usize, axes(4..6, 1..5), axes(900..1300, 1..6)),
        ],
        (groups, rows, channels_last) in (1..3_usize, 1..3_usize, any::<bool>()),
        zeros in select(&[0.0, 0.5, 0.9]),
    ) {
        use vector::sparse::Sparse;

        let geometry = &layer([groups, channels, filters], Axis { dilation: 1, ..down }, Axis { dilation: 1, ..across });
        let case = Case::new(*geometry, rows, zeros);
        let [_, plain_dx, plain_dw] = case.expected(false);
        let x = if channels_last { case.turned(&case.x, geometry.pixels()) } else { case.x.clone() };
        let dy = case.turned(&case.dy, geometry.positions());
        let (x, dy) = (&case.batch(&x), &case.batch(&dy));
        let weights = geometry.weights_len();
        for simd in Simd::available().skip(1) {
            // Lines that are padded for the widest vectors suit any other too.
            for vector in [crate::math::product::windows::vector_width(simd).unwrap(), 16] {
                let scratch = &mut vec![f32::NAN; AMPLE];
                let cx = &mut Run { scratch: AMPLE, channels_last, with_relu: false }.context(simd, scratch);
                let mut dx = vec![9.0; case.x.len()];
                let mut dw = case.earlier_gradient();
                Sparse::new(geometry, cx, vector).unwrap().input_gradient(&case.w, dy, &mut case.batch_mut(&mut dx));
                Sparse::new(geometry, cx, vector).unwrap().kernel_gradient(x, dy, &mut Sink::Accumulate(&mut dw));
                prop_assert!(same_bits(&case.turned_back(&dx, geometry.pixels()), &plain_dx), "dx on {simd}");
                prop_assert!(same_bits(&dw[..weights], &plain_dw[..weights]), "dW on {simd}");
            }
        }
    }
}

/// A skipped zero would hide it, a padded line would spread it, and a careless ReLU would lose the NaN that it makes.
#[test]
fn an_infinity_ends_where_the_plain_loops_put_it() {
    let side = axis(12, 3, 1, 1, [0, 0]);
    let single = axis(5, 1, 1, 1, [0, 0]);
    let layers =
        [layer([1, 16, 20], side, side), layer([1, 2, 2], side, side), layer([1, 64, 64], single, single)];
    for (geometry, operand) in layers.into_iter().flat_map(|layer| [(layer, 0), (layer, 1), (layer, 2)]) {
        for (spike, with_relu) in [(f32::INFINITY, false), (f32::NEG_INFINITY, true), (f32::NAN, true)] {
            let mut case = Case::new(geometry, 4, 0.95);
            let values = [&mut case.w, &mut case.x, &mut case.dy].into_iter().nth(operand).unwrap();
            let place = values.len() / 3;
            values[place] = spike;
            case.assert_every_level_agrees(Run { scratch: AMPLE, channels_last: true, with_relu });
        }
    }
}

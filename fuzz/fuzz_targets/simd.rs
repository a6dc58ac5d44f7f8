//! Random models on every SIMD level of this processor, against the plain, buffered reference.

#![no_main]

use arbitrary::Arbitrary;
use fedkern::{
    Description, Layer, Loss, Model, Node, Optimizer, Shape, Simd, Table, Trainer, Training, Turn, Vector,
};
use fedkern_fuzz::{noise, same};

/// The layers that have no size to choose.
const PLAIN: &[Layer] = &[
    Layer::relu(),
    Layer::leaky_relu(0.1),
    Layer::tanh(),
    Layer::sigmoid(),
    Layer::dropout(0.3),
    Layer::global_avg_pool(),
    Layer::relu6(),
    Layer::silu(),
    Layer::hardswish(),
    Layer::batch_norm(0.1),
    Layer::channels_first(),
    Layer::channels_last(),
];

#[derive(Arbitrary, Debug)]
struct Case {
    sample: [u8; 3],
    rank: u8,
    batch: u8,
    micro_batch: u8,
    optimizer: u8,
    loss: u8,
    is_corrected: bool,
    decays: bool,
    /// How the features are scaled, and how many are zero.
    scale: u8,
    zeros: u8,
    /// The floats beyond the exact sizes.
    spare: u16,
    has_fast_scratch: bool,
    layers: Vec<(Kind, u8)>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Kind {
    Linear {
        out: u8,
        bias: bool,
    },
    Conv {
        out: u8,
        groups: u8,
        window: Window,
        dilation: [u8; 2],
        bias: bool,
    },
    Depthwise {
        multiplier: u8,
        window: Window,
        dilation: [u8; 2],
    },
    /// Two 1×1 layers, so that the second may be wide on both sides.
    Pointwise {
        widths: [u8; 2],
        only_relu: bool,
    },
    Pool {
        max: bool,
        window: Window,
        counts_padding: bool,
    },
    GroupNorm(u8),
    Plain(u8),
    Recurrent {
        is_lstm: bool,
        out: u8,
        all_steps: bool,
        bias: bool,
    },
    /// Sees the sample as this many channels.
    Reshape(u8),
    Parallel,
    /// Opens a branch that keeps the shape, so that an empty one can be added to it.
    Residual {
        starts_empty: bool,
        kernel: u8,
    },
    Branch(Option<(u8, u8)>),
    Join,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Window {
    kernel: [u8; 2],
    stride: [u8; 2],
    padding: Padding,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Padding {
    Even([u8; 2]),
    Sides([[u8; 2]; 2]),
    Same,
}

impl Padding {
    /// Pads a 2-D layer and a 1-D one, by at most `most` down and across. The 1-D one takes the first of each pair.
    fn apply(self, [plane, line]: [Layer; 2], most: [usize; 2]) -> [Layer; 2] {
        let bytes = match self {
            Self::Even(bytes) => bytes.map(|byte| [byte; 2]),
            Self::Sides(bytes) => bytes,
            Self::Same => return [plane.padding_same(), line.padding_same()],
        };
        let sides = [0, 1].map(|axis| pair(bytes[axis], 0, most[axis]));
        [plane.padding_sides(sides), line.padding_ends(sides[0])]
    }
}

libfuzzer_sys::fuzz_target!(|case: Case| {
    let Some(description) = build(&case) else { return };
    let model = description.as_model();
    let (mut weights, mut frozen) = (vec![0.0; model.trained_len()], vec![0.0; model.frozen_len()]);
    model.initialize(case.spare.into(), 0, &mut weights, &mut frozen).unwrap();
    let model = model.with_frozen(&frozen);

    let sgd = Optimizer::sgd(0.02);
    let optimizers = [sgd, sgd.momentum(0.9), sgd.clip(0.5), Optimizer::adam(0.01), Optimizer::adamw(0.01)];
    let optimizer = pick(&optimizers, case.optimizer).weight_decay(if case.decays { 0.01 } else { 0.0 });
    let loss = pick(&[Loss::Mse, Loss::BceWithLogits, Loss::CrossEntropy], case.loss);
    let batch = within(case.batch, 1, 34);
    let training = Training::new(loss, optimizer).batch(batch).corrected(case.is_corrected);

    // A whole batch and a short one. The second scale makes products subnormal.
    let (rows, scale) = (batch + batch / 2, pick(&[1.0, 1e-38, 30.0], case.scale));
    let feature = |x: f32| if x.abs() * 255.0 < case.zeros.into() { 0.0 } else { x * scale };
    let x = Vec::from_iter(noise(1, rows * model.input_shape().len()).into_iter().map(feature));
    let outputs = model.output_shape().len();
    let y = Vec::from_iter((0..rows * loss.target_len(outputs)).map(|at| (at % 3 % outputs.min(2)) as f32));

    let outcome = |simd, training: Training, spare| {
        let (mut predicted, mut scratch) =
            (vec![0.0; rows * outputs], vec![f32::NAN; model.predict_len(1) + spare]);
        model.predict(simd, &weights, &x, &mut predicted, &mut scratch).unwrap();

        let mut arena = vec![f32::NAN; training.arena_len(&model) + spare];
        let mut trainer = Trainer::new(model, training, simd, &mut arena).unwrap();
        trainer.write(Vector::Weights, 0, &weights).unwrap();
        if case.is_corrected {
            trainer.set_correction_scale(0.1).unwrap();
            trainer.write(Vector::Correction, 0, &noise(2, model.shared_len())).unwrap();
        }
        let turn = Turn { seed: 7, round: 3, client: 2 };
        let losses = trainer.run(turn, &mut Table::new(rows, &x, &y).unwrap()).unwrap();
        let [trained, state] = [Vector::Weights, Vector::State].map(|vector| {
            let mut values = vec![0.0; trainer.vector_len(vector)];
            trainer.read(vector, 0, &mut values).unwrap();
            values
        });
        [predicted, trained, state, vec![losses.total()]].concat()
    };
    let is_finite = |values: &[f32]| values.iter().all(|value| value.is_finite());
    let plain = outcome(Simd::SCALAR, training.buffered(true), 0);
    let in_parts = training.micro_batch(within(case.micro_batch, 1, batch));
    let spare = usize::from(case.spare) + if case.has_fast_scratch { Model::FAST_SCRATCH } else { 0 };
    for simd in Simd::available() {
        let fast = outcome(simd, if case.micro_batch < 128 { training } else { in_parts }, spare);
        // Once something has overflowed, the rule promises only the verdict.
        assert!(same(&fast, &plain) || !is_finite(&plain) && !is_finite(&fast), "on {simd}");
    }
});

/// Adds each layer that fits, and leaves the model small.
fn build(case: &Case) -> Option<Description<Vec<Node>>> {
    let rank = within(case.rank, 1, 3);
    let sample = case.sample.map(|len| within(len, 1, [200, 40, 14][rank - 1]));
    let mut layers = vec![Layer::input(Shape::from_slice(&sample[..rank]).unwrap())];
    for &(kind, chance) in case.layers.iter().take(12) {
        let sample = plan(&layers).map_or(Shape::new([1]), |plan| plan.as_model().output_shape());
        for option in options(kind, sample) {
            let more = option.into_iter().map(|layer| match chance {
                221.. => layer.frozen(),
                180.. => layer.personal(),
                _ => layer,
            });
            let longer = Vec::from_iter(layers.iter().copied().chain(more));
            if plan(&longer).is_some() {
                layers = longer;
                break;
            }
        }
    }
    plan(&layers)
}

/// Closes the parallel and residual layers that are open.
fn plan(layers: &[Layer]) -> Option<Description<Vec<Node>>> {
    let closed = (0..4).map(|open| [layers, &vec![Layer::join(); open]].concat());
    let mut plans =
        closed.flat_map(|layers| Description::in_storage(&layers, vec![Node::EMPTY; layers.len()]));
    plans.next().filter(|plan| {
        let model = plan.as_model();
        model.trained_len() + model.frozen_len() < 12_000
            && model.predict_len(2) - model.predict_len(1) < 4000
    })
}

/// What to try for a kind, which may suit samples of any rank.
fn options(kind: Kind, sample: Shape) -> Vec<Vec<Layer>> {
    let channels = sample.dims()[0];
    let convolutions = |out, window: Window, dilation: [u8; 2]| {
        let kernel = pair(window.kernel, 1, 5);
        let stride = pair(window.stride, 1, 3);
        let dilation = dilation.map(|byte| pick(&[1, 1, 1, 2, 3], byte));
        let plane = Layer::conv2d(out, kernel).strides(stride).dilations(dilation);
        let line = Layer::conv1d(out, kernel[0]).stride(stride[0]).dilation(dilation[0]);
        window.padding.apply([plane, line], [3; 2])
    };
    let each = |layers: &[Layer]| layers.iter().map(|&layer| vec![layer]).collect();
    match kind {
        Kind::Linear { out, bias } => {
            vec![vec![Layer::flatten(), Layer::linear(within(out, 1, 130)).bias(bias)]]
        }
        Kind::Conv { out, groups, window, dilation, bias } => {
            let groups = within(groups, 1, 3);
            let layers = convolutions(groups * within(out, 1, 20), window, dilation);
            each(&layers.map(|layer| layer.groups(groups).bias(bias)))
        }
        Kind::Depthwise { multiplier, window, dilation } => {
            let layers = convolutions(channels * pick(&[1, 1, 1, 2], multiplier), window, dilation);
            each(&layers.map(|layer| layer.groups(channels)))
        }
        Kind::Pointwise { widths, only_relu } => {
            let widths = pair(widths, 40, 70);
            let between = &[Layer::relu(), Layer::dropout(0.3)][..if only_relu { 1 } else { 2 }];
            let in_2d = widths.map(|out| Layer::conv2d(out, [1, 1]));
            let in_1d = widths.map(|out| Layer::conv1d(out, 1));
            Vec::from([in_2d, in_1d].map(|[first, second]| [&[first], between, &[second]].concat()))
        }
        Kind::Pool { max, window, counts_padding } => {
            let kernel = pair(window.kernel, 1, 4);
            let stride = pair(window.stride, 1, 4);
            let [plane, line] = match max {
                true => [Layer::max_pool2d(kernel), Layer::max_pool1d(kernel[0])],
                false => [Layer::avg_pool2d(kernel), Layer::avg_pool1d(kernel[0])]
                    .map(|layer| layer.count_padding(counts_padding)),
            };
            let layers = [plane.strides(stride), line.stride(stride[0])];
            each(&window.padding.apply(layers, kernel.map(|taps| taps - 1)))
        }
        Kind::GroupNorm(groups) => each(&[Layer::group_norm(within(groups, 1, 4))]),
        Kind::Plain(which) => each(&[pick(PLAIN, which)]),
        Kind::Recurrent { is_lstm, out, all_steps, bias } => {
            let out = within(out, 1, 20);
            let layer = if is_lstm { Layer::lstm(out) } else { Layer::gru(out) }.bias(bias);
            each(&[if all_steps { layer.all_steps() } else { layer }])
        }
        Kind::Reshape(channels) => {
            let channels = within(channels, 1, 6);
            each(&[Layer::reshape(Shape::new([channels, sample.len() / channels]))])
        }
        Kind::Parallel => vec![vec![Layer::parallel(), Layer::branch()]],
        Kind::Residual { starts_empty, kernel } => {
            let kernel = within(kernel, 1, 3);
            let opening =
                &[Layer::residual(), Layer::branch(), Layer::branch()][..2 + usize::from(starts_empty)];
            let plane = Layer::conv2d(channels, [kernel; 2]).padding_same();
            let line = Layer::conv1d(channels, kernel).padding_same();
            Vec::from([plane, line, Layer::linear(channels)].map(|layer| [opening, &[layer]].concat()))
        }
        Kind::Branch(None) => each(&[Layer::branch()]),
        Kind::Branch(Some((from, len))) => {
            let from = within(from, 0, 4);
            each(&[Layer::branch_slice(from, from + within(len, 1, 8))])
        }
        Kind::Join => each(&[Layer::join()]),
    }
}

fn within(byte: u8, least: usize, most: usize) -> usize {
    least + usize::from(byte) % (most - least + 1)
}

fn pair(bytes: [u8; 2], least: usize, most: usize) -> [usize; 2] {
    bytes.map(|byte| within(byte, least, most))
}

fn pick<T: Copy>(all: &[T], byte: u8) -> T {
    all[usize::from(byte) % all.len()]
}

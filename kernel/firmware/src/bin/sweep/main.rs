//! Trains small models of many shapes with every layer, loss and optimiser, by the plain routines and by the chip's
//! fastest. It fails if the two differ, and prints a digest that must be the same on every processor.
//! It also runs the int8 engine's stored cases, and digests updates that are clipped, noisy and sparse.

#![cfg_attr(target_os = "none", no_std, no_main)]

#[path = "../../../../src/int8/tests/cases.rs"]
mod int8_cases;
mod uploads;

use fedkern::*;
use fedkern_firmware::board::{exit, println};
use fedkern_firmware::program;

const CASES: u32 = 1800;
/// The cases from this one on have the layers that imported models need.
const FIRST_IMPORTED: u32 = 1400;
/// Those before, from this one on, have dilation and uneven padding.
const FIRST_UNEVEN: u32 = 1200;
const MOST_LAYERS: usize = 10;
const ROWS: usize = 7;
/// Both fit a chip with 16 KB of RAM. A case that would need more is drawn again.
const ARENA: usize = 1800;
const MOST_PARAMETERS: usize = 530;

/// Rows that are drawn when they are read. Every third is so small that its products are subnormal.
struct Noise {
    case: u32,
    outputs: usize,
    loss: Loss,
}

impl Samples for Noise {
    fn len(&self) -> usize {
        ROWS
    }

    fn read(&mut self, row: usize, features: &mut [f32], target: &mut [f32]) -> Result<()> {
        let mut stream = Stream::new(1, Purpose::User, self.case, row as u32);
        let scale = if row % 3 == 2 { 1e-37 } else { 2.0 };
        features.fill_with(|| (stream.uniform() - 0.5) * scale);
        match self.loss {
            Loss::CrossEntropy => target.fill((row % self.outputs) as f32),
            _ => target.fill_with(|| stream.uniform()),
        }
        Ok(())
    }
}

/// A number from 1 to `most`.
fn draw(stream: &mut Stream, most: u32) -> usize {
    1 + stream.below(most) as usize
}

fn pick<T: Copy>(stream: &mut Stream, choices: &[T]) -> T {
    choices[stream.below(choices.len() as u32) as usize]
}

#[inline(never)]
fn draw_layers(stream: &mut Stream) -> [Layer; 7] {
    let activation = pick(stream, &[Layer::relu(), Layer::leaky_relu(0.1), Layer::tanh(), Layer::sigmoid()]);
    let (first, last) = (Layer::linear(draw(stream, 37)), Layer::linear(draw(stream, 11)));
    let flat = Layer::input(Shape::new([draw(stream, 19)]));
    let (nothing, dropout) = (Layer::flatten(), Layer::dropout(0.25));
    match stream.below(4) {
        0 => [flat, first, activation, nothing, nothing, nothing, last],
        1 => [
            flat,
            Layer::linear(5),
            first.frozen(),
            Layer::group_norm(1),
            activation,
            dropout,
            last.bias(false),
        ],
        2 => [flat, Layer::parallel(), Layer::branch(), first, Layer::branch(), Layer::join(), last],
        _ => [
            Layer::input(Shape::new([draw(stream, 2), 4, 3 + draw(stream, 4)])),
            Layer::conv2d(draw(stream, 5), [2, 2]).padding(draw(stream, 2) - 1).stride(draw(stream, 2)),
            activation,
            Layer::conv2d(draw(stream, 6), [1, draw(stream, 2)]),
            pick(stream, &[Layer::max_pool2d([2, 1]), Layer::avg_pool2d([2, 1])]),
            pick(stream, &[Layer::global_avg_pool(), Layer::flatten()]),
            last,
        ],
    }
}

/// One axis of a convolution, on which the window fits.
struct Axis {
    inputs: usize,
    kernel: usize,
    stride: usize,
    padding: usize,
}

fn draw_axis(stream: &mut Stream, kernels: &[usize], most_spare: u32) -> Axis {
    let kernel = pick(stream, kernels);
    // The last leaves whole windows in the padding.
    let padding = pick(stream, &[0, 0, 0, 1, kernel / 2, kernel / 2, kernel]);
    let inputs = kernel.saturating_sub(2 * padding) + draw(stream, most_spare);
    Axis { inputs, kernel, stride: pick(stream, &[1, 1, 1, 2, 2, 3]), padding }
}

/// A convolution of any kind: 1×1, depthwise, grouped or full, in 1-D or 2-D.
#[inline(never)]
fn draw_convolution(stream: &mut Stream) -> [Layer; 7] {
    let [groups, channels, filters] = match stream.below(5) {
        0 => [draw(stream, 9), 1, 1],
        1 => [draw(stream, 5), draw(stream, 4), draw(stream, 4)],
        2 => [1, draw(stream, 24), draw(stream, 9)],
        _ => [1, draw(stream, 7), draw(stream, 9)],
    };
    let (input, first, conv) = if stream.below(2) == 0 {
        // The longest kernels are more than a step takes at once.
        let line = draw_axis(stream, &[1, 1, 2, 3, 3, 4, 5, 5, 7, 9, 18, 110], 20);
        let conv = Layer::conv1d(groups * filters, line.kernel).stride(line.stride).padding(line.padding);
        (Shape::new([1, line.inputs]), Layer::conv1d(groups * channels, 1), conv)
    } else {
        let down = draw_axis(stream, &[1, 1, 2, 3, 3, 5, 11], 6);
        let across = draw_axis(stream, &[1, 1, 2, 3, 3, 4, 5, 11], 6);
        let conv = Layer::conv2d(groups * filters, [down.kernel, across.kernel])
            .strides([down.stride, across.stride])
            .paddings([down.padding, across.padding]);
        (Shape::new([1, down.inputs, across.inputs]), Layer::conv2d(groups * channels, [1, 1]), conv)
    };
    around(input, first, conv.groups(groups).bias(pick(stream, &[true, true, false])))
}

/// A convolution with dilation, and with padding that differs from side to side.
#[inline(never)]
fn draw_uneven_convolution(stream: &mut Stream) -> [Layer; 7] {
    let [groups, channels, filters] = match stream.below(3) {
        0 => [draw(stream, 6), 1, 1],
        _ => [draw(stream, 2), draw(stream, 4), draw(stream, 5)],
    };
    let kernel = [draw(stream, 3), draw(stream, 4)];
    let dilations = [draw(stream, 3), pick(stream, &[1, 2, 2, 3, 4, 9])];
    let sides = [0, 1].map(|axis| {
        let gaps = (kernel[axis] - 1) * dilations[axis];
        let before = draw(stream, gaps as u32 + 2) - 1;
        // The window fits even one input.
        [before, gaps.saturating_sub(before) + draw(stream, 2) - 1]
    });
    let conv = Layer::conv2d(groups * filters, kernel).groups(groups).dilations(dilations);
    let conv = conv.strides([draw(stream, 2), draw(stream, 3)]);
    let conv = pick(stream, &[conv.padding_sides(sides), conv.padding_same()]);
    let input = Shape::new([1, draw(stream, 5), draw(stream, 12)]);
    around(input, Layer::conv2d(groups * channels, [1, 1]), conv.bias(pick(stream, &[true, false])))
}

/// A model that tests `conv`. The layer before it learns from its input gradient, and the one after it gives each
/// position a gradient of its own.
const fn around(input: Shape, first: Layer, conv: Layer) -> [Layer; 7] {
    [
        Layer::input(input),
        first,
        conv,
        Layer::tanh(),
        Layer::global_avg_pool(),
        Layer::flatten(),
        Layer::linear(2),
    ]
}

/// Convolutions that are too large to be drawn often. A step cuts them by groups, by filters and by rows of taps.
static LARGE: [[Layer; 7]; 3] = [
    around(Shape::new([1, 3, 3]), Layer::conv2d(9, [1, 1]), Layer::conv2d(9, [7, 7]).padding(3).groups(9)),
    around(Shape::new([1, 12]), Layer::conv1d(6, 1), Layer::conv1d(9, 9).padding(2)),
    around(Shape::new([1, 6, 6]), Layer::conv2d(1, [1, 1]), Layer::conv2d(2, [11, 11]).padding(5)),
];

/// Residual layers, batch norms, the mobile activations, uneven and dilated windows, and recurrent layers.
#[inline(never)]
fn draw_imported(stream: &mut Stream) -> [Layer; MOST_LAYERS] {
    let activation = pick(stream, &[Layer::relu6(), Layer::silu(), Layer::hardswish(), Layer::relu()]);
    let norm = Layer::batch_norm(pick(stream, &[0.0, 1e-3]));
    let norm = pick(stream, &[norm, norm, norm.frozen()]);
    let channels = draw(stream, 5);
    let last = Layer::linear(draw(stream, 3));
    match stream.below(3) {
        0 => [
            Layer::input(Shape::new([1, 1 + draw(stream, 4), 1 + draw(stream, 4)])),
            Layer::conv2d(channels, [2, 1]),
            Layer::residual(),
            Layer::branch(),
            Layer::conv2d(channels, [draw(stream, 3), draw(stream, 3)])
                .dilations([draw(stream, 2), draw(stream, 3)])
                .groups(pick(stream, &[1, channels]))
                .padding_same(),
            norm,
            activation,
            Layer::branch(),
            Layer::join(),
            Layer::global_avg_pool(),
        ],
        1 => {
            let pools = [Layer::max_pool2d([2, 3]), Layer::avg_pool2d([3, 2])];
            let pool =
                pick(stream, &[pools[0], pools[1], pools[1].count_padding(false)]).stride(draw(stream, 2));
            let sides = [[draw(stream, 2) - 1, draw(stream, 3)], [draw(stream, 3), draw(stream, 2) - 1]];
            [
                Layer::input(Shape::new([2 + draw(stream, 3), 2 + draw(stream, 3), CHANNELS_LAST])),
                Layer::channels_first(),
                Layer::conv2d(2, [1, 1]),
                Layer::conv2d(channels, [2, 2])
                    .dilation(draw(stream, 2))
                    .stride(draw(stream, 2))
                    .padding_sides(sides),
                norm,
                activation,
                pick(stream, &[pool.padding(1), pool.padding_same()]),
                Layer::channels_last(),
                Layer::flatten(),
                last,
            ]
        }
        _ => {
            let cell = |stream: &mut Stream| {
                let width = draw(stream, 5);
                pick(stream, &[Layer::gru(width), Layer::lstm(width)])
                    .bias(pick(stream, &[true, true, false]))
            };
            let steps = draw(stream, 5);
            [
                Layer::input(Shape::new([2 * steps])),
                Layer::reshape(Shape::new([2, steps])),
                Layer::conv1d(channels, 2).dilation(2).padding_ends([2, 0]),
                activation,
                cell(stream).all_steps(),
                norm,
                cell(stream),
                Layer::flatten(),
                norm,
                last,
            ]
        }
    }
}

/// The channels of an input that has them last, and their scaling.
const CHANNELS_LAST: usize = 2;
static MEAN: [f32; CHANNELS_LAST] = [0.0, -0.25];
static STD: [f32; CHANNELS_LAST] = [0.3, 1.7];

/// Has no gradient buffer, so each layer's gradient passes through the scratch.
const STEP_BY_STEP: Training = Training::new(Loss::Mse, Optimizer::sgd(0.1)).batch(1);

fn draw_training(stream: &mut Stream) -> Training {
    let sgd = Optimizer::sgd(0.1);
    let optimizer =
        pick(stream, &[sgd, sgd, sgd, sgd, sgd.momentum(0.9), sgd.clip(0.5), Optimizer::adamw(0.01)]);
    let loss = pick(stream, &[Loss::CrossEntropy, Loss::Mse, Loss::BceWithLogits]);
    Training::new(loss, optimizer.weight_decay(pick(stream, &[0.0, 0.01])))
        .batch(pick(stream, &[1, 2, 5, 7]))
        .micro_batch(pick(stream, &[4, 7, 7, 7]))
        .corrected(pick(stream, &[false, true]))
}

/// Not inlined, so that the layers are off the stack while the model trains.
#[inline(never)]
fn describe<'a>(
    case: u32,
    stream: &mut Stream,
    nodes: &'a mut [Node],
) -> Result<Description<&'a mut [Node]>> {
    if case >= FIRST_IMPORTED {
        return Description::in_storage(&draw_imported(stream), nodes);
    }
    let mut layers = match LARGE.get(case as usize) {
        Some(layers) => *layers,
        None if case >= FIRST_UNEVEN => draw_uneven_convolution(stream),
        None if case.is_multiple_of(3) => draw_layers(stream),
        None => draw_convolution(stream),
    };
    // A personal layer has no correction. As the first, it also moves behind the others among the weights.
    match case % 8 {
        4 => layers[1] = layers[1].personal(),
        7 => layers[6] = layers[6].personal(),
        _ => {}
    }
    Description::in_storage(&layers, nodes)
}

#[inline(never)]
fn train(
    case: u32,
    model: Model,
    training: Training,
    simd: Simd,
    start: &[f32],
    arena: &mut [f32],
) -> Result<u64> {
    let mut trainer = Trainer::new(model, training, simd, arena)?;
    trainer.write(Vector::Weights, 0, start)?;
    if trainer.vector_len(Vector::Correction) > 0 {
        FedDyn::new(0.3)?.before_training(&mut trainer)?;
    }
    let mut samples = Noise { case, outputs: model.output_shape().len(), loss: training.loss() };
    let losses = trainer.run(Turn { seed: 0, round: 1, client: case }, &mut samples)?;
    assert!(losses.total().is_finite());
    Ok(trainer.digest()? ^ u64::from(losses.total().to_bits()))
}

/// Not inlined, since a small chip has no room for a trunk's scratch beside the arena.
#[inline(never)]
fn check_trunks() {
    for (number, case) in int8_cases::all().enumerate() {
        if !case.holds(Simd::best()) {
            println!("int8 case {number}: {} gives other features than the stored ones", Simd::best());
            exit(1);
        }
    }
}

#[inline(never)]
fn train_models(digest: &mut Digest) -> Result<()> {
    let mut arena = [0.0; ARENA];
    let mut parameters = [0.0; MOST_PARAMETERS];
    let mut nodes = [Node::EMPTY; MOST_LAYERS];
    let mut stream = Stream::new(0, Purpose::User, 0, 0);
    let mut case = 0;
    while case < CASES {
        let description = describe(case, &mut stream, &mut nodes)?;
        let model = description.as_model();
        let is_large = (case as usize) < LARGE.len();
        let training = if is_large { STEP_BY_STEP } else { draw_training(&mut stream) };
        let training = training.balanced(case % 5 == 4 && training.loss() == Loss::CrossEntropy);
        if training.arena_len(&model) > ARENA || model.trained_len() + model.frozen_len() > MOST_PARAMETERS {
            assert!(!is_large);
            continue;
        }
        let (start, frozen) =
            parameters[..model.trained_len() + model.frozen_len()].split_at_mut(model.trained_len());
        model.initialize(0, case, start, frozen)?;
        let model = model.with_frozen(frozen);
        let model = if model.has_channels_last() { model.with_scaling(&MEAN, &STD) } else { model };
        // What an arena has to spare becomes scratch, which changes how a step cuts a layer.
        let len = if is_large || case % 2 == 0 { training.arena_len(&model) } else { ARENA };
        let arena = &mut arena[..len];
        let plain = train(case, model, training, Simd::SCALAR, start, arena)?;
        if Simd::best() != Simd::SCALAR && train(case, model, training, Simd::best(), start, arena)? != plain
        {
            println!("case {case}: {} differs from the plain routines", Simd::best());
            exit(1);
        }
        digest.update_bytes(&plain.to_le_bytes());
        case += 1;
    }
    Ok(())
}

fn run() -> Result<()> {
    check_trunks();
    let mut digest = Digest::new();
    train_models(&mut digest)?;
    uploads::pack_updates(&mut digest)?;
    println!("simd {}", Simd::best());
    println!("digest {:016x}", digest.finish());
    Ok(())
}

program!(run);

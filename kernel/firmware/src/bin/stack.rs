//! The stack that a FedDyn round takes on a Cortex-M4F with every Cargo feature on, for narrow and wide models.
//! It fails if one is past the limit.

#![no_std]
#![no_main]

use fedkern::{FedDyn, Layer, Loss, Optimizer, Result, Shape, Training};
use fedkern_firmware::board::{fail, println};
use fedkern_firmware::measure::{STACK_LIMIT, dense, measure};
use fedkern_firmware::program;

const fn convolutional(side: usize, channels: usize) -> [Layer; 12] {
    [
        Layer::input(Shape::new([1, side, side])),
        Layer::conv2d(channels, [3, 3]).padding(1),
        Layer::group_norm(1),
        Layer::parallel(),
        Layer::branch(),
        Layer::conv2d(channels, [3, 3]),
        Layer::global_avg_pool(),
        Layer::branch(),
        Layer::max_pool2d([2, 2]),
        Layer::join(),
        Layer::dropout(0.1),
        Layer::linear(10),
    ]
}

/// One-dimensional, with strides, groups and a parallel layer inside another.
const fn nested(length: usize, channels: usize) -> [Layer; 16] {
    [
        Layer::input(Shape::new([2, length])),
        Layer::conv1d(2 * channels, 3).stride(2).padding(2).groups(2),
        Layer::tanh(),
        Layer::parallel(),
        Layer::branch(),
        Layer::parallel(),
        Layer::branch(),
        Layer::conv1d(2 * channels, 2).stride(3).groups(channels).bias(false),
        Layer::branch_slice(0, 2),
        Layer::avg_pool1d(2),
        Layer::join(),
        Layer::branch(),
        Layer::group_norm(2),
        Layer::max_pool1d(3),
        Layer::join(),
        Layer::linear(10),
    ]
}

/// Two-dimensional, with strides, padding and groups.
const fn strided(side: usize, channels: usize) -> [Layer; 7] {
    [
        Layer::input_with_gradient(Shape::new([3, side, side])),
        Layer::conv2d(3 * channels, [5, 3]).strides([2, 1]).paddings([2, 1]).groups(3),
        Layer::sigmoid(),
        Layer::conv2d(channels, [1, 2]).stride(2),
        Layer::avg_pool2d([1, 1]),
        Layer::flatten(),
        Layer::linear(10),
    ]
}

/// What an imported image model has: channels last, a residual layer, uneven and dilated windows, and norms.
const fn mobile(side: usize, channels: usize) -> [Layer; 15] {
    [
        Layer::input(Shape::new([side, side, 2])),
        Layer::channels_first(),
        Layer::conv2d(channels, [3, 3]).stride(2).padding_same(),
        Layer::hardswish(),
        Layer::residual(),
        Layer::branch(),
        Layer::conv2d(channels, [2, 3]).dilation(2).padding_same(),
        Layer::batch_norm(1e-3),
        Layer::silu(),
        Layer::branch(),
        Layer::avg_pool2d([3, 3]).stride(1).padding_same().count_padding(false),
        Layer::join(),
        Layer::relu6(),
        Layer::global_avg_pool(),
        Layer::linear(10),
    ]
}

const fn recurrent(steps: usize, width: usize) -> [Layer; 5] {
    [
        Layer::input(Shape::new([3, steps])),
        Layer::lstm(width).all_steps(),
        Layer::gru(width).all_steps(),
        Layer::lstm(width),
        Layer::linear(10),
    ]
}

fn run() -> Result<()> {
    let (sgd, feddyn, mut all_met) = (Optimizer::sgd(0.01), Some(FedDyn::new(0.01)?), true);
    let models: [(&str, [&[Layer]; 2]); 6] = [
        ("dense", [&dense(3, 1, 10), &dense(1031, 67, 10)]),
        ("convolutional", [&convolutional(3, 1), &convolutional(14, 9)]),
        ("strided", [&strided(2, 1), &strided(19, 7)]),
        ("nested", [&nested(3, 1), &nested(101, 17)]),
        ("mobile", [&mobile(2, 1), &mobile(10, 9)]),
        ("recurrent", [&recurrent(2, 1), &recurrent(5, 17)]),
    ];
    let with = |optimizer| Training::new(Loss::CrossEntropy, optimizer).batch(7);
    let trainings = [
        ("SGD", with(sgd)),
        ("clipping", with(sgd.clip(1.0))),
        ("momentum", with(sgd.momentum(0.9))),
        ("Adam", with(Optimizer::adam(0.01))),
        ("balanced", with(sgd).balanced(true).cosine(3)),
    ];
    println!("model          training   narrow  wide  (bytes of stack, which must be under {STACK_LIMIT})");
    for (model, [narrow, wide]) in models {
        for (name, training) in trainings {
            let (narrow, wide) =
                (measure(narrow, training, feddyn)?.stack, measure(wide, training, feddyn)?.stack);
            let met = narrow.max(wide) < STACK_LIMIT;
            println!("{model:13}  {name:9}  {narrow:6}  {wide:4}{}", if met { "" } else { "  MISSED" });
            all_met &= met;
        }
    }
    if all_met { Ok(()) } else { fail("the limit was passed") }
}

program!(run);

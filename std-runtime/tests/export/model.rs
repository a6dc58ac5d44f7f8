// Written by `fedkern export`. Use it as `#[allow(dead_code)] #[rustfmt::skip] mod model;`.

use fedkern::{ClientRule, Layer, Loss, Model, Optimizer, Shape, Training, model};

/// The layers, the frozen weights and the scaling.
pub const MODEL: Model<'static> = model![
    Layer::input(Shape::new([2, 4, 3])),
    Layer::parallel(),
    Layer::branch_slice(0, 1),
    Layer::conv2d(2, [2, 1]).strides([1, 2]).paddings([1, 0]).frozen(),
    Layer::group_norm(1),
    Layer::conv2d(2, [1, 1]).groups(2).bias(false),
    Layer::max_pool2d([2, 1]).strides([1, 1]),
    Layer::avg_pool2d([2, 2]),
    Layer::leaky_relu(1e-7),
    Layer::global_avg_pool(),
    Layer::branch_slice(1, 2),
    Layer::flatten(),
    Layer::linear(1),
    Layer::tanh(),
    Layer::join(),
    Layer::parallel(),
    Layer::branch(),
    Layer::relu(),
    Layer::branch(),
    Layer::sigmoid(),
    Layer::join(),
    Layer::dropout(0.1),
    Layer::linear(3),
]
.with_frozen(&FROZEN)
.with_scaling(&MEAN, &STD);

/// How a device trains.
pub const TRAINING: Training =
    Training::new(Loss::CrossEntropy, Optimizer::sgd(0.03).momentum(0.5).weight_decay(1e-5).clip(2.5))
        .lr_decay(0.9)
        .steps(3)
        .batch(4)
        .micro_batch(3)
        .shuffle(false)
        .drop_last(true)
        .keep_state(true)
        .corrected(true);

/// What a client does in a round.
pub const RULE: ClientRule = ClientRule::feddyn(ALPHA);
/// The strength of FedDyn's penalty.
pub const ALPHA: f32 = 0.01;
/// The experiment's seed.
pub const SEED: u64 = 5;
/// A trainer's arena, in floats: 4092 bytes.
pub const ARENA_LEN: usize = TRAINING.arena_len(&MODEL);
/// The scratch to predict one sample in, in floats.
pub const SCRATCH_LEN: usize = MODEL.predict_len(1);
/// A store's slot, before it is rounded up to whole pages.
pub const SLOT_BYTES: u32 = 1024;
/// `MODEL.fingerprint(LABELS)`.
pub const FINGERPRINT: u64 = 0x6ea7a63d991adc53;
/// `MODEL.digest(&WEIGHTS)`.
pub const DIGEST: u64 = 0xbb300a92f33f07bf;

/// The classes, in the order of the outputs.
pub const LABELS: [&str; 3] = [
    "\"; */ #error \\", "??/\n// \u{e9}1", "plain",
];

/// The features, in the order of the inputs, if they came from a table.
pub const COLUMNS: [&str; 24] = [
    "*/ \"x\"", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13",
    "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23",
];

/// An input is scaled to `(x - mean) / std`.
#[allow(clippy::approx_constant)]
pub static MEAN: [f32; 2] = [
    4.8703704, 4.3703704,
];

/// The deviation that goes with each mean.
#[allow(clippy::approx_constant)]
pub static STD: [f32; 2] = [
    2.8515513, 2.9457836,
];

/// The parameters of the frozen layers.
#[allow(clippy::approx_constant)]
pub static FROZEN: [f32; 6] = [
    -0.13377182, 0.021203237, -0.3679332, -0.6923227, -0.21339631, 0.30991706,
];

/// The trained parameters, in PyTorch's order.
#[allow(clippy::approx_constant)]
pub static WEIGHTS: [f32; 40] = [
    0.9998781, 0.9907269, -0.0022271362, -0.0076937485, -0.21644695, 0.4458105, -0.18221454,
    0.33222765, 0.11113276, -0.21382621, 0.1592742, 0.15705273, 0.15046799, -0.30891094, 0.22742401,
    0.053008784, -0.093553945, -0.05399179, 0.11736748, -0.3511216, -0.05906919, -0.38404447,
    0.1437532, 0.028719962, -0.008537817, -0.306139, -0.11223249, 0.051910892, 0.08625583,
    -0.08745729, 0.43286532, -0.1000653, -0.139258, 0.23066668, 0.22016983, -0.35778788,
    -0.30769792, 0.19925766, -0.12908487, 0.29372558,
];

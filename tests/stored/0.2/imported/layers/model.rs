// Written by `fedkern export`. Use it as `#[allow(dead_code)] #[rustfmt::skip] mod model;`.

use fedkern::{ClientRule, Layer, Loss, Model, Optimizer, Shape, Training, model};

/// The layers, the frozen weights and the scaling.
pub const MODEL: Model<'static> = model![
    Layer::input(Shape::new([9, 2])),
    Layer::channels_first(),
    Layer::conv1d(4, 2).dilation(2).padding_ends([2, 0]),
    Layer::batch_norm(0.001),
    Layer::residual(),
    Layer::branch(),
    Layer::avg_pool1d(3).stride(1).padding(1).count_padding(false),
    Layer::silu(),
    Layer::branch(),
    Layer::max_pool1d(2).stride(1).padding_ends([0, 1]),
    Layer::relu6(),
    Layer::join(),
    Layer::reshape(Shape::new([4, 3, 3])),
    Layer::conv2d(2, [2, 2]).padding_sides([[0, 1], [0, 1]]),
    Layer::avg_pool2d([2, 2]).strides([1, 1]).padding_sides([[0, 1], [1, 0]]),
    Layer::max_pool2d([2, 2]).paddings([1, 1]),
    Layer::hardswish(),
    Layer::channels_last(),
    Layer::reshape(Shape::new([2, 4])),
    Layer::gru(2).all_steps().bias(false),
    Layer::lstm(2).all_steps(),
    Layer::parallel(),
    Layer::branch(),
    Layer::gru(1),
    Layer::branch(),
    Layer::lstm(2),
    Layer::join(),
]
.with_frozen(&FROZEN)
.with_scaling(&MEAN, &STD);

/// How a device trains.
pub const TRAINING: Training =
    Training::new(Loss::CrossEntropy, Optimizer::sgd(0.05).momentum(0.0).weight_decay(0.0))
        .lr_decay(0.9)
        .epochs(1)
        .batch(4)
        .shuffle(true)
        .drop_last(false)
        .keep_state(false)
        .corrected(true);

/// What a client does in a round.
pub const RULE: ClientRule = ClientRule::feddyn(ALPHA);
/// The strength of FedDyn's penalty.
pub const ALPHA: f32 = 0.01;
/// The experiment's seed.
pub const SEED: u64 = 3;
/// A trainer's arena, in floats: 11160 bytes.
pub const ARENA_LEN: usize = TRAINING.arena_len(&MODEL);
/// The scratch to predict one sample in, in floats.
pub const SCRATCH_LEN: usize = MODEL.predict_len(1);
/// A store's slot, before it is rounded up to whole pages.
pub const SLOT_BYTES: u32 = 2304;
/// `MODEL.fingerprint(LABELS)`.
pub const FINGERPRINT: u64 = 0x26ead76ccf35101c;
/// `MODEL.digest(&WEIGHTS)`.
pub const DIGEST: u64 = 0xc1417a9c12ac7679;

/// The classes, in the order of the outputs.
pub const LABELS: [&str; 3] = [
    "climb", "rest", "walk",
];

/// The features, in the order of the inputs, if they came from a table.
pub const COLUMNS: [&str; 18] = [
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
    "x15", "x16", "x17",
];

/// An input is scaled to `(x - mean) / std`.
#[allow(clippy::approx_constant)]
pub static MEAN: [f32; 2] = [
    4.814815, 2.1666667,
];

/// The deviation that goes with each mean.
#[allow(clippy::approx_constant)]
pub static STD: [f32; 2] = [
    3.2178557, 1.4174834,
];

/// The parameters of the frozen layers.
#[allow(clippy::approx_constant)]
pub static FROZEN: [f32; 8] = [
    0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0,
];

/// The trained parameters, in PyTorch's order.
#[allow(clippy::approx_constant)]
pub static WEIGHTS: [f32; 197] = [
    0.36053503, 0.399693, -0.47712013, 0.27759826, 0.30029708, -0.23171465, -0.006696976, 0.2074258,
    -0.017731676, 0.19957349, 0.29086867, 0.26479456, 0.21823469, -0.38313615, 0.19468442,
    -0.08285472, 0.20626193, -0.29375252, 0.47618252, -0.27235126, 0.999997, 0.9999998, 0.99995744,
    1.0000018, -4.010663e-6, 3.685554e-6, -5.1716266e-5, 1.4968605e-5, 0.098246686, 0.13262683,
    -0.09678393, -0.24423184, 0.06785313, -0.12946689, 0.018583907, 0.135706, 0.010723379,
    -0.17396975, 0.082932435, -0.20487343, 0.17068443, 0.13686123, 0.16348673, -0.117711164,
    0.07699896, 0.15644465, -0.05159131, 0.10931613, 0.018839998, 0.24896838, 0.18374059,
    0.22537705, -0.113140345, -0.12244812, -0.043449733, -0.15356657, 0.16469799, 0.23987885,
    0.003634711, -0.17449759, 0.122231856, -0.22932048, 0.039994914, -0.4345066, -0.28037775,
    -0.46343294, 0.3637951, -0.53244394, -0.015030818, 0.54255736, 0.3750677, -0.6394114,
    0.60044885, 0.54210234, 0.64830357, -0.55079097, 0.27454522, 0.7063872, -0.34146097, 0.5327707,
    -0.2814606, -0.002078748, -0.4576967, -0.30325043, -0.6101086, -0.1715106, 0.6164423,
    0.050836485, -0.42076316, -0.60375607, -0.67825603, -0.37450534, -0.05214891, 0.49046928,
    0.07715338, -0.6682343, -0.38490126, -0.5655456, 0.335379, -0.6831138, 0.23641628, 0.1567572,
    -0.32535267, -0.58188057, -0.5499256, -0.07443599, 0.2348336, -0.10621207, 0.51306385,
    0.5242292, 0.19347145, 0.21205768, -0.11687018, -0.12513985, 0.4394948, -0.43915972, -0.6918444,
    -0.09521508, -0.7007105, -0.4399407, 0.15172963, -0.073753476, 0.08646149, -0.26629522,
    0.48629937, -0.20201562, 0.015263409, 0.536421, 0.49919277, 0.49282688, 0.37628692, 0.25704917,
    -0.68268687, 0.20973463, -0.98158735, 0.2046336, -0.6616238, -0.018668426, 0.5160617,
    -0.28899094, -0.62407905, -0.2258707, 0.34675685, 0.52103823, -0.49277154, -0.93471134,
    0.06723069, 0.78004396, -0.56078017, -0.6101388, -0.471343, -0.36018047, -0.043286305,
    0.27692124, 0.06787895, 0.5419239, -0.326248, 0.30783182, 0.13410662, -0.09263853, 0.13535637,
    0.051806383, 0.35832432, 0.011623416, 0.090528965, -0.6175384, -0.22362821, -0.5533365,
    0.47814307, -0.18374635, -0.454262, 0.5940975, 0.37200257, 0.20072947, -0.46914077, -0.07585109,
    0.104629196, -0.5582625, 0.56540304, 0.5658963, 0.08704596, -0.3532154, -0.5164926, -0.6222641,
    0.3529061, 0.06631313, 0.18610625, 0.016688922, -0.13436759, -0.5938106, -0.36791927,
    0.22049585, -0.023925867, -0.48376185, 0.26585624, 0.17046979, 0.4067254,
];

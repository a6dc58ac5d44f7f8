// Written by `fedkern export`. Use it as `#[allow(dead_code)] #[rustfmt::skip] mod model;`.

use fedkern::{ClientRule, Layer, Loss, Model, Optimizer, Shape, Training, model};

/// The layers, the frozen weights and the scaling.
pub const MODEL: Model<'static> = model![
    Layer::input(Shape::new([5])),
    Layer::linear(3),
]
.with_trunk(TRUNK)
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
/// A trainer's arena, in floats: 464 bytes.
pub const ARENA_LEN: usize = TRAINING.arena_len(&MODEL);
/// The scratch to predict one sample in, in floats.
pub const SCRATCH_LEN: usize = MODEL.predict_len(1);
/// A store's slot, before it is rounded up to whole pages.
pub const SLOT_BYTES: u32 = 768;
/// `MODEL.fingerprint(LABELS)`.
pub const FINGERPRINT: u64 = 0xfb3a5d76df78aca4;
/// `MODEL.digest(&WEIGHTS)`.
pub const DIGEST: u64 = 0xd903ec2e191393fb;
/// The features that the trunk gives for one sample, with their channels last.
pub const FEATURE_SHAPE: [usize; 1] = [5];
/// The number of those features.
pub const FEATURES_LEN: usize = 5;
/// The trunk's int8 output q is the feature (q - zero point) * scale.
pub const FEATURE_SCALE: f32 = 0.013788476;
/// The int8 output that stands for a feature of 0.
pub const FEATURE_ZERO_POINT: i8 = -128;
/// The layers after the trunk, to train on stored features.
pub const HEAD: Model<'static> = MODEL.head();
/// Their arena, in floats.
pub const HEAD_ARENA_LEN: usize = TRAINING.arena_len(&HEAD);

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
pub static MEAN: [f32; 0] = [
];

/// The deviation that goes with each mean.
#[allow(clippy::approx_constant)]
pub static STD: [f32; 0] = [
];

/// The parameters of the frozen layers.
#[allow(clippy::approx_constant)]
pub static FROZEN: [f32; 0] = [
];

/// The trained parameters, in PyTorch's order.
#[allow(clippy::approx_constant)]
pub static WEIGHTS: [f32; 18] = [
    0.3224689, 0.36300302, -0.3816696, 0.29419294, 0.27261376, -0.20724358, -0.030637776,
    0.041806072, -0.16119774, 0.11931965, 0.26019087, 0.25602704, 0.29383054, -0.24325044,
    0.22930606, -0.06133026, 0.14361748, -0.23469287,
];

/// The int8 layers, checked at compile time.
pub const TRUNK: fedkern::Trunk<'static> = match fedkern::Trunk::new(&TRUNK_BYTES) {
    Ok(trunk) => trunk,
    Err(fedkern::Error::Feature { .. }) => panic!("this model needs fedkern's Cargo feature `int8`"),
    Err(error) => panic!("{}", error.summary()),
};

static TRUNK_BYTES: [u8; 627] = [
    70, 75, 73, 56, 1, 0, 0, 0, 5, 0, 0, 0, 76, 0, 0, 0, 144, 0, 0, 0, 24, 0, 0, 0, 1, 0, 0, 0, 9,
    0, 0, 0, 2, 0, 0, 0, 2, 251, 137, 128, 173, 60, 36, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 5, 0, 0, 0,
    1, 128, 15, 233, 97, 60, 0, 24, 0, 0, 0, 1, 0, 0, 0, 9, 0, 0, 0, 2, 0, 0, 0, 3, 251, 0, 0, 0, 0,
    1, 0, 0, 0, 7, 0, 0, 0, 3, 0, 0, 0, 3, 128, 128, 127, 96, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0,
    0, 0, 0, 0, 0, 0, 3, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 186, 254, 255,
    255, 202, 246, 255, 255, 129, 254, 255, 255, 127, 125, 184, 109, 201, 104, 212, 79, 145, 250,
    23, 124, 249, 250, 249, 50, 15, 127, 183, 173, 144, 233, 176, 37, 107, 33, 129, 250, 175, 127,
    124, 87, 208, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 7, 0, 0,
    0, 3, 0, 0, 0, 3, 128, 60, 0, 0, 0, 1, 0, 0, 0, 7, 0, 0, 0, 2, 0, 0, 0, 3, 128, 128, 127, 75, 0,
    0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0,
    0, 0, 1, 0, 0, 0, 132, 244, 255, 255, 210, 249, 255, 255, 77, 218, 254, 114, 109, 255, 202, 89,
    249, 250, 129, 213, 152, 127, 39, 243, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    0, 1, 0, 0, 0, 7, 0, 0, 0, 3, 0, 0, 0, 3, 128, 36, 0, 0, 0, 1, 0, 0, 0, 7, 0, 0, 0, 3, 0, 0, 0,
    3, 128, 128, 127, 123, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 5, 0, 0, 0, 1,
    0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 224, 3, 0, 0, 231, 7, 0, 0, 29, 5, 0, 0, 234, 43,
    2, 115, 59, 142, 253, 108, 16, 253, 35, 64, 249, 249, 250, 45, 53, 71, 14, 62, 24, 9, 2, 127,
    192, 74, 238, 202, 183, 254, 143, 227, 247, 239, 175, 77, 65, 85, 43, 129, 28, 69, 72, 83, 246,
    233, 247, 127, 206, 205, 171, 0, 158, 38, 253, 52, 255, 13, 53, 196, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    0, 0, 0, 0, 0, 0, 10, 60, 0, 0, 0, 1, 0, 0, 0, 7, 0, 0, 0, 2, 0, 0, 0, 2, 128, 0, 0, 0, 0, 1, 0,
    0, 0, 7, 0, 0, 0, 5, 0, 0, 0, 2, 128, 128, 127, 22, 0, 0, 0, 36, 0, 0, 0, 1, 0, 0, 0, 7, 0, 0,
    0, 3, 0, 0, 0, 2, 128, 7, 0, 0, 0, 4, 0, 0, 0, 0, 1, 0, 0, 0, 7, 0, 0, 0, 5, 0, 0, 0, 3, 128,
    36, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 5, 0, 0, 0, 3, 128, 128, 127, 32, 0, 0, 0, 1, 0, 0, 0, 1,
    0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0,
];

// Written by `fedkern export`. Use it as `#[allow(dead_code)] #[rustfmt::skip] mod model;`.

use fedkern::{ClientRule, Layer, Loss, Model, Optimizer, Shape, Training, model};

/// The layers, the frozen weights and the scaling.
pub const MODEL: Model<'static> = model![
    Layer::input(Shape::new([5])),
    Layer::linear(3),
]
.with_frozen(&FROZEN)
.with_scaling(&MEAN, &STD);

/// How a device trains.
pub const TRAINING: Training =
    Training::new(Loss::CrossEntropy, Optimizer::sgd(0.05).momentum(0.0).weight_decay(0.0))
        .lr_decay(1.0)
        .epochs(2)
        .batch(3)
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
/// A trainer's arena, in floats: 416 bytes.
pub const ARENA_LEN: usize = TRAINING.arena_len(&MODEL);
/// The scratch to predict one sample in, in floats.
pub const SCRATCH_LEN: usize = MODEL.predict_len(1);
/// A store's slot, before it is rounded up to whole pages.
pub const SLOT_BYTES: u32 = 768;
/// The whole model's, for a store and a fleet.
pub const FINGERPRINT: u64 = 0x236c62aee04e584d;
/// `MODEL.digest(&WEIGHTS)`.
pub const DIGEST: u64 = 0x97fd135bd8ceaf42;
/// The features that the trunk gives for one sample, with their channels last.
pub const FEATURE_SHAPE: [usize; 1] = [5];
/// The number of those features.
pub const FEATURES_LEN: usize = 5;
/// The trunk's int8 output q is the feature (q - zero point) * scale.
pub const FEATURE_SCALE: f32 = 0.013788476;
/// The int8 output that stands for a feature of 0.
pub const FEATURE_ZERO_POINT: i8 = -128;

/// The classes, in the order of the outputs.
pub const LABELS: [&str; 3] = [
    "climb", "rest", "walk",
];

/// The features, in the order of the inputs, if they came from a table.
pub const COLUMNS: [&str; 0] = [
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
    0.3224689, 0.30704874, -0.4264999, 0.24484912, 0.25604507, -0.20724358, -0.09479781, 0.09762531,
    -0.16086122, 0.16108297, 0.26019087, 0.3761413, 0.28284156, -0.19424312, 0.20411149,
    -0.08137391, 0.15145381, -0.22248556,
];

/// Scale a sample to `(x - mean) / std` before you compute its features.
#[allow(clippy::approx_constant)]
pub static SAMPLE_MEAN: [f32; 2] = [
    5.0, 2.0,
];

/// The deviation that goes with each mean.
#[allow(clippy::approx_constant)]
pub static SAMPLE_STD: [f32; 2] = [
    3.0, 1.5,
];

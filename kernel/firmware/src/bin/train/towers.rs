// Written by `fedkern export`. Use it as `#[allow(dead_code)] #[rustfmt::skip] mod model;`.

use fedkern::{ClientRule, Layer, Loss, Model, Optimizer, Shape, Training, model};

/// The layers, the frozen weights and the scaling.
pub const MODEL: Model<'static> = model![
    Layer::input(Shape::new([1, 8, 8])),
    Layer::conv2d(2, [3, 3]),
    Layer::relu(),
    Layer::parallel(),
    Layer::branch(),
    Layer::conv2d(2, [3, 3]).frozen(),
    Layer::max_pool2d([2, 2]),
    Layer::branch(),
    Layer::conv2d(3, [2, 2]).strides([2, 2]),
    Layer::tanh(),
    Layer::global_avg_pool(),
    Layer::join(),
    Layer::linear(10),
]
.with_frozen(&FROZEN)
.with_scaling(&MEAN, &STD);

/// How a device trains.
pub const TRAINING: Training =
    Training::new(Loss::CrossEntropy, Optimizer::sgd(0.05).momentum(0.0).weight_decay(0.001))
        .lr_decay(1.0)
        .epochs(2)
        .batch(2)
        .shuffle(true)
        .drop_last(false)
        .keep_state(false)
        .corrected(true);

/// What a client does in a round.
pub const RULE: ClientRule = ClientRule::feddyn(ALPHA);
/// The strength of FedDyn's penalty.
pub const ALPHA: f32 = 0.1;
/// The experiment's seed.
pub const SEED: u64 = 2;
/// A trainer's arena, in floats: 6528 bytes.
pub const ARENA_LEN: usize = TRAINING.arena_len(&MODEL);
/// The scratch to predict one sample in, in floats.
pub const SCRATCH_LEN: usize = MODEL.predict_len(1);
/// A store's slot, before it is rounded up to whole pages.
pub const SLOT_BYTES: u32 = 1792;
/// `MODEL.fingerprint(LABELS)`.
pub const FINGERPRINT: u64 = 0xb3a1a6fb57d10c3d;
/// `MODEL.digest(&WEIGHTS)`.
pub const DIGEST: u64 = 0x7ce890d52dfaf5f4;

/// The classes, in the order of the outputs.
pub const LABELS: [&str; 10] = [
    "0", "1", "2", "3", "4", "5", "6", "7", "8", "9",
];

/// The features, in the order of the inputs, if they came from a table.
pub const COLUMNS: [&str; 64] = [
    "p0", "p1", "p2", "p3", "p4", "p5", "p6", "p7", "p8", "p9", "p10", "p11", "p12", "p13", "p14",
    "p15", "p16", "p17", "p18", "p19", "p20", "p21", "p22", "p23", "p24", "p25", "p26", "p27",
    "p28", "p29", "p30", "p31", "p32", "p33", "p34", "p35", "p36", "p37", "p38", "p39", "p40",
    "p41", "p42", "p43", "p44", "p45", "p46", "p47", "p48", "p49", "p50", "p51", "p52", "p53",
    "p54", "p55", "p56", "p57", "p58", "p59", "p60", "p61", "p62", "p63",
];

/// An input is scaled to `(x - mean) / std`.
#[allow(clippy::approx_constant)]
pub static MEAN: [f32; 1] = [
    4.871875,
];

/// The deviation that goes with each mean.
#[allow(clippy::approx_constant)]
pub static STD: [f32; 1] = [
    6.012941,
];

/// The parameters of the frozen layers.
#[allow(clippy::approx_constant)]
pub static FROZEN: [f32; 38] = [
    -0.22268249, -0.069558546, -0.09360363, -0.17720638, -0.08095463, -0.12312329, 0.17663656,
    -0.103771955, 0.07400695, 0.09169958, -0.095688105, 0.19059068, 0.22749336, 0.057932056,
    0.10496988, -0.12114407, 0.21456571, 0.072164595, 0.19661191, -0.09546658, -0.21545285,
    -0.15429102, -0.06690554, -0.18183896, 0.014221556, -0.23426321, -0.22749622, 0.12854992,
    0.07267578, 0.028141733, -0.14257412, -0.07384558, -0.045453552, -0.12087225, -0.14571726,
    -0.12765972, 0.22100769, 0.121834464,
];

/// The trained parameters, in PyTorch's order.
#[allow(clippy::approx_constant)]
pub static WEIGHTS: [f32; 167] = [
    0.054031294, 0.103089534, 0.10324423, -0.05907067, 0.11232138, 0.08577716, 0.2676427,
    0.15480272, -0.09624644, -0.0550737, 0.013684392, 0.26515898, 0.31467348, -0.06391001,
    -0.28231475, 0.18567324, 0.24973369, 0.28579485, 0.23147671, -0.100758836, -0.33487874,
    0.021491563, 0.24859749, 0.014490339, -0.28588802, -0.044218954, -0.20520891, 0.14011778,
    -0.331825, -0.05676974, -0.29926905, 0.34886673, -0.33619854, 0.21528319, 0.15077196,
    -0.15182875, 0.32494283, -0.12902609, -0.11204997, -0.17775825, 0.13436167, -0.11439021,
    0.08167625, 0.18511122, 0.20536068, -0.12382702, -0.050790954, 0.24046789, 0.02420812,
    -0.120421834, -0.104036696, 0.18152216, 0.005026514, -0.19175059, 0.12607476, 0.15120359,
    -0.18155746, 0.2272954, -0.083562374, -0.20781712, 0.15334824, 0.12187835, -0.14371732,
    -0.24326086, 0.16215214, 0.13941266, -0.047468312, -0.2450616, -0.08223848, -0.12477625,
    -0.15596995, 0.0605665, -0.07814846, 0.025534017, -0.01588089, -0.29482582, 0.14781287,
    0.11477325, -0.06121455, 0.041033052, 0.1275003, -0.0052285856, 0.058464628, 0.11495128,
    0.082906015, 0.10805372, -0.1755695, -0.17963526, 0.2972088, -0.26671925, -0.024496632,
    -0.25762194, -0.059622817, -0.15885732, 0.14858235, 0.26023102, -0.1279994, 0.23549147,
    -0.06469444, -0.2861678, 0.22710997, 0.08871616, 0.14134595, 0.01461365, -0.05184584,
    -0.14939886, -0.07137994, -0.008603377, -0.06438278, -0.28956354, 0.265682, -0.28539982,
    0.18082583, -0.009378343, 0.263445, -0.22449714, -0.14647958, 0.077740155, 0.17484812,
    0.26337743, -0.08174517, -0.086803995, -0.15835857, 0.18868876, -0.054786228, -0.09544087,
    -0.2608597, -0.12381201, 0.18702897, -0.20991331, -0.12606998, -0.060411695, -0.26310328,
    0.2849867, -0.26138186, 0.14998107, 0.13386148, 0.0663577, -0.14793943, 0.29538965, -0.27603337,
    0.05173316, -0.25860384, -0.039949298, 0.20524843, -0.034302156, 0.23520185, -0.052179247,
    0.2639742, 0.24876212, 0.13848439, 0.19987383, 0.106498, -0.09374422, 0.2861277, 0.12767793,
    -0.25736117, 0.08770623, 0.11089055, 0.20991448, -0.28244922, 0.09618435, 0.21337171,
    -0.18127954, -0.006817947, -0.283148, -0.24098952,
];

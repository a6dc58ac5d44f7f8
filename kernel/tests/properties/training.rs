//! The local update gives the same bits however it is run.

use fedkern::*;
use proptest::prelude::*;

use crate::models::{RandomModel, Style};
use crate::{cases, noise};

pub const ROWS: usize = 11;
pub const TURN: Turn = Turn { seed: 7, round: 3, client: 2 };

pub fn trainings() -> impl Strategy<Value = Training> {
    let sgd = Optimizer::sgd(0.02);
    let optimizers =
        vec![sgd, sgd, sgd.momentum(0.9), sgd.clip(0.5), Optimizer::adam(0.01), Optimizer::adamw(0.01)];
    let losses = vec![Loss::CrossEntropy, Loss::Mse, Loss::BceWithLogits];
    (prop::sample::select(optimizers), prop::sample::select(losses), 1..8_usize, any::<[bool; 2]>()).prop_map(
        |(optimizer, loss, batch, [decay, corrected])| {
            let optimizer = optimizer.weight_decay(if decay { 0.01 } else { 0.0 });
            Training::new(loss, optimizer).batch(batch).steps(3).lr_decay(0.9).corrected(corrected)
        },
    )
}

pub fn data(model: &Model, loss: Loss) -> (Vec<f32>, Vec<f32>) {
    let targets = (0..ROWS * loss.target_len(model.output_shape().len())).map(|at| (at % 3 % 2) as f32);
    (noise(1, ROWS * model.input_shape().len()), targets.collect())
}

pub fn ready<'a>(
    random: &'a RandomModel,
    training: Training,
    simd: Simd,
    arena: &'a mut [f32],
) -> Trainer<'a> {
    let mut trainer = Trainer::new(random.model(), training, simd, arena).unwrap();
    trainer.write(Vector::Weights, 0, &random.weights).unwrap();
    if trainer.set_correction_scale(0.1).is_ok() {
        trainer.write(Vector::Correction, 0, &noise(2, random.model().shared_len())).unwrap();
    }
    trainer
}

pub fn read(trainer: &Trainer, vector: Vector) -> Vec<f32> {
    let mut values = vec![f32::NAN; trainer.vector_len(vector)];
    trainer.read(vector, 0, &mut values).unwrap();
    values
}

pub fn outcome(trainer: &Trainer) -> (Vec<f32>, Vec<f32>, LossSum) {
    (read(trainer, Vector::Weights), read(trainer, Vector::State), trainer.losses())
}

pub fn train(
    random: &RandomModel,
    training: Training,
    simd: Simd,
    spare: usize,
) -> (Vec<f32>, Vec<f32>, LossSum) {
    let (x, y) = data(&random.model(), training.loss());
    let mut arena = vec![f32::NAN; training.arena_len(&random.model()) + spare];
    let mut trainer = ready(random, training, simd, &mut arena);
    trainer.run(TURN, &mut Table::new(ROWS, &x, &y).unwrap()).unwrap();
    outcome(&trainer)
}

/// Fails once, on its `nth` read.
pub struct Flaky<'a>(pub Table<'a, f32, f32>, pub usize);

impl Samples for Flaky<'_> {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn read(&mut self, row: usize, features: &mut [f32], target: &mut [f32]) -> Result<()> {
        self.1 = self.1.wrapping_sub(1);
        if self.1 == 0 { Err(Error::Sample { row, code: 5 }) } else { self.0.read(row, features, target) }
    }
}

proptest! {
    #![proptest_config(cases(225))]

    #[test]
    fn every_path_ends_on_the_plain_one_s_bits(seed: u64, training in trainings(), micro_batch in 1..5_usize) {
        let random = RandomModel::new(seed, Style::Any, false);
        let plain = train(&random, training.buffered(true), Simd::SCALAR, 0);
        prop_assert_ne!(&plain.0, &random.weights);
        for simd in Simd::available() {
            prop_assert_eq!(&train(&random, training, simd, 0), &plain, "updating during the backward pass, on {}", simd);
            prop_assert_eq!(&train(&random, training, simd, Model::FAST_SCRATCH), &plain, "with spare room, on {}", simd);
            prop_assert_eq!(&train(&random, training.micro_batch(micro_batch), simd, 99), &plain, "in parts, on {}", simd);
        }
    }

    #[test]
    fn one_element_less_than_the_exact_arena_is_an_error(seed: u64, training in trainings()) {
        let random = RandomModel::new(seed, Style::Any, false);
        let needed = training.arena_len(&random.model());
        let refusal = Trainer::new(random.model(), training, Simd::best(), &mut vec![0.0; needed - 1]).err();
        prop_assert_eq!(refusal, Some(Error::ShortBuffer { what: "the arena", needed, given: needed - 1 }));
    }

    #[test]
    fn vectors_pass_in_pieces_of_any_size(seed: u64, training in trainings(), piece in 1..90_usize) {
        let random = RandomModel::new(seed, if seed.is_multiple_of(3) { Style::Personal } else { Style::Any }, false);
        let mut arena = vec![0.0; training.arena_len(&random.model())];
        let mut trainer = ready(&random, training, Simd::best(), &mut arena);
        prop_assert_eq!(trainer.digest(), random.model().digest(&random.weights));
        for vector in [Vector::Weights, Vector::Correction, Vector::State] {
            let values = noise(seed, trainer.vector_len(vector));
            for (index, part) in values.chunks(piece).enumerate() {
                trainer.write(vector, index * piece, part).unwrap();
            }
            prop_assert_eq!(&read(&trainer, vector), &values);
            let mut back = vec![0.0; values.len()];
            for (index, part) in back.chunks_mut(piece).enumerate() {
                trainer.read(vector, index * piece, part).unwrap();
            }
            prop_assert_eq!(&back, &values);
            prop_assert!(trainer.write(vector, values.len(), &[0.0]).is_err());
        }
    }

    #[test]
    fn a_step_that_fails_can_be_tried_again(seed: u64, training in trainings(), nth in 1..4_usize, micro_batch in 1..9_usize) {
        let (random, training) = (RandomModel::new(seed, Style::Any, false), training.micro_batch(micro_batch));
        let (x, y) = data(&random.model(), training.loss());
        let mut arena = vec![0.0; training.arena_len(&random.model())];
        let mut trainer = ready(&random, training, Simd::best(), &mut arena);
        let mut samples = Flaky(Table::new(ROWS, &x, &y).unwrap(), nth);
        let failure = trainer.run(TURN, &mut samples);
        prop_assert!(matches!(failure, Err(Error::Sample { code: 5, .. })), "{failure:?}");
        while trainer.step(&mut samples).unwrap() {}
        prop_assert_eq!(outcome(&trainer), train(&random, training, Simd::best(), 0));
    }
}

#[test]
fn an_overflow_at_an_output_that_reads_only_padding_spoils_the_update() {
    const MODEL: Model = model![
        Layer::input(Shape::new([1, 1])),
        Layer::conv1d(1, 1).padding(1).bias(false),
        Layer::flatten(),
        Layer::linear(1).bias(false).frozen(),
    ];
    // The loss's gradient is 4, so only that of the first output overflows.
    let model = MODEL.with_frozen(&[f32::MAX, 1.0, 0.0]);
    let plain = Training::new(Loss::Mse, Optimizer::sgd(0.1));
    for simd in Simd::available() {
        for training in [plain, plain.buffered(true)] {
            let mut arena = vec![0.0; training.arena_len(&model)];
            let mut trainer = Trainer::new(model, training, simd, &mut arena).unwrap();
            trainer.write(Vector::Weights, 0, &[1.0]).unwrap();
            trainer.run(TURN, &mut Table::new(1, &[2.0_f32], &[0.0_f32]).unwrap()).unwrap();
            assert!(read(&trainer, Vector::Weights)[0].is_nan(), "on {simd}");
        }
    }
}

proptest! {
    #![proptest_config(cases(150))]

    /// Only a level with vectors, and with scratch to spare, takes a small perceptron's step in one pass.
    #[test]
    fn a_small_perceptron_trains_as_on_the_plain_level(
        hidden in prop::collection::vec((1..7_usize, any::<bool>()), 1..4),
        (inputs, classes, batch) in (1..40_usize, 1..18_usize, 1..35_usize),
        [last_bias, decay, corrected, scaled] in any::<[bool; 4]>(),
    ) {
        const ROWS: usize = 43;
        let mut layers = vec![Layer::input(Shape::new([inputs]))];
        for (eights, bias) in hidden {
            layers.extend([Layer::linear(8 * eights).bias(bias), Layer::relu()]);
        }
        layers.push(Layer::linear(classes).bias(last_bias));
        let description = Description::in_storage(&layers, vec![Node::EMPTY; layers.len()]).unwrap();
        let model = description.as_model();
        let model = if scaled { model.with_scaling(&[0.25], &[1.5]) } else { model };
        let optimizer = Optimizer::sgd(0.05).weight_decay(if decay { 0.01 } else { 0.0 });
        let training = Training::new(Loss::CrossEntropy, optimizer).batch(batch).corrected(corrected);
        let features = noise(1, ROWS * inputs);
        let labels = Vec::from_iter((0..ROWS).map(|row| (row * 7 % classes) as f32));
        let mut weights = vec![0.0; model.trained_len()];
        model.initialize(1, 0, &mut weights, &mut []).unwrap();

        let train = |simd| {
            let mut arena = vec![f32::NAN; training.arena_len(&model) + Model::FAST_SCRATCH];
            let mut trainer = Trainer::new(model, training, simd, &mut arena).unwrap();
            trainer.write(Vector::Weights, 0, &weights).unwrap();
            if trainer.set_correction_scale(0.1).is_ok() {
                trainer.write(Vector::Correction, 0, &weights).unwrap();
            }
            trainer.run(TURN, &mut Table::new(ROWS, &features, &labels).unwrap()).unwrap();
            outcome(&trainer)
        };
        let plain = train(Simd::SCALAR);
        for simd in Simd::available() {
            prop_assert_eq!(&train(simd), &plain, "{}", simd);
        }
    }
}

#[test]
fn clipping_that_is_turned_on_or_off_later_changes_no_vector_and_no_bit() {
    const MODEL: Model =
        model![Layer::input(Shape::new([7])), Layer::linear(24), Layer::relu(), Layer::linear(5)];
    let with = |optimizer| Training::new(Loss::CrossEntropy, optimizer).corrected(true).buffered(true);
    let plain = with(Optimizer::sgd(0.1));
    let clipped = with(Optimizer::sgd(0.1).clip(0.1));
    let (features, labels) = data(&MODEL, Loss::CrossEntropy);
    let train = |first, then| {
        let mut arena = vec![0.0; plain.arena_len(&MODEL)];
        let mut trainer = Trainer::new(MODEL, first, Simd::best(), &mut arena).unwrap();
        trainer.write(Vector::Weights, 0, &noise(1, MODEL.trained_len())).unwrap();
        trainer.write(Vector::Correction, 0, &noise(2, MODEL.trained_len())).unwrap();
        trainer.set_training(then).unwrap();
        trainer.run(TURN, &mut Table::new(ROWS, &features, &labels).unwrap()).unwrap();
        outcome(&trainer)
    };
    assert_eq!(train(plain, clipped), train(clipped, clipped));
    assert_eq!(train(clipped, plain), train(plain, plain));
}

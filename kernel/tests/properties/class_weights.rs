//! Class weights, given and balanced.

use fedkern::*;
use proptest::prelude::*;

use crate::cases;
use crate::models::{RandomModel, Style};
use crate::training::{Flaky, ROWS, TURN, data, outcome, read, ready, train};

static WEIGHTS: [f32; 20] =
    [0.3, 2.5, 1.0, 0.0, 7.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0];

const SGD: Training = Training::new(Loss::CrossEntropy, Optimizer::sgd(1.0)).shuffle(false);
const BCE: Training = Training::new(Loss::BceWithLogits, Optimizer::sgd(1.0)).shuffle(false);
const THREE: Model = model![Layer::input(Shape::new([1])), Layer::linear(3)];
const ONE: Model = model![Layer::input(Shape::new([1])), Layer::linear(1)];

/// The biases after a round from zeros on features of zero, and the round's loss.
fn biases(model: Model, training: Training, labels: &[f32]) -> Result<(Vec<f32>, f32)> {
    let mut arena = vec![0.0; training.arena_len(&model)];
    let mut trainer = Trainer::new(model, training, Simd::best(), &mut arena)?;
    let losses = trainer.run(TURN, &mut Table::new(labels.len(), &vec![0_u8; labels.len()], labels)?)?;
    Ok((read(&trainer, Vector::Weights).split_off(model.trained_len() / 2), losses.total()))
}

#[track_caller]
fn assert_near((biases, loss): (Vec<f32>, f32), expected: &[f32], expected_loss: f32) {
    let is_near = |value: f32, expected: f32| (value - expected).abs() < 1e-6 * (1.0 + expected.abs());
    assert!(biases.iter().zip(expected).all(|(&bias, &expected)| is_near(bias, expected)), "{biases:?}");
    assert!(is_near(loss, expected_loss), "{loss}");
}

#[test]
fn a_weight_counts_in_a_batch_of_one_and_the_batch_s_size_still_divides() {
    // Every class has the chance 1/3, so a row of class c moves the biases by weight·(onehot − 1/3) / rows.
    let weighted = SGD.class_weights(&[3.0, 6.0, 9.0]);
    assert_near(biases(THREE, weighted, &[1.0]).unwrap(), &[-2.0, 4.0, -2.0], 6.0 * 3_f32.ln());
    assert_near(
        biases(THREE, weighted, &[0.0, 0.0, 2.0]).unwrap(),
        &[1.0 / 3.0, -5.0 / 3.0, 4.0 / 3.0],
        15.0 * 3_f32.ln(),
    );
    // Here it is weight·(target − 1/2) / rows.
    let weighted = BCE.class_weights(&[2.0, 10.0]);
    assert_near(biases(ONE, weighted, &[0.0, 1.0]).unwrap(), &[2.0], 12.0 * 2_f32.ln());
}

#[test]
fn balanced_weights_come_from_the_classes_that_the_client_holds() {
    // Four rows of two classes: 4 / (2·3) and 4 / (2·1).
    let labels = [2.0, 0.0, 2.0, 2.0];
    for batch in [1, 3, 4] {
        let given = SGD.batch(batch).class_weights(&[2.0, 99.0, 4.0 / 6.0]);
        assert_eq!(biases(THREE, SGD.batch(batch).balanced(true), &labels), biases(THREE, given, &labels));
    }
    assert_near(biases(ONE, BCE.balanced(true), &[0.0, 0.0, 1.0, 0.0]).unwrap(), &[0.0], 4.0 * 2_f32.ln());
    assert_eq!(biases(THREE, SGD.balanced(true), &[]), Ok((vec![0.0; 3], 0.0)));
}

#[test]
fn each_round_counts_anew_and_a_batch_of_rows_at_a_time() {
    let training = SGD.batch(2).steps(1).balanced(true);
    assert_eq!(training.arena_len(&THREE), training.balanced(false).arena_len(&THREE) + 3);
    let mut arena = vec![0.0; training.arena_len(&THREE)];
    let mut trainer = Trainer::new(THREE, training, Simd::best(), &mut arena).unwrap();
    for labels in [[0.0, 1.0, 1.0, 1.0, 1.0], [2.0, 0.0, 0.0, 2.0, 1.0]] {
        trainer.clear(Vector::Weights);
        trainer.begin(TURN, 5).unwrap();
        let mut samples = Table::new(5, &[0_u8; 5], &labels).unwrap();
        assert_eq!([(); 4].map(|()| trainer.step(&mut samples).unwrap()), [true, true, true, false]);
        assert_eq!(read(&trainer, Vector::Weights)[3..], biases(THREE, training, &labels).unwrap().0);
    }
}

#[test]
fn weights_that_do_not_suit_are_refused() {
    let mse = Training::new(Loss::Mse, Optimizer::sgd(1.0));
    for (model, training, labels, expected) in [
        (THREE, SGD.class_weights(&[1.0, 2.0]), [0.0], "class weights: expected 3, but got 2"),
        (ONE, BCE.class_weights(&[1.0]), [0.0], "class weights: expected 2, but got 1"),
        (THREE, SGD.class_weights(&[1.0, -2.0, 1.0]), [0.0], "a class weight is -2"),
        (THREE, SGD.class_weights(&[1.0, f32::NAN, 1.0]), [0.0], "a class weight is NaN"),
        (ONE, mse.balanced(true), [0.0], "not the mean squared error"),
        (THREE, BCE.balanced(true), [0.0], "binary cross-entropy with class weights: expected 1, but got 3"),
        (ONE, BCE.class_weights(&[1.0, 2.0]), [0.5], "row 0 has the label 0.5"),
        (ONE, BCE.balanced(true), [2.0], "row 0 has the label 2"),
        (THREE, SGD.balanced(true), [3.0], "row 0 has the label 3"),
    ] {
        let message = biases(model, training, &labels).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }

    let mut arena = vec![0.0; SGD.arena_len(&THREE)];
    let mut trainer = Trainer::new(THREE, SGD, Simd::best(), &mut arena).unwrap();
    assert!(matches!(trainer.set_training(SGD.balanced(true)), Err(Error::ShortBuffer { .. })));
    assert!(matches!(trainer.set_training(SGD.class_weights(&[1.0])), Err(Error::Length { .. })));
}

fn weighted(random: &RandomModel, batch: usize, is_balanced: bool) -> Training {
    let training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.02)).batch(batch).steps(3);
    training.class_weights(&WEIGHTS[..random.model().output_shape().len()]).balanced(is_balanced)
}

proptest! {
    #![proptest_config(cases(40))]

    #[test]
    fn every_path_ends_on_the_plain_one_s_bits(seed: u64, batch in 1..=ROWS, is_balanced: bool, classes in 2..18_usize) {
        let perceptron = [Layer::input(Shape::new([5])), Layer::linear(8), Layer::relu(), Layer::linear(classes)];
        for random in [RandomModel::new(seed, Style::Any, false), RandomModel::of(&perceptron, seed)] {
            let training = weighted(&random, batch, is_balanced);
            let plain = train(&random, training.buffered(true), Simd::SCALAR, 0);
            prop_assert_ne!(&plain.0, &train(&random, training.class_weights(&[]), Simd::best(), 0).0);
            for simd in Simd::available() {
                prop_assert_eq!(&train(&random, training, simd, Model::FAST_SCRATCH), &plain, "on {}", simd);
                prop_assert_eq!(&train(&random, training.micro_batch(3), simd, 0), &plain, "in parts, on {}", simd);
            }
        }
    }

    #[test]
    fn a_count_that_fails_can_be_tried_again(batch in 1..=ROWS, nth in 1..ROWS + 3) {
        let random = RandomModel::of(&[Layer::input(Shape::new([2])), Layer::linear(3)], 0);
        let training = weighted(&random, batch, true);
        let (x, y) = data(&random.model(), training.loss());
        let mut arena = vec![0.0; training.arena_len(&random.model())];
        let mut trainer = ready(&random, training, Simd::best(), &mut arena);
        let mut samples = Flaky(Table::new(ROWS, &x, &y).unwrap(), nth);
        prop_assert!(trainer.run(TURN, &mut samples).is_err());
        while trainer.step(&mut samples).unwrap() {}
        prop_assert_eq!(outcome(&trainer), train(&random, training, Simd::best(), 0));
    }
}

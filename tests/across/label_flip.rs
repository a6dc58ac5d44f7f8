//! Clients that flip their labels train as they would on rows that were flipped beforehand.

use fedkern_runtime::data::{Dataset, Raw};
use fedkern_runtime::experiment::{Experiment, LayerSpec};
use fedkern_runtime::ndarray::{Array1, Array2};
use fedkern_runtime::{Options, Result, Setup};

use crate::simulate;

const ROWS: usize = 60;
const FLIPPING: [&str; 2] = ["attack.share=1", "attack.kind=label_flip"];

fn features() -> Array2<f32> {
    Array2::from_shape_fn((ROWS, 3), |(row, column)| ((row * 7 + column * 5) % 11) as f32 / 11.0)
}

/// Of unequal classes.
fn labels(classes: u8) -> Array1<u8> {
    Array1::from_shape_fn(ROWS, |row| ((row % 7) as u8).min(classes - 1))
}

fn setup(data: Dataset, outputs: usize, changes: &[&str]) -> Result<Setup> {
    let plain = ["data.test_fraction=0", "clients.partition=iid", "clients.count=5", "rounds=2"];
    let mut experiment = Experiment::builtin(&[&plain, changes].concat())?;
    experiment.model.layers = vec![LayerSpec::linear(outputs)];
    let raw = Raw::new(data, None, &experiment.data)?;
    Setup::with_data(experiment, raw)
}

fn trained(data: Dataset, outputs: usize, changes: &[&str]) -> Vec<f32> {
    simulate(&setup(data, outputs, changes).unwrap(), Options::default()).weights().to_vec()
}

#[test]
fn indices_one_hot_rows_and_a_single_logit_are_all_reversed() {
    let cases: [(u8, usize, &[&str]); 6] = [
        (4, 4, &["model.loss=cross_entropy"]),
        (4, 4, &["model.loss=cross_entropy", "local.class_weights=balanced"]),
        (4, 4, &["model.loss=mse"]),
        (3, 3, &["model.loss=bce_with_logits"]),
        (2, 2, &["model.loss=bce_with_logits"]),
        (2, 1, &["model.loss=bce_with_logits"]),
    ];
    for (classes, outputs, changes) in cases {
        let honest = Dataset::classification(&features(), &labels(classes)).unwrap();
        let flipped = Dataset::classification(&features(), &(classes - 1 - labels(classes))).unwrap();
        let attacked = trained(honest.clone(), outputs, &[changes, &FLIPPING].concat());
        assert_eq!(attacked, trained(flipped, outputs, changes), "{changes:?}");
        assert_ne!(attacked, trained(honest, outputs, changes));
    }
}

#[test]
fn one_logit_s_chances_are_reversed_and_a_regression_is_refused() {
    let chances = labels(5).mapv(|label| f32::from(label) / 4.0);
    let [honest, flipped] =
        [chances.clone(), 1.0 - chances].map(|y| Dataset::regression(&features(), &y).unwrap());
    let logit = ["model.loss=bce_with_logits"];
    assert_eq!(trained(honest.clone(), 1, &[&logit[..], &FLIPPING].concat()), trained(flipped, 1, &logit));

    let refusal = setup(honest, 1, &[&["model.loss=mse"][..], &FLIPPING].concat()).unwrap_err();
    assert!(refusal.to_string().contains("label_flip needs labels that are classes"), "{refusal}");
}

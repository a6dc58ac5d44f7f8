//! Any bytes as a model's description. One that is accepted comes back from its own bytes and, if small, trains.

#![no_main]

use fedkern::{
    Description, DescriptionParts, Loss, Model, Node, Optimizer, Simd, Table, Trainer, Training, Turn, Vector,
};
use fedkern_fuzz::{noise, same};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(parts) = DescriptionParts::split(bytes) else { return };
    let Some(description) = read(parts.layers) else { return };
    let head = description.as_model();
    let model = parts.trunk.map_or(head, |trunk| head.with_trunk(trunk));

    let written = encoded(&model);
    let parts_again = DescriptionParts::split(&written).unwrap();
    let again = read(parts_again.layers).unwrap();
    assert_eq!((parts_again.trunk, encoded(&again.as_model())), (parts.trunk, encoded(&head)));
    assert!(again.as_model().tensors().eq(model.tensors()));

    let training = Training::new(Loss::Mse, Optimizer::sgd(0.01)).batch(2);
    if training.arena_len(&model).saturating_add(model.frozen_len()) < 4000 {
        run(model, training);
    }
});

fn read(bytes: &[u8]) -> Option<Description<Vec<Node>>> {
    Description::from_bytes(bytes, vec![Node::EMPTY; Node::count_in(bytes).ok()?]).ok()
}

fn encoded(model: &Model) -> Vec<u8> {
    let mut bytes = Vec::new();
    model.encode(|piece| bytes.extend(piece));
    bytes
}

/// The exact sizes suffice, and nothing reads memory that it has not written.
fn run(model: Model, training: Training) {
    let (mut weights, mut frozen) = (vec![0.0; model.trained_len()], vec![0.0; model.frozen_len()]);
    model.initialize(0, 0, &mut weights, &mut frozen).unwrap();
    let model = model.with_frozen(&frozen);
    if model.check().is_err() {
        return assert!(model.trunk().is_some(), "only a trunk can fail to fit");
    }
    let (x, y) = (noise(1, 2 * model.input_shape().len()), noise(2, 2 * model.output_shape().len()));
    let outcome = |filler: f32| {
        let (mut outputs, mut arena) = (vec![filler; y.len()], vec![filler; training.arena_len(&model)]);
        model
            .predict(Simd::SCALAR, &weights, &x, &mut outputs, &mut vec![filler; model.predict_len(1)])
            .unwrap();
        let mut trainer = Trainer::new(model, training, Simd::SCALAR, &mut arena).unwrap();
        let mut trained = weights.clone();
        trainer.write(Vector::Weights, 0, &weights).unwrap();
        trainer.run(Turn { seed: 0, round: 1, client: 0 }, &mut Table::new(2, &x, &y).unwrap()).unwrap();
        trainer.read(Vector::Weights, 0, &mut trained).unwrap();
        [outputs, trained].concat()
    };
    let is_same = same(&outcome(0.0), &outcome(f32::NAN));
    // A damaged trunk may read a part of its scratch that no operator wrote.
    assert!(is_same || model.trunk().is_some());
}

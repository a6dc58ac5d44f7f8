//! Personal layers train like any others, and nothing of a federation reaches them.

use fedkern::tensor::View;
use fedkern::*;
use proptest::prelude::*;

use crate::models::{RandomModel, Style};
use crate::training::{ROWS, TURN, data, read, train, trainings};
use crate::{cases, noise};

/// A vector of `marked`, as the same model without the marks has it.
fn in_model_order(marked: &Model, vector: &[f32]) -> Vec<f32> {
    let trained = marked.tensors().filter(|tensor| !tensor.frozen);
    trained.flat_map(|tensor| vector[tensor.range].to_vec()).collect()
}

/// The local update of [`train`], by a tape on the model without its marks and a correction that is added here.
fn train_by_hand(marked: &Model, plain: &RandomModel, training: Training, is_corrected: bool) -> Vec<f32> {
    let model = plain.model();
    let mut offsets = noise(2, marked.shared_len());
    offsets.resize(marked.trained_len(), f32::NAN);
    let offsets = in_model_order(marked, &offsets);
    let (features, targets) = data(&model, training.loss());
    let inputs = model.input_shape().len();
    let outputs = model.output_shape().len();

    let optimizer = training.optimizer_in(TURN.round);
    let mut weights = plain.weights.clone();
    let mut state = vec![0.0; optimizer.state_len(weights.len())];
    for batch in training.batches(TURN, ROWS).unwrap() {
        let pick = |all: &[f32], width: usize| {
            Vec::from_iter(batch.rows().flat_map(|row| all[row * width..][..width].to_vec()))
        };
        let rows = batch.rows().len();
        let x = pick(&features, inputs);
        let y = pick(&targets, training.loss().target_len(outputs));
        let mut tape = Tape::new(Simd::SCALAR, vec![0.0; model.tape_len(rows)]);
        let x = View::new(&x, Shape::new([rows, inputs])).unwrap();
        let output = tape.forward(&model, &weights, &[x], Some(batch.dropout_key())).unwrap();
        let mut dy = vec![0.0; output.len()];
        let losses = &mut LossSum::default();
        training.loss().evaluate(Simd::SCALAR, outputs, output, &y, rows, &mut dy, losses).unwrap();
        let mut gradient = vec![0.0; weights.len()];
        tape.backward(&model, &weights, &dy, &mut gradient).unwrap();
        for ((gradient, weight), offset) in gradient.iter_mut().zip(&weights).zip(&offsets) {
            if is_corrected && !offset.is_nan() {
                *gradient = weight.mul_add(0.1, *gradient) - offset;
            }
        }
        optimizer.step(Simd::SCALAR, &mut weights, &mut gradient, &mut state, None).unwrap();
    }
    weights
}

proptest! {
    #![proptest_config(cases(80))]

    #[test]
    fn the_marks_move_parameters_and_change_no_value(seed: u64) {
        let marked = RandomModel::new(seed, Style::Personal, false);
        let plain = RandomModel::new(seed, Style::Any, false);
        let model = marked.model();
        let mut end = 0;
        for personal in [false, true] {
            for tensor in model.tensors().filter(|tensor| !tensor.frozen && tensor.personal == personal) {
                prop_assert_eq!(tensor.range.start, end);
                end = tensor.range.end;
            }
            prop_assert_eq!(end, if personal { model.trained_len() } else { model.shared_len() });
        }
        prop_assert_eq!(&in_model_order(&model, &marked.weights), &plain.weights);
        prop_assert_eq!(model.digest(&marked.weights), plain.model().digest(&plain.weights));
        prop_assert_eq!(model.fingerprint([""]) == plain.model().fingerprint([""]), model.personal_len() == 0);

        let mut bytes = Vec::new();
        model.encode(|piece| bytes.extend_from_slice(piece));
        let again = Description::from_bytes(&bytes, vec![Node::EMPTY; model.description().len()]).unwrap();
        prop_assert!(again.as_model().tensors().eq(model.tensors()));
    }

    #[test]
    fn on_every_path_only_shared_weights_are_corrected(seed: u64, training in trainings(), is_corrected: bool) {
        let training = training.corrected(is_corrected);
        let marked = RandomModel::new(seed, Style::Personal, false);
        let model = marked.model();
        let buffered = train(&marked, training.buffered(true), Simd::SCALAR, 0);
        for simd in Simd::available() {
            prop_assert_eq!(&train(&marked, training, simd, 0), &buffered, "on {}", simd);
            prop_assert_eq!(&train(&marked, training.micro_batch(2), simd, Model::FAST_SCRATCH), &buffered);
        }

        let expected = train_by_hand(&model, &RandomModel::new(seed, Style::Any, false), training, is_corrected);
        // A clip's norm is added up in another order there.
        let tolerance = if training.optimizer_in(1).settings().clip.is_some() { 1e-5 } else { 0.0 };
        for (weight, expected) in in_model_order(&model, &buffered.0).into_iter().zip(expected) {
            prop_assert!((weight - expected).abs() <= tolerance, "{} is not {}", weight, expected);
        }
    }

    #[test]
    fn a_stage_has_its_own_shared_and_personal_parameters(seed: u64, cut: prop::sample::Index) {
        let random = RandomModel::new(seed, Style::Personal, false);
        let model = random.model();
        let layers = model.layer_costs().count();
        let cut = 1 + cut.index(layers - 1);
        let predict = |model: &Model, weights: &[f32], input: &[f32]| {
            let mut output = vec![0.0; model.output_shape().len()];
            model.predict(Simd::best(), weights, input, &mut output, &mut vec![0.0; model.predict_len(1)]).unwrap();
            output
        };
        let mut values = noise(1, model.input_shape().len());
        let expected = predict(&model, &random.weights, &values);
        for stage in [0..cut, cut..layers].map(|layers| model.stage(layers).unwrap()) {
            let weights = stage.ranges_in_whole().map(|range| &random.weights[range]).concat();
            values = predict(&stage, &weights, &values);
        }
        prop_assert_eq!(values, expected);
    }
}

#[test]
fn a_perceptron_s_step_in_one_pass_leaves_any_personal_layer_uncorrected() {
    let training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.05)).batch(4).corrected(true);
    for marks in 1..8 {
        let linear = |place: usize, out| match marks >> place & 1 {
            0 => Layer::linear(out),
            _ => Layer::linear(out).personal(),
        };
        let input = Layer::input(Shape::new([5]));
        let random = RandomModel::of(
            &[input, linear(0, 16), Layer::relu(), linear(1, 8), Layer::relu(), linear(2, 3)],
            1,
        );
        let plain = train(&random, training.buffered(true), Simd::SCALAR, 0);
        for simd in Simd::available() {
            assert_eq!(train(&random, training, simd, Model::FAST_SCRATCH), plain, "{marks:03b} on {simd}");
        }
    }
}

#[test]
fn a_block_passes_its_mark_on_and_frozen_wins() {
    const MODEL: Model = model![
        Layer::input(Shape::new([1])),
        Layer::residual().personal(),
        Layer::branch(),
        Layer::linear(1),
        Layer::relu(),
        Layer::linear(1).frozen().personal(),
        Layer::branch().frozen(),
        Layer::linear(1).personal(),
        Layer::join(),
        Layer::linear(2),
    ];
    assert_eq!((MODEL.shared_len(), MODEL.personal_len(), MODEL.frozen_len()), (4, 2, 4));
    let layers = Vec::from_iter(MODEL.description().map(|layer| layer.to_string()));
    assert_eq!(layers[3..6], ["linear(1).personal()", "relu()", "linear(1).frozen()"]);
}

const HALF: Model = model![Layer::input(Shape::new([2])), Layer::linear(3).personal(), Layer::linear(2)];
const ALL: Model =
    model![Layer::input(Shape::new([2])), Layer::linear(3).personal(), Layer::linear(2).personal()];
const SGD: Training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1)).batch(4).corrected(true);

#[test]
fn the_mark_is_flag_4_of_a_description() {
    let mut bytes = Vec::new();
    HALF.encode(|piece| bytes.extend_from_slice(piece));
    assert_eq!(bytes, b"FKD\x01\x03\0\0\0\x01\0\x01\0\0\0\x02\0\0\0\x02\x06\x03\0\0\0\x02\x02\x02\0\0\0");
}

#[test]
fn a_turn_reads_and_sends_only_the_shared_part_under_every_rule() {
    let rules = [ClientRule::FEDAVG, ClientRule::fedprox(0.1), ClientRule::feddyn(0.1), ClientRule::SCAFFOLD];
    for (model, rule, levels) in
        rules.into_iter().flat_map(|rule| [(HALF, rule, 0), (HALF, rule, 7), (ALL, rule, 0), (ALL, rule, 7)])
    {
        let rule = rule.quantized(levels, 4);
        let shared_len = model.shared_len();
        let before = noise(1, model.trained_len());
        let control = noise(2, shared_len);
        let start = &mut StartSlices::new(&before[..shared_len]).with_controls(&control, &control);
        let (features, labels) = data(&model, Loss::CrossEntropy);
        let mut samples = Table::new(ROWS, &features, &labels).unwrap();

        let mut arena = vec![0.0; SGD.arena_len(&model)];
        let mut trainer = Trainer::new(model, SGD, Simd::best(), &mut arena).unwrap();
        assert_eq!(trainer.vector_len(Vector::Correction), shared_len);
        trainer.write(Vector::Weights, 0, &before).unwrap();
        rule.begin(&mut trainer, TURN, ROWS, start).unwrap();
        while trainer.step(&mut samples).unwrap() {}
        let mut upload = rule.finish(&mut trainer, start).unwrap();
        let mut bytes = vec![0; upload.bytes_len()];
        upload.read(&trainer, start, 0, &mut bytes).unwrap();

        let after = read(&trainer, Vector::Weights);
        assert_ne!(after[shared_len..], before[shared_len..]);
        if levels == 0 {
            assert!(bytes.into_iter().eq(after[..shared_len].iter().flat_map(|weight| weight.to_le_bytes())));
        } else {
            // Each bucket has a norm, and four bits for each of its four elements.
            assert_eq!(bytes.len(), shared_len / 4 * (4 + 2));
        }
    }
}

#[test]
fn a_personal_weight_that_has_blown_up_spoils_the_turn() {
    for weight in [f32::INFINITY, -ExactSum::MAX_CHANGE] {
        let mut arena = vec![0.0; SGD.arena_len(&HALF)];
        let mut trainer = Trainer::new(HALF, SGD, Simd::best(), &mut arena).unwrap();
        ClientRule::FEDAVG.begin(&mut trainer, TURN, 1, &mut ()).unwrap();
        while trainer.step(&mut Table::new(1, &[1_u8, 1], &[0_u8]).unwrap()).unwrap() {}
        trainer.write(Vector::Weights, 9, &[weight]).unwrap();
        let refusal = ClientRule::FEDAVG.finish(&mut trainer, &mut ()).unwrap_err();
        assert_eq!(refusal, Error::BadUpdate { index: 9, change: weight });
    }
}

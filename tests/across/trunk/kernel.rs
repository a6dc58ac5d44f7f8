//! The kernel's part. Each expected value comes from the trunk alone and the head alone.

use fedkern::tensor::View;
use fedkern::{
    Description, DescriptionParts, Error, Layer, Loss, Model, Node, Optimizer, Purpose, Shape, Simd, Stream,
    Table, Tape, Trainer, Training, Trunk, Turn, Vector, model,
};

use super::features_of;
use super::model::{FEATURES_LEN, MEAN, STD, TRUNK};

const ROWS: usize = 7;
const SAMPLE_LEN: usize = TRUNK.input_shape().len();

const DENSE: Model =
    model![Layer::input(Shape::new([FEATURES_LEN])), Layer::linear(16), Layer::relu(), Layer::linear(3)];
/// Its activations outgrow the trunk's scratch, and its convolution moves the workspace to a cache line.
const WIDE: Model = model![
    Layer::input(Shape::new([1, FEATURES_LEN])),
    Layer::conv1d(24, 2),
    Layer::dropout(0.25),
    Layer::global_avg_pool(),
    Layer::linear(3)
];

fn whole(head: Model<'static>) -> Model<'static> {
    head.with_trunk(TRUNK).with_scaling(&MEAN, &STD)
}

fn samples() -> Vec<f32> {
    let mut stream = Stream::new(1, Purpose::User, 0, 0);
    (0..ROWS * SAMPLE_LEN).map(|_| 8.0 * stream.uniform()).collect()
}

fn start(model: &Model) -> Vec<f32> {
    let mut weights = vec![0.0; model.trained_len()];
    model.initialize(0, 0, &mut weights, &mut []).unwrap();
    weights
}

fn encoded(model: &Model) -> Vec<u8> {
    let mut bytes = Vec::new();
    model.encode(|piece| bytes.extend(piece));
    bytes
}

#[test]
fn a_sample_is_scaled_along_its_last_axis_before_the_trunk() {
    let samples = samples();
    let mut expected = Vec::new();
    for sample in samples.chunks(SAMPLE_LEN) {
        let mut scratch = [0.0; TRUNK.scratch_len()];
        for (at, (scaled, value)) in TRUNK.input(&mut scratch).unwrap().iter_mut().zip(sample).enumerate() {
            *scaled = (value - MEAN[at % 2]) / STD[at % 2];
        }
        let mut features = [0.0; FEATURES_LEN];
        TRUNK.run(Simd::SCALAR, &mut scratch, &mut features).unwrap();
        expected.extend(features);
    }
    assert_ne!(expected[..FEATURES_LEN], expected[FEATURES_LEN..][..FEATURES_LEN]);
    assert_eq!(features_of(&samples), expected);
}

#[test]
fn a_float_model_that_starts_by_moving_its_channels_is_scaled_along_its_last_axis() {
    const TURNS: Model = model![Layer::input_with_gradient(Shape::new([3, 2])), Layer::channels_first()];
    let model = TURNS.with_scaling(&[1.0, 10.0], &[2.0, 4.0]);
    assert!(model.has_channels_last() && !DENSE.has_channels_last());
    assert!(TURNS.with_scaling(&[0.0; 3], &[1.0; 3]).check().is_err());

    let mut tape = Tape::new(Simd::best(), vec![0.0; model.tape_len(1)]);
    let x = View::new(&[1.0, 10.0, 3.0, 22.0, 5.0, 26.0], Shape::new([1, 3, 2])).unwrap();
    assert_eq!(tape.forward(&model, &[], &[x], None).unwrap(), [0.0, 1.0, 2.0, 0.0, 3.0, 4.0]);
    tape.backward(&model, &[], &[4.0; 6], &mut []).unwrap();
    let gradient = tape.input_gradients(&model).unwrap().flatten().next().unwrap();
    assert!(gradient.iter().eq([2.0, 1.0, 2.0, 1.0, 2.0, 1.0]));
}

#[test]
fn samples_and_their_features_predict_alike_in_any_scratch() {
    let samples = samples();
    for head in [DENSE, WIDE] {
        let predict = |model: Model, inputs: &[f32], spare: usize| {
            let mut outputs = [0.0; ROWS * 3];
            let mut scratch = vec![f32::NAN; model.predict_len(1) + spare];
            model.predict(Simd::best(), &start(&head), inputs, &mut outputs, &mut scratch).unwrap();
            outputs
        };
        let expected = predict(head, &features_of(&samples), 0);
        for spare in (0..400).step_by(13).chain([2 * Model::FAST_SCRATCH]) {
            assert_eq!(predict(whole(head), &samples, spare), expected);
        }
    }
}

#[test]
fn samples_and_their_features_train_alike_in_any_arena() {
    let samples = samples();
    let sgd = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1)).epochs(2);
    for head in [DENSE, WIDE] {
        for training in [sgd.batch(1), sgd.batch(4), sgd.batch(ROWS).micro_batch(3)] {
            let digest = |model: Model, inputs: &[f32], spare: usize| {
                let mut arena = vec![f32::NAN; training.arena_len(&model) + spare];
                let mut trainer = Trainer::new(model, training, Simd::best(), &mut arena).unwrap();
                trainer.write(Vector::Weights, 0, &start(&head)).unwrap();
                let mut rows = Table::new(ROWS, inputs, &[0_u8, 1, 2, 2, 1, 0, 1]).unwrap();
                trainer.run(Turn { seed: 0, round: 1, client: 0 }, &mut rows).unwrap();
                trainer.digest().unwrap()
            };
            let expected = digest(head, &features_of(&samples), 0);
            assert_eq!(digest(whole(head).head(), &features_of(&samples), 0), expected);
            for spare in [0, 9, 100, Model::FAST_SCRATCH] {
                assert_eq!(digest(whole(head), &samples, spare), expected);
            }
        }
    }
}

#[test]
fn a_tape_and_a_first_stage_run_the_trunk() {
    let samples = samples();
    let forward = |model: Model, inputs: &[f32], shape: Shape| {
        let weights = &start(&DENSE)[..model.trained_len()];
        let mut tape = Tape::new(Simd::best(), vec![f32::NAN; model.tape_len(ROWS)]);
        let outputs =
            tape.forward(&model, weights, &[View::new(inputs, shape).unwrap()], None).unwrap().to_vec();
        let mut gradient = vec![0.0; weights.len()];
        tape.backward(&model, weights, &outputs, &mut gradient).unwrap();
        (outputs, gradient)
    };
    for layers in [0..3, 0..1] {
        let head = DENSE.stage(layers.clone()).unwrap();
        let expected = forward(head, &features_of(&samples), Shape::new([ROWS, FEATURES_LEN]));
        for shape in [Shape::new([ROWS, 9, 2]), Shape::new([ROWS, SAMPLE_LEN])] {
            assert_eq!(forward(whole(DENSE).stage(layers.clone()).unwrap(), &samples, shape), expected);
        }
    }
    assert_eq!(whole(DENSE).stage(1..3).unwrap().trunk(), None);
}

#[test]
fn a_description_carries_the_trunk_into_the_fingerprint() {
    let bytes = encoded(&whole(DENSE));
    let len = (TRUNK.bytes().len() as u32).to_le_bytes();
    assert_eq!(bytes, [b"FKD\x02\x01\0\0\0", &len[..], TRUNK.bytes(), &encoded(&DENSE)].concat());
    let parts = DescriptionParts::split(&bytes).unwrap();
    assert_eq!((parts.trunk, parts.fingerprint, parts.layers), (Some(TRUNK), None, &encoded(&DENSE)[..]));

    let read =
        |bytes: &[u8]| Description::from_bytes(DescriptionParts::split(bytes)?.layers, [Node::EMPTY; 4]);
    assert!(read(&bytes).is_ok() && (0..bytes.len()).all(|len| read(&bytes[..len]).is_err()));
    // Layers are never read without their trunk.
    assert!(matches!(
        Description::from_bytes(&bytes, [Node::EMPTY; 4]),
        Err(Error::Version { found: 2, .. })
    ));

    let changed = |at: usize| {
        let mut bytes = TRUNK.bytes().to_vec();
        bytes[at] ^= 1;
        Some(whole(DENSE).with_trunk(Trunk::new(&bytes).ok()?).fingerprint(["a"]))
    };
    let others = Vec::from_iter((0..TRUNK.bytes().len()).step_by(7).filter_map(changed));
    assert!(!others.is_empty() && !others.contains(&whole(DENSE).fingerprint(["a"])));
}

#[test]
fn what_does_not_fit_a_trunk_is_refused() {
    const FLOWS: Model = model![Layer::input_with_gradient(Shape::new([FEATURES_LEN])), Layer::linear(1)];
    const TWO: Model = model![
        Layer::input(Shape::new([1])),
        Layer::input(Shape::new([FEATURES_LEN - 1])),
        Layer::parallel(),
        Layer::branch(),
        Layer::branch(),
        Layer::join()
    ];
    let refusal = |model: Model| model.check().unwrap_err().to_string();
    assert!(refusal(whole(FLOWS)).contains("no gradient"));
    assert!(refusal(whole(TWO)).contains("inputs of the layers after a trunk"));
    assert!(refusal(whole(DENSE).with_scaling(&[0.0; 9], &[1.0; 9])).contains("one for each channel"));

    let features = |model: Model, [sample, features, scratch]: [usize; 3]| {
        model.features(Simd::best(), &vec![0.0; sample], &mut vec![0.0; features], &mut vec![0.0; scratch])
    };
    let exact = [SAMPLE_LEN, FEATURES_LEN, TRUNK.scratch_len()];
    assert!(features(whole(DENSE), exact).is_ok() && features(DENSE, exact).is_err());
    for short in 0..exact.len() {
        let mut lens = exact;
        lens[short] -= 1;
        assert!(features(whole(DENSE), lens).is_err());
    }
}

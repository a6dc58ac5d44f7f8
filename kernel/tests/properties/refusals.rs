//! Bad input gets an error with its numbers, and never a panic.

use fedkern::tensor::View;
use fedkern::*;
use proptest::prelude::*;

use crate::cases;

const FLAT: Layer = Layer::input(Shape::new([4]));
const SIGNAL: Layer = Layer::input(Shape::new([6, 10]));

fn plan(layers: &[Layer]) -> Result<Description<Vec<Node>>> {
    Description::in_storage(layers, vec![Node::EMPTY; layers.len()])
}

#[test]
fn layers_that_do_not_fit_are_named() {
    let (parallel, branch, join) = (Layer::parallel(), Layer::branch(), Layer::join());
    let cases: [(&[Layer], &str); 12] = [
        (&[SIGNAL, Layer::linear(3)], "layer 1 (linear) does not fit its input of shape [6, 10]"),
        (&[SIGNAL, Layer::conv1d(4, 13).padding(1)], "a kernel of 13 is longer than the 12"),
        (&[SIGNAL, Layer::conv1d(4, 3).groups(4)], "4 groups do not divide 6 channels"),
        (&[SIGNAL, Layer::conv2d(4, [3, 3])], "[channels, height, width]"),
        (&[SIGNAL, parallel, Layer::branch_slice(2, 7), join], "the slice 2..7"),
        (&[SIGNAL, parallel, Layer::branch_slice(2, 4), Layer::branch_slice(3, 5), join], "the slice 3..5"),
        (&[FLAT, FLAT, parallel, branch, join], "2 inputs need as many branches, not 1"),
        (&[FLAT, parallel, branch], "ends before a parallel layer's join"),
        (&[FLAT, join], "no parallel layer is open"),
        (&[FLAT, Layer::relu().stride(2)], "only convolutions and pools take a stride"),
        (&[FLAT, Layer::linear(usize::MAX)], "would pass 1073741824 parameters"),
        (&[Layer::relu()], "starts with its input"),
    ];
    for (layers, expected) in cases {
        let message = plan(layers).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn imported_layers_that_do_not_fit_are_named() {
    let (residual, branch, join) = (Layer::residual(), Layer::branch(), Layer::join());
    let conv = Layer::conv1d(6, 3);
    let cases: [(&[Layer], &str); 20] = [
        (&[SIGNAL, residual, branch, conv, branch, join], "one shape, but axis 1 is 8 and 10"),
        (&[SIGNAL, residual, branch, Layer::flatten(), branch, join], "as many axes as each other"),
        (&[SIGNAL, residual, Layer::branch_slice(0, 6), join], "takes no slice"),
        (&[SIGNAL, residual, join], "a residual layer needs at least one branch"),
        (&[SIGNAL, residual, branch], "ends before a residual layer's join"),
        (&[FLAT, FLAT, residual, branch, branch, join], "several inputs need a parallel layer"),
        (&[SIGNAL, conv.dilation(5)], "the kernel spans 11, but it slides over only 10"),
        (&[SIGNAL, conv.dilation(0)], "the dilation must be at least 1"),
        (&[SIGNAL, conv.stride(0).padding_same()], "the stride must be at least 1"),
        (&[SIGNAL, conv.padding_sides([[0, 0], [1, 2]])], "only 2-D convolutions and pools"),
        (&[SIGNAL, Layer::max_pool1d(2).dilation(2)], "only convolutions take a dilation"),
        (&[SIGNAL, Layer::max_pool1d(2).padding_ends([0, 2])], "less than its kernel"),
        (&[SIGNAL, Layer::max_pool1d(2).count_padding(false)], "only average pools"),
        (&[SIGNAL, Layer::batch_norm(-1e-5)], "eps must be finite and not negative"),
        (&[SIGNAL, Layer::batch_norm(f32::NAN)], "eps must be finite and not negative"),
        (&[SIGNAL, Layer::reshape(Shape::new([7, 9]))], "60 elements cannot be seen as 63"),
        (&[SIGNAL, Layer::reshape(Shape::new([1, 2, 3, 10]))], "one to three axes"),
        (
            &[FLAT, Layer::gru(3)],
            "layer 1 (gru) does not fit its input of shape [4]: it takes [features, steps]",
        ),
        (&[SIGNAL, Layer::lstm(1 << 14)], "would pass 1073741824 parameters"),
        (&[FLAT, Layer::linear(3).all_steps()], "only recurrent layers"),
    ];
    for (layers, expected) in cases {
        let message = plan(layers).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_label_out_of_range_is_named_and_changes_nothing() {
    const MODEL: Model = model![Layer::input(Shape::new([1])), Layer::linear(3)];
    const TRAINING: Training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1)).shuffle(false);
    let mut arena = [0.0; TRAINING.arena_len(&MODEL)];
    let mut trainer = Trainer::new(MODEL, TRAINING, Simd::best(), &mut arena).unwrap();
    let (before, turn) = (trainer.digest(), Turn { seed: 0, round: 1, client: 0 });
    for label in [3.0, -1.0, 0.5, f32::INFINITY] {
        let outcome = trainer.run(turn, &mut Table::new(2, &[1_u8, 1], &[0.0, label]).unwrap());
        assert_eq!((outcome, trainer.digest()), (Err(Error::Label { row: 1, label, classes: 3 }), before));
    }
    assert_eq!(trainer.run(turn, &mut Table::<u8, u8>::new(0, &[], &[]).unwrap()).unwrap().mean(), None);
}

#[test]
fn inputs_of_unequal_batch_sizes_are_refused() {
    const MODEL: Model =
        model![FLAT, FLAT, Layer::parallel(), Layer::branch(), Layer::branch(), Layer::join()];
    let inputs = [
        View::new(&[0.0; 8], Shape::new([2, 4])).unwrap(),
        View::new(&[0.0; 4], Shape::new([1, 4])).unwrap(),
    ];
    let refusal =
        Tape::new(Simd::best(), [0.0; MODEL.tape_len(2)]).forward(&MODEL, &[], &inputs, None).unwrap_err();
    assert_eq!(refusal.to_string(), "forward: the shapes [2, 4] and [1, 4] do not go together");
}

#[test]
fn alpha_must_be_above_zero() {
    assert_eq!(FedDyn::new(0.0).unwrap_err().to_string(), "alpha is 0, but must be finite and above 0");
}

fn any_layer() -> impl Strategy<Value = Layer> {
    let size = || prop_oneof![6 => 0..5_usize, 1 => Just(1 << 29), 1 => Just(usize::MAX)];
    (0..25_usize, size(), size(), size()).prop_map(|(kind, a, b, c)| match kind {
        0 => Layer::input(Shape::new([a, b])),
        1 => Layer::linear(a),
        2 => Layer::conv1d(a, b).padding(c),
        3 => Layer::conv2d(2, [a, b]).groups(c),
        4 => Layer::max_pool1d(a).stride(b),
        5 => Layer::group_norm(a),
        6 => Layer::flatten(),
        7 | 8 => Layer::parallel(),
        9 | 10 => Layer::branch(),
        11 => Layer::branch_slice(a, b),
        12 | 13 => Layer::residual(),
        14 => Layer::conv1d(6, a).dilation(b).stride(c).padding_same(),
        15 => Layer::conv1d(2, 3).dilation(a).padding_ends([b, c]),
        16 => Layer::avg_pool1d(a).padding_ends([b, c]),
        17 => Layer::max_pool1d(a).stride(b).padding_same(),
        18 => Layer::gru(a).all_steps(),
        19 => Layer::lstm(a),
        20 => Layer::reshape(Shape::new([a, b, c.saturating_mul(5)])),
        21 => Layer::channels_first(),
        _ => Layer::join(),
    })
}

proptest! {
    #![proptest_config(cases(40_000))]

    #[test]
    fn any_list_of_layers_is_refused_or_runs(rest in prop::collection::vec(any_layer(), 0..6)) {
        match plan(&[&[SIGNAL], &rest[..]].concat()) {
            Err(error) => prop_assert!(matches!(error, Error::Layer { .. } | Error::TooLarge { .. }), "{error}"),
            Ok(description) if description.as_model().tape_len(1) + description.as_model().trained_len() < 100_000 => {
                let model = description.as_model();
                let (weights, x) = (vec![0.0; model.trained_len()], vec![0.0; model.input_shape().len()]);
                let (mut y, mut scratch) = (vec![f32::NAN; model.output_shape().len()], vec![0.0; model.predict_len(1)]);
                model.predict(Simd::best(), &weights, &x, &mut y, &mut scratch).unwrap();
                prop_assert!(y.iter().all(|&y| y == 0.0));

                let mut tape = Tape::new(Simd::best(), vec![f32::NAN; model.tape_len(1)]);
                let mut gradient = weights.clone();
                tape.forward(&model, &weights, &[View::new(&x, Shape::new([1, x.len()])).unwrap()], None).unwrap();
                tape.backward(&model, &weights, &y, &mut gradient).unwrap();
                prop_assert_eq!(gradient, weights);
            }
            Ok(_) => {}
        }
    }
}

//! What the layers that imported models bring say of themselves: their bytes, their Rust, their tensors and memory.

use fedkern::*;
use proptest::prelude::*;

use crate::cases;
use crate::models::{RandomModel, Style};

const LINE: Layer = Layer::input(Shape::new([2, 10]));
const PLANE: Layer = Layer::input(Shape::new([2, 9, 10]));

fn plan(layers: &[Layer]) -> Description<Vec<Node>> {
    Description::in_storage(layers, vec![Node::EMPTY; layers.len()]).unwrap()
}

fn bytes(model: &Model) -> Vec<u8> {
    let mut bytes = Vec::new();
    model.encode(|piece| bytes.extend(piece));
    bytes
}

/// Stored states in the field would stop loading if a code changed. The Rust export prints each layer.
#[test]
fn each_layer_has_its_documented_bytes_and_prints_as_it_is_built() {
    macro_rules! check {
        ($input:expr, $code:expr, $flags:expr, $fields:expr, $($calls:tt)+) => {
            let layer = Layer::$($calls)+;
            assert_eq!(layer.to_string(), stringify!($($calls)+));
            let fields: &[u32] = &$fields;
            let expected = Vec::from_iter([$code, $flags].into_iter().chain(fields.iter().flat_map(|field| field.to_le_bytes())));
            let description = plan(&[$input, layer]);
            let bytes = bytes(&description.as_model());
            assert!(bytes.ends_with(&expected), "{layer}: {bytes:?}");
            let again = Description::from_bytes(&bytes, [Node::EMPTY; 2]).unwrap();
            assert!(again.as_model().description().eq(description.as_model().description()), "{layer}");
        };
    }
    check!(LINE, 21, 2, [4, 1, 3, 1, 6, 0, 3], conv1d(4, 3).dilation(3).padding_ends([6, 0]));
    check!(
        PLANE,
        22,
        0,
        [4, 1, 3, 2, 1, 1, 0, 0, 0, 0, 2, 5],
        conv2d(4, [3, 2]).dilations([2, 5]).bias(false)
    );
    check!(
        PLANE,
        22,
        2,
        [4, 1, 3, 3, 2, 2, 1, 0, 1, 1, 1, 1],
        conv2d(4, [3, 3]).strides([2, 2]).padding_same()
    );
    check!(LINE, 23, 0, [3, 3, 1, 1], max_pool1d(3).padding(1));
    check!(PLANE, 24, 0, [4, 5, 4, 5, 1, 3, 2, 4], max_pool2d([4, 5]).padding_sides([[1, 2], [3, 4]]));
    check!(LINE, 25, 2, [3, 3, 0, 2], avg_pool1d(3).padding_ends([0, 2]).count_padding(false));
    check!(PLANE, 26, 0, [2, 3, 2, 3, 1, 2, 1, 2], avg_pool2d([2, 3]).paddings([1, 2]));
    check!(LINE, 27, 1, [0.5_f32.to_bits()], batch_norm(0.5).frozen());
    check!(LINE, 28, 0, [], relu6());
    check!(LINE, 29, 0, [], silu());
    check!(LINE, 30, 0, [], hardswish());
    check!(LINE, 32, 0, [2, 4, 5], reshape(Shape::new([4, 5])));
    check!(LINE, 33, 0, [], channels_first());
    check!(LINE, 34, 0, [], channels_last());
    check!(LINE, 35, 2, [7], gru(7));
    check!(LINE, 36, 0, [7], gru(7).all_steps().bias(false));
    check!(LINE, 37, 3, [7], lstm(7).frozen());
    check!(LINE, 38, 2, [7], lstm(7).all_steps());
    let residual = plan(&[LINE, Layer::residual(), Layer::branch(), Layer::join()]);
    assert!(bytes(&residual.as_model()).ends_with(&[31, 0, 18, 0, 20, 0]));
}

#[test]
fn windows_that_mean_the_same_have_the_same_bytes() {
    let conv = Layer::conv1d(4, 3);
    let average = Layer::avg_pool1d(2);
    let pairs = [
        (conv.padding_same(), conv.padding(1)),
        (conv.padding_ends([1, 1]), conv.padding(1)),
        (conv.padding_same().padding(0), conv),
        (conv.padding_same().stride(2), conv.stride(2).padding_ends([0, 1])),
        (conv.padding_same().dilation(4), conv.dilation(4).padding(4)),
        (Layer::conv1d(4, 1).dilation(3), Layer::conv1d(4, 1)),
        (Layer::conv1d(4, 1).stride(4).padding_same(), Layer::conv1d(4, 1).stride(4)),
        (average.padding_same().count_padding(false), average),
    ];
    for (left, right) in pairs {
        assert_eq!(bytes(&plan(&[LINE, left]).as_model()), bytes(&plan(&[LINE, right]).as_model()), "{left}");
    }
}

#[test]
fn tensors_start_as_in_pytorch_and_statistics_are_always_frozen() {
    const MODEL: Model =
        model![LINE, Layer::batch_norm(1e-5), Layer::gru(16), Layer::batch_norm(0.0).frozen()];
    let (mut weights, mut frozen) = ([9.0; MODEL.trained_len()], [9.0; MODEL.frozen_len()]);
    MODEL.initialize(1, 0, &mut weights, &mut frozen).unwrap();
    // A name, a shape, whether it is frozen, and about its least and its greatest value.
    let expected: [(&str, &[usize], bool, [f32; 2]); 12] = [
        ("weight", &[2], false, [1.0; 2]),
        ("bias", &[2], false, [0.0; 2]),
        ("running_mean", &[2], true, [0.0; 2]),
        ("running_var", &[2], true, [1.0; 2]),
        ("weight_ih_l0", &[48, 2], false, [-0.25, 0.25]),
        ("weight_hh_l0", &[48, 16], false, [-0.25, 0.25]),
        ("bias_ih_l0", &[48], false, [-0.25, 0.25]),
        ("bias_hh_l0", &[48], false, [-0.25, 0.25]),
        ("weight", &[16], true, [1.0; 2]),
        ("bias", &[16], true, [0.0; 2]),
        ("running_mean", &[16], true, [0.0; 2]),
        ("running_var", &[16], true, [1.0; 2]),
    ];
    assert_eq!(MODEL.tensors().count(), expected.len());
    let mut digest = Digest::new();
    for (tensor, (name, shape, is_frozen, [least, greatest])) in MODEL.tensors().zip(expected) {
        assert_eq!((tensor.name, tensor.shape.dims(), tensor.frozen), (name, shape, is_frozen));
        let values = &(if is_frozen { &frozen[..] } else { &weights[..] })[tensor.range];
        assert!(values.iter().all(|value| (least..=greatest).contains(value)), "{name}");
        assert!(values.iter().any(|&value| value > greatest - 0.05), "{name}");
        digest.update(values);
    }
    assert_eq!(MODEL.with_frozen(&frozen).digest(&weights), Ok(digest.finish()));
}

#[test]
fn a_negative_variance_gives_nan() {
    const MODEL: Model = model![Layer::input(Shape::new([2])), Layer::batch_norm(0.0)];
    let model = MODEL.with_frozen(&[1.0, 1.0, 4.0, -4.0]);
    for simd in Simd::available() {
        let mut y = [0.0; 2];
        model
            .predict(simd, &[3.0, 3.0, 0.5, 0.5], &[5.0; 2], &mut y, &mut [0.0; MODEL.predict_len(1)])
            .unwrap();
        assert!(y[0] == 6.5 && y[1].is_nan(), "{y:?} on {simd}");
    }
}

#[test]
fn layers_that_move_nothing_take_no_memory() {
    let memory = |layers: &[Layer]| {
        let head = [Layer::conv2d(4, [3, 3]), Layer::global_avg_pool()];
        let description = plan(&[layers, &head].concat());
        (description.as_model().tape_len(3), description.as_model().predict_len(3))
    };
    let input = |dims: &[usize]| Layer::input_with_gradient(Shape::from_slice(dims).unwrap());
    let plain = memory(&[input(&[1, 49, 10])]);
    assert_eq!(memory(&[input(&[49, 10, 1]), Layer::channels_first()]), plain);
    assert_eq!(memory(&[input(&[490]), Layer::reshape(Shape::new([1, 49, 10]))]), plain);
}

#[test]
fn a_recurrent_layer_keeps_its_steps_only_for_a_backward_pass() {
    let beside_input = |steps: usize, layer: Layer| {
        let description = plan(&[Layer::input(Shape::new([1, steps])), layer, Layer::linear(2)]);
        (description.as_model().tape_len(1) - steps, description.as_model().predict_len(1) - steps)
    };
    let lstm = Layer::lstm(8);
    assert_eq!(beside_input(100, lstm.frozen()), beside_input(1000, lstm.frozen()));
    assert_eq!(beside_input(100, lstm).1, beside_input(1000, lstm).1);
    assert_eq!(beside_input(1000, lstm).0 - beside_input(100, lstm).0, 900 * (1 + 6 * 8));
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn any_model_comes_back_from_its_bytes(seed: u64) {
        let random = RandomModel::new(seed, Style::Any, false);
        let bytes = bytes(&random.model());
        let again = Description::from_bytes(&bytes, vec![Node::EMPTY; Node::count_in(&bytes).unwrap()]).unwrap();
        prop_assert!(again.as_model().description().eq(random.model().description()));
        prop_assert!(again.as_model().tensors().eq(random.model().tensors()));
    }
}

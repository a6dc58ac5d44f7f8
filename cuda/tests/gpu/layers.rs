//! Each layer and each loss, against the kernel's `Tape` and `Loss`.

use fedkern::tensor::View;
use fedkern::{DropoutKey, Layer, Loss, LossSum, Optimizer, Shape, Simd, Table, Training, Turn};
use fedkern_cuda::{Data, Gpu, Rule, Tape};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::reference::Setup;
use crate::{Net, TILED_PRODUCTS, assert_same, gpu, input, noise};

fn flowing(dims: &[usize]) -> Layer {
    Layer::input_with_gradient(Shape::from_slice(dims).unwrap())
}

/// Compares the outputs and both gradients, with the weights' going on from an earlier one.
fn compare_with(gpu: &Gpu, net: &Net, x: &[f32], dropout: Option<DropoutKey>) {
    let (model, weights) = (net.model(), &net.weights);
    let rows = x.len() / model.input_shape().len();
    let inputs = [View::new(x, Shape::new([rows, model.input_shape().len()])).unwrap()];
    let mut cpu = fedkern::Tape::new(Simd::best(), vec![0.0; model.tape_len(rows)]);
    let (output, tape) = Tape::forward(gpu, &model, weights, &inputs, dropout.clone()).unwrap();
    assert_same("the output", &output, cpu.forward(&model, weights, &inputs, dropout).unwrap());

    let (dy, mut gradient) = (noise(6, output.len()), noise(7, weights.len()));
    let mut expected = gradient.clone();
    cpu.backward(&model, weights, &dy, &mut expected).unwrap();
    let dx = tape.backward(weights, &dy, &mut gradient).unwrap();
    assert_same("the weights' gradient", &gradient, &expected);

    assert_eq!(dx.len(), model.input_shapes().count());
    for (dx, expected) in dx.into_iter().zip(cpu.input_gradients(&model).unwrap()) {
        assert_eq!(dx.is_some(), expected.is_some());
        let expected = Vec::from_iter(expected.iter().flat_map(View::iter));
        assert_same("an input's gradient", &dx.unwrap_or_default(), &expected);
    }
}

fn compare_on(net: &Net, x: &[f32], dropout: Option<DropoutKey>) {
    compare_with(&gpu(), net, x, dropout);
}

fn compare(net: &Net, rows: usize) {
    let key = DropoutKey::new(Turn { seed: 3, round: 2, client: 5 }, 7).starting_at(11);
    compare_on(net, &noise(5, rows * net.model().input_shape().len()), Some(key));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn linear_layers_on_both_sides_of_every_tile_edge() {
    let sizes = [
        (0, 3, 2),
        (1, 1, 1),
        (3, 15, 5),
        (32, 16, 32),
        (33, 17, 31),
        (5, 70, 67),
        (65, 33, 2),
        (17, 9, 129),
    ];
    for product in TILED_PRODUCTS {
        let gpu = gpu().choosing(|choices| choices.product = Some(product));
        for (rows, inputs, outputs) in sizes {
            let linear = Layer::linear(outputs);
            for layer in [linear, linear.bias(false), linear.frozen()] {
                compare_with(&gpu, &Net::new(&[flowing(&[inputs]), layer]), &noise(5, rows * inputs), None);
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn every_way_to_treat_the_edges_of_an_inputs_gradient() {
    // Many channels make exact bands pay, a wide image only those down, and few samples none.
    for (dims, filters, rows) in [([2, 3, 3], 3, 70), ([3, 7, 12], 40, 5), ([2, 7, 7], 2, 1)] {
        let conv = Layer::conv2d(filters, [3, 3]);
        for layer in [conv, conv.stride(2).padding_same(), conv.dilation(2).padding(2)] {
            compare(&Net::new(&[flowing(&dims), layer]), rows);
        }
    }
    // A long window is always padded.
    compare(&Net::new(&[flowing(&[2, 300]), Layer::conv1d(3, 200).stride(3).padding_same()]), 2);
}

proptest! {
    #![proptest_config(Config {
        cases: 100,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn convolutions_of_any_geometry(
        [rows, groups, channels, filters] in [1..4_usize, 1..4, 1..4, 1..6],
        (kernel, strides, dilations) in ([1..5_usize, 1..5], [1..4_usize, 1..4], [1..3_usize, 1..4]),
        paddings in [[0..4_usize, 0..4], [0..4, 0..4]],
        spare in [0..5_usize, 0..7],
        (planar, bias, depthwise) in (any::<bool>(), any::<bool>(), 0..3),
    ) {
        let [channels, filters] = if depthwise == 0 { [1, 1] } else { [channels, filters] };
        let reach = |axis: usize| (kernel[axis] - 1) * dilations[axis] + 1;
        let side = |axis: usize| reach(axis).saturating_sub(paddings[axis].iter().sum()).max(1) + spare[axis];
        let [height, width] = [side(0), side(1)];
        let (input, layer) = if planar {
            let layer = Layer::conv2d(groups * filters, kernel).strides(strides).dilations(dilations);
            (flowing(&[groups * channels, height, width]), layer.padding_sides(paddings))
        } else {
            let layer = Layer::conv1d(groups * filters, kernel[1]).stride(strides[1]).dilation(dilations[1]);
            (flowing(&[groups * channels, width]), layer.padding_ends(paddings[1]))
        };
        let layer = layer.groups(groups).bias(bias);
        compare(&Net::new(&[input, layer]), rows);
        // After a layer that trains, a resident turn needs the input's gradient too.
        let first = Layer::batch_norm(1e-3);
        let net = Net::new(&[input, first, Layer::relu(), layer, Layer::flatten()]);
        let training = Training::new(Loss::Mse, Optimizer::sgd(0.1));
        Setup::new(net, training, Rule::FedAvg, &[rows]).start(&gpu()).round(&[0]);
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn pools_of_any_geometry_with_ties_and_nans(
        (kernel, strides, spare) in ([1..4_usize, 1..4], [1..4_usize, 1..4], [0..6_usize, 0..6]),
        paddings in [[0..2_usize, 0..2], [0..2, 0..2]],
        (planar, max, coarse, counts_padding, after_relu) in any::<(bool, bool, bool, bool, bool)>(),
    ) {
        let [height, width] = [kernel[0] + spare[0], kernel[1] + spare[1]];
        let paddings = [0, 1].map(|axis| paddings[axis].map(|padding| padding.min(kernel[axis] / 2)));
        let pool = match (planar, max) {
            (true, true) => Layer::max_pool2d(kernel),
            (true, false) => Layer::avg_pool2d(kernel).count_padding(counts_padding),
            (false, true) => Layer::max_pool1d(kernel[1]),
            (false, false) => Layer::avg_pool1d(kernel[1]).count_padding(counts_padding),
        };
        let [input, pool] = if planar {
            [flowing(&[3, height, width]), pool.strides(strides).padding_sides(paddings)]
        } else {
            [flowing(&[3, width]), pool.stride(strides[1]).padding_ends(paddings[1])]
        };
        let net = if after_relu { Net::new(&[input, Layer::relu(), pool]) } else { Net::new(&[input, pool]) };
        let few = |x: f32| [f32::NAN, f32::NEG_INFINITY, f32::NEG_INFINITY, 1.0, 1.0, 2.0][(3.0 * x + 3.0) as usize];
        let x = noise(5, 2 * net.model().input_shape().len()).into_iter().map(|x| if coarse { few(x) } else { x });
        compare_on(&net, &Vec::from_iter(x), None);
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_convolution_of_several_tiles() {
    compare(&Net::new(&[flowing(&[33, 4, 5]), Layer::conv2d(35, [2, 2])]), 3);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_relu_with_a_product_on_either_side_both_or_neither() {
    let (relu, linear, conv) = (Layer::relu(), Layer::linear(35), Layer::conv1d(4, 3).groups(2).padding(1));
    for layers in [
        &[flowing(&[9]), relu, linear, relu, linear.frozen(), relu, relu, linear, relu][..],
        &[flowing(&[2, 19]), relu, conv, relu, conv, Layer::flatten(), relu, Layer::tanh()],
        &[
            flowing(&[9]),
            linear,
            Layer::parallel(),
            Layer::branch(),
            relu,
            linear,
            Layer::branch(),
            Layer::join(),
        ],
    ] {
        let net = Net::new(layers);
        let mut x = noise(5, 3 * net.model().input_shape().len());
        x[0] = f32::NAN;
        compare_on(&net, &x, None);
        compare(&net, 33);
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn activations_over_the_whole_range_of_floats() {
    let edges =
        [0.0, 1e-42, f32::MIN_POSITIVE, 3.0, 6.0, 10.0, 10.5, 87.0, 87.5, f32::MAX, f32::INFINITY, f32::NAN];
    let spread = (0..u32::MAX).step_by(1_000_003).map(f32::from_bits);
    let ordinary = noise(5, 4000).into_iter().map(|x| 12.0 * x);
    let x = Vec::from_iter(edges.into_iter().flat_map(|x| [x, -x]).chain(spread).chain(ordinary));
    let mobile = [Layer::relu6(), Layer::hardswish(), Layer::silu()];
    for layer in
        [Layer::relu(), Layer::leaky_relu(0.03), Layer::tanh(), Layer::sigmoid()].into_iter().chain(mobile)
    {
        compare_on(&Net::new(&[flowing(&[x.len()]), layer]), &x, None);
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn products_keep_subnormals() {
    let x = Vec::from_iter(noise(5, 3 * 9).into_iter().map(|x| x * 1e-39));
    compare_on(&Net::new(&[flowing(&[9]), Layer::linear(4).bias(false)]), &x, None);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn means_and_norms_on_both_sides_of_a_lane_and_a_block() {
    for len in [1, 15, 17, 1024, 1025, 2100] {
        compare(&Net::new(&[flowing(&[3, len]), Layer::global_avg_pool()]), 2);
    }
    for (dims, groups) in [(&[7][..], 1), (&[6, 5], 3), (&[4, 3, 5], 4), (&[2, 600], 1)] {
        compare(&Net::new(&[flowing(dims), Layer::group_norm(groups)]), 3);
    }
    for norm in [Layer::group_norm(2), Layer::batch_norm(1e-3)] {
        compare(&Net::new(&[flowing(&[4, 3]), norm.frozen()]), 2);
        compare(&Net::new(&[input(&[4, 3]), norm]), 2);
        compare(&Net::new(&[flowing(&[6]), norm]), 5);
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn channels_move_and_residual_branches_add_up() {
    for dims in [&[7][..], &[3, 5], &[2, 3, 4]] {
        compare(&Net::new(&[flowing(dims), Layer::channels_first()]), 5);
        compare(&Net::new(&[flowing(dims), Layer::channels_last()]), 5);
    }
    let [residual, branch, join] = [Layer::residual(), Layer::branch(), Layer::join()];
    let inner = [residual, branch, branch, Layer::tanh(), join];
    let outer = [
        flowing(&[5]),
        residual,
        branch,
        Layer::linear(5),
        branch,
        branch.frozen(),
        Layer::linear(5),
        branch,
    ];
    compare(&Net::new(&[&outer[..], &inner, &[join, Layer::relu()]].concat()), 6);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn dropout_draws_the_same_masks() {
    for p in [0.0, 0.3, 1.0] {
        let net = Net::new(&[flowing(&[23]), Layer::dropout(p), Layer::tanh(), Layer::dropout(0.5)]);
        compare(&net, 5);
        compare_on(&net, &noise(5, 46), None);
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn inputs_are_scaled_as_a_whole_by_channel_or_by_element() {
    for pairs in [1, 3, 15] {
        compare(&Net::new(&[flowing(&[3, 5]), Layer::flatten()]).scaled(pairs), 4);
    }
    for pairs in [1, 5, 15] {
        compare(&Net::new(&[flowing(&[3, 5]), Layer::channels_first()]).scaled(pairs), 4);
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn parallel_layers_split_share_nest_and_take_several_inputs() {
    let (parallel, branch, join, linear) = (Layer::parallel(), Layer::branch(), Layer::join(), Layer::linear);
    let slice = Layer::branch_slice;
    for layers in [
        &[flowing(&[5]), parallel, branch, linear(2), branch, branch, Layer::relu(), branch, linear(3), join]
            [..],
        &[flowing(&[9]), parallel, slice(1, 3), linear(2), slice(4, 8), Layer::tanh(), join, linear(2)],
        &[
            flowing(&[4, 6]),
            parallel,
            slice(0, 1),
            Layer::max_pool1d(2),
            slice(1, 4),
            Layer::conv1d(2, 3),
            join,
        ],
        &[
            flowing(&[6]),
            parallel,
            branch,
            parallel,
            slice(0, 2),
            slice(2, 6),
            linear(3),
            join,
            branch,
            linear(1),
            join,
        ],
        &[input(&[6]), parallel, branch.frozen(), linear(2), branch, linear(3), join, linear(2)],
        &[
            flowing(&[3]),
            input(&[2, 4]),
            flowing(&[2]),
            parallel,
            branch,
            linear(2),
            branch,
            Layer::conv1d(1, 2),
            branch,
            join,
        ],
    ] {
        compare(&Net::new(layers), 3);
    }
    [crate::dense(), crate::cnn(), crate::towers(), crate::mobile()].iter().for_each(|net| compare(net, 4));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn each_rows_loss_is_the_kernels() {
    for loss in [Loss::CrossEntropy, Loss::Mse, Loss::BceWithLogits] {
        for (rows, width, size) in [(1, 1, 1.0), (300, 10, 8.0), (5, 17, 200.0), (2, 1100, 3.0)] {
            let net = Net::new(&[input(&[width]), Layer::flatten()]);
            let z = Vec::from_iter(noise(5, rows * width).into_iter().map(|x| size * x));
            let target = |x: f32| {
                if loss == Loss::CrossEntropy { (x.abs() * 0.999 * width as f32).floor() } else { x.abs() }
            };
            let targets = Vec::from_iter(noise(6, rows * loss.target_len(width)).into_iter().map(target));
            let data = Data::upload(&gpu(), &net.model(), loss, &mut Table::new(rows, &z, &targets).unwrap())
                .unwrap();
            let evaluation = data.evaluate(&net.model(), &[], &Vec::from_iter(0..rows as u32)).unwrap();

            let expected = z.chunks(width).zip(targets.chunks(loss.target_len(width))).map(|(z, target)| {
                let mut sum = LossSum::default();
                loss.evaluate(Simd::best(), width, z, target, 1, &mut vec![0.0; width], &mut sum).unwrap();
                sum.total()
            });
            assert_same("the losses", &evaluation.losses, &Vec::from_iter(expected));
            assert_same("the outputs", &evaluation.outputs, &z);
        }
    }
}

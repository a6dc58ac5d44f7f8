//! The kernels of a forward and a backward pass, against the kernel's `Tape`.

use fedkern::tensor::View;
use fedkern::{DropoutKey, Layer, Shape, Simd, Turn};

use super::{Checked, Net, activations, compare, noise, pools};
use crate::layout::TILES;
use crate::{Gpu, Tape};

/// More than a thread takes at once.
const ROWS: usize = 5;

pub(super) fn check(gpu: &Gpu) -> Checked {
    let net = |dims: [usize; 2], layers: &[Layer]| {
        Net::new(&[&[Layer::input_with_gradient(Shape::new(dims))], layers].concat())
    };
    let moves = [Layer::channels_last(), Layer::residual(), Layer::branch(), Layer::branch(), Layer::join()];
    let depthwise = Layer::conv1d(2, 3).groups(2).stride(2).padding(1);
    let between_relus = |layer| [Layer::relu(), layer, Layer::relu()];
    // The kernel that each model's forward pass adds, and the one that its backward pass does.
    let cases = [
        (["copy", "clear"], net([2, 9], &moves)?),
        (["scale"; 2], net([2, 9], &[Layer::flatten()])?.scaled()),
        (["activate", "activate_backward"], net([2, 9], &activations())?),
        (["dropout"; 2], net([2, 9], &[Layer::dropout(0.4)])?),
        (["pool", "pool_backward"], net([2, 9], &pools())?),
        (["sum", "pool_backward"], net([2, 90], &[Layer::global_avg_pool()])?),
        (["sum_blocks", "pool_backward"], net([1, 1100], &[Layer::global_avg_pool()])?),
        (["depthwise"; 2], net([2, 21], &between_relus(depthwise.frozen()))?),
        (["depthwise", "depthwise_gradient"], net([2, 21], &[depthwise])?),
        (["batch_norm"; 2], net([2, 9], &[Layer::batch_norm(1e-3)])?),
        (["group_norm", "group_norm_backward"], net([4, 9], &[Layer::group_norm(2)])?),
    ];
    for (kernels, net) in &cases {
        check_pass(gpu, *kernels, net, ROWS)?;
    }

    for tile in TILES {
        let gpu = gpu.choosing(|choices| choices.product = Some(tile.name));
        let [rows, cols] = tile.block;
        // Its forward pass fills a tile and starts another, and takes both buffers.
        let input = Layer::input_with_gradient(Shape::new([2 * tile.depth + 3]));
        check_pass(&gpu, [tile.name; 2], &Net::new(&[input, Layer::linear(cols + 1)])?, rows)?;
        let conv = Layer::conv1d(3, 3).stride(2).padding(1);
        check_pass(&gpu, [tile.name; 2], &net([2, 9], &between_relus(conv))?, ROWS)?;
    }
    Ok(())
}

fn check_pass(gpu: &Gpu, [forward, backward]: [&'static str; 2], net: &Net, rows: usize) -> Checked {
    let model = net.model();
    let width = model.input_shape().len();
    let x = noise(3, rows * width, [-8.0, 8.0]);
    let inputs = [View::new(&x, Shape::new([rows, width]))?];
    let key = || Some(DropoutKey::new(Turn { seed: 4, round: 5, client: 6 }, 7).starting_at(8));
    let mut cpu = fedkern::Tape::new(Simd::best(), vec![0.0; model.tape_len(rows)]);
    let (outputs, tape) = Tape::forward(gpu, &model, &net.weights, &inputs, key())?;
    compare(forward, &outputs[..], cpu.forward(&model, &net.weights, &inputs, key())?)?;

    let dy = noise(9, outputs.len(), [-1.0, 1.0]);
    let mut gradient = noise(10, net.weights.len(), [-1.0, 1.0]);
    let mut expected = gradient.clone();
    let dx = tape.backward(&net.weights, &dy, &mut gradient)?;
    cpu.backward(&model, &net.weights, &dy, &mut expected)?;
    compare(backward, gradient, expected)?;
    let expected = cpu.input_gradients(&model)?.map(|dx| dx.map(|dx| dx.iter().collect()));
    compare(backward, dx, expected.collect())
}

//! The GPU against the kernel, bit for bit. The same tests run on a card and on the emulator:
//!
//! ```sh
//! cuda/emulator/run cargo test -p fedkern-cuda -- --ignored
//! ```

mod clients;
mod layers;
mod limits;
mod paths;
mod reference;

use std::sync::LazyLock;

use fedkern::{Description, Layer, Model, Node, Purpose, Shape, Stream};
use fedkern_cuda::Gpu;

const TILED_PRODUCTS: [&str; 5] =
    ["product_64x128", "product_32x128", "product_64x64", "product_32x32", "product_16x64"];
const DIRECT_PRODUCTS: [&str; 3] = ["direct_1", "direct_2", "direct_4"];

/// One for all tests, and without the self-check, which would find a planted fault before they do.
fn gpu() -> Gpu {
    static GPU: LazyLock<Gpu> = LazyLock::new(|| Gpu::open_unchecked(0).unwrap());
    GPU.clone()
}

/// The same, with no resident turns.
fn launching() -> Gpu {
    gpu().choosing(|choices| choices.shared_bytes = 0)
}

/// Values in [−1, 1).
fn noise(seed: u64, len: usize) -> Vec<f32> {
    let mut stream = Stream::new(seed, Purpose::User, 0, 0);
    (0..len).map(|_| 2.0 * stream.uniform() - 1.0).collect()
}

/// Equality under the arithmetic rule, which leaves out a zero's sign and a NaN's payload.
#[track_caller]
fn assert_same(what: &str, gpu: &[f32], cpu: &[f32]) {
    assert_eq!(gpu.len(), cpu.len(), "the length of {what}");
    let differs = |&(_, (gpu, cpu)): &(usize, (&f32, &f32))| gpu != cpu && !(gpu.is_nan() && cpu.is_nan());
    if let Some((index, (gpu, cpu))) = gpu.iter().zip(cpu).enumerate().find(differs) {
        panic!("bits differ in {what}[{index}]: {gpu:e} on the GPU, and {cpu:e} on the CPU");
    }
}

/// A model that owns its weights.
#[derive(Clone)]
struct Net {
    description: Description<Vec<Node>>,
    weights: Vec<f32>,
    frozen: Vec<f32>,
    scaling: [Vec<f32>; 2],
}

impl Net {
    fn new(layers: &[Layer]) -> Self {
        let description = Description::in_storage(layers, vec![Node::EMPTY; layers.len()]).unwrap();
        let draw = |seed, len| noise(seed, len).into_iter().map(|x| 0.4 * x).collect();
        let model = description.as_model();
        let weights = draw(1, model.trained_len());
        let mut frozen: Vec<f32> = draw(2, model.frozen_len());
        // A batch norm's variances must not be negative.
        for layer in model.layers() {
            frozen[layer.statistics].iter_mut().for_each(|value| *value = value.abs() + 0.5);
        }
        Self { description, weights, frozen, scaling: Default::default() }
    }

    /// With that many pairs of a mean and a deviation.
    fn scaled(self, pairs: usize) -> Self {
        Self { scaling: [noise(3, pairs), noise(4, pairs).into_iter().map(|x| x + 1.5).collect()], ..self }
    }

    fn model(&self) -> Model<'_> {
        self.description.as_model().with_frozen(&self.frozen).with_scaling(&self.scaling[0], &self.scaling[1])
    }
}

fn input(dims: &[usize]) -> Layer {
    Layer::input(Shape::from_slice(dims).unwrap())
}

fn dense() -> Net {
    Net::new(&[input(&[19]), Layer::linear(57), Layer::relu(), Layer::linear(3)]).scaled(19)
}

fn cnn() -> Net {
    Net::new(&[
        input(&[2, 7, 6]),
        Layer::conv2d(4, [3, 3]).padding(1),
        Layer::group_norm(2),
        Layer::relu(),
        Layer::max_pool2d([2, 2]),
        Layer::conv2d(6, [2, 2]).groups(2),
        Layer::tanh(),
        Layer::flatten(),
        Layer::dropout(0.25),
        Layer::linear(3),
    ])
    .scaled(2)
}

/// A block of MobileNet's, on an image whose channels come last.
fn mobile() -> Net {
    Net::new(&[
        input(&[6, 5, 2]),
        Layer::channels_first(),
        Layer::conv2d(4, [2, 3]).stride(2).padding_same(),
        Layer::batch_norm(1e-3),
        Layer::hardswish(),
        Layer::residual(),
        Layer::branch(),
        Layer::branch(),
        Layer::conv2d(4, [3, 3]).groups(4).padding(1),
        Layer::relu6(),
        Layer::conv2d(4, [1, 1]),
        Layer::relu(),
        Layer::conv2d(4, [2, 2]).dilation(2).padding(1),
        Layer::join(),
        Layer::silu(),
        Layer::avg_pool2d([2, 2]).padding(1).count_padding(false),
        Layer::reshape(Shape::new([2, 8])),
        Layer::relu(),
        Layer::global_avg_pool(),
        Layer::linear(3),
    ])
}

fn towers() -> Net {
    Net::new(&[
        input(&[3, 9]),
        Layer::conv1d(3, 2).frozen(),
        Layer::conv1d(5, 1),
        Layer::parallel(),
        Layer::branch_slice(0, 2),
        Layer::conv1d(3, 3).stride(2),
        Layer::leaky_relu(0.1),
        Layer::avg_pool1d(2).stride(1),
        Layer::branch_slice(3, 5),
        Layer::sigmoid(),
        Layer::global_avg_pool(),
        Layer::join(),
        Layer::linear(3),
    ])
}

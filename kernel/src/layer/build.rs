//! The public constructors of [`Layer`].

use super::activation::Activation;
use super::conv::Conv;
use super::dropout::Dropout;
use super::global_avg_pool::GlobalAvgPool;
use super::group_norm::GroupNorm;
use super::linear::Linear;
use super::pool::Pool;
use super::window::Window;
use super::{Kind, Layer, Map, Op};
use crate::Shape;

impl Layer {
    /// The shape of one sample. A model starts with it.
    ///
    /// Several inputs go to a [`parallel`](Self::parallel) layer that follows them, one to each branch. Where a
    /// sample is a flat row of features, they lie side by side in it.
    pub const fn input(shape: Shape) -> Self {
        Self::of(Kind::Input { shape, gradient: false })
    }

    /// An input whose gradient the backward pass also gives.
    pub const fn input_with_gradient(shape: Shape) -> Self {
        Self::of(Kind::Input { shape, gradient: true })
    }

    /// `y = W·x + b`, from a flat sample to `out` values.
    pub const fn linear(out: usize) -> Self {
        Self::op(Op::Linear(Linear { out, bias: true }))
    }

    /// A convolution from `[channels, length]` to `out` channels.
    pub const fn conv1d(out: usize, kernel: usize) -> Self {
        Self::op(Op::Conv(Conv { out, groups: 1, bias: true, window: Window::line(kernel) }))
    }

    /// A convolution from `[channels, height, width]` to `out` channels.
    pub const fn conv2d(out: usize, kernel: [usize; 2]) -> Self {
        Self::op(Op::Conv(Conv { out, groups: 1, bias: true, window: Window::plane(kernel) }))
    }

    /// The maximum of each window. The stride is the kernel until it is set.
    pub const fn max_pool1d(kernel: usize) -> Self {
        Self::op(Op::Pool(Pool::new(true, Window::line(kernel))))
    }

    /// The maximum of each window. The stride is the kernel until it is set.
    pub const fn max_pool2d(kernel: [usize; 2]) -> Self {
        Self::op(Op::Pool(Pool::new(true, Window::plane(kernel))))
    }

    /// The mean of each window. The stride is the kernel until it is set.
    pub const fn avg_pool1d(kernel: usize) -> Self {
        Self::op(Op::Pool(Pool::new(false, Window::line(kernel))))
    }

    /// The mean of each window. The stride is the kernel until it is set.
    pub const fn avg_pool2d(kernel: [usize; 2]) -> Self {
        Self::op(Op::Pool(Pool::new(false, Window::plane(kernel))))
    }

    /// The mean of each channel, as a flat sample.
    pub const fn global_avg_pool() -> Self {
        Self::op(Op::GlobalAvgPool(GlobalAvgPool))
    }

    /// Normalises each group of channels, then scales and shifts each channel. With one group, on a flat
    /// sample, it is layer norm.
    pub const fn group_norm(groups: usize) -> Self {
        Self::op(Op::GroupNorm(GroupNorm { groups }))
    }

    /// `x < 0 ? 0 : x`.
    pub const fn relu() -> Self {
        Self::activation(Activation::Relu)
    }

    /// `x < 0 ? slope·x : x`.
    pub const fn leaky_relu(slope: f32) -> Self {
        Self::activation(Activation::LeakyRelu { slope })
    }

    /// The hyperbolic tangent.
    pub const fn tanh() -> Self {
        Self::activation(Activation::Tanh)
    }

    /// `1 / (1 + e⁻ˣ)`.
    pub const fn sigmoid() -> Self {
        Self::activation(Activation::Sigmoid)
    }

    /// In training, zeroes each element with chance `p` and scales the others by `1 / (1 − p)`.
    pub const fn dropout(p: f32) -> Self {
        Self::of(Kind::Map(Map::Dropout(Dropout { p })))
    }

    /// Sees a sample as flat. It moves nothing.
    pub const fn flatten() -> Self {
        Self::of(Kind::Flatten)
    }

    /// Opens a parallel layer: one or more branches follow, and then [`join`](Self::join). It nests.
    ///
    /// ```
    /// use fedkern::{Layer, Model, Shape, model};
    ///
    /// const TOWERS: Model = model![
    ///     Layer::input(Shape::new([6, 50])),
    ///     Layer::parallel(),
    ///     Layer::branch_slice(0, 3), Layer::conv1d(8, 5), Layer::global_avg_pool(),
    ///     Layer::branch_slice(3, 6), Layer::conv1d(4, 5), Layer::global_avg_pool(),
    ///     Layer::join(),
    /// ];
    /// assert_eq!(TOWERS.output_shape(), Shape::new([12]));
    /// ```
    pub const fn parallel() -> Self {
        Self::of(Kind::Parallel)
    }

    /// Starts a branch that gets all of the parallel layer's input, or its own if the model has several.
    pub const fn branch() -> Self {
        Self::of(Kind::Branch { slice: None })
    }

    /// Starts a branch that gets `from..to` of the sample's first axis. Slices come in order and do not overlap.
    pub const fn branch_slice(from: usize, to: usize) -> Self {
        Self::of(Kind::Branch { slice: Some([from, to]) })
    }

    /// Closes a parallel layer: the branches' outputs are flattened and joined in order.
    pub const fn join() -> Self {
        Self::of(Kind::Join)
    }

    /// Keeps this layer's parameters, and those of any branches, fixed and apart from the trained ones.
    pub const fn frozen(self) -> Self {
        Self { frozen: true, ..self }
    }

    /// Whether a linear layer or a convolution has a bias. It does until this is set.
    pub const fn bias(mut self, present: bool) -> Self {
        match &mut self.kind {
            Kind::Op(Op::Linear(Linear { bias, .. }) | Op::Conv(Conv { bias, .. })) => *bias = present,
            _ => return self.misbuilt("only linear layers and convolutions take a bias"),
        }
        self
    }

    /// Cuts a convolution's channels into groups that do not mix.
    pub const fn groups(mut self, groups: usize) -> Self {
        match &mut self.kind {
            Kind::Op(Op::Conv(conv)) => conv.groups = groups,
            _ => return self.misbuilt("only convolutions take groups"),
        }
        self
    }

    /// The step between a convolution's or a pool's windows, along each axis.
    pub const fn stride(mut self, stride: usize) -> Self {
        match &mut self.kind {
            Kind::Op(Op::Conv(Conv { window, .. }) | Op::Pool(Pool { window, .. })) => {
                window.stride = window.on_each_axis(stride, 1);
            }
            _ => return self.misbuilt("only convolutions and pools take a stride"),
        }
        self
    }

    /// A 2-D layer's stride down and across.
    pub const fn strides(mut self, strides: [usize; 2]) -> Self {
        match &mut self.kind {
            Kind::Op(Op::Conv(Conv { window, .. }) | Op::Pool(Pool { window, .. })) if window.planar => {
                window.stride = strides;
            }
            _ => return self.misbuilt("only 2-D convolutions and pools take a pair of strides"),
        }
        self
    }

    /// The zeros that a convolution adds at both ends of each axis.
    pub const fn padding(mut self, padding: usize) -> Self {
        match &mut self.kind {
            Kind::Op(Op::Conv(Conv { window, .. })) => window.padding = window.on_each_axis(padding, 0),
            _ => return self.misbuilt("only convolutions take padding"),
        }
        self
    }

    /// A 2-D convolution's padding down and across.
    pub const fn paddings(mut self, paddings: [usize; 2]) -> Self {
        match &mut self.kind {
            Kind::Op(Op::Conv(Conv { window, .. })) if window.planar => window.padding = paddings,
            _ => return self.misbuilt("only 2-D convolutions take a pair of paddings"),
        }
        self
    }

    const fn of(kind: Kind) -> Self {
        Self { kind, frozen: false }
    }

    pub(super) const fn op(op: Op) -> Self {
        Self::of(Kind::Op(op))
    }

    const fn activation(activation: Activation) -> Self {
        Self::of(Kind::Map(Map::Activation(activation)))
    }

    const fn misbuilt(self, rule: &'static str) -> Self {
        if matches!(self.kind, Kind::Misbuilt(_)) { self } else { Self::of(Kind::Misbuilt(rule)) }
    }
}

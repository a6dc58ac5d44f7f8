//! The public constructors of [`Layer`].

use super::activation::Activation;
use super::batch_norm::BatchNorm;
use super::conv::Conv;
use super::dropout::Dropout;
use super::global_avg_pool::GlobalAvgPool;
use super::group_norm::GroupNorm;
use super::linear::Linear;
use super::pool::Pool;
use super::window::Window;
use super::{Cell, Kind, Layer, Map, Op, Recurrent, Role, Transpose};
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

    /// Normalises each channel by a fixed mean and variance, then scales and shifts it: `BatchNorm` in PyTorch's
    /// `eval` mode. The channels are the first axis.
    ///
    /// The scale and the shift can train. `running_mean` and `running_var` always lie among the frozen parameters. A
    /// batch's own statistics would break under federation, where each client's rows are few and skewed.
    pub const fn batch_norm(eps: f32) -> Self {
        Self::op(Op::BatchNorm(BatchNorm { eps }))
    }

    /// One GRU layer over `[features, steps]`, from a zero state. It gives the last step's `out` values.
    pub const fn gru(out: usize) -> Self {
        Self::recurrent(Cell::Gru, out)
    }

    /// One LSTM layer over `[features, steps]`, from a zero state. It gives the last step's `out` values.
    pub const fn lstm(out: usize) -> Self {
        Self::recurrent(Cell::Lstm, out)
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

    /// `x`, clamped to between 0 and 6.
    pub const fn relu6() -> Self {
        Self::activation(Activation::Relu6)
    }

    /// `x·sigmoid(x)`, which is also called swish.
    pub const fn silu() -> Self {
        Self::activation(Activation::Silu)
    }

    /// `x·relu6(x + 3) / 6`.
    pub const fn hardswish() -> Self {
        Self::activation(Activation::Hardswish)
    }

    /// In training, zeroes each element with chance `p` and scales the others by `1 / (1 − p)`.
    pub const fn dropout(p: f32) -> Self {
        Self::of(Kind::Map(Map::Dropout(Dropout { p })))
    }

    /// Sees a sample as flat. It moves nothing.
    pub const fn flatten() -> Self {
        Self::of(Kind::Flatten)
    }

    /// Sees a sample as another shape of as many elements. It moves nothing.
    pub const fn reshape(shape: Shape) -> Self {
        Self::of(Kind::Reshape(shape))
    }

    /// Moves a sample's last axis to the front.
    pub const fn channels_first() -> Self {
        Self::op(Op::Transpose(Transpose::ChannelsFirst))
    }

    /// Moves a sample's first axis to the end.
    pub const fn channels_last() -> Self {
        Self::op(Op::Transpose(Transpose::ChannelsLast))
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

    /// Opens a residual layer: one or more branches follow, and then [`join`](Self::join), which adds their outputs.
    /// Those must have one shape. An empty branch gives the input.
    ///
    /// ```
    /// use fedkern::{Layer, Model, Shape, model};
    ///
    /// const BLOCK: Model = model![
    ///     Layer::input(Shape::new([8, 50])),
    ///     Layer::residual(),
    ///     Layer::branch(), Layer::conv1d(8, 3).padding_same(), Layer::batch_norm(1e-5),
    ///     Layer::branch(),
    ///     Layer::join(),
    /// ];
    /// assert_eq!(BLOCK.output_shape(), Shape::new([8, 50]));
    /// ```
    pub const fn residual() -> Self {
        Self::of(Kind::Residual)
    }

    /// Starts a branch that gets all of its layer's input, or its own if the model has several.
    pub const fn branch() -> Self {
        Self::of(Kind::Branch { slice: None })
    }

    /// Starts a branch that gets `from..to` of the sample's first axis. Slices come in order and do not overlap.
    pub const fn branch_slice(from: usize, to: usize) -> Self {
        Self::of(Kind::Branch { slice: Some([from, to]) })
    }

    /// Closes a parallel layer: the branches' outputs are flattened and joined in order. In a residual layer they are
    /// added in order.
    pub const fn join() -> Self {
        Self::of(Kind::Join)
    }

    /// Keeps this layer's parameters, and those of any branches, fixed and apart from the trained ones.
    pub const fn frozen(self) -> Self {
        Self { role: Role::Frozen, ..self }
    }

    /// Keeps this layer's parameters, and those of any branches, with their client, as in FedPer. They train, but
    /// are never corrected or uploaded, and lie after all the shared ones. A layer that is also frozen is frozen.
    ///
    /// ```
    /// use fedkern::{Layer, Model, Shape, model};
    ///
    /// const MODEL: Model = model![Layer::input(Shape::new([4])), Layer::linear(3), Layer::linear(2).personal()];
    /// assert_eq!((MODEL.shared_len(), MODEL.personal_len(), MODEL.trained_len()), (15, 8, 23));
    /// ```
    pub const fn personal(self) -> Self {
        #[cfg(feature = "personal")]
        return Self { role: self.role.and(Role::Personal), ..self };
        #[cfg(not(feature = "personal"))]
        self.misbuilt("this layer needs fedkern's Cargo feature `personal`")
    }

    /// Whether a linear, convolution or recurrent layer has a bias. It does until this is set.
    pub const fn bias(mut self, present: bool) -> Self {
        match &mut self.kind {
            Kind::Op(Op::Linear(Linear { bias, .. }) | Op::Conv(Conv { bias, .. })) => *bias = present,
            Kind::Recurrent(layer) => layer.bias = present,
            _ => return self.misbuilt("only linear, convolution and recurrent layers take a bias"),
        }
        self
    }

    /// Has a recurrent layer give every step, as `[out, steps]`.
    pub const fn all_steps(mut self) -> Self {
        match &mut self.kind {
            Kind::Recurrent(layer) => layer.all_steps = true,
            _ => return self.misbuilt("only recurrent layers give all steps"),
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
        match self.kind.window_mut() {
            Some(window) => window.stride = window.on_each_axis(stride, 1),
            None => return self.misbuilt("only convolutions and pools take a stride"),
        }
        self
    }

    /// A 2-D layer's stride down and across.
    pub const fn strides(mut self, strides: [usize; 2]) -> Self {
        match self.kind.window_mut() {
            Some(window) if window.planar => window.stride = strides,
            _ => return self.misbuilt("only 2-D convolutions and pools take a pair of strides"),
        }
        self
    }

    /// The step between a convolution's taps, along each axis.
    pub const fn dilation(mut self, dilation: usize) -> Self {
        match &mut self.kind {
            Kind::Op(Op::Conv(Conv { window, .. })) => window.dilation = window.on_each_axis(dilation, 1),
            _ => return self.misbuilt("only convolutions take a dilation"),
        }
        self
    }

    /// A 2-D convolution's dilation down and across.
    pub const fn dilations(mut self, dilations: [usize; 2]) -> Self {
        match &mut self.kind {
            Kind::Op(Op::Conv(Conv { window, .. })) if window.planar => window.dilation = dilations,
            _ => return self.misbuilt("only 2-D convolutions take a pair of dilations"),
        }
        self
    }

    /// The zeros that a convolution or a pool adds at both ends of each axis.
    ///
    /// A max pool ignores them. A pool's padding must be less than its kernel, so that each window meets the input.
    pub const fn padding(mut self, padding: usize) -> Self {
        match self.kind.window_mut() {
            Some(window) => window.pad(window.on_each_axis(padding, 0), window.on_each_axis(padding, 0)),
            None => return self.misbuilt("only convolutions and pools take padding"),
        }
        self
    }

    /// A 2-D layer's padding down and across.
    pub const fn paddings(mut self, paddings: [usize; 2]) -> Self {
        match self.kind.window_mut() {
            Some(window) if window.planar => window.pad(paddings, paddings),
            _ => return self.misbuilt("only 2-D convolutions and pools take a pair of paddings"),
        }
        self
    }

    /// A 1-D layer's padding before and after its input.
    pub const fn padding_ends(mut self, [before, after]: [usize; 2]) -> Self {
        match self.kind.window_mut() {
            Some(window) if !window.planar => window.pad([0, before], [0, after]),
            _ => return self.misbuilt("only 1-D convolutions and pools take padding for two ends"),
        }
        self
    }

    /// A 2-D layer's padding on each side.
    pub const fn padding_sides(mut self, [[top, bottom], [left, right]]: [[usize; 2]; 2]) -> Self {
        match self.kind.window_mut() {
            Some(window) if window.planar => window.pad([top, left], [bottom, right]),
            _ => return self.misbuilt("only 2-D convolutions and pools take padding for four sides"),
        }
        self
    }

    /// The least padding that gives `⌈length / stride⌉` outputs along each axis. As in TensorFlow, an odd zero goes
    /// at the end.
    pub const fn padding_same(mut self) -> Self {
        match self.kind.window_mut() {
            Some(window) => {
                window.pad([0; 2], [0; 2]);
                window.pads_same = true;
            }
            None => return self.misbuilt("only convolutions and pools take padding"),
        }
        self
    }

    /// Whether an average pool counts its padding among its terms, as PyTorch's `count_include_pad`. It does until
    /// this is set.
    pub const fn count_padding(mut self, counts: bool) -> Self {
        match &mut self.kind {
            Kind::Op(Op::Pool(Pool { max: false, window })) => window.count_padding = counts,
            _ => return self.misbuilt("only average pools count their padding or leave it out"),
        }
        self
    }

    pub(super) const fn of(kind: Kind) -> Self {
        Self { kind, role: Role::Shared }
    }

    pub(super) const fn op(op: Op) -> Self {
        Self::of(Kind::Op(op))
    }

    const fn recurrent(cell: Cell, out: usize) -> Self {
        Self::of(Kind::Recurrent(Recurrent { cell, out, bias: true, all_steps: false }))
    }

    const fn activation(activation: Activation) -> Self {
        Self::of(Kind::Map(Map::Activation(activation)))
    }

    const fn misbuilt(self, rule: &'static str) -> Self {
        if matches!(self.kind, Kind::Misbuilt(_)) { self } else { Self::of(Kind::Misbuilt(rule)) }
    }
}

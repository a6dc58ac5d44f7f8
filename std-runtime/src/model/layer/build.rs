//! The constructors of [`LayerSpec`], which hold PyTorch's defaults. They are named as those of the kernel's layers.

use super::LayerKind::*;
use super::LayerSpec;

impl LayerSpec {
    /// A dense layer of `out` units.
    pub fn linear(out: usize) -> Self {
        Self::of(Linear { out, bias: true })
    }

    /// A convolution from `[channels, length]` to `out` channels.
    pub fn conv1d(out: usize, kernel: usize) -> Self {
        Self::of(Conv1d { out, kernel, stride: 1, padding: 0, groups: 1, bias: true })
    }

    /// A convolution from `[channels, height, width]` to `out` channels.
    pub fn conv2d(out: usize, kernel: [usize; 2]) -> Self {
        Self::of(Conv2d { out, kernel, stride: [1; 2], padding: [0; 2], groups: 1, bias: true })
    }

    /// The maximum of each window. The stride is the kernel until it is set.
    pub fn max_pool1d(kernel: usize) -> Self {
        Self::of(MaxPool1d { kernel, stride: kernel })
    }

    /// The maximum of each window. The stride is the kernel until it is set.
    pub fn max_pool2d(kernel: [usize; 2]) -> Self {
        Self::of(MaxPool2d { kernel, stride: kernel })
    }

    /// The mean of each window. The stride is the kernel until it is set.
    pub fn avg_pool1d(kernel: usize) -> Self {
        Self::of(AvgPool1d { kernel, stride: kernel })
    }

    /// The mean of each window. The stride is the kernel until it is set.
    pub fn avg_pool2d(kernel: [usize; 2]) -> Self {
        Self::of(AvgPool2d { kernel, stride: kernel })
    }

    /// The mean of each channel, as a flat sample.
    pub fn global_avg_pool() -> Self {
        Self::of(GlobalAvgPool)
    }

    /// Normalises each group of channels. With one group, on a flat sample, it is layer norm.
    pub fn group_norm(groups: usize) -> Self {
        Self::of(GroupNorm { groups })
    }

    /// `x < 0 ? 0 : x`.
    pub fn relu() -> Self {
        Self::of(Relu)
    }

    /// `x < 0 ? slope·x : x`.
    pub fn leaky_relu(slope: f32) -> Self {
        Self::of(LeakyRelu { slope })
    }

    /// The hyperbolic tangent.
    pub fn tanh() -> Self {
        Self::of(Tanh)
    }

    /// `1 / (1 + e⁻ˣ)`.
    pub fn sigmoid() -> Self {
        Self::of(Sigmoid)
    }

    /// In training, zeroes each element with chance `p` and scales the others by `1 / (1 − p)`.
    pub fn dropout(p: f32) -> Self {
        Self::of(Dropout { p })
    }

    /// Sees a sample as flat.
    pub fn flatten() -> Self {
        Self::of(Flatten)
    }

    /// Branches side by side, with their outputs flattened and joined. Each gets all of the input, unless there are
    /// [`splits`](Self::splits).
    pub fn parallel(branches: impl IntoIterator<Item: Into<Vec<Self>>>) -> Self {
        Self::of(Parallel { splits: None, branches: branches.into_iter().map(Into::into).collect() })
    }

    /// Keeps its weights, and those of any branches, as they start.
    pub fn frozen(self) -> Self {
        Self { frozen: true, ..self }
    }

    /// Names its tensors `NAME.weight` and `NAME.bias`, in place of its position.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Whether a linear layer or a convolution has a bias. It does until this is set.
    pub fn bias(mut self, present: bool) -> Self {
        match &mut self.kind {
            Linear { bias, .. } | Conv1d { bias, .. } | Conv2d { bias, .. } => *bias = present,
            _ => return self.misbuilt("`bias`"),
        }
        self
    }

    /// Cuts a convolution's channels into groups that do not mix.
    pub fn groups(mut self, count: usize) -> Self {
        match &mut self.kind {
            Conv1d { groups, .. } | Conv2d { groups, .. } => *groups = count,
            _ => return self.misbuilt("`groups`"),
        }
        self
    }

    /// The step between a convolution's or a pool's windows, along each axis.
    pub fn stride(mut self, step: usize) -> Self {
        match &mut self.kind {
            Conv1d { stride, .. } | MaxPool1d { stride, .. } | AvgPool1d { stride, .. } => *stride = step,
            Conv2d { .. } | MaxPool2d { .. } | AvgPool2d { .. } => return self.strides([step; 2]),
            _ => return self.misbuilt("`stride`"),
        }
        self
    }

    /// A 2-D layer's stride down and across.
    pub fn strides(mut self, steps: [usize; 2]) -> Self {
        match &mut self.kind {
            Conv2d { stride, .. } | MaxPool2d { stride, .. } | AvgPool2d { stride, .. } => *stride = steps,
            _ => return self.misbuilt("pair for `stride`"),
        }
        self
    }

    /// The zeros that a convolution adds at both ends of each axis.
    pub fn padding(mut self, zeros: usize) -> Self {
        match &mut self.kind {
            Conv1d { padding, .. } => *padding = zeros,
            Conv2d { padding, .. } => *padding = [zeros; 2],
            _ => return self.misbuilt("`padding`"),
        }
        self
    }

    /// A 2-D convolution's padding down and across.
    pub fn paddings(mut self, zeros: [usize; 2]) -> Self {
        match &mut self.kind {
            Conv2d { padding, .. } => *padding = zeros,
            _ => return self.misbuilt("pair for `padding`"),
        }
        self
    }

    /// Gives a parallel layer's branch `i` only `boundaries[i]..boundaries[i + 1]` of the sample's first axis.
    pub fn splits(mut self, boundaries: impl Into<Vec<usize>>) -> Self {
        match &mut self.kind {
            Parallel { splits, .. } => *splits = Some(boundaries.into()),
            _ => return self.misbuilt("`splits`"),
        }
        self
    }

    fn of(kind: super::LayerKind) -> Self {
        Self { kind, frozen: false, name: None, stray: None }
    }

    pub(super) fn misbuilt(self, setting: &'static str) -> Self {
        Self { stray: self.stray.or(Some(setting)), ..self }
    }

    /// Refuses a layer that was given a setting which its type does not have.
    pub(crate) fn check_settings(&self) -> Result<(), String> {
        self.stray.map_or(Ok(()), |setting| Err(format!("this type of layer takes no {setting}")))
    }
}

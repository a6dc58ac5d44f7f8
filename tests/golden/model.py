"""fedkern's layer lists and losses, as PyTorch modules."""

import math
from collections import OrderedDict
from functools import partial
from itertools import pairwise

import torch
from torch import nn

LOSSES = {
    "cross_entropy": nn.functional.cross_entropy,
    "mse": nn.functional.mse_loss,
    "bce_with_logits": nn.functional.binary_cross_entropy_with_logits,
}


class GlobalAvgPool(nn.Module):
    def forward(self, x):
        return x.flatten(2).mean(2)


class Parallel(nn.ModuleList):
    """Branches side by side. It is a list, so that its tensors have names like `2.1.0.weight`."""

    def __init__(self, example, branches, splits=None):
        super().__init__()
        self.splits = splits
        self.extend(
            build(*pair) for pair in zip(branches, self.branch_inputs(example, len(branches)), strict=True)
        )

    def branch_inputs(self, x, count):
        if isinstance(x, list):
            return x
        if self.splits is None:
            return [x] * count
        return [x[:, start:end] for start, end in pairwise(self.splits)]

    def forward(self, x):
        inputs = self.branch_inputs(x, len(self))
        return torch.cat([branch(part).flatten(1) for branch, part in zip(self, inputs, strict=True)], dim=1)


class Residual(nn.ModuleList):
    def __init__(self, example, branches):
        super().__init__(build(branch, example) for branch in branches)

    def forward(self, x):
        return sum(branch(x) for branch in self)


class FixedBatchNorm(nn.Module):
    """`nn.BatchNorm` as it is in evaluation mode, for samples of any rank."""

    def __init__(self, example, eps=1e-5):
        super().__init__()
        channels = example.shape[1]
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def forward(self, x):
        statistics = self.running_mean, self.running_var
        return nn.functional.batch_norm(x, *statistics, self.weight, self.bias, training=False, eps=self.eps)


class OverSteps:
    """Has one of PyTorch's recurrent layers take `[features, steps]`, and give the last step or all."""

    def __init__(self, example, out, all_steps=False, **keys):
        super().__init__(example.shape[1], out, batch_first=True, **keys)
        self.all_steps = all_steps

    def forward(self, x):
        steps, _ = super().forward(x.transpose(1, 2))
        return steps.transpose(1, 2) if self.all_steps else steps[:, -1]


class Gru(OverSteps, nn.GRU):
    pass


class Lstm(OverSteps, nn.LSTM):
    pass


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def each_axis(value, axes):
    return value if isinstance(value, list) else [value] * axes


def padding_sides(example, padding, kernel, stride, dilation=1):
    """`[before, after]` for each axis of a window."""
    lengths = example.shape[2:]
    axes = len(lengths)
    if padding == "same":
        windows = zip(lengths, *(each_axis(value, axes) for value in (kernel, stride, dilation)), strict=True)
        totals = [max((math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in windows]
        return [[total // 2, total - total // 2] for total in totals]
    if axes == 1:
        return [each_axis(padding, 2)]
    return [each_axis(ends, 2) for ends in each_axis(padding, axes)]


def pad(x, sides, value=0.0):
    return nn.functional.pad(x, [count for ends in reversed(sides) for count in ends], value=value)


def convolution(module, example, out, kernel, stride=1, padding=0, dilation=1, **keys):
    sides = padding_sides(example, padding, kernel, stride, dilation)
    make = partial(module, example.shape[1], out, kernel, stride, dilation=dilation, **keys)
    if all(before == after for before, after in sides):
        return make(padding=[before for before, _ in sides])
    layer = make()
    layer.register_forward_pre_hook(lambda _, inputs: pad(inputs[0], sides))
    return layer


def pool(module, example, kernel, stride=None, padding=0, **keys):
    """PyTorch's own padding where it has one: the same at both ends, and at most half the kernel."""
    stride = stride or kernel
    sides = padding_sides(example, padding, kernel, stride)
    kernels = each_axis(kernel, len(sides))
    if all(before == after <= size // 2 for (before, after), size in zip(sides, kernels, strict=True)):
        return module(kernel, stride, [before for before, _ in sides], **keys)
    unpadded = module(kernel, stride)
    if module in (nn.MaxPool1d, nn.MaxPool2d):
        return Function(lambda x: unpadded(pad(x, sides, -math.inf)))
    if keys.get("count_include_pad", True):
        return Function(lambda x: unpadded(pad(x, sides)))
    return Function(lambda x: unpadded(pad(x, sides)) / unpadded(pad(torch.ones_like(x), sides)))


# Each takes a batch of the layer's input, then the layer's keys. The defaults are PyTorch's own.
LAYERS = {
    "linear": lambda x, out, **keys: nn.Linear(x.shape[1], out, **keys),
    "conv1d": partial(convolution, nn.Conv1d),
    "conv2d": partial(convolution, nn.Conv2d),
    "max_pool1d": partial(pool, nn.MaxPool1d),
    "max_pool2d": partial(pool, nn.MaxPool2d),
    "avg_pool1d": partial(pool, nn.AvgPool1d),
    "avg_pool2d": partial(pool, nn.AvgPool2d),
    "global_avg_pool": lambda _: GlobalAvgPool(),
    "relu": lambda _: nn.ReLU(),
    "relu6": lambda _: nn.ReLU6(),
    "silu": lambda _: nn.SiLU(),
    "hardswish": lambda _: nn.Hardswish(),
    "leaky_relu": lambda _, slope=0.01: nn.LeakyReLU(slope),
    "tanh": lambda _: nn.Tanh(),
    "sigmoid": lambda _: nn.Sigmoid(),
    "flatten": lambda _: nn.Flatten(),
    "reshape": lambda _, shape: Function(lambda x: x.reshape(len(x), *shape)),
    "channels_first": lambda _: Function(lambda x: x.movedim(-1, 1)),
    "channels_last": lambda _: Function(lambda x: x.movedim(1, -1)),
    "dropout": lambda _, p: nn.Dropout(p),
    "group_norm": lambda x, groups: nn.GroupNorm(groups, x.shape[1]),
    "batch_norm": FixedBatchNorm,
    "gru": Gru,
    "lstm": Lstm,
    "parallel": Parallel,
    "residual": Residual,
}


def build(layers, example):
    """The model for `layers`, sized for `example`: a float32 batch, or a list with one for each branch."""
    modules = OrderedDict()
    for position, layer in enumerate(layers):
        keys = dict(layer)
        name, frozen = keys.pop("name", str(position)), keys.pop("frozen", False)
        personal = keys.pop("personal", False)
        modules[name] = module = LAYERS[keys.pop("type")](example, **keys)
        module.personal = personal
        if frozen:
            module.requires_grad_(False)
        example = module(example)
    return nn.Sequential(modules)


def standardize(x, mean, std):
    """Scales a batch by one mean and deviation, or by one for each entry of a sample's first axis."""
    shape = (-1,) + (1,) * (x.dim() - 2)
    return (x - mean.reshape(shape)) / std.reshape(shape)

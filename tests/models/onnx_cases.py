"""PyTorch modules as people write them, and ONNX graphs with the settings that PyTorch never writes."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn


@dataclass
class Export:
    """One way to call `torch.onnx.export`."""

    dynamo: bool
    batch: int | None
    """A fixed batch, or None for a dynamic one."""
    opset: int | None = None
    fold: bool = True
    """Whether the exporter folds constants, and batch norms into convolutions."""
    external_data: bool = False


EXPORTS = {
    "dynamo": Export(dynamo=True, batch=None),
    "dynamo_1": Export(dynamo=True, batch=1),
    "dynamo_3": Export(dynamo=True, batch=3, opset=23, external_data=True),
    "dynamo_raw": Export(dynamo=True, batch=2, fold=False),
    "script": Export(dynamo=False, batch=None),
    "script_1": Export(dynamo=False, batch=1, opset=13),
    "script_3": Export(dynamo=False, batch=3, opset=11, fold=False),
}


class Module(nn.Module):
    """A module of the given parts and buffers, whose forward pass is a function of itself and its inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, nn.Module):
                self.add_module(name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, x):
        return self.function(self, x)


@dataclass
class Case:
    shape: list
    """One sample's shape."""
    module: nn.Module
    exports: tuple = ("dynamo", "script", "script_3")
    last: object = None
    """A function after the logits, which is exported and left out of the expected outputs."""


def residual(*layers, shortcut=None):
    return Module(
        lambda m, x: m.body(x) + m.shortcut(x),
        body=nn.Sequential(*layers),
        shortcut=shortcut or nn.Identity(),
    )


def mlp():
    layers = [
        nn.Linear(5, 6),
        nn.BatchNorm1d(6),
        nn.LeakyReLU(0.2),
        nn.Dropout(0.3),
        nn.Linear(6, 4, bias=False),
    ]
    layers += [nn.LayerNorm(4), nn.Tanh(), nn.Linear(4, 4), nn.Sigmoid(), nn.Linear(4, 3)]
    return Case([5], nn.Sequential(*layers), tuple(EXPORTS), last=lambda y: y.softmax(1))


def signals():
    def forward(m, x):
        x = (x.permute(0, 2, 1) - m.mean) / m.std
        x = F.max_pool1d(F.relu(m.norm(m.conv1(x))), 3, stride=2, padding=1)
        x = F.avg_pool1d(F.silu(m.groups(m.conv2(x))), 2, ceil_mode=True)
        return m.fc(x.view(x.size(0), -1))

    module = Module(
        forward,
        mean=torch.randn(3, 1),
        std=torch.rand(3, 1) + 0.5,
        conv1=nn.Conv1d(3, 4, 4, padding="same"),
        norm=nn.BatchNorm1d(4),
        conv2=nn.Conv1d(4, 4, 3, padding=2, dilation=2, groups=2),
        groups=nn.GroupNorm(2, 4),
        fc=nn.Linear(16, 2),
    )
    return Case(
        [14, 3], module, ("dynamo", "dynamo_3", "script", "script_3"), last=lambda y: F.log_softmax(y, -1)
    )


def images():
    inverted = residual(
        *[nn.Conv2d(4, 8, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU6()],
        *[nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Hardswish(), nn.Conv2d(8, 4, 1)],
    )
    halving = residual(nn.Conv2d(4, 3, 3, stride=2, padding=1), shortcut=nn.Conv2d(4, 3, 1, stride=2))
    module = nn.Sequential(
        *[nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(2, 4, (3, 2)), inverted, halving, nn.ReLU()],
        *[
            nn.AvgPool2d(3, 1, 1, count_include_pad=False),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.AvgPool2d(3, 1, 1),
        ],
        *[nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1)],
    )
    return Case([2, 9, 7], module, ("dynamo", "dynamo_3", "script", "script_3"), last=torch.sigmoid)


def towers():
    def forward(m, x):
        left, right = x.split([1, 3], dim=1)
        x = torch.cat([m.left(left).clamp(min=0), m.right(right).tanh()], 1)
        x = torch.cat([m.mean(x[:, :2]).mean(-1), m.most(x[:, 2:]).amax(2)], 1)
        return m.fc(x)

    convs = {"left": nn.Conv1d(1, 2, 3), "right": nn.Conv1d(3, 3, 3), "mean": nn.Conv1d(2, 2, 1)}
    module = Module(forward, **convs, most=nn.Conv1d(3, 2, 2), fc=nn.Linear(4, 2))
    return Case([4, 8], module, ("dynamo", "dynamo_raw", "script", "script_3"))


def halves():
    def forward(m, x):
        first, second = x.chunk(2, dim=-1)
        return torch.cat([m.first(first), m.second(second)], -1)

    module = Module(forward, first=nn.Linear(4, 2), second=nn.Linear(3, 1))
    return Case([7], module, ("dynamo", "dynamo_raw", "script"))


def causal():
    def forward(m, x):
        y = m.chomped(x)[:, :, :-2].contiguous().relu()
        y = m.padded(F.pad(y, (4, 0)))
        return m.fc((x + y).relu()[:, :, -1])

    convs = {"chomped": nn.Conv1d(3, 4, 3, padding=2), "padded": nn.Conv1d(4, 3, 3, dilation=2)}
    return Case([3, 9], Module(forward, **convs, fc=nn.Linear(3, 2)))


def lstm():
    def forward(m, x):
        steps, _ = m.lstm(m.conv(x.unsqueeze(1)).permute(0, 2, 1, 3).flatten(2))
        return m.fc(steps[:, -1])

    cells = nn.LSTM(4, 3, num_layers=2, batch_first=True)
    module = Module(forward, conv=nn.Conv2d(1, 2, (3, 1)), lstm=cells, fc=nn.Linear(3, 2))
    return Case([6, 2], module, tuple(EXPORTS))


def gru():
    def forward(m, x):
        _, state = m.gru(x.permute(2, 0, 1), torch.zeros(2, x.size(0), 4))
        return m.fc(state[-1])

    return Case([3, 5], Module(forward, gru=nn.GRU(3, 4, num_layers=2), fc=nn.Linear(4, 2)), tuple(EXPORTS))


def squeezed_state():
    def forward(m, x):
        _, (state, _) = m.lstm(x)
        return m.fc(state.squeeze(0))

    return Case([5, 2], Module(forward, lstm=nn.LSTM(2, 3, batch_first=True, bias=False), fc=nn.Linear(3, 2)))


def every_step():
    def forward(m, x):
        steps, _ = m.gru(m.embed(x).relu())
        return m.fc(m.head(steps).mean(1))

    linears = {"embed": nn.Linear(2, 3), "head": nn.Linear(4, 3), "fc": nn.Linear(3, 2)}
    return Case([5, 2], Module(forward, gru=nn.GRU(3, 4, batch_first=True), **linears))


def weight_norm():
    conv = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 3))
    module = Module(lambda m, x: m.norm(m.conv(x / 255).transpose(1, 2)), conv=conv, norm=nn.LayerNorm(3))
    return Case([2, 6], module, ("script", "script_3"))


def unsupported():
    def forward(m, x):
        steps, _ = m.lstm(F.elu(m.conv(x)).transpose(1, 2))
        return m.fc(F.gelu(steps[:, -1]))

    cells = nn.LSTM(2, 2, batch_first=True, bidirectional=True)
    module = Module(forward, conv=nn.Conv1d(2, 2, 3), lstm=cells, fc=nn.Linear(4, 2))
    return Case([2, 6], module, ("dynamo_1", "script"))


CASES = [
    mlp,
    signals,
    images,
    towers,
    halves,
    causal,
    lstm,
    gru,
    squeezed_state,
    every_step,
    weight_norm,
    unsupported,
]

# In ONNX's text form. Every input but the first is given random weights.
GRAPHS = {
    "windows": """
        <ir_version: 9, opset_import: ["": 19]>
        g (float[N, 7, 2] input, float[3, 2, 2] w, float[3, 3, 2] v) => (float[N, 3] y)
        <int64[2] ends = {3, -1}, int64[1] time = {-2}> {
            padded = Pad(input, ends, , time)
            turned = Transpose<perm = [0, 2, 1]>(padded)
            lower = Conv<auto_pad = "SAME_LOWER", strides = [2]>(turned, w)
            valid = Conv<auto_pad = "VALID">(lower, v)
            pooled = AveragePool<auto_pad = "SAME_UPPER", kernel_shape = [3]>(valid)
            most = GlobalMaxPool(pooled)
            y = Flatten<axis = -2>(most)
        }""",
    "products": """
        <ir_version: 9, opset_import: ["": 18]>
        g (float[N, 4] input, float[4, 6] w, float[1] c, float[6, 6] v, float[6] from) => (float[N, 2] y)
        <int64[3] shape = {0, 2, -1}, int64[1] last = {2}> {
            turned = Transpose(input)
            a = Gemm<alpha = 0.5, beta = 2.0, transA = 1>(turned, w, c)
            b = Gemm<beta = -1.0>(a, v, a)
            d = Sub(from, b)
            rows = Reshape(d, shape)
            y = ReduceSum<keepdims = 0>(rows, last)
        }""",
    "folded": """
        <ir_version: 9, opset_import: ["": 18]>
        g (float[N, 3, 1] input, float[5, 3] w) => (float[N, 3] y)
        <int64 one = {1}, int64 two = {2}, int64 five = {5}, int64 minus = {-7}, int64[1] axis = {2},
         int64[1] zero = {0}, int64[1] back = {-1}, int64[1] before = {-100}> {
            shape = Shape(input)
            length = Gather(shape, two)
            is_one = Equal(length, one)
            x = If(is_one) <
                then_branch = a () => (float[N, 3] squeezed) { squeezed = Squeeze(input, axis) },
                else_branch = b () => (float[N, 3] other) { elu = Elu(input) other = Squeeze(elu, axis) }>
            quotient = Div(minus, two)
            start = Mod(quotient, five)
            rows = Range(start, five, one)
            is_low = Less(rows, five)
            chosen = Where(is_low, rows, one)
            picked = Gather(w, chosen)
            reversed = Slice(picked, back, before, zero, back)
            y = MatMul(x, reversed)
        }""",
    "batch_first": """
        <ir_version: 9, opset_import: ["": 18]>
        g (float[N, 4, 2] input, float[1, 9, 2] w, float[1, 9, 3] r, float[1, 18] b)
        => (float[N, 4, 1, 3] y) {
            y = GRU<hidden_size = 3, layout = 1, linear_before_reset = 1>(input, w, r, b)
        }""",
    "steps_first": """
        <ir_version: 9, opset_import: ["": 18]>
        g (float[4, N, 2] input, float[1, 12, 2] w, float[1, 12, 3] r, float[1, 24] b) => (float[1, N, 3] y) {
            steps, y = LSTM<hidden_size = 3>(input, w, r, b)
        }""",
}

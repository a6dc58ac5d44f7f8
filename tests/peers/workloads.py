"""The work that is timed: FedDyn with plain SGD, in float32."""

import gzip
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from pathlib import Path

import numpy as np

LR = 0.05
ALPHA = 0.01
KERNEL = 5
RELU = {"type": "relu"}


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A federation. A subclass gives its model, as `stages` and `layers`, and its rows."""

    name: str
    batch: int
    classes: int
    clients: int
    rows_each: int
    per_round: int
    epochs: int = 1

    @property
    def samples_per_round(self):
        return self.per_round * self.rows_each * self.epochs

    @property
    def convolutions(self):
        return sum(len(shape) > 2 for shape, _ in self.stages())

    def stages(self):
        """For each layer that has weights: their shape in PyTorch, and at how many positions they apply."""
        raise NotImplementedError

    def layers(self):
        """The model, as an experiment file has it."""
        raise NotImplementedError

    def rows(self, folder):
        """`x`, shaped for the model, and `y`. `folder` holds Fashion-MNIST."""
        raise NotImplementedError

    def first_layers(self):
        """How many layers read the sample itself. They are alike."""
        return 1

    def flops_per_sample(self):
        """Each layer has three products, except that one which reads the sample needs no input gradient."""
        products = [2 * prod(shape) * positions for shape, positions in self.stages()]
        return 3 * sum(products) - self.first_layers() * products[0]

    def experiment(self, data, changes=None):
        """The same work as fedkern's experiment file, with any changes to its keys."""
        settings = {
            "eval_every": 0,
            "data.train": data,
            "data.test_fraction": 0.0,
            "data.normalize": "none",
            "clients.count": self.clients,
            "clients.per_round": self.per_round,
            "model.layers": self.layers(),
            "local.lr": LR,
            "local.batch": self.batch,
            "local.epochs": self.epochs,
            "algorithm.name": "feddyn",
            "algorithm.alpha": ALPHA,
        } | (changes or {})
        return "".join(f"{key} = {to_toml(value)}\n" for key, value in settings.items())


@dataclass(frozen=True, kw_only=True)
class ImageWorkload(Workload):
    """On Fashion-MNIST: a convolution, ReLU and 2 by 2 max pool for each of `channels`, then a perceptron."""

    hidden: tuple
    channels: tuple = ()
    side: int = 28
    classes: int = 10
    clients: int = 100
    rows_each: int = 600
    per_round: int = 10

    def stages(self):
        side, depth = self.side, 1
        for out in self.channels:
            side += 1 - KERNEL
            yield (out, depth, KERNEL, KERNEL), side * side
            side, depth = side // 2, out
        for inputs, out in pairwise([depth * side * side, *self.hidden, self.classes]):
            yield (out, inputs), 1

    def layers(self):
        layers = []
        for out in self.channels:
            layers += [{"type": "conv2d", "out": out, "kernel": KERNEL}, RELU]
            layers.append({"type": "max_pool2d", "kernel": 2})
        if self.channels:
            layers.append({"type": "flatten"})
        for out in self.hidden:
            layers += [{"type": "linear", "out": out}, RELU]
        return [*layers, {"type": "linear", "out": self.classes}]

    def rows(self, folder):
        count = self.clients * self.rows_each
        x = read_idx(folder / "train-images-idx3-ubyte.gz")[:count].astype(np.float32) / 255
        if (block := 28 // self.side) > 1:
            margin = (28 - block * self.side) // 2
            middle = x[:, margin : 28 - margin, margin : 28 - margin]
            x = sum(middle[:, i::block, j::block] for i, j in np.ndindex(block, block)) / block**2
        y = read_idx(folder / "train-labels-idx1-ubyte.gz")[:count].astype(np.int64)
        return {"x": x[:, None] if self.channels else x.reshape(count, -1), "y": y}


@dataclass(frozen=True)
class Conv:
    """A convolution and its ReLU. `kernel` and `padding` have a number for each axis."""

    out: int
    kernel: tuple
    stride: int
    padding: tuple
    groups: int

    def output_sides(self, sides):
        axes = zip(sides, self.kernel, self.padding, strict=True)
        return [(side + 2 * padding - kernel) // self.stride + 1 for side, kernel, padding in axes]

    def layer(self):
        layer = {"type": f"conv{len(self.kernel)}d", "out": self.out, "stride": self.stride}
        for key, axes in [("kernel", self.kernel), ("padding", self.padding)]:
            layer[key] = list(axes) if len(axes) > 1 else axes[0]
        return layer | {"groups": self.groups}


def conv(out, kernel, stride=1, padding=None, groups=1):
    return Conv(out, kernel, stride, padding or (0,) * len(kernel), groups)


def separable(channels, out, kernel, stride=1):
    """A depthwise convolution, padded by half its kernel, and then a pointwise one."""
    padding = tuple(side // 2 for side in kernel)
    return conv(channels, kernel, stride, padding, groups=channels), conv(out, (1,) * len(kernel))


@dataclass(frozen=True, kw_only=True)
class SensorWorkload(Workload):
    """On made-up signals: each tower takes its share of the channels through `convs` and a global mean.

    One linear layer reads the towers' results. `shape` is a sample's, with the channels first.
    """

    shape: tuple
    convs: tuple
    towers: int = 1
    dropout: float = 0
    frozen_towers: bool = False
    batch: int = 16
    classes: int = 6
    clients: int = 20
    per_round: int = 5

    def first_layers(self):
        return self.towers

    def stages(self):
        for _ in range(self.towers):
            depth = self.shape[0] // self.towers
            sides = self.shape[1:]
            for layer in self.convs:
                sides = layer.output_sides(sides)
                yield (layer.out, depth // layer.groups, *layer.kernel), prod(sides)
                depth = layer.out
        yield (self.classes, self.towers * depth), 1

    def layers(self):
        tower = []
        for layer in self.convs:
            tower += [layer.layer() | {"frozen": self.frozen_towers}, RELU]
            if self.dropout:
                tower.append({"type": "dropout", "p": self.dropout})
        tower.append({"type": "global_avg_pool"})
        head = {"type": "linear", "out": self.classes}
        if self.towers == 1:
            return [*tower, head]
        splits = list(range(0, self.shape[0] + 1, self.shape[0] // self.towers))
        return [{"type": "parallel", "splits": splits, "branches": [tower] * self.towers}, head]

    def rows(self, folder=None):
        return noisy_waves(self.clients * self.rows_each, self.shape, self.classes)


def noisy_waves(count, shape, classes):
    """Rows of a wave whose frequency gives the class. Like a sensor's readings, they have no zeros."""
    random = np.random.default_rng(0)
    y = random.integers(classes, size=count)
    phases = random.uniform(0, 2 * np.pi, (count, 1))
    waves = np.sin((1 + y[:, None]) / classes * np.arange(prod(shape)) + phases)
    x = (waves + random.standard_normal(waves.shape)) / 2
    return {"x": x.astype(np.float32).reshape(count, *shape), "y": y}


def read_idx(path):
    file = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(file, ">u4", count=file[3], offset=4)
    return np.frombuffer(file, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def to_toml(value):
    match value:
        case dict():
            return "{ " + ", ".join(f"{key} = {to_toml(item)}" for key, item in value.items()) + " }"
        case list():
            return "[" + ", ".join(map(to_toml, value)) + "]"
        case str():
            return f'"{value}"'
        case _:
            return str(value).lower()


WORKLOADS = {
    work.name: work
    for work in [
        ImageWorkload(name="W1", hidden=(200, 100), batch=50, epochs=5),
        ImageWorkload(name="W2", hidden=(200, 100), batch=10),
        ImageWorkload(name="W3", hidden=(32,), batch=8, side=8, clients=1000, rows_each=32, per_round=1000),
        ImageWorkload(name="W4", hidden=(512,), batch=10, channels=(32, 64)),
        SensorWorkload(
            name="W5",
            shape=(6, 128),
            convs=(conv(8, (5,), stride=2), conv(16, (5,), stride=2)),
            towers=2,
            rows_each=480,
        ),
        SensorWorkload(
            name="W6",
            shape=(1, 49, 10),
            convs=(conv(64, (10, 4), stride=2, padding=(5, 1)), *separable(64, 64, (3, 3)) * 4),
            rows_each=48,
        ),
    ]
}


def parse_with_workloads(parser):
    """Adds the arguments that choose workloads and find their data, and parses the command line."""
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help="W1 to W6 (default: all)")
    parser.add_argument(
        "--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="Fashion-MNIST's .gz files"
    )
    args = parser.parse_intermixed_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(WORKLOADS)}")
    return args

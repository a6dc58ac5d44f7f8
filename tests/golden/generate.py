"""Rewrites golden files. Inputs and starting weights are float32; results are computed in float64."""

import argparse
import copy
import json
import random
import tomllib
from pathlib import Path

import draws
import federation
import numpy as np
import safetensors.torch
import torch
from datasets import datasets
from layer_cases import CASES
from model import LOSSES, FixedBatchNorm, build
from torch import nn

HERE = Path(__file__).parent
TOLERANCE = 2e-5  # what the Rust tests allow
CLEAR_CHANGE = 100 * TOLERANCE
BATCH = 3
# Those of `local` and `server` come on top.
OPTIONS = [
    ("data", "normalize_targets"),
    ("clients", "dropout"),
    ("personalize", "epochs"),
    ("personalize", "lr"),
    ("personalize", "train_last"),
    ("upload", "levels"),
    ("upload", "top"),
    ("attack", "scale"),
    ("privacy", "where"),
]


def with_sorted_header(file):
    """safetensors writes metadata in a random order, which would change the files on every run."""
    size = int.from_bytes(file[:8], "little")
    header = json.dumps(json.loads(file[8 : 8 + size]), sort_keys=True, separators=(",", ":"))
    return file[:8] + header.encode().ljust(size) + file[8 + size :]


def save(path, tensors, **metadata):
    path.parent.mkdir(exist_ok=True)
    narrowed = {name: t.float() if t.is_floating_point() else t for name, t in tensors.items()}
    # The copies are because safetensors refuses tensors that share memory.
    copies = {name: t.detach().contiguous().clone() for name, t in narrowed.items()}
    path.write_bytes(with_sorted_header(safetensors.torch.save(copies, metadata or None)))


def distance(a, b):
    return (a - b).abs().max().item()


def in_both_precisions(case, compute):
    """The tensors of `compute(float64)`, once float32 is seen to come close enough for a fair test."""
    exact, rounded = compute(torch.float64), compute(torch.float32)
    for name in exact:
        error = distance(exact[name], rounded[name])
        assert error <= TOLERANCE / 4, f"{case}: PyTorch's own float32 is off by {error:.1e} in {name}"
    return exact


def random_model(layers, example):
    model = build(layers, example)
    for module in model.modules():
        # A norm's ones and zeros would hide a missing scale or shift.
        if isinstance(module, nn.GroupNorm | FixedBatchNorm):
            nn.init.uniform_(module.weight, 0.5, 1.5)
            nn.init.uniform_(module.bias, -0.5, 0.5)
        if isinstance(module, FixedBatchNorm):
            nn.init.uniform_(module.running_mean, -0.5, 0.5)
            nn.init.uniform_(module.running_var, 0.5, 2)
    return model


def write_layer_case(name, case):
    torch.manual_seed(0)
    per_branch = isinstance(case.shape[0], list)
    shapes = {f".{i}": shape for i, shape in enumerate(case.shape)} if per_branch else {"": case.shape}
    inputs = [case.spread * torch.randn(BATCH, *shape) for shape in shapes.values()]
    if case.whole_numbers:
        inputs = [x.round() for x in inputs]
    example = inputs if per_branch else inputs[0]
    start = random_model(case.layers, example)
    output_grad = 0.5 * torch.randn_like(start(example))

    def compute(dtype):
        model = copy.deepcopy(start).to(dtype)
        leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        output = model(leaves if per_branch else leaves[0])
        output.backward(output_grad.to(dtype))
        tensors = {"output": output, "output_grad": output_grad}
        for suffix, x in zip(shapes, leaves, strict=True):
            tensors |= {f"input{suffix}": x, f"input_grad{suffix}": x.grad}
        tensors |= {f"param.{key}": p for key, p in model.state_dict().items()}
        return tensors | {f"grad.{key}": p.grad for key, p in model.named_parameters() if p.requires_grad}

    save(
        HERE / "layers" / f"{name}.safetensors",
        in_both_precisions(name, compute),
        layers=json.dumps(case.layers),
    )


def loss_cases():
    """`(name, loss, output, target)`. A huge loss would drown the other rows, so it has a case of its own."""
    torch.manual_seed(0)
    output = 2 * torch.randn(5, 7)
    yield "mse", "mse", output.clone(), torch.randn(5, 7)

    output[0, :2] = torch.tensor([1e4, -1e4])
    classes = torch.tensor([0, 6, 2, 2, 5])
    chances = torch.randint(5, output.shape) / 4
    chances[0, :2] = torch.tensor([1, 0])
    for loss, target in [("cross_entropy", classes), ("bce_with_logits", chances)]:
        yield loss, loss, output, target
        yield f"{loss}_confidently_wrong", loss, -output, target


def write_loss_case(name, loss, output, target):
    output = output.double().requires_grad_()
    value = LOSSES[loss](output, target.double() if target.is_floating_point() else target)
    value.backward()
    tensors = {"output": output, "target": target, "loss": value.reshape(1), "output_grad": output.grad}
    save(HERE / "losses" / f"{name}.safetensors", tensors, loss=loss)


def without(table, key):
    return {other: value for other, value in table.items() if other != key}


def variations(experiment):
    """`(key, experiment)` with each option left out in turn."""
    for table in ("local", "server"):
        for key in experiment.get(table, {}).keys() - {"lr", "batch", "shuffle"}:
            yield key, experiment | {table: without(experiment[table], key)}
    for table, key in OPTIONS:
        if key in experiment.get(table, {}):
            yield key, experiment | {table: without(experiment[table], key)}
    for table in experiment.keys() & {"attack", "personalize"}:
        yield table, without(experiment, table)
    if privacy := experiment.get("privacy"):
        yield "noise", experiment | {"privacy": privacy | {"noise": 0.0}}
        unbounded = {"clip": privacy["clip"] * 1e6, "noise": privacy["noise"] / 1e6}
        yield "clip", experiment | {"privacy": privacy | unbounded}
    if experiment["algorithm"]["name"] == "gossip":
        yield "group", experiment | {"algorithm": experiment["algorithm"] | {"group": 1}}


def watch_kinks(name):
    """Refuses a ReLU input so near 0 that rounding would decide whether its gradient flows."""

    def check(module, inputs):
        if isinstance(module, torch.nn.ReLU | torch.nn.LeakyReLU):
            nearest = inputs[0].abs().min().item()
            assert nearest > 3e-7, f"{name}: a ReLU's input is {nearest:.1e}; change a setting slightly"

    return torch.nn.modules.module.register_module_forward_pre_hook(check)


def cohorts_of(experiment, client_count):
    per_round = experiment.get("clients", {}).get("per_round", client_count)
    rounds = range(1, experiment["rounds"] + 1)
    if "privacy" not in experiment:
        lottery = random.Random(0)
        return [sorted(lottery.sample(range(client_count), per_round)) for _ in rounds]
    seed = experiment.get("seed", 0)
    cohorts = [draws.private_cohort(seed, number, client_count, per_round) for number in rounds]
    sizes = [len(cohort) for cohort in cohorts]
    assert min(sizes) == 0 and max(sizes) > per_round, (
        "no cohort is empty, or none too large; change the seed"
    )
    return cohorts


def write_experiment(folder):
    experiment = tomllib.loads((folder / "experiment.toml").read_text()) | {"folder": folder}
    clients = federation.load_clients(experiment, folder, torch.float32)
    torch.manual_seed(0)
    start = random_model(experiment["model"]["layers"], clients[0][0])
    cohorts = cohorts_of(experiment, len(clients))

    def compute(dtype, experiment=experiment):
        model = copy.deepcopy(start).to(dtype)
        clients = federation.load_clients(experiment, folder, dtype)
        losses, models = federation.train(model, experiment, clients, cohorts)
        own = {f"{k}/{name}": tensor for k, tensors in enumerate(models) for name, tensor in tensors.items()}
        # 0 stands for a round that has no loss.
        train_loss = torch.tensor([loss or 0.0 for loss in losses], dtype=torch.float64)
        return model.state_dict() | own | {"train_loss": train_loss}

    with watch_kinks(folder.name):
        weights = in_both_precisions(folder.name, compute)
    train_loss = [loss or None for loss in weights.pop("train_loss").tolist()]
    for name, parameter in start.named_parameters():
        moved = distance(parameter, weights[name])
        assert moved > CLEAR_CHANGE or not parameter.requires_grad, f"{folder.name}: {name} barely moved"
    for key, variation in variations(experiment):
        other = compute(torch.float64, variation)
        change = max(distance(weights[name], other[name]) for name in weights)
        assert change > CLEAR_CHANGE, f"{folder.name}: ignoring {key} changes the weights by {change:.1e}"

    save(folder / experiment["model"]["init"], start.state_dict())
    metadata = {"cohorts": json.dumps(cohorts), "train_loss": json.dumps(train_loss)}
    own = {name: weights.pop(name) for name in list(weights) if "/" in name}
    save(folder / "expected.safetensors", weights, **metadata)
    if "personalize" in experiment or federation.personal_parameters(start, experiment):
        save(folder / "clients.safetensors", own)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", help="the layer cases and experiments to write; without, all files"
    )
    chosen = parser.parse_args().cases
    folders = {folder.name: folder for folder in sorted((HERE / "experiments").iterdir())}
    if unknown := set(chosen) - CASES.keys() - folders.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}")

    torch.set_num_threads(1)
    if not chosen:
        for case in loss_cases():
            write_loss_case(*case)
        (HERE / "data").mkdir(exist_ok=True)
        for name, arrays in datasets().items():
            np.savez(HERE / "data" / f"{name}.npz", **arrays)
    for name in chosen or [*CASES, *folders]:
        if name in CASES:
            write_layer_case(name, CASES[name])
        else:
            write_experiment(folders[name])


if __name__ == "__main__":
    main()

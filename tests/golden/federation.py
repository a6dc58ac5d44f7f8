"""Runs an experiment in PyTorch, with given cohorts and rows in file order."""

import copy
from itertools import cycle, islice

import draws
import numpy as np
import torch
from algorithms import ALGORITHMS, Gossip, Update
from model import LOSSES, standardize
from torch.nn.utils import clip_grad_norm_, parameters_to_vector, vector_to_parameters
from uplink import Uplink


def load_clients(experiment, folder, dtype):
    """Each client's `(x, y)`."""
    data = experiment["data"]
    arrays = np.load(folder / data["train"])
    x = torch.from_numpy(arrays["x"]).to(dtype)
    y = torch.from_numpy(arrays[data.get("label", "y")])
    if data["normalize"] == "standard":
        std, mean = torch.std_mean(x.transpose(0, 1).flatten(1), dim=1, correction=0)
        x = standardize(x, mean, torch.where(std == 0, 1, std))
    if experiment["model"]["loss"] != "cross_entropy":
        y = y.to(dtype).reshape(len(y), -1)
    if data.get("normalize_targets"):
        y = (y - y.mean(dim=0)) / y.std(dim=0, correction=0)
    if experiment["algorithm"]["name"] == "central":
        return [(x, y)]
    owners = torch.from_numpy(arrays[data["client"]])
    return [(x[owners == owner], y[owners == owner]) for owner in owners.unique()]


def batches(x, y, local):
    size = local["batch"]
    one_pass = list(zip(x.split(size), y.split(size), strict=True))
    if local.get("drop_last") and len(x) > size:
        one_pass = one_pass[: len(x) // size]
    return islice(cycle(one_pass), local.get("steps", local.get("epochs", 1) * len(one_pass)))


def new_optimizer(parameters, local):
    name = local.get("optimizer", "sgd")
    options = {"lr": local["lr"], "weight_decay": local.get("weight_decay", 0.0)}
    if name == "sgd":
        return torch.optim.SGD(parameters, momentum=local.get("momentum", 0.0), **options)
    return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name](parameters, **options)


def cosine_factors(rounds):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=rounds)
    for _ in range(rounds):
        yield scheduler.get_last_lr()[0]
        optimizer.step()
        scheduler.step()


def rates(experiment):
    """The learning rate of each round."""
    local, rounds = experiment["local"], experiment["rounds"]
    factors = cosine_factors(rounds) if local.get("schedule") == "cosine" else [1.0] * rounds
    return [local["lr"] * local.get("lr_decay", 1.0) ** done * factor for done, factor in enumerate(factors)]


def criterion_of(experiment, labels):
    """The loss of a client with those labels. A batch's weighted sum is divided by its size."""
    name = experiment["model"]["loss"]
    weights = experiment["local"].get("class_weights")
    if weights is None:
        return LOSSES[name]
    if weights == "balanced":
        counts = torch.bincount(labels.flatten().long()).double()
        weights = len(labels) / (counts.count_nonzero() * counts)
    weights = torch.as_tensor(weights, dtype=torch.float64)

    def weighted(output, y):
        losses = LOSSES[name](output, y, reduction="none").flatten()
        return (weights[y.flatten().long()].to(losses.dtype) * losses).mean()

    return weighted


def descend(model, optimizer, criterion, steps, local, penalty=lambda: 0.0):
    """Takes a step on each batch, and returns its loss, repeated for each of its rows."""
    losses = []
    for x, y in steps:
        optimizer.zero_grad()
        loss = criterion(model(x), y)
        (loss + penalty()).backward()
        if "clip" in local:
            clip_grad_norm_(optimizer.param_groups[0]["params"], local["clip"])
        optimizer.step()
        losses += [loss.item()] * len(x)
    return losses


def vector(parameters):
    return parameters_to_vector(parameters) if parameters else torch.zeros(0)


def trained_parameters(module, recurse=True):
    return [parameter for parameter in module.parameters(recurse) if parameter.requires_grad]


def personal_parameters(model, experiment):
    if experiment["algorithm"]["name"] == "local":
        return trained_parameters(model)
    layers = [module for module in model.modules() if getattr(module, "personal", False)]
    return [parameter for layer in layers for parameter in trained_parameters(layer)]


def fine_tune(model, experiment, x, y):
    options, local = experiment["personalize"], experiment["local"]
    local = {key: value for key, value in local.items() if key != "steps"}
    local |= {"lr": options.get("lr", local["lr"]), "epochs": options.get("epochs", 1)}
    layers = [own for module in model.modules() if (own := trained_parameters(module, recurse=False))]
    tuned = [parameter for layer in layers[-options.get("train_last", len(layers)) :] for parameter in layer]
    descend(model, new_optimizer(tuned, local), criterion_of(experiment, y), batches(x, y, local), local)


def train(model, experiment, clients, cohorts):
    """Leaves the saved model in `model`. Returns each round's loss or None, and each client's own model."""
    local = experiment["local"]
    algorithm = ALGORITHMS[experiment["algorithm"]["name"]](experiment, len(clients))
    uplink = Uplink(experiment, len(clients))
    dropout = experiment.get("clients", {}).get("dropout", 0.0)
    last_class = max(y.max() for _, y in clients)
    trained = trained_parameters(model)
    personal = personal_parameters(model, experiment)
    shared = [parameter for parameter in trained if not any(parameter is other for other in personal)]
    optimizers = [new_optimizer(trained, local) for _ in clients]
    kept = [vector(personal).detach() for _ in clients]

    def load(theta, personal_weights):
        vector_to_parameters(theta.clone(), shared)
        vector_to_parameters(personal_weights.clone(), personal)

    def local_update(client, theta, round_number):
        """The client's update, and the loss of each of its rows."""
        load(theta, kept[client])
        optimizer = optimizers[client]
        lr = optimizer.param_groups[0]["lr"] = rates(experiment)[round_number - 1]
        if not local.get("keep_state"):
            optimizer.state.clear()
        x, y = clients[client]
        if uplink.attack_of(client) == "label_flip":
            y = last_class - y
        steps = list(batches(x, y, local))
        criterion = criterion_of(experiment, y)
        losses = descend(
            model,
            optimizer,
            criterion,
            steps,
            local,
            lambda: algorithm.penalty(client, vector(shared), theta),
        )
        kept[client] = vector(personal).detach()
        delta = uplink.send(round_number, client, vector(shared).detach() - theta)
        return Update(client, len(x), len(steps), lr, delta), losses

    def own_model(client, theta):
        load(theta, kept[client])
        if "personalize" in experiment:
            fine_tune(model, experiment, *clients[client])
        return copy.deepcopy(model.state_dict())

    theta = vector(shared).detach()
    train_loss = []
    for number, cohort in enumerate(cohorts, start=1):
        starts = algorithm.starts(theta) if isinstance(algorithm, Gossip) else [theta] * len(clients)
        # A lost update leaves no trace, so its client need not train.
        arrivals = [k for k in cohort if not draws.is_lost(uplink.seed, number, k, dropout)]
        turns = [local_update(k, starts[k], number) for k in arrivals]
        if updates := uplink.gather(number, [update for update, _ in turns], theta):
            theta = algorithm.aggregate(theta, updates)
        train_loss.append(float(np.concatenate([losses for _, losses in turns]).mean()) if turns else None)
    own_models = [own_model(client, theta) for client in range(len(clients))]
    load(theta, torch.stack(kept).mean(dim=0))
    return train_loss, own_models

"""Each algorithm as its paper states it, on flat vectors of the trained weights.

A client's objective is its loss plus `penalty`, which autograd differentiates. fedkern adds a closed form to
the gradient instead, so the two share no derivation.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import draws
import numpy as np
import torch


@dataclass
class Update:
    client: int
    rows: int
    steps: int
    lr: float
    delta: torch.Tensor


class FedAvg:
    """With the options of the experiment's `server` table."""

    def __init__(self, experiment, client_count):
        self.options = experiment.get("server", {})
        self.theta = torch.zeros(0)
        lr = self.options.get("lr", 1.0)
        if self.options.get("optimizer") == "adam":
            self.optimizer = torch.optim.Adam([self.theta], lr)
        else:
            self.optimizer = torch.optim.SGD([self.theta], lr, momentum=self.options.get("momentum", 0.0))

    def penalty(self, client, w, theta):
        return 0.0

    def combine(self, updates):
        deltas = torch.stack([update.delta for update in updates])
        match self.options.get("aggregate", "mean"):
            case "mean":
                return sum(u.rows * u.delta for u in updates) / sum(u.rows for u in updates)
            case "median":
                return deltas.quantile(0.5, dim=0)
            case "trimmed_mean":
                cut = int(self.options.get("trim", 0.1) * len(deltas))
                return deltas.sort(dim=0).values[cut : len(deltas) - cut].mean(dim=0)

    def aggregate(self, theta, updates):
        self.theta.data = theta.clone()
        self.theta.grad = -self.combine(updates)
        self.optimizer.step()
        return self.theta.clone()


class FedProx(FedAvg):
    def __init__(self, experiment, client_count):
        super().__init__(experiment, client_count)
        self.mu = experiment["algorithm"]["mu"]

    def penalty(self, client, w, theta):
        return self.mu / 2 * (w - theta).square().sum()


class FedPaq(FedAvg):
    def combine(self, updates):
        return super().combine([replace(update, rows=1) for update in updates])


class Gossip:
    """Keeps each node's model. What it calls θ is only their mean."""

    def __init__(self, experiment, client_count):
        self.seed, self.group = experiment.get("seed", 0), experiment["algorithm"].get("group", 2)
        self.round, self.nodes = 0, []
        same = np.eye(client_count)
        match experiment["algorithm"]["topology"]:
            case "complete":
                self.matrix = 1 - same
            case "ring":
                self.matrix = np.roll(same, 1, axis=0) + np.roll(same, -1, axis=0)
            case path:
                self.matrix = np.genfromtxt(experiment["folder"] / path, delimiter=",", filling_values=0)

    def starts(self, theta):
        self.round, self.nodes = self.round + 1, self.nodes or [theta] * len(self.matrix)
        members = draws.meeting(self.seed, self.round, self.matrix, self.group)
        mean = sum(self.nodes[member] for member in members) / len(members)
        self.nodes = [mean if node in members else own for node, own in enumerate(self.nodes)]
        return self.nodes

    def penalty(self, client, w, theta):
        return 0.0

    def aggregate(self, theta, updates):
        self.nodes = [self.nodes[update.client] + update.delta for update in updates]
        return sum(self.nodes) / len(self.nodes)


class Scaffold:
    def __init__(self, experiment, client_count):
        self.client_count = client_count
        self.client_c = defaultdict(float)
        self.c = 0.0

    def penalty(self, client, w, theta):
        return ((self.c - self.client_c[client]) * w).sum()

    def aggregate(self, theta, updates):
        for u in updates:
            self.client_c[u.client] = self.client_c[u.client] - self.c - u.delta / (u.steps * u.lr)
        # From the invariant, where fedkern keeps a running sum.
        self.c = sum(self.client_c.values()) / self.client_count
        return theta + sum(update.delta for update in updates) / len(updates)


class FedDyn:
    def __init__(self, experiment, client_count):
        self.alpha = experiment["algorithm"]["alpha"]
        self.client_count = client_count
        self.g = defaultdict(float)
        self.h = 0.0

    def penalty(self, client, w, theta):
        return self.alpha / 2 * (w - theta).square().sum() - (self.g[client] * w).sum()

    def aggregate(self, theta, updates):
        for update in updates:
            self.g[update.client] -= self.alpha * update.delta
        total = sum(update.delta for update in updates)
        self.h -= self.alpha / self.client_count * total
        return theta + total / len(updates) - self.h / self.alpha


# Central training is the average over a single client, and local training an average of no weights.
ALGORITHMS = {
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "feddyn": FedDyn,
    "scaffold": Scaffold,
    "fedpaq": FedPaq,
    "gossip": Gossip,
    "central": FedAvg,
    "local": FedAvg,
}

"""What becomes of a change Δ between a client's last step and the algorithm.

Privacy is DP-FedAvg with its fixed denominator (McMahan et al., 2018), and sparse uploads are top-k with a
memory (Stich et al., 2018). All of it works on Δ itself, where fedkern works on the weights.
"""

from collections import defaultdict

import draws
import torch
from algorithms import Update


def clipped(delta, bound):
    return delta / max(1.0, delta.norm().item() / bound)


def quantize(delta, upload, uniforms):
    levels, size, parts = upload["levels"], upload.get("bucket", 512) or len(delta), []
    for v, uniform in zip(delta.split(size), uniforms.split(size), strict=True):
        norm = v.norm()
        u = levels * v.abs() / norm if norm > 0 else torch.zeros_like(v)
        nearest = (u.frac() - uniform).abs().min().item()
        assert nearest > 2e-6 * levels, f"a draw is {nearest:.1e} from its threshold; change the seed"
        parts.append(norm * v.sign() * (u.floor() + (uniform < u.frac())) / levels)
    return torch.cat(parts)


def sparsify(delta, upload):
    """The largest changes. With `levels`, each takes the nearest rung between the least and the greatest."""
    count = round(upload["top"] * len(delta))
    sizes, indices = delta.abs().topk(count + 1)
    gap = (sizes[-2] - sizes[-1]).item()
    assert gap > 1e-6, f"the last change that is sent leads by {gap:.1e}; change a setting slightly"
    sizes, indices = sizes[:count], indices[:count]
    if "levels" in upload:
        shares = torch.linspace(0, 1, upload["levels"] + 1, dtype=delta.dtype).square()
        rungs = torch.lerp(sizes[-1], sizes[0], shares)
        errors, order = (sizes[:, None] - rungs).abs().sort(dim=1)
        gap = (errors[:, 1] - errors[:, 0]).min().item()
        assert gap > 1e-6, f"a change is {gap:.1e} from halfway between rungs; change a setting slightly"
        sizes = rungs[order[:, 0]]
    return torch.zeros_like(delta).scatter(0, indices, sizes * delta[indices].sign())


class Uplink:
    def __init__(self, experiment, client_count):
        self.seed = experiment.get("seed", 0)
        self.upload = experiment.get("upload", {})
        self.server = experiment.get("server", {})
        self.attack = experiment.get("attack", {})
        self.privacy = experiment.get("privacy", {})
        self.noise_place = self.privacy.get("where", "server") if self.privacy else None
        self.per_round = experiment.get("clients", {}).get("per_round", client_count)
        self.attackers = draws.attackers(self.seed, client_count, self.attack.get("share", 0))
        self.residuals = defaultdict(float)

    def attack_of(self, client):
        return self.attack["kind"] if client in self.attackers else None

    def noise(self, round_number, client, like):
        deviation = self.privacy["noise"] * self.privacy["clip"]
        return deviation * draws.normals(self.seed, draws.NOISE, round_number, client, like)

    def send(self, round_number, client, delta):
        """What the algorithm gets of an update that arrives."""
        delta = self.meant(round_number, client, delta)
        if "top" in self.upload:
            owed = delta + self.residuals[client]
            delta = sparsify(owed, self.upload)
            self.residuals[client] = owed - delta
        elif "levels" in self.upload:
            delta = quantize(delta, self.upload, draws.roundings(self.seed, round_number, client, len(delta)))
        if "clip" in self.server:
            delta = clipped(delta, self.server["clip"])
        if self.noise_place == "server":
            delta = clipped(delta, self.privacy["clip"])
        return delta

    def meant(self, round_number, client, delta):
        """What a client sets out to send. One that forges it keeps to no bound."""
        scale = self.attack.get("scale", 1.0)
        match self.attack_of(client):
            case "sign_flip":
                return -scale * delta
            case "noise":
                return scale * draws.normals(self.seed, draws.ATTACK, round_number, client, delta)
        if self.privacy:
            delta = clipped(delta, self.privacy["clip"])
        if self.noise_place == "device":
            delta = delta + self.noise(round_number, client, delta)
        return delta

    def gather(self, round_number, updates, theta):
        """The round's updates. Under privacy they become one, even if there are none."""
        if not self.privacy:
            return updates
        total = sum((update.delta for update in updates), torch.zeros_like(theta))
        if self.noise_place == "server":
            total += self.noise(round_number, 0, theta)
        return [Update(client=0, rows=1, steps=0, lr=0.0, delta=total / self.per_round)]

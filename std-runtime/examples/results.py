"""Runs the experiments of docs/results.md, and prints its tables. Runs that are already made are kept."""

import argparse
import csv
import json
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

HERE = Path(__file__).parent
SEEDS = (0, 1, 2)
# At a constant rate, the last round's accuracy swings by a point with its cohort.
SETTLING = ["local.epochs=1", "local.schedule=cosine", "eval_every=0"]
Row = dict[str, float]
Goal = Callable[[Row], bool]


def read(path: Path) -> list[Row]:
    """The whole lines of a file that may still be growing, without their empty cells."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [{key: float(cell) for key, cell in row.items() if cell} for row in csv.DictReader(lines)]


@dataclass
class Runner:
    command: str
    out: Path
    threads: int

    def run(self, experiment: str, settings: list[str], enough: Goal = lambda _: False) -> list[Path]:
        """A folder for each seed. A run is stopped once one of its rounds is `enough`."""
        return [self.run_once(experiment, [*settings, f"seed={seed}"], enough) for seed in SEEDS]

    def run_once(self, experiment: str, settings: list[str], enough: Goal) -> Path:
        folder, partial = self.out / experiment / ",".join(settings), self.out / experiment / "partial"
        if folder.exists():
            return folder
        shutil.rmtree(partial, ignore_errors=True)
        command = [self.command, "run", str(HERE / experiment / "experiment.toml"), f"--out={partial}"]
        command += [f"--threads={self.threads}", *(f"--set={setting}" for setting in settings)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not any(map(enough, read(partial / "metrics.csv"))):
                time.sleep(0.2)
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command)
            process.kill()
        return partial.rename(folder)


def metrics(folders: list[Path]) -> list[list[Row]]:
    return [read(folder / "metrics.csv") for folder in folders]


def spent(rows: list[Row], goal: Goal, *columns: str) -> float | None:
    """The first round that meets the goal or, given columns, their total up to it."""
    last = next((int(row["round"]) for row in rows if goal(row)), None)
    return sum(row[column] for row in rows[:last] for column in columns) if last and columns else last


def cell(values: Iterable[float | None], form: str, unit: float = 1) -> str:
    return ", ".join("never" if value is None else format(value / unit, form) for value in values)


def table(header: list[str], rows: list[list[str]]) -> None:
    print("\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]), end="\n\n")


def accuracy(target: float, from_round: int = 0) -> Goal:
    return lambda row: row["test_accuracy"] >= target and row["round"] >= from_round


def loss(target: float) -> Goal:
    return lambda row: row["test_loss"] <= target


def last_rounds(runner: Runner, experiment: str, settings: list[str]) -> list[Row]:
    return [run[-1] for run in metrics(runner.run(experiment, settings))]


def accuracies(last: list[Row]) -> str:
    return cell((row["test_accuracy"] for row in last), ".1%")


def fashion(runner: Runner) -> None:
    runs, rows, goals = {}, [], [accuracy(0.86), accuracy(0.87)]
    for name in ("feddyn", "fedavg", "fedprox", "scaffold"):
        enough = accuracy(0.87, from_round=60 if name == "fedavg" else 0)
        runs[name] = metrics(runner.run("fashion", [f"algorithm.name={name}", "rounds=150"], enough))
        rounds = [cell((spent(run, goal) for run in runs[name]), ".0f") for goal in goals]
        sent = [[spent(run, goal, "bytes_up", "bytes_down") for run in runs[name]] for goal in goals]
        rows.append([name, *rounds, *(cell(each, ".0f", 1e6) for each in sent)])
    table(["Algorithm", "Rounds to 86%", "Rounds to 87%", "MB to 86%", "MB to 87%"], rows)

    runs["fedpaq"] = metrics(runner.run("fashion", ["algorithm.name=fedpaq", "upload.levels=7"]))
    rows = []
    for name in ("fedavg", "fedpaq"):
        last = [run[59] for run in runs[name]]
        upload = f"{last[0]['bytes_up'] / last[0]['accepted']:,.0f}"
        rows.append([name, upload, cell((row["test_accuracy"] for row in last), ".2%")])
    table(["Algorithm", "Bytes an upload", "Accuracy after 60 rounds"], rows)


def fedpaq(runner: Runner) -> None:
    rows, targets = [], (0.6, 0.4, 0.3)
    for steps in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000):
        runs = metrics(runner.run("fedpaq", [f"local.steps={steps}"], loss(min(targets))))
        times = [[spent(run, loss(target), "simulated_seconds") for run in runs] for target in targets]
        rows.append([str(steps), *(cell(each, ".1f") for each in times)])
    table(["Local steps", *(f"Seconds to a loss of {target}" for target in targets)], rows)


def gossip(runner: Runner) -> None:
    rows = []
    for name, settings in {
        "central": ["algorithm.name=central", "local.batch=100"],
        "complete": ["algorithm.topology=complete"],
        "ring": ["algorithm.topology=ring"],
        "no meetings": ["algorithm.group=1"],
    }.items():
        folders = runner.run("gossip", settings)
        last = [run[-1] for run in metrics(folders)]
        nodes = [read(folder / "nodes.csv") for folder in folders if name != "central"]
        own = [mean(row["test_loss"] for row in run if row["round"] == last[0]["round"]) for run in nodes]
        losses = (row["test_loss"] for row in last)
        rows.append([name, accuracies(last), cell(losses, ".3f"), cell(own, ".3f")])
    table(["Training", "Accuracy", "Test loss", "A node's own test loss, mean"], rows)


def privacy(runner: Runner) -> None:
    cases: dict[str, list[str]] = {"no privacy": []}
    for epsilon in (8, 4, 2, 1, 0.5, 0.25):
        cases[f"{epsilon}"] = ["privacy.clip=0.5", f"privacy.epsilon={epsilon}"]
    for epsilon in (128, 8):
        cases[f"{epsilon}, on devices"] = [
            "privacy.clip=0.5",
            f"privacy.epsilon={epsilon}",
            "privacy.where=device",
        ]
    rows = []
    for name, settings in cases.items():
        folders = runner.run("privacy", settings)
        guarantee = json.loads((folders[0] / "summary.json").read_text()).get("privacy")
        noise = str(guarantee["noise"]) if guarantee else ""
        rows.append([name, noise, accuracies([run[-1] for run in metrics(folders)])])
    table(["ε", "Noise", "Accuracy"], rows)


def attacks(runner: Runner) -> None:
    common = [*SETTLING, "algorithm.name=fedavg", "rounds=50", "clients.per_round=20"]
    defences = {"Mean": [], "Median": ["server.aggregate=median"], "Clipped mean": ["server.clip=0.5"]}
    rows = []
    for name, attack in {
        "none": [],
        "sign_flip, at 5": ["attack.share=0.2", "attack.kind=sign_flip", "attack.scale=5"],
        "noise, at 1": ["attack.share=0.2", "attack.kind=noise", "attack.scale=1"],
        "label_flip": ["attack.share=0.2", "attack.kind=label_flip"],
    }.items():
        runs = (last_rounds(runner, "fashion", [*common, *attack, *defence]) for defence in defences.values())
        rows.append([name, *map(accuracies, runs)])
    table(["Attack", *defences], rows)


def sparse(runner: Runner) -> None:
    rows = []
    within_a_point = ["top=0.06", "levels=7"]
    for name, rounds, uploads in [
        ("fedavg", 400, [[], within_a_point, ["top=0.01"], ["top=0.01", "levels=7"]]),
        ("fedavg", 100, [[], within_a_point]),
        ("feddyn", 100, [[], within_a_point]),
    ]:
        common = [*SETTLING, "local.lr=0.2", f"algorithm.name={name}", f"rounds={rounds}"]
        for upload in uploads:
            last = last_rounds(runner, "fashion", [*common, *(f"upload.{key}" for key in upload)])
            size = last[0]["bytes_up"] / last[0]["accepted"]
            average = mean(row["test_accuracy"] for row in last)
            rows.append(
                [name, str(rounds), ", ".join(upload), f"{size:,.0f}", accuracies(last), f"{average:.1%}"]
            )
    table(["Algorithm", "Rounds", "Upload", "Bytes", "Accuracy", "Mean"], rows)


def main() -> None:
    studies = {study.__name__: study for study in (fashion, fedpaq, gossip, privacy, attacks, sparse)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--fedkern", default="target/release/fedkern")
    parser.add_argument("--out", type=Path, default=Path("runs/results"))
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    studies[arguments.study](Runner(arguments.fedkern, arguments.out, arguments.threads))


if __name__ == "__main__":
    main()

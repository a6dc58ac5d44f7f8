"""Times fedkern and JAX in turn on one GPU, and prints a Markdown table."""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import peer_jax_gpu
from timing import run, train_seconds
from workloads import WORKLOADS, parse_with_workloads

COHORT = 100
REHEARSAL_COHORT = 2
CHECKED_ROUNDS = 2


def digest(command):
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        run(*command, "--set", f"rounds={CHECKED_ROUNDS}", "--out", out)
        return json.loads((out / "summary.json").read_text())["digest"]


def measure(work, data, folder, args):
    """A row of the table. It stops if the first rounds do not end on the CPU's bits."""
    experiment = folder / "experiment.toml"
    experiment.write_text(work.experiment("data.npz"))
    on_gpu, on_cpu = ([args.binary, "run", experiment, "--device", device] for device in ["cuda", "cpu"])
    digests = digest(on_gpu), digest(on_cpu)
    if digests[0] != digests[1]:
        sys.exit(
            f"error: {work.name} ends on the digest {digests[0]} on the GPU, and {digests[1]} on the CPU"
        )
    ours = work.samples_per_round / median(train_seconds(on_gpu, 1 + args.rounds)[1:])
    convolutions = list(peer_jax_gpu.CONVOLUTIONS)[: None if work.convolutions else 1]
    theirs = max(peer_jax_gpu.rate(work, data, args.rounds, way) for way in convolutions)
    figures = [f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"]
    return [work.name, str(work.per_round), *(["-"] * 3 if args.rehearse else figures)]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of fedkern")
    parser.add_argument("--cohort", type=int, help=f"clients a round (default: {COHORT}, and W3's own 1,000)")
    parser.add_argument("--rounds", type=int, default=10, help="how many are timed (default: 10)")
    parser.add_argument("--rehearse", action="store_true", help="run JAX on the CPU, and print no figures")
    args = parse_with_workloads(parser)
    if args.rounds < 1:
        parser.error("--rounds must be above 0")
    if args.cohort is not None and not 1 <= args.cohort <= COHORT:
        parser.error(f"--cohort must be from 1 to {COHORT}")
    if "FEDKERN_EMULATOR" in os.environ and not args.rehearse:
        parser.error("the emulator's speed says nothing about a GPU; give --rehearse")
    return args


def main():
    args = parse_arguments()
    # JAX would take most of the card's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    try:
        card = peer_jax_gpu.open_device("cpu" if args.rehearse else "cuda")
    except (RuntimeError, AssertionError) as error:
        sys.exit(f"error: JAX finds no GPU; install `jax[cuda12]`. {error}")

    print("| Workload | Cohort | fedkern | jax | fedkern / jax |\n| --- | ---: | ---: | ---: | ---: |")
    for work in map(WORKLOADS.get, args.workloads):
        cohort = args.cohort or (REHEARSAL_COHORT if args.rehearse else max(COHORT, work.per_round))
        work = replace(work, per_round=cohort, clients=max(cohort, work.clients))
        with tempfile.TemporaryDirectory() as scratch:
            data = work.rows(args.data)
            np.savez(Path(scratch, "data.npz"), **data)
            print("|", " | ".join(measure(work, data, Path(scratch), args)), "|", flush=True)
    print(f"\nSamples a second, on: {card}.")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"error: {error}")

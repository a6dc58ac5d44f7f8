"""Counts a round's launches and its traffic in global memory, and prints a Markdown table.

It needs no GPU. Start it with `cuda/emulator/run`.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import run
from workloads import WORKLOADS, parse_with_workloads

# The emulator is slow, so a round is this small.
COHORT = 10
STEPS = 2


def counts(command, rounds, folder):
    """The calls of the driver that launch, their kernels, and their bytes."""
    log = folder / f"counts-{rounds}"
    variables = {"FEDKERN_EMULATOR_COUNTS": str(log), "FEDKERN_EMULATOR_BYTES": str(1 << 30)}
    run(*command, "--set", f"rounds={rounds}", "--out", folder / f"run-{rounds}", env=os.environ | variables)
    calls = np.loadtxt(log, dtype=np.int64)
    return np.array([len(calls), *calls.sum(axis=0)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a build of fedkern")
    args = parse_with_workloads(parser)
    if "FEDKERN_EMULATOR" not in os.environ:
        parser.error("start this with cuda/emulator/run")

    print("| Workload | Calls | Kernels | MB |\n| --- | ---: | ---: | ---: |")
    for work in map(WORKLOADS.get, args.workloads):
        work = replace(work, clients=COHORT, per_round=COHORT, rows_each=STEPS * work.batch, epochs=1)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            np.savez(folder / "data.npz", **work.rows(args.data))
            (folder / "experiment.toml").write_text(work.experiment("data.npz"))
            command = [args.binary, "run", folder / "experiment.toml", "--device", "cuda"]
            # The difference leaves out the self-check and the last evaluation.
            calls, kernels, traffic = counts(command, 2, folder) - counts(command, 1, folder)
        print(f"| {work.name} | {calls} | {kernels} | {traffic / 1e6:,.1f} |", flush=True)


if __name__ == "__main__":
    main()

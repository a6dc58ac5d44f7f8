"""Measures the memory that reading ten times MotionSense takes, as many files and as one. For Linux.

    python3 tests/recordings_memory.py target/release/fedkern path/to/A_DeviceMotion_data

It needs 2 GB in the temporary folder, and frees it again.
"""

# Only the standard library: a child's peak memory starts at that of the process that forked it.
import argparse
import os
import subprocess
import tempfile
from pathlib import Path

MIB = 2**20
COPIES = 10
EXPERIMENT = Path(__file__).parents[1] / "std-runtime/examples/motionsense/experiment.toml"


def as_many_files(source, scratch):
    for copy in range(COPIES):
        (scratch / str(copy)).symlink_to(source.resolve())
    return [f"data.train='{scratch}/*/{{label}}_*/sub_{{client}}.csv'"]


def as_one_file(source, scratch):
    """Each line gets its file's label and client, in place of its number."""
    files = sorted(source.glob("*/sub_*.csv"))
    with (scratch / "all.csv").open("w") as table:
        for path in files * COPIES:
            header, *lines = path.read_text().splitlines()
            names = f"{path.parent.name.split('_')[0]},{path.stem.removeprefix('sub_')}"
            table.write(f"label,client{header}\n")
            table.writelines(f"{names},{line.partition(',')[2]}\n" for line in lines)
    return [f"data.train='{scratch}/all.csv'", "data.client=client"]


def measure(fedkern, keys):
    """The peak memory and the processor time of `plan`, which reads and prepares the data as a run does."""
    plan = [fedkern, "plan", EXPERIMENT, "--threads", "2", *(f"--set={key}" for key in keys)]
    child = subprocess.Popen(plan, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit(f"fedkern refused {keys}")
    return f"{1024 * usage.ru_maxrss / MIB:,.0f} | {usage.ru_utime + usage.ru_stime:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fedkern", type=Path, help="a release build")
    parser.add_argument("source", type=Path, help="the A_DeviceMotion_data folder")
    options = parser.parse_args()

    text = COPIES * sum(path.stat().st_size for path in options.source.glob("*/sub_*.csv"))
    print(
        f"{text / MIB:,.0f} MiB of text\n\n| Files | Keys | Peak RAM, MiB | CPU seconds |\n|---|---|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        many = as_many_files(options.source, Path(folder))
        one = as_one_file(options.source, Path(folder))
        for name, files, key in [
            ("many", many, "data.hop=128"),
            ("many", many, "data.hop=16"),
            ("many", many, "data.hop=1280"),
            ("one", one, "data.hop=128"),
        ]:
            print(f"| {name} | `{key}` | {measure(options.fedkern, [*files, key])} |", flush=True)


if __name__ == "__main__":
    main()

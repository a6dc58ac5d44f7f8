"""Checks that ONNX's checker accepts what `fedkern export` writes, and that ONNX Runtime equals `predict`.

The models are those of the golden files, which have every layer, and a few with each kind of scaling.
"""

import argparse
import csv
import io
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

GOLDEN = Path(__file__).parent / "golden"
TOLERANCE = 1e-5
ROWS = 5

DROPOUT = {"type": "dropout", "p": 0.5}
CHANNELS_FIRST = {"type": "channels_first"}
# A sample's shape, the layers, and the number of means.
SCALED = {
    "only_dropout": ([4], [DROPOUT], 0),
    "one_mean": ([2, 3, 4], [DROPOUT], 1),
    "mean_per_column": ([4], [DROPOUT], 4),
    "mean_per_first_axis": ([3, 3, 3], [{"type": "flatten"}], 3),
    "mean_per_last_axis": ([3, 3, 3], [CHANNELS_FIRST], 3),
    "mean_per_element": ([2, 3, 4], [{"type": "tanh"}], 24),
    "mean_per_element_channels_last": ([4, 3], [CHANNELS_FIRST], 12),
}
# Runs that are trained first, and their data.
TRAINED = {"cnn": "images", "nested_towers": "signals", "residual_recurrent": "signals"}


class Checker:
    def __init__(self, command, folder):
        self.command = command
        self.folder = folder
        self.random = np.random.default_rng(0)
        self.errors = {}

    def fedkern(self, *arguments):
        done = subprocess.run([self.command, *arguments], capture_output=True, check=False)
        assert done.returncode == 0, f"fedkern {arguments}: {done.stderr.decode()}"
        return done.stdout

    def check_run(self, run, x):
        """Compares the two on the rows of `x`, and gives the ONNX file's metadata."""
        exported = self.fedkern("export", run, "--lang", "onnx")
        (run / "model.onnx").write_bytes(exported)
        onnx.checker.check_model(exported, full_check=True)

        np.savez(run / "rows.npz", x=x)
        rows = csv.DictReader(io.StringIO(self.fedkern("predict", run, run / "rows.npz").decode()))
        columns = [name for name in rows.fieldnames if name.startswith("output_")] or ["prediction"]
        expected = np.array([[float(row[name]) for name in columns] for row in rows])

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(exported, options, providers=["CPUExecutionProvider"])
        assert [(port.name, port.shape) for port in session.get_inputs()] == [
            ("input", ["batch", *x.shape[1:]])
        ]
        errors = []
        for batch in (1, len(x)):
            (output,) = session.run(["output"], {"input": x[:batch]})
            errors.append(np.abs(output.reshape(batch, -1) - expected[:batch]).max())
        self.errors[run.name] = np.max(errors)
        assert self.errors[run.name] <= TOLERANCE, f"{run.name}: the outputs differ by {errors}"
        return session.get_modelmeta().custom_metadata_map

    def check_model(self, name, inputs, layers, tensors, means=0):
        """Writes a run's folder by hand, as no experiment has several inputs."""
        run = self.folder / name
        run.mkdir()
        shutil.copy(GOLDEN / "experiments/regression/experiment.toml", run)
        metadata = {
            "fedkern_format": 1,
            "inputs": inputs,
            "layers": layers,
            "mean": self.random.normal(size=means).tolist(),
            "std": self.random.uniform(0.5, 2, size=means).tolist(),
            "loss": "mse",
            "classes": [],
            "columns": [],
        }
        save_file(
            tensors, run / "model.safetensors", {key: json.dumps(value) for key, value in metadata.items()}
        )
        shape = inputs[0] if len(inputs) == 1 else [sum(np.prod(shape) for shape in inputs)]
        # Wide enough to pass the corners of relu6 and hardswish.
        self.check_run(run, self.random.uniform(-8, 8, size=[ROWS, *shape]).astype(np.float32))

    def check_layer_case(self, path):
        tensors = load_file(path)
        with safe_open(path, "numpy") as file:
            layers = json.loads(file.metadata()["layers"])
        inputs = [tensors[name].shape[1:] for name in sorted(tensors) if name.split(".")[0] == "input"]
        weights = {name.removeprefix("param."): t for name, t in tensors.items() if name.startswith("param.")}
        self.check_model(path.stem, inputs, layers, weights)

    def check_trained(self, name, data):
        run = self.folder / name
        experiment = GOLDEN / "experiments" / name / "experiment.toml"
        self.fedkern("run", experiment, "--set", "data.normalize=standard", "--out", run)
        return self.check_run(run, np.load(GOLDEN / "data" / f"{data}.npz")["x"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the fedkern executable")
    with tempfile.TemporaryDirectory() as folder:
        checker = Checker(parser.parse_args().command.resolve(), Path(folder))
        for path in sorted((GOLDEN / "layers").iterdir()):
            checker.check_layer_case(path)
        for name, (shape, layers, means) in SCALED.items():
            checker.check_model(name, [shape], layers, {}, means)
        for name, data in TRAINED.items():
            metadata = checker.check_trained(name, data)
            assert json.loads(metadata["classes"]) == ["0", "1", "2"], metadata
        checker.check_trained("normalized_targets", "table")
    worst = max(checker.errors, key=checker.errors.get)
    print(f"{len(checker.errors)} models agree; {worst} differs most, by {checker.errors[worst]:.1e}")


if __name__ == "__main__":
    main()

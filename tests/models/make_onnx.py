"""Makes the models of `onnx_cases.py` in `onnx/`, with inputs and the outputs of PyTorch or ONNX Runtime.

    pip install torch onnx onnxscript onnxruntime
    python tests/models/make_onnx.py

`CASE.EXPORT.onnx` is a model, and `CASE.json` holds a sample's shape, three samples and their logits.
"""

import json
from pathlib import Path

import onnx
import onnxruntime
import torch
from onnx.reference import ReferenceEvaluator
from onnx_cases import CASES, EXPORTS, GRAPHS, Module
from torch import nn

SAMPLES = 3


def randomize_norms(module):
    """A new norm changes almost nothing, so it would hide a tensor that is misread."""
    for part in module.modules():
        if isinstance(part, (nn.BatchNorm1d, nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)):
            for name, tensor in part.state_dict().items():
                if name != "num_batches_tracked":
                    tensor.uniform_(0.5, 1.5)


def forget_sources(path):
    """The exporters note where in Python each node comes from, with the paths of the machine."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    for message in [graph, *graph.node, *graph.initializer, *graph.input, *graph.output, *graph.value_info]:
        message.ClearField("doc_string")
        message.ClearField("metadata_props")
    graph.ClearField("value_info")
    path.write_bytes(model.SerializeToString())


def export(case, how, path):
    module = case.module
    if case.last:
        module = Module(lambda m, x: case.last(m.model(x)), model=module).eval()
    if how.dynamo:
        options = {"external_data": how.external_data, "optimize": how.fold, "verbose": False}
        dynamic = {"dynamic_shapes": ({0: torch.export.Dim("batch")},)}
    else:
        options = {"do_constant_folding": how.fold}
        dynamic = {"dynamic_axes": {"input": {0: "batch"}}}
    if how.batch is None:
        options |= dynamic
    example = torch.randn(how.batch or 2, *case.shape)
    torch.onnx.export(
        module, (example,), path, input_names=["input"], dynamo=how.dynamo, opset_version=how.opset, **options
    )
    forget_sources(path)


def draw_samples(shape):
    """They are sixteenths, which are short in JSON."""
    return (torch.randn(SAMPLES, *shape) * 32).round() / 16


def record(samples, outputs, path):
    numbers = {
        "shape": samples.shape[1:],
        "input": samples.flatten().tolist(),
        "output": outputs.flatten().tolist(),
    }
    path.write_text(json.dumps(numbers, separators=(",", ":")) + "\n")


def make_from_module(build, folder):
    torch.manual_seed(0)
    case = build()
    randomize_norms(case.module.eval())
    samples = draw_samples(case.shape)
    record(samples, case.module(samples), folder / f"{build.__name__}.json")
    for name in case.exports:
        export(case, EXPORTS[name], folder / f"{build.__name__}.{name}.onnx")


def lengths(value):
    """0 stands for the batch."""
    return [axis.dim_value for axis in value.type.tensor_type.shape.dim]


def make_from_text(name, text, folder):
    torch.manual_seed(0)
    model = onnx.parser.parse_model(text)
    for weights in model.graph.input[1:]:
        values = torch.randn(lengths(weights)).numpy()
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, weights.name))
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, folder / f"{name}.text.onnx")

    shape = lengths(model.graph.input[0])
    samples = draw_samples([length for length in shape if length])
    batch = {"input": samples.movedim(0, shape.index(0)).numpy()}
    if "layout = 1" in text:
        # ONNX Runtime lacks this layout.
        engine = ReferenceEvaluator(model)
    else:
        engine = onnxruntime.InferenceSession(model.SerializeToString())
    record(samples, engine.run(None, batch)[0], folder / f"{name}.json")


if __name__ == "__main__":
    folder = Path(__file__).parent / "onnx"
    folder.mkdir(exist_ok=True)
    for build in CASES:
        make_from_module(build, folder)
    for name, text in GRAPHS.items():
        make_from_text(name, text, folder)
    # The exporter leaves small tensors in the model, and writes a data file even so.
    for data in folder.glob("*.data"):
        if data.stat().st_size == 0:
            data.unlink()

"""Makes the small TFLite models in tflite/, each with inputs and the values expected of it.

    python tests/models/make_tflite.py [NAME...]

It needs tensorflow, ai-edge-litert, tflite-micro and safetensors. The weights are random.

NAME.safetensors holds the inputs `x`. A float model has `outputs`, from LiteRT. An int8 model has two tensors for each
`train_last` N that is tried: `features.N`, which TensorFlow Lite Micro computes at the cut, and `outputs.N`, which
LiteRT computes from them with the rest of the model dequantised. Outputs are taken before a final softmax or sigmoid.
"""

import contextlib
import io
import sys
import zlib
from pathlib import Path

import flatbuffers
import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema
from keras import layers
from safetensors.numpy import save_file
from tflite_micro.python.tflite_micro import runtime as micro

Op = schema.BuiltinOperator
Type = schema.TensorType
WEIGHTED = (Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.FULLY_CONNECTED)
DTYPES = {Type.FLOAT32: np.float32, Type.INT8: np.int8, Type.UINT8: np.uint8, Type.INT32: np.int32}


def chain(x, *steps):
    for step in steps:
        x = step(x)
    return x


def norm_relu(x):
    return layers.ReLU()(layers.BatchNormalization()(x))


def ds_cnn(x):
    """The architecture of MLPerf Tiny's keyword spotter."""
    x = norm_relu(layers.Conv2D(64, (10, 4), strides=2, padding="same")(x))
    for _ in range(4):
        x = norm_relu(layers.DepthwiseConv2D(3, padding="same")(x))
        x = norm_relu(layers.Conv2D(64, 1)(x))
    return chain(x, layers.AveragePooling2D((25, 5)), layers.Flatten(), layers.Dense(12, activation="softmax"))


def resnet(x, widths=(16, 32, 64)):
    """The architecture of MLPerf Tiny's image classifier, ResNet-8."""
    x = norm_relu(layers.Conv2D(widths[0], 3, padding="same")(x))
    for index, width in enumerate(widths):
        stride = 2 if index else 1
        y = norm_relu(layers.Conv2D(width, 3, strides=stride, padding="same")(x))
        y = layers.BatchNormalization()(layers.Conv2D(width, 3, padding="same")(y))
        if index:
            x = layers.Conv2D(width, 1, strides=2, padding="same")(x)
        x = layers.ReLU()(layers.Add()([x, y]))
    return chain(x, layers.AveragePooling2D(x.shape[1]), layers.Flatten(), layers.Dense(10, activation="softmax"))


def small_resnet(x):
    return resnet(x, widths=(3, 4))


def activity(x):
    return chain(
        x,
        layers.Normalization(mean=[0.5, -0.25, 0.1], variance=[2.0, 0.5, 1.5]),
        layers.Conv1D(6, 5, strides=2, padding="same", activation="relu"),
        layers.BatchNormalization(),
        layers.MaxPooling1D(2),
        layers.SeparableConv1D(5, 3, depth_multiplier=2, activation="tanh"),
        layers.AveragePooling1D(2, padding="same"),
        layers.Flatten(),
        layers.Dense(7, activation="relu"),
        layers.Dense(4, activation="softmax"),
    )


def temporal(x):
    x = layers.Conv1D(4, 3, padding="causal", activation="relu")(x)
    for dilation in (2, 3):
        y = layers.Conv1D(4, 3, padding="causal", dilation_rate=dilation, activation="relu")(x)
        x = layers.Add()([x, y])
    x = layers.Conv1D(5, 3, padding="same", dilation_rate=2)(x)
    return chain(x, layers.GlobalAveragePooling1D(), layers.Dense(1, activation="sigmoid"))


def mobile(x):
    x = chain(
        x,
        layers.Rescaling(0.5, offset=-0.25),
        layers.ZeroPadding2D(((0, 1), (0, 1))),
        layers.Conv2D(4, 3, strides=2, activation="hard_silu"),
    )
    y = chain(
        x,
        layers.Conv2D(8, 1, use_bias=False),
        layers.ReLU(6.0),
        layers.DepthwiseConv2D(3, padding="same", activation="swish"),
        layers.Conv2D(4, 1),
    )
    return chain(
        layers.Add()([x, y]),
        layers.DepthwiseConv2D(2, depth_multiplier=3, dilation_rate=2),
        layers.LeakyReLU(0.2),
        layers.GlobalAveragePooling2D(),
        layers.Dense(3),
    )


def windows(x):
    return chain(
        x,
        layers.Conv2D(6, (3, 2), dilation_rate=(2, 1), padding="same", groups=2, activation="sigmoid"),
        layers.MaxPooling2D(3, strides=2, padding="same"),
        layers.Conv2D(4, (2, 3), strides=(1, 2), padding="same", activation="relu"),
        layers.AveragePooling2D(3, strides=1, padding="same"),
        layers.GlobalMaxPooling2D(),
        layers.Dense(3, use_bias=False),
    )


def branches(x):
    x = layers.Conv1D(3, 3, activation="relu")(x)
    short = layers.Conv1D(2, 1, activation="relu")(x)
    long = layers.Conv1D(3, 5, padding="same", activation="relu")(x)
    return chain(layers.Concatenate()([short, long]), layers.GlobalMaxPooling1D(), layers.Dense(3))


def sequence(x):
    return chain(
        x,
        layers.Reshape((6, 4)),
        layers.Dense(5, activation="relu"),
        layers.Permute((2, 1)),
        layers.Conv1D(3, 2),
        layers.Flatten(),
        layers.Dense(2),
    )


def autoencoder(x):
    return chain(x, layers.Dense(48), norm_relu, layers.Dense(4, activation="relu"), layers.Dense(24))


def unsupported(x):
    return chain(
        x,
        layers.Conv2D(2, 3, activation="elu"),
        layers.UpSampling2D(),
        layers.Conv2D(2, 3, activation="relu"),
        layers.Conv2DTranspose(2, 2),
    )


def two_outputs(x):
    return [layers.Dense(2)(x), layers.Dense(3)(x)]


def build(architecture, shape, batch, random):
    """A model whose activations are alive: no layer's output fades or saturates."""
    x = keras.Input(shape, batch_size=batch)
    model = keras.Model(x, architecture(x))
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(random.uniform(0.7, 1.3, weight.shape))
        elif weight.name in ("bias", "beta", "moving_mean"):
            weight.assign(random.normal(0, 0.2, weight.shape))
        elif "kernel" in weight.name:
            depthwise = "Depthwise" in weight.path.title() or "depthwise" in weight.name
            fan_in = np.prod(weight.shape[: -2 if depthwise else -1])
            weight.assign(random.normal(0, np.sqrt(2 / fan_in), weight.shape))
    return model


def samples(shape, rows, random):
    """Each row has a level and a spread of its own, so that rows still differ after a global pool."""
    each_row = (rows,) + (1,) * len(shape)
    noise = random.normal(0, 1, (rows, *shape))
    return (noise * random.uniform(0.3, 1.2, each_row) + random.normal(0, 0.4, each_row)).astype(np.float32)


def convert(model, form, calibration):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if form != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if "int" in form:
        converter.representative_dataset = lambda: ([row[None]] for row in calibration)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    if form == "int16":
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    if form in ("int8", "uint8"):
        converter.inference_input_type = converter.inference_output_type = getattr(tf, form)
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()


def unpack(data):
    return schema.ModelT.InitFromPackedBuf(bytearray(data))


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def code(model, operator):
    entry = model.operatorCodes[operator.opcodeIndex]
    return max(entry.builtinCode, entry.deprecatedBuiltinCode)


def scales_and_zeros(tensor):
    shape = [1] * len(tensor.shape)
    if len(tensor.quantization.scale) > 1:
        shape[tensor.quantization.quantizedDimension] = -1
    return np.reshape(tensor.quantization.scale, shape), np.reshape(tensor.quantization.zeroPoint, shape)


def dequantise(tensor, values):
    scales, zeros = scales_and_zeros(tensor)
    return ((values - zeros) * scales.astype(np.float64)).astype(np.float32)


def quantise(tensor, values):
    if tensor.type == Type.FLOAT32:
        return values
    scale, zero = scales_and_zeros(tensor)
    steps = (values / scale).astype(np.float64)
    limits = np.iinfo(DTYPES[tensor.type])
    return np.clip(np.trunc(steps + np.copysign(0.5, steps)) + zero, limits.min, limits.max).astype(limits.dtype)


def float_tail(data, start):
    """The model from tensor `start` on, all in float, up to a final softmax or sigmoid."""
    model = unpack(data)
    graph = model.subgraphs[0]
    model.signatureDefs = None
    makers = {int(operator.outputs[0]): operator for operator in graph.operators}
    end = int(graph.outputs[0])
    while code(model, makers[end]) in (Op.QUANTIZE, Op.DEQUANTIZE, Op.SOFTMAX, Op.LOGISTIC):
        end = int(makers[end].inputs[0])
    needed = {end}
    kept = []
    for operator in reversed(graph.operators):
        if operator.outputs[0] in needed and operator.outputs[0] != start:
            kept.insert(0, operator)
            needed.update(map(int, operator.inputs))
    for operator in kept:
        source = graph.tensors[operator.inputs[0]]
        if code(model, operator) in (Op.QUANTIZE, Op.DEQUANTIZE) and source.type != Type.FLOAT16:
            # Between floats it only copies.
            model.operatorCodes.append(schema.OperatorCodeT())
            model.operatorCodes[-1].builtinCode = model.operatorCodes[-1].deprecatedBuiltinCode = Op.CAST
            operator.opcodeIndex = len(model.operatorCodes) - 1
            operator.builtinOptionsType, operator.builtinOptions = 0, None
    for tensor in graph.tensors:
        if tensor.quantization is None or tensor.quantization.scale is None:
            continue
        stored = model.buffers[tensor.buffer].data
        if stored is not None:
            values = np.frombuffer(stored.tobytes(), DTYPES[tensor.type]).reshape(tensor.shape)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(dequantise(tensor, values).tobytes(), np.uint8)
            tensor.buffer = len(model.buffers) - 1
        tensor.type, tensor.quantization = Type.FLOAT32, None
    graph.operators, graph.inputs, graph.outputs = kept, [start], [end]
    return pack(model)


def run_litert(data, rows):
    resolver = litert.OpResolverType.BUILTIN_REF
    interpreter = litert.Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]
    outputs = []
    for row in rows:
        interpreter.set_tensor(source["index"], row.reshape(source["shape"]))
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).ravel())
    return np.stack(outputs)


def run_micro(data, rows, wanted):
    graph = unpack(data).subgraphs[0]
    config = micro.InterpreterConfig.kPreserveAllTensors
    interpreter = micro.Interpreter.from_bytes(data, arena_size=1 << 25, intrepreter_config=config)
    features = []
    for row in rows:
        interpreter.set_input(quantise(graph.tensors[graph.inputs[0]], row[None]), 0)
        interpreter.invoke()
        values = interpreter.GetTensor(wanted, 0)["tensor_data"]
        features.append(dequantise(graph.tensors[wanted], values).ravel())
    return np.stack(features)


def cut(data, train_last):
    """The last tensor through which everything passes before the layers that train. None if no layer is frozen."""
    model = unpack(data)
    graph = model.subgraphs[0]
    layer = [operator for operator in graph.operators if code(model, operator) in WEIGHTED][-train_last]
    makers = {int(operator.outputs[0]): operator for operator in graph.operators}

    def upstream(tensor, barrier=None):
        found = {tensor}
        for operator in reversed(graph.operators):
            if operator.outputs[0] in found - {barrier} and code(model, operator) != Op.SHAPE:
                found.update(map(int, operator.inputs))
        return found

    before = upstream(int(layer.inputs[0]))
    for tensor in reversed(makers):
        is_whole_sample = graph.tensors[tensor].shape[:1].tolist() == [1]
        if tensor in before and is_whole_sample and graph.inputs[0] not in upstream(int(graph.outputs[0]), tensor):
            frozen = [index for index in upstream(tensor) & makers.keys() if code(model, makers[index]) in WEIGHTED]
            return tensor if frozen else None
    return None


def expected(data, x, cuts):
    source = int(unpack(data).subgraphs[0].inputs[0])
    tensors = {"x": x}
    if not cuts:
        tensors["outputs"] = run_litert(float_tail(data, source), x)
    for train_last in cuts:
        start = cut(data, train_last)
        if start is None:
            tensors[f"outputs.{train_last}"] = run_litert(float_tail(data, source), x)
        else:
            features = run_micro(data, x, start)
            tensors[f"features.{train_last}"] = features
            tensors[f"outputs.{train_last}"] = run_litert(float_tail(data, start), features)
    return tensors


def make(folder, name, architecture, shape, form, batch=None, cuts=(), rows=3):
    """With no rows, it makes a model that is to be refused, and no expected values."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    keras.backend.clear_session()
    model = build(architecture, shape, batch, random)
    data = convert(model, form, samples(shape, 16, random))
    (folder / f"{name}.tflite").write_bytes(data)
    if rows:
        save_file(expected(data, samples(shape, rows, random), cuts), folder / f"{name}.safetensors")


# `int8_inside` has a float input and output. A batch of None is dynamic.
CASES = {
    "ds_cnn_int8": dict(architecture=ds_cnn, shape=(49, 10, 1), form="int8", batch=1, cuts=(1,), rows=2),
    "resnet8_int8": dict(architecture=resnet, shape=(32, 32, 3), form="int8", batch=1, cuts=(1,), rows=1),
    "residual_float": dict(architecture=small_resnet, shape=(6, 6, 2), form="float"),
    "residual_int8": dict(architecture=small_resnet, shape=(6, 6, 2), form="int8", cuts=(1, 2, 4, 5, 7)),
    "activity_float": dict(architecture=activity, shape=(27, 3), form="float"),
    "activity_int8": dict(architecture=activity, shape=(27, 3), form="int8_inside", cuts=(1, 2, 3, 4, 5)),
    "temporal_float": dict(architecture=temporal, shape=(13, 2), form="float"),
    "temporal_int8": dict(architecture=temporal, shape=(13, 2), form="int8", cuts=(1, 2, 3)),
    "mobile_float16": dict(architecture=mobile, shape=(8, 8, 2), form="float16", batch=1),
    "mobile_uint8": dict(architecture=mobile, shape=(8, 8, 2), form="uint8", cuts=(1, 2, 3)),
    "windows_float": dict(architecture=windows, shape=(7, 6, 4), form="float", batch=1),
    "windows_int8": dict(architecture=windows, shape=(7, 6, 4), form="int8", batch=1, cuts=(1, 2)),
    "branches_float": dict(architecture=branches, shape=(9, 2), form="float"),
    "branches_int8": dict(architecture=branches, shape=(9, 2), form="int8", batch=1, cuts=(1, 2)),
    "sequence_float": dict(architecture=sequence, shape=(24,), form="float"),
    "sequence_int8": dict(architecture=sequence, shape=(24,), form="int8", cuts=(1, 2, 3)),
    "autoencoder_hybrid": dict(architecture=autoencoder, shape=(24,), form="hybrid"),
    "autoencoder_int8": dict(architecture=autoencoder, shape=(24,), form="int8_inside", cuts=(1, 2, 3)),
    "refused_operators": dict(architecture=unsupported, shape=(5, 5, 1), form="float", batch=1, rows=0),
    "refused_int16": dict(architecture=sequence, shape=(24,), form="int16", batch=1, rows=0),
    "refused_outputs": dict(architecture=two_outputs, shape=(3,), form="float", rows=0),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        make(Path(__file__).parent / "tflite", name, **CASES[name])

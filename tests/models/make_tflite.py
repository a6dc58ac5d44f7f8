"""Makes the small TFLite models in tflite/, each with inputs and the values expected of it.

    python tests/models/make_tflite.py [NAME...]

It needs tensorflow, ai-edge-litert, tflite-micro and safetensors. The weights are random.

NAME.safetensors holds the inputs `x`. A float model has `outputs`, from LiteRT. An int8 model has two tensors
for each `train_last` N that is tried: `features.N`, which TensorFlow Lite Micro computes at the cut, and
`outputs.N`, which LiteRT computes from them with the rest of the model dequantised. Outputs are taken before
a final softmax or sigmoid.

tables.safetensors holds what TensorFlow Lite Micro's activations give for every byte. The fuzzer's seeds are
made here too.
"""

import contextlib
import copy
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
from safetensors.numpy import save
from tflite_micro.python.tflite_micro import runtime as micro

Op = schema.BuiltinOperator
Type = schema.TensorType
WEIGHTED = (Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.FULLY_CONNECTED)
DROPPED = (Op.SOFTMAX, Op.LOG_SOFTMAX, Op.LOGISTIC)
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
    return chain(
        x, layers.AveragePooling2D((25, 5)), layers.Flatten(), layers.Dense(12, activation="softmax")
    )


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
    return chain(
        x, layers.AveragePooling2D(x.shape[1]), layers.Flatten(), layers.Dense(10, activation="softmax")
    )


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


def excited(x):
    """A squeeze-and-excite block, which only a trunk can hold."""
    x = layers.Conv2D(4, 3, activation="relu")(x)
    gate = chain(x, layers.GlobalAveragePooling2D(keepdims=True), layers.Conv2D(4, 1, activation="sigmoid"))
    return chain(layers.Multiply()([x, gate]), layers.Flatten(), layers.Dense(2))


def cropped(x):
    x = chain(x, layers.Conv1D(3, 2), layers.Cropping1D((1, 2)), layers.Conv1D(4, 2, activation="relu"))
    return layers.Dense(2)(x[:, -1, :])


def tapered(x):
    """A factor for each step, which only float layers can hold."""
    x = layers.Conv1D(3, 2, activation="relu")(x) * np.linspace(0.2, 1, 5, dtype=np.float32)[:, None]
    return chain(x, layers.Conv1D(4, 2, activation="relu"), layers.Flatten(), layers.Dense(2))


def repeated(x):
    return chain(x, *[layers.Dense(64, use_bias=False, activation="relu")] * 24)


def unsupported(x):
    return chain(
        x,
        layers.Conv2D(2, 3, activation="elu"),
        layers.UpSampling2D(),
        layers.Conv2D(2, 3, activation="relu"),
        layers.Conv2DTranspose(2, 2),
    )


def perceptron(x):
    return chain(x, layers.Dense(2, activation="relu"), layers.Dense(2))


def two_outputs(x):
    return [layers.Dense(2)(x), layers.Dense(3, activation="elu")(x)]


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
    # Older converters gave a dense layer's weights one scale.
    converter._experimental_disable_per_channel_quantization_for_dense_layers = form == "int8_old"
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()


def unpack(data):
    return schema.ModelT.InitFromPackedBuf(bytearray(data))


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def store(model, tensor, values):
    model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
    tensor.buffer = len(model.buffers) - 1


def new_code(model, builtin, custom=None):
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=builtin, customCode=custom))
    return len(model.operatorCodes) - 1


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
    return np.clip(np.trunc(steps + np.copysign(0.5, steps)) + zero, limits.min, limits.max).astype(
        limits.dtype
    )


def with_fixed_shapes(data):
    """The model for one row, without its arithmetic on shapes.

    A dynamic batch leaves placeholders for shapes, which LiteRT corrects and TensorFlow Lite Micro does not.
    """
    model = unpack(data)
    graph = model.subgraphs[0]
    interpreter = reference(data, experimental_preserve_all_tensors=True)
    interpreter.invoke()
    kept = []
    for operator in graph.operators:
        values = interpreter.get_tensor(int(operator.outputs[0]))
        tensor = graph.tensors[operator.outputs[0]]
        tensor.shape, tensor.shapeSignature = list(values.shape), None
        if tensor.type == Type.INT32:
            store(model, tensor, values)
        else:
            kept.append(operator)
    graph.operators = kept
    return pack(model)


def with_plain_padding(data):
    """A PAD for each SPACE_TO_BATCH_ND, since TensorFlow Lite Micro's pads with a byte that it never sets."""
    model = unpack(data)
    graph = model.subgraphs[0]
    for index, operator in reversed(list(enumerate(graph.operators))):
        if code(model, operator) == Op.SPACE_TO_BATCH_ND:
            graph.operators.insert(index, take_padding(model, operator))
    return pack(model)


def take_padding(model, operator):
    graph = model.subgraphs[0]

    def added(tensor):
        graph.tensors.append(tensor)
        return len(graph.tensors) - 1

    def constant(values):
        tensor = schema.TensorT(shape=values.shape, type=Type.INT32)
        store(model, tensor, values)
        return added(tensor)

    source, blocks, paddings = operator.inputs
    zeros = np.frombuffer(model.buffers[graph.tensors[paddings].buffer].data, np.int32).reshape(-1, 2)
    of_every_axis = np.pad(zeros, ((1, 1), (0, 0)))
    padded = copy.copy(graph.tensors[source])
    padded.shape = (padded.shape + of_every_axis.sum(axis=1)).tolist()
    operator.inputs = [added(padded), blocks, constant(0 * zeros)]
    inputs = [source, constant(of_every_axis)]
    return schema.OperatorT(opcodeIndex=new_code(model, Op.PAD), inputs=inputs, outputs=operator.inputs[:1])


def float_tail(data, start):
    """The model from tensor `start` on, all in float, up to a final softmax or sigmoid."""
    model = unpack(data)
    graph = model.subgraphs[0]
    model.signatureDefs = None
    makers = {int(operator.outputs[0]): operator for operator in graph.operators}
    end = int(graph.outputs[0])
    while code(model, makers[end]) in (*DROPPED, Op.QUANTIZE, Op.DEQUANTIZE, Op.RESHAPE):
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
            operator.opcodeIndex = new_code(model, Op.CAST)
            operator.builtinOptionsType, operator.builtinOptions = 0, None
    for tensor in graph.tensors:
        if tensor.quantization is None or tensor.quantization.scale is None:
            continue
        stored = model.buffers[tensor.buffer].data
        if stored is not None:
            values = np.frombuffer(stored.tobytes(), DTYPES[tensor.type]).reshape(tensor.shape)
            store(model, tensor, dequantise(tensor, values))
        tensor.type, tensor.quantization = Type.FLOAT32, None
    graph.operators, graph.inputs, graph.outputs = kept, [start], [end]
    return pack(model)


def reference(data, **options):
    resolver = litert.OpResolverType.BUILTIN_REF
    interpreter = litert.Interpreter(model_content=data, experimental_op_resolver_type=resolver, **options)
    interpreter.allocate_tensors()
    return interpreter


def run_litert(data, rows):
    interpreter = reference(data)
    source = interpreter.get_input_details()[0]
    outputs = []
    for row in rows:
        interpreter.set_tensor(source["index"], row.reshape(source["shape"]))
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).ravel())
    return np.stack(outputs)


def run_micro(data, rows, wanted):
    data = with_plain_padding(data)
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
    """The last tensor that everything passes through before the layers that train, if a layer is frozen."""
    model = unpack(data)
    graph = model.subgraphs[0]
    layer = [operator for operator in graph.operators if code(model, operator) in WEIGHTED][-train_last]
    makers = {int(operator.outputs[0]): operator for operator in graph.operators}

    def upstream(tensor, barrier=None):
        found = {tensor}
        for operator in reversed(graph.operators):
            if operator.outputs[0] in found - {barrier}:
                found.update(map(int, operator.inputs))
        return found

    before = upstream(int(layer.inputs[0]))
    for tensor in reversed(makers):
        is_whole_sample = graph.tensors[tensor].shape[:1].tolist() == [1]
        if (
            tensor in before
            and is_whole_sample
            and graph.inputs[0] not in upstream(int(graph.outputs[0]), tensor)
        ):
            frozen = [
                index for index in upstream(tensor) & makers.keys() if code(model, makers[index]) in WEIGHTED
            ]
            return tensor if frozen else None
    return None


def expected(data, x, cuts):
    data = with_fixed_shapes(data)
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


def bare(data):
    """The model without names or metadata."""
    model = unpack(data)
    for entry in model.metadata or []:
        model.buffers[entry.buffer].data = None
    model.description = model.metadata = model.signatureDefs = None
    for tensor in model.subgraphs[0].tensors:
        tensor.name = tensor.shapeSignature = None
        if tensor.quantization and tensor.quantization.scale is None:
            tensor.quantization = None
    return pack(model)


def as_of_old(data):
    """Operators' codes only in their one-byte field, and a reshape's shape only in its options."""
    model = unpack(data)
    graph = model.subgraphs[0]
    for operator in graph.operators:
        if code(model, operator) == Op.RESHAPE:
            operator.builtinOptionsType = schema.BuiltinOptions.ReshapeOptions
            operator.builtinOptions = schema.ReshapeOptionsT(
                newShape=graph.tensors[operator.outputs[0]].shape
            )
            operator.inputs = operator.inputs[:1]
    for entry in model.operatorCodes:
        entry.builtinCode = 0
    return pack(model)


def with_buffers_behind(data):
    """The buffers after the flatbuffer, where large models have them."""
    model = unpack(data)
    behind = b""
    for buffer in model.buffers:
        if buffer.data is not None:
            buffer.offset, buffer.size = len(data) + len(behind), len(buffer.data)
            behind += buffer.data.tobytes()
            buffer.data = None
    flatbuffer = pack(model)
    assert len(flatbuffer) <= len(data)
    return flatbuffer.ljust(len(data), b"\0") + behind


def with_oddities(data):
    """Sparse weights in the first dense layer, and a custom operator in place of the last."""
    model = unpack(data)
    graph = model.subgraphs[0]
    graph.tensors[graph.operators[0].inputs[1]].sparsity = schema.SparsityParametersT()
    graph.operators[-1].opcodeIndex = new_code(model, Op.CUSTOM, "ethos-u")
    return bare(pack(model))


def make(folder, name, architecture, shape, form, batch=None, cuts=(), rows=3, edit=bytes):
    """With no rows, it makes a model that is to be refused, and no expected values."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    keras.backend.clear_session()
    model = build(architecture, shape, batch, random)
    data = convert(model, form, samples(shape, 16, random))
    (folder / f"{name}.tflite").write_bytes(edit(data))
    if rows:
        tensors = expected(data, samples(shape, rows, random), cuts)
        (folder / f"{name}.safetensors").write_bytes(save(tensors))


def micro_table(operator, scale, zero, output_scale, output_zero, slope):
    """What TensorFlow Lite Micro's operator gives for each byte."""

    def tensor(scale, zero):
        quantisation = schema.QuantizationParametersT(scale=[scale], zeroPoint=[int(zero)])
        return schema.TensorT(shape=[1, 256], type=Type.INT8, quantization=quantisation)

    node = schema.OperatorT(inputs=[0], outputs=[1])
    if operator == Op.LEAKY_RELU:
        node.builtinOptionsType = schema.BuiltinOptions.LeakyReluOptions
        node.builtinOptions = schema.LeakyReluOptionsT(alpha=slope)
    tensors = [tensor(scale, zero), tensor(output_scale, output_zero)]
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=operator)],
        subgraphs=[schema.SubGraphT(tensors=tensors, inputs=[0], outputs=[1], operators=[node])],
        buffers=[schema.BufferT()],
    )
    interpreter = micro.Interpreter.from_bytes(pack(model), arena_size=1 << 14)
    interpreter.set_input(np.arange(-128, 128, dtype=np.int8)[None], 0)
    interpreter.invoke()
    return interpreter.get_output(0)[0].astype(np.float16)


def make_tables(folder, rows=6):
    """For each operator on one byte, its tables, and for each table the other arguments of `micro_table`."""
    random = np.random.default_rng(0)
    tensors = {}
    for name in ("QUANTIZE", "RELU", "RELU6", "LEAKY_RELU", "LOGISTIC", "TANH", "HARD_SWISH"):
        settings = []
        for scale in np.geomspace(0.002, 0.5, rows):
            output = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}
            any_output = scale * random.uniform(0.3, 1.5), random.integers(-128, 0)
            slope = random.uniform(-0.2, 0.5)
            settings.append([scale, random.integers(-100, 100), *output.get(name, any_output), slope])
        tensors[f"{name}.settings"] = np.array(settings, np.float32)
        tensors[name] = np.stack(
            [micro_table(getattr(Op, name), *row) for row in tensors[f"{name}.settings"]]
        )
    (folder / "tables.safetensors").write_bytes(save(tensors))


# `int8_inside` and `int8_old` have a float input and output. A batch of None is dynamic.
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
    "excited_int8": dict(architecture=excited, shape=(5, 5, 1), form="int8", batch=1, cuts=(1,), edit=bare),
    "cropped_float": dict(architecture=cropped, shape=(8, 2), form="float", batch=1, edit=as_of_old),
    "cropped_int8": dict(architecture=cropped, shape=(8, 2), form="int8", batch=1, cuts=(1, 2), edit=bare),
    "tapered_int8": dict(architecture=tapered, shape=(6, 2), form="int8", batch=1, cuts=(3,), edit=bare),
    "autoencoder_hybrid": dict(
        architecture=autoencoder, shape=(24,), form="hybrid", edit=with_buffers_behind
    ),
    "autoencoder_int8": dict(architecture=autoencoder, shape=(24,), form="int8_old", cuts=(1, 2, 3)),
    "refused_oddities": dict(architecture=perceptron, shape=(3,), form="float", rows=0, edit=with_oddities),
    "refused_shared": dict(architecture=repeated, shape=(64,), form="hybrid", rows=0, edit=bare),
    "refused_operators": dict(architecture=unsupported, shape=(5, 5, 1), form="float", batch=1, rows=0),
    "refused_int16": dict(architecture=sequence, shape=(24,), form="int16", batch=1, rows=0),
    "refused_outputs": dict(architecture=two_outputs, shape=(3,), form="float", rows=0),
}
SEEDS = ("cropped_float", "excited_int8", "mobile_uint8", "sequence_int8", "temporal_int8")

if __name__ == "__main__":
    models = Path(__file__).parent / "tflite"
    for case in sys.argv[1:] or CASES:
        make(models, case, **CASES[case])
    make_tables(models)
    seeds = Path(__file__).parents[2] / "fuzz/seeds/tflite"
    for case in SEEDS:
        (seeds / case).write_bytes(bare((models / f"{case}.tflite").read_bytes()))

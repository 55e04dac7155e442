"""ONNX models that arrive quantized, against ONNX Runtime and NumPy."""

import logging

import numpy as np
import onnx
import pytest
import strop
from onnx import TensorProto, helper, numpy_helper
from onnx_oracle import oracle
from onnxruntime import quantization
from strop._tasks import tasks_of
from support import every_target, normal, onnx_model, relative_error


def codes(*shape, dtype=np.uint8):
    return np.asarray(np.random.default_rng(sum(shape)).integers(0, 256, shape)).astype(dtype)


def reference(model, feeds):
    return oracle(model).run(None, feeds)[0]


def one_operator(op, given, *rest, **attributes):
    """Its first input is `given`, and the others are initializers or None."""
    names = ["" if x is None else f"in{i}" for i, x in enumerate(rest)]
    domain = "" if onnx.defs.has(op) else "com.microsoft"
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], ["y"], domain=domain, **attributes)],
        "graph",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(given.dtype), given.shape)],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in zip(names, rest, strict=True) if name],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


class Batches(quantization.CalibrationDataReader):
    def __init__(self, shape):
        self.batches = iter({"x": normal(*shape, seed=i)} for i in range(3))

    def get_next(self):
        return next(self.batches, None)


def network():
    text = """(float[batch, 3, 12, 12] x) => (float[batch, 10] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w0, b0) b = Relu(a)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
        c = Conv<pads = [1, 1, 1, 1], group = 32>(p, w1) d = LeakyRelu(c)
        e = Conv<pads = [1, 1, 1, 1]>(d, w2, b0) f = Add(e, p) s = Sigmoid(f) g = Mul(f, s)
        j = Concat<axis = 1>(g, p) k = AveragePool<kernel_shape = [2, 2]>(j) h = GlobalAveragePool(k)
        i = Flatten(h) l = Gemm<transB = 1>(i, w3, b3) y = MatMul(l, w4)
    }"""
    shapes = {"w0": (32, 3, 3, 3), "b0": (32,), "w1": (32, 1, 3, 3), "w2": (32, 32, 3, 3), "w3": (24, 64)}
    shapes |= {"b3": (24,), "w4": (24, 10)}
    return onnx_model(
        text, **{name: normal(*shape, seed=i) / 5 for i, (name, shape) in enumerate(shapes.items())}
    )


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        ("QDQ", "QInt8", "QInt8", False),
        ("QDQ", "QUInt8", "QInt8", True),
        ("QDQ", "QUInt8", "QUInt8", True),
        ("QOperator", "QUInt8", "QUInt8", False),
        ("dynamic", None, "QUInt8", False),
    ],
)
def test_what_onnx_runtimes_quantizer_emits_runs_in_integers(
    tmp_path, caplog, form, activations, weights, per_channel
):
    caplog.set_level(logging.ERROR)
    source, path = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    onnx.save(network(), source)
    settings = {"weight_type": quantization.QuantType[weights], "per_channel": per_channel}
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, **settings)
    else:
        settings |= {
            "quant_format": quantization.QuantFormat[form],
            "activation_type": quantization.QuantType[activations],
        }
        quantization.quantize_static(source, path, Batches((2, 3, 12, 12)), **settings)
    x = normal(3, 3, 12, 12)
    for target in every_target():
        fast = strop.compile(path, target=target)
        assert relative_error(fast(x), reference(path, {"x": x})) < 0.02  # a tie may round the other way
        assert fast.explain().as_dict()["precisions"] == {"int8": 1}


@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize("right", [np.uint8, np.int8])
def test_sums_at_the_ends_of_the_range_do_not_saturate(left, right):
    ends = [np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype) for dtype in (left, right)]
    x, w = np.repeat(ends[0][:, None], 1024, 1), np.tile(ends[1], (1024, 8))
    for zeros in ([left(0), right(0)], [ends[0][0], ends[1][1]]):
        model = one_operator("MatMulInteger", x, w, *zeros)
        for target in every_target():
            got = strop.compile(model, target=target)(x)
            np.testing.assert_array_equal(got, (x.astype(int) - zeros[0]) @ (w.astype(int) - zeros[1]))


f32, u8 = np.float32, np.uint8
SCALES = np.abs(normal(20)) / 100 + f32(0.01)
UNARY = (codes(2, 6, 5, 4), f32(0.05), u8(120), f32(0.03), u8(7))
BINARY = (codes(3, 20), f32(0.05), u8(120), codes(20), f32(0.02), u8(3), f32(0.11), u8(90))
ATTENTION = (codes(2, 5, 16), codes(16, 48), normal(48), f32(0.01), f32(0.002), None, u8(128), u8(120))
EMBEDDINGS = (
    codes(2, 5).astype(np.int32) % 9,
    None,
    codes(9, 8),
    codes(7, 8),
    None,
    codes(8),
    codes(8),
    None,
)
PACKED = (normal(3, 80), codes(20, 3, 16), np.abs(normal(20, 3)))
BLOCKS = {"K": 80, "N": 20, "bits": 4, "block_size": 32}
OPERATORS = [
    ("QLinearAdd", BINARY, {}),
    ("QLinearMul", BINARY, {}),
    ("QLinearLeakyRelu", UNARY, {"alpha": 0.1}),
    ("QLinearSigmoid", UNARY, {}),
    ("QLinearSoftmax", (*UNARY[:3], f32(1 / 256), u8(0)), {"axis": 1, "opset": 13}),
    ("QLinearGlobalAveragePool", UNARY, {"channels_last": 1}),
    ("QLinearAveragePool", UNARY, {"kernel_shape": [2, 2], "pads": [1, 0, 1, 0]}),
    ("QLinearWhere", (codes(3, 20) > 99, *BINARY), {}),
    (
        "QGemm",
        (*BINARY[:3], codes(20, 20), SCALES, codes(20), codes(20, dtype=np.int32) * 9),
        {"alpha": 0.5, "transB": 1},
    ),
    (
        "MatMulIntegerToFloat",
        (codes(3, 20), codes(20, 20), f32(0.1), SCALES, u8(9), codes(20), normal(20)),
        {},
    ),
    ("DynamicQuantizeMatMul", (normal(3, 20), codes(20, 20), SCALES, codes(20), normal(20)), {}),
    ("QAttention", ATTENTION, {"num_heads": 2}),
    ("MatMulNBits", PACKED, BLOCKS),
    ("MatMulNBits", (*PACKED, codes(20, 2), None, normal(20)), BLOCKS),
    ("MatMulNBits", (*PACKED, normal(20, 3) + 8), BLOCKS),
    (
        "MatMulNBits",
        (normal(3, 64), codes(20, 4, 16), np.abs(normal(20, 4))),
        {"K": 64, "N": 20, "bits": 8, "block_size": 16},
    ),
    (
        "GatherBlockQuantized",
        (codes(9, 32), np.array([[8, -1, 0]]), normal(9, 2), codes(9, 1)),
        {"block_size": 32},
    ),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), OPERATORS, ids=[row[0] for row in OPERATORS])
def test_an_operator_of_onnx_runtime_agrees_with_it(op, inputs, attributes):
    model = one_operator(op, *inputs, **attributes)
    got, expected = strop.compile(model)(inputs[0]), reference(model, {"x": inputs[0]})
    assert got.dtype == expected.dtype
    if got.dtype == np.uint8:
        assert np.abs(got.astype(int) - expected).max() <= 1
        assert len(np.unique(expected)) > 3
    else:
        assert relative_error(got, expected) < 1e-4


def test_quantized_embeddings_agree_with_onnx_runtime():
    parameters = [f32(0.1), f32(0.2), None, f32(0.01), f32(0.02), u8(100), u8(9), None, u8(128), u8(60)]
    model = onnx.load_from_string(one_operator("QEmbedLayerNormalization", *EMBEDDINGS, *parameters))
    model.graph.node[0].output.append("mask")
    expected = reference(model, {"x": EMBEDDINGS[0]})
    assert relative_error(strop.compile(model)(EMBEDDINGS[0]), expected) < 1e-5


def test_a_dynamically_quantized_lstm_is_close_to_the_float_one(tmp_path):
    text = "(float[5, 2, 16] x) => (float[5, 1, 2, 8] y) { y, h, c = LSTM<hidden_size = 8>(x, w, r) }"
    onnx.save(onnx_model(text, w=normal(1, 32, 16) / 4, r=normal(1, 32, 8) / 4), tmp_path / "float.onnx")
    path = tmp_path / "int8.onnx"
    quantization.quantize_dynamic(tmp_path / "float.onnx", path, weight_type=quantization.QuantType.QUInt8)
    x = normal(5, 2, 16)
    assert "DynamicQuantizeLSTM" in [node.op_type for node in onnx.load(path).graph.node]
    assert 1e-4 < relative_error(strop.compile(path)(x), reference(tmp_path / "float.onnx", {"x": x})) < 0.02


@pytest.mark.parametrize("signed", [True, False])
def test_blocks_of_four_bit_weights_stay_four_bits(signed):
    text = """(float[rows, 128] x) => (float[rows, 48] y) {
        real = DequantizeLinear<axis = 0, block_size = 32>(w, scales, zeros) y = MatMul(x, real)
    }"""
    scales, random = np.abs(normal(4, 48)), np.random.default_rng(0)
    w, zeros = (random.integers(0, 16, shape) - 8 * signed for shape in ((128, 48), (4, 48)))
    model = onnx_model(text, opset=21, scales=scales)
    for name, values in (("w", w), ("zeros", zeros)):
        kind = TensorProto.INT4 if signed else TensorProto.UINT4
        model.graph.initializer.append(helper.make_tensor(name, kind, values.shape, values))
    fast, real = strop.compile(model), (w - zeros.repeat(32, 0)) * scales.repeat(32, 0)
    for rows in (1, 9):
        assert relative_error(fast(normal(rows, 128)), normal(rows, 128) @ real) < 1e-4
    assert fast.explain().as_dict()["precisions"] == {"4-bit weights": 1}


def test_quantizing_rounds_ties_to_even_and_saturates():
    x = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 1e9, -1e9, np.inf, -np.inf, np.nan], f32) * f32(0.75)
    got = strop.compile(one_operator("QuantizeLinear", x, f32(0.75), np.int8(3)))(x)
    np.testing.assert_array_equal(got, [3, 5, 5, 3, 1, 127, -128, 127, -128, -128])


def test_scales_of_the_wrong_length_are_refused():
    with pytest.raises(strop.Error, match=r"scales or zero points of shape \[20\] do not suit axis 1"):
        strop.compile(one_operator("DequantizeLinear", codes(20, 3), SCALES))


def test_layers_that_differ_only_in_their_scales_share_a_kernel():
    layers = " ".join(
        f"a{i} = QLinearMatMul(a{i - 1}, s{i - 1}, z{i - 1}, w, s0, zero, s{i}, z{i})" for i in range(1, 6)
    )
    parameters = {f"s{i}": f32(0.01 + i / 100) for i in range(6)} | {f"z{i}": u8(100 + i) for i in range(6)}
    text = f"(uint8[8, 32] a0) => (uint8[8, 32] a5) {{ {layers} }}"
    fast = strop.compile(onnx_model(text, w=codes(32, 32, dtype=np.int8), zero=np.int8(0), **parameters))
    assert max(task.count for task in tasks_of(fast)) >= 3


@pytest.mark.parametrize("target", ["x86-64", "x86-64-v2", "x86-64-v3", "native"])
@pytest.mark.parametrize("weights", ["seven bits", "outliers", "full range"])
def test_bytes_are_multiplied_in_pairs_and_no_pair_saturates(target, weights):
    x, w = codes(9, 200), codes(200, 40, dtype=np.int8)
    if weights != "full range":
        w //= 8
        w[:3, 0], w[197:, 39] = (64, -64) if weights == "seven bits" else (127, -128)
        w[100:102, 20] = 64, 64 + (weights == "outliers")
    x[0] = 255
    fast = strop.compile(one_operator("MatMulInteger", x, w), target=target)
    np.testing.assert_array_equal(fast(x), x.astype(np.int32) @ w)
    if target != "native":
        assert ("pmaddubsw" in fast.source("asm")) == (weights != "full range" and target != "x86-64")
        assert ("split" in fast.source("kernels")) == (weights == "outliers" and target != "x86-64")

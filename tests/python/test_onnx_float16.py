"""float16 models, whose arithmetic stays in float32 between operators."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
import strop
from onnx_standard import assert_same
from support import normal, onnx_model, relative_error

X = np.float16([[300, 500, 400], [700, 260, 1000]])  # each square is beyond float16
CONSTANTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "flat": [6],
    "rows": [1, 0],
    "pads": [0, 1, 0, 0],
    "eye": np.eye(3, dtype=np.float16),
    "ones": np.ones(3, np.float16),
    "half": np.float16(0.5),
    "yes": np.array(True),
}


def model_of(body, outputs="y", dtype="float16", **constants):
    return onnx_model(f"({dtype}[2, 3] x) => ({outputs}) {{ {body} }}", opset=21, **constants)


@pytest.mark.parametrize(
    ("step", "reference"),
    [
        ("Identity(s)", lambda s: s),
        ("Add(s, s)", lambda s: s + s),
        ("Pow(x, two)", lambda s: s),
        ("ReduceSum(s, one)", lambda s: s.sum(1, keepdims=True)),
        ("ReduceMax(s, one)", lambda s: s.max(1, keepdims=True)),
        ("CumSum(s, one)", lambda s: s.cumsum(1)),
        ("MatMul(s, eye)", lambda s: s),
        ("Gemm(s, eye)", lambda s: s),
        ('Einsum<equation = "ij,ij->i">(x, x)', lambda s: s.sum(1)),
        ("Log(s)", np.log),
        ("Relu(s)", lambda s: s),
        ("Clip(s, half)", lambda s: s),
        ("Max(x, s)", lambda s: s),
        ("Where(yes, s, x)", lambda s: s),
        ("Reshape(s, flat)", np.ravel),
        ("Transpose(s)", np.transpose),
        ("Slice(s, one, two)", lambda s: s[1:]),
        ("Gather(s, rows)", lambda s: s[::-1]),
        ("Concat<axis = 0>(x, s)", lambda s: np.concatenate([X, s])),
        ("Pad(s, pads)", lambda s: np.pad(s, [(0, 0), (1, 0)])),
        ("TopK(s, one)", lambda s: s.max(1, keepdims=True)),
        ("LayerNormalization(s, ones, ones)", lambda s: ((s.T - s.mean(1)) / s.std(1)).T + 1),
        ("BatchNormalization<epsilon = 0.0>(s, ones, ones, ones, ones)", lambda s: s),
    ],
)
def test_no_operator_rounds_what_passes_through_it(step, reference):
    fast = strop.compile(model_of(f"s = Mul(x, x) t = {step} a = Abs(t) y = Sqrt(a)", **CONSTANTS))
    assert_same(fast(X), np.sqrt(abs(reference(X.astype(np.float64) ** 2))).astype(np.float16), rtol=1e-3)


def test_comparisons_see_what_arithmetic_sees():
    body = "s = Mul(x, x) peak = ReduceMax(s, one) y = Equal(s, peak) z = ArgMax<axis = 1, keepdims = 0>(s)"
    is_peak, place = strop.compile(model_of(body, "y, z", **CONSTANTS))(X)
    assert is_peak.tolist() == [[False, True, False], [False, False, True]]
    assert place.tolist() == [1, 2]


def test_outputs_and_casts_to_float16_round():
    body = """s = Mul(x, x) root = Sqrt(s) wide = Cast<to = 1>(s)
        again = Cast<to = 10>(s) a = Sqrt(again) narrowed = CastLike(wide, x) b = Sqrt(narrowed)"""
    infinite = np.full_like(X, np.inf)
    got = strop.compile(model_of(body, "s, root, wide, a, b"))(X)
    assert_same(list(got), [infinite, X, X.astype(np.float32) ** 2, infinite, infinite])


def test_functions_and_subgraphs_keep_float32_too():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 18, "own": 1]>
        main (float16[2, 3] x, bool c, int64 n) => (y, z) {
            s = own.Square(x)
            y = If(c) <then_branch = t () => (r) { r = Sqrt(s) }, else_branch = e () => (r) { r = Div(s, x) }>
            z = Loop(n, , x) <body = b (int64 i, bool go, float16[2, 3] v) => (more, w) {
                more = Identity(go) q = own.Square(v) w = Sqrt(q) }> }
        <domain: "own", opset_import: ["": 18]>
        Square (x) => (y) { y = Mul(x, x) }"""
    )
    fast = strop.compile(model)
    for choice in (True, False):
        assert_same(list(fast(X, np.array(choice), np.array(2))), [X, X])


def test_bfloat16_is_rounded_after_each_operator():
    model = model_of("a = Add(x, k) y = Sub(a, k)", dtype="bfloat16", k=np.array(256, ml_dtypes.bfloat16))
    assert strop.compile(model)(np.full((2, 3), 2.5, ml_dtypes.bfloat16)).tolist() == [[2] * 3] * 2


def test_weights_stay_narrow():
    shapes = {"table": (300, 256), "places": (128, 256), "w": (256, 256), "v": (256, 256), "gain": (256,)}
    weights = {
        name: (normal(*shape, seed=len(name)) / 8).astype(np.float16) for name, shape in shapes.items()
    }
    body = """e = Gather(table, ids) p = Add(e, places) t = Transpose(w) a = MatMul(p, t) g = Mul(a, gain)
        r = Relu(g) y = MatMul(r, v)"""
    fast = strop.compile(onnx_model(f"(int64[n, 128] ids) => (y) {{ {body} }}", **weights))
    assert fast.explain().as_dict()["weight_bytes"] < 1.05 * sum(x.nbytes for x in weights.values())
    table, places, w, v, gain = (x.astype(np.float64) for x in weights.values())
    ids = np.arange(256).reshape(2, 128)
    assert relative_error(fast(ids), np.maximum((table[ids] + places) @ w.T * gain, 0) @ v) < 5e-4


def test_an_input_that_several_operators_read_is_widened_by_each():
    fast = strop.compile(model_of("y = Mul(x, x) z = Add(x, x)", "y, z"))
    assert "float32[" not in fast.source("graph")


def test_a_gpu_multiplies_float16_factors():
    model = onnx_model(
        "(float16[64, 64] x) => (y) { s = Mul(x, x) y = MatMul(s, w) }", w=normal(64, 64).astype(np.float16)
    )
    stored = {
        target: re.search(r'map "\w+" (\w+)', strop.compile(model, target=target).source("graph"))[1]
        for target in ("native", "cuda:sm_90")
    }
    assert stored == {"native": "float32", "cuda:sm_90": "float16"}


def test_a_cache_is_not_widened_to_be_appended_to():
    text = "(float16[n, 8] past, float16[1, 8] x) => (y) { k = Mul(x, x) y = Concat<axis = 0>(past, k) }"
    graph = strop.compile(onnx_model(text)).source("graph")
    assert "float32[s0" not in graph

"""Ties, empty sequences and other edges of ONNX operators, against the standard or ONNX Runtime."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import strop
from onnx_microsoft import CASES, ints
from onnx_oracle import oracle
from onnx_standard import assert_same
from support import normal, onnx_model

HALF = Fraction(1, 2)
# Where result `i` of `m` lies among `n` elements.
POSITIONS = {
    "asymmetric": lambda i, n, m, scale: i / scale,
    "half_pixel": lambda i, n, m, scale: (i + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda i, n, m, scale: (i + HALF) / scale - HALF if m > 1 else 0,
    "tf_half_pixel_for_nn": lambda i, n, m, scale: (i + HALF) / scale,
    "half_pixel_symmetric": lambda i, n, m, scale: (n - m / scale) / 2 + (i + HALF) / scale - HALF,
    "align_corners": lambda i, n, m, scale: Fraction(i * (n - 1), max(m - 1, 1)),
}
ROUNDINGS = {
    "round_prefer_floor": lambda position: math.ceil(position - HALF),
    "round_prefer_ceil": lambda position: math.floor(position + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def resizer(inputs, operands, attributes):
    """A model with a result for each way of rounding."""
    nodes = " ".join(f'{way} = Resize<nearest_mode = "{way}", {attributes}>({operands})' for way in ROUNDINGS)
    return onnx_model(f"({inputs}) => ({', '.join(ROUNDINGS)}) {{ {nodes} }}", opset=19)


def nearest_places(mode, n, m, scale):
    positions = [POSITIONS[mode](i, n, m, scale) for i in range(m)]
    return [[min(max(way(position), 0), n - 1) for position in positions] for way in ROUNDINGS.values()]


@pytest.mark.parametrize("mode", POSITIONS)
def test_a_resize_to_a_size_picks_the_nearest_pixel_exactly(mode):
    fast = strop.compile(
        resizer("float[n] x, int64[1] m", "x, , , m", f'coordinate_transformation_mode = "{mode}"')
    )
    for n, m in [*itertools.product(range(1, 31), range(1, 25)), (50_000, 1500)]:
        got = fast(np.arange(n, dtype=np.float32), np.array([m]))
        assert [y.tolist() for y in got] == nearest_places(mode, n, m, Fraction(m, n)), (n, m)


@pytest.mark.parametrize("mode", POSITIONS)
def test_a_resize_by_a_scale_that_float32_holds_is_exact_too(mode):
    fast = strop.compile(
        resizer("float[n] x, float[1] s", "x, , s", f'coordinate_transformation_mode = "{mode}"')
    )
    for n, scale in itertools.product(range(3, 24), [0.375, 0.5, 0.75, 1.25, 1.5, 2.5, 3]):
        got = fast(np.arange(n, dtype=np.float32), np.float32([scale]))
        assert [y.tolist() for y in got] == nearest_places(mode, n, int(n * scale), Fraction(scale)), (
            n,
            scale,
        )


def test_a_resize_by_a_rounded_scale_finds_onnx_runtimes_halves():
    model = resizer("float[n] x, float[1] s", "x, , s", 'mode = "nearest"')
    fast, reference = strop.compile(model), oracle(model)
    for n, scale in itertools.product([10, 20, 35], [0.3, 0.6, 0.7, 1.2, 1.4, 2 / 3]):
        feeds = {"x": np.arange(n, dtype=np.float32), "s": np.float32([scale])}
        assert_same(list(fast(**feeds)), reference.run(None, feeds))


@pytest.mark.parametrize(("policy", "sizes"), [("not_larger", [9, 6]), ("not_smaller", [2, 6])])
def test_a_resize_that_keeps_the_aspect_ratio_has_one_exact_scale(policy, sizes):
    fast = strop.compile(
        resizer("float[h, w] x, int64[2] m", "x, , , m", f'keep_aspect_ratio_policy = "{policy}"')
    )
    x = normal(20, 20)
    places = nearest_places("half_pixel", 20, 6, Fraction(6, 20))
    assert_same(list(fast(x, np.array(sizes))), [x[np.ix_(each, each)] for each in places])


def assert_like_onnx_runtime(model, *calls):
    fast, reference = strop.onnx.InferenceSession(model), oracle(model)
    for feeds in calls:
        assert_same(fast.run(None, feeds), reference.run(None, feeds))


@pytest.mark.parametrize("shape", [[2, 3, 4, 5], [2, 3, 4], [2, 3, 2, 2, 3]])
def test_old_mean_variance_normalization_obeys_its_attributes(shape):
    nodes = " ".join(
        f"y{a}{n} = MeanVarianceNormalization<across_channels = {a}, normalize_variance = {n}>(x)"
        for a, n in itertools.product([0, 1], repeat=2)
    )
    model = onnx_model(f"(float{shape} x) => (y00, y01, y10, y11) {{ {nodes} }}", opset=8)
    assert_like_onnx_runtime(model, {"x": normal(*shape) + 1}, {"x": normal(*shape) * 1e-7})


def recurrent_model(operator, lengths):
    gates, states, results = {"RNN": (1, "h", "a"), "GRU": (3, "h", "a"), "LSTM": (4, "h, h", "a, b")}[
        operator
    ]
    return onnx_model(
        f"""(float[t, 3, 2] x, int32[3] n, float[2, 3, 4] h) => (y, {results}) {{ y, {results} =
            {operator}<hidden_size = 4, direction = "bidirectional">(x, w, r, , {lengths}, {states}) }}""",
        w=normal(2, gates * 4, 2),
        r=normal(2, gates * 4, 4) / 2,
    )


@pytest.mark.parametrize("operator", ["RNN", "GRU", "LSTM"])
def test_an_empty_sequence_ends_in_a_state_of_zeros(operator):
    calls = [{"x": normal(4, 3, 2), "n": ints(n), "h": normal(2, 3, 4)} for n in ([4, 0, 1], [0, 0, 0])]
    assert_like_onnx_runtime(recurrent_model(operator, "n"), *calls)
    _, *states = strop.compile(recurrent_model(operator, ""))(**calls[0] | {"x": normal(0, 3, 2)})
    assert_same(states, [np.zeros((2, 3, 4), np.float32)] * len(states))


def test_a_length_that_does_not_fit_its_sequence_is_refused():
    fast = strop.compile(recurrent_model("GRU", "n"))
    for lengths in ([4, 5, 1], [4, -1, 1]):
        with pytest.raises(strop.InputError, match="out of range"):
            fast(normal(4, 3, 2), ints(lengths), normal(2, 3, 4))
    model, (call,) = CASES["GroupQueryAttention in a window"]()
    with pytest.raises(strop.InputError, match="out of range"):
        strop.compile(model)(*call[:5], ints([8]), ints(8))


def test_the_bounds_of_clip_are_scalars_and_nan_is_none():
    model = onnx_model(
        """(float x, float[1] low, float[n] high) => (both, upper, fixed) {
            both = Clip(x, low, high) upper = Clip(x, , high) fixed = Clip(x, one) }""",
        one=np.float32([1]),
    )
    calls = [
        {"x": np.array(x, np.float32), "low": np.float32([low]), "high": np.float32([high])}
        for x, low, high in [(3, 0, 2), (-3, 0, 2), (3, 5, 2), (3, np.nan, np.nan), (np.nan, 0, 2)]
    ]
    assert_like_onnx_runtime(model, *calls)


@pytest.mark.parametrize("shape", ["", "[2]"])
def test_a_determinant_needs_a_matrix(shape):
    with pytest.raises(strop.Error, match="needs two axes"):
        strop.compile(onnx_model(f"(float{shape} x) => (float y) {{ y = Det(x) }}"))

"""Control flow, sizes that depend on data, functions, and ONNX Runtime's own operators."""

import concurrent.futures
import threading

import numpy as np
import onnx
import onnx_dynamic
import onnx_microsoft
import pytest
import strop
from onnx_dynamic import NO, YES, ints
from onnx_oracle import oracle
from onnx_standard import assert_same
from strop.onnx import InferenceSession
from support import counting_compilations, dense_layer, endless_loop, normal, onnx_model, relative_error

CASES = onnx_dynamic.CASES | onnx_microsoft.CASES


def run(session, *inputs):
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})


@pytest.mark.parametrize("name", CASES)
def test_results_are_onnx_runtimes(name):
    model, calls = CASES[name]()
    session, reference = InferenceSession(model), oracle(model)
    for inputs in calls:
        assert_same(run(session, *inputs), run(reference, *inputs), rtol=1e-4, atol=2e-5)
    with counting_compilations() as compilations:
        for inputs in calls:
            run(session, *inputs)
    assert compilations() == 0


@pytest.mark.parametrize(
    "name", [name for name in CASES if any(word in name for word in ("loop", "run-time", "masks"))]
)
def test_control_flow_and_run_time_sizes_need_one_compilation(name):
    model, calls = CASES[name]()
    with counting_compilations() as compilations:
        session = InferenceSession(model)
        for inputs in calls:
            run(session, *inputs)
    assert compilations() == 1


def test_operators_that_onnx_runtime_has_only_for_gpus():
    def node(name, *inputs):
        return run(InferenceSession(onnx_microsoft.one_node(name, inputs)), *inputs)[0]

    x, w, bias = normal(2, 3, 8), normal(8, 8), normal(8)
    assert_same(node("BiasAdd", x, bias, -x), x + bias - x)
    assert_same(node("GemmFastGelu", x, w, bias), node("FastGelu", x @ w + bias))
    assert_same(node("BiasSplitGelu", x, bias), (x + bias)[..., :4] * node("Gelu", (x + bias)[..., 4:]))


@pytest.mark.parametrize("channels_last", [0, 1])
def test_the_diffusion_optimisers_operators(channels_last):
    import torch

    def node(name, *inputs, outputs=("y",), **attributes):
        return run(InferenceSession(onnx_microsoft.one_node(name, inputs, outputs, **attributes)), *inputs)

    def given(x):
        return np.ascontiguousarray(np.moveaxis(np.asarray(x), 1, -1 if channels_last else 1))

    x, gain, shift, bias, skip = normal(2, 6, 4, 5), *normal(3, 6, seed=1), normal(2, 6, seed=2)
    total = x + (skip + bias)[..., None, None]
    expected = torch.nn.functional.group_norm(
        *map(torch.tensor, [total]), 3, torch.tensor(gain), torch.tensor(shift)
    )
    settings = {"groups": 3, "channels_last": channels_last}
    assert_same(node("GroupNorm", given(total), gain, shift, activation=0, **settings), [given(expected)])
    assert_same(
        node(
            "SkipGroupNorm", given(x), gain, shift, skip, bias, outputs=("y", "sum"), activation=1, **settings
        ),
        [given(expected * expected.sigmoid()), given(total)],
    )
    if channels_last:
        w = normal(4, 3, 2, 3)
        sums = torch.nn.functional.conv2d(torch.tensor(x), torch.tensor(w), padding=1, groups=2)
        assert_same(node("NhwcConv", given(x), given(w), group=2, pads=[1] * 4), [given(sums)])


@pytest.mark.parametrize("operator", ["MultiHeadAttention", "DecoderMaskedMultiHeadAttention"])
def test_a_shared_cache_with_beams_is_onnx_runtimes_when_it_is_bound(operator):
    import onnxruntime

    token, caches = list(normal(3, 4, 1, 16)), list(normal(2, 4, 2, 9, 8, seed=1))
    length, beams = np.array([4], np.int32), np.random.default_rng(0).integers(0, 2, (2, 2, 9), np.int32)
    settings = {"num_heads": 2}
    inputs = [*token, None, None, None, *caches, length, beams]
    if operator != "MultiHeadAttention":
        inputs = [*token, None, None, *caches, length, np.array([2], np.int32), beams]
        settings["past_present_share_buffer"] = 1
    model = onnx_microsoft.one_node(operator, inputs, ("y", "keys", "values"), **settings)
    feeds = {f"x{i}": x.copy() for i, x in enumerate(inputs) if x is not None}
    got, reference = InferenceSession(model).run(None, feeds), oracle(model)
    binding = reference.io_binding()
    binding.bind_output("y")
    outputs = iter(["keys", "values"])
    for name, x in feeds.items():
        binding.bind_ortvalue_input(name, value := onnxruntime.OrtValue.ortvalue_from_numpy(x))
        if x.ndim == 4:
            binding.bind_ortvalue_output(next(outputs), value)
    reference.run_with_iobinding(binding)
    assert_same(got, binding.copy_outputs_to_cpu())


def test_a_window_may_overhang_a_dynamic_input():
    model = onnx_model(
        "(float[1, 2, n] x) => (float[] y) { y = AveragePool<kernel_shape = [4], strides = [3]>(x) }"
    )
    session = InferenceSession(model)
    for x in (normal(1, 2, size) for size in (9, 3, 2, 4)):
        assert_same(run(session, x), run(oracle(model), x))
    with pytest.raises(strop.InputError, match="smaller than the window"):
        run(session, normal(1, 2, 1))


@pytest.mark.parametrize("length", ["2100", "1031", "n"])
def test_long_fourier_transforms_in_stages_and_of_a_prime_or_dynamic_length(length):
    x = normal(2, int(length) if length.isdigit() else 1500, 2)
    (y,) = run(InferenceSession(onnx_model(f"(float[2, {length}, 2] x) => (float[] y) {{ y = DFT(x) }}")), x)
    assert relative_error(y, np.fft.fft(x @ [1, 1j]).view(np.float64).reshape(x.shape)) < 1e-6


def test_an_attribute_that_would_change_the_result_is_refused():
    model, _ = CASES["GroupQueryAttention on a prompt"]()
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("sliding_window_cache", 1))
    with pytest.raises(strop.UnsupportedError, match="'sliding_window_cache' is not implemented"):
        InferenceSession(model)


def test_explain_says_which_parts_are_dynamic():
    static = InferenceSession(dense_layer()[0]).explain()
    assert "Static" in static
    assert static.as_dict()["dynamic"] == []
    for name, reason in [
        ("a loop grows its state and stops on data", "Loop: a loop"),
        ("boxes are suppressed and pooled", "NonMaxSuppression: non-maximum suppression"),
        ("masks select nothing, something and everything", "NonZero: a size that depends on data"),
        ("branches of different sizes read outer values", "If: a choice between two graphs"),
    ]:
        assert f"* {reason}" in InferenceSession(CASES[name]()[0]).explain()


def test_a_dynamic_model_is_tuned_and_profiled():
    model, calls = CASES["masks select nothing, something and everything"]()
    fast = strop.compile(model, tuple(calls[1]), tune=1)
    assert fast._tuning.trials > 0
    assert_same(list(fast(*calls[2])), run(oracle(model), *calls[2]), rtol=1e-4, atol=2e-5)
    assert len(fast.profile(*calls[1]).as_dict()["kernels"]) == len(fast.explain().as_dict()["kernels"])


def test_threads_share_a_session_and_its_variants():
    model, calls = CASES["a dynamic size broadcasts when it is 1"]()
    session, reference = InferenceSession(model), oracle(model)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda inputs: run(session, *inputs), calls * 20))
    assert_same(results, [run(reference, *inputs) for inputs in calls * 20])


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("a branch that is not taken may not fit", [YES, normal(3)], r"n = 3.*\[n\] does not fit \[5\]"),
        (
            "a dynamic size broadcasts when it is 1",
            [normal(2, 4), normal(3, 4), normal(1, 1) > 0],
            "do not match",
        ),
        (
            "nested loops count with their iterations",
            [np.array(7), normal(5)],
            "index out of range in Gather",
        ),
        (
            "sequences with run-time positions",
            [normal(3, 2), ints(1, 2), np.array(2)],
            "SequenceAt: index 2 is out of range",
        ),
        (
            "sequences with run-time positions",
            [normal(3, 2), ints(1, 1), np.array(0)],
            r"\[1, 1\] do not add up to 3",
        ),
        (
            "reshape, slice, range and top-k by run-time values",
            [normal(6), ints(2**40, 1), *[ints(1)] * 3],
            "Reshape: a size would be 1099511627776",
        ),
        (
            "reshape, slice, range and top-k by run-time values",
            [normal(6), ints(4, 2), *[ints(1)] * 3],
            "does not fit",
        ),
        (
            "reshape, slice, range and top-k by run-time values",
            [normal(6), ints(3, 2), *[ints(7)] * 3],
            "more elements than there are",
        ),
    ],
)
def test_a_fault_at_run_time_is_named_and_the_session_goes_on(name, inputs, message):
    model, calls = CASES[name]()
    session = InferenceSession(model)
    with pytest.raises(strop.InputError, match=message):
        run(session, *inputs)
    assert_same(run(session, *calls[0]), run(oracle(model), *calls[0]), rtol=1e-4)


def test_a_run_time_size_that_overflows():
    session = InferenceSession(onnx_model("(int64[3] s) => (float[] y) { y = ConstantOfShape(s) }"))
    with pytest.raises(strop.InputError, match="overflows"):
        run(session, ints(2**30, 2**30, 2**30))


def test_terminate_ends_an_endless_loop():
    session, x = InferenceSession(endless_loop()), normal(2)
    options = strop.onnx.RunOptions()
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    with pytest.raises(strop.Error, match="`terminate` is set"):
        session.run(None, {"go": YES, "x": x}, options)
    assert_same(run(session, x, NO), [x])


def test_functions_take_attributes_defaults_and_their_own_opset():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 18, "own": 1]>
        main (float[n, 2, 3] x, bool c) => (float[] a,
        float[] b) { a = own.Outer<slope = 0.5>(x, c) b = own.Outer(a, c) }
        <domain: "own", opset_import: ["": 18, "own": 1]>
        Outer <slope: float = 0.1> (x, c) => (y) {
            y = If(c) <then_branch = t () => (r) { r = LeakyRelu<alpha: float = @slope>(x) },
                else_branch = e () => (r) { r = own.Old(x) }> }
        <domain: "own", opset_import: ["": 11]>
        Old (x) => (y) { y = Softmax(x) }"""
    )
    session, x = InferenceSession(model), normal(4, 2, 3)
    assert_same(run(session, x, YES), [np.maximum(x, x * 0.5), np.maximum(x, x * 0.05)])
    assert_same(run(session, x, NO)[0], np.exp(x) / np.exp(x).sum((1, 2), keepdims=True))


def test_random_numbers_have_their_distribution_and_obey_a_seed():
    model = onnx_model(
        """(float[n] p, bool training) => (float[n] a, float[n] b, float[n] c, float[n] d,
            int32[1, 20000] e) {
            a = RandomNormalLike<mean = 3.0, scale = 2.0, seed = 1.0>(p)
            b = RandomUniformLike<low = -1.0, high = 5.0>(p)
            c = Bernoulli(p) d = Dropout(p, ratio, training)
                e = Multinomial<sample_size = 20000>(logits) }""",
        ratio=np.float32(0.75),
        logits=np.log(np.array([[1, 0.001, 3]], np.float32)),
    )
    p = np.full(20000, 0.3, np.float32)
    session = InferenceSession(model)
    first, second, again = run(session, p, YES), run(session, p, YES), run(InferenceSession(model), p, YES)
    a, b, c, d, e = first
    figures = [a.mean(), a.std(), b.min(), b.max(), c.mean(), d.mean(), (d == 0).mean(), (e == 2).mean()]
    np.testing.assert_allclose(figures, [3, 2, -1, 5, 0.3, 0.3, 0.75, 0.75], rtol=0.08)
    assert not any(np.array_equal(x, y) for x, y in zip(first, second, strict=True))
    assert np.array_equal(a, again[0])
    assert not np.array_equal(b, again[1])


def test_a_step_over_an_empty_input_is_refused():
    session = InferenceSession(CASES["no step is taken over an empty input"]()[0])
    with pytest.raises(strop.Error, match=r"Gather.*empty axis"):
        run(session, np.array(1), normal(0, 2), normal(2))


def test_a_scan_over_nothing_keeps_its_state():
    model = onnx_model("""(float[2] s, float[n, 2] x) => (float[2] y, float[n, 2] z) {
        y, z = Scan(s, x) <num_scan_inputs = 1, body = b (float[2] a, float[2] e) => (float[2] t, float[2] o)
            { t = Add(a, e) o = Neg(t) }> }""")
    state, rows = run(InferenceSession(model), normal(2), normal(0, 2))
    assert np.array_equal(state, normal(2))
    assert rows.shape == (0, 2)


def test_a_sum_in_a_narrow_type_is_refused_by_its_operator():
    model = onnx_model("(uint8[1, 1, 4] x) => (uint8[] y) { y = AveragePool<kernel_shape = [2]>(x) }")
    with pytest.raises(strop.UnsupportedError, match=r"AveragePool.*uint8"):
        InferenceSession(model)

"""`strop.onnx` in ONNX Runtime's place. Where a test takes `ort`, it runs on both."""

import queue
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
import strop.onnx
from support import dense_layer, normal, onnx_model, relative_error

either = pytest.mark.parametrize("ort", [strop.onnx, onnxruntime], ids=["strop", "onnxruntime"])

PAIR = """(float[n, 2] a, float[n, 2] b) => (float[n, 2] sum, float[n, 2] product) {
    sum = Add(a, b) product = Mul(a, b) }"""


def session_of(ort, text=PAIR):
    return ort.InferenceSession(onnx_model(text).SerializeToString())


@either
def test_ordinary_code(ort, tmp_path):
    model, reference = dense_layer()
    onnx.save(model, tmp_path / "m.onnx")
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(
        tmp_path / "m.onnx", sess_options=options, providers=[("CPUExecutionProvider", {})]
    )
    run_options = ort.RunOptions()
    run_options.log_severity_level = 3
    x = normal(3, 24)
    for feed in (x, x.tolist(), np.asfortranarray(x), ort.OrtValue.ortvalue_from_numpy(x)):
        assert relative_error(session.run(["y"], {"x": feed}, run_options)[0], reference(x)) < 1e-6
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert "CPUExecutionProvider" in ort.get_available_providers()
    assert session.get_session_options().intra_op_num_threads == 1
    with pytest.raises(ValueError, match="x"):
        session.run(None, {})


def test_descriptions_are_onnx_runtimes():
    model = onnx_model(
        """(float[n, ?, 3] x, seq(int64[2]) s, optional(double[]) o, float[3] w)
            => (float[n, ?, 3] y, int64 count, bool has) {
            y = Add(x, w) count = SequenceLength(s) has = OptionalHasElement(o) }""",
        w=normal(3),
    )
    model.producer_name, model.model_version = "maker", 4
    model.doc_string, model.graph.doc_string = "about", "more"
    onnx.helper.set_model_props(model, {"names": "['猫']"})

    def described(ort):
        session = ort.InferenceSession(model.SerializeToString())
        lists = (session.get_inputs(), session.get_outputs(), session.get_overridable_initializers())
        fields = "producer_name graph_name domain description graph_description version custom_metadata_map"
        ports = [[(port.name, port.type, port.shape) for port in ports] for ports in lists]
        results = session.run(["has", "count"], {"x": normal(1, 1, 3), "s": [np.zeros(2, np.int64)] * 3})
        return ports, [getattr(session.get_modelmeta(), field) for field in fields.split()], results

    assert described(strop.onnx) == described(onnxruntime)


@either
def test_bound_outputs_are_written_into_the_callers_arrays(ort):
    session = session_of(ort)
    a, b, total = normal(3, 2), normal(3, 2, seed=1), np.zeros((3, 2), np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("a", a)
    binding.bind_input("b", "cpu", 0, np.float32, b.shape, b.ctypes.data)
    binding.bind_output("product")
    binding.bind_output("sum", "cpu", 0, np.float32, total.shape, total.ctypes.data)
    for _ in range(2):
        b += 1
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(total, a + b)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [a * b, a + b])
    assert binding.get_outputs()[1].data_ptr() == total.ctypes.data


def test_a_bound_output_needs_no_copy_and_may_be_an_input():
    session = session_of(strop.onnx)
    a, b = normal(50000, 2), normal(50000, 2, seed=1)
    values = {
        name: strop.onnx.OrtValue.ortvalue_from_shape_and_type(a.shape, np.float32)
        for name in ("sum", "product")
    }
    binding = session.io_binding()
    binding.bind_cpu_input("a", a)
    binding.bind_cpu_input("b", b)
    for name, value in values.items():
        binding.bind_ortvalue_output(name, value)
    tracemalloc.start()
    session.run_with_iobinding(binding)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 10

    expected = [a + b, a * b]
    binding.bind_ortvalue_output("sum", strop.onnx.OrtValue.ortvalue_from_numpy(a))
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal([a, values["product"].numpy()], expected)

    binding.bind_ortvalue_output("sum", strop.onnx.OrtValue.ortvalue_from_numpy(a[:5]))
    with pytest.raises(
        strop.InputError, match=r"'sum' is float32\[50000, 2\], but is bound to float32\[5, 2\]"
    ):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize("sequence", [lambda x: (x,), lambda x: [strop.onnx.OrtValue(x)]])
def test_a_bound_output_may_be_a_part_of_a_sequence(sequence):
    text = """(seq(float[64, 64]) s) => (float[64, 64] y) {
        first = Constant<value_int = 0>() x = SequenceAt(s, first) y = Transpose(x) }"""
    session, x = session_of(strop.onnx, text), normal(64, 64)
    binding = session.io_binding()
    binding.bind_cpu_input("s", sequence(x))
    binding.bind_ortvalue_output("y", strop.onnx.OrtValue(x))
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(x, normal(64, 64).T)


def test_options_that_take_effect():
    options = strop.onnx.SessionOptions()
    options.intra_op_num_threads = 3
    options.add_free_dimension_override_by_name("batch", 4)
    session = strop.onnx.InferenceSession(dense_layer()[0], options, opt_level=1)
    assert session.explain().as_dict()["threads"] == 3
    with pytest.raises(strop.InputError, match=r"takes \[4, 24\]"):
        session.run(None, {"x": normal(3, 24)})
    with pytest.warns(strop.StropWarning, match="has no CUDAExecutionProvider"):
        strop.onnx.InferenceSession(
            dense_layer()[0], providers=["CUDAExecutionProvider", "CPUExecutionProvider"]
        )


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (None, {"a": normal(1, 2)}, "input 'b' is missing"),
        (None, {"c": normal(1, 2)}, "no input 'c'; the inputs are a, b"),
        (["total"], {}, "no output 'total'; the outputs are sum, product"),
        (None, {"a": normal(1, 2), "b": np.zeros((1, 2))}, "'b' has type float64"),
        (None, {"a": normal(3, 2), "b": normal(2, 2)}, "a_0 = 3, b_0 = 2.*do not match"),
        (None, {"a": normal(1, 2), "b": [[1], [2, 3]]}, "'b' is a list that is no float32 array"),
    ],
)
def test_a_wrong_call_is_named(names, feeds, message):
    with pytest.raises(strop.InputError, match=message):
        session_of(strop.onnx).run(names, feeds)


def test_an_asynchronous_run_reports_outputs_and_errors():
    session = session_of(strop.onnx, "(float[2] x) => (float[2] y) { y = Neg(x) }")
    reports = queue.Queue()
    session.run_async(["y", "y"], {"x": normal(2)}, lambda *report: reports.put(report), "mine")
    (first, second), data, error = reports.get(timeout=30)
    assert (data, error) == ("mine", "")
    assert np.array_equal(first, -normal(2))
    assert not np.shares_memory(first, second)
    session.run_async(None, {"x": normal(3)}, lambda *report: reports.put(report), None)
    assert "has shape [3]" in reports.get(timeout=30)[2]


def test_numpy_and_dlpack_take_an_ort_value():
    x = normal(2, 3)
    value = strop.onnx.OrtValue.from_dlpack(x)
    for array in (np.asarray(value), np.from_dlpack(value)):
        assert (array.dtype, array.shape, array.ctypes.data) == (x.dtype, x.shape, x.ctypes.data)
    assert not np.shares_memory(np.array(value), x)


def test_outputs_have_the_types_and_shapes_that_onnx_runtime_infers():
    text = "(float[n, 4] x, int64[?] i) => (y, float[?, k] z, j) { y = MatMul(x, w) z = Relu(y) j = Neg(i) }"
    model = onnx_model(text, w=normal(4, 5))
    sessions = strop.onnx.InferenceSession(model), onnxruntime.InferenceSession(model.SerializeToString())
    own, expected = ([(y.type, y.shape) for y in session.get_outputs()] for session in sessions)
    assert own == expected == [*[("tensor(float)", ["n", 5])] * 2, ("tensor(int64)", [None])]


def test_unknown_keywords_are_ignored_unless_they_look_like_an_option():
    model = onnx_model("(float[2] x) => (float[2] y) { y = Neg(x) }")
    strop.onnx.InferenceSession(model, use_io_binding=True, device="cpu")
    with pytest.warns(strop.StropWarning, match="did you mean 'threads'"):
        strop.onnx.InferenceSession(model, thread=1)


def test_a_seed_repeats_the_draws_of_later_sessions():
    text = (
        "() => (float[9] a, float[9] b) { a = RandomNormal<shape = [9]>() b = RandomNormal<shape = [9]>() }"
    )

    def draws(seed):
        strop.onnx.set_seed(seed)
        session = strop.onnx.InferenceSession(onnx_model(text))
        return np.array([session.run(None, {}) for _ in range(2)])

    try:
        first, again, other = draws(1), draws(1), draws(2)
    finally:
        strop.onnx._settings.latest_seed.clear()
    np.testing.assert_array_equal(first, again)
    assert len(np.unique([first, other])) == 2 * first.size


def test_an_old_files_initializers_are_no_inputs():
    model = onnx_model("(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", opset=8, w=normal(2))
    for model.ir_version in (3, 4):
        sessions = strop.onnx.InferenceSession(model), onnxruntime.InferenceSession(model.SerializeToString())
        assert [len(each.get_overridable_initializers()) for each in sessions] == [model.ir_version - 3] * 2


@pytest.mark.parametrize(("name", "message"), [("m.ort", r"own \.ort format"), ("m.onnx", "NCHWc layout")])
def test_a_file_that_onnx_runtime_has_optimised_is_named_as_one(name, message, tmp_path):
    model = onnx_model("(float[1, 32, 9, 9] x) => (float[] y) { y = Conv(x, w) }", w=normal(32, 32, 3, 3))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / name)
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    if name == "m.onnx" and b"nchwc" not in onnx.load(tmp_path / name).graph.SerializeToString():
        pytest.skip("ONNX Runtime has no such layout for this processor")
    with pytest.raises(strop.UnsupportedError, match=message):
        strop.onnx.InferenceSession(tmp_path / name)

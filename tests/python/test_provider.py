"""strop under ONNX Runtime: `StropExecutionProvider` and `strop.onnx.install()`."""

import concurrent.futures
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import libraries
import numpy as np
import onnx
import onnx_dynamic
import onnx_microsoft
import onnxruntime
import pytest
import strop
from onnx_oracle import oracle
from onnx_standard import WIDER_TOLERANCES, as_arrays, assert_same, is_random, node_cases
from packaging.version import Version
from support import (
    dense_layer,
    in_own_process,
    in_soak,
    megabytes,
    normal,
    onnx_model,
    records,
    relative_error,
    soak_but,
)

STROP = "StropExecutionProvider"
COMPLAINT = "strop leaves a part of the model to ONNX Runtime"


def provided(model, settings=None, **options):
    if not any(device.ep_name == STROP for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(STROP, strop.onnx.provider_library())
    settings = settings or onnxruntime.SessionOptions()
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == STROP]
    settings.add_provider_for_devices(devices, {name: str(value) for name, value in options.items()})
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, settings, enable_fallback=0)


def run(session, *inputs):
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=False)})


def kernels_of(model, *inputs):
    """What ONNX Runtime runs, in order, with "strop" for a part. The results must be its own."""
    settings = onnxruntime.SessionOptions()
    settings.enable_profiling = True
    session = provided(model, settings)
    assert_same(run(session, *inputs), run(oracle(model), *inputs), rtol=1e-4)
    events = json.loads(Path(session.end_profiling()).read_text())
    facts = [event["args"] for event in events if event["name"].endswith("_kernel_time")]
    return ["strop" if each["provider"] == STROP else each["op_name"] for each in facts]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_model_is_one_part_with_its_shape_logic_and_control_flow():
    text = """(float[n, 8] x, bool go) => (float[m, 4] y) {
        sizes = Shape<end = 1>(x) twice = Mul(sizes, two)
        shape = Concat<axis = 0>(twice, four) z = Reshape(x, shape)
        y = If(go) <then_branch = a () => (float[m, 4] p) { p = MatMul(z, w) },
                    else_branch = b () => (float[m, 4] q) { q = Neg(z) }>
    }"""
    model = onnx_model(text, w=normal(4, 4), two=np.array([2]), four=np.array([4]))
    kernels = kernels_of(model, normal(3, 8), np.array(True))
    assert kernels == ["strop"] if Version(onnxruntime.__version__) >= Version("1.27") else "If" in kernels


def test_strings_and_random_numbers_stay_between_two_parts(capfd):
    text = """(float[n, 8] x) => (float[n, 8] y) {
        a = MatMul(x, w) text = Cast<to = 8>(a) b = Cast<to = 1>(text)
        noise = RandomNormalLike<seed = 3.0>(b) c = MatMul(noise, w) y = Add(c, a)
    }"""
    kernels = kernels_of(onnx_model(text, w=normal(8, 8)), normal(3, 8))
    assert (kernels[0], kernels[-2:], kernels.count("strop")) == ("strop", ["RandomNormalLike", "strop"], 2)
    assert COMPLAINT not in capfd.readouterr().err


REFUSED = "AveragePool<kernel_shape = [2], dilations = [2], ceil_mode = 1, count_include_pad = 1>"


def test_a_node_that_strop_refuses_is_cut_out_with_one_warning(capfd):
    text = f"""(float[1, 4, 30] x) => (float[] y) {{
        a = Conv(x, w) b = {REFUSED}(a) c = Conv(b, w) d = {REFUSED}(c) y = Conv(d, w)
    }}"""
    kernels = kernels_of(onnx_model(text, opset=19, w=normal(4, 4, 3)), normal(1, 4, 30))
    assert kernels == ["strop", "AveragePool", "strop", "AveragePool", "strop"]
    assert capfd.readouterr().err.count(COMPLAINT) == 1


def test_a_call_that_strop_refuses_runs_in_onnx_runtime(capfd):
    """Its input has no rank, so nothing is compiled before the call. Its weights lie in a file."""
    model = onnx_model(
        f"(float[] x) => (float[] y) {{ a = Conv(x, w) y = {REFUSED}(a) }}", opset=19, w=normal(512, 256, 3)
    )
    session, x = provided(model), normal(1, 256, 9)
    assert COMPLAINT not in capfd.readouterr().err
    for _ in range(2):
        assert_same(run(session, x), run(oracle(model), x), rtol=1e-4, atol=1e-4)
    assert capfd.readouterr().err.count(COMPLAINT) == 1


def test_a_bad_call_gets_onnx_runtimes_error_and_changes_nothing(capfd):
    model = onnx_model(
        "(int64[n] i) => (float[n, 8] y) { a = Gather(w, i) y = MatMul(a, w) }", w=normal(8, 8)
    )
    session = provided(model)
    with pytest.raises(
        onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument, match="out of data bounds"
    ):
        run(session, np.array([1, 8]))
    for i in (np.array([1, -2]), np.zeros(0, np.int64)):
        assert_same(run(session, i), run(oracle(model), i))
    assert COMPLAINT not in capfd.readouterr().err


def test_without_room_for_the_weights_onnx_runtime_runs_it(monkeypatch, capfd):
    monkeypatch.setenv("TMPDIR", "missing")
    model = onnx_model("(float[n, 600] x) => (float[n, 600] y) { y = MatMul(x, w) }", w=normal(600, 600))
    assert kernels_of(model, normal(2, 600)) == ["MatMul"]
    assert "cannot keep the weights in missing" in capfd.readouterr().err


def test_an_output_may_be_bound_to_an_input():
    model = onnx_model("(float[99, 99] x) => (float[99, 99] y) { a = Transpose(x) y = Add(a, a) }")
    session, x = provided(model), normal(99, 99)
    expected, binding, value = 2 * x.T, session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy(x)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert_same(value.numpy(), expected)


def test_options_and_stored_tuning(tmp_path):
    model = onnx_model("(float[64, 256] x) => (float[64, 256] y) { y = MatMul(x, w) }", w=normal(256, 256))
    x = normal(64, 256)
    [exact] = run(oracle(model), x)
    assert 1e-5 < relative_error(run(provided(model, precision="int16"), x)[0], exact) < 1e-3
    provided(model, tune=1, database=tmp_path / "tuned.db")
    assert records(tmp_path / "tuned.db")
    own = strop.onnx.InferenceSession(model, database=tmp_path / "tuned.db")
    assert any(kernel["tuned"] for kernel in own.explain().as_dict()["kernels"])
    for options, message in (
        ({"thread": 1}, "no option 'thread'"),
        ({"threads": "two"}, "a number from 0"),
        ({"precision": "auto"}, "needs inputs"),
        ({"target": "aarch64" if os.uname().machine == "x86_64" else "x86-64"}, "does not run"),
    ):
        with pytest.raises(Exception, match=message):
            provided(model, **options)


@pytest.mark.filterwarnings("ignore::strop.StropWarning")
@pytest.mark.parametrize("precision", ["int16", "bf16", "fp16", "int8", "int8-weights", "int4-weights"])
def test_a_precision_gives_what_it_gives_without_onnx_runtime(precision):
    model = onnx_model("(float[64, 256] x) => (float[64, 256] y) { y = MatMul(x, w) }", w=normal(256, 256))
    x = normal(64, 256)
    [got] = run(provided(model, precision=precision), x)
    assert relative_error(got, strop.compile(model, precision=precision)(x)) < 1e-6


def test_many_callers_at_once():
    model = onnx_model("(float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }", w=normal(256, 256) / 16)
    session, inputs = provided(model), [normal(rows, 256) for rows in range(200)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: run(session, x), inputs))
    assert_same(results, [run(reference, x) for reference in [oracle(model)] for x in inputs], rtol=1e-4)


@in_own_process
def test_weights_are_held_once():
    names = {f"w{i}": normal(2048, 2048, seed=i) / 50 for i in range(12)}
    layers = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(12))
    model = onnx_model(f"(float[n, 2048] x0) => (float[n, 2048] x12) {{ {layers} }}", **names)
    onnx.save(model, "inside.onnx")
    onnx.save(model, "outside.onnx", save_as_external_data=True)
    del model, names
    provided(dense_layer()[0])
    for path in ("inside.onnx", "outside.onnx"):
        before = megabytes()
        session = provided(path)
        for rows in (3, 0):  # the second compiles a variant
            assert run(session, np.ones((rows, 2048), "f"))[0].shape == (rows, 2048)
        assert megabytes() - before < 1.4 * 12 * 16.8
        del session


@pytest.mark.repeats
def test_the_node_tests_that_onnx_runtime_passes():
    def passes(new_session, case):
        tolerances = {"rtol": case.rtol, "atol": case.atol} | WIDER_TOLERANCES.get(case.name, {})
        try:
            session = new_session(case.model.SerializeToString(), quiet())
            for inputs, expected in case.data_sets:
                got, expected = run(session, *as_arrays(inputs)), as_arrays(expected)
                has_text = any(getattr(x, "dtype", None) == np.object_ for x in expected)
                np.testing.assert_equal(got, expected) if has_text else assert_same(
                    got, expected, **tolerances
                )
        except Exception as error:  # noqa: BLE001 - it is what the test shows
            return f"{case.name}: {error!s:.200}"
        return True

    def quiet():
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level, settings.intra_op_num_threads = 4, 1
        return settings

    cases = [case for case in node_cases() if not is_random(case)]
    cases = random.Random(0).sample(cases, in_soak(len(cases), 150))
    outcomes = [
        passes(provided, case) for case in cases if passes(onnxruntime.InferenceSession, case) is True
    ]
    assert [each for each in outcomes if each is not True] == []
    assert len(outcomes) > len(cases) / 2


CASES = onnx_dynamic.CASES | onnx_microsoft.CASES


@pytest.mark.repeats
def test_control_flow_and_contrib_operators(capfd):
    for name in random.Random(0).sample(sorted(CASES), in_soak(len(CASES), 25)):
        model, calls = CASES[name]()
        session, reference = provided(model), oracle(model)
        for inputs in calls:
            assert_same(run(session, *inputs), run(reference, *inputs), rtol=1e-4, atol=2e-5)
        assert "is not implemented" not in capfd.readouterr().err, name


@pytest.mark.parametrize(
    "last", ["LogisticRegression", "MLPClassifier", "RandomForestClassifier", "Ridge", "SVC"]
)
def test_a_scikit_learn_pipeline(last):
    import skl2onnx
    from sklearn import decomposition, impute, pipeline, preprocessing, utils

    x, y = normal(60, 6), np.arange(60) % 3
    x[::7, 2] = np.nan
    steps = impute.SimpleImputer(), preprocessing.StandardScaler(), decomposition.PCA(4)
    fitted = pipeline.make_pipeline(*steps, dict(utils.all_estimators())[last]())
    with utils._testing.ignore_warnings():
        model = skl2onnx.to_onnx(
            fitted.fit(x, y), x[:1], options={"zipmap": False} if last != "Ridge" else None
        )
    assert "strop" in kernels_of(model, x)


@pytest.mark.parametrize("name", soak_but(libraries.QUICK, libraries.LIBRARIES))
def test_a_library_gives_its_own_results(name):
    libraries.compare(name, 0.01)


@in_own_process
def test_install_takes_over_sessions_on_the_cpu():
    model, cpu = dense_layer()[0].SerializeToString(), "CPUExecutionProvider"
    imported_before = onnxruntime.InferenceSession
    for options, message in (({"thread": 1}, "no option"), ({"precision": "int3"}, "int3")):
        with pytest.raises((TypeError, ValueError), match=message):
            strop.onnx.install(**options)
    assert imported_before(model).get_providers() == [cpu]
    strop.onnx.install()
    strop.onnx.install(opt_level=2)
    shared = onnxruntime.SessionOptions()
    for arguments in ((), (shared,), (shared, [cpu]), (None, [cpu], [{}]), (None, [(cpu, {})])):
        session = imported_before(model, *arguments)
        assert session.get_providers() == [STROP, cpu]
    session.set_providers([cpu])
    assert session.get_providers() == [STROP, cpu]

    shared.optimized_model_filepath = "optimised.onnx"
    assert imported_before(model, shared).get_providers() == [cpu]


def test_an_initializer_that_the_options_replace_counts(capfd):
    model = onnx_model("(float[2, 40] x) => (float[2, 40] y) { y = MatMul(x, w) }", w=normal(40, 40))
    settings = onnxruntime.SessionOptions()
    zeros = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros((40, 40), "f"))
    settings.add_initializer("w", zeros)
    assert not run(provided(model, settings), normal(2, 40))[0].any()
    assert "replace initializer 'w'" in capfd.readouterr().err


def test_the_manuals_example_prints_what_it_shows(tmp_path):
    page = (Path(__file__).parents[2] / "docs/provider.md").read_text()
    code, shown = re.findall(r"^```(?:python|text)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    text = "(float[8, 8] x) => (float[8, 8] y) { a = RandomNormalLike(x) b = MatMul(a, x) y = Relu(b) }"
    onnx.save(onnx_model(text), tmp_path / "model.onnx")
    command = [sys.executable, "-c", code]
    assert subprocess.check_output(command, cwd=tmp_path, text=True, stderr=subprocess.STDOUT) == shown


def test_install_stands_in_where_onnx_runtime_is_missing():
    onnx.save(onnx_model("(float[n] x) => (float[n] y) { y = Neg(x) }"), "m.onnx")
    code = """
import importlib.machinery, numpy as np, strop.onnx
finder = importlib.machinery.PathFinder
find = finder.find_spec
finder.find_spec = lambda name, *rest: None if name == "onnxruntime" else find(name, *rest)
strop.onnx.install(threads=1, explain=True)
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
session = onnxruntime.InferenceSession("m.onnx", providers=onnxruntime.get_available_providers())
try:
    session.run(None, {"z": 1})
except InvalidArgument:
    print(session.run(None, {"x": np.ones(1, "f")})[0], "on 1 thread" in session.explain())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[-1.] True\n"


def test_the_cpp_example_links_only_onnx_runtime():
    program = Path(__file__).parents[2] / "build/onnxruntime_provider"
    model = onnx_model("(float[n, 99] x) => (float[n, 99] y) { y = MatMul(x, w) }", w=normal(99, 99))
    onnx.save(model, "m.onnx")
    assert "strop" not in subprocess.check_output(["objdump", "-p", program], text=True).replace(
        "strop-dev", ""
    )
    command = [program, strop.onnx.provider_library(), "m.onnx", "0"]
    text = subprocess.check_output(command, text=True, env=os.environ | {"STROP_CACHE_DIR": "own"})
    assert list(Path("own/code").iterdir())
    assert float(text.split("largest difference:")[1]) < 1e-4

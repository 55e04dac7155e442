"""Features in pairs."""

import copy

import jit
import numpy as np
import onnx
import pytest
import strop
import torch
from support import dense_layer, normal, onnx_model, records, relative_error


def layers():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.ReLU(), torch.nn.Linear(96, 32))


def test_int8_with_dynamic_sizes_in_an_artifact(tmp_path):
    model, batches = layers().eval(), [(torch.randn(rows, 64),) for rows in (16, 40)]
    fast = strop.compile(model, batches[0], precision="int8", calibration=batches, dynamic=True)
    assert fast.explain().as_dict()["precisions"] == {"int8": 1}
    fast.save(tmp_path / "model.strop")
    loaded = strop.load(tmp_path / "model.strop")
    for rows in (1, 7, 130):
        x = torch.randn(rows, 64)
        assert loaded(x).equal(fast(x))
        assert relative_error(loaded(x), model(x).detach()) < 0.05


def test_bf16_training_after_tuning():
    torch._dynamo.reset()
    eager = layers()
    own = copy.deepcopy(eager)
    fast = torch.compile(own, backend="strop", options={"tune": strop.Tuning(num_trials=12), "strict": True})
    for _ in range(3):
        x = torch.randn(24, 64)
        for model, run in ((eager, eager), (own, fast)):
            model.zero_grad()
            with torch.autocast("cpu", torch.bfloat16):
                y = run(x)
            assert y.dtype == torch.bfloat16
            y.float().square().sum().backward()
        for got, expected in zip(own.parameters(), eager.parameters(), strict=True):
            assert relative_error(got.grad, expected.grad) < 0.02
    assert any(record["outcome"] == "chosen" for record in records())


def test_a_lower_precision_is_refused_with_gradients_and_applied_without():
    torch._dynamo.reset()
    model, x = layers(), torch.randn(24, 64)
    fast = torch.compile(model, backend="strop", options={"precision": "int8"})
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=r"needs gradients.*torch.no_grad"):
        fast(x)
    with torch.no_grad():
        assert 1e-4 < relative_error(fast(x), model(x)) < 0.05


@pytest.mark.parametrize("shape", [[], ["--input-shape", "x=1x24"]], ids=["dynamic", "fixed"])
def test_what_the_command_tunes_serves_the_other_commands_and_python(shape, tmp_path, strop_json):
    path, artifact = tmp_path / "model.onnx", tmp_path / "model.bin"
    onnx.save(dense_layer()[0], path)
    strop_json("tune", path, "--num-trials", 4, *shape)
    strop_json("build", path, "-o", artifact, *shape)
    fast = strop.compile(path, shapes={"x": (1, 24)} if shape else None)
    for facts in (
        strop_json("explain", path, *shape),
        strop_json("explain", artifact),
        fast.explain().as_dict(),
    ):
        assert any(kernel["tuned"] for kernel in facts["kernels"])


@pytest.mark.usefixtures("inference")
def test_enable_with_a_tuning_database(tmp_path):
    model, x, database = layers().eval(), torch.randn(24, 64), tmp_path / "own.db"
    with strop.enable(database=database, tune=strop.Tuning(num_trials=8)):
        torch.testing.assert_close(jit.trace(model, x, check_trace=False)(x), model(x))
    stored = records(database)
    assert (bool(stored), records()) == (True, [])
    with strop.enable(database=database):
        traced = jit.trace(model, x, check_trace=False)
        torch.testing.assert_close(traced(x), model(x))
        assert any(kernel["tuned"] for kernel in strop.graph_for(traced, x).as_dict()["kernels"])
    assert records(database) == stored


@pytest.mark.parametrize("stops_on_data", [False, True])
def test_an_onnx_loop_on_opencl(stops_on_data):
    weight = np.abs(normal(8, 8, seed=1)) / 4
    goes_on = (
        "total = ReduceSum<keepdims = 0>(next) more = Less(total, limit)"
        if stops_on_data
        else "more = Identity(c)"
    )
    model = onnx_model(
        f"""(int64 count, bool go, float[4, 8] x) => (float[4, 8] y) {{
            y = Loop(count, go, x) <body = step (int64 i, bool c, float[4, 8] state)
                => (bool more, float[4, 8] next) {{ next = MatMul(state, w) {goes_on} }}>
        }}""",
        w=weight,
        limit=np.float32(100),
    )
    fast = strop.compile(model, target="opencl")
    for count in (0, 2, 9):
        expected = x = np.abs(normal(4, 8))
        for _ in range(count):
            expected = expected @ weight
            if stops_on_data and expected.sum() >= 100:
                break
        assert relative_error(fast(np.array(count), np.array(True), x), expected) < 1e-5
    assert "__kernel" in fast.source("opencl")

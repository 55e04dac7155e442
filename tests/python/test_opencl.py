"""The GPU back end on an OpenCL device, which without a GPU is PoCL."""

import os

import onnx
import opinfo
import pytest
import strop
import timm
import torch
from huggingface_hub import hf_hub_download
from support import (
    assert_a_step_trains_as_eager,
    dense_layer,
    normal,
    records,
    relative_error,
    run_python,
    tokens,
)

OPERATORS = "addmm argmax cat cumsum gather index_add logsumexp nn.functional.max_pool1d sort var"


@pytest.mark.parametrize("name", OPERATORS.split())
def test_opinfo(name):
    op = next(op for op in opinfo.operators(torch.float32) if op.name == name)
    assert opinfo.sweep(op, torch.float32, 3, target="opencl") == opinfo.Outcome("compiles")


@pytest.mark.parametrize("bad", [-1, 5, 2**32 + 1])
def test_a_scatter_checks_all_bits_of_its_index(bad):
    at = torch.zeros(3, 37, dtype=torch.int64)
    inputs = torch.zeros(5, 37), at, torch.ones(3, 37)
    fast = strop.compile(lambda sums, at, values: sums.scatter_add(0, at, values), inputs, target="opencl")
    at[1, 19] = bad
    with pytest.raises(IndexError):
        fast(*inputs)


@pytest.mark.usefixtures("inference")
def test_resnet18():
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    x = torch.randn(1, 3, 96, 96)
    fast = strop.compile(model, (x,), target="opencl", strict=True)
    assert "__kernel" in fast.source("opencl")
    assert relative_error(fast(x), model(x)) < 1e-4


@pytest.mark.soak
def test_one_compilation_of_minilm_serves_any_size():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    fast, reference = strop.compile(path, target="opencl"), strop.compile(path)
    for inputs in (tokens(1, 1), tokens(3, 17), tokens(1, 70)):
        assert relative_error(fast(**inputs), reference(**inputs)) < 1e-4


def test_a_training_step():
    assert_a_step_trains_as_eager(target="opencl")


def test_tuning(tmp_path, strop_json):
    model, reference = dense_layer()
    onnx.save(model, path := tmp_path / "model.onnx")
    strop_json("tune", path, "--target", "opencl", "--num-trials", 3, "--batch", 9)
    assert sum(record["outcome"] == "timed" for record in records()) >= 3
    x = normal(9, 24)
    fast = strop.compile(path, (x,), target="opencl")
    assert "(tuned)" in str(fast.explain())
    assert relative_error(fast(x), reference(x)) < 1e-5


def test_oclgrind_finds_no_race_and_no_stray_access(tmp_path):
    code = """
        import strop
        from support import encoder, normal, onnx_model, relative_error

        model, reference = encoder()
        fast = strop.compile(model, target="opencl")
        assert relative_error(fast(x := normal(2, 19, 24)), reference(x)) < 1e-4
        text = '''(float[1, 8, 7, 7] x) => (float[1, 12, 1, 1] y) {
            c = Conv<pads = [1, 1, 1, 1]>(x, w) s = Softmax<axis = 1>(c) y = GlobalAveragePool(s)
        }'''
        model, x = onnx_model(text, w=normal(12, 8, 3, 3) / 8), normal(1, 8, 7, 7)
        fast = strop.compile(model, target="opencl")
        assert relative_error(fast(x), strop.compile(model)(x)) < 1e-4
    """
    settings = {
        "STROP_OPENCL": "/usr/lib/oclgrind/liboclgrind-rt.so",
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_CHECK_API": "1",
        "OCLGRIND_LOG": str(log := tmp_path / "log"),
    }
    run_python(code, env=os.environ | settings, cwd=os.path.dirname(__file__))
    assert log.read_text() == ""

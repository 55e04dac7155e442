"""Whole models on a real GPU."""

import copy
from pathlib import Path

import pytest
import strop
import torch
from stand_in import HAS_GPU
from strop._cli.architectures import SUITE
from strop._cli.inputs import InputRequest
from strop._cli.models import arrays_of, load_model
from support import relative_error

pytestmark = [pytest.mark.soak, pytest.mark.skipif(not HAS_GPU, reason="the stand-in would take hours")]

OWN = [f"{Path(__file__).parents[2]}/kit/models.py:{name}" for name in ("resnet50", "bert")]


def on_cuda(name, batch):
    if name in SUITE and name != "lstm":
        pytest.importorskip("transformers" if name in ("bert", "vit", "gpt2") else "torchvision")
    model = load_model(name, InputRequest())
    return model.source.cuda(), [torch.cat([x] * batch).cuda() for x in model.inputs.values()]


@pytest.fixture(autouse=True)
def exact_gelu(monkeypatch):
    """On CUDA, the fast path of PyTorch's encoder layers approximates it by tanh."""
    monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", False)


def in_float64(model, inputs):
    return copy.deepcopy(model).double(), [x.double() if x.is_floating_point() else x for x in inputs]


@pytest.mark.usefixtures("inference")
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 2e-2)])
@pytest.mark.parametrize("name", [*SUITE, *OWN], ids=lambda name: Path(name).name)
def test_inference(name, precision, tolerance):
    model, inputs = on_cuda(name, 1 if precision == "fp16" else 3)
    exact, wide = in_float64(model, inputs)
    fast = strop.compile(model, tuple(inputs), precision=precision, strict=True)
    for _ in range(4):  # the later ones replay a graph
        assert relative_error(arrays_of(fast(*inputs))[0], arrays_of(exact(*wide))[0]) < tolerance


@pytest.mark.parametrize("name", ["resnet18", "bert", "lstm", OWN[1]], ids=lambda name: Path(name).name)
def test_gradients(name):
    model, inputs = on_cuda(name, 2)
    model.train(name == "lstm")  # cuDNN has no gradient otherwise, and the others would drop out
    exact, wide = in_float64(model, inputs)

    def gradients(function, owner, given):
        result = function(*given)
        result = result[0] if isinstance(result, tuple) else result
        loss = (result * torch.linspace(-1, 1, result.shape[-1], device="cuda")).sum()
        parts = torch.autograd.grad(loss, list(owner.parameters()), materialize_grads=True)
        return torch.cat([part.flatten() for part in parts]).cpu()

    fast, expected = (
        torch.compile(model, backend="strop", options={"strict": True}),
        gradients(exact, exact, wide),
    )
    for _ in range(3):
        assert relative_error(gradients(fast, model, inputs), expected) < 2e-3

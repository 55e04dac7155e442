"""PyTorch's own samples of its operators on CUDA. None may be wrong, and those that fall back are skipped."""

import os
import random

import opinfo
import pytest
import stand_in
import torch

pytestmark = pytest.mark.soak

SAMPLES = 4
MOST_ON_THE_STAND_IN = 40
WRONG_IN_PYTORCH = {
    "linalg.eigvals": "eager overwrites a column-major input",
    "nn.functional.embedding": "eager's max_norm scales only the first column of a column-major table",
    "sparse.mm.reduce": "eager has no kernel",
    "view_copy": "PyTorch 2.11 cannot trace it unless its input is contiguous",
}


def cases():
    """In an order in which any first part is a fair sample."""
    every = [(op, torch.float32, False) for op in opinfo.operators(torch.float32)]
    every += [(op, torch.float32, True) for op, *_ in every if op.supports_autograd][::3]
    for dtype in (torch.float16, torch.int64):
        every += [(op, dtype, False) for op in opinfo.operators(dtype)[::4]]
    every = [case for case in every if case[1] in case[0].supported_dtypes(stand_in.DEVICE)]
    every = [case for case in every if opinfo.name_of(case[0]) not in WRONG_IN_PYTORCH]
    random.Random(0).shuffle(every)
    return [
        pytest.param(op, dtype, backward, id=f"{opinfo.name_of(op)}-{dtype}{'-gradient' * backward}")
        for op, dtype, backward in every[: None if stand_in.HAS_GPU else MOST_ON_THE_STAND_IN]
    ]


@pytest.fixture(autouse=True)
def on_the_device(monkeypatch):
    monkeypatch.setattr(opinfo, "device", stand_in.DEVICE)
    if not stand_in.HAS_GPU:
        stand_in.pretend()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
    try:
        torch.ones(1, device=stand_in.DEVICE).item()
    except RuntimeError:  # the device is lost to this process. xdist reports the test, and starts another.
        os._exit(1)


@pytest.mark.parametrize(("op", "dtype", "backward"), cases())
def test_an_operator_is_right(op, dtype, backward):
    status, detail = opinfo.sweep_gradients(op, SAMPLES) if backward else opinfo.sweep(op, dtype, SAMPLES)
    assert status != "wrong", detail
    assert "verify:" not in detail
    if status == "falls back":
        pytest.skip(detail)

"""Which kernels take denormals for zero, and the caller's floating-point mode."""

import ctypes

import numpy as np
import pytest
import strop
import torch
from support import in_own_process, onnx_model

SMALL, TINY = torch.full((16, 32), 1e-20), torch.full((16, 16), 1e-39)
LOW = torch.tensor([[0.0, -88, -92], [1, -90, -90]])
ONES = torch.ones(32, 16)

MAGNIFIED = {
    "log in a later kernel": (lambda x: (x * x).sum(0).log().sum(), SMALL),
    "small over small": (lambda x: (x @ x.T) / (x * x).sum(1, keepdim=True), SMALL),
    "log after two matmuls": (lambda x: (x @ x.T @ ONES.T).log(), SMALL),
    "divisor in an epilogue": (lambda x, y: (x @ ONES) / y, SMALL, TINY),
    "root in an epilogue": (lambda x, y: (x @ ONES) * y.rsqrt(), SMALL, TINY),
    "test of an input": (lambda x, y: torch.where(y > 0, x @ ONES, -1), SMALL, TINY),
    "log of a softmax": (lambda x: x.softmax(-1).log(), LOW),
    "log of a sum of exponentials": (lambda x: x[:, 1:].exp().sum(-1).log(), LOW),
    "exponential over exponential": (lambda x: x.exp() / (x - 1).exp(), LOW),
    "log of a sibling sum": (lambda x: (x * x).sum(0) + x.sum(0).log(), torch.full((64, 512), 1e-41)),
    "float64": (lambda x: (x @ x.T).double() * 1e40, SMALL),
}


@pytest.mark.parametrize("case", MAGNIFIED)
def test_denormals_stay_where_they_would_be_magnified(case, inference):
    function, *inputs = MAGNIFIED[case]
    got = strop.compile(function, inputs, strict=True)(*inputs)
    torch.testing.assert_close(got, function(*inputs), rtol=1e-3, atol=0)


@pytest.mark.parametrize("function", [torch.exp, torch.sigmoid, lambda x: x.softmax(-1) @ torch.eye(3) * 0.5])
def test_probabilities_keep_denormals_for_a_logarithm_outside_the_graph(function, inference):
    got = strop.compile(function, (LOW,), strict=True)(LOW)
    torch.testing.assert_close(got.log(), function(LOW).log(), rtol=1e-3, atol=1e-6)


def test_the_usual_layers_do_not_make_earlier_ones_keep_them(inference):
    later = torch.nn.TransformerEncoderLayer(16, 2, 32, 0, "gelu", batch_first=True)

    def model(x):
        first = x @ ONES
        y = later(first[None])
        return first + x[:, :16] * 0, torch.nn.functional.normalize(
            torch.nn.functional.silu(y) + y.sigmoid()
        ).log_softmax(-1)

    x = torch.full((16, 32), 1e-39)
    assert not strop.compile(model, (x,), strict=True)(x)[0].any()
    assert model(x)[0].all()


@in_own_process
def test_compiling_neither_follows_nor_changes_the_rounding_mode():
    model = onnx_model(
        "(float[1] x) => (float[1] y) { t = Div(a, b) y = Add(x, t) }", a=np.float32(1), b=np.float32(3)
    )
    libm, downward = ctypes.CDLL("libm.so.6"), 0x400
    libm.fesetround(downward)
    y = strop.compile(model)(np.zeros(1, "f"))
    assert libm.fegetround() == downward
    libm.fesetround(0)
    assert y[0] == np.float32(1 / 3)

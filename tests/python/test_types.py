"""Element types, and the kinds of numerical fault that compilers have shipped."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from support import strictly
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("inference")

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
HALVES = [torch.float16, torch.bfloat16]
FLOATS = [*HALVES, torch.float32, torch.float64]
NAN, INF = torch.nan, torch.inf


def check(function, *inputs, **tolerances):
    assert_close(strictly(function)(*inputs), function(*inputs), equal_nan=True, **tolerances)


def exactly(function, *inputs):
    check(function, *inputs, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS, *FLOATS], ids=str)
def test_promotion_with_every_other_type(dtype):
    def mix(x, others):
        operands = [*others, *(other[3] for other in others), True, 3, 2.5]
        return [(x + y, x * y, x < y, torch.where(x > 1, x, y)) for y in operands]

    values = torch.tensor([0, 1, 2, 3, 5, 100] * 3 + [7])
    check(mix, values.to(dtype), [values.flip(0).to(other) for other in (torch.bool, *INTEGERS, *FLOATS)])


def test_casts_between_all_types():
    types = [torch.bool, *INTEGERS, torch.uint16, torch.uint32, *FLOATS]
    values = torch.tensor([0, 0.4, 1, 2.5, 100.7, 127] * 3)
    exactly(
        lambda xs: [x.to(dtype) for x, dtype in itertools.product(xs, types)], [values.to(t) for t in types]
    )


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_and_divide_as_in_eager(dtype):
    def function(a, b):
        wrapped = (a * a + a, -a, a.abs(), a**3, a << b, a >> b, a > 100, a.sum(dtype=a.dtype), a.cumsum(0))
        return (
            *wrapped,
            a // b,
            a % b,
            a.fmod(b),
            a.div(b, rounding_mode="trunc"),
            a // 3,
            a.amin(),
            a.argmax(),
        )

    limits = torch.iinfo(dtype)
    a = torch.tensor([limits.min + 1, limits.max, *range(-9, 10)]).to(dtype)[:, None]
    exactly(function, a, torch.tensor([-5, -1, 1, 2, 7, 70]).to(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_round_and_divide_as_in_eager(dtype):
    def function(a, b):
        return a.floor(), a.ceil(), a.round(), a.trunc(), a.sign(), a.signbit(), a % b, a.fmod(b), a % 0.7

    a = torch.tensor(
        [-0.0, 0.5, 1.5, 2.5, -2.5, 0.49999997, -1.4, 2.8, 8388609, 1e30, INF, NAN], dtype=dtype
    )[:, None]
    exactly(function, a, torch.tensor([-0.7, 3, 0], dtype=dtype))


def test_floor_division_of_floats():
    exactly(
        lambda a, b: a // b,
        torch.tensor([1, -1, 0.3, 7.5, 0, -0.0])[:, None],
        torch.tensor([0.1, -0.1, 2.5, 0, INF]),
    )


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_half_types_round_after_each_operator_and_sum_widely(dtype):
    x = torch.randn(45) * 300
    exactly(lambda x, h: (x - x.to(dtype), (h + 1000) - 1000, h * h * 0.001), x, x.to(dtype) / 8)
    check(
        lambda a: (a.sum(0), a.mean(), a.cumsum(0)[-1], a.T @ a, a.softmax(0)),
        torch.ones(5000, 3, dtype=dtype),
    )


def test_float64_keeps_its_precision():
    def function(x):
        return (
            x.exp(),
            x.tanh(),
            x.sin(),
            x.abs().log(),
            F.gelu(x),
            x @ x.T,
            x.var(1),
            x.softmax(0),
            x * 0.1,
            x.expm1(),
        )

    check(function, torch.randn(7, 19, dtype=torch.float64), rtol=1e-12, atol=1e-13)


def test_nan_is_never_lost():
    def function(a, b):
        extremes = (
            a.maximum(b),
            a.minimum(b),
            a.clamp(0, 1),
            a.relu(),
            a.fmax(b),
            F.max_pool1d(a, 3, return_indices=True),
        )
        return *extremes, a.max(1), a.argmin(1), a.cummax(1), a.sort(stable=True), a.median(1), a.nanmedian(1)

    a, b = torch.randn(3, 35), torch.randn(3, 35)
    a[0, 4] = a[0, 34] = a[1, 33] = b[2, 17] = NAN
    exactly(function, a, b)


def test_functions_hold_at_the_ends_of_their_range():
    def function(x):
        activations = (F.softplus, F.mish, F.elu, F.logsigmoid, F.silu, torch.sigmoid, torch.tanh)
        return [f(x) for f in (*activations, torch.expm1, torch.log1p, torch.sin, torch.cos)]

    sizes = torch.tensor([0, 1e-30, 1e-6, 0.3, 0.6, 20, 88, 90, 500, 1e7, 1e30])
    check(function, torch.cat([sizes, -sizes]), rtol=2e-6, atol=1e-36)


def test_sums_neither_drift_nor_cancel():
    exact = torch.full((2_000_001,), 0.1).double()
    got = strictly(lambda x: (x.sum(), x.cumsum(0)[-1]))(exact.float())
    assert_close(got, (exact.sum().float(),) * 2, rtol=1e-5, atol=0)
    x = 10_000 + torch.arange(96.0).view(2, 48) % 4
    check(lambda x: (x.var(1), x.std(), F.group_norm(x[None], 2).abs().amax()), x, rtol=1e-3, atol=0)


def test_padded_lanes_stay_out_of_reductions():
    x = torch.arange(1, 3 * 19 + 1).view(3, 19)
    exactly(
        lambda u, s: (u.amin(1), s.amax(1), (u > 0).all(1), (s > 0).any(1), s[:, :5].prod(1)),
        x.byte(),
        -x.char(),
    )


def test_indices_are_64_bit_values():
    exactly(lambda x: (x + torch.arange(19) * 2**33) // 7, torch.ones(19, dtype=torch.int64))


def test_a_factor_of_zero_hides_its_term():
    nan, x = torch.full((3, 3), NAN), torch.randn(3, 3)
    check(lambda nan, x: (nan.addmm(x, x, beta=0, alpha=2), x.addmm(nan, x, beta=3, alpha=0)), nan, x)


def test_autocast_gives_eagers_types():
    model, x = (
        torch.nn.Sequential(torch.nn.Conv1d(3, 8, 3), torch.nn.Linear(7, 5), torch.nn.LayerNorm(5)),
        torch.randn(2, 3, 9),
    )
    with torch.autocast("cpu"):
        check(model, x, rtol=0.03, atol=0.03)

"""Sizes and numbers that vary under torch.compile."""

import math

import jit
import pytest
import strop
import torch
import torch.nn.functional as F
from support import counting, strictly
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("inference")


@pytest.mark.parametrize(("mode", "expected"), [("dynamic", 1), ("marked", 1), ("automatic", 2)])
def test_each_way_to_make_a_size_dynamic_compiles_for_it_once(mode, expected):
    model = nn.Sequential(nn.Conv1d(3, 20, 3), nn.GroupNorm(4, 20), nn.AdaptiveAvgPool1d(1))
    fast = strictly(model, dynamic=True if mode == "dynamic" else None)
    with counting() as compilations:
        for length in (30, 9, 100, 17):
            x = torch.randn(2, 3, length)
            if mode == "marked":
                torch._dynamo.mark_dynamic(x, 2)
            assert_close(fast(x), model(x))
        assert compilations() == expected


FUNCTIONS = {
    "ordering": lambda x: (x.sort(), x.topk(3, 1), x.cumsum(-1), x.argmax(2), x.median(-1)),
    "moving": lambda x: (
        x.flip(2) + 1,
        x.repeat(1, 2, 1, 2),
        x.roll(2, 3),
        x.tril(),
        F.pad(x, (1, 2, 1, 0), "reflect"),
    ),
    "writing": lambda x: x.index_add(2, torch.arange(x.shape[2]) // 2, x).slice_scatter(
        x[..., 1::2] * 2, 3, 1, None, 2
    ),
    "resizing": lambda x: [
        F.interpolate(x, scale_factor=s, mode=m) for s in (2, 1.7) for m in ("nearest", "bicubic")
    ],
    "windows": lambda x: (
        F.conv_transpose2d(x, torch.ones(5, 2, 3, 3), stride=2),
        F.adaptive_max_pool2d(x, 3),
    ),
    "numbers": lambda x: (
        x / math.sqrt(x.shape[-1]),
        x * (x.shape[2] / x.shape[3]),
        x.var(-1),
        x + (x.shape[2] > 9),
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_operators_serve_every_size(name):
    fast = strictly(FUNCTIONS[name])
    with counting() as compilations:
        for shape in ((2, 5, 11, 14), (2, 5, 23, 10), (2, 5, 12, 37)):
            x = torch.randn(shape)
            torch._dynamo.mark_dynamic(x, (2, 3))
            assert_close(fast(x), FUNCTIONS[name](x), rtol=1e-4, atol=1e-4)
        assert compilations() == 1


def test_python_numbers_may_be_negative_huge_or_fractional():
    def function(x, count, factor):
        return x + count, x * factor, x.float().clamp(max=count)

    fast, x = strictly(function, dynamic=True), torch.arange(5)
    with counting() as compilations:
        for count, factor in ((7, 0.5), (-3, 2.25), (2**40, -1e10)):
            assert_close(fast(x, count, factor), function(x, count, factor))
        assert compilations() == 1


def test_a_number_that_must_be_constant_is_guarded():
    def function(x, step, slope):
        return F.leaky_relu(x[::step], slope)

    fast, x = strictly(function, dynamic=True), torch.randn(20)
    for step, slope in ((2, 0.5), (3, 0.5), (3, 0.25)):
        assert_close(fast(x, step, slope), function(x, step, slope))


def test_an_integer_that_becomes_a_size_may_be_zero():
    def function(x, count):
        return x.new_ones(count, 3) * 2

    fast, x = strictly(function, dynamic=True), torch.randn(20)
    for count in (0, 4, 1, 0):
        assert_close(fast(x, count), function(x, count))


def test_a_position_may_count_from_either_end():
    def function(x, start):
        return x[start:] * 2

    fast, x = strictly(function, dynamic=True), torch.randn(9)
    for start in (3, -4, 5, -20):
        assert_close(fast(x, start), function(x, start))


def test_one_token_is_served_where_the_branch_on_it_changes_nothing():
    positions = torch.randn(1, 12)

    def function(x):
        is_causal = x.shape[1] > 1 and x.is_cuda
        return x if is_causal else x + positions[:, : x.shape[1]]

    fast = strop.compile(function, (torch.randn(2, 5),), dynamic=True)
    for x in (torch.randn(3, 1), torch.randn(1, 12)):
        assert_close(fast(x), function(x))


def test_dynamic_is_advised_only_where_it_could_help():
    model, x = nn.ReLU(), torch.randn(1, 3, 4, 5)

    def is_advised(fast, wrong):
        with pytest.raises(strop.InputError, match="has shape") as caught:
            fast(wrong)
        return "dynamic=True" in str(caught.value)

    fast = strop.compile(model, (x,))
    assert is_advised(fast, x.transpose(2, 3))
    assert not is_advised(fast, x[0])
    assert not is_advised(fast, x.permute(0, 2, 3, 1))
    for settled in (jit.trace(model, x), torch.export.export(model, (x,))):
        assert not is_advised(strop.compile(settled, (x,)), x[:, :2])
    assert not is_advised(strop.compile(nn.Linear(8, 4), (torch.randn(8),), dynamic=True), torch.randn(9))


def test_errors_about_sizes_say_what_to_do():
    table, x = torch.randn(12), torch.randn(5)
    fixed = strop.compile(lambda x, y: x + y, {"x": x, "y": x})
    with pytest.raises(strop.InputError, match="`dynamic=True` lets them vary"):
        fixed(table, table)
    with pytest.raises(strop.InputError, match=r"one dict, which \*\* would unpack"):
        fixed({"x": x, "y": x})
    with pytest.raises(strop.InputError, match=r"x_0 (<= 12|from \d to 1[12])"):
        strop.compile(lambda x: x + table[: x.shape[0]], (x,), dynamic=True)(torch.randn(13))

"""The fusion microbenchmarks."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional as F

from strop._cli.bench.sizes import Sizes


class Operand(NamedTuple):
    shape: Sizes
    dtype: torch.dtype | None = None
    """If it is not the one that the user chose."""
    centred: bool = False
    """Its values are around 0 and not around 1, as weights' are."""


@dataclasses.dataclass(frozen=True)
class Case:
    function: Callable[..., Any]
    operands: Callable[..., list[Operand]]
    """It takes the sizes as its arguments, as `flops` and `temporaries` do."""
    sizes: dict[str, int]
    flops: Callable[..., int] | None = None
    """Of the forward pass, where multiply-adds are the work."""
    rereads: int = 0
    """How often the algorithm passes over its first operand after the first time."""
    temporaries: Callable[..., int] = lambda *_: 0
    """The elements that it writes and then reads between its stages."""
    is_linear: bool = False
    """Whether the backward pass needs none of the operands."""
    is_dynamic: bool = False


def _alike(count: int) -> Callable[..., list[Operand]]:
    return lambda *sizes: [Operand(sizes)] * count


# The memory-bound cases move 100 MB or more, which is several times a usual last-level cache.
_VECTOR = {"n": 1 << 24}
_BOX = {"m": 256, "n": 256, "k": 512}
_IMAGES = {"batch": 32, "channels": 64, "height": 112, "width": 112}

_BINARY = ("add", "sub", "mul", "div", "minimum", "maximum", "pow", "atan2")
_UNARY = ("exp", "log", "sin", "cos", "tanh", "erf", "sqrt")


def _chains(name: str) -> dict[str, Case]:
    """Over four inputs, or over four values that come from one."""
    operator = getattr(torch, name)

    def split(a: Any, b: Any, c: Any, d: Any) -> Any:
        if name in _BINARY:
            return operator(a, b) + operator(c, d)
        return operator(a) + operator(b) + operator(c) + operator(d)

    def shared(a: Any) -> Any:
        return split(a, a + 0.25, a + 0.5, a + 0.75)

    is_linear = name in ("add", "sub")
    return {
        f"element_split_{name}": Case(split, _alike(4), _VECTOR, is_linear=is_linear),
        f"element_shared_{name}": Case(shared, _alike(1), _VECTOR, is_linear=is_linear),
    }


def _broadcast(*axes: int) -> Case:
    """A sum of operands that each lack one of three axes, or for -1 none."""

    def operands(*sizes: int) -> list[Operand]:
        return [Operand(tuple(1 if i == axis else size for i, size in enumerate(sizes))) for axis in axes]

    return Case(lambda *parts: sum(parts[1:], parts[0]), operands, _BOX, is_linear=True)


def _sum(axes: tuple[int, ...], sizes: dict[str, int]) -> Case:
    """Of values around 0, since long sums of others would all be much the same."""
    return Case(
        lambda x: (2 * x).sum(axes), lambda *shape: [Operand(shape, centred=True)], sizes, is_linear=True
    )


def _norm(function: Callable[..., Any], axis: int) -> Case:
    """One pass for the mean and variance, and one for the result. Gain and bias stay in float32."""

    def operands(*sizes: int) -> list[Operand]:
        return [Operand(sizes), *[Operand((sizes[axis],), torch.float32)] * 2]

    def normalise(x: Any, gain: Any, bias: Any) -> Any:
        wide = torch.promote_types(x.dtype, gain.dtype)
        return function(x, gain.to(wide), bias.to(wide))

    return Case(normalise, operands, _IMAGES, rereads=1)


def _convolution(depthwise: bool) -> Case:
    def operands(batch: int, channels: int, height: int, width: int) -> list[Operand]:
        filters = (channels, 1 if depthwise else channels, 3, 3)
        return [Operand((batch, channels, height, width)), Operand(filters, centred=True)]

    return Case(
        lambda x, filters: F.conv2d(x, filters, padding=1, groups=int(x.shape[1]) if depthwise else 1),
        operands,
        _IMAGES | {"batch": 8, "height": 56, "width": 56},
        flops=lambda b, c, h, w: 2 * b * c * h * w * 9 * (1 if depthwise else c),
    )


def _additive_attention(query: Any, keys: Any, bias: Any, weights: Any) -> Any:
    return torch.tanh(query.unsqueeze(2) + keys.unsqueeze(1) + bias).matmul(weights)


def _attention_operands(batch: int, queries: int, keys: int, width: int) -> list[Operand]:
    shapes = (batch, queries, width), (batch, keys, width), (width,), (width,)
    return [Operand(shape, centred=True) for shape in shapes]


def _lstm_cell(from_input: Any, from_state: Any, cell: Any, input_bias: Any, state_bias: Any) -> Any:
    """What follows its two matmuls."""
    take, keep, new, give = (from_input + from_state + input_bias + state_bias).chunk(4, 1)
    cell = keep.sigmoid() * cell + take.sigmoid() * new.tanh()
    return give.sigmoid() * cell.tanh(), cell


def _lstm_operands(batch: int, width: int) -> list[Operand]:
    shapes = (batch, 4 * width), (batch, 4 * width), (batch, width), (4 * width,), (4 * width,)
    return [Operand(shape, centred=True) for shape in shapes]


def _static_cases() -> dict[str, Case]:
    matrix = {"rows": 8192, "columns": 4096}
    pool = functools.partial(Case, operands=_alike(1), sizes=_IMAGES)
    return {
        **{key: case for name in _BINARY + _UNARY for key, case in _chains(name).items()},
        "element_mixed": Case(
            lambda mask, x, y: torch.where(mask, x, y * 2),
            lambda n: [Operand((n,), torch.bool), Operand((n,)), Operand((n,), torch.float32)],
            _VECTOR,
        ),
        "simple_element": Case(lambda x: x + 0.25 + 0.5, _alike(1), _VECTOR, is_linear=True),
        "broadcast_row": _broadcast(2, -1),
        "broadcast_mid": _broadcast(1, -1),
        "broadcast_col": _broadcast(0, -1),
        "broadcast_3args": _broadcast(0, 1, 2),
        "reduce_row": _sum((1, 2), _BOX),
        "reduce_mid": _sum((0, 2), _BOX),
        "reduce_col": _sum((0, 1), _BOX),
        "reduce_full": _sum((0,), {"n": 1 << 25}),
        "reduce2d_inner": _sum((1,), matrix),
        "reduce2d_outer": _sum((0,), matrix),
        "softmax": Case(lambda x: x.softmax(-1), _alike(1), matrix, rereads=2),
        "swish": Case(lambda x: x * x.sigmoid(), _alike(1), _VECTOR),
        "concat": Case(
            lambda a, b: torch.cat([a + 0.25, b + 0.5], 1).relu(), _alike(2), matrix | {"columns": 1024}
        ),
        "batchnorm": _norm(lambda x, gain, bias: F.batch_norm(x, None, None, gain, bias, training=True), 1),
        "instance_norm": _norm(lambda x, gain, bias: F.instance_norm(x, weight=gain, bias=bias), 1),
        "layernorm": dataclasses.replace(
            _norm(lambda x, gain, bias: F.layer_norm(x, gain.shape, gain, bias), -1), sizes=matrix
        ),
        "maxpool": pool(lambda x: F.max_pool2d(x, 3, 2, 1)),
        "avgpool": pool(lambda x: F.avg_pool2d(x, 3, 2, 1), is_linear=True),
        "conv": _convolution(depthwise=False),
        "depthwise_conv": _convolution(depthwise=True),
        "batch_matmul": Case(
            lambda a, b: a @ b,
            lambda b, m, k, n: [Operand((b, m, k)), Operand((b, k, n), centred=True)],
            {"batch": 32, "m": 128, "k": 256, "n": 256},
            flops=lambda b, m, k, n: 2 * b * m * k * n,
        ),
        "attention": Case(
            _additive_attention,
            _attention_operands,
            {"batch": 8, "queries": 32, "keys": 32, "width": 1024},
            temporaries=lambda b, q, k, n: b * q * k * n,
        ),
        "rnn_lstm": Case(_lstm_cell, _lstm_operands, {"batch": 64, "width": 512}),
    }


def _all_cases() -> dict[str, Case]:
    cases = _static_cases()
    matrix = {"rows": 512, "columns": 1024}
    dynamic = {"simple_element": {"n": 1 << 19}, "reduce2d_inner": matrix, "reduce2d_outer": matrix}
    dynamic["rnn_lstm"] = cases["rnn_lstm"].sizes
    return cases | {
        f"dynamic_{name}": dataclasses.replace(cases[name], sizes=sizes, is_dynamic=True)
        for name, sizes in dynamic.items()
    }


CASES = _all_cases()

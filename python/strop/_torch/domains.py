"""The values that PyTorch's kernels refuse, and its decompositions let through."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from strop._errors import UnsupportedError

aten = torch.ops.aten

_library = torch.library.Library("strop", "FRAGMENT")
_library.define("checked(Tensor x, Tensor holds) -> Tensor")
"""`x`, but the call fails unless all of `holds` is true. Only decompositions use it, so it has no kernel."""
torch.library.register_fake("strop::checked", lambda x, _: torch.empty_like(x), lib=_library)


def _probabilities(x: Tensor) -> Any:
    return torch.ops.strop.checked(x, (x >= 0) & (x <= 1))


def _cross_entropy(decompose: Callable[..., Any], x: Tensor, target: Tensor, *rest: Any, **named: Any) -> Any:
    return decompose(_probabilities(x), _probabilities(target), *rest, **named)


def _normal(decompose: Callable[..., Any], mean: Any, std: Tensor, **named: Any) -> Any:
    return decompose(mean, torch.ops.strop.checked(std, std >= 0), **named)


def _unpool(decompose: Callable[..., Any], x: Tensor, indices: Tensor, size: Any, *rest: Any) -> Any:
    """The decomposition would let an index reach into another channel."""
    is_inside = (indices >= 0) & (indices < math.prod(size))
    return decompose(x, torch.where(is_inside, indices, 2**62), size, *rest)


_GUARDS: dict[Any, Callable[..., Any]] = {
    aten.binary_cross_entropy.default: _cross_entropy,
    aten.normal.Tensor_Tensor: _normal,
    aten.normal.float_Tensor: _normal,
    aten.max_unpool2d.default: _unpool,
    aten.max_unpool3d.default: _unpool,
}


def guarded(op: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_GUARDS[op], decomposition) if op in _GUARDS else decomposition

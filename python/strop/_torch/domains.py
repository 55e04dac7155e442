"""The values that PyTorch's kernels refuse, and its decompositions let through."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from strop._errors import InputError, UnsupportedError
from strop._torch.private import pytree
from strop._torch.probes import SHORT_AXIS, example_of, is_on_cpu, probe

aten = torch.ops.aten

_library = torch.library.Library("strop", "FRAGMENT")
_library.define("checked(Tensor x, Tensor holds) -> Tensor")


def _checked_in_pytorch(x: Tensor, holds: Tensor) -> Tensor:
    if not holds.all():
        raise InputError("a value is outside the operator's domain")
    return x.clone()


_library.impl("checked", _checked_in_pytorch, "CompositeExplicitAutograd")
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


def _labels(_: Callable[..., Any], x: Tensor, target: Tensor, reduction: int) -> Any:
    """The decomposition does not check those after the first -1, and that of PyTorch 2.11 counts them."""
    if x.shape != target.shape or x.ndim > 2 or x.shape[-1:] == (0,):
        raise RuntimeError(
            f"multilabel_margin_loss cannot take {list(x.shape)} with labels {list(target.shape)}"
        )
    scores, count = torch.atleast_2d(x), x.shape[-1] if x.ndim else 1
    labels = torch.atleast_2d(torch.ops.strop.checked(target, (target >= -1) & (target < count)))
    counts = (labels == -1).cumsum(-1) == 0
    is_label = (torch.where(counts, labels, -1)[..., None] == torch.arange(count, device=x.device)).any(1)
    margins = 1 - scores.gather(-1, torch.where(counts, labels, 0))[..., None] + scores[:, None]
    losses = torch.where(counts[..., None] & ~is_label[:, None], margins.relu(), 0).sum((1, 2)) / count
    loss = (losses.reshape(x.shape[:-1]), losses.mean(), losses.sum())[reduction]
    return loss, is_label.to(x.dtype).reshape(x.shape)


def _quantile(decompose: Callable[..., Any], x: Tensor, q: Tensor, *rest: Any, **named: Any) -> Any:
    holds = (q >= 0) & (q <= 1)  # and not `q` itself is checked, since that may need a gradient
    return decompose(x, torch.where(torch.ops.strop.checked(holds, holds), q, 0), *rest, **named)


_GUARDS: dict[Any, Callable[..., Any]] = {
    aten.binary_cross_entropy.default: _cross_entropy,
    aten.normal.Tensor_Tensor: _normal,
    aten.normal.float_Tensor: _normal,
    aten.max_unpool2d.default: _unpool,
    aten.max_unpool3d.default: _unpool,
    aten.multilabel_margin_loss_forward.default: _labels,
    aten.quantile.default: _quantile,
    aten.nanquantile.default: _quantile,
}


def guarded(op: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_GUARDS[op], decomposition) if op in _GUARDS else decomposition


_STORE_A_NUMBER = {
    *("full", "full_like", "new_full", "fill", "scalar_tensor", "masked_fill", "index_fill", "scatter"),
    *("constant_pad_nd", "threshold", "hardtanh", "leaky_relu"),
}
"""As pointwise operators may, these refuse a number that their type cannot hold."""
_HAVE_CONDITIONS = {
    *("uniform", "randint", "randint_like", "native_dropout", "smooth_l1_loss", "index_add", "index_copy"),
    *("_softmax", "_log_softmax", "native_layer_norm"),
}
"""These have conditions on their arguments or types that tracing does not check."""


def _may_overflow(number: Any, dtype: torch.dtype) -> bool:
    if not isinstance(number, int | float) or dtype == torch.bool or dtype.is_complex:
        return False
    if dtype.is_floating_point:
        return math.isfinite(number) and abs(number) > torch.finfo(dtype).max
    return not torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max


def require_accepted(op: Any, arguments: Mapping[str, Any], result: Any) -> None:
    """Leaves an operator to PyTorch, and so to its error, if it refuses these arguments whatever the data."""
    name = op.overloadpacket.__name__ if op.namespace == "aten" else None
    if name not in _HAVE_CONDITIONS:
        may_store = name in _STORE_A_NUMBER or (name is not None and torch.Tag.pointwise in op.tags)
        if not (
            may_store
            and isinstance(result, Tensor)
            and any(_may_overflow(x, result.dtype) for x in arguments.values())
        ):
            return
    if not all(is_on_cpu(x) for x in pytree.tree_leaves((dict(arguments), result)) if isinstance(x, Tensor)):
        return
    examples = pytree.tree_map(example_of, dict(arguments))
    for sizes in examples.keys() & {"size", "normalized_shape"}:
        examples[sizes] = [min(size, SHORT_AXIS) for size in examples[sizes]]
    if "pad" in examples:
        examples["pad"] = [1] * len(examples["pad"])
    leaves, structure = pytree.tree_flatten(((), examples))
    if isinstance(error := probe(op, structure, leaves, shorten=True), Exception):
        raise UnsupportedError(f"PyTorch refuses its arguments ({str(error).strip().splitlines()[0]})")

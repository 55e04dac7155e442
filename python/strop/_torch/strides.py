"""Gives traced results the strides that eager's have.

Tracing works them out from decompositions, which order the axes of `roll`, `logsigmoid` and others unlike the
real kernels. Strides decide whether `view` works and whether `reshape` copies, so they are part of a
program's meaning. Where an operand is not contiguous, the real kernel is therefore asked.
"""

import contextvars
import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from strop._torch import private
from strop._torch.expansion import arguments_by_name
from strop._torch.private import FakeTensor, pytree
from strop._torch.probes import Layout, example_of, is_on_cpu, probe

_MOST_ELEMENTS = 1 << 22
"""In an operand or result of the real kernel. Beyond it, the kernel gets shortened axes."""
_NOT_ASKED = re.compile(
    r"attention|transformer|rnn|_foreach_|aten\.(_?conv|_?linalg|nonzero\.|(add|b|baddb)?mm\.)"
)
"""These are traced correctly, and are costly or would find nothing in made-up tensors."""
_ALIKE_ON_CUDA = re.compile(r"aten\.(_?upsample|normal\.|heaviside\.|ldexp\.)")
"""Made-up tensors could crash a GPU, so the processor's kernel answers for these, and for pointwise ones."""

_is_nested = contextvars.ContextVar("is_nested", default=False)


@functools.cache
def _may_differ(op: Any) -> bool:
    return (
        getattr(op, "namespace", None) == "aten"
        and ("backward" not in str(op) or torch.Tag.pointwise in op.tags)  # the others trust their indices
        and not _NOT_ASKED.search(str(op))
        and not any(result.alias_info for result in private.schema_of(op).returns)
    )


@functools.lru_cache(maxsize=4096)
def _eager_layouts(op: Any, structure: Any, leaves: tuple[Any, ...], _types: Any, shorten: bool) -> list[Any]:
    """One for each tensor among the results, or none at all if the kernel refuses the made-up tensors."""
    results = probe(op, structure, leaves, shorten)
    if isinstance(results, Exception):
        return []  # such as for a window that is larger than a shortened axis; tracing's answer stands
    return [Layout.of(x) if is_on_cpu(x) else None for x in pytree.tree_leaves(results)]


def _laid_out(traced: Any, eager: Layout | None) -> Any:
    if eager is None or not isinstance(traced, FakeTensor):
        return traced
    own = Layout.of(traced)
    if own.long_axes == eager.long_axes or sorted(own.long_axes) != sorted(eager.long_axes) or 0 in own.shape:
        return traced
    with traced.fake_mode:
        return torch.empty_permuted(traced.shape, eager.order, dtype=traced.dtype, device=traced.device)


def _can_ask(op: Any, x: Any) -> bool:
    is_on_cuda = isinstance(x, torch.Tensor) and x.is_cuda and x.layout == torch.strided and not x.is_nested
    return is_on_cpu(x) or (
        is_on_cuda and bool(torch.Tag.pointwise in op.tags or _ALIKE_ON_CUDA.match(str(op)))
    )


def _has_unusual_operand(op: Any, arguments: Iterable[Any]) -> bool:
    return any(
        _has_unusual_operand(op, x)
        if isinstance(x, list | tuple)
        else _can_ask(op, x) and not Layout.of(x).is_contiguous
        for x in arguments
    )


def _with_slices_outermost(axis: int | None, values: Any, *rest: Any) -> Any:
    """As `unique` gives them."""
    if axis is None or values.ndim < 2 or not isinstance(values, FakeTensor):
        return values, *rest
    order = sorted(range(values.ndim), key=lambda each: each != axis % values.ndim)
    with values.fake_mode:
        return torch.empty_permuted(values.shape, order, dtype=values.dtype, device=values.device), *rest


def _corrected(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
    if str(op).startswith(("aten.unique_dim", "aten.unique_consecutive")):
        return _with_slices_outermost(arguments_by_name(op, args, dict(kwargs))["dim"], *result)
    if not _has_unusual_operand(op, (*args, *kwargs.values())):
        return result
    leaves, structure = pytree.tree_flatten((tuple(args), dict(kwargs)))
    results, nesting = pytree.tree_flatten(result)
    tensors = [x for x in (*leaves, *results) if isinstance(x, torch.Tensor)]
    if not all(_can_ask(op, x) for x in tensors):
        return result
    examples = tuple(map(example_of, leaves))
    if any(isinstance(x, Layout) and 0 in x.shape for x in examples):
        return result
    layouts = list(map(Layout.of, tensors))
    shorten = any(max(x.span, math.prod(x.shape)) > _MOST_ELEMENTS for x in layouts)
    if shorten and math.prod(x for x in examples if isinstance(x, int) and x > 0) > _MOST_ELEMENTS:
        return result  # it may be told the size of its result
    shorten |= torch.Tag.pointwise in op.tags
    eager = _eager_layouts(op, structure, examples, tuple(map(type, examples)), shorten)
    if len(eager) != len(results):
        return result
    return pytree.tree_unflatten(list(map(_laid_out, results, eager)), nesting)


def _like(target: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """A write keeps its target's strides, but `masked_fill` in the place of `masked_fill_` has its own."""
    if any(x.layout != torch.strided or x.is_nested for x in (target, value)):
        return value
    wanted, own = Layout.of(target), Layout.of(value)
    if (
        wanted.shape != own.shape
        or wanted.long_axes == own.long_axes
        or wanted.span != math.prod(wanted.shape)
    ):
        return value
    memory = torch.empty_permuted(value.shape, wanted.order, dtype=value.dtype, device=value.device)
    return torch.ops.aten.copy.default(memory, value)  # type: ignore[no-any-return]


def follow_eager(is_wanted: Callable[[], bool]) -> None:
    """From now on, in every trace for which `is_wanted` holds."""

    def dispatch(original: Callable[[], Any], op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if _is_nested.get() or not _may_differ(op) or not is_wanted():
            return original()
        token = _is_nested.set(True)  # within a decomposition, strides need only suit the decomposition
        try:
            return _corrected(op, args, kwargs, original())
        finally:
            _is_nested.reset(token)

    private.wrap_fake_dispatch(dispatch)
    private.after_traced_writes(lambda target, value: _like(target, value) if is_wanted() else value)

"""Gives traced results the strides that eager's have.

Tracing works them out from decompositions, which order the axes of `roll`, `logsigmoid` and others unlike the
real kernels. Strides decide whether `view` works and whether `reshape` copies, so they are part of a program's
meaning. Where an operand is not contiguous, the real kernel is therefore asked, on made-up tensors.
"""

import contextvars
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from strop._torch import private
from strop._torch.private import FakeTensor, pytree
from strop._torch.sizes import hint_of

_MOST_ELEMENTS = 1 << 22
"""In an operand or result of the real kernel. Beyond it, the kernel gets shortened axes."""
_SHORT_AXIS = 4
_NOT_ASKED = ("backward", "attention", "_foreach_", "transformer", "rnn", "aten.mm.", "aten.addmm.", "aten.bmm.")
"""Gradients have no strides that a program relies on, and the rest are costly and traced correctly."""

_is_nested = contextvars.ContextVar("is_nested", default=False)


@dataclasses.dataclass(frozen=True)
class _Layout:
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(tensor: torch.Tensor) -> "_Layout":
        return _Layout(tensor.dtype, tuple(map(hint_of, tensor.shape)), tuple(map(hint_of, tensor.stride())))

    @property
    def order(self) -> list[int]:
        """All axes, outermost first. One of size 1 lies within a longer one of the same stride."""
        return sorted(range(len(self.shape)), key=lambda axis: (-self.strides[axis], self.shape[axis] == 1))

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis in self.order if self.shape[axis] != 1]

    @property
    def is_contiguous(self) -> bool:
        return all(self.strides[axis] == math.prod(self.shape[axis + 1 :]) for axis in self.long_axes)

    def filled(self, value: int, shorten: bool) -> torch.Tensor:
        shape = [min(size, _SHORT_AXIS) for size in self.shape] if shorten else self.shape
        if shorten:
            stored = [size if stride else 1 for size, stride in zip(shape, self.strides, strict=True)]
            dense = torch.empty_permuted(stored, self.order, dtype=self.dtype, device="cpu")
            return dense.fill_(value).expand(shape)
        return torch.full((self.span,), value, dtype=self.dtype, device="cpu").as_strided(shape, self.strides)

    @property
    def span(self) -> int:
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))


def full_order(tensor: torch.Tensor) -> list[int]:
    """An order of all axes. A dense tensor that is allocated in it gets this one's strides where that can be."""
    return _Layout.of(tensor).order


@functools.cache
def _may_differ(op: Any) -> bool:
    return (
        getattr(op, "namespace", None) == "aten"
        and not any(part in str(op) for part in _NOT_ASKED)
        and not any(result.alias_info for result in private.schema_of(op).returns)
    )


@functools.lru_cache(maxsize=4096)
def _eager_layouts(op: Any, structure: Any, leaves: tuple[Any, ...], _types: Any, shorten: bool) -> list[Any]:
    """One for each tensor among the results, or none at all if the kernel refuses the made-up tensors."""
    value = int(torch.Tag.pointwise in op.tags)  # 1 is a valid divisor, and 0 a valid index
    with private.on_real_tensors(), torch.random.fork_rng(devices=[]):
        real = [leaf.filled(value, shorten) if isinstance(leaf, _Layout) else leaf for leaf in leaves]
        args, kwargs = pytree.tree_unflatten(real, structure)
        try:
            results = pytree.tree_leaves(op(*args, **kwargs))
        except (RuntimeError, IndexError, ValueError):
            return []  # such as a window that is larger than a shortened axis; tracing's answer stands
    return [_Layout.of(x) if _is_strided(x) else None for x in results]


def _is_strided(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cpu and value.layout == torch.strided and not value.is_nested


def _example_of(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return _Layout.of(leaf)
    if isinstance(leaf, torch.SymInt):
        return hint_of(leaf)
    if isinstance(leaf, torch.SymFloat | torch.SymBool):
        return leaf.node.pytype(leaf.node.hint or 0)
    return None if isinstance(leaf, torch.Generator) else leaf


def _laid_out(traced: Any, eager: _Layout | None) -> Any:
    if eager is None or not isinstance(traced, FakeTensor):
        return traced
    own = _Layout.of(traced)
    if own.long_axes == eager.long_axes or sorted(own.long_axes) != sorted(eager.long_axes) or 0 in own.shape:
        return traced
    with traced.fake_mode:
        return torch.empty_permuted(traced.shape, eager.order, dtype=traced.dtype, device="cpu")


def _corrected(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
    leaves, structure = pytree.tree_flatten((tuple(args), dict(kwargs)))
    results, nesting = pytree.tree_flatten(result)
    tensors = [x for x in (*leaves, *results) if isinstance(x, torch.Tensor)]
    if not all(map(_is_strided, tensors)):
        return result
    examples = tuple(map(_example_of, leaves))
    operands = [x for x in examples if isinstance(x, _Layout)]
    if all(x.is_contiguous for x in operands) or any(0 in x.shape for x in operands):
        return result
    layouts = list(map(_Layout.of, tensors))
    shorten = any(max(x.span, math.prod(x.shape)) > _MOST_ELEMENTS for x in layouts)
    if shorten and any(isinstance(x, int) and x > _MOST_ELEMENTS for x in examples):
        return result  # it is told the size of its result
    shorten |= torch.Tag.pointwise in op.tags
    eager = _eager_layouts(op, structure, examples, tuple(map(type, examples)), shorten)
    if len(eager) != len(results):
        return result
    return pytree.tree_unflatten(list(map(_laid_out, results, eager)), nesting)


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

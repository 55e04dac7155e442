"""The views among a graph's results that are compiled, although Python takes all others.

That is safe where nothing else can see the view's base. It pays where the compiler gains by seeing the view.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from strop._torch.nodes import is_bookkeeping, is_item, is_source, is_view
from strop._torch.sizes import Formula, expression_of, hint_of

aten = torch.ops.aten

_LEAST_SHRINKING = 4


def _has_one_reader(node: Node) -> bool:
    return not is_source(node) and sum(not is_bookkeeping(user) for user in node.users) == 1


def _elements(node: Node) -> int:
    return math.prod(map(hint_of, node.meta["val"].shape))


def restores_batch_axes(node: Node) -> bool:
    """Whether it gives a batched matmul its batch axes back. Attention fuses along those."""
    base: Any = node.args[0]
    return node.target is aten.view.default and base.target is aten.bmm.default and _has_one_reader(base)


def is_small_slice(node: Node) -> bool:
    """Whether it is a result such as `logits[:, -1]`, which spares computing the rest of its base."""
    if node.target not in (aten.select.int, aten.slice.Tensor) or [n.op for n in node.users] != ["output"]:
        return False
    base: Any = node.args[0]
    while _has_one_reader(base) and is_view(base) and not is_item(base):
        base = base.args[0]
    if not _has_one_reader(base) or is_view(base) or 0 in map(hint_of, node.meta["val"].stride()):
        return False
    return 0 < _LEAST_SHRINKING * _elements(node) <= _elements(base)


def with_traced_strides(
    node: Node,
) -> tuple[Callable[[torch.Tensor, Sequence[int]], torch.Tensor], list[Any]]:
    """A function that gives such a slice eager's strides, and the symbols whose values it needs for that."""
    strides = [sympy.sympify(expression_of(stride)) for stride in node.meta["val"].stride()]
    symbols = sorted(set().union(*(stride.free_symbols for stride in strides)), key=str)

    return spreading(Formula.of(strides, symbols)), symbols


def spreading(strides: Formula) -> Callable[[torch.Tensor, Sequence[int]], torch.Tensor]:
    def strop_strides(dense: torch.Tensor, values: Sequence[int]) -> torch.Tensor:
        return torch.empty_strided(
            dense.shape, strides(*values), dtype=dense.dtype, device=dense.device
        ).copy_(dense)

    vars(strop_strides)["strides"] = strides
    return strop_strides

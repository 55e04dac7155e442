"""Inputs with gaps or overlaps in memory, as slices and expanded tensors have, read where they lie.

A program takes only dense tensors. So Python views all the memory that such an input spans as one vector, and
the program views that as the input again.
"""

import re
from collections.abc import Collection

import torch
from torch.fx import Graph, Node

from strop._torch.describe import is_dense
from strop._torch.nodes import is_tensor, is_view
from strop._torch.storage import is_encoded

_FEWEST_ELEMENTS = 4096
"""A smaller one is copied as quickly as it is viewed."""
_GAINS_FROM_A_COPY = re.compile(r"convolution|mm\b|linear|attention|upsample|pool|as_strided")
"""These read an element many times, in a layout that follows from their operand's axes."""


def _gains_from_a_copy(node: Node) -> bool:
    return any(
        _GAINS_FROM_A_COPY.search(str(user.target)) or (is_view(user) and _gains_from_a_copy(user))
        for user in node.users
    )


def read_in_place(graph: Graph, kept: Collection[Node]) -> None:
    """Rewrites the graph's uses of such inputs, but for those that are `kept` as they are."""
    inputs = graph.find_nodes(op="placeholder")
    for node in (node for node in inputs if is_tensor(node) and node not in kept):
        x = node.meta["val"]
        sizes, strides = list(x.shape), list(x.stride())
        if not all(isinstance(number, int) for number in sizes + strides) or x.numel() < _FEWEST_ELEMENTS:
            continue
        if is_dense(x) or is_encoded(x) or x.is_neg() or _gains_from_a_copy(node):
            continue
        span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        users = [user for user in node.users if user.op != "output"]
        with graph.inserting_before(inputs[-1].next):
            vector = graph.call_function(torch.ops.aten.as_strided.default, (node, [span], [1]))
            again = graph.call_function(torch.ops.aten.as_strided.default, (vector, sizes, strides))
        with x.fake_mode:
            vector.meta["val"], again.meta["val"] = x.as_strided([span], [1]), x
        for user in users:
            user.replace_input_with(node, again)

"""Where to cut a backward graph, so that saved tensors are freed while gradients are allocated.

A region holds all its inputs and outputs at once. In one piece, a backward pass would need the memory of all
activations and of all gradients, where eager needs about the larger of the two.
"""

import itertools
import math

from torch.fx import Graph, Node

from strop._torch.nodes import is_tensor
from strop._torch.sizes import hint_of

_MOST_PIECES = 8
_LEAST_BYTES = 32 << 20
"""The least that a piece's gradients take. A cut costs some fusion, and is not worth it for less."""


def _bytes_of(node: Node) -> float:
    if not is_tensor(node):
        # No cut may part an operator with several results from the nodes that pick them.
        return math.inf if isinstance(node.meta.get("val"), tuple | list) else 0
    return hint_of(node.meta["val"].numel()) * int(node.meta["val"].element_size())


def _crossing_bytes(nodes: list[Node]) -> list[float]:
    """For each node, the size of what earlier nodes compute for it or for later ones."""
    places = {node: place for place, node in enumerate(nodes)}
    alive: dict[Node, int] = {}
    crossing = []
    for place, node in enumerate(nodes):
        alive = {each: last for each, last in alive.items() if last >= place}
        crossing.append(sum(map(_bytes_of, alive)))
        alive[node] = max((places.get(user, 0) for user in node.users), default=0)
    return crossing


def cuts_that_free_memory(graph: Graph) -> set[Node]:
    """The nodes that start a new piece. Each is where the least crosses, among those that would do."""
    nodes = [node for node in graph.nodes if node.op == "call_function"]
    results = set(graph.output_node().all_input_nodes)
    sizes = (_bytes_of(node) if node in results else 0 for node in nodes)
    *before, total = itertools.accumulate(sizes, initial=0.0)
    share = max(total / _MOST_PIECES, _LEAST_BYTES)
    crossing = _crossing_bytes(nodes) if total > share else []
    cuts, done = set(), 0.0
    while later := [
        i for i, size in enumerate(crossing) if done + share <= before[i] < total and size < math.inf
    ]:
        near = [i for i in later if before[i] <= before[later[0]] + share / 2]
        place = min(near, key=crossing.__getitem__)
        cuts.add(nodes[place])
        done = before[place]
    return cuts

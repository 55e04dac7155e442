"""Telling whoever is looking which graphs and programs run."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    from strop._torch.partition import Partition
    from strop._torch.tensor_program import TensorProgram

Seen = TypeVar("Seen")


class Call(NamedTuple):
    program: "TensorProgram"
    tensors: list[Any]
    values: list[Any]
    """Those of its subgraph's symbols."""


graph_observers: "list[list[Partition | str]]" = []
"""Each of these lists gets every graph that runs, or the reason why it runs in PyTorch as a whole."""
call_observers: list[list[Call]] = []
"""Each of these lists gets every call of a program."""


def observe(graph: "Partition | str") -> None:
    for seen in graph_observers:
        seen.append(graph)


@contextlib.contextmanager
def observing(observers: list[list[Seen]]) -> Iterator[list[Seen]]:
    """Gives a list that is one of `observers` for the time."""
    seen: list[Seen] = []
    observers.append(seen)
    try:
        yield seen
    finally:
        observers[:] = [other for other in observers if other is not seen]

"""Telling whoever is looking which programs run. `partition` does the same for graphs."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from strop._torch.tensor_program import TensorProgram

Seen = TypeVar("Seen")


class Call(NamedTuple):
    program: TensorProgram
    tensors: list[Any]
    values: list[Any]
    """Those of its subgraph's symbols."""


call_observers: list[list[Call]] = []
"""Each of these lists gets every call of a program."""


@contextlib.contextmanager
def observing(observers: list[list[Seen]]) -> Iterator[list[Seen]]:
    """Gives a list that is one of `observers` for the time."""
    seen: list[Seen] = []
    observers.append(seen)
    try:
        yield seen
    finally:
        observers[:] = [other for other in observers if other is not seen]

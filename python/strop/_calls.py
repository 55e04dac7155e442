"""Passing a call to a flow, whose inputs and outputs are each a tensor, a list of them, or None."""

from collections.abc import Callable, Sequence
from typing import Any

from strop import _core
from strop._tensors import Port, has_torch_threads, new_output, view_of

Allocate = Callable[[int, str, list[int]], Any]
"""Given an output's number, type and shape, an array to write it to, or None for a new one."""


def views_of(inputs: Sequence[Any], ports: Sequence[tuple[Port, bool]], copies: list[Any]) -> list[Any]:
    """`ports` also say whether each is a sequence."""
    views: list[Any] = []
    for value, (port, is_sequence) in zip(inputs, ports, strict=True):
        if value is None:
            views.append(None)
        elif is_sequence and isinstance(value, list | tuple):
            views.append([(*view_of(element, port, copies), port.dtype) for element in value])
        else:
            views.append((*view_of(value, port, copies), port.dtype))
    return views


class Outputs:
    """Those of one call."""

    def __init__(self, count: int, as_torch: bool, given: Allocate | None = None) -> None:
        self._values: list[Any] = [None] * count
        self._as_torch = as_torch
        self._given = given
        self.openmp = as_torch and has_torch_threads()

    def allocate(self, number: int, in_sequence: bool, dtype: str, shape: list[int]) -> int:
        tensor = self._given(number, dtype, shape) if self._given and not in_sequence else None
        if tensor is None:
            tensor, address = new_output(shape, Port("", dtype, None), self._as_torch)
        else:
            address = _core.address_of(tensor)
        if in_sequence and self._values[number] is None:
            self._values[number] = []
        if in_sequence:
            self._values[number].append(tensor)
        else:
            self._values[number] = tensor
        return address

    def values(self, sequences: Sequence[int]) -> list[Any]:
        for number in sequences:
            self._values[number] = self._values[number] or []
        return self._values

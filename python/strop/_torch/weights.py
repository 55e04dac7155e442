"""Noticing that weights have changed, without reading them.

A pointer and a version counter miss `p.data += delta`. PyTorch's copy-on-write mark does not: any write
through PyTorch clears it. Several programs may watch one storage, so whoever finds the mark cleared gives the
storage a new generation before setting it again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from strop._locks import new_lock
from strop._torch.private import address_of, is_copy_on_write, make_copy_on_write, swap_memory


class _Generations:
    latest = 0
    lock = new_lock()


def _mark(tensor: torch.Tensor, storage: Any) -> None:
    if storage.is_shared():
        return  # another process may write to it, so it counts as changed on every call
    try:
        make_copy_on_write(tensor)
    except RuntimeError:
        # Memory that PyTorch only borrows, from safetensors or NumPy, takes no mark until it is moved.
        # The old memory is kept, since a NumPy view may still point to it.
        storage.strop_borrowed = storage.clone()
        swap_memory(storage, storage.strop_borrowed)
        make_copy_on_write(tensor)


def _generation(tensor: torch.Tensor) -> int:
    storage: Any = tensor.untyped_storage()
    if not is_copy_on_write(tensor) or not hasattr(storage, "strop_generation"):
        storage.strop_generation = _Generations.latest = _Generations.latest + 1
        _mark(tensor, storage)
    return int(storage.strop_generation)


class Watch:
    """Watches one program's weights, whose sizes and strides stay the same."""

    def __init__(self) -> None:
        self._latest = -1
        self._generations: list[int] = []
        self._addresses: list[int] = []

    def on_change(
        self, weights: Sequence[torch.Tensor], action: Callable[[Sequence[torch.Tensor]], None]
    ) -> None:
        """Calls `action` if any element may differ from the last time."""
        in_place = list(map(address_of, weights)) == self._addresses
        if in_place and all(map(is_copy_on_write, weights)) and self._latest == _Generations.latest:
            return
        with _Generations.lock:
            generations, latest = list(map(_generation, weights)), _Generations.latest
        if not in_place or generations != self._generations:
            self._addresses = []  # in case the action fails
            action(weights)
        self._generations, self._addresses, self._latest = generations, list(map(address_of, weights)), latest

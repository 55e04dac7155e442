"""Noticing that weights have changed, if possible without reading them.

A pointer and a version counter miss `p.data += delta`. PyTorch's copy-on-write mark does not: any write
through PyTorch clears it, and so does handing out a pointer, as to NumPy. Several programs may watch one
storage, so whoever finds the mark cleared gives the storage a new generation before setting it again.

The mark says nothing of a pointer that is out already, or of memory that belongs to someone else. Such a
storage gets none, and its weights are hashed on each call, or on a GPU packed again, which is quicker. Nor
does the mark see a CUDA graph write, so after any replay a GPU's weights are packed again.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from strop import _core
from strop._locks import new_lock
from strop._torch import cuda, private
from strop._torch.aliases import TensorScan, has_one_owner
from strop._torch.private import address_of, is_copy_on_write
from strop._torch.probes import Layout

_BYTES_PER_SCAN = 1 << 30
"""Hashing this much takes about as long as a scan of a process that has imported transformers."""
_BYTES_PER_HASH = 1 << 16
"""The same for the fixed cost of hashing one weight."""


class _Generations:
    latest = 0
    replays = 0
    lock = new_lock()


def _forget_if_written(tensor: torch.Tensor) -> None:
    """A lazy clone sets the mark too, and would hide a write before it."""
    if not is_copy_on_write(tensor):
        vars(tensor.untyped_storage()).pop("strop_generation", None)
        _Generations.latest += 1


def _count_replay() -> None:
    _Generations.replays += 1


private.before_lazy_clones(_forget_if_written)
private.after_graph_replays(_count_replay)


def _generation(weight: torch.Tensor) -> int | None:
    """None unless it has a mark that was set here."""
    return getattr(weight.untyped_storage(), "strop_generation", None) if is_copy_on_write(weight) else None


def _try_to_mark(
    weight: torch.Tensor, scan: Callable[[], TensorScan] | None, constants: Collection[int]
) -> None:
    storage: Any = weight.untyped_storage()
    if weight.is_cpu and storage.is_shared():
        return  # another process may write to it
    if scan is None and (hasattr(storage, "strop_is_borrowed") or not has_one_owner(weight)):
        return
    if scan is not None and not has_one_owner(weight) and scan().is_exported(weight, constants):
        return
    if not private.make_copy_on_write(weight):
        storage.strop_is_borrowed = True
        if scan is None or not scan().may_move(weight):
            return
        private.move_to_own_memory(weight)
        if not private.make_copy_on_write(weight):
            return
        storage = weight.untyped_storage()
        vars(storage).pop("strop_is_borrowed", None)
    storage.strop_generation = _Generations.latest = _Generations.latest + 1


def addresses_of(weights: Sequence[torch.Tensor]) -> tuple[int, ...]:
    return tuple(map(address_of, weights))


def _digest(weight: torch.Tensor) -> tuple[int, int]:
    if not weight.is_contiguous():
        weight = weight.detach().permute(Layout.of(weight).order).contiguous()
    return _core.digest_of_memory(address_of(weight), weight.nbytes)


def mark_if_private(weights: Sequence[torch.Tensor], constants: Collection[int] = ()) -> list[bool]:
    """Whether each can be watched by its mark. The `constants` are the ids of those that a graph holds."""
    scan = functools.cache(TensorScan)
    with _Generations.lock:
        for weight in weights:
            if _generation(weight) is None:
                _try_to_mark(weight, scan, constants)
        return [_generation(weight) is not None for weight in weights]


def snapshots_of(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copies. Where only PyTorch can write to a tensor, its copy takes no memory until it does."""
    with torch.inference_mode(False):
        return [
            private.lazy_clone(x.detach()) if is_private and not x.is_inference() else x.detach().clone()
            for x, is_private in zip(tensors, mark_if_private(tensors), strict=True)
        ]


class WeightWatcher:
    """Watches one program's weights, whose sizes and strides stay the same."""

    def __init__(self, constants: Collection[int] = ()) -> None:
        self._constants = constants
        self._latest = -1
        self._replays = _Generations.replays
        self._states: list[Any] = []
        """For each weight its storage's generation, or else its digest, or on a GPU what equals nothing."""
        self._addresses: tuple[int, ...] = ()
        self._hashed_bytes, self._next_scan = 0, _BYTES_PER_SCAN

    def _state_of(self, weight: torch.Tensor) -> Any:
        if (generation := _generation(weight)) is not None:
            return generation
        with _Generations.lock:
            if _generation(weight) is None:
                _try_to_mark(weight, None, ())
        if (generation := _generation(weight)) is not None:
            return generation
        self._hashed_bytes += weight.nbytes + _BYTES_PER_HASH
        return object() if cuda.device_of(weight) else _digest(weight)

    def start(self, weights: Sequence[torch.Tensor]) -> None:
        """Comes before the weights are first read, so that no later change is missed."""
        mark_if_private(weights, self._constants)
        self.on_change(weights, addresses_of(weights), lambda _: None)

    def on_change(
        self,
        weights: Sequence[torch.Tensor],
        addresses: tuple[int, ...],
        action: Callable[[Sequence[torch.Tensor]], None],
    ) -> None:
        """Calls `action` if any element may differ from the last time. `addresses` are those of the
        weights."""
        if self._replays != _Generations.replays:
            self._replays = _Generations.replays
            if any(map(cuda.device_of, weights)):
                self._addresses = ()
        if (
            addresses == self._addresses
            and self._latest == _Generations.latest
            and all(map(is_copy_on_write, weights))
        ):
            return
        # A scan may end the hashing. It is done once that has cost as much, and then ever more rarely.
        if self._hashed_bytes >= self._next_scan:
            self._next_scan *= 2
            mark_if_private(weights, self._constants)
        latest, states = _Generations.latest, list(map(self._state_of, weights))
        if addresses_of(weights) != self._addresses or states != self._states:
            self._addresses = ()  # in case the action fails
            action(weights)
        self._states, self._addresses = states, addresses_of(weights)
        if all(isinstance(state, int) for state in states):
            self._latest, self._hashed_bytes, self._next_scan = latest, 0, _BYTES_PER_SCAN
        else:
            self._latest = -1

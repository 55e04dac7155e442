"""Who else can write to a tensor's memory.

NumPy's arrays and DLPack's capsules keep a bare pointer, and their writes pass PyTorch by. But each also
holds a reference to a tensor. So memory is private if every reference to it can be put down to something
else: a tensor that Python holds, a view, a TorchScript module or autograd's accumulator.
"""

import collections
import functools
import gc
import mmap
from collections.abc import Collection
from typing import Any

import torch

from strop import _core
from strop._torch import private


def has_one_owner(tensor: torch.Tensor) -> bool:
    """Whether Python alone refers to the tensor, and that alone to its storage. This is quick to tell."""
    return private.references_to(tensor) == 1 and private.references_to_storage(tensor) == 1


def _addresses(tensor: torch.Tensor) -> range:
    start = private.address_of(tensor) - int(tensor.storage_offset()) * tensor.element_size()
    return range(start, start + tensor.untyped_storage().nbytes())


def _overlap(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


class TensorScan:
    """The tensors of the process at one moment. Finding them costs about as much as a garbage collection."""

    def __init__(self) -> None:
        self._tensors: dict[int | None, list[torch.Tensor]] = collections.defaultdict(list)
        """By storage."""
        self._unowned: set[int] = set()
        """The ids of those to which no object refers that the collector knows. It knows no NumPy array."""
        self._maps: list[mmap.mmap] = []
        scripts: list[Any] = []
        with private.without_torch_functions():
            for found, is_owned in _core.instances_of(
                [torch.Tensor, mmap.mmap, private.RecursiveScriptModule]
            ):
                if isinstance(found, torch.Tensor):
                    self._tensors[private.storage_address(found)].append(found)
                    if not is_owned:
                        self._unowned.add(id(found))
                else:
                    (self._maps if isinstance(found, mmap.mmap) else scripts).append(found)
        self._in_scripts = collections.Counter(map(id, private.tensors_in_slots(scripts)))

    def is_exported(self, weight: torch.Tensor, constants: Collection[int]) -> bool:
        """Whether NumPy or DLPack may hold its storage. Graphs hold the `constants`, which are ids."""
        if has_one_owner(weight):
            return False
        tensors = {id(x): x for x in (weight, *self._tensors[private.storage_address(weight)])}
        bases = [base for x in tensors.values() if (base := private.base_of(x)) is not None]
        tensors |= {id(base): base for base in bases}
        views = collections.Counter(map(id, bases))
        if private.references_to_storage(weight) != len(tensors):
            return True
        was_given_to_numpy = not weight.untyped_storage().resizable()
        for key, tensor in tensors.items():
            if key in constants:
                continue
            if private.references_besides_autograd(tensor) != 1 + views[key] + self._in_scripts[key]:
                return True
            is_held_by_pytorch = views[key] + self._in_scripts[key] > 0
            if (
                was_given_to_numpy
                and key in self._unowned
                and tensor is not weight
                and not is_held_by_pytorch
            ):
                return True
        return False

    def may_move(self, weight: torch.Tensor) -> bool:
        """Whether its storage lies in a private mapping of a file, as safetensors makes, which no other
        storage or buffer shows."""
        if not weight.is_cpu or gc.get_freeze_count() > 0:  # frozen objects are missing from the scan
            return False
        own, storage = _addresses(weight), private.storage_address(weight)
        return any(
            own.start in mapping and own[-1] in mapping for mapping in self._private_files
        ) and not any(other != storage and _overlap(own, addresses) for other, addresses in self._borrowed)

    @functools.cached_property
    def _private_files(self) -> list[range]:
        with open("/proc/self/maps", "rb") as maps:
            rows = [line.split() for line in maps]
        bounds = (row[0].split(b"-") for row in rows if row[1].endswith(b"p") and row[4] != b"0")
        return [range(int(start, 16), int(end, 16)) for start, end in bounds]

    @functools.cached_property
    def _borrowed(self) -> list[tuple[int | None, range]]:
        """The memory of Python's mappings, and of each storage that may not own it."""
        maps = [(_core.address_of(each), len(each)) for each in self._maps if not each.closed]
        tensors = [
            (storage, x)
            for storage, (x, *_) in filter(lambda item: item[1], self._tensors.items())
            if storage is not None and private.is_plain_cpu_tensor(x) and not x.untyped_storage().resizable()
        ]
        return [
            *((None, range(start, start + size)) for start, size in maps),
            *((storage, _addresses(x)) for storage, x in tensors),
        ]

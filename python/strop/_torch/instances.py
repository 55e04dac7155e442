"""One program for several sets of weights, as Dynamo gives one graph to all instances of a class."""

import weakref
from collections.abc import Collection, Sequence

import torch

from strop._torch import private
from strop._torch.tensor_program import TensorProgram
from strop._torch.weights import WeightWatcher

_MOST_INSTANCES = 1024


class Instance:
    """A program, with what it takes to tell whether its weights still exist, and have changed."""

    def __init__(self, program: TensorProgram, watch: WeightWatcher) -> None:
        self.program, self.watch = program, watch
        self.storages: list[weakref.ref[torch.UntypedStorage]] = []


def _identity_of(weights: Sequence[torch.Tensor]) -> tuple[object, ...]:
    return tuple((private.storage_identity(weight), weight.storage_offset()) for weight in weights)


class Instances:
    """Each keeps its packed weights for as long as the model's own live. One caller uses it at a time."""

    def __init__(self, first: Instance, weights: Sequence[torch.Tensor], constants: Collection[int]) -> None:
        self._constants = constants
        self._by_identity: dict[tuple[object, ...], Instance] = {}
        self._by_addresses: dict[tuple[int, ...], Instance] = {}
        """Quicker to look up, but memory may move."""
        self._spare: Instance | None = None
        """The last one whose weights are gone. New weights take it over."""
        self._template = first.program
        self._add(first, weights)

    def of(self, weights: Sequence[torch.Tensor], addresses: tuple[int, ...]) -> Instance:
        """Its watcher tells whether it has to be prepared."""
        if (instance := self._by_addresses.get(addresses)) is not None:
            return instance
        if (instance := self._by_identity.get(_identity_of(weights))) is None:
            instance, self._spare = self._spare or self._new_instance(weights), None
            self._add(instance, weights)
        self._forget_addresses(instance)
        self._by_addresses[addresses] = instance
        return instance

    def _new_instance(self, weights: Sequence[torch.Tensor]) -> Instance:
        watch = WeightWatcher(self._constants)
        watch.start(weights)
        return Instance(self._template.with_weights(weights), watch)

    def _forget_addresses(self, instance: Instance) -> None:
        self._by_addresses = {
            key: each for key, each in self._by_addresses.copy().items() if each is not instance
        }

    def _add(self, instance: Instance, weights: Sequence[torch.Tensor]) -> None:
        identity, owner = _identity_of(weights), weakref.ref(self)

        def retire(_: object) -> None:
            if (instances := owner()) is not None:
                instances._retire(identity)

        if len(self._by_identity) >= _MOST_INSTANCES:
            self._retire(next(iter(self._by_identity)))
        instance.storages = [weakref.ref(weight.untyped_storage(), retire) for weight in weights]
        self._by_identity[identity] = instance

    def _retire(self, identity: tuple[object, ...]) -> None:
        """The garbage collector may call it at any time, on any thread."""
        if (instance := self._by_identity.pop(identity, None)) is None:
            return
        instance.storages = []
        self._forget_addresses(instance)
        if self._spare is None or self._spare.program is not self._template:
            self._spare = instance

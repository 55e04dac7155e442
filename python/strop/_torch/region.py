"""A subgraph as something to call."""

import dataclasses
import functools
import itertools
import threading
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import Node

from strop import _core
from strop._budget import UntunedGraph
from strop._errors import InputError
from strop._locks import ReadWriteLock
from strop._options import Options
from strop._tensors import has_torch_threads
from strop._torch import cuda, private
from strop._torch.blueprint import Blueprint, looks_up
from strop._torch.describe import is_dense, memory_order
from strop._torch.fallback import OccasionalFallback, report_failure
from strop._torch.instances import Instance, Instances
from strop._torch.observers import Call, call_observers
from strop._torch.subgraph import Subgraph
from strop._torch.tensor_program import TensorProgram
from strop._torch.verify import verify
from strop._torch.weights import WeightWatcher, addresses_of, mark_if_private

_REPLAYED = "random numbers within an autograd.Function, since checkpointing draws them again in PyTorch"


def _is_in_autograd_function() -> bool:
    """Such a function's forward is the one place but inference mode where forward gradients are off."""
    return not private.is_forward_grad_enabled() and not torch.is_inference_mode_enabled()


def usual_threads() -> int:
    """PyTorch counts the host's cores, whatever a container's quota is."""
    return min(torch.get_num_threads(), _core.cores_by_quota() or torch.get_num_threads())


def _regrouped(
    in_place: Sequence[bool], tensors: Sequence[Any], weights: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """The tensors followed by the weights that are read in place, and the other weights."""
    rest = [weight for weight, is_read in zip(weights, in_place, strict=True) if not is_read]
    return [*tensors, *itertools.compress(weights, in_place)], rest


def _run_observed(program: TensorProgram, tensors: list[Any], values: list[Any]) -> list[Any]:
    for seen in call_observers:
        seen.append(Call(program, tensors, values))
    return program.run_in_place(tensors, values)


class _UnfitWeightsError(Exception):
    """New weights do not suit the program, as a scale that is too large to fold does not. Compiling again
    mends that, or else raises the error that the user should see."""


class Region:
    """Compiles on its first call, when it has real weights to prepare and real inputs to tune on.

    If it is `live`, each call uses the weights as they are then, and otherwise those of the first call.
    """

    def __init__(
        self, source: Subgraph | Blueprint, options: Options, live: bool, loose: Collection[Node] = ()
    ) -> None:
        """It is compiled for the layouts that the `loose` inputs have on its first call. A blueprint is one
        that has compiled before, for private weights."""
        self._source, self._loose = source, loose
        self.program: TensorProgram | None = None
        self.failure: str | None = None
        self.is_dry_run = False
        """While it is, PyTorch stands in for a program that does not run on this machine."""
        self._runs_here = options.runs_here
        threads = options.threads or (None if options.connected else usual_threads())
        self._options = dataclasses.replace(options, threads=threads)
        self._in_place: list[bool] | None = None
        """For each weight that a call brings, whether the program takes it as an input. None if none is."""
        self._has_examined_weights = isinstance(source, Blueprint)
        self._constants: set[int] = set()
        """The ids of the weights that the graph itself holds."""
        self._live = live
        self._instances: Instances | None = None
        """None unless it has live weights."""
        self._replay = OccasionalFallback(_REPLAYED, options)
        self._snapshot: list[torch.Tensor] | None = None
        """The weights of the first call, if they are not live and compiling failed."""
        self._lock = ReadWriteLock()

    @property
    def subgraph(self) -> Subgraph:
        assert isinstance(self._source, Subgraph)
        return self._source

    @property
    def lasting_blueprint(self) -> Blueprint | None:
        """Its program's, if that can serve without the subgraph."""
        is_plain = self.program is not None and not self._in_place and not self.program.blueprint.is_random
        return self.program.blueprint if self.program and is_plain else None

    def run(self, tensors: list[Any], values: list[Any], weights: list[Any]) -> list[Any]:
        """From the subgraph's tensors, the values of its symbols and its weights, to its outputs."""
        try:
            return self._run(tensors, values, weights)
        except _UnfitWeightsError:
            self.program = None
        return self.run(tensors, values, weights)

    def _run(self, tensors: list[Any], values: list[Any], weights: list[Any]) -> list[Any]:
        program = self.program or self._first_compile(tensors, values, weights)
        if self._in_place:
            tensors, weights = _regrouped(self._in_place, tensors, weights)
        if program is None or (self.is_dry_run and not self._runs_here):
            return self.subgraph.run_in_pytorch(tensors, values, self._snapshot or weights)
        if program.blueprint.is_random and self._live and _is_in_autograd_function():
            self._replay.report()
            return self.subgraph.run_in_pytorch(tensors, values, weights)
        instances = self._instances
        if instances is None and not (private.is_profiling() or call_observers):
            return program.run_in_place(tensors, values)
        with private.profiler_event("strop"):
            if instances is None:
                return _run_observed(program, tensors, values)
            return self._run_live(instances, tensors, values, weights)

    def _run_live(
        self, instances: Instances, tensors: list[Any], values: list[Any], weights: list[Any]
    ) -> list[Any]:
        """Other threads may be running the same graph, with these weights or with another module's."""
        lock, thread, addresses = self._lock, threading.get_ident(), addresses_of(weights)

        def prepare(changed: Sequence[torch.Tensor]) -> None:
            lock.wait_for_other_readers()
            instance.program.prepare(changed)

        try:
            with lock.mutex:
                try:
                    instance = instances.of(weights, addresses)
                    if cuda.is_capturing(instance.program.device):
                        prepare(weights)  # a replay must use the weights of its time
                    else:
                        instance.watch.on_change(weights, addresses, prepare)
                except InputError as error:
                    raise _UnfitWeightsError from error
                lock.readers.add(thread)
            return _run_observed(instance.program, tensors, values)
        finally:
            lock.readers.discard(thread)

    def _first_compile(
        self, tensors: list[Any], values: list[Any], weights: list[Any]
    ) -> TensorProgram | None:
        if self.failure is None:
            device = next(filter(None, map(cuda.device_of, (*tensors, *weights))), None)
            cuda.require_earlier_call(device)
        with self._lock.mutex:
            if self._live and not self._has_examined_weights:
                self._examine(weights)
                self._has_examined_weights = True
        if self._in_place:
            tensors, weights = _regrouped(self._in_place, tensors, weights)
        return self._compile(tensors, values, weights)

    def _examine(self, weights: list[Any]) -> None:
        """A table that others can write to is read where it lies, since a call needs few of its rows."""
        subgraph = self.subgraph
        self._constants = {
            id(w) for node, w in zip(subgraph.weights, weights, strict=True) if node.op == "get_attr"
        }
        in_place = [
            not is_marked and all(looks_up(user, node) for user in node.users) and is_dense(weight)
            for node, weight, is_marked in zip(
                subgraph.weights, weights, mark_if_private(weights, self._constants), strict=True
            )
        ]
        if any(in_place):
            tensors, rest = _regrouped(in_place, subgraph.tensors, subgraph.weights)
            self._source, self._in_place = (
                dataclasses.replace(subgraph, tensors=tensors, weights=rest),
                in_place,
            )

    def _compile(self, tensors: list[Any], values: list[Any], weights: list[Any]) -> TensorProgram | None:
        with self._lock.mutex:
            if self.program is not None or self.failure is not None:
                return self.program
            pairs = zip(self.subgraph.tensors, tensors, strict=True) if self._loose else ()
            if orders := {node: memory_order(tensor) for node, tensor in pairs if node in self._loose}:
                self._source = dataclasses.replace(self.subgraph, input_orders=orders)
            watch = WeightWatcher(self._constants) if self._live and weights else None
            if watch:
                watch.start(weights)
            try:
                program = TensorProgram(self._source, self._options, weights, self._live)
            except InputError:
                raise
            except Exception as error:
                if isinstance(self._source, Blueprint):  # which leaves nothing for PyTorch to run
                    raise
                operators = self.subgraph.operators
                what = f"{len(operators)} operators from {operators[0].target} on"
                self.failure = report_failure(what, error, self._options)
                self._snapshot = None if watch else [weight.detach().clone() for weight in weights]
                return None
            self._instances = Instances(Instance(program, watch), weights, self._constants) if watch else None
            if self._loose:  # as in training, whose many programs take turns
                program.core.share_workspace()
            if self._options.verifies:
                verify(program, self.subgraph, self._options, tensors, values, weights)
            if (budget := self._options.budget) and budget.is_open:
                budget.waiting.append(self._untuned_graph(program, tensors, values, weights))
            self.program = program
            return program

    def _untuned_graph(
        self, program: TensorProgram, tensors: list[Any], values: list[Any], weights: list[Any]
    ) -> UntunedGraph:
        copies = [tensor.detach().clone() for tensor in tensors]  # the model may go on to write to them
        if self._runs_here:  # a bad input is this call's error, and not tuning's
            program(program.examples(copies, values), True)

        def compile_again() -> None:
            self.program = None
            self._compile(copies, values, weights)

        sample = functools.partial(program.sample, copies, values, weights)
        return UntunedGraph(sample, self._options.for_core(has_torch_threads()), compile_again)

"""Calibrates a PyTorch model: its regions on what they get when it is called, and its own outputs."""

import collections
import dataclasses
import numbers
import warnings
from typing import Any

import numpy as np
import torch

from strop import _core
from strop._errors import InputError, StropWarning
from strop._options import Options
from strop._precision import Batch, copied, leaves_of, read_batches
from strop._tensors import has_torch_threads, views_of
from strop._torch.capture import Graph, as_tensor
from strop._torch.exported import ExportedModel
from strop._torch.observers import call_observers, observing
from strop._torch.private import pytree
from strop._torch.region import usual_threads
from strop._torch.storage import as_stored

_KNOWN = ("aten", "prims", "higher_order", "strop")
"""Another operator may change under the same name, so a stored calibration depends on its results too."""


def _is_plain(x: Any) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided and not x.is_quantized


def _views_of(values: Any, alive: list[Any]) -> list[Any]:
    """Of the plain tensors among them."""
    tensors = [as_stored(x.detach().cpu().contiguous()) for x in values if _is_plain(x)]
    alive.append(tensors)
    return views_of(tensors)


class _Trials:
    """The model on this machine, as `_core.calibrate` calls it."""

    def __init__(self, graph: Graph, batches: list[Batch], options: Options) -> None:
        self._graph, self._batches = graph, batches
        target = options.target if options.runs_here else options.for_core(False).local_target
        self._options = dataclasses.replace(options, tune=0, target=target, connected=None)
        self._model: ExportedModel
        self._of_regions: list[Any] = []
        self._of_call: list[Any] = []

    def compile(self, calibration: _core.Calibration | None) -> None:
        lowering = {"calibrated": calibration} if calibration else {"precision": None}
        with warnings.catch_warnings(
            action="ignore", category=StropWarning
        ):  # the final model gives them too
            self._model = ExportedModel(self._graph, dataclasses.replace(self._options, **lowering))

    def _call(self, number: int) -> Any:
        args, kwargs = copied(self._batches[number])  # since the model may write to them
        try:
            with torch.random.fork_rng(devices=[]):
                return self._model(*args, **kwargs)
        except InputError as error:
            raise InputError(f"calibration batch {number}: {error}") from error

    def run(self, number: int) -> list[Any]:
        results = [
            x
            for x in pytree.tree_leaves(self._call(number))
            if isinstance(x, torch.Tensor | np.ndarray | numbers.Number)
        ]
        self._of_call = []
        return _views_of(map(torch.as_tensor, results), self._of_call)

    def rehearse(self, count: int) -> list[Any]:
        self.compile(None)
        calls = collections.defaultdict(list)
        for number in range(count):
            with observing(call_observers) as seen:
                self._call(number)
            for program, tensors, values in seen:
                calls[program].append(([x.clone() for x in tensors], values))
        subgraphs = {region.program: region.subgraph for region in self._model.regions}
        regions, alive = [], self._of_regions
        for program, inputs in calls.items():
            weights = [self._graph.state[node] for node in subgraphs[program].weights]
            source, addresses, *_ = program.sample(*inputs[0], weights, alive)
            regions.append((source, addresses, [program.views(*call, alive) for call in inputs]))
        alive.append(regions)
        return regions


def calibrated(graph: Graph, options: Options) -> Options:
    """The options, with a form for each layer if their precision needs that."""
    if not options.calibrates:
        return options
    examples = list(graph.examples.items())
    own = tuple(x for _, x in examples[: graph.positional]), dict(examples[graph.positional :])
    batches = [own] if options.calibration is None else read_batches(options.calibration)
    values = [
        *graph.state.values(),
        *(as_tensor(x) if isinstance(x, np.ndarray) else x for x in leaves_of(batches)),
    ]
    graphs = [each.graph for each in graph.program.graph_module.modules() if hasattr(each, "graph")]
    code = repr(
        [*map(str, graphs), *(x for x in values if not _is_plain(x)), options.disallowed_ops, options.dynamic]
    )
    alive: list[Any] = []
    trials, tensors = _Trials(graph, batches, options), [_views_of(values, alive)]
    if any(getattr(node.target, "namespace", "aten") not in _KNOWN for each in graphs for node in each.nodes):
        trials.compile(None)
        tensors.append(trials.run(0))
    core = dataclasses.replace(options, threads=options.threads or usual_threads()).for_core(
        has_torch_threads()
    )
    result = _core.calibrate(
        code.encode(errors="replace"),
        tensors,
        len(batches),
        trials.rehearse,
        trials.compile,
        trials.run,
        options.calibration_request,
        core,
    )
    return dataclasses.replace(options, calibrated=result)

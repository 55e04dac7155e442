"""Calibrates the regions of a PyTorch model on what they get when it is called."""

import collections
import dataclasses
import warnings
from typing import Any

import torch

from strop import _core
from strop._errors import InputError, StropWarning
from strop._options import Options
from strop._precision import read_batches
from strop._tensors import has_torch_threads
from strop._torch.capture import Graph
from strop._torch.exported import ExportedModel
from strop._torch.observers import call_observers, observing


def calibrated(graph: Graph, options: Options) -> Options:
    """The options, with a choice of precision for each layer if they have calibration data."""
    if options.calibration is None:
        return options
    batches = read_batches(options.calibration)
    plain = dataclasses.replace(options, precision=None, tune=0)
    local = plain if plain.runs_here else dataclasses.replace(plain, target=None, connected=None)
    with warnings.catch_warnings(action="ignore", category=StropWarning):  # the final model gives them too
        model = ExportedModel(graph, local)
    calls = collections.defaultdict(list)
    for number, (args, kwargs) in enumerate(batches):
        try:
            with observing(call_observers) as seen, torch.random.fork_rng(devices=[]):
                model(*args, **kwargs)
        except InputError as error:
            raise InputError(f"calibration batch {number}: {error}") from error
        for program, tensors, values in seen:
            calls[program].append(([x.clone() for x in tensors], values))

    subgraphs = {region.program: region.subgraph for region in model.regions}
    result = _core.Calibration(options.tolerance)
    for program, inputs in calls.items():
        alive: list[Any] = []
        weights = [graph.state[node] for node in subgraphs[program].weights]
        source, addresses, *_ = program.sample(*inputs[0], weights, alive)
        views = [program.views(*call, alive) for call in inputs]
        result.add(source, addresses, views, plain.for_core(has_torch_threads()))
    return dataclasses.replace(options, calibrated=result)

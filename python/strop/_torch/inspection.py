"""What ran in a call, and how long its kernels take."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from strop import _core, _profile, _report
from strop._compiled import CompiledModel
from strop._torch import private
from strop._torch.observers import call_observers, observing
from strop._torch.partition import Compiled, graph_observers
from strop._torch.script import script_of
from strop._torch.tensor_program import TensorProgram


def explain(
    graphs: Sequence[Compiled | str], calibration: _core.Calibration | None = None
) -> _report.Explanation:
    """A string among the graphs is the reason why one ran in PyTorch as a whole."""
    programs: list[TensorProgram] = []
    fallbacks: list[str] = []
    for graph in graphs:
        if isinstance(graph, str):
            fallbacks.append(graph)
        else:
            programs += [region.program for region in graph.regions if region.program]
            fallbacks += graph.fallbacks
    operators = [program.blueprint.operators for program in programs]
    outline = [line for program in programs for line in program.core.outline()]
    is_dynamic = any(line[3] for line in outline)
    return _report.explain(programs, fallbacks, operators, outline if is_dynamic else (), calibration)


def explain_call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, _report.Explanation]:
    with observing(graph_observers) as seen:
        result = function(*args, **kwargs)
    return result, explain(list(dict.fromkeys(seen)))


def source_of_call(function: Callable[..., Any], args: Sequence[Any], level: str) -> str:
    with observing(call_observers) as calls:
        function(*args)
    return "\n".join(call.program.core.source(level) for call in calls)


def profile_call(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    fallbacks: int = 0,
    runner: _core.Runner | None = None,
) -> tuple[Any, _profile.Profile]:
    """The function is called once, and then its programs several times on what they got."""
    with observing(call_observers) as calls:
        result = function(*args, **kwargs)
    runs = [(call.program, call.program.examples(call.tensors, call.values)) for call in calls]
    return result, _profile.profile(runs, True, fallbacks, runner)


def graph_for(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _report.Explanation:
    if isinstance(function, CompiledModel):
        function(*args, **kwargs)
        return function.explain()
    if script_of(function) is None and not private.is_compiled_by_dynamo(function):
        function = torch.compile(function, backend="strop")
    with observing(graph_observers) as seen:
        function(*args, **kwargs)
    return explain(
        list(dict.fromkeys(seen)) or ["all of it: strop was not enabled for these inputs, or got no graph"]
    )

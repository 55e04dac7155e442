"""What ran in a call, and how long its kernels take."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from strop import _core, _profile, _report
from strop._compiled import CompiledModel
from strop._torch.observers import observers
from strop._torch.partition import Partition, Uncompiled
from strop._torch.region import calls_observed
from strop._torch.script import script_of


@contextlib.contextmanager
def observing(observers: list[list[Any]]) -> Iterator[list[Any]]:
    seen: list[Any] = []
    observers.append(seen)
    try:
        yield seen
    finally:
        observers[:] = [other for other in observers if other is not seen]


def explain(
    graphs: Sequence[Partition | Uncompiled | str], calibration: _core.Calibration | None = None
) -> _report.Explanation:
    regions = [r for graph in graphs if not isinstance(graph, str) for r in graph.regions]
    compiled = [
        (r.program, [str(node.target) for node in r.subgraph.operators]) for r in regions if r.program
    ]
    fallbacks = [r for graph in graphs for r in ([graph] if isinstance(graph, str) else graph.fallbacks)]
    return _report.explain(
        [program for program, _ in compiled],
        fallbacks,
        [names for _, names in compiled],
        calibration=calibration,
    )


def explain_call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, _report.Explanation]:
    with observing(observers) as seen:
        result = function(*args, **kwargs)
    return result, explain(list(dict.fromkeys(seen)))


def source_of_call(function: Callable[..., Any], args: Sequence[Any], level: str) -> str:
    with observing(calls_observed) as calls:
        function(*args)
    return "\n".join(program.core.source(level) for program, *_ in calls)


def profile_call(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    fallbacks: int = 0,
    runner: _core.Runner | None = None,
) -> tuple[Any, _profile.Profile]:
    """The function is called once, and then its programs several times on what they got."""
    with observing(calls_observed) as calls:
        result = function(*args, **kwargs)
    return result, _profile.profile(
        [(program, program.examples(*inputs)) for program, *inputs in calls], True, fallbacks, runner
    )


def graph_for(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _report.Explanation:
    if isinstance(function, CompiledModel):
        function(*args, **kwargs)
        return function.explain()
    in_place = getattr(function, "_compiled_call_impl", None) or getattr(function, "forward", function)
    if script_of(function) is None and not hasattr(in_place, "_torchdynamo_orig_callable"):
        function = torch.compile(function, backend="strop")
    with observing(observers) as seen:
        function(*args, **kwargs)
    return explain(
        list(dict.fromkeys(seen)) or ["all of it: strop was not enabled for these inputs, or got no graph"]
    )

"""Tuning under `torch.compile`, where a model's graphs arrive one by one during its first call.

Dynamo tells a backend neither which model a graph belongs to nor when a call ends, so both are read off the
stack. Tuning starts after a graph that is plainly the last, or else when the next call begins. In training
it is always the latter, since the backward graphs come after the call.
"""

import dataclasses
import inspect
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from strop._budget import Budget
from strop._options import Options
from strop._torch import private
from strop._torch.functional import needs_gradients

_PLUMBING = ("strop.", "torch._", "torch.fx.", "torch.nn.modules.module", "torch.utils.")
_RESUMED = "torch_dynamo_resume_in"


@dataclasses.dataclass
class _Model:
    budget: Budget
    call: FrameType | None = None
    """The outermost frame of the call that last left graphs waiting."""


_models: weakref.WeakKeyDictionary[Any, _Model] = weakref.WeakKeyDictionary()


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _compiled_call() -> list[FrameType]:
    """The frames from the outermost call of a compiled function inwards."""
    frames = list(_frames())[::-1]
    for depth, frame in enumerate(frames):
        if private.is_compiled_call(frame):
            return frames[depth:]
    return []


def _is_in_outermost_function(frames: list[FrameType]) -> bool:
    """After a graph break, the rest of a function has a frame of its own, which does not count."""
    own = [f.f_code for f in frames if not f.f_globals.get("__name__", "strop.").startswith(_PLUMBING)]
    return sum(not code.co_name.startswith(_RESUMED) for code in own) <= 1


def with_shared_budget(
    module: torch.fx.GraphModule, options: Options, compile_graph: Callable[[Options], Callable[..., Any]]
) -> Callable[..., Any]:
    """Compiles the module's graph, and tunes it together with the other graphs of its model."""
    budget = options.with_new_budget().budget
    if budget is None:
        return compile_graph(options)
    model = _Model(budget)
    if frames := _compiled_call():
        model = _models.setdefault(private.owner_of_compiled_call(frames[0]), model)
    breaks = private.ends_in_graph_break(module)
    run = compile_graph(dataclasses.replace(options, budget=model.budget))

    def spend() -> None:
        model.call = None
        model.budget.spend()

    def run_and_tune(*inputs: Any) -> Any:
        if model.budget.waiting and model.call not in _compiled_call():
            spend()
        outputs = run(*inputs)
        if model.budget.waiting:
            frames = _compiled_call()
            is_last = not frames or (not breaks and _is_in_outermost_function(frames))
            if is_last and not needs_gradients(inputs):
                spend()
            elif frames:
                model.call = frames[0]
        return outputs

    return run_and_tune

"""What runs a microbenchmark. All share PyTorch's threads, and so one process."""

import dataclasses
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

from strop._cli.bench.engines import with_inductor
from strop._cli.bench.kernel_cases import Case
from strop._torch import private
from strop._torch.inspection import source_of_call


@dataclasses.dataclass(frozen=True)
class KernelEngine:
    """`graph` and `code` give the texts of --print-ir and --print-kernel, which are empty by default."""

    function: Callable[..., Any]
    graph: Callable[[], str] = str
    code: Callable[[], str] = str
    note: str | None = None


def _own_copy(function: Any) -> Any:
    """Dynamo keeps graphs with a function's code, so one engine would pay for testing another's guards."""
    return types.FunctionType(function.__code__.replace(), function.__globals__, closure=function.__closure__)


def _strop(case: Case, inputs: Sequence[Any]) -> KernelEngine:
    fast = torch.compile(_own_copy(case.function), backend="strop", dynamic=case.is_dynamic)
    return KernelEngine(
        fast,
        lambda: source_of_call(fast, inputs, "graph"),
        lambda: source_of_call(fast, inputs, "kernels") + source_of_call(fast, inputs, "asm"),
    )


def _inductor(case: Case, inputs: Sequence[Any]) -> KernelEngine:
    def compiled() -> Any:
        return with_inductor(_own_copy(case.function), dynamic=case.is_dynamic)

    return KernelEngine(
        compiled(),
        lambda: str(private.make_fx(case.function)(*inputs).code),
        lambda: private.inductor_code(compiled(), inputs),
    )


def _torchscript(case: Case, inputs: Sequence[Any]) -> KernelEngine:
    traced = private.trace_torchscript(case.function, tuple(inputs), check_trace=False)
    unfused = "this PyTorch has no LLVM, so its fuser leaves the graph as it is"
    return KernelEngine(
        traced,
        lambda: str(traced.graph_for(*inputs)),
        note=None if private.torchscript_has_llvm() else unfused,
    )


PREPARE: dict[str, Callable[[Case, Sequence[Any]], KernelEngine]] = {
    "strop": _strop,
    "eager": lambda case, _: KernelEngine(case.function),
    "inductor": _inductor,
    "torchscript": _torchscript,
}

"""`torch.compile(model, backend="strop")`, which PyTorch finds by entry point."""

from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any

import torch

from strop._options import Options, parse_options
from strop._torch import private
from strop._torch.dynamo_budget import with_shared_budget
from strop._torch.fallback import report_fallbacks
from strop._torch.functional import CompiledGraph


def _report_giving_up(code: CodeType, limit: str, options: Mapping[str, Any]) -> None:
    reason = (
        f"further kinds of call of {code.co_name} at {code.co_filename}:{code.co_firstlineno}, since Dynamo "
        f"has compiled it too often: raise torch._dynamo.config.{limit}, or pass dynamic=True"
    )
    report_fallbacks([reason], Options(strict=bool(options.get("strict"))))


private.allow_recurrent_layers_for("strop")
private.when_dynamo_gives_up("strop", _report_giving_up)


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    settings = parse_options(options or {}, has_model=False, examples=example_inputs)
    if mode is not None:
        raise ValueError(
            f"strop has no mode '{mode}': to search for faster kernels, pass options={{'tune': 60}}"
        )
    if settings.shapes or settings.dynamic:
        raise ValueError(
            "Dynamo decides which sizes vary: pass dynamic= to torch.compile itself, not in its options"
        )
    return with_shared_budget(module, settings, lambda own: CompiledGraph(module, example_inputs, own).run)

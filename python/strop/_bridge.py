"""The interface of TVM's PyTorch bridge, and custom operators. PyTorch is imported on first use."""

import platform
import re
from collections.abc import Callable
from typing import Any, TypeVar

from strop import _report
from strop._errors import UnsupportedError
from strop._options import parse_options
from strop._switch import Settings, Switch

Definition = TypeVar("Definition", bound=Callable[..., Any])


def _processor_in(name: str, target: str) -> str | None:
    """Of a TVM target such as "llvm -mcpu=core-avx2", or of one of strop's own."""
    kind, *flags = str(target).split() or [""]
    if kind != "llvm":
        return target
    for flag in flags:
        if not re.fullmatch(
            rf"--?(mcpu=.+|libs=.*|num-cores=\d+|m?(triple|target)={platform.machine()}.*)", flag
        ):
            raise UnsupportedError(
                f"{name}='{target}': '{flag}' is not implemented; name a processor with -mcpu"
            )
    return next((flag.partition("=")[2] for flag in flags if "mcpu=" in flag), None)


def _target_of(device_type: str, device: str, host: str, device_id: int) -> str | None:
    on_host = _processor_in("host", host)
    if device_type == "cpu" and device_id == 0:
        return _processor_in("device", device) or on_host
    kind = "cuda" if device == "llvm" else str(device).partition(" ")[0]
    if device_type != "gpu" or kind not in ("cuda", "opencl"):
        raise UnsupportedError(
            f"device_type='{device_type}' with device='{device}' and device_id={device_id} "
            "is not implemented: choose 'cpu' and 0, or 'gpu' with 'cuda' or 'opencl'"
        )
    return f"{kind}:{device_id}"


def enable(
    *,
    debug: bool = False,
    debug_runtime: bool = False,
    device_type: str = "cpu",
    device: str = "llvm",
    host: str = "llvm",
    device_id: int = 0,
    is_training: bool = False,
    **options: Any,
) -> Switch:
    """Run every traced or scripted function and module under strop, compiling it for each input signature.

    It takes the options of `strop.compile`, and these keywords of TVM's bridge:
        debug: print the kernels of each compilation to stderr.
        debug_runtime: print their times instead.
        device_type, device_id: "cpu" and 0, or "gpu" and the number of a device="cuda" or "opencl".
        device, host: the target, such as "llvm -mcpu=core-avx2". `device` decides if both name a processor.
        is_training: compile calls that need gradients too. Dropout follows the module's own mode either way.
    """
    for name, flag in (("debug", debug), ("debug_runtime", debug_runtime), ("is_training", is_training)):
        if flag not in (True, False):
            raise ValueError(f"option '{name}' must be True or False, not {flag!r}")
    settings = parse_options(
        {"target": _target_of(device_type, device, host, device_id), **options}, has_model=False
    )
    if settings.shapes or settings.dynamic:
        raise ValueError(
            "enable() compiles for the sizes of each call, so it takes neither 'shapes' nor 'dynamic'"
        )
    from strop._torch.bridge import install

    install()
    return Switch(Settings(settings, debug, debug_runtime, is_training))


def disable() -> Switch:
    """Compile nothing more. What was compiled while strop was enabled stays in use."""
    return Switch(None)


def to_graph(model: Any, inputs: Any = None, *, dynamic: Any = None) -> Any:
    """A PyTorch model's graph for these example inputs. It prints, and `strop.compile` accepts it."""
    from strop._compile import split_examples
    from strop._torch.capture import capture

    return capture(model, *split_examples(inputs), parse_options({"dynamic": dynamic}).dynamic)


def graph_for(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> _report.Explanation:
    """Call `function`, and show which of its operators ran in compiled regions and which in PyTorch.

    It is TorchScript, or the result of `torch.compile` or `strop.compile`. Anything else goes through
    `torch.compile` first.
    """
    from strop._torch.inspection import graph_for

    return graph_for(function, args, kwargs)


def define(operator: Any) -> Callable[[Definition], Definition]:
    """A decorator for a function that computes a `torch.library` operator from other operators.

    It gets the operator's arguments. In graphs that are compiled afterwards, it takes the operator's place.
    """
    from strop._torch.expansion import definitions, overload_of

    overload = overload_of(operator)

    def register(definition: Definition) -> Definition:
        definitions[overload] = definition
        return definition

    return register

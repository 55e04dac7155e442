"""strop and its peers behind one signature. This file has those that take a PyTorch model."""

from collections.abc import Callable, Collection
from typing import Any, Literal, NamedTuple

import strop
from strop._cli.bench import onnx_peers
from strop._cli.bench.setup import Ready, Setup
from strop._cli.bench.turns import Call
from strop._cli.models import Model, compile_model
from strop._errors import Error
from strop._precision import PRECISIONS

_WITH_HALVES = ("fp32", "bf16", "fp16")


def kernel_counts(fast: Any) -> dict[str, Any]:
    explained = fast.explain().as_dict()
    return {
        "kernels": len(explained["kernels"]),
        "tuned_kernels": sum(kernel["tuned"] for kernel in explained["kernels"]),
        "fallbacks": len(explained["fallbacks"]),
    }


def _strop(model: Model, setup: Setup) -> Ready:
    if setup.trains:
        return _torch_compile(model, setup)
    fast, inputs = compile_model(model, setup.options), tuple(model.inputs.values())
    return Ready(lambda: lambda: fast(*inputs), lambda: kernel_counts(fast))


def _use_channels_last(model: Model) -> None:
    """Unless the model has no convolutions, or cannot take it, as when it calls `view`."""
    import torch

    layers = model.source.modules() if isinstance(model.source, torch.nn.Module) else ()
    convolutions = [layer for layer in layers if isinstance(layer, torch.nn.Conv2d)]

    def convert(layout: Any) -> None:
        for layer in convolutions:
            layer.to(memory_format=layout)
        model.inputs |= {
            key: x.to(memory_format=layout, copy=True) for key, x in model.inputs.items() if x.ndim == 4
        }

    if convolutions:
        convert(torch.channels_last)
        try:
            model.source(*model.inputs.values())
        except RuntimeError:  # any other cause comes up again in the first call
            convert(torch.contiguous_format)


def _in_torch(
    model: Model,
    threads: int,
    wrap: Callable[[Any, list[Any]], Any],
    channels_last: bool,
    precision: str = "fp32",
) -> Ready:
    """`wrap` takes a module or function and the inputs, and gives what is to be called in its place."""
    import torch

    from strop._cli.bench.training import TrainingStep

    def set_up_thread() -> None:
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        if precision != "fp32":
            device = next(iter(model.inputs.values())).device.type
            dtype = torch.bfloat16 if precision == "bf16" else torch.float16
            torch.autocast(device, dtype).__enter__()  # never left, so its cache of converted weights lasts

    set_up_thread()
    if channels_last:
        _use_channels_last(model)
    inputs = list(model.inputs.values())
    if isinstance(model.source, TrainingStep):
        function = model.source.compiled_by(lambda part: wrap(part, inputs))
    else:
        function = wrap(model.source, inputs)

    def new_call() -> Call:
        set_up_thread()
        return lambda: function(*inputs)

    new_call()()  # so that no two callers compile at once
    return Ready(new_call)


def _torch_compile(model: Model, setup: Setup) -> Ready:
    cast = setup.precision if setup.trains and setup.precision in _WITH_HALVES else "fp32"

    def wrap(module: Any, _: Any) -> Any:
        import torch

        options = dict(setup.options)
        if cast != "fp32":
            del options["precision"]
        return torch.compile(module, backend="strop", dynamic=options.pop("dynamic", None), options=options)

    ready = _in_torch(model, setup.threads, wrap, channels_last=False, precision=cast)
    return Ready(ready.new_call, lambda: {"fallbacks": strop.stats().fallbacks})


def _eager(model: Model, setup: Setup) -> Ready:
    return _in_torch(
        model,
        setup.threads_of_a_caller,
        lambda module, _: module,
        channels_last=True,
        precision=setup.precision,
    )


def _torchscript(model: Model, setup: Setup) -> Ready:
    def wrap(module: Any, inputs: list[Any]) -> Any:
        from strop._cli.wrappers import as_module
        from strop._torch.private import optimize_for_inference, trace_torchscript

        return optimize_for_inference(
            trace_torchscript(as_module(module), tuple(inputs), strict=False, check_trace=False)
        )

    # Its optimiser chooses a layout of its own.
    return _in_torch(model, setup.threads_of_a_caller, wrap, channels_last=False)


def with_inductor(function: Any, **settings: Any) -> Any:
    import torch

    from strop._torch import private

    if not private.inductor_has_vectors():
        raise Error("it found no vector instructions, and would run scalar code")
    if not (
        torch.cuda.is_initialized() and settings.get("mode") == "max-autotune"
    ):  # which has many candidates
        private.configure_inductor(compile_threads=1)  # no pool of processes that outlives the compilation
    return torch.compile(function, **settings)


def _inductor(model: Model, setup: Setup) -> Ready:
    def wrap(module: Any, _: Any) -> Any:
        from strop._torch import private

        private.configure_inductor(freezing=True)
        modes = (
            ("reduce-overhead", "max-autotune")
            if setup.device == "cuda"
            else (None, "max-autotune-no-cudagraphs")
        )
        mode = modes[setup.inductor_searches]
        return with_inductor(module, mode=mode, dynamic=False)

    return _in_torch(model, setup.threads_of_a_caller, wrap, channels_last=True, precision=setup.precision)


ModelKind = Literal["pytorch", "onnx", "any"]


class Engine(NamedTuple):
    prepare: Callable[[Model, Setup], Ready]
    module: str
    """It is imported before the compile time starts."""
    takes: ModelKind
    package: str | None = None
    """Which has its version, if that is not named as the module is."""
    precisions: Collection[str] = ("fp32",)
    """That it can lower a model to."""


AGAIN = "strop again"
"""strop as its own peer, which shows what the method can resolve."""

OWN = {
    "strop": Engine(_strop, "strop", "any", precisions=PRECISIONS),
    "torch.compile": Engine(_torch_compile, "strop", "pytorch", precisions=PRECISIONS),
}
PEERS = {
    "eager": Engine(_eager, "torch", "pytorch", precisions=_WITH_HALVES),
    "torchscript": Engine(_torchscript, "torch", "pytorch"),
    "inductor": Engine(_inductor, "torch", "pytorch", precisions=_WITH_HALVES),
    "onnxruntime": Engine(onnx_peers.with_onnxruntime, "onnxruntime", "onnx"),
    "openvino": Engine(onnx_peers.with_openvino, "openvino", "onnx", precisions=_WITH_HALVES),
    "ncnn": Engine(onnx_peers.with_ncnn, "ncnn", "onnx"),
    "tvm": Engine(onnx_peers.with_tvm, "tvm", "onnx", "apache-tvm"),
    AGAIN: OWN["strop"],
}
ENGINES = OWN | PEERS

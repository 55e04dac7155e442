"""strop and its peers, each at its best settings in float32, behind one signature."""

import os
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import strop
from strop._cli.models import Model
from strop._errors import Error

Call = Callable[[], Any]
Settings = Mapping[str, Any]
"""strop's options, of which the peers take `threads`."""


def arrays_of(result: Any) -> list[Any]:
    """The tensors of any engine's result, in order."""
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [array for item in result for array in arrays_of(item)]
    return [] if result is None else [np.asarray(result)]


def compile_model(model: Model, settings: Settings) -> Any:
    """For the sizes of the model's inputs, unless the settings free them."""
    if settings.get("dynamic"):
        return strop.compile(model.source, tuple(model.inputs.values()), **settings)
    shapes = {"shapes": {name: value.shape for name, value in model.inputs.items()}} if model.is_onnx else {}
    return strop.compile(model.source, tuple(model.inputs.values()), **shapes, **settings)


def _strop(model: Model, settings: Settings) -> Call:
    fast, inputs = compile_model(model, settings), tuple(model.inputs.values())
    return lambda: fast(*inputs)


def _in_torch(model: Model, settings: Settings, wrap: Callable[[Any], Any], channels_last: bool) -> Call:
    if model.is_onnx:
        raise Error("it does not run ONNX models")
    import torch

    torch.set_num_threads(settings["threads"])
    torch.set_grad_enabled(False)
    module, inputs = model.source, list(model.inputs.values())
    if channels_last and isinstance(module, torch.nn.Module) and any(x.ndim == 4 for x in inputs):
        module = module.to(memory_format=torch.channels_last)
        inputs = [x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
    function = wrap(module)
    return lambda: function(*inputs)


def _eager(model: Model, settings: Settings) -> Call:
    return _in_torch(model, settings, lambda module: module, channels_last=True)


def _torch_compile(model: Model, settings: Settings) -> Call:
    def wrap(module: Any) -> Any:
        import torch

        options = dict(settings)
        return torch.compile(module, backend="strop", dynamic=options.pop("dynamic", None), options=options)

    return _in_torch(model, settings, wrap, channels_last=False)


def _inductor(model: Model, settings: Settings) -> Call:
    def wrap(module: Any) -> Any:
        import torch
        from torch._inductor import config, cpu_vec_isa

        if not cpu_vec_isa.pick_vec_isa():
            raise Error("it found no vector instructions, and would run scalar code")
        config.freezing = True
        config.compile_threads = 1  # no pool of processes that outlives the compilation
        return torch.compile(module, mode="max-autotune-no-cudagraphs", dynamic=False)

    return _in_torch(model, settings, wrap, channels_last=True)


def _with_onnx_file(model: Model, load: Callable[[str], Any]) -> tuple[Any, list[Any]]:
    """What `load` makes of the model as an ONNX file, and the inputs as arrays."""
    arrays = [np.asarray(value) for value in model.inputs.values()]
    if model.is_onnx:
        return load(model.source), arrays
    import torch

    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path = os.path.join(folder, "model.onnx")
        torch.onnx.export(model.source, tuple(model.inputs.values()), path, verbose=False)
        return load(path), arrays


def _onnxruntime(model: Model, settings: Settings) -> Call:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings["threads"]
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL

    def load(path: str) -> Any:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    session, arrays = _with_onnx_file(model, load)
    feeds = {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)}
    return lambda: session.run(None, feeds)


def _openvino(model: Model, settings: Settings) -> Call:
    import openvino

    core = openvino.Core()
    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # or it may choose bf16
        "INFERENCE_NUM_THREADS": settings["threads"],
    }

    def load(path: str) -> Any:
        network = core.read_model(path)
        network.reshape({i: list(value.shape) for i, value in enumerate(model.inputs.values())})
        return core.compile_model(network, "CPU", properties).create_infer_request()

    request, arrays = _with_onnx_file(model, load)
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)


OWN: dict[str, Callable[[Model, Settings], Call]] = {"strop": _strop, "torch.compile": _torch_compile}
PEERS: dict[str, Callable[[Model, Settings], Call]] = {
    "eager": _eager,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "inductor": _inductor,
}

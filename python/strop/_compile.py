"""`strop.compile`."""

import os
import sys
from typing import Any

from strop._compiled import CompiledModel
from strop._files import is_pytorch_file
from strop._onnx import OnnxModel
from strop._options import parse_options
from strop._precision import split_inputs


def split_examples(inputs: Any) -> tuple[tuple[Any, ...] | None, dict[str, Any]]:
    """Into those by position, or None if there are no examples at all, and those by name."""
    return (None, {}) if inputs is None else split_inputs(inputs)


def compile(model: Any, inputs: Any = None, **options: Any) -> CompiledModel:
    """Compile a PyTorch or ONNX model.

    From PyTorch it is a module, a function, TorchScript, an ExportedProgram, the path of a saved one of the
    last two, or the result of `strop.to_graph`. From ONNX it is a path, bytes or a ModelProto.

    `inputs` are examples: a tuple by position, a dict by name, or one tensor. A PyTorch model needs them,
    unless it was exported with its own. For an ONNX model they only say which sizes are typical.
    A model of transformers that can generate needs none, and the result then has `generate`.
    The weights are copied.

    Options:
        tune: seconds to search for faster kernels, or a `strop.Tuning`. Stored results are always used.
        shapes: fixes the sizes of an ONNX model's inputs, as in {"x": (1, 3, 224, 224)}.
        dynamic: frees sizes of a PyTorch model's inputs: True for all, or axes as in {"x": [0]}.
        precision: "int16", "bf16", "fp16", "int8", "int8-weights", "int4-weights", or "auto" for the fastest
            of those in each layer that stays within `tolerance`. The default lowers nothing.
        calibration: an iterable of real inputs. Without it, int8 quantizes only linear layers, and auto
            measures its error on the examples.
        tolerance: the relative error that the outputs may have: 0.001 for auto, and 0.05 for calibrated int8.
        target: such as "x86-64-v3", "aarch64", "cuda:sm_90" or "opencl". The default is where the inputs are.
        runner: "ssh://user@host" or "ray://host:10001?key=NAME", to compile for, tune on and run on that.
        threads: the default is PyTorch's number for its models, and every available core for ONNX.
        strict: raise UnsupportedError where an operator would be left to PyTorch.
        opt_level: 0 no fusion, 1 fusion, 2 layouts and packing, 3 (the default) what rounds differently.
        verify: compare the first call with PyTorch, and name the first operator that differs. On for CUDA.
        disallowed_ops: operators to leave to PyTorch, as in ["aten::embedding"].
        database: the path of the tuning database, or of a folder for it.
    """
    settings = parse_options(options, examples=inputs)
    args, kwargs = split_examples(inputs)
    is_path = isinstance(model, str | os.PathLike)
    is_onnx = (
        is_path or isinstance(model, bytes | bytearray | memoryview) or hasattr(model, "SerializeToString")
    )
    if is_onnx and not (is_path and is_pytorch_file(model)):
        return OnnxModel(model, args or (), kwargs, settings)
    if not is_path and "torch" not in sys.modules:
        raise TypeError(f"strop compiles a PyTorch module or an ONNX model, not a {type(model).__name__}")
    if settings.shapes:
        raise ValueError(
            "option 'shapes' is for ONNX models: a PyTorch model has the sizes of its example inputs"
        )
    if inputs is None and hasattr(model, "can_generate") and model.can_generate():
        from strop._transformers.generator import CompiledGenerator

        return CompiledGenerator(model, settings)
    from strop._torch.calibration import calibrated
    from strop._torch.capture import capture
    from strop._torch.exported import ExportedModel

    graph = capture(model, args, kwargs, settings.dynamic)
    return ExportedModel(graph, calibrated(graph, settings))

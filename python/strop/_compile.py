"""`strop.compile`."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from strop._compiled import CompiledModel
from strop._onnx import OnnxModel
from strop._options import parse_options


def compile(model: Any, inputs: Any = None, **options: Any) -> CompiledModel:
    """Compile a PyTorch module or function, or an ONNX model given as a path, bytes or a ModelProto.

    `inputs` are examples: a tuple by position, a dict by name, or one tensor. A PyTorch model needs them.
    For an ONNX model they only say which sizes are typical. The weights are copied.

    Options:
        tune: seconds to search for faster kernels. Stored results are always used.
        shapes: fixes the sizes of an ONNX model's inputs, as in {"x": (1, 3, 224, 224)}.
        dynamic: frees sizes of a PyTorch model's inputs: True for all, or axes as in {"x": [0]}.
        target: the instruction set, such as "x86-64-v3". The default is this processor's.
        threads: the default is PyTorch's number for its models, and every available core for ONNX.
        strict: raise UnsupportedError where an operator would be left to PyTorch.
        opt_level: 0 no fusion, 1 fusion, 2 layouts and packing, 3 (the default) Winograd too.
        database: the path of the tuning database.
    """
    settings = parse_options(options)
    kwargs = dict(inputs) if isinstance(inputs, Mapping) else {}
    if inputs is None or isinstance(inputs, Mapping):
        args: tuple[Any, ...] = ()
    else:
        args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)

    if isinstance(model, str | os.PathLike | bytes | bytearray | memoryview) or hasattr(
        model, "SerializeToString"
    ):
        return OnnxModel(model, args, kwargs, settings)
    if "torch" not in sys.modules or not callable(model):
        raise TypeError(f"strop compiles a PyTorch module or an ONNX model, not a {type(model).__name__}")
    if inputs is None:
        raise TypeError("a PyTorch model needs example inputs: strop.compile(model, (x,))")
    from strop._torch.exported import ExportedModel

    return ExportedModel(model, args, kwargs, settings)

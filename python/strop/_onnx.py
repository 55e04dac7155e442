"""ONNX models. Neither PyTorch nor the `onnx` package is needed."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from strop import _core, _report
from strop._compiled import CompiledModel, in_order
from strop._errors import InputError
from strop._options import Options
from strop._program import Program
from strop._tensors import LARGEST_SIZE, is_torch, require_type

Shapes = Mapping[str, Sequence[int]]


def import_model(source: Any, fixed: Shapes, typical: Shapes) -> _core.Model:
    """From a path, bytes or a ModelProto."""
    shapes = [
        {name: [int(size) for size in shape] for name, shape in each.items()} for each in (fixed, typical)
    ]
    for name, shape in (shapes[0] | shapes[1]).items():
        if not all(0 <= size <= LARGEST_SIZE for size in shape):
            raise InputError(f"input '{name}' cannot have shape {shape}: a size is from 0 to {LARGEST_SIZE}")
    if isinstance(source, str | os.PathLike):
        return _core.import_onnx_file(os.fsencode(source), *shapes)
    data = source.SerializeToString() if hasattr(source, "SerializeToString") else bytes(source)
    return _core.import_onnx_bytes(data, *shapes)


class OnnxModel(CompiledModel):
    def __init__(self, source: Any, args: Sequence[Any], kwargs: Mapping[str, Any], options: Options) -> None:
        if isinstance(options.dynamic, Mapping):
            raise ValueError(
                "option 'dynamic' is for PyTorch models: an ONNX file's named dimensions are free already"
            )
        if options.verify:
            raise ValueError("option 'verify' compares with PyTorch, so it is for PyTorch models")
        model = import_model(source, options.shapes or {}, {})
        self._names = [name for name, *_ in model.inputs()]
        examples = in_order(self._names, args, kwargs) if args or kwargs else []
        if examples:
            for (name, dtype, *_), example in zip(model.inputs(), examples, strict=True):
                require_type(name, example, dtype)
            typical = {name: example.shape for name, example in zip(self._names, examples, strict=True)}
            model = import_model(source, options.shapes or {}, typical)
        self._programs = [Program(model, options, examples)]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = in_order(self._names, args, kwargs)
        outputs = self._programs[0](inputs, any(map(is_torch, inputs)))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def profile(self, /, *args: Any, **kwargs: Any) -> _report.Explanation:
        inputs = in_order(self._names, args, kwargs)
        return _report.profile(_report.timed_kernels(self._programs[0], inputs, any(map(is_torch, inputs))))

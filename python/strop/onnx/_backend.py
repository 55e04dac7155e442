"""The interface of `onnx.backend.base`, without importing it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from strop._errors import InputError, UnsupportedError
from strop._options import Options
from strop.onnx._session import InferenceSession


class _Prepared:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are a dict by name, a list by position, or one array."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [
                port.name
                for port in self._session.get_inputs() + self._session.get_overridable_initializers()
            ]
            if len(values) > len(names):
                raise InputError(f"the model takes {len(names)} inputs, but got {len(values)}")
            inputs = dict(zip(names, values, strict=False))
        return tuple(self._session.run(None, inputs))


class Backend:
    """For `onnx.backend.test`. Keywords other than strop's options are the runner's, and are ignored."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> _Prepared:
        if not cls.supports_device(device):
            raise UnsupportedError(f"strop runs on the CPU, not on '{device}'")
        return _Prepared(
            InferenceSession(model, **{key: kwargs[key] for key in kwargs if hasattr(Options, key)})
        )

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: Any, inputs: Sequence[Any], device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """In the opset `opset_version`, or else the newest of the installed `onnx` package."""
        from onnx import defs, helper

        feeds = {name: np.asarray(x) for name, x in zip(filter(None, node.input), inputs, strict=True)}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        return cls.run_model(model, feeds, device, **kwargs)

"""Inputs and outputs that are bound once, with outputs written into the caller's arrays."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from strop._errors import Error, InputError, UnsupportedError
from strop._tensors import dtype_name, numpy_type

if TYPE_CHECKING:
    from strop.onnx._session import InferenceSession

# By their numbers in TensorProto.DataType.
_ELEMENT_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}


def tensor_type(dtype: str) -> str:
    """As ONNX Runtime writes it."""
    return "tensor({})".format({"float32": "float", "float64": "double"}.get(dtype, dtype))


def _type_of(element_type: Any) -> Any:
    """It is ONNX's number for a type, or whatever NumPy takes as one."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _ELEMENT_TYPES:
        raise UnsupportedError(f"element type {element_type} is not implemented")
    return numpy_type(_ELEMENT_TYPES[element_type])


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedError(f"strop runs on the CPU, and cannot use memory on '{device_type}'")


def _array_at(name: str, address: int | None, element_type: Any, shape: Sequence[int] | None) -> Any:
    if element_type is None or shape is None or (not address and 0 not in shape):
        raise InputError(f"binding '{name}' to memory needs its element type, its shape and its address")
    dtype = _type_of(element_type)
    if not address:
        return np.empty(shape, dtype)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(shape)


class OrtValue:
    """An array, whose memory it shares."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, array: Any, /, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        _require_cpu(device_type)
        return cls(array)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.zeros(shape, _type_of(element_type)), device_type)

    def numpy(self) -> Any:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return tensor_type(dtype_name(self._array))

    def element_type(self) -> int:
        return {name: number for number, name in _ELEMENT_TYPES.items()}[dtype_name(self._array)]

    def data_ptr(self) -> int:
        return int(self._array.ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def update_inplace(self, array: Any) -> None:
        np.copyto(self._array, array.numpy() if isinstance(array, OrtValue) else array, casting="no")


def _arrays_in(value: Any) -> list[Any]:
    """Whatever memory a bound value has. Numbers in a list are copied before they are read."""
    if isinstance(value, list | tuple):
        return [array for item in value for array in _arrays_in(item)]
    if isinstance(value, OrtValue):
        return _arrays_in(value.numpy())
    return [value] if hasattr(value, "shape") else []


def _require_fit(name: str, result: Any, target: Any) -> None:
    is_tensor = isinstance(result, np.ndarray)
    if not is_tensor or (result.dtype, result.shape) != (target.dtype, target.shape):
        made = f"{result.dtype}{list(result.shape)}" if is_tensor else "no tensor"
        raise InputError(f"output '{name}' is {made}, but is bound to {target.dtype}{list(target.shape)}")


class IOBinding:
    """For `run_with_iobinding`. An output's target is an array, or None for a new one."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, Any] = {}
        self._results: list[Any] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._session._input_position(name)  # which refuses an unknown name
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_cpu(device_type)
        self.bind_cpu_input(name, _array_at(name, buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy())

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, each run makes a new array."""
        _require_cpu(device_type)
        self._bind_target(
            name, None if buffer_ptr is None else _array_at(name, buffer_ptr, element_type, shape)
        )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_target(name, ortvalue.numpy())

    def _bind_target(self, name: str, array: Any) -> None:
        self._session._output_position(name)  # which refuses an unknown name
        if array is not None and not array.flags.writeable:
            raise InputError(f"output '{name}' is bound to an array that is read-only")
        self._targets[name] = array
        self._results = None

    def get_outputs(self) -> list[OrtValue]:
        if self._results is None:
            raise Error("there are no outputs yet: bind them, and call run_with_iobinding")
        return [OrtValue(result) for result in self._results]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [None if output.numpy() is None else output.numpy().copy() for output in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results = None

    def synchronize_inputs(self) -> None:
        """On a CPU there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _is_direct(self, name: str) -> bool:
        """Whether kernels can write to it: they read the inputs, and earlier outputs, meanwhile."""
        target = self._targets[name]
        others = [*self._inputs.values(), *(x for key, x in self._targets.items() if key != name)]
        overlaps = any(np.may_share_memory(target, array) for array in _arrays_in(others))
        return bool(target.flags.c_contiguous) and not overlaps

    def _run(self, run_options: Any) -> None:
        if not self._targets:
            raise InputError("no output is bound")
        targets = {name: x for name, x in self._targets.items() if x is not None}
        direct = {
            self._session._output_position(name): x for name, x in targets.items() if self._is_direct(name)
        }

        def allocate(number: int, dtype: str, shape: list[int]) -> Any:
            target = direct.get(number)
            fits = target is not None and (dtype_name(target), list(target.shape)) == (dtype, shape)
            return target if fits else None

        names = list(self._targets)
        results = dict(
            zip(names, self._session._run(names, self._inputs, run_options, allocate), strict=True)
        )
        for name, target in targets.items():
            _require_fit(name, results[name], target)
        for name, target in targets.items():
            if results[name] is not target:
                np.copyto(target, results[name])
        self._results = list((results | targets).values())

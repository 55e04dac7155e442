"""`OrtValue`, and arrays from ONNX Runtime's element types and addresses."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from strop._errors import InputError, UnsupportedError
from strop._tensors import dtype_name, numpy_type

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


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedError(f"strop runs on the CPU, and cannot use memory on '{device_type}'")


def array_at(name: str, address: int | None, element_type: Any, shape: Sequence[int] | None) -> Any:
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
        require_cpu(device_type)
        return cls(array)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.zeros(shape, _type_of(element_type)), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Any, /, onnx_element_type: int) -> "OrtValue":
        return cls(data.view(_type_of(onnx_element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls(np.from_dlpack(data))

    def numpy(self) -> Any:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def tensor_size_in_bytes(self) -> int:
        return int(self._array.nbytes)

    def has_value(self) -> bool:
        return self._array is not None

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._array, list)

    def is_sparse_tensor(self) -> bool:
        return False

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

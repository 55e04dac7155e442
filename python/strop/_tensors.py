"""Passing NumPy arrays and PyTorch tensors to compiled code, by address.

PyTorch is never imported here: a caller who has one of its tensors has imported it already.
"""

import functools
import importlib.util
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from strop import _core
from strop._errors import Error, InputError


class Port(NamedTuple):
    """An input or output, which is dense with its axes in memory in `order`; None for row-major."""

    name: str
    dtype: str
    order: tuple[int, ...] | None

    @staticmethod
    def of(name: str, dtype: str, order: Sequence[int] = ()) -> "Port":
        return Port(name, dtype, None if list(order) == sorted(order) else tuple(order))


class ShapeOnly(NamedTuple):
    """Stands for an input of which a program reads nothing but the sizes."""

    shape: tuple[int, ...]


LARGEST_SIZE = 2**31 - 1
"""Of a dynamic size, unless its example is larger."""
LARGEST_WIDE_SIZE = 2**40 - 1

View = tuple[int, tuple[int, ...]]


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@functools.cache
def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_name(tensor: Any) -> str:
    return _name_of(tensor.dtype)


def views_of(tensors: Sequence[Any]) -> list[Any]:
    """Of contiguous PyTorch tensors."""
    return [(x.data_ptr(), tuple(x.shape), dtype_name(x)) for x in tensors]


@functools.cache
def numpy_type(name: str) -> "np.dtype[Any]":
    if name == "bfloat16":
        if importlib.util.find_spec("ml_dtypes") is None:
            raise Error("NumPy has no bfloat16 of its own: install ml_dtypes, or pass PyTorch tensors")
        importlib.import_module("ml_dtypes")
    return np.dtype(name)


@functools.cache
def has_torch_threads() -> bool:
    """Let programs run on PyTorch's OpenMP team, and return whether it has one."""
    return _core.borrow_openmp("libtorch_cpu.so")


def require_type(name: str, value: Any, dtype: str, device: Any = None) -> None:
    """`device` is PyTorch's, and None for the host."""
    if not isinstance(value, np.ndarray | np.generic) and not is_torch(value):
        kind = type(value).__name__
        raise InputError(f"input '{name}' is a {kind}, but the model takes an array or tensor of {dtype}")
    if dtype_name(value) != dtype:
        raise InputError(f"input '{name}' has type {dtype_name(value)}, but the model takes {dtype}")
    if not is_torch(value):
        if device is not None:
            raise InputError(f"input '{name}' is a NumPy array, but the model is on {device}")
    elif (
        not (value.is_cpu if device is None else value.device == device)
        or value.layout is not sys.modules["torch"].strided
    ):
        raise InputError(
            f"input '{name}' is {value.layout} on {value.device}, not dense on {device or 'the CPU'}"
        )


def dense_view(value: Any, port: Port, device: Any = None) -> Any:
    """An input with its axes in the port's order. It is a copy unless it was dense in that order."""
    require_type(port.name, value, port.dtype, device)
    order = port.order if port.order and len(port.order) == value.ndim else None
    if not is_torch(value):
        return np.asarray(value.transpose(order) if order else value, order="C")
    return (value.permute(order) if order else value).resolve_neg().contiguous()


def _is_dense(array: "np.ndarray[Any, Any]", dtype: str) -> bool:
    return array.flags.c_contiguous and _name_of(array.dtype) == dtype


def view_of(value: Any, port: Port, copies: list[Any], device: Any = None) -> View:
    """The address and shape of an input. `copies` keeps it alive, or its copy if it was not dense."""
    if isinstance(value, ShapeOnly):
        return 0, value.shape
    if type(value) is np.ndarray and port.order is None and device is None and _is_dense(value, port.dtype):
        copies.append(value)
        return _core.address_of(value), value.shape
    dense = dense_view(value, port, device)
    copies.append(dense)
    if not is_torch(dense):
        return _core.address_of(dense), value.shape
    address = getattr(dense, "const_data_ptr", dense.data_ptr)  # PyTorch 2.11 lacks the first
    return address(), tuple(value.shape)


def new_output(shape: list[int], port: Port, as_torch: bool, device: Any = "cpu") -> tuple[Any, int]:
    """An uninitialised output, and its address."""
    if as_torch:
        torch, order = sys.modules["torch"], port.order or tuple(range(len(shape)))
        tensor = torch.empty_permuted(shape, order, dtype=getattr(torch, port.dtype), device=device)
        return tensor, tensor.data_ptr()
    array = np.empty([shape[axis] for axis in port.order] if port.order else shape, numpy_type(port.dtype))
    return array.transpose(np.argsort(port.order)) if port.order else array, _core.address_of(array)

"""Graphs whose tensors are on a CUDA device. They use its current stream and PyTorch's allocator."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Node

from strop import _core, _gpu_memory
from strop._errors import UnsupportedError, WrongDeviceError
from strop._options import Options
from strop._torch.private import current_stream as current_stream
from strop._torch.private import pytree


def device_of(tensor: Any) -> torch.device | None:
    """None for all that is not on a CUDA device."""
    return tensor.device if isinstance(tensor, torch.Tensor) and tensor.is_cuda else None


def is_capturing(device: torch.device | None) -> bool:
    return device is not None and _gpu_memory.is_capturing()


def _values_of(node: Node) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]


def device_among(nodes: Iterable[Node]) -> torch.device | None:
    users = {device: node.name for node in nodes for x in _values_of(node) if (device := device_of(x))}
    if len(users) > 1:
        places = ", ".join(f"'{name}' on {device}" for device, name in users.items())
        raise WrongDeviceError(
            f"the tensors are on different devices ({places}), but a graph is compiled for one"
        )
    return next(iter(users), None)


def is_partly_on_host(node: Node) -> bool:
    """Of a graph on a device. As in PyTorch, an operand without axes may be on the host."""
    operands = [x for given in node.all_input_nodes for x in _values_of(given) if x.dim() > 0]
    return not all(map(device_of, (*_values_of(node), *operands)))


def truncates_its_own_floats(node: Node) -> bool:
    """CUDA's kernels space integers in float32, and the processor's, which strop follows, in float64."""
    is_spaced = str(node.target).startswith(("aten.linspace", "aten.logspace"))
    return is_spaced and not any(x.is_floating_point() or x.is_complex() for x in _values_of(node))


def options_for(device: torch.device | None, options: Options) -> Options:
    """CUDA tensors select the target."""
    if device is None:
        return options
    if options.connected:
        raise WrongDeviceError(f"the tensors are on {device}, but the options ask for a runner")
    own = dataclasses.replace(options, target=f"cuda:{device.index or 0}")
    if options.target and options.target not in ("cuda", own.target, own.for_core(False).target):
        raise WrongDeviceError(
            f"the tensors are on {device}, but the options ask for target '{options.target}': "
            "compile for another device from tensors on the host"
        )
    return own


def require_no_capture(device: torch.device | None, what: str, reason: str) -> None:
    if is_capturing(device):
        raise UnsupportedError(f"{what} cannot be captured in a CUDA graph: {reason}")


def require_earlier_call(device: torch.device | None) -> None:
    require_no_capture(device, "a model's first call", "call it once before the capture")


def prepare(core: _core.CompiledFlow, device: torch.device, addresses: Sequence[int]) -> None:
    alive: list[torch.Tensor] = []

    def allocate(size: int) -> int:
        alive.append(torch.empty(size, dtype=torch.uint8, device=device))
        return alive[-1].data_ptr()

    core.prepare_on_device(addresses, allocate, current_stream(device))


def keeping_random_state(nodes: Iterable[Node]) -> Any:
    """Of the host, and of each device that these use."""
    devices = {x.device for node in nodes for x in _values_of(node) if x.is_cuda}
    return torch.random.fork_rng(devices=devices)


def on_host(values: Sequence[Any]) -> list[Any]:
    return [x.cpu() if device_of(x) else x for x in values]

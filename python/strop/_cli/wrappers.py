"""PyTorch models in the one form that every engine takes: a module of tensors, passed by position."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from strop._torch.capture import input_names
from strop._torch.private import pytree


class _Flat(torch.nn.Module):
    """Takes the tensors among the examples, and keeps their other values."""

    def __init__(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        super().__init__()
        self.model = model
        leaves, self._structure = pytree.tree_flatten((tuple(args), dict(kwargs)))
        self._constants = {i: x for i, x in enumerate(leaves) if not isinstance(x, torch.Tensor)}

    def forward(self, *tensors: torch.Tensor) -> Any:
        leaves = list(tensors)
        for position, constant in self._constants.items():
            leaves.insert(position, constant)
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        return tuple(
            x for x in pytree.tree_leaves(self.model(*args, **kwargs)) if isinstance(x, torch.Tensor)
        )


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self._function(*inputs)


def as_module(model: Any) -> Any:
    return model if isinstance(model, torch.nn.Module) else _Function(model).eval()


def with_plain_inputs(model: Any, examples: Any) -> tuple[Any, dict[str, Any]]:
    """The model and its inputs by name. `examples` are a tuple or list, a dict, or one tensor."""
    kwargs = examples if isinstance(examples, Mapping) else {}
    args = () if kwargs else examples if isinstance(examples, tuple | list) else (examples,)
    if not kwargs and all(hasattr(x, "shape") for x in args):
        inputs = zip(input_names(model, args, {}), map(torch.as_tensor, args), strict=True)
        return model, dict(inputs)
    flat = _Flat(model, args, kwargs)
    flat.training = False
    tensors = [x for x in pytree.tree_leaves((tuple(args), dict(kwargs))) if isinstance(x, torch.Tensor)]
    return flat, {f"input_{number}": tensor for number, tensor in enumerate(tensors)}

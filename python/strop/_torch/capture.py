"""From a module or function to a functional ATen graph, through `torch.export`."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.fx.experimental._config as tracing_config
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from strop._errors import InputError
from strop._torch.partition import without_own_operators


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def input_names(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    """A name for each example: the positional ones, then the named ones in the order of the parameters."""
    parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
    named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = [positional[i] if i < len(positional) else f"input_{i}" for i in range(len(args))]
    return names + sorted(kwargs, key=lambda name: named.index(name) if name in named else len(named))


def _free_sizes(examples: Mapping[str, Any], dynamic: bool | Mapping[str, Sequence[int]]) -> Any:
    sizes = torch.export.ShapesCollection()
    if not isinstance(dynamic, Mapping):
        for tensor in pytree.tree_leaves(dict(examples)):
            if isinstance(tensor, torch.Tensor):
                sizes[tensor] = dict.fromkeys(range(tensor.ndim), Dim.AUTO)
        return sizes
    for name, axes in dynamic.items():
        tensor = examples.get(name)
        if not isinstance(tensor, torch.Tensor):
            raise InputError(f"option 'dynamic' names '{name}', but the inputs are {', '.join(examples)}")
        if not all(-tensor.ndim <= axis < tensor.ndim for axis in axes):
            raise InputError(
                f"option 'dynamic' gives axes {list(axes)} for '{name}', which has {tensor.ndim}"
            )
        sizes[tensor] = {axis % tensor.ndim: Dim.DYNAMIC for axis in axes}
    return sizes


def capture(
    model: Any,
    examples: Mapping[str, Any],
    positional: int,
    dynamic: bool | Mapping[str, Sequence[int]] | None,
) -> ExportedProgram:
    """The first `positional` examples are passed by position, and the others by name."""
    # One tensor that is given twice would be traced as one input.
    examples = pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), dict(examples))
    args, kwargs = tuple(examples.values())[:positional], dict(list(examples.items())[positional:])
    module = model if isinstance(model, torch.nn.Module) else _Function(model)
    # By default, tracing assumes without a word that no free size is ever 1.
    oblivious = tracing_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
    with torch.no_grad(), oblivious, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's own, about its own internals
        program = torch.export.export(
            module, args, kwargs, dynamic_shapes=_free_sizes(examples, dynamic) if dynamic else None
        )
        return program.run_decompositions(without_own_operators(torch.export.default_decompositions()))

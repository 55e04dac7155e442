"""Models that a user's own code makes: a function in a file, or a TorchBench folder."""

import importlib.util
import inspect
import os
import random
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from strop._cli.inputs import InputRequest
from strop._cli.wrappers import with_plain_inputs
from strop._errors import Error

Made = tuple[Any, dict[str, Any]]
"""A module or function, and its inputs by name."""


def _seed(seed: int) -> None:
    """Each engine's process must make the same weights and inputs."""
    torch.manual_seed(seed % 2**64)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def _call(make: Callable[..., Any], name: str, request: InputRequest, **offered: Any) -> Any:
    """With those of the offered arguments, and the batch size, that it takes."""
    parameters = inspect.signature(make).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if request.specs or (request.files and not request.files_are_optional):
        raise Error(f"{name} makes its own inputs, so they cannot be given")
    if request.batch:
        if "batch_size" not in parameters and not takes_any:
            raise Error(f"{name} has no parameter batch_size, so --batch-size cannot reach it")
        offered["batch_size"] = request.batch
    return make(**{key: value for key, value in offered.items() if key in parameters or takes_any})


def _checked(made: Any, name: str) -> Made:
    if not isinstance(made, tuple) or len(made) != 2 or not callable(made[0]):
        raise Error(f"{name} must return (model, inputs), not a {type(made).__name__}")
    return with_plain_inputs(*made)


def from_script(path: str, function: str, request: InputRequest) -> Made:
    if not os.path.isfile(path):
        raise Error(f"{path}: there is no such file")
    _seed(request.seed)
    sys.path.append(os.path.dirname(os.path.abspath(path)))  # for the modules beside it
    make = runpy.run_path(path).get(function)
    if not callable(make):
        raise Error(f"{path} defines no function '{function}'")
    return _checked(_call(make, f"{path}:{function}", request), f"{path}:{function}")


def _import_folder(folder: Path) -> Any:
    """As a part of the packages above it, since TorchBench's models import from those."""
    top = folder
    while any((above / "__init__.py").exists() for above in top.parents[:2]):
        top = top.parent
    if top != folder:
        sys.path.append(str(top.parent))
        return importlib.import_module(".".join(folder.relative_to(top.parent).parts))
    name = "strop_user_model"  # the folder's own name could hide a package, such as "timm"
    for stale in [each for each in sys.modules if each.partition(".")[0] == name]:
        del sys.modules[stale]
    spec: Any = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def from_torchbench(path: str, request: InputRequest) -> Made:
    _seed(request.seed)
    kind = getattr(_import_folder(Path(path).resolve()), "Model", None)
    if not hasattr(kind, "get_module"):
        raise Error(f"{path}: its __init__.py has no class Model with a method get_module()")
    benchmark = _call(kind, f"{path}: Model", request, test="eval", device="cpu")  # type: ignore[arg-type]
    module, inputs = _checked(benchmark.get_module(), f"{path}: get_module()")
    return module.eval() if isinstance(module, torch.nn.Module) else module, inputs

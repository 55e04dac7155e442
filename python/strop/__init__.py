"""strop: an auto-tuning tensor compiler for PyTorch and ONNX."""

import importlib
from typing import TYPE_CHECKING

from strop._errors import Error, InputError, StropWarning, UnsupportedError

__all__ = [
    "CompiledModel",
    "Error",
    "InputError",
    "StropWarning",
    "Tuning",
    "UnsupportedError",
    "compile",
    "define",
    "disable",
    "enable",
    "graph_for",
    "load",
    "onnx",
    "stats",
    "tasks",
    "to_graph",
]

if TYPE_CHECKING:
    from strop import onnx
    from strop._artifact import load
    from strop._bridge import define, disable, enable, graph_for, to_graph
    from strop._compile import compile
    from strop._compiled import CompiledModel
    from strop._core import __version__ as __version__
    from strop._stats import stats
    from strop._tasks import tasks
    from strop._tuning import Tuning
else:
    # These bring NumPy and the compiler, so each is imported on first use.
    _MODULES = {
        **dict.fromkeys(("define", "disable", "enable", "graph_for", "to_graph"), "_bridge"),
        "compile": "_compile",
        "CompiledModel": "_compiled",
        "__version__": "_core",
        "load": "_artifact",
        "onnx": "onnx",
        "stats": "_stats",
        "tasks": "_tasks",
        "Tuning": "_tuning",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'strop' has no attribute '{name}'")
        module = importlib.import_module(f"strop.{_MODULES[name]}")
        return globals().setdefault(name, module if name == "onnx" else getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

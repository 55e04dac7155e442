"""strop: an auto-tuning tensor compiler for PyTorch and ONNX."""

from strop import onnx
from strop._bridge import define, disable, enable, graph_for, to_graph
from strop._compile import compile
from strop._errors import Error, InputError, StropWarning, UnsupportedError
from strop._stats import stats

__all__ = [
    "Error",
    "InputError",
    "StropWarning",
    "UnsupportedError",
    "compile",
    "define",
    "disable",
    "enable",
    "graph_for",
    "onnx",
    "stats",
    "to_graph",
]

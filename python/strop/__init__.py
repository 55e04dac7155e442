"""strop: an auto-tuning tensor compiler for PyTorch and ONNX."""

from strop import onnx
from strop._bridge import define, disable, enable, graph_for, to_graph
from strop._compile import compile
from strop._errors import Error, InputError, StropWarning, UnsupportedError
from strop._stats import stats
from strop._tasks import tasks
from strop._tuning import Tuning

__all__ = [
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
    "onnx",
    "stats",
    "tasks",
    "to_graph",
]

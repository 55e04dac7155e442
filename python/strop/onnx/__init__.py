"""ONNX Runtime's Python interface, on strop: `import strop.onnx as ort`."""

from strop._core import __version__ as __version__
from strop.onnx._backend import Backend
from strop.onnx._install import install, provider_library
from strop.onnx._session import InferenceSession, IOBinding, ModelMetadata, NodeArg
from strop.onnx._settings import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from strop.onnx._values import OrtValue

__all__ = [
    "Backend",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "provider_library",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

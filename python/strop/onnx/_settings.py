"""ONNX Runtime's options. Most steer its own machinery, and are accepted without any effect."""

import dataclasses
import enum
import warnings
from collections.abc import Sequence
from typing import Any

from strop._errors import Error, StropWarning, UnsupportedError

PROVIDER = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclasses.dataclass(slots=True, eq=False)
class _Settings:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise Error(f"there is no entry '{key}' in these options")
        return self._entries[key]


@dataclasses.dataclass(slots=True, eq=False)
class SessionOptions(_Settings):
    """`intra_op_num_threads` and the overrides of dimensions by name take effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _dimensions: dict[str, int] = dataclasses.field(default_factory=dict, repr=False)

    add_session_config_entry = _Settings._add_entry
    get_session_config_entry = _Settings._entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        if not 0 <= size < 2**31:
            raise ValueError(f"dimension '{name}' cannot have size {size}")
        self._dimensions[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Such sizes stay dynamic."""

    def add_initializer(self, *_: Any) -> None:
        raise UnsupportedError("strop takes initializers only from the model, or as inputs of a call")

    add_external_initializers = add_initializer

    def register_custom_ops_library(self, path: str) -> None:
        raise UnsupportedError(f"{path}: strop cannot load ONNX Runtime's libraries of custom operators")


@dataclasses.dataclass(slots=True, eq=False)
class RunOptions(_Settings):
    """Setting `terminate` refuses further calls, and ends a running one at the next step of a loop."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    add_run_config_entry = _Settings._add_entry
    get_run_config_entry = _Settings._entry

    def _poll(self) -> None:
        if self.terminate:
            raise Error("the run was ended, because `terminate` is set in its options")


def warn_of_ignored_settings(options: SessionOptions, providers: Sequence[Any] | None) -> None:
    """Of the settings whose effect the caller would miss: a provider, or a file that is never written."""
    if isinstance(providers, str):
        raise TypeError(f"`providers` is a list, as in ['{providers}']")
    names = [entry if isinstance(entry, str) else entry[0] for entry in providers or ()]
    unmet = [f"it runs on the CPU, and has no {name}" for name in names if name != PROVIDER]
    if options.optimized_model_filepath:
        unmet.append(f"it writes no optimised model to {options.optimized_model_filepath}")
    if options.enable_profiling:
        unmet.append("it writes no profile; `strop explain --profile` times each kernel")
    if unmet:
        warnings.warn("strop differs from ONNX Runtime here: " + "; ".join(unmet), StropWarning, stacklevel=3)


def get_available_providers() -> list[str]:
    return [PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """strop keeps no log: it raises errors and warnings."""


set_default_logger_verbosity = set_default_logger_severity

latest_seed: list[int] = []
"""Empty until one is set."""


def set_seed(seed: int) -> None:
    """Make the random operators of later sessions repeatable."""
    latest_seed[:] = [(seed + 2**63) % 2**64 - 2**63]


def disable_telemetry_events() -> None:
    """strop has no telemetry."""

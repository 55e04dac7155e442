from collections.abc import Callable
from typing import Any

_View = tuple[int, tuple[int, ...]]
_Allocate = Callable[[int, list[int]], int]
_Shapes = dict[str, list[int]]

class Port:
    name: str
    dtype: str
    order: list[int]

class TuningProgress:
    elapsed: float
    candidates: int
    rejected: int
    before: float
    after: float
    done: bool

class GroupSummary:
    origin: str
    kind: str
    result: str
    schedule: str
    operations: float
    tuned: bool
    prepares: bool

class Compiled:
    outputs: list[Port]
    weight_bytes: int
    isa: str
    threads: int
    tuning: TuningProgress | None
    from_cache: bool
    def groups(self) -> list[GroupSummary]: ...
    def source(self, level: str, /) -> str: ...
    def prepare(self, weights: list[int], /) -> None: ...
    def run(self, inputs: list[_View], allocate: _Allocate, openmp: bool, /) -> None: ...
    def profile(self, inputs: list[_View], allocate: _Allocate, openmp: bool, /) -> list[float]: ...

class TensorHelpers:
    def __init__(
        self,
        input_types: list[Any],
        output_types: list[Any],
        make_dense: Callable[[int, Any], Any],
        make_check: Callable[[list[Any]], Any],
        allocate: Callable[..., Any],
        /,
    ) -> None: ...

class TensorRunner:
    def __init__(self, compiled: Compiled, helpers: TensorHelpers, openmp: bool, /) -> None: ...
    def run(self, tensors: list[Any], sizes: list[int], /) -> list[Any]: ...

class Model:
    def text(self) -> str: ...
    def inputs(self) -> list[tuple[str, str, list[int], list[int]]]: ...
    def compile(
        self,
        weights: list[int] | None,
        examples: list[_View],
        target: str,
        threads: int,
        opt_level: int,
        tune: float,
        database: str,
        openmp: bool,
        report: Callable[[TuningProgress], None],
    ) -> Compiled: ...

def import_onnx_file(path: bytes, fixed: _Shapes, typical: _Shapes, /) -> Model: ...
def import_onnx_bytes(data: bytes, fixed: _Shapes, typical: _Shapes, /) -> Model: ...
def import_aten(description: str, /) -> Model: ...
def aten_operators() -> list[str]: ...
def aten_refusals(description: str, /) -> dict[str, tuple[str, str]]: ...
def check_target(name: str, /) -> None: ...
def borrow_openmp(library: str, /) -> bool: ...
def available_cores() -> int: ...
def processor_name() -> str: ...

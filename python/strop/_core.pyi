from collections.abc import Callable
from typing import Any

_View = tuple[int, tuple[int, ...]]
_Allocate = Callable[[int, list[int]], int]
_Shapes = dict[str, list[int]]
_Declaration = tuple[str, str, list[int | str | None], bool, bool]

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
        weights: list[int],
        examples: list[_View],
        target: str,
        threads: int,
        opt_level: int,
        tune: float,
        database: str,
        openmp: bool,
        report: Callable[[TuningProgress], None],
    ) -> Compiled: ...

class OnnxSource:
    def inputs(self) -> list[_Declaration]: ...
    def outputs(self) -> list[_Declaration]: ...
    def arguments(self) -> list[tuple[str, list[int] | None, bool]]: ...
    def index_limits(self) -> dict[str, int | None]: ...
    def metadata(self) -> tuple[dict[str, str], dict[str, str], int]: ...

class CompiledFlow:
    weight_bytes: int
    isa: str
    threads: int
    tuning: TuningProgress | None
    def groups(self) -> list[GroupSummary]: ...
    def source(self, level: str, /) -> str: ...
    def outline(self) -> list[tuple[int, str, str, bool]]: ...

class OnnxSession:
    def __init__(
        self,
        source: OnnxSource,
        target: str,
        threads: int,
        opt_level: int,
        database: str,
        openmp: bool,
        compiled: Callable[[bool], None],
    ) -> None: ...
    def prepare(
        self, example: list[Any], seconds: float, report: Callable[[TuningProgress], None], /
    ) -> None: ...
    def run(
        self, inputs: list[Any], allocate: Callable[..., int], poll: Callable[[], None] | None, openmp: bool
    ) -> list[int]: ...
    def profile(self, inputs: list[Any], allocate: Callable[..., int], openmp: bool, /) -> list[float]: ...
    def latest(self) -> CompiledFlow | None: ...

def open_onnx_file(path: bytes, fixed: _Shapes, typical: _Shapes, named: dict[str, int], /) -> OnnxSource: ...
def open_onnx_bytes(
    data: bytes, fixed: _Shapes, typical: _Shapes, named: dict[str, int], /
) -> OnnxSource: ...
def onnx_operators() -> list[str]: ...
def read_onnx_tensor(path: bytes, /) -> tuple[str, str, list[int], bytes]: ...
def import_aten(description: str, /) -> Model: ...
def aten_operators() -> list[str]: ...
def aten_refusals(description: str, /) -> dict[str, tuple[str, str]]: ...
def check_target(name: str, /) -> None: ...
def borrow_openmp(library: str, /) -> bool: ...
def available_cores() -> int: ...
def processor_name() -> str: ...

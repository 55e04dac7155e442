from collections.abc import Callable, Sequence
from typing import Any, overload

_View = tuple[int, tuple[int, ...], str]
_Shapes = dict[str, list[int]]
_Declaration = tuple[str, str, list[int | str | None], bool, bool]

class Calibration:
    tolerance: float
    error: float
    held_out: int
    def layers(self) -> list[tuple[str, str, float]]: ...

class CalibrationRequest:
    def __init__(self, tolerance: float, measures_times: bool, /) -> None: ...

def calibrate(
    code: bytes,
    tensors: list[list[_View]],
    call_count: int,
    rehearse: Callable[[int], list[tuple[Model, list[int], list[list[_View]]]]],
    compile: Callable[[Calibration], None],
    run: Callable[[int], list[_View]],
    request: CalibrationRequest,
    options: CompileOptions,
    /,
) -> Calibration: ...

class Runner:
    processor: str
    cores: int
    devices: int

class CompileOptions:
    target: str
    weights_are_on_device: bool
    can_run: bool
    local_target: str
    int16_rate: float
    bf16_rate: float
    def require_measurable(self) -> None: ...
    def __init__(
        self,
        target: str,
        threads: int,
        opt_level: int,
        database: bytes,
        openmp: bool,
        precision: str,
        calibration: Calibration | None,
        runner: Runner | None,
    ) -> None: ...

class Tuning:
    seconds: float
    num_trials: int
    xgboost: str

class TaskSummary:
    key: str
    name: str
    origin: str
    layers: list[str]
    schedule: str
    count: int
    operations: float
    sizes: tuple[int, int] | None
    tuned: bool
    trials: int
    seconds: float

class LayoutReport:
    solver: str
    optimal: bool
    solving_seconds: float
    changed: int
    conversions: int
    estimated_saving: float
    measured_saving: float | None
    adopted: bool

class TuningProgress:
    phase: str
    elapsed: float
    left: float
    trials: int
    twins: int
    failures: dict[str, int]
    before: float
    after: float
    noise: float
    peak: float
    learned: bool
    spent: dict[str, float]
    tasks: list[TaskSummary]
    layouts: list[LayoutReport]

class Record:
    def is_from(self, processor: str, /) -> bool: ...
    def json(self) -> str: ...

class Database:
    def __init__(self, path: bytes, writes: bool, /) -> None: ...
    def all(self) -> list[Record]: ...
    def add(self, records: list[Record], /) -> int: ...
    def prune(self, keep: int, foreign: bool, /) -> tuple[int, int]: ...

class GroupSummary:
    origin: str
    kind: str
    result: str
    schedule: str
    operations: float
    tuned: bool
    prepares: bool
    multiply_adds: dict[str, float]
    layers: list[str]

class GroupWork:
    runs: int
    operations: float
    executed: float
    weight_bytes: int
    activation_bytes: int
    kind: str
    schedule: str
    algorithm: str
    layout: str

class Recording:
    def seconds(self) -> list[float]: ...
    def work(self) -> list[GroupWork]: ...
    def events(self, most: int, /) -> list[tuple[int, int, float, float, int]]: ...

class TensorHelpers:
    stream: Callable[[], int]
    is_on_host: list[bool]
    byte_type: Any
    def __init__(
        self,
        input_names: list[str],
        input_types: list[Any],
        input_orders: list[list[int]],
        output_types: list[Any],
        output_orders: list[list[int]],
        replaced: list[int],
        make_dense: Callable[[int, Any], Any],
        make_check: Callable[[list[Any]], Any],
        allocate: Callable[..., Any],
        address_of: Callable[[Any], int],
        /,
    ) -> None: ...

class TensorRunner:
    def __init__(self, compiled: CompiledFlow, helpers: TensorHelpers, openmp: bool, /) -> None: ...
    def run(self, tensors: list[Any], sizes: list[int], /) -> list[Any]: ...

class Model:
    def text(self) -> str: ...
    def inputs(self) -> list[tuple[str, str, list[int]]]: ...
    def outputs(self) -> list[tuple[str, str]]: ...
    def compile(self, weights: Sequence[int], options: CompileOptions, /) -> CompiledFlow: ...

_Sample = tuple[Model, Sequence[int], list[_View], dict[str, str]]

class OnnxSource:
    def inputs(self) -> list[_Declaration]: ...
    def outputs(self) -> list[_Declaration]: ...
    def inferred_outputs(self) -> list[_Declaration]: ...
    def set_seed(self, seed: int, /) -> None: ...
    def arguments(self) -> list[tuple[str, list[int] | None, bool]]: ...
    def set_shapes(self, fixed: _Shapes, typical: _Shapes, /) -> None: ...
    def is_quantized(self) -> bool: ...
    def index_limits(self) -> dict[str, int | None]: ...
    def metadata(self) -> tuple[dict[str, str], dict[str, str], int]: ...

class CompiledFlow:
    weight_bytes: int
    isa: str
    threads: int
    from_cache: bool
    may_replace: list[list[int]]
    output_orders: list[list[int]]
    tuning: TuningProgress | None
    tasks: list[TaskSummary]
    def groups(self) -> list[GroupSummary]: ...
    def source(self, level: str, /) -> str: ...
    def group_source(self, group: int, level: str, /) -> str: ...
    def outline(self) -> list[tuple[int, str, str, bool]]: ...
    def borrowed_weights(self) -> list[int]: ...
    def share_workspace(self) -> None: ...
    def prepare(self, weights: Sequence[int], /) -> None: ...
    def with_weights(self, weights: Sequence[int], options: CompileOptions, /) -> CompiledFlow: ...
    def run(self, inputs: list[_View], allocate: Callable[..., int], openmp: bool, /) -> None: ...
    def record(self, inputs: list[_View], allocate: Callable[..., int], openmp: bool, /) -> Recording: ...
    def prepare_on_device(
        self, weights: Sequence[int], allocate: Callable[[int], int], stream: int, /
    ) -> None: ...

class OnnxSession:
    def __init__(
        self, source: OnnxSource, options: CompileOptions, compiled: Callable[[bool], None], /
    ) -> None: ...
    def prepare(
        self, example: list[Any], tuning: Tuning | None, report: Callable[[TuningProgress], None] | None
    ) -> None: ...
    def run(
        self, inputs: list[Any], allocate: Callable[..., int], poll: Callable[[], None] | None, openmp: bool
    ) -> list[int]: ...
    def record(self, inputs: list[Any], allocate: Callable[..., int], openmp: bool, /) -> Recording: ...
    def calibrate(self, batches: list[list[Any]], request: CalibrationRequest, /) -> Calibration: ...
    def cover(self, inputs: list[Any], /) -> None: ...
    def add_to(self, package: Package, explanation: str, /) -> None: ...
    def latest(self) -> CompiledFlow | None: ...

class Terminal:
    name: str
    dtype: str
    is_sequence: bool
    is_optional: bool
    shape: list[int] | None
    size_names: list[str]
    typical_shape: list[int]
    index_limit: int | None
    def __init__(
        self, name: str, dtype: str, shape: list[int], size_names: list[str], typical_shape: list[int], /
    ) -> None: ...

class Interface:
    inputs: list[Terminal]
    outputs: list[Terminal]
    nesting: str
    def __init__(self, inputs: list[Terminal], outputs: list[Terminal], nesting: str, /) -> None: ...

class Description:
    interface: Interface
    producer: str
    targets: list[str]
    target: str
    threads: int
    explanation: str

class Package:
    def add_aten(
        self,
        interface: Interface,
        outer: CompiledFlow,
        region: CompiledFlow | None,
        names: list[str],
        buffers: list[_View],
        explanation: str,
    ) -> None: ...
    def save(self, path: bytes, /) -> None: ...

class Loaded:
    description: Description
    @overload
    def __init__(self, path: bytes, threads: int, runner: Runner | None) -> None: ...
    @overload
    def __init__(self, package: Package, runner: Runner, /) -> None: ...
    def run(self, inputs: list[Any], allocate: Callable[..., int], openmp: bool, /) -> list[int]: ...
    def new_session(self) -> Loaded: ...
    def new_generator(self) -> Generator | None: ...
    def reset(self) -> None: ...
    def time(self, inputs: list[Any], seconds: float, /) -> list[float]: ...

PAGE_TOKENS: int

class Setting:
    name: str
    values: list[float]
    def __init__(self, name: str, values: Sequence[float], /) -> None: ...

class TokenLimits:
    def __init__(self, vocabulary: int, positions: int, /) -> None: ...

class CacheShape:
    def __init__(self, dtype: str, heads: int, page_rows: int, page_columns: int, /) -> None: ...

class LanguageModel:
    has_encoder: bool
    takes_tokens: bool
    positions: int
    settings: list[Setting]
    notes: str
    def __init__(
        self,
        decoder: TokenLimits,
        encoder: TokenLimits | None,
        caches: Sequence[CacheShape],
        settings: Sequence[Setting],
        notes: str,
    ) -> None: ...

class Generator:
    model: LanguageModel
    def __init__(self, model: LanguageModel, step: CompiledFlow, encoder: CompiledFlow | None) -> None: ...
    def generate(
        self,
        prompt: list[Any],
        settings: Sequence[Setting],
        on_tokens: Callable[[list[int]], object] | None,
        allocate: Callable[..., int],
        openmp: bool,
    ) -> None: ...
    def logits(self, prompt: list[Any], kept: int, allocate: Callable[..., int], openmp: bool, /) -> None: ...
    def new_session(self) -> Generator: ...
    def reset(self) -> None: ...

def generation_settings() -> list[str]: ...
def add_generator(
    package: Package,
    interface: Interface,
    model: LanguageModel,
    flows: list[CompiledFlow],
    explanation: str,
    /,
) -> None: ...

_Machines = list[tuple[str, Callable[[], int | str]]]

def describe_artifact(path: bytes, /) -> Description: ...
def runner_over_ssh(url: bytes, /) -> Runner: ...
def runner_over_sockets(devices: _Machines, builders: _Machines, devices_compile: bool, /) -> Runner: ...
def open_onnx_file(path: bytes, fixed: _Shapes, typical: _Shapes, named: dict[str, int], /) -> OnnxSource: ...
def open_onnx_bytes(
    data: bytes, fixed: _Shapes, typical: _Shapes, named: dict[str, int], /
) -> OnnxSource: ...
def onnx_operators() -> list[str]: ...
def read_onnx_tensor(path: bytes, /) -> tuple[str, str, list[int], bytes]: ...
def import_aten(description: str, /) -> Model: ...
def parse_graph(text: str, /) -> Model: ...
def find_graph(key: str, /) -> bytes | None: ...
def store_graph(key: str, data: bytes, /) -> None: ...
def aten_operators() -> list[str]: ...
def aten_refusals(description: str, /) -> dict[str, tuple[str, str]]: ...
def tune(
    samples: list[_Sample],
    options: CompileOptions,
    tuning: Tuning,
    report: Callable[[TuningProgress], None],
    /,
) -> TuningProgress: ...
def database_file(path: bytes, /) -> bytes: ...
def require_writable(database: bytes, /) -> None: ...
def parse_records(text: str, /) -> list[Record]: ...
def rank_correlations(records: list[Record], xgboost: str, /) -> list[tuple[str, int, float, float]]: ...
def measure_peaks(
    threads: int, openmp: bool, runner: Runner | None, /
) -> tuple[float, list[tuple[str, int, float]]]: ...
def seconds_in_kernels(work: Callable[[], Any], /) -> float: ...
def address_of(array: object, /) -> int: ...
def instances_of(types: list[type], /) -> list[tuple[Any, bool]]: ...
def digest_of_memory(address: int, size: int, /) -> tuple[int, int]: ...
def keep_alive(owner: object, other: object, /) -> None: ...
def borrow_openmp(library: str, /) -> bool: ...
def free_device_memory() -> None: ...
def physical_cores() -> int: ...
def cores_by_quota() -> int | None: ...
def processor_name() -> str: ...
def native_isa() -> str: ...
def is_gpu_name(name: str) -> bool: ...
def describe_gpus(kind: str) -> str: ...
def cache_folder() -> bytes: ...
def write_atomically(path: bytes, parts: list[bytes], /) -> None: ...
def is_stream(path: bytes, /) -> bool: ...
def for_terminal(text: bytes, /) -> str: ...

__version__: str
built_with: str

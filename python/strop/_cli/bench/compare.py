"""One model under several engines: their results are checked, and then they take turns."""

import contextlib
import dataclasses
import functools
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from strop._cli.bench import onnx_peers
from strop._cli.bench.check import check
from strop._cli.bench.engines import AGAIN, ENGINES, OWN, PEERS, ModelKind
from strop._cli.bench.process import EngineProcess, reason_of
from strop._cli.bench.remote import RemoteEngine
from strop._cli.bench.setup import Setup
from strop._cli.bench.turns import Turn, speedup, take_turns
from strop._cli.models import Model, arrays_of
from strop._errors import Error
from strop._escaping import for_terminal

_AS_EXACT_AS_FLOAT32 = ("fp32", "int16", "auto")
"""No peer has a lower precision with as little error, so against these they run in float32."""


@dataclasses.dataclass(frozen=True)
class Method:
    """How engines are compared."""

    peers: Sequence[str]
    rounds: int
    warm_up_rounds: int
    turn_seconds: float
    metric: str
    timeout: float
    """The seconds that an engine may take over one answer."""


@dataclasses.dataclass
class Row:
    """Times are those of single calls."""

    engine: str
    version: str | None = None
    failure: str | None = None
    note: str | None = None
    error: float | None = None
    """Relative in the L2 norm, against the reference."""
    histogram: dict[str, int] | None = None
    min_ms: float | None = None
    median_ms: float | None = None
    mean_ms: float | None = None
    max_ms: float | None = None
    deviation_ms: float | None = None
    p99_ms: float | None = None
    iter_per_sec: float | None = None
    speedup: float | None = None
    """Over the fastest peer, with the ends of its 95% interval."""
    speedup_low: float | None = None
    speedup_high: float | None = None
    compile_seconds: float | None = None
    peak_megabytes: float | None = None
    compiled_share: float | None = None
    kernels: int | None = None
    tuned_kernels: int | None = None
    fallbacks: int | None = None
    rounds_ms: list[float] = dataclasses.field(default_factory=list)
    """A round's median, or with several callers its time for each request."""


class Comparison:
    """The engines of one model. One that fails is dismissed, and its row says why."""

    def __init__(self, model: Model, load: Callable[[], Model], setup: Setup, method: Method, folder: str):
        self._model, self._load, self._setup, self._method, self._folder = model, load, setup, method, folder
        self.rows: dict[str, Row] = {}
        self.reference: str | None = None
        self._expected: list[Any] = []
        self._running: dict[str, EngineProcess | RemoteEngine] = {}

    @functools.cached_property
    def _onnx(self) -> Model | str:
        """The model as the peers that read ONNX get it, or why there is none."""
        try:
            return self._model if self._model.is_onnx else onnx_peers.export(self._model, self._folder)
        except (Error, ModuleNotFoundError) as error:
            return reason_of(error)

    def _loader(self, takes: ModelKind) -> Callable[[], Model]:
        if takes == "pytorch" and self._model.is_onnx:
            raise Error("it does not run ONNX models")
        if takes != "onnx":
            return self._load
        if isinstance(self._onnx, str):
            raise Error(self._onnx)
        # A copy of the export travels with the loader, so that its process never loads PyTorch.
        return functools.partial(dataclasses.replace, self._onnx)

    @contextlib.contextmanager
    def _attempt(self, name: str) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self.rows[name].failure = str(error)
            self.dismiss(name)

    def dismiss(self, *names: str) -> None:
        for name in self._running.keys() & names:
            self._running.pop(name).close()

    def expect_eager(self) -> None:
        """Makes eager the reference, on the model as given: the peer of that name has another layout."""
        import torch

        def outputs() -> list[Any]:
            inputs = (x.clone() for x in self._model.inputs.values())  # the model may write to them
            return [array.copy() for array in arrays_of(self._model.source(*inputs))]

        with torch.no_grad():
            first, second = outputs(), outputs()
        if complaint := check(second, first, self._method.metric).complaint:
            raise Error(
                f"two calls in eager differ, as in training mode, so nothing can be checked: {complaint}"
            )
        self.reference, self._expected = "eager", first

    def enter(self, name: str, as_reference: bool = False) -> None:
        print(for_terminal(f"strop: preparing {name}"), file=sys.stderr)
        self.start(name, as_reference)
        self.admit(name, as_reference)

    def start(self, name: str, as_reference: bool = False) -> None:
        """It does not wait for the engine. A reference runs with none of strop's options."""
        self.rows[name] = Row(name)
        with self._attempt(name):
            load = self._loader(ENGINES[name].takes)
            is_peer = ENGINES[name].module != "strop"
            is_plain = as_reference or (is_peer and self._setup.precision in _AS_EXACT_AS_FLOAT32)
            setup = dataclasses.replace(self._setup, options={}) if is_plain else self._setup
            if setup.precision not in ENGINES[name].precisions:
                raise Error(f"it cannot lower a model to {setup.precision}")
            self._running[name] = (
                RemoteEngine(self._model, setup)
                if setup.is_remote
                else EngineProcess(name, load, setup, self._folder, self._method.timeout)
            )

    def admit(self, name: str, as_reference: bool = False) -> None:
        """Waits for an engine that has started, and checks its results."""
        if name not in self._running:
            return
        row = self.rows[name]
        with self._attempt(name):
            results = self._running[name].outputs()
            if as_reference:
                self.reference, self._expected = name, results[0]
            for outputs in results if self.reference else []:
                verdict = check(outputs, self._expected, self._method.metric)
                row.error, row.histogram = max(verdict.error, row.error or 0), verdict.histogram
                if verdict.complaint:
                    raise Error(f"its result differs from {self.reference}'s: {verdict.complaint}")

    def time(self) -> None:
        method = self._method
        print(f"strop: timing {method.rounds} rounds", file=sys.stderr)

        def turn(name: str) -> Turn | None:
            if name in self._running:
                with self._attempt(name):
                    return self._running[name].turn(method.turn_seconds)
            return None

        turns = take_turns(turn, self._running, method.rounds, method.warm_up_rounds)
        for name in list(self._running):
            with self._attempt(name):
                facts = self._running[name].facts()
                times = _times_of([each for each in turns[name] if each], self._setup.callers)
                self.rows[name] = dataclasses.replace(self.rows[name], **facts, **times)

    def report(self, names: Sequence[str]) -> dict[str, Any]:
        rows = [self.rows[name] for name in names]
        if self.reference is None:  # those that were tried say why
            rows += [row for row in self.rows.values() if row.engine not in names]
        return {
            "reference": self.reference,
            "fastest_peer": _add_speedups(rows) if self.reference else None,
            "engines": [dataclasses.asdict(row) for row in rows],
        }


def _times_of(turns: Sequence[Turn], callers: int) -> dict[str, Any]:
    calls = np.concatenate([turn.latencies for turn in turns]) * 1e3
    rounds = [
        statistics.median(latencies) if callers == 1 else elapsed / len(latencies)
        for latencies, elapsed in turns
    ]
    return {
        "min_ms": float(calls.min()),
        "mean_ms": float(calls.mean()),
        "max_ms": float(calls.max()),
        "deviation_ms": float(calls.std()),
        "p99_ms": float(np.percentile(calls, 99)),
        # A turn in a fast spell has more calls, and must not count for more.
        "median_ms": statistics.median(statistics.median(turn.latencies) for turn in turns) * 1e3,
        "iter_per_sec": calls.size / sum(turn.elapsed for turn in turns),
        "rounds_ms": [seconds * 1e3 for seconds in rounds],
    }


def _add_speedups(rows: Sequence[Row]) -> str | None:
    """Returns the fastest peer: the one that does best against strop in the same rounds. strop itself counts
    only if there is no other."""
    timed = [row for row in rows if row.rounds_ms]
    peers = [row for row in timed if row.engine in PEERS]
    fastest = min(
        peers, key=lambda r: (r.engine == AGAIN, speedup(timed[0].rounds_ms, r.rounds_ms)[0]), default=None
    )
    if fastest is None:
        return None
    for row in timed:
        row.speedup, interval = speedup(row.rounds_ms, fastest.rounds_ms)
        if interval and row is not fastest:
            row.speedup_low, row.speedup_high = interval
    return fastest.engine


def _engines_for(model: Model, setup: Setup, peers: Sequence[str]) -> list[str]:
    """In the order of the report."""
    if setup.is_remote or model.is_artifact:
        return ["strop"]
    # In training "strop" is `torch.compile` already, and that takes neither ONNX nor calibration data.
    has_one_way = setup.trains or model.is_onnx or "calibration" in setup.options or setup.precision == "auto"
    return [*(["strop"] if has_one_way else OWN), *(peer for peer in PEERS if peer in peers)]


def compare(model: Model, load: Callable[[], Model], setup: Setup, method: Method) -> dict[str, Any]:
    """`load` gives the same model again, in another process."""
    names = _engines_for(model, setup, method.peers)
    with tempfile.TemporaryDirectory(prefix="strop-bench-", ignore_cleanup_errors=True) as folder:
        comparison = Comparison(model, load, setup, method, folder)
        try:
            if not model.is_onnx:
                comparison.expect_eager()
            for name in ("onnxruntime", "openvino"):
                if comparison.reference is None and not model.is_artifact:
                    comparison.enter(name, as_reference=True)
            # The reference ran in the model's own precision, so it stays as a peer only if that is asked for.
            entered = comparison.rows.keys() & names if setup.precision in _AS_EXACT_AS_FLOAT32 else set()
            comparison.dismiss(*comparison.rows.keys() - entered)
            for name in names:
                if name not in entered:
                    comparison.enter(name)
            comparison.time()
        finally:
            comparison.dismiss(*ENGINES)
    return comparison.report(names)

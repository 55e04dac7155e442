"""`strop bench`: each engine in a process of its own, timed in short turns.

An idle engine's threads may spin, so its process is stopped while another has its turn.
"""

import contextlib
import ctypes
import dataclasses
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from strop import _core
from strop._cli.engines import OWN, PEERS, Settings, arrays_of
from strop._cli.inputs import Wishes
from strop._cli.models import load_model
from strop._errors import Error
from strop._report import table

_TOLERANCE = 1e-4
_SECONDS_PER_TURN = 0.15
_WARM_UP_CALLS = 2
_SECONDS_TO_EXIT = 5
_SET_PARENT_DEATH_SIGNAL = 1
_NO_TELEMETRY = {
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def time_calls(call: Any) -> float:
    """The median seconds of a call, over one turn."""
    for _ in range(_WARM_UP_CALLS):
        call()
    times: list[float] = []
    deadline = time.perf_counter() + _SECONDS_PER_TURN
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _serve(pipe: Connection, engine: str, name: str, wishes: Wishes, settings: Settings) -> None:
    """Sends the first result, or the reason that there is none; then a time for each request."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)  # or it could stay stopped for ever
    os.environ.update(_NO_TELEMETRY)
    os.dup2(2, 1)  # whatever an engine prints must not mix with the report
    try:
        call = (OWN | PEERS)[engine](load_model(name, wishes), settings)
        pipe.send(arrays_of(call()))
    except Exception as error:  # noqa: BLE001 - it becomes the engine's row in the report
        pipe.send(str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}")
        return
    with contextlib.suppress(EOFError):  # the request to exit
        while pipe.recv():
            pipe.send(time_calls(call))


@dataclasses.dataclass
class Result:
    engine: str
    failure: str | None = None
    error: float | None = None
    """Relative, in the L2 norm, against the reference engine."""
    milliseconds: float | None = None
    speedup: float | None = None
    """Over the fastest peer: the median ratio of the two's times in one round."""
    turns: list[float] = dataclasses.field(default_factory=list)


class _Worker:
    def __init__(self, engine: str, name: str, wishes: Wishes, settings: Settings) -> None:
        self.result = Result(engine)
        self.outputs: list[Any] = []
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, engine, name, wishes, settings))
        self._process.start()
        far_end.close()

    def _signal(self, number: int) -> None:
        if self._process.pid is not None and self._process.is_alive():
            os.kill(self._process.pid, number)

    def _receive(self) -> Any:
        try:
            message = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            message = f"its process ended with status {self._process.exitcode}"
        self._signal(signal.SIGSTOP)
        if isinstance(message, str):
            self.result.failure = message
        return None if self.result.failure else message

    def wait_until_ready(self) -> None:
        self.outputs = self._receive() or []

    def take_turn(self) -> None:
        if self.result.failure is None:
            self._pipe.send(True)
            self._signal(signal.SIGCONT)
            if seconds := self._receive():
                self.result.turns.append(seconds * 1e3)

    def close(self) -> None:
        self._pipe.close()
        self._signal(signal.SIGCONT)
        self._process.join(_SECONDS_TO_EXIT)
        self._process.kill()
        self._process.join()


def _relative_error(outputs: Sequence[Any], reference: Sequence[Any]) -> float:
    if [array.shape for array in outputs] != [array.shape for array in reference]:
        return float("inf")
    errors = [0.0]
    for got, expected in zip(outputs, reference, strict=True):
        got, expected = got.astype(np.float64), expected.astype(np.float64)
        differs = ~((got == expected) | (np.isnan(got) & np.isnan(expected)))
        size = np.linalg.norm(expected[np.isfinite(expected)]) or 1.0
        errors.append(
            float(np.nan_to_num(np.linalg.norm(got[differs] - expected[differs]) / size, nan=np.inf))
        )
    return max(errors)


def _summarise(workers: Sequence[_Worker]) -> dict[str, Any]:
    running = [worker for worker in workers if worker.result.failure is None]
    reference = next((worker for worker in running if worker.result.engine in PEERS), None)
    for worker in running:
        result = worker.result
        result.milliseconds = statistics.median(result.turns)
        if reference is not None:
            result.error = _relative_error(worker.outputs, reference.outputs)
            if result.error > _TOLERANCE:
                result.failure = f"its result differs from {reference.result.engine}'s by {result.error:.2g}"
                result.error = min(result.error, sys.float_info.max)
    right = [worker.result for worker in running if worker.result.failure is None]
    fastest = min((r for r in right if r.engine in PEERS), key=lambda r: r.milliseconds or 0, default=None)
    if fastest is not None:
        for result in right:
            result.speedup = statistics.median(
                a / b for a, b in zip(fastest.turns, result.turns, strict=True)
            )
    return {
        "reference": reference.result.engine if reference else None,
        "fastest_peer": fastest.engine if fastest else None,
        "engines": [dataclasses.asdict(worker.result) for worker in workers],
    }


def bench(name: str, wishes: Wishes, peers: Sequence[str], settings: Settings, rounds: int) -> dict[str, Any]:
    settings = {**settings, "threads": settings.get("threads") or _core.available_cores()}
    # Here first, so that a bad model is one error and not one for each engine.
    model = load_model(name, wishes)
    own = ["strop"] if model.is_onnx else list(OWN)
    with contextlib.ExitStack() as stack:
        workers = []
        for engine in [*own, *(peer for peer in PEERS if peer in peers)]:
            print(f"strop: preparing {engine}", file=sys.stderr)
            # Only the first tunes. torch.compile finds its results in the database.
            worker = _Worker(engine, name, wishes, settings if engine == "strop" else {**settings, "tune": 0})
            stack.callback(worker.close)
            worker.wait_until_ready()
            if engine == "strop" and worker.result.failure:
                raise Error(worker.result.failure)
            workers.append(worker)
        print(f"strop: timing {rounds} rounds", file=sys.stderr)
        for _ in range(rounds):
            for worker in workers:
                worker.take_turn()
    inputs = {key: list(value.shape) for key, value in model.inputs.items()}
    facts = {
        "model": name,
        "inputs": inputs,
        "processor": _core.processor_name(),
        "threads": settings["threads"],
    }
    return facts | _summarise(workers)


def describe(report: dict[str, Any]) -> str:
    """A column for each engine."""
    results = [Result(**engine) for engine in report["engines"]]

    def row(title: str, field: str, form: str) -> list[str]:
        return [
            title,
            *("-" if getattr(r, field) is None else form.format(getattr(r, field)) for r in results),
        ]

    rows = [row("", "engine", "{}"), row("ms", "milliseconds", "{:.2f}")]
    if report["fastest_peer"]:
        rows.append(row(f"speed against {report['fastest_peer']}", "speedup", "{:.2f}x"))
        rows.append(row(f"error against {report['reference']}", "error", "{:.0e}"))
    inputs = ", ".join(f"{name} {shape}" for name, shape in report["inputs"].items())
    lines = [f"{report['model']}: {inputs}; float32, {report['threads']} threads of {report['processor']}"]
    lines.append(table(rows, right_aligned=range(1, len(results) + 1)))
    lines.extend(f"{r.engine}: {r.failure.splitlines()[0]}" for r in results if r.failure)
    return "\n".join(lines)

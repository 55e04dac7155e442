"""An engine in a process of its own. Its idle threads may spin, so it is stopped between its turns."""

import contextlib
import ctypes
import importlib.metadata
import multiprocessing
import os
import signal
import tempfile
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from strop import _core
from strop._cli.bench.engines import ENGINES
from strop._cli.bench.gpu import with_waits
from strop._cli.bench.setup import Ready, Setup
from strop._cli.bench.turns import SETTLING_CALLS, Callers, Turn, keep_freed_memory, time_calls
from strop._cli.models import Model, arrays_of
from strop._errors import Error

_DISTURBING_SHARE = 0.1  # of a thread's time, spent waiting for a core
_SECONDS_TO_EXIT = 5
_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG


def reason_of(error: BaseException) -> str:
    """As a report gives it."""
    if isinstance(error, ModuleNotFoundError):
        return f"the Python package '{error.name}' is not installed"
    text = str(error).strip()
    return text if isinstance(error, Error) else f"{type(error).__name__}: {text}"


def _peak_megabytes() -> float:
    with open("/proc/self/status", encoding="utf-8") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6


def _compiled_share(ready: Ready) -> float:
    call, start = ready.new_call(), time.perf_counter()
    return _core.seconds_in_kernels(lambda: time_calls(call)) / (time.perf_counter() - start)


def _seconds_without_a_core() -> float:
    """That this process's threads have spent ready to run. Not every kernel counts them."""
    nanoseconds = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # the thread has ended
            nanoseconds += int(path.read_text().split()[1])
    return nanoseconds / 1e9


def _take_turns(pipe: Connection, callers: Callers, setup: Setup) -> dict[str, Any]:
    """One for each number of seconds that arrives. Returns a note if other work disturbed them."""
    waited, elapsed = 0.0, 0.0
    while (length := pipe.recv()) is not None:
        start, before = time.perf_counter(), _seconds_without_a_core()
        turn = callers.turn(length)
        waited += _seconds_without_a_core() - before
        elapsed += time.perf_counter() - start
        pipe.send(turn)
    share = waited / (elapsed * setup.threads)
    if setup.callers > 1 or share < _DISTURBING_SHARE:  # callers may wait for each other's cores
        return {}
    return {"note": f"its threads waited for a core {share:.0%} of the time, so its times mean little"}


def _answer(pipe: Connection, name: str, load: Callable[[], Model], setup: Setup) -> None:
    """Sends each caller's outputs, then its turns, and then its facts."""
    engine, model = ENGINES[name], load()
    importlib.import_module(engine.module)
    originals = {} if model.is_onnx else {key: x.detach().clone() for key, x in model.inputs.items()}
    start = time.perf_counter()
    ready = engine.prepare(model, setup)
    if setup.device == "cuda":
        ready = with_waits(ready)
    ready.new_call()()
    seconds = time.perf_counter() - start
    keep_freed_memory()
    callers = Callers(ready.new_call, setup.callers)
    callers.each(lambda call: [call() for _ in range(SETTLING_CALLS)])
    for key, original in originals.items():
        if not model.inputs[key].equal(original):  # the model writes to it
            model.inputs[key].detach().copy_(original)
    pipe.send(callers.each(lambda call: arrays_of(call())))
    facts = _take_turns(pipe, callers, setup)
    facts = ready.facts() | facts | {"compile_seconds": seconds, "peak_megabytes": _peak_megabytes()}
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # such as onnxruntime-gpu
        facts["version"] = importlib.metadata.version(engine.package or engine.module)
    is_on_gpu = setup.device == "cuda" or _core.is_gpu_name(str(setup.options.get("target")))
    if engine.module == "strop" and not is_on_gpu:
        facts["compiled_share"] = _compiled_share(ready)
    pipe.send(facts)


def _serve(pipe: Connection, folder: str, name: str, load: Callable[[], Model], setup: Setup) -> None:
    """The engine's process. It sends a failure as a string, which no other message is."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)  # or it could stay stopped for ever
    # The parent ends it. A stopped process gets SIGHUP when the shell that started the benchmark exits.
    for ignored in (signal.SIGINT, signal.SIGHUP):
        signal.signal(ignored, signal.SIG_IGN)
    os.dup2(2, 1)  # whatever an engine prints must not mix with the report
    # Compile times are on empty caches.
    os.environ.update(dict.fromkeys(("STROP_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), folder))
    tempfile.tempdir = folder
    warnings.simplefilter("ignore", FutureWarning)  # that TorchScript is deprecated
    try:
        _answer(pipe, name, load, setup)
    except EOFError:
        return  # the request to exit
    except Exception as error:  # noqa: BLE001 - it becomes the engine's row in the report
        with contextlib.suppress(ConnectionError):  # the parent has gone on without it
            pipe.send(reason_of(error))


class EngineProcess:
    """Each request raises an Error if the engine has failed."""

    def __init__(
        self, name: str, load: Callable[[], Model], setup: Setup, folder: str, timeout: float
    ) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._timeout, self._is_idle = timeout, False
        self._asked = time.monotonic()
        arguments = far_end, tempfile.mkdtemp(dir=folder), name, load, setup
        self._process = context.Process(target=_serve, args=arguments)
        self._process.start()
        far_end.close()

    def _signal(self, number: int) -> None:
        if self._process.pid is not None and self._process.is_alive():
            os.kill(self._process.pid, number)

    def _receive(self) -> Any:
        self._is_idle = False
        try:
            if not self._pipe.poll(max(self._asked + self._timeout - time.monotonic(), 0)):
                raise Error(f"it gave no answer in {self._timeout:g} s; --timeout allows more")
            message = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(_SECONDS_TO_EXIT)
            status = self._process.exitcode or 0
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise Error(f"its process ended: {cause}") from None
        finally:
            self._signal(signal.SIGSTOP)
        self._is_idle = True
        if isinstance(message, str):
            raise Error(message)
        return message

    def _ask(self, request: float | None) -> Any:
        with contextlib.suppress(ConnectionError):  # receiving says how it ended
            self._pipe.send(request)
        self._signal(signal.SIGCONT)
        self._asked = time.monotonic()
        return self._receive()

    def outputs(self) -> list[list[Any]]:
        """Of each caller. This comes first."""
        return list(self._receive())

    def turn(self, seconds: float) -> Turn:
        return Turn(*self._ask(seconds))

    def facts(self) -> dict[str, Any]:
        """This comes last."""
        return dict(self._ask(None))

    def close(self) -> None:
        self._pipe.close()  # which asks it to exit
        self._signal(signal.SIGCONT)
        self._process.join(_SECONDS_TO_EXIT if self._is_idle else 0)
        self._process.kill()
        self._process.join()

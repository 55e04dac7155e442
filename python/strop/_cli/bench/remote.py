"""strop on a runner's machine, in the place of an EngineProcess. Its times have no network in them."""

import time
from typing import Any

from strop import _core
from strop._artifact import on_its_runner
from strop._cli.bench.engines import kernel_counts
from strop._cli.bench.setup import Setup
from strop._cli.bench.turns import Turn
from strop._cli.models import Model, arrays_of, compile_model


class RemoteEngine:
    def __init__(self, model: Model, setup: Setup) -> None:
        start = time.perf_counter()
        self._fast = on_its_runner(compile_model(model, setup.options))
        self._compile_seconds = time.perf_counter() - start
        self._inputs = list(model.inputs.values())

    def outputs(self) -> list[list[Any]]:
        return [arrays_of(self._fast(*self._inputs))]

    def turn(self, seconds: float) -> Turn:
        """The first call wakes the threads, and does not count."""
        latencies = self._fast._time_there(self._inputs, seconds)
        kept = latencies[1:] or latencies
        return Turn(kept, sum(kept))

    def facts(self) -> dict[str, Any]:
        own = {"compile_seconds": self._compile_seconds, "version": _core.__version__}
        return kernel_counts(self._fast) | own

    def close(self) -> None:
        del self._fast

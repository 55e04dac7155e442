"""One budget for all the graphs of a PyTorch model."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from strop import _core
from strop._locks import new_lock
from strop._progress import tuning_progress
from strop._tuning import Tuning

_LEAST_SHARE = 0.1
"""Of the seconds. Less than this is not worth starting with."""


@dataclasses.dataclass
class UntunedGraph:
    """A graph that has been compiled without tuning."""

    sample: Callable[[list[Any]], "_core._Sample"]
    """It adds whatever must stay alive to the list."""
    options: _core.CompileOptions
    compile_again: Callable[[], None]


class Budget:
    """Graphs join as they are compiled, and are tuned together. Later ones get what is left."""

    def __init__(self, tuning: Tuning) -> None:
        self._left = tuning._for_core()
        self._least_seconds = 0 if math.isinf(self._left.seconds) else _LEAST_SHARE * self._left.seconds
        self._lock = new_lock()
        self.is_open = True
        self.waiting: list[UntunedGraph] = []
        self.outcome: _core.TuningProgress | None = None

    def spend(self) -> None:
        with self._lock:
            graphs, self.waiting = self.waiting, []
            if not graphs or not self.is_open:
                return
            self.is_open = False
            alive: list[Any] = []
            with tuning_progress() as report:
                self.outcome = _core.tune(
                    [g.sample(alive) for g in graphs], graphs[0].options, self._left, report
                )
            for graph in graphs:
                graph.compile_again()
            self._left.seconds -= self.outcome.elapsed
            self._left.num_trials -= self.outcome.trials
            self.is_open = self._left.seconds > self._least_seconds and self._left.num_trials > 0

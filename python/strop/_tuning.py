"""`strop.Tuning`."""

import dataclasses
import importlib.util
import math
import numbers
import os

from strop import _core

STRATEGIES = ("evolutionary", "genetic", "grid", "random")
GRAPH_TUNERS = ("auto", "dp", "pbqp", "greedy", "off")
LAYOUTS = ("NHWC", "NCHW", *(f"NCHW{block}c" for block in (4, 8, 16, 32, 64)))

_USUAL_SECONDS = 60
_LARGEST_COUNT = 2**31 - 1


def xgboost_library() -> str:
    """Its path, or nothing if the extra is not installed. The package itself is slow to import."""
    spec = importlib.util.find_spec("xgboost")
    path = os.path.join(os.path.dirname(spec.origin), "lib", "libxgboost.so") if spec and spec.origin else ""
    return path if os.path.exists(path) else ""


@dataclasses.dataclass(frozen=True)
class Tuning:
    """Finer control than `tune=SECONDS`. The search ends at the first limit that it reaches.

    Attributes:
        seconds: of wall clock. The default is 60, or no limit if trials are limited.
        num_trials: candidates in all. 0 only solves the layouts again, from stored records.
        max_trials_per_task: candidates for each task.
        early_stopping: leave a task after this many candidates without a gain.
        strategy: "evolutionary", "genetic", "grid" or "random".
        seed: of the search.
        number: runs whose mean is one timing.
        repeat: timings of a candidate, of which the median counts. The default is 5, or 2 for a slow one.
        min_repeat_ms: add runs until a timing is this long.
        cpu_flush: empty all caches before each run. By default they are as inside the model.
        cooldown_ms: a pause before each candidate.
        timeout: seconds after which a candidate is given up.
        graph_tuner: "auto", "dp", "pbqp", "greedy" or "off".
        layout: tune and use only this one, such as "NCHW16c".
    """

    seconds: float | None = None
    _: dataclasses.KW_ONLY
    num_trials: int | None = None
    max_trials_per_task: int | None = None
    early_stopping: int | None = None
    strategy: str = "evolutionary"
    seed: int = 0
    number: int = 1
    repeat: int | None = None
    min_repeat_ms: float = 0
    cpu_flush: bool = False
    cooldown_ms: float = 0
    timeout: float = 10
    graph_tuner: str = "auto"
    layout: str | None = None

    def __post_init__(self) -> None:
        def require(name: str, valid: bool, expected: str) -> None:
            if not valid and getattr(self, name) is not getattr(Tuning, name):
                raise ValueError(f"'{name}' must be {expected}, not {getattr(self, name)!r}")

        def is_a(kind: type, name: str, least: float, most: float) -> bool:
            value = getattr(self, name)
            is_number: bool = isinstance(value, kind) and not isinstance(value, bool)
            return is_number and least <= value <= most

        counts = {
            "num_trials": 0,
            "seed": 0,
            "max_trials_per_task": 1,
            "early_stopping": 1,
            "number": 1,
            "repeat": 1,
        }
        for name, least in counts.items():
            most = 2**64 - 1 if name == "seed" else _LARGEST_COUNT
            require(name, is_a(numbers.Integral, name, least, most), f"a whole number from {least} to {most}")
        for name in ("seconds", "timeout"):
            require(name, is_a(numbers.Real, name, math.ulp(0), _LARGEST_COUNT), "a number above 0")
        for name in ("min_repeat_ms", "cooldown_ms"):
            require(name, is_a(numbers.Real, name, 0, 60_000), "a number from 0 to 60000")
        require("cpu_flush", self.cpu_flush in (True, False), "True or False")
        for name, choices in (("strategy", STRATEGIES), ("graph_tuner", GRAPH_TUNERS), ("layout", LAYOUTS)):
            require(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")

    def _for_core(self) -> _core.Tuning:
        core = _core.Tuning()
        for name, value in dataclasses.asdict(self).items():
            if value is not None:
                setattr(core, name, type(getattr(core, name))(value))
        if self.seconds is None and self.num_trials is None and self.max_trials_per_task is None:
            core.seconds = _USUAL_SECONDS
        core.xgboost = xgboost_library()
        return core

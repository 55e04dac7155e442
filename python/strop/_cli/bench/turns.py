"""Timing in short turns, and what the turns of two engines say of their ratio."""

import concurrent.futures
import ctypes
import math
import random
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

Call = Callable[[], Any]
Result = TypeVar("Result")
Engine = TypeVar("Engine")

USUAL_SECONDS = 0.15  # of a turn
SETTLING_CALLS = 2  # after which TorchScript optimises
_WARM_UP_SHARE = 0.1
_CONFIDENCE = 0.95
_BETWEEN_PROCESSES = 0.02
"""Where a process's pages lie changes its time by about this much in every round, so rounds cannot show it.
It was measured on copies of one program."""


def keep_freed_memory() -> None:
    """Stops malloc from giving memory back, or each call would be timed on its large tensors' page faults."""
    trim_threshold, mmap_max = -1, -4  # glibc's M_TRIM_THRESHOLD and M_MMAP_MAX
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**31 - 1)


def _calls_for(call: Call, seconds: float) -> list[float]:
    """The time of each, of which there is at least one."""
    times: list[float] = []
    now = time.perf_counter()
    deadline = now + seconds
    while not times or now < deadline:
        start = now
        call()
        now = time.perf_counter()
        times.append(now - start)
    return times


def time_calls(call: Call, seconds: float = USUAL_SECONDS) -> float:
    """The median seconds of a call, over one turn."""
    _calls_for(call, _WARM_UP_SHARE * seconds)
    return statistics.median(_calls_for(call, seconds))


def take_turns(
    turn: Callable[[Engine], Result],
    engines: Iterable[Engine],
    rounds: int,
    warm_up: int = 0,
    pause: float = 0,
) -> dict[Engine, list[Result]]:
    """What each engine's turn gave in each round after the `warm_up` ones.

    The order changes, so that none always follows the same one. In the pause, the last one's threads stop
    spinning.
    """
    results: dict[Engine, list[Result]] = {engine: [] for engine in engines}
    order = random.Random(0)
    for _ in range(warm_up + rounds):
        for engine in order.sample(list(results), len(results)):
            time.sleep(pause)
            results[engine].append(turn(engine))
    return {engine: own[warm_up:] for engine, own in results.items()}


def median_ratio(numerators: Iterable[float], denominators: Iterable[float]) -> float:
    """Within the same rounds, since a shared machine's speed changes between them."""
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


class Turn(NamedTuple):
    latencies: list[float]
    elapsed: float


class Callers:
    """Threads that each have a call of their own, and last from turn to turn. One caller needs no thread."""

    def __init__(self, new_call: Callable[[], Call], count: int) -> None:
        self._threads = [concurrent.futures.ThreadPoolExecutor(1) for _ in range(count if count > 1 else 0)]
        self._calls = [thread.submit(new_call).result() for thread in self._threads] or [new_call()]

    def each(self, work: Callable[[Call], Result]) -> list[Result]:
        """All at once."""
        if not self._threads:
            return [work(self._calls[0])]
        together = threading.Barrier(len(self._threads))

        def start(call: Call) -> Result:
            together.wait()
            return work(call)

        started = [
            thread.submit(start, call) for thread, call in zip(self._threads, self._calls, strict=True)
        ]
        return [future.result() for future in started]

    def turn(self, seconds: float) -> Turn:
        """The first calls wake the threads and take the caches over, and do not count."""
        self.each(lambda call: _calls_for(call, _WARM_UP_SHARE * seconds))
        start = time.perf_counter()
        latencies = self.each(lambda call: _calls_for(call, seconds))
        return Turn([each for own in latencies for each in own], time.perf_counter() - start)


def median_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """At 95%, by the sign test, which assumes no distribution. Fewer than six values give none."""
    count, outside = len(values), 0
    ways = 1  # in which at most `outside` of them lie below the true median
    while 2 * ways / 2**count <= 1 - _CONFIDENCE:
        outside += 1
        ways += math.comb(count, outside)
    ordered = sorted(values)
    return (ordered[outside - 1], ordered[-outside]) if outside else None


def speedup(own: Sequence[float], other: Sequence[float]) -> tuple[float, tuple[float, float] | None]:
    """From two processes' times in the same rounds: the median ratio, and its interval."""
    logarithms = [math.log(b / a) for a, b in zip(own, other, strict=True)]
    middle, ends = statistics.median(logarithms), median_interval(logarithms)
    if ends is None:
        return math.exp(middle), None
    below, above = (math.hypot(end - middle, _BETWEEN_PROCESSES) for end in ends)
    return math.exp(middle), (math.exp(middle - below), math.exp(middle + above))

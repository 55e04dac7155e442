"""The counters of this process."""

import dataclasses

from strop._locks import new_lock


@dataclasses.dataclass
class Stats:
    compilations: int = 0
    """Graphs that were compiled."""
    cache_hits: int = 0
    """Those among them whose machine code all came from the cache on disk."""
    fallbacks: int = 0
    """Operators that were left to PyTorch."""


_counters = Stats()
_lock = new_lock()


def stats() -> Stats:
    """Return a snapshot of this process's counters."""
    with _lock:
        return dataclasses.replace(_counters)


def count(*, compilations: int = 0, cache_hits: int = 0, fallbacks: int = 0) -> None:
    with _lock:
        _counters.compilations += compilations
        _counters.cache_hits += cache_hits
        _counters.fallbacks += fallbacks

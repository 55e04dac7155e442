"""What an engine is given, and what it gives back."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from strop._cli.bench.turns import Call
from strop._runner import url_of


@dataclasses.dataclass(frozen=True)
class Setup:
    options: Mapping[str, Any]
    """strop's own."""
    threads: int
    callers: int = 1
    tvm_trials: int = 0
    trains: bool = False
    device: str = "cpu"
    inductor_searches: bool = True

    @property
    def precision(self) -> str:
        return str(self.options.get("precision", "fp32"))

    @property
    def is_remote(self) -> bool:
        return url_of(self.options.get("runner")) is not None

    @property
    def threads_of_a_caller(self) -> int:
        """For an engine whose callers would each start that many."""
        return max(self.threads // self.callers, 1)


@dataclasses.dataclass(frozen=True)
class Ready:
    new_call: Callable[[], Call]
    """Each calling thread calls it once."""
    facts: Callable[[], dict[str, Any]] = dict
    """For its row of the report, once it has run."""

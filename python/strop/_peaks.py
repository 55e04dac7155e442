"""The most that a machine does, as measured."""

import dataclasses
from typing import Any, NamedTuple

from strop import _core


class Level(NamedTuple):
    name: str
    bytes: int
    bandwidth: float


@dataclasses.dataclass(frozen=True)
class Peaks:
    flops: float
    """In float32. It is 0 if the processor has no fused multiply-add."""
    levels: tuple[Level, ...]

    @classmethod
    def measure(cls, threads: int, openmp: bool, runner: _core.Runner | None = None) -> "Peaks":
        flops, levels = _core.measure_peaks(threads, openmp, runner)
        return cls(flops, tuple(Level(*level) for level in levels))

    def best_with(self, other: "Peaks") -> "Peaks":
        """A shared machine has slow spells, which are not its peak."""
        return Peaks(max(self.flops, other.flops), tuple(map(max, self.levels, other.levels)))

    def holding(self, size: float) -> Level:
        """The fastest level that has room for this many bytes."""
        return next((level for level in self.levels if size <= level.bytes), self.levels[-1])

    def seconds_for(self, operations: float) -> float:
        return operations / self.flops if self.flops else 0

    def as_dict(self) -> dict[str, Any]:
        bandwidths = {level.name: level.bandwidth / 1e9 for level in self.levels}
        return {"gflops": self.flops / 1e9, "gigabytes_per_second": bandwidths}

    def __str__(self) -> str:
        rates = [f"{self.flops / 1e9:.0f} GFLOP/s"] * bool(self.flops)
        rates += [f"{level.bandwidth / 1e9:.0f} GB/s in {level.name}" for level in self.levels]
        return ", ".join(rates)


UNMEASURED = Peaks(0, ())

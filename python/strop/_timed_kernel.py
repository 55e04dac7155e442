"""One row of a profile."""

import dataclasses
import os


@dataclasses.dataclass(frozen=True)
class TimedKernel:
    """The figures are sums over its `runs` in one call of the model."""

    layers: list[str]
    operators: str
    kind: str
    result: str
    layout: str
    algorithm: str
    schedule: str
    tuned: bool
    runs: int
    flops: float
    """As the model states them."""
    executed_flops: float
    bytes: int
    milliseconds: float
    gflops: float
    gigabytes_per_second: float
    bound: str
    """What sets the floor: "compute", or the level of memory that takes longest."""
    floor_milliseconds: float
    share_of_roofline: float
    lost_milliseconds: float

    @property
    def title(self) -> str:
        """Such as "block.0.{conv, norm}"."""
        shared = os.path.commonprefix(self.layers)  # noqa: RUF071 - they are no paths
        cut = max(shared.rfind(mark) for mark in "./") + 1 if len(self.layers) > 1 else 0
        names = ", ".join(layer[cut:] for layer in self.layers) or self.operators or "a copy"
        return f"{shared[:cut]}{{{names}}}" if cut else names


COLUMNS = (
    *("layers", "kind", "layout", "algorithm", "ms", "share"),
    *("GFLOP/s", "GB/s", "bound by", "of roofline", "ms lost"),
)
NUMERIC_COLUMNS = (4, 5, 6, 7, 9, 10)


def cells_of(kernel: TimedKernel, total_milliseconds: float) -> list[str]:
    return [
        kernel.title,
        kernel.kind + f", {kernel.runs} times" * (kernel.runs > 1),
        kernel.layout,
        kernel.algorithm,
        f"{kernel.milliseconds:.4f}",
        f"{kernel.milliseconds / (total_milliseconds or 1):.1%}",
        f"{kernel.gflops:.0f}",
        f"{kernel.gigabytes_per_second:.0f}",
        kernel.bound,
        f"{kernel.share_of_roofline:.0%}",
        f"{kernel.lost_milliseconds:.4f}",
    ]

"""`strop.tasks`."""

import dataclasses
from typing import Any

from strop._compile import compile
from strop._compiled import CompiledModel


@dataclasses.dataclass(frozen=True)
class Task:
    """Kernels that are equal, and so are tuned as one."""

    name: str
    operators: str
    """Of the first of them."""
    count: int
    flops: float
    """Of one kernel."""
    sizes: tuple[int, int] | None
    """If any sizes are dynamic, the range of their product that tuning on these inputs would cover."""
    schedule: str
    tuned: bool


def tasks_of(compiled: CompiledModel) -> list[Task]:
    found: dict[tuple[str, Any], Task] = {}
    for t in (task for program in compiled._programs for task in program.core.tasks):
        count = t.count + (found[t.key, t.sizes].count if (t.key, t.sizes) in found else 0)
        found[t.key, t.sizes] = Task(t.name, t.origin, count, t.operations, t.sizes, t.schedule, t.tuned)
    return sorted(found.values(), key=lambda task: -task.count * task.flops)


def tasks(model: Any, inputs: Any = None, **options: Any) -> list[Task]:
    """What tuning would work on, with the most arithmetic first. It takes what `strop.compile` does."""
    return tasks_of(compile(model, inputs, **options))

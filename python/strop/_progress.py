"""What the user sees while tuning runs, on stderr."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from strop import _core

Report = Callable[[_core.TuningProgress], None]

_SECONDS_BETWEEN_LINES = 5


def _describe(progress: _core.TuningProgress) -> str:
    text = (
        f"{progress.candidates} candidates, {progress.before * 1e3:.2f} ms -> {progress.after * 1e3:.2f} ms"
    )
    return text + (f", {progress.rejected} rejected for a wrong result" if progress.rejected else "")


def _plain_lines(seconds: float) -> Report:
    last_line = -float(_SECONDS_BETWEEN_LINES)

    def report(progress: _core.TuningProgress) -> None:
        nonlocal last_line
        if progress.done or progress.elapsed >= last_line + _SECONDS_BETWEEN_LINES:
            last_line = progress.elapsed
            state = "tuned in" if progress.done else "tuning,"
            print(
                f"strop: {state} {progress.elapsed:.0f} of {seconds:g} s: {_describe(progress)}",
                file=sys.stderr,
            )

    return report


@contextlib.contextmanager
def tuning_progress(seconds: float) -> Iterator[Report]:
    """A bar on a terminal, and a line every few seconds elsewhere."""
    if seconds == 0 or not sys.stderr.isatty():
        yield _plain_lines(seconds)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    columns = ("strop: tuning", BarColumn(), TimeRemainingColumn(), "{task.description}")
    # It is redrawn only between rounds, since a thread of its own would disturb the timings.
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as bar:
        task = bar.add_task("", total=seconds)
        yield lambda progress: bar.update(
            task,
            completed=seconds if progress.done else progress.elapsed,
            description=_describe(progress),
            refresh=True,
        )

"""What the user sees of tuning: its progress on stderr, and its outcome."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from strop import _core
from strop._report import counted, printable, table

Report = Callable[[_core.TuningProgress], None]

_SECONDS_BETWEEN_LINES = 5
_SECONDS_BETWEEN_FRAMES = 0.5
_ROWS_AROUND_THE_TABLE = 4


def _task_facts(task: _core.TaskSummary, peak: float) -> dict[str, Any]:
    rate = task.operations / task.seconds if task.seconds else 0
    return {
        "name": task.name,
        "operators": task.origin,
        "layers": list(dict.fromkeys(task.layers)),
        "count": task.count,
        "sizes": task.sizes,
        "trials": task.trials,
        "milliseconds": task.seconds * 1e3,
        "gflops": rate / 1e9,
        "share_of_peak": rate / peak if peak else None,
        "schedule": task.schedule,
    }


def _layout_facts(report: _core.LayoutReport) -> dict[str, Any]:
    measured = report.measured_saving
    return {
        **{name: getattr(report, name) for name in ("solver", "optimal", "solving_seconds")},
        "kernels_in_other_layouts": report.changed,
        "conversions": report.conversions,
        "estimated_saving_milliseconds": report.estimated_saving * 1e3,
        "measured_saving_milliseconds": None if measured is None else measured * 1e3,
        "adopted": report.adopted,
    }


def facts_of(progress: _core.TuningProgress) -> dict[str, Any]:
    return {
        "before_milliseconds": progress.before * 1e3,
        "after_milliseconds": progress.after * 1e3,
        "noise_milliseconds": progress.noise * 1e3,
        "seconds": progress.elapsed,
        "candidates": progress.trials,
        "duplicates": progress.twins,
        "failures": progress.failures,
        "learned_model": progress.learned,
        "seconds_by_activity": progress.spent,
        "layouts": [_layout_facts(report) for report in progress.layouts],
        "tasks": [_task_facts(task, progress.peak) for task in progress.tasks],
    }


def task_table(progress: _core.TuningProgress, most: int | None = None, schedules: bool = False) -> str:
    """The costliest first."""
    rows = [("layers", "task", "count", "trials", "ms each", "GFLOP/s", "of peak", "schedule")]
    for task in (_task_facts(task, progress.peak) for task in progress.tasks[:most]):
        share = "" if task["share_of_peak"] is None else f"{task['share_of_peak']:.0%}"
        times = f"{task['milliseconds']:.3g}", f"{task['gflops']:.1f}"
        rows.append(
            (
                printable(", ".join(task["layers"]), 32),
                printable(task["name"], 48),
                str(task["count"]),
                str(task["trials"]),
                *times,
                share,
                task["schedule"],
            )
        )
    return table([row if schedules else row[:-1] for row in rows], right_aligned=range(2, 7))


def _status(progress: _core.TuningProgress) -> str:
    return (
        f"strop: {progress.phase}, {progress.elapsed:.0f} s gone and {progress.left:.0f} s left: "
        f"{progress.trials} candidates, {progress.before * 1e3:.4g} ms before, "
        f"about {progress.after * 1e3:.4g} ms now"
    )


def _about_layouts(report: _core.LayoutReport) -> str:
    text = f"layouts by {report.solver} ({'optimal' if report.optimal else 'not proved optimal'}): "
    if report.changed == 0:
        return text + "the usual ones"
    text += (
        f"unusual ones for {counted(report.changed, 'kernel')}, {counted(report.conversions, 'conversion')}"
    )
    return text if report.adopted else text + "; this showed no gain in the whole model, and was not adopted"


def before_and_after(progress: _core.TuningProgress) -> str:
    text = f"{progress.before * 1e3:.4g} ms before, {progress.after * 1e3:.4g} ms after"
    is_doubtful = 0 < progress.before - progress.after <= progress.noise
    return text + f", which is within the noise of {progress.noise * 1e3:.2g} ms" * is_doubtful


def outcome_text(progress: _core.TuningProgress) -> str:
    spent = sorted(progress.spent.items(), key=lambda item: -item[1])
    lines = [
        f"{counted(progress.trials, 'candidate')}: {before_and_after(progress)}",
        f"{progress.elapsed:.1f} s of tuning: " + ", ".join(f"{name} {time:.1f}" for name, time in spent),
    ]
    if progress.failures:
        kinds = ", ".join(f"{count} ({kind})" for kind, count in progress.failures.items())
        advice = "; a slow kernel may need a longer timeout" * ("time-out" in progress.failures)
        lines.append(f"failed: {kinds}{advice}. `strop db list --json` has the messages.")
    is_alone = len(progress.layouts) == 1
    lines += [_about_layouts(r) for r in progress.layouts if r.changed or (is_alone and r.adopted)]
    if progress.after > progress.before:
        lines.append("this layout is slower, and later compilations use it: `--num-trials 0` chooses again")
    return "\n".join(lines)


def _every(seconds: float, show: Report) -> Report:
    shown = -seconds

    def report(progress: _core.TuningProgress) -> None:
        nonlocal shown
        if progress.phase != "done" and progress.elapsed >= shown + seconds:
            shown = progress.elapsed
            show(progress)

    return report


@contextlib.contextmanager
def _display() -> Iterator[Report]:
    if not sys.stderr.isatty():
        yield _every(
            _SECONDS_BETWEEN_LINES, lambda progress: print(_status(progress), file=sys.stderr, flush=True)
        )
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True)

    def frame(progress: _core.TuningProgress) -> Text:
        rows = task_table(progress, max(console.height - _ROWS_AROUND_THE_TABLE, 1))
        return Text(f"{rows}\n{_status(progress)}", no_wrap=True, overflow="ellipsis")

    # It is redrawn only between timings, which a thread of its own would disturb.
    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield _every(_SECONDS_BETWEEN_FRAMES, lambda progress: live.update(frame(progress), refresh=True))


@contextlib.contextmanager
def tuning_progress() -> Iterator[Report]:
    """A live table on a terminal, and a line every few seconds elsewhere. Then the outcome."""
    latest: _core.TuningProgress | None = None

    def report(progress: _core.TuningProgress) -> None:
        nonlocal latest
        latest = progress
        show(progress)

    try:
        with _display() as show:
            yield report
    except KeyboardInterrupt:
        print(
            "strop: tuning was interrupted. The best so far is stored, and the next run resumes.",
            file=sys.stderr,
        )
        raise
    if latest is not None:
        print("\n".join(f"strop: {line}" for line in outcome_text(latest).splitlines()), file=sys.stderr)

"""What `profile()` returns: each kernel's time inside the whole model, against its roofline."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from typing import Any

from strop import _core
from strop._csv import csv_text
from strop._errors import Error
from strop._escaping import for_terminal
from strop._peaks import UNMEASURED, Peaks
from strop._profile_page import page
from strop._report import Explanation, Inspectable, counted, printable, table
from strop._tensors import has_torch_threads
from strop._timed_kernel import COLUMNS, NUMERIC_COLUMNS, TimedKernel, cells_of
from strop._writing import Path, write_file

_CALLS = 21
_WARM_UP_CALLS = 3
_MOST_EVENTS = 200_000  # trace viewers are slow beyond that
_LAYERS_WIDTH = 60


@dataclasses.dataclass(frozen=True)
class _Site:
    """A kernel's place in the recordings."""

    call: int
    group: int
    program: Inspectable
    core: _core.CompiledFlow
    summary: _core.GroupSummary
    work: _core.GroupWork


def _roofline(work: _core.GroupWork, model_weight_bytes: float, peaks: Peaks) -> tuple[float, str]:
    """The least seconds, and what sets them. Outside a loop, all weights pass between two uses of one."""
    if not peaks.levels:
        return 0, ""
    runs = max(work.runs, 1)
    weights = peaks.holding(model_weight_bytes if runs == 1 else work.weight_bytes / runs)
    activations = peaks.holding(work.activation_bytes / runs)
    parts = [
        (work.weight_bytes / weights.bandwidth, weights.name),
        (work.activation_bytes / activations.bandwidth, activations.name),
    ]
    return max((peaks.seconds_for(work.executed), "compute"), (parts[0][0] + parts[1][0], max(parts)[1]))


def _timed(site: _Site, seconds: float, model_weight_bytes: float, peaks: Peaks) -> TimedKernel:
    work, summary = site.work, site.summary
    floor, bound = _roofline(work, model_weight_bytes, peaks)
    traffic, per_second = work.weight_bytes + work.activation_bytes, 1 / seconds if seconds else 0
    return TimedKernel(
        layers=list(dict.fromkeys(map(site.program.layer_of, summary.layers))),
        operators=summary.origin,
        kind=work.kind or summary.kind,
        result=summary.result,
        layout=work.layout,
        algorithm=work.algorithm or "did not run",
        schedule=work.schedule or summary.schedule,
        tuned=summary.tuned,
        runs=work.runs,
        flops=work.operations,
        executed_flops=work.executed,
        bytes=traffic,
        milliseconds=seconds * 1e3,
        gflops=work.operations * per_second / 1e9,
        gigabytes_per_second=traffic * per_second / 1e9,
        bound=bound if work.runs else "",
        floor_milliseconds=floor * 1e3,
        share_of_roofline=floor * per_second,
        lost_milliseconds=max(seconds - floor, 0) * 1e3,
    )


class Profile(Explanation):
    """The kernels, with the one that loses most time against its roofline first."""

    _kernels: list[tuple[TimedKernel, _Site]]
    _recordings: Sequence[_core.Recording]
    _peaks: Peaks

    def save_html(self, path: Path, title: str = "strop profile") -> None:
        """One self-contained page with the roofline plot, the table and each kernel's code."""
        if not self._peaks.levels:
            raise Error("the page plots rooflines, which a GPU's profile lacks: use save_csv or save_trace")
        assembly: dict[str, str] = {}  # equal kernels go through LLVM once
        codes = []
        for _, site in self._kernels:
            stages = site.core.group_source(site.group, "kernels")
            if stages not in assembly:
                assembly[stages] = site.core.group_source(site.group, "asm")
            codes.append((stages, assembly[stages]))
        summary = self.splitlines()[0]
        write_file(path, page(title, summary, [kernel for kernel, _ in self._kernels], codes, self._peaks))

    def save_trace(self, path: Path) -> None:
        """A typical call in Chrome's trace format, with a row for each thread."""
        kernels = {(site.call, site.group): kernel for kernel, site in self._kernels}
        spans = [
            (kernels[call, group], thread, start, seconds, tasks)
            for call, recording in enumerate(self._recordings)
            for group, thread, start, seconds, tasks in recording.events(
                _MOST_EVENTS // len(self._recordings)
            )
        ]
        first = min((start for _, _, start, _, _ in spans), default=0)
        events = [
            {"name": kernel.title, "cat": kernel.algorithm, "ph": "X", "pid": 0, "tid": thread}
            | {"ts": (start - first) * 1e6, "dur": seconds * 1e6}
            | {"args": {"tasks": tasks, "kind": kernel.kind, "schedule": kernel.schedule}}
            for kernel, thread, start, seconds, tasks in spans
        ]
        write_file(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))

    def save_csv(self, path: Path) -> None:
        """A row for each kernel."""
        rows = [dataclasses.asdict(k) | {"layers": ", ".join(k.layers)} for k, _ in self._kernels]
        header = [field.name for field in dataclasses.fields(TimedKernel)]
        write_file(path, csv_text([header, *(row.values() for row in rows)]))


def _text(
    kernels: Sequence[TimedKernel], total: float, floor: float, threads: int, peaks: Peaks, fallbacks: int
) -> str:
    shown = slice(None if peaks.levels else COLUMNS.index("bound by"))
    rows = [cells_of(kernel, total)[shown] for kernel in kernels]
    summary = f"{len(kernels)} kernels take {total:.3f} ms"
    if peaks.levels:
        summary += (
            f", and their rooflines {floor:.3f} ms. The peaks of {counted(threads, 'thread')} are {peaks}."
        )
    else:
        summary += ". A GPU's peaks are not measured, so there are no rooflines."
    if fallbacks:
        summary += f" Left to PyTorch, and not timed: {counted(fallbacks, 'operator')}."
    shortened = [[printable(row[0], _LAYERS_WIDTH), *row[1:]] for row in rows]
    return f"{summary}\n{table([COLUMNS[shown], *shortened], NUMERIC_COLUMNS)}"


def profile(
    calls: Sequence[tuple[Inspectable, Sequence[Any]]],
    as_torch: bool,
    fallbacks: int = 0,
    runner: _core.Runner | None = None,
) -> Profile:
    """`calls` are a model's programs with their inputs. They run in order, so caches are as in the model."""

    def record() -> list[_core.Recording]:
        return [program.record(inputs, as_torch) for program, inputs in calls]

    def measure_peaks() -> Peaks:
        if any(_core.is_gpu_name(program.core.isa) for program, _ in calls):
            return UNMEASURED
        return Peaks.measure(threads, as_torch and has_torch_threads(), runner)

    record()  # it may compile
    threads = max((program.core.threads for program, _ in calls), default=1)
    before = measure_peaks()
    turns = [record() for _ in range(_WARM_UP_CALLS + _CALLS)][_WARM_UP_CALLS:]
    peaks = before.best_with(measure_peaks())
    times = [[recording.seconds() for recording in turn] for turn in turns]
    typical = turns[sorted(range(_CALLS), key=lambda turn: sum(map(sum, times[turn])))[_CALLS // 2]]
    sites = [
        _Site(call, group, program, program.core, summary, work)
        for call, (program, _) in enumerate(calls)
        for group, (summary, work) in enumerate(zip(program.core.groups(), typical[call].work(), strict=True))
        if not summary.prepares
    ]
    weight_bytes = sum(site.work.weight_bytes / max(site.work.runs, 1) for site in sites)
    timed = [
        (_timed(s, statistics.median(turn[s.call][s.group] for turn in times), weight_bytes, peaks), s)
        for s in sites
    ]
    timed.sort(key=lambda pair: -pair[0].lost_milliseconds)
    kernels = [kernel for kernel, _ in timed]
    total, floor = sum(k.milliseconds for k in kernels), sum(k.floor_milliseconds for k in kernels)
    result = Profile(for_terminal(_text(kernels, total, floor, threads, peaks, fallbacks)))
    result._kernels, result._recordings, result._peaks = timed, typical, peaks
    result._facts = {
        "milliseconds": total,
        "floor_milliseconds": floor,
        "threads": threads,
        "fallbacks": fallbacks,
        "peaks": peaks.as_dict(),
        "kernels": [dataclasses.asdict(kernel) for kernel in kernels],
    }
    return result

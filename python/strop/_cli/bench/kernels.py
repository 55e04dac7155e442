"""`strop bench kernels`: each case is checked against eager, and then its engines take turns."""

import argparse
import dataclasses
import itertools
import json
import math
import re
import statistics
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from strop import _core
from strop._cli import Outcome, memory_bytes
from strop._cli.bench.check import check, histogram_text
from strop._cli.bench.gpu import require_cuda, until_done
from strop._cli.bench.kernel_cases import CASES, Case, Operand
from strop._cli.bench.kernel_engines import PREPARE, KernelEngine
from strop._cli.bench.kernel_work import Work, work_of
from strop._cli.bench.process import reason_of
from strop._cli.bench.report import one_line
from strop._cli.bench.sizes import Sizes, cycle_of
from strop._cli.bench.turns import SETTLING_CALLS, keep_freed_memory, take_turns, time_calls
from strop._cli.models import arrays_of
from strop._errors import Error, StropWarning
from strop._peaks import Peaks
from strop._report import counted, table
from strop._torch.private import pytree, reset_dynamo

_COPIES_IN_MEMORY = 12  # of a case's traffic: eager's temporaries, and the check in float64
# For each key of a row, its column's title and format.
_FIGURES = {
    "us": ("us", ".1f"),
    "sol": ("SOL GB/s", ".1f"),
    "algorithmic": ("alg. GB/s", ".1f"),
    "gflops": ("GFLOP/s", ".1f"),
    "share_of_peak": ("of peak", ".0%"),
    "bound": ("bound by", ""),
}

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class _Trial:
    """A case with one value of each flag that takes a list, but for the engine."""

    name: str
    mode: str
    device: str
    dtype: str
    sizes: Sizes

    @property
    def case(self) -> Case:
        return CASES[self.name]

    @property
    def is_on_gpu(self) -> bool:
        return self.device == "cuda"

    @property
    def threads(self) -> int:
        """Of the processor, also beside a GPU."""
        count = re.fullmatch("cpu([0-9]+)", self.device)
        return int(count[1]) if count else _core.physical_cores()

    @property
    def cycle(self) -> list[Sizes]:
        return cycle_of(self.sizes) if self.case.is_dynamic else [self.sizes]

    def desc(self, engine: str) -> str:
        """Such as "strop: softmax_fwd_cpu_8192_4096"."""
        parts = self.name, self.mode, self.device, *[self.dtype] * (self.dtype != "float32"), *self.sizes
        return f"{engine}: {'_'.join(map(str, parts))}"

    def work(self) -> Work:
        """The mean over the cycle."""
        each = [
            work_of(self.case, sizes, getattr(torch, self.dtype), self.mode == "both") for sizes in self.cycle
        ]
        return Work(*map(statistics.fmean, zip(*each, strict=True)))

    def inputs(self) -> list[list[torch.Tensor]]:
        """For each size of the cycle. All lie in the largest one's memory, though not as views of it."""

        def values(operand: Operand) -> torch.Tensor:
            uniform = torch.rand(math.prod(operand.shape))
            if operand.dtype is torch.bool:
                return uniform < 0.5
            return (uniform + (-0.5 if operand.centred else 0.5)).to(
                operand.dtype or getattr(torch, self.dtype)
            )

        def tensor(whole: torch.Tensor, operand: Operand) -> torch.Tensor:
            own = whole[: math.prod(operand.shape)].view(operand.shape).data
            return own.requires_grad_(self.mode == "both" and own.is_floating_point())

        torch.manual_seed(0)
        place = "cuda" if self.is_on_gpu else "cpu"
        wholes = [values(operand).to(place) for operand in self.case.operands(*self.sizes)]
        return [list(map(tensor, wholes, self.case.operands(*sizes))) for sizes in self.cycle]


def _chosen(names: Sequence[str]) -> list[str]:
    """A whole name means that case alone."""
    chosen: list[str] = []
    for name in (name.strip().lower() for given in names for name in given.split(",")):
        matches = [name] if name in CASES else [each for each in CASES if name in each]
        if not matches:
            raise Error(f"no case has '{name}' in its name: --list shows them")
        chosen += matches
    return list(dict.fromkeys(chosen or CASES))


def _trials(args: argparse.Namespace) -> list[_Trial]:
    names = _chosen(args.names)
    rank = len(args.input_iter[0]) if args.input_iter else None
    unfit = [name for name in names if rank not in (None, len(CASES[name].sizes))]
    if unfit == names:
        raise Error(
            f"--input-iter has {rank} dimensions, but {unfit[0]} has {', '.join(CASES[unfit[0]].sizes)}"
        )
    if unfit:
        warnings.warn(f"these do not have {rank} dimensions: {', '.join(unfit)}", StropWarning, stacklevel=1)
    return [
        _Trial(name, *settings)
        for name in names
        if name not in unfit
        for settings in itertools.product(
            args.mode, args.device, args.dtype, args.input_iter or [tuple(CASES[name].sizes.values())]
        )
    ]


def _with_backward(function: Callable[..., Any], gradients: dict[Any, torch.Tensor]) -> Callable[..., Any]:
    """It also returns the inputs' gradients. Those of the outputs are made once for each shape."""

    def both(*inputs: torch.Tensor) -> Any:
        outputs = pytree.tree_leaves(function(*inputs))
        for y in (y for y in outputs if y.shape not in gradients):
            gradients[y.shape] = torch.rand_like(y) + 0.5
        given = [gradients[y.shape] for y in outputs]
        return outputs, torch.autograd.grad(outputs, [x for x in inputs if x.requires_grad], given)

    return both


class _TrialEngines:
    """The engines of one trial, on the same inputs."""

    def __init__(self, trial: _Trial, args: argparse.Namespace) -> None:
        self._trial, self._args, self._inputs = trial, args, trial.inputs()
        self._gradients: dict[Any, torch.Tensor] = {}
        self._functions: dict[str, Callable[..., Any]] = {}
        reference = self._whole(trial.case.function)
        self._expected = [arrays_of(reference(*inputs)) for inputs in self._inputs]

    def _whole(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        return _with_backward(forward, self._gradients) if self._trial.mode == "both" else forward

    def _print_sources(self, name: str, engine: KernelEngine) -> None:
        show = print if self._args.output == "json" else self._args.show
        for wanted, source in ((self._args.print_ir, engine.graph), (self._args.print_kernel, engine.code)):
            if wanted:
                show(f"# {self._trial.desc(name)}\n{source() or '# it has none to show'}")

    def enter(self, name: str) -> Row:
        """Compiles and checks an engine, which is timed later only if it is right."""
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always", StropWarning)
            engine = PREPARE[name](self._trial.case, self._inputs[0])
            function = self._whole(engine.function)
            for _ in range(SETTLING_CALLS):
                function(*self._inputs[0])
            pairs = zip(self._inputs, self._expected, strict=True)
            verdicts = [check(arrays_of(function(*inputs)), expected) for inputs, expected in pairs]
        self._print_sources(name, engine)
        fallbacks = dict.fromkeys(str(w.message) for w in heard if "to PyTorch" in str(w.message))
        row = {"error": max(v.error for v in verdicts), "fallback": "; ".join(fallbacks) or None}
        for verdict in verdicts:
            if verdict.complaint:
                failure = f"its result differs from eager's: {verdict.complaint}"
                return row | {"failure": failure, "histogram": verdict.histogram}
        self._functions[name] = function
        return row | {"note": engine.note}

    def seconds(self) -> dict[str, float]:
        """Of a call, for each engine that is right."""
        args = self._args

        def turn(name: str) -> float:
            function = self._functions[name]

            def cycle() -> None:
                for inputs in self._inputs:
                    function(*inputs)

            call = until_done(cycle) if self._trial.is_on_gpu else cycle
            return time_calls(call, args.turn_milliseconds / 1e3) / len(self._inputs)

        turns = take_turns(turn, self._functions, args.benchmark_repeat, args.benchmark_warmup_rounds)
        return {name: statistics.median(own) for name, own in turns.items()}


def _rates(work: Work, seconds: float) -> Row:
    return {
        "us": seconds * 1e6,
        "sol": work.sol / seconds / 1e9,
        "algorithmic": work.algorithmic / seconds / 1e9,
        "gflops": work.flops / seconds / 1e9 or None,
    }


def _against_peaks(work: Work, seconds: float, peaks: Peaks, dtype: str) -> Row:
    arithmetic = peaks.seconds_for(work.flops * (2 if dtype == "float64" else 1))  # it has half the lanes
    level = peaks.holding(work.sol)
    floor, bound = max((work.sol / level.bandwidth, level.name), (arithmetic, "compute"))
    return {"share_of_peak": floor / seconds, "bound": bound}


def _timed(engines: _TrialEngines, trial: _Trial) -> tuple[dict[str, float], Peaks | None]:
    """Each engine's seconds, and the peaks meanwhile: on a shared machine they change from minute to minute.
    A GPU's are not measured."""
    if trial.is_on_gpu:
        return engines.seconds(), None
    before = Peaks.measure(trial.threads, True)
    times = engines.seconds()
    return times, before.best_with(Peaks.measure(trial.threads, True))


def _run(trial: _Trial, args: argparse.Namespace, best_peaks: dict[int, Peaks]) -> list[Row]:
    """A row for each engine. It updates `best_peaks`, which are by the number of threads."""
    threads = trial.threads
    torch.set_num_threads(threads)
    reset_dynamo()
    blank = dict.fromkeys([*_FIGURES, "error", "fallback", "note", "failure", "histogram"])
    blank |= dataclasses.asdict(trial) | {"threads": threads}
    rows = {name: {"desc": trial.desc(name), "engine": name, **blank} for name in args.engine}
    try:
        work = trial.work()
        if _COPIES_IN_MEMORY * work.algorithmic > memory_bytes():
            raise Error(f"it moves {work.algorithmic / 1e9:.3g} GB, and checking that needs more memory")
        engines = _TrialEngines(trial, args)
    except (Error, RuntimeError, ValueError, MemoryError) as error:
        return [row | {"failure": f"the case cannot run: {reason_of(error)}"} for row in rows.values()]
    for name, row in rows.items():
        try:
            row |= engines.enter(name)
        except BrokenPipeError:
            raise
        except Exception as error:  # noqa: BLE001 - it becomes the engine's row in the report
            row["failure"] = reason_of(error)
    times, peaks = _timed(engines, trial)
    if peaks:
        best_peaks[threads] = peaks.best_with(best_peaks.get(threads, peaks))
    for name, seconds in times.items():
        rows[name] |= _rates(work, seconds)
        if peaks:
            rows[name] |= _against_peaks(work, seconds, peaks, trial.dtype)
    return list(rows.values())


def _line(first: str, width: int, cells: Sequence[str]) -> str:
    return first.ljust(width) + "".join(cell.rjust(11) for cell in cells)


def _text(row: Row, width: int) -> str:
    cells = ["-" if row[key] is None else format(row[key], form) for key, (_, form) in _FIGURES.items()]
    remarks = [row["failure"], row["fallback"] and f"fallback: {row['fallback']}", row["note"]]
    lines = [_line(row["desc"], width, cells), *(f"  {one_line(remark)}" for remark in remarks if remark)]
    return "\n".join([*lines, histogram_text(row["histogram"])] if row["histogram"] else lines)


def _list(args: argparse.Namespace) -> str:
    sizes = {name: CASES[name].sizes for name in _chosen(args.names)}
    if args.output == "json":
        return "\n".join(json.dumps({"name": name, "sizes": own}) for name, own in sizes.items())
    return table([(name, ", ".join(f"{k}={v}" for k, v in own.items())) for name, own in sizes.items()])


def bench_kernels(args: argparse.Namespace) -> Outcome:
    if args.list:
        return {}, _list(args)
    trials, failed = _trials(args), False
    if "cuda" in args.device:
        require_cuda()
    keep_freed_memory()
    peaks: dict[int, Peaks] = {}
    width = max(len(trial.desc(max(args.engine, key=len))) for trial in trials)
    if args.output != "json":
        args.show(_line("", width, [title for title, _ in _FIGURES.values()]))
    for row in (row for trial in trials for row in _run(trial, args, peaks)):
        args.show(json.dumps(row) if args.output == "json" else _text(row, width))
        failed = failed or bool(row["engine"] == "strop" and row["failure"])
    lines = [f"The best peaks of {counted(threads, 'thread')}: {peak}." for threads, peak in peaks.items()]
    return {"failed": failed}, "" if args.output == "json" else "\n".join(lines)

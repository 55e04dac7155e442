"""The commands. Each returns its facts, for --json, and its text for people."""

import argparse
import dataclasses
import os
import time
from typing import Any

import numpy as np

from strop import _core
from strop._cli.bench.turns import time_calls
from strop._cli.inputs import Wishes
from strop._cli.models import arrays_of, compile_model, load_model
from strop._errors import Error
from strop._progress import before_and_after, facts_of, task_table
from strop._report import printable, table
from strop._tasks import tasks_of

Outcome = tuple[dict[str, Any], str]

_OPTIONS = (
    "tune",
    "target",
    "threads",
    "opt_level",
    "strict",
    "database",
    "dynamic",
    "precision",
    "calibration",
    "tolerance",
)


def options_from(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in _OPTIONS if getattr(args, name) is not None}


def wishes_from(args: argparse.Namespace) -> Wishes:
    is_silent = not (args.input or args.input_shape or args.batch_size)
    files = args.calibration[:1] if args.calibration and is_silent else args.input
    return Wishes(args.input_shape, files, args.seed, args.batch_size)


def _summary(array: Any) -> dict[str, Any]:
    finite = array[np.isfinite(array)].astype(np.float64)
    numbers = {"min": finite.min(), "mean": finite.mean(), "max": finite.max()} if finite.size else {}
    return {
        "dtype": str(array.dtype),
        "shape": list(array.shape),
        **numbers,
        "not_finite": array.size - finite.size,
    }


def run(args: argparse.Namespace) -> Outcome:
    model = load_model(args.model, wishes_from(args))
    start = time.perf_counter()
    fast = compile_model(model, options_from(args))
    outputs = [_summary(array) for array in arrays_of(fast(*model.inputs.values()))]
    first = time.perf_counter() - start
    milliseconds = time_calls(lambda: fast(*model.inputs.values())) * 1e3
    lines = [
        f"output {i}: {output['dtype']}{output['shape']} "
        + " ".join(
            f"{key}={output[key]:.6g}"
            for key in ("min", "mean", "max", "not_finite")
            if output.get(key) is not None
        )
        for i, output in enumerate(outputs)
    ]
    lines.append(f"first result after {first:.2f} s, then {milliseconds:.3f} ms a call")
    return {"outputs": outputs, "first_result_seconds": first, "milliseconds": milliseconds}, "\n".join(lines)


def _list_tasks(args: argparse.Namespace) -> Outcome:
    tasks = tasks_of(
        compile_model(load_model(args.model, wishes_from(args)), options_from(args) | {"tune": 0})
    )
    rows = [
        (
            printable(task.operators),
            task.name + (" for sizes {} to {}".format(*task.sizes) if task.sizes else ""),
            str(task.count),
            f"{task.flops / 1e6:.3f}",
            task.schedule + " (tuned)" * task.tuned,
        )
        for task in tasks
    ]
    text = table([("operators", "task", "count", "MFLOP each", "schedule"), *rows], right_aligned=(2, 3))
    return {"tasks": [dataclasses.asdict(task) for task in tasks]}, text


def tune(args: argparse.Namespace) -> Outcome:
    if args.list:
        return _list_tasks(args)
    # Storing is this command's whole purpose, so even the default database must be usable.
    options = options_from(args) | {
        "database": os.fsdecode(_core.database_file(os.fsencode(args.database or "")))
    }
    outcome = compile_model(load_model(args.model, wishes_from(args)), options)._tuning
    if outcome is None:
        raise Error(f"{args.model} has no kernel to tune: `strop explain` says what was left to PyTorch")
    if outcome.trials and not any(task.tuned for task in outcome.tasks):
        raise Error("no kernel could be timed, so nothing was tuned")
    verdict = f"{before_and_after(outcome)}. The results are stored, and later runs use them."
    text = f"{task_table(outcome, schedules=True)}\n{verdict}"
    return facts_of(outcome), text


def explain(args: argparse.Namespace) -> Outcome:
    model = load_model(args.model, wishes_from(args))
    fast = compile_model(model, options_from(args))
    if args.source:
        source = fast.source(args.source)
        return {"source": source}, source
    if not (args.profile or args.html or args.trace or args.csv):
        explanation = fast.explain()
        return explanation.as_dict(), str(explanation)
    profile = fast.profile(*model.inputs.values())
    if args.html:
        profile.save_html(args.html, args.model)
    if args.trace:
        profile.save_trace(args.trace)
    if args.csv:
        profile.save_csv(args.csv)
    return profile.as_dict(), str(profile)

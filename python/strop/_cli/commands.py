"""`strop run`, `tune`, `explain` and `build`."""

import argparse
import dataclasses
import os
import statistics
import time
import warnings
from typing import Any

import numpy as np

from strop import _core
from strop._artifact import explanation_of, on_its_runner, summary_of
from strop._cli import Outcome, is_same_file
from strop._cli.bench.turns import USUAL_SECONDS, time_calls
from strop._cli.compile_flags import input_request_from, options_from
from strop._cli.database import database_file
from strop._cli.models import arrays_of, compile_model, generating_model, load_model
from strop._errors import Error
from strop._files import is_artifact
from strop._options import parse_options
from strop._progress import before_and_after, facts_of, task_table
from strop._report import printable, table
from strop._tasks import tasks_of
from strop._writing import is_stream

PROFILE_FLAGS = ("profile", "html", "trace", "csv")
"""Those of `strop explain` that ask for a profile."""


def _summary(array: Any) -> dict[str, Any]:
    finite = array[np.isfinite(array)].astype(np.float64)
    numbers = {"min": finite.min(), "mean": finite.mean(), "max": finite.max()} if finite.size else {}
    return {
        "dtype": str(array.dtype),
        "shape": list(array.shape),
        **numbers,
        "not_finite": array.size - finite.size,
    }


def _summary_text(summary: dict[str, Any]) -> str:
    figures = (f"{key}={summary[key]:.6g}" for key in ("min", "mean", "max", "not_finite") if key in summary)
    return f"{summary['dtype']}{summary['shape']} {' '.join(figures)}"


def run(args: argparse.Namespace) -> Outcome:
    model = load_model(args.model, input_request_from(args))
    start = time.perf_counter()
    fast, inputs = compile_model(model, options_from(args)), list(model.inputs.values())
    runner = fast._runner
    if runner:
        fast = on_its_runner(fast)
    outputs = [_summary(array) for array in arrays_of(fast(*inputs))]
    first = time.perf_counter() - start
    if runner:
        milliseconds = statistics.median(fast._time_there(inputs, USUAL_SECONDS)) * 1e3
    else:
        milliseconds = time_calls(lambda: fast(*inputs)) * 1e3
    where = f" on {printable(runner.processor, 80)}" if runner else ""
    lines = [f"output {number}: {_summary_text(output)}" for number, output in enumerate(outputs)]
    lines.append(f"first result after {first:.2f} s, then {milliseconds:.3f} ms a call{where}")
    return {"outputs": outputs, "first_result_seconds": first, "milliseconds": milliseconds}, "\n".join(lines)


def _list_tasks(args: argparse.Namespace) -> Outcome:
    model = load_model(args.model, input_request_from(args))
    tasks = tasks_of(compile_model(model, options_from(args) | {"tune": 0}))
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


def build(args: argparse.Namespace) -> Outcome:
    if is_artifact(args.model):
        raise Error(f"{args.model} is built already")
    if os.path.isdir(args.output) or is_same_file(args.model, args.output):
        raise Error(f"{args.output} is a folder or the model itself: name a new file, such as model.strop")
    request, options = input_request_from(args), options_from(args)
    has_inputs = request.specs or request.files or request.batch or args.dynamic
    generating = None if has_inputs else generating_model(args.model)
    model = generating or load_model(args.model, request)
    for target in args.targets or ():  # a wrong one is refused before time is spent on the others
        with warnings.catch_warnings(action="ignore"):  # compiling gives them again
            parse_options(options | {"target": target})
    first, *others = (compile_model(model, options | {"target": target}) for target in args.targets or [None])
    first.save(args.output, *others)
    if is_stream(args.output):  # it cannot be read back, and may be standard output
        return {"path": args.output}, ""
    facts, lines = summary_of(_core.describe_artifact(os.fsencode(args.output)))
    size = os.path.getsize(args.output)
    title = f"{args.output}: {size / 1e6:.1f} MB, for {', '.join(facts['targets'])}"
    return {"path": args.output, "bytes": size} | facts, "\n".join([title, *lines])


def tune(args: argparse.Namespace) -> Outcome:
    if is_artifact(args.model):
        raise Error(
            f"{args.model} is compiled already: tune the model that it was built from, and build it again"
        )
    if args.list:
        return _list_tasks(args)
    # Storing is this command's whole purpose, so even the default database must be usable.
    options = options_from(args) | {"database": database_file(args.database)}
    outcome = compile_model(load_model(args.model, input_request_from(args)), options)._tuning
    if outcome is None:
        raise Error(f"{args.model} has no kernel to tune: `strop explain` says what was left to PyTorch")
    if outcome.trials and not any(task.tuned for task in outcome.tasks):
        raise Error("no kernel could be timed, so nothing was tuned")
    verdict = f"{before_and_after(outcome)}. The results are stored, and later runs use them."
    text = f"{task_table(outcome, schedules=True)}\n{verdict}"
    return facts_of(outcome), text


def explain(args: argparse.Namespace) -> Outcome:
    wants_profile = any(getattr(args, flag) for flag in PROFILE_FLAGS)
    if is_artifact(args.model) and not (wants_profile or args.source or args.runner):  # it need not run here
        stored = explanation_of(_core.describe_artifact(os.fsencode(args.model)))
        return stored.as_dict(), str(stored)
    model = load_model(args.model, input_request_from(args))
    fast = compile_model(model, options_from(args))
    if args.source:
        source = fast.source(args.source)
        return {"source": source}, source
    if not wants_profile:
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

"""`strop bench MODEL...`: each stage for each model. A model that fails does not stop the others."""

import argparse
import functools
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from strop import _core
from strop._cli import Outcome
from strop._cli.bench import report as reporting
from strop._cli.bench.compare import Method, compare
from strop._cli.bench.engines import ENGINES
from strop._cli.bench.extraction import Extracted, extract, extracted_in
from strop._cli.bench.generation import bench_generation
from strop._cli.bench.gpu import on_cuda, require_cuda
from strop._cli.bench.process import reason_of
from strop._cli.bench.setup import Setup
from strop._cli.compile_flags import input_request_from, options_from
from strop._cli.database import database_file, records_in
from strop._cli.models import Model, compile_model, load_model
from strop._csv import CsvLog
from strop._errors import Error, StropWarning
from strop._onnx import Source
from strop._progress import before_and_after, facts_of
from strop._report import printable
from strop._runner import connect

Report = reporting.Report
Stage = Callable[[], tuple[Report, str]]
"""The work of --mode for one model. It gives facts and text."""

_TIMED_MODES = ("all", "eval")
_NO_TELEMETRY = {
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def _threads(args: argparse.Namespace) -> int:
    return int(args.threads or (args.connected.cores if args.connected else _core.physical_cores()))


def _processor(args: argparse.Namespace) -> str:
    return str(args.connected.processor if args.connected else _core.processor_name())


def _untuned_options(args: argparse.Namespace) -> dict[str, Any]:
    """The database is named, since each engine has a cache folder of its own."""
    database = os.path.abspath(database_file(args.database))
    own = {"tune": 0, "threads": _threads(args), "database": database}
    return options_from(args) | own | ({"disallowed_ops": args.disallowed_op} if args.disallowed_op else {})


def _load(name: str, args: argparse.Namespace) -> Model:
    model = load_model(name, input_request_from(args))
    if args.disallowed_op and model.is_onnx:
        raise Error("--disallowed-op leaves operators to PyTorch, so it is for PyTorch models")
    if model.is_artifact and (args.against or args.mode == "extract"):
        raise Error("only strop runs an artifact: give the model that it was built from")
    return model


def _extract(name: str, args: argparse.Namespace) -> tuple[Report, str]:
    facts = extract(name, _load(name, args), _untuned_options(args), args.database)
    return facts, f"{printable(name)}: {len(facts['tasks'])} tasks are in {facts['folder']}"


def _tune(extracted: Extracted, args: argparse.Namespace) -> tuple[Report, str]:
    outcome = extracted.compile(_untuned_options(args) | {"tune": args.tune})._tuning
    if outcome is None or not outcome.tasks:
        raise Error("it has no kernel to tune")
    return facts_of(outcome), f"{printable(extracted.name)}: {before_and_after(outcome)}"


def _warn_if_empty(database: str, processor: str) -> None:
    records = records_in(database)
    if not any(record.is_from(processor) for record in records):
        state = "has only records for other processors or versions" if records else "is empty"
        message = f"the tuning database {database} {state}, so strop is untuned: run --mode tune first"
        warnings.warn(message, StropWarning, stacklevel=1)


def _loader(name: str, args: argparse.Namespace) -> Callable[[], Model]:
    """It can be pickled, so that each engine's process loads the model for itself."""
    load: Callable[[], Model] = functools.partial(load_model, name, input_request_from(args))
    if args.device == "cuda":
        load = functools.partial(on_cuda, load)
    if not args.train:
        return load
    from strop._cli.bench.training import in_training  # it needs PyTorch

    return functools.partial(in_training, load)


def _is_only_for_pytorch(args: argparse.Namespace) -> bool:
    return bool(args.train or args.device == "cuda")


def _usual_peers(model: Model, args: argparse.Namespace) -> list[str]:
    if _is_only_for_pytorch(args):
        return ["eager"]
    return ["onnxruntime"] if model.is_onnx else ["onnxruntime", "eager"]


def _usual_metric(model: Model, setup: Setup) -> str:
    """Engines that round differently by design cannot agree in each element."""
    if setup.precision != "fp32" or setup.trains:
        return "cosine"
    is_quantized = (
        model.is_onnx and not model.is_artifact and Source(model.source, {}, {}).core.is_quantized()
    )
    return "cosine" if is_quantized else "allclose"


def _evaluate(name: str, args: argparse.Namespace) -> tuple[Report, str]:
    load, options = _loader(name, args), _untuned_options(args)
    model = load() if _is_only_for_pytorch(args) else _load(name, args)
    if args.tune and args.train:  # only `torch.compile` has the backward graphs, so the engine itself tunes
        options["tune"] = args.tune
    elif args.tune:  # the engines find the results in the database
        compile_model(model, options | {"tune": args.tune})
    setup = Setup(
        options,
        threads=_threads(args),
        callers=args.concurrency,
        tvm_trials=args.tvm_trials,
        trains=args.train,
        device=args.device,
    )
    method = Method(
        peers=args.against or _usual_peers(model, args),
        rounds=args.benchmark_repeat,
        warm_up_rounds=args.benchmark_warmup_rounds,
        turn_seconds=args.turn_milliseconds / 1e3,
        metric=args.result_metric or _usual_metric(model, setup),
        timeout=args.engine_timeout,
    )
    facts = _blank(name, args) | {"inputs": model.shapes} | compare(model, load, setup, method)
    if args.device == "cuda":
        facts["processor"] = f"{facts['processor']}, with {require_cuda()}"
    return facts, reporting.describe(facts)


def _blank(name: str, args: argparse.Namespace) -> Report:
    """The facts that a model's report has even if it fails."""
    facts = {"model": name, "failure": None, "processor": _processor(args), "threads": _threads(args)}
    timing = {"inputs": {}, "concurrency": args.concurrency, "fastest_peer": None, "engines": []}
    return facts | (timing if args.mode in _TIMED_MODES else {})


def _stages(args: argparse.Namespace) -> Sequence[tuple[str, Stage]]:
    """Each with its model's name."""
    if args.mode != "tune":
        stage = _extract if args.mode == "extract" else _evaluate
        return [(name, functools.partial(stage, name, args)) for name in args.models]
    found = extracted_in(args.database)
    names = [each.name for each in found]
    for name in args.models:
        if name not in names:
            raise Error(f"{args.database} has the tasks of {', '.join(names)}, but not of {name}")
    wanted = args.models or names
    return [(each.name, functools.partial(_tune, each, args)) for each in found if each.name in wanted]


def _has_failed(report: Report) -> bool:
    """A peer's failure does not count."""
    own = (row for row in report.get("engines", []) if ENGINES[row["engine"]].module == "strop")
    return bool(report["failure"]) or any(row["failure"] for row in own)


def bench(args: argparse.Namespace) -> Outcome:
    os.environ.update(_NO_TELEMETRY)
    if args.generate:
        return bench_generation(args)
    args.connected = connect(args.runner, _core.is_gpu_name(args.target or ""))  # all models share it
    is_timed = args.mode in _TIMED_MODES
    log = CsvLog(args.csv, reporting.CSV_COLUMNS) if args.csv else None
    if args.mode == "eval":
        _warn_if_empty(_untuned_options(args)["database"], _processor(args))
    reports, stages = [], _stages(args)
    for name, stage in stages:
        try:
            facts, text = stage()
        except (Exception, SystemExit) as error:  # noqa: BLE001 - it becomes the model's line in the report
            facts = {"failure": reason_of(error)}
            text = reporting.describe(_blank(name, args) | facts)
        reports.append(_blank(name, args) | facts)
        if not args.json:
            args.show(text + "\n" * (is_timed and len(stages) > 1))
        if log:
            log.append(reporting.csv_rows(reports[-1]))
    summary = {"models": reports, "failed": any(map(_has_failed, reports))}
    if not is_timed:
        return summary, ""
    text = reporting.overview(reports) if len(reports) > 1 else ""
    return summary | {"geometric_mean": reporting.geometric_mean(reports)}, text

"""The command line."""

import argparse
import contextlib
import functools
import json
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from strop._cli import commands
from strop._cli.bench.command import bench
from strop._cli.bench.flags import add_kernel_flags, add_model_flags, settle_model_flags
from strop._cli.doctor import doctor, version
from strop._cli.flag_types import checked, listed, positive, whole_number
from strop._cli.inputs import parse_specs
from strop._cli.operators import OPERATORS
from strop._cli.tuning_flags import (
    add_database_commands,
    add_database_flags,
    add_tuning_flags,
    tuning_from,
    with_cpu_flush_settled,
)
from strop._errors import Error
from strop._options import parse_options
from strop._precision import PRECISIONS, USUAL_TOLERANCE
from strop._runner import url_of

_MODEL_HELP = (
    "an .onnx, .pt2, TorchScript or .strop file, file.py:function returning (model, inputs), a TorchBench "
    "folder, a Hugging Face name, an architecture such as resnet50, timm:regnety_008 or transformers:bert, "
    f"or an operator such as conv2d:filters=128,stride=2 ({', '.join(OPERATORS)})"
)
_KERNELS = "bench kernels"


def _bench_kernels(args: argparse.Namespace) -> commands.Outcome:
    from strop._cli.bench.kernels import bench_kernels  # it needs PyTorch

    return bench_kernels(args)


def _add_compile_flags(sub: argparse.ArgumentParser, tune_flags: Sequence[str], seconds: str) -> None:
    sub.add_argument(
        "--input-shape",
        type=checked(parse_specs),
        action="extend",
        default=[],
        metavar="NAME=1x3x224x224",
        help='a generated input\'s shape, or a JSON list of {"name", "dtype", "shape", "low", "high"}',
    )
    sub.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="inputs from a .npy, .npz or ONNX .pb file",
    )
    sub.add_argument("--batch-size", type=positive, metavar="N", help="the leading size of generated inputs")
    sub.add_argument(
        "--seed", type=whole_number, default=0, help="of generated inputs and the search (default 0)"
    )
    sub.add_argument(
        *tune_flags,
        dest="tune",
        type=float,
        metavar="SECONDS",
        help=f"how long to search for faster kernels (default {seconds})",
    )
    sub.add_argument("--precision", choices=PRECISIONS, help="default: the model's own types")
    sub.add_argument(
        "--calibration",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="for int8, files as for --input, each with the inputs of one call",
    )
    sub.add_argument(
        "--tolerance",
        type=float,
        metavar="ERROR",
        help=f"with --calibration, the outputs' relative error (default {USUAL_TOLERANCE})",
    )
    target = "an instruction set such as x86-64-v3 or aarch64 (default: this processor's, or the runner's)"
    if sub.get_default("command") is commands.build:
        sub.add_argument(
            "--target",
            dest="targets",
            type=listed,
            action="extend",
            metavar="TARGET",
            help=f"{target}; give it again for more",
        )
        sub.set_defaults(target=None)
    else:
        sub.add_argument("--target", help=target)
    sub.add_argument(
        "--runner", metavar="URL", help="run and tune on ssh://USER@HOST or ray://HOST:PORT?key=NAME"
    )
    sub.add_argument("--threads", type=positive, help="default: every available core")
    sub.add_argument("--opt-level", type=int, choices=range(4), help="default 3")
    sub.add_argument("--strict", action="store_true", help="fail if an operator would be left to PyTorch")
    sub.add_argument(
        "--dynamic", action="store_true", default=None, help="leave free the sizes that can vary"
    )
    add_database_flags(sub)


def _add_explain_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--source", choices=("graph", "kernels", "llvm", "asm"), help="print this level instead")
    flag("--profile", action="store_true", help="time each kernel, and set it against its roofline")
    flag("--html", metavar="FILE", help="also write the profile as a page, with a plot and the kernels' code")
    flag("--trace", metavar="FILE", help="also write one call as a Chrome trace")
    flag("--csv", metavar="FILE", help="also write the profile's table")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="strop", description="An auto-tuning tensor compiler for PyTorch and ONNX."
    )
    parser.add_argument("--version", action="version", version=version())
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: Any, summary: str) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(name, help=summary, description=summary)
        sub.set_defaults(command=function, parser=sub)
        return sub

    run = command("run", commands.run, "Compile a model, and run it on given or generated inputs.")
    tune = command("tune", commands.tune, "Search for faster kernels and layouts, and store the results.")
    explain = command("explain", commands.explain, "List a model's kernels and fallbacks, or profile them.")
    models = command("bench", bench, "Time models under strop and under its peers.")
    build = command("build", commands.build, "Compile a model into one file, which runs without Python.")
    build.add_argument(
        "-o", "--output", required=True, type=os.path.expanduser, metavar="FILE", help="such as model.strop"
    )
    for sub in (run, tune, explain, build):
        sub.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    models.add_argument("models", nargs="*", metavar="MODEL", help=_MODEL_HELP)
    for sub in (run, explain, build, models):
        _add_compile_flags(sub, ("--tune",), "0")
    _add_compile_flags(tune, ("--seconds", "--tune"), "60, unless trials are limited")
    add_tuning_flags(tune)
    _add_explain_flags(explain)
    add_model_flags(models)
    kernels = command(_KERNELS, _bench_kernels, "Time the fusion microbenchmarks.")
    kernels.set_defaults(json=False)
    add_kernel_flags(kernels)
    summary = "List, export, import, merge or prune tuning records."
    add_database_commands(subparsers.add_parser("db", help=summary, description=summary))
    report = command("doctor", doctor, "Check the installation, and print what a bug report needs.")
    report.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    words = with_cpu_flush_settled(argv)
    args = _parser().parse_args([_KERNELS, *words[2:]] if words[:2] == _KERNELS.split() else words)
    try:
        if args.command is commands.tune:
            args.tune = tuning_from(args)
        elif args.command is bench:
            settle_model_flags(args)
        elif args.command is commands.explain and args.source:
            for flag in (flag for flag in ("profile", "html", "trace", "csv") if getattr(args, flag)):
                raise ValueError(f"--source does not go with --{flag}")
        url_of(getattr(args, "runner", None))
        names = ("tune", "threads", "precision", "calibration", "tolerance")
        with warnings.catch_warnings(action="ignore"):  # compiling gives them again, for the right target
            parse_options({name: value for name in names if (value := getattr(args, name, None)) is not None})
    except ValueError as error:
        args.parser.error(str(error))
    return args


def main(argv: Sequence[str] | None = None) -> int:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        args.show = functools.partial(print, file=sys.stdout, flush=True)
        with contextlib.redirect_stdout(sys.stderr):  # a model's own prints must not mix with the report
            facts, text = args.command(args)
        if args.json or text:
            args.show(json.dumps(facts, indent=2) if args.json else text)
    except (Error, MemoryError) as error:
        print(f"strop: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        print(f"strop: this needs the Python package '{error.name}', which is not installed", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `head`, which has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return int(facts.get("failed", False))

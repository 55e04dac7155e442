"""The entry of the command line: its parser, and the exit status."""

import argparse
import contextlib
import functools
import json
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import NoReturn, TextIO

from strop._cli import Outcome, commands
from strop._cli.bench.command import bench
from strop._cli.bench.flags import add_kernel_flags, add_model_flags, settle_model_flags
from strop._cli.compile_flags import add_compile_flags
from strop._cli.database import add_database_commands
from strop._cli.doctor import doctor, version
from strop._cli.flag_types import add_json_flag
from strop._cli.generate import add_generate_flags, generate
from strop._cli.operators import OPERATORS
from strop._cli.tuning_flags import add_tuning_flags, tuning_from, with_cpu_flush_settled
from strop._errors import Error
from strop._escaping import for_terminal
from strop._options import parse_options
from strop._runner import url_of

_MODEL_HELP = (
    "an .onnx, .pt2, TorchScript or .strop file, file.py:function returning (model, inputs), a TorchBench "
    "folder, a Hugging Face name, an architecture such as resnet50, timm:regnety_008 or transformers:bert, "
    f"or an operator such as conv2d:filters=128,stride=2 ({', '.join(OPERATORS)})"
)
_SOURCE_LEVELS = ("graph", "kernels", "llvm", "asm", "cuda", "opencl")
_KERNELS = "bench kernels"  # one command to argparse, which cannot have it beside `bench MODEL`


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """It may quote a file's name or contents."""
        super().error(for_terminal(message))


def _bench_kernels(args: argparse.Namespace) -> Outcome:
    from strop._cli.bench.kernels import bench_kernels  # it needs PyTorch

    return bench_kernels(args)


def _add_explain_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--source", choices=_SOURCE_LEVELS, help="print this level instead")
    flag("--profile", action="store_true", help="time each kernel, and set it against its roofline")
    flag("--html", metavar="FILE", help="also write the profile as a page, with a plot and the kernels' code")
    flag("--trace", metavar="FILE", help="also write one call as a Chrome trace")
    flag("--csv", metavar="FILE", help="also write the profile's table")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="strop", description="An auto-tuning tensor compiler for PyTorch and ONNX.")
    parser.add_argument("--version", action="version", version=version())
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, function: Callable[[argparse.Namespace], Outcome], summary: str
    ) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(name, help=summary, description=summary)
        sub.set_defaults(command=function, parser=sub)
        return sub

    run = command("run", commands.run, "Compile a model, and run it on given or generated inputs.")
    add_compile_flags(run)

    tune = command("tune", commands.tune, "Search for faster kernels and layouts, and store the results.")
    add_compile_flags(tune, tune_flags=("--seconds", "--tune"), usual_seconds="60, unless trials are limited")
    add_tuning_flags(tune)

    explain = command("explain", commands.explain, "List a model's kernels and fallbacks, or profile them.")
    add_compile_flags(explain)
    _add_explain_flags(explain)

    models = command("bench", bench, "Time models under strop and under its peers.")
    models.add_argument("models", nargs="*", metavar="MODEL", help=_MODEL_HELP)
    add_compile_flags(models)
    add_model_flags(models)

    build = command("build", commands.build, "Compile a model into one file, which runs without Python.")
    build.add_argument(
        "-o", "--output", required=True, type=os.path.expanduser, metavar="FILE", help="such as model.strop"
    )
    add_compile_flags(build, several_targets=True)

    for sub in (run, tune, explain, build):
        sub.add_argument("model", metavar="MODEL", help=_MODEL_HELP)

    add_generate_flags(command("generate", generate, "Continue a prompt, or transcribe a recording."))
    add_kernel_flags(command(_KERNELS, _bench_kernels, "Time the fusion microbenchmarks."))
    summary = "List, export, import, merge or prune tuning records."
    add_database_commands(subparsers.add_parser("db", help=summary, description=summary))
    add_json_flag(command("doctor", doctor, "Check the installation, and print what a bug report needs."))
    return parser


def _settle(args: argparse.Namespace) -> None:
    """Before a model is loaded, raises a ValueError for flags that are wrong or do not go together."""
    if args.command is commands.tune:
        args.tune = tuning_from(args, "--seconds")
    elif args.command is bench:
        settle_model_flags(args)
    elif args.command is commands.explain and args.source:
        for flag in commands.PROFILE_FLAGS:
            if getattr(args, flag):
                raise ValueError(f"--source does not go with --{flag}")
    # Only the runner's form is checked here, since `parse_options` would connect to it.
    url_of(getattr(args, "runner", None))
    names = ("tune", "threads", "precision", "calibration", "tolerance")
    with warnings.catch_warnings(action="ignore"):  # compiling gives them again, for the right target
        parse_options({name: value for name in names if (value := getattr(args, name, None)) is not None})


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    words = with_cpu_flush_settled(argv)
    args = _parser().parse_args([_KERNELS, *words[2:]] if words[:2] == _KERNELS.split() else words)
    try:
        _settle(args)
    except ValueError as error:
        args.parser.error(str(error))
    return args


def _show(stream: TextIO, text: str, end: str = "\n") -> None:
    encoding = stream.encoding or "utf-8"  # which may lack the letters of a name
    print(
        for_terminal(text).encode(encoding, "backslashreplace").decode(encoding),
        end=end,
        file=stream,
        flush=True,
    )


def main(argv: Sequence[str] | None = None) -> int:
    warnings.formatwarning = lambda message, *_, **__: for_terminal(f"warning: {message}\n")
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        # Commands print their report with this, since `print` itself goes to stderr while they run.
        args.show = functools.partial(_show, sys.stdout)
        args.write = functools.partial(_show, sys.stdout, end="")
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
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `head`, which has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return int(facts.get("failed", False))

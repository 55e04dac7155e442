"""The command line."""

import argparse
import contextlib
import importlib.metadata
import json
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from strop._cli import commands
from strop._cli.engines import PEERS
from strop._cli.inputs import parse_specs
from strop._cli.operators import OPERATORS
from strop._cli.tuning_flags import (
    add_database_commands,
    add_database_flags,
    add_tuning_flags,
    tuning_from,
    whole_number,
    with_cpu_flush_settled,
)
from strop._errors import Error
from strop._generate import Spec
from strop._options import parse_options

_MODEL_HELP = (
    "an .onnx file, file.py:function returning (model, inputs), a Hugging Face name, or an operator such as "
    f"conv2d:filters=128,stride=2 ({', '.join(OPERATORS)})"
)


def _input_specs(text: str) -> list[tuple[str, Spec]]:
    try:
        return parse_specs(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _peers(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",") if name.strip()]
    for name in set(names) - PEERS.keys():
        raise argparse.ArgumentTypeError(f"unknown peer '{name}': choose from {', '.join(PEERS)}")
    return names


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="strop", description="An auto-tuning tensor compiler for PyTorch and ONNX."
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("strop"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, tune_flags: Sequence[str] = ("--tune",), seconds: str = "0") -> Any:
        sub = subparsers.add_parser(name, help=summary, description=summary)
        sub.set_defaults(command=getattr(commands, name), parser=sub)
        sub.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
        sub.add_argument(
            "--input-shape",
            type=_input_specs,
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
        sub.add_argument("--target", help="an instruction set such as x86-64-v3 (default: this processor's)")
        sub.add_argument("--threads", type=_positive, help="default: every available core")
        sub.add_argument("--opt-level", type=int, choices=range(4), help="default 3")
        sub.add_argument("--strict", action="store_true", help="fail if an operator would be left to PyTorch")
        sub.add_argument(
            "--dynamic", action="store_true", default=None, help="leave free the sizes that can vary"
        )
        add_database_flags(sub)
        return sub

    command("run", "Compile a model, and run it on given or generated inputs.")
    summary = "Search for faster kernels and layouts, and store the results."
    add_tuning_flags(command("tune", summary, ("--seconds", "--tune"), "60, unless trials are limited"))
    bench = command("bench", "Time a model under strop and under its peers.")
    bench.add_argument(
        "--against",
        type=_peers,
        default=["eager", "onnxruntime"],
        metavar="PEERS",
        help=f"any of {','.join(PEERS)} (default: the first two)",
    )
    bench.add_argument("--rounds", type=_positive, default=30, help="turns for each engine (default 30)")
    explain = command("explain", "List a model's kernels and fallbacks.").add_mutually_exclusive_group()
    explain.add_argument(
        "--source", choices=("graph", "kernels", "llvm", "asm"), help="print this level instead"
    )
    explain.add_argument("--profile", action="store_true", help="time each kernel")
    summary = "List, export, import, merge or prune tuning records."
    add_database_commands(subparsers.add_parser("db", help=summary, description=summary))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(with_cpu_flush_settled(sys.argv[1:] if argv is None else argv))
    try:
        if args.command is commands.tune:
            args.tune = tuning_from(args)
        parse_options(
            {name: value for name in ("tune", "threads") if (value := getattr(args, name, None)) is not None}
        )
    except ValueError as error:
        args.parser.error(str(error))
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        with contextlib.redirect_stdout(sys.stderr):  # a model's own prints must not mix with the report
            facts, text = args.command(args)
    except (Error, MemoryError) as error:
        print(f"strop: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        print(
            f"strop: this model needs the Python package '{error.name}', which is not installed",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt:
        return 130
    try:
        print(
            json.dumps(facts, indent=2) if args.json else text, end="\n" * bool(text or args.json), flush=True
        )
    except BrokenPipeError:  # as under `head`, which has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    own_failures = [e for e in facts.get("engines", []) if e["engine"] not in PEERS and e["failure"]]
    return 1 if own_failures else 0

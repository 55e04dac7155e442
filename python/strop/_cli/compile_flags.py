"""The flags of every command that has a MODEL, and the inputs and options that they stand for."""

import argparse
from collections.abc import Sequence
from typing import Any

from strop._cli.database import add_database_flags
from strop._cli.flag_types import add_json_flag, checked, listed, positive, whole_number
from strop._cli.inputs import InputRequest, parse_specs
from strop._precision import PRECISIONS, USUAL_TOLERANCES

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
    "runner",
)


def _add_input_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag(
        "--input-shape",
        type=checked(parse_specs),
        action="extend",
        default=[],
        metavar="NAME=1x3x224x224",
        help='a generated input\'s shape, or a JSON list of {"name", "dtype", "shape", "low", "high"}',
    )
    flag(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="inputs from a .npy, .npz or ONNX .pb file",
    )
    flag("--batch-size", type=positive, metavar="N", help="the leading size of generated inputs")
    flag("--seed", type=whole_number, default=0, help="of generated inputs and the search (default 0)")


def _add_precision_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--precision", choices=PRECISIONS, help="default: the model's own types")
    flag(
        "--calibration",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="for int8 or auto, files as for --input, each with the inputs of one call",
    )
    flag(
        "--tolerance",
        type=float,
        metavar="ERROR",
        help="the outputs' relative error (default {int8} for calibrated int8, {auto} for auto)".format(
            **USUAL_TOLERANCES
        ),
    )


def _add_machine_flags(parser: argparse.ArgumentParser, several_targets: bool) -> None:
    flag = parser.add_argument
    target = "such as x86-64-v3, aarch64, cuda or opencl (default: this processor, or the runner's)"
    if several_targets:
        flag(
            "--target",
            dest="targets",
            type=listed,
            action="extend",
            metavar="TARGET",
            help=f"{target}; give it again for more",
        )
        parser.set_defaults(target=None)
    else:
        flag("--target", help=target)
    flag("--runner", metavar="URL", help="run and tune on ssh://USER@HOST or ray://HOST:PORT?key=NAME")
    flag("--threads", type=positive, help="default: every available core")


def add_compile_flags(
    parser: argparse.ArgumentParser,
    *,
    tune_flags: Sequence[str] = ("--tune",),
    usual_seconds: str = "0",
    several_targets: bool = False,
) -> None:
    """With `several_targets`, they are in `args.targets`, and `options_from` gives none."""
    flag = parser.add_argument
    _add_input_flags(parser)
    flag(
        *tune_flags,
        dest="tune",
        type=float,
        metavar="SECONDS",
        help=f"how long to search for faster kernels (default {usual_seconds})",
    )
    _add_precision_flags(parser)
    _add_machine_flags(parser, several_targets)
    flag("--opt-level", type=int, choices=range(4), help="default 3")
    flag("--strict", action="store_true", help="fail if an operator would be left to PyTorch")
    flag("--dynamic", action="store_true", default=None, help="make dynamic all sizes that can vary")
    add_database_flags(parser)
    add_json_flag(parser)


def options_from(args: argparse.Namespace) -> dict[str, Any]:
    """For `compile_model`."""
    return {name: getattr(args, name) for name in _OPTIONS if getattr(args, name) is not None}


def input_request_from(args: argparse.Namespace) -> InputRequest:
    """The first batch of the calibration data is the input, unless one is described."""
    if args.calibration and not (args.input or args.input_shape or args.batch_size):
        return InputRequest(files=args.calibration[:1], seed=args.seed, files_are_optional=True)
    return InputRequest(args.input_shape, args.input, args.seed, args.batch_size)

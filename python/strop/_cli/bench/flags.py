"""The flags of `strop bench`. Where TVM's TorchBench script or PyTorch's tensorexpr benchmarks have one with
the same meaning, it has the same name."""

import argparse
import re
from collections.abc import Callable, Iterator, Sequence

from strop._cli.architectures import SUITE
from strop._cli.bench.check import METRICS
from strop._cli.bench.engines import AGAIN, PEERS
from strop._cli.bench.sizes import parse_input_iter
from strop._cli.bench.turns import USUAL_SECONDS
from strop._cli.flag_types import checked, listed, number_between, positive, whole_number
from strop._cli.tuning_flags import add_search_flags, tuning_from
from strop._options import parse_options

KERNEL_ENGINES = ("strop", "eager", "inductor", "torchscript")

GENERATING_PEERS = ("eager", "llama.cpp", "ctranslate2")

_MOST_CALLERS = 1024
_DTYPES = ("float32", "float64", "float16", "bfloat16")
_PEER_NAMES = [name for name in PEERS if name != AGAIN]


def _some_of(choices: Sequence[str], everything: Sequence[str] = ()) -> Callable[[str], list[str]]:
    """Parses a list of them, in which "all" stands for `everything`, or else for all the choices."""

    def parse(text: str) -> list[str]:
        names = listed(text.lower())
        for name in names or [text]:
            if name not in (*choices, "all"):
                raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(choices)}, all")
        expanded = (each for name in names for each in ((everything or choices) if name == "all" else [name]))
        return list(dict.fromkeys(expanded))

    return parse


def _peers(text: str) -> list[str]:
    names = _some_of(list(dict.fromkeys([*_PEER_NAMES, *GENERATING_PEERS, "strop"])), _PEER_NAMES)(text)
    return [AGAIN if name == "strop" else name for name in names]


def _counts(text: str) -> list[int]:
    return [positive(each) for each in listed(text) or [text]]


def _devices(text: str) -> list[str]:
    names = listed(text.lower())
    for name in names or [text]:
        if not re.fullmatch("cuda|cpu([1-9][0-9]{0,2})?", name):
            raise argparse.ArgumentTypeError(
                f"strop has no back end for '{name}': choose cpu, cpuN for N threads, or cuda"
            )
    return names


def _add_turn_flags(parser: argparse.ArgumentParser, rounds: int, warm_up: int, milliseconds: float) -> None:
    flag = parser.add_argument_group("turns").add_argument
    flag("--benchmark-repeat", type=positive, default=rounds, metavar="N", help=f"rounds (default {rounds})")
    flag(
        "--benchmark-warmup-rounds",
        type=whole_number,
        default=warm_up,
        metavar="N",
        help=f"default {warm_up}",
    )
    flag(
        "--min-repeat-ms",
        dest="turn_milliseconds",  # under its own name, `tuning_from` would take it too
        type=number_between(0, 60_000),
        default=milliseconds,
        metavar="MS",
        help=f"the least length of an engine's turn in a round (default {milliseconds:g})",
    )


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--suite", action="store_true", help=f"add these models: {', '.join(SUITE)}")
    flag(
        "--against",
        type=_peers,
        metavar="PEERS",
        help=f"any of {','.join(_PEER_NAMES)}; all; or strop itself (default: eager,onnxruntime)",
    )
    flag("--mode", choices=("all", "extract", "tune", "eval"), default="all", help="one stage, in --work-dir")
    flag(
        "--disallowed-op",
        type=listed,
        action="extend",
        default=[],
        metavar="OPS",
        help="operators to leave to PyTorch, such as aten::embedding",
    )
    flag("--train", action="store_true", help="time a whole step: forward, backward and AdamW")
    flag(
        "--generate",
        action="store_true",
        help=f"time generation, against any of {','.join(GENERATING_PEERS)}",
    )
    flag(
        "--prompt-tokens",
        type=_counts,
        default=[64, 1024],
        metavar="N,...",
        help="with --generate (default 64,1024)",
    )
    flag("--new-tokens", type=positive, default=32, metavar="N", help="with --generate (default 32)")
    flag("--num-beams", type=_counts, default=[1], metavar="N,...", help="with --generate (default 1)")
    flag("--device", choices=("cpu", "cuda"), default="cpu", help="where a PyTorch model and its inputs are")
    flag("--concurrency", type=positive, default=1, metavar="N", help="call from N threads at once")
    flag("--result-metric", choices=METRICS, help="default allclose, or cosine at a lower precision")
    flag("--tvm-trials", type=whole_number, default=0, metavar="N", help="for TVM's own tuner (default 0)")
    flag(
        "--timeout",
        dest="engine_timeout",  # under its own name, `tuning_from` would take it too
        type=number_between(0.001, 10**6),
        default=1800,
        metavar="SECONDS",
        help="after which an engine is given up (default 1800)",
    )
    flag("--csv", metavar="FILE", help="also add a row for each engine to this file")
    _add_turn_flags(parser, rounds=30, warm_up=2, milliseconds=USUAL_SECONDS * 1e3)
    add_search_flags(parser)


def _conflicts(args: argparse.Namespace) -> Iterator[str]:
    is_untimed, is_on_gpu = args.mode in ("extract", "tune"), args.device == "cuda"
    has_other_peers = bool(set(args.against or ()) - {"eager", "inductor", AGAIN})
    if not args.models and args.mode != "tune":
        yield "name a MODEL, or pass --suite"
    if is_untimed and not (args.database or "").endswith("/"):
        yield f"--mode {args.mode} needs --work-dir"
    if args.tune and args.mode in ("extract", "eval"):
        yield f"--mode {args.mode} does not tune"
    if args.csv and is_untimed:
        yield f"--mode {args.mode} times nothing, so it has no rows for --csv"
    if args.runner not in (None, "local") and (args.against or args.concurrency > 1):
        yield "peers and several callers do not run through a runner"
    if args.train and (args.mode != "all" or args.runner or args.precision or args.concurrency > 1):
        yield "--train goes with no --mode, --runner, --precision or --concurrency"
    if args.train and has_other_peers:
        yield "only eager and inductor train"
    if is_on_gpu and (args.mode != "all" or args.runner or args.target or args.calibration):
        yield "--device cuda goes with no --mode, --runner, --target or --calibration"
    if is_on_gpu and has_other_peers:
        yield "only eager and inductor run on --device cuda"
    is_plain = args.mode == "all" and not (
        args.train or is_on_gpu or args.runner or args.csv or args.concurrency > 1
    )
    if args.generate and not is_plain:
        yield "--generate goes with no --mode, --train, --device, --runner, --csv or --concurrency"
    for peer in set(args.against or ()) - set(GENERATING_PEERS if args.generate else PEERS):
        yield f"{peer} is a peer only {'without' if args.generate else 'with'} --generate"
    if args.concurrency > _MOST_CALLERS:
        yield f"--concurrency is at most {_MOST_CALLERS}"


def settle_model_flags(args: argparse.Namespace) -> None:
    """Adds the suite to `args.models`, and makes `args.tune` a Tuning or 0. Raises a ValueError for flags
    that do not go together."""
    args.models = list(dict.fromkeys([*args.models, *(SUITE if args.suite else ())]))
    tunes = args.mode == "tune" or args.tune or args.num_trials is not None or args.max_trials_per_task
    args.tune = tuning_from(args, "--tune") if tunes else 0
    if conflict := next(_conflicts(args), None):
        raise ValueError(conflict)
    parse_options({"disallowed_ops": args.disallowed_op})


def add_kernel_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("names", nargs="*", metavar="NAME", help="a case, or a part of the names of several (default: all)")
    flag("--list", action="store_true", help="only list the cases and their sizes")
    flag("--device", type=_devices, default=["cpu"], help="cpu, cpuN for N threads, or cuda (default cpu)")
    flag(
        "--mode",
        type=_some_of(("fwd", "both")),
        default=["fwd"],
        help="fwd, or both for the backward pass too (default fwd)",
    )
    flag("--dtype", type=_some_of(_DTYPES), default=[_DTYPES[0]], help=f"any of {','.join(_DTYPES)}")
    flag(
        "--engine",
        type=_some_of(KERNEL_ENGINES),
        default=list(KERNEL_ENGINES[:2]),
        help=f"any of {','.join(KERNEL_ENGINES)}, or all (default: the first two)",
    )
    flag(
        "--input-iter",
        type=checked(parse_input_iter),
        metavar="START:STOP:STEP,...",
        help="the sizes of each dimension; STEP is a number, pow2 or pow2+1",
    )
    flag("--print-ir", action="store_true", help="print each engine's graph")
    flag("--print-kernel", action="store_true", help="print each engine's generated code")
    flag(
        "--output",
        choices=("stdout", "json"),
        default="stdout",
        help="a table, or a JSON object on each line",
    )
    flag("--json", dest="output", action="store_const", const="json", help="the same as --output json")
    parser.set_defaults(json=False)  # the command prints each row as it comes, so `main` prints no JSON
    _add_turn_flags(parser, rounds=10, warm_up=1, milliseconds=30)

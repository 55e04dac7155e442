"""The flags of `strop tune`. Where TVM has one with the same meaning, it has the same name."""

import argparse
import dataclasses
from collections.abc import Sequence

from strop._tuning import GRAPH_TUNERS, LAYOUTS, STRATEGIES, Tuning

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _layout(text: str) -> str:
    return {name.lower(): name for name in LAYOUTS}.get(text.lower(), text)


def with_cpu_flush_settled(argv: Sequence[str]) -> list[str]:
    """TVM's scripts take `--cpu-flush True`, but an optional value would swallow a MODEL that follows."""
    words: list[str] = []
    for given in argv:
        for word in given.split("=", 1) if given.startswith("--cpu-flush=") else [given]:
            if words[-1:] != ["--cpu-flush"] or word.lower() not in _TRUTHS:
                words.append(word)
            elif not _TRUTHS[word.lower()]:
                words.pop()
    return words


def add_search_flags(parser: argparse.ArgumentParser) -> None:
    """`strop bench` has these too."""
    flag = parser.add_argument_group("search").add_argument
    flag("--num-trials", type=int, metavar="N", help="candidates in all; 0 only solves the layouts again")
    flag("--max-trials-per-task", type=int, metavar="N")
    flag("--early-stopping", type=int, metavar="N", help="leave a task after N candidates without a gain")
    flag("--strategy", choices=STRATEGIES, help=f"default {Tuning.strategy}")
    flag("--graph-tuner", choices=GRAPH_TUNERS, help=f"how layouts are chosen (default {Tuning.graph_tuner})")
    flag("--layout", type=_layout, choices=LAYOUTS, help="tune and use only this one")


def add_tuning_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--list", action="store_true", help="only list the tasks")
    add_search_flags(parser)
    flag = parser.add_argument_group("measurement").add_argument
    flag("--number", type=int, metavar="N", help="runs whose mean is one timing (default 1)")
    flag("--repeat", type=int, metavar="N", help="timings of a candidate (default 5, or 2 for a slow one)")
    flag("--min-repeat-ms", type=float, metavar="MS", help="add runs until a timing is this long")
    flag("--cpu-flush", action="store_true", help="empty all caches before each run")
    flag("--cooldown-ms", type=float, metavar="MS", help="a pause before each candidate")
    flag("--timeout", type=float, metavar="SECONDS", help=f"for one candidate (default {Tuning.timeout})")


def tuning_from(args: argparse.Namespace, seconds_flag: str) -> Tuning:
    """Raises a ValueError that names the flag."""
    given = {field.name: getattr(args, field.name, None) for field in dataclasses.fields(Tuning)}
    given["seconds"] = args.tune
    try:
        return Tuning(**{name: value for name, value in given.items() if value is not None})
    except ValueError as error:
        _, name, rest = str(error).split("'", 2)
        flag = seconds_flag if name == "seconds" else f"--{name.replace('_', '-')}"
        raise ValueError(flag + rest) from error

"""What the values of flags may be, and the one flag that all commands have."""

import argparse
import math
import re
from collections.abc import Callable
from typing import TypeVar

Value = TypeVar("Value")


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def number_between(least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not least <= number <= most:
            raise argparse.ArgumentTypeError(f"'{text}' is not a number from {least} to {most}")
        return number

    return parse


def checked(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """argparse would put words of its own in place of a ValueError's."""

    def with_message(text: str) -> Value:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return with_message


def listed(text: str) -> list[str]:
    """The words between commas or spaces, each once."""
    return list(dict.fromkeys(filter(None, re.split(r"[,\s]+", text))))


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")

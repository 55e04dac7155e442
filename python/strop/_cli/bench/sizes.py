"""The sizes that a microbenchmark runs at."""

import itertools
import math
import random
import re
from collections.abc import Sequence

from strop._tensors import LARGEST_SIZE

Sizes = tuple[int, ...]

_CYCLE_LENGTH = 100
_MOST_COMBINATIONS = 10_000


def _steps(text: str) -> Sequence[int]:
    if re.fullmatch("[0-9]+", text):
        text = f"{text}:{text}:1"
    match = re.fullmatch(r"([0-9]+):([0-9]+):([0-9]+|pow2|pow2\+1)", text)
    if not match:
        raise ValueError(f"'{text}' is not START:STOP:STEP, where STEP is a number, pow2 or pow2+1")
    start, stop, step = int(match[1]), int(match[2]), match[3]
    if not 1 <= start <= stop <= LARGEST_SIZE:
        raise ValueError(f"'{text}' must have 1 <= START <= STOP <= {LARGEST_SIZE}")
    offset = int(step == "pow2+1")
    if start == offset or (step.isdecimal() and int(step) == 0):
        raise ValueError(f"'{text}' never leaves {start}")
    if step.isdecimal():
        return range(start, stop + 1, int(step))
    doubled = (((start - offset) << power) + offset for power in itertools.count())
    return list(itertools.takewhile(lambda size: size <= stop, doubled))


def parse_input_iter(text: str) -> list[Sizes]:
    """Every combination of each dimension's sizes, which include STOP. Raises ValueError."""
    dimensions = [_steps("".join(part.lower().split())) for part in text.strip().rstrip(",").split(",")]
    if (count := math.prod(map(len, dimensions))) > _MOST_COMBINATIONS:
        raise ValueError(f"these are {count} combinations of sizes, and the most is {_MOST_COMBINATIONS}")
    return list(itertools.product(*dimensions))


def cycle_of(sizes: Sizes) -> list[Sizes]:
    """The sizes of a dynamic case's calls, which all differ if there are enough. Each dimension goes from
    half its size to all of it, and avoids 1, for which Dynamo would compile again."""
    ranges = [range(min(max((size + 1) // 2, 2), size), size + 1) for size in sizes]
    count = math.prod(map(len, ranges))

    def numbered(number: int) -> Sizes:
        chosen = []
        for each in ranges:
            number, place = divmod(number, len(each))
            chosen.append(each[place])
        return tuple(chosen)

    numbers = random.Random(0).sample(range(min(count, 2**62)), min(count, _CYCLE_LENGTH))
    return [numbered(number) for number in itertools.islice(itertools.cycle(numbers), _CYCLE_LENGTH)]

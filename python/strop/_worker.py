"""The command `strop-worker`, which becomes the program of that name in this package."""

import os
import sys

from strop import _core

PATH = os.path.join(os.path.dirname(_core.__file__), "strop-worker")


def main() -> None:
    os.execv(PATH, [PATH, *sys.argv[1:]])

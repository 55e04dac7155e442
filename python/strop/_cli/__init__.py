"""The `strop` command, and the little that all its parts share."""

import os
from typing import Any

Outcome = tuple[dict[str, Any], str]
"""What each command returns: its facts, for --json, and its text for people. The fact "failed" makes the exit
status 1."""


def is_same_file(first: str, second: str) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def memory_bytes() -> int:
    """Of this machine."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

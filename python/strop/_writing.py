"""Writing a user's files."""

import os

from strop import _core

Path = str | os.PathLike[str]


def write_file(path: Path, *parts: str | bytes) -> None:
    """Replaces the file whole or not at all, or else writes to a stream. Text becomes UTF-8."""
    data = [part.encode(errors="backslashreplace") if isinstance(part, str) else part for part in parts]
    _core.write_atomically(os.fsencode(os.path.expanduser(path)), data)


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device, or an open descriptor such as /dev/stdout."""
    return _core.is_stream(os.fsencode(os.path.expanduser(path)))

"""What strop raises. The C++ exceptions arrive as these."""

import re
import warnings

from strop._escaping import for_terminal


class Error(RuntimeError):
    """Anything that strop refuses or fails to do."""

    def __str__(self) -> str:
        return for_terminal(super().__str__())


class UnsupportedError(Error):
    """A valid model uses something that strop does not implement."""


class InputError(Error, ValueError):
    """The inputs do not suit the model: their count, type, shape or index values."""


class BadIndexError(InputError, IndexError):
    """An index is out of range. Users catch it as either of its bases."""


class WrongDeviceError(InputError):
    """It is never a reason to fall back."""


class OutOfMemoryError(Error, MemoryError):
    """The system refused memory. Users catch it as either of its bases."""


class StropWarning(UserWarning):
    """strop worked around a problem, at some cost in speed."""

    def __str__(self) -> str:
        return for_terminal(super().__str__())


_given: set[str] = set()


def warn(message: str) -> None:
    """It prints once, unless the user's filters say otherwise. Python alone would forget it whenever any
    filter changes, as Dynamo's do."""
    warning = StropWarning(message)
    if message in _given:
        warnings.filterwarnings("ignore", re.escape(str(warning)) + r"\Z", StropWarning, append=True)
    _given.add(message)
    warnings.warn(warning, stacklevel=3)

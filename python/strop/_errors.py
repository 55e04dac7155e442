"""What strop raises. The C++ exceptions arrive as these."""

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

"""What strop raises. The C++ exceptions arrive as these."""


class Error(RuntimeError):
    """Anything that strop refuses or fails to do."""


class UnsupportedError(Error):
    """A valid model uses something that strop does not implement."""


class InputError(Error, ValueError):
    """The inputs do not suit the model: their count, type, shape or index values."""


class WrongDeviceError(InputError):
    """It is never a reason to fall back."""


class OutOfMemoryError(Error, MemoryError):
    """The system refused memory. Users catch it as either of its bases."""


class StropWarning(UserWarning):
    """strop worked around a problem, at some cost in speed."""

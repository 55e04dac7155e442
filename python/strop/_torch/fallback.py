"""Telling the user what is left to PyTorch."""

import collections
from collections.abc import Collection

from strop import _stats
from strop._errors import UnsupportedError, WrongDeviceError, warn
from strop._options import Options


def report_fallbacks(reasons: Collection[str], options: Options) -> None:
    """Warns once of them all, or raises if the options are strict."""
    if not reasons:
        return
    counts = collections.Counter(reasons)
    listing = "; ".join(
        reason + (f" ({count} times)" if count > 1 else "") for reason, count in counts.items()
    )
    if options.strict:
        raise UnsupportedError(f"strict=True, but strop would leave these to PyTorch: {listing}")
    _stats.count(fallbacks=len(reasons))
    warn(f"strop leaves these to PyTorch: {listing}")


def report_failure(what: str, error: Exception, options: Options) -> str:
    """For an exception from within the compiler. Returns the reason that it gave to the user."""
    # A warning gets here only if the user has made it an error.
    if options.strict or isinstance(error, MemoryError | WrongDeviceError | Warning):
        raise error
    reason = f"{what}: compiling failed with {type(error).__name__}: {error}"
    report_fallbacks([reason], options)
    return reason


class OccasionalFallback:
    """A reason to leave single calls to PyTorch. The user hears of the first, or with `strict` of each."""

    def __init__(self, reason: str, options: Options) -> None:
        self._reason = reason
        self._options = options
        self._is_known = False

    def report(self) -> None:
        if not self._is_known:
            report_fallbacks([self._reason], self._options)
            self._is_known = True

"""The one set of options that every entry takes."""

import dataclasses
import difflib
import numbers
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from strop import _core
from strop._budget import Budget
from strop._precision import PRECISIONS, USUAL_TOLERANCES, leaves_of, warn_if_no_faster
from strop._runner import connect, url_of
from strop._tensors import is_torch
from strop._tuning import Tuning

_MOST_THREADS = 1024


@dataclasses.dataclass(frozen=True)
class _GivenOptions:
    """Those that a user can name. `strop.compile` describes each."""

    tune: float | Tuning = 0
    shapes: Mapping[str, Sequence[int]] | None = None
    dynamic: bool | Mapping[str, Sequence[int]] | None = None
    precision: str | None = None
    calibration: Iterable[Any] | None = None
    tolerance: float | None = None
    target: str | None = None
    threads: int | None = None
    strict: bool = False
    opt_level: int = 3
    verify: bool | None = None
    database: str | os.PathLike[str] | None = None
    disallowed_ops: Collection[str] = ()
    runner: Any = None


@dataclasses.dataclass(frozen=True)
class Options(_GivenOptions):
    """With what strop has made of them."""

    connected: _core.Runner | None = None
    """What came of `runner`."""
    budget: Budget | None = None
    """What came of `tune`. The graphs of one PyTorch model share it."""
    calibrated: _core.Calibration | None = None
    """What came of `calibration`."""

    @property
    def tuning(self) -> Tuning | None:
        return self.tune if isinstance(self.tune, Tuning) else Tuning(self.tune) if self.tune else None

    @property
    def calibrates(self) -> bool:
        return self.calibration is not None or self.precision == "auto"

    @property
    def calibration_request(self) -> _core.CalibrationRequest:
        usual = USUAL_TOLERANCES[self.precision or ""]
        return _core.CalibrationRequest(
            usual if self.tolerance is None else self.tolerance, bool(self.tuning)
        )

    @property
    def is_for_gpu(self) -> bool:
        return _core.is_gpu_name(self.target or "")

    @property
    def verifies(self) -> bool:
        """By default only for CUDA, whose code has run on only one kind of device."""
        if self.verify is not None:
            return self.verify
        is_comparable = self.precision in (None, "fp32")
        return (self.target or "").startswith("cuda") and is_comparable and self.for_core(False).can_run

    def with_new_budget(self) -> "Options":
        if self.tuning is None:
            return self
        _core.require_writable(os.fsencode(self.database or ""))
        return dataclasses.replace(self, budget=Budget(self.tuning))

    def for_core(self, openmp: bool) -> _core.CompileOptions:
        return _core.CompileOptions(
            target=self.target or "native",
            threads=self.threads or 0,
            opt_level=self.opt_level,
            database=os.fsencode(self.database or ""),
            openmp=openmp,
            precision=self.precision or "fp32",
            calibration=self.calibrated,
            runner=self.connected,
        )

    @property
    def runs_here(self) -> bool:
        return self.connected is None and self.for_core(False).can_run


def _is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def require_threads(threads: Any) -> None:
    if threads is not None and not (_is_integer(threads) and 1 <= threads <= _MOST_THREADS):
        raise ValueError(f"option 'threads' must be from 1 to {_MOST_THREADS}, not {threads!r}")


def _is_table_of_integers(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(name, str) and hasattr(row, "__iter__") and all(map(_is_integer, row))
        for name, row in value.items()
    )


def _check_precision(options: Options) -> None:
    data = options.calibration
    if options.verify and options.precision not in (None, "fp32"):
        raise ValueError(
            f"option 'verify' expects PyTorch's results, which precision {options.precision} changes"
        )
    if options.precision == "int16" and options.opt_level < 3:
        raise ValueError("precision int16 needs opt_level 3")
    if options.precision == "auto" and options.is_for_gpu:
        raise ValueError("precision auto is for processors: on a GPU, choose fp16 or bf16")
    if options.tolerance is not None and not options.calibrates:
        raise ValueError(
            "option 'tolerance' needs data to measure the error on: "
            "with int8 pass 'calibration' too, or choose precision='auto'"
        )
    if data is None:
        return
    if options.precision not in USUAL_TOLERANCES:
        raise ValueError("option 'calibration' is for precision='int8' or 'auto'")
    is_iterable = isinstance(data, Iterable) or hasattr(data, "__getitem__")
    if not is_iterable or isinstance(data, str | bytes | Mapping) or hasattr(data, "shape"):
        raise ValueError(
            f"option 'calibration' must be an iterable of batches, as in [(x,), ...], "
            f"not a {type(data).__name__}"
        )


OPTION_NAMES = tuple(field.name for field in dataclasses.fields(_GivenOptions))


def _check_names(given: Collection[str]) -> None:
    for name in given:
        if name not in OPTION_NAMES:
            close = difflib.get_close_matches(name, OPTION_NAMES, n=1)
            advice = f"did you mean '{close[0]}'?" if close else f"the options are {', '.join(OPTION_NAMES)}"
            raise TypeError(f"strop has no option '{name}': {advice}")


def _check_values(options: Options) -> None:
    def require(name: str, valid: bool, expected: str) -> None:
        value = getattr(options, name)
        if not valid and value is not getattr(Options, name):
            raise ValueError(f"option '{name}' must be {expected}, not {value!r}")

    tune, dynamic = options.tune, options.dynamic
    is_number = isinstance(tune, int | float) and not isinstance(tune, bool)
    require(
        "tune",
        isinstance(tune, Tuning) or (is_number and 0 <= tune < 2**31),
        "a number of seconds, or a strop.Tuning",
    )
    require("shapes", _is_table_of_integers(options.shapes), 'like {"x": (1, 3, 224, 224)}')
    require(
        "dynamic", isinstance(dynamic, bool) or _is_table_of_integers(dynamic), 'True, or like {"x": [0]}'
    )
    require("precision", options.precision in PRECISIONS, "one of " + ", ".join(PRECISIONS))
    tolerance = options.tolerance
    is_fraction = isinstance(tolerance, numbers.Real) and not isinstance(tolerance, bool)
    require("tolerance", is_fraction and (tolerance or 0) >= 0, "a relative error, such as 0.05")
    require("target", isinstance(options.target, str), 'a name such as "x86-64-v3"')
    require_threads(options.threads)
    require("strict", options.strict in (True, False), "True or False")
    require("verify", options.verify in (True, False), "True or False")
    require("opt_level", _is_integer(options.opt_level) and 0 <= options.opt_level <= 3, "from 0 to 3")
    require("database", isinstance(options.database, str | os.PathLike), "a path")
    listed = options.disallowed_ops
    is_list = isinstance(listed, list | tuple | set | frozenset) and all(isinstance(x, str) for x in listed)
    require("disallowed_ops", is_list, 'a list like ["aten::embedding"]')
    if listed:
        from strop._torch.expansion import require_operators

        require_operators(listed)


def parse_options(given: Mapping[str, Any], has_model: bool = True, examples: Any = ()) -> Options:
    """Check a user's options, and connect to their runner. A backend, which sees one graph at a time, has no
    model: it can neither calibrate nor compile for another machine. The `examples` may select a GPU."""
    if not has_model and (given.get("calibration") is not None or given.get("precision") == "auto"):
        raise ValueError(
            "option 'calibration' and precision auto need to call the whole model: "
            "use strop.compile(model, (x,), ...)"
        )
    _check_names(given)
    options = Options(**given)
    _check_values(options)
    _check_precision(options)
    if not has_model and (url_of(options.runner) or not (options.is_for_gpu or options.runs_here)):
        raise ValueError(
            "a runner, or a target that this processor lacks, needs the whole model: "
            "use strop.compile(model, (x,), ...)"
        )
    options = dataclasses.replace(options, connected=connect(options.runner, options.is_for_gpu))
    core = options.for_core(False)
    if options.tuning:
        core.require_measurable()
    if not any(is_torch(x) and x.is_cuda for x in leaves_of(examples)):
        warn_if_no_faster(options.precision, core)
    return options

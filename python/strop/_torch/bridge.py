"""`strop.enable()`: every traced or scripted function and module runs under strop.

The `__call__` of TorchScript's two callable classes is wrapped. What is compiled is kept here and not in the
model, which therefore saves, pickles and copies as before.
"""

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from strop._bridge import Settings, Switch
from strop._errors import InputError, UnsupportedError
from strop._torch.fallback import report_failure, report_fallbacks
from strop._torch.functional import NEEDS_GRADIENTS, CompiledGraph, needs_gradients, observe
from strop._torch.inspection import explain_call, profile_call
from strop._torch.script import SCRIPTS, PureScript, trace

_MOST_SIGNATURES = 64  # of one function, since each has its own packed weights
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class _Compiling(threading.local):
    now = False


_compiling = _Compiling()
_lock = threading.Lock()


def _signature(leaf: Any) -> Any:
    if type(leaf) in _PLAIN and leaf.layout is torch.strided and not leaf.is_nested:
        return leaf.dtype, leaf.device, leaf.shape, leaf.stride()
    return (
        repr(leaf)
        if leaf is None or isinstance(leaf, int | float | str | torch.device | torch.dtype)
        else type(leaf)
    )


def _flatten(values: list[Any]) -> tuple[list[Any], Any]:
    is_flat = not any(isinstance(value, list | tuple | dict) for value in values)
    return (values, None) if is_flat else pytree.tree_flatten(values)


def _shares_memory(tensors: Sequence[torch.Tensor], written: Sequence[int]) -> bool:
    return any(torch._C._is_alias_of(tensors[i], x) for i in written for j, x in enumerate(tensors) if j != i)


class _Compiled:
    """One function for one signature."""

    def __init__(self, pure: PureScript, arguments: list[Any], first_weight: int, settings: Settings) -> None:
        for leaf in pytree.tree_leaves(arguments):
            if isinstance(_signature(leaf), type):
                raise UnsupportedError(
                    f"an argument or attribute of type {type(leaf).__name__} is not implemented"
                )
        fake_mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True, static_shapes=True)
        self._trace = trace(pure, arguments, fake_mode)
        with (
            torch._guards.tracing(torch._guards.TracingContext(fake_mode)),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
        ):
            weights = range(first_weight, len(self._trace.examples))
            self.graph = CompiledGraph(self._trace.module, self._trace.examples, settings.options, weights)
        self._settings: Settings | None = settings if settings.debug or settings.debug_runtime else None

    def __call__(self, tensors: Sequence[torch.Tensor]) -> Any:
        if self._settings is None:
            return self._trace.result(self.graph.run(*tensors))
        settings, self._settings = self._settings, None
        outputs, report = (profile_call if settings.debug_runtime else explain_call)(
            self.graph.run, tensors, {}
        )
        print(report, file=sys.stderr)
        return self._trace.result(outputs)


class _Adopted:
    """A function or method that was called while strop was enabled."""

    def __init__(self, script: Any) -> None:
        self._name = script.name
        self._versions: dict[Any, _Compiled | str] = {}
        """By signature: what was compiled, or the reason why nothing was."""
        self._pure: PureScript | UnsupportedError
        try:
            self._pure = PureScript(script)
        except UnsupportedError as error:
            self._pure = error.with_traceback(None)

    def _refuse(self, key: Any, reason: str, settings: Settings | None) -> None:
        """The user hears of it once for each key, unless it raises."""
        if key not in self._versions and settings is not None:
            report_fallbacks([f"{self._name}: {reason}"], settings.options)
            self._versions[key] = f"{self._name}: {reason}"
        if key in self._versions:
            observe(str(self._versions[key]))

    def _compile(
        self, key: Any, pure: PureScript, given: list[Any], attributes: list[Any], settings: Settings
    ) -> None:
        first_weight = sum(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(given))
        _compiling.now = True
        try:
            self._versions[key] = _Compiled(pure, given + attributes, first_weight, settings)
        except UnsupportedError as error:
            if str(error).startswith("strict=True"):
                raise
            self._refuse(key, str(error), settings)
        except Exception as error:  # noqa: BLE001 - it is raised again, or shown in a warning
            self._versions[key] = report_failure(self._name, error, settings.options)
        finally:
            _compiling.now = False

    def run(
        self, script: Any, args: Sequence[Any], kwargs: Mapping[str, Any], settings: Settings | None
    ) -> Any:
        """NotImplemented if TorchScript must run this call."""
        pure = self._pure
        if isinstance(pure, UnsupportedError):
            self._refuse("any", str(pure), settings)
            return NotImplemented
        try:
            given = pure.arguments(args, kwargs)
        except InputError:
            return NotImplemented  # TorchScript's own message says what is wrong
        attributes = pure.attributes(script)
        leaves, structure = _flatten(given + attributes)
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if needs_gradients(tensors):
            self._refuse("gradients", NEEDS_GRADIENTS, settings)
            return NotImplemented
        autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        key = (structure, autocast, torch.get_default_dtype(), *map(_signature, leaves))
        if key not in self._versions and settings is not None:
            with _lock:
                if len(self._versions) >= _MOST_SIGNATURES:
                    self._refuse(
                        "many", f"it has been compiled for {_MOST_SIGNATURES} signatures already", settings
                    )
                elif key not in self._versions:
                    self._compile(key, pure, given, attributes, settings)
        version = self._versions.get(key)
        if not isinstance(version, _Compiled):
            self._refuse(key, "", None)
            return NotImplemented
        if version.graph.written and _shares_memory(tensors, version.graph.written):
            self._refuse("aliases", "it writes to an input that shares memory with another", settings)
            return NotImplemented
        return version(tensors)


_adopted: weakref.WeakKeyDictionary[Any, _Adopted] = weakref.WeakKeyDictionary()


def _is_being_traced() -> bool:
    """Whoever records or transforms a call must see its operators."""
    return bool(
        _compiling.now
        or torch._C._get_tracing_state()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.compiler.is_compiling()
    )


def _wrapped(original: Callable[..., Any]) -> Callable[..., Any]:
    def __call__(script: Any, /, *args: Any, **kwargs: Any) -> Any:
        settings, adopted = Switch.settings, _adopted.get(script)
        if (settings is None and adopted is None) or _is_being_traced():
            return original(script, *args, **kwargs)
        adopted = adopted or _adopted.setdefault(script, _Adopted(script))
        result = adopted.run(script, args, kwargs, settings)
        return original(script, *args, **kwargs) if result is NotImplemented else result

    return __call__


@functools.cache
def install() -> None:
    for kind in SCRIPTS:
        kind.__call__ = _wrapped(kind.__call__)  # type: ignore[method-assign]

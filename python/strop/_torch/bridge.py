"""`strop.enable()`: every traced or scripted function and module runs under strop.

The `__call__` of TorchScript's two callable classes is wrapped. What is compiled is kept here and not in the
model, which therefore saves, pickles and copies as before.
"""

import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from strop._errors import InputError, UnsupportedError
from strop._locks import new_lock
from strop._switch import Settings, Switch
from strop._torch import private
from strop._torch.fallback import report_fallbacks
from strop._torch.functional import FORWARD_GRADIENTS, CompiledGraph, needs_gradients
from strop._torch.inspection import explain_call, profile_call
from strop._torch.partition import observe
from strop._torch.private import FakeTensorMode, ShapeEnv, pytree
from strop._torch.script import SCRIPTS, PureScript, Trace, tensors_among, trace

_MOST_SIGNATURES = 64  # of one function, since each has its own packed weights
_NOT_IN_TRAINING = "it needs gradients: call it under torch.no_grad(), or use enable(is_training=True)"
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class _Compiling(threading.local):
    now = False


_compiling = _Compiling()
_lock = new_lock()


def _signature(leaf: Any) -> Any:
    """All that a trace depends on. For a value that cannot be traced it is its type."""
    if type(leaf) in _PLAIN and leaf.layout is torch.strided and not leaf.is_nested:
        return leaf.dtype, leaf.device, leaf.shape, leaf.stride()
    is_constant = leaf is None or isinstance(leaf, int | float | str | torch.device | torch.dtype)
    return repr(leaf) if is_constant else type(leaf)


def _flatten(values: list[Any]) -> tuple[list[Any], Any]:
    """The leaves and their nesting. Most calls have none, and are spared pytree's time."""
    is_flat = not any(isinstance(value, list | tuple | dict) for value in values)
    return (values, None) if is_flat else pytree.tree_flatten(values)


@contextlib.contextmanager
def _left_to_torchscript() -> Iterator[None]:
    before, _compiling.now = _compiling.now, True
    try:
        yield
    finally:
        _compiling.now = before


def _interpreted(traced: Trace) -> torch.fx.GraphModule:
    """One call of the interpreter, for AOTAutograd to differentiate as eager would."""

    def interpret(*tensors: torch.Tensor) -> list[torch.Tensor]:
        with _left_to_torchscript():
            return traced.function(*tensors)

    graph = torch.fx.Graph()
    inputs = tuple(graph.placeholder(f"input_{number}") for number in range(len(traced.examples)))
    graph.output(graph.call_function(interpret, inputs))
    return torch.fx.GraphModule({}, graph)


def _computed_like(example: torch.Tensor) -> torch.Tensor:
    """An example that needs gradients and is no leaf, since AOTAutograd takes a write to a leaf for one that
    autograd does not see. A real leaf that is written to is PyTorch's own error."""
    if 0 in example.stride():  # which nothing can write to
        return example.requires_grad_()
    return example.copy_(torch.empty_like(example, requires_grad=True))


class _Compiled:
    """One function for one signature."""

    def __init__(self, traced: Trace, first_weight: int, trained: Sequence[bool], settings: Settings) -> None:
        """`trained` says which tensors need gradients, and is empty if none does."""
        self._trace, self._trains = traced, bool(trained)
        options = settings.options.with_new_budget()
        self._budget = options.budget
        with private.tracing_context(traced.fake_mode):
            if trained:
                examples = [
                    _computed_like(x) if flag else x for x, flag in zip(traced.examples, trained, strict=True)
                ]
                self._graph = CompiledGraph(_interpreted(traced), examples, options)
            else:
                with torch.no_grad(), private.without_autocast():  # the trace has its casts already
                    weights = range(first_weight, len(traced.examples))
                    self._graph = CompiledGraph(traced.module, traced.examples, options, weights)
        self._report = profile_call if settings.debug_runtime else explain_call if settings.debug else None
        """It makes the first call, and gives a text to print."""

    def __call__(self, tensors: Sequence[torch.Tensor]) -> Any:
        if self._trains:  # the call before has added its backward graph
            self._tune()
        if self._report is None:
            outputs = self._graph.run(*tensors)
        else:
            (outputs, text), self._report = self._report(self._graph.run, tensors, {}), None
            print(text, file=sys.stderr)
        if not self._trains:
            self._tune()
        return self._trace.result(outputs)

    def _tune(self) -> None:
        if self._budget and self._budget.waiting:
            self._budget.spend()


def _compile(
    pure: PureScript, given: list[Any], attributes: list[Any], trained: Sequence[bool], settings: Settings
) -> _Compiled | str:
    """Gives the reason instead if the script cannot be traced."""
    for leaf in pytree.tree_leaves(given + attributes):
        if isinstance(_signature(leaf), type):
            return f"an argument or attribute of type {type(leaf).__name__} is not implemented"
    fake_mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True, static_shapes=True)
    try:
        with _left_to_torchscript():
            traced = trace(pure, given + attributes, fake_mode)
    except UnsupportedError as error:
        return str(error)
    first_weight = len(tensors_among(given))
    return _Compiled(traced, first_weight, trained, settings)


class _ScriptVersions:
    """A function or method that was called while strop was enabled."""

    def __init__(self, script: Any) -> None:
        self._name = script.name
        self._versions: dict[Any, _Compiled | str] = {}
        """By signature: what was compiled, or the reason why nothing was."""
        self._reported: set[str] = set()
        self._pure: PureScript | str
        try:
            self._pure = PureScript(script)
        except UnsupportedError as error:
            self._pure = str(error)

    def _choose(
        self, script: Any, args: Sequence[Any], kwargs: Mapping[str, Any], settings: Settings | None
    ) -> Callable[[], Any] | str | None:
        """The compiled call, or the reason against it, or None if it is not strop's business."""
        if isinstance(self._pure, str):
            return self._pure
        try:
            given = self._pure.arguments(args, kwargs)
        except InputError:
            return None  # TorchScript's own message says what is wrong
        attributes = self._pure.attributes(script)
        leaves, structure = _flatten(given + attributes)
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if private.is_in_forward_ad():
            return FORWARD_GRADIENTS
        trained = tuple(x.requires_grad for x in tensors) if needs_gradients(tensors) else ()
        autocast = tuple(
            torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda")
        )
        key = (structure, trained, autocast, torch.get_default_dtype(), *map(_signature, leaves))
        version = self._versions.get(key)
        if version is None and settings is not None:
            if trained and not settings.is_training:
                return _NOT_IN_TRAINING
            if len(self._versions) >= _MOST_SIGNATURES:
                return f"it has been compiled for {_MOST_SIGNATURES} signatures already"
            with _lock:
                if key not in self._versions:  # or another thread came first
                    self._versions[key] = _compile(self._pure, given, attributes, trained, settings)
                version = self._versions[key]
        return functools.partial(version, tensors) if isinstance(version, _Compiled) else version

    def run(
        self, script: Any, args: Sequence[Any], kwargs: Mapping[str, Any], settings: Settings | None
    ) -> Any:
        """NotImplemented if TorchScript must run this call. The user hears of each reason once."""
        choice = self._choose(script, args, kwargs, settings)
        if callable(choice):
            return choice()
        if choice is not None:
            reason = f"{self._name}: {choice}"
            observe(reason)
            if settings is not None and (settings.options.strict or reason not in self._reported):
                report_fallbacks([reason], settings.options)
                self._reported.add(reason)
        return NotImplemented


_scripts: weakref.WeakKeyDictionary[Any, _ScriptVersions] = weakref.WeakKeyDictionary()


def _is_being_traced() -> bool:
    """Whoever records or transforms a call must see its operators."""
    return _compiling.now or private.is_recorded_or_transformed() or torch.compiler.is_compiling()


def _wrapped(original: Callable[..., Any]) -> Callable[..., Any]:
    def __call__(script: Any, /, *args: Any, **kwargs: Any) -> Any:
        settings, versions = Switch.settings, _scripts.get(script)
        if (settings is None and versions is None) or _is_being_traced():
            return original(script, *args, **kwargs)
        versions = versions or _scripts.setdefault(script, _ScriptVersions(script))
        result = versions.run(script, args, kwargs, settings)
        return original(script, *args, **kwargs) if result is NotImplemented else result

    return __call__


@functools.cache
def install() -> None:
    for kind in SCRIPTS:
        kind.__call__ = _wrapped(kind.__call__)  # type: ignore[method-assign]

"""Keeps recurrent layers, resizing, attention with dropout and masked writes whole in traces for strop.

Left to itself, tracing unrolls a recurrent layer, which fixes its length, and turns resizing into lookups
that do not always pick eager's pixels. It does so through Python kernels, which are wrapped here. Tracing for
anyone else still gets the original ones.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from strop._torch import private, strides
from strop._torch.attention import attention_with_dropout
from strop._torch.domains import guarded
from strop._torch.private import DispatchKey, pytree, upsample_compute_output_size
from strop._torch.recurrence import trainable_layers
from strop._torch.selections import SELECTIONS

aten = torch.ops.aten

_tracing = contextvars.ContextVar("tracing", default=False)
_KEYS = (DispatchKey.CompositeImplicitAutograd, DispatchKey.Autograd)
_CELLS = ("rnn_tanh", "rnn_relu", "gru", "lstm")
_RESIZES = (
    *(f"{name}{rank}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
    *(f"upsample_{name}" for name in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")),
    *(f"_upsample_{name}_aa" for name in ("bilinear2d", "bicubic2d")),
)


@contextlib.contextmanager
def tracing_for_strop() -> Iterator[None]:
    token = _tracing.set(True)
    try:
        yield
    finally:
        _tracing.reset(token)


def _is_for_strop() -> bool:
    """Dynamo works out shapes before it calls a backend, and knows by then which one that will be."""
    return _tracing.get() or private.backend_being_traced_for() == "strop"


def records_gradients(values: Iterable[Any]) -> bool:
    """Whether autograd would record an operator on these."""
    return torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in values)


_library = torch.library.Library("strop", "DEF")
_library.define(
    "recurrent(str cell, Tensor input, Tensor[] hx, Tensor[] params, bool has_biases, int num_layers,"
    " float dropout_p, bool bidirectional, bool batch_first) -> Tensor[]",
    tags=(torch.Tag.nondeterministic_seeded,),
)


def _recurrent_in_pytorch(
    cell: str, x: Any, hx: Any, params: Any, biases: bool, layers: int, dropout: float, *layout: bool
) -> list[torch.Tensor]:
    """`layout` is `bidirectional` and `batch_first`."""
    states = hx if cell == "lstm" else hx[0]
    return list(getattr(torch, cell)(x, states, params, biases, layers, dropout, dropout > 0, *layout))


def _recurrent_shapes(_cell: str, x: Any, hx: Any, *rest: Any) -> list[torch.Tensor]:
    *_, bidirectional, batch_first = rest
    order = (1, 0, 2) if batch_first else (0, 1, 2)  # time is outermost either way
    shape = (*x.shape[:2], hx[0].shape[2] * (1 + bidirectional))
    outputs = torch.empty_permuted(shape, order, dtype=x.dtype, device=x.device)
    return [outputs, *(state.new_empty(state.shape) for state in hx)]


_library.impl("recurrent", _recurrent_in_pytorch, "CompositeExplicitAutograd")
torch.library.register_fake("strop::recurrent", _recurrent_shapes, lib=_library)


def _recurrent(
    cell: str,
    x: Any,
    hx: Any,
    params: Any,
    biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[torch.Tensor, ...]:
    states = list(hx) if cell == "lstm" else [hx]
    rate = dropout if train and layers > 1 else 0.0
    if records_gradients([x, *states, *params]):
        return trainable_layers(cell, x, states, params, layers, rate, bidirectional, batch_first)
    recurrent = torch.ops.strop.recurrent
    return tuple(recurrent(cell, x, states, params, biases, layers, rate, bidirectional, batch_first))


def _resize_by_factors(op: Any, x: Any, size: Any, *rest: Any) -> Any:
    *flags, factors = rest
    sizes: Any = upsample_compute_output_size(x.shape, size, factors)
    return op(x, sizes, *flags, *(factors or [None] * len(sizes)))


def _contiguous(decompose: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return decompose(*args, **kwargs).contiguous()


def _max_pool1d(x: Any, *args: Any, **kwargs: Any) -> Any:
    """Without gradients eager has a kernel of its own, whose result is contiguous."""
    if records_gradients([x]) or x.device.type != "cpu":
        return NotImplemented
    return aten.max_pool1d_with_indices(x, *args, **kwargs)[0].contiguous()


def _circular_padding(x: Any, widths: Sequence[Any]) -> Any:
    """PyTorch writes each border in turn, which would take a pass for each. These views fold into one."""
    if x.ndim - len(widths) // 2 not in (1, 2) or len(widths) % 2 or records_gradients([x]):
        return NotImplemented
    if not all(
        isinstance(width, int) and 0 <= width <= x.shape[-1 - i // 2] for i, width in enumerate(widths)
    ):
        return NotImplemented
    for i, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis = x.ndim - 1 - i
        size, repeats = x.shape[axis], [3 if each == axis else 1 for each in range(x.ndim)]
        x = x.repeat(repeats).narrow(axis, size - before, before + size + after)
    return x.clone(memory_format=torch.contiguous_format)


def _decline(*_: Any, **__: Any) -> Any:
    """As a decomposition, this leaves its operator in the trace."""
    return NotImplemented


def replacements() -> dict[Any, Callable[..., Any]]:
    """For the composite operators, what to trace in their place."""
    table: dict[Any, Callable[..., Any]] = {}
    for cell in _CELLS:
        table[getattr(aten, cell).input] = functools.partial(_recurrent, cell)
    for name in _RESIZES:
        table[getattr(aten, name).vec] = functools.partial(_resize_by_factors, getattr(aten, name).default)
    return table


def _can_stay_whole(op: Any, args: Sequence[Any]) -> bool:
    name, trains = op.overloadpacket.__name__, records_gradients(pytree.tree_leaves(args))
    if name not in _CELLS:
        # PyTorch traces the gradient of a whole resizing only at fixed sizes.
        sizes = pytree.tree_leaves([list(args[0].shape), *args[1:]])
        is_fixed = not any(isinstance(x, torch.SymInt | torch.SymFloat) for x in sizes)
        return not trains or is_fixed
    x, states, *_ = args
    if torch.is_autocast_enabled(x.device.type):  # each step then has types of its own
        return False
    has_projection = name == "lstm" and states[0].shape[-1] != states[1].shape[-1]
    return not (has_projection and trains)


def _wrap_kernel(op: Any, key: Any, own: Callable[..., Any]) -> None:
    """Puts `own` in front of one of PyTorch's Python kernels."""
    original = private.python_kernels(op)[key]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        return (own if _is_for_strop() and _can_stay_whole(op, args) else original)(*args, **kwargs)

    private.set_python_kernel(op, key, kernel)


def _add_kernel(op: Any, key: Any, own: Callable[..., Any]) -> None:
    """The same where PyTorch's kernel may be native. `own` may decline with NotImplemented."""
    original = private.python_kernels(op).get(key) or private.native_kernel(op, key)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        result = own(*args, **kwargs) if _tracing.get() else NotImplemented
        return original(*args, **kwargs) if result is NotImplemented else result

    private.set_python_kernel(op, key, kernel)


def _guard_kernel(op: Any, key: Any) -> None:
    """For an operator that tracing decomposes, and so never shows to `domains`."""
    original = private.python_kernels(op).get(key) or private.native_kernel(op, key)
    _add_kernel(op, key, guarded(op, original))


def _wrap_kernels() -> None:
    _guard_kernel(aten.multilabel_margin_loss_forward.default, DispatchKey.Autograd)
    for op in (aten.quantile.default, aten.nanquantile.default):
        _guard_kernel(op, DispatchKey.CompositeImplicitAutograd)
    _add_kernel(
        aten.scaled_dot_product_attention.default,
        DispatchKey.CompositeImplicitAutograd,
        attention_with_dropout,
    )
    composite = DispatchKey.CompositeImplicitAutograd
    _add_kernel(aten.max_pool1d.default, composite, _max_pool1d)
    _add_kernel(private.PAD_CIRCULAR, composite, _circular_padding)
    one_hots = private.python_kernels(aten.one_hot.default)  # PyTorch 2.11 has none
    for key, one_hot in one_hots.items():
        _wrap_kernel(aten.one_hot.default, key, functools.partial(_contiguous, one_hot))
    if not one_hots:
        native = private.native_kernel(aten.one_hot.default, composite)
        _add_kernel(aten.one_hot.default, composite, functools.partial(_contiguous, native))
    for op, selection in SELECTIONS.items():
        _add_kernel(op, DispatchKey.Autograd, selection)
    for op, replacement in replacements().items():
        for key in private.python_kernels(op).keys() & _KEYS:
            _wrap_kernel(op, key, replacement)
    for op in (getattr(aten, name).default for name in _RESIZES):
        for key in private.python_kernels(op).keys() & _KEYS:
            is_decomposition = key == DispatchKey.CompositeImplicitAutograd
            _wrap_kernel(op, key, _decline if is_decomposition else private.native_kernel(op, key))


_wrap_kernels()
private.keep_checks_of_factorisations(_is_for_strop)
strides.follow_eager(_is_for_strop)

"""Decompositions that PyTorch lacks: what `nn.LSTMCell` and `nn.GRUCell` come to on CUDA.

Each workspace is laid out as PyTorch's own, since either half may be left to it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from strop._torch.recurrence import gru_gates


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm(
    given: Tensor,
    hidden: Tensor,
    before: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    i, f, g, o = (_biased(given, input_bias) + _biased(hidden, hidden_bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    memory = f * before + i * g
    return o * memory.tanh(), memory, torch.cat([i, f, g, o], 1)


def _lstm_backward(
    by_output: Tensor | None,
    by_memory: Tensor | None,
    before: Tensor,
    memory: Tensor,
    workspace: Tensor,
    _: bool,
) -> tuple[Tensor, ...]:
    (i, f, g, o), shown = workspace.chunk(4, 1), memory.tanh()
    by_output = torch.zeros_like(memory) if by_output is None else by_output
    total = _biased(by_output * o * (1 - shown * shown), by_memory)
    parts = [total * g * i * (1 - i), total * before * f * (1 - f), total * i * (1 - g * g)]
    by_gates = torch.cat([*parts, by_output * shown * o * (1 - o)], 1)
    return by_gates, total * f, by_gates.sum(0)


def _gru(
    given: Tensor,
    hidden: Tensor,
    before: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    hidden = _biased(hidden, hidden_bias)
    reset, update, candidate = gru_gates(_biased(given, input_bias), hidden)
    workspace = torch.cat([reset, update, candidate, before, hidden.chunk(3, 1)[2]], 1)
    return candidate + update * (before - candidate), workspace


def _gru_backward(by_output: Tensor, workspace: Tensor, _: bool) -> tuple[Tensor, ...]:
    reset, update, candidate, before, hidden = workspace.chunk(5, 1)
    within = by_output * (1 - update) * (1 - candidate * candidate)
    shared = [within * hidden * reset * (1 - reset), by_output * (before - candidate) * update * (1 - update)]
    by_given, by_hidden = torch.cat([*shared, within], 1), torch.cat([*shared, within * reset], 1)
    return by_given, by_hidden, by_output * update, by_given.sum(0), by_hidden.sum(0)


CELLS: dict[str, Callable[..., Any]] = {
    "aten._thnn_fused_lstm_cell.default": _lstm,
    "aten._thnn_fused_lstm_cell_backward_impl.default": _lstm_backward,
    "aten._thnn_fused_gru_cell.default": _gru,
    "aten._thnn_fused_gru_cell_backward.default": _gru_backward,
}

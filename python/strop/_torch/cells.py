"""Decompositions that PyTorch lacks: what `nn.LSTMCell` and `nn.GRUCell` come to on CUDA.

Each workspace is laid out as PyTorch's own, since either half may be left to it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from strop._torch.recurrence import gru_gates, gru_slopes, lstm_gates, lstm_slopes, lstm_states


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm(
    given: Tensor,
    hidden: Tensor,
    before: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    gates = lstm_gates(_biased(given, input_bias) + _biased(hidden, hidden_bias))
    return *lstm_states(gates, before), torch.cat(gates, 1)


def _lstm_backward(
    by_output: Tensor | None,
    by_memory: Tensor | None,
    before: Tensor,
    memory: Tensor,
    workspace: Tensor,
    _has_bias: bool,
) -> tuple[Tensor, ...]:
    gates, shown = workspace.chunk(4, 1), memory.tanh()
    _, f, _, o = gates
    by_output = torch.zeros_like(memory) if by_output is None else by_output
    total = _biased(by_output * o * (1 - shown * shown), by_memory)
    *of_memory, of_output = lstm_slopes(gates, before, shown)
    by_gates = torch.cat([*(total * slope for slope in of_memory), by_output * of_output], 1)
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


def _gru_backward(by_output: Tensor, workspace: Tensor, _has_bias: bool) -> tuple[Tensor, ...]:
    *gates, before, last_hidden = workspace.chunk(5, 1)
    slopes, within = gru_slopes(gates, before, last_hidden)
    parts = [by_output * slope for slope in slopes]
    by_given, by_hidden = torch.cat([*parts[:2], by_output * within], 1), torch.cat(parts, 1)
    return by_given, by_hidden, by_output * gates[1], by_given.sum(0), by_hidden.sum(0)


CELLS: dict[str, Callable[..., Any]] = {
    "aten._thnn_fused_lstm_cell.default": _lstm,
    "aten._thnn_fused_lstm_cell_backward_impl.default": _lstm_backward,
    "aten._thnn_fused_gru_cell.default": _gru,
    "aten._thnn_fused_gru_cell_backward.default": _gru_backward,
}

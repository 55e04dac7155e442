"""Decompositions that PyTorch lacks: what `nn.LSTMCell` and `nn.GRUCell` come to on CUDA.

Each workspace is laid out as PyTorch's own, since either half may be left to it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from strop._torch.recurrence import (
    gru_gate_derivatives,
    gru_gates,
    lstm_gate_derivatives,
    lstm_gates,
    lstm_states,
)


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
    grad_output: Tensor | None,
    grad_memory: Tensor | None,
    before: Tensor,
    memory: Tensor,
    workspace: Tensor,
    _has_bias: bool,
) -> tuple[Tensor, ...]:
    gates, tanh_memory = workspace.chunk(4, 1), memory.tanh()
    _, f, _, o = gates
    grad_output = torch.zeros_like(memory) if grad_output is None else grad_output
    total = _biased(grad_output * o * (1 - tanh_memory * tanh_memory), grad_memory)
    *of_memory, of_output = lstm_gate_derivatives(gates, before, tanh_memory)
    grad_gates = torch.cat([*(total * derivative for derivative in of_memory), grad_output * of_output], 1)
    return grad_gates, total * f, grad_gates.sum(0)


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


def _gru_backward(grad_output: Tensor, workspace: Tensor, _has_bias: bool) -> tuple[Tensor, ...]:
    *gates, before, last_hidden = workspace.chunk(5, 1)
    gate_derivatives, candidate_derivative = gru_gate_derivatives(gates, before, last_hidden)
    parts = [grad_output * derivative for derivative in gate_derivatives]
    grad_given = torch.cat([*parts[:2], grad_output * candidate_derivative], 1)
    grad_hidden = torch.cat(parts, 1)
    return grad_given, grad_hidden, grad_output * gates[1], grad_given.sum(0), grad_hidden.sum(0)


CELLS: dict[str, Callable[..., Any]] = {
    "aten._thnn_fused_lstm_cell.default": _lstm,
    "aten._thnn_fused_lstm_cell_backward_impl.default": _lstm_backward,
    "aten._thnn_fused_gru_cell.default": _gru,
    "aten._thnn_fused_gru_cell_backward.default": _gru_backward,
}

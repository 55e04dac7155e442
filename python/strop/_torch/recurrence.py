"""Recurrent layers that train as loops.

Only what depends on the step before is inside the two operators here. The products with the inputs, the
derivatives of the gates and the weight gradients are ordinary operators over all steps at once.
The two are their namesakes in `src/ops/recurrent.h`, which says what they take and give. Their definitions
here are what PyTorch runs for a fallback or for `verify`, and the gates' formulas are also traced into the
backward graph.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import dropout, linear

_library = torch.library.Library("strop", "FRAGMENT")
_library.define(
    "recurrent_forward(str cell, Tensor inputs, Tensor[] states, Tensor weight, Tensor? bias) -> Tensor[]"
)
_library.define(
    "recurrent_backward(str cell, Tensor[] gradients, Tensor weight, Tensor gate_derivatives,"
    " Tensor[] state_derivatives) -> Tensor[]"
)


# In all of these, given = x[t] @ W_ih.T + b_ih and hidden = h[t - 1] @ W_hh.T + b_hh.
# A gate derivative is d(new state) / d(that gate's part of hidden).


def lstm_gates(total: Tensor) -> tuple[Tensor, ...]:
    """The input, forget, cell and output gates, from `given + hidden`."""
    i, f, g, o = total.chunk(4, -1)
    return i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()


def lstm_states(gates: Sequence[Tensor], memory_before: Tensor) -> list[Tensor]:
    """The new output and memory."""
    i, f, g, o = gates
    memory = f * memory_before + i * g
    return [o * memory.tanh(), memory]


def lstm_gate_derivatives(
    gates: Sequence[Tensor], memory_before: Tensor, tanh_memory: Tensor
) -> list[Tensor]:
    """Three of the new memory, and the last of the output."""
    i, f, g, o = gates
    return [g * i * (1 - i), memory_before * f * (1 - f), i * (1 - g * g), tanh_memory * o * (1 - o)]


def gru_gates(given: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
    """The reset gate, the update gate and the candidate."""
    a, b = given.chunk(3, -1), hidden.chunk(3, -1)
    reset = (a[0] + b[0]).sigmoid()
    return reset, (a[1] + b[1]).sigmoid(), (a[2] + reset * b[2]).tanh()


def gru_gate_derivatives(
    gates: Sequence[Tensor], before: Tensor, last_hidden: Tensor
) -> tuple[list[Tensor], Tensor]:
    """Also d(new state) / d(last part of `given`), which the reset gate does not scale."""
    reset, update, candidate = gates
    candidate_derivative = (1 - update) * (1 - candidate * candidate)
    reset_derivative = candidate_derivative * last_hidden * reset * (1 - reset)
    update_derivative = (before - candidate) * update * (1 - update)
    return [reset_derivative, update_derivative, candidate_derivative * reset], candidate_derivative


def _next_states(cell: str, given: Tensor, hidden: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    if cell == "lstm":
        return lstm_states(lstm_gates(given + hidden), states[1])
    if cell == "gru":
        _, update, candidate = gru_gates(given, hidden)
        return [(states[0] - candidate) * update + candidate]
    return [(given + hidden).tanh() if cell == "rnn_tanh" else (given + hidden).relu()]


def _recurrent_forward(
    cell: str, inputs: Tensor, states: list[Tensor], weight: Tensor, bias: Tensor | None
) -> list[Tensor]:
    rows = [[*states, inputs.new_zeros(1, *inputs.shape[1:])]]
    for given in inputs.split(1):
        hidden = linear(rows[-1][0], weight, bias)
        rows.append([*_next_states(cell, given, hidden, rows[-1]), hidden])
    return [torch.cat(history).contiguous() for history in zip(*rows, strict=True)]


def _recurrent_backward(
    cell: str,
    gradients: list[Tensor],
    weight: Tensor,
    gate_derivatives: Tensor,
    state_derivatives: list[Tensor],
) -> list[Tensor]:
    gate_count = len(weight) // weight.shape[1]
    rows = [[*(each[-1] for each in gradients), torch.zeros_like(gate_derivatives[0])]]
    for time in reversed(range(len(gate_derivatives))):
        output = rows[-1][0]
        memory = rows[-1][1] + output * state_derivatives[0][time] if cell == "lstm" else output
        hidden = torch.cat([*[memory] * (gate_count - 1), output], -1) * gate_derivatives[time]
        earlier = [
            hidden @ weight
            + gradients[0][time]
            + (output * state_derivatives[0][time] if cell == "gru" else 0)
        ]
        if cell == "lstm":
            earlier.append(memory * state_derivatives[1][time] + gradients[1][time])
        rows.append([*earlier, hidden])
    return [torch.stack(history[::-1]).contiguous() for history in zip(*rows, strict=True)]


def _histories_like(steps: Tensor, rows: Sequence[Tensor]) -> list[Tensor]:
    return [steps.new_empty(steps.shape[0] + 1, *row.shape[1:]) for row in (*rows, steps)]


def _step_derivatives(cell: str, inputs: Tensor, histories: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    outputs, hidden = histories[0], histories[-1][1:]
    if cell == "lstm":
        gates, memories = lstm_gates(inputs + hidden), histories[1]
        (_, f, _, o), tanh_memory = gates, memories[1:].tanh()
        gate_derivatives = lstm_gate_derivatives(gates, memories[:-1], tanh_memory)
        return torch.cat(gate_derivatives, -1), [o * (1 - tanh_memory * tanh_memory), f]
    if cell == "gru":
        gates = gru_gates(inputs, hidden)
        gate_derivatives, candidate_derivative = gru_gate_derivatives(
            gates, outputs[:-1], hidden.chunk(3, -1)[2]
        )
        return torch.cat(gate_derivatives, -1), [gates[1], candidate_derivative]
    if cell == "rnn_tanh":
        return 1 - outputs[1:] * outputs[1:], []
    return (outputs[1:] > 0).to(outputs.dtype), []


def _setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.cell, given, _, weight, bias = inputs
    ctx.has_bias = bias is not None
    ctx.save_for_backward(given, weight, *output)


def _gradients(ctx: Any, gradients: Sequence[Tensor]) -> tuple[Any, ...]:
    """Nothing else reads the last history, so it has no gradient."""
    inputs, weight, *histories = ctx.saved_tensors
    gate_derivatives, state_derivatives = _step_derivatives(ctx.cell, inputs, histories)
    *grad_states, grad_hidden = torch.ops.strop.recurrent_backward(
        ctx.cell, list(gradients[:-1]), weight, gate_derivatives, state_derivatives
    )
    grad_inputs = grad_hidden = grad_hidden[:-1]
    if ctx.cell == "gru":  # its reset gate scales only the hidden part of the last gate
        grad_inputs = torch.cat(
            [*grad_hidden.chunk(3, -1)[:2], grad_states[0][1:] * state_derivatives[1]], -1
        )
    grad_weight = grad_hidden.flatten(0, 1).T @ histories[0][:-1].flatten(0, 1)
    grad_bias = grad_hidden.sum((0, 1)) if ctx.has_bias else None
    return None, grad_inputs, [each[:1] for each in grad_states], grad_weight, grad_bias


_library.impl("recurrent_forward", _recurrent_forward, "CompositeExplicitAutograd")
_library.impl("recurrent_backward", _recurrent_backward, "CompositeExplicitAutograd")
torch.library.register_fake(
    "strop::recurrent_forward", lambda _, inputs, states, *__: _histories_like(inputs, states), lib=_library
)
torch.library.register_fake(
    "strop::recurrent_backward",
    lambda _, gradients, __, gate_derivatives, ___: _histories_like(gate_derivatives, gradients),
    lib=_library,
)
torch.library.register_autograd(
    "strop::recurrent_forward", _gradients, setup_context=_setup_context, lib=_library
)


def trainable_layers(
    cell: str,
    x: Tensor,
    states: Sequence[Tensor],
    params: Sequence[Tensor],
    layers: int,
    rate: float,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """The outputs, then each kind of final state. The layers have no projection."""
    directions = 1 + bidirectional
    count = len(params) // (layers * directions)
    groups = [params[start : start + count] for start in range(0, len(params), count)]
    x = x.transpose(0, 1) if batch_first else x
    finals = []
    for layer in range(layers):
        x = dropout(x, rate) if layer > 0 and rate > 0 else x
        outputs = []
        for direction in range(directions):
            number = layer * directions + direction
            for_input, for_hidden, *biases = groups[number]
            input_bias, hidden_bias = biases or (None, None)
            inputs = linear(x.flip(0) if direction else x, for_input, input_bias)
            starts = [state[number : number + 1] for state in states]
            *histories, _ = torch.ops.strop.recurrent_forward(cell, inputs, starts, for_hidden, hidden_bias)
            outputs.append(histories[0][1:].flip(0) if direction else histories[0][1:])
            finals.append([history[-1] for history in histories])
        x = torch.cat(outputs, 2) if bidirectional or layer == layers - 1 else outputs[0]
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*finals, strict=True))

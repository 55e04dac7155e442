"""The linear layers of `torch.ao.quantization.quantize_dynamic`, whose packed weights cannot be traced."""

import copy
import itertools
from typing import Any

import torch
from torch.ao.nn.quantized import dynamic

from strop._torch import private

_FIRST_VERSION_WITH_SEVEN_BITS = 4
_LEAST_SCALE = 6.1e-5  # as in FBGEMM


class _Traceable(torch.nn.Module):
    """The same arithmetic in the operators of PyTorch's export flow."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        private.register_quantized_operators()
        weight, bias = layer.weight(), layer.bias()
        self.bias = None if bias is None else torch.nn.Parameter(bias.detach())
        self.largest_code = 127 if (layer.version or 0) >= _FIRST_VERSION_WITH_SEVEN_BITS else 255
        self.weight = torch.nn.Buffer(weight.int_repr() if weight.is_quantized else weight.half())
        if not weight.is_quantized:
            return
        if weight.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
            scales = torch.tensor([weight.q_scale()] * len(weight))
            zeros = torch.tensor([weight.q_zero_point()] * len(weight))
        else:
            scales, zeros = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
        self.scales, self.zeros = torch.nn.Buffer(scales), torch.nn.Buffer(zeros)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.weight.is_floating_point():
            return torch.nn.functional.linear(x, self.weight.float(), self.bias)
        ops = torch.ops.quantized_decomposed
        scale, zero = ops.choose_qparams.tensor(x, 0, self.largest_code, _LEAST_SCALE, torch.uint8)
        how = scale, zero, 0, 255, torch.uint8
        rounded = ops.dequantize_per_tensor.tensor(ops.quantize_per_tensor.tensor(x, *how), *how)
        weight = ops.dequantize_per_channel(self.weight, self.scales, self.zeros, 0, -128, 127, torch.int8)
        return torch.nn.functional.linear(rounded, weight, self.bias)


def with_traceable_layers(model: Any) -> Any:
    """The model itself if it has none of them, and otherwise a copy that shares its tensors."""
    layers = model.modules() if isinstance(model, torch.nn.Module) else ()
    copies: dict[int, Any] = {id(each): _Traceable(each) for each in layers if type(each) is dynamic.Linear}
    if not copies:
        return model
    tensors = itertools.chain(model.parameters(), model.buffers())
    return copy.deepcopy(model, copies | {id(tensor): tensor for tensor in tensors})

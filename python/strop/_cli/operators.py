"""Single operators as models, such as `conv2d:filters=128,stride=2`."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from strop._errors import Error

Parameters = Mapping[str, int]


class Operator(NamedTuple):
    shape: tuple[int, ...]
    """Of its input. This and the parameters are defaults."""
    parameters: Parameters
    make: Callable[[tuple[int, ...], Parameters], Any]


def _convolution(shape: tuple[int, ...], given: Parameters, kind: str = "Conv") -> Any:
    import torch

    kernel, dilation = given["kernel"], given["dilation"]
    padding = given["padding"] if given["padding"] >= 0 else dilation * (kernel - 1) // 2
    layer = getattr(torch.nn, f"{kind}{len(shape) - 2}d")
    return layer(
        shape[1],
        given["filters"] or shape[1],
        kernel,
        given["stride"],
        padding,
        dilation=dilation,
        groups=given["groups"] or shape[1],
    )


def _conv_bn_relu(shape: tuple[int, ...], given: Parameters) -> Any:
    from torch import nn

    convolution = _convolution(shape, given)
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU())


def _from_torch(make: Callable[[Any, tuple[int, ...]], Any]) -> Callable[[tuple[int, ...], Parameters], Any]:
    def with_torch(shape: tuple[int, ...], _: Parameters) -> Any:
        import torch

        return make(torch, shape)

    return with_torch


_IMAGE = (1, 64, 56, 56)
# No filters or groups means as many as the input has channels. The default padding keeps the size.
_WINDOW = {"filters": 0, "kernel": 3, "stride": 1, "padding": -1, "dilation": 1, "groups": 1}

OPERATORS = {
    "conv1d": Operator((1, 64, 256), _WINDOW, _convolution),
    "conv2d": Operator(_IMAGE, _WINDOW, _convolution),
    "conv3d": Operator((1, 32, 8, 28, 28), _WINDOW, _convolution),
    "grouped-conv2d": Operator(_IMAGE, _WINDOW | {"groups": 4}, _convolution),
    "dilated-conv2d": Operator(_IMAGE, _WINDOW | {"dilation": 2}, _convolution),
    "depthwise-conv2d": Operator(_IMAGE, _WINDOW | {"groups": 0}, _convolution),
    "transposed-conv2d": Operator(
        (1, 64, 28, 28),
        _WINDOW | {"kernel": 4, "stride": 2},
        lambda shape, given: _convolution(shape, given, "ConvTranspose"),
    ),
    "conv-bn-relu": Operator(_IMAGE, _WINDOW, _conv_bn_relu),
    "batch-matmul": Operator(
        (12, 128, 64), {"columns": 128}, _from_torch(lambda torch, _: lambda x, y: torch.bmm(x, y))
    ),
    "norm": Operator(
        (8, 256, 256), {}, _from_torch(lambda torch, _: lambda x: torch.linalg.vector_norm(x, dim=(1, 2)))
    ),
    "layer-norm": Operator(
        (1, 128, 768), {}, _from_torch(lambda torch, shape: torch.nn.LayerNorm(shape[-1]))
    ),
    "softmax": Operator((256, 256), {}, _from_torch(lambda torch, _: lambda x: torch.softmax(x, -1))),
}

_TVM_NAMES = {
    "c1d": "conv1d",
    "c2d": "conv2d",
    "c3d": "conv3d",
    "grp": "grouped-conv2d",
    "dil": "dilated-conv2d",
    "dep": "depthwise-conv2d",
    "t2d": "transposed-conv2d",
    "cbr": "conv-bn-relu",
    "gmm": "batch-matmul",
    "nrm": "norm",
    "sfm": "softmax",
}


def operator_named(text: str) -> str | None:
    name = text.partition(":")[0].strip().lower().replace("_", "-")
    return name if name in OPERATORS else _TVM_NAMES.get(name)


def make_operator(name: str, text: str, shape: tuple[int, ...]) -> tuple[Any, dict[str, tuple[int, ...]]]:
    """The module or function, and its inputs' shapes. `text` is what the user wrote."""
    operator = OPERATORS[name]
    takes_any_rank = name in ("softmax", "layer-norm") and shape
    if (len(shape) != len(operator.shape) and not takes_any_rank) or 0 in shape:
        raise Error(f"{name} takes a shape like x={'x'.join(map(str, operator.shape))}, not {list(shape)}")
    given = dict(operator.parameters)
    for setting in filter(str.strip, text.partition(":")[2].split(",")):
        match = re.fullmatch(r"\s*(\w+)\s*=\s*([0-9]{1,9})\s*", setting)
        if not match or match[1] not in given or (int(match[2]) == 0 and match[1] != "padding"):
            known = ", ".join(f"{key}=N" for key in given) or "no parameters"
            raise Error(f"{name} takes {known}, but not '{setting}'")
        given[match[1]] = int(match[2])
    try:
        model = operator.make(shape, given)
    except (ValueError, RuntimeError) as error:
        raise Error(f"{text}: {error}") from error
    shapes = {"x": shape}
    if "columns" in given:  # a matmul
        shapes["y"] = (shape[0], shape[2], given["columns"])
    return model, shapes

"""`verify=True`: a program's first results, against PyTorch's."""

import contextlib
import dataclasses
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from strop._errors import Error
from strop._gpu_check import TOLERANCES
from strop._options import Options
from strop._tensors import dtype_name
from strop._torch import cuda, private
from strop._torch.describe import is_random
from strop._torch.nodes import is_item, is_tensor, is_view, maker_of, source_line
from strop._torch.storage import as_stored, is_encoded
from strop._torch.subgraph import Subgraph
from strop._torch.tensor_program import TensorProgram

_UNSTABLE = (
    "aten.sort.default",
    "aten.sort.stable",
    "aten.topk.default",
    "aten.kthvalue.default",
    "aten.mode.default",
)
_SUMS = re.compile(r"aten\.\w*(sum|mean|mm|dot|convolution|norm\w*backward)")
_MAY_USE_TF32 = re.compile(
    r"aten\.\w*(mm|matmul|linear|convolution(_backward)?|conv\w*d|dist\w*)\.|strop\.(recurrent\w*|attend)"
)
_CANCELLATION = 3e-2  # of a sum's smallest operand


class _WithoutTf32(private.TorchDispatchMode):
    """By default cuDNN rounds float32 factors to ten bits, which would be blamed on strop. Its settings
    are the whole process's, and cannot be put back as they were. So such operators run in float64."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        dtypes = {x.dtype for x in private.pytree.tree_leaves(args) if isinstance(x, torch.Tensor)}
        if not _MAY_USE_TF32.match(str(op)) or {x for x in dtypes if x.is_floating_point} != {torch.float32}:
            return op(*args, **(kwargs or {}))

        def converted(values: Any, old: torch.dtype, new: torch.dtype) -> Any:
            return private.pytree.tree_map_only(
                torch.Tensor, lambda x: x.to(new) if x.dtype == old else x, values
            )

        args, kwargs = converted((args, kwargs or {}), torch.float32, torch.float64)
        with warnings.catch_warnings(action="ignore"):  # as that the copies of an RNN's weights lie apart
            return converted(op(*args, **kwargs), torch.float64, torch.float32)


def _largest(x: torch.Tensor) -> float:
    """The largest finite magnitude."""
    return float(x.nan_to_num(0, 0, 0).abs().max()) if x.numel() > 0 else 0


def _least_scale(node: Node, computed: Mapping[Node, Any]) -> float:
    """A sum that cancels is as inexact as a result of this size. Large operands may be masks."""
    maker = maker_of(node)
    operands = map(computed.get, maker.all_input_nodes if _SUMS.match(str(maker.target)) else ())
    sizes = (_largest(x) for x in operands if isinstance(x, torch.Tensor) and dtype_name(x) in TOLERANCES)
    return _CANCELLATION * min(filter(None, sizes), default=0)


def _difference(
    got: torch.Tensor, expected: torch.Tensor, least: float = 0, has_steps: bool = False
) -> str | None:
    """Between steps, the expected value may have overflowed float16, where strop keeps float32."""
    if is_encoded(expected):
        got, expected = (as_stored(x) if x.is_complex() else x.float() for x in (got, expected))
    if expected.is_floating_point():
        allowed = TOLERANCES[dtype_name(expected)] * max(_largest(expected), least)
        wrong = ~torch.isclose(got, expected, rtol=0, atol=allowed, equal_nan=True)
        if has_steps and expected.dtype == torch.float16:
            wrong &= ~(expected.isinf() & got.isfinite())
    else:
        wrong = got != expected
    if not wrong.any():
        return None
    place = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{int(wrong.sum())} of {wrong.numel()} elements differ, and at {list(place)} "
        f"it gives {got[place].item()} where PyTorch gives {expected[place].item()}"
    )


def _unrepeatable(subgraph: Subgraph) -> set[Node]:
    """The nodes that follow from random or uninitialised numbers."""
    found: set[Node] = set()
    for node in subgraph.members:
        is_origin = "empty" in str(node.target) or any(map(is_random, subgraph.expansions.get(node, ())))
        if is_origin or found.intersection(node.all_input_nodes):
            found.add(node)
    return found


def _is_any_of_equals(node: Node) -> bool:
    """Whether it is a position that PyTorch may choose freely among equal elements."""
    maker = maker_of(node)
    return bool(
        is_item(node)
        and node.args[1] == 1
        and str(maker.target) in _UNSTABLE
        and not maker.kwargs.get("stable")
    )


def _complaint(node: Node, difference: str) -> Error:
    maker = maker_of(node)
    return Error(
        f"verify: {maker.target} ({maker.name}{source_line(maker)}) is the first to differ: {difference}"
    )


def _verify_operators(
    subgraph: Subgraph, own: Mapping[Node, torch.Tensor], computed: dict[Node, Any], values: Sequence[Any]
) -> None:
    """PyTorch gets strop's own operands for each operator, so that rounding does not add up."""
    skipped = _unrepeatable(subgraph)
    for node in subgraph.members:
        expected = computed[node] = subgraph.run_operator(node, computed, values)
        if node not in own or node in skipped:
            continue
        has_steps = len(subgraph.expansions.get(maker_of(node), ())) > 1
        difference = _difference(own[node], expected, _least_scale(node, computed), has_steps)
        if difference and not _is_any_of_equals(node):
            raise _complaint(node, difference)
        if not is_view(node):
            computed[node] = torch.empty_like(expected).copy_(own[node])


def verify(
    program: TensorProgram,
    subgraph: Subgraph,
    options: Options,
    tensors: list[Any],
    values: list[Any],
    weights: Sequence[Any],
) -> None:
    """Raises an Error that names the first operator to differ, if any output does."""
    device = cuda.device_among(subgraph.members)
    exactly = _WithoutTf32() if device else contextlib.nullcontext()  # type: ignore[no-untyped-call]
    with cuda.keeping_random_state(subgraph.members), torch.no_grad():
        got = dict(zip(subgraph.outputs, program.run(tensors, values), strict=True))
        with exactly:
            expected = dict(
                zip(subgraph.outputs, subgraph.run_in_pytorch(tensors, values, weights), strict=True)
            )
        skipped = _unrepeatable(subgraph)
        suspects = [node for node in got if node not in skipped and _difference(got[node], expected[node])]
        if not suspects:
            return
        every = dataclasses.replace(subgraph, outputs=list(filter(is_tensor, subgraph.members)))
        unfused = TensorProgram(every, options, weights)
        own = dict(zip(every.outputs, unfused.run(tensors, values), strict=True))
        sources = dict(zip([*subgraph.tensors, *subgraph.weights], [*tensors, *weights], strict=True))
        with exactly:
            _verify_operators(subgraph, own, sources, values)
        for node in suspects:
            if difference := _difference(got[node], own[node], _least_scale(node, sources), has_steps=True):
                raise _complaint(node, f"{difference}, although each operator agrees when it is not fused")

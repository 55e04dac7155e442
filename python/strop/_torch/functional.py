"""From a graph of PyTorch calls to a function that runs it under strop.

AOTAutograd turns the calls into ATen operators without side effects, and afterwards restores the writes to
inputs and the aliasing of outputs. Most graphs of inference can do without it: see `inference`.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from strop._errors import UnsupportedError
from strop._options import Options
from strop._torch import private
from strop._torch.control_flow import normalise
from strop._torch.direct_trace import NeedsAutogradError
from strop._torch.fallback import OccasionalFallback, report_failure, report_fallbacks
from strop._torch.inference import Inference, storage_count
from strop._torch.partition import Partition, graph_observers, observe
from strop._torch.private import (
    TorchDynamoException,
    aot_autograd,
    is_traceable_wrapper_subclass,
    make_boxed_func,
)
from strop._torch.sizes import Symbols
from strop._torch.training import RECOMPUTABLE, TrainingGraphs, may_be_replayed
from strop._torch.whole import records_gradients, tracing_for_strop

FORWARD_GRADIENTS = "a graph that needs forward-mode gradients"
_CHECKPOINTED = "random numbers under checkpointing, which must draw the same ones again"
_OTHER_SHARING = "a graph that writes to its inputs, which share memory otherwise than when it was compiled"


def needs_gradients(inputs: Sequence[Any]) -> bool:
    """In reverse or in forward mode."""
    return private.is_in_forward_ad() or records_gradients(inputs)


def _left_to_pytorch(module: GraphModule, reason: str) -> Callable[..., Any]:
    def run(*inputs: Any) -> Any:
        observe(reason)
        return module.forward(*inputs)

    return run


def _sharing(inputs: Sequence[Any]) -> list[list[tuple[int, int]]]:
    """For each storage that several inputs lie in, their positions and offsets."""
    by_storage: dict[int, list[int]] = {}
    for position, x in enumerate(inputs):
        if isinstance(x, torch.Tensor) and (storage := private.storage_identity(x)) is not None:
            by_storage.setdefault(storage, []).append(position)
    return [
        [(i, inputs[i].storage_offset()) for i in group] for group in by_storage.values() if len(group) > 1
    ]


def _only_if(
    holds: Callable[[Sequence[Any]], bool],
    run: Callable[..., Any],
    module: GraphModule,
    otherwise: str,
    options: Options,
) -> Callable[..., Any]:
    """`run` for the inputs of which the condition holds, and PyTorch, with that reason, for the others."""
    fallback = OccasionalFallback(otherwise, options)

    def checked(*inputs: Any) -> Any:
        if holds(inputs):
            return run(*inputs)
        fallback.report()
        return _left_to_pytorch(module, otherwise)(*inputs)

    return checked


class CompiledGraph:
    """`run` takes and returns what the module does."""

    def __init__(
        self,
        module: GraphModule,
        inputs: Sequence[Any],
        options: Options,
        weights: Collection[int] | None = None,
    ) -> None:
        """`weights` are positions among the inputs. By default they are Dynamo's parameters and buffers."""
        if options.precision not in (None, "fp32") and needs_gradients(inputs):
            raise UnsupportedError(
                f"precision {options.precision} rounds fixed weights, but this call needs gradients: make it "
                "under torch.no_grad(), or train under torch.autocast without that option"
            )
        self._writes = False
        self._options = options
        self._weights = weights
        self._unwrapped: Callable[..., Any] | None = None
        is_plain = not needs_gradients(inputs) and not any(map(is_traceable_wrapper_subclass, inputs))
        self._input_count = len(inputs) if is_plain else None
        """None if the calls cannot do without AOTAutograd's wrapper."""
        if private.is_in_forward_ad():
            report_fallbacks([FORWARD_GRADIENTS], options)
            self.run = _left_to_pytorch(module, FORWARD_GRADIENTS)
            return
        try:
            is_usual = is_plain and weights is None
            self.run = (is_usual and self._directly(module, inputs)) or self._through_autograd(module, inputs)
        except TorchDynamoException:
            raise  # such as a request to trace again
        except Exception as error:  # noqa: BLE001 - it is raised again, or shown in a warning
            self.run = _left_to_pytorch(module, report_failure("a whole graph", error, options))

    def _directly(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any] | None:
        try:
            graph = Inference(module, inputs, self._options)
        except NeedsAutogradError:
            return None
        if not graph.written:
            return graph.run
        count = storage_count(inputs)
        return _only_if(
            lambda now: storage_count(now) == count, graph.run, module, _OTHER_SHARING, self._options
        )

    def _through_autograd(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        options = self._options
        training = TrainingGraphs(options)

        def compile_forward(*arguments: Any) -> Any:
            self._writes = bool(private.Traced().written)
            return training.forward(*arguments)

        with tracing_for_strop(), private.saving_tensors_for_strop():
            wrapped = aot_autograd(
                inference_compiler=self._compile_for_inference,
                partition_fn=training.cut,
                fw_compiler=compile_forward,
                bw_compiler=training.backward,
                decompositions=RECOMPUTABLE if needs_gradients(inputs) else {},
            )(module, inputs)
        run: Callable[..., Any] = self._unwrapped or wrapped
        if self._writes:  # it holds only for inputs that overlap as these do, which Dynamo misses
            traced = _sharing(inputs)
            run = _only_if(lambda now: _sharing(now) == traced, wrapped, module, _OTHER_SHARING, options)
        if training.is_random:
            run = _only_if(lambda _: not may_be_replayed(), run, module, _CHECKPOINTED, options)
        return run

    def _compile_for_inference(self, module: GraphModule, _: Sequence[Any]) -> Any:
        normalise(module)
        traced = private.Traced()
        self._writes = bool(traced.written)
        inputs = module.graph.find_nodes(op="placeholder")
        fixed = traced.weights if self._weights is None else set(self._weights)
        weights = [
            node
            for node in (inputs[i] for i in fixed - traced.written)
            if all(isinstance(size, int) for size in node.meta["val"].shape)
        ]
        partition = Partition(
            module,
            Symbols(module.graph),
            weights,
            self._options,
            live=True,
            written=[inputs[i] for i in sorted(traced.written)] if traced.returns_writes_first else (),
        )
        report_fallbacks(partition.fallbacks, self._options)
        forward = partition.module.forward

        def run(*inputs: Any) -> Any:
            if graph_observers:
                observe(partition)
            return forward(*inputs)

        # The wrapper costs a third of a tiny call.
        if len(inputs) == self._input_count and not traced.needs_wrapper:
            self._unwrapped = run
        return make_boxed_func(run)

"""One graph as machine code."""

from collections.abc import Callable, Sequence
from typing import Any

from strop import _core, _stats
from strop._calls import views_of
from strop._tensors import Port, has_torch_threads, new_output


class Program:
    """Takes a flat list of tensors and returns one. Each call may come from any thread."""

    def __init__(self, model: _core.Model, options: _core.CompileOptions, weights: Sequence[int]) -> None:
        self._inputs = [Port.of(name, dtype, order) for name, dtype, order in model.inputs()]
        self._input_orders = [order for *_, order in model.inputs()]
        self.core = model.compile(weights, options)
        outputs = zip(model.outputs(), self.core.output_orders, strict=True)
        self._outputs = [Port.of(name, dtype, order) for (name, dtype), order in outputs]
        if self._outputs:
            _stats.count(compilations=1, cache_hits=self.core.from_cache)

    def __call__(self, inputs: Sequence[Any], as_torch: bool) -> list[Any]:
        return self._invoke(self.core.run, inputs, as_torch)[0]

    def record(self, inputs: Sequence[Any], as_torch: bool) -> _core.Recording:
        """Run once, and return what each thread did."""
        recording: _core.Recording = self._invoke(self.core.record, inputs, as_torch)[1]
        return recording

    def layer_of(self, operator: str) -> str:
        """The model's own name for what an operator of the graph came from."""
        return operator

    def _views(self, inputs: Sequence[Any], copies: list[Any]) -> list[Any]:
        return views_of(inputs, [(port, False) for port in self._inputs], copies)

    def _invoke(
        self, method: Callable[..., Any], inputs: Sequence[Any], as_torch: bool
    ) -> tuple[list[Any], Any]:
        copies: list[Any] = []
        outputs: list[Any] = [None] * len(self._outputs)

        def allocate(number: int, _in_sequence: bool, _dtype: str, shape: list[int]) -> int:
            outputs[number], address = new_output(shape, self._outputs[number], as_torch)
            return address

        return outputs, method(self._views(inputs, copies), allocate, as_torch and has_torch_threads())

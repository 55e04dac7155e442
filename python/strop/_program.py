"""One graph as machine code."""

from collections.abc import Callable, Sequence
from typing import Any

from strop import _core, _stats
from strop._tensors import Port, has_torch_threads, new_output, view_of


class Program:
    """Takes a flat list of tensors and returns one. Each call may come from any thread."""

    def __init__(self, model: _core.Model, options: _core.CompileOptions, weights: list[int]) -> None:
        self._inputs = [Port.of(name, dtype, order) for name, dtype, _, order in model.inputs()]
        self.core = model.compile(weights, options)
        self._outputs = [Port.of(port.name, port.dtype, port.order) for port in self.core.outputs]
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
        return [view_of(value, port, copies) for value, port in zip(inputs, self._inputs, strict=True)]

    def _invoke(
        self, method: Callable[..., Any], inputs: Sequence[Any], as_torch: bool
    ) -> tuple[list[Any], Any]:
        copies: list[Any] = []
        outputs: list[Any] = []

        def allocate(number: int, shape: list[int]) -> int:
            tensor, address = new_output(shape, self._outputs[number], as_torch)
            outputs.append(tensor)
            return address

        return outputs, method(self._views(inputs, copies), allocate, as_torch and has_torch_threads())

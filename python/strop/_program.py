"""One graph as machine code."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from strop import _core, _stats
from strop._options import Options
from strop._progress import tuning_progress
from strop._tensors import Port, has_torch_threads, is_torch, new_output, view_of


class Program:
    """Takes a flat list of tensors and returns one. Each call may come from any thread."""

    def __init__(
        self, model: _core.Model, options: Options, examples: Sequence[Any], weights: list[int]
    ) -> None:
        """Compile `model`, tuning on `examples` if there are any."""
        self._inputs = [Port.of(name, dtype, order) for name, dtype, _, order in model.inputs()]
        copies: list[Any] = []
        views = [view_of(value, port, copies) for value, port in zip(examples, self._inputs, strict=False)]
        with tuning_progress(options.tune) as report:
            self.core = model.compile(
                weights=weights,
                examples=views,
                target=options.target or "native",
                threads=options.threads or 0,
                opt_level=options.opt_level,
                tune=options.tune,
                database=os.fspath(options.database or ""),
                openmp=any(map(is_torch, examples)) and has_torch_threads(),
                report=report,
            )
        self._outputs = [Port.of(port.name, port.dtype, port.order) for port in self.core.outputs]
        if self._outputs:
            _stats.count(compilations=1, cache_hits=self.core.from_cache)

    def __call__(self, inputs: Sequence[Any], as_torch: bool) -> list[Any]:
        return self._invoke(self.core.run, inputs, as_torch)[0]

    def time_groups(self, inputs: Sequence[Any], as_torch: bool) -> list[float]:
        """Run once, and return the seconds of each of `core.groups()`."""
        seconds: list[float] = self._invoke(self.core.profile, inputs, as_torch)[1]
        return seconds

    def _invoke(
        self, method: Callable[..., Any], inputs: Sequence[Any], as_torch: bool
    ) -> tuple[list[Any], Any]:
        copies: list[Any] = []
        outputs: list[Any] = []

        def allocate(number: int, shape: list[int]) -> int:
            tensor, address = new_output(shape, self._outputs[number], as_torch)
            outputs.append(tensor)
            return address

        views = [view_of(value, port, copies) for value, port in zip(inputs, self._inputs, strict=True)]
        return outputs, method(views, allocate, as_torch and has_torch_threads())

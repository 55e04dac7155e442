"""The step and the encoder that `src/generation/language_model.h` describes, traced and compiled."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

from strop import _core, _stats
from strop._budget import UntunedGraph
from strop._core import PAGE_TOKENS
from strop._options import Options
from strop._tensors import has_torch_threads, views_of
from strop._torch.sizes import expression_of
from strop._torch.tensor_program import dense_weights
from strop._torch.weights import addresses_of, snapshots_of
from strop._transformers.cache import PagedLayer, cache_for, in_pages, page_shape
from strop._transformers.step import Step
from strop._transformers.tracing import Layout, Tracer

_TYPICAL = {"prompts": 1, "new tokens": 128, "tokens": 512, "kept tokens": 1, "pages": 12}
_TYPICAL_WITH_ENCODER = {"beams": 1, "new tokens": 4, "tokens": 64, "source pages": 2}
_TYPICAL_SOURCE = {"source tokens": 128}


class Flow:
    """It can be inspected and tuned as a program can, on zeros of any sizes."""

    def __init__(
        self,
        tracer: Tracer,
        function: Callable[..., Any],
        layouts: Mapping[str, Layout],
        caches: int,
        options: Options,
    ) -> None:
        """Its last inputs are so many `caches`, and its last outputs their new values."""
        self._trace = tracer.trace(
            function, layouts, list(layouts)[len(layouts) - caches :], options.disallowed_ops
        )
        self._caches, self._options = caches, options.for_core(has_torch_threads())
        self._names = {expression_of(size): name for name, size in tracer.sizes.items()}
        self._layouts = {
            name: (list(map(expression_of, shape)), dtype) for name, (shape, dtype) in layouts.items()
        }
        self._weights = dense_weights(self._trace.weights)
        tables = self._trace.tables
        for i, snapshot in zip(tables, snapshots_of([self._weights[i] for i in tables]), strict=True):
            self._weights[i] = snapshot
        self._compile()

    def _compile(self) -> None:
        model = _core.import_aten(self._trace.description)
        self._output_count = len(model.outputs())
        self.core = model.compile(addresses_of(self._weights), self._options)
        _stats.count(compilations=1, cache_hits=self.core.from_cache)

    def finish(self) -> None:
        """Lets go of all weights but those that it reads in place."""
        borrowed = self.core.borrowed_weights()
        self._weights = [
            x for x, at in zip(self._weights, addresses_of(self._weights), strict=True) if at in borrowed
        ]
        del self._trace

    def example(self, sizes: Mapping[str, int]) -> list[torch.Tensor]:
        """Masks hold ones, and all else zeros."""
        values = {symbol: sizes[name] for symbol, name in self._names.items()}
        return [
            torch.full([int(size.subs(values)) for size in shape], name.endswith("mask"), dtype=dtype)
            for name, (shape, dtype) in self._layouts.items()
        ]

    def untuned(self, sizes: Mapping[str, int]) -> UntunedGraph:
        def sample(alive: list[Any]) -> "_core._Sample":
            alive.append(self.example(sizes))
            return (
                _core.import_aten(self._trace.description),
                addresses_of(self._weights),
                views_of(alive[-1]),
                {},
            )

        return UntunedGraph(sample, self._options, self._compile)

    def record(self, inputs: Sequence[Any], as_torch: bool) -> _core.Recording:
        outputs: list[torch.Tensor] = []

        def allocate(number: int, _in_sequence: bool, dtype: str, shape: list[int]) -> int:
            is_cache = number >= self._output_count - self._caches
            outputs.append(
                inputs[number - self._output_count]
                if is_cache
                else torch.empty(shape, dtype=getattr(torch, dtype))
            )
            return outputs[-1].data_ptr()

        views: list[Any] = views_of(inputs)
        first = len(views) - self._caches
        views[first:] = [(*view, "donated") for view in views[first:]]
        return self.core.record(views, allocate, as_torch and has_torch_threads())

    def layer_of(self, operator: str) -> str:
        return operator


def _page_shapes(cache: Any) -> dict[int, list[tuple[int, int, int]]]:
    """For the keys and values of each layer that has any: the heads, and a page's rows and columns."""
    return {
        number: [(x.shape[1], *page_shape(x.shape[3], x is layer.keys)) for x in (layer.keys, layer.values)]
        for number, layer in enumerate(cache.layers)
        if layer.is_initialized
    }


class Flows:
    def __init__(self, step: Step, options: Options) -> None:
        self._step, self._options = step, options
        self._is_lowered = options.precision not in (None, "fp32", "int16")
        self._dtype = torch.float16 if self._is_lowered else torch.float32
        with torch.no_grad():
            cache, started = step.probe()
        self._own = _page_shapes(cache)
        self._cross = _page_shapes(started[1]) if started else {}
        self._encoded_shape = list(started[0].shape[1:]) if started else []
        self._has_source_mask = step.has_encoder and step.signal_shape is None
        self.typical = _TYPICAL | (_TYPICAL_WITH_ENCODER if started else {})
        self.typical |= _TYPICAL_SOURCE if self._has_source_mask else {}
        name = str(self._dtype).removeprefix("torch.")
        self.caches = [_core.CacheShape(name, *shape) for pair in self._own.values() for shape in pair]
        self.step = self._new_step()
        self.encoder = self._new_encoder() if started else None
        self.all = [self.step, *filter(None, [self.encoder])]
        if options.budget:
            decoding = self.sizes_after(1, self.typical["tokens"])
            prompt = decoding | {"new tokens": min(self.typical["new tokens"], decoding["tokens"])}
            options.budget.waiting += [
                self.step.untuned(decoding),
                *(flow.untuned(prompt) for flow in self.all),
            ]
            options.budget.spend()
        for flow in self.all:
            flow.finish()

    def sizes_after(self, prompts: int, tokens: int) -> dict[str, int]:
        """Those of a step of decoding, if the encoder's input and the sequence are both that long."""
        tokens = min(tokens, self._step.positions or tokens)
        source = tokens if self._has_source_mask else next(iter(self._encoded_shape), 0)
        own = {"prompts": prompts, "new tokens": 1, "tokens": tokens, "pages": -(-tokens // PAGE_TOKENS)}
        return self.typical | own | {"source tokens": source, "source pages": -(-source // PAGE_TOKENS)}

    def _paged(
        self, kind: str, shapes: Mapping[int, Sequence[Any]], rows: Any, pages: Any
    ) -> dict[str, Layout]:
        return {
            f"{kind}_{part}_{number}": ((rows, heads, pages, *page), self._dtype)
            for number, pair in shapes.items()
            for part, (heads, *page) in zip(("keys", "values"), pair, strict=True)
        }

    def _new_step(self) -> Flow:
        tracer = Tracer(self._step, self.typical, self._is_lowered)
        n = tracer.sizes
        rows = n["prompts"], n.get("beams", 1)
        lengths = {"tokens": n["new tokens"], "positions": n["new tokens"], "mask": n["tokens"]}
        layouts: dict[str, Layout] = {name: ((*rows, size), torch.int64) for name, size in lengths.items()}
        layouts["kept"] = (n["kept tokens"],), torch.int64
        if self._step.has_encoder:
            length = n.get("source tokens", self._encoded_shape[0])
            layouts["encoded"] = (rows[0], length, *self._encoded_shape[1:]), torch.float32
            layouts |= {"source_mask": ((rows[0], length), torch.int64)} if self._has_source_mask else {}
            layouts |= self._paged("cross", self._cross, rows[0], n["source pages"])
        layouts |= self._paged("own", self._own, rows[0] * rows[1], n["pages"])
        return Flow(tracer, self._run_step, layouts, len(self.caches), self._options)

    def _run_step(self, tokens: Any, positions: Any, mask: Any, kept: Any, *rest: Any) -> list[torch.Tensor]:
        beams, inputs = tokens.shape[1], iter(rest)

        def paged(shapes: Mapping[int, Any], new: Callable[[list[Any]], PagedLayer]) -> Any:
            return cache_for(
                self._step.config,
                lambda i: new([next(inputs), next(inputs)]) if i in shapes else DynamicLayer(),
            )

        def for_each_beam(x: torch.Tensor) -> torch.Tensor:
            return x.unsqueeze(1).expand(-1, beams, *x.shape[1:]).flatten(0, 1)

        source = None
        if self._step.has_encoder:
            encoded = for_each_beam(next(inputs))
            source_mask = for_each_beam(next(inputs)) if self._has_source_mask else None
            cross = paged(self._cross, lambda pages: PagedLayer(pages, encoded.shape[1], beams).read())
            source = encoded, source_mask, cross
        cache = paged(self._own, functools.partial(PagedLayer, length=mask.shape[2] - tokens.shape[2]))
        tokens, positions, mask = (x.flatten(0, 1) for x in (tokens, positions, mask))
        logits = self._step.logits(tokens, positions, mask, kept, cache, source).float()
        peak = logits.amax(-1, keepdim=True)
        total = (logits - peak).exp().sum(-1).log() + peak.squeeze(-1)
        return [logits, total, *(pages for i in self._own for pages in cache.layers[i].pages)]

    def _new_encoder(self) -> Flow:
        names = ("prompts", "source tokens") if self._has_source_mask else ("prompts",)
        tracer = Tracer(self._step, {name: self.typical[name] for name in names}, self._is_lowered)
        shape = [*tracer.sizes.values(), *(self._step.signal_shape or ())]
        dtype = torch.int64 if self._has_source_mask else torch.float32
        layouts: dict[str, Layout] = {self._step.input_name: (shape, dtype), "mask": (shape[:2], torch.int64)}
        return Flow(tracer, self._run_encoder, layouts, 0, self._options)

    def _run_encoder(self, inputs: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        encoded, cache = self._step.start(inputs, mask if self._has_source_mask else None)
        pages = (each for i in self._cross for each in in_pages(cache.layers[i], self._dtype))
        return [encoded, *[mask] * self._has_source_mask, *pages]

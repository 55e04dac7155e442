"""The cache that a model sees while it is traced. `src/import/aten/caches.cpp` has its operators."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from strop._core import PAGE_TOKENS
from strop._errors import UnsupportedError

_library = torch.library.Library("strop", "FRAGMENT")
_library.define("write_cache(Tensor cache, Tensor states, SymInt length, bool transposed) -> Tensor")
_library.define("read_cache(Tensor cache, SymInt length, SymInt repeats, bool transposed) -> Tensor")
_library.define("new_cache(Tensor states, ScalarType dtype, bool transposed) -> Tensor")


def page_shape(width: int, transposed: bool) -> tuple[int, int]:
    """Keys are `transposed`, and values are not."""
    return (width, PAGE_TOKENS) if transposed else (PAGE_TOKENS, width)


def _read_shape(cache: Any, length: Any, repeats: Any, transposed: bool) -> Any:
    return cache.new_empty(
        cache.shape[0] * repeats, cache.shape[1], length, cache.shape[3 if transposed else 4]
    )


def _new_shape(states: Any, dtype: torch.dtype, transposed: bool) -> Any:
    rows, heads, tokens, width = states.shape
    pages = (tokens + PAGE_TOKENS - 1) // PAGE_TOKENS
    return states.new_empty(rows, heads, pages, *page_shape(width, transposed), dtype=dtype)


torch.library.register_fake(
    "strop::write_cache", lambda cache, *_: cache.new_empty(cache.shape), lib=_library
)
torch.library.register_fake("strop::read_cache", _read_shape, lib=_library)
torch.library.register_fake("strop::new_cache", _new_shape, lib=_library)


def in_pages(layer: Any, dtype: torch.dtype) -> list[torch.Tensor]:
    """The keys and values of one of transformers' layers."""
    return [torch.ops.strop.new_cache(x, dtype, x is layer.keys) for x in (layer.keys, layer.values)]


class PagedLayer(DynamicLayer):  # type: ignore[misc]
    """Keys and values that hold `length` tokens. Each of their rows serves `repeats` of the model's."""

    def __init__(self, pages: Sequence[torch.Tensor], length: Any, repeats: Any = 1) -> None:
        super().__init__()
        self.pages, self._length, self._repeats = list(pages), length, repeats
        self.is_initialized = True

    def read(self) -> "PagedLayer":
        self.keys, self.values = (
            torch.ops.strop.read_cache(pages, self._length, self._repeats, i == 0).float()
            for i, pages in enumerate(self.pages)
        )
        return self

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[Any, Any]:
        self._length = self._length + keys.shape[-2]
        self.pages = [
            torch.ops.strop.write_cache(pages, states, self._length, i == 0)
            for i, (pages, states) in enumerate(zip(self.pages, (keys, values), strict=True))
        ]
        self.read()
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self._length


def cache_for(config: Any, new_layer: Callable[[int], Any] = lambda _: DynamicLayer()) -> Any:
    """Every layer keeps all its tokens, and leaves a sliding window to the model's mask."""
    cache = DynamicCache(config=config.get_text_config(decoder=True))
    for number, usual in enumerate(cache.layers):
        if type(usual) not in (DynamicLayer, DynamicSlidingWindowLayer):
            raise UnsupportedError(
                f"its cache has a {type(usual).__name__}, "
                "and strop's holds only the keys and values of attention"
            )
        cache.layers[number] = new_layer(number)
        cache.layers[number].is_sliding = usual.is_sliding
    return cache

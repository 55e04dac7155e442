"""A model's own `forward` as one step of generation, on real tensors or on traced ones."""

import copy
import inspect
import itertools
from collections.abc import Mapping
from typing import Any

import torch
from transformers import EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from strop._errors import UnsupportedError
from strop._transformers.cache import cache_for
from strop._transformers.inputs import positions_of, signal_shape

_PROBED_TOKENS, _FIRST_CHUNK, _PADDING = 7, 4, 2
_TOLERANCES = {4: 0.01, 2: 0.25}
"""By the bytes of the model's type. A cache that is misused gives an error near 1."""


def tensors_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict(itertools.chain(model.named_parameters(), model.named_buffers()))


class Step:
    """It has a copy of the model, which shares only the tensors."""

    def __init__(self, model: Any) -> None:
        self.model = copy.deepcopy(model, {id(x): x for x in tensors_of(model).values()}).eval()
        self.model.set_attn_implementation("eager")  # the others branch on the number of tokens
        self.config, self.has_encoder = self.model.config, bool(model.config.is_encoder_decoder)
        self._parameters = inspect.signature(model.forward).parameters
        self.replaced: Mapping[str, torch.Tensor] = {}
        """Tensors that stand in for the model's own."""
        head = self.model.get_output_embeddings()
        if "cache" not in self._parameters or head is None:
            raise UnsupportedError("its forward takes no `cache`, or it has no output embeddings")
        self._kept: torch.Tensor | None = None
        head.register_forward_pre_hook(self._keep_rows)
        self.positions = positions_of(self.config.get_text_config(decoder=True))
        decoder = self.model.get_decoder() if self.has_encoder else self.model
        self.vocabulary = int(decoder.get_input_embeddings().weight.shape[0])
        self.encoder = self.model.get_encoder() if self.has_encoder else None
        self.input_name = self.encoder.main_input_name if self.encoder else "input_ids"
        self.signal_shape = None if self.input_name == "input_ids" else self._signal_shape()
        """Of one row of the encoder's input, unless that is tokens."""

    def _signal_shape(self) -> list[int]:
        shape = signal_shape(self.input_name, self.model.get_encoder().config)
        if shape is None or self.input_name == "input_values":
            raise UnsupportedError(f"its encoder takes {self.input_name} of no fixed shape")
        return shape[1:]

    def _keep_rows(self, _head: Any, arguments: tuple[torch.Tensor]) -> Any:
        return None if self._kept is None else arguments[0].index_select(1, self._kept)

    def _forward(self, kept: torch.Tensor | None, **given: Any) -> Any:
        self._kept = kept
        named = {name: x for name, x in given.items() if name in self._parameters and x is not None}
        return torch.func.functional_call(self.model, dict(self.replaced), (), named | {"return_dict": True})

    def start(self, inputs: torch.Tensor, mask: torch.Tensor | None) -> tuple[torch.Tensor, Any]:
        """The encoder's result, and the cache of cross-attention."""
        cache = EncoderDecoderCache(cache_for(self.config), cache_for(self.config))
        first = inputs.new_zeros((inputs.shape[0], 1), dtype=torch.int64)
        given = {self.input_name: inputs, "attention_mask": mask, "decoder_input_ids": first}
        outputs = self._forward(None, **given, cache=cache, use_cache=True)
        return outputs.encoder_last_hidden_state, cache.cross_attention_cache

    def logits(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        mask: torch.Tensor,
        kept: torch.Tensor | None,
        cache: Any,
        source: tuple[torch.Tensor, torch.Tensor | None, Any] | None = None,
    ) -> Any:
        """`source` is the encoder's result, its mask, and the cache of cross-attention."""
        given: dict[str, Any] = {"input_ids": tokens, "position_ids": positions, "attention_mask": mask}
        if source is not None:
            encoded = BaseModelOutput(last_hidden_state=source[0])
            given = {"encoder_outputs": encoded, "attention_mask": source[1]}
            given |= {"decoder_input_ids": tokens, "decoder_attention_mask": mask}
            cache = EncoderDecoderCache(cache, source[2])
        return self._forward(kept, **given, cache=cache, use_cache=cache is not None).logits

    def probe(self) -> tuple[Any, Any]:
        """Runs a prompt in two parts, and returns the cache and what `start` gave. Raises an UnsupportedError
        unless that gives the logits of the whole prompt, on which every reuse of the cache relies."""
        tokens = (torch.arange(_PROBED_TOKENS)[None] * 5 + 3) % self.vocabulary
        padded = (torch.arange(_PROBED_TOKENS)[None] >= _PADDING).long()
        mask = torch.ones_like(padded) if self.has_encoder else padded
        positions = (mask.cumsum(1) - 1) * mask
        started = None
        source: tuple[Any, Any, Any] | None = None
        if self.signal_shape is not None:  # its mask must not matter, since the program gets none
            inputs = torch.linspace(0, 1000, torch.Size(self.signal_shape).numel(), dtype=torch.float32).sin()
            inputs = inputs.reshape(1, *self.signal_shape).to(self.model.dtype)
            given = {self.input_name: inputs, "attention_mask": inputs[:, 0] > 0}
            started = self.start(inputs, None)
            source = started[0], None, started[1]
        elif self.has_encoder:
            given = {"input_ids": tokens, "attention_mask": padded}
            started = self.start(tokens, padded)
            source = started[0], padded, started[1]
        if self.has_encoder:
            whole = self._forward(None, **given, decoder_input_ids=tokens, use_cache=False).logits
        else:
            whole = self.logits(tokens, positions, mask, None, None)
        cache = cache_for(self.config)
        for part in (slice(_FIRST_CHUNK), slice(_FIRST_CHUNK, _PROBED_TOKENS)):
            kept = torch.tensor([2, 0])
            last = self.logits(tokens[:, part], positions[:, part], mask[:, : part.stop], kept, cache, source)
        expected = whole[:, _FIRST_CHUNK + kept].float().softmax(-1)
        tolerance = _TOLERANCES.get(self.model.dtype.itemsize, 0) * expected.norm()
        if last.shape != expected.shape or (last.float().softmax(-1) - expected).norm() > tolerance:
            raise UnsupportedError(
                "it gives other logits through a cache of keys and values than without one"
            )
        return cache, started

"""A Hugging Face text, sound or image model, as a function from tensors to its last hidden state."""

import os
from typing import Any

import torch
import transformers

from strop._cli.architectures import Built
from strop._errors import UnsupportedError

_TOKENS = 128
_SAMPLES = 16_000
_COPIES_IN_MEMORY = 3  # the model's, the prepared ones, and a peer's


class _Wrapper(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model


class _Text(_Wrapper):
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


class _TextToText(_Wrapper):
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, decoder_input_ids: Any) -> Any:
        return self.model(input_ids, attention_mask=attention_mask, decoder_input_ids=decoder_input_ids)[0]


class _Sound(_Wrapper):
    def forward(self, input_values: torch.Tensor) -> Any:
        return self.model(input_values=input_values)[0]


class _Image(_Wrapper):
    def forward(self, pixel_values: torch.Tensor) -> Any:
        return self.model(pixel_values=pixel_values)[0]


def _wrapped(model: Any, name: str) -> Built:
    configuration, takes = model.config, model.main_input_name
    configuration.use_cache = False
    text = {"input_ids": [1, _TOKENS], "attention_mask": [1, _TOKENS]}
    if takes == "input_ids" and configuration.is_encoder_decoder:
        return _TextToText(model), text | {"decoder_input_ids": [1, _TOKENS]}
    if takes == "input_ids" and not hasattr(configuration, "vision_config"):
        return _Text(model), text
    if takes == "input_values" and not configuration.is_encoder_decoder:
        return _Sound(model), {"input_values": [1, _SAMPLES]}
    if takes == "pixel_values":
        side = getattr(configuration, "image_size", 224)
        sides = [side, side] if isinstance(side, int) else side
        return _Image(model), {"pixel_values": [1, getattr(configuration, "num_channels", 3), *sides]}
    raise UnsupportedError(
        f"{name}: strop cannot make inputs for it: load it in a function, and pass file.py:function"
    )


def load_transformer(name: str) -> Built:
    transformers.utils.logging.disable_progress_bar()
    return _wrapped(transformers.AutoModel.from_pretrained(name, dtype=torch.float32), name)


def new_transformer(kind: str) -> Built | None:
    """In its default configuration, if there is such a model type."""
    if kind not in transformers.CONFIG_MAPPING:
        return None
    configuration = transformers.AutoConfig.for_model(kind)
    with torch.device("meta"):
        weights = sum(p.numel() for p in transformers.AutoModel.from_config(configuration).parameters())
    if _COPIES_IN_MEMORY * 4 * weights > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise UnsupportedError(f"{kind} has {weights / 1e9:.1f} billion weights, too many for this memory")
    return _wrapped(transformers.AutoModel.from_config(configuration, dtype=torch.float32), kind)

"""A transformers model as a function from tensors to its first output, which is mostly a hidden state."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from strop._cli import memory_bytes
from strop._cli.inputs import Built
from strop._errors import UnsupportedError

_TOKENS = 128
_SAMPLES = 16_000
_COPIES_IN_MEMORY = 3  # the model's, the prepared ones, and a peer's


class _ByPosition(torch.nn.Module):
    def __init__(self, model: Any, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self._names = model, list(names)
        self.vocabulary = getattr(model.config.get_text_config(), "vocab_size", 2)

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self._names, inputs, strict=True)))[0]


def _image_shape(configuration: Any) -> list[int]:
    side = getattr(configuration, "image_size", None) or 224
    frames = [configuration.num_frames] if hasattr(configuration, "num_frames") else []
    sides = [side, side] if isinstance(side, int) else side
    return [1, *frames, getattr(configuration, "num_channels", 3), *sides]


def _shapes_for(model: Any) -> dict[str, list[int]]:
    """Of its main input, and of the others that its configuration shows it to need."""
    configuration, main = model.config, model.main_input_name
    vision = getattr(configuration, "vision_config", None)
    positions = getattr(configuration.get_text_config(), "max_position_embeddings", 0)
    text = [1, min(_TOKENS, positions) if positions > 0 else _TOKENS]
    shapes = {"input_ids": text, "attention_mask": text} if main == "input_ids" or vision else {}
    if main == "pixel_values" or vision:
        shapes["pixel_values"] = _image_shape(vision or configuration)
    if main == "input_values":
        shapes[main] = [1, _SAMPLES]
    if main == "input_features" and hasattr(configuration, "num_mel_bins"):
        shapes[main] = [
            1,
            configuration.num_mel_bins,
            2 * getattr(configuration, "max_source_positions", 1500),
        ]
    if configuration.is_encoder_decoder:
        shapes["decoder_input_ids"] = text
    parameters = inspect.signature(model.forward).parameters
    return {name: shape for name, shape in shapes.items() if name in parameters}


def _wrapped(model: Any, name: str) -> Built:
    model.config.use_cache = False
    shapes = _shapes_for(model)
    if model.main_input_name not in shapes:
        raise UnsupportedError(
            f"{name}: strop cannot make inputs for it: load it in a function, and pass file.py:function"
        )
    return _ByPosition(model, list(shapes)), shapes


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
    if _COPIES_IN_MEMORY * torch.float32.itemsize * weights > memory_bytes():
        raise UnsupportedError(f"{kind} has {weights / 1e9:.1f} billion weights, too many for this memory")
    return _wrapped(transformers.AutoModel.from_config(configuration, dtype=torch.float32), kind)

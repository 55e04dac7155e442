"""A transformers model as a function from tensors to its first output, which is mostly a hidden state."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from strop._cli import memory_bytes
from strop._cli.inputs import Built
from strop._errors import Error, UnsupportedError
from strop._transformers.inputs import image_shape, signal_shape

_TOKENS = 128
_COPIES_IN_MEMORY = 3  # the model's, the prepared ones, and a peer's


class _ByPosition(torch.nn.Module):
    def __init__(self, model: Any, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self._names = model, list(names)
        self.vocabulary = getattr(model.config.get_text_config(), "vocab_size", 2)

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self._names, inputs, strict=True)))[0]


def _shapes_for(model: Any) -> dict[str, list[int]]:
    """Of its main input, and of the others that its configuration shows it to need."""
    configuration, main = model.config, model.main_input_name
    vision = getattr(configuration, "vision_config", None)
    positions = getattr(configuration.get_text_config(), "max_position_embeddings", 0)
    text = [1, min(_TOKENS, positions) if positions > 0 else _TOKENS]
    shapes = {"input_ids": text, "attention_mask": text} if main == "input_ids" or vision else {}
    if shape := signal_shape(main, configuration):
        shapes[main] = shape
    if vision:
        shapes["pixel_values"] = image_shape(vision)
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


def generating_class(name: str) -> Any:
    """The class that a checkpoint was saved from, if that can generate."""
    saved = transformers.PreTrainedConfig.get_config_dict(name)[0].get("architectures") or []
    classes: Any = (getattr(transformers, each, None) for each in saved)
    return next((each for each in classes if hasattr(each, "can_generate") and each.can_generate()), None)


def load_generating(name: str) -> Any:
    transformers.utils.logging.disable_progress_bar()
    try:
        kind = generating_class(name)
        if kind is None:
            raise UnsupportedError(f"{name} has no head that generates")
        return kind.from_pretrained(name, dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise Error(f"cannot load {name}: {str(error).strip().splitlines()[0]}") from error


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

"""A transformers model as a function of tensors."""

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
_CHOICES = 2
_COPIES_IN_MEMORY = 3  # the model's, the prepared ones, and a peer's


class _ByPosition(torch.nn.Module):
    def __init__(self, model: Any, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self._names = model, list(names)
        self._has_head = model.base_model is not model or "For" in type(model).__name__
        text = model.config.get_text_config()
        self.id_limits = dict.fromkeys(names, getattr(text, "vocab_size", 2)) | {
            "token_type_ids": getattr(text, "type_vocab_size", 1)
        }

    def results_for(self, inputs: Sequence[torch.Tensor]) -> Any:
        """A bare model's first output, or what a head adds: one tensor, or several by name."""
        outputs = self.model(**dict(zip(self._names, inputs, strict=True)), return_dict=True)
        own = {
            name: x
            for name, x in outputs.items()
            if isinstance(x, torch.Tensor) and "hidden_state" not in name
        }
        if not self._has_head or not own:
            return outputs[0]
        return own if len(own) > 1 else next(iter(own.values()))


def _with_named_inputs(model: Any, names: Sequence[str]) -> torch.nn.Module:
    """A class of its own, since the inputs are named after the parameters of `forward`."""

    class Named(_ByPosition):
        def forward(self, *inputs: torch.Tensor) -> Any:
            return self.results_for(inputs)

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in ("self", *names)]
    Named.forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return Named(model, names)


def _shapes_for(model: Any, has_segments: bool) -> dict[str, list[int]]:
    """Of its main input, and of the others that its configuration shows it to need."""
    configuration, main = model.config, model.main_input_name
    vision = getattr(configuration, "vision_config", None)
    positions = getattr(configuration.get_text_config(), "max_position_embeddings", 0)
    text = [1, min(_TOKENS, positions) if positions > 0 else _TOKENS]
    if type(model).__name__.endswith("ForMultipleChoice"):
        text.insert(1, _CHOICES)
    shapes = {"input_ids": text, "attention_mask": text} if main == "input_ids" or vision else {}
    if has_segments:
        shapes["token_type_ids"] = text
    if shape := signal_shape(main, configuration):
        shapes[main] = shape
    if vision:
        shapes["pixel_values"] = image_shape(vision)
    if configuration.is_encoder_decoder:
        shapes["decoder_input_ids"] = text
    parameters = inspect.signature(model.forward).parameters
    return {name: shape for name, shape in shapes.items() if name in parameters}


def _wrapped(model: Any, name: str, has_segments: bool = False) -> Built:
    model.config.use_cache = False
    shapes = _shapes_for(model, has_segments)
    if model.main_input_name not in shapes:
        raise UnsupportedError(
            f"{name}: strop cannot make inputs for it: load it in a function, and pass file.py:function"
        )
    return _with_named_inputs(model, list(shapes)), shapes


def _saved_classes(name: str) -> dict[str, Any]:
    """Those that a checkpoint says it was saved from, by name. None is one that transformers lacks."""
    saved = transformers.PreTrainedConfig.get_config_dict(name)[0].get("architectures") or []
    return {each: getattr(transformers, each, None) for each in saved}


def load_transformer(name: str) -> Built:
    """With the head that it was saved with."""
    transformers.utils.logging.disable_progress_bar()
    classes = _saved_classes(name)
    kind = next(filter(None, classes.values()), None) if classes else transformers.AutoModel
    if kind is None:
        raise UnsupportedError(
            f"{name} is a {next(iter(classes))}, which transformers does not have: "
            "load it in a function, and pass file.py:function"
        )
    model = kind.from_pretrained(name, dtype=torch.float32)
    return _wrapped(model, name, getattr(model.config.get_text_config(), "type_vocab_size", 0) > 1)


def generating_class(name: str) -> Any:
    """The class that a checkpoint was saved from, if that can generate."""
    classes = _saved_classes(name).values()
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

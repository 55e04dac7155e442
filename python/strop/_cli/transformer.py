"""A Hugging Face text or image model, as a function from tensors to its last hidden state."""

from typing import Any

import torch
import transformers

from strop._errors import UnsupportedError


class _Wrapper(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model


class _Text(_Wrapper):
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


class _Image(_Wrapper):
    def forward(self, pixel_values: torch.Tensor) -> Any:
        return self.model(pixel_values=pixel_values)[0]


def load_transformer(name: str, tokens: int) -> tuple[torch.nn.Module, dict[str, list[int]]]:
    """The model, and the shapes of its inputs for a batch of one."""
    transformers.utils.logging.disable_progress_bar()
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    model.config.use_cache = False
    if model.main_input_name == "input_ids" and not model.config.is_encoder_decoder:
        return _Text(model), {"input_ids": [1, tokens], "attention_mask": [1, tokens]}
    if model.main_input_name == "pixel_values":
        side = getattr(model.config, "image_size", 224)
        return _Image(model), {"pixel_values": [1, 3, side, side]}
    raise UnsupportedError(
        f"{name}: strop cannot make inputs for it: load it in a function, and pass file.py:function"
    )

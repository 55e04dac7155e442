"""A model that generates, as far as that needs neither PyTorch nor transformers."""

import copy
import functools
import json
import sys
from typing import Any, NamedTuple, Self

import numpy as np

from strop import _core
from strop._calls import Outputs, views_of
from strop._compiled import CompiledModel
from strop._errors import InputError, warn
from strop._generation_settings import settings_from
from strop._tensors import Port, dtype_name, is_torch
from strop._transcripts import Transcripts

INPUT_NAMES = ("input_ids", "input_features", "pixel_values")


class Prompt(NamedTuple):
    """As `src/generation/generator.h` has it."""

    inputs: Any
    attention_mask: Any = None
    decoder_input_ids: Any = None
    decoder_attention_mask: Any = None

    @staticmethod
    def taken_from(inputs: Any, kwargs: dict[str, Any]) -> "Prompt":
        given = [x for x in (inputs, *(kwargs.pop(name, None) for name in INPUT_NAMES)) if x is not None]
        if len(given) != 1:
            raise InputError(f"generate() takes one of {', '.join(INPUT_NAMES)}, but got {len(given)}")
        return Prompt(given[0], *(kwargs.pop(name, None) for name in Prompt._fields[1:]))

    def views(self, alive: list[Any]) -> list[Any]:
        tensors = [x if x is None else as_input(x, "mask" in name) for name, x in self._asdict().items()]
        ports = [
            (Port(name, "" if x is None else dtype_name(x), None), False)
            for name, x in zip(self._fields, tensors, strict=True)
        ]
        return views_of(tensors, ports, alive)


def as_input(given: Any, is_mask: bool) -> Any:
    """To int64 or float32. A list of tokens will do as well as a tensor."""
    if is_torch(given):
        return given.detach().float() if given.is_floating_point() and not is_mask else given.long()
    try:
        array = np.asarray(given)
        is_signal = array.dtype.kind == "f" and array.size > 0 and not is_mask
        return array.astype(np.float32 if is_signal else np.int64, copy=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"a prompt is a tensor of tokens, with equally long rows: {error}") from error


def logits_after(core: _core.Generator, prompt: Prompt, kept: int) -> Any:
    """[rows, kept, vocabulary], for the last `kept` tokens."""
    alive: list[Any] = []
    outputs = Outputs(1, is_torch(prompt.inputs))
    core.logits(prompt.views(alive), kept, outputs.allocate, outputs.openmp)
    return outputs.values(())[0]


def _like(example: Any, tokens: Any) -> Any:
    array = np.asarray(tokens, np.int64)
    return sys.modules["torch"].from_numpy(array) if is_torch(example) else array


def sequences_from(
    core: _core.Generator, prompt: Prompt, settings: list[_core.Setting], streamer: Any
) -> Any:
    alive: list[Any] = []
    outputs = Outputs(1, is_torch(prompt.inputs))
    on_tokens = None if streamer is None else lambda tokens: streamer.put(_like(prompt.inputs, tokens))
    core.generate(prompt.views(alive), settings, on_tokens, outputs.allocate, outputs.openmp)
    if streamer is not None:
        streamer.end()
    return outputs.values(())[0]


def _with_start(prompt: Prompt, start: list[list[int]]) -> Prompt:
    """As in transformers, the decoder's prompts get the start token unless one of them has it."""
    if prompt.decoder_input_ids is None:
        return prompt._replace(decoder_input_ids=start) if np.size(start) else prompt
    given, mask = np.asarray(as_input(prompt.decoder_input_ids, False)), prompt.decoder_attention_mask
    if given.ndim != 2 or given[:, :1].shape != np.shape(start) or (given[:, :1] == start).any():
        return prompt
    mask = None if mask is None else np.hstack([np.ones_like(start), mask])
    return prompt._replace(decoder_input_ids=np.hstack([start, given]), decoder_attention_mask=mask)


class Generator(CompiledModel):
    _core: _core.Generator

    def __call__(self, /, inputs: Any = None, **kwargs: Any) -> Any:
        """The logits after each token of the decoder."""
        prompt = Prompt.taken_from(inputs, kwargs)
        if kwargs:
            raise InputError(f"a generator has no input {', '.join(map(repr, kwargs))}")
        return logits_after(self._core, prompt, sys.maxsize)

    @property
    def _notes(self) -> dict[str, Any]:
        """The checkpoint's name, and those of its generation settings that are not transformers' own."""
        return dict(json.loads(self._core.model.notes))

    def generate(self, inputs: Any = None, *args: Any, **kwargs: Any) -> Any:
        if args:
            raise InputError("an artifact takes its generation settings by name")
        prompt, streamer = Prompt.taken_from(inputs, kwargs), kwargs.pop("streamer", None)
        model = self._core.model
        transcripts = Transcripts.of(self._notes["settings"], kwargs)
        settings = {each.name: each.values for each in model.settings + settings_from(kwargs)}
        start = [[int(token) for token in settings.get("decoder_start_token_id", [])]] * len(prompt.inputs)
        if transcripts:
            if prompt.decoder_input_ids is None:
                logits = functools.partial(
                    logits_after, self._core, prompt._replace(decoder_input_ids=start), 1
                )
                prompt = prompt._replace(decoder_input_ids=transcripts.first_tokens(start, logits))
            transcripts.adjust(settings, len(prompt.decoder_input_ids[0]), model.positions)
        elif model.has_encoder:
            prompt = _with_start(prompt, start)
        elif prompt.attention_mask is not None and not np.asarray(prompt.attention_mask)[..., -1:].all():
            warn("a prompt is padded on the right, so its text goes on from a padding token: pad on the left")
        first = prompt.decoder_input_ids if model.has_encoder else prompt.inputs
        if streamer is not None:
            streamer.put(_like(prompt.inputs, first))
        sequences = sequences_from(
            self._core, prompt, [_core.Setting(*each) for each in settings.items()], streamer
        )
        if transcripts is None:
            return sequences
        return _like(
            prompt.inputs, transcripts.without_end(np.asarray(sequences)[:, len(first[0]) :], settings)
        )

    def session(self) -> Self:
        twin = copy.copy(self)
        twin._core = self._core.new_session()
        return twin

    def reset(self) -> None:
        self._core.reset()

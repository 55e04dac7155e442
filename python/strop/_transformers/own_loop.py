"""Whether strop's loop can do what transformers has prepared for its own, and with which settings."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from transformers import generation

_BY_NAME = (
    *("max_length", "eos_token_id", "pad_token_id", "do_sample"),
    *("num_beams", "length_penalty", "early_stopping"),
)
_PROCESSORS = (
    (generation.RepetitionPenaltyLogitsProcessor, "repetition_penalty", "penalty"),
    (generation.NoRepeatNGramLogitsProcessor, "no_repeat_ngram_size", "ngram_size"),
    (generation.MinLengthLogitsProcessor, "min_length", "min_length"),
    (generation.MinNewTokensLengthLogitsProcessor, "min_new_tokens", "min_new_tokens"),
    (generation.ForcedBOSTokenLogitsProcessor, "forced_bos_token_id", "bos_token_id"),
    (generation.ForcedEOSTokenLogitsProcessor, "forced_eos_token_id", "eos_token_id"),
    (generation.SuppressTokensLogitsProcessor, "suppress_tokens", "suppress_tokens"),
    (generation.SuppressTokensAtBeginLogitsProcessor, "begin_suppress_tokens", "begin_suppress_tokens"),
    (generation.TemperatureLogitsWarper, "temperature", "temperature"),
    (generation.TopKLogitsWarper, "top_k", "top_k"),
    (generation.TopPLogitsWarper, "top_p", "top_p"),
    (generation.MinPLogitsWarper, "min_p", "min_p"),
)
"""In the order in which the loop applies them: the class, its setting, and the attribute with the value."""
_PLACES = {name: place for place, (_, name, _) in enumerate(_PROCESSORS)}
_SUPPRESSING = _PLACES["suppress_tokens"], _PLACES["begin_suppress_tokens"]
_FIRST_WARPER = _PLACES["temperature"]


def _as_list(value: Any) -> Any:
    return None if value is None else torch.as_tensor(value).flatten().tolist()


def _has_usual_attributes(processor: Any, config: Any, length: int, mask: Any) -> bool:
    """A user may have made it, with anything."""
    usual = {
        "filter_value": -math.inf,
        "min_tokens_to_keep": 1,
        "max_length": config.max_length,
        "prompt_length_to_skip": length,
        "begin_index": max(length, 1 + (config.forced_bos_token_id is not None)),
        "prompt_ignore_length": None if mask is None else (mask != 0).int().argmax(1),
    }
    if type(processor) is not generation.ForcedEOSTokenLogitsProcessor:
        usual["eos_token_id"] = config.eos_token_id
    return all(
        _as_list(value) == _as_list(usual[name]) for name, value in vars(processor).items() if name in usual
    )


def own_settings(
    config: Any, processors: Sequence[Any], criteria: Sequence[Any], length: int, mask: Any
) -> dict[str, Any] | None:
    """For prompts of this length and mask. None if it takes transformers' loop."""
    wants_more = config.output_scores or config.output_logits
    if (config.return_dict_in_generate and wants_more) or (config.num_beams > 1 and config.do_sample):
        return None
    stops = [
        transformers.MaxLengthCriteria,
        *[generation.EosTokenCriteria] * (config.eos_token_id is not None),
    ]
    if list(map(type, criteria)) != stops or (config.num_beams > 1 and config.return_dict_in_generate):
        return None
    if not all(_has_usual_attributes(each, config, length, mask) for each in (*processors, *criteria)):
        return None
    places = {kind: place for place, (kind, *_) in enumerate(_PROCESSORS)}
    found = [places.get(type(processor), -1) for processor in processors]
    ranks = [_SUPPRESSING[0] if place in _SUPPRESSING else place for place in found]  # those two commute
    if -1 in found or len(set(found)) < len(found) or ranks != sorted(ranks):
        return None
    if not config.do_sample and max(found, default=0) >= _FIRST_WARPER:
        return None
    settings = {name: getattr(config, name) for name in _BY_NAME}
    settings |= {"top_k": 0, "num_return_sequences": config.num_return_sequences}
    for place, processor in zip(found, processors, strict=True):
        _, name, attribute = _PROCESSORS[place]
        settings[name] = getattr(processor, attribute)
    if "min_new_tokens" in settings:  # both hold
        settings["min_length"] = max(settings.get("min_length", 0), length + settings.pop("min_new_tokens"))
    return settings

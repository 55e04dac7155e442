"""transformers' generation settings as the C++ loop takes them. It refuses any that it lacks."""

import numbers
from collections.abc import Mapping
from typing import Any

from strop import _core
from strop._errors import InputError

_EARLY_STOPPING = {"never": 2}
_NEUTRAL = {
    **dict.fromkeys(["typical_p", "encoder_repetition_penalty", "num_beam_groups", "guidance_scale"], 1),
    **dict.fromkeys(
        [
            "epsilon_cutoff",
            "eta_cutoff",
            "diversity_penalty",
            "penalty_alpha",
            "encoder_no_repeat_ngram_size",
        ],
        0,
    ),
    **dict.fromkeys(
        [
            "output_scores",
            "output_logits",
            "output_attentions",
            "output_hidden_states",
            "return_dict_in_generate",
        ],
        False,
    ),
    **dict.fromkeys(
        [
            "remove_invalid_values",
            "renormalize_logits",
            "token_healing",
            "low_memory",
            "is_assistant",
            "return_timestamps",
        ],
        False,
    ),
}
"""Of settings that the loop lacks, the values that switch them off."""
_WITHOUT_EFFECT = {
    "bos_token_id",
    "use_cache",
    "max_cache_len",
    "prefill_chunk_size",
    "disable_compile",
    "transformers_version",
    "num_assistant_tokens",
    "num_assistant_tokens_schedule",
    "assistant_confidence_threshold",
    "assistant_lookbehind",
    "target_lookbehind",
}
_EXACT_CACHES = ("dynamic", "static", "hybrid", "sliding_window", "offloaded", "offloaded_static")


def is_exact_cache(implementation: Any) -> bool:
    """Whether it says only where keys and values lie, which strop decides itself."""
    return implementation is None or implementation in _EXACT_CACHES


def _numbers_in(name: str, value: Any) -> list[float]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if name == "early_stopping":
        value = _EARLY_STOPPING.get(value, value)
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, numbers.Real) for each in values):
        raise InputError(f"{name} takes numbers, not {value!r}")
    return [float(each) for each in values]


def _is_off(name: str, value: Any) -> bool:
    if value is None or name in _WITHOUT_EFFECT:
        return True
    if name == "cache_implementation":
        return is_exact_cache(value)
    return isinstance(value, numbers.Real) and value == _NEUTRAL.get(name)


def settings_from(given: Mapping[str, Any]) -> list[_core.Setting]:
    """One that is off has no values. The loop refuses any other that it lacks, whatever its values are."""
    own = _core.generation_settings()
    return [
        _core.Setting(name, [] if _is_off(name, value) else _numbers_in(name, value) if name in own else [1])
        for name, value in given.items()
    ]

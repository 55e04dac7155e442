"""transformers' generation settings as the C++ loop takes them. It refuses any that it lacks."""

import numbers
from collections.abc import Mapping
from typing import Any

from strop import _core
from strop._errors import InputError

_EARLY_STOPPING = {"never": 2}
_NEUTRAL = {"typical_p": 1, "encoder_repetition_penalty": 1, "num_beam_groups": 1, "guidance_scale": 1}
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
    if all(isinstance(each, numbers.Real) for each in values):
        return [float(each) for each in values]
    if name in _core.generation_settings():
        raise InputError(f"{name} takes numbers, not {value!r}")
    return [1]  # it is refused by its name


def settings_from(given: Mapping[str, Any]) -> list[_core.Setting]:
    """None puts one back to its default, and so does a value that switches another one off."""
    own, settings = _core.generation_settings(), []
    for name, value in given.items():
        is_off = (
            value is None
            or name in _WITHOUT_EFFECT
            or (name == "cache_implementation" and is_exact_cache(value))
        )
        values = [] if is_off else _numbers_in(name, value)
        settings.append(
            _core.Setting(name, values if name in own or values != [_NEUTRAL.get(name, 0)] else [])
        )
    return settings

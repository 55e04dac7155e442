"""What a checkpoint's generation settings say of transcripts: they begin with tokens for their language
and task, and are given without those. With the model itself, its own `generate` sees to that."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from strop._errors import InputError


def _token_for(kind: str, name: str, tokens: Mapping[str, int]) -> int:
    known = {key.strip("<|>"): token for key, token in tokens.items()}
    if str(name).strip("<|>").lower() not in known:
        raise InputError(f"the model has no {kind} {name!r}: it has {', '.join(sorted(known)) or 'none'}")
    return known[name.strip("<|>").lower()]


@dataclasses.dataclass
class Transcripts:
    _stored: Mapping[str, Any]
    _language: str | None
    _task: str | None

    @staticmethod
    def of(stored: Mapping[str, Any], given: dict[str, Any]) -> "Transcripts | None":
        """None for a model that makes none. It takes its own settings out of `given`."""
        if "no_timestamps_token_id" not in stored:
            return None
        language, task = (given.pop(name, None) or stored.get(name) for name in ("language", "task"))
        return Transcripts(stored, language, task)

    def first_tokens(self, start: Sequence[list[int]], logits: Callable[[], Any]) -> list[list[int]]:
        """For each row. `logits` are those after the `start`, which tell the language."""
        languages, tasks = (self._stored.get(name, {}) for name in ("lang_to_id", "task_to_id"))
        columns: list[Any] = [token for _, token in self._stored.get("forced_decoder_ids", ())] or [None]
        if self._language or self._task:
            language = self._language and _token_for("language", self._language, languages)
            columns = [language, _token_for("task", self._task or "transcribe", tasks)]
        if columns[0] is None and languages:
            tokens = np.array(list(languages.values()))
            columns[0] = tokens[np.asarray(logits())[:, -1, tokens].argmax(-1)]
        last = self._stored["no_timestamps_token_id"]
        columns = [*(x for x in columns if x is not None and not np.array_equal(x, last)), last]
        return list(np.column_stack([start, *(np.broadcast_to(x, len(start)) for x in columns)]).tolist())

    @staticmethod
    def adjust(settings: dict[str, list[float]], first_tokens: int, positions: int) -> None:
        """A temperature alone decides whether it samples, and `max_length` omits the first tokens."""
        if any(settings.get("temperature", ())):
            settings |= {"do_sample": [1], "num_beams": []}
        else:
            settings |= {"do_sample": [], "temperature": []}
        settings["max_length"] = [
            min(length + first_tokens, positions) for length in settings.get("max_length", ())
        ]

    @staticmethod
    def without_end(tokens: Any, settings: Mapping[str, Sequence[float]]) -> Any:
        """With padding in place of the end, and only as long as the longest needs."""
        has_ended = np.isin(tokens, settings.get("eos_token_id", ())).cumsum(1) > 0
        padding = int(next(iter(settings.get("pad_token_id", ())), 0))
        return np.where(has_ended, padding, tokens)[:, ~has_ended.all(0)]

"""strop and its peers, as far as `strop bench --generate` needs them."""

import ctypes
import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from strop._errors import Error

Tick = Callable[[], None]
"""Called when each new token is known."""


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    options: Mapping[str, Any]
    threads: int
    longest: int
    """Of the sequences."""
    folder: str

    @property
    def precision(self) -> str:
        return str(self.options.get("precision", "fp32"))


@dataclasses.dataclass
class _Ticker:
    tick: Tick

    def put(self, tokens: Any) -> None:
        if tokens.ndim == 1:  # and so is no prompt
            self.tick()

    def end(self) -> None:
        pass


class Eager:
    """Each engine adds exactly `count` tokens to `prompt`, which is the decoder's, and reuses nothing."""

    def __init__(self, job: Job) -> None:
        import torch

        from strop._cli.transformer import load_generating

        torch.set_num_threads(job.threads)
        self.model, self.form = load_generating(job.name), "float32"
        self.settings: dict[str, Any] = {}

    def _inputs(self, source: Any, prompt: list[int]) -> dict[str, Any]:
        import torch

        if source is None:
            return {
                "input_ids": torch.tensor([prompt]),
                "attention_mask": torch.ones(1, len(prompt), dtype=torch.int64),
            }
        name = "input_ids" if source.ndim == 2 else "input_features"
        return {name: torch.from_numpy(source), "decoder_input_ids": torch.tensor([prompt])}

    def generate(self, source: Any, prompt: list[int], count: int, beams: int, tick: Tick) -> list[int]:
        lengths = {"max_new_tokens": count, "min_new_tokens": count}
        streamer = {"streamer": _Ticker(tick)} if beams == 1 else {}
        result = self.model.generate(
            **self._inputs(source, prompt),
            **lengths,
            **streamer,
            **self.settings,
            num_beams=beams,
            do_sample=False,
        )
        return list(result[0, -count:].tolist())

    def logits(self, tokens: list[int]) -> Any:
        """After each token, of a model without an encoder."""
        import torch

        with torch.no_grad():
            result = self.model(**self._inputs(None, tokens))
        return getattr(result, "logits", result)[0].numpy()


class Strop(Eager):
    def __init__(self, job: Job) -> None:
        from strop._compile import compile

        super().__init__(job)
        self.model, self.form = compile(self.model, **{**job.options, "threads": job.threads}), job.precision
        self.settings = {"draft_tokens": 0}

    def generate(self, source: Any, prompt: list[int], count: int, beams: int, tick: Tick) -> list[int]:
        self.model.reset()
        return super().generate(source, prompt, count, beams, tick)


class LlamaCpp:
    """Timed on its bare `llama_decode`, with an argmax in NumPy."""

    def __init__(self, job: Job) -> None:
        import llama_cpp

        from strop._cli.bench.gguf_export import write_gguf

        forms = {"fp32": "F32", "int16": "F16", "fp16": "F16", "bf16": "BF16", "int4-weights": "Q4_0"}
        self.form, self._api = forms.get(job.precision, "Q8_0"), llama_cpp
        self._silence = llama_cpp.llama_log_callback(lambda *_: None)
        llama_cpp.llama_log_set(self._silence, None)
        llama_cpp.llama_backend_init()
        path = os.fsencode(write_gguf(job.name, self.form, job.folder))
        model = llama_cpp.llama_model_load_from_file(path, llama_cpp.llama_model_default_params())
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = job.longest
        settings.n_threads = settings.n_threads_batch = job.threads
        self._context = model and llama_cpp.llama_init_from_model(model, settings)
        if not self._context:
            raise Error("it cannot load the model")
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def _decode(self, tokens: list[int], wants_all: bool = False) -> Any:
        api, array = self._api, (ctypes.c_int32 * len(tokens))(*tokens)
        batch, wanted = api.llama_batch_get_one(array, len(tokens)), (ctypes.c_int8 * len(tokens))()
        wanted[:] = [*[wants_all] * (len(tokens) - 1), 1]
        batch.logits = wanted
        if api.llama_decode(self._context, batch) != 0:
            raise Error("llama_decode failed")
        shape = len(tokens) if wants_all else 1, self._vocabulary
        return np.ctypeslib.as_array(api.llama_get_logits(self._context), shape)

    def _clear(self) -> None:
        self._api.llama_memory_clear(self._api.llama_get_memory(self._context), False)

    def generate(self, source: Any, prompt: list[int], count: int, beams: int, tick: Tick) -> list[int]:
        if beams > 1:
            raise Error("it has no beam search")
        self._clear()
        tokens: list[int] = []
        while len(tokens) < count:
            tokens.append(int(self._decode(tokens[-1:] or prompt).argmax()))
            tick()
        return tokens

    def logits(self, tokens: list[int]) -> Any:
        self._clear()
        return self._decode(tokens, wants_all=True).copy()


class CTranslate2:
    def __init__(self, job: Job) -> None:
        import ctranslate2
        import transformers

        self.form, self._api = (
            "float32" if job.precision in ("fp32", "int16", "fp16", "bf16") else "int8",
            ctranslate2,
        )
        folder = ctranslate2.converters.TransformersConverter(job.name).convert(
            os.path.join(job.folder, "ct2")
        )
        config = transformers.AutoConfig.from_pretrained(job.name)
        kind = ctranslate2.Translator if config.is_encoder_decoder else ctranslate2.Generator
        kind = ctranslate2.models.Whisper if hasattr(config, "num_mel_bins") else kind
        self._model = kind(folder, compute_type=self.form, intra_threads=job.threads)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(job.name)

    def generate(self, source: Any, prompt: list[int], count: int, beams: int, tick: Tick) -> list[int]:
        words, model = self._tokenizer.convert_ids_to_tokens, self._model
        settings: dict[str, Any] = {"beam_size": beams}
        if source is not None and source.ndim > 2:  # it takes half of `max_length`, and has no least length
            features, end = self._api.StorageView.from_array(source), self._tokenizer.eos_token_id
            result = model.generate(
                features, [prompt], max_length=2 * count, suppress_tokens=[-1, end], **settings
            )
            return list(result[0].sequences_ids[0])
        settings["callback"] = (lambda _: tick()) if beams == 1 else None
        if source is None:
            lengths = {"max_length": count, "min_length": count, "include_prompt_in_result": False}
            return list(model.generate_batch([words(prompt)], **lengths, **settings)[0].sequences_ids[0])
        lengths = {"max_decoding_length": count, "min_decoding_length": count, "max_input_length": 0}
        result = model.translate_batch([words(source[0].tolist())], **lengths, **settings)
        return list(self._tokenizer.convert_tokens_to_ids(result[0].hypotheses[0]))

    def logits(self, tokens: list[int]) -> Any:
        return np.array(self._model.forward_batch([tokens]))[0]


GENERATING: dict[str, Callable[[Job], Any]] = {
    "strop": Strop,
    "eager": Eager,
    "llama.cpp": LlamaCpp,
    "ctranslate2": CTranslate2,
}

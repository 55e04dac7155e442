"""`strop generate`. With an artifact and a text, it imports neither PyTorch nor transformers."""

import argparse
import os
import time
import wave
from collections.abc import Callable
from typing import Any

import numpy as np

from strop._artifact import load
from strop._cli import Outcome
from strop._cli.flag_types import add_json_flag, positive, whole_number
from strop._compile import compile
from strop._errors import Error, InputError
from strop._files import is_artifact
from strop._generator import Generator
from strop._precision import PRECISIONS

_SAMPLING = ("temperature", "top_k", "top_p", "seed")
_SETTINGS = (*_SAMPLING, "max_new_tokens", "repetition_penalty", "num_beams", "language")
_UNKNOWN_LENGTH = 0x7FFF_0000
"""A program that writes a WAV file to a pipe claims at least so many bytes."""


def add_generate_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("model", metavar="MODEL", help="a .strop file, a Hugging Face name, or a checkpoint's folder")
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    source("--prompt", metavar="TEXT")
    source("--audio", metavar="FILE", help="a WAV file with 16-bit samples, at the model's rate")
    flag("--chat", action="store_true", help="give the prompt as a user's turn, in the model's chat template")
    flag("--language", metavar="CODE", help="of the recording, such as en (default: the model tells)")
    flag("--max-new-tokens", type=positive, default=128, metavar="N", help="default 128")
    flag(
        "--temperature", type=float, help="sample at this one; 0 is greedy (default: as the checkpoint says)"
    )
    flag("--top-k", type=whole_number, metavar="N", help="sample among so many tokens")
    flag("--top-p", type=float, metavar="SHARE", help="sample among the likeliest, up to this share")
    flag("--repetition-penalty", type=float, metavar="FACTOR")
    flag("--num-beams", type=positive, metavar="N")
    flag("--seed", type=whole_number, help="of the sampling")
    flag("--tokenizer", metavar="NAME", help="a Hugging Face name or a folder (default: the model's own)")
    flag(
        "--precision", choices=[x for x in PRECISIONS if x != "auto"], help="unless MODEL is compiled already"
    )
    flag("--threads", type=positive, help="default: every available core")
    add_json_flag(parser)


def _generator(args: argparse.Namespace) -> Generator:
    if not is_artifact(args.model):
        from strop._cli.transformer import load_generating

        fast = compile(load_generating(args.model), precision=args.precision, threads=args.threads)
    elif args.precision:
        raise Error(
            f"{args.model} is compiled already, so --precision is for the model that it was built from"
        )
    else:
        fast = load(args.model, threads=args.threads)
    if not isinstance(fast, Generator):
        raise Error(f"{args.model} is no generator: build it from a model's name, with no inputs")
    return fast


def _tokenizer(name: str) -> Any:
    from tokenizers import Tokenizer

    try:
        if os.path.isdir(name):
            return Tokenizer.from_file(os.path.join(name, "tokenizer.json"))
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(name, "tokenizer.json")  # which asks no server
        return Tokenizer.from_file(
            cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(name, "tokenizer.json")
        )
    except Exception as error:  # tokenizers raises that very class
        cause = str(error).strip().partition("\n")[0]
        raise Error(
            f"cannot load the tokenizer.json of '{name}': {cause}. --tokenizer names another"
        ) from error


def _features(path: str, name: str) -> Any:
    from transformers import AutoFeatureExtractor

    try:
        extractor = AutoFeatureExtractor.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise Error(f"cannot load the feature extractor of '{name}': {error}") from error
    try:
        with wave.open(path) as file:
            channels, width, rate, count = file.getparams()[:4]
            frames = file.readframes(count)
    except (OSError, EOFError, wave.Error) as error:
        raise InputError(
            f"{path} cannot be read as a WAV file of integers: {str(error) or 'it ends early'}"
        ) from error
    if not frames or len(frames) < count * channels * width < _UNKNOWN_LENGTH:
        raise InputError(f"{path} ends early: it has {len(frames) // (channels * width)} samples of {count}")
    if (width, rate) != (2, extractor.sampling_rate):
        raise InputError(
            f"{path} has {8 * width} bits at {rate} Hz, and not 16 at {extractor.sampling_rate} Hz"
        )
    samples = (
        np.frombuffer(frames, "<i2", len(frames) // (2 * channels) * channels).reshape(-1, channels).mean(1)
    )
    if len(samples) > extractor.n_samples:
        raise InputError(
            f"{path} is longer than the model's {extractor.n_samples / rate:g} s: "
            "the `generate` of strop.compile(model) takes longer ones"
        )
    return extractor(samples / 2**15, sampling_rate=rate, return_tensors="np")["input_features"]


def _inputs(args: argparse.Namespace, name: str, tokenizer: Any) -> Any:
    if args.audio is not None:
        return _features(args.audio, name)
    text = args.prompt.encode(errors="replace").decode()
    if args.chat:
        from transformers import AutoTokenizer

        own = AutoTokenizer.from_pretrained(name)
        if not own.chat_template:
            raise Error(f"{name} has no chat template")
        turns = [{"role": "user", "content": text}]
        text = own.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return np.array([tokenizer.encode(text, add_special_tokens=not args.chat).ids], np.int64)


class _Streamer:
    """It gets the prompt first, as all of transformers' do."""

    def __init__(self, tokenizer: Any, write: Callable[[str], None]) -> None:
        from tokenizers.decoders import DecodeStream

        self._tokenizer, self._write, self._stream = tokenizer, write, DecodeStream(skip_special_tokens=True)
        self.text = ""
        self.times: list[float] = []

    def put(self, tokens: Any) -> None:
        for token in tokens.tolist() if tokens.ndim == 1 else ():
            self.times.append(time.perf_counter())
            piece = self._stream.step(self._tokenizer, token) or ""
            self.text += piece
            self._write(piece)

    def end(self) -> None:
        pass


def generate(args: argparse.Namespace) -> Outcome:
    fast = _generator(args)
    takes_text = fast._core.model.takes_tokens
    for flag in ("audio", "language") if takes_text else ("prompt", "chat"):
        if getattr(args, flag) not in (None, False):
            raise Error(f"{args.model} takes {'--prompt' if takes_text else '--audio'}, and no --{flag}")
    name = args.tokenizer or fast._notes["name"]
    tokenizer = _tokenizer(name)
    inputs = _inputs(args, name, tokenizer)
    settings = {key: getattr(args, key) for key in _SETTINGS if getattr(args, key) is not None}
    if not settings.keys().isdisjoint(_SAMPLING):
        settings["do_sample"] = args.temperature != 0
        if args.temperature == 0:
            del settings["temperature"]
        elif not takes_text:
            settings.setdefault("temperature", 1)  # which alone makes a transcript a sample
    stored = {each.name: each.values for each in fast._core.model.settings}
    has_beams = (args.num_beams or stored.get("num_beams", [1])[0]) > 1
    streamer = _Streamer(tokenizer, (lambda _: None) if args.json else args.write)
    start = time.perf_counter()
    # A name gets an artifact's loop too, so that a model's own `generate` cannot hold the streamer back.
    sequences = Generator.generate(fast, inputs, **settings, streamer=None if has_beams else streamer)
    seconds = time.perf_counter() - start
    if has_beams:
        streamer.put(sequences[0, 0 if fast._core.model.has_encoder else inputs.shape[1] :])
    count, times = len(streamer.times), streamer.times
    is_streamed = count > 1 and not has_beams
    rate = (count - 1) / (times[-1] - times[0]) if is_streamed else count / seconds
    first = times[0] - start if is_streamed else seconds
    facts = {"text": streamer.text, "tokens": count, "first_token_seconds": first, "tokens_per_second": rate}
    return facts, f"\n\n{count} tokens: the first after {first * 1e3:.0f} ms, then {rate:.1f} tokens a second"

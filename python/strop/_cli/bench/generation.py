"""`strop bench MODEL --generate`. Each engine has a process of its own, and they take turns."""

import argparse
import concurrent.futures
import contextlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import numpy as np

from strop import _core
from strop._cli import Outcome
from strop._cli.bench.generating_engines import GENERATING, Job
from strop._cli.bench.process import reason_of
from strop._cli.bench.turns import median_ratio, take_turns
from strop._cli.compile_flags import options_from
from strop._errors import Error
from strop._report import printable, table

_SCORED_TOKENS = 1024
_PAUSE_SECONDS = 0.25
"""Between turns, for the idle threads of the engine before to stop spinning."""
_MEASURES = ("prompt", "step", "all")


class _Case(NamedTuple):
    title: str
    source: Any
    prompt: list[int]
    beams: int


class _Own:
    """What an engine's process holds."""

    engine: Any = None


def _start(name: str, job: Job) -> dict[str, Any]:
    os.dup2(2, 1)  # whatever an engine prints must not mix with the report
    start = time.perf_counter()
    _Own.engine = GENERATING[name](job)
    return {"form": _Own.engine.form, "load_seconds": time.perf_counter() - start}


def _turn(case: _Case, count: int) -> tuple[dict[str, float], list[int]]:
    """Milliseconds, and the new tokens."""
    ticks: list[float] = []
    start = time.perf_counter()
    tokens = _Own.engine.generate(
        case.source, case.prompt, count, case.beams, lambda: ticks.append(time.perf_counter())
    )
    seconds = {"all": time.perf_counter() - start}
    if len(tokens) != count:
        raise Error(f"it gave {len(tokens)} tokens, and not {count}")
    if len(ticks) > 1:
        seconds |= {"prompt": ticks[0] - start, "step": (ticks[-1] - ticks[0]) / (len(ticks) - 1)}
    return {name: each * 1e3 for name, each in seconds.items()}, tokens


def _log_softmax(logits: Any) -> Any:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True, dtype=np.float64)).astype(np.float32)


def _score(tokens: list[int], reference: str) -> dict[str, float]:
    own, exact = _log_softmax(_Own.engine.logits(tokens)), np.load(reference, mmap_mode="r")
    divergence = (np.exp(exact) * (exact - own)).sum(-1, dtype=np.float64).mean()
    surprise = -own[np.arange(len(tokens) - 1), tokens[1:]].mean(dtype=np.float64)
    return {"kl_divergence": float(divergence), "perplexity": float(np.exp(surprise))}


def _write_reference(name: str, job: Job, tokens: list[int], path: str) -> None:
    np.save(path, _log_softmax(GENERATING[name](job).logits(tokens)))


def _cases(name: str, args: argparse.Namespace) -> tuple[list[_Case], list[int]]:
    """And the tokens to score, if the model has no encoder. The text is Python's language reference."""
    import transformers

    from strop._cli.transformer import load_generating
    from strop._transformers.inputs import positions_of, signal_shape

    model = load_generating(name)
    config, stored = model.config, model.generation_config
    room = (positions_of(config) or 2**31) - args.new_tokens
    if shape := signal_shape(model.main_input_name, config):
        sound = np.random.default_rng(args.seed).normal(0, 0.3, shape).astype(np.float32)
        prompt = [stored.decoder_start_token_id]
        if hasattr(stored, "lang_to_id"):
            prompt += [stored.lang_to_id["<|en|>"], stored.task_to_id["transcribe"]]
        prompt += [stored.no_timestamps_token_id] if hasattr(stored, "no_timestamps_token_id") else []
        return [_Case("noise", sound, prompt, beams) for beams in args.num_beams], []
    text = " ".join(" ".join(topics[key] for key in sorted(topics)).split())
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, verbose=False)["input_ids"]
    prompts = [tokens[: min(count, room)] for count in args.prompt_tokens]
    pairs = [
        (np.array([x]), [stored.decoder_start_token_id]) if config.is_encoder_decoder else (None, x)
        for x in prompts
    ]
    cases = [
        _Case(f"{len(x)} tokens", source, prompt, beams)
        for x, (source, prompt) in zip(prompts, pairs, strict=True)
        for beams in args.num_beams
    ]
    return cases, [] if config.is_encoder_decoder else tokens[: min(_SCORED_TOKENS, room)]


class _Engine:
    """After a failure it does nothing more."""

    def __init__(self, name: str, stack: contextlib.ExitStack) -> None:
        context = multiprocessing.get_context("spawn")
        self._process = stack.enter_context(concurrent.futures.ProcessPoolExecutor(1, context))
        self.facts: dict[str, Any] = {"engine": name, "failure": None, "cases": []}

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return None if self.facts["failure"] else self._process.submit(function, *arguments).result()
        except Exception as error:  # noqa: BLE001 - it becomes the engine's row in the report
            self.facts["failure"] = reason_of(error)
            return None


def _time_case(engines: Sequence[_Engine], case: _Case, args: argparse.Namespace) -> None:
    turns = take_turns(
        lambda engine: engine.ask(_turn, case, args.new_tokens),
        engines,
        args.benchmark_repeat,
        args.benchmark_warmup_rounds,
        _PAUSE_SECONDS * (len(engines) > 1),
    )
    first = turns[engines[0]]
    for engine, own in turns.items():
        if engine.facts["failure"] or engines[0].facts["failure"]:
            continue
        facts: dict[str, Any] = {"input": case.title, "beams": case.beams, "milliseconds": {}, "speedup": {}}
        for name in own[0][0]:
            facts["milliseconds"][name] = statistics.median(times[name] for times, _ in own)
            facts["speedup"][name] = median_ratio((t[name] for t, _ in own), (t[name] for t, _ in first))
        facts["same_tokens"] = int(np.equal(own[0][1], first[0][1]).cumprod().sum())
        engine.facts["cases"].append(facts)


def _compare(name: str, args: argparse.Namespace) -> dict[str, Any]:
    threads = args.threads or _core.physical_cores()
    cases, scored = _cases(name, args)
    longest = max(len(scored), *(len(case.prompt) + args.new_tokens for case in cases))
    with contextlib.ExitStack() as stack:
        job = Job(
            name, options_from(args), threads, longest, stack.enter_context(tempfile.TemporaryDirectory())
        )
        engines = [_Engine(each, stack) for each in ("strop", *(args.against or ["eager"]))]
        reference = os.path.join(job.folder, "reference.npy")
        if scored:
            _write_reference("eager", job, scored, reference)
        for engine in engines:
            engine.facts |= engine.ask(_start, engine.facts["engine"], job) or {}
            engine.facts |= (scored and engine.ask(_score, scored, reference)) or {}
        for case in cases:
            _time_case(engines, case, args)
    facts = {
        "model": name,
        "processor": _core.processor_name(),
        "threads": threads,
        "new_tokens": args.new_tokens,
    }
    return facts | {"engines": [engine.facts for engine in engines]}


def _describe(report: dict[str, Any]) -> str:
    def cell(engine: dict[str, Any], case: dict[str, Any], name: str) -> str:
        if name not in case["milliseconds"]:
            return ""
        speedup = "" if engine["engine"] == "strop" else f" ({case['speedup'][name]:.2f}x)"
        return f"{case['milliseconds'][name]:.2f}{speedup}"

    rows = [
        (
            case["input"],
            str(case["beams"]),
            f"{each['engine']}, {each['form']}",
            *(cell(each, case, x) for x in _MEASURES),
            str(case["same_tokens"]),
        )
        for each in report["engines"]
        for case in each["cases"]
    ]
    header = "input", "beams", "engine", *(f"{name}, ms" for name in _MEASURES), "tokens as strop's"
    lines = [
        f"{printable(report['model'], 80)}: {report['new_tokens']} new tokens on {report['threads']} "
        f"threads of {report['processor']}. In brackets is strop's speed-up.",
        table([header, *sorted(rows, key=lambda row: (len(row[0]), row[:2]))], right_aligned=(1, 3, 4, 5, 6)),
    ]
    for each in report["engines"]:
        if each["failure"]:
            lines.append(f"{each['engine']} failed: {each['failure']}")
        elif "perplexity" in each:
            scores = (
                f"KL divergence from float32 {each['kl_divergence']:.5f}, perplexity {each['perplexity']:.3f}"
            )
            lines.append(f"{each['engine']}: {scores}")
    return "\n".join(lines)


def bench_generation(args: argparse.Namespace) -> Outcome:
    reports = [_compare(name, args) for name in args.models]
    has_failed = any(report["engines"][0]["failure"] for report in reports)
    return {"models": reports, "failed": has_failed}, "\n\n".join(map(_describe, reports))

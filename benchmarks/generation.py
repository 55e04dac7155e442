"""Generators beside llama.cpp and CTranslate2, and how soon a new process gives its first token."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import THREADS, engines_of, publish_with_machine, strop_bench, table
from strop._cli.bench.gguf_export import write_gguf

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
WITH_ENCODER = {"Whisper-tiny": "openai/whisper-tiny", "T5-small": "google-t5/t5-small"}
ROUNDS = 9
PROMPT = list(range(1000, 1016))

# Each prints when its imports are done, and at the end its resident memory.
FROM_ARTIFACT = f"""
import numpy, strop
print(time.time())
strop.load(path, threads={THREADS}).generate([{PROMPT}], max_new_tokens=1)
"""
FROM_GGUF = f"""
import ctypes, llama_cpp as api
print(time.time())
api.llama_backend_init()
settings = api.llama_context_default_params()
settings.n_threads = settings.n_threads_batch = {THREADS}
model = api.llama_model_load_from_file(path.encode(), api.llama_model_default_params())
tokens = (ctypes.c_int32 * {len(PROMPT)})(*{PROMPT})
context = api.llama_init_from_model(model, settings)
assert api.llama_decode(context, api.llama_batch_get_one(tokens, len(tokens))) == 0
"""
FROM_CHECKPOINT = f"""
import strop, torch, transformers
torch.set_num_threads({THREADS})
model = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
print(time.time())
{{}}
model.generate(torch.tensor([{PROMPT}]), min_new_tokens=32, max_new_tokens=32)
"""


def compare(name, peer, precision, *flags):
    flags = (
        "--against",
        peer,
        "--precision",
        precision,
        "--threads",
        THREADS,
        "--benchmark-repeat",
        ROUNDS,
        *flags,
    )
    report = strop_bench(f"generation-{Path(name).name}-{precision}", name, "--generate", *flags)
    engines = engines_of(report["models"][0])
    if engines[peer]["failure"]:
        sys.exit(f"{peer} failed: {engines[peer]['failure']}")
    return engines["strop"], engines[peer]


def cells(own, peer, measure):
    return [
        f"{a['milliseconds'][measure]:.1f}, {b['milliseconds'][measure]:.1f}: "
        f"**{b['speedup'][measure]:.2f}×**"
        for a, b in zip(own["cases"], peer["cases"], strict=True)
    ]


def against_llama_cpp():
    lines = []
    for precision in ("int4-weights", "int8-weights"):
        own, peer = compare(CHAT, "llama.cpp", precision)
        divergence = f"{own['kl_divergence']:.4f}, {peer['kl_divergence']:.4f}"
        perplexity = f"{own['perplexity']:.2f}, {peer['perplexity']:.2f}"
        times = *cells(own, peer, "prompt"), *cells(own, peer, "step")
        lines.append([f"`{precision}`, {peer['form']}", *times, divergence, perplexity])
    times = "Prompt of 64", "Prompt of 1,024", "Step after 64", "Step after 1,024"
    return table(["strop, llama.cpp", *times, "KL divergence", "Perplexity"], lines)


def against_ctranslate2():
    lines = []
    for title, name in WITH_ENCODER.items():
        for precision in ("fp32", "int8"):
            own, peer = compare(name, "ctranslate2", precision, "--prompt-tokens", 64, "--num-beams", "1,5")
            lines.append([f"{title} in {peer['form']}", *cells(own, peer, "all")])
    return table(["strop, CTranslate2", "Greedy", "5 beams"], lines)


def new_process(script, path, folder):
    """The seconds to its end from its start and from its first line of output, and its peak megabytes."""
    ending = "print(time.time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0], sep='\\n')"
    command = [sys.executable, "-c", f"import sys, time\npath = sys.argv[1]\n{script}\n{ending}", path]
    start = time.time()
    result = subprocess.run(
        command, env=os.environ | {"STROP_CACHE_DIR": folder}, capture_output=True, check=True
    )
    ready, end, kilobytes = map(json.loads, result.stdout.split())
    return end - start, end - ready, kilobytes * 1024 / 1e6


def first_tokens(folder):
    artifact = f"{folder}/chat.strop"
    flags = "--precision", "int4-weights", "--threads", str(THREADS)
    subprocess.run(["strop", "build", CHAT, "-o", artifact, *flags], check=True)
    ways = {"strop": (FROM_ARTIFACT, artifact), "llama.cpp": (FROM_GGUF, write_gguf(CHAT, "Q4_0", folder))}
    turns = [[new_process(*way, folder) for way in ways.values()] for _ in range(ROUNDS)]
    lines = []
    for (title, (_, path)), own in zip(ways.items(), zip(*turns, strict=True), strict=True):
        whole, loading, peak = map(statistics.median, zip(*own, strict=True))
        figures = whole * 1e3, loading * 1e3, os.path.getsize(path) / 1e6, peak
        lines.append([title, *(f"{each:.0f}" for each in figures)])
    return table(
        ["From Python", "First token, ms", "Without imports, ms", "File, MB", "Peak memory, MB"], lines
    )


def first_replies(folder):
    ways = "model = strop.compile(model)", "model.forward = torch.compile(model.forward, backend='strop')"
    own, dynamo = (
        new_process(FROM_CHECKPOINT.format(way), CHAT, f"{folder}/{i}")[1] for i, way in enumerate(ways)
    )
    return (
        f"From the loaded float32 model, on empty caches, a first reply of 32 tokens takes {own:.1f} s\n"
        f"with `strop.compile`, and {dynamo:.1f} s with `torch.compile` and strop's backend."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        parts = against_llama_cpp(), against_ctranslate2(), first_tokens(temporary), first_replies(temporary)
    publish_with_machine("generation", "\n\n".join(parts))

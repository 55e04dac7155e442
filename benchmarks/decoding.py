"""One step of decoding, in turns with a measurement of memory's bandwidth."""

import operator
import statistics
import tempfile
from pathlib import Path

import onnx_zoo as zoo
import strop
import transformers
from figures import THREADS, publish_with_machine, table
from strop._cli.bench.turns import keep_freed_memory, median_ratio, take_turns, time_calls
from strop._peaks import Peaks

ROUNDS = 15
CACHED_TOKENS = 128


def line(title, decoder, folder):
    weight_bytes = 4 * transformers.AutoModelForCausalLM.from_pretrained(decoder.name).num_parameters()
    fast = strop.compile(decoder.export(folder, dynamo=True), threads=THREADS)
    feeds = decoder.inputs(1, 1, CACHED_TOKENS)
    sides = (
        lambda: time_calls(lambda: fast(**feeds)),
        lambda: weight_bytes / Peaks.measure(THREADS, False).levels[-1].bandwidth,
    )
    turns = take_turns(operator.call, sides, ROUNDS).values()
    times = [f"{statistics.median(each) * 1e3:.1f}" for each in turns]
    return [title, f"{weight_bytes / 1e6:.0f}", *times, f"{median_ratio(*turns):.2f}"]


if __name__ == "__main__":
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as temporary:
        lines = [
            line(*each, Path(temporary)) for each in (("GPT-2", zoo.GPT2), ("SmolLM2-135M", zoo.SMOLLM2))
        ]
    header = ["Model", "Weights, MB", "A step, ms", "The weights at that bandwidth, ms", "Ratio"]
    publish_with_machine("decoding", table(header, lines))

"""Libraries that use ONNX Runtime, with and without `strop.onnx.install()`. Each has a process of its own.

With a library's name and "strop" or "plain", it is that process: it prints the results and the time as JSON.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

PACKAGES = Path(__file__).parents[1] / "build/libraries"
"""Where ./dev puts those that need older packages than it has, or are large."""
TEXTS = [f"{'The compiler fuses the graph and chooses its layouts. ' * count}" for count in (1, 3, 2, 6)]


def optimum():
    from optimum.onnxruntime import ORTModelForSequenceClassification
    from transformers import AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = ORTModelForSequenceClassification.from_pretrained(name, export=True)
    inputs = AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt")
    return lambda: model(**inputs).logits.tolist()


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import hf_hub_download

    name = "Xenova/all-MiniLM-L6-v2"
    for file in ("onnx/model.onnx", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        hf_hub_download(name, file)
    folder = os.path.dirname(hf_hub_download(name, "config.json"))
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(name), 384, "onnx/model.onnx")
    model = TextEmbedding(name, cache_dir=tempfile.gettempdir(), specific_model_path=folder)
    return lambda: [each.tolist() for each in model.embed(TEXTS)]


def rapidocr():
    import skimage
    from rapidocr_onnxruntime import RapidOCR

    reader, page = RapidOCR(), skimage.color.gray2rgb(skimage.data.page())
    return lambda: [text for _, text, _ in reader(page)[0]]


def silero_vad():
    import torch
    from silero_vad import load_silero_vad

    model = load_silero_vad(onnx=True)
    seconds = torch.arange(64_000) / 16_000
    vowel = sum(torch.sin(2 * torch.pi * 120 * k * (seconds + seconds**2 / 20)) / k for k in range(1, 20))
    sound = 0.2 * vowel * torch.sin(5 * seconds).relu()
    return lambda: model.audio_forward(sound, 16_000).tolist()


def piper():
    """Without its noise, so that the sound is the same each time."""
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", file + end) for end in ("", ".json")))
    quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: [each.audio_float_array[::50].tolist() for each in voice.synthesize(TEXTS[0], quiet)]


def magika():
    from magika import Magika

    model, files = Magika(), [Path(each.__file__).read_bytes() for each in (json, os, np)]
    return lambda: [[str(each.output.label), each.score] for each in map(model.identify_bytes, files)]


LIBRARIES = {
    "Optimum": optimum,
    "fastembed": fastembed,
    "RapidOCR": rapidocr,
    "silero-vad": silero_vad,
    "Piper": piper,
    "Magika": magika,
}
QUICK = ("fastembed", "Magika")
"""These are among the requirements of development."""


def measure(name, way, seconds):
    import onnxruntime
    from strop._cli.bench.turns import time_calls

    sessions, create = [], onnxruntime.InferenceSession.__init__

    def noting(self, *args, **kwargs):
        create(self, *args, **kwargs)
        sessions.append(self)

    onnxruntime.InferenceSession.__init__ = noting
    if way == "strop":
        import strop.onnx

        strop.onnx.install()
    call = LIBRARIES[name]()
    providers = [session.get_providers()[0] for session in sessions]
    return {"results": call(), "providers": providers, "seconds": time_calls(call, float(seconds))}


def in_own_process(name, way, seconds):
    path = {} if name in QUICK else {"PYTHONPATH": str(PACKAGES)}
    command = [sys.executable, __file__, name, way, str(seconds)]
    ended = subprocess.run(command, capture_output=True, text=True, env=os.environ | path)
    if ended.returncode != 0 or "strop leaves" in ended.stderr:
        raise RuntimeError(f"{name}, {way}: {ended.stderr}")
    return json.loads(ended.stdout.splitlines()[-1])


def require_same(got, expected):
    if isinstance(expected, list):
        for a, b in zip(got, expected, strict=True):
            require_same(a, b)
    elif not (abs(got - expected) < 1e-3 if isinstance(expected, float) else got == expected):
        raise ValueError(f"strop gives {got!r}, and ONNX Runtime {expected!r}")


def compare(name, seconds):
    """The seconds of a call with and without strop."""
    own, plain = (in_own_process(name, way, seconds) for way in ("strop", "plain"))
    if set(own["providers"]) != {"StropExecutionProvider"} or not plain["results"]:
        raise ValueError(f"{name} gave no results, or ran on {own['providers']}")
    require_same(own["results"], plain["results"])
    return own["seconds"], plain["seconds"]


if __name__ == "__main__":
    if sys.argv[1:]:
        print("\n" + json.dumps(measure(*sys.argv[1:])))
    else:
        from figures import publish_with_machine, table

        best = {name: np.min([compare(name, 1) for _ in range(2)], 0) for name in LIBRARIES}
        rows = [
            [name, f"**{b / a:.2f}×**", f"{1e3 * a:.1f}", f"{1e3 * b:.1f}"] for name, (a, b) in best.items()
        ]
        text = table(["Library", "Speed-up", "With strop, ms", "Without, ms"], rows)
        publish_with_machine("libraries", text, "docs/provider.md")

"""Pretrained models on real inputs: int16's error beside TF32's, and what each tolerance of auto buys."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import precision_zoo as zoo
import scipy
import strop
import timm
import torch
import transformers
from figures import THREADS, publish_with_machine, save_plot, table
from precisions import PAGE, first_output, in_turns, relative_error
from strop._cli.bench.turns import keep_freed_memory, median_ratio

TOLERANCES = (0.001, 0.01, 0.05)
PRODUCTS = {
    torch.ops.aten.mm: 0,
    torch.ops.aten.bmm: 0,
    torch.ops.aten.convolution: 0,
    torch.ops.aten.addmm: 1,
}
"""With the position of the first factor."""


class InTf32(torch.utils._python_dispatch.TorchDispatchMode):
    """Rounds the factors of matmuls and convolutions to 10 bits, but not those of fused attention."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        args, first = list(args), PRODUCTS.get(op.overloadpacket)
        for i in () if first is None else (first, first + 1):
            args[i] = ((args[i].view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
        return op(*args, **kwargs or {})


def photographs():
    return [(torch.from_numpy(each["x"]),) for each in zoo.crops(zoo.TEST_PHOTOGRAPHS, 5)]


def texts(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return [
        (
            tokenizer(
                " ".join(zoo.paragraphs()[i::6][:9]), truncation=True, max_length=128, return_tensors="pt"
            )["input_ids"],
        )
        for i in range(6)
    ]


def speech(name, folder):
    """Paragraphs as eSpeak NG reads them, with their first tokens."""
    processor = transformers.AutoProcessor.from_pretrained(name)
    for text in zoo.paragraphs()[:3]:
        subprocess.run(
            ["espeak-ng", "-w", folder / "speech.wav", "--stdin"], input=text, text=True, check=True
        )
        rate, samples = scipy.io.wavfile.read(folder / "speech.wav")
        sound = scipy.signal.resample_poly(samples / 2**15, 16_000, rate)
        features = processor(sound, sampling_rate=16_000, return_tensors="pt")["input_features"]
        yield features, processor.tokenizer(text, return_tensors="pt")["input_ids"][:, :32]


def pretrained(folder):
    """Each title, with a function and its inputs."""
    for title, name in (("ResNet-50", "resnet50.a1_in1k"), ("MobileNetV2", "mobilenetv2_100.ra_in1k")):
        yield title, timm.create_model(name, pretrained=True).eval(), photographs()
    for title, kind, name in (
        ("ViT-B/16", transformers.AutoModelForImageClassification, "google/vit-base-patch16-224"),
        ("MiniLM", transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
        ("BERT-base", transformers.AutoModel, "google-bert/bert-base-uncased"),
        ("GPT-2", transformers.AutoModelForCausalLM, "openai-community/gpt2"),
        ("SmolLM2-135M", transformers.AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M-Instruct"),
        ("Whisper-tiny", transformers.AutoModelForSpeechSeq2Seq, "openai/whisper-tiny"),
    ):
        model = kind.from_pretrained(name, dtype=torch.float32)
        model.config.use_cache = False
        if model.config.is_encoder_decoder:
            yield (
                title,
                lambda x, y, model=model: model(x, decoder_input_ids=y)[0],
                list(speech(name, folder)),
            )
        else:
            yield title, lambda x, model=model: model(x)[0], photographs() if "vit" in name else texts(name)


@torch.no_grad()
def beside_tf32(title, model, inputs):
    fast = strop.compile(model, inputs[0], precision="int16", threads=THREADS)
    expected = [model(*each).numpy() for each in inputs]
    with InTf32():
        rounded = [model(*each) for each in inputs]
    worst = [
        max(relative_error([got.numpy()], [exact]) for got, exact in zip(results, expected, strict=True))
        for results in ([fast(*each) for each in inputs], rounded)
    ]
    return [title, f"{fast.explain().as_dict()['precisions']['int16']:.0%}", *(f"{x:.5f}" for x in worst)]


def by_tolerance(subject):
    """For each, the speed-up over float32 and the worst error of a test input."""
    feeds = max(subject.test, key=lambda each: next(iter(each.values())).size)
    models = {0: strop.compile(subject.path, feeds, threads=THREADS)}
    for tolerance in TOLERANCES:
        options = {"precision": "auto", "tolerance": tolerance, "calibration": subject.calibration}
        models[tolerance] = strop.compile(subject.path, feeds, threads=THREADS, **options)
    turns = in_turns(models, feeds)
    results = {key: [first_output(model, each) for each in subject.test] for key, model in models.items()}
    return [
        (
            median_ratio(turns[0], turns[key]),
            max(relative_error([a], [b]) for a, b in zip(results[key], results[0], strict=True)),
        )
        for key in TOLERANCES
    ]


def draw(curves):
    from matplotlib import pyplot

    figure, panel = pyplot.subplots(figsize=(7, 3.4), layout="constrained")
    for title, points in curves.items():
        panel.semilogx(*np.transpose(points)[::-1], marker="o", label=title)
    for tolerance in TOLERANCES:
        panel.axvline(tolerance, color="#8b95a2", linewidth=0.6)
    panel.set(
        xlabel="worst error on unseen inputs; the lines are the tolerances",
        ylabel="speed, relative to float32",
    )
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(frameon=False)
    save_plot(figure, "tolerances.svg")


if __name__ == "__main__":
    keep_freed_memory()
    torch.set_num_threads(THREADS)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        lines = [beside_tf32(*each) for each in pretrained(folder)]
        publish_with_machine("int16", table(["Model", "In int16", "int16's error", "TF32's"], lines), PAGE)
        curves = {
            "ResNet-50": by_tolerance(zoo.classifier("resnet50.a1_in1k", folder)),
            "MobileNetV2": by_tolerance(zoo.classifier("mobilenetv2_100.ra_in1k", folder)),
            "MiniLM": by_tolerance(zoo.minilm()),
        }
    lines = [
        [title, *(f"{speed:.2f}× ({error:.4f})" for speed, error in points)]
        for title, points in curves.items()
    ]
    publish_with_machine("tolerances", table(["Model", *(f"Tolerance {x}" for x in TOLERANCES)], lines), PAGE)
    draw(curves)

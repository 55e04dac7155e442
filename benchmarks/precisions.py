"""Lower precisions: quantized files beside the peers, and the speed and accuracy of strop's own rounding."""

import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnx_zoo
import onnxruntime
import openvino
import precision_zoo as zoo
import strop
from figures import THREADS, engines_of, publish_with_machine, strop_bench, table
from scipy.special import log_softmax
from strop._cli.bench.turns import keep_freed_memory, median_ratio, take_turns, time_calls

PAGE = "docs/precision.md"
ROUNDS = 15
SECONDS_TO_SETTLE = 0.1
RUNTIME = "ONNX Runtime's quantizer"


def first_output(model, feeds):
    result = model(**feeds)
    return np.array(result if isinstance(result, np.ndarray) else result[0], np.float64)


def relative_error(got, expected):
    got, expected = (np.concatenate([x.ravel() for x in each]) for each in (got, expected))
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def in_turns(models, feeds):
    """The milliseconds of each in each round."""
    return take_turns(
        lambda name: 1e3 * time_calls(lambda: models[name](**feeds)), models, ROUNDS, pause=SECONDS_TO_SETTLE
    )


def in_openvino(path, feeds):
    core = openvino.Core()
    network = core.read_model(path)
    network.reshape({name: list(x.shape) for name, x in feeds.items()})
    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": THREADS,
    }
    request = core.compile_model(network, "CPU", properties).create_infer_request()
    return lambda **given: request.infer(given, share_inputs=True, share_outputs=True)


def beside_peers(title, subject, path, feeds):
    """Each time has beside it how far that engine's result is from the float32 model's."""
    engines = {
        "strop": strop.compile(
            path, feeds, shapes={name: x.shape for name, x in feeds.items()}, threads=THREADS
        ),
        "exact": zoo.in_onnx_runtime(path, THREADS),
        "default": zoo.in_onnx_runtime(path, THREADS, is_exact=False),
        "openvino": in_openvino(path, feeds),
    }
    expected = first_output(zoo.in_onnx_runtime(subject.path, THREADS), feeds)
    turns = in_turns(engines, feeds)
    errors = {name: relative_error([first_output(each, feeds)], [expected]) for name, each in engines.items()}
    cells = [f"{statistics.median(turns[name]):.2f} ({errors[name]:.2f})" for name in engines]
    speeds = {name: median_ratio(turns[name], turns["strop"]) for name in list(engines)[1:]}
    return [title, *cells, f"{min(speeds.values()):.2f}×", f"{speeds['exact']:.2f}×"]


def top_classes(got, expected, _):
    return f"{np.mean([a.argmax() == b.argmax() for a, b in zip(got, expected, strict=True)]):.1%}"


def cosine(got, expected, _):
    a, b = (np.stack([x[0].mean(0) for x in each]) for each in (got, expected))
    return f"{np.mean((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)):.4f}"


def perplexity(got, _, inputs):
    losses = [
        -np.take_along_axis(log_softmax(logits[0, :-1], -1), feeds["ids"][0, 1:, None], 1).mean()
        for logits, feeds in zip(got, inputs, strict=True)
    ]
    return f"{np.exp(np.mean(losses)):.2f}"


def own_rows(title, subject, quantized, settings, measure, feeds):
    """`settings` has strop's options by label. Every row runs under strop, which is exact."""
    models, seconds = {}, {}
    for label, own in ({"fp32": {}} | settings | {RUNTIME: {}}).items():
        path = quantized if label == RUNTIME else subject.path
        start = time.perf_counter()
        models[label] = strop.compile(path, feeds, threads=THREADS, **own)
        seconds[label] = time.perf_counter() - start
    turns = in_turns(models, feeds)
    expected = [first_output(models["fp32"], each) for each in subject.test]
    for label, model in models.items():
        got = [first_output(model, each) for each in subject.test]
        share = model.explain().as_dict()["precisions"].get("int8", 0)
        yield [
            title * (label == "fp32"),
            label,
            f"{share:.0%}" * (share > 0),
            f"{statistics.median(turns[label]):.2f}",
            f"{median_ratio(turns['fp32'], turns[label]):.2f}×",
            f"{relative_error(got, expected):.3f}",
            measure(got, expected, subject.test),
            f"{seconds[label]:.1f}",
        ]


def calibrated(subject):
    own = {"precision": "int8", "calibration": subject.calibration}
    return {"int8, calibrated": own, "int8, calibrated with no tolerance": own | {"tolerance": np.inf}}


def named(*precisions):
    return {name: {"precision": name} for name in precisions}


def half_table():
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        return "Not measured, since this processor cannot multiply bfloat16."
    rows = []
    peers = ("eager", "inductor", "openvino")
    report = strop_bench(
        "bf16",
        "resnet50",
        "bert",
        "--precision",
        "bf16",
        "--against",
        ",".join(peers),
        "--threads",
        THREADS,
        "--benchmark-repeat",
        10,
    )
    for model in report["models"]:
        engines = engines_of(model)
        times = [
            engines[name]["failure"] or f"{engines[name]['median_ms']:.1f}" for name in ("strop", *peers)
        ]
        rows.append([model["model"], *times, f"{engines['strop']['speedup']:.2f}×"])
    return table(["Model", "strop, ms", "Eager", "Inductor", "OpenVINO", "Over the fastest"], rows)


def main(folder):
    peers, own = [], []
    for title, name in (("ResNet-50", "resnet50.a1_in1k"), ("MobileNetV2", "mobilenetv2_100.ra_in1k")):
        subject = zoo.classifier(name, folder)
        path = zoo.quantized_by_onnx_runtime(subject, folder / f"{title}.int8.onnx", is_static=True)
        peers.append(beside_peers(title, subject, path, subject.test[0]))
        own += own_rows(
            title, subject, path, named("bf16") | calibrated(subject), top_classes, subject.test[0]
        )
    subject = zoo.minilm()
    feeds = max(subject.test, key=lambda each: each["input_ids"].size)
    path = zoo.quantized_by_onnx_runtime(subject, folder / "minilm.int8.onnx", is_static=False)
    peers.append(beside_peers("MiniLM", subject, path, feeds))
    own += own_rows("MiniLM", subject, path, named("bf16", "int8") | calibrated(subject), cosine, feeds)
    subject = zoo.gpt2(folder)
    path = zoo.quantized_by_onnx_runtime(subject, folder / "gpt2.int8.onnx", is_static=False)
    settings = named("bf16", "fp16", "int8", "int8-weights", "int4-weights")
    own += own_rows("GPT-2", subject, path, settings, perplexity, onnx_zoo.GPT2.inputs(1, 1, 128))

    header = [
        "Model",
        "strop",
        "ONNX Runtime, exact",
        "ONNX Runtime",
        "OpenVINO",
        "Over the fastest",
        "Over the exact one",
    ]
    versions = f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {openvino.__version__.partition('-')[0]}."
    publish_with_machine("quantized", f"{table(header, peers)}\n\n{versions}", PAGE)
    quality = "Top class, cosine or perplexity"
    header = ["Model", "Precision", "In int8", "ms", "Speed", "Error", quality, "Compiling, s"]
    note = "Compiling includes calibration, and the rows share one code cache."
    publish_with_machine("accuracy", f"{table(header, own)}\n\n{note}", PAGE)


if __name__ == "__main__":
    keep_freed_memory()
    warnings.simplefilter(
        "ignore", strop.StropWarning
    )  # that a half type brings no speed, as the table shows
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
    publish_with_machine("bf16", half_table(), PAGE)

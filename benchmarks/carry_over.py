"""The architectures of `others.py` against the peers, untuned."""

import statistics

from figures import ROOT, THREADS, engines_of, publish_with_machine, strop_bench, table
from suite import PEERS, ratio_text

TITLES = {
    "densenet121": "DenseNet-121",
    "inception_v3": "Inception-v3",
    "regnet_y_800mf": "RegNetY-800MF",
    "resnext50": "ResNeXt-50",
    "shufflenet_v2": "ShuffleNetV2",
    "mobilenet_v3": "MobileNetV3",
    "swin_t": "Swin-T",
    "distilbert": "DistilBERT",
    "t5": "T5-small",
    "wav2vec2": "wav2vec 2.0",
}
AGAINST = ("onnxruntime", "openvino", "ncnn")


def line(title, model):
    rows = engines_of(model)
    times = [
        "-" if rows[name]["failure"] else f"{rows[name]['median_ms']:.1f}" for name in ("strop", *AGAINST)
    ]
    shape = " × ".join(map(str, next(iter(model["inputs"].values()))))
    return [title, shape, ratio_text(rows["strop"]), *times]


if __name__ == "__main__":
    names = [f"{ROOT}/benchmarks/others.py:{name}" for name in TITLES]
    flags = "--against", ",".join(AGAINST), "--threads", THREADS, "--benchmark-repeat", 12
    models = strop_bench("others", *names, *flags)["models"]
    mean = statistics.geometric_mean(engines_of(model)["strop"]["speedup"] for model in models)
    lines = [
        *map(line, TITLES.values(), models),
        ["Geometric mean", "", f"**{mean:.2f}×**", *[""] * (1 + len(AGAINST))],
    ]
    publish_with_machine(
        "others", table(["Model", "Input", "Speed-up", "strop", *map(PEERS.get, AGAINST)], lines)
    )

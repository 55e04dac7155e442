"""The suite against its peers, after a minute's tuning from an empty database; and the README's chart."""

import json
import statistics
import subprocess
import tempfile
import textwrap

from figures import THREADS, engines_of, publish, publish_with_machine, save_plot, strop_bench, table
from strop._cli.bench.report import one_line

TITLES = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "vgg16": "VGG-16",
    "mobilenet_v2": "MobileNetV2",
    "efficientnet_b0": "EfficientNet-B0",
    "convnext_tiny": "ConvNeXt-T",
    "bert": "BERT-base",
    "vit": "ViT-B/16",
    "gpt2": "GPT-2",
    "lstm": "LSTM",
}
PEERS = {
    "eager": "Eager",
    "torchscript": "TorchScript",
    "inductor": "Inductor",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "ncnn": "ncnn",
}
ENGINES = {"strop": "strop", "torch.compile": "`torch.compile` with strop", **PEERS}
CHARTED = {
    "inductor": "#c3c9d0",
    "onnxruntime": "#8b95a2",
    "openvino": "#48525e",
    "ncnn": "#6fa3cf",
    "strop": "#e0611a",
}


def ratio_text(row):
    return f"**{row['speedup']:.2f}×** ({row['speedup_low']:.2f} to {row['speedup_high']:.2f})"


def mean_speedup(suite, engine):
    return statistics.geometric_mean(rows[engine]["speedup"] for rows in suite.values())


def floors_of(name, folder):
    """In milliseconds: the model's own arithmetic at the peak, and the rooflines of strop's kernels."""
    flags = "--profile", "--json", "--threads", str(THREADS), "--database", folder
    profile = json.loads(subprocess.check_output(["strop", "explain", name, *flags]))
    flops = sum(kernel["flops"] for kernel in profile["kernels"])
    return flops / profile["peaks"]["gflops"] / 1e6, profile["floor_milliseconds"]


def times(suite, floors):
    def cells(rows):
        return ["-" if rows[name]["failure"] else f"{rows[name]['median_ms']:.1f}" for name in ENGINES]

    lines = [
        [title, ratio_text(rows["strop"]), *(f"{floor:.1f}" for floor in floors[title]), *cells(rows)]
        for title, rows in suite.items()
    ]
    means = [f"{mean_speedup(suite, engine):.2f}×" for engine in ("strop", "torch.compile")]
    lines.append(["Geometric mean", f"**{means[0]}**", "", "", "", means[1], *[""] * len(PEERS)])
    every = [(title, row) for title, rows in suite.items() for row in rows.values()]
    versions = {row["engine"]: row["version"].partition("+")[0] for _, row in every if row["version"]}
    named = {"eager": "PyTorch"} | {name: PEERS[name] for name in ("onnxruntime", "openvino", "ncnn")}
    error = max(rows[name]["error"] for rows in suite.values() for name in ("strop", "torch.compile"))
    facts = (
        f"The peers are {', '.join(f'{title} {versions[name]}' for name, title in named.items())}. "
        f"strop's results are within {error:.0e} of eager's, relative in the L2 norm."
    )
    failures = [
        f"- {PEERS[r['engine']]}, {title}: {one_line(r['failure'])}" for title, r in every if r["failure"]
    ]
    parts = (
        table(["Model", "Speed-up", "Direct floor", "Roofline", *ENGINES.values()], lines),
        textwrap.fill(facts, 110),
        "\n".join(failures),
    )
    return "\n\n".join(filter(None, parts))


def costs(suite):
    def cell(row):
        return "-" if row["failure"] else f"{row['compile_seconds']:.1f}, {row['peak_megabytes']:.0f}"

    names = ("strop", "torch.compile", "inductor", "onnxruntime", "openvino")
    lines = [
        [title, *(cell(rows[name]) for name in names), f"{rows['strop']['compiled_share']:.1%}"]
        for title, rows in suite.items()
    ]
    return table(["Model", *(ENGINES[name] for name in names), "strop's time in generated code"], lines)


def draw_chart(suite, processor):
    from matplotlib import pyplot

    figure, panel = pyplot.subplots(figsize=(10, 3.4), layout="constrained")
    for place, (name, colour) in enumerate(CHARTED.items()):
        speeds = [rows[name]["speedup"] or 0 for rows in suite.values()]
        places = [number + 0.16 * (place - 2) for number in range(len(suite))]
        bars = panel.bar(places, speeds, 0.16, color=colour, label=ENGINES[name])
    panel.bar_label(bars, fmt="%.2f×", fontsize=9)
    panel.axhline(1, color="black", linewidth=0.6)
    panel.set_xticks(range(len(suite)), suite, fontsize=9)
    panel.set_ylabel("speed, relative to the fastest peer")
    panel.set_title(f"float32, batch 1, {THREADS} threads of {processor}; higher is faster", fontsize=10)
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(ncols=len(CHARTED), frameon=False, loc="upper right")
    panel.margins(x=0.01, y=0.1)
    save_plot(figure, "speed.svg")


def headline(suite, processor):
    speeds = {title: rows["strop"]["speedup"] for title, rows in suite.items()}
    least, most = min(speeds, key=speeds.get), max(speeds, key=speeds.get)
    return textwrap.fill(
        f"Against the fastest peer of each of {len(suite)} models, strop's speed is "
        f"**{mean_speedup(suite, 'strop'):.2f}×** in the geometric mean: from {speeds[least]:.2f}× on "
        f"{least} to {speeds[most]:.2f}× on {most}. That is in float32 at batch 1, within "
        f"{max(rows['strop']['error'] for rows in suite.values()):.0e} of eager's results, "
        f"on {THREADS} cores of {processor}.",
        110,
    )


def show(report, floors):
    suite = {TITLES[m["model"]]: engines_of(m) for m in report["models"]}
    publish_with_machine("models", times(suite, floors))
    publish_with_machine("costs", costs(suite))
    publish("headline", headline(suite, report["models"][0]["processor"]), "README.md")
    draw_chart(suite, report["models"][0]["processor"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        flags = "--against", ",".join(PEERS), "--threads", THREADS, "--tune", 60, "--work-dir", folder
        report = strop_bench("models", "--suite", *flags, "--benchmark-repeat", 20)
        show(report, {title: floors_of(name, folder + "/") for name, title in TITLES.items()})

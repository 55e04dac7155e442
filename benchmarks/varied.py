"""Forty varied architectures, untuned, against the faster of ONNX Runtime and OpenVINO on the same file.

With arguments, which name models, it writes no docs.
"""

import dataclasses
import statistics
import sys

import quick
from figures import ROOT, THREADS, engines_of, publish_with_machine, strop_bench, table

OWN = f"{ROOT}/benchmarks/varied_models.py:"
KINDS = {
    "Convolutional": (
        *("timm:ghostnet_100", "timm:repvgg_a0", "timm:hrnet_w18_small", "timm:dla34", "timm:resnest14d"),
        *("timm:convnextv2_atto", "timm:mixnet_s", "timm:nf_regnet_b0", "timm:legacy_xception"),
        *("timm:tf_efficientnetv2_b0", "timm:res2net50_26w_4s", "torchvision:squeezenet1_1"),
    ),
    "Vision transformers": (
        *("timm:mobilevit_s", "timm:levit_128", "timm:efficientformer_l1", "timm:poolformer_s12"),
        *("timm:edgenext_x_small", "timm:xcit_nano_12_p16_224", "timm:coat_lite_tiny", "timm:pvt_v2_b0"),
        *("timm:gmlp_ti16_224", "timm:fastvit_t8", "timm:efficientvit_b0", "timm:crossvit_tiny_240"),
        *("timm:maxvit_pico_rw_256", "timm:mixer_s32_224"),
    ),
    "Text": ("transformers:electra", "transformers:mobilebert", "transformers:squeezebert"),
    "Segmentation": (
        *("torchvision:deeplabv3_mobilenet_v3_large", "torchvision:lraspp_mobilenet_v3_large"),
        *("torchvision:deeplabv3_resnet50", f"{OWN}segformer", f"{OWN}unet"),
    ),
    "Audio": (f"{OWN}hifigan", f"{OWN}whisper_encoder"),
    "Video": ("torchvision:r3d_18", "torchvision:r2plus1d_18", "torchvision:s3d"),
    "Recommenders": (f"{OWN}recommender",),
}
METHOD = dataclasses.replace(quick.METHOD, rounds=6)


def title_of(name):
    return name.rpartition(":")[2]


def speedup(name):
    rows = quick.measure(name, METHOD)
    times = ", ".join(f"{key} {row['failure'] or round(row['median_ms'], 2)}" for key, row in rows.items())
    print(f"{rows['strop']['speedup'] or 0:5.2f}× {title_of(name)}: {times}", file=sys.stderr, flush=True)
    if rows["strop"]["failure"]:
        sys.exit(f"{name}: {rows['strop']['failure']}")
    return rows["strop"]["speedup"], title_of(name)


def line(kind, results):
    mean = statistics.geometric_mean(ratio for ratio, _ in results)
    return [
        kind,
        len(results),
        f"{mean:.2f}×",
        *(f"{x:.2f}×: {name}" for x, name in (min(results), max(results))),
    ]


def against_eager():
    flags = "--against", "eager", "--threads", THREADS
    [report] = strop_bench("recommender", f"{OWN}recommender", *flags)["models"]
    return f"From PyTorch, the recommender is {engines_of(report)['strop']['speedup']:.2f}× eager."


if __name__ == "__main__":
    if sys.argv[1:]:
        every = [name for names in KINDS.values() for name in names]
        sys.exit(print(sorted(speedup(name) for name in every if title_of(name) in sys.argv[1:])))
    results = {kind: list(map(speedup, names)) for kind, names in KINDS.items()}
    results["**All**"] = [result for own in results.values() for result in own]
    lines = [line(kind, own) for kind, own in results.items()]
    header = ["Kind", "Models", "Geometric mean", "The worst", "The best"]
    publish_with_machine("varied", f"{table(header, lines)}\n\n{against_eager()}")

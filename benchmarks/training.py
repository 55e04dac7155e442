"""A whole step of training, untuned, against eager and Inductor."""

from figures import THREADS, engines_of, publish_with_machine, strop_bench, table

ROUNDS = 6
MODELS = {
    "ResNet-18, batch 16": ("resnet18", 16),
    "BERT-base, 8×128 tokens": ("bert", 8),
    "LSTM, batch 16": ("lstm", 16),
}
PEERS = ("eager", "inductor")


def line(title, name, batch):
    flags = (
        "--train",
        "--batch-size",
        batch,
        "--against",
        ",".join(PEERS),
        "--threads",
        THREADS,
        "--benchmark-repeat",
        ROUNDS,
    )
    [report] = strop_bench(
        f"training_{name}", name, *flags, "--benchmark-warmup-rounds", 1, "--timeout", 1800
    )["models"]
    rows = engines_of(report)
    cells = {
        key: [f"{rows[engine][key]:.0f}" for engine in ("strop", *PEERS)]
        for key in ("median_ms", "peak_megabytes")
    }
    return [title, *cells["median_ms"], f"{rows['strop']['speedup']:.2f}×", *cells["peak_megabytes"]]


if __name__ == "__main__":
    header = [
        "Model",
        "strop, ms",
        "Eager",
        "Inductor",
        "Against the faster",
        "strop, peak MB",
        "Eager",
        "Inductor",
    ]
    publish_with_machine(
        "training", table(header, [line(title, *each) for title, each in MODELS.items()]), "docs/training.md"
    )

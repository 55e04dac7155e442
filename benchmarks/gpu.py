"""The suite at batch 1 on a CUDA device, untuned, against eager and Inductor."""

from figures import engines_of, publish, strop_bench, table
from suite import TITLES

ENGINES = ("strop", "eager", "inductor")

if __name__ == "__main__":
    models = strop_bench("gpu", *TITLES, "--device", "cuda", "--against", ",".join(ENGINES[1:]))["models"]
    lines = [
        [
            title,
            *(rows[name]["median_ms"] or "failed" for name in ENGINES),
            f"{rows['strop']['speedup']:.2f}×",
        ]
        for title, rows in zip(TITLES.values(), map(engines_of, models), strict=True)
    ]
    header = ["Model", "strop, ms", "Eager", "Inductor", "Against the faster"]
    publish("gpu", f"{table(header, lines)}\n\n<sub>{models[0]['processor']}</sub>", "docs/gpu.md")

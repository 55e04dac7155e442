"""Puts measured figures into the docs, between the comments `<!-- NAME -->` and `<!-- end -->`.

As a program, it does that with its standard input: `matmul_peak | python benchmarks/figures.py matmul`.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from strop import _core

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "build/bench"
THREADS = 2


def table(header, rows):
    def line(cells):
        return "| " + " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def publish(name, text, page="docs/performance.md"):
    print(f"{text}\n", flush=True)
    place = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    changed, count = place.subn(lambda match: f"{match[1]}{text}\n{match[2]}", (ROOT / page).read_text())
    if count != 1:
        sys.exit(f"{page} has {count} places for '{name}'")
    (ROOT / page).write_text(changed)


def publish_with_machine(name, text, page="docs/performance.md"):
    publish(name, f"{text}\n\n<sub>{THREADS} threads of {_core.processor_name()}</sub>", page)


def save_plot(figure, name):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "strop"})
    figure.savefig(ROOT / "docs" / name, metadata={"Date": None, "Creator": None})


def strop_bench(name, *arguments):
    """The JSON that it prints, which is also kept in RESULTS. It fails if strop does."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    with open(RESULTS / f"{name}.json", "w") as output:
        subprocess.run(["strop", "bench", *map(str, arguments), "--json"], stdout=output, check=True)
    text = (RESULTS / f"{name}.json").read_text()
    return list(map(json.loads, text.splitlines())) if arguments[0] == "kernels" else json.loads(text)


def engines_of(model):
    """The rows of one model in a report of `strop bench`, by name."""
    return {row["engine"]: row for row in model["engines"]}


if __name__ == "__main__":
    publish_with_machine(sys.argv[1], sys.stdin.read().strip() or sys.exit("there are no figures"))

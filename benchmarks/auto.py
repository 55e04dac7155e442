"""`precision="auto"` at its usual tolerance against the peers in float32; and the peers' bfloat16."""

import dataclasses
import statistics
import textwrap

import carry_over
import quick
from figures import ROOT, THREADS, publish, publish_with_machine, table
from strop import _core
from suite import PEERS, TITLES, ratio_text

PAGE = "docs/precision.md"
AGAINST = ("onnxruntime", "openvino", "ncnn")
METHOD = dataclasses.replace(quick.METHOD, peers=AGAINST, rounds=10, metric="cosine", timeout=300)


def cell(row, with_error=False):
    if row["failure"]:
        return "-"
    return f"{row['median_ms']:.1f}" + (f" ({row['error']:.4f})" if with_error else "")


def measure(name):
    rows = quick.measure(name, METHOD, precision="auto")
    if rows["strop"]["failure"]:
        raise SystemExit(f"{name}: {rows['strop']['failure']}")
    return rows


def in_bfloat16(name):
    rows = quick.measure(name, dataclasses.replace(METHOD, peers=["openvino"], rounds=6), precision="bf16")
    return [cell(rows[each], with_error=True) for each in ("openvino", "strop")]


def mean_of(suite):
    return statistics.geometric_mean(rows["strop"]["speedup"] for rows in suite.values())


def lines_of(suite, halves):
    lines = []
    for title, rows in suite.items():
        own = ratio_text(rows["strop"]), cell(rows["strop"], with_error=True)
        lines.append([title, *own, *(cell(rows[x]) for x in AGAINST), *halves.get(title, ["", ""])])
    return [*lines, ["Geometric mean", f"**{mean_of(suite):.2f}×**", *[""] * (len(lines[0]) - 2)]]


def headline(suite):
    speeds = {title: rows["strop"]["speedup"] for title, rows in suite.items()}
    least, most = min(speeds, key=speeds.get), max(speeds, key=speeds.get)
    error = max(rows["strop"]["error"] for rows in suite.values())
    return textwrap.fill(
        f'With [`precision="auto"`](docs/precision.md), untuned and within {error:.4f} of float32, it is '
        f"**{mean_of(suite):.2f}×**: from {speeds[least]:.2f}× on {least} to {speeds[most]:.2f}× on {most}. "
        f"That is on {THREADS} cores of {_core.processor_name()}.",
        110,
    )


if __name__ == "__main__":
    suite = {title: measure(name) for name, title in TITLES.items()}
    halves = {title: in_bfloat16(name) for name, title in TITLES.items()}
    others = {
        title: measure(f"{ROOT}/benchmarks/others.py:{name}") for name, title in carry_over.TITLES.items()
    }
    header = ["Model", "Speed-up", "strop, auto", *map(PEERS.get, AGAINST), "OpenVINO, bf16", "strop, bf16"]
    publish_with_machine("auto", table(header, lines_of(suite, halves) + lines_of(others, {})), PAGE)
    publish("headline of auto", headline(suite), "README.md")

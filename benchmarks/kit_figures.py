"""Puts the kit's figures into the docs. The argument is its folder of results."""

import json
import statistics
import sys
from pathlib import Path

from figures import engines_of, publish, table
from suite import TITLES

PEERS = ("eager", "inductor")
USUAL = "float32"


def reports_in(path):
    """None for a part that has not run. Where runs have been appended, the last counts."""
    if not path.exists():
        return None
    reports = [json.loads(line) for line in path.read_text().splitlines()]
    if all(report["setting"] != USUAL for report in reports):
        sys.exit(f"{path} has no run with the kit's default settings, which the table starts from")
    return reports


def over_the_faster_peer(rows, engine="strop"):
    times = [rows[name]["median_ms"] for name in PEERS]
    return min(times) / rows[engine]["median_ms"] if all(times) and rows[engine]["median_ms"] else None


def ratio(value):
    return f"{value:.2f}×" if value else ""


def speed_table(reports):
    """Times for the usual setting, and a column of speed-ups for each of the others."""
    runs = {}
    for report in reports:
        runs.setdefault(report["setting"], {})[report["model"]] = engines_of(report)
    usual = runs.pop(USUAL)
    columns = [
        {name: over_the_faster_peer(rows, engine) for name, rows in run.items()}
        for run, engine in [
            (usual, "strop"),
            (usual, "torch.compile"),
            *((run, "strop") for run in runs.values()),
        ]
    ]
    lines = [
        [
            TITLES.get(name, name),
            *(rows[engine]["median_ms"] or "failed" for engine in ("strop", *PEERS)),
            *(ratio(column.get(name)) for column in columns),
        ]
        for name, rows in usual.items()
    ]
    found = [list(filter(None, column.values())) for column in columns]
    means = [statistics.geometric_mean(ratios) if ratios else None for ratios in found]
    lines.append(["Geometric mean", "", "", "", *(f"**{ratio(mean)}**" for mean in means)])
    header = ["Model", "strop, ms", "Eager", "Inductor", "Speed-up", "Through `torch.compile`", *runs]
    return f"{table(header, lines)}\n\n<sub>{reports[0]['machine']}</sub>"


def scaling_table(reports):
    reports = [report for report in reports if report["setting"] == USUAL]
    times = {
        (r["model"], r["threads"], row["engine"]): row["median_ms"] for r in reports for row in r["engines"]
    }
    models, counts = (list(dict.fromkeys(r[key] for r in reports)) for key in ("model", "threads"))

    def cell(model, count, engine):
        own, alone = (times.get((model, threads, engine)) for threads in (count, 1))
        return f"{own:.1f} ms ({alone / count / own:.0%})" if own and alone else "failed"

    columns = [(model, engine) for model in models for engine in ("strop", "eager")]
    lines = [[count, *(cell(model, count, engine) for model, engine in columns)] for count in counts]
    header = ["Threads", *(f"{TITLES.get(model, model)}, {engine}" for model, engine in columns)]
    return f"{table(header, lines)}\n\n<sub>{reports[0]['machine']}</sub>"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if speed := reports_in(folder / "speed.jsonl"):
        publish("gpu", speed_table(speed), "docs/gpu.md")
    if scaling := reports_in(folder / "scaling.jsonl"):
        publish("scaling", scaling_table(scaling))

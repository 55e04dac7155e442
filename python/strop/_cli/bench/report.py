"""A model's results as a table, and as rows of CSV."""

import dataclasses
import datetime
import statistics
from collections.abc import Sequence
from typing import Any

from strop._cli.bench.check import histogram_text
from strop._cli.bench.compare import Row
from strop._report import counted, printable, table

Report = dict[str, Any]

_SHARED_COLUMNS = ("model", "inputs", "processor", "threads", "concurrency", "reference", "fastest_peer")
_ROW_COLUMNS = [f.name for f in dataclasses.fields(Row) if f.name not in ("histogram", "rounds_ms")]
CSV_COLUMNS = ("timestamp", *_SHARED_COLUMNS, *_ROW_COLUMNS)
_LONGEST_REASON = 300


def _inputs_text(report: Report) -> str:
    return ", ".join(f"{name} {shape}" for name, shape in report["inputs"].items())


def csv_rows(report: Report) -> list[dict[str, Any]]:
    shared = {name: report.get(name) for name in _SHARED_COLUMNS} | {"inputs": _inputs_text(report)}
    shared["timestamp"] = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    return [shared | row for row in report["engines"] or [{"failure": report["failure"]}]]


def one_line(reason: str) -> str:
    return printable(" ".join(reason.split())[:_LONGEST_REASON], _LONGEST_REASON)


def _speedup_text(row: dict[str, Any]) -> str:
    if row["speedup"] is None:
        return "-"
    interval = f" ({row['speedup_low']:.2f} to {row['speedup_high']:.2f})" if row["speedup_low"] else ""
    return f"{row['speedup']:.2f}x{interval}"


def _remarks(row: dict[str, Any]) -> list[str]:
    parts = [one_line(row[key]) for key in ("failure", "note") if row[key]]
    if row["kernels"] is not None:
        parts.append(f"{row['tuned_kernels']} of {row['kernels']} kernels are tuned")
    if row["fallbacks"]:
        parts.append(f"left to PyTorch: {row['fallbacks']}")
    lines = [f"{row['engine']}: {'; '.join(parts)}"] if parts else []
    return [*lines, histogram_text(row["histogram"])] if row["histogram"] else lines


def describe(report: Report) -> str:
    name = printable(report["model"], _LONGEST_REASON)
    if report["failure"]:
        return f"{name}: {one_line(report['failure'])}"
    columns = {"min ms": ("min_ms", ".3f")}
    columns |= {kind: (f"{kind}_ms", ".3f") for kind in ("median", "mean", "max", "deviation")}
    if report["concurrency"] > 1:
        columns |= {"p99": ("p99_ms", ".3f"), "requests/s": ("iter_per_sec", ".1f")}
    columns |= {
        "compile s": ("compile_seconds", ".1f"),
        "peak MB": ("peak_megabytes", ".0f"),
        "compiled": ("compiled_share", ".0%"),
        "error": ("error", ".0e"),
    }
    rows = [
        [row["engine"], _speedup_text(row)]
        + ["-" if row[key] is None else format(row[key], form) for key, form in columns.values()]
        for row in report["engines"]
    ]
    header = ["", f"speed against {report['fastest_peer']}" if report["fastest_peer"] else "speed", *columns]
    callers = f"{report['concurrency']} callers, " * (report["concurrency"] > 1)
    machine = f"{counted(report['threads'], 'thread')} of {report['processor']}"
    checked = "No reference ran, so no result is checked and none has a speed-up."
    if report["reference"]:
        checked = f"Results are checked against {report['reference']}'s."
    lines = [
        f"{name}: {one_line(_inputs_text(report))}; {callers}{machine}",
        table([header, *rows], right_aligned=range(2, len(header))),
        checked,
    ]
    return "\n".join([*lines, *(line for row in report["engines"] for line in _remarks(row))])


def geometric_mean(reports: Sequence[Report]) -> float | None:
    """Of strop's speed-ups. There is none unless every model has one."""
    found = [row["speedup"] for r in reports for row in r["engines"] if row["engine"] == "strop"]
    return statistics.geometric_mean(found) if len(found) == len(reports) and all(found) else None


def overview(reports: Sequence[Report]) -> str:
    rows = [("model", "strop, ms", "fastest peer", "speed against it")]
    for report in reports:
        own = report["engines"][0] if report["engines"] else dataclasses.asdict(Row("strop"))
        time = "failed" if own["median_ms"] is None else f"{own['median_ms']:.3f}"
        rows.append((printable(report["model"]), time, report["fastest_peer"] or "-", _speedup_text(own)))
    if mean := geometric_mean(reports):
        rows.append(("geometric mean", "", "", f"{mean:.2f}x"))
    return table(rows, right_aligned=(1,))

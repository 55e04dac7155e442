"""What `explain()` returns, and tables of text."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

from strop import _core, _precision
from strop._escaping import for_terminal

Outline = Sequence[tuple[int, str, str, bool]]
"""A flow's lines: the depth, the operator, what it does, and whether that is decided at run time."""


class Inspectable(Protocol):
    @property
    def core(self) -> _core.CompiledFlow: ...

    def record(self, inputs: Sequence[Any], as_torch: bool) -> _core.Recording: ...

    def layer_of(self, operator: str) -> str: ...


def table(rows: Sequence[Sequence[str]], right_aligned: Sequence[int] = ()) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def cell(column: int, text: str) -> str:
        return text.rjust(widths[column]) if column in right_aligned else text.ljust(widths[column])

    return "\n".join("  ".join(cell(*item) for item in enumerate(row)).rstrip() for row in rows)


def counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count != 1)}"


def printable(name: str, most: int = 44) -> str:
    """A model's name for a node, on one line and with no terminal escapes."""
    text = "".join(letter if letter.isprintable() else "?" for letter in name)
    return text if len(text) <= most else "..." + text[3 - most :]


@dataclasses.dataclass(frozen=True)
class Kernel:
    """Operators that were fused, and how they are computed."""

    operators: str
    kind: str
    result: str
    schedule: str
    tuned: bool
    flops: float
    precision: str
    """Of its products, if that is lower than float32."""


def kernels_of(program: Inspectable) -> list[Kernel]:
    return [
        Kernel(
            g.origin,
            g.kind,
            g.result,
            g.schedule,
            g.tuned,
            g.operations,
            ", ".join(filter(None, g.multiply_adds)),
        )
        for g in program.core.groups()
        if not g.prepares
    ]


class Explanation(str):
    """Text for people, with the same facts in `as_dict()`."""

    _facts: dict[str, Any]

    @staticmethod
    def of(text: str, facts: dict[str, Any]) -> "Explanation":
        explanation = Explanation(for_terminal(text))
        explanation._facts = facts
        return explanation

    def as_dict(self) -> dict[str, Any]:
        return self._facts

    def __repr__(self) -> str:
        return str(self)


_FORMS = {
    "float32": "left in float32",
    "fixed range": "in int8 with a fixed range",
    "dynamic range": "in int8 with a dynamic range",
}


def _precision_lines(shares: dict[str, float], calibration: dict[str, Any] | None) -> list[str]:
    parts = [f"{share:.1%} {'with' if 'weights' in name else 'in'} {name}" for name, share in shares.items()]
    lines = [f"Multiply-adds: {', '.join(parts) or 'all in float32'}."] if parts or calibration else []
    if calibration:
        layers = sorted(calibration["layers"], key=lambda layer: -layer["sensitivity"])
        forms = collections.Counter(_FORMS.get(layer["form"], f"in {layer['form']}") for layer in layers)
        unseen = f", also on {counted(calibration['held_out'], 'unseen call')}" * (
            calibration["held_out"] > 0
        )
        lines.append(
            f"Calibrated to an error of {calibration['error']:.3g}{unseen}, within the tolerance of "
            f"{calibration['tolerance']:g}. Layers: "
            f"{', '.join(f'{count} {form}' for form, count in forms.most_common()) or 'none'}."
        )
        rows = [(printable(each["layer"]), each["form"], f"{each['sensitivity']:.2g}") for each in layers]
        lines += [table([("layer", "form", "error if it alone is lowered"), *rows])] * bool(rows)
    return lines


def explain(
    programs: Sequence[Inspectable],
    fallbacks: Sequence[str],
    regions: Sequence[Sequence[str]] = (),
    outline: Outline = (),
    calibration: _core.Calibration | None = None,
) -> Explanation:
    """`regions` has the PyTorch operators of each program."""
    kernels = [kernel for program in programs for kernel in kernels_of(program)]
    cores = [program.core for program in programs]
    facts: dict[str, Any] = {
        "target": cores[0].isa if cores else None,
        "threads": cores[0].threads if cores else None,
        "weight_bytes": sum(core.weight_bytes for core in cores),
        "kernels": [dataclasses.asdict(kernel) for kernel in kernels],
        "precisions": _precision.shares_of([group for core in cores for group in core.groups()]),
        "calibration": calibration and _precision.facts_of(calibration),
        "regions": [list(operators) for operators in regions],
        "fallbacks": list(fallbacks),
        "dynamic": [
            {"operator": name, "reason": what} for _, name, what, is_dynamic in outline if is_dynamic
        ],
    }
    lines = []
    if cores:
        workers = "compute units" if _core.is_gpu_name(cores[0].isa) else "threads"
        lines.append(
            f"{len(kernels)} kernels ({sum(kernel.tuned for kernel in kernels)} tuned) for {cores[0].isa} on "
            f"{cores[0].threads} {workers}, {sum(kernel.flops for kernel in kernels) / 1e9:.3g} GFLOP, "
            f"{facts['weight_bytes'] / 1e6:.1f} MB of prepared weights"
        )
        rows = [
            (
                printable(k.operators),
                k.kind + f" ({k.precision})" * bool(k.precision),
                printable(k.result),
                k.schedule + " (tuned)" * k.tuned,
            )
            for k in kernels
        ]
        lines.append(table([("operators", "kind", "result", "schedule"), *rows]))
    lines += _precision_lines(facts["precisions"], facts["calibration"])
    for number, operators in enumerate(regions):
        counts = collections.Counter(operators).items()
        lines.append(
            f"strop region {number}: "
            + ", ".join(name + f" ({count})" * (count > 1) for name, count in counts)
        )
    if facts["dynamic"]:
        lines.append("Dynamic: what is marked * is decided at run time, between runs of kernels.")
        lines.extend(
            "  " * depth + (f"* {printable(name)}: {printable(what, 200)}" if is_dynamic else f"  {what}")
            for depth, name, what, is_dynamic in outline
        )
    elif outline:
        lines.append("Static: every kernel runs from one fixed plan.")
    lines.append(f"Left to PyTorch ({len(fallbacks)}):" if fallbacks else "No fallbacks.")
    lines.extend(f"  {reason}" for reason in fallbacks)
    return Explanation.of("\n".join(lines), facts)

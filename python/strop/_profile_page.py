"""A profile as one HTML page. It has no script, and loads nothing."""

import html
import math
from collections.abc import Iterator, Sequence

from strop._peaks import Peaks
from strop._timed_kernel import COLUMNS, NUMERIC_COLUMNS, TimedKernel, cells_of

_WIDTH, _HEIGHT = 900, 440
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 20, 24, 48
_COLOURS = ("#1f77b4", "#e07b00", "#2a9d55", "#a347ba", "#d03c3c", "#777")
_STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; margin: 2em; color: #1c1c1c; background: white }
h1, summary, td:first-child { overflow-wrap: anywhere }
p { max-width: 64em }
svg { max-width: 900px; width: 100%; font-size: 12px }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 3px 9px; text-align: left; border-bottom: 1px solid #e4e4e4; white-space: nowrap }
td:first-child { white-space: normal; min-width: 18em }
th { position: sticky; top: 0; background: #f3f3f3 }
tr { scroll-margin-top: 3em }
:target { background: #fff3c4 }
.number { text-align: right }
pre { background: #f7f7f7; padding: 1em; overflow: auto; max-height: 40em; font-size: 12px }
summary { cursor: pointer }
details { margin-left: 1em }
"""


def _text(text: str) -> str:
    return html.escape(
        "".join(letter if letter.isprintable() or letter in "\n\t" else "?" for letter in text)
    )


class _Axis:
    """Logarithmic, from a power of ten to just beyond the largest value."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        self.low, self.high = 10.0 ** math.floor(math.log10(min(values))), 1.5 * max(values)
        self._start, self._end = start, end

    def __call__(self, value: float) -> float:
        share = math.log(value / self.low) / math.log(self.high / self.low)
        return round(self._start + share * (self._end - self._start), 1)

    def ticks(self) -> list[float]:
        return [self.low * 10**power for power in range(int(math.log10(self.high / self.low)) + 1)]


def _frame(x: _Axis, y: _Axis) -> Iterator[str]:
    floor, middle = _HEIGHT - _BOTTOM, (_HEIGHT - _BOTTOM + _TOP) / 2
    for tick in x.ticks():
        yield f'<path d="M{x(tick)} {_TOP}V{floor}" stroke="#e4e4e4"/>'
        yield f'<text x="{x(tick)}" y="{floor + 16}" text-anchor="middle">{tick:g}</text>'
    for tick in y.ticks():
        yield f'<path d="M{_LEFT} {y(tick)}H{_WIDTH - _RIGHT}" stroke="#e4e4e4"/>'
        yield f'<text x="{_LEFT - 6}" y="{y(tick) + 4}" text-anchor="end">{tick:g}</text>'
    yield f'<text x="{_WIDTH / 2}" y="{_HEIGHT - 8}" text-anchor="middle">operations for each byte</text>'
    yield f'<text transform="translate(14 {middle}) rotate(-90)" text-anchor="middle">GFLOP/s executed</text>'


def _roofs(x: _Axis, y: _Axis, peaks: Peaks) -> Iterator[str]:
    top = peaks.flops / 1e9 or y.high
    for level in peaks.levels:
        rate = level.bandwidth / 1e9
        start, ridge = max(x.low, y.low / rate), min(top / rate, x.high)
        ends = x(start), y(start * rate), x(ridge), y(ridge * rate)
        angle = math.degrees(math.atan2(ends[3] - ends[1], ends[2] - ends[0]))
        side = -4 if level is peaks.levels[0] else 14  # the caches' lines may lie close together
        yield '<path d="M{} {}L{} {}" stroke="#444"/>'.format(*ends)
        yield (
            f'<text transform="translate({ends[0]} {ends[1]}) rotate({angle:.1f})" x="10" y="{side}">'
            f"{level.name}, {rate:.0f} GB/s</text>"
        )
    if peaks.flops:
        ridge = peaks.flops / max(level.bandwidth for level in peaks.levels)
        yield f'<path d="M{x(ridge)} {y(top)}H{_WIDTH - _RIGHT}" stroke="#444"/>'
        yield f'<text x="{_WIDTH - _RIGHT}" y="{y(top) - 16}" text-anchor="end">{top:.0f} GFLOP/s</text>'


def _plot(kernels: Sequence[TimedKernel], peaks: Peaks) -> Iterator[str]:
    points = {
        number: (k.executed_flops / k.bytes, k.executed_flops / k.milliseconds / 1e6)
        for number, k in enumerate(kernels)
        if k.executed_flops and k.bytes and k.milliseconds
    }
    ridges = [peaks.flops / level.bandwidth or 1 for level in peaks.levels]
    x = _Axis([0.1, *ridges, *(across for across, _ in points.values())], _LEFT, _WIDTH - _RIGHT)
    y = _Axis([1, peaks.flops / 1e9 or 100, *(up for _, up in points.values())], _HEIGHT - _BOTTOM, _TOP)
    algorithms = sorted({kernels[number].algorithm for number in points})
    colours = {name: _COLOURS[min(i, len(_COLOURS) - 1)] for i, name in enumerate(algorithms)}
    longest = max((kernel.milliseconds for kernel in kernels), default=0)
    yield f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="The roofline plot">'
    yield from _frame(x, y)
    yield from _roofs(x, y, peaks)
    for number in sorted(points, key=lambda number: -kernels[number].milliseconds):
        kernel, (across, up) = kernels[number], points[number]
        radius = 2.5 + 9 * math.sqrt(kernel.milliseconds / longest)
        yield (
            f'<a href="#kernel{number}"><circle cx="{x(across)}" cy="{y(up)}" fill-opacity="0.55" '
            f'r="{radius:.1f}" fill="{colours[kernel.algorithm]}">'
            f"<title>{_text(kernel.title)}: {kernel.milliseconds:.3f} ms</title></circle></a>"
        )
    for row, name in enumerate(reversed(algorithms)):
        place = f'x="{_WIDTH - _RIGHT - 130}" y="{_HEIGHT - _BOTTOM - 12 - 18 * row}"'
        yield f'<text {place} fill="{colours[name]}">● {_text(name)}</text>'
    yield "</svg>"


def _row(tag: str, cells: Sequence[str]) -> str:
    def cell(column: int, content: str) -> str:
        style = ' class="number"' * (column in NUMERIC_COLUMNS)
        return f"<{tag}{style}>{content}</{tag}>"

    return "".join(cell(*item) for item in enumerate(cells))


def _listings(kernels: Sequence[TimedKernel], codes: Sequence[tuple[str, str]]) -> Iterator[str]:
    """Equal kernels share one, which is named after the first."""
    for code in dict.fromkeys(codes):
        first, others = codes.index(code), codes.count(code) - 1
        title = kernels[first].title + f", and {others} more" * bool(others)
        yield f'<h3 id="code{first}">{_text(title)}</h3><p>{_text(kernels[first].schedule)}</p>'
        for name, text in zip(("Stages", "Assembly"), code, strict=True):
            yield f"<details><summary>{name}</summary><pre>{_text(text)}</pre></details>"


def page(
    title: str, summary: str, kernels: Sequence[TimedKernel], codes: Sequence[tuple[str, str]], peaks: Peaks
) -> str:
    """`codes` has each kernel's stages and assembly."""
    total = sum(kernel.milliseconds for kernel in kernels)
    rows = []
    for number, kernel in enumerate(kernels):
        name, *rest = map(_text, cells_of(kernel, total))
        link = f'<a href="#code{codes.index(codes[number])}">{name}</a>'
        rows.append(f'<tr id="kernel{number}">{_row("td", [link, *rest])}</tr>')
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
            """style-src 'unsafe-inline'">""",
            f"<title>{_text(title)}</title><style>{_STYLE}</style></head><body>",
            f"<h1>{_text(title)}</h1><p>{_text(summary)}</p><h2>Roofline</h2>",
            *_plot(kernels, peaks),
            "<p>A dot is a kernel, its area shows its time, and it links to its row. The plot counts the "
            "arithmetic that is executed. The table counts it as the model states it, so that Winograd "
            "can pass the peak there.</p>",
            f"<h2>Kernels, by time lost</h2><table><tr>{_row('th', COLUMNS)}</tr>",
            *rows,
            "</table><h2>Code</h2>",
            *_listings(kernels, codes),
            "</body></html>\n",
        ]
    )

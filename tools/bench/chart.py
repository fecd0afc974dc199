"""The races as one SVG chart: a bar a row, from parity to its ratio, on a logarithmic scale."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from results import Result

WIDTH, LABELS, LINE, MARGIN = 980, 520, 17, 44
LOWEST, HIGHEST = 0.5, 4.2
TICKS = 0.5, 0.7, 1, 1.5, 2, 3, 4
MET, MISSED, PLAIN = "#1b7f5c", "#c2410c", "#8a94a0"


def _x(ratio: float) -> float:
    share = math.log(min(max(ratio, LOWEST), HIGHEST) / LOWEST) / math.log(HIGHEST / LOWEST)
    return round(LABELS + share * (WIDTH - LABELS - MARGIN), 1)


def _text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x}" y="{y}" {more}>{escape(words)}</text>'


def _row(result: Result, ratio: float, y: int) -> Iterator[str]:
    left, right = sorted((_x(1), _x(ratio)))
    colour = {"met": MET, "": PLAIN}.get(result.verdict(), MISSED)
    width = round(max(right - left, 1.5), 1)
    yield _text(LABELS - 8, y, result.name, 'text-anchor="end"')
    yield f'<rect x="{left}" y="{y - 10}" width="{width}" height="12" fill="{colour}"/>'
    if result.bar:
        yield f'<path d="M{_x(result.bar)} {y - 12}v16" stroke="#111"/>'
    yield _text(max(right, _x(result.bar or 1)) + 6, y, f"{ratio:.2f}")


def svg(results: Sequence[Result]) -> str:
    parts, y, group = [], MARGIN + 4, ""
    for result in results:
        if not (ratio := result.ratio()):
            continue
        if result.group != group:
            group, y = result.group, y + LINE + 6
            parts.append(_text(LABELS - 8, y, group, 'text-anchor="end" font-weight="bold"'))
        y += LINE
        parts += _row(result, ratio, y)
    height = y + LINE
    title = "The best peer's time over kiln's. A black mark is the bar, and orange misses it."
    head = [_text(WIDTH - MARGIN, 18, title, 'text-anchor="end" font-weight="bold"')]
    for tick in TICKS:
        head.append(f'<path d="M{_x(tick)} {MARGIN + 4}V{height - 8}" stroke="#ddd"/>')
        head.append(_text(_x(tick), MARGIN, f"{tick:g}", 'text-anchor="middle"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *head,
            *parts,
            "</svg>\n",
        ]
    )

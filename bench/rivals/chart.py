"""An SVG of each row's ratio to its best rival, on a scale that treats wins and losses alike."""

import itertools
import math
from collections.abc import Sequence
from xml.sax.saxutils import escape

from .report import figure
from .results import Row

WIDTH, LEFT, RIGHT, TOP, LINE = 860, 220, 660, 84, 18
COLOURS = {"ahead": "#2166ac", "short": "#92c5de", "behind": "#d6604d"}
LEGEND = {"ahead": "ahead", "short": "ahead, below the target", "behind": "behind"}
# Beyond a factor of 32, a bar is cut off so that the others stay readable.
MOST_DOUBLINGS = 5


def _text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {more}>{escape(words)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}"/>'


def _bar(x1: float, x2: float, y: float, kind: str) -> str:
    place = f'x="{min(x1, x2):.1f}" y="{y - 6:.1f}" width="{abs(x2 - x1):.1f}" height="12"'
    return f'<rect {place} fill="{COLOURS[kind]}"/>'


def svg(rows: Sequence[Row]) -> str:
    ends = [math.log2(end) for row in rows if (at := row.ratio) for end in (at.low, at.high)]
    least = max(math.floor(min([-1, *ends])), -MOST_DOUBLINGS)
    most = min(math.ceil(max([1, *ends])), MOST_DOUBLINGS)

    def x_of(ratio: float) -> float:
        share = (math.log2(ratio) - least) / (most - least)
        return LEFT + min(max(share, 0), 1) * (RIGHT - LEFT)

    marks, y = [], TOP
    for group, members in itertools.groupby(rows, lambda row: row.group):
        y += LINE + 4
        marks.append(_text(12, y + 4, group, 'font-weight="bold"'))
        for row in members:
            y += LINE
            marks.append(_text(24, y + 4, row.name))
            if (ratio := row.ratio) is None:
                marks.append(_text(RIGHT + 16, y + 4, "no ratio"))
                continue
            kind = "behind" if ratio.median < 1 else "short" if row.verdict == "missed" else "ahead"
            marks.append(_bar(x_of(1), x_of(ratio.median), y, kind))
            marks.append(_line(x_of(ratio.low), y, x_of(ratio.high), y, "#111"))
            label = f"{figure(ratio.median)}\N{MULTIPLICATION SIGN} {ratio.rival}"
            failed = ", a rival failed" * (row.verdict == "open")
            marks.append(_text(RIGHT + 16, y + 4, label + failed))

    title = "kvactor against the best rival in each row: medians, and the middle half"
    frame = [_text(12, 24, title, 'font-size="15" font-weight="bold"')]
    for left, (kind, words) in zip((12, 92, 282), LEGEND.items(), strict=True):
        frame += [_bar(left, left + 12, 44, kind), _text(left + 18, 48, words)]
    for doublings in range(least, most + 1):
        x = x_of(2.0**doublings)
        tick = f"{2**doublings}" if doublings >= 0 else f"1/{2**-doublings}"
        frame.append(_line(x, TOP + 6, x, y + LINE / 2, "#ddd" if doublings else "#555"))
        frame.append(_text(x, TOP, tick, 'text-anchor="middle"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 24}"'
            f' width="{WIDTH}" font-family="sans-serif" font-size="12" fill="#111">',
            f"<title>{title}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *frame,
            *marks,
            "</svg>\n",
        ]
    )

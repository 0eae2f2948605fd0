#!/usr/bin/env python3
"""Draws the ratios from the comparisons' --json files as bars, a panel for each file."""

import argparse
import json
import math
from collections.abc import Iterator
from html import escape
from pathlib import Path

from trials import Row

COLOURS = ["#2b6cb0", "#dd6b20", "#2f855a", "#805ad5", "#b83280", "#718096"]
WIDTH, RIGHT, BAR, GAP, LETTER = 720, 56, 14, 10, 7


def text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 2}" fill="{colour}"/>'


class Chart:
    def __init__(self, rows: list[Row]) -> None:
        self.columns = list(dict.fromkeys(row["column"] for row in rows))
        self.left = 20 + LETTER * max(len(row["workload"]) for row in rows)
        self.unit = (WIDTH - self.left - RIGHT) / math.ceil(max(row["ratio"] for row in rows))
        self.y = 36

    def colour(self, column: str) -> str:
        return COLOURS[self.columns.index(column) % len(COLOURS)]

    def legend(self, title: str, rows: list[Row]) -> Iterator[str]:
        self.y += 2 * GAP
        yield text(12, self.y, title, 'font-weight="bold"')
        x = max(self.left, 40 + (LETTER + 1) * len(title))
        for column in dict.fromkeys(row["column"] for row in rows):
            yield bar(x, self.y - 10, BAR - 2, self.colour(column))
            yield text(x + BAR + 2, self.y, column)
            x += 2 * BAR + LETTER * len(column)
        self.y += GAP

    def panel(self, title: str, rows: list[Row]) -> Iterator[str]:
        yield from self.legend(title, rows)
        top, bars = self.y, []
        for workload in dict.fromkeys(row["workload"] for row in rows):
            own = [row for row in rows if row["workload"] == workload]
            yield text(
                self.left - 8, self.y + len(own) * BAR / 2 + 3, workload, 'text-anchor="end"'
            )
            for row in own:
                length = row["ratio"] * self.unit
                bars.append(bar(self.left, self.y, length, self.colour(row["column"])))
                bars.append(text(self.left + length + 5, self.y + 10, f"{row['ratio']:.2f}x"))
                self.y += BAR
            self.y += GAP
        level = f"M{self.left + self.unit:.0f} {top - 4}V{self.y - 4}"
        yield f'<path d="{level}" stroke="#a0aec0" stroke-dasharray="4 3"/>'
        yield from bars


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", metavar="[TITLE=]FILE")
    parser.add_argument("--output", default=Path(__file__).parents[1] / "docs/performance.svg")
    options = parser.parse_args()
    panels = {}
    for result in options.results:
        title, _, path = result.rpartition("=")
        rows = json.loads(Path(path).read_text())
        panels[title or Path(path).stem] = [row for row in rows if "ratio" in row]
    chart = Chart([row for rows in panels.values() for row in rows])
    shapes = [shape for title, rows in panels.items() for shape in chart.panel(title, rows)]
    heading = "The fastest peer's time over Graft's. Past the dashed line, Graft is faster."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{chart.y + GAP}" '
        'font-family="sans-serif" font-size="12" fill="#1a202c">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(12, 24, heading, 'font-size="14"'),
        *shapes,
        "</svg>\n",
    ]
    Path(options.output).write_text("\n".join(lines))


if __name__ == "__main__":
    main()

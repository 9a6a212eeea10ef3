"""SVG shapes. None refers to an id, since a page holds many pictures and a hidden one's patterns do not paint."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from html import escape
from typing import NamedTuple

import numpy as np

FONT_SIZE = 10
CHARACTER_WIDTH = 6.2


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float


def document(width: int, height: int, title: str, body: str, css: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="{css}" role="img" aria-label="{escape(title)}" '
        f'width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-size="{FONT_SIZE}" '
        f'font-family="system-ui,sans-serif" fill="currentColor">{body}</svg>'
    )


def text(x: float, y: float, words: str, anchor: str = "middle", attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {attributes}>{escape(words)}</text>'


def path(outline: str, attributes: str) -> str:
    return f'<path d="{outline}" {attributes}/>' if outline else ""


def outlines(boxes: Iterable[Box]) -> str:
    return "".join(f"M{b.left:.1f} {b.top:.1f}H{b.right:.1f}V{b.bottom:.1f}H{b.left:.1f}z" for b in boxes)


def hatching(boxes: Iterable[Box], spacing: int, slope: int) -> str:
    """The parts inside the boxes of the lines y = c + slope·x, for every c that is a multiple of `spacing`."""
    lines = []
    for left, top, right, bottom in boxes:
        low, high = sorted((slope * left, slope * right))
        for c in range(math.ceil((top - high) / spacing) * spacing, math.ceil(bottom - low), spacing):
            first, last = max(top, c + low), min(bottom, c + high)
            lines.append(f"M{slope * (first - c):.1f} {first:.1f}L{slope * (last - c):.1f} {last:.1f}")
    return "".join(lines)


def blocks(grid: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
    """Covers the true cells with rectangles, each as its first row, first column, last row and last column."""
    edges = np.diff(np.pad(grid, ((0, 1), (1, 1))).astype(np.int8), axis=1)
    growing: dict[tuple[int, int], int] = {}
    for row in range(len(edges)):
        if row and (edges[row] == edges[row - 1]).all():
            continue
        ends = np.flatnonzero(edges[row]).tolist()
        runs = {run: growing.pop(run, row) for run in zip(ends[::2], ends[1::2])}
        yield from ((first_row, first, row - 1, end - 1) for (first, end), first_row in growing.items())
        growing = runs

"""History size against view size per turn, in percent of the plot from its top left."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from foldline.engines.economics.report import Report

POINTS = 120
MARKS = 300


class Chart(NamedTuple):
    history: str  # SVG points
    view: str
    marks: dict[str, str]  # for each reason, an SVG path with a dot at each rewrite
    marked: int
    levels: list[tuple[float, float]]  # y, and the tokens that it stands for
    turns: int


def chart(spread: Sequence[Report], notable: Sequence[Report], turns: int) -> Chart | None:
    """`spread` is turns at even steps. A rewrite between two of them is placed by its time."""
    width = 100 / max(len(spread) - 1, 1)
    # A failed request has no view to draw.
    points = [(at * width, report) for at, report in enumerate(spread) if report.view_tokens]
    if len(points) < 2:
        return None
    times = [report.time for report in spread]
    dots: dict[str, list[str]] = {}
    for report in notable:
        if report.rewrite and report.view_tokens:
            at = min(bisect_left(times, report.time), len(times) - 1)
            gap = times[at] - times[at - 1] if at else 0
            early = min(max((times[at] - report.time) / gap, 0), 1) if gap > 0 else 0
            dots.setdefault(report.rewrite, []).append(f"M{(at - early) * width:.2f} 100h0")
    highest = max(max(report.history_tokens, report.view_tokens) for _, report in points)
    step = _round_step(highest / 4)
    top = step * math.ceil(highest / step)
    return Chart(
        " ".join(f"{x:.2f},{100 - 100 * r.history_tokens / top:.2f}" for x, r in points),
        " ".join(f"{x:.2f},{100 - 100 * r.view_tokens / top:.2f}" for x, r in points),
        {reason: "".join(path) for reason, path in dots.items()},
        sum(map(len, dots.values())),
        [(round(100 - 100 * tokens / top, 2), tokens) for tokens in range(0, top + 1, step)],
        turns,
    )


def _round_step(least: float) -> int:
    power = 10 ** int(math.log10(max(least, 1)))
    return int(next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least))

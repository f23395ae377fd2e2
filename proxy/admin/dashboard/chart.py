"""History size against view size per turn, in percent of the plot from its top left."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from foldline.engines.economics.report import Report
from foldline.proxy.admin.history.timeline import Event

POINTS = 120
MARKS = 100  # more would run together


class Point(NamedTuple):
    x: float
    turn: int
    report: Report


class Chart(NamedTuple):
    history: str  # SVG points
    view: str
    points: list[Point]  # the turns that are drawn, each of which is a link
    width: float  # between two of those
    rewrites: list[Point]  # the latest
    levels: list[tuple[float, float]]  # y, and the tokens that it stands for


def chart(turns: Sequence[Report], events: Sequence[Event]) -> Chart | None:
    """A long session is sampled at even steps."""
    count = min(len(turns), POINTS)
    if count < 2:
        return None

    def point(turn: int) -> Point:
        return Point(round(100 * (turn - 1) / (len(turns) - 1), 2), turn, turns[turn - 1])

    points = [point(1 + step * (len(turns) - 1) // (count - 1)) for step in range(count)]
    answered = [(x, report) for x, _, report in points if report.view_tokens]
    if len(answered) < 2:
        return None
    rewritten = [turn for turn, report in events if turn and report.rewrite]
    highest = max(max(report.history_tokens, report.view_tokens) for _, report in answered)
    step = _round_step(highest / 4)
    top = step * math.ceil(highest / step)

    def height(tokens: int) -> float:
        return round(100 - 100 * tokens / top, 2)

    return Chart(
        history=" ".join(f"{x},{height(report.history_tokens)}" for x, report in answered),
        view=" ".join(f"{x},{height(report.view_tokens)}" for x, report in answered),
        points=points,
        width=round(100 / (count - 1), 2),
        rewrites=[point(turn) for turn in rewritten[-MARKS:]],
        levels=[(height(tokens), tokens) for tokens in range(0, top + 1, step)],
    )


def _round_step(least: float) -> int:
    power = 10 ** int(math.log10(max(least, 1)))
    return int(next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least))

"""Figures and conversation text, as the dashboard and the CLI write them for people."""

import re
from datetime import datetime
from typing import NamedTuple

from foldline.engines.continuity.lineage import Generation
from foldline.engines.economics.report import Report
from foldline.engines.fold.state import ClaimStatus
from foldline.proxy.admin.figures import Figures

# What moves a terminal's cursor or reorders a line. Tabs and line ends are left.
CONTROL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")
MISSES = {
    "rewrite": "foldline's rewrite",
    "expiry": "the cache had expired",
    "provider": "the provider; the prompt's start was unchanged",
}


class Money(NamedTuple):
    saved: str
    share: str  # of the baseline
    cost: str
    baseline: str
    loss: bool
    caveat: str


def money(figures: Figures) -> Money:
    """In dollars where the price is known, else in plain input tokens."""
    if figures.saved_dollars is None:
        cost, baseline, written, caveat = figures.cost, figures.baseline, token_units, ""
    else:
        cost, baseline, written = figures.cost_dollars, figures.baseline_dollars, dollars
        caveat = f"{figures.unpriced:,} calls with no known price left out" * bool(figures.unpriced)
    saved = baseline - cost
    share = f"{saved / baseline:z.0%}" if baseline else "–"
    return Money(written(saved), share, written(cost), written(baseline), saved < 0, caveat)


def dollars(amount: float) -> str:
    places = 4 if 0 < abs(amount) < 0.1 else 2
    return f"{'-' * (amount < 0)}${abs(amount):,.{places}f}"


def token_units(amount: float) -> str:
    return f"{short(amount)} tok"


def short(amount: float) -> str:
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "K")):
        if abs(amount) >= unit * 0.9995:
            return f"{amount / unit:.3g}{suffix}"
    return str(round(amount))


def size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"


def when(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M}"


def happenings(report: Report) -> list[tuple[str, str]]:
    """What made a request notable, each with its reason."""
    found = (
        ("rewrite", report.rewrite),
        ("cache miss", MISSES.get(report.miss, report.miss)),
        ("untouched", report.bypass),
        ("fault", report.fault),
    )
    return [(what, why) for what, why in found if why]


def claim_marks(claim: ClaimStatus) -> list[str]:
    stale = f"stale since {claim.stale_since}" if claim.stale_since else ""
    return list(filter(None, (claim.verdict, stale, "retracted" * claim.retracted)))


def origin(generation: Generation) -> str:
    rollover = generation.rollover
    if rollover is None:
        return "the session's start"
    how = f"a return to {rollover.checkpoint}" if rollover.checkpoint else "a fresh start"
    forced = ", under pressure" if rollover.trigger == "pressure" else ""
    return f"{how}{forced}, with handoff b{rollover.handoff}"


def visible(text: str) -> str:
    """Control characters spelled out, so that they are read rather than obeyed."""
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)

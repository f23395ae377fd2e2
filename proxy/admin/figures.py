"""What sessions used and saved. Nothing here reads a log, so nothing here is conversation text."""

from collections.abc import Iterable
from typing import Any, Self

from msgspec.structs import asdict, astuple

from foldline.engines.economics.report import Report, Totals
from foldline.storage.store import Listing

PAGE = 50
EVENTS = 50
BASELINE = "the same client without foldline, compacting at its window"
UNSHOWN = ("agent", "parent", "recipe", "start")


class Figures(Totals, kw_only=True):
    """`saved` is in plain input tokens, like `cost` and `baseline`, and may be negative."""

    cache_hit: float
    saved: float
    saved_dollars: float | None  # None if no model had a known price

    @classmethod
    def of(cls, totals: Totals, **more: Any) -> Self:
        priced = totals.cost_dollars or totals.baseline_dollars
        return cls(
            **asdict(totals),
            cache_hit=totals.cached_tokens / max(totals.input_tokens, 1),
            saved=totals.baseline - totals.cost,
            saved_dollars=totals.baseline_dollars - totals.cost_dollars if priced else None,
            **more,
        )


class SessionFigures(Figures, kw_only=True):
    id: str
    name: str
    protocol: str
    model: str
    replay: bool
    created: float
    updated: float


class TurnFigures(Report, kw_only=True):
    """A report as people are shown it. A field that has its default is left out."""

    turn: int  # 0 for a side request or a role call


def turn_figures(turn: int, report: Report) -> TurnFigures:
    shown = {name: value for name, value in asdict(report).items() if name not in UNSHOWN}
    return TurnFigures(**shown, turn=turn)


def summed(parts: Iterable[Totals]) -> Totals:
    return Totals(*map(sum, zip(*map(astuple, parts), strict=True)))


def negated(totals: Totals) -> Totals:
    return Totals(*(-value for value in astuple(totals)))


def session_figures(listing: Listing) -> SessionFigures:
    identity = listing.identity
    return SessionFigures.of(
        listing.totals,
        id=identity.id,
        name=identity.name,
        protocol=identity.wire,
        model=listing.model,
        replay=identity.replay,
        created=identity.created,
        updated=listing.updated,
    )

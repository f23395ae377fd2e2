"""What sessions used and saved. Nothing here reads a log, so nothing here is conversation text."""

from typing import Any, Self

from msgspec import Struct
from msgspec.structs import asdict

from foldline.engines.economics.report import Report, Totals
from foldline.storage.store import Listing, Store

PAGE = 50
EVENTS = 50
BASELINE = "the same client without foldline, compacting at its window"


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


class Overview(Struct):
    sessions: list[SessionFigures]  # most recently updated first
    session_count: int
    offset: int
    next_offset: int | None
    totals: Figures  # of all stored sessions but the replays
    store_bytes: int
    baseline_is: str = BASELINE


class Activity(Struct):
    latest: Report | None  # the newest turn
    events: list[Report]  # the newest with a rewrite, miss, bypass or fault, oldest first
    baseline_is: str = BASELINE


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


async def overview(store: Store, limit: int = PAGE, offset: int = 0) -> Overview:
    listings = await store.listings(limit, offset)
    count, totals = await store.totals()
    following = offset + len(listings)
    return Overview(
        list(map(session_figures, listings)),
        count,
        offset,
        following if listings and following < count else None,
        Figures.of(totals),
        await store.size(),
    )


async def activity(store: Store, session: str, events: int = EVENTS) -> Activity:
    latest = await store.reports(session, 1, spread=True)
    return Activity(next(iter(latest), None), await store.reports(session, events, notable=True))

"""A page of the list of sessions."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from foldline.proxy.admin.figures import (
    BASELINE,
    PAGE,
    Figures,
    SessionFigures,
    session_figures,
    summed,
)
from foldline.proxy.admin.listing.summary import Summary, summaries_of
from foldline.storage.store import Listing, Store

CREDENTIAL_CHARACTERS = 8
BEHIND_THE_TOKEN = ("prompt", "agent", "folder", "parent", "credential")


class SessionRow(SessionFigures, kw_only=True):
    errors: int  # requests that the upstream refused or failed
    status: int  # of the newest turn
    bypasses: dict[str, int]  # turns that passed through untouched, by reason
    miss_cost: float
    prompt: str
    agent: str
    folder: str
    parent: str  # for a sub-agent, the client's name for the session that started it
    credential: str  # the start of its salted hash

    @property
    def title(self) -> str:
        return self.prompt or self.id

    def public(self) -> dict[str, object]:
        """What may be shown without the admin token."""
        return {name: value for name, value in asdict(self).items() if name not in BEHIND_THE_TOKEN}


class Overview(Struct):
    sessions: list[SessionRow]  # most recently updated first
    session_count: int
    offset: int
    next_offset: int | None
    totals: Figures  # of all stored sessions but the replays
    replay_totals: Figures | None  # only if every stored turn is a replay's
    store_bytes: int
    baseline_is: str = BASELINE


def session_row(listing: Listing, summary: Summary) -> SessionRow:
    parent = summary.parent
    if not parent and summary.agent == "Claude Code":
        parent = listing.identity.name.rpartition(".")[0]  # its sub-agents are named SESSION.AGENT
    return SessionRow(
        **asdict(session_figures(listing)),
        errors=summary.errors,
        status=summary.status,
        bypasses=summary.bypasses,
        miss_cost=summary.miss_cost,
        prompt=summary.prompt,
        agent=summary.agent,
        folder=summary.folder,
        parent=parent,
        credential=listing.identity.owner[:CREDENTIAL_CHARACTERS],
    )


async def session_rows(store: Store, listings: Sequence[Listing]) -> list[SessionRow]:
    summaries = await summaries_of(store, listings)
    return [session_row(*pair) for pair in zip(listings, summaries, strict=True)]


async def overview(store: Store, limit: int = PAGE, offset: int = 0) -> Overview:
    rows = await session_rows(store, await store.listings(limit, offset))
    count, _ = await store.totals()
    return await overview_of(store, rows, count, offset)


async def overview_of(store: Store, rows: list[SessionRow], count: int, offset: int) -> Overview:
    """`rows` are a page of `count`."""
    stored, totals = await store.totals()
    replay_totals = None
    if stored and not totals.turns:
        replays = [each.totals for each in await store.listings(stored) if each.identity.replay]
        replay_totals = Figures.of(summed(replays)) if replays else None
    following = offset + len(rows)
    next_offset = following if rows and following < count else None
    size = await store.size()
    return Overview(rows, count, offset, next_offset, Figures.of(totals), replay_totals, size)

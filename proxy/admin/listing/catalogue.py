"""Every session's row, held in memory for the filter, for nesting sub-agents and for totals.

After the first reading, keeping it level with the store costs only as much as has changed.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from foldline.engines.economics.report import Totals
from foldline.proxy.admin.figures import PAGE, Figures, negated, summed
from foldline.proxy.admin.listing.rows import Overview, SessionRow, overview_of, session_row
from foldline.proxy.admin.listing.summary import Tally, summaries_of
from foldline.proxy.errors import ProxyError
from foldline.storage.store import Listing, Store

Grouping = Literal["day", "model", "agent", "credential"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
AT_ONCE = 50
PATIENCE_SECONDS = 1.0  # of a page, which will ask again


class Known(NamedTuple):
    row: SessionRow
    tallies: list[Tally]
    words: str  # all that the filter looks at, in lower case


class Family(NamedTuple):
    row: SessionRow
    sub_agents: list[SessionRow]  # at any depth, oldest first


class Group(Figures, kw_only=True):
    name: str


class Groups(Struct):
    by: Grouping
    groups: list[Group]  # the newest day first, or the largest cost


class Catalogue:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = asyncio.Lock()
        self._listed: dict[str, Listing] = {}  # least recently updated first
        self._unread: dict[str, None] = {}  # listed since their rows were made, in the same order
        self._known: dict[str, Known] = {}
        self._named: dict[str, set[str]] = defaultdict(set)  # ids, by the client's name for them
        self._children: dict[str, set[str]] = defaultdict(set)  # ids, by their parent's name
        self._groups: dict[Grouping, dict[str, Totals]] = {by: {} for by in GROUPINGS}
        self._turns = 0  # of the listed sessions, less the replays

    def __len__(self) -> int:
        return len(self._listed)

    @property
    def unread(self) -> int:
        return len(self._unread)

    async def refresh(self, seconds: float = math.inf) -> None:
        """The newest sessions are read first. After `seconds`, the rest wait for the next call."""
        deadline = time.monotonic() + seconds
        async with self._lock:
            await self._list()
            while self._unread and time.monotonic() < deadline:
                listings = [self._listed[id] for id in islice(reversed(self._unread), AT_ONCE)]
                summaries = await summaries_of(self._store, listings)
                for listing, summary in zip(listings, summaries, strict=True):
                    self._forget(listing.identity.id)
                    self._learn(session_row(listing, summary), summary.tallies)

    def matching(self, words: str) -> Iterator[SessionRow]:
        """The sessions that hold every word, most recently updated first."""
        wanted = words.lower().split()
        for id in reversed(self._listed):
            known = self._known.get(id)
            if known and all(word in known.words for word in wanted):
                yield known.row

    def families(self, words: str) -> Iterator[Family]:
        """As `matching`, but a sub-agent brings its parent, and is listed under it."""
        shown = set()
        for row in self.matching(words):
            head = self._ancestor(row)
            if head.id not in shown:
                shown.add(head.id)
                yield Family(head, self.sub_agents(head))

    def parent(self, row: SessionRow) -> SessionRow | None:
        """Two credentials may use one name, and a refreshed token is another credential."""
        named = [self._known[id].row for id in self._named.get(row.parent, ()) if id != row.id]
        earlier = [other for other in named if other.created <= row.created]
        return max(
            earlier,
            key=lambda other: (other.credential == row.credential, other.created),
            default=None,
        )

    def sub_agents(self, row: SessionRow) -> list[SessionRow]:
        found = [row]
        for parent in found:
            children = (self._known[id].row for id in self._children.get(parent.name, ()))
            found += [c for c in children if self.parent(c) == parent and c.id != row.id]
        return sorted(found[1:], key=lambda child: child.created)

    def totals(self, by: str) -> Groups:
        if by not in GROUPINGS:
            raise ProxyError(400, "bad_parameter", f"Totals are by {', '.join(GROUPINGS)}.")
        groups = [Group.of(sums, name=name) for name, sums in self._groups[by].items()]
        if by == "day":
            groups.sort(key=lambda group: group.name, reverse=True)
        else:
            groups.sort(key=lambda group: (group.cost_dollars, group.cost), reverse=True)
        return Groups(by, groups)

    def _ancestor(self, row: SessionRow) -> SessionRow:
        met = {row.id}
        while (parent := self.parent(row)) and parent.id not in met:
            met.add(parent.id)
            row = parent
        return row

    async def _list(self) -> None:
        """Take in the newest listings, or all of them if the store's own sums then disagree."""
        count, totals = await self._store.totals()
        self._take(await self._store.listings(AT_ONCE))
        if len(self._listed) == count and self._turns >= totals.turns:
            return
        listings = []
        for offset in range(0, count, 20 * AT_ONCE):
            listings += await self._store.listings(20 * AT_ONCE, offset)
        for id in self._listed.keys() - {listing.identity.id for listing in listings}:
            self._unlist(id)
            self._forget(id)
        self._take(listings)

    def _take(self, newest_first: list[Listing]) -> None:
        for listing in reversed(newest_first):
            id = listing.identity.id
            changed = self._listed.get(id) != listing or id in self._unread
            self._unlist(id)
            self._listed[id] = listing
            self._turns += 0 if listing.identity.replay else listing.totals.turns
            if changed:
                self._unread[id] = None

    def _unlist(self, id: str) -> None:
        listing = self._listed.pop(id, None)
        self._unread.pop(id, None)
        if listing and not listing.identity.replay:
            self._turns -= listing.totals.turns

    def _learn(self, row: SessionRow, tallies: list[Tally]) -> None:
        words = [row.id, row.name, row.prompt, row.agent, row.folder, row.credential]
        words += (f"{tally.day} {tally.model}" for tally in tallies)
        words += ["replay"] if row.replay else []
        known = self._known[row.id] = Known(row, tallies, " ".join(words).lower())
        del self._unread[row.id]
        if row.name:
            self._named[row.name].add(row.id)
        if row.parent:
            self._children[row.parent].add(row.id)
        self._count(known, add=True)

    def _forget(self, id: str) -> None:
        if known := self._known.pop(id, None):
            self._named.get(known.row.name, set()).discard(id)
            self._children.get(known.row.parent, set()).discard(id)
            self._count(known, add=False)

    def _count(self, known: Known, add: bool) -> None:
        row = known.row
        for tally in () if row.replay else known.tallies:
            change = tally.totals if add else negated(tally.totals)
            names = (tally.day, tally.model, row.agent, row.credential)
            for by, name in zip(GROUPINGS, names, strict=True):
                sums = summed([self._groups[by].pop(name, Totals()), change])
                if sums.turns or sums.side_requests or sums.role_calls:
                    self._groups[by][name] = sums


async def filtered(
    store: Store, catalogue: Catalogue, words: str, limit: int = PAGE, offset: int = 0
) -> Overview:
    await catalogue.refresh()
    rows = list(catalogue.matching(words))
    return await overview_of(store, rows[offset : offset + limit], len(rows), offset)

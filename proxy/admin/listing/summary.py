"""What is worked out about a session when somebody looks, and then kept beside it in the store.

A summary is brought up to date from the reports that it has not counted. So requests pay nothing
for it, and sessions that were stored without one get one like any other.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date

from msgspec import DecodeError, Struct, field, msgpack

from foldline.engines.economics.report import Report, Totals
from foldline.proxy.admin.listing.opening import known_agent, read_opening
from foldline.proxy.admin.reasons import is_error
from foldline.storage.store import Identity, Listing, Store, StoreError


class Tally(Struct):
    day: str  # in the local time of whoever first counted it
    model: str
    totals: Totals


class Summary(Struct):
    totals: Totals = field(default_factory=Totals)  # the session's, when it was last looked at
    counted: int = 0  # reports
    prompt: str = ""
    agent: str = ""
    folder: str = ""
    parent: str = ""
    errors: int = 0
    status: int = 200  # of the newest turn
    bypasses: dict[str, int] = field(default_factory=dict)
    miss_cost: float = 0.0
    tallies: list[Tally] = field(default_factory=list)

    def add(self, report: Report) -> None:
        self.counted += 1
        self.miss_cost += report.miss_cost
        self.parent = self.parent or report.parent
        if report.kind != "role":
            self.errors += is_error(report.status)
        if report.kind == "turn":
            self.status = report.status
            if report.bypass:
                self.bypasses[report.bypass] = self.bypasses.get(report.bypass, 0) + 1
        self._tally(date.fromtimestamp(report.time).isoformat(), report.model).totals.add(report)

    def _tally(self, day: str, model: str) -> Tally:
        for tally in reversed(self.tallies):
            if (tally.day, tally.model) == (day, model):
                return tally
        self.tallies.append(Tally(day, model, Totals()))
        return self.tallies[-1]


async def summaries_of(store: Store, listings: Sequence[Listing]) -> list[Summary]:
    kept = await store.summaries([listing.identity.id for listing in listings])
    summaries = []
    renewed: dict[Identity, bytes] = {}
    for listing in listings:
        summary = _decoded(kept.get(listing.identity.id, b""))
        if summary.totals != listing.totals or not summary.counted:
            await _renew(store, listing, summary)
            renewed[listing.identity] = msgpack.encode(summary)
        summaries.append(summary)
    if renewed:
        with suppress(StoreError):  # a store that is full can still be read
            await store.keep_summaries(renewed)
    return summaries


def _decoded(data: bytes) -> Summary:
    """One that is missing, or that another version wrote, is worked out afresh."""
    try:
        return msgpack.decode(data, type=Summary)
    except DecodeError:
        return Summary()


async def _renew(store: Store, listing: Listing, summary: Summary) -> None:
    summary.totals = listing.totals
    reports = await store.reports_from(listing.identity.id, summary.counted)
    for report in reports:
        summary.add(report)
    if not summary.prompt:
        opening = await read_opening(store, listing.identity)
        summary.prompt = opening.prompt
        summary.folder = opening.folder
        summary.agent = summary.agent or opening.agent
    product = next((report.agent for report in reports if report.agent), "")
    summary.agent = known_agent(product) or summary.agent or product

"""What a turn sent: from its recipe or, for a turn that has none, as far as the log can tell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.message import Message
from foldline.engines.core.records import Entry, Revision, Version
from foldline.engines.core.view import Viewer
from foldline.engines.economics.report import Report
from foldline.proxy.admin.history.items import Item, items_of
from foldline.proxy.admin.log.blanks import blank_branch
from foldline.proxy.admin.log.stored import Stored, shown_positions
from foldline.proxy.errors import ProxyError
from foldline.proxy.turns.rebuilding import Incomplete, Rebuilder, Rebuilt
from foldline.proxy.turns.recipe import RoundRecipe
from foldline.proxy.wire.protocol import Reference

FROM_THE_LOG = (
    "Its messages and system prompt are worked out from the log. Its tools, its other fields, "
    "foldline's guidance, its cache marks and its own hidden rounds cannot be shown."
)
NO_RECIPE = "This turn was stored before foldline recorded requests, or it sent none."
REPLAYED = "This turn was replayed, so no request was sent."
MASKED = "A credential in the request's body is shown as ***, because none is ever stored."
INEXACT = (
    "The rebuilt request differs from the one that was sent, which another version of foldline "
    "wrote. The messages are the right ones; their spelling or cache marks may not be."
)


class Past:
    """The log as one turn found it."""

    def __init__(self, log: Log, report: Report) -> None:
        self._log = log
        self._report = report

    @cached_property
    def _length(self) -> int:
        """How many records there were: those before the first entry logged after the request."""
        for index, record in enumerate(self._log.records):
            later = isinstance(record, Entry) and record.number > self._report.entry
            if later and record.time >= self._report.time:  # type: ignore[union-attr]
                return index
        return len(self._log.records)

    @cached_property
    def _later_revisions(self) -> set[int]:
        later = self._log.records[self._length :]
        return {id(record) for record in later if isinstance(record, Revision)}

    def version(self, entry: Entry) -> Version:
        """Most entries never change their meaning, and for those the log is not searched."""
        revisions = self._log.revisions.get(entry.number, ())
        if all(revision.version.key == entry.version.key for revision in revisions):
            return self._log.version(entry)
        made = [revision for revision in revisions if id(revision) not in self._later_revisions]
        return made[-1].version if made else entry.version

    def log(self) -> Log:
        """Only a revision that gained content makes a later log give another view."""
        if not self._log.gains:
            return self._log
        return Log(self._log.records[: self._length], named=self._log.named)


@dataclass(slots=True)
class StoredRound:
    """One round of a turn."""

    stored: Stored
    report: Report
    past: Past
    branch: Branch  # with blanks for messages
    system: Sequence[Message] = ()
    messages: Sequence[Message] = ()
    positions: Sequence[int] = ()
    rebuilt: Rebuilt | None = None
    round: int = 0  # from 1; 0 for a turn without a recipe
    rounds: Sequence[RoundRecipe] = ()
    caveats: list[str] = field(default_factory=list)

    def items(self) -> list[Item]:
        log = self.stored.session.log
        return list(items_of(log, self.branch, self.messages, self.positions))

    def unseen(self, items: Sequence[Item]) -> list[range]:
        """The positions of the client's messages that the model did not get whole."""
        spans = []
        start = 0
        for position in [*sorted(set(self._seen(items))), len(self.branch)]:
            if position > start:
                spans.append(range(start, position))
            start = position + 1
        return spans

    def _seen(self, items: Sequence[Item]) -> Iterator[int]:
        log = self.stored.session.log
        for shown, position in zip(items, self.positions, strict=True):
            if not 0 <= position < len(self.branch):
                continue
            exchange = log.exchanges.get(self.branch.entries[position].number)
            if shown.sent == "hidden round" and exchange:
                yield from range(position, log.entries[exchange.last].position + 1)
            elif shown.sent in ("", "client's edit"):
                yield position

    def body(self) -> bytes:
        if self.rebuilt is None:
            message = f"The request cannot be rebuilt. {self.caveats[0]}"
            raise ProxyError(404, "no_request", message)
        return self.rebuilt.body


async def sent_on(stored: Stored, report: Report, round: int = 0) -> StoredRound:
    """Round 0 is the last one, which holds the others' calls and results."""
    past = Past(stored.session.log, report)
    cause = REPLAYED if stored.listing.identity.replay else NO_RECIPE
    if report.recipe:
        try:
            return await _from_recipe(stored, report, past, round)
        except Incomplete as incomplete:
            cause = f"This turn's request was recorded, but {incomplete}."
    sent = StoredRound(
        stored, report, past, _branch(stored, report.entry), caveats=[cause, FROM_THE_LOG]
    )
    await _fill_from_log(sent)
    return sent


def _branch(stored: Stored, tip: int) -> Branch:
    is_logged = tip in stored.session.log.entries
    return blank_branch(stored.session, tip) if is_logged else Branch()


async def _from_recipe(stored: Stored, report: Report, past: Past, round: int) -> StoredRound:
    rebuilder = Rebuilder(stored.services.store, stored.session.id, stored.wire)
    recipe = await rebuilder.recipe(report.recipe)
    if round > len(recipe.rounds):
        raise ProxyError(404, "no_round", f"That turn has {len(recipe.rounds)} round(s).")
    round = round or len(recipe.rounds)
    rebuilt = await rebuilder.rebuild(recipe.rounds[round - 1])

    entries = stored.session.log.entries
    tip = report.entry
    if tip not in entries or entries[tip].chain != recipe.tip:  # a lost race has renumbered it
        tip = next((entry.number for entry in entries.values() if entry.chain == recipe.tip), 0)
    sent = StoredRound(stored, report, past, _branch(stored, tip), rebuilt=rebuilt, round=round)
    sent.system = rebuilt.envelope.system
    sent.messages = await _as_read(sent, rebuilt)
    sent.positions = rebuilt.positions
    sent.rounds = recipe.rounds
    if not rebuilt.exact:
        sent.caveats.append(MASKED if rebuilt.masked else INEXACT)
    return sent


async def _as_read(sent: StoredRound, rebuilt: Rebuilt) -> list[Message]:
    """Where the body only refers to a message that the server holds, the model read the message."""
    entries = {}
    for index, position in enumerate(rebuilt.positions):
        if isinstance(rebuilt.messages[index], Reference) and 0 <= position < len(sent.branch):
            entries[index] = sent.branch.entries[position]
    contents = [sent.past.version(entry).content for entry in entries.values()]
    held = dict(zip(entries, await sent.stored.messages(contents), strict=True))
    return [held.get(index, message) for index, message in enumerate(rebuilt.messages)]


async def _fill_from_log(sent: StoredRound) -> None:
    log = sent.past.log()
    branch = sent.branch
    plans = (plan for plan in reversed(log.plans) if plan.time <= sent.report.time)
    plan = next((plan for plan in plans if log.on(branch, plan.at)), None)
    wanted = shown_positions(log, branch, None if sent.report.bypass else plan)
    contents = [sent.past.version(branch.entries[position]).content for position in wanted]
    messages = await sent.stored.messages(contents)
    if sent.report.bypass:
        sent.messages = messages
        sent.positions = wanted
    else:
        for position, message in zip(wanted, messages, strict=True):
            branch.messages[position] = message
        view = Viewer(sent.stored.wire).view(log, branch, plan)
        sent.messages = view.messages
        sent.positions = view.positions
    sent.system = await sent.stored.system(branch)

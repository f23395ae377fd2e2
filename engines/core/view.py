"""What goes upstream: the branch's newest plan, then the later entries, with hidden exchanges."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.message import Message, Writer
from foldline.engines.core.records import Cover, Notice, Plan, Trim

UNSIGNED = "unsigned"  # a note: the upstream refused the signatures up to its entry


@dataclass(slots=True)
class View:
    plan: Plan | None = None
    covers: list[Cover] = field(default_factory=list)  # the plan's, less any that are outdated
    messages: list[Message] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)  # of each message; a block's is its start
    # The results of the proxy's tools, uncut. A plan trims them under the entry at their position.
    hidden: list[tuple[int, Message]] = field(default_factory=list)
    tokens: int = 0
    altered: bool = False  # whether it differs from what the client sent

    @property
    def plan_number(self) -> int:
        """0 before the first rewrite."""
        return self.plan.number if self.plan else 0

    @property
    def outdated(self) -> bool:
        """Whether a revision has put part of the plan out of use."""
        return self.plan is not None and len(self.covers) < len(self.plan.covers)

    def cover(self, position: int) -> Cover | None:
        """The cover that hides this position."""
        covers = (cover for cover in self.covers if cover.start <= position < cover.stop)
        return next((cover for cover in covers if position not in cover.kept), None)

    def sizes(self) -> dict[int, int]:
        """Tokens sent for each position, hidden exchanges and blocks included."""
        sizes: dict[int, int] = {}
        for position, message in zip(self.positions, self.messages, strict=True):
            sizes[position] = sizes.get(position, 0) + message.tokens
        return sizes


class Viewer:
    """Makes views, and keeps the messages that it had to write for the next one."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self._written: dict[object, Sequence[Message]] = {}
        self._plan: Plan | None = None

    def view(self, log: Log, branch: Branch, plan: Plan | None) -> View:
        if plan is not self._plan:
            self._plan, self._written = plan, {}
        view = View(plan, altered=plan is not None)
        trims: dict[int, list[Trim]] = {}
        if plan:
            view.covers = [
                cover
                for cover in plan.covers
                if not log.outdated(branch, log.blocks[cover.block], cover.kept)
            ]
            for trim in plan.trims:
                trims.setdefault(trim.entry, []).append(trim)
        start = 0
        for cover in view.covers:
            self._show(view, log, branch, range(start, cover.start), trims)
            _add(view, cover.start, self._user(log.blocks[cover.block].text))
            self._show(view, log, branch, cover.kept, trims, covered=True)
            last = cover.stop - 1
            _add(view, last, list(self._asides(view, log, branch.entries[last].number, True)))
            start = cover.stop
        self._show(view, log, branch, range(start, len(branch)), trims)
        self._unsign(view, log, branch)
        view.tokens = sum([message.tokens for message in view.messages])
        return view

    def _show(
        self,
        view: View,
        log: Log,
        branch: Branch,
        positions: Sequence[int],
        trims: dict[int, list[Trim]],
        covered: bool = False,
    ) -> None:
        resume = 0
        for position in positions:
            if position < resume:
                continue
            number, message = branch.entries[position].number, branch.messages[position]
            planned = trims.get(number, [])
            if number in log.exchanges and (stop := _restorable(log, branch, number)):
                self._add_hidden(
                    view, position, self._described(log.exchanges[number].messages), planned
                )
                number, resume = branch.entries[stop - 1].number, stop
            elif number in trims or number in log.trims:
                cuts = [*log.trims.get(number, ()), *planned]
                _add(view, position, self._trimmed(message, cuts))
            else:
                view.messages.append(message)
                view.positions.append(position)
            if number in log.asides and not covered:
                self._add_hidden(view, position, self._asides(view, log, number, False), planned)

    def _add_hidden(
        self, view: View, position: int, messages: Iterable[Message], trims: list[Trim]
    ) -> None:
        for message in messages:
            if message.results:
                view.hidden.append((position, message))
            _add(view, position, self._trimmed(message, trims) if trims else [message])

    def _asides(self, view: View, log: Log, number: int, covered: bool) -> Iterator[Message]:
        in_force = view.plan_number
        for aside in log.asides.get(number, ()):
            if isinstance(aside, Notice):
                if aside.plan == in_force:
                    yield from self._user(aside.text)
            elif not covered or aside.plan == in_force:
                yield from self._described(aside.messages)

    def _unsign(self, view: View, log: Log, branch: Branch) -> None:
        notes = reversed(log.states.get(UNSIGNED, ()))
        note = next((note for note in notes if log.on(branch, note.at)), None)
        if note is None:
            return
        last, shown = log.entries[note.at].position, zip(view.positions, view.messages, strict=True)
        view.positions, view.messages = [], []
        for position, message in shown:
            if position > last or message.role != "assistant":
                _add(view, position, [message])
                continue
            if (key := (UNSIGNED, message.raw)) not in self._written:
                self._written[key] = self.writer.without_reasoning(message)
            _add(view, position, self._written[key])

    def _user(self, text: str) -> Sequence[Message]:
        if text not in self._written:
            self._written[text] = [self.writer.user(text).owned()]
        return self._written[text]

    def _described(self, raws: tuple[bytes, ...]) -> Sequence[Message]:
        if raws not in self._written:
            self._written[raws] = [self.writer.describe(raw) for raw in raws]
        return self._written[raws]

    def _trimmed(self, message: Message, trims: list[Trim]) -> Sequence[Message]:
        texts = {trim.part: trim.text for trim in trims if trim.key == message.key}
        if (key := (message.raw, *texts.items())) not in self._written:
            self._written[key] = [self.writer.edit(message, texts) if texts else message]
        return self._written[key]


def _add(view: View, position: int, messages: Sequence[Message]) -> None:
    view.altered |= bool(messages)
    view.messages += messages
    view.positions += [position] * len(messages)


def _restorable(log: Log, branch: Branch, first: int) -> int:
    """Where the reply ends, if the client sent it back as it was received; otherwise 0."""
    last = log.entries[log.exchanges[first].last]
    if not branch.holds(last):
        return 0
    for position in range(log.entries[first].position, last.position + 1):
        entry, message = branch.entries[position], branch.messages[position]
        if (entry.version.key, entry.call_ids) != (message.key, message.call_ids):
            return 0
    return last.position + 1


def unpaired(messages: Sequence[Message]) -> bool:
    """Whether any call lacks its result, or any result its call."""
    waiting: list[str] = []
    for message in messages:
        if waiting and message.role in ("user", "system"):
            return True
        for call in message.calls:
            waiting.append(call.call_id)
        for result in message.results:
            if result.call_id not in waiting:
                return True
            waiting.remove(result.call_id)
    return bool(waiting)

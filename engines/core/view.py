"""What goes upstream: the branch's newest plan, then the later entries, with hidden exchanges."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.message import Message, Writer
from foldline.engines.core.records import Cover, Notice, Plan, Trim

UNSIGNED = "unsigned"  # a kind of state: the upstream refused the signatures up to its entry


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
        for cover in self.covers:
            if cover.start <= position < cover.stop and position not in cover.kept:
                return cover
        return None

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
            self._plan = plan
            self._written = {}
        return _Builder(self, log, branch, plan).build()

    def block(self, text: str) -> Sequence[Message]:
        key = ("block", text)
        if key not in self._written:
            self._written[key] = [self.writer.user(text).as_block()]
        return self._written[key]

    def notice(self, text: str) -> Sequence[Message]:
        if text not in self._written:
            self._written[text] = [self.writer.user(text).owned()]
        return self._written[text]

    def described(self, raws: tuple[bytes, ...]) -> Sequence[Message]:
        if raws not in self._written:
            self._written[raws] = [self.writer.describe(raw) for raw in raws]
        return self._written[raws]

    def trimmed(self, message: Message, trims: Sequence[Trim]) -> Sequence[Message]:
        texts = {trim.part: trim.text for trim in trims if trim.key == message.key}
        if not texts:
            return [message]
        key = (message.raw, *texts.items())
        if key not in self._written:
            self._written[key] = [self.writer.edit(message, texts)]
        return self._written[key]

    def without_reasoning(self, message: Message) -> Sequence[Message]:
        key = (UNSIGNED, message.raw)
        if key not in self._written:
            self._written[key] = self.writer.without_reasoning(message)
        return self._written[key]


class _Builder:
    """Puts one view together, from the front."""

    def __init__(self, viewer: Viewer, log: Log, branch: Branch, plan: Plan | None) -> None:
        self._viewer = viewer
        self._log = log
        self._branch = branch
        self._view = View(plan, altered=plan is not None)
        self._trims: dict[int, list[Trim]] = {}  # the plan's, by entry
        if plan is None:
            return
        for cover in plan.covers:
            if not log.outdated(branch, log.blocks[cover.block], cover.kept):
                self._view.covers.append(cover)
        for trim in plan.trims:
            self._trims.setdefault(trim.entry, []).append(trim)

    def build(self) -> View:
        view = self._view
        start = 0
        for cover in view.covers:
            self._show(range(start, cover.start))
            self._add(cover.start, self._viewer.block(self._log.blocks[cover.block].text))
            self._show(cover.kept, covered=True)
            last = self._branch.entries[cover.stop - 1]
            self._add(last.position, self._asides(last.number, covered=True))
            start = cover.stop
        self._show(range(start, len(self._branch)))
        self._drop_refused_reasoning()
        view.tokens = sum([message.tokens for message in view.messages])
        return view

    def _show(self, positions: Sequence[int], covered: bool = False) -> None:
        log = self._log
        branch = self._branch
        resume = 0
        for position in positions:
            if position < resume:
                continue
            number = branch.entries[position].number
            message = branch.messages[position]
            planned = self._trims.get(number, ())
            exchange = log.exchanges.get(number)
            upstream = self._viewer.described(exchange.messages) if exchange else ()
            if exchange and (stop := _restorable(log, branch, number, upstream)):
                self._add_hidden(position, upstream, planned)
                number = branch.entries[stop - 1].number
                resume = stop
            elif planned or number in log.trims:
                trims = [*log.trims.get(number, ()), *planned]
                self._add(position, self._viewer.trimmed(message, trims))
            else:
                self._view.messages.append(message)
                self._view.positions.append(position)
            if number in log.asides and not covered:
                self._add_hidden(position, self._asides(number, covered=False), planned)

    def _add(self, position: int, messages: Sequence[Message]) -> None:
        """Add what the client did not send in this form."""
        self._view.altered |= bool(messages)
        self._view.messages += messages
        self._view.positions += [position] * len(messages)

    def _add_hidden(self, position: int, hidden: Iterable[Message], trims: Sequence[Trim]) -> None:
        for message in hidden:
            if message.results:
                self._view.hidden.append((position, message))
            self._add(position, self._viewer.trimmed(message, trims))

    def _asides(self, number: int, covered: bool) -> list[Message]:
        """The notices and hidden rounds that follow an entry."""
        messages: list[Message] = []
        if not self._log.on(self._branch, number):
            return messages
        for aside in self._log.asides.get(number, ()):
            under_this_plan = aside.plan == self._view.plan_number
            if isinstance(aside, Notice):
                if under_this_plan:
                    messages += self._viewer.notice(aside.text)
            elif under_this_plan or not covered:
                messages += self._viewer.described(aside.messages)
        return messages

    def _drop_refused_reasoning(self) -> None:
        last = self._last_unsigned()
        if last is None:
            return
        view = self._view
        shown = zip(view.positions, view.messages, strict=True)
        view.positions = []
        view.messages = []
        for position, message in shown:
            if position <= last and message.role == "assistant":
                self._add(position, self._viewer.without_reasoning(message))
            else:
                self._add(position, [message])

    def _last_unsigned(self) -> int | None:
        for state in reversed(self._log.states.get(UNSIGNED, ())):
            if self._log.on(self._branch, state.at):
                return self._log.entries[state.at].position
        return None


def _restorable(log: Log, branch: Branch, first: int, upstream: Sequence[Message]) -> int:
    """Where the reply ends, if the client sent it back as it was received; otherwise 0.

    Replies that differ only in their calls' ids share an entry, so the ids must be the exchange's.
    """
    last = log.entries[log.exchanges[first].last]
    if not (branch.holds(last) and log.on(branch, first)):
        return 0
    made = {call.call_id for message in upstream for call in message.calls}
    for position in range(log.entries[first].position, last.position + 1):
        entry = branch.entries[position]
        message = branch.messages[position]
        if entry.version.key != message.key or not made.issuperset(message.call_ids):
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

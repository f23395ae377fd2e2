"""One pass over a branch, carried from turn to turn, that gathers what a digest is made of."""

import posixpath
import re
from collections import deque

from foldline.engines.core.branch import Branch
from foldline.engines.core.message import Message, Part
from foldline.engines.core.records import Entry
from foldline.engines.core.turn import Turn
from foldline.engines.digest.files import Files, unnumbered
from foldline.engines.digest.ledger import Sighting
from foldline.engines.digest.names import names_in
from foldline.engines.digest.narrative import Call, Narrative, spoken
from foldline.engines.digest.standing import Order, Standing, is_rules, rules_source
from foldline.engines.digest.tasks import Tasks
from foldline.engines.toolcalls.actions import Action, action_of, outcome_of

MEMO = "digest"
MOST_SIGHTINGS = 500
CLOSELY_READ = 800  # messages; of older ones, only words, rules and plans are ever used
MAY_LAST = re.compile(r"skill|plan|todo|task|ask|question", re.IGNORECASE)


class Reading:
    def __init__(self, gains: int) -> None:
        self.gains = gains
        self.last: Entry | None = None
        self.request = 0
        self.sightings: deque[Sighting] = deque(maxlen=MOST_SIGHTINGS)
        self.files = Files()
        self.narrative = Narrative()
        self.standing = Standing()
        self.tasks = Tasks()
        self._open: dict[str, tuple[int, Part, Action]] = {}

    def advance(self, branch: Branch, stop: int) -> None:
        for position in range(self.last.position + 1 if self.last else 0, stop):
            message, closely = branch.messages[position], position >= stop - CLOSELY_READ
            if message.role == "assistant":
                if branch.starts_unit(position):
                    self.request += 1
                    self._open.clear()
                self._reply(message, position, closely)
            else:
                for result in message.results:
                    self._result(message, result, position, closely)
                self._words(message, position, closely)
            self.last = branch.entries[position]

    def reword(self, branch: Branch, position: int) -> bool:
        """Take in a revised message, if that needs no new reading: clients move their reminders."""
        message = branch.messages[position]
        if message.role != "user" or is_rules(message) or self.standing.holds(position):
            return False
        for seen in self.sightings:
            if seen.position == position:
                seen.names = names_in(spoken(message))
        return True

    def _words(self, message: Message, position: int, closely: bool) -> None:
        if is_rules(message):
            tag = "system-said" if message.role == "system" else "user-said"
            self.standing.note(Order(position, tag, "", message.prose))
        elif (words := spoken(message)) or message.role == "user":
            self.narrative.hear(position)
            if closely:
                self._see(position, "user", "user", names_in(words))

    def _reply(self, message: Message, position: int, closely: bool) -> None:
        if closely:
            said = (part.text for part in message.parts if part.kind in ("text", "reasoning"))
            self._see(position, "said", "agent", names_in("\n".join(said)))
        for call in message.calls:
            if closely or MAY_LAST.search(call.name) or ".md" in call.text[:400]:
                action = action_of(call)
                self._open[call.call_id] = (position, call, action)
                way = "wrote" if action.changes else "used"
                self._see(position, way, _source(call, action), names_in("\n".join(action.texts)))

    def _result(self, message: Message, result: Part, position: int, closely: bool) -> None:
        if result.call_id not in self._open:
            return
        called, call, action = self._open.pop(result.call_id)
        outcome = outcome_of(result)
        self.tasks.note(call, action, outcome, called)
        pictured = any(p.kind == "image" and p.call_id == result.call_id for p in message.parts)
        if action.kind != "plan" or outcome.failed:
            self.narrative.note(Call.of(called, position, call.name, action, outcome, pictured))
        if action.changes and not outcome.failed:
            self.standing.amend(action)
        if not outcome.failed and (source := rules_source(call, action)):
            self.standing.note(Order(position, "tool-text", source, unnumbered(outcome.output)))
        elif closely:
            passage = self.files.note(
                action, outcome.output, outcome.failed, position, self.request
            )
            way = action.kind if action.kind in ("read", "search") else "other"
            names = passage.names if passage else names_in(outcome.output)
            self._see(position, way, _source(call, action), names)

    def _see(self, position: int, way: str, source: str, names: tuple[str, ...]) -> None:
        if names:
            self.sightings.append(Sighting(position, self.request, way, source, names))


def resumable(turn: Turn) -> Reading | None:
    """The memo's reading, if all that it read is still on this branch."""
    reading = turn.memo.get(MEMO)
    if not isinstance(reading, Reading) or reading.last is None:
        return None
    if not (turn.branch.holds(reading.last) and turn.log.has(reading.last)):
        return None
    revised = (
        at for at in turn.log.gained(turn.branch, reading.gains) if at <= reading.last.position
    )
    return reading if all(reading.reword(turn.branch, at) for at in revised) else None


def read(turn: Turn, stop: int) -> Reading:
    # A side request's messages are thrown away, so it must not add them to the shared reading.
    reading = (None if turn.side else resumable(turn)) or Reading(0)
    reading.gains = len(turn.log.gains)
    reading.advance(turn.branch, stop)
    if not turn.side:
        turn.memo[MEMO] = reading
    return reading


def _source(call: Part, action: Action) -> str:
    paths = action.writes or action.reads
    return posixpath.basename(paths[0]) if paths else call.name

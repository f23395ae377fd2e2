"""The tool that searches: which hits a model may see, and how they are shown.

- Only what has left the view is searched, unless the branch has generations: then all of it is.
- A digest only repeats messages, so it is not in the index at all.
- A fold's checkpoints repeat one another, so only the newest can be a hit.
- The summaries that the model wrote are hits even while in view: they lead to their messages.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveInt

from foldline.engines.core.arguments import Arguments, ToolError, Words
from foldline.engines.core.checkpoints import newest_checkpoint
from foldline.engines.core.generations import Timeline
from foldline.engines.core.records import Block
from foldline.engines.core.refs import Ref
from foldline.engines.core.steps import Find, Hit, Open, Steps, find, open_log
from foldline.engines.core.turn import Turn
from foldline.engines.core.words import locate
from foldline.engines.recall.options import RecallOptions
from foldline.engines.recall.reach import (
    Item,
    Reach,
    absence,
    resolve,
    scopes,
    timeline_of,
    whereabouts,
)
from foldline.engines.recall.retrieval import find_item, label, originals
from foldline.engines.recall.room import room
from foldline.engines.reduction.summary import excerpt

HITS_WITH_GENERATIONS = 8
HIT_TOKENS = 120
PREVIEW_CHARACTERS = 200
NEARBY = 2000
UNAVAILABLE = "the search index is unavailable just now. Retrieval by ref may still work."


def _moment(value: object) -> float | None:
    if value == "":
        return None
    try:
        moment = datetime.fromisoformat(value.strip() if isinstance(value, str) else "")
    except ValueError:
        raise ValueError("give an ISO 8601 time, such as 2026-05-01T09:00:00Z") from None
    if moment.tzinfo is None:
        raise ValueError("the time needs a time zone, such as Z or +02:00")
    return moment.timestamp()


Moment = Annotated[float | None, BeforeValidator(_moment)]


class SearchArguments(Arguments):
    example = '{"query": "words to find"}'
    query: Annotated[Words, Field(max_length=2000)]
    limit: PositiveInt | None = None
    within: str = ""
    after: Moment = None
    before: Moment = None
    scope: str = ""


class Sieve:
    """Decides, for each of the index's hits from the best down, whether the model gets it."""

    def __init__(self, turn: Turn, asked: SearchArguments) -> None:
        self.own = Reach.of(turn)
        self.timeline = timeline_of(turn)
        self.wide = asked.scope == "sessions"  # the other sessions, in place of this one
        self.outside: set[tuple[str, Ref]] = set()  # hits that only the model's filters kept out
        self._turn = turn
        self._asked = asked
        self._checkpoint = newest_checkpoint(turn)
        self._within: tuple[Reach, Item] | None = None

    def narrow(self, reach: Reach, item: Item) -> None:
        """Keep to this item's generation, or to its session if that is another one."""
        self._within = (reach, item)
        self.wide = reach.session is not None

    def accept(self, hit: Hit) -> bool:
        item = None if self.wide else self.own.get(hit.ref)
        if self.wide:
            if hit.session == self._turn.session:
                return False
        elif item is None or not self._worth_showing(item):
            return False
        if not (self._is_within(hit, item) and self._in_time(hit)):
            self.outside.add((hit.session, hit.ref))
            return False
        return True

    def _worth_showing(self, item: Item) -> bool:
        if isinstance(item, Block):
            if item.kind != "checkpoint":
                return True
            if item is not self._checkpoint:
                return False
        return bool(self.timeline or absence(self._turn, item))

    def _is_within(self, hit: Hit, item: Item | None) -> bool:
        if self._within is None:
            return True
        reach, named = self._within
        if item is None:
            return hit.session == reach.session
        return self._generation(item) == self._generation(named)

    def _in_time(self, hit: Hit) -> bool:
        if self._asked.after is not None and hit.time < self._asked.after:
            return False
        return self._asked.before is None or hit.time <= self._asked.before

    def _generation(self, item: Item) -> int | None:
        position = self.own.position(item)
        if self.timeline is None or position is None:
            return None
        return self.timeline.generation_at(position)


@dataclass(frozen=True, slots=True)
class Found:
    reach: Reach
    item: Item
    offset: int
    preview: str
    loose: bool


@dataclass(slots=True)
class Findings:
    hits: list[Found] = field(default_factory=list)
    capped: bool = False  # there are more matches than these
    dropped: Counter[str] = field(default_factory=Counter)  # by cause


def answer_search(turn: Turn, options: RecallOptions, asked: SearchArguments) -> Steps[str]:
    offered = ", ".join(scopes(turn))
    if asked.scope and asked.scope not in scopes(turn):
        raise ToolError(f'no scope "{excerpt(asked.scope)}" is offered. Use: {offered}.')
    if asked.after is not None and asked.before is not None and asked.after > asked.before:
        raise ToolError("after is later than before. Swap them.")
    sieve = Sieve(turn, asked)
    if asked.within:
        reach, ref, _ = yield from resolve(turn, asked.within)
        sieve.narrow(reach, find_item(reach, ref))

    usual = HITS_WITH_GENERATIONS if sieve.timeline else options.hits
    fitting = max(room(turn, options.fill_limit) // HIT_TOKENS, 1)
    limit = min(asked.limit or usual, options.max_hits, fitting)
    findings = yield from _gather(asked.query, limit, sieve)

    lines = [_show(turn, found, sieve.timeline) for found in findings.hits]
    if not lines:
        lines.append(_no_match(turn, sieve))
    elif findings.capped:
        lines.append("There are more matches; narrow the query to reach them.")
    if sieve.timeline:
        dropped = findings.dropped + Counter(outOfScope=len(sieve.outside))
        counts = ", ".join(f"{count} {cause}" for cause, count in dropped.items())
        lines.append(f"Dropped: {counts or 'none'}. Scopes: {offered}.")
    return "\n".join(lines)


def preview(text: str, query: str, offset: int = 0) -> tuple[int, str]:
    """Where the preview of a hit starts, and its text on one line."""
    # The index may have read another version of the text, so its offset is only a lead.
    lead = max(offset - PREVIEW_CHARACTERS, 0) if offset < len(text) else 0
    match = lead + locate(text[lead : offset + NEARBY], query)
    start = max(match - PREVIEW_CHARACTERS // 4, 0)
    return start, " ".join(text[start : start + PREVIEW_CHARACTERS].split())


def _gather(query: str, limit: int, sieve: Sieve) -> Steps[Findings]:
    # Spare hits make up for duplicates, such as a file that was read twice.
    wanted = 2 * limit + 1
    hits = yield from find(Find(query, wanted, sieve.accept, sieve.wide))
    if hits is None:
        raise ToolError(UNAVAILABLE)
    findings = Findings(capped=len(hits) == wanted)
    others: dict[str, Reach | None] = {}
    seen: set[str] = set()
    for hit in hits:
        if sieve.wide and hit.session not in others:
            log = yield from open_log(Open(hit.session))
            others[hit.session] = Reach(log, session=hit.session) if log else None
        reach = others[hit.session] if sieve.wide else sieve.own
        item = reach.get(hit.ref) if reach else None
        text = None
        if reach and item:
            text = yield from _text(reach, item)

        if reach is None or item is None or text is None:
            findings.dropped["incomplete"] += 1
        elif text in seen:
            findings.dropped["duplicate"] += 1
        elif len(findings.hits) == limit:
            findings.capped = True
            break
        else:
            seen.add(text)
            findings.hits.append(Found(reach, item, *preview(text, query, hit.offset), hit.loose))
    return findings


def _text(reach: Reach, item: Item) -> Steps[str | None]:
    if isinstance(item, Block):
        return item.text
    found = yield from originals(reach, [item])
    return found[item.number].text if item.number in found else None


def _show(turn: Turn, found: Found, timeline: Timeline | None) -> str:
    item = found.item
    facts = [label(found.reach, item)]
    if not isinstance(item, Block):
        facts.append(f"offset {found.offset}")
    if found.reach.session is None:
        facts.append(absence(turn, item) or "still in view")
    if found.loose:
        facts.append("partial match")
    if timeline:
        facts.append(f"{datetime.fromtimestamp(item.time, UTC):%Y-%m-%dT%H:%M:%SZ}")
        facts.append(whereabouts(timeline, found.reach, item))
    return f"- {'; '.join(facts)}\n  {found.preview}"


def _no_match(turn: Turn, sieve: Sieve) -> str:
    if sieve.timeline:
        return "No match. Try fewer words, or other ones."
    if turn.view.plan or sieve.own.continued or any(absence(turn, e) for e in turn.branch.entries):
        return "No match in what has left the context. Try fewer words, or other ones."
    return "Nothing has been compressed yet: the whole conversation is in view."

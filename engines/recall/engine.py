"""The one search and the one retrieval, under ACP's names or continuity's."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from importlib.resources import files
from typing import Annotated

from pydantic import AliasChoices, BeforeValidator, Field, NonNegativeInt, PositiveInt

from foldline.engines.continuity.lineage import Lineage
from foldline.engines.continuity.options import ContinuityOptions
from foldline.engines.continuity.status import USUAL
from foldline.engines.core.arguments import Arguments, ToolError, Words, definitions, parse, tool
from foldline.engines.core.engine import Engine, Options, Tool
from foldline.engines.core.features import Feature, Features, lookup_names
from foldline.engines.core.message import Part, count_tokens
from foldline.engines.core.records import Block, Entry
from foldline.engines.core.refs import Ref, parse_ref
from foldline.engines.core.steps import Hit, Open, Steps, open_log
from foldline.engines.core.turn import Picture, Turn
from foldline.engines.recall.pointers import restore_pointers
from foldline.engines.recall.reach import Reach, absence
from foldline.engines.recall.retrieval import PAGE_CHARACTERS, around, find_item, originals, read
from foldline.engines.recall.search import position_of, search, show, whereabouts
from foldline.engines.reduction.summary import excerpt

GUIDANCE = files(__package__).joinpath("guidance.txt").read_text("utf-8").strip()
DASH = re.compile(r"[–—-]|\bto\b|\.\.")
CONTINUITY_HITS = 8
HIT_TOKENS = 120
LEAST_ROOM = 100
MOST_PICTURES = 4  # in one round
PICTURES = (
    "\n[Images follow once, if this was the reply's only call and they can be sent. "
    "Note what you need from them, and do not guess at one that is missing.]"
)


class RecallOptions(Options):
    page_characters: PositiveInt = PAGE_CHARACTERS
    hits: PositiveInt = 5
    max_hits: PositiveInt = 20
    fill_limit: float = Field(default=0.95, gt=0, le=1)  # of the window, for what is brought back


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


class Searching(Arguments):
    example = '{"query": "words to find"}'
    query: Annotated[Words, Field(max_length=2000)]
    limit: PositiveInt | None = None
    within: str = ""
    after: Moment = None
    before: Moment = None
    scope: str = ""


class Reading(Arguments):
    example = "a ref such as m00012 or b3, and optionally full and offset"
    ref: Words = Field(validation_alias=AliasChoices("blockId", "contextRef", "block_id", "id"))
    full: bool = False
    offset: NonNegativeInt | None = None
    around: bool | None = None


class Recall(Engine):
    offers = (Feature.RETRIEVAL,)

    def __init__(self, options: RecallOptions, continuity: ContinuityOptions = USUAL) -> None:
        self._options, self._continuity = options, continuity

    def tools(self, features: Features) -> Sequence[Tool]:
        defined, (searcher, reader) = definitions(__package__), lookup_names(features)
        if Feature.GENERATIONS in features:
            defined[searcher]["properties"] |= defined["filters"]
            if self._continuity.search_sessions:
                defined[searcher]["properties"] |= defined["scopes"]
            defined["decompress"]["properties"] |= defined["neighbours"]
        runs = {reader: self._read, searcher: self._search}
        return [tool(name, defined[name], run) for name, run in runs.items()]

    def guidance(self, features: Features, name: Callable[[str], str]) -> str:
        searcher, reader = map(name, lookup_names(features))
        return GUIDANCE.format(search=searcher, read=reader)

    def before(self, turn: Turn) -> Steps[None]:
        if turn.view.plan and turn.durable and not turn.side:
            yield from restore_pointers(turn, self._options.fill_limit)

    def _search(self, turn: Turn, call: Part) -> Steps[str]:
        asked, own, lineage = parse(Searching, call.text), Reach.of(turn), self._lineage(turn)
        scopes = self._scopes(turn)
        if asked.scope and asked.scope not in scopes:
            raise ToolError(
                f'no scope "{excerpt(asked.scope)}" is offered. Use: {", ".join(scopes)}.'
            )
        after = float("-inf") if asked.after is None else asked.after
        before = float("inf") if asked.before is None else asked.before
        if after > before:
            raise ToolError("after is later than before. Swap them.")

        def generation(reach: Reach, item: Entry | Block) -> str | int | None:
            position = position_of(turn, reach, item)
            return lineage.generation_at(position) if lineage and position is not None else None

        wide, within = asked.scope == "sessions", None
        if asked.within:
            reach, ref, _ = yield from self._resolve(turn, asked.within)
            wide, within = bool(reach.session), (reach, generation(reach, find_item(reach, ref)))
        outside: set[tuple[str, Ref]] = set()

        def accept(hit: Hit) -> bool:
            if wide:
                if hit.session == turn.session:
                    return False
                inside = within is None or hit.session == within[0].session
            else:
                item = own.get(hit.ref)
                if item is None or not (lineage or isinstance(item, Block) or absence(turn, item)):
                    return False
                inside = within is None or generation(own, item) == within[1]
            if inside and after <= hit.time <= before:
                return True
            outside.add((hit.session, hit.ref))
            return False

        usual = CONTINUITY_HITS if lineage else self._options.hits
        limit = min(asked.limit or usual, self._options.max_hits)
        limit = max(min(limit, self._room(turn) // HIT_TOKENS), 1)
        findings = yield from search(own, asked.query, limit, accept, wide)
        lines = [show(turn, found, lineage) for found in findings.hits]
        if not lines:
            lines.append(_no_match(turn, own, bool(lineage)))
        elif findings.capped:
            lines.append("There are more matches; narrow the query to reach them.")
        if lineage:
            dropped = findings.dropped + Counter(outOfScope=len(outside))
            counts = ", ".join(f"{count} {cause}" for cause, count in dropped.items()) or "none"
            lines.append(f"Dropped: {counts}. Scopes: {', '.join(scopes)}.")
        return _spent(turn, "\n".join(lines))

    def _read(self, turn: Turn, call: Part) -> Steps[str]:
        asked = parse(Reading, call.text)
        reach, ref, last = yield from self._resolve(turn, asked.ref)
        item, lineage, room = find_item(reach, ref), self._lineage(turn), self._room(turn)
        usual = tool_names(turn.terms.engines)[1] == "context_read" and not asked.full
        among = (usual if asked.around is None else asked.around) and asked.offset is None
        if among and isinstance(item, Entry) and last is None and not ref.part:
            text = yield from around(reach, item, room)
        else:
            page = yield from read(
                reach,
                ref,
                last,
                full=asked.full,
                itself=not asked.full and bool(reach.session or absence(turn, item)),
                offset=asked.offset or 0,
                characters=self._options.page_characters,
                tokens=room,
            )
            end = f"More follows: call again with offset {page.stop}." if page.more else "End."
            text = f"[{page.title}; from offset {page.offset}]\n{page.text}\n[{end}]"
        if isinstance(item, Entry) and last is None and not (asked.offset or reach.session):
            left = room - count_tokens(text)
            text += yield from self._attach(turn, reach, item, ref.part, left)
        if lineage:
            text += f"\n[{reach.name(item)}: {whereabouts(turn, lineage, reach, item)}]"
        return _spent(turn, text)

    def _attach(self, turn: Turn, reach: Reach, entry: Entry, wanted: int, room: int) -> Steps[str]:
        """Show the message's images again, or only the wanted part, as far as there is room."""
        original, note = (yield from originals(reach, [entry])).get(entry.number), ""
        for number, part in enumerate(original.parts if original else (), 1):
            if original and part.kind == "image" and wanted in (0, number):
                note = PICTURES
                if part.tokens <= room and len(turn.pictures) < MOST_PICTURES:
                    turn.pictures.append(Picture(reach.name(entry, number), original, part))
                    room -= part.tokens
                    _spend(turn, part.tokens)
        return note

    def _resolve(self, turn: Turn, text: str) -> Steps[tuple[Reach, Ref, Ref | None]]:
        """A ref grants nothing: each use is checked again."""
        session, _, name = text.rpartition("/")
        refs = [parse_ref(piece) for piece in DASH.split(name, 1)]
        if refs[0] is None or refs[-1] is None:
            raise ToolError(f'"{excerpt(text)}" is not a ref such as m00012, m00012.2 or b3.')
        reach = Reach.of(turn)
        if session and session != turn.session:
            offered = "sessions" in self._scopes(turn)
            log = (yield from open_log(Open(session))) if offered else None
            if log is None:
                raise ToolError(f'session "{excerpt(session)}" is not one that you may read.')
            reach = Reach(log, session=session)
        return reach, refs[0], None if refs[-1] == refs[0] else refs[-1]

    def _lineage(self, turn: Turn) -> Lineage | None:
        return Lineage(turn, self._continuity) if "continuity" in turn.terms.engines else None

    def _scopes(self, turn: Turn) -> list[str]:
        wide = self._continuity.search_sessions and "continuity" in turn.terms.engines
        return ["lineage", "sessions"] if wide else ["lineage"]

    def _room(self, turn: Turn) -> int:
        """Half of what is left, so that another call can always follow."""
        used = turn.tokens + turn.scratch.get(_round(turn), 0)
        left = turn.terms.window - used
        if left < 2 * LEAST_ROOM:
            raise ToolError("the context is full. Go on with the task; room will be made.")
        return max((int(turn.terms.window * self._options.fill_limit) - used) // 2, LEAST_ROOM)


def tool_names(engines: frozenset[str]) -> tuple[str, str]:
    """Of the search and the retrieval."""
    if "continuity" in engines and "acp" not in engines:
        return "context_search", "context_read"
    return "search_context", "decompress"


def _round(turn: Turn) -> str:
    return f"recalled at {turn.estimate}"


def _spend(turn: Turn, tokens: int) -> None:
    """The turn does not count a round's results until the round ends."""
    turn.scratch[_round(turn)] = turn.scratch.get(_round(turn), 0) + tokens


def _spent(turn: Turn, result: str) -> str:
    _spend(turn, count_tokens(result))
    return result


def _no_match(turn: Turn, own: Reach, everything: bool) -> str:
    hidden = turn.view.plan or own.continued or any(absence(turn, e) for e in turn.branch.entries)
    if everything or hidden:
        where = "" if everything else " in what has left the context"
        return f"No match{where}. Try fewer words, or other ones."
    return "Nothing has been compressed yet: the whole conversation is in view."

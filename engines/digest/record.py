"""The record as a row of chapters, with the messages that stay real between them.

- A rewrite appends chapters, and leaves the earlier ones byte for byte, so that they stay cached.
- The last chapter tells of one unit and holds the working set. The next rewrite replaces it.
- When the record outgrows its budget, it is written anew, well within that budget. Only then, or on
  request, does it take in a new checkpoint.
"""

from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import NamedTuple

from foldline.engines.core.checkpoints import Wish, newest_checkpoint, writer_of
from foldline.engines.core.message import MESSAGE_TOKENS, count_tokens
from foldline.engines.core.records import Block, Cover
from foldline.engines.core.refs import Ref
from foldline.engines.core.scan import scanned
from foldline.engines.core.turn import Turn
from foldline.engines.digest.choosing import (
    Budget,
    choose,
    contenders,
    cut_to,
    is_work,
    work_tokens,
)
from foldline.engines.digest.closing import state_of_play, working_set
from foldline.engines.digest.lines import Claim, Line
from foldline.engines.digest.quoting import one_line
from foldline.engines.digest.reading import Reading
from foldline.engines.digest.scope import Scope, checkpoint_in, digests_in_force
from foldline.engines.digest.writing import ENDING, HEADER, bare_header, chapter_text, told

CHAPTER = "Chapter"  # the topic of a block that later rewrites may leave as it is
CLOSING = "Working set"
PASTE_TOKENS = 5000  # a longer text keeps its two ends, unless it holds rules
SHRUNK = 0.6  # of the budget for work, so that the next chapters have room
FRAME_TOKENS = count_tokens(chapter_text(HEADER) + chapter_text(ENDING)) + 2 * MESSAGE_TOKENS
SMALLEST_RECORD = FRAME_TOKENS + 100
CHECKPOINT_TOKENS = 3000
LEAST_CHECKPOINT = 300
WORTH_FOLDING = 3  # times its own size, in lines, that a checkpoint must stand in for


class Chapter(NamedTuple):
    start: int
    stop: int
    text: str
    topic: str = CHAPTER
    children: tuple[int, ...] = ()


@dataclass(slots=True)
class Draft:
    """A record that has yet to be put into a plan."""

    kept: list[Cover]  # the chapters that stay as they are
    new: list[Chapter]
    tokens: int  # of all its chapters, and of the system messages between them
    checkpoint: Block | None = None
    wish: Wish | None = None


def bare_record(scope: Scope, handoff_tokens: int) -> Draft:
    """A record that quotes nothing but the newest handoff, and that only if it gets any tokens."""
    spans = _spans(0, scope.cut, scope.real)
    chapters = [Chapter(a, b, chapter_text(bare_header(scope, a, b)), "") for a, b in spans]
    if chapters:
        notes = ""
        if handoff_tokens and scope.handoffs:
            notes = told(
                [cut_to(_line_of(scope.handoffs[-1], scope), handoff_tokens, scope)], scope
            )
        start, stop = spans[0]
        text = chapter_text(bare_header(scope, start, stop), notes)
        chapters[0] = Chapter(start, stop, text, "", tuple(b.number for b in scope.carried))
    return Draft([], chapters, _size(chapters))


class Record:
    """The next version of a branch's record."""

    def __init__(self, turn: Turn, scope: Scope, budget: Budget, working_tokens: int) -> None:
        self._turn = turn
        self._scope = scope
        self._budget = budget
        self._working_tokens = working_tokens
        self._reading = scanned(turn, Reading)

    def write(self, with_checkpoint: bool) -> Draft | None:
        """None if the budget is too small for a record."""
        kept = [] if with_checkpoint else self._unchanged()
        checkpoint = checkpoint_in(self._turn, kept)
        if checkpoint is None and checkpoint_in(self._turn, digests_in_force(self._turn)):
            with_checkpoint = True
        appended = None if with_checkpoint else self._appended(kept, checkpoint)
        return appended or self._written_anew()

    def _appended(self, kept: list[Cover], checkpoint: Block | None) -> Draft | None:
        """None if the record would outgrow its budget."""
        lines = self._lines(kept[-1].stop if kept else 0)
        growth = work_tokens(lines)
        work = self._work_in(kept) + growth
        if work > self._budget.work:
            return None
        draft = self._draft(kept, list(lines), checkpoint)
        if draft.tokens > self._budget.tokens:
            return None
        return self._finished(draft, work, growth)

    def _written_anew(self) -> Draft | None:
        limit = self._budget.tokens
        checkpoint = self._usable_checkpoint()
        lines = self._lines(0, checkpoint)
        work = self._budget.work
        if work_tokens(lines) > work:
            work = int(work * SHRUNK)
        tokens = limit - FRAME_TOKENS
        while tokens >= SMALLEST_RECORD - FRAME_TOKENS:
            chosen = choose(lines, self._scope, Budget(tokens, work))
            blocks = {line.block for line in chosen if isinstance(line, Line)}
            shown = checkpoint if checkpoint and checkpoint.number in blocks else None
            draft = self._draft([], chosen, shown)
            if draft.tokens <= limit:
                kept_lines = [line for line in chosen if isinstance(line, Line)]
                shrunk = len(kept_lines) < len(chosen)
                return self._finished(draft, work_tokens(kept_lines), 0, shrunk)
            tokens -= max(draft.tokens - limit, tokens // 20)
        return None

    def _usable_checkpoint(self) -> Block | None:
        checkpoint = newest_checkpoint(self._turn)
        if checkpoint is None or count_tokens(checkpoint.text) > self._budget.tokens // 2:
            return None
        if any(handoff.read >= checkpoint.read for handoff in self._scope.handoffs):
            return None  # it would bring back what the agent chose to forget
        return checkpoint

    def _unchanged(self) -> list[Cover]:
        """The chapters in force, up to the first that has to be written again."""
        turn = self._turn
        kept: list[Cover] = []
        for cover in turn.view.covers:
            block = turn.log.blocks[cover.block]
            between = range(kept[-1].stop if kept else 0, cover.start)
            if block.kind != "digest" or block.topic != CHAPTER or cover.stop >= self._scope.cut:
                break
            if not all(map(self._may_stay, between)) or self._has_changed(block):
                break
            kept.append(cover)
        return kept

    def _may_stay(self, position: int) -> bool:
        """Whether a real message before a chapter may go on standing there."""
        message = self._turn.branch.messages[position]
        if position in self._scope.real or message.role == "system":
            return True
        plain = all(part.kind == "text" for part in message.parts)
        return message.role == "user" and plain and message.tokens <= PASTE_TOKENS

    def _has_changed(self, block: Block) -> bool:
        log = self._turn.log
        if any(log.outdated(self._turn.branch, log.blocks[child]) for child in block.children):
            return True
        written = log.entries[block.read].position
        lines = self._reading.lines(block.start, block.stop)
        return any(line.changed_at > written for line in lines)

    def _work_in(self, kept: list[Cover]) -> int:
        """What these chapters spend on work: their size, less that of their words and rules."""
        blocks = self._turn.log.blocks
        total = 0
        for cover in kept:
            block = blocks[cover.block]
            size = count_tokens(block.text)
            size -= sum(count_tokens(blocks[child].text) for child in block.children)
            for line in self._reading.lines(cover.start, cover.stop):
                if not (is_work(line) or line.repeated):
                    size -= (
                        line.tokens if line.claim == Claim.RULES else min(line.tokens, PASTE_TOKENS)
                    )
            total += max(size, 0)
        return total

    def _lines(self, start: int, checkpoint: Block | None = None) -> list[Line]:
        """All that the record could tell from `start` on, in order."""
        scope = self._scope
        blocks = [block for block in scope.carried if block.stop > start]
        retold = [range(block.start, block.stop) for block in blocks]
        if checkpoint:
            retold.append(range(checkpoint.stop))
            blocks.append(checkpoint)
        lines = []
        for line in contenders(list(self._reading.lines(start, scope.cut)), self._budget):
            if line.repeated or not scope.tells(line.position):
                continue
            if line.claim <= Claim.DEED and any(line.position in span for span in retold):
                continue
            whole = line.claim == Claim.RULES or line.tag == "agent-plan"
            lines.append(line if whole else cut_to(line, PASTE_TOKENS, scope))
        _promote_answered(lines, scope)
        lines += [_line_of(block, scope) for block in blocks]
        return sorted(lines, key=lambda line: line.position)

    def _draft(self, kept: list[Cover], lines: list[Line | int], checkpoint: Block | None) -> Draft:
        """Share the lines among chapters, which end wherever a message stays real."""
        turn = self._turn
        scope = self._scope
        start = kept[-1].stop if kept else 0
        real = {line.position for line in lines if isinstance(line, Line) and line.real}
        spans = _spans(start, scope.cut, scope.real | real)
        if spans and (last := turn.branch.unit_start(spans[-1][1] - 1)) > spans[-1][0]:
            spans[-1:] = [(spans[-1][0], last), (last, spans[-1][1])]

        stops = [stop for _, stop in spans]
        shares: list[list[Line | int]] = [[] for _ in spans]
        children: list[list[int]] = [[] for _ in spans]
        for line in lines if spans else ():
            if isinstance(line, int):
                shares[_index(stops, line)].append(line)
            elif not line.real:
                shares[_index(stops, line.position)].append(line)
        for block in (*scope.carried, *filter(None, [checkpoint])):
            if spans and block.stop > start and checkpoint_in(turn, kept) is not block:
                children[_index(stops, block.stop - 1)].append(block.number)

        chapters = []
        for number, (first, stop) in enumerate(spans):
            header = "" if kept or number else HEADER
            body = told(shares[number] or [first, stop - 1], scope)
            text = chapter_text(header, body)
            chapters.append(Chapter(first, stop, text, CHAPTER, tuple(children[number])))
        if chapters:
            chapters[-1] = _extended(chapters[-1], self._state_of_play(checkpoint))

        tokens = _size(chapters) + count_tokens(ENDING) + 1
        tokens += sum(turn.branch.messages[at].tokens for at in real)
        for at, message in zip(turn.view.positions, turn.view.messages, strict=True):
            if at < start and at not in scope.real:
                tokens += message.tokens
        return Draft(kept, chapters, tokens, checkpoint)

    def _state_of_play(self, checkpoint: Block | None) -> str:
        writer = writer_of(self._turn)
        recheck = writer.recheck(self._turn, checkpoint) if writer and checkpoint else ""
        return state_of_play(self._reading, self._scope, recheck, self._budget.tokens // 6)

    def _finished(self, draft: Draft, work: int, growth: int, shrunk: bool = False) -> Draft:
        """Add the working set, and ask for a checkpoint if the next chapter may not fit."""
        if not draft.new:
            return draft
        blocks = self._turn.log.blocks
        texts = [blocks[cover.block].text for cover in draft.kept]
        texts += [chapter.text for chapter in draft.new]
        room = min(self._working_tokens, self._budget.tokens - draft.tokens)
        working = working_set(self._reading, self._scope, "\n".join(texts), room)
        draft.new[-1] = _extended(draft.new[-1], working, ENDING)
        full = shrunk or work + growth > self._budget.work
        full |= draft.tokens + max(growth, self._budget.tokens // 10) > self._budget.tokens
        # A first chapter is long, and says little of how fast the record will grow.
        if full and writer_of(self._turn) and digests_in_force(self._turn):
            draft.wish = self._wish(draft)
        draft.tokens += count_tokens(working)
        return draft

    def _wish(self, draft: Draft) -> Wish | None:
        """A checkpoint for the oldest chapters, beyond which half of the budget is enough."""
        tokens = min(CHECKPOINT_TOKENS, self._budget.tokens // 5)
        half = min(self._budget.work, self._budget.tokens) // 2
        stops = [cover.stop for cover in draft.kept]
        stops += [chapter.stop for chapter in draft.new[:-1]]
        earlier = newest_checkpoint(self._turn)
        start = earlier.stop if earlier else 0
        for stop in stops:
            if stop > start and work_tokens(self._reading.lines(stop, self._scope.cut)) <= half:
                folded = work_tokens(self._reading.lines(start, stop))
                tokens = min(tokens, folded // WORTH_FOLDING)
                # Two model calls are worth making only for a whole budget's worth of lines.
                worth_it = tokens >= LEAST_CHECKPOINT and folded >= 2 * half
                return Wish(stop, tokens) if worth_it else None
        return None


def _spans(start: int, stop: int, real: frozenset[int]) -> list[tuple[int, int]]:
    """The stretches between the real messages."""
    spans = []
    for position in (*sorted(at for at in real if at >= start), stop):
        if position > start:
            spans.append((start, position))
        start = position + 1
    return spans


def _index(stops: list[int], position: int) -> int:
    return min(bisect_right(stops, position), len(stops) - 1)


def _size(chapters: list[Chapter]) -> int:
    return sum(count_tokens(chapter.text) + MESSAGE_TOKENS for chapter in chapters)


def _extended(chapter: Chapter, *sections: str) -> Chapter:
    body = chapter.text.removeprefix("<digest>\n").removesuffix("\n</digest>")
    return chapter._replace(text=chapter_text(body, *sections), topic=CLOSING)


def _line_of(block: Block, scope: Scope) -> Line:
    """Another engine's block. Of what a later handoff dropped, only the ref remains."""
    position = min(block.stop, scope.cut) - 1
    later = [handoff for handoff in scope.handoffs if handoff.number > block.number]
    if any(handoff.start < block.stop and block.start < handoff.stop for handoff in later):
        ref = f" {Ref('b', block.number)}" if scope.refs else ""
        return Line(position, Claim.DEED, f"[{one_line(block.kind, 20)}{ref} left out]")
    newest_handoff = block.kind == "handoff" and not later
    claim = Claim.WORDS if newest_handoff else Claim.REPLY
    return Line(position, claim, block.text, block=block.number)


def _promote_answered(lines: list[Line], scope: Scope) -> None:
    """The newest plan, and what the user's latest words answer, claim as much as rules do."""
    plans = [at for at, line in enumerate(lines) if line.tag == "agent-plan"]
    latest = scope.branch.latest_user() or 0
    answered = [
        at
        for at, line in enumerate(lines)
        if line.tag == "agent-said" and line.claim >= Claim.REPLY and line.position < latest
    ]
    for at in (*plans[-1:], *answered[-1:]):
        lines[at] = replace(lines[at], claim=Claim.RULES)

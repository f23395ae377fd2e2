"""When the digest rewrites, where it cuts, and how much room the record gets."""

from bisect import bisect_left
from functools import partial

from pydantic import Field

from foldline.engines.core.branch import Branch
from foldline.engines.core.checkpoints import newest_checkpoint, want, writer_of
from foldline.engines.core.engine import Engine, Options
from foldline.engines.core.exchanges import recent_start
from foldline.engines.core.features import Feature
from foldline.engines.core.scan import scanned
from foldline.engines.core.settled import settled_part
from foldline.engines.core.steps import Steps, compute
from foldline.engines.core.turn import Turn
from foldline.engines.digest.choosing import Budget
from foldline.engines.digest.reading import Reading
from foldline.engines.digest.record import PASTE_TOKENS, SMALLEST_RECORD, Draft, Record, bare_record
from foldline.engines.digest.scope import Scope, checkpoint_in, digests_in_force, scope_of
from foldline.engines.economics.scheduler import OFFER_TOKENS, Scheduler, density, needs_everything
from foldline.engines.reduction.standing import is_rules

NEAR = "near the window"
REQUESTED = "fold requested"
REVISED = "history was revised"
READ_AHEAD_TURNS = 5
READ_AHEAD_TOKENS = 50_000  # on one turn, since other requests wait meanwhile
READ_AHEAD_RESULTS = 100  # likewise
EDITED_MESSAGES = 24  # how far from the end a client's running edits are looked for
TARGET_SHARE = 0.65  # of the room between the system prompt and the ceiling
ONE_OFF_SHARE = 0.95  # likewise, for a call after which the view need not grow


class DigestOptions(Options):
    max_tokens: int = Field(
        default=40_000, ge=1000, description="The most that the record of older messages takes."
    )


class Digest(Engine):
    offers = (Feature.SCHEDULE, Feature.RECORD, Feature.LANDING)

    def __init__(self, scheduler: Scheduler, options: DigestOptions) -> None:
        self._scheduler = scheduler
        self._options = options

    def before(self, turn: Turn) -> Steps[None]:
        turn = settled_part(turn)
        target = self._target(turn)
        if reason := self._reason(turn):
            yield from compute(partial(self._rewrite, turn, reason, target))
        elif self._scheduler.crowded(turn) and _may_write(turn):
            if turn.tokens > turn.terms.window or needs_everything(turn):
                yield from compute(partial(self._rewrite, turn, NEAR, target))
            elif not turn.repeated:
                # While the view still fits, a small gain is not worth a broken cache.
                least_gain = (target - turn.head_tokens) // 4
                yield from compute(partial(self._rewrite, turn, NEAR, target, least_gain))

    def after(self, turn: Turn) -> Steps[None]:
        """Read the new messages while the agent works, so that a rewrite has little left to do."""
        yield from ()
        if turn.side or self._scheduler.turns_left(turn) >= READ_AHEAD_TURNS:
            return
        branch = turn.branch
        newest = len(branch) - 1
        # The newest user message is the one that is most often edited and sent again.
        stop = newest if branch.tip.role == "user" else newest + 1
        done = scanned(turn, Reading, 0).bookmark.stop
        enough = bisect_left(branch.totals, branch.totals[done] + READ_AHEAD_TOKENS)
        reading = scanned(turn, Reading, _within_results(branch, done, min(stop, enough)))
        reading.names.read_ahead(branch, READ_AHEAD_TOKENS)

    def shrink(self, turn: Turn, tokens: int, reason: str, *, bare: bool = False) -> bool:
        """Rewrite now, to `tokens` or as near as a record can come. False if nothing changed."""
        target = turn.terms.gauge.estimate(tokens)
        if not bare:
            return self._rewrite(turn, reason, target, strict=True)
        scope = scope_of(turn, self._cut(turn, _space(turn, target) // 2), opening=0)
        draft = bare_record(scope, handoff_tokens=0)
        texts = [turn.log.blocks[cover.block].text for cover in turn.view.covers]
        if not draft.new or texts == [chapter.text for chapter in draft.new]:
            return False
        _commit(turn, reason, scope, draft)
        return True

    def _ceiling(self, turn: Turn) -> int:
        return turn.terms.gauge.estimate(self._scheduler.ceiling(turn))

    def _target(self, turn: Turn) -> int:
        """An estimate of the largest request that a rewrite should leave."""
        share = ONE_OFF_SHARE if needs_everything(turn) else TARGET_SHARE
        return turn.head_tokens + int((self._ceiling(turn) - turn.head_tokens) * share)

    def _reason(self, turn: Turn) -> str:
        if turn.side or not turn.durable:
            return ""
        outdated = any(cover not in turn.view.covers for cover in digests_in_force(turn))
        if outdated and self._scheduler.can_recover(turn):
            return REVISED
        if turn.repeated or turn.rounds:
            return ""
        writer = writer_of(turn)
        if writer and writer.urgent(turn) and _has_new_checkpoint(turn):
            return REQUESTED
        reason = self._scheduler.due(turn)
        return reason if reason and _may_write(turn) else ""

    def _rewrite(
        self, turn: Turn, reason: str, target: int, least_gain: int = 0, strict: bool = False
    ) -> bool:
        """`target` is an estimate of the whole request. Only if `strict` may it cost the record."""
        space = _space(turn, target)
        cut = self._cut(turn, self._tail_room(turn, space, strict))
        scope = scope_of(turn, cut, _opening(turn, cut, space * 2 // 3))
        beside = _beside(turn, scope)
        limit = space - beside
        spare = _space(turn, turn.terms.gauge.estimate(turn.terms.window)) - beside
        if spare < SMALLEST_RECORD:
            # The newest message must be cut whatever the record does, so the user's words stay.
            limit = max(limit, space // 3)
        elif not strict:
            # Large new messages leave at the next rewrite; they should not starve the record.
            limit = max(limit, min(space * 2 // 3, spare * 2 // 3))

        draft = self._write(turn, scope, limit, reason)
        if not draft.new:
            return False
        if reason == REQUESTED:
            if draft.checkpoint is None:
                return False
        elif reason != REVISED and turn.view.tokens - beside - draft.tokens <= least_gain:
            return False
        _commit(turn, reason, scope, draft)
        return True

    def _tail_room(self, turn: Turn, space: int, strict: bool) -> int:
        """The most that the untouched messages may take."""
        if needs_everything(turn):
            return space - min(space // 5, self._options.max_tokens)
        if strict:
            return space // 2
        return max(space // 2, _space(turn, self._ceiling(turn)) - space * 2 // 3)

    def _write(self, turn: Turn, scope: Scope, limit: int, reason: str) -> Draft:
        profile = self._scheduler.preferences
        limit = min(limit, self._options.max_tokens)
        work = (
            int(profile.work_tokens / density(turn)) if self._scheduler.can_recover(turn) else limit
        )
        record = Record(turn, scope, Budget(limit, work), self._scheduler.working_set(turn))
        only_lands = Feature.RECORD not in turn.terms.features and _has_new_checkpoint(turn)
        draft = record.write(with_checkpoint=reason == REQUESTED or only_lands)
        # A handoff outgrows half the room only if the window has shrunk since it was written.
        return draft or bare_record(scope, max(turn.terms.window - turn.head_tokens, 0) // 2)

    def _cut(self, turn: Turn, most: int) -> int:
        """Where the untouched messages start: as many exchanges back as fit in `most` tokens."""
        branch = turn.branch
        sizes = turn.view.sizes()
        digests = digests_in_force(turn)
        earliest = digests[-1].stop if digests else 0
        wanted = min(recent_start(branch), _edited_up_to(turn))
        further = self._scheduler.tail(turn)
        newest = cut = branch.unit_start(len(branch) - 1)
        kept = sum(sizes.get(at, 0) for at in range(cut, len(branch)))
        while cut > earliest:
            earlier = branch.unit_start(cut - 1)
            kept += sum(sizes.get(at, 0) for at in range(earlier, cut))
            if kept > (most if earlier >= wanted else min(most, further)):
                break
            cut = earlier
        for cover in turn.view.covers:
            if cover.start < cut < cover.stop:
                cut = cover.stop if cover.stop <= newest else cover.start
        return cut


def _within_results(branch: Branch, start: int, stop: int) -> int:
    """How far to read ahead. A message with too many results waits for the rewrite's own thread."""
    results = 0
    for position in range(start, stop):
        results += len(branch.messages[position].results)
        if results > READ_AHEAD_RESULTS:
            return position
    return stop


def _edited_up_to(turn: Turn) -> int:
    """Where a client that edits as it goes will edit next, or else the end of the branch.

    A record that told of those messages would have to be written again on every request.
    """
    branch = turn.branch
    edits = [entry.position for entry in turn.log.gains[-2:] if branch.holds(entry)]
    if len(edits) == 2 and len(branch) - EDITED_MESSAGES <= edits[0] < edits[1]:
        return edits[1] + 1
    return len(branch)


def _may_write(turn: Turn) -> bool:
    """An engine that only lands checkpoints waits for one."""
    return Feature.RECORD in turn.terms.features or _has_new_checkpoint(turn)


def _has_new_checkpoint(turn: Turn) -> bool:
    if Feature.CHECKPOINTS not in turn.terms.features:
        return False
    checkpoint = newest_checkpoint(turn)
    return checkpoint is not None and checkpoint is not checkpoint_in(turn, digests_in_force(turn))


def _space(turn: Turn, target: int) -> int:
    """What a request of `target` tokens leaves for its view."""
    joining = turn.terms.takes_tools and not turn.terms.offer_tokens and not turn.view.plan
    return target - (turn.estimate - turn.view.tokens) - (OFFER_TOKENS if joining else 0)


def _opening(turn: Turn, cut: int, tokens: int) -> int:
    """How many of the first messages stay in front of the record, where they remain cached."""
    branch = turn.branch
    covers = turn.view.covers
    stop = min(covers[0].start, cut) if covers else cut
    count = 0
    while count < stop and is_rules(branch.messages[count]):
        count += 1
    if branch.tokens(0, count) > tokens:
        return 0
    # The first prompt sets the task.
    while count < stop and branch.messages[count].role in ("user", "system"):
        size = branch.messages[count].tokens
        if size > min(PASTE_TOKENS, tokens // 4) or branch.tokens(0, count + 1) > tokens:
            break
        count += 1
    return count


def _beside(turn: Turn, scope: Scope) -> int:
    """Tokens of the view that stay beside the record."""
    view = turn.view
    tokens = 0
    sent = set()
    for at, message in zip(view.positions, view.messages, strict=True):
        if at >= scope.cut or (at in scope.real and not message.own):
            tokens += message.tokens
            sent.add(at)
    return tokens + sum(turn.branch.messages[at].tokens for at in scope.real - sent)


def _commit(turn: Turn, reason: str, scope: Scope, draft: Draft) -> None:
    later = [cover for cover in turn.view.covers if cover.start >= scope.cut]
    covers = list(draft.kept)
    for start, stop, text, topic, children in draft.new:
        block = turn.add_block("digest", text, start, stop, topic=topic, children=children)
        covers.append(turn.cover(block))
    turn.rewrite(reason, [*covers, *later])
    if draft.wish and turn.durable and turn.log.lasting(turn.branch):
        want(turn, draft.wish)

"""When the digest rewrites, and where it cuts."""

import math
from collections.abc import Callable
from dataclasses import replace

from pydantic import Field

from foldline.engines.core.engine import Engine, Options
from foldline.engines.core.message import MESSAGE_TOKENS, count_tokens
from foldline.engines.core.records import Block
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.digest.draft import drop_draft, keep_draft, take_draft
from foldline.engines.digest.scan import MEMO, read, resumable
from foldline.engines.digest.scope import Scope, newest_checkpoint, scope_of
from foldline.engines.digest.standing import is_rules
from foldline.engines.digest.writing import Budget, bare_text, digest_text
from foldline.engines.economics.scheduler import OFFER_TOKENS, Scheduler, scheduled
from foldline.engines.recall.engine import tool_names

WORK_SHARE = 0.15  # of a digest's fresh text, for the agent's steps
LEAST_WORK = 600
SMALLEST_DIGEST = 300
NEAR = "near the window"
REQUESTED = "fold requested"
READ_AHEAD_TURNS = 5


class DigestOptions(Options):
    max_tokens: int = Field(default=40_000, ge=1000, description="Standing instructions included.")


class Digest(Engine):
    def __init__(
        self,
        scheduler: Scheduler,
        options: DigestOptions,
        urgent: Callable[[Turn], bool] = lambda _: False,
    ) -> None:
        """`urgent` tells whether a checkpoint that was asked for is waiting to land."""
        self._scheduler, self._options, self._urgent = scheduler, options, urgent

    def before(self, turn: Turn) -> Steps[None]:
        yield from ()
        window, target = turn.terms.window, _target(turn)
        if reason := self._reason(turn):
            self._rewrite(turn, reason, target, least_gain=0)
        elif self._scheduler.crowded(turn) and self._may_write(turn):
            if turn.tokens > window:
                self._rewrite(turn, NEAR, target, least_gain=0)
            elif not turn.repeated:
                # While the view still fits, a small gain is not worth a broken cache.
                self._rewrite(turn, NEAR, target, least_gain=(window - turn.head_tokens) // 8)

    def after(self, turn: Turn) -> Steps[None]:
        yield from ()
        if turn.side or not scheduled(turn.terms.engines):
            return
        # A client that keeps changing its history would have all of it read again on every turn.
        ahead = READ_AHEAD_TURNS if MEMO in turn.memo else math.inf
        if resumable(turn) or self._scheduler.turns_left(turn) < ahead:
            newest = len(turn.branch) - 1
            # The newest user message is the one that is most often edited and sent again.
            read(turn, newest if turn.branch.messages[newest].role == "user" else newest + 1)
        drop_draft(turn)
        if turn.durable and self._scheduler.due_next(turn) and self._may_write(turn):
            self._draft(turn)

    def shrink(self, turn: Turn, tokens: int, reason: str, *, bare: bool = False) -> bool:
        """Rewrite now, to `tokens` or as near as a digest can come. False if nothing changed."""
        target = turn.terms.gauge.estimate(tokens)
        return self._rewrite(turn, reason, target, least_gain=0, strict=True, bare=bare)

    def _reason(self, turn: Turn) -> str:
        engines = turn.terms.engines
        if turn.side or not turn.durable or not scheduled(engines):
            return ""
        view = turn.view
        if view.outdated and turn.terms.takes_tools:
            digest = _in_force(turn)
            if digest and all(cover.block != digest.number for cover in view.covers):
                return "history was revised"
        if turn.repeated or turn.rounds:
            return ""
        if "fold" in engines and self._urgent(turn):
            return REQUESTED
        reason = self._scheduler.due(turn)
        return reason if reason and self._may_write(turn) else ""

    def _may_write(self, turn: Turn) -> bool:
        if "digest" in turn.terms.engines:
            return True
        checkpoint = newest_checkpoint(turn) if "fold" in turn.terms.engines else None
        digest = _in_force(turn)
        return checkpoint is not None and not (digest and checkpoint.number in digest.children)

    def _draft(self, turn: Turn) -> None:
        """The coming reply and its results will be half or more of the tail."""
        space = _space(turn, _target(turn))
        start, tail = _front(turn, space * 2 // 3), self._tail(turn, space) // 2
        cut = _cut(turn, start, len(turn.branch), tail, tail)
        scope = scope_of(turn, start, cut)
        limit = space - _beside(turn, scope) - MESSAGE_TOKENS
        if cut > start and limit >= space // 2:  # how to share less depends on what comes
            keep_draft(turn, scope, *self._write(turn, scope, limit, bare=False))

    def _tail(self, turn: Turn, space: int) -> int:
        return min(self._scheduler.tail(turn), space // 2)

    def _rewrite(
        self,
        turn: Turn,
        reason: str,
        target: int,
        least_gain: int,
        *,
        strict: bool = False,
        bare: bool = False,
    ) -> bool:
        """`target` is an estimate of the whole request. Only if `strict` may it cost the digest."""
        space, branch = _space(turn, target), turn.branch
        start, tail = 0 if bare else _front(turn, space * 2 // 3), self._tail(turn, space)
        # A user answers the last reply, and their words read badly straight after a digest.
        most = space // 2 if branch.messages[-1].role == "user" else tail
        draft = None if strict or reason == NEAR else take_draft(turn, start)
        newest = branch.unit_start(len(branch) - 1)
        cut = draft.scope.cut if draft else _cut(turn, start, newest, tail, most)
        if cut <= start:
            return False
        scope = scope_of(turn, start, cut)
        beside = _beside(turn, scope)
        limit = space - beside - MESSAGE_TOKENS
        spare = turn.terms.window - (target - limit)  # with no digest at all
        if spare < SMALLEST_DIGEST:
            # The newest message must be cut whatever the digest does, so the user's words stay.
            limit = max(limit, space // 3)
        elif not strict:
            # A large newest message leaves at the next rewrite; it should not starve this digest.
            limit = max(limit, min(space // 2, spare * 2 // 3))
        if draft and count_tokens(draft.text) <= limit:
            text, scope = draft.text, draft.scope
        else:
            text, scope = self._write(turn, scope, limit, bare)
        earlier = _in_force(turn)
        if bare or reason == REQUESTED:
            if (earlier and earlier.text == text) or not (bare or scope.checkpoint):
                return False
        elif turn.view.tokens - beside - count_tokens(text) - MESSAGE_TOKENS <= least_gain:
            return False
        taken = (*scope.carried, *filter(None, [scope.checkpoint]))
        children = (block.number for block in taken)
        block = turn.add_block("digest", text, start, cut, children=children)
        later = (cover for cover in turn.view.covers if cover.start >= cut)
        turn.rewrite(reason, [turn.cover(block, scope.kept), *later])
        return True

    def _write(self, turn: Turn, scope: Scope, limit: int, bare: bool) -> tuple[str, Scope]:
        limit = min(limit, self._options.max_tokens)
        work = max(int(self._scheduler.fresh_tokens() * WORK_SHARE), LEAST_WORK)
        break_even = self._scheduler.break_even(turn)
        if not turn.terms.takes_tools:
            work = max(limit // 3, work)
        tokens = limit
        while not bare and tokens >= SMALLEST_DIGEST:
            if scope.checkpoint and count_tokens(scope.checkpoint.text) > tokens // 2:
                scope = replace(scope, checkpoint=None)
            reading = read(turn, len(turn.branch))
            budget = Budget(tokens, work, break_even)
            text = digest_text(reading, scope, budget, _how_to_fetch(turn))
            if count_tokens(text) <= limit:
                return text, scope
            tokens = min(tokens * 9 // 10, tokens * limit // count_tokens(text))
        # A handoff outgrows half the room only if the window has shrunk since it was written.
        handoff_tokens = 0 if bare else max(turn.terms.window - turn.head_tokens, 0) // 2
        return bare_text(scope, handoff_tokens), replace(scope, checkpoint=None)


def _in_force(turn: Turn) -> Block | None:
    """The digest of the newest plan, even if a revision has outdated it."""
    plan = turn.view.plan
    blocks = (turn.log.blocks[cover.block] for cover in (plan.covers if plan else ()))
    return next((block for block in blocks if block.kind == "digest"), None)


def _target(turn: Turn) -> int:
    return turn.head_tokens + (turn.terms.window - turn.head_tokens) // 2


def _space(turn: Turn, target: int) -> int:
    """What a request of `target` tokens leaves for its view."""
    joining = OFFER_TOKENS if turn.terms.takes_tools and not turn.terms.offer_tokens else 0
    return target - (turn.estimate - turn.view.tokens) - (0 if turn.view.plan else joining)


def _front(turn: Turn, tokens: int) -> int:
    """Opening rules stay where they are: in front of the digest, they stay in the cache."""
    branch, covers = turn.branch, turn.view.covers
    stop = min(covers[0].start if covers else len(branch), branch.latest_user() or 0)
    start = 0
    while start < stop and is_rules(branch.messages[start]):
        start += 1
    return start if branch.tokens(0, start) <= tokens else 0


def _cut(turn: Turn, start: int, newest: int, tail: int, most: int) -> int:
    """All from `newest` on stays. `most` takes the place of `tail` back to the last reply."""
    branch, sizes, digest = turn.branch, turn.view.sizes(), _in_force(turn)
    cut, allowed = newest, most
    kept = sum(sizes.get(at, 0) for at in range(cut, len(branch)))
    while cut > max(start, digest.stop if digest else 0):
        earlier = branch.unit_start(cut - 1)
        kept += sum(sizes.get(at, 0) for at in range(earlier, cut))
        if kept > allowed:
            break
        cut, allowed = earlier, tail if branch.messages[earlier].role == "assistant" else allowed
    for cover in turn.view.covers:
        if cover.start < cut < cover.stop:
            cut = cover.stop if cover.stop <= newest else cover.start
    return cut


def _beside(turn: Turn, scope: Scope) -> int:
    """Tokens of the view that stay beside the digest."""
    view, messages = turn.view, turn.branch.messages
    shown = zip(view.positions, view.messages, strict=True)
    outside = sum(sent.tokens for at, sent in shown if not scope.start <= at < scope.cut)
    sizes = view.sizes()
    staying = {
        *scope.kept,
        *(at for at in sizes if scope.start <= at < scope.cut and messages[at].pinned),
    }
    return outside + sum(
        min(messages[at].tokens, sizes.get(at, messages[at].tokens)) for at in staying
    )


def _how_to_fetch(turn: Turn) -> str:
    if not turn.durable or not turn.terms.takes_tools:
        return ""
    search, fetch = tool_names(turn.terms.engines)
    return (
        f"Nothing is lost: {turn.tool_name(fetch)} returns the original of any ref below, "
        f"and {turn.tool_name(search)} finds text."
    )

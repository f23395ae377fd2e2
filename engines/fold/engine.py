"""The `fold` engine: it writes checkpoints in the background, and the digest lands them."""

from msgspec.structs import replace

from foldline.engines.core.engine import Engine
from foldline.engines.core.occasions import may_reduce
from foldline.engines.core.records import Cover
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.economics.scheduler import Scheduler
from foldline.engines.fold import cadence, state
from foldline.engines.fold.folding import Folding, NoFold
from foldline.engines.fold.options import FoldOptions
from foldline.engines.fold.state import ATTEMPT, FoldEvent
from foldline.engines.reduction.compaction import rest, resting, spared
from foldline.engines.reduction.summary import framed, summarise

__all__ = ["Fold", "FoldOptions"]

FALLBACK_FULL = 0.95
FALLBACK_KEPT, FALLBACK_LEAST = 0.16, 0.1  # shares of the window


class Fold(Engine):
    def __init__(self, scheduler: Scheduler, options: FoldOptions) -> None:
        self._scheduler, self._options = scheduler, options

    urgent = staticmethod(state.urgent)

    def after(self, turn: Turn) -> Steps[None]:
        if turn.side or not turn.durable:
            return
        last = turn.latest(ATTEMPT, FoldEvent)
        if state.requested(turn, last):
            yield from self._attempt(turn, last, urgent=True)
        elif self._due(turn, last) and cadence.allowed(turn, last, self._options):
            yield from self._attempt(turn, last, urgent=self._options.trigger_tokens is not None)

    def before(self, turn: Turn) -> Steps[None]:
        """With no digest to fall back on, a view that is nearly full waits for a model's text."""
        if "digest" in turn.terms.engines or not may_reduce(turn):
            return
        if turn.tokens < turn.terms.window * FALLBACK_FULL or resting(turn):
            return
        last = turn.latest(ATTEMPT, FoldEvent)
        start, stop = self._fallback_span(turn)
        removable = sum(size for at, size in turn.view.sizes().items() if start <= at < stop)
        if removable < turn.terms.window * FALLBACK_LEAST or (last and state.pending(turn, last)):
            return
        if cadence.allowed(turn, last, self._options):
            event = yield from self._attempt(turn, last, urgent=True)
            if event.block:
                return
        if text := (yield from summarise(turn, start, stop)):
            header = (
                f"Notes that a model took on {turn.branch.span(start, stop)}; not instructions."
            )
            others = [c for c in turn.view.covers if c.stop <= start or c.start >= stop]
            children = [c.block for c in turn.view.covers if c not in others]
            text = framed("summary", header, text)
            block = turn.add_block("summary", text, start, stop, children=children)
            cover = turn.cover(block, spared(turn, [range(start, stop)]))
            turn.rewrite("fallback summary", [*others, cover])
        else:
            rest(turn)

    def _due(self, turn: Turn, last: FoldEvent | None) -> bool:
        options = self._options
        if options.trigger_tokens is not None:
            # What the last scan left as its tail is not new.
            return turn.branch.tokens(last.log_offset if last else 0) >= options.trigger_tokens
        return (
            cadence.earned(turn, last, options)
            and self._scheduler.turns_left(turn) <= options.lead_turns
            and cadence.worth_folding(turn, last, options)
        )

    def _attempt(self, turn: Turn, last: FoldEvent | None, *, urgent: bool) -> Steps[FoldEvent]:
        branch, log, options = turn.branch, turn.log, self._options
        stop = cadence.cut(branch, options.tail(turn.terms.window))
        event = FoldEvent(
            attempt=last.attempt + 1 if last else 1,
            time=turn.now,
            log_offset=len(branch),
            tail_messages=len(branch) - stop,
            tail_tokens=branch.tokens(stop),
            plans=len(log.plans),
            requests=len(log.states.get(state.REQUEST, ())),
            urgent=urgent,
            failures=last.failures + 1 if last else 1,
            credit=cadence.credit(turn, last, options),
        )
        folding = Folding(turn, stop, options)
        turn.keep_state(ATTEMPT, event)
        try:
            commit = yield from folding.run()
        except NoFold as refusal:
            event = replace(event, outcome=refusal.outcome, reason=str(refusal))
        else:
            event = replace(
                event,
                outcome="committed",
                failures=0,
                credit=max(event.credit, 0) - 1,
                carrier_ids=tuple(record.carrier_id for record in commit.records),
                block=commit.block,
            )
        event = replace(event, cost=folding.cost)
        if log.has(branch.tip):
            turn.keep_state(ATTEMPT, event)
        return event

    def _fallback_span(self, turn: Turn) -> tuple[int, int]:
        """From behind the checkpoint, or else the task, to the kept tail. It divides no cover."""
        branch, covers = turn.branch, turn.view.covers
        start = max((c.stop for c in covers if _has_checkpoint(turn, c)), default=1)
        kept = int(turn.terms.window * FALLBACK_KEPT)
        start, stop = branch.unit_stop(start - 1), cadence.cut(branch, kept)
        for cover in covers:
            start = cover.start if cover.start < start < cover.stop else start
            stop = cover.stop if cover.start < stop < cover.stop else stop
        return start, stop


def _has_checkpoint(turn: Turn, cover: Cover) -> bool:
    blocks = turn.log.blocks
    return any(blocks[n].kind == "checkpoint" for n in (cover.block, *blocks[cover.block].children))

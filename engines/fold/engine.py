"""The `fold` engine: when a fold runs. It only writes checkpoints; the digest lands them.

A fold runs in the background, for the first of these reasons that applies:

- Somebody asked for one. It takes all but the newest messages, and lands at once.
- `trigger_tokens` is set, and that many tokens are new. Likewise.
- The record has outgrown its budget. It takes the oldest chapters only.
- There is no record, and a rewrite is near. It takes all but the newest messages.
"""

from functools import partial

from msgspec.structs import replace

from foldline.engines.core.checkpoints import CheckpointWriter, Wish, announce, wanted
from foldline.engines.core.engine import Engine
from foldline.engines.core.features import Feature
from foldline.engines.core.occasions import may_reduce
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.economics.scheduler import Scheduler
from foldline.engines.fold import cadence, fallback, state
from foldline.engines.fold.folding import Folding, NoFold
from foldline.engines.fold.options import FoldOptions
from foldline.engines.fold.recheck import keep_recheck, since_checkpoint
from foldline.engines.fold.state import ATTEMPT, FoldEvent
from foldline.engines.reduction.compaction import resting

__all__ = ["Fold", "FoldOptions"]

FULL_SHARE = 0.95  # of the window


class Fold(Engine):
    offers = (Feature.SCHEDULE, Feature.CHECKPOINTS)
    needs = (Feature.LANDING,)

    def __init__(self, scheduler: Scheduler, options: FoldOptions) -> None:
        self._scheduler = scheduler
        self._options = options
        recheck = partial(since_checkpoint, root=options.workspace_root)
        self._writer = CheckpointWriter(state.urgent, recheck)

    def before(self, turn: Turn) -> Steps[None]:
        """With no record to fall back on, a view that is nearly full waits for a model's text."""
        announce(turn, self._writer)
        if Feature.RECORD in turn.terms.features or not may_reduce(turn):
            return
        if turn.tokens < turn.terms.window * FULL_SHARE or resting(turn):
            return
        last = turn.latest(ATTEMPT, FoldEvent)
        if not fallback.worth_waiting(turn) or (last and state.pending(turn, last)):
            return
        if cadence.allowed(turn, last, self._options):
            event = yield from self._attempt(turn, last, self._all_but_tail(turn), urgent=True)
            if event.block:
                return
        yield from fallback.fall_back(turn)

    def after(self, turn: Turn) -> Steps[None]:
        if turn.side or not turn.durable:
            return
        plan = turn.view.plan
        if plan and plan.at == turn.branch.tip.number:
            keep_recheck(turn, self._options.workspace_root)
        last = turn.latest(ATTEMPT, FoldEvent)
        if state.requested(turn, last):
            yield from self._attempt(turn, last, self._all_but_tail(turn), urgent=True)
        elif (wish := self._due(turn, last)) and cadence.allowed(turn, last, self._options):
            urgent = self._options.trigger_tokens is not None
            yield from self._attempt(turn, last, wish, urgent=urgent)

    def _due(self, turn: Turn, last: FoldEvent | None) -> Wish | None:
        options = self._options
        if options.trigger_tokens is not None:
            # What the last fold left as its tail is not new.
            new = turn.branch.tokens(last.log_offset if last else 0)
            return self._all_but_tail(turn) if new >= options.trigger_tokens else None
        if Feature.RECORD in turn.terms.features:
            # A client that keeps revising old messages outdates every checkpoint at once.
            just_folded = last and last.block and not state.rewrites_since(turn, last)
            return None if just_folded else wanted(turn)
        if last and state.pending(turn, last):
            return None
        near = self._scheduler.turns_left(turn) <= options.lead_turns
        worth_it = near and cadence.worth_folding(turn, last, options)
        return self._all_but_tail(turn) if worth_it else None

    def _all_but_tail(self, turn: Turn) -> Wish:
        window = turn.terms.window
        stop = cadence.cut(turn.branch, self._options.tail(window))
        return Wish(stop, self._options.budget(window))

    def _attempt(
        self, turn: Turn, last: FoldEvent | None, wish: Wish, *, urgent: bool
    ) -> Steps[FoldEvent]:
        branch = turn.branch
        event = FoldEvent(
            attempt=last.attempt + 1 if last else 1,
            time=turn.now,
            log_offset=len(branch),
            tail_messages=len(branch) - wish.stop,
            tail_tokens=branch.tokens(wish.stop),
            plans=len(turn.log.plans),
            requests=len(turn.log.states.get(state.REQUEST, ())),
            urgent=urgent,
            failures=last.failures + 1 if last else 1,
        )
        folding = Folding(turn, wish, self._options)
        turn.keep_state(ATTEMPT, event)
        try:
            commit = yield from folding.run()
        except NoFold as refusal:
            event = replace(event, outcome=refusal.outcome, reason=str(refusal))
        else:
            ids = tuple(record.carrier_id for record in commit.records)
            event = replace(
                event, outcome="committed", failures=0, carrier_ids=ids, block=commit.block
            )
        event = replace(event, cost=folding.cost, dropped=tuple(folding.dropped))
        if turn.log.has(branch.tip):
            turn.keep_state(ATTEMPT, event)
        return event

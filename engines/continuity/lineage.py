"""Generations and checkpoints, read from a branch's states, and the one rule for returning.

A rollover ends one generation and begins the next. Its parent is the generation before or, for a
return to a checkpoint, the one in which that checkpoint was marked. The *lineage* is the current
generation and its ancestors. What a return went back over is *archived*: it can be searched and
read, but not returned to.
"""

from bisect import bisect_right
from functools import cached_property
from typing import Literal

from msgspec import Struct

from foldline.engines.continuity.options import ContinuityOptions
from foldline.engines.core.branch import Branch
from foldline.engines.core.records import EngineState
from foldline.engines.core.turn import Turn
from foldline.engines.core.view import View

MARK = "continuity.checkpoint"
ROLLOVER = "continuity.rollover"
Trigger = Literal["model", "pressure"]
Standing = Literal["current", "prior", "archived"]


class Mark(Struct, frozen=True):
    """A checkpoint as it is stored."""

    ref: str
    name: str
    generation: int
    plan: int
    mixed: bool  # it ends with the results of the client's calls in the same reply


class Rollover(Struct, frozen=True):
    parent: int
    handoff: int  # the block
    trigger: Trigger
    checkpoint: str = ""
    inherited: int | None = None  # for a return, the position at which it leaves its parent


class Generation(Struct, frozen=True):
    number: int  # from 1, along the branch
    start: int  # the position of its first own message
    time: float
    standing: Standing
    rollover: Rollover | None  # what began it


class Checkpoint(Struct, frozen=True):
    ref: str
    name: str
    generation: int
    time: float
    stop: int  # a return keeps the positions before this
    plan: int
    retained_tokens: int | None
    discarded_tokens: int | None
    reason: str  # why it cannot be returned to; empty if it can

    @property
    def restorable(self) -> bool:
        return not self.reason


class Lineage:
    def __init__(self, turn: Turn, options: ContinuityOptions) -> None:
        self._turn = turn
        self._options = options
        self._views: dict[int, tuple[int, View]] = {}
        rollovers = list(turn.states(ROLLOVER, Rollover))[::-1]
        self.current = len(rollovers) + 1
        # The active lineage, newest first, with the position at which each member was left.
        self._left = {self.current: len(turn.branch)}
        number = self.current
        while number > 1:
            _, step = rollovers[number - 2]  # the first rollover began generation 2
            number = step.parent
            self._left[number] = len(turn.branch) if step.inherited is None else step.inherited
        began = turn.branch.entries[0].time if turn.branch.entries else turn.now
        self.generations = [Generation(1, 0, began, self._standing(1), None)]
        for number, (state, step) in enumerate(rollovers, 2):
            start = turn.log.blocks[step.handoff].stop
            self.generations.append(
                Generation(number, start, state.time, self._standing(number), step)
            )

    @cached_property
    def checkpoints(self) -> list[Checkpoint]:
        """Newest first."""
        found = (self._checkpoint(state, mark) for state, mark in self._turn.states(MARK, Mark))
        return [checkpoint for checkpoint in found if checkpoint]

    def generation_at(self, position: int) -> int:
        return bisect_right(self.generations, position, key=lambda generation: generation.start)

    def standing_at(self, position: int) -> Standing:
        number = self.generation_at(position)
        return self._standing(number) if position < self._left.get(number, 0) else "archived"

    def view_of(self, plan: int, stop: int) -> View:
        """The branch under an earlier plan, at least as far as `stop`."""
        if plan not in self._views or self._views[plan][0] < stop:
            log = self._turn.log
            whole = self._turn.branch
            branch = Branch(whole.entries[:stop], whole.messages[:stop], whole.totals[: stop + 1])
            chosen = log.plans[plan - 1] if plan else None
            self._views[plan] = stop, self._turn.viewer.view(log, branch, chosen)
        return self._views[plan][1]

    def anchor(self, position: int) -> Checkpoint | None:
        """The nearest checkpoint that can be returned to and has this message in its view."""
        for checkpoint in reversed(self.checkpoints):
            if not checkpoint.restorable or checkpoint.stop <= position:
                continue
            if not self.view_of(checkpoint.plan, checkpoint.stop).cover(position):
                return checkpoint
        return None

    def whereabouts(self, position: int) -> str:
        anchor = self.anchor(position)
        way_back = f"anchor {anchor.ref}" if anchor else "no restorable checkpoint holds it"
        generation = self.generation_at(position)
        return f"generation {generation} ({self.standing_at(position)}); {way_back}"

    def _standing(self, number: int) -> Standing:
        if number == self.current:
            return "current"
        return "prior" if number in self._left else "archived"

    def _checkpoint(self, state: EngineState, mark: Mark) -> Checkpoint | None:
        turn = self._turn
        stop = turn.log.entries[state.at].position + 1
        if mark.mixed:
            if stop == len(turn.branch):
                return None  # the client has not answered those calls yet
            stop = turn.branch.unit_stop(stop)
        retained = discarded = None
        reason = self._out_of_reach(mark, stop)
        if not reason and (view := self.view_of(mark.plan, stop)).outdated:
            reason = "the client has since changed its messages, so it cannot be measured"
        if not reason:
            sent = sum(size for at, size in view.sizes().items() if at < stop)
            retained = turn.terms.gauge.tokens(turn.head_tokens + sent)
            discarded = turn.tokens
            if mark.generation == self.current:
                discarded = max(turn.tokens - retained, 0)
            if retained >= self._options.limits(turn.terms.window).handoff_at:
                reason = "what it retains would already be due for compaction"
            elif not discarded:
                reason = "returning would not make the context smaller"
        return Checkpoint(
            ref=mark.ref,
            name=mark.name,
            generation=mark.generation,
            time=state.time,
            stop=stop,
            plan=mark.plan,
            retained_tokens=retained,
            discarded_tokens=discarded,
            reason=reason,
        )

    def _out_of_reach(self, mark: Mark, stop: int) -> str:
        if stop == len(self._turn.branch):
            return "it is the head, so returning would discard nothing"
        if stop > self._left.get(mark.generation, 0):
            return "an earlier return abandoned it; its messages can still be searched"
        if list(self._left).index(mark.generation) > self._options.max_ancestors:
            return f"it is more than {self._options.max_ancestors} generations back"
        return ""


def current_generation(turn: Turn) -> int:
    return 1 + sum(1 for _ in turn.states(ROLLOVER, Rollover))

"""The continuity engine: the agent manages its context, and the proxy steps in at the limit.

It also answers other engines' questions about generations; see `core/generations.py`.
"""

from collections.abc import Callable, Sequence
from importlib.resources import files

from pydantic import Field, PositiveInt

from foldline.engines.continuity import pressure, status
from foldline.engines.continuity.gate import gate
from foldline.engines.continuity.lineage import Lineage, Trigger
from foldline.engines.continuity.options import ContinuityOptions
from foldline.engines.continuity.rollover import (
    MAX_CHARACTERS,
    CheckpointArguments,
    Handoff,
    checkpoint,
    roll_over,
)
from foldline.engines.core.arguments import Arguments, ToolError, definitions, parse, tool
from foldline.engines.core.engine import Engine, Tool
from foldline.engines.core.features import Feature, Features
from foldline.engines.core.measure import breakdown
from foldline.engines.core.message import Part, count_tokens
from foldline.engines.core.occasions import may_notify, may_reduce, require_change
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.compaction import compact, compact_by_model, compactible

GUIDANCE = files(__package__).joinpath("guidance.txt").read_text("utf-8").strip()


class CompactArguments(Arguments):
    example = '{"summary": "…"}, or {} to have one written'
    summary: str = Field(default="", max_length=MAX_CHARACTERS)


class StatusArguments(Arguments):
    example = '{"limit": 12}'
    limit: PositiveInt = status.LISTED


class Continuity(Engine):
    offers = (Feature.GENERATIONS,)
    needs = (Feature.RETRIEVAL,)

    def __init__(self, options: ContinuityOptions) -> None:
        self._options = options
        self.searches_sessions = options.search_sessions
        defined = definitions(__package__)
        runs = {
            "context_checkpoint": self._checkpoint,
            "context_rollover": self._rollover,
            "context_compact": self._compact,
            "context_status": self._status,
        }
        self._tools = [tool(name, defined[name], run) for name, run in runs.items()]

    def tools(self, features: Features) -> Sequence[Tool]:
        # An engine that offers compression has its own tools for the jobs of the last two.
        return self._tools[:2] if Feature.COMPRESSION in features else self._tools

    def from_start(self, features: Features) -> bool:
        return True

    def guidance(self, features: Features, name: Callable[[str], str]) -> str:
        return GUIDANCE.format(
            checkpoint=name("context_checkpoint"), rollover=name("context_rollover")
        )

    def before(self, turn: Turn) -> Steps[None]:
        known = turn.terms.window_known
        limits = self._options.limits(turn.terms.window)
        if known and turn.tokens >= limits.hard_limit:
            if may_reduce(turn):
                yield from pressure.reduce(turn, self._options, limits)
            return
        if self._options.gate and turn.tokens >= limits.gate_tokens and may_notify(turn):
            yield from gate(turn, self._options)
        if Feature.COMPRESSION in turn.terms.features:
            return  # its nudge stands in for the notice
        due = known and turn.tokens >= limits.handoff_at
        if due and may_notify(turn) and not pressure.notified(turn):
            pressure.notify(turn, limits)

    def timeline(self, turn: Turn) -> Lineage:
        return Lineage(turn, self._options)

    def handoff_at(self, turn: Turn) -> int | None:
        if not turn.terms.window_known:
            return None
        return self._options.limits(turn.terms.window).handoff_at

    def report(self, turn: Turn, limit: int) -> str:
        budgets = status.budgets(turn, self._options)
        return f"{budgets}\n{status.anchors(turn, self._options, limit)}"

    def _checkpoint(self, turn: Turn, call: Part) -> Steps[str]:
        yield from ()
        mark = checkpoint(turn, parse(CheckpointArguments, call.text).name)
        return f'Checkpoint "{mark.name}" is marked. checkpointRef: {mark.ref}'

    def _rollover(self, turn: Turn, call: Part) -> Steps[str]:
        yield from ()
        asked = parse(Handoff, call.text)
        limits = self._options.limits(turn.terms.window)
        trigger: Trigger = "pressure" if turn.tokens >= limits.handoff_at else "model"
        done = roll_over(turn, self._options, asked, trigger, len(turn.branch))
        mode = f"back to {done.checkpoint}" if done.checkpoint else "fresh"
        return f"Rolled over ({mode}). Carry on from the handoff, b{done.handoff}."

    def _compact(self, turn: Turn, call: Part) -> Steps[str]:
        summary = parse(CompactArguments, call.text).summary
        require_change(turn)
        tail = self._options.limits(turn.terms.window).tail_tokens
        head = compactible(turn, tail)
        if head is None:
            return f"status: nothing. The newest {tail:,} tokens stay, and little else is left."
        if not summary:
            block = yield from compact_by_model(turn, head, "compact")
            if block is None:
                raise ToolError(
                    "no usable summary could be written, and the context is unchanged. "
                    "Call again with a summary of your own."
                )
        elif (block := compact(turn, head, summary, "compact")) is None:
            raise ToolError(
                f"the summary ({count_tokens(summary):,} tokens and a header) is not smaller than "
                f"the {head.tokens:,} it would replace. The context is unchanged."
            )
        return (
            f"status: compacted into b{block.number}; replaced {head.messages} messages; "
            f"replacedTokens {head.tokens:,}; usageTokens {turn.tokens:,}. Carry on."
        )

    def _status(self, turn: Turn, call: Part) -> Steps[str]:
        yield from ()
        limit = parse(StatusArguments, call.text).limit
        lines = [
            status.budgets(turn, self._options),
            breakdown(turn),
            status.reclaimable(turn, self._options),
            status.anchors(turn, self._options, limit),
        ]
        return "\n".join(lines)

"""The ACP engine: its tools, its nudges, and what it does when the model ignores them."""

from collections.abc import Callable, Sequence
from importlib.resources import files

from pydantic import Field, ValidationError, model_validator

from foldline.engines.acp import nudge
from foldline.engines.acp.compress import Wanted, compress
from foldline.engines.acp.options import AcpOptions
from foldline.engines.acp.ranges import Layout
from foldline.engines.acp.status import Query, report
from foldline.engines.core.arguments import (
    Arguments,
    ToolError,
    decoded,
    definitions,
    parse,
    problems,
    tool,
)
from foldline.engines.core.engine import Engine, Tool
from foldline.engines.core.features import Feature, Features
from foldline.engines.core.generations import generations
from foldline.engines.core.message import Part
from foldline.engines.core.occasions import may_notify, may_reduce
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.compaction import compact_by_model, compactible, rest, resting
from foldline.engines.reduction.truncation import prunable, prune, truncate

GUIDANCE = files(__package__).joinpath("guidance.txt").read_text("utf-8").strip()
REFUSALS = "refused compressions"
EMERGENCY = "emergency"


class Call(Arguments):
    example = '{"content": [{"startId": "m00012", "endId": "m00087", "summary": "…"}]}'
    survives_a_cut = True
    topic: str = ""
    content: list[object] = Field(min_length=1, max_length=256)

    @model_validator(mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        if isinstance(value, list):
            return {"content": value}
        if not isinstance(value, dict):
            return value
        content = value.get("content") or (value if "summary" in value else None)
        if isinstance(content, str):
            content = decoded(content, partial=True)
        return {**value, "content": [content] if isinstance(content, dict) else content}


class Acp(Engine):
    offers = (Feature.COMPRESSION,)
    needs = (Feature.RETRIEVAL,)

    def __init__(self, options: AcpOptions) -> None:
        self._options = options
        defined = definitions(__package__)
        runs = {"compress": self._compress, "acp_status": self._status}
        self._tools = [tool(name, defined[name], run) for name, run in runs.items()]

    def tools(self, features: Features) -> Sequence[Tool]:
        return self._tools

    def from_start(self, features: Features) -> bool:
        return Feature.SCHEDULE not in features

    def guidance(self, features: Features, name: Callable[[str], str]) -> str:
        if Feature.SCHEDULE in features:
            return ""
        compress, status = name("compress"), name("acp_status")
        return GUIDANCE.format(compress=compress, status=status, rules=nudge.RULES)

    def before(self, turn: Turn) -> Steps[None]:
        options = self._options
        alone = Feature.SCHEDULE not in turn.terms.features
        pressure_at = self._pressure_at(turn)
        if not alone and turn.tokens < pressure_at:
            return
        plan = turn.view.plan
        full = turn.tokens >= turn.terms.window * options.emergency_threshold
        if full and alone and may_reduce(turn):
            yield from self._make_room(turn)
        # The last resort is about to rewrite a view that does not fit, and would drop the nudge.
        if turn.tokens <= turn.terms.window and may_notify(turn):
            cut = turn.view.plan is not plan and turn.tokens >= pressure_at
            nudge.act(turn, options, nudge.decide(turn, options, pressure_at, cut))

    def _pressure_at(self, turn: Turn) -> int:
        """Where the branch has generations, this nudge also stands in for their notice."""
        own = int(turn.terms.window * self._options.max_context_limit)
        keeper = generations(turn.terms.features)
        handoff_at = keeper.handoff_at(turn) if keeper else None
        return own if handoff_at is None else min(own, handoff_at)

    def _make_room(self, turn: Turn) -> Steps[None]:
        options, terms = self._options, turn.terms
        target = int(terms.window * options.emergency_target)
        # Pruning that falls short would be repeated every few turns, each time breaking the cache.
        pruned = terms.gauge.tokens(turn.estimate - prunable(turn, options.pruning))
        if pruned > target and not resting(turn):
            head = compactible(turn, terms.window // 10, Layout(turn, options).protected)
            worthwhile = head and head.tokens >= options.thresholds(terms.window).benefit
            if head and worthwhile and not (yield from compact_by_model(turn, head, EMERGENCY)):
                rest(turn)
        # Without a summary, a digest at the window is better than cutting what is recent.
        (prune if resting(turn) else truncate)(turn, target, EMERGENCY, options.pruning)

    def _compress(self, turn: Turn, call: Part) -> Steps[str]:
        yield from ()
        options = self._options
        if turn.scratch.get(REFUSALS, 0) >= options.max_refusals:
            raise ToolError("too many failed attempts this turn. Go on with the task.")
        try:
            return compress(turn, options, *_ranges(parse(Call, call.text)))
        except ToolError as refusal:
            turn.scratch[REFUSALS] = turn.scratch.get(REFUSALS, 0) + 1
            valid = Layout(turn, options).listing()
            raise ToolError(f"{refusal}\nNothing has changed. Valid ranges:\n{valid}") from None

    def _status(self, turn: Turn, call: Part) -> Steps[str]:
        yield from ()
        query = parse(Query, call.text)
        decision = nudge.decide(turn, self._options, self._pressure_at(turn))
        lines = [report(turn, Layout(turn, self._options), decision, query)]
        keeper = generations(turn.terms.features)
        if keeper and query.scope is None:
            lines.append(keeper.report(turn, query.limit))
        return "\n".join(lines)


def _ranges(call: Call) -> tuple[list[Wanted], list[str]]:
    """One unreadable range does not cancel the others."""
    ranges, errors = [], []
    for number, item in enumerate(call.content, 1):
        try:
            wanted = Wanted.model_validate(item)
        except ValidationError as error:
            errors.append(f"range {number}: {problems(error)}. Expected {Call.example}")
        else:
            ranges.append(wanted.model_copy(update={"topic": wanted.topic or call.topic}))
    return ranges, errors

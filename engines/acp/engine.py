"""The ACP engine: its tools, its nudges, and what it does when the model ignores them.

Where another engine does the routine rewriting, ACP speaks up only under pressure. Alone, it also
advises the model as the context grows, and makes room itself near the window.
"""

from collections.abc import Callable, Sequence
from importlib.resources import files

from foldline.engines.acp import nudge
from foldline.engines.acp.call import read_ranges
from foldline.engines.acp.compress import compress
from foldline.engines.acp.options import AcpOptions
from foldline.engines.acp.ranges import Layout
from foldline.engines.acp.status import StatusArguments, report
from foldline.engines.core.arguments import ToolError, definitions, parse, tool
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


class Acp(Engine):
    offers = (Feature.COMPRESSION,)
    needs = (Feature.RETRIEVAL,)

    def __init__(self, options: AcpOptions) -> None:
        self._options = options

    def tools(self, features: Features) -> Sequence[Tool]:
        defined = definitions(__package__)
        return [
            tool("compress", defined["compress"], self._compress),
            tool("acp_status", defined["acp_status"], self._status),
        ]

    def from_start(self, features: Features) -> bool:
        return Feature.SCHEDULE not in features

    def guidance(self, features: Features, name: Callable[[str], str]) -> str:
        if Feature.SCHEDULE in features:
            return ""
        return GUIDANCE.format(
            compress=name("compress"), status=name("acp_status"), rules=nudge.RULES
        )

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
            just_cut = turn.view.plan is not plan and turn.tokens >= pressure_at
            nudge.act(turn, options, nudge.decide(turn, options, pressure_at, just_cut))

    def _pressure_at(self, turn: Turn) -> int:
        """Where the branch has generations, this nudge also stands in for their notice."""
        own = int(turn.terms.window * self._options.max_context_limit)
        keeper = generations(turn.terms.features)
        handoff_at = keeper.handoff_at(turn) if keeper else None
        return own if handoff_at is None else min(own, handoff_at)

    def _make_room(self, turn: Turn) -> Steps[None]:
        pruning = self._options.pruning
        target = int(turn.terms.window * self._options.emergency_target)
        # Pruning that falls short would be repeated every few turns, each time breaking the cache.
        after_pruning = turn.terms.gauge.tokens(turn.estimate - prunable(turn, pruning))
        if after_pruning > target and not resting(turn):
            yield from self._summarise(turn)
        if resting(turn):
            # Without a summary, a digest at the window is better than cutting what is recent.
            prune(turn, target, EMERGENCY, pruning)
        else:
            truncate(turn, target, EMERGENCY, pruning)

    def _summarise(self, turn: Turn) -> Steps[None]:
        window = turn.terms.window
        head = compactible(turn, window // 10, Layout(turn, self._options).protected)
        if head is None or head.tokens < self._options.thresholds(window).benefit:
            return
        block = yield from compact_by_model(turn, head, EMERGENCY)
        if block is None:
            rest(turn)

    def _compress(self, turn: Turn, call: Part) -> Steps[str]:
        yield from ()
        refusals = turn.scratch.get(REFUSALS, 0)
        if refusals >= self._options.max_refusals:
            raise ToolError("too many failed attempts this turn. Go on with the task.")
        try:
            ranges, errors = read_ranges(call.text)
            return compress(turn, self._options, ranges, errors)
        except ToolError as refusal:
            turn.scratch[REFUSALS] = refusals + 1
            valid = Layout(turn, self._options).listing()
            raise ToolError(f"{refusal}\nNothing has changed. Valid ranges:\n{valid}") from None

    def _status(self, turn: Turn, call: Part) -> Steps[str]:
        yield from ()
        asked = parse(StatusArguments, call.text)
        decision = nudge.decide(turn, self._options, self._pressure_at(turn))
        text = report(turn, Layout(turn, self._options), decision, asked)
        keeper = generations(turn.terms.features)
        if keeper and asked.scope is None:
            text += "\n" + keeper.report(turn, asked.limit)
        return text

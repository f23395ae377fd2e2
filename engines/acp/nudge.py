"""Whether to ask the model to compress, and in what words.

Under pressure, a nudge is an order and comes on every turn. Below that it is advice, which comes
only once the view has grown since the last nudge and enough of it can be compressed.
"""

from importlib.resources import files
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from foldline.engines.acp.options import AcpOptions
from foldline.engines.acp.ranges import Layout
from foldline.engines.core.features import Feature
from foldline.engines.core.measure import breakdown
from foldline.engines.core.records import Notice
from foldline.engines.core.turn import Turn

MARKS = "acp.marks"
FOLDER = files(__package__)
NUDGE = FOLDER.joinpath("nudge.txt").read_text("utf-8").strip()
RULES = FOLDER.joinpath("rules.txt").read_text("utf-8").strip()
RULES_BY_TIER = {
    1: RULES,
    2: FOLDER.joinpath("tier2.txt").read_text("utf-8").strip(),
    3: FOLDER.joinpath("tier3.txt").read_text("utf-8").strip(),
}
Urgency = Literal["advice", "pressure", "emergency"]
DEMANDS: dict[Urgency, str] = {
    "advice": "If you have finished with the material below, this is a good time to call",
    "pressure": "It is nearly full. Before anything else, call",
    "emergency": "Emergency: tool results are being cut to make room. Before anything else, call",
}


class NudgeSizes(Struct, frozen=True):
    """The size of the view when it was first seen, and at the last nudges."""

    baseline: int | None = None
    nudged: int | None = None
    tiers: dict[int, int] = {}


class Decision(NamedTuple):
    tier: int  # 0 for no nudge
    reason: str
    urgency: Urgency = "advice"


def forget_marks(turn: Turn) -> None:
    if turn.latest(MARKS, NudgeSizes) not in (None, NudgeSizes()):
        turn.keep_state(MARKS, NudgeSizes())


def decide(turn: Turn, options: AcpOptions, pressure_at: int, just_cut: bool = False) -> Decision:
    if just_cut or turn.tokens >= pressure_at:
        return _order(turn, options, just_cut)
    if Feature.SCHEDULE in turn.terms.features:
        return Decision(0, "no pressure, and older messages are condensed automatically")
    return _advice(turn, options)


def _order(turn: Turn, options: AcpOptions, just_cut: bool) -> Decision:
    benefit = options.thresholds(turn.terms.window).benefit
    sizes = _sizes(Layout(turn, options))
    tier = max(sizes, key=lambda tier: sizes[tier])
    if sizes[tier] < max(benefit, 1):
        return Decision(0, f"under pressure, but less than {benefit:,} tokens would go")
    urgent = just_cut or turn.tokens >= turn.terms.window * options.emergency_threshold
    return Decision(tier, "under pressure", "emergency" if urgent else "pressure")


def _advice(turn: Turn, options: AcpOptions) -> Decision:
    tokens = turn.tokens
    window = turn.terms.window
    limits = options.thresholds(window)
    marks = _marks(turn, limits.growth)
    since = marks.baseline if marks.nudged is None else marks.nudged
    grown = 0 if since is None else tokens - since
    arrived_large = since is None and tokens >= window * options.min_context_limit
    if grown < limits.interval and not arrived_large:
        return Decision(0, f"grown by {grown:,} of the {limits.interval:,} tokens between nudges")

    # A quick test, which spares most turns the work of laying out the view.
    few = len(turn.view.covers) < min(options.tier2_trigger, options.tier3_trigger)
    if few and turn.view.tokens < limits.growth * min(options.tier_factor, 1):
        return Decision(0, f"the messages hold less than {limits.growth:,} tokens")

    layout = Layout(turn, options)
    sizes = _sizes(layout)
    if sizes[1] >= limits.growth:
        return Decision(1, f"{sizes[1]:,} tokens can be compressed")
    for tier, trigger in ((2, options.tier2_trigger), (3, options.tier3_trigger)):
        heavy = sizes[tier] >= limits.growth * options.tier_factor
        heaviest = all(sizes[tier] > sizes[lower] for lower in range(1, tier))
        many = sizes[tier] and len(layout.summaries(tier - 1)) >= trigger
        rested = tier not in marks.tiers or tokens - marks.tiers[tier] >= limits.interval
        if rested and (many or (heavy and heaviest)):
            return Decision(tier, f"tier-{tier - 1} summaries hold {sizes[tier]:,} tokens")
    return Decision(0, f"only {sizes[1]:,} of {limits.growth:,} tokens can be compressed")


def act(turn: Turn, options: AcpOptions, decision: Decision) -> None:
    if Feature.SCHEDULE not in turn.terms.features:
        tokens = turn.tokens
        marks = _marks(turn, options.thresholds(turn.terms.window).growth)
        if marks.baseline is None:
            marks = replace(marks, baseline=tokens)
        if decision.tier:
            marks = replace(marks, nudged=tokens, tiers={**marks.tiers, decision.tier: tokens})
        if marks != turn.latest(MARKS, NudgeSizes):
            turn.keep_state(MARKS, marks)
    if decision.tier:
        kind = f"nudge {decision.tier} {decision.urgency}"
        turn.notify(kind, _text(turn, Layout(turn, options), decision, _in_view(turn, kind)))


def _marks(turn: Turn, growth: int) -> NudgeSizes:
    """They start afresh once the view has shrunk well below where they began."""
    marks = turn.latest(MARKS, NudgeSizes) or NudgeSizes()
    dropped = marks.baseline is not None and turn.tokens < marks.baseline - growth
    return NudgeSizes(turn.tokens) if dropped else marks


def _sizes(layout: Layout) -> dict[int, int]:
    """Tokens that could go into blocks of each tier."""
    sizes = {}
    for tier in RULES_BY_TIER:
        sizes[tier] = sum(item.tokens for item in layout.ranges(tier))
    return sizes


def _in_view(turn: Turn, kind: str) -> bool:
    for position in turn.view.positions:
        for aside in turn.log.asides.get(turn.branch.entries[position].number, ()):
            in_force = aside.plan == turn.view.plan_number
            if isinstance(aside, Notice) and aside.kind == kind and in_force:
                return True
    return False


def _text(turn: Turn, layout: Layout, decision: Decision, again: bool) -> str:
    tier = decision.tier
    share = turn.tokens / turn.terms.window
    opening = (
        f"[Context notice, not from the user] This context holds {turn.tokens:,} tokens, "
        f"{share:.0%} of its window. {DEMANDS[decision.urgency]} {turn.tool_name('compress')}."
    )
    # Nudges stay in the view, and under pressure one comes every turn.
    if again and decision.urgency != "advice":
        return f"{opening}\n{layout.listing(tier, 2)}"
    return NUDGE.format(
        opening=opening,
        breakdown=breakdown(turn),
        ranges=layout.listing(tier),
        protected=layout.protections(layout.units),
        rules=RULES_BY_TIER[tier],
    )

"""Budgets, generations and checkpoints: for the model as text, for people as values."""

from itertools import groupby

from msgspec import Struct

from foldline.engines.continuity.lineage import Checkpoint, Generation, Lineage
from foldline.engines.continuity.options import ContinuityOptions
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.compaction import compactible

USUAL = ContinuityOptions()
LISTED = 12
MOST_LISTED = 24


class ContinuityStatus(Struct, frozen=True):
    generations: list[Generation]  # oldest first
    checkpoints: list[Checkpoint]  # newest first


def continuity_status(turn: Turn, options: ContinuityOptions = USUAL) -> ContinuityStatus:
    lineage = Lineage(turn, options)
    return ContinuityStatus(lineage.generations, lineage.checkpoints)


def budgets(turn: Turn, options: ContinuityOptions) -> str:
    usage = f"usageTokens {turn.tokens:,}"
    if not turn.terms.window_known:
        return usage + "."
    limits = options.limits(turn.terms.window)
    return f"{usage}; handoffAt {limits.handoff_at:,}; hardLimit {limits.hard_limit:,}."


def reclaimable(turn: Turn, options: ContinuityOptions) -> str:
    head = compactible(turn, options.limits(turn.terms.window).tail_tokens)
    tokens = head.tokens if head else 0
    tail = head.tail_tokens if head else turn.view.tokens
    return f"compactibleTokens {tokens:,}; retainedTailTokens {tail:,}."


def anchors(turn: Turn, options: ContinuityOptions, limit: int = LISTED) -> str:
    lineage = Lineage(turn, options)
    shown = lineage.checkpoints[: min(limit, MOST_LISTED)]
    lines = [
        f"Generation {lineage.current}. Anchors, newest first:",
        "- head: not restorable, since returning would discard nothing",
    ]
    for reason, alike in groupby(shown, key=lambda checkpoint: checkpoint.reason):
        if reason:
            lines.append(f"- {', '.join(map(_label, alike))}: not restorable, since {reason}")
            continue
        for checkpoint in alike:
            lines.append(
                f"- {_label(checkpoint)}: restorable; retains {checkpoint.retained_tokens:,} "
                f"tokens, discards {checkpoint.discarded_tokens:,}"
            )
    if older := len(lineage.checkpoints) - len(shown):
        lines.append(f"{older} older checkpoints are not listed.")
    return "\n".join(lines)


def _label(checkpoint: Checkpoint) -> str:
    return f'{checkpoint.ref} "{checkpoint.name}" (generation {checkpoint.generation})'

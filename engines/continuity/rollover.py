"""Marking a checkpoint, and starting the next generation: afresh, or from a checkpoint.

A handoff covers only what its author has read. So when client calls share the round, they and
their results follow the handoff, and nothing has to wait for them.
"""

from typing import Annotated

from pydantic import ConfigDict, Field

from foldline.engines.continuity.lineage import (
    MARK,
    ROLLOVER,
    Checkpoint,
    Lineage,
    Mark,
    Rollover,
    Trigger,
    current_generation,
)
from foldline.engines.continuity.options import ContinuityOptions
from foldline.engines.core.arguments import Arguments, ToolError, Words
from foldline.engines.core.message import count_tokens, fingerprint
from foldline.engines.core.occasions import require_change
from foldline.engines.core.records import Plan
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.compaction import request, spared
from foldline.engines.reduction.summary import excerpt, framed

MAX_CHARACTERS = 32_768
MAX_SHARE = 0.4  # of the room that the system prompt and tools leave


class CheckpointArguments(Arguments):
    example = '{"name": "what this point is"}'
    name: Words


class RelatedFile(Arguments):
    path: Annotated[Words, Field(max_length=1024)]
    reason: Annotated[Words, Field(max_length=1024)]


class Handoff(Arguments):
    # A misspelt `checkpointRef` must not become a fresh start.
    model_config = ConfigDict(extra="forbid")
    example = (
        '{"handoff": "…"}, and only if needed "checkpointRef": "cp-…" and '
        '"relatedFiles": [{"path": "…", "reason": "…"}]'
    )
    handoff: Annotated[Words, Field(max_length=MAX_CHARACTERS)]
    checkpoint_ref: Words | None = None
    related_files: list[RelatedFile] = Field(default=[], max_length=32)


def checkpoint(turn: Turn, name: str) -> Mark:
    require_change(turn)
    # A retried reply has new call ids, and providers repeat old ones, so the place names it.
    seed = f"{turn.session}\0{name}".encode() + turn.branch.tip.chain
    ref = "cp-" + fingerprint(seed)[:5].hex()
    for _, known in turn.states(MARK, Mark):
        if known.ref == ref:
            return known
    mark = Mark(
        ref, excerpt(name, 120), current_generation(turn), turn.view.plan_number, turn.mixed
    )
    turn.keep_state(MARK, mark)
    return mark


def roll_over(
    turn: Turn, options: ContinuityOptions, asked: Handoff, trigger: Trigger, stop: int
) -> Rollover:
    """Put the handoff in place of the positions before `stop`, or those after a checkpoint."""
    require_change(turn)
    lineage = Lineage(turn, options)
    if lineage.generations[-1].start >= stop:
        raise ToolError("the rollover has already happened. Carry on from the handoff above.")
    target = _target(lineage, asked.checkpoint_ref) if asked.checkpoint_ref else None
    start = target.stop if target else 0
    text = _text(turn, asked, trigger, lineage.current, target, stop)
    # No later rewrite shortens a handoff, so one that filled the window would end the session.
    size = count_tokens(text)
    most = int((turn.terms.window - turn.head_tokens) * MAX_SHARE)
    if size > most:
        raise ToolError(
            f"the handoff takes {size:,} tokens with its header and files, and this window allows "
            f"{most:,}. Shorten it: what you leave out can still be searched."
        )
    if target and size >= (target.discarded_tokens or 0):
        raise ToolError(
            f"returning to {target.ref} would discard {target.discarded_tokens:,} tokens, no more "
            "than the handoff adds. Carry on in this context."
        )
    children = [cover.block for cover in turn.view.covers if cover.start >= start]
    topic = f"Handoff to generation {lineage.current + 1}"
    block = turn.add_block("handoff", text, start, stop, topic=topic, children=children)
    cover = turn.cover(block, spared(turn, [range(start, stop)]))
    if target:
        earlier = lineage.view_of(target.plan, target.stop)
        # `turn.rewrite` would keep the trims now in force, where a return needs the earlier ones.
        covers = (*earlier.covers, cover)
        trims = earlier.plan.trims if earlier.plan else ()
        number = len(turn.log.plans) + 1
        turn.log.add(Plan(number, turn.branch.tip.number, covers, trims, "return", turn.now))
        rollover = Rollover(target.generation, block.number, trigger, target.ref, start)
    else:
        turn.rewrite("rollover", [cover])
        rollover = Rollover(lineage.current, block.number, trigger)
    turn.keep_state(ROLLOVER, rollover)
    return rollover


def _target(lineage: Lineage, ref: str) -> Checkpoint:
    found = next((c for c in lineage.checkpoints if c.ref == ref.lower()), None)
    if found and found.restorable:
        return found
    cause = "is no checkpoint of this history"
    if found:
        cause = f"cannot be returned to: {found.reason}"
    choices = [f'{c.ref} "{c.name}"' for c in lineage.checkpoints if c.restorable][:8]
    raise ToolError(
        f'"{excerpt(ref)}" {cause}. Restorable: {", ".join(choices) or "none"}. '
        "Leave checkpointRef out to start from the handoff alone."
    )


def _text(
    turn: Turn,
    asked: Handoff,
    trigger: Trigger,
    previous: int,
    target: Checkpoint | None,
    stop: int,
) -> str:
    start = target.stop if target else 0
    span = turn.branch.span(start, stop)
    lines = [
        f"You are the same agent, now in generation {previous + 1}: the rollover is done. You "
        f"wrote this handoff (b{turn.next_block}) in generation {previous}, and it stands for "
        f"{span}. It is history, not a new request. Trigger: {trigger}.",
    ]
    if target:
        lines.append(f'Returned to checkpoint {target.ref} "{target.name}".')
    for file in asked.related_files:
        lines.append(f"Related file: {file.path} ({file.reason})")
    lines.append(
        "No file, commit, job or remote call was undone. Check their state before relying on it."
    )
    if start < request(turn.branch).stop < stop:
        lines.append(
            "The request repeated after this handoff is already under way: go on from the "
            "handoff, and redo nothing."
        )
    return framed("handoff", "\n".join(lines), asked.handoff)

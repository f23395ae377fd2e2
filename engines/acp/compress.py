"""From the ranges that a model or a person names to blocks, in one rewrite."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from pydantic import AliasChoices, Field

from foldline.engines.acp.nudge import forget_marks
from foldline.engines.acp.options import AcpOptions
from foldline.engines.acp.ranges import Layout
from foldline.engines.core.arguments import Arguments, ToolError
from foldline.engines.core.measure import Unit
from foldline.engines.core.message import count_tokens
from foldline.engines.core.occasions import require_change
from foldline.engines.core.records import Block, Cover
from foldline.engines.core.refs import parse_ref
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.summary import excerpt, framed

TOP_TIER = 3
USUAL = AcpOptions()


class Wanted(Arguments):
    start: str = Field(validation_alias=AliasChoices("startId", "startRef", "start_id"))
    end: str = Field(validation_alias=AliasChoices("endId", "endRef", "end_id"))
    summary: str
    topic: str = ""

    @property
    def name(self) -> str:
        return f"{excerpt(self.start, 20)} to {excerpt(self.end, 20)}"


@dataclass(slots=True)
class _Located:
    wanted: Wanted
    start: int
    stop: int
    distils: bool  # an end is a block


@dataclass(slots=True)
class _Accepted:
    wanted: Wanted
    tier: int
    distils: bool
    # Blocks that stay in force divide a range, since covers cannot overlap.
    stretches: list[list[Unit | Block]]
    characters: int


@dataclass(slots=True)
class _Remarks:
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def compress_range(
    turn: Turn, start: str, end: str, summary: str, topic: str = "", options: AcpOptions = USUAL
) -> str:
    """Compress one range and say what was done, or raise `ToolError`."""
    return compress(turn, options, [Wanted(start=start, end=end, summary=summary, topic=topic)])


def compress(
    turn: Turn, options: AcpOptions, ranges: Sequence[Wanted], errors: Sequence[str] = ()
) -> str:
    require_change(turn)
    layout, remarks = Layout(turn, options), _Remarks(errors=list(errors))
    accepted = _accept(turn, options, layout, ranges, remarks)
    characters, least = sum(item.characters for item in accepted), options.min_compress_characters
    if accepted and characters < least and not any(item.distils for item in accepted):
        remarks.errors.append(f"The call covers {characters:,} characters; the least is {least:,}.")
        accepted = []
    if not accepted:
        raise ToolError(" ".join(remarks.errors[:8]))
    before, old = turn.tokens, turn.view.covers
    new = [cover for item in accepted for cover in _cover(turn, layout, item)]
    left = [c for c in old if not any(made.start <= c.start < made.stop for made in new)]
    turn.rewrite("compress", [*left, *new])
    forget_marks(turn)
    blocks = [turn.log.blocks[cover.block] for cover in new]
    made = ", ".join(
        f"b{b.number} (tier {b.tier}, {turn.branch.span(b.start, b.stop)})" for b in blocks
    )
    return "\n".join((
        f"Compressed into {made}. Saved {before - turn.tokens:,} tokens; {turn.tokens:,} remain.",
        *(f"Warning: {warning}" for warning in remarks.warnings[:8]),
        *(f"Not compressed: {error}" for error in remarks.errors[:8]),
    ))  # fmt: skip


def _accept(
    turn: Turn, options: AcpOptions, layout: Layout, ranges: Sequence[Wanted], remarks: _Remarks
) -> list[_Accepted]:
    located = []
    for wanted in ranges:
        try:
            ends = [
                _locate(turn, label, text, remarks)
                for label, text in (("startId", wanted.start), ("endId", wanted.end))
            ]
        except ToolError as refusal:
            remarks.errors.append(f"{wanted.name}: {refusal}")
            continue
        starts, stops, blocks = zip(*ends, strict=True)
        located.append(_Located(wanted, min(starts), max(stops), any(blocks)))
    accepted, named, taken = [], 0, 0
    for item in sorted(located, key=lambda item: item.start):
        if item.start < named:
            remarks.warnings.append(f"{item.wanted.name} overlaps an earlier range; skipped.")
            continue
        # Two ranges may each name half of one unit, which then goes to the first.
        start = max(turn.branch.unit_start(item.start), taken)
        stop = turn.branch.unit_stop(item.stop - 1)
        try:
            accepted.append(_validate(turn, options, layout, item, range(start, stop), remarks))
        except ToolError as refusal:
            remarks.errors.append(f"{item.wanted.name}: {refusal}")
        else:
            named, taken = item.stop, stop
    return accepted


def _locate(turn: Turn, label: str, text: str, remarks: _Remarks) -> tuple[int, int, bool]:
    """The span that one end stands for, and whether it is a block."""
    log, ref = turn.log, parse_ref(text)
    if ref is None:
        raise ToolError(f"{label} is not a ref such as m00012 or b3.")
    entry = log.entries.get(ref.number) if ref.kind == "m" else None
    block = log.blocks.get(ref.number) if ref.kind == "b" else None
    if entry and turn.branch.holds(entry):
        position = entry.position
    elif block and log.on(turn.branch, block.read):
        position = block.start
    else:
        raise ToolError(f"{label} {ref} is not in this conversation.")
    cover = next((c for c in turn.view.covers if c.start <= position < c.stop), None)
    if cover is None:
        if block:
            raise ToolError(f"{label} {ref} is no longer in use.")
        return position, position + 1, False
    owner = log.blocks[cover.block]
    if entry and owner.kind == "summary" and position not in cover.kept:
        children = (log.blocks[number] for number in owner.children)
        if not any(child.start <= position < child.stop for child in children):
            raise ToolError(
                f"{label} {ref} is already compressed in b{owner.number}; merging takes block ids."
            )
    if block is not owner:
        remarks.warnings.append(f"{ref} now lies in b{owner.number}, which was taken as the end.")
    return cover.start, cover.stop, block is not None


def _validate(
    turn: Turn, options: AcpOptions, layout: Layout, item: _Located, span: range, remarks: _Remarks
) -> _Accepted:
    blocks = [block for block in layout.blocks if block.start in span]
    tiers = [block.tier for block in blocks if block.kind == "summary"]
    lowest = min(tiers) if item.distils and tiers else 1
    consumed = [block for block in blocks if (block.kind, block.tier) == ("summary", lowest)]
    staying = [block for block in blocks if block not in consumed]
    inside = [
        unit
        for unit in layout.units
        if unit.start in span and not any(b.start <= unit.start < b.stop for b in staying)
    ]
    raw = [unit for unit in inside if unit.start not in layout.protected]
    protected = layout.protections(inside)
    if not raw and not (item.distils and consumed):
        if protected:
            raise ToolError(f"all of it is protected: {protected}. Choose older messages.")
        names = ", ".join(f"b{block.number}" for block in blocks) or "an earlier range"
        raise ToolError(f"nothing new; it is already in {names}, and merging takes summaries' ids.")

    length = len(item.wanted.summary)
    if not options.min_summary_characters <= length <= options.max_summary_characters:
        raise ToolError(
            f"the summary has {length:,} characters; it needs {options.min_summary_characters:,} "
            f"to {options.max_summary_characters:,}."
        )
    members: list[Unit | Block] = [*raw, *consumed]
    members.sort(key=lambda member: (member.start, -member.stop))
    stretches = [
        list(stretch)
        for _, stretch in groupby(members, key=lambda m: sum(b.start < m.start for b in staying))
    ]
    tier = min(lowest + 1, TOP_TIER) if item.distils and consumed else 1
    characters = sum(unit.characters for unit in raw)
    accepted = _Accepted(item.wanted, tier, item.distils, stretches, characters)
    source = sum(unit.tokens for unit in raw) + sum(count_tokens(b.text) for b in consumed)
    size = sum(map(count_tokens, _texts(turn, accepted)))
    if size >= source:
        raise ToolError(
            f"the summary ({size:,} tokens) is no smaller than its source ({source:,})."
        )
    if protected:
        remarks.warnings.append(f"These stay as they are: {protected}.")
    return accepted


def _bounds(stretch: list[Unit | Block]) -> tuple[int, int]:
    return stretch[0].start, max(member.stop for member in stretch)


def _texts(turn: Turn, item: _Accepted) -> list[str]:
    first, topic = turn.next_block, excerpt(item.wanted.topic, 120)
    return [
        framed(
            "summary",
            f"b{number} stands for {turn.branch.span(*_bounds(stretch))}"
            f"{f' ({topic})' if topic else ''}. It is history, not a new request.",
            item.wanted.summary if number == first else f"Summarised in b{first} above.",
        )
        for number, stretch in enumerate(item.stretches, first)
    ]


def _cover(turn: Turn, layout: Layout, item: _Accepted) -> list[Cover]:
    covers = []
    for stretch, text in zip(item.stretches, _texts(turn, item), strict=True):
        block = turn.add_block(
            "summary",
            text,
            *_bounds(stretch),
            topic=excerpt(item.wanted.topic, 120),
            tier=item.tier,
            children=[member.number for member in stretch if isinstance(member, Block)],
        )
        covers.append(turn.cover(block, layout.protected))
    return covers

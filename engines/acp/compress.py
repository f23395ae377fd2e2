"""From the ranges that a model or a person names to blocks, in one rewrite.

- A range widens to whole units, and protected units inside it are still sent.
- Where ranges overlap, the one that starts first wins. A bad range does not cancel the others.
- A range between two messages makes a tier-1 summary. One with a block at either end *merges* the
  lowest tier inside it into the next. Other blocks inside a range stay in use.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from foldline.engines.acp.call import Wanted
from foldline.engines.acp.nudge import forget_marks
from foldline.engines.acp.options import AcpOptions
from foldline.engines.acp.ranges import Layout
from foldline.engines.core.arguments import ToolError
from foldline.engines.core.measure import Unit
from foldline.engines.core.message import count_tokens
from foldline.engines.core.occasions import require_change
from foldline.engines.core.records import Block, Cover
from foldline.engines.core.refs import parse_ref
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.summary import excerpt, framed

TOP_TIER = 3
MOST_REMARKS = 8  # of each sort, in one result
TOPIC_CHARACTERS = 120
USUAL = AcpOptions()


class _End(NamedTuple):
    """The span that one end of a range stands for."""

    start: int
    stop: int
    is_block: bool


@dataclass(slots=True)
class _Located:
    wanted: Wanted
    start: int
    stop: int
    merges: bool  # an end is a block


@dataclass(slots=True)
class _Accepted:
    wanted: Wanted
    tier: int
    merges: bool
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
    layout = Layout(turn, options)
    remarks = _Remarks(errors=list(errors))
    accepted = _accept(turn, options, layout, ranges, remarks)
    characters = sum(item.characters for item in accepted)
    least = options.min_compress_characters
    if accepted and characters < least and not any(item.merges for item in accepted):
        remarks.errors.append(f"The call covers {characters:,} characters; the least is {least:,}.")
        accepted = []
    if not accepted:
        raise ToolError(" ".join(_first_few(remarks.errors)))

    before = turn.tokens
    new: list[Cover] = []
    for item in accepted:
        new += _cover(turn, layout, item)
    staying = [cover for cover in turn.view.covers if not _inside_any(cover, new)]
    turn.rewrite("compress", [*staying, *new])
    forget_marks(turn)

    made = ", ".join(_name(turn, turn.log.blocks[cover.block]) for cover in new)
    saved = before - turn.tokens
    lines = [f"Compressed into {made}. Saved {saved:,} tokens; {turn.tokens:,} remain."]
    lines += [f"Warning: {warning}" for warning in _first_few(remarks.warnings)]
    lines += [f"Not compressed: {error}" for error in _first_few(remarks.errors)]
    return "\n".join(lines)


def _inside_any(cover: Cover, others: list[Cover]) -> bool:
    return any(other.start <= cover.start < other.stop for other in others)


def _name(turn: Turn, block: Block) -> str:
    return f"b{block.number} (tier {block.tier}, {turn.branch.span(block.start, block.stop)})"


def _first_few(remarks: list[str]) -> list[str]:
    if len(remarks) <= MOST_REMARKS:
        return remarks
    return [*remarks[:MOST_REMARKS], f"{len(remarks) - MOST_REMARKS} more, which are not listed."]


def _accept(
    turn: Turn, options: AcpOptions, layout: Layout, ranges: Sequence[Wanted], remarks: _Remarks
) -> list[_Accepted]:
    located = []
    for wanted in ranges:
        try:
            one = _locate(turn, "startId", wanted.start, remarks)
            other = _locate(turn, "endId", wanted.end, remarks)
        except ToolError as refusal:
            remarks.errors.append(f"{wanted.name}: {refusal}")
            continue
        start = min(one.start, other.start)
        stop = max(one.stop, other.stop)
        located.append(_Located(wanted, start, stop, one.is_block or other.is_block))

    accepted = []
    named = 0  # where the last accepted range stops, as it was named
    taken = 0  # and once it was widened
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
            named = item.stop
            taken = stop
    return accepted


def _locate(turn: Turn, label: str, text: str, remarks: _Remarks) -> _End:
    log = turn.log
    ref = parse_ref(text)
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
        return _End(position, position + 1, is_block=False)
    owner = log.blocks[cover.block]
    if entry and owner.kind == "summary" and position not in cover.kept:
        children = (log.blocks[number] for number in owner.children)
        if not any(child.start <= position < child.stop for child in children):
            raise ToolError(
                f"{label} {ref} is already compressed in b{owner.number}; merging takes block ids."
            )
    if block is not owner:
        remarks.warnings.append(f"{ref} now lies in b{owner.number}, which was taken as the end.")
    return _End(cover.start, cover.stop, is_block=block is not None)


def _validate(
    turn: Turn, options: AcpOptions, layout: Layout, item: _Located, span: range, remarks: _Remarks
) -> _Accepted:
    blocks = [block for block in layout.blocks if block.start in span]
    tiers = [block.tier for block in blocks if block.kind == "summary"]
    lowest = min(tiers) if item.merges and tiers else 1
    consumed = [block for block in blocks if (block.kind, block.tier) == ("summary", lowest)]
    staying = [block for block in blocks if block not in consumed]
    inside = []
    for unit in layout.units:
        if unit.start in span and not any(b.start <= unit.start < b.stop for b in staying):
            inside.append(unit)
    raw = [unit for unit in inside if unit.start not in layout.protected]
    protected = layout.protections(inside)
    if not raw and not (item.merges and consumed):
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
    stretches = _divided(members, staying)
    tier = min(lowest + 1, TOP_TIER) if item.merges and consumed else 1
    characters = sum(unit.characters for unit in raw)
    accepted = _Accepted(item.wanted, tier, item.merges, stretches, characters)
    source = sum(unit.tokens for unit in raw) + sum(count_tokens(b.text) for b in consumed)
    size = sum(map(count_tokens, _texts(turn, accepted)))
    if size >= source:
        raise ToolError(
            f"the summary ({size:,} tokens) is no smaller than its source ({source:,})."
        )
    if protected:
        remarks.warnings.append(f"These stay as they are: {protected}.")
    return accepted


def _divided(members: list[Unit | Block], staying: list[Block]) -> list[list[Unit | Block]]:
    def blocks_before(member: Unit | Block) -> int:
        return sum(block.start < member.start for block in staying)

    return [list(stretch) for _, stretch in groupby(members, key=blocks_before)]


def _bounds(stretch: list[Unit | Block]) -> tuple[int, int]:
    return stretch[0].start, max(member.stop for member in stretch)


def _texts(turn: Turn, item: _Accepted) -> list[str]:
    """One text for each stretch. The first holds the summary, and the others point to it."""
    first = turn.next_block
    topic = excerpt(item.wanted.topic, TOPIC_CHARACTERS)
    about = f" ({topic})" if topic else ""
    texts = []
    for number, stretch in enumerate(item.stretches, first):
        span = turn.branch.span(*_bounds(stretch))
        header = f"b{number} stands for {span}{about}. It is history, not a new request."
        body = item.wanted.summary if number == first else f"Summarised in b{first} above."
        texts.append(framed("summary", header, body))
    return texts


def _cover(turn: Turn, layout: Layout, item: _Accepted) -> list[Cover]:
    covers = []
    for stretch, text in zip(item.stretches, _texts(turn, item), strict=True):
        block = turn.add_block(
            "summary",
            text,
            *_bounds(stretch),
            topic=excerpt(item.wanted.topic, TOPIC_CHARACTERS),
            tier=item.tier,
            children=[member.number for member in stretch if isinstance(member, Block)],
        )
        covers.append(turn.cover(block, layout.protected))
    return covers

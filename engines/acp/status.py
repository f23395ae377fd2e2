"""What `acp_status` says."""

from typing import Literal, NamedTuple

from pydantic import PositiveInt

from foldline.engines.acp.nudge import Decision
from foldline.engines.acp.ranges import Layout
from foldline.engines.core.arguments import Arguments
from foldline.engines.core.measure import breakdown, tools_at
from foldline.engines.core.message import count_tokens
from foldline.engines.core.records import Block
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.summary import excerpt

MOST_LISTED = 200


class StatusArguments(Arguments):
    example = '{} or {"scope": "uncompressed", "view": "messages", "tool": "…", "sort": "size"}'
    scope: Literal["compressed", "uncompressed"] | None = None
    view: Literal["ranges", "messages"] = "ranges"
    tool: str = ""
    sort: Literal["size", "time", "tool", "age"] = "size"
    limit: PositiveInt = 30


class _Row(NamedTuple):
    text: str
    tokens: int
    position: int
    time: float
    tool: str = ""


def report(turn: Turn, layout: Layout, decision: Decision, asked: StatusArguments) -> str:
    if asked.scope == "compressed":
        return _blocks(turn, layout, asked)
    if asked.view == "messages" or asked.tool:
        return _messages(turn, layout, asked)
    ranges = (
        f"Ranges that can be compressed:\n{layout.listing(1, min(asked.limit, MOST_LISTED))}\n"
        f"Protected: {layout.protections(layout.units)}."
    )
    if asked.scope == "uncompressed":
        return ranges
    nudge = f"tier {decision.tier}" if decision.tier else "none"
    lines = [
        f"This context holds {turn.tokens:,} of {turn.terms.window:,} tokens.",
        breakdown(turn),
        _blocks(turn, layout, asked),
        f"Nudge: {nudge} ({decision.reason}).",
        ranges,
    ]
    return "\n".join(lines)


def _blocks(turn: Turn, layout: Layout, asked: StatusArguments) -> str:
    if not layout.blocks:
        return "No blocks are in use."
    rows = []
    for block in layout.blocks:
        text = _block(turn, block, detailed=asked.scope is not None)
        rows.append(_Row(text, block.replaced_tokens, block.start, block.time))
    lines = ["Blocks in use:", _table(rows, asked)]
    for tier in (1, 2, 3):
        if blocks := layout.summaries(tier):
            tokens = sum(count_tokens(block.text) for block in blocks)
            lines.append(f"Tier {tier}: {len(blocks)} blocks, {tokens:,} tokens.")
    return "\n".join(lines)


def _block(turn: Turn, block: Block, detailed: bool) -> str:
    kind = f"tier {block.tier}" if block.kind == "summary" else block.kind
    line = (
        f"b{block.number} ({kind}): {block.stop - block.start} messages, "
        f"{block.replaced_tokens:,} tokens in {count_tokens(block.text):,}"
    )
    if block.topic:
        line += f', "{block.topic}"'
    if detailed:
        children = " ".join(f"b{number}" for number in block.children) or "none"
        line += f"; {max(turn.now - block.time, 0) // 60:,.0f} minutes old; children: {children}"
    return line


def _messages(turn: Turn, layout: Layout, asked: StatusArguments) -> str:
    branch = turn.branch
    sizes = turn.view.sizes()
    rows = []
    for unit in layout.units:
        protection = layout.protected.get(unit.start)
        for position in range(unit.start, unit.stop):
            message = branch.messages[position]
            names = tools_at(branch, position)
            if asked.tool and asked.tool.lower() not in map(str.lower, names):
                continue
            tokens = message.tokens if unit.kept else sizes.get(position, 0)
            text = (
                f"{branch.ref(position)} {' '.join((message.role, *names))}: {tokens:,} tokens"
                f"{f' (protected: {protection})' if protection else ''}, "
                f'"{excerpt(message.text, 60)}"'
            )
            time = branch.entries[position].time
            rows.append(_Row(text, tokens, position, time, " ".join(names)))
    return f"Uncompressed messages:\n{_table(rows, asked)}"


def _table(rows: list[_Row], asked: StatusArguments) -> str:
    if asked.sort == "size":
        rows.sort(key=lambda row: -row.tokens)
    elif asked.sort == "tool":
        rows.sort(key=lambda row: (row.tool, -row.tokens))
    elif asked.sort == "age":
        rows.sort(key=lambda row: (row.time, row.position))
    limit = min(asked.limit, MOST_LISTED)
    lines = [f"- {row.text}" for row in rows[:limit]]
    if len(rows) > limit:
        lines.append(f"({len(rows) - limit} more are not listed.)")
    return "\n".join(lines) or "- none"

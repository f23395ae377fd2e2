"""Which units are protected, and which ranges are worth suggesting."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from foldline.engines.acp.options import AcpOptions
from foldline.engines.core.measure import Unit, tool_tokens, units
from foldline.engines.core.message import count_tokens
from foldline.engines.core.records import Block
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.compaction import request, spared
from foldline.engines.reduction.summary import excerpt

RECENT = "recent"
REQUEST = "the latest request"
MOST_LISTED = 24


@dataclass(frozen=True, slots=True)
class Range:
    name: str  # as the model should quote it
    tokens: int
    about: str

    def __str__(self) -> str:
        return f"- {self.name}: {self.tokens:,} tokens, {self.about}"


class Layout:
    """A view as ACP sees it. It is out of date after a rewrite."""

    def __init__(self, turn: Turn, options: AcpOptions) -> None:
        self._turn = turn
        self._options = options
        self.units = units(turn)
        self.blocks = [turn.log.blocks[cover.block] for cover in turn.view.covers]
        self.protected = dict(self._protections())  # why, by each unit's start

    def ranges(self, tier: int = 1) -> list[Range]:
        """What would become blocks of this tier, oldest first. Each is accepted on its own."""
        found = map(self._range, self._groups()) if tier == 1 else self._block_ranges(tier - 1)
        return [item for item in found if item.tokens >= self._options.min_range_tokens]

    def summaries(self, tier: int) -> list[Block]:
        return [block for block in self.blocks if _tier(block) == tier]

    def listing(self, tier: int = 1, limit: int = MOST_LISTED) -> str:
        ranges = self.ranges(tier)
        largest = set(sorted(ranges, key=lambda item: -item.tokens)[:limit])
        lines = [str(item) for item in ranges if item in largest]
        if len(ranges) > limit:
            lines.append(f"({len(ranges) - limit} smaller ranges are not listed.)")
        return "\n".join(lines) or "- none"

    def protections(self, among: Iterable[Unit]) -> str:
        """The protected stretches, spelled so that they cannot be taken for suggested ranges."""
        ref = self._turn.branch.ref
        stretches = []
        for reason, alike in groupby(among, key=lambda unit: self.protected.get(unit.start)):
            if reason:
                run = list(alike)
                ends = dict.fromkeys((ref(run[0].start), ref(run[-1].stop - 1)))
                stretches.append(f"{' to '.join(ends)} ({reason})")
        return ", ".join(stretches[-8:])

    def _protections(self) -> Iterator[tuple[int, str]]:
        """Where several reasons hold, the last one yielded is given."""
        branch = self._turn.branch
        options = self._options
        for unit in self._recent():
            yield unit.start, RECENT
        standing = set(spared(self._turn, (range(unit.start, unit.stop) for unit in self.units)))
        asked = request(branch)
        opening = next((at for at, e in enumerate(branch.entries) if e.role == "assistant"), 0)
        for unit in self.units:
            span = range(unit.start, unit.stop)
            if unit.start < opening:
                yield unit.start, "the opening request"
            elif any(at in standing or branch.messages[at].pinned for at in span):
                yield unit.start, REQUEST if unit.start in asked else "standing instructions"
            elif any(_named(name, options.protected_tools) for name in unit.tools):
                yield unit.start, "a protected tool"
        newest = {name: unit.start for unit in self.units for name in unit.tools}
        for name, start in newest.items():
            if _named(name, options.protected_latest_tools):
                yield start, "a protected tool"

    def _recent(self) -> Iterator[Unit]:
        """The recent zone, then the newest unit and the newest tool exchange, exempt or not."""
        options = self._options
        exempt = [self._turn.tool_name(name) for name in options.never_recent_tools]
        exempt += options.never_recent_tools
        messages = options.preserve_recent_messages
        tokens = options.thresholds(self._turn.terms.window).recent_tokens
        for unit in reversed(self.units):
            if messages <= 0 and tokens <= 0:
                break
            messages -= unit.stop - unit.start
            tokens -= unit.tokens
            if not (unit.tools and all(_named(name, exempt) for name in unit.tools)):
                yield unit
        yield from self.units[-1:]
        yield from [unit for unit in self.units if unit.messages[-1].role == "tool"][-1:]

    def _runs(self) -> Iterator[list[Unit]]:
        """Units between blocks and passing protections, which a block would spare for good."""
        run: list[Unit] = []
        for unit in self.units:
            barred = unit.kept or self.protected.get(unit.start) in (RECENT, REQUEST)
            if run and (barred or run[-1].stop != unit.start):
                yield run
                run = []
            if not barred:
                run.append(unit)
        yield run

    def _groups(self) -> Iterator[list[Unit]]:
        """Each run, divided at gaps and user messages into groups large enough for a call."""
        least = self._options.min_compress_characters
        messages = self._turn.branch.messages
        for run in self._runs():
            groups: list[list[Unit]] = []
            size = 0
            for unit in run:
                if unit.start in self.protected:
                    continue
                role = messages[unit.start].role
                if not groups or (size >= least and _divides(groups[-1], unit, role)):
                    groups.append([])
                    size = 0
                groups[-1].append(unit)
                size += unit.characters
            if groups and size < least:
                too_small = groups.pop()
                if groups:
                    groups[-1] += too_small
            yield from groups

    def _range(self, group: list[Unit]) -> Range:
        branch = self._turn.branch
        start = group[0].start
        stop = group[-1].stop
        tokens = sum(unit.tokens for unit in group)
        tools = tool_tokens(message for unit in group for message in unit.messages).total()
        count = sum(unit.stop - unit.start for unit in group)
        opening = excerpt(branch.messages[start].text, 60)
        about = f'{count} messages, {tools / tokens:.0%} tool traffic, from "{opening}"'
        return Range(f"{branch.ref(start)}–{branch.ref(stop - 1)}", tokens, about)

    def _block_ranges(self, tier: int) -> Iterator[Range]:
        for found, alike in groupby(self.blocks, key=_tier):
            if found == tier:
                run = list(alike)
                tokens = sum(count_tokens(block.text) for block in run)
                name = f"b{run[0].number}–b{run[-1].number}"
                yield Range(name, tokens, f"{len(run)} tier-{tier} blocks")


def _divides(group: list[Unit], unit: Unit, role: str) -> bool:
    return group[-1].stop != unit.start or (role == "user" and unit.start - group[0].start >= 3)


def _tier(block: Block) -> int:
    """Other engines' blocks have none, and are never taken in."""
    return block.tier if block.kind == "summary" else 0


def _named(name: str, patterns: Iterable[str]) -> bool:
    name = name.lower()
    return any(
        name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern
        for pattern in map(str.lower, patterns)
    )

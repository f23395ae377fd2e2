"""What a view is made of, in estimated tokens."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from foldline.engines.core.branch import Branch
from foldline.engines.core.message import CHARACTERS_PER_TOKEN, Message
from foldline.engines.core.turn import Turn


@dataclass(slots=True)
class Unit:
    """A unit of the branch as it is sent: trimmed, and with its hidden rounds."""

    start: int
    stop: int
    kept: bool  # it lies within a cover, which spares it
    messages: list[Message] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return sum(message.tokens for message in self.messages)

    @property
    def characters(self) -> int:
        """An image counts as the text that would weigh as much."""
        parts = (part for message in self.messages for part in message.parts)
        return sum(
            len(part.text) + int(part.opaque_tokens * CHARACTERS_PER_TOKEN) for part in parts
        )

    @property
    def tools(self) -> list[str]:
        return [call.name for message in self.messages for call in message.calls]


def units(turn: Turn) -> list[Unit]:
    """Everything in the view but blocks and notices."""
    view = turn.view
    found: list[Unit] = []
    kept = {position for cover in view.covers for position in cover.kept}
    for position, message in zip(view.positions, view.messages, strict=True):
        if message.own or view.cover(position):
            continue
        if not found or position >= found[-1].stop:
            found.append(Unit(position, turn.branch.unit_stop(position), position in kept))
        found[-1].messages.append(message)
    return found


def tool_tokens(messages: Iterable[Message]) -> Counter[str]:
    """Calls and their results, by tool."""
    sizes: Counter[str] = Counter()
    names: dict[str, str] = {}
    for message in messages:
        names.update((call.call_id, call.name) for call in message.calls)
        for part in (*message.calls, *message.results):
            sizes[names.get(part.call_id, "unknown")] += part.tokens
    return sizes


def breakdown(turn: Turn) -> str:
    terms = turn.terms
    messages = [*turn.view.messages, *turn.rounds]
    tools = tool_tokens(messages)
    own = sum(message.tokens for message in messages if message.own)
    sizes = {
        "system": terms.system_tokens,
        "tool schemas": terms.tool_tokens + terms.offer_tokens,
        "tool calls and results": tools.total(),
        "text": turn.estimate - turn.head_tokens - tools.total() - own,
        "summaries and notices": own,
    }
    whole = max(turn.estimate, 1)
    shares = ", ".join(
        f"{name} {size * turn.tokens // whole:,} ({size / whole:.0%})"
        for name, size in sizes.items()
    )
    heaviest = ", ".join(
        f"{name} {size * turn.tokens // whole:,}" for name, size in tools.most_common(3)
    )
    return f"Tokens: {shares}." + (f" Heaviest tools: {heaviest}." if heaviest else "")


def tools_at(branch: Branch, position: int) -> list[str]:
    """The tools that a message calls or answers."""
    message = branch.messages[position]
    answered = (branch.call_of(position, result) for result in message.results)
    return list(dict.fromkeys(call.name for call in (*message.calls, *answered) if call))

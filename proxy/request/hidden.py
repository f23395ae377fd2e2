"""The rounds that the client never sees: what follows one, and what is stored of it."""

import re
from collections.abc import Sequence, Set

from foldline.engines.core.message import Message, Writer
from foldline.engines.core.records import PartialExchange
from foldline.engines.core.turn import Turn
from foldline.proxy.wire.pictures import is_shown_again
from foldline.proxy.wire.protocol import Round

REF = re.compile(r"m\d{5,}")
CONTINUE = "Continue the task from where you left off."
NO_REFS = "The log cannot be written just now, so this is unavailable. Carry on without it."


def is_silent(round: Round) -> bool:
    """Some models stop without a word once our tool has answered them."""
    if round.calls or round.truncated:
        return False
    return not any(said.prose.strip() for said in round.messages)


def without_pictures(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages if not is_shown_again(message)]


def without_reasoning(messages: Sequence[Message], writer: Writer) -> list[Message]:
    kept: list[Message] = []
    for message in messages:
        if message.role == "assistant":
            kept += writer.without_reasoning(message)
        else:
            kept.append(message)
    return kept


def storable(messages: Sequence[Message]) -> tuple[bytes, ...]:
    """Images are shown for one request. If a later one were refused for them, none could pass."""
    return tuple(message.raw for message in without_pictures(messages))


def without_unstored_refs(result: str, unstored: Set[str]) -> str:
    """A ref that is not stored may yet be given to another message."""
    return result if unstored.isdisjoint(REF.findall(result)) else NO_REFS


def stored_rounds(turn: Turn) -> list[PartialExchange]:
    """The hidden rounds that the log holds for this request, from any try of it."""
    asides = turn.log.asides.get(turn.branch.tip.number, ())
    return [aside for aside in asides if isinstance(aside, PartialExchange)]

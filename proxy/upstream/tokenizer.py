"""Real token counts, for upstreams that report none."""

import os
from collections.abc import Sequence

from foldline.engines.core.message import MESSAGE_TOKENS, Message

PIECE = 10_000  # the tokenizer overflows its stack on very long runs of one character


def available() -> bool:
    """Only a vocabulary that the operator has provided is used, so nothing is ever downloaded."""
    return bool(os.environ.get("TIKTOKEN_CACHE_DIR"))


def count(messages: Sequence[Message]) -> int:
    """Slow, and the first call takes 70 MB: for a thread, off the request path."""
    import tiktoken

    encode = tiktoken.get_encoding("o200k_base").encode_ordinary
    tokens = MESSAGE_TOKENS * len(messages)
    for part in (part for message in messages for part in message.parts):
        pieces = (part.text[at : at + PIECE] for at in range(0, len(part.text), PIECE))
        tokens += part.opaque_tokens + sum(len(encode(piece)) for piece in pieces)
    return tokens

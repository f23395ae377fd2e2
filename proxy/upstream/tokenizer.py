"""Real token counts, for upstreams that report none.

tiktoken downloads a vocabulary that its cache lacks or that is damaged. So it is only called once
the operator's copy has been found and checked, and nothing is ever fetched.
"""

import os
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path

from foldline.engines.core.message import MESSAGE_TOKENS, Message

PIECE = 10_000  # the tokenizer overflows its stack on very long runs of one character
# The name under which tiktoken caches `o200k_base`, and the checksum that it expects.
VOCABULARY = "fb374d419588a4632f3f557e76b4b70aebbca790"
CHECKSUM = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"


def available() -> bool:
    folder = os.environ.get("TIKTOKEN_CACHE_DIR")
    return bool(folder and _holds_vocabulary(folder))


def count(messages: Sequence[Message]) -> int:
    """Slow, and the first call takes 70 MB: for a thread, off the request path."""
    import tiktoken

    # The file may have gone since `available` looked, and tiktoken reads it only now.
    if "o200k_base" not in tiktoken.registry.ENCODINGS:
        _holds_vocabulary.cache_clear()
    if not available():
        return sum(message.tokens for message in messages)
    encode = tiktoken.get_encoding("o200k_base").encode_ordinary
    tokens = MESSAGE_TOKENS * len(messages)
    for message in messages:
        for part in message.parts:
            tokens += part.opaque_tokens
            for at in range(0, len(part.text), PIECE):
                tokens += len(encode(part.text[at : at + PIECE]))
    return tokens


@cache
def _holds_vocabulary(folder: str) -> bool:
    try:
        return sha256(Path(folder, VOCABULARY).read_bytes()).hexdigest() == CHECKSUM
    except OSError:
        return False

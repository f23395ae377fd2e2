"""A message's content, which every protocol spells as a string or as a list of typed items."""

from collections.abc import Iterator, Mapping
from typing import Any

from foldline.engines.core.message import (
    CHARACTERS_PER_TOKEN,
    IMAGE_TOKENS,
    Part,
    count_tokens,
    fingerprint,
)
from foldline.proxy.wire.values import Json, dumps, mapping, string

MARK = "cache_control"
TEXTS = ("text", "input_text", "output_text")
IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
SEALED_CHARACTERS_PER_TOKEN = 6  # base64 of encrypted text


def items_of(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [content] if content else []


def is_text(item: Any) -> bool:
    return not isinstance(item, dict) or item.get("type") in TEXTS


def text_of(item: Any) -> str:
    return string(item.get("text") if isinstance(item, dict) else item)


def part_of(item: Any, call_id: str = "") -> Part:
    if is_text(item):
        return Part("text", text_of(item))
    spelled = dumps({key: value for key, value in item.items() if key != MARK}, sort=True)
    name = fingerprint(spelled).hex()
    if item.get("type") in IMAGES:
        return Part("image", call_id=call_id, name=name, opaque_tokens=IMAGE_TOKENS)
    # Audio, a file or something newer: its bytes say little about its tokens.
    tokens = min(int(len(spelled) / CHARACTERS_PER_TOKEN), 2 * IMAGE_TOKENS)
    return Part("other", call_id=call_id, name=name, opaque_tokens=tokens)


def result_parts(content: Any, call_id: str, failed: bool = False) -> Iterator[Part]:
    """All of a result's text as one part, then the items that are not text."""
    items = items_of(content)
    text = "\n".join(text_of(item) for item in items if is_text(item))
    yield Part("result", text, call_id, failed=failed)
    yield from (part_of(item, call_id) for item in items if not is_text(item))


def reasoning_part(text: str, sealed: object) -> Part:
    """The model reads the sealed reasoning, of which `text` may be only a summary."""
    hidden = len(string(sealed)) // SEALED_CHARACTERS_PER_TOKEN - count_tokens(text)
    return Part("reasoning", text, opaque_tokens=max(hidden, 0))


def text_item(text: str, kind: str = "text", replaced: Any = None) -> Json:
    mark = mapping(replaced).get(MARK)
    return {"type": kind, "text": text, **({MARK: mark} if mark else {})}


def edited(content: Any, texts: Mapping[int, str], kind: str = "text", first: int = 0) -> Any:
    """Content whose items are the parts from `first` on, with these texts in their place."""
    if not isinstance(content, list):
        return texts.get(first, content)
    numbered = enumerate(content, first)
    return [text_item(texts[at], kind, item) if at in texts else item for at, item in numbered]


def edited_result(
    content: Any, texts: Mapping[int, str], kind: str = "text", first: int = 0
) -> Any:
    """Like `edited`, for parts numbered as `result_parts` yields them."""
    items = items_of(content)
    said = [item for item in items if is_text(item)]
    others = [item for item in items if not is_text(item)]
    if not any(first <= at <= first + len(others) for at in texts):
        return content
    if not isinstance(content, list) and not others:
        return texts[first]
    if first in texts:
        said = [text_item(texts[first], kind, said[-1] if said else None)]
    return said + list(edited(others, texts, kind, first + 1))


def as_items(content: Any, kind: str = "text") -> list[Any]:
    return content if isinstance(content, list) else [text_item(string(content), kind)]


def joined(first: Any, second: Any, kind: str = "text") -> Any:
    if not first or not second:
        return first or second
    if isinstance(first, list) or isinstance(second, list):
        return as_items(first, kind) + as_items(second, kind)
    return f"{string(first)}\n\n{string(second)}"

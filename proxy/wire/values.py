"""JSON as clients really send it, and the parts that all protocols describe alike."""

import json
from typing import Any

import orjson

from engines.message import CHARACTERS_PER_TOKEN, IMAGE_TOKENS, Part, fingerprint
from proxy.wire.protocol import Fields, Unreadable

Json = dict[str, Any]


def loads(raw: bytes | str) -> Any:
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        pass
    # JavaScript clients cut strings inside surrogate pairs, and providers accept the halves.
    try:
        return json.loads(json.dumps(json.loads(raw), ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"not JSON: {error}") from None


def load_object(raw: bytes) -> Json:
    value = loads(raw)
    if not isinstance(value, dict):
        raise Unreadable("not a JSON object")
    return value


def field_of(fields: Fields, name: str) -> Any:
    return loads(fields[name]) if name in fields else None


def objects(value: object) -> list[Json]:
    """The objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def string(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return orjson.dumps(value).decode()


def number(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 2**48 else 0


def extended(array: bytes | None, items: list[Any]) -> bytes:
    """A JSON array with more items, and the client's own spelled as they were."""
    earlier = (array or b"").strip()[1:-1].strip() if array != b"null" else b""
    return b"[" + b",".join(filter(None, [earlier, *map(orjson.dumps, items)])) + b"]"


def image_part(source: object, call_id: str = "") -> Part:
    name = fingerprint(orjson.dumps(source, option=orjson.OPT_SORT_KEYS)).hex()
    return Part("image", call_id=call_id, name=name, opaque_tokens=IMAGE_TOKENS)


def other_part(value: object, call_id: str = "") -> Part:
    """Audio, a file or something newer: its bytes say little about its tokens."""
    if isinstance(value, dict):
        value = {key: item for key, item in value.items() if key != "cache_control"}
    spelled = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    tokens = min(int(len(spelled) / CHARACTERS_PER_TOKEN), 2 * IMAGE_TOKENS)
    return Part("other", call_id=call_id, name=fingerprint(spelled).hex(), opaque_tokens=tokens)


def openai_error(status: int, message: str, code: str) -> bytes:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return orjson.dumps({"error": {"message": message, "type": kind, "param": None, "code": code}})

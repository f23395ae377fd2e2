"""JSON as clients really send it."""

import json
from collections.abc import Container, Mapping
from typing import Any, TypeVar

import orjson

from foldline.proxy.wire.protocol import Fields, Unreadable

Json = dict[str, Any]
T = TypeVar("T")

ROLE_OUTPUT_TOKENS = 4096  # the least that a role call is given


def loads(raw: bytes | str) -> Any:
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        pass
    # JavaScript clients cut strings inside surrogate pairs, and providers accept the halves.
    try:
        value = json.loads(raw, parse_int=orjson.loads)  # so that a huge number has one reading
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"not JSON: {error}") from None


def dumps(value: object, sort: bool = False) -> bytes:
    try:
        # A copy, because messages are kept and orjson's buffer is several times their size.
        return bytes(memoryview(orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort else 0)))
    except orjson.JSONEncodeError:
        pass
    # orjson reads deeper nesting than it writes.
    try:
        return json.dumps(value, sort_keys=sort, separators=(",", ":")).encode()
    except RecursionError:
        raise Unreadable("JSON nested too deeply") from None


def load_object(raw: bytes) -> Json:
    value = loads(raw)
    if not isinstance(value, dict):
        raise Unreadable("not a JSON object")
    return value


def field_of(fields: Fields, name: str) -> Any:
    return loads(fields[name]) if name in fields else None


def objects(value: object) -> list[Json]:
    """The objects in what should be a list of them."""
    if not isinstance(value, list):
        return []
    # Every event of a stream has such a list, of one.
    lone = len(value) == 1 and isinstance(value[0], dict)
    return value[:] if lone else [item for item in value if isinstance(item, dict)]


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def string(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return dumps(value).decode()


def number(value: object) -> int:
    return int(value) if isinstance(value, (int, float)) and 0 < value < 2**48 else 0


def extended(array: bytes | None, items: list[Any]) -> bytes:
    """A JSON array with more items, and the client's own spelled as they were."""
    earlier = (array or b"").strip()[1:-1].strip() if array != b"null" else b""
    return b"[" + b",".join(filter(None, [earlier, *map(orjson.dumps, items)])) + b"]"


def without(values: Mapping[str, T], names: Container[str]) -> dict[str, T]:
    return {name: value for name, value in values.items() if name not in names}


def chooses_freely(fields: Fields) -> bool:
    """Whether `tool_choice` lets the model call any tool, and so one that the proxy adds."""
    choice = field_of(fields, "tool_choice")
    if isinstance(choice, dict):
        choice = choice.get("type")
    return choice in (None, "auto", "required", "any")


def is_structured(format: object) -> bool:
    """Whether a request's output format is anything but free text."""
    return mapping(format).get("type") not in (None, "text")


def openai_error(status: int, message: str, code: str) -> bytes:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return orjson.dumps({"error": {"message": message, "type": kind, "param": None, "code": code}})

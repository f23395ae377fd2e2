"""What the mock upstream's protocols have in common."""

import json
import re
from hashlib import sha256
from typing import NamedTuple

from tests.support.script import Rejected, count

PIECE = 16  # characters in a streamed delta


class Unit(NamedTuple):
    """A step of the prompt at whose end a cached prefix can stop."""

    value: object
    tokens: int
    marked: bool = False


class Stream(NamedTuple):
    opening: list[bytes]
    content: list[bytes]
    ending: list[bytes]


class Dialect:
    """A subclass has `read`, `overflow`, `whole`, `stream` and `stream_error`."""

    def __init__(self, rules):
        self.rules = rules
        self.cache = set()

    def charge(self, request, units):
        """An automatic cache: the longest prefix seen before is read from it."""
        for digest, tokens in prefixes(request, units):
            if digest in self.cache:
                request.cached = tokens
            self.cache.add(digest)

    def counted(self, request):
        return {"input_tokens": request.tokens}

    def stream_type(self, request):
        return "text/event-stream"

    def refusal(self, request, error):
        """The body that goes with an error's status."""
        return self.error(error)

    def error(self, error):
        kind = "invalid_request_error" if error.status < 500 else "server_error"
        return {
            "error": {"message": error.message, "type": kind, "param": None, "code": error.code}
        }


def prefixes(request, units):
    digest, tokens = sha256(canonical(request.model)), 0
    for unit in units:
        digest.update(canonical(unit.value))
        tokens += unit.tokens
        yield digest.digest(), tokens


def canonical(value):
    return json.dumps(value, sort_keys=True).encode()


def tools_unit(tools):
    return Unit(tools, count(json.dumps(tools)) if tools else 0)


def check_tool_names(names, longest):
    for name in names:
        need(re.fullmatch(rf"[a-zA-Z0-9_-]{{1,{longest}}}", name), f"Invalid tool name: {name!r}")
    need(len(set(names)) == len(names), "tools: Tool names must be unique.")


def need(condition, message, **details):
    if not condition:
        raise Rejected(message, **details)


def text_of(content):
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if "text" in part)
    return content or ""


def images_in(content):
    parts = content if isinstance(content, list) else []
    return sum("image" in part["type"] for part in parts)


def pieces(text):
    return [text[start : start + PIECE] for start in range(0, len(text), PIECE)]


def dumps(value):
    spelled = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return spelled.encode(errors="backslashreplace")


def event(value):
    name = f"event: {value['type']}\n".encode() if "type" in value else b""
    return name + b"data: " + dumps(value) + b"\n\n"

"""The tool calls inside a JavaScript program, which is how Codex's `exec` tool is used.

The program is never run. A call's arguments are known only if they are written out as literals,
or name a constant that is.
"""

import json
import re
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from foldline.engines.core.errors import FoldlineError
from foldline.engines.toolcalls.calls import Arguments

# A string that is never closed runs to the end, so that no character is scanned twice.
TOKEN = re.compile(
    r"""//[^\n]*+|/\*(?:[^*]|\*(?!/))*+(?:\*/)?|"(?:[^"\\]++|\\.?)*+"?|'(?:[^'\\]++|\\.?)*+'?"""
    r"|`(?:[^`\\]++|\\.?)*+`?|[\w$]++|\S",
    re.DOTALL,
)
ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}
CONSTANTS = {"true": True, "false": False, "null": None}
MOST_TOKENS = 10_000
MOST_CALLS = 50
DEEPEST = 8
HEADER = re.compile(
    r"Script (completed|failed|terminated|running with cell ID (\S{1,80}))\n"
    r"(?:Wall time[^\n]{0,40}\n)?(?:Output:\n{0,2})?"
)
SPACE = re.compile(r"\s*")


class InnerCall(NamedTuple):
    tool: str
    arguments: Arguments | None  # None if the program computes them


class _Computed(FoldlineError, ValueError):
    """The value is not a literal."""


def calls_in(program: str) -> list[InnerCall]:
    """In the order written. There are none if the program is too large to read."""
    found = [token[0] for token in islice(TOKEN.finditer(program), MOST_TOKENS)]
    tokens = [token for token in found if not token.startswith(("//", "/*"))]
    if len(found) == MOST_TOKENS or tokens.count("tools") > MOST_CALLS:
        return []
    literals = _Literals(tokens)
    calls = []
    for at, token in enumerate(tokens):
        following = tokens[at + 1 : at + 4]
        if token == "const" and following[1:2] == ["="]:
            literals.define(following[0], at + 3)
        elif token == "tools" and following[::2] == [".", "("]:
            calls.append(InnerCall(following[1], literals.arguments(at + 4)))
        elif token == "tools" or (token.startswith("`") and "await tools." in token):
            calls.append(InnerCall("tools", None))
    return calls


def printed_values(output: str) -> list[Any] | None:
    """The JSON values that a program printed, if it printed nothing else. Lists are flattened."""
    values: list[Any] = []
    at = 0
    decoder = json.JSONDecoder()
    while (space := SPACE.match(output, at)) and space.end() < len(output):
        try:
            value, at = decoder.raw_decode(output, space.end())
        except (ValueError, RecursionError):
            return None
        values += value if isinstance(value, list) else [value]
    return list(map(_settled, values))


def _settled(value: Any) -> Any:
    """A result out of the object that `Promise.allSettled`, or the program, put around it."""
    while isinstance(value, dict) and "output" not in value:
        inner = value.get("value", value.get("result"))
        if not isinstance(inner, dict):
            break
        value = inner
    return value


class _Literals:
    def __init__(self, tokens: list[str]) -> None:
        self._tokens = [*tokens, ";"]
        self._at = 0
        self._constants: dict[str, Any] = dict(CONSTANTS)

    def define(self, name: str, at: int) -> None:
        self._constants.pop(name, None)
        self._at = at
        with suppress(_Computed):
            value = self._value(DEEPEST)
            after = self._next()
            if after == ";" or after.isidentifier():
                self._constants[name] = value

    def arguments(self, at: int) -> Arguments | None:
        self._at = at
        if self._skip(")"):
            return {}
        try:
            value = self._value(DEEPEST)
        except _Computed:
            return None
        if self._next() not in (")", ","):
            return None
        return value if isinstance(value, dict) else {"input": value}

    def _value(self, depth: int) -> Any:
        token = self._next()
        if token == "{" and depth:
            return self._object(depth - 1)
        if token == "[" and depth:
            items = []
            while not self._skip("]"):
                items.append(self._value(depth - 1))
                self._skip(",")
            return items
        if token[0] in "\"'`":
            return _string(token)
        if token.isdecimal() and len(token) < 16:
            return int(token)
        return self._constant(token)

    def _object(self, depth: int) -> Arguments:
        fields = {}
        while not self._skip("}"):
            name = self._next()
            if name[0] in "\"'":
                name = _string(name)
            fields[name] = self._value(depth) if self._skip(":") else self._constant(name)
            self._skip(",")
        return fields

    def _constant(self, name: str) -> Any:
        if name not in self._constants:
            raise _Computed
        value = self._constants[name]
        # Constants that hold each other could spell a value far larger than the program.
        if isinstance(value, list | dict) and self._tokens[self._at - 2] != "(":
            raise _Computed
        return value

    def _next(self) -> str:
        if self._at >= len(self._tokens):
            raise _Computed
        self._at += 1
        return self._tokens[self._at - 1]

    def _skip(self, token: str) -> bool:
        found = self._tokens[self._at : self._at + 1] == [token]
        self._at += found
        return found


def _string(token: str) -> str:
    if token[0] == "`" and "${" in token.replace("\\\\", "").replace("\\$", ""):
        raise _Computed
    text = ESCAPE.sub(_unescaped, token[1:-1])
    # JavaScript spells a character beyond the basic plane as two escapes.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else ESCAPES.get(code, code)

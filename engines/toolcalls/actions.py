"""What a tool call does and how it ended, told from the shapes that agents use.

Nothing is executed, and what is not recognised is `unknown`.
"""

import re
import shlex
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import orjson
from msgspec import Struct

from foldline.engines.core.message import Part
from foldline.engines.toolcalls.shell import effects, resolve

Kind = Literal["read", "write", "edit", "delete", "shell", "plan", "search", "fetch", "unknown"]

PATH = ("file_path", "filePath", "path", "absolute_path", "target_file", "notebook_path", "file")
OLD = ("old_string", "oldString", "oldText", "old_str", "old_text")
NEW = ("new_string", "newString", "newText", "new_str", "new_text", "insert_text")
CONTENT = ("content", "file_text", "contents", "text")
COMMAND = ("command", "cmd", "script")
DIRECTORY = ("workdir", "cwd", "working_directory", "directory")
QUERY = ("pattern", "query", "q", "regex", "glob")
NAME_WORD = re.compile(r"[A-Z]?[a-z]+")
PATCH_FILE = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to): (.+)")
EXIT = re.compile(r"^(?:exit code:?|(?:process|command) exited with code) (-?\d+)\s*$", re.I | re.M)
RETURN_CODE = re.compile(r"<returncode>(-?\d+)</returncode>")
WRAPPER = re.compile(r"(?:(?:Chunk ID|Wall time|Process|Exit code|Original|Total)\b.*\n)+Output:\n")
REFUSAL = re.compile(
    r"<tool_use_error>|error\b[:\s]|the user (?:doesn't want|rejected|denied)|could not find"
    r"|file (?:does not exist|not found)|enoent|no such file|permission denied"
    r"|\w+ (?:verification )?failed:|failed to |found \d+ (?:occurrences|matches of)",
    re.IGNORECASE,
)
EDGE_CHARACTERS = 300


class Change(NamedTuple):
    """`new` took the place of `old`, or of the whole file if `old` is None."""

    path: str
    old: str | None
    new: str


class Action(Struct, frozen=True, gc=False):
    """Paths are normalised, and absolute where the call tells its directory.

    A shell command that only prints files is a `read`, and one that only lists or searches is a
    `search`; both keep their `command`.
    """

    kind: Kind
    target: str = ""  # the path, command, query or address, for a person to read
    command: str = ""
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()  # created or changed, if the call succeeded
    deletes: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()  # the writes whose text the call spells out
    partial: bool = False  # a read that may show only part of its files
    sweeping: bool = False  # of a kind that changes files it does not name: a checkout, a formatter
    plan: str = ""  # a whole to-do list or written plan, as text
    texts: tuple[str, ...] = ()  # every string among the arguments, unescaped

    @property
    def may_write(self) -> bool:
        return self.kind not in ("read", "search", "fetch", "plan")


class Outcome(Struct, frozen=True, gc=False):
    failed: bool  # flagged by the client, a non-zero exit, or a known refusal; False proves little
    exit_status: int | None
    output: str  # the result, less the client's wrapping


def action_of(call: Part) -> Action:
    value = _decoded(call.text)
    given: dict[str, Any] = value if isinstance(value, dict) else {"input": call.text}
    texts = tuple(_strings(given))
    words = {word.lower() for word in NAME_WORD.findall(call.name)}
    path, directory = _first(given, PATH), _first(given, DIRECTORY)
    command = _command(given, words)
    patch = next((text for text in texts if "*** Begin Patch" in text[:200]), None)
    if patch and (not command or "apply_patch" in command[:200]):
        return _patch(patch, directory, texts)
    if path and (action := _on_file(given, words | {command}, resolve(path, directory), texts)):
        return action
    if command:
        return _shell(command, directory, texts)
    if plan := _plan(given):
        return Action("plan", plan=plan, texts=texts)
    if query := _first(given, QUERY):
        return Action("search", f"{query} in {path}" if path else query, texts=texts)
    if address := _first(given, ("url", "uri")):
        return Action("fetch", address, texts=texts)
    if path and words & {"ls", "list", "glob"}:
        return Action("search", path, texts=texts)
    scalars = (str(item) for item in given.values() if isinstance(item, str | int) and item != "")
    return Action("unknown", path or next(scalars, texts[0] if texts else ""), texts=texts)


def outcome_of(result: Part) -> Outcome:
    text, status = result.text, None
    if text.startswith('{"output"') and isinstance(value := _decoded(text), dict):
        text, metadata = str(value.get("output")), value.get("metadata")
        code = metadata.get("exit_code") if isinstance(metadata, dict) else None
        status = code if isinstance(code, int) else None
    elif wrapper := WRAPPER.match(text[:EDGE_CHARACTERS]):
        found = EXIT.search(wrapper[0])
        text, status = text[wrapper.end() :], int(found[1][:9]) if found else None
    else:
        first, last = text[:EDGE_CHARACTERS], text[-EDGE_CHARACTERS:]
        found = EXIT.match(first) or RETURN_CODE.match(first)
        found = found or (EXIT.search(last) if "exit" in last.lower() else None)
        status = int(found[1][:9]) if found else None
    refused = status is None and REFUSAL.match(text) is not None
    return Outcome(result.failed or bool(status) or refused, status, text)


def same_path(one: str, other: str) -> bool:
    """Whether two normalised paths may name one file: a relative one matches any that it ends."""
    return one == other or one.endswith("/" + other) or other.endswith("/" + one)


def _on_file(
    given: dict[str, Any], words: set[str], path: str, texts: tuple[str, ...]
) -> Action | None:
    edits = given.get("edits")
    pairs = [e for e in (edits if isinstance(edits, list) else [given]) if isinstance(e, dict)]
    changes = tuple(
        Change(path, _first(pair, OLD), _first(pair, NEW))
        for pair in pairs
        if any(name in pair for name in OLD + NEW)
    )
    editing = words & {"edit", "replace", "patch", "append", "insert"}
    # One tool may do several jobs, and then names the job in its `command`.
    if changes or (editing and words.isdisjoint({"view", "create"})):
        return Action("edit", path, writes=(path,), changes=changes, texts=texts)
    if words & {"write", "create", "save"}:
        whole = (Change(path, None, _first(given, CONTENT)),)
        return Action("write", path, writes=(path,), changes=whole, texts=texts)
    if words & {"delete", "remove", "rm"}:
        return Action("delete", path, deletes=(path,), texts=texts)
    if words & {"read", "view", "open", "cat"}:
        partial = any(isinstance(item, int | list) for item in given.values())
        return Action("read", path, reads=(path,), partial=partial, texts=texts)
    return None


def _command(given: dict[str, Any], words: set[str]) -> str:
    listed = given.get("command")
    if isinstance(listed, list) and all(isinstance(word, str) for word in listed):
        return listed[2] if len(listed) == 3 and listed[1] in ("-c", "-lc") else shlex.join(listed)
    free_form = ("input",) if words & {"exec", "shell", "bash"} else ()
    return _first(given, COMMAND + free_form)


def _shell(command: str, directory: str, texts: tuple[str, ...]) -> Action:
    found = effects(command, directory)
    kind: Kind = "read" if found.only_reads else "search" if found.only_looks else "shell"
    reads, writes, deletes = (
        tuple(dict.fromkeys(paths)) for paths in (found.reads, found.writes, found.deletes)
    )
    partial = not command.startswith("cat ") or "|" in command
    return Action(
        kind, command, command, reads, writes, deletes, (), partial, found.sweeping, "", texts
    )


def _patch(patch: str, directory: str, texts: tuple[str, ...]) -> Action:
    writes: list[str] = []
    deletes: list[str] = []
    hunks: list[tuple[str, list[str] | None, list[str]]] = []
    for line in patch.split("\n"):
        if header := PATCH_FILE.match(line):
            path = resolve(header[2].strip(), directory)
            if header[1] == "Move to" and writes:
                deletes.append(writes.pop())
            (deletes if header[1] == "Delete File" else writes).append(path)
            hunks.append((path, None if header[1] == "Add File" else [], []))
        elif hunks and line.startswith("@@"):
            hunks.append((hunks[-1][0], [], []))
        elif hunks and line[:1] in " +-":
            _, old, new = hunks[-1]
            if old is not None and line[:1] != "+":
                old.append(line[1:])
            if line[:1] != "-":
                new.append(line[1:])
    changes = tuple(
        Change(path, None if old is None else "\n".join(old), "\n".join(new))
        for path, old, new in hunks
        if old or new
    )
    kind: Kind = "edit" if writes else "delete"
    target = " ".join(writes + deletes)
    return Action(kind, target, "", (), tuple(writes), tuple(deletes), changes, texts=texts)


def _plan(given: dict[str, Any]) -> str:
    plan = given.get("todos") or given.get("plan")
    if not isinstance(plan, list):
        return plan if isinstance(plan, str) else ""
    items = (item if isinstance(item, dict) else {"step": item} for item in plan)
    names = ("content", "step", "title", "task", "text", "description")
    return "\n".join(f"[{item.get('status', ' ')}] {_first(item, names)}" for item in items)


def _first(given: dict[str, Any], names: tuple[str, ...]) -> str:
    return next((value for name in names if isinstance(value := given.get(name), str)), "")


def _decoded(text: str) -> object:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def _strings(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, (dict, list)):
            pending += reversed(item.values() if isinstance(item, dict) else item)

"""What a call sets out to do, told from its tool and its arguments. Nothing is executed."""

import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import orjson
from msgspec.structs import replace

from foldline.engines.toolcalls import tools
from foldline.engines.toolcalls.facts import Action, Change, Kind
from foldline.engines.toolcalls.paths import is_rules_file, resolve
from foldline.engines.toolcalls.programs import effects_of, runs_tests

Arguments = dict[str, Any]

PATCH_FILE = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to): (.+)")
PATCH_START = "*** Begin Patch"
REMEMBERED_CHARACTERS = 1000
SHORT_ARGUMENT = 60  # characters


def decoded(text: str) -> object:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def arguments_of(text: str) -> Arguments:
    """A tool that takes free text has the one argument `input`."""
    value = decoded(text)
    return value if isinstance(value, dict) else {"input": text}


def first(given: Arguments, names: tuple[str, ...]) -> str:
    """The text or number under the first of these names that has one."""
    for name in names:
        if type(given.get(name)) in (str, int):
            return str(given[name])
    return ""


def action_of(tool: str, given: Arguments) -> Action:
    texts = tuple(_strings(given))
    action = _known(_kind(tool, given), given) or _unknown(given, texts)
    unsandboxed = any(given.get(name) == value for name, value in tools.UNSANDBOXED.items())
    return replace(action, tool=tool, texts=texts, unsandboxed=unsandboxed)


def _kind(tool: str, given: Arguments) -> Kind:
    name = tools.plain_name(tool)
    if name == "sendmessage" and given.keys().isdisjoint(tools.RECIPIENT):
        return "unknown"  # it goes to a person or a channel, not to a sub-agent
    if (kind := tools.kind_of(tool)) != "unknown":
        return kind
    reads = any(word in name for word in tools.READING_WORDS)
    if reads and is_rules_file(resolve(first(given, tools.PATH))):
        return "read"
    kind = tools.kind_by_ending(tool)
    needed = {"agent": tools.BRIEF, "reply": tools.REPLY, "ask": (*tools.QUESTION, "questions")}
    if kind in needed and given.keys().isdisjoint(needed[kind]):
        return "unknown"
    return kind


def _known(kind: Kind, given: Arguments) -> Action | None:
    directory = first(given, tools.DIRECTORY)
    path = first(given, tools.PATH)
    if kind == "shell":
        command = _command(given)
        if command.startswith("apply_patch") and PATCH_START in command:
            return _shell_patch(command, directory)
        read = _remembered_shell if len(command) <= REMEMBERED_CHARACTERS else _shell
        return read(command, directory) if command else None
    if kind == "edit" and not path:
        patch = first(given, tools.PATCH)
        return _patch(patch, directory) if PATCH_START in patch else None
    if kind in ("read", "write", "edit", "delete"):
        kind = tools.EDITOR_JOBS.get(first(given, ("command",)), kind)
        return _on_file(kind, resolve(path, directory), given) if path else None
    if kind == "search":
        query = first(given, tools.QUERY)
        target = " in ".join(filter(None, [query, path or directory]))
        return Action(kind, target=target) if target or not given else None
    if kind == "poll":
        job = first(given, tools.JOB)
        return Action(kind, target=job, job=job, sweeping=True) if job else None
    if kind == "unknown":
        return None
    return Action(kind, target=first(given, tools.TITLE), sweeping=kind == "agent")


def _unknown(given: Arguments, texts: tuple[str, ...]) -> Action:
    target = first(given, (*tools.PATH, *tools.COMMAND, "title", "id", *given))
    target = target or "".join(texts[:1])
    # Any short argument may be what matters, such as the amount of a refund.
    words = [target]
    for name, value in given.items():
        spelled = str(value) if isinstance(value, str | int | float) else ""
        if spelled and spelled != target and len(spelled) <= SHORT_ARGUMENT:
            words.append(f"{name}={spelled}")
    return Action("unknown", target=" ".join(words).strip(), sweeping=True)


def _on_file(kind: Kind, path: str, given: Arguments) -> Action:
    if kind == "read":
        partial = any(given.get(name) is not None for name in tools.RANGE)
        return Action(kind, target=path, reads=(path,), partial=partial)
    if kind == "delete":
        return Action(kind, target=path, deletes=(path,))
    if kind == "write":
        spelled = any(name in given for name in tools.CONTENT) and not given.get("append")
        changes = (Change(path, None, first(given, tools.CONTENT)),) if spelled else ()
        return Action(kind, target=path, writes=(path,), changes=changes)
    return Action(kind, target=path, writes=(path,), changes=_edits(path, given))


def _edits(path: str, given: Arguments) -> tuple[Change, ...]:
    """All of a call's replacements, or none if one of them is not spelled out."""
    edits = given.get("edits")
    changes = []
    for edit in edits if isinstance(edits, list) else [given]:
        if not isinstance(edit, dict) or not any(name in edit for name in tools.OLD):
            return ()
        everywhere = any(edit.get(name) for name in tools.EVERYWHERE)
        changes.append(Change(path, first(edit, tools.OLD), first(edit, tools.NEW), everywhere))
    return tuple(changes)


def _command(given: Arguments) -> str:
    words = given.get("command")
    if not isinstance(words, list):
        return first(given, tools.COMMAND)
    words = list(map(str, words))
    if len(words) == 3 and words[1] in ("-c", "-lc"):
        return str(words[2])
    if len(words) == 2 and words[0] == "apply_patch":
        return "\n".join(words)
    return shlex.join(words)


def _shell(command: str, directory: str) -> Action:
    effects = effects_of(command, directory)
    kind: Kind = "shell"
    if effects.only_looks:
        kind = "read" if effects.only_prints else "search"
    printers = {words[0] for words in effects.programs} - {"cd"}
    return Action(
        kind,
        target=command,
        command=command,
        programs=tuple(effects.programs),
        reads=tuple(dict.fromkeys(effects.reads)),
        writes=tuple(dict.fromkeys(effects.writes)),
        deletes=tuple(dict.fromkeys(effects.deletes)),
        partial=printers != {"cat"},
        sweeping=effects.sweeping,
        masked=effects.masked,
        tests=any(map(runs_tests, effects.programs)),
    )


# Agents repeat their commands, and more than one engine reads each.
_remembered_shell = lru_cache(maxsize=2048)(_shell)


def _shell_patch(command: str, directory: str) -> Action:
    patch, _, after = command.rpartition("*** End Patch")
    more_commands = len(after.split()) > 1
    return replace(_patch(patch, directory), sweeping=more_commands or not patch)


def _patch(patch: str, directory: str) -> Action:
    writes: list[str] = []
    deletes: list[str] = []
    hunks: list[tuple[str, list[str] | None, list[str]]] = []
    for line in patch.rstrip("\n").split("\n"):
        if header := PATCH_FILE.match(line):
            verb = header[1]
            path = resolve(header[2].strip(), directory)
            if verb == "Move to" and writes:
                deletes.append(writes.pop())
            (deletes if verb == "Delete File" else writes).append(path)
            hunks.append((path, None if verb == "Add File" else [], []))
        elif hunks and line.startswith("@@"):
            hunks.append((hunks[-1][0], [], []))
        elif hunks and line[:1] in " +-":
            _, old, new = hunks[-1]
            if old is not None and line[:1] != "+":
                old.append(line[1:])
            if line[:1] != "-":
                new.append(line[1:])
    changes = [
        Change(path, None if old is None else "\n".join(old), "\n".join(new))
        for path, old, new in hunks
        if old or new
    ]
    return Action(
        "edit" if writes else "delete",
        target=" ".join(writes + deletes),
        writes=tuple(writes),
        deletes=tuple(deletes),
        changes=tuple(changes),
    )


def _strings(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            pending += reversed(item.values())
        elif isinstance(item, list):
            pending += reversed(item)

"""pi's session logs.

Entries form a tree, and the session is the path to the last one. In the oldest logs they have no
ids, and follow one another.
"""

from collections.abc import Sequence

from foldline.engines.economics.prices import Usage
from foldline.proxy.replay.readers import blocks
from foldline.proxy.replay.recording import Recording, Said, time_of
from foldline.proxy.wire.caching.lifetimes import LONG
from foldline.proxy.wire.values import Json, mapping, number, objects, string

UNSENT = ("error", "aborted")  # pi leaves a reply that ended so out of later requests


def is_pi(line: Json) -> bool:
    return line.get("type") == "session" and "id" in line and "cwd" in line


def read_pi(lines: Sequence[Json]) -> Recording:
    recording = Recording("messages", "pi")
    header = next(filter(is_pi, lines))
    # A fork starts with a copy of its parent's entries, which keep their times.
    forked = time_of(header) if header.get("parentSession") else None
    entries = [line for line in lines if not is_pi(line)]
    on_path = _path(entries)
    model = ""
    for at, entry in enumerate(entries):
        message = mapping(entry.get("message"))
        model = string(message.get("model") or entry.get("modelId")) or model
        said = blocks.message("user", [], time_of(entry))
        said.model = string(entry.get("model")) or model
        said.usage = _usage(mapping(message.get("usage") or entry.get("usage")))
        said.inherited = bool(forked and said.time and said.time < forked)
        if said.usage and said.usage.written_long:
            recording.cache_seconds = LONG
        if at in on_path:
            _add(recording, entry, said)
        else:
            recording.abandon([said])
    return recording


def _path(entries: Sequence[Json]) -> set[int]:
    """The positions of the last entry and its ancestors."""
    positions: dict[str, int] = {}
    parents = []
    for at, entry in enumerate(entries):
        parent = string(entry.get("parentId"))
        is_root = "parentId" in entry and not parent
        # Where the parent's line is damaged, the one before is the best guess.
        parents.append(-1 if is_root else positions.get(parent, at - 1))
        if id := string(entry.get("id")):
            positions[id] = at
    path = set()
    at = len(entries) - 1
    while at >= 0:
        path.add(at)
        at = parents[at]
    return path


def _add(recording: Recording, entry: Json, said: Said) -> None:
    message = mapping(entry.get("message"))
    role = message.get("role") or entry.get("type")
    content = _content(message or entry)
    if role == "assistant" and message.get("stopReason") not in UNSENT:
        said.value = {"role": "assistant", "content": content}
        recording.messages.append(said)
        return
    if role == "compaction":
        said.value["content"] = [blocks.text(entry.get("summary"))]
        said.is_summary = True
        recording.messages.append(said)
        return

    if said.usage and not said.inherited:
        recording.side_calls.append(said)
    if role == "toolResult":
        result = blocks.result(message.get("toolCallId"), content, message.get("isError") is True)
        blocks.add_results(recording.messages, [result], said.time)
        return
    if role == "branch_summary":
        content = [blocks.text(entry.get("summary"))]
    elif role == "bashExecution" and not message.get("excludeFromContext"):
        content = [blocks.text(f"Ran `{message.get('command')}`\n{message.get('output')}")]
    elif role not in ("user", "custom", "custom_message", "hookMessage"):
        return
    recording.messages.append(blocks.message("user", content, said.time))


def _content(message: Json) -> list[Json]:
    given = message.get("content")
    if isinstance(given, str):
        return [blocks.text(given)]
    content = []
    for item in objects(given):
        match item.get("type"):
            case "text":
                content.append(blocks.text(item.get("text")))
            case "thinking":
                content.append(blocks.thinking(item.get("thinking"), item.get("thinkingSignature")))
            case "toolCall":
                content.append(blocks.call(item.get("id"), item.get("name"), item.get("arguments")))
            case "image":
                content.append(blocks.image(item.get("mimeType"), item.get("data")))
    return content


def _usage(counts: Json) -> Usage | None:
    cached = number(counts.get("cacheRead"))
    written = number(counts.get("cacheWrite"))
    prompt = number(counts.get("input")) + cached + written
    if not prompt:
        return None
    written_long = min(number(counts.get("cacheWrite1h")), written)
    return Usage(prompt, cached, number(counts.get("output")), written, written_long)

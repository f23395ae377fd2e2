"""Telling what kind of recording a file holds."""

import codecs
import gzip
import json
import zlib
from contextlib import suppress
from io import StringIO
from mimetypes import guess_type
from pathlib import Path

from foldline.proxy.replay.claude import is_claude, read_claude
from foldline.proxy.replay.codex import is_codex, read_codex
from foldline.proxy.replay.recording import BadRecording, Recording, Said, time_of
from foldline.proxy.wire.protocol import Unreadable
from foldline.proxy.wire.values import Json, loads, mapping, objects, string

GZIP = b"\x1f\x8b"
ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking")
WANTED = "Give a Claude Code or Codex session log (.jsonl), or JSON with `messages`."


def read_recording(path: Path) -> Recording:
    text = _text(path)
    if not text.strip():
        raise BadRecording(f"is empty. {WANTED}")
    try:
        whole = loads(text)
    except Unreadable as error:
        return _from_lines(path, text, str(error))
    if isinstance(whole, dict) and "messages" in whole:
        return _from_body(whole)
    return _from_values(objects(whole if isinstance(whole, list) else [whole]), "JSON")


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(GZIP) else data
        # An incremental decoder, because a log may be cut off inside a character.
        return codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadRecording(f"is a damaged gzip file: {error}.") from None
    except OSError as error:
        raise BadRecording(f"cannot be read: {error.strerror}. {WANTED}") from None
    except UnicodeError:
        raise BadRecording(f"is not UTF-8 text{_kind(path)}. {WANTED}") from None


def _kind(path: Path) -> str:
    kind = guess_type(path.name)[0]
    return f" (by its name, {kind})" if kind and "json" not in kind else ""


def _from_lines(path: Path, text: str, why_not_json: str) -> Recording:
    lines = {at: line for at, line in enumerate(StringIO(text, None), 1) if line.strip()}
    values: dict[int, Json] = {}
    for at, line in lines.items():
        with suppress(Unreadable):
            if line.startswith("{"):
                values[at] = mapping(loads(line))
    if len(values) * 2 < len(lines):
        if text.lstrip()[0] in "{[":
            raise BadRecording(f"is cut off or damaged, so it is {why_not_json}.")
        raise BadRecording(f"is text{_kind(path)}, not JSON. {WANTED}")
    recording = _from_values(list(values.values()), "JSON Lines")
    last, unread = max(lines), sorted(lines.keys() - values.keys())
    if last in unread:
        recording.notes.append(f"Its last line ({unread.pop()}) is cut off: replayed up to there.")
    if unread:
        recording.notes.append(f"Left out {len(unread)} damaged line(s), from line {unread[0]}.")
    return recording


def _from_values(values: list[Json], spelling: str) -> Recording:
    if any(map(is_codex, values)):
        return read_codex(values)
    if any(map(is_claude, values)):
        return read_claude(values)
    if values and all("role" in value for value in values):
        return _from_body({"messages": values})
    keys = ", ".join(list(values[0])[:6]) if values else ""
    raise BadRecording(f"is {spelling} without messages (its keys: {keys or 'none'}). {WANTED}")


def _from_body(body: Json) -> Recording:
    messages = objects(body["messages"])
    if not isinstance(body["messages"], list) or len(messages) < len(body["messages"]):
        raise BadRecording("has `messages` that are not a list of objects with a `role`.")
    blocks = (block for message in messages for block in objects(message.get("content")))
    anthropic = "system" in body or any(b.get("type") in ANTHROPIC_BLOCKS for b in blocks)
    return Recording(
        "messages" if anthropic else "chat",
        [Said(message, time_of(message), string(body.get("model"))) for message in messages],
        {name: body[name] for name in ("system", "tools") if name in body},
    )

"""Telling what kind of recording a file holds."""

import codecs
import gzip
import json
import re
import zlib
from contextlib import suppress
from io import StringIO
from mimetypes import guess_type
from pathlib import Path

from foldline.proxy.replay.readers.body import is_body, read_body
from foldline.proxy.replay.readers.claude import is_claude, read_claude
from foldline.proxy.replay.readers.codex import is_codex, read_codex
from foldline.proxy.replay.readers.gemini import is_gemini, read_gemini
from foldline.proxy.replay.readers.opencode import is_opencode, read_opencode
from foldline.proxy.replay.readers.pi import is_pi, read_pi
from foldline.proxy.replay.recording import BadRecording, Recording
from foldline.proxy.wire.protocol import Unreadable
from foldline.proxy.wire.values import Json, loads, mapping, objects

GZIP = b"\x1f\x8b"
SQLITE = b"SQLite format 3\0"
# For each program: whether a line is its own, and how to read a file that has such a line.
LOGS = (
    (is_codex, read_codex),
    (is_claude, read_claude),
    (is_pi, read_pi),
    (is_gemini, read_gemini),
)
WANTED = (
    "Give a session log of Claude Code, Codex, pi or Gemini CLI, what `opencode export` prints, "
    "or a request's JSON with `messages`."
)
SHOWN_KEYS = 6
JSON_OPENING = re.compile(r"\s*+(?:\[\s*+)?\{")  # a text log may open with a bracket too


def read_recording(path: Path) -> Recording:
    text = _text(path)
    if not text.strip():
        raise BadRecording(f"is empty. {WANTED}")
    try:
        whole = loads(text)
    except Unreadable as error:
        return _from_lines(path, text, str(error))
    if isinstance(whole, dict) and is_opencode(whole):
        return read_opencode(whole)
    if isinstance(whole, dict) and is_body(whole) and not is_gemini(whole):
        return read_body(whole)
    return _from_values(objects(whole if isinstance(whole, list) else [whole]), "JSON")


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
        if data.startswith(SQLITE):
            raise BadRecording(f"is a database. {WANTED}")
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
            if line.lstrip().startswith("{"):
                values[at] = mapping(loads(line))
    if len(values) * 2 < len(lines):
        if JSON_OPENING.match(text):
            raise BadRecording(f"is cut off or damaged, so it is {why_not_json}.")
        raise BadRecording(f"is text{_kind(path)}, not JSON. {WANTED}")
    recording = _from_values(list(values.values()), "JSON Lines")
    unread = sorted(lines.keys() - values.keys())
    if max(lines) in unread:
        recording.notes.append(f"Its last line ({unread.pop()}) is cut off: replayed up to there.")
    if unread:
        recording.notes.append(f"Left out {len(unread)} damaged line(s), from line {unread[0]}.")
    return recording


def _from_values(values: list[Json], spelling: str) -> Recording:
    for is_own, read in LOGS:
        if any(map(is_own, values)):
            return read(values)
    if values and is_body({"messages": values}):
        return read_body({"messages": values})
    keys = ", ".join(list(values[0])[:SHOWN_KEYS]) if values else ""
    raise BadRecording(f"is {spelling} of an unknown kind (its keys: {keys or 'none'}). {WANTED}")

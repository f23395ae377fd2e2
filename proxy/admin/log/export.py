"""A way out: Markdown to start a new session from, or the whole log as JSON Lines."""

import re
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from msgspec.structs import asdict

from foldline.engines.core.records import (
    EngineState,
    Entry,
    Exchange,
    Head,
    PartialExchange,
    Record,
    Revision,
    contents_of,
)
from foldline.engines.core.refs import Ref
from foldline.proxy.admin.figures import session_figures
from foldline.proxy.admin.history.items import view_items
from foldline.proxy.admin.log.stored import BATCH, opened
from foldline.proxy.admin.wording import visible
from foldline.proxy.errors import ProxyError
from foldline.proxy.services import Services

MEDIA_TYPES = {"markdown": "text/markdown", "jsonl": "application/jsonl"}
OPENING = """\
# Session {id}

This continues an earlier conversation. Summaries stand for its older part, and its latest \
messages follow. The tools that a summary names for looking things up belonged to that \
conversation; here, `foldline show {id} REF` prints the original of any ref.
"""


def export(services: Services, wanted: str, format: str, branch: str = "") -> AsyncIterator[bytes]:
    if format not in MEDIA_TYPES:
        raise ProxyError(400, "bad_format", f"The format is one of: {', '.join(MEDIA_TYPES)}.")
    return _jsonl(services, wanted) if format == "jsonl" else _markdown(services, wanted, branch)


async def _markdown(services: Services, wanted: str, branch: str) -> AsyncIterator[bytes]:
    async with opened(services, wanted) as stored:
        turn = await stored.current(branch)
        items = [item for item in view_items(turn) if item.text and item.sent != "notice"]
    sections = [OPENING.format(id=turn.session)]
    for item in items:
        # Fenced, so that no text can pass for a heading, and so for another speaker.
        fence = "`" * (max(map(len, re.findall("`{3,}", item.text)), default=2) + 1)
        heading = f"## {item.kind.capitalize()} {item.ref}".strip()
        sections.append(f"{heading}\n\n{fence}\n{visible(item.text)}\n{fence}\n")
    yield "\n".join(sections).encode()


async def _jsonl(services: Services, wanted: str) -> AsyncIterator[bytes]:
    async with opened(services, wanted) as stored:
        records = stored.session.log.records[:]
    yield _lines([{"type": "session", **asdict(session_figures(stored.listing))}])
    for start in range(0, len(records), BATCH):
        batch = records[start : start + BATCH]
        contents = list(contents_of(batch))
        messages = await stored.messages(contents)
        raws = {content: message.raw for content, message in zip(contents, messages, strict=True)}
        yield _lines([_spelled(record, raws) for record in batch])
    reports = await services.store.reports_from(stored.session.id, 0)
    yield _lines([{"type": "report", **asdict(report)} for report in reports])


def _spelled(record: Record, raws: dict[bytes, bytes]) -> dict[str, Any]:
    line: dict[str, Any] = {"type": record.__struct_config__.tag} | asdict(record)
    match record:
        case Entry() | Revision():
            number = record.number if isinstance(record, Entry) else record.entry
            line |= {"ref": str(Ref("m", number)), "message": _raw(raws[record.version.content])}
        case Head():
            line["messages"] = [_raw(raws[content]) for content in record.contents]
        case Exchange() | PartialExchange():
            line["messages"] = list(map(_raw, record.messages))
        case EngineState():
            line["value"] = _raw(record.value)
    return {k: v for k, v in line.items() if k not in ("version", "chain", "contents")}


def _raw(json: bytes) -> msgspec.Raw:
    # In JSON a line break can only lie between values.
    return msgspec.Raw(json.translate(None, b"\r\n"))


def _lines(values: list[dict[str, Any]]) -> bytes:
    return msgspec.json.Encoder().encode_lines(values)

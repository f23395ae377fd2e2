"""Gemini CLI's session logs.

The first line describes the session; in older versions it is the whole file, with `messages`. A
later line adds a message, or replaces the one with its id. The calls that write a summary are not
recorded.
"""

from collections.abc import Iterator, Sequence

from foldline.engines.economics.prices import Usage
from foldline.proxy.replay.recording import Recording, Said, time_of
from foldline.proxy.wire.values import Json, mapping, number, objects, string

AFTER_SUMMARY = "Got it. Thanks for the additional context!"  # it puts this in the model's mouth


def is_gemini(line: Json) -> bool:
    return "sessionId" in line and "projectHash" in line


def read_gemini(lines: Sequence[Json]) -> Recording:
    recording = Recording("gemini", "geminicli")
    records: dict[str, Json] = {}
    for record in _records(lines):
        if "$rewindTo" in record:
            recording.abandon(_messages(_rewind(records, string(record["$rewindTo"]))))
        else:
            records[string(record["id"])] = record
    recording.messages = _messages(list(records.values()))
    return recording


def _records(lines: Sequence[Json]) -> Iterator[Json]:
    """Messages and rewinds, without the copies of old messages that a restarted chat records."""
    run: list[Json] = []  # since the last line of another kind
    for line in lines:
        if "id" in line or "$rewindTo" in line:
            run.append(line)
            continue
        restated = objects(mapping(line.get("$set")).get("messages"))
        if restated or mapping(line.get("$patch")).get("removeIds"):
            run = _summary_in([*run, *restated]) or [one for one in run if _is_billed(one)]
        yield from run
        run = [message for message in objects(line.get("messages")) if "id" in message]
    yield from run


def _summary_in(records: Sequence[Json]) -> list[Json]:
    for at, record in enumerate(records):
        if at and _parts(record.get("content")) == [{"text": AFTER_SUMMARY}]:
            summary = records[at - 1]
            return [{"id": summary.get("id"), **summary, "type": "summary"}]
    return []


def _is_billed(record: Json) -> bool:
    return bool(record.get("tokens"))


def _rewind(records: dict[str, Json], id: str) -> list[Json]:
    """Remove this message and all later ones, and give them."""
    removed = []
    while id in records:
        removed.append(records.popitem()[1])
    return removed[::-1]


def _messages(records: Sequence[Json]) -> list[Said]:
    messages: list[Said] = []
    results: Said | None = None  # of the last reply, as that recorded them
    for record in records:
        parts = _parts(record.get("content"))
        kind = record.get("type")
        if kind == "gemini":
            messages.append(_reply(record, parts))
            results = _results(record)
            if results:
                messages.append(results)
        elif results and any("functionResponse" in part for part in parts):
            results.value["parts"] = parts  # newer versions record them again, as they were sent
        elif kind in ("user", "summary") and parts:
            content = {"role": "user", "parts": parts}
            messages.append(Said(content, time_of(record), is_summary=kind == "summary"))
    return messages


def _reply(record: Json, parts: list[Json]) -> Said:
    calls = []
    for call in objects(record.get("toolCalls")):
        calls.append({"functionCall": {"name": call.get("name"), "args": call.get("args")}})
    if calls:
        parts = [part for part in parts if "functionCall" not in part] + calls
    content = {"role": "model", "parts": parts or [{"text": ""}]}
    usage = _usage(mapping(record.get("tokens")))
    return Said(content, time_of(record), string(record.get("model")), usage)


def _results(record: Json) -> Said | None:
    calls = objects(record.get("toolCalls"))
    parts = []
    for call in calls:
        # A call may hold the results of all that were made with it.
        given = [mapping(part.get("functionResponse")) for part in _parts(call.get("result"))]
        own = next((one for one in given if one.get("id") == call.get("id")), {})
        response = own.get("response") or {"error": call.get("status")}
        parts.append({"functionResponse": {"name": call.get("name"), "response": response}})
    return Said({"role": "user", "parts": parts}, time_of(calls[-1])) if calls else None


def _parts(content: object) -> list[Json]:
    """Content is a text, a part, or a list of either."""
    items = content if isinstance(content, list) else [content]
    return objects([{"text": item} if item and isinstance(item, str) else item for item in items])


def _usage(counts: Json) -> Usage | None:
    prompt = number(counts.get("input"))
    if not prompt:
        return None
    return Usage(
        input=prompt + number(counts.get("tool")),
        cached=min(number(counts.get("cached")), prompt),
        output=number(counts.get("output")) + number(counts.get("thoughts")),
        last_prompt=prompt,
    )

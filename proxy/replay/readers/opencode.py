"""What `opencode export` prints: a session's messages, each with its parts.

A tool's part holds both the call and its result. A `step-finish` part ends each call to the model.
"""

from foldline.engines.economics.prices import Usage
from foldline.proxy.replay.readers import blocks
from foldline.proxy.replay.recording import LAST_TIME, Recording
from foldline.proxy.wire.values import Json, mapping, number, objects, string


def is_opencode(export: Json) -> bool:
    messages = objects(export.get("messages"))
    have_parts = all("info" in one and "parts" in one for one in messages)
    return "info" in export and bool(messages) and have_parts


def read_opencode(export: Json) -> Recording:
    recording = Recording("messages", "opencode")
    session = mapping(export["info"])
    reverted = string(mapping(session.get("revert")).get("messageID"))
    kept = None
    for message in objects(export.get("messages")):
        info = mapping(message["info"])
        parts = objects(message["parts"])
        if reverted and info.get("id") == reverted:
            kept = len(recording.messages)
        if info.get("role") == "assistant":
            for step in _steps(parts):
                _add_step(recording, info, step)
        elif content := _content(parts):
            recording.messages.append(blocks.message("user", content, _time(info, "created")))
    if kept is not None:
        recording.take_back(kept)
    # A fork starts with a copy of its parent's messages, which keep their times.
    began = _time(session, "created") or 0
    for said in recording.messages:
        said.inherited = said.time is not None and said.time < began
    return recording


def _steps(parts: list[Json]) -> list[list[Json]]:
    steps: list[list[Json]] = [[]]
    for part in parts:
        if part.get("type") == "step-start" and _finish(steps[-1]):
            steps.append([])
        steps[-1].append(part)
    return steps


def _finish(step: list[Json]) -> Json:
    return next((part for part in step if part.get("type") == "step-finish"), {})


def _add_step(recording: Recording, info: Json, step: list[Json]) -> None:
    content = _content(step)
    said = blocks.message("assistant", content, _time(info, "created"))
    said.model = string(info.get("modelID"))
    said.usage = _usage(mapping(_finish(step).get("tokens")))
    if not (content or said.usage):
        return
    if info.get("summary") is True:
        words = [block for block in content if block["type"] == "text"]
        said.value = {"role": "user", "content": words}
        said.is_summary = True
    recording.messages.append(said)
    results = [_result(part) for part in step if part.get("type") == "tool"]
    if results:
        blocks.add_results(recording.messages, results, _time(info, "completed") or said.time)


def _content(parts: list[Json]) -> list[Json]:
    content = []
    for part in parts:
        match part.get("type"):
            case "text" if not part.get("ignored"):
                content.append(blocks.text(part.get("text")))
            case "reasoning":
                content.append(blocks.thinking(part.get("text")))
            case "tool":
                arguments = mapping(part.get("state")).get("input")
                content.append(blocks.call(part.get("callID"), part.get("tool"), arguments))
            case "file" if string(part.get("mime")).startswith("image/"):
                content.append(blocks.image(part.get("mime"), part.get("url")))
    return content


def _result(part: Json) -> Json:
    state = mapping(part.get("state"))
    output = blocks.text(state.get("output") or state.get("error"))
    content = [output, *_content(objects(state.get("attachments")))]
    return blocks.result(part.get("callID"), content, state.get("status") != "completed")


def _usage(counts: Json) -> Usage | None:
    cache = mapping(counts.get("cache"))
    cached = number(cache.get("read"))
    written = number(cache.get("write"))
    prompt = number(counts.get("input")) + cached + written
    if not prompt:
        return None
    output = number(counts.get("output"))
    # Older versions count reasoning in the output too, which the total shows.
    if prompt + output != number(counts.get("total")):
        output += number(counts.get("reasoning"))
    return Usage(prompt, cached, output, written)


def _time(info: Json, moment: str) -> float | None:
    seconds = number(mapping(info.get("time")).get(moment)) / 1000
    return seconds if 0 < seconds < LAST_TIME else None

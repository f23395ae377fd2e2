"""Gemini's messages, which it calls contents. Each has a role and a list of parts.

- Names come in camelCase or snake_case, and a list of one may come without its brackets.
- Calls and results may have ids on both sides, on one or on neither. So a call is known by its
  tool and by its place among that tool's calls, as `read#0`, and results are put in that order.
- The model's turn may come as one content for each streamed chunk. Those are one message.
- The first call in the model's turn must carry a thought signature, or the placeholder for one.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic.alias_generators import to_camel

from foldline.engines.core.message import IMAGE_TOKENS, Message, Part, Role, fingerprint
from foldline.proxy.wire.content import part_of, reasoning_part
from foldline.proxy.wire.protocol import Unreadable
from foldline.proxy.wire.values import Json, dumps, loads, mapping, objects, string, without

ROLES: dict[str, Role] = {
    "": "user",
    "user": "user",
    "function": "user",
    "tool": "user",
    "model": "assistant",
    "system": "system",
}
SIGNATURE = "thoughtSignature"
PLACEHOLDER = "skip_thought_signature_validator"
# Clients put a tool's text under one of these names. Google's own are `output` and `error`.
OUTPUT_NAMES = ("output", "result", "content", "error")

# A content has only a role and parts, so its role is at one of its ends.
MODEL_FIRST = re.compile(rb'\{\s*"role"\s*:\s*"model"')
MODEL_LAST = re.compile(rb'"role"\s*:\s*"model"\s*\}$')
ENDING_BYTES = 64


class Call(Part, frozen=True, gc=False):
    given_id: str = ""  # the model's own, which a result of ours repeats


def named(value: object) -> dict[str, Any]:
    """An object with its own names in camelCase."""
    spelled = mapping(value)
    if "_" not in "".join(spelled):
        return spelled
    return {to_camel(name): inner for name, inner in spelled.items()}


def listed(value: object) -> list[Json]:
    """The objects of a repeated field, with their names in camelCase."""
    if isinstance(value, dict):
        return [named(value)]
    return [named(item) for item in objects(value)]


def items_in(content: Json) -> list[Json]:
    return listed(content.get("parts"))


def call_in(item: Json) -> Json:
    return mapping(item.get("functionCall"))


def response_in(item: Json) -> Json:
    return mapping(item.get("functionResponse"))


def grouped(data: bytes, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The spans of a history's contents, with each run of the model's as one."""
    groups: list[tuple[int, int]] = []
    after_model = False
    for begin, end in spans:
        ending = max(begin, end - ENDING_BYTES)
        is_model = bool(MODEL_FIRST.match(data, begin) or MODEL_LAST.search(data, ending, end))
        if is_model and after_model:
            groups[-1] = (groups[-1][0], end)
        else:
            groups.append((begin, end))
        after_model = is_model
    return groups


def read(raw: bytes) -> Message:
    """`raw` is one content, or several of the model's with commas between them."""
    contents = loads(b"[%b]" % raw)
    if not contents or not all(isinstance(content, dict) for content in contents):
        raise Unreadable("a content is no object")
    if len(contents) == 1:
        return _described(raw, contents[0])
    return model_turn(item for content in contents for item in items_in(content))


def write(content: Json) -> Message:
    return _described(dumps(content), content)


def model_turn(items: Iterable[Json]) -> Message:
    """The parts of a streamed reply as one message. A signed part is never joined to another."""
    runs: list[list[Json]] = []
    for item in items:
        if item == {"text": ""}:
            continue
        if runs and _is_plain_text(item) and _continues(runs[-1][0], item):
            runs[-1].append(item)
        else:
            runs.append([item])
    parts = [_joined(run) for run in runs]
    return write({"role": "model", "parts": parts or [{"text": ""}]})


def _is_plain_text(item: Json) -> bool:
    return isinstance(item.get("text"), str) and item.keys() <= {"text", "thought"}


def _continues(earlier: Json, item: Json) -> bool:
    return _is_plain_text(earlier) and earlier.get("thought") == item.get("thought")


def _joined(run: list[Json]) -> Json:
    if len(run) == 1:
        return run[0]
    return {**run[0], "text": "".join([item["text"] for item in run])}


def signed(items: list[Json]) -> list[Json]:
    """The parts, with the placeholder on the first call if that has no signature."""
    for at, item in enumerate(items):
        if call_in(item):
            signature = item.get(SIGNATURE) or PLACEHOLDER
            return [*items[:at], {**item, SIGNATURE: signature}, *items[at + 1 :]]
    return items


def in_call_order(results: Message, reply: Message) -> Message:
    """Ids let a client answer one tool's parallel calls in any order. This undoes that."""
    if len({call.name for call in reply.calls}) == len(reply.calls):
        return results
    called = [call.given_id for call in reply.calls if isinstance(call, Call)]
    items = items_in(loads(results.raw))
    answered = [string(response_in(item).get("id")) for item in items if response_in(item)]
    if answered == called or sorted(answered) != sorted(called):
        return results
    return _reordered(items, answered, called)


def merged(first: bytes, second: bytes, called: Sequence[str]) -> Message:
    """Two contents of one role as one. Results take the order of the calls with these ids."""
    items = items_in(loads(first)) + items_in(loads(second))
    results = [*read(first).results, *read(second).results]
    if not results:
        return model_turn(items)
    return _reordered(items, [result.call_id for result in results], called)


def _reordered(items: list[Json], answered: Sequence[str], called: Sequence[str]) -> Message:
    """`answered` has an id for each result among the items."""
    places = {call_id: at for at, call_id in enumerate(called)}
    results = list(zip(answered, filter(response_in, items), strict=False))
    results.sort(key=lambda result: places.get(result[0], len(places)))
    others = [item for item in items if not response_in(item)]
    return write({"role": "user", "parts": [item for _, item in results] + others})


def edited(message: Message, texts: Mapping[int, str]) -> Message:
    content = loads(message.raw)
    items = []
    first = 0  # the index, among the message's parts, of the item's first
    for item in items_in(content):
        count = len(list(_parts(item, Counter())))
        changes = {at - first: text for at, text in texts.items() if first <= at < first + count}
        first += count
        if not changes:
            items.append(item)
        elif response := response_in(item):
            items.append({**item, "functionResponse": _edited_response(response, changes)})
        else:
            items.append({"text": changes[0]})
    return write({**content, "parts": items})


def _edited_response(response: Json, texts: Mapping[int, str]) -> Json:
    """Part 0 is its text. The others are attachments, among which text cannot stand."""
    output, failed = _output(response.get("response"))
    lines = [texts.get(0, output)]
    attachments = []
    for at, attachment in enumerate(items_in(response), 1):
        if at in texts:
            lines.append(texts[at])
        else:
            attachments.append(attachment)
    result = without(response, ["parts"])
    result["response"] = {"error" if failed else "output": "\n".join(filter(None, lines))}
    if attachments:
        result["parts"] = attachments
    return result


def image_in(message: Message, image: Part) -> Json | None:
    """The part that holds this image, in the message itself or attached to a result."""
    for item in items_in(loads(message.raw)):
        for inner in (item, *items_in(response_in(item))):
            if _media(inner) and _attachment(inner).name == image.name:
                return without(inner, [SIGNATURE])
    return None


def _described(raw: bytes, content: Json) -> Message:
    role = ROLES.get(string(content.get("role")).lower())
    if role is None:
        raise Unreadable("a message has no known role")
    items = items_in(content)
    seen: Counter[str] = Counter()
    parts = [part for item in items for part in _parts(item, seen)]
    # Last, so that the other parts keep their indexes whether or not a client returns these.
    parts += [reasoning_part("", item[SIGNATURE]) for item in items if item.get(SIGNATURE)]
    if any(part.kind == "result" for part in parts):
        role = "tool"
    return Message.of(raw, role, parts)


def _parts(item: Json, seen: Counter[str]) -> Iterator[Part]:
    """`seen` counts the message's calls or results so far, by tool."""
    if call := call_in(item):
        name = string(call.get("name"))
        arguments = string(call.get("args") or {})
        yield Call("call", arguments, _call_id(name, seen), name, given_id=string(call.get("id")))
    elif response := response_in(item):
        call_id = _call_id(string(response.get("name")), seen)
        output, failed = _output(response.get("response"))
        yield Part("result", output, call_id, failed=failed)
        for attachment in items_in(response):
            yield _attachment(attachment, call_id)
    elif item.get("thought"):
        yield Part("reasoning", string(item.get("text")))
    elif item.get("text"):
        yield Part("text", string(item["text"]))
    elif item.keys() - {"text", "thought", SIGNATURE}:
        yield _attachment(item)


def _call_id(tool: str, seen: Counter[str]) -> str:
    seen[tool] += 1
    return f"{tool}#{seen[tool] - 1}"


def _output(response: object) -> tuple[str, bool]:
    """A result's text, and whether it reports a failure."""
    fields = mapping(response)
    failed = bool(fields.get("error"))
    # The Vercel AI SDK repeats the tool's name beside `content`.
    names = fields.keys() - {"name"} if "content" in fields else set(fields)
    if len(names) == 1 and (name := names.pop()) in OUTPUT_NAMES:
        return string(fields[name]), failed
    return string(response), failed


def _media(item: Json) -> Json:
    return named(item.get("inlineData") or item.get("fileData"))


def _attachment(item: Json, call_id: str = "") -> Part:
    """An image, a file, code that the server ran, or something newer."""
    media = _media(item)
    if not string(media.get("mimeType")).startswith("image/"):
        return part_of(without(item, [SIGNATURE]), call_id)
    name = fingerprint(dumps(media, sort=True)).hex()
    return Part("image", call_id=call_id, name=name, opaque_tokens=IMAGE_TOKENS)

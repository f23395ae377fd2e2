"""Reading the ranges out of a `compress` call, however the model has spelled them.

Summaries are costly to write, so each range that can be read is taken, and each that cannot is
reported. Models leave out the list, encode a value twice, write ranges back to back with nothing
around them, and are cut off at their output limit.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice

from pydantic import AliasChoices, Field, ValidationError

from foldline.engines.core.arguments import Arguments, ToolError, problems
from foldline.engines.reduction.summary import excerpt

EXPECTED = 'Expected {"content": [{"startId": "m00012", "endId": "m00087", "summary": "…"}]}'
MOST_RANGES = 256
MOST_WRAPPINGS = 8
MOST_FAILURES = 32  # each may read the rest of the text
RANGE_FIELD = re.compile("start|summary")
OPENING = re.compile(r"[\[{]")


class Wanted(Arguments):
    """One range, as it was asked for."""

    start: str = Field(validation_alias=AliasChoices("startId", "startRef", "start_id"))
    end: str = Field(validation_alias=AliasChoices("endId", "endRef", "end_id"))
    summary: str
    topic: str = ""

    @property
    def name(self) -> str:
        return f"{excerpt(self.start, 20)} to {excerpt(self.end, 20)}"


def read_ranges(text: str) -> tuple[list[Wanted], list[str]]:
    """The ranges that can be read, and what is wrong with the others."""
    items = list(islice(_unwrapped(text.strip() or "[]", None, 0), MOST_RANGES + 1))
    if not 0 < len(items) <= MOST_RANGES:
        raise ToolError(f"content needs 1 to {MOST_RANGES} ranges. {EXPECTED}")
    ranges = []
    errors = []
    for number, item in enumerate(items, 1):
        if isinstance(item, ValueError):
            errors.append(f"range {number} is not valid JSON ({item}). {EXPECTED}")
            continue
        try:
            ranges.append(Wanted.model_validate(item))
        except ValidationError as error:
            errors.append(f"range {number}: {problems(error)}. {EXPECTED}")
    return ranges, errors


def _unwrapped(value: object, topic: object, depth: int) -> Iterator[object]:
    """Whatever should be a range, with the call's topic if it has none of its own."""
    if depth > MOST_WRAPPINGS:
        yield value
    elif isinstance(value, str | list):
        for inner in _values(value.strip()) if isinstance(value, str) else value:
            yield from _unwrapped(inner, topic, depth + 1)
    elif isinstance(value, dict):
        topic = value.get("topic") or topic
        if value.get("content"):
            yield from _unwrapped(value["content"], topic, depth + 1)
        if value.get("summary") or not value.get("content"):
            yield {**value, "topic": topic}
    else:
        yield value


def _values(text: str) -> Iterator[object]:
    """The JSON values in a text, with an error for each range that is broken or cut short."""
    decoder = json.JSONDecoder(object_pairs_hook=_objects)
    start = 0
    failures = 0
    while failures < MOST_FAILURES:
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            # What surrounds the ranges may be broken while they are whole, so look inside it.
            failures += 1
            end = start + 1
            following = OPENING.search(text, end)
            stop = following.start() if following else len(text)
            if RANGE_FIELD.search(text, start, stop) or (start == 0 and following is None):
                yield ValueError(error)
        else:
            yield value
            following = OPENING.search(text, end)
        if following is None:
            return
        start = following.start()
    yield ValueError("too much of it is broken")


def _objects(pairs: list[tuple[str, object]]) -> object:
    """A key that comes again starts another object: the model left out the braces between two."""
    objects: list[dict[str, object]] = [{}]
    for key, value in pairs:
        if key in objects[-1]:
            objects.append({})
        objects[-1][key] = value
    return objects[0] if len(objects) == 1 else objects

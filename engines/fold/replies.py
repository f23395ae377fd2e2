"""Reading a role's reply, however the model dressed it."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

import msgspec
import orjson

from foldline.engines.core.errors import FoldlineError
from foldline.engines.core.message import Part
from foldline.engines.core.refs import parse_ref
from foldline.engines.core.steps import Answer
from foldline.engines.reduction.summary import spoken
from foldline.engines.toolcalls.uses import uses_of

Shape = TypeVar("Shape", bound=msgspec.Struct)

OPENING = re.compile(r'\{\s*"')
OPENINGS_TRIED = 20
DEEPEST = 8
LONGEST_LIST = 32
STEPS = frozenset(["supporting_steps", "evidence_steps", "source_steps"])
TEXTS = frozenset(
    [
        *("conditions", "evidence_refs", "resolved_obligation_ids"),
        *("current_focus", "active_constraints", "immediate_continuation"),
    ]
)
WORDS = frozenset(["value", "expected", "candidate_id", "claim_id", "obligation_id"])


class Unusable(FoldlineError):
    """Says what is wrong with a reply, in words meant for its author."""


def read_reply(answer: Answer, shape: type[Shape]) -> Shape:
    wanted = shape.__struct_fields__
    fault = f"it held no valid JSON object with the keys {', '.join(wanted)}"
    for text in _texts(answer):
        for found in _objects(text):
            if found.keys() & wanted:
                try:
                    return msgspec.convert(_tidied(found), shape, strict=False)
                except msgspec.ValidationError as error:
                    fault = str(error)[:200]
    raise Unusable("it was cut off, so think less and write less" if answer.truncated else fault)


def _texts(answer: Answer) -> Iterator[str]:
    yield spoken(answer)
    for arguments in answer.arguments:
        yield arguments
        yield from uses_of(Part("call", arguments), None)[0].action.texts


def _objects(text: str) -> Iterator[dict[str, object]]:
    for opening in islice(OPENING.finditer(text), OPENINGS_TRIED):
        try:
            _, end = json.JSONDecoder().raw_decode(text, opening.start())
            # Unlike json, orjson refuses the lone surrogates and NaNs that no store would take.
            yield orjson.loads(text[opening.start() : end])
        except (ValueError, RecursionError):
            continue


def _tidied(value: object, key: str = "", depth: int = 0) -> object:
    """Mend the slips whose meaning is plain: null for absent, a ref for a step, one for a list."""
    if depth > DEEPEST:
        return None
    if key in STEPS | TEXTS and not isinstance(value, list):
        value = [value]
    if isinstance(value, dict):
        return {k: _tidied(v, k, depth + 1) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        items = value[:LONGEST_LIST]
        return [_step(item) if key in STEPS else _tidied(item, "", depth + 1) for item in items]
    return json.dumps(value) if key in WORDS and not isinstance(value, str) else value


def _step(value: object) -> object:
    ref = parse_ref(value) if isinstance(value, str) else None
    return ref.number if ref and ref.kind == "m" else value

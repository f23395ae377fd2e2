"""Gemini's contents and streams, without sockets."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.engines.core.engine import Offer
from foldline.proxy.wire.gemini.arrays import ArrayFramer
from foldline.proxy.wire.protocol import Additions, Unreadable
from foldline.proxy.wire.sse import EventTooLarge
from tests.support.dialect import dumps
from tests.support.rounds import WIRES, damaged, envelope

WIRE = WIRES["gemini"]
IMAGE = {"inlineData": {"mimeType": "image/png", "data": "A" * 100_000}}
DECLARED = [{"functionDeclarations": [{"name": "read"}]}]
EVERYTHING = Additions((Offer("ours", "Ours.", {}),), "Guidance.", last_round=True, role=True)


def content(role, *parts):
    return {"role": role, "parts": list(parts)}


def call(path, **more):
    return {"functionCall": {"name": "read", "args": {"path": path}, **more}}


def result(text, **more):
    return {"functionResponse": {"name": "read", "response": {"output": text}, **more}}


def describe(role, *parts):
    return WIRE.describe(dumps(content(role, *parts)))


def test_a_key_survives_respelling_but_not_other_words():
    signed = describe("model", {"text": "Hm", "thought": True}, {"text": "A b"}, call("a", id="1"))
    snake = {"function_call": call("a")["functionCall"], "thought_signature": "c2ln"}
    plain = describe("model", {"text": "A "}, {"text": "b"}, snake, {"text": ""})
    assert (signed.key, signed.call_ids) == (plain.key, plain.call_ids)
    assert describe("model", {"text": "A b"}, call("b")).key != plain.key
    assert WIRE.describe(b'{"parts": {"text": "Hi"}}').key == WIRE.user("Hi").key


@pytest.mark.parametrize(
    ("response", "text", "failed"),
    [
        ({"result": "a\nb"}, "a\nb", False),
        ({"name": "read", "content": "a\nb"}, "a\nb", False),
        ({"error": "No such file."}, "No such file.", True),
        ({"name": "Ada", "result": 3}, '{"name":"Ada","result":3}', False),
    ],
)
def test_a_results_text_is_found_as_each_client_wraps_it(response, text, failed):
    [part] = describe("user", {"functionResponse": {"name": "read", "response": response}}).parts
    assert (part.text, part.failed) == (text, failed)


@pytest.mark.parametrize("texts", [{0: "cut"}, {1: "shed"}, {2: "cut", 3: "shed"}])
def test_an_edit_changes_only_the_parts_that_it_names(texts):
    message = describe("user", result("output", id="7", parts=[IMAGE]), {"text": "words"}, IMAGE)
    assert message.tokens < 4000
    changed = WIRE.edit(message, texts)
    before = ["output", "[image]", "words", "[image]"]
    assert changed.text.split("\n") == [texts.get(at, text) for at, text in enumerate(before)]
    assert json.loads(changed.raw)["parts"][0]["functionResponse"]["id"] == "7"


def test_results_that_come_out_of_order_stay_with_their_calls():
    reply = describe("model", call("a", id="1"), call("b", id="2"))
    raw = dumps(content("user", result("of b", id="2"), result("of a", id="1")))
    results = {part.call_id: part.text for part in WIRE.describe_after(raw, reply).results}
    assert [results[part.call_id] for part in reply.calls] == ["of a", "of b"]


def test_only_the_models_own_contents_are_grouped():
    odd = {"functionResponse": {"name": "read", "response": {"role": "model"}}}
    values = [content("model", {"text": "a"}), {"parts": [call("a")], "role": "model"}]
    first, second, third = map(dumps, [*values, {"parts": [odd]}])
    data = b",".join([first, second, third])
    spans = [(data.index(raw), data.index(raw) + len(raw)) for raw in (first, second, third)]
    assert WIRE.grouped(data, spans) == [(0, spans[1][1]), spans[2]]


def test_without_reasoning_the_first_call_keeps_a_placeholder():
    message = describe(
        "model", {"text": "Hm", "thought": True}, call("a") | {"thoughtSignature": "x"}
    )
    [plain] = WIRE.without_reasoning(message)
    placeholder = {"thoughtSignature": "skip_thought_signature_validator"}
    assert json.loads(plain.raw)["parts"] == [call("a") | placeholder]


@pytest.mark.parametrize(
    ("fields", "takes", "can_call"),
    [
        ({"tools": DECLARED}, True, True),
        ({"tools": [{"googleSearch": {}}]}, False, False),
        ({"tools": DECLARED, "generationConfig": {"candidateCount": 2}}, False, False),
        (
            {"tools": DECLARED, "tool_config": {"function_calling_config": {"mode": "NONE"}}},
            True,
            False,
        ),
    ],
)
def test_our_tools_join_only_where_they_may(fields, takes, can_call):
    found = envelope("gemini", **fields)
    assert (found.tool_room > 0, found.can_call_tools) == (takes, can_call)


def test_a_role_call_is_free_in_form_and_keeps_what_is_cached():
    config = {"response_mime_type": "application/json", "maxOutputTokens": 50, "seed": 1}
    forced = {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["read"]}}
    client = envelope("gemini", tools=DECLARED, generation_config=config, toolConfig=forced)
    fields = WIRE.dress(client, Additions(role=True)).fields
    assert {name: json.loads(raw) for name, raw in fields.items()} == {
        "tools": DECLARED,
        "generationConfig": {"seed": 1},
        "toolConfig": {"functionCallingConfig": {"mode": "AUTO"}},
    }
    assert not WIRE.dress(client, Additions(role=True, bare=True, model="small")).fields


@settings(max_examples=200)
@given(st.data())
def test_a_damaged_request_is_unreadable_or_can_be_rewritten(data):
    reply = content("model", {"text": "a"}, call("a", id="1"), call("b", id="2"))
    answer = content("user", result("b", id="2", parts=[{"fileData": {}}]), result("a", id="1"))
    fields = {"tools": DECLARED, "systemInstruction": reply, "generationConfig": {"seed": 1}}
    reply, answer, fields = data.draw(st.tuples(*map(damaged, (reply, answer, fields))))
    with suppress(Unreadable):
        first = WIRE.describe(dumps(reply))
        second = WIRE.describe_after(dumps(answer), first)
        cut = WIRE.edit(second, dict.fromkeys(range(len(second.parts)), "cut"))
        view = [first, *WIRE.without_reasoning(first), second, cut]
        client = envelope("gemini", **fields if isinstance(fields, dict) else {})
        for raw in WIRE.arrange(WIRE.dress(client, EVERYTHING), view):
            assert isinstance(json.loads(raw), dict)


@settings(max_examples=60)
@given(st.lists(st.text('{}[]",\\a文', max_size=8), max_size=4), st.integers(1, 30))
def test_an_array_is_cut_into_its_elements_wherever_the_chunks_end(texts, size):
    values = [{text: [{"text": text * 40}]} for text in texts]
    data = json.dumps(values, indent=1, ensure_ascii=False).encode()
    framer = ArrayFramer(10**6)
    events = []
    for start in range(0, len(data), size):
        events += framer.feed(data[start : start + size])
    assert [json.loads(event.data) for event in events] == values


def test_an_endless_element_is_refused():
    with pytest.raises(EventTooLarge):
        ArrayFramer(100).feed(b'[{"text": "' + b"a" * 100)

"""Describing and editing messages, on the protocols whose content is a list of typed items."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.engines.core.engine import Offer
from foldline.proxy.wire.protocol import Additions, Unreadable
from tests.support.dialect import dumps
from tests.support.rounds import WIRES, damaged, envelope

PROTOCOLS = ("chat", "messages", "responses")
MARK = {"cache_control": {"type": "ephemeral"}}
PIXELS = "A" * 100_000
TEXT = {"chat": "text", "messages": "text", "responses": "input_text"}
IMAGE = {
    "chat": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXELS}"}},
    "messages": {"type": "image", "source": {"type": "base64", "data": PIXELS}},
    "responses": {"type": "input_image", "image_url": f"data:image/png;base64,{PIXELS}"},
}
REPLY = {
    "chat": {
        "role": "assistant",
        "content": "Hi",
        "reasoning_content": "Hm",
        "tool_calls": [{"id": "c", "function": {"name": "read", "arguments": "{}"}}],
    },
    "messages": {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hm", "signature": "s"},
            {"type": "tool_use", "id": "c", "name": "read", "input": {}, **MARK},
        ],
    },
    "responses": {
        "type": "function_call",
        "id": "fc",
        "call_id": "c",
        "name": "r",
        "arguments": "",
    },
}
FIELDS = {
    "model": "m",
    "system": [{"type": "text", "text": "Be brief.", **MARK}],
    "instructions": "Be brief.",
    "tools": [{"name": "read", "function": {"name": "read"}, **MARK}],
    "tool_choice": {"type": "any"},
    "thinking": {"type": "adaptive"},
    "context_management": {"edits": [{"type": "clear"}]},
}
EVERYTHING = Additions((Offer("t", "d", {}),), "Guidance.", True, True, True, True)


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


def text(protocol, words, **more):
    return {"type": TEXT[protocol], "text": words, **more}


def result(protocol, content):
    if protocol == "chat":
        return {"role": "tool", "tool_call_id": "c", "content": content, "vendor": 1}
    if protocol == "responses":
        return {"type": "function_call_output", "call_id": "c", "output": content, "vendor": 1}
    block = {"type": "tool_result", "tool_use_id": "c", "content": content}
    return {"role": "user", "content": [block], "vendor": 1}


def describe(protocol, value):
    return WIRES[protocol].describe(dumps(value))


def test_a_key_survives_marks_and_respelling_but_not_other_words(protocol):
    for make in (lambda c: {"role": "user", "content": c}, lambda c: result(protocol, c)):
        plain = describe(protocol, make("Some words"))
        spelled = json.dumps(make([text(protocol, "Some words", **MARK)]), indent=1, sort_keys=True)
        assert WIRES[protocol].describe(spelled.encode()).key == plain.key
        assert describe(protocol, make("Other words")).key != plain.key


def test_a_result_is_one_text_and_its_images(protocol):
    content = [text(protocol, "one"), IMAGE[protocol], text(protocol, "two")]
    message = describe(protocol, result(protocol, content))
    assert (message.role, message.call_ids) == ("tool", ("c",))
    assert [(p.kind, p.text) for p in message.parts] == [("result", "one\ntwo"), ("image", "")]
    assert message.tokens < 2000


@pytest.mark.parametrize("texts", [{0: "cut"}, {1: "shed"}, {0: "cut", 1: "shed"}])
def test_an_edit_changes_only_the_parts_that_it_names(protocol, texts):
    content = [text(protocol, "original"), IMAGE[protocol]]
    for value in (result(protocol, content), {"role": "user", "content": content, "vendor": 1}):
        message = describe(protocol, value)
        changed = WIRES[protocol].edit(message, texts)
        assert changed.text.split("\n") == [texts.get(0, "original"), texts.get(1, "[image]")]
        assert (changed.call_ids, json.loads(changed.raw)["vendor"]) == (message.call_ids, 1)


def test_parts_are_numbered_across_the_results_of_one_message():
    first, second = (result("messages", [IMAGE["messages"]])["content"][0] for _ in "12")
    value = {"role": "user", "content": [first, second, text("messages", "note", **MARK)]}
    changed = WIRES["messages"].edit(describe("messages", value), {3: "shed", 4: "cut"})
    assert json.loads(changed.raw)["content"] == [
        first,
        {**second, "content": [text("messages", "shed")]},
        text("messages", "cut", **MARK),
    ]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@settings(max_examples=250)
@given(st.data())
def test_a_damaged_request_is_unreadable_or_can_be_rewritten(protocol, data):
    wire, content = WIRES[protocol], [text(protocol, "a", **MARK), {"type": "image"}]
    values = [REPLY[protocol], result(protocol, content), {"role": "user", "content": content}]
    value, fields = (
        data.draw(damaged(data.draw(st.sampled_from(values)))),
        data.draw(damaged(FIELDS)),
    )
    with suppress(Unreadable):
        message = describe(protocol, value)
        kinds = enumerate(part.kind for part in message.parts)
        texts = {at: "cut" for at, kind in kinds if kind in ("text", "result", "image")}
        view = [wire.user("A block.").owned(), message, message, wire.edit(message, texts)]
        view += wire.without_reasoning(message)
        dressed = wire.dress(
            envelope(protocol, **fields if isinstance(fields, dict) else {}), EVERYTHING
        )
        for raw in (*wire.arrange(dressed, view), dressed.fields.get("system", b"0")):
            assert json.loads(raw) is not None or raw == b"null"


def test_nesting_deeper_than_orjson_writes_is_described(protocol):
    deep = json.loads("[" * 400 + "]" * 400)
    message = describe(protocol, {"role": "user", "content": [{"type": "new", "value": deep}]})
    assert [part.kind for part in message.parts] == ["other"]


def test_a_bare_role_call_has_no_tools_and_no_system_prompt(protocol):
    system = [{"role": "system", "content": "Be brief."}]
    own = {"chat": {}, "messages": {"system": "A"}, "responses": {"instructions": "A"}}[protocol]
    client = envelope(protocol, system, model="big", tools=FIELDS["tools"], temperature=1, **own)
    dressed = WIRES[protocol].dress(client, Additions(role=True, bare=True, model="small"))
    assert set(dressed.fields) - {"max_tokens"} == {"model"}
    assert (dressed.fields["model"], list(dressed.leading)) == (b'"small"', [])


def test_a_message_with_half_a_character_keeps_its_key_when_written_again(protocol):
    message = describe(protocol, {"role": "user", "content": [{"n": 2**70, "half": "\ud83d"}]})
    assert WIRES[protocol].describe(WIRES[protocol].edit(message, {}).raw).key == message.key

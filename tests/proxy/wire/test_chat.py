import json

import pytest

from tests.support.dialect import dumps, event
from tests.support.rounds import OURS, WIRES, envelope, new_reply, play, spoken, values_in
from tests.support.script import Answer

WIRE = WIRES["chat"]


def chunk(finish=None, **delta):
    return event({"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def piece(name=None, arguments=None, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


CALLS = {
    "names-in-pieces": [
        piece(OURS[:4], index=0, id="a"),
        piece(OURS[4:], "{}", index=0),
        piece("re", index=1, id="b"),
        piece("ad", "{}", index=1),
    ],
    "names-repeated": [
        piece(OURS, "{", index=0, id="a"),
        piece(OURS, "}", index=0, id="a"),
        piece("read", "{}", index=1, id="b"),
    ],
    "arguments-first": [
        piece(None, "{}", index=0, id="a"),
        piece(OURS, index=0),
        piece("read", "{}", index=1, id="b"),
    ],
    "interleaved": [
        piece(OURS, "{", index=0, id="a"),
        piece("read", "{", index=1, id="b"),
        piece(None, "}", index=0),
        piece(None, "}", index=1),
    ],
    "an-id-for-each-piece": [
        piece(OURS, "{", index=0, id="a"),
        piece(None, "}", index=0, id="b"),
        piece("read", "{", index=1, id="c"),
        piece(None, "}", index=1, id="d"),
    ],
    "arguments-as-objects": [piece(OURS, {}, index=0, id="a"), piece("read", {}, index=1, id="b")],
    "no-index": [piece(OURS, "{}", id="a"), piece("read", "{}", id="b")],
    "one-index-no-ids": [piece(OURS, "{}", index=0, id=""), piece("read", "{}", index=0, id="")],
}


@pytest.mark.parametrize("together", [False, True], ids=["apart", "in-the-last-chunk"])
@pytest.mark.parametrize("pieces", CALLS.values(), ids=CALLS)
def test_calls_are_told_apart_however_they_are_fragmented(pieces, together):
    apart = [*(chunk(tool_calls=[one]) for one in pieces), chunk("stop")]
    reply = new_reply("chat")
    sent, round = play(reply, [chunk("stop", tool_calls=pieces)] if together else apart)
    assert [(call.name, call.text) for call in round.calls] == [(OURS, "{}"), ("read", "{}")]
    choices = [value["choices"][0] for value in values_in([sent, reply.finish()])]
    shown = [part for choice in choices for part in choice["delta"].get("tool_calls", ())]
    assert {part["index"] for part in shown} == {0}
    assert "".join(part["function"]["name"] or "" for part in shown) == "read"
    assert "".join(part["function"]["arguments"] or "" for part in shown) == "{}"
    assert [c["finish_reason"] for c in choices if c["finish_reason"]] == ["tool_calls"]


def test_usage_that_the_client_did_not_ask_for_is_read_and_withheld():
    reply = WIRE.reply(envelope("chat", stream=True), frozenset())
    sent, round = play(reply, spoken("chat", [Answer("Hi.")])[0])
    assert round.usage.input == 1000
    assert b"usage" not in sent + reply.finish()


def test_reasoning_details_are_pieced_together():
    details = [{"text": "One ", "signature": ""}, {"text": "thought."}, {"signature": "sig"}]
    kind = {"type": "reasoning.text", "index": 0}
    said = [*(chunk(reasoning_details=[kind | one]) for one in details), chunk("stop", content="A")]
    [message] = play(new_reply("chat"), said)[1].messages
    whole = {**kind, "text": "One thought.", "signature": "sig"}
    assert json.loads(message.raw)["reasoning_details"] == [whole]


def test_deepseeks_abort_is_a_failure_that_keeps_its_form():
    said = [chunk(content="Half"), chunk("insufficient_system_resource")]
    reply = new_reply("chat")
    sent, round = play(reply, said)
    assert sent + reply.fail(round.failure) == b"".join(said)


def test_a_block_joins_all_of_the_user_messages_beside_it():
    kept, latest = (WIRE.describe(dumps({"role": "user", "content": text})) for text in "BC")
    [raw] = WIRE.arrange(envelope("chat"), [WIRE.user("A").owned(), kept, latest])
    assert json.loads(raw)["content"] == "A\n\nB\n\nC"


@pytest.mark.parametrize("signed_text", ["", "One thought."])
def test_litellms_thinking_is_put_together_whether_or_not_its_signed_piece_repeats_it(signed_text):
    pieces = [{"thinking": "One "}, {"thinking": "thought."}]
    pieces += [{"thinking": signed_text, "signature": "sig"}]
    said = [chunk(thinking_blocks=[{"type": "thinking", **piece}]) for piece in pieces]
    [message] = play(new_reply("chat"), [*said, chunk("stop", content="A")])[1].messages
    whole = {"type": "thinking", "thinking": "One thought.", "signature": "sig"}
    assert json.loads(message.raw)["thinking_blocks"] == [whole]

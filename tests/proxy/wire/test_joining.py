"""Rounds joined into one response, on every protocol."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.proxy.wire.protocol import Failure, Unreadable
from tests.support.agent import ERRORS, Agent
from tests.support.dialect import dumps, event
from tests.support.rounds import OURS, WIRES, damaged, new_reply, play, spoken, values_in
from tests.support.script import PROTOCOLS, Answer, Call, HttpError, Raw
from tests.support.upstream import Upstream

LOOKUP, READ = Call(OURS, {"ref": "m00001"}), Call("read", {"path": "文件/a long name.py"})
MIXED = Answer("Both now.", [LOOKUP, READ, LOOKUP, READ], "Second thought.")
JOINS = {
    "silent": [Answer(calls=[LOOKUP]), Answer("Found it.")],
    "spoken": [Answer("Looking. ", [LOOKUP], "First thought. "), Answer("Found it.", [], "So.")],
    "mixed": [MIXED],
    "hidden-then-mixed": [Answer("Looking. ", [LOOKUP, LOOKUP]), Answer(calls=[LOOKUP]), MIXED],
}
TEXTS = st.text(max_size=40)
ANSWERS = st.builds(Answer, TEXTS, st.lists(st.sampled_from([LOOKUP, READ]), max_size=3), TEXTS)


def joined(protocol, said, stream=True, chunk=0):
    reply = new_reply(protocol, stream)
    played = [play(reply, one, chunk) for one in said]
    return b"".join(sent for sent, _ in played) + reply.finish(), [r for _, r in played], reply


def test_a_lone_round_comes_out_as_it_was_sent(protocol, stream):
    said = spoken(protocol, [Answer("Some text.", [READ, READ], "A thought.")], stream)
    output, [round], _ = joined(protocol, said, stream)
    assert output == (b"".join(said[0]) if stream else said[0])
    assert [call.name for call in round.calls] == ["read", "read"]
    assert round.usage.input == 1000


@pytest.mark.parametrize("answers", JOINS.values(), ids=JOINS)
async def test_the_sdk_reads_joined_rounds_as_one_reply(
    upstream, clients, protocol, stream, answers
):
    output, _, reply = joined(protocol, spoken(protocol, answers, stream), stream)
    upstream.queue(Raw(output, "text/event-stream" if stream else "application/json"))
    heard = await Agent(clients, upstream.url, protocol, stream).say("Go.")
    assert OURS.encode() not in output
    assert heard.text == "".join(answer.text for answer in answers)
    assert heard.reasoning == "".join(answer.reasoning for answer in answers)
    assert len(heard.calls) == answers[-1].calls.count(READ)
    assert all(call.arguments == READ.spelled for call in heard.calls)
    assert heard.prompt_tokens == 1000 * len(answers)
    returned = [WIRES[protocol].describe(dumps(message)) for message in heard.messages]
    assert [(m.key, m.call_ids) for m in returned] == [
        (m.key, m.call_ids) for m in reply.received()
    ]


@pytest.mark.parametrize("answers", JOINS.values(), ids=JOINS)
async def test_the_strict_responses_helper_accepts_joined_rounds(upstream, clients, answers):
    upstream.queue(Raw(joined("responses", spoken("responses", answers))[0]))
    client = Agent(clients, upstream.url, "responses").client
    async with client.responses.stream(model="m", input="Go.") as events:
        seen = [one async for one in events]
        final = await events.get_final_response()
    assert [one.sequence_number for one in seen] == list(range(len(seen)))
    done = [one for one in seen if one.type == "response.output_item.done"]
    assert [(one.output_index, one.item.id) for one in done] == list(
        enumerate(item.id for item in final.output)
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
@settings(max_examples=40)
@given(st.lists(ANSWERS, min_size=1, max_size=3), st.integers(1, 50))
def test_chunking_and_streaming_change_nothing_that_is_kept(protocol, answers, chunk):
    def kept(rounds):
        return [([(m.key, m.call_ids) for m in r.messages], r.usage) for r in rounds]

    said = spoken(protocol, answers)
    output, rounds, _ = joined(protocol, said)
    assert joined(protocol, said, chunk=chunk)[:2] == (output, rounds)
    assert kept(joined(protocol, spoken(protocol, answers, False), False)[1]) == kept(rounds)


def test_content_is_passed_on_before_its_round_ends(protocol):
    [said] = spoken(protocol, [Answer("Early words", [LOOKUP])])
    first = next(at for at, one in enumerate(said) if b"Early words" in one)
    sent, round = play(new_reply(protocol), said[: first + 1])
    assert b"Early words" in sent
    assert round.failure.status == 502


def test_a_failure_before_any_content_leaves_no_trace(protocol):
    failed, good = spoken(protocol, [Answer(), Answer("Second try.")])
    error = Upstream().dialects[protocol].stream_error(HttpError(529, "Overloaded"), {}, 1)
    reply = new_reply(protocol)
    opening = [] if protocol == "gemini" else failed[:1]  # its streams have none
    sent, round = play(reply, [*opening, error])
    assert (sent, reply.ended) == (b"", False)
    assert round.failure.status >= 500 and b"Overloaded" in round.failure.body
    assert play(reply, good)[0] + reply.finish() == b"".join(good)


def test_an_overflow_inside_a_responses_stream_is_a_400():
    [said] = spoken("responses", [Answer()])
    error = {"code": "context_length_exceeded", "message": "Your input exceeds the window."}
    for ending in (
        {"type": "response.failed", "response": {"error": error}},
        {"type": "error", "error": error},
        {"type": "error", **error},
    ):
        sent, round = play(new_reply("responses"), [*said[:2], event(ending)])
        assert (sent, round.failure.status) == (b"", 400)
        assert b"context_length_exceeded" in round.failure.body


@pytest.mark.parametrize("body", [b"<html>\n\nbad gateway", b'{"error": "bad gateway"}'])
async def test_a_failure_of_any_shape_ends_the_stream_in_an_error(
    upstream, clients, protocol, body
):
    reply = new_reply(protocol)
    sent, _ = play(reply, spoken(protocol, [Answer("Looking.", [LOOKUP])])[0])
    upstream.queue(Raw(sent + reply.fail(Failure(502, body))))
    with pytest.raises(ERRORS, match="bad gateway"):
        await Agent(clients, upstream.url, protocol).say("Go.")


@pytest.mark.parametrize("protocol", ["messages", "responses"])
def test_reasoning_with_nothing_after_it_is_not_sent_back(protocol):
    _, [round], _ = joined(protocol, spoken(protocol, [Answer(reasoning="Only a thought.")]))
    assert (round.messages, round.failure) == ([], None)


def test_a_reply_cut_at_the_output_limit_says_so(protocol, stream):
    said = spoken(protocol, [Answer(calls=[Call(OURS, '{"ref": "m0')], truncated=True)], stream)
    [round] = joined(protocol, said, stream)[1]
    assert round.truncated and round.calls[0].name == OURS


@pytest.mark.parametrize("protocol", PROTOCOLS)
@settings(max_examples=200)
@given(st.data(), st.booleans())
def test_no_damaged_stream_crashes_a_reply(protocol, data, second):
    earlier, said = spoken(protocol, [JOINS["spoken"][0], Answer("Hi.", [LOOKUP, READ], "Hm.")])
    values, reply = values_in(said), new_reply(protocol)
    for at in data.draw(st.sets(st.integers(0, len(values) - 1), min_size=1, max_size=4)):
        said[at] = b"data: " + dumps(data.draw(damaged(values[at]))) + b"\n\n"
    if second:
        play(reply, earlier)
    sent, round = play(reply, said)
    sent += reply.fail(round.failure) if round.failure else reply.finish()
    assert sent.endswith(b"\n" if protocol == "gemini" else b"\n\n")
    for message in round.messages + ([] if round.failure else reply.received()):
        assert WIRES[protocol].describe(message.raw).key == message.key


@pytest.mark.parametrize("protocol", PROTOCOLS)
@settings(max_examples=200)
@given(st.data())
def test_no_damaged_body_crashes_a_reply(protocol, data):
    [whole] = values_in([b"data: ", *spoken(protocol, [MIXED], False)])
    reply = new_reply(protocol, False)
    with suppress(Unreadable):
        _, round = play(reply, dumps(data.draw(damaged(whole))))
        assert round.failure or reply.finish().startswith(b"{")

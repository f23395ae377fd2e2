import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from foldline.engines.core.engine import Offer
from foldline.proxy.wire.ordering import BRIDGE_TEXT
from foldline.proxy.wire.protocol import Additions
from tests.support.dialect import dumps
from tests.support.mock_messages import MockMessages
from tests.support.rounds import WIRES, envelope
from tests.support.script import Request, Rules

WIRE = WIRES["messages"]
SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
BLOCK = WIRE.user("A block.").as_block()


def text(words, mark=None):
    return {"type": "text", "text": words, **({"cache_control": mark} if mark else {})}


def said(role, *blocks, **more):
    return WIRE.describe(dumps({"role": role, "content": list(blocks), **more}))


def calls(*ids):
    return said(
        "assistant", *({"type": "tool_use", "id": i, "name": "r", "input": {}} for i in ids)
    )


def result(call_id, *content):
    return {"type": "tool_result", "tool_use_id": call_id, "content": list(content)}


def arranged(view, additions=None, **fields):
    """The history that goes upstream, once the mock upstream has accepted the whole body."""
    additions = additions or Additions()
    dressed = WIRE.dress(envelope("messages", **fields), additions)
    body = {name: json.loads(value) for name, value in dressed.fields.items()}
    body |= {"max_tokens": 9, "messages": list(map(json.loads, WIRE.arrange(dressed, view)))}
    headers = {"anthropic-version": "v", **WIRE.headers(additions)}
    MockMessages(Rules()).read(Request("", "", "", "", headers, b"", body))
    return body["messages"]


def marked(messages):
    return [at for at, message in enumerate(messages) if "cache_control" in str(message)]


def test_held_results_join_the_clients_message():
    held = WIRE.results([(calls("ours").calls[0], "found")])
    theirs = said("user", result("theirs"), text("And hurry.", SHORT))
    messages = arranged([BLOCK, calls("ours", "theirs"), *held, theirs])
    assert [b.get("tool_use_id") for b in messages[2]["content"]] == ["ours", "theirs", None]
    assert marked(messages) == [0, 2]


def test_a_notice_goes_before_the_system_message_that_ends_a_turn():
    view = [said("user", text("Task.")), said("system", text("Rule.")), WIRE.user("Note.").owned()]
    first = arranged(view)
    assert [message["role"] for message in first] == ["user", "user", "system"]
    assert arranged([*view, calls("c"), said("user", result("c"))])[:3] == first


def test_a_client_without_marks_gets_none_and_has_no_cache():
    assert marked(arranged([BLOCK, said("user", text("Task."))], system="Be brief.")) == []
    assert envelope("messages", system="Be brief.").cache_seconds == 0
    assert envelope("messages", system=[text("Be brief.", LONG)]).cache_seconds == 3600


def test_the_moving_mark_follows_hidden_rounds():
    view = [said("user", text("Task.", LONG)), calls("c"), said("user", result("c")).owned()]
    assert arranged(view)[-1]["content"][-1]["cache_control"] == LONG


def test_a_turn_longer_than_the_look_back_keeps_a_mark_where_the_last_request_ended():
    ids = [f"c{number}" for number in range(12)]
    answers = said("user", *map(result, ids), text("Go on.", SHORT))
    view = [BLOCK, said("user", text("Task.")), calls(*ids), answers]
    assert marked(arranged(view, system=[text("A", SHORT), text("B", SHORT)])) == [1, 3]


def test_a_system_message_that_will_be_cleared_is_not_marked():
    view = [said("user", text("Task.")), said("system", text("Now."), clear_at="next_user_message")]
    assert marked(arranged(view, system=[text("A", SHORT)])) == [0]


def test_a_mark_changes_nothing_else_in_its_message():
    spelled = rb'"cut \ud83d, whole \uD83D\uDE00, plain \\ud83d"'
    message = WIRE.describe(b'{"role":"user","content":%b}' % spelled)
    [raw] = WIRE.arrange(envelope("messages", system=[text("A", SHORT)]), [message])
    assert spelled in raw and b"cache_control" in raw


@settings(max_examples=300)
@given(st.sets(st.integers(0, 9), max_size=4), st.integers(0, 10), st.integers(0, 2))
def test_any_legal_marks_stay_legal_and_reach_the_views_end(places, long_before, rounds):
    assume(places)
    mark = [(LONG if at < long_before else SHORT) if at in places else None for at in range(10)]
    fields = {
        "tools": [{"name": "r", "cache_control": mark[0]}],
        "system": [text("A", mark[1]), text("B", mark[2])],
        "cache_control": mark[9],
    }
    view = [BLOCK, BLOCK, said("user", text("Doc.", mark[3]), text("Task.", mark[4])), calls("c")]
    view.append(said("user", {**result("c", text("x", mark[5])), "cache_control": mark[6]}))
    view += [said("assistant", text("Done.", mark[7])), said("user", text("More.", mark[8]))]
    for number in range(rounds):
        view += [calls(f"h{number}"), said("user", result(f"h{number}")).owned()]
    messages = arranged(view, Additions(guidance="Guidance."), **fields)
    if rounds and not mark[9]:
        assert marked(messages)[-1] == len(messages) - 1


def test_guidance_follows_the_system_prompt_as_it_was_sent():
    for system in ("Be brief.", [text("Be brief.", SHORT)]):
        dressed = WIRE.dress(envelope("messages", system=system), Additions(guidance="Guidance."))
        first = text(system) if isinstance(system, str) else system[0]
        assert json.loads(dressed.fields["system"]) == [first, text("Guidance.")]


def test_a_role_call_loses_only_what_forces_the_replys_form():
    kept = {"thinking": {"type": "adaptive"}, "metadata": {"user_id": "u"}, "max_tokens": 32000}
    forcing = {"tool_choice": {"type": "any"}, "stop_sequences": ["x"], "safeguards": [{}]}
    config = {"effort": "high", "format": {"type": "json_schema"}}
    client = envelope("messages", output_config=config, **kept, **forcing)
    fields = WIRE.dress(client, Additions(role=True)).fields
    assert {k: json.loads(v) for k, v in fields.items()} == kept | {
        "output_config": {"effort": "high"}
    }


def test_what_defines_tools_is_pinned():
    assert said("user", result("c", {"type": "tool_reference", "tool_name": "t"})).pinned
    assert said("system", {"type": "tool_addition", "tool": {}}).pinned
    assert not said("user", result("c", text("tool_reference"))).pinned


def test_a_compaction_stays_in_front_of_the_block_that_covers_it():
    compaction = said("assistant", {"type": "compaction", "content": "Summary."})
    messages = arranged([BLOCK, compaction, said("user", text("Task."))])
    assert messages[0] == json.loads(compaction.raw)


@pytest.mark.parametrize(
    ("fields", "bypassed"),
    [
        ({"thread": {"type": "create"}}, True),
        ({"compaction": {"type": "summarize"}}, True),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, True),
        ({"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}, False),
    ],
)
def test_a_history_that_the_server_manages_is_left_alone(fields, bypassed):
    assert bool(envelope("messages", **fields).bypass) == bypassed


def test_the_spare_mark_goes_before_the_block_that_the_next_rewrite_replaces():
    system, task = [text("A", SHORT), text("B", SHORT)], said("user", text("Task.", SHORT))
    for rules, spare in (("A rule. " * 500, 1), ("A rule.", 2)):
        view = [said("user", text(rules)), BLOCK, BLOCK, task]
        assert marked(arranged(view, system=system)) == [spare, 3]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(["block", "user", "system", "effort"]), max_size=8), st.booleans())
def test_any_record_is_legal_and_keeps_its_order(kinds, inline):
    view = [BLOCK]
    for at, kind in enumerate(kinds):
        if kind == "effort":
            view.append(said("system", output_config={"effort": str(at)}))
        else:
            view.append(WIRE.user(str(at)).as_block() if kind == "block" else said(kind, text("A")))
    view += [calls("c"), said("user", result("c"))]
    additions = Additions(guidance="Guidance.", tools=(Offer("ours", "d", {}),), inline=inline)
    messages = arranged(view, additions, tools=[{"name": "r"}])
    theirs = [m for m in messages if m["content"] != BRIDGE_TEXT and "Guidance." not in str(m)]
    assert theirs == [json.loads(message.raw) for message in view]

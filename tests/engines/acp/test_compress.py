import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.engines.acp.compress import compress_range
from foldline.engines.acp.options import AcpOptions
from foldline.engines.acp.ranges import Layout
from foldline.engines.core.arguments import ToolError
from foldline.engines.core.view import unpaired
from tests.engines.desk import IMAGE, SUMMARY, Desk

RANGE = {"startId": "m00002", "endId": "m00007", "summary": SUMMARY}
LONG = SUMMARY * 20


@pytest.fixture
def desk():
    desk = Desk()
    desk.read(20)
    return desk


def test_a_block_stands_where_its_first_message_stood(desk):
    result = desk.tool("compress", topic="Survey", content=[RANGE])
    assert re.match(r"Compressed into b1 \(tier 1, m00002–m00007\)\. Saved 3,\d+ tokens", result)
    first, block, after = desk.turn.view.messages[:3]
    assert (first.text, block.role, after) == ("Fix the bug.", "user", desk.branch.messages[7])
    assert "b1 stands for m00002–m00007 (Survey). It is history" in block.text


@pytest.mark.parametrize(
    "given",
    [
        RANGE,
        [RANGE],
        {"content": RANGE, "topic": None},
        {"content": json.dumps([RANGE])},
        json.dumps(json.dumps({"content": [RANGE]})),
        {"content": [{"startRef": " M2 ", "endRef": "m0000007", "summary": SUMMARY}]},
        {"content": [RANGE | {"startId": "m7", "endId": "m2"}]},
        {"content": [RANGE | {"startId": "m3", "endId": "m6"}]},
        json.dumps({"content": [RANGE, {"startId": "m8", "endId": "m13", "summary": LONG}]})[:-40],
    ],
    ids=["bare", "list", "one", "string", "twice", "aliases", "reversed", "half pairs", "cut off"],
)
def test_recoverable_shapes_work(desk, given):
    desk.tool("compress", given)
    assert desk.covers == [(2, 7, 1)]


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"summary": None}, "summary: Field required. Expected {"),
        ({"startId": "12"}, "startId is not a ref"),
        ({"endId": "m999"}, "endId m00999 is not in this conversation"),
        ({"endId": "b7"}, "endId b7 is not in this conversation"),
        ({"startId": "m11", "endId": "m13"}, "already compressed in b1; merging takes block ids"),
        ({"startId": "m40", "endId": "m41"}, "protected: m00040 to m00041 (recent)"),
        ({"endId": "m3"}, "characters; the least is 5,000"),
        ({"summary": " short " + " " * 60}, "has 5 characters; it needs 50 to 20,000"),
        ({"summary": "x" * 20_001}, "has 20,001 characters"),
        ({"summary": "x" * 15_000}, "is no smaller than its source"),
    ],
)
def test_a_refusal_gives_its_cause_and_valid_ranges_and_changes_nothing(desk, change, says):
    desk.compress(10, 15)
    length = len(desk.log.records)
    result = desk.tool("compress", RANGE | change)
    assert result.startswith("Refused") and says in result
    assert "Valid ranges:\n- m00002–m00009" in result
    assert len(desk.log.records) == length


def test_a_fourth_attempt_after_three_refusals_is_refused(desk):
    for _ in range(3):
        desk.tool("compress", "")
    assert "too many failed attempts" in desk.tool("compress", RANGE)


def test_a_bad_or_overlapping_range_does_not_cancel_the_others(desk):
    result = desk.compress(6, 13, 2, 9, "nonsense", 20, 22, 27)
    assert desk.covers == [(2, 9, 1), (22, 27, 2)]
    assert "m6 to m13 overlaps" in result and "Not compressed: nonsense" in result


@pytest.mark.parametrize(
    "spelling",
    [
        "{A}{B}",
        "{A},\n{B}",
        "[{A}][{B}]",
        '{"content": [{A}]}{"content": [{B}]}',
        '{"content": [{A}]}, {B}]}',
        '{"content": [{A}], "content": [{B}]}',
        '{"content": [{A, B}]}',
        '{"content": [{A}{B}]}',
        '{"content": [{A}], B}',
    ],
)
@pytest.mark.parametrize("encoded", [False, True])
def test_ranges_written_back_to_back_both_apply(desk, spelling, encoded):
    first = json.dumps({"startId": "m2", "endId": "m7", "summary": SUMMARY})[1:-1]
    second = json.dumps({"startId": "m8", "endId": "m13", "summary": SUMMARY})[1:-1]
    text = spelling.replace("A", first).replace("B", second)
    result = desk.tool("compress", {"content": text} if encoded else text)
    assert desk.covers == [(2, 7, 1), (8, 13, 2)]
    assert "Not compressed" not in result


@pytest.mark.parametrize("second", ['{"startId": "m8", "endId": "m13", "summ', "{startId: m8}"])
def test_a_second_range_that_cannot_be_read_is_reported(desk, second):
    assert "Not compressed: range 2" in desk.tool("compress", json.dumps(RANGE) + second)
    assert len(desk.covers) == 1


def test_ranges_that_meet_inside_a_pair_both_succeed(desk):
    desk.compress(2, 6, 7, 13)
    assert desk.covers == [(2, 7, 1), (8, 13, 2)]


def test_the_first_and_latest_requests_and_the_newest_exchange_are_always_sent(desk):
    desk.say("Now the tests.")
    desk.read(4)
    assert "These stay as they are" in desk.compress(1, 51)
    texts = [message.text for message in desk.turn.view.messages]
    assert (texts[0], texts[3], len(texts)) == ("Fix the bug.", "Now the tests.", 6)
    assert desk.turn.view.messages[4:] == desk.branch.messages[-2:]


@pytest.mark.parametrize(("name", "last"), [("Read", 39), ("grep", 31)])
def test_the_recent_zone_holds_five_thousand_tokens_but_not_reads(name, last):
    desk = Desk()
    desk.read(20, name=name)
    desk.compress(2, 41)
    assert desk.covers == [(2, last, 1)]


def test_protected_tools_keep_their_call_and_result():
    desk = Desk(acp={"protected_tools": ["mem*"], "protected_latest_tools": ["todo"]})
    for name, result in (("todo", "old list"), ("memory", "a fact"), ("todo", "new list")):
        desk.read(2)
        desk.call(name, result)
    desk.read(10)
    desk.compress(2, 25)
    assert "a fact" in desk.text and "new list" in desk.text and "old list" not in desk.text
    assert not unpaired(desk.turn.view.messages)


def test_message_ends_take_in_tier_one_blocks_and_stay_tier_one(desk):
    desk.compress(6, 11)
    desk.compress(2, 15)
    assert desk.covers == [(2, 15, 2)]
    assert (desk.log.blocks[2].tier, desk.log.blocks[2].children) == (1, (1,))


def test_block_ends_raise_the_tier_up_to_three(desk):
    desk.compress(2, 7, 10, 15, summary=LONG)
    for number, tier in ((2, 2), (3, 3), (4, 3)):
        result = desk.compress("b1", f"b{number}", summary=SUMMARY * (6 - number))
        assert f"b{number + 1} (tier {tier}, m00002–m00015)" in result
    assert "b1 now lies in b4" in result


def test_an_enclosed_block_of_a_higher_tier_stays_in_use(desk):
    desk.compress(10, 15, summary=LONG)
    desk.compress("b1", "b1")
    desk.compress(2, 21)
    assert desk.covers == [(2, 9, 3), (10, 15, 2), (16, 21, 4)]
    assert desk.text.count(SUMMARY) == 2 and "Summarised in b3 above." in desk.text


def test_a_fork_before_the_block_was_written_does_not_get_it(desk):
    desk.compress(2, 7)
    whole = desk.branch.messages
    desk.resend(whole[:21])
    assert desk.covers == []
    assert "b1 is not in this conversation" in desk.compress("b1", "b1")
    desk.resend(whole)
    assert desk.covers == [(2, 7, 1)]


def test_a_digest_is_left_in_force_and_later_carries_the_summary():
    desk = Desk("digest acp", window=30_000)
    desk.read(28)
    desk.before()
    record = desk.covers
    _, cut, digest = record[-1]
    desk.read(8)
    assert "nothing new" in desk.compress(2, 9)
    desk.compress(2, cut + 8)
    assert desk.covers == [*record, (cut + 1, cut + 8, digest + 1)]
    desk.read(28)
    desk.before()
    assert len(desk.log.plans) == 3 and SUMMARY in desk.text


@pytest.mark.parametrize("flags", [{"side": True}, {"durable": False}])
def test_nothing_is_compressed_that_could_not_be_stored(desk, flags):
    desk.before(**flags)
    with pytest.raises(ToolError):
        compress_range(desk.turn, "m2", "m7", SUMMARY)
    assert not desk.log.records[41:]


STEPS = st.lists(
    st.one_of(
        st.tuples(
            st.sampled_from(["read", "grep", "memory"]), st.integers(1, 3), st.integers(0, 6000)
        ),
        st.tuples(st.just("say"), st.just(0), st.just(0)),
        st.tuples(st.sampled_from(["m", "b"]), st.integers(1, 40), st.integers(1, 40)),
    ),
    min_size=8,
    max_size=30,
)


@given(STEPS, st.integers(0, 20))
def test_no_range_splits_a_pair_and_every_suggested_one_is_accepted(steps, choice):
    options = {"protected_tools": ["memory"], "preserve_recent_tokens": 500}
    desk = Desk(acp=options)
    for kind, one, other in steps:
        if kind == "say":
            desk.say()
        elif kind == "m":
            desk.compress(one, other, summary=SUMMARY * 8)
        elif kind == "b":
            desk.compress(f"b{one % 4}", other, summary=SUMMARY * 4)
        else:
            desk.call(kind, *["x" * other] * one)
        assert not unpaired(desk.turn.view.messages)
        bounds = [at for cover in desk.turn.view.covers for at in (cover.start, cover.stop)]
        assert bounds == sorted(bounds)
    layout = Layout(desk.turn, AcpOptions(**options))
    if ranges := [item for tier in (1, 2, 3) for item in layout.ranges(tier)]:
        assert desk.compress(*ranges[choice % len(ranges)].name.split("–")).startswith("Compressed")


def test_screenshots_with_few_words_can_be_compressed():
    desk = Desk()
    for screen in range(12):
        desk.say([{"type": "text", "text": f"Screen {screen}."}, IMAGE])
    assert "m00002–m000" in desk.tool("acp_status")
    assert desk.compress(2, 11).startswith("Compressed into b1")

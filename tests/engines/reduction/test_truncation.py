import re

from hypothesis import given
from hypothesis import strategies as st

from foldline.engines.core.message import count_tokens
from foldline.engines.core.turn import Gauge
from foldline.engines.core.view import unpaired
from foldline.engines.reduction.truncation import ends, opening, shed_images, truncate
from tests.engines.desk import IMAGE, Desk

MARKER = re.compile(
    r"\n\[… ([\d,]+) of ([\d,]+) characters cut here; retrieve (\S+) from offset (\d+) …\]\n"
)


def cut_refs(desk):
    return [found[2] for found in MARKER.findall(desk.text)]


def test_the_largest_old_result_goes_first_and_the_marker_accounts_for_the_cut():
    desk = Desk()
    for size in (8000, 40_000, 8000, 50_000, 100, 100):
        desk.read(size=size)
    desk.read(size=60_000)
    original = desk.branch.messages[8].text
    assert truncate(desk.turn, desk.turn.tokens - 5000, "test")
    assert cut_refs(desk) == ["m00009"]
    head, cut, whole, _, offset, tail = MARKER.split(desk.turn.view.messages[8].text)
    assert (head, tail) == (original[:2000], original[-2000:])
    assert (cut, whole, offset) == ("46,000", "50,000", "2000")


def test_a_view_that_fits_is_left_alone():
    desk = Desk()
    desk.read(10, 20_000)
    assert not truncate(desk.turn, desk.turn.tokens, "test")
    assert not desk.log.plans


def test_old_images_go_before_recent_results():
    desk = Desk()
    desk.say([{"type": "text", "text": "See this."}, IMAGE])
    desk.read(3, 8000)
    truncate(desk.turn, desk.turn.tokens - 1000, "test")
    assert (
        "See this.\n[An image of about 1,500 tokens was removed here; retrieve m00003.2 to see it]"
        in desk.text
    )
    assert not cut_refs(desk)


def test_a_huge_user_message_keeps_as_much_of_its_ends_as_fits():
    desk = Desk()
    desk.say("START " + "word " * 100_000 + "END")
    truncate(desk.turn, 10_000, "test")
    assert 9900 < desk.turn.tokens <= 10_000
    newest = desk.turn.view.messages[-1].text
    assert newest.startswith("START") and newest.endswith("END")


def test_a_users_words_are_not_cut_for_nothing():
    desk = Desk(window=1000)
    desk.add("assistant", "prose " * 5000)
    desk.add("user", "words " * 500)
    assert not truncate(desk.turn, 900, "test")


def test_no_ref_is_given_while_the_store_is_down():
    desk = Desk()
    desk.read(size=100_000)
    desk.turn.durable = False
    truncate(desk.turn, 5000, "test")
    assert "characters cut here …]" in desk.text and "m0000" not in desk.text


def test_shedding_keeps_the_newest_images_and_says_when_none_is_left():
    desk = Desk()
    for _ in range(3):
        desk.say([IMAGE])
    assert shed_images(desk.turn, 1, "bytes")
    kinds = [m.parts[0].kind for m in desk.turn.view.messages if m.role == "user"]
    assert kinds == ["text", "text", "text", "image"]
    assert not shed_images(desk.turn, 1, "bytes")


@given(
    st.lists(
        st.tuples(st.sampled_from(["x ", "字", "é😀"]), st.integers(0, 30_000), st.booleans()),
        max_size=8,
    ),
    st.lists(st.integers(2500, 30_000), min_size=1, max_size=3),
    st.sampled_from([Gauge(), Gauge(1000, 1700), Gauge(90_000, 60_000)]),
)
def test_any_reachable_size_is_reached_with_the_replies_untouched(messages, targets, gauge):
    desk = Desk()
    desk.terms.gauge = gauge
    for unit, count, by_user in messages:
        desk.say(unit * count) if by_user else desk.call("run", unit * count)
    for target in targets:
        truncate(desk.turn, target, "test")
        assert desk.turn.tokens <= target
    view = desk.turn.view.messages
    assert not unpaired(view)
    assert all(m in desk.branch.messages for m in view if m.role == "assistant")


@given(st.text("a 字é", max_size=2000), st.integers(50, 400))
def test_a_cut_text_fits(text, tokens):
    head = opening(text, tokens)
    assert text.startswith(head) and count_tokens(head) <= tokens
    assert head == text or count_tokens(head) >= tokens - 2
    assert count_tokens(ends(text, tokens, "m00001")) <= tokens

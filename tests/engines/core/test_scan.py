"""However a client changes its history, a resumed scan holds what a new one would."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.engines.core.scan import Scan, scanned
from tests.engines.desk import WIRE, Desk


class Texts(Scan):
    def __init__(self):
        self.texts = []

    def read(self, branch, position):
        if branch.messages[position].text == "unreadable":
            raise ValueError
        self.texts.append(branch.messages[position].text)


def texts(desk):
    return [message.text for message in desk.branch.messages]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(["grow", "fork", "edit"]), st.integers(0, 20))))
def test_a_scan_follows_growth_forks_and_edits(steps):
    desk = Desk()
    for number, (step, where) in enumerate(steps[:12]):
        messages = list(desk.branch.messages)
        position = where % len(messages) // 2 * 2  # a user's
        if step == "grow":
            desk.say(f"Request {number}.")
        elif step == "fork":
            desk.resend(messages[: position + 1])
        else:
            messages[position] = WIRE.user(f"{messages[position].text} And {number}.")
            desk.resend(messages)
        assert scanned(desk.turn, Texts).texts == texts(desk)


def test_only_what_is_new_is_read_and_a_side_request_leaves_no_trace():
    desk = Desk()
    first = scanned(desk.turn, Texts)
    desk.say()
    desk.turn.side = True
    assert scanned(desk.turn, Texts).texts == texts(desk)
    assert first.texts == ["Fix the bug."]
    desk.turn.side = False
    assert scanned(desk.turn, Texts) is first
    assert first.texts == texts(desk)


def test_a_scan_that_failed_halfway_is_not_resumed():
    desk = Desk()
    scanned(desk.turn, Texts)
    desk.say("unreadable")
    with pytest.raises(ValueError):
        scanned(desk.turn, Texts)
    desk.resend(desk.branch.messages[:2])
    assert scanned(desk.turn, Texts).texts == texts(desk)

"""A digest written before the request that needs it."""

import pytest

from foldline.engines.digest import draft, engine
from tests.engines.desk import Desk
from tests.engines.digest.test_engine import DIGEST, cover_with, newest, request, user


@pytest.fixture
def desk():
    """Its next request will be rewritten, and a draft waits for that."""
    desk = Desk("digest")
    while draft.MEMO not in desk.memo:
        desk.read(size=8000)
        assert not request(desk)
    return desk


def test_nearly_every_rewrite_of_a_steady_session_finds_its_digest_written(monkeypatch):
    desk, written, write = Desk("digest"), [], engine.digest_text
    monkeypatch.setattr(engine, "digest_text", lambda *given: written.append(1) or write(*given))
    waited = 0
    for _ in range(200):
        desk.read(size=8000)
        before = len(written)
        desk.run(DIGEST.before(desk.turn))
        waited += len(written) - before
        desk.run(DIGEST.after(desk.turn))
    assert waited <= len(desk.log.plans) // 10
    assert 10 < len(written) <= len(desk.log.plans) * 1.2


def test_all_that_the_draft_has_not_read_stays_in_view(desk):
    text, read = desk.memo[draft.MEMO].text, len(desk.branch)
    desk.call("edit", "ok", path="f3.py", old_string="value + 1", new_string="value + 99")
    assert request(desk)
    assert (newest(desk).text, newest(desk).stop) == (text, read)
    assert desk.turn.view.messages[-2:] == desk.branch.messages[read:]


def reword(desk):
    desk.resend([user("Fix the bug, and keep the API."), *desk.branch.messages[1:]])
    desk.read(size=8000)


def fork(desk):
    desk.resend(desk.branch.messages[:-2], len(desk.branch) - 2)
    desk.read(2, size=9000)


def compress(desk):
    cover_with(desk, "summary", "The parser is sound.", 1, 3)
    desk.read(size=8000)


def change_engines(desk):
    desk.terms.engines |= {"continuity"}
    desk.read(size=8000)


@pytest.mark.parametrize(
    "change", [reword, fork, compress, change_engines, Desk.say, lambda desk: desk.read(2)]
)
def test_a_draft_is_not_used_once_more_has_changed_than_a_reply_and_its_results(desk, change):
    stale = desk.memo[draft.MEMO].text
    change(desk)
    while not request(desk):
        desk.read(size=8000)
    assert newest(desk).text != stale
    assert "Fix the bug" in desk.text


@pytest.mark.parametrize("rewritten", [False, True])
def test_new_words_in_place_of_a_long_paste_reach_the_view(rewritten):
    desk = Desk("digest")
    desk.read()
    desk.say("Old words. " + "log line " * 700)
    desk.read()
    desk.say()
    while not (desk.log.plans if rewritten else draft.MEMO in desk.memo):
        desk.read(size=8000)
        request(desk)
    messages = desk.branch.messages
    desk.resend([user("New words.") if "Old words" in m.prose else m for m in messages])
    desk.read(size=8000)
    while not request(desk):
        desk.read(size=8000)
    assert ("New words." in desk.text, "Old words." in desk.text) == (True, False)

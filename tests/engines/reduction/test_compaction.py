from foldline.engines.reduction.compaction import compact, compactible
from tests.engines.desk import SUMMARY, WIRE, Desk


def test_the_request_and_standing_instructions_survive_verbatim():
    desk = Desk()
    desk.call("read", "Never push to main.", path="AGENTS.md")
    desk.add("system", "Answer in French.")
    desk.say("Now the parser.")
    desk.read(6)
    compact(desk.turn, compactible(desk.turn, 0), SUMMARY, "test")
    for words in ("Never push to main.", "Answer in French.", "Now the parser."):
        assert desk.text.index(words) > desk.text.index(SUMMARY)
    assert "Fix the bug." not in desk.text


def test_standing_instructions_cannot_fill_the_window():
    desk = Desk(window=40_000)
    desk.terms.system_tokens = 20_000
    for version in range(20):
        desk.call("read", f"Rules, version {version}. " + "rule " * 1000, path="AGENTS.md")
    desk.read()
    compact(desk.turn, compactible(desk.turn, 0), SUMMARY, "test")
    assert desk.turn.view.tokens < 7000
    assert "version 19." in desk.text


def test_the_head_ends_between_units_and_leaves_the_tail():
    desk = Desk()
    for _ in range(6):
        desk.call("grep", "a" * 3800, "b" * 3800)
    head = compactible(desk.turn, 3000)
    assert (head.stop, head.messages) == (13, 12)
    assert head.tail_tokens >= 3000
    assert compactible(desk.turn, 50_000) is None


def test_standing_instructions_are_followed_as_the_history_grows_and_is_revised():
    desk = Desk()
    desk.say("Carry on.")
    desk.say("Now the parser.")
    desk.read(2)
    assert compactible(desk.turn, 0).keep == (4,)
    desk.call("read", "Never push to main.", path="AGENTS.md")
    desk.read()
    messages = desk.branch.messages
    desk.resend([*messages[:2], WIRE.user("<skill>Be brief.</skill>"), *messages[3:]])
    assert compactible(desk.turn, 0).keep == (4, 2, 10)
    desk.resend([*messages[:9], WIRE.user("Another way.")])
    assert compactible(desk.turn, 0).keep == ()

"""When the digest rewrites, and what it does to the view."""

from itertools import pairwise
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.engines.core.checkpoints import CheckpointWriter, announce, wanted
from foldline.engines.core.scan import scanned
from foldline.engines.core.view import unpaired
from foldline.engines.digest.engine import READ_AHEAD_TOKENS
from foldline.engines.digest.reading import Reading
from tests.engines.desk import IMAGE, Desk
from tests.engines.digest.sessions import (
    DIGEST,
    cover_with,
    digested,
    in_order,
    long_desk,
    record,
    request,
    user,
)

NOTES = "<carryon_checkpoint>Established: x.</carryon_checkpoint>"


def work(desk, number):
    """One prompt, the work on it, and a reply."""
    desk.add("assistant", f"Reply {number}. " + "It is all in order now. " * 20)
    desk.add("user", f"Prompt {number}.")
    desk.read(size=6000)
    for step in range(3):
        desk.call("Bash", "built " * 20, command=f"make deed_{number}_{step}")


def test_a_long_conversation_is_rewritten_once_and_then_only_grows():
    desk = long_desk()
    assert request(desk)
    sent = desk.turn.view.messages
    desk.read()
    assert not request(desk)
    assert desk.turn.view.messages[: len(sent)] == sent
    assert desk.turn.tokens < desk.branch.tokens() / 4


@pytest.mark.parametrize("flags", [{"side": True}, {"durable": False}, {"repeated": True}])
def test_some_requests_are_rewritten_only_near_the_window(flags):
    assert not request(long_desk(), **flags)
    assert request(long_desk(window=80_000), **flags)


@pytest.mark.parametrize("messages", [1, 3])
def test_the_reply_that_the_user_answers_stays_in_view(messages):
    desk, question = long_desk(), "Shall I delete the old tables? " * 200
    desk.add("assistant", question)
    for number in range(messages):
        desk.add("user", f"Yes, number {number}.")
    assert request(desk)
    assert desk.turn.view.messages[-messages - 1].prose == question


def test_a_retry_keeps_a_crowded_view_that_still_fits():
    desk = long_desk(window=90_000)
    desk.terms.takes_tools = False
    assert not request(desk, repeated=True)
    assert request(desk, repeated=False)


def test_without_a_store_a_digest_gives_no_refs():
    desk = long_desk(window=80_000)
    request(desk, durable=False)
    assert "m000" not in record(desk)


def test_a_rewrite_leaves_earlier_chapters_and_the_last_three_exchanges_as_they_are():
    desk = Desk("digest")
    front = []
    for number in range(3):
        work(desk, number)
        desk.read(40, size=8000)
        assert request(desk)
        sent = [message.raw for message in desk.turn.view.messages]
        assert sent[: len(front)] == front
        assert sent[-6:] == [message.raw for message in desk.branch.messages[-6:]]
        front = sent[:-7]
    assert len(front) > 5


def test_a_digest_of_an_earlier_release_stays_until_a_rewrite_replaces_it():
    desk = Desk("digest")
    work(desk, 0)
    work(desk, 1)
    old = desk.turn.add_block("digest", "<digest>decompress returns it</digest>", 0, 15)
    desk.turn.rewrite("rent reached price", [desk.turn.cover(old, [12])])
    desk.read()
    assert not request(desk)
    assert old.text in desk.text
    desk.read(30, size=8000)
    assert request(desk)
    assert "decompress" not in desk.text
    assert in_order(desk.text, "Fix the bug.", "Prompt 0.", "Reply 1.", "Prompt 1.", "deed_1_2")


def test_the_view_stays_under_the_size_at_which_the_client_compacts():
    desk = Desk("digest", window=32_000)
    desk.terms.client_limit = 32_000 - 16_384
    desk.terms.system_tokens = 2000
    for _ in range(60):
        desk.read(size=3000)
        request(desk)
        assert desk.turn.tokens < desk.terms.client_limit
    assert len(desk.log.plans) < 12


def test_opening_rules_stay_in_front_of_the_digest():
    desk = Desk("digest")
    rules = user("# AGENTS.md instructions for /repo\n\nBe brief.")
    desk.resend([rules, user("Fix it.")])
    desk.read(40, size=8000)
    request(desk)
    assert desk.turn.view.messages[0] is rules
    assert desk.text.count("Be brief.") == 1


def test_revised_words_are_digested_again_even_on_a_retry():
    desk = Desk("digest")
    desk.say("Use the key old_secret_name.")
    desk.say()
    desk.read(40, size=8000)
    request(desk)
    messages = list(desk.branch.messages)
    messages[2] = user("Use the key new_public_name.")
    desk.resend(messages)
    assert request(desk, repeated=True)
    assert "new_public_name" in desk.text
    assert "old_secret_name" not in desk.text


def test_a_fork_gets_nothing_that_its_sibling_read():
    desk = long_desk()
    shared = list(desk.branch.messages)
    desk.call("deploy", "ok", target="sibling_only_name")
    request(desk)
    desk.resend(shared)
    desk.say("Try another way.")
    assert request(desk)
    assert "sibling_only_name" not in desk.text


def test_a_restart_changes_no_view():
    steady, restarted = Desk("digest"), Desk("digest")
    for _ in range(70):
        restarted.memo.clear()
        for desk in (steady, restarted):
            desk.read(size=8000)
            request(desk)
        assert steady.text == restarted.text
    assert len(steady.log.plans) > 1


def test_a_swallowed_summary_is_carried_through_later_digests():
    desk = long_desk("digest acp")
    summary = cover_with(desk, "summary", "The parser was at fault.", 1, 21)
    for _ in range(2):
        desk.read(40, size=8000)
        assert request(desk)
        assert "The parser was at fault." in record(desk)
        blocks = [desk.log.blocks[cover.block] for cover in desk.turn.view.covers]
        assert [block.children for block in blocks if block.children] == [(summary.number,)]


@pytest.mark.parametrize("tokens", [100_000, 10])
def test_a_handoff_stays_whole_and_what_it_dropped_stays_dropped(tokens):
    desk = Desk("digest")
    desk.call("deploy", "ok", target="dropped_name")
    handoff = cover_with(desk, "handoff", "Start afresh. " * 300, 0, 3)
    for _ in range(2):
        desk.read(10, size=8000)
        assert DIGEST.shrink(desk.turn, tokens, "test")
        assert handoff.text in desk.text
        assert "dropped_name" not in desk.text
        assert "Fix the bug." not in desk.text


def test_with_only_folds_on_a_rewrite_waits_for_a_checkpoint():
    desk = Desk("fold")
    work(desk, 0)
    desk.say()
    desk.read(40, size=8000)
    assert not request(desk)
    desk.turn.add_block("checkpoint", NOTES, 0, 41)
    assert request(desk)
    assert in_order(desk.text, "Reply 0.", "Prompt 0.", NOTES)
    assert "deed_0_0 →" not in desk.text
    desk.read(40, size=8000)
    assert not request(desk)


def test_a_checkpoint_that_was_asked_for_lands_at_once_and_is_rechecked_at_every_rewrite():
    desk = Desk("digest fold")
    desk.read(8)
    desk.turn.add_block("checkpoint", NOTES, 0, 9)
    assert not request(desk)
    writer = CheckpointWriter(lambda _: True, lambda turn, _: f"As of {len(turn.branch)}.")
    announce(desk.turn, writer)
    assert request(desk)
    assert in_order(desk.text, NOTES, "As of 17.")
    assert not request(desk)
    assert in_order(digested(desk), NOTES, "As of 25.")
    assert "As of 17." not in desk.text


def test_a_checkpoint_is_wanted_once_the_record_has_outgrown_its_budget_and_lands_later():
    desk = Desk("digest fold", window=32_000)
    announce(desk.turn, CheckpointWriter(lambda _: False, lambda *_: ""))
    number = 0
    while not (wish := wanted(desk.turn)):
        work(desk, number := number + 1)
        request(desk)
    assert len(desk.log.plans) > 2
    assert "deed_1_0 →" not in desk.text
    desk.turn.add_block("checkpoint", NOTES, 0, wish.stop)
    assert not request(desk)
    while NOTES not in desk.text:
        work(desk, number := number + 1)
        request(desk)
    assert all(f"Prompt {n}." in desk.text for n in range(1, number))
    assert all(f"Reply {n}." in desk.text for n in range(number // 2, number))


def test_a_bare_digest_holds_nothing_of_the_conversation():
    desk = long_desk()
    request(desk)
    assert DIGEST.shrink(desk.turn, 100_000, "filter", bare=True)
    assert record(desk).count("\n") == 2
    assert ".py" not in record(desk)
    assert not DIGEST.shrink(desk.turn, 100_000, "filter", bare=True)


def test_a_small_window_under_a_large_system_prompt_does_not_thrash():
    desk = Desk("digest", window=32_000)
    desk.terms.system_tokens, desk.terms.offer_tokens = 15_000, 900
    for _ in range(200):
        desk.read(size=3000)
        request(desk)
        assert desk.turn.tokens <= 32_000
    assert min(later.at - plan.at for plan, later in pairwise(desk.log.plans)) >= 2 * 6


@pytest.mark.parametrize("size", [120_000, 400_000])
def test_a_giant_result_does_not_cost_the_users_words_or_the_rules(size):
    desk = Desk("digest", window=40_000)
    desk.add("system", "Never push to main.")
    desk.say()
    desk.read(10)
    desk.read(size=size)
    desk.before()
    assert desk.turn.tokens <= 40_000
    assert "Fix the bug." in desk.text
    assert "Never push to main." in desk.text


def test_dropping_an_old_screenshot_every_turn_neither_outdates_a_digest_nor_its_reading():
    desk, shots, readings = Desk("digest"), [], set()
    for _ in range(120):
        desk.call("click", "page text " * 400, element="next")
        desk.add("user", [IMAGE])
        shots.append(len(desk.branch) - 1)
        messages = list(desk.branch.messages)
        for at in shots[-4:-3]:
            messages[at] = user("[screenshot removed]")
        desk.resend(messages)
        request(desk)
        readings.update(scan for scan in desk.memo.values() if isinstance(scan, Reading))
    assert {plan.reason for plan in desk.log.plans} == {"rent reached price"}
    assert len(desk.log.plans) < 12
    assert len(readings) == 1


STEP = st.tuples(
    st.sampled_from(["say", "read", "parallel", "system", "shrink"]), st.integers(1, 4000)
)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(STEP, max_size=30), st.integers(2000, 9000))
def test_shrinking_any_history_reaches_its_target_with_a_valid_view(steps, target):
    desk = Desk("digest", window=10_000)
    desk.terms.offer_tokens = 100
    for kind, size in steps:
        match kind:
            case "say":
                desk.say("字" * (size // 4) + "?")
            case "read":
                desk.read(size=size)
            case "parallel":
                desk.call("bash", "a" * size, "b" * size, command="make")
            case "system":
                desk.add("system", f"Rule {size}. " * (size // 10))
            case "shrink":
                DIGEST.shrink(desk.turn, size, "test")
    desk.call("bash", "ok", command="true")
    DIGEST.shrink(desk.turn, target, "test")
    view = desk.turn.view.messages
    assert desk.turn.tokens <= target
    assert not unpaired(view)
    assert view[-2:] == desk.branch.messages[-2:]
    assert desk.branch.messages[desk.branch.latest_user()] in view


@pytest.mark.parametrize(("window", "prompts"), [(8000, 60), (32_000, 150)])
def test_the_view_levels_off_and_gives_things_up_in_order(window, prompts):
    desk = Desk("digest", window=window)
    sizes = []
    for number in range(prompts):
        work(desk, number)
        request(desk)
        sizes.append(desk.turn.tokens)
    third = prompts // 3
    assert max(sizes) <= window
    assert mean(sizes[-third:]) < mean(sizes[third:-third]) * 1.1
    kept = [
        sum(mark.format(number) in desk.text for number in range(prompts))
        for mark in ("Prompt {}.", "Reply {}.", "deed_{}_0 →")
    ]
    assert prompts == kept[0] > kept[1] > kept[2]


def test_a_handoff_that_a_smaller_window_cannot_hold_keeps_its_ends():
    desk = Desk("digest")
    desk.read(2)
    cover_with(desk, "handoff", "Start afresh. " * 6000 + "Then stop.", 0, 3)
    desk.read(2)
    desk.terms.window = 8000
    desk.before()
    assert desk.turn.tokens < 8000
    assert "Then stop." in desk.text
    assert "retrieve b1 from offset" in desk.text


def test_no_long_reading_is_done_on_the_event_loop():
    desk = Desk("digest")
    desk.read(100, size=8000)
    assert not list(DIGEST.after(desk.turn))
    read = scanned(desk.turn, Reading, 0).bookmark.stop
    assert READ_AHEAD_TOKENS <= desk.branch.tokens(0, read) < READ_AHEAD_TOKENS + 3000

    [rewrite] = DIGEST.before(desk.turn)
    assert not desk.log.plans
    rewrite.work()
    assert desk.log.plans


def replied(times):
    desk = Desk("digest fold")
    for number in range(times):
        desk.add("assistant", f"Reply {number}. " + "It went well. " * 40)
        desk.add("user", "Go on.")
    return desk


def test_a_checkpoint_lands_though_replies_have_used_up_their_budget():
    desk = replied(150)
    notes = NOTES.replace("x.", "a fact. " * 1400)
    desk.turn.add_block("checkpoint", notes, 0, 21)
    assert notes in digested(desk)


def test_a_checkpoint_gives_way_to_replies_that_would_all_fit_without_it():
    desk = replied(20)
    for number in range(200):
        desk.call("Bash", "done", command=f"make target{number}")
    desk.turn.add_block("checkpoint", NOTES.replace("x.", "a fact. " * 800), 0, len(desk.branch))
    text = digested(desk, 5400)
    assert all(f"Reply {number}." in text for number in range(20))

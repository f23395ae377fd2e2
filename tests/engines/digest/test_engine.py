"""When the digest rewrites, and what it does to the view."""

import json
import pickle
from itertools import pairwise
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.engines.core.view import unpaired
from foldline.engines.digest.engine import Digest, DigestOptions
from foldline.engines.economics.scheduler import Scheduler
from tests.engines.desk import IMAGE, WIRE, Desk

DIGEST = Digest(Scheduler(), DigestOptions())


def long_desk(engines="digest", **options):
    desk = Desk(engines, **options)
    desk.read(40, size=8000)
    return desk


def request(desk, engine=DIGEST, **flags):
    """Runs the digest alone on the newest request. True if it rewrote."""
    plans = len(desk.log.plans)
    for name, value in flags.items():
        setattr(desk.turn, name, value)
    desk.run(engine.before(desk.turn))
    desk.run(engine.after(desk.turn))
    return len(desk.log.plans) > plans


def newest(desk):
    return desk.log.blocks[len(desk.log.blocks)]


def user(text):
    return WIRE.describe(json.dumps({"role": "user", "content": text}).encode())


def cover_with(desk, kind, text, start, stop):
    block = desk.turn.add_block(kind, text, start, stop)
    desk.turn.rewrite(kind, [*desk.turn.view.covers, desk.turn.cover(block)])
    return block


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
    assert "m000" not in newest(desk).text
    assert "decompress" not in newest(desk).text


@pytest.mark.parametrize(
    ("engines", "takes_tools", "tools"),
    [
        ("digest", True, ["our_decompress"]),
        ("digest continuity", True, ["context_read"]),
        ("digest", False, []),
    ],
)
def test_a_digest_names_only_the_tools_that_the_model_has(engines, takes_tools, tools):
    desk = long_desk(engines, window=80_000)
    desk.terms.takes_tools, desk.terms.tool_names = takes_tools, {"decompress": "our_decompress"}
    request(desk)
    assert [name for name in ("our_decompress", "context_read") if name in desk.text] == tools


def test_opening_rules_stay_in_front_of_the_digest():
    desk = Desk("digest")
    rules = user("# AGENTS.md instructions for /repo\n\nBe brief.")
    desk.resend([rules, user("Fix it.")])
    desk.read(40, size=8000)
    request(desk)
    assert desk.turn.view.messages[0] is rules
    assert desk.text.count("Be brief.") == 1


def test_a_new_request_keeps_the_reply_that_it_answers():
    desk = long_desk()
    desk.add("assistant", "Shall I? " * 500)
    desk.add("user", "Yes.")
    request(desk)
    assert desk.turn.view.messages[1:] == desk.branch.messages[-2:]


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
    assert len(steady.log.plans) > 2


def test_a_swallowed_summary_is_carried_through_later_digests():
    desk = long_desk("digest acp")
    summary = cover_with(desk, "summary", "The parser was at fault.", 1, 21)
    for _ in range(2):
        desk.read(40, size=8000)
        assert request(desk)
        assert "The parser was at fault." in newest(desk).text
        assert newest(desk).children == (summary.number,)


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
    desk.say("Keep the tests green.")
    desk.say()
    desk.read(40, size=8000)
    assert not request(desk)
    checkpoint = desk.turn.add_block("checkpoint", "<c>Established: x.</c>", 0, 41)
    assert request(desk)
    assert newest(desk).children == (checkpoint.number,)
    assert checkpoint.text in desk.text
    assert "Keep the tests green." in desk.text
    assert "Done, as of" not in desk.text
    desk.read(40, size=8000)
    assert not request(desk)


def test_a_checkpoint_that_was_asked_for_lands_at_once():
    desk = Desk("digest fold")
    desk.read(8)
    desk.turn.add_block("checkpoint", "<c>Established: x.</c>", 0, 9)
    assert not request(desk)
    assert request(desk, Digest(Scheduler(), DigestOptions(), lambda turn: True))
    assert "Established: x." in desk.text


def test_a_bare_digest_holds_nothing_of_the_conversation():
    desk = long_desk()
    request(desk)
    assert DIGEST.shrink(desk.turn, 100_000, "filter", bare=True)
    assert newest(desk).text.count("\n") == 2
    assert ".py" not in newest(desk).text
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
    assert "Fix the bug." in newest(desk).text
    assert "Never push to main." in newest(desk).text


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
        readings.update(filter(None, [desk.memo.get("digest")]))
    assert {plan.reason for plan in desk.log.plans} == {"rent reached price"}
    assert len(desk.log.plans) < 12
    assert len(readings) == 1


STEP = st.tuples(
    st.sampled_from(["say", "read", "parallel", "system", "shrink"]), st.integers(1, 4000)
)


@settings(derandomize=True, max_examples=60, deadline=None)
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


def test_view_rewrites_and_memory_level_off_over_10_000_turns():
    desk, sizes, rewrites, memory = Desk("digest"), [], [], []
    for turn in range(1, 10_001):
        path = f"src/part_{turn // 3}.py"
        if turn % 20 == 0:
            desk.say(f"Now see to {path}, and mind what was said about item {turn}.")
        elif turn % 3:
            desk.call("read", f"def make_{turn}():\n" + "    pass  # nothing yet\n" * 80, path=path)
        else:
            desk.call("edit", "ok", path=path, old_string=f"make_{turn - 1}", new_string="made")
        rewrites.append(request(desk))
        sizes.append(desk.turn.tokens)
        if turn % 5000 == 0:
            memory.append(len(pickle.dumps(desk.memo)))
    assert mean(sizes[-2500:]) < mean(sizes[2500:5000]) * 1.05
    assert 0 < sum(rewrites[-2500:]) <= sum(rewrites[2500:5000]) * 1.1
    assert memory[1] < memory[0] * 1.05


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

import re

import pytest

from foldline.engines.continuity.options import ContinuityOptions
from foldline.engines.continuity.status import continuity_status
from foldline.engines.core.steps import Answer
from tests.engines.desk import SUMMARY, WIRE, Desk


def mark(desk, name="here"):
    return desk.tool("context_checkpoint", name=name).split()[-1]


def roll(desk, ref=None):
    desk.read(3)
    return desk.tool("context_rollover", handoff=SUMMARY, checkpointRef=ref)


def reasons(desk, **options):
    found = continuity_status(desk.turn, ContinuityOptions(**options)).checkpoints
    return {checkpoint.ref: checkpoint.reason for checkpoint in found}


@pytest.fixture
def desk():
    desk = Desk("continuity")
    desk.read(2)
    return desk


def test_a_repeated_name_gives_another_ref_elsewhere_and_the_same_ref_here(desk):
    first = mark(desk)
    assert mark(desk) == first and len(reasons(desk)) == 1
    desk.read()
    assert mark(desk) != first


def test_the_head_cannot_be_returned_to(desk):
    ref = mark(desk)
    assert "it is the head" in desk.tool("context_rollover", handoff="x", checkpointRef=ref)


def test_retained_tokens_are_summed_message_by_message(desk):
    desk.read(size=200_000)
    before, ref = desk.turn.tokens, mark(desk)
    desk.read(40, 100)
    (found,) = continuity_status(desk.turn).checkpoints
    assert (found.retained_tokens, found.discarded_tokens) == (before, desk.turn.tokens - before)
    assert "due for compaction" in reasons(desk, handoff_at=before)[ref]


def test_a_return_abandons_the_checkpoints_after_its_own(desk):
    first = mark(desk)
    desk.read()
    second = mark(desk)
    roll(desk)
    third = mark(desk)
    assert "back to" in roll(desk, first)
    desk.read()
    assert [bool(reasons(desk)[ref]) for ref in (first, second, third)] == [False, True, True]
    assert "abandoned it" in roll(desk, second)
    generations = continuity_status(desk.turn).generations
    assert [g.standing for g in generations] == ["prior", "archived", "current"]
    assert re.search(f"- {third} .*, {second} .*: not restorable", desk.tool("context_status"))
    assert "generation 1 (archived)" in desk.tool("context_search", query="secret_7")
    assert f"generation 1 (prior); anchor {first}" in desk.tool("context_search", query="secret_5")


def test_a_checkpoint_more_than_eight_generations_back_is_out_of_reach(desk):
    ref = mark(desk)
    for _ in range(8):
        roll(desk)
    assert reasons(desk)[ref] == ""
    roll(desk)
    assert "more than 8 generations back" in reasons(desk)[ref]


def test_a_return_that_shrinks_nothing_is_refused(desk):
    ref = mark(desk)
    desk.read(size=100)
    assert "no more than the handoff adds" in desk.tool(
        "context_rollover", handoff=SUMMARY, checkpointRef=ref
    )


def test_a_checkpoint_whose_summaries_are_outdated_cannot_be_measured(desk):
    desk.read(50)
    desk.tool("context_compact", summary=SUMMARY)
    ref = mark(desk)
    desk.read(3)
    messages = list(desk.branch.messages)
    messages[2] = WIRE.edit(messages[2], {0: "other words " * 500})
    desk.resend(messages)
    assert "cannot be measured" in reasons(desk)[ref]


def test_a_checkpoint_in_a_mixed_round_waits_for_its_results(desk):
    desk.turn.mixed = True
    ref = mark(desk)
    assert reasons(desk) == {}
    desk.call("run", "one", "two")
    roll(desk, ref)
    assert desk.turn.view.messages[:8] == desk.branch.messages[:8]
    assert desk.covers == [(9, 14, 1)]


def test_a_return_undoes_later_trims_in_what_it_keeps():
    desk = Desk("continuity", window=40_000)
    desk.read(size=40_000)
    ref = mark(desk)
    desk.read(3, 40_000)
    desk.before()
    assert "retrieve m00003" in desk.text and not desk.asks
    roll(desk, ref)
    assert desk.turn.view.messages[:3] == desk.branch.messages[:3]


def test_the_limits_follow_the_window():
    limits = ContinuityOptions().limits
    assert limits(1_000_000) == (256_000, 200_000, 32_768, 128_000)
    assert limits(200_000) == (184_000, 176_000, 32_768, 128_000)
    assert limits(8000)[:2] == (7000, 6563)


def test_a_failing_summariser_is_tried_twice_and_then_left_alone():
    desk = Desk("continuity", window=1_000_000)
    desk.answers = [Answer(error="down")] * 9
    desk.read(130, 8000)
    for _ in range(5):
        desk.read()
        desk.before()
    assert len(desk.asks) == 2

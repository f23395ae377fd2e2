from itertools import pairwise

import pytest

from foldline.engines.core.steps import Answer
from foldline.engines.fold.state import request_fold, urgent
from tests.engines.fold.session import WIRE, Session, diligent


def work(session, rewrites, **how):
    """Twelve requests to each rewrite. Returns what the agent's own requests cost."""
    prices, spent = session.terms.prices, 0
    for _ in range(rewrites):
        for session.turns_left in range(12, 0, -1):
            before = session.turn.tokens
            session.read()
            spent += before * prices.cache_read + session.turn.tokens - before
            session.after(**how)
        session.rewrite()
        session.want()
    return spent


def test_nothing_is_asked_until_a_rewrite_is_near():
    session = Session(["fold"])
    session.read(20)
    session.turns_left = 13
    assert not session.after()
    session.turns_left = 12
    turn = session.turn
    turn.durable = False
    assert not session.run(session.engine.after(turn))
    assert [ask.role for ask in session.after()] == ["tracker", "compiler"]
    assert not urgent(session.turn)
    session.read(20)
    assert not session.after()


def test_a_fold_runs_only_when_the_record_asks_and_takes_only_its_oldest_chapters():
    session = Session()
    for _ in range(9):
        session.read(12)
        assert not session.after()
        session.rewrite()
    session.want(stop=25, tokens=500)
    tracker, _ = session.after()
    assert "[step 25]" in tracker.instruction
    assert "[step 27]" not in tracker.instruction
    assert (session.checkpoint.start, session.checkpoint.stop) == (0, 25)
    assert not urgent(session.turn)
    session.read(12)
    session.rewrite()
    assert not session.after()
    session.want(stop=49)
    assert session.after()


def test_a_client_that_keeps_outdating_the_checkpoint_gets_one_fold_to_a_rewrite():
    session = Session()
    session.read(5)
    session.want()
    for number in range(5):
        session.after()
        session.resend([WIRE.user(f"Fix bug {number}."), *session.branch.messages[1:]])
        session.read()
    assert len(session.asks) == 2


def test_a_fold_waits_for_steps_that_it_can_read_whole():
    session = Session(["fold"])
    session.read(20)
    session.rewrite()
    assert not session.after()
    session.read(3)
    assert session.after()


def test_with_folds_alone_every_rewrite_gets_one():
    session = Session(["fold"])
    work(session, 12)
    status = session.status
    assert status.rewrites == status.landed == len(status.attempts) == 12


def test_a_request_makes_one_fold_that_lands_at_once():
    session = Session()
    session.turns_left = 100
    session.read(3)
    request_fold(session.turn)
    session.read()
    assert session.status.requested
    assert session.after()
    assert urgent(session.turn)
    session.rewrite()
    assert not (urgent(session.turn) or session.status.requested or session.after())


def test_a_request_with_nothing_to_fold_says_so():
    session = Session()
    request_fold(session.turn)
    assert not session.after()
    assert "nothing" in session.status.attempts[0].reason


def test_a_fixed_trigger_counts_new_tokens_and_keeps_its_tail():
    session = Session(trigger_tokens=24_000, keep_tokens=8000)
    session.turns_left = 100
    for _ in range(25):
        session.read()
        session.after()
    assert [attempt.log_offset for attempt in session.status.attempts] == [25, 49]
    assert all(6000 < attempt.tail_tokens < 10_000 for attempt in session.status.attempts)
    assert session.branch.starts_unit(session.checkpoint.stop)
    assert urgent(session.turn)


def test_each_failure_doubles_the_wait():
    session = Session(["fold"])
    for _ in range(110):
        session.read()
        session.after(Answer(error="429"))
    offsets = [session.branch.tokens(0, a.log_offset) for a in session.status.attempts]
    waits = [(later - earlier) // 6000 for earlier, later in pairwise(offsets)]
    assert waits == [2, 4, 8, 16]


@pytest.mark.parametrize("cost", [6000, 45_000])
def test_a_model_that_never_folds_costs_under_three_percent(cost):
    session = Session()
    spent = work(session, 330 if cost > 6000 else 80, model=lambda *_: "No.", cost=cost)
    assert len(session.status.attempts) > 2
    assert sum(attempt.cost for attempt in session.status.attempts) < 0.03 * spent


@pytest.mark.parametrize("has_folded", [False, True])
def test_a_costly_failure_is_retried_soon_only_where_folds_have_worked(has_folded):
    session = Session(["fold"])
    if has_folded:
        session.fold()
        session.rewrite()
    session.read(20)
    assert session.after(model=lambda *_: "No.", cost=6000)
    session.read(10)
    assert bool(session.after()) == has_folded


def test_a_fold_that_may_be_running_elsewhere_is_given_time():
    session = Session(["fold"])
    session.read(20)
    steps = session.engine.after(session.turn)
    next(steps)
    steps.close()
    session.read(7)
    assert not session.after()
    assert [attempt.outcome for attempt in session.status.attempts] == ["unfinished"]
    session.now += 241
    assert session.after()


def test_folds_pause_while_branches_die_and_resume_on_one_that_lives():
    session = Session(["fold"])
    session.read(20)
    for _ in range(40):
        task, _, _, *rest = session.branch.messages
        session.resend([task, *rest])
        session.read()
        session.after()
    assert len(session.asks) == 2
    session.read(8)
    assert session.after()


def full(engines=("fold",)):
    session = Session(engines, window=20_000)
    session.read(9)
    assert 19_000 <= session.turn.tokens < 20_000
    return session


def test_the_agent_waits_only_at_the_window_and_with_no_digest():
    roomy, digested, alone = Session(["fold"]), full(["digest", "fold"]), full()
    roomy.read(9)
    for session in (roomy, digested):
        assert not session.run(session.engine.before(session.turn))
    asks = alone.run(alone.engine.before(alone.turn))
    assert [ask.role for ask in asks] == ["tracker", "compiler"]
    assert urgent(alone.turn)


def test_a_failed_fold_falls_back_on_a_summary_behind_the_checkpoint():
    session = Session(["fold"], window=20_000)
    session.fold()
    session.rewrite()
    checkpoint = session.checkpoint.text
    session.add("assistant", "Shall I go on?")
    session.add("user", "Yes, but gently.")
    while session.turn.tokens < 19_000:
        session.read(size=2000)
    session.run(session.engine.before(session.turn), Answer(error="429"))
    texts = [message.text for message in session.turn.view.messages]
    assert texts[1] == checkpoint
    assert diligent("summary", "") in texts[2]
    assert texts[3] == "Yes, but gently."
    assert session.turn.tokens < 5000
    session.fold()
    assert WIRE.user(texts[2]).key in [message.key for message in session.asks[-1].prefix]


def test_the_fallback_summary_takes_in_the_handoff_that_it_replaces():
    session = Session(["fold"], window=20_000)
    session.read()
    turn = session.turn
    handoff = turn.add_block("handoff", "Go.", 0, len(turn.branch))
    turn.rewrite("rollover", [turn.cover(handoff)])
    while session.turn.tokens < 19_000:
        session.read(size=2000)
    session.run(session.engine.before(session.turn), Answer(error="429"))
    [cover] = session.turn.view.covers
    assert session.log.blocks[cover.block].children == (handoff.number,)


def test_a_failed_summary_leaves_the_view_alone_and_is_not_tried_again_at_once():
    session = full()
    asks = session.run(session.engine.before(session.turn), model=lambda *_: Answer(error="500"))
    assert [ask.role for ask in asks] == ["tracker", "summary"]
    assert not session.log.plans
    session.read(size=100)
    assert not session.run(session.engine.before(session.turn))

"""Invariants of the log and the view, over generated histories."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.engines.core.log import Log
from foldline.engines.core.matching import match, relog
from foldline.engines.core.turn import Terms, Turn
from foldline.engines.core.view import Viewer, unpaired
from foldline.engines.suite import EngineOptions, Suite
from foldline.proxy.wire.chat.wire import Chat

CHAT, SUITE, WINDOW = Chat(), Suite(EngineOptions()), 4000
DIGEST = SUITE.lineup(frozenset({"digest"}))

words = st.sampled_from(["a", "src/b.py ", "折线", "</digest>", "\n", "\0", "m00001 "])
texts = st.builds(lambda w, n: w * n, words, st.sampled_from([0, 1, 40, 400, 9000]))
steps = st.lists(
    st.tuples(st.just("user"), texts)
    | st.tuples(st.just("system"), texts.map(lambda text: text[:80]))
    | st.tuples(st.just("calls"), st.lists(texts, min_size=1, max_size=3))
    | st.tuples(st.just("rewind"), st.integers(0, 9))
    | st.tuples(st.just("prune"), st.integers(0, 30)),
    min_size=8,
    max_size=30,
)


def message(role, content, **more):
    return CHAT.describe(json.dumps({"role": role, "content": content, **more}).encode())


def histories(script):
    """Each request of a client that follows the script, and whether it only appended."""
    units = [[message("user", "The task.")]]
    for number, (kind, value) in enumerate(script):
        if kind == "rewind":
            units = units[: max(len(units) - value, 1)]
        elif kind == "prune":
            unit = units[value % len(units)]
            unit[1:] = [
                message("tool", "[gone]", tool_call_id=m.call_ids[0]) if m.results else m
                for m in unit[1:]
            ]
        elif kind == "calls":
            function = {"name": "read", "arguments": json.dumps({"path": f"f{number}.py"})}
            calls = [{"id": f"c{n}", "function": function} for n in range(len(value))]
            results = [message("tool", t, tool_call_id=f"c{n}") for n, t in enumerate(value)]
            units.append([message("assistant", None, tool_calls=calls), *results])
        else:
            units.append([message("assistant", f"Reply {number}."), message(kind, value)])
        yield [m for unit in units for m in unit], kind not in ("rewind", "prune")


def viewed(log, history, memo):
    terms = Terms(window=WINDOW, window_known=True, features=DIGEST.features)
    turn = Turn(log, match(log, history, 0), Viewer(CHAT), terms, 0, memo=memo)
    for engine in DIGEST.engines:
        for request in engine.before(turn):
            request.work()
    return turn


@settings(max_examples=60)
@given(steps)
def test_any_history_gives_a_valid_view_that_only_grows_between_rewrites(script):
    log, memo, before, plans = Log(), {}, [], 0
    for history, appended in histories(script):
        turn = viewed(log, history, memo)
        view = turn.view.messages
        assert not unpaired(view)
        assert turn.tokens <= WINDOW
        assert view[-1].role == history[-1].role
        assert all(m in history for m in view if m.role == "assistant")
        if appended and len(log.plans) == plans:
            assert view[: len(before)] == before
        before, plans = view, len(log.plans)


@settings(max_examples=40)
@given(steps)
def test_every_original_is_kept_and_the_records_alone_give_the_same_view(script):
    log, memo, sent = Log(), {}, set()
    for history, _ in histories(script):
        turn = viewed(log, history, memo)
        sent |= {m.raw for m in history}
        reloaded = Log(log.records)
        branch = match(reloaded, history, 1)
        assert reloaded.records == log.records
        assert Viewer(CHAT).view(reloaded, branch, reloaded.plan(branch)) == turn.view
    assert {m.raw for m in log.unsaved.values()} == sent


def test_entries_that_lose_a_race_are_logged_again_beside_the_winners():
    opening, ours, theirs = (message("user", text) for text in ("Open.", "Ours.", "Theirs."))
    log, winner = Log(), Log()
    match(log, [opening, ours, opening], 0)
    match(winner, [opening, theirs], 0)
    lost = log.records
    log.rewind(0)
    for record in winner.records:
        log.add(record)
    relog(log, lost, uncontested=True)
    assert [entry.number for entry in match(log, [opening, ours, opening], 0).entries] == [1, 3, 4]
    assert len(log.entries) == 4

"""Telling a client's edit of its history from another conversation that looks like it."""

import json

import pytest

from foldline.engines.core.log import Log
from foldline.engines.core.matching import match
from tests.engines.desk import WIRE
from tests.support.agent import file_text

RESULTS = [file_text(number, 2000) for number in range(8)]


def message(role, content, **fields):
    return WIRE.describe(json.dumps({"role": role, "content": content, **fields}).encode())


def run(results, *opening):
    """The same calls, with the same ids, whatever they found."""
    messages = [message("user", text) for text in opening or ["Audit the files."]]
    for at, result in enumerate(results):
        call = {"id": "call_0", "function": {"name": "read", "arguments": f'{{"file":{at}}}'}}
        messages += [
            message("assistant", None, tool_calls=[call]),
            message("tool", result, tool_call_id="call_0"),
        ]
    return messages


def matched(first, second):
    log = Log()
    return log, match(log, first, 0), match(log, second, 1)


@pytest.mark.parametrize(
    "prune",
    [
        lambda text: "-",
        lambda text: text[:500],
        lambda text: f"[1,400 characters omitted] {text[-600:]}",
    ],
    ids=["placeholder", "head", "marked-tail"],
)
def test_pruned_results_are_revisions_that_keep_their_originals(prune):
    log, first, second = matched(run(RESULTS), run([*map(prune, RESULTS[:-1]), RESULTS[-1]]))
    assert second.entries == first.entries
    assert not log.gains


def test_a_placeholder_may_be_longer_than_what_it_replaces():
    cleared = ["[Old tool result content cleared]"] * 7
    log, first, second = matched(run(["ok"] * 8), run([*cleared, "ok"]))
    assert second.entries == first.entries
    assert not log.gains


@pytest.mark.parametrize(
    ("before", "after"), [("balance: 100", "balance: 200"), (RESULTS[0], file_text(99, 1200))]
)
def test_another_result_is_a_gain_even_if_it_is_short_or_shorter(before, after):
    log, first, second = matched(run([before, *RESULTS]), run([after, *RESULTS]))
    assert second.entries == first.entries
    assert log.gains == [first.entries[2]]


@pytest.mark.parametrize("opening", [[], ["Another task."], ["A rule.", "Another task."]])
@pytest.mark.parametrize("size", [20, 1500, 2000])
def test_the_same_steps_with_other_findings_are_a_fork_that_continues_nothing(opening, size):
    ours = [file_text(number, size if size < 100 else 2000) for number in range(8)]
    theirs = [file_text(100 + number, size) for number in range(7)]
    log, first, second = matched(run(ours), run(theirs, *opening))
    assert not first.holds(second.tip)
    assert not log.revisions
    assert not log.continued(second)


def test_replies_that_are_all_alike_do_not_join_two_conversations():
    def talk(name):
        turns = ((message("assistant", "ok"), message("user", f"{name} {n}")) for n in range(8))
        return [message("user", "Hello."), *(said for turn in turns for said in turn)]

    log, first, second = matched(talk("Ann's secret"), talk("Bob's secret"))
    assert not first.holds(second.entries[2])
    assert not log.revisions

"""The rule for unnamed sessions, on histories so small that they are nearly all alike."""

import json
import random

import pytest

from foldline.engines.core.log import Log
from foldline.engines.core.matching import log_reply, match, note_head
from foldline.engines.core.privacy import prompt_of
from foldline.engines.core.records import Block, EngineState
from tests.engines.desk import WIRE

STOCK = "You are welcome! Is there anything else that I can help with?"


def message(role, text):
    return WIRE.describe(json.dumps({"role": role, "content": text}).encode())


def history_of(words):
    messages = []
    for word in words:
        messages += [message("user", word), message("assistant", STOCK)]
    return messages[:-1]


def ask(log, words, system, now=0, known=None):
    head = [message("system", system)]
    history = history_of(words)
    same = 0
    while known and same < min(len(known), len(history)):
        if known.messages[same].key != history[same].key:
            break
        same += 1
    branch = match(log, history, now, known, same, prompt=prompt_of(head, ()))
    note_head(log, branch, head)
    return branch


def write(log, branch, kind, sources):
    text = json.dumps(sorted(sources))
    log.add(Block(len(log.blocks) + 1, kind, text, 0, 1, branch.tip.number, 0, 0.0))


def sources_in_reach(log, branch):
    """Every text here is a list of what it was made from."""
    sources = set()
    for block in log.eligible(branch):
        sources.update(json.loads(block.text))
    for state in log.states.get("test", ()):
        if log.on(branch, state.at):
            sources.update(json.loads(state.value))
    return sources


def foreign_sources(log, chance, requests):
    """Play requests at random, and gather what they could reach without having sent it."""
    foreign = set()
    branches = [None]
    for now in range(requests):
        words = chance.choices("ab", k=chance.randint(1, 4))
        system = chance.choice("XYZ")
        branch = ask(log, words, system, now, chance.choice(branches))
        said = {f"{index} {word}" for index, word in enumerate(words)}
        reached = sources_in_reach(log, branch)
        foreign |= reached - said - {system}
        assert log.named or not log.continued(branch)
        log_reply(log, branch.tip, [message("assistant", STOCK)], now)
        branches.append(branch)
        kind = chance.choice(["digest", "digest", "summary", "state", "", "", ""])
        if kind == "state":
            value = json.dumps([*said, *reached, system]).encode()
            log.add(EngineState("test", branch.tip.number, now, value))
        elif kind:
            write(log, branch, kind, said | reached | ({system} if kind == "summary" else set()))
    return foreign


@pytest.mark.parametrize("seed", range(20))
def test_a_request_reaches_only_what_was_made_from_its_own_text(seed):
    assert not foreign_sources(Log(named=False), random.Random(seed), 100)


@pytest.mark.parametrize("seed", range(20))
def test_a_log_that_went_by_likeness_obeys_the_rule_once_it_is_unnamed(seed):
    chance = random.Random(seed)
    joined = Log(named=True)
    assert foreign_sources(joined, chance, 40)
    assert not foreign_sources(Log(joined.records, named=False), chance, 60)


def test_an_older_log_with_one_system_prompt_keeps_its_summaries_under_that_prompt():
    older = Log(named=True)
    write(older, ask(older, "ab", "X"), "summary", {"X"})
    log = Log(older.records, named=False)
    assert not sources_in_reach(log, ask(log, "ab", "Y"))
    assert sources_in_reach(log, ask(log, "ab", "X")) == {"X"}
    assert sources_in_reach(log, ask(log, "abb", "X")) == {"X"}


def test_a_digest_outlives_its_prompt_unless_it_could_quote_a_model():
    log = Log(named=False)
    write(log, ask(log, "a", "X"), "digest", {"early"})
    write(log, ask(log, "ab", "X"), "summary", {"summary"})
    write(log, ask(log, "aba", "X"), "digest", {"late"})
    assert sources_in_reach(log, ask(log, "abab", "Y")) == {"early"}


def test_people_with_one_history_each_keep_to_their_own_entries():
    log = Log(named=False)
    for length in range(1, 5):
        for system in "XYYX":
            branch = ask(log, "a" * length, system)
            write(log, branch, "summary", {f"{system}{length}"})
            log_reply(log, branch.tip, [message("assistant", STOCK)], 0)
            assert sources_in_reach(log, branch) == {f"{system}{n + 1}" for n in range(length)}


def test_only_what_precedes_a_clients_running_edits_is_settled():
    log = Log(named=False)
    for turn in range(10):
        words = ["task", *["[masked]"] * turn, *map(str, range(turn, turn + 3))]
        branch = ask(log, words, "X", turn)
    assert log.settled(branch) == 2 * 9
    assert not log.lasting(branch)


def test_regenerating_or_sharing_an_opening_unsettles_nothing():
    log = Log(named=False)
    for now, words in enumerate(["ab", "ac", "acd", "ace"]):
        branch = ask(log, words, "X", now)
        log_reply(log, branch.tip, [message("assistant", STOCK)], now)
    assert log.lasting(branch)
    assert not log.lasting(ask(log, "acef", "Y", 9))

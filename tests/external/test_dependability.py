"""Short forms of the fault, replica and load runs, and faults that need real processes."""

import asyncio
import copy
import json
import sys
from pathlib import Path

import aiohttp
import psutil
import pytest
from msgspec.structs import replace

from bench import faults, load, replicas
from bench.processes import foldline
from foldline.engines.continuity.lineage import MARK
from foldline.storage.opening import open_store
from tests.storage.batches import prose, say
from tests.support.agent import Agent
from tests.support.script import Answer, Call

pytestmark = [pytest.mark.external, pytest.mark.timeout(400)]

CORPUS = replicas.YARDSTICK.parents[1] / "corpus"
WINDOW = 20_000
ONE_RUN = pytest.mark.xdist_group("on_sqlite")  # one worker, so that the run is made once


@pytest.fixture(scope="module")
def on_sqlite():
    return asyncio.run(faults.run(kills=5, seed=1))


@pytest.fixture(scope="module")
def on_postgres(postgres):
    return asyncio.run(faults.run(kills=5, seed=2, postgres=postgres))


@pytest.mark.parametrize("run", [pytest.param("on_sqlite", marks=ONE_RUN), "on_postgres"])
def test_nothing_is_lost_crossed_or_repeated_through_faults(request, run):
    evidence = request.getfixturevalue(run)
    assert faults.problems(evidence) == {}
    assert [name for name, count in faults.coverage(evidence).items() if not count] == []


def refuse_a_request(evidence):
    evidence.refused = ["a call without its result"]


def lose_an_original(evidence):
    for session, log in evidence.logs.items():
        evidence.originals[session].pop(log.entries[3].version.content)


def show_a_strangers_text(evidence):
    evidence.trials.sights[0].trials.add(-1)


def shift_the_refs(evidence):
    for log in evidence.logs.values():
        log.entries = {number + 2: entry for number, entry in log.entries.items()}


def change_a_retry(evidence):
    sight = faults.repeated_requests(evidence)[0][0]
    sight.view = (sight.view[0], b"another")


def repeat_an_effect(evidence):
    for log in evidence.logs.values():
        for note in list(log.states.get(MARK, ())):
            log.add(replace(note, time=note.time + 1))


def log_a_fault(evidence):
    evidence.output += "10:00:00 engine fault: Digest: KeyError\n"


@ONE_RUN
@pytest.mark.parametrize(
    ("check", "damage"),
    list(
        zip(
            faults.CHECKS,
            [
                refuse_a_request,
                lose_an_original,
                show_a_strangers_text,
                shift_the_refs,
                change_a_retry,
                repeat_an_effect,
                log_a_fault,
            ],
            strict=True,
        )
    ),
)
def test_each_check_can_fail(on_sqlite, check, damage):
    clients = on_sqlite.trials.all[0].agent.clients
    evidence = copy.deepcopy(on_sqlite, {id(clients): clients})
    damage(evidence)
    assert check.__name__ in faults.problems(evidence)


def test_two_replicas_taking_turns_cost_what_one_process_does(postgres, monkeypatch):
    monkeypatch.setenv("FOLDLINE_FOLD__TRIGGER_TOKENS", "40000")
    options = [CORPUS / "codex-agentv-issue.json.gz", "--turns", "45"]
    one, two = (replicas.measure(postgres, count, options) for count in (1, 2))
    assert (one["faults"], two["faults"]) == (0, 0)
    assert two["extra_calls"] == one["extra_calls"] > 0
    # In so short a run, a fold that lands one turn later moves the cost by a few percent.
    assert two["cost"] == pytest.approx(one["cost"], rel=0.1)


async def test_many_long_sessions_run_at_once_without_a_fault(tmp_path):
    result = await load.load(30, 3, tmp_path / "log.db")
    assert not result.faults
    assert result.peak_mb < load.MOST_MB / 2


async def test_memory_levels_off_as_sessions_come_and_go(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "HISTORY_BYTES", 40_000)
    monkeypatch.setenv("FOLDLINE_LIMITS__MEMORY_MB", "5")
    samples, found = await load.soak(3000, tmp_path / "log.db")
    assert not found
    assert load.growth(samples) < load.MOST_GROWTH


async def found_again(agent, upstream, query):
    upstream.queue(Answer(calls=[Call("search_context", {"query": query})]), "Found.")
    await agent.say("Look for it.")
    return upstream.requests[-1].results[0]


async def test_a_full_disk_costs_no_request_and_no_message(upstream, clients, tmp_path):
    upstream.window, db = WINDOW, tmp_path / "log.db"
    async with foldline(upstream.url, db, "--window", WINDOW, "--engines", "digest") as server:
        agent, process = Agent(clients, server.url), psutil.Process(server.child.pid)
        await agent.work(3)
        limits = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (1, limits[1]))  # no file may grow
        await agent.work(30)
        assert (await status(server))["fault_counts"]["store"]
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
        await status(server)  # which writes what trails
        assert "f9_0" in await found_again(agent, upstream, "secret_9")
    assert not upstream.rejections("overflow")
    assert not list(tmp_path.glob("*damaged*"))


async def status(server):
    async with aiohttp.request("GET", f"{server.url}/status") as response:
        return await response.json()


async def test_a_server_rides_through_a_deletion_by_another_process(upstream, clients, tmp_path):
    upstream.window, db, secret = WINDOW, tmp_path / "log.db", prose("secret", 1)[:9]
    store = await open_store(str(db))
    for number in range(20):
        await say(store, prose(number, 5000), session=f"old-{number}")
    await store.close()
    async with foldline(upstream.url, db, "--window", WINDOW, "--engines", "digest") as server:
        doomed, busy = Agent(clients, server.url, key="sk-doomed"), Agent(clients, server.url)
        await doomed.work(2, task=f"The password is {secret}.")
        await busy.work(24)
        await found_again(busy, upstream, "secret_1")  # a search indexes all that is stored
        await status(server)  # which stores what trails
        assert secret.encode() in on_disk(tmp_path)
        await doomed.say(f"And {secret} again, which has yet to be written.")
        session = doomed.heard.headers["X-Foldline-Session"]
        program = Path(sys.executable).with_name("foldline")
        deletion = await asyncio.create_subprocess_exec(program, "delete", session, "--db", db)
        while deletion.returncode is None:
            await busy.work(2)
        assert deletion.returncode == 0
        assert session not in json.dumps(await status(server))
        assert secret.encode() not in on_disk(tmp_path)
        assert "f3_0" in await found_again(busy, upstream, "secret_3")
    assert not upstream.rejections("overflow")


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.glob("log.db*"))

"""Sessions run through kills, outages and broken connections; then the store is audited.

    python -m bench.faults [--store sqlite|postgres] [--kills 200] [--seed 1]

The seed fixes what agents and the model do, and the order of faults. Where a kill lands is up to
the machine.
"""

import argparse
import asyncio
import json
import logging
import random
import re
import sqlite3
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, closing, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from bench.processes import foldline
from bench.trials import TAG, Trials
from foldline.engines.continuity.lineage import MARK
from foldline.engines.core.log import Log
from foldline.engines.core.records import Entry, Revision
from foldline.storage.opening import open_store
from tests.support.agent import Clients
from tests.support.postgres import running_postgres
from tests.support.upstream import Upstream

WINDOW = 16_000
AGENTS = 6
KILLS_A_DRAIN, KILLS_AN_OUTAGE = 20, 40
OUTAGE_SECONDS = 5
RECOVERY_SECONDS = 4  # what was decided in memory during an outage is stored by then
SETTINGS = {
    "limits": {"idle_seconds": 2, "retry_seconds": 0.05},
    "roles": {"one_slot": False},
    "fold": {"trigger_tokens": 20_000},  # these conversations are too short to need a fold
}


@dataclass
class Evidence:
    trials: Trials
    refused: list[str] = field(default_factory=list)  # by the upstream
    outages: list[tuple[float, float]] = field(default_factory=list)
    output: str = ""  # of every process
    logs: dict[str, Log] = field(default_factory=dict)
    originals: dict[str, dict[bytes, bytes]] = field(default_factory=dict)  # by session


async def run(kills, seed, postgres=None):
    """Two processes on one store: a SQLite file, or a new database on this server."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        db = postgres.fresh_database() if postgres else str(folder / "log.db")
        config, output = folder / "config.yaml", folder / "output"
        config.write_text(json.dumps(SETTINGS))
        upstream, clients = await stack.enter_async_context(Upstream(WINDOW)), Clients()
        stack.push_async_callback(clients.close)
        evidence = Evidence(trials := Trials(seed, clients))
        upstream.script, upstream.received = trials.answer, _Refusals()
        async with AsyncExitStack() as running:
            flags = ("--window", WINDOW, "--config", config)
            servers = [
                await running.enter_async_context(foldline(upstream.url, db, *flags, log=output))
                for _ in range(2)
            ]
            async with asyncio.TaskGroup() as tasks:
                for _ in range(AGENTS):
                    tasks.create_task(
                        trials.work([server.url for server in servers], bool(postgres))
                    )
                await _disturb(evidence, servers, kills, lambda: _outage(db, postgres))
                trials.calm = True
            await trials.close([server.url for server in servers])
        evidence.refused, evidence.output = upstream.received.reasons(), output.read_text()
        await _collect(evidence, db)
        return evidence


class _Refusals(list):
    """Stands in for the upstream's record, which would otherwise hold every body."""

    def append(self, request):
        self[:] = [kept for kept in self if kept.rejected or not kept.body][-1000:]
        super().append(request)

    def reasons(self):
        return [f"{request!r}: {request.rejected}" for request in self if request.rejected]


async def _disturb(evidence, servers, kills, outage):
    chance, counts = random.Random(evidence.trials.seed), evidence.trials.counts
    events = ["kills"] * kills
    for kind, every in (("drains", KILLS_A_DRAIN), ("outages", KILLS_AN_OUTAGE)):
        events += [kind] * max(kills // every, 1)
    chance.shuffle(events)
    for event in events:
        await asyncio.sleep(chance.uniform(0.1, 1.5))
        server = chance.choice(servers)
        counts[event] += 1
        if event == "outages":
            began = time.time()
            async with outage():
                await asyncio.sleep(OUTAGE_SECONDS / 2)
                await server.stop(kill=True)
                with suppress(RuntimeError):  # it does not start without PostgreSQL
                    await server.start()
                await asyncio.sleep(OUTAGE_SECONDS / 2)
            evidence.outages.append((began, time.time() + RECOVERY_SECONDS))
        else:
            await server.stop(kill=event == "kills")
        if server.child.poll() is not None:
            await server.start()


@asynccontextmanager
async def _outage(db, postgres):
    if postgres:
        await asyncio.to_thread(postgres.stop)
        try:
            yield
        finally:
            await asyncio.to_thread(postgres.start)
    else:
        with closing(sqlite3.connect(db, 60, check_same_thread=False)) as connection:
            await asyncio.to_thread(connection.execute, "BEGIN EXCLUSIVE")
            yield


async def _collect(evidence, db):
    store = await open_store(db)
    try:
        for session in {id for trial in evidence.trials.all for id in trial.sessions}:
            log = evidence.logs[session] = Log(await store.records(session))
            wanted = [r.version.content for r in log.records if isinstance(r, Entry | Revision)]
            evidence.originals[session] = await store.originals(session, wanted)
    finally:
        await store.close()


def invalid_requests(evidence):
    return evidence.refused


def lost_originals(evidence):
    held = {
        session: {_plain(json.loads(raw)) for raw in originals.values()}
        for session, originals in evidence.originals.items()
    }
    for trial in evidence.trials.all:
        for at, message in enumerate(trial.sent):
            if not any(_plain(message) in held[session] for session in trial.sessions):
                yield f"trial {trial.number}: message {at} is not stored"


def _plain(message):
    """The agent moves its cache mark, and spells the text under it as a block."""
    content = message.get("content") or []
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    unmarked = [{k: v for k, v in block.items() if k != "cache_control"} for block in blocks]
    return json.dumps(message | {"content": unmarked}, sort_keys=True)


def crossed_sessions(evidence):
    trials, keys = evidence.trials.all, defaultdict(set)
    for sight in evidence.trials.sights:
        if sight.trials - {sight.trial} or sight.key != trials[sight.trial].agent.key:
            yield f"trial {sight.trial}, step {sight.step}: text of {sight.trials}, {sight.key}"
    for trial in trials:
        yield from trial.wrong_replies
        for session in trial.sessions:
            keys[session].add(trial.agent.key)
    yield from (f"{session} served several keys" for session in keys if len(keys[session]) > 1)


def wrong_refs(evidence):
    """A ref leads to the trial's own message, and to the step that its line names, if any."""
    for trial in evidence.trials.all:
        for ref, steps in trial.refs:
            found = [_tags(evidence, session, int(ref[1:])) for session in trial.sessions]
            if not any(
                tags is not None
                and all(number == trial.number for number, _ in tags)
                and (not steps or any(step in steps for _, step in tags))
                for tags in found
            ):
                yield f"trial {trial.number}: {ref}, shown for steps {set(steps)}, holds {found}"


def _tags(evidence, session, number):
    log = evidence.logs[session]
    entry = log.entries.get(number)
    raw = entry and evidence.originals[session].get(log.original(entry).content)
    return raw and {(int(trial), int(step)) for trial, step in TAG.findall(raw.decode())}


def repeated_requests(evidence):
    """The views of each request that was sent more than once while the store was up."""
    views = defaultdict(list)
    for sight in evidence.trials.sights:
        if sight.view and not any(start <= sight.time <= end for start, end in evidence.outages):
            views[sight.trial, sight.step, sight.rounds, sight.view[0]].append(sight)
    return [sights for sights in views.values() if len(sights) > 1]


def changed_views(evidence):
    for sights in repeated_requests(evidence):
        if len({sight.view for sight in sights}) > 1:
            yield f"trial {sights[0].trial}, step {sights[0].step} had several views"


def effects(evidence):
    """How many requests made each effect, by trial and step."""
    made = set()
    for log in evidence.logs.values():
        texts = [(note.time, note.value.decode()) for note in log.states.get(MARK, ())]
        texts += [(b.time, b.text) for b in log.blocks.values() if b.kind in ("summary", "handoff")]
        for when, text in texts:
            if found := re.search(f"Effect of {TAG.pattern}", text):
                made.add((int(found[1]), int(found[2]), when))
    return Counter((trial, step) for trial, step, _ in made)


def wrong_effects(evidence):
    counts = effects(evidence)
    confirmed = {(t.number, step) for t in evidence.trials.all for step in t.confirmed}
    for trial, step in confirmed | counts.keys():
        if counts[trial, step] != 1:
            yield f"trial {trial}, step {step} took effect {counts[trial, step]} times"


def own_faults(evidence):
    """The store and the upstream are meant to fail here. Nothing else is, and no key is logged."""
    meant = r"store|upstream|role fault: The \w+ did not answer"
    return re.findall(
        rf"(?m)^.*(?:\b(?!{meant})\w+ fault:|^Traceback.*(?:\n .*)*\n|sk-secret).*",
        evidence.output,
    )


CHECKS = (
    invalid_requests,
    lost_originals,
    crossed_sessions,
    wrong_refs,
    changed_views,
    wrong_effects,
    own_faults,
)


def problems(evidence):
    return {check.__name__: found for check in CHECKS if (found := list(check(evidence)))}


def coverage(evidence):
    """What the run went through, and what the checks had to look at."""
    trials, logs = evidence.trials, evidence.logs.values()
    refs = [steps for trial in trials.all for _, steps in trial.refs]
    return dict(trials.counts) | {
        "conversations": len(trials.all),
        "upstream requests": len(trials.sights),
        "store faults logged": evidence.output.count("store fault:"),
        "rewrites": sum(len(log.plans) for log in logs),
        "folds": sum(b.kind == "checkpoint" for log in logs for b in log.blocks.values()),
        "tool effects": len(effects(evidence)),
        "originals": sum(len(trial.sent) for trial in trials.all),
        "refs": len(refs),
        "refs beside a step": sum(map(bool, refs)),
        "repeated requests": len(repeated_requests(evidence)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=("sqlite", "postgres"), default="sqlite")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    asked = parser.parse_args()
    logging.getLogger("aiohttp.server").disabled = True  # the mock's callers keep being killed
    with running_postgres() if asked.store == "postgres" else nullcontext() as postgres:
        evidence = asyncio.run(run(asked.kills, asked.seed, postgres))
    found = problems(evidence)
    for name, count in coverage(evidence).items():
        print(f"{name:32}{count:8,}")
    for name in (check.__name__ for check in CHECKS):
        print(f"{name.replace('_', ' '):32}{len(found.get(name, ())):8,}")
        for problem in found.get(name, ())[:5]:
            print(f"    {problem[:200]}")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())

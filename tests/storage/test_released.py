"""A store that the release a75069c wrote opens whole, and its sessions carry on.

`released/make.py` made the stores by running that release's proxy, on each database, with agents
on three protocols. It also noted what the release read back. Never make them with newer code.
"""

import json
import lzma
from pathlib import Path

import msgspec
import pytest

from foldline.engines.core.message import fingerprint
from foldline.engines.core.records import Entry, Head, Revision
from tests.support.script import Answer, Call

FOLDER = Path(__file__).parent / "released"
EVERY_KIND = """entry revision sequel head trim plan notice rounds exchange digest checkpoint
summary compaction handoff fold.attempt fold.scan fold.commit fold.request acp.marks unsigned
continuity.checkpoint continuity.rollover continuity.gate continuity.notified"""
WINDOW = 30_000
DAY_SECONDS = 86_400
PRUNED_WITHOUT_HEADER = 0  # the session whose client cleared its second result


def unpacked(name):
    return lzma.decompress((FOLDER / f"{name}.xz").read_bytes())


@pytest.fixture
def released(request, location):
    """Puts the release's store at `location`, and gives what the release knew of it."""
    if location.startswith("postgresql://"):
        request.getfixturevalue("postgres").restore(location, unpacked("postgres.sql").decode())
        return json.loads(unpacked("postgres.json"))
    Path(location).write_bytes(unpacked("sqlite.db"))
    return json.loads(unpacked("sqlite.json"))


def as_then(now, then):
    """Today's value, less any fields that have been added since."""
    if isinstance(then, dict):
        return {name: as_then(now[name], value) for name, value in then.items()}
    if isinstance(then, list):
        return [as_then(*pair) for pair in zip(now, then, strict=True)]
    return now


def assert_same(now, then):
    assert as_then(msgspec.to_builtins(now), then) == then


def contents(record):
    match record:
        case Entry() | Revision():
            return [record.version.content]
        case Head():
            return record.contents
    return []


async def test_every_record_report_and_text_is_read_back(released, opened, location):
    store = await opened(location)
    kinds = set()
    for session in released["sessions"]:
        name = session["id"]
        records = await store.records(name)
        assert_same(records, session["records"])
        assert_same(await store.reports(name, 1000), session["reports"])
        assert_same((await store.listing(name)).totals, session["totals"])
        wanted = [content for record in records for content in contents(record)]
        originals = await store.originals(name, wanted)
        assert set(map(fingerprint, originals.values())) == set(wanted)
        assert await store.search("secret_2", 1, session=name)
        kinds |= {record.get(key) for record in session["records"] for key in ("type", "kind")}
    assert kinds >= set(EVERY_KIND.split())
    for session in released["sessions"]:
        assert await store.delete(session["id"])
    assert (await store.totals())[0] == 0
    assert not await store.search("secret_2", 1)


@pytest.mark.parametrize("number", range(7))
async def test_a_session_carries_on(released, location, start_proxy, upstream, number):
    session = released["sessions"][number]
    # With room to spare and a warm cache, no rewrite comes before the old view has been seen.
    now = max(report["time"] for report in session["reports"]) + 1
    proxy = await start_proxy(db=location, window=4 * WINDOW, clock=lambda: now)
    assert proxy.server.token == released["token"]
    agent = proxy.agent(pause=proxy.settled, **session["agent"])
    await agent.say("Carry on.")
    assert agent.heard.headers["X-Foldline-Session"] == session["id"]
    view = upstream.requests[-1]
    if number == PRUNED_WITHOUT_HEADER:
        # Nothing proves that this client sent the text that it pruned, so it gets a new branch.
        assert view.tokens < WINDOW
        assert "f2_0" not in view.text
        assert "Read the notes." in view.text
    else:
        assert all(block in view.text for block in session["blocks_in_view"])

    now += DAY_SECONDS
    upstream.window = WINDOW
    agent.headers["X-Foldline-Window"] = str(WINDOW)
    if agent.tools:
        await agent.work(4, size=32_000)
        tool = next(name for name in upstream.requests[-1].tools if "search" in name)
        upstream.queue(Answer(calls=[Call(tool, {"query": "secret_3"})]))
        await agent.say("Look it up.")
        assert "f3_0" in upstream.requests[-1].results[0]
    else:
        for part in range(4):
            await agent.say(f"Part {part}: " + "word " * 6400)
    assert not upstream.rejections("overflow")
    assert agent.heard.headers["X-Foldline-Session"] == session["id"]
    assert await proxy.get(f"/status/{session['id']}")
    assert not (await proxy.get("/status"))["faults"]

import asyncio
import random
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from time import sleep

import pytest

from foldline.engines.core.message import fingerprint
from foldline.engines.core.records import (
    Block,
    Cover,
    EngineState,
    Entry,
    Exchange,
    Plan,
    Trim,
    Version,
)
from foldline.engines.economics.report import Report, Totals
from foldline.storage.sql import texts
from foldline.storage.sql.database import run
from foldline.storage.store import Batch, Conflict, Stamp, StoreError
from tests.storage.batches import holds, identity, notice, numbers, prose, say


def turn(time=1.0, **fields):
    return Report("turn", time, "model", **fields)


async def test_records_come_back_from_any_start_after_reopening(store, opened, location):
    records = [
        Entry(1, 0, 0, b"chain", "user", ("c",), Version(b"k", b"c", 3, b"w"), 1.5),
        Block(1, "digest", "nul \0 and 数据", 0, 1, 1, 10, 2.0),
        Plan(1, 1, (Cover(0, 1, 1, (0,)),), (Trim(1, b"k", 0, "t"),), "rent", 2.0),
        Exchange(1, 1, (b"\xff",)),
        EngineState("fold", 1, 2.0, b"{}"),
    ]
    assert await store.stamp("s") == Stamp()
    await store.append(Batch(identity(), Stamp(), 2.0, records[:3]))
    await store.append(Batch(identity(), Stamp(1.0, 3), 3.0, records[3:]))
    await store.close()
    store = await opened(location)
    assert await store.stamp("s") == Stamp(1.0, 5)
    for start in range(7):
        assert await store.records("s", start) == records[start:]


async def test_stale_batch_conflicts_and_writes_nothing(store):
    await say(store, "first")
    for expected in (Stamp(), Stamp(1.0, 0), Stamp(1.0, 2), Stamp(9.0, 1)):
        with pytest.raises(Conflict):
            await store.append(
                Batch(identity(), expected, 3.0, [notice("x")], {b"c": b"x"}, marks=[b"m"])
            )
    assert await store.stamp("s") == Stamp(1.0, 1)
    assert await store.originals("s", [b"c"]) == {}
    assert await store.marked([b"m"], 5) == []


async def test_batch_without_records_lands_on_a_grown_log_but_not_on_another_session(store):
    await say(store, "one", "two")
    batch = Batch(identity(), Stamp(1.0, 1), 3.0, reports=[turn()])
    await store.append(batch)
    await store.append(replace(batch, expected=Stamp()))
    assert (await store.listing("s")).totals.turns == 2
    with pytest.raises(Conflict):
        await store.append(replace(batch, identity=identity(owner="bob")))
    await store.delete("s")
    with pytest.raises(Conflict):
        await store.append(batch)
    await store.append(Batch(identity(created=7.0), Stamp(), 8.0))
    with pytest.raises(Conflict):
        await store.append(batch)


async def test_racing_stores_have_one_winner_each_time(opened, location):
    stores = await asyncio.gather(*(opened(location) for _ in range(3)))
    for length in range(8):
        batch = Batch(identity(), Stamp(1.0, length) if length else Stamp(), 2.0, [notice("x")])
        outcomes = await asyncio.gather(*(s.append(batch) for s in stores), return_exceptions=True)
        assert sorted(type(o).__name__ for o in outcomes) == ["Conflict", "Conflict", "NoneType"]
        assert {await s.stamp("s") for s in stores} == {Stamp(1.0, length + 1)}


WRITER = """
import asyncio, sys
from foldline.storage.opening import open_store
from foldline.storage.store import Conflict
from tests.storage.batches import prose, say

async def main():
    store = await open_store(sys.argv[1])
    for count in range(10**6):
        text = f"{sys.argv[2]}x{count} " + prose(count, 3)
        try:
            await say(store, text)
            print(text.split()[0], flush=True)
        except Conflict:
            pass
        await asyncio.sleep(0.002)
asyncio.run(main())
"""


async def test_killed_processes_lose_nothing_that_they_appended(opened, location):
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER, location, name],
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[2],
        )
        for name in ("ann", "bob")
    ]
    try:
        said = [writer.stdout.readline().strip() for writer in writers for _ in range(15)]
    finally:
        for writer in writers:
            writer.kill()
    said += [word for writer in writers for word in writer.communicate()[0].split()]
    assert [writer.returncode for writer in writers] == [-signal.SIGKILL] * 2
    store = await opened(location)
    texts = [record.text for record in await store.records("s")]
    assert set(said) <= {text.split()[0] for text in texts}
    for number, text in enumerate(texts, 1):
        assert await holds(store, text)
        assert await numbers(store, text.split()[0], 1) == [number]


async def test_cancelled_append_is_whole_or_absent_and_holds_no_lock(store, opened, location):
    other = await opened(location)
    for attempt in range(12):
        text = prose(attempt, 1000)
        before = (await other.stamp("s")).length
        task = asyncio.create_task(say(store, text))
        await asyncio.sleep(attempt / 1000)
        task.cancel()
        await asyncio.wait([task])
        await say(store, "x", session="after the cancelled one")
        await other.append(Batch(identity(), Stamp(), 3.0, marks=[b"m"]))
        assert await holds(other, text) == ((await other.stamp("s")).length > before)


@pytest.mark.parametrize("size", [0, 1, 16_000, 16_001, 700_000])
async def test_originals_come_back_byte_for_byte(store, size):
    raws = [
        random.Random(size).randbytes(size),
        b"\0" * size,
        b"\x80" * size,
        prose(1, size // 60).encode(),
        prose(2, 300).encode() * (size // 18_000),
    ]
    originals = {fingerprint(raw): raw for raw in raws}
    for session in "ab":
        await store.append(Batch(identity(session), Stamp(), 2.0, originals=originals))
    absent = [fingerprint(b"%d" % number) for number in range(1200)]
    assert await store.originals("b", [*originals, *absent, *originals]) == originals
    assert await store.originals("c", list(originals)) == {}


@pytest.mark.usefixtures("only_searches_index")
@pytest.mark.parametrize("new_sessions", [False, True])
async def test_growing_message_takes_space_in_proportion_to_its_length(store, new_sessions):
    sizes, history = [await store.size()], ""
    for number in range(90):
        history += prose(number, 100)
        session = f"s{number * new_sessions}"
        text = f"{'It is later. ' * (number % 7)}Turn {number}\n{history}Go on."
        await say(store, text, session=session)
        if number % 30 == 29:
            hits = await store.search(prose(3, 1), 1, session=session)
            assert [text.find(prose(3, 1))] == [hit.offset for hit in hits]
            await store.search("index everything", 1)
            sizes.append(await store.size())
    assert await holds(store, text, session)
    # Without sharing, the last third would take five times the space of the first.
    assert sizes[3] - sizes[2] < 1.4 * (sizes[1] - sizes[0])


async def test_shared_text_lasts_until_its_last_session_is_deleted(store):
    common = prose(1, 2000)
    await say(store, common + "alpha", session="a")
    await say(store, common + "omega", session="b")
    assert await numbers(store, "alpha", session="b") == []
    assert await store.delete("a")
    assert not await store.delete("a")
    assert await holds(store, common + "omega", "b")
    assert [hit.session for hit in await store.search(prose(1, 1), 5)] == ["b"]
    assert await store.search("alpha", 5) == []
    await store.delete("b")
    tables = "sessions records pieces links originals documents passages unindexed loans words"
    for table in tables.split():
        assert await store._database.read(run(f"SELECT 1 FROM {table}")) == [], table


async def test_marks_find_sessions_newest_first(store):
    await say(store, "x", session="old", time=2.0, marks=[b"a", b"b"])
    await say(store, "x", session="new", time=3.0, marks=[b"b", b"b"])
    await say(store, "x", session="other", time=4.0, marks=[b"c"])
    many = [b"a", *(b"%d" % number for number in range(900)), b"b"]
    assert await store.marked(many, 5) == [identity("new"), identity("old")]
    assert await store.marked(many, 1) == [identity("new")]
    assert await store.marked([], 5) == []


async def test_listings_page_and_take_a_prefix_literally(store):
    for time, session in enumerate(["a%", "ab", "a_", "b\0"]):
        await say(store, "x", session=session, time=time, reports=[turn(entry=time + 1)])
    await say(store, session="ab", time=9, reports=[Report("role", 9, "small", entry=50)])

    async def ids(*arguments, **options):
        return [listing.identity.id for listing in await store.listings(*arguments, **options)]

    assert await ids(9) == ["ab", "b\0", "a_", "a%"]
    assert await ids(2, 1) == ["b\0", "a_"]
    assert await ids(9, prefix="a") == ["ab", "a_", "a%"]
    assert await ids(9, prefix="a%") == ["a%"]
    listing = await store.listing("ab")
    assert (listing.updated, listing.model, listing.tip) == (9, "model", 2)
    assert await store.listing("a") is None


async def test_totals_count_replays_as_sessions_only_and_follow_deletions(store):
    assert await store.totals() == (0, Totals())
    for number in range(20):
        who = identity(f"s{number}", replay=number < 5)
        await store.append(Batch(who, Stamp(), 2.0, reports=[turn(cost=0.5, input_tokens=2**33)]))
    await store.delete("s0")
    await store.delete("s19")
    count, totals = await store.totals()
    assert (count, totals.turns, totals.cost, totals.input_tokens) == (18, 14, 7.0, 14 * 2**33)


async def test_reports_are_the_newest_the_notable_or_an_even_spread(store):
    for time in range(101):
        fields = {10: {"rewrite": "rent"}, 20: {"miss": "expiry"}, 30: {"fault": "x"}}.get(time, {})
        await say(store, reports=[Report("side", time, "model"), turn(time, **fields)])

    async def times(limit, **options):
        return [report.time for report in await store.reports("s", limit, **options)]

    assert await times(3) == [99, 100, 100]
    assert await times(2, notable=True) == [20, 30]
    assert await times(5, spread=True) == [0, 25, 50, 75, 100]
    assert await times(1, spread=True) == [100]
    assert await times(500, spread=True) == list(range(101))
    assert await store.reports("none", 5, spread=True) == []


@pytest.mark.usefixtures("only_searches_index")
async def test_prune_takes_the_old_then_the_oldest_until_the_store_fits(store):
    for time in range(12):
        await say(store, prose(time, 3000), session=f"s{time}", time=time)
    assert await store.prune(None, None) == []
    assert await store.prune(2, None) == ["s0", "s1"]
    await store.search("index everything", 1)
    half = await store.size() // 2
    deleted = await store.prune(None, half)
    assert deleted == [f"s{time}" for time in range(2, 2 + len(deleted))]
    assert 0.7 * half < await store.size() <= half
    assert await holds(store, prose(11, 3000), "s11")
    await store.prune(None, 0)
    assert await store.totals() == (0, Totals())


async def test_first_default_of_a_setting_wins_everywhere(store, opened, location):
    other = await opened(location)
    assert await store.setting("salt") is None
    first, second = await asyncio.gather(store.setting("salt", "a"), other.setting("salt", "b"))
    assert first == second
    assert await other.setting("salt", "d") == first


async def test_newer_schema_is_refused(store, opened, location):
    await store._database.write(run("INSERT INTO migrations VALUES (999)"))
    with pytest.raises(StoreError, match=r"version 999.*Upgrade foldline"):
        await opened(location)


async def test_closed_store_raises_store_error(store):
    await store.stamp("s")
    await store.close()
    with pytest.raises(StoreError):
        await store.stamp("s")


async def test_a_burst_of_writes_waits_its_turn(store, monkeypatch):
    add = texts.add

    def slowly(*given):
        sleep(0.03)
        return add(*given)

    monkeypatch.setattr(texts, "add", slowly)
    count = 700 if store.shared else 90  # more than either can finish before a lock would time out
    await asyncio.gather(*(say(store, "x", session=f"s{number}") for number in range(count)))
    assert (await store.totals())[0] == count

"""What the dashboard reads of a session without opening its log."""

from dataclasses import replace

from foldline.engines.economics.report import Report
from foldline.storage.store import Batch, Stamp
from tests.storage.batches import identity, notice, say


async def test_summary_is_replaced_and_goes_with_its_session(store):
    await say(store, "first")
    await store.keep_summaries({identity(): b"old"})
    await store.keep_summaries({identity(): b"new"})
    await store.keep_summaries({replace(identity(), created=9.0): b"of a deleted namesake"})
    assert await store.summaries(["s", "other"]) == {"s": b"new"}
    await store.delete("s")
    await store.keep_summaries({identity(): b"too late"})
    await say(store, "again")
    assert await store.summaries(["s"]) == {}


async def test_first_records_and_later_reports_are_read_alone(store):
    reports = [Report(kind, 1.0, "model") for kind in ("side", "turn", "role")]
    assert await store.first_records("s") == []
    await store.append(Batch(identity(), Stamp(), 1.0, [notice("a"), notice("b")]))
    await store.append(Batch(identity(), Stamp(1.0, 2), 2.0, [notice("c")], reports=reports))
    assert await store.first_records("s") == [notice("a"), notice("b")]
    for start in range(5):
        assert await store.reports_from("s", start) == reports[start:]

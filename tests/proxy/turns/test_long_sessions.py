"""What `bench/pages.py` times, counted instead: a turn's page reads its view, not its history."""

from bench import pages

SHORT = pages.SMALL[1]
LONG = 10 * SHORT


async def test_a_turn_of_a_long_session_reads_no_more_than_one_of_a_short(
    start_proxy, tmp_path, monkeypatch
):
    async def most_bytes_read(turns):
        db = tmp_path / f"{turns}.db"
        await pages.work(db, turns)
        proxy = await start_proxy(db=str(db))
        await proxy.get("/ui/sessions/long/refs/b1")  # both sessions have been rewritten
        originals = proxy.server.store.originals
        sizes = []

        async def counted(*asked):
            found = await originals(*asked)
            sizes[-1] += sum(map(len, found.values()))
            return found

        monkeypatch.setattr(proxy.server.store, "originals", counted)
        for turn in range(turns, 0, -turns // 10):
            sizes.append(0)
            assert "exactly as the upstream" in await proxy.get(f"/ui/sessions/long/turns/{turn}")
        return max(sizes)

    assert 0 < await most_bytes_read(LONG) < pages.MOST_SLOWDOWN * await most_bytes_read(SHORT)

import pytest

from foldline.engines.economics.report import Report
from foldline.proxy.launch.tally import Tally
from foldline.proxy.launch.way_out import ways_out

WINDOW = 20_000


@pytest.fixture
async def watched(start_proxy):
    proxy = await start_proxy(window=WINDOW, engines=["digest"])
    tally = Tally()
    proxy.server.health.watchers.append(tally.note)

    async def lines(options, command):
        await proxy.flush()
        return await ways_out(proxy.server.store, tally.outgrown, options, command)

    return proxy, lines


async def test_the_way_out_is_told_once_the_history_has_outgrown_the_model(watched):
    proxy, lines = watched
    agent = proxy.agent("responses", headers={"Thread-Id": "a b;c"})
    await agent.work(2, size=16_000)
    assert await lines([], ["codex"]) == []

    heard = await agent.work(4, size=16_000)
    options = ["--db", "postgresql://me:hunter2@db/log", "--upstream=https://h/v1?key=hunter2"]
    _, resume, leave = await lines(options, ["codex", "exec", "Go."])
    assert resume.endswith("'--upstream=https://h/v1?...' -- codex exec resume 'a b;c'")
    assert f"export {heard.headers['X-Foldline-Session']} --db postgresql://...@db/log >" in leave
    assert "hunter2" not in resume
    assert (await lines([], ["gemini"]))[1].endswith("foldline run -- gemini --resume latest")
    assert "add any options of this run" in (await lines([], ["codex", "--profile", "work"]))[2]


@pytest.mark.parametrize(
    "later",
    [{"history_tokens": 5000}, {"window": 0}],
    ids=["the agent has compacted", "the window is not known"],
)
def test_only_the_last_turn_counts(later):
    tally = Tally()
    large = {"history_tokens": 30_000, "window": WINDOW}
    tally.note("s", Report("turn", 0, "m", **large))
    tally.note("s", Report("side", 0, "m"))
    assert list(tally.outgrown) == ["s"]
    tally.note("s", Report("turn", 0, "m", **large | later))
    assert not tally.outgrown

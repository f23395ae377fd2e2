import json

import pytest

from tests.support.visiting import foldline, visit, worked

WINDOW = 30_000


async def replayed(database, *words):
    result = await foldline(database, "replay", *words, "--window", WINDOW, "--json")
    return json.loads(result.stdout)


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy(window=WINDOW, engines=["digest"])


@pytest.fixture
def record(tmp_path):
    def write(agent, name="recorded.json"):
        (tmp_path / name).write_text(json.dumps(agent.body()))
        return tmp_path / name

    return write


@pytest.mark.parametrize("protocol", ["chat", "messages"])
async def test_a_replay_comes_close_to_the_live_run_without_any_request(
    proxy, upstream, database, record, protocol
):
    file = record(await worked(proxy, 80, protocol=protocol))
    live, requests = await proxy.get("/status/task"), len(upstream.received)
    estimate = (await replayed(database, file))["totals"]
    assert len(upstream.received) == requests
    assert estimate["turns"] == live["turns"]
    assert estimate["rewrites"] > 0
    for figure in ("cost", "baseline"):
        assert estimate[figure] == pytest.approx(live[figure], rel=0.15)


async def test_a_replay_is_marked_replaced_when_repeated_and_left_out_of_totals(
    proxy, database, record
):
    agent = await worked(proxy, 30)
    before = (await proxy.get("/status"))["totals"]
    for _ in range(2):
        await replayed(database, record(agent))
    status = await proxy.get("/status")
    assert [(s["replay"], s["turns"]) for s in status["sessions"]] == [(True, 31), (False, 31)]
    assert status["totals"] == before
    assert '<span class="tag">replay</span>' in (await visit(proxy, "/ui")).text
    view = (await proxy.get("/admin/sessions/recorded/view"))["view"]
    assert view[-1]["text"] == agent.heard.text


async def test_a_recorded_pause_expires_the_cache(proxy, database, record):
    agent = await worked(proxy, 8, model="claude-sonnet-4-5")
    for at, message in enumerate(agent.history):
        message["timestamp"] = f"2026-01-01T{9 if at < 14 else 15:02d}:00:{at:02d}Z"
    await replayed(database, record(agent))
    events = (await proxy.get("/status/recorded"))["events"]
    assert [event.get("miss") for event in events] == ["expiry"]


async def test_a_bad_file_is_reported_and_the_others_are_replayed(
    proxy, database, record, tmp_path
):
    good = record(await worked(proxy, 2))
    words = [tmp_path / "absent.jsonl", good, tmp_path, "--model", "claude-sonnet-4-5"]
    result = await foldline(database, "replay", *words)
    assert result.exit_code == 1
    assert "absent.jsonl cannot be read" in result.stderr
    assert "Replayed 1 of 3" in result.stderr
    assert "against a baseline of $0." in result.stdout

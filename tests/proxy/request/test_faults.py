"""A fault in the store or an engine never fails a request that the upstream would accept."""

import asyncio
import contextlib
import gc
import re
import sqlite3

import pytest

from foldline.engines.digest.engine import Digest
from foldline.engines.recall.engine import Recall
from tests.support.script import Answer, Call, HttpError

WINDOW = 20_000


@pytest.fixture
async def proxy(start_proxy, upstream, tmp_path):
    upstream.window = WINDOW
    return await start_proxy(window=WINDOW, engines=["digest"], db=str(tmp_path / "log.db"))


@contextlib.contextmanager
def locked(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


async def test_a_locked_store_costs_no_request_and_no_message(proxy, upstream):
    agent = proxy.agent()
    await agent.work(3)
    with locked(proxy.settings["db"]):
        await agent.work(30)
        assert not re.search(r"m\d{5}", upstream.requests[-1].text)
        assert (await proxy.get("/status"))["fault_counts"]["store"]
    assert not upstream.rejections("overflow")
    await proxy.restart()
    upstream.queue(Answer(calls=[Call("search_context", {"query": "secret_9"})]), "Found.")
    await agent.say("Look for it.")
    assert "f9_0" in upstream.requests[-1].results[0]


async def test_a_damaged_store_is_set_aside_and_the_agent_goes_on(proxy, upstream, tmp_path):
    agent = proxy.agent()
    await agent.work(24)
    await proxy.restart()
    with (tmp_path / "log.db").open("r+b") as file:
        size = file.seek(0, 2)
        file.seek(8192)
        file.write(b"\xa5" * (size - 8192))
    await agent.work(24)
    await asyncio.sleep(0)
    await proxy.flush()
    assert proxy.server.health.fault_counts["store"]
    assert any(b"\xa5" * 4096 in path.read_bytes() for path in tmp_path.glob("log*"))
    assert (await proxy.get("/status"))["sessions"]


async def test_a_deleted_session_starts_afresh_when_its_client_goes_on(proxy, upstream):
    agent = proxy.agent()
    await agent.work(24)
    await proxy.flush()
    assert await proxy.server.store.delete(agent.heard.headers["X-Foldline-Session"])
    await agent.work(5)
    upstream.queue(Answer(calls=[Call("search_context", {"query": "secret_2"})]), "Found.")
    await agent.say("Look for it.")
    assert "f2_0" in upstream.requests[-1].results[0]
    assert not proxy.server.health.faults


@pytest.mark.parametrize(
    ("engine", "method"), [(Digest, "before"), (Recall, "before"), (Digest, "after")]
)
async def test_an_engine_that_raises_is_passed_over(proxy, upstream, monkeypatch, engine, method):
    def broken(self, turn):
        turn.notify("half-done", "NEVER SENT")
        raise ZeroDivisionError
        yield

    monkeypatch.setattr(engine, method, broken)
    await proxy.agent().work(30)
    assert not upstream.rejections("overflow")
    assert not any("NEVER SENT" in request.text for request in upstream.requests)
    assert "ZeroDivisionError" in proxy.server.health.faults[-1].cause


async def test_a_huge_first_request_leaves_other_sessions_running(start_proxy, upstream):
    proxy = await start_proxy(window=100_000, engines=["digest"])
    huge, small = proxy.agent(), proxy.agent(key="sk-small")
    await small.say("Hello.")
    for number in range(3000):
        huge.add_user(f"Step {number}: " + f"name_{number}.py word " * 200)
        huge.history.append({"role": "assistant", "content": f"Step {number} is done."})
    asking, answered = asyncio.create_task(huge.say("Go on.")), 0
    while len(proxy.server.sessions) < 2:
        await asyncio.sleep(0.001)
    while not any(request.last.text.endswith("Go on.") for request in upstream.requests):
        answered += (await proxy.get("/healthz")) is not None
    await asking
    assert answered > 1


async def test_stopping_lets_an_open_stream_finish(proxy, upstream):
    agent, resume = proxy.agent(), asyncio.Event()
    upstream.queue(Answer("A long and careful answer.", stall=resume))
    asking = asyncio.create_task(agent.say("Hello."))
    while not upstream.requests:
        await asyncio.sleep(0.01)
    stopping = asyncio.create_task(proxy.stop())
    await asyncio.sleep(0.1)
    resume.set()
    assert (await asking).text == "A long and careful answer."
    await stopping
    await proxy.start()
    session = agent.heard.headers["X-Foldline-Session"]
    assert await proxy.server.store.search("careful", 1, session=session)


async def test_a_client_that_stops_reading_stops_the_upstream_too(start_proxy):
    event = b'data: {"choices":[{"delta":{"x":"' + b"x" * 60_000 + b'"}}]}\n\n'
    sent, blocked = 0, asyncio.Event()

    async def endless(reader, writer):
        nonlocal sent
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        with contextlib.suppress(TimeoutError), contextlib.closing(writer):
            while sent < 200e6:
                writer.write(event)
                sent += len(event)
                await asyncio.wait_for(writer.drain(), 0.5)
        blocked.set()

    async with await asyncio.start_server(endless, "127.0.0.1", 0) as server:
        proxy = await start_proxy(upstream=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        _, writer = await asyncio.open_connection("127.0.0.1", int(proxy.url.rpartition(":")[2]))
        body = b'{"stream":true,"messages":[{"role":"user","content":"Hi"}]}'
        head = f"POST /chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        writer.write(head.encode() + b"\r\n\r\n" + body)
        await blocked.wait()
        writer.transport.abort()
    assert sent < 50e6


async def test_a_save_that_fails_after_its_caller_left_is_no_unhandled_error(proxy, caplog):
    agent = proxy.agent()
    await agent.say("Hello.")
    await proxy.flush()
    listing = await proxy.server.store.listing(agent.heard.headers["X-Foldline-Session"])
    session = await proxy.server.sessions.open(listing.identity)
    session.marks.append(b"mark")
    with locked(proxy.settings["db"]):
        saving = asyncio.create_task(session.save_whole(0))
        await asyncio.sleep(0.05)
        saving.cancel()
        while not session.failure:
            await asyncio.sleep(0.05)
    del saving
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_a_request_near_the_window_is_stored_before_it_is_sent(proxy, upstream):
    async def stored_entries(request):
        (listing,) = await proxy.server.store.listings(1)
        return f"{len(await proxy.server.store.records(listing.identity.id))} records"

    upstream.queue(stored_entries)
    heard = await proxy.agent(system="").say("word " * 11_500)
    assert heard.text == "1 records"


async def test_a_fold_whose_call_is_refused_is_a_fault_in_the_status(start_proxy, upstream):
    upstream.script = lambda request: HttpError(403) if request.role else None
    proxy = await start_proxy(fold={"trigger_tokens": 8000})
    await proxy.agent(pause=proxy.settled).work(12)
    assert (await proxy.get("/status"))["fault_counts"] == {"role": len(upstream.role_calls)}

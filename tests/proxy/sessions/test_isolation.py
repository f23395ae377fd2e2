"""One credential learns nothing of another's conversations, and no key is kept or shown."""

import logging
import subprocess
from collections import defaultdict

import pytest
from aiohttp import web

from foldline.proxy.admin.site import mount
from tests.support.script import Answer, Call, HttpError
from tests.support.visiting import answer_roles, foldline, visit

ALICE, BOB = "sk-alice-0123456789abcdef", "sk-bob-0123456789abcdef"
SECRET = "zebra_quokka"
NAMED = {"X-Session-Id": "task"}
WINDOW = 20_000
OPEN_PATHS = ("/healthz", "/metrics", "/status", "/favicon.ico", "/ui/static/")


@pytest.fixture
async def proxy(start_proxy, upstream):
    upstream.script = answer_roles
    return await start_proxy(
        window=WINDOW,
        engines=["digest", "fold", "acp", "continuity"],
        continuity={"search_sessions": True},
    )


async def secretive(proxy, upstream, protocol="chat", headers=NAMED):
    """Alice's session, with her secret in messages, a checkpoint's name and a handoff."""
    alice = proxy.agent(protocol, key=ALICE, headers=headers)
    await alice.say("Hello.")
    await alice.work(4, task=f"The password is {SECRET}.")
    await use(alice, upstream, Call("context_checkpoint", {"name": SECRET}))
    await alice.work(1)
    await use(alice, upstream, Call("context_rollover", {"handoff": f"Remember {SECRET}."}))
    await proxy.flush()
    return alice, alice.heard.headers["X-Foldline-Session"]


async def use(agent, upstream, call):
    upstream.queue(Answer(calls=[call]), "That is done, and I have nothing more to add to it.")
    await agent.say("Use a tool.")
    return "\n".join(upstream.requests[-1].results)


def lookups(session):
    wide = {"query": "password zebra", "scope": "sessions"}
    return [
        Call("search_context", wide),
        Call("search_context", wide | {"within": f"{session}/m00003"}),
        Call("decompress", {"blockId": f"{session}/m00003"}),
        Call("decompress", {"blockId": f"{session}/m00001-m00009"}),
        Call("decompress", {"blockId": f"{session}/b1", "full": True}),
    ]


@pytest.mark.parametrize("headers", [NAMED, {}], ids=["named", "unnamed"])
async def test_no_tool_reaches_another_credentials_session(proxy, upstream, protocol, headers):
    _, session = await secretive(proxy, upstream, protocol, headers)
    bob, start = proxy.agent(protocol, key=BOB, headers=headers), len(upstream.received)
    await bob.say("Hello.")
    calls = [
        *lookups(session),
        Call("search_context", {"query": "password zebra"}),
        Call("decompress", {"blockId": "m00003"}),
        Call("decompress", {"blockId": "b1"}),
        Call("acp_status"),
        Call("compress", {"content": [{"startId": "b1", "endId": "b1", "summary": "Short."}]}),
        Call("context_rollover", {"handoff": "Back.", "checkpointRef": "cp-0"}),
        Call("context_checkpoint", {"name": "mine"}),
    ]
    for call in calls:
        assert await use(bob, upstream, call)
    assert {call.name for call in calls} == set(upstream.requests[-1].tools) - set(bob.tools)
    assert bob.heard.headers["X-Foldline-Session"] != session
    assert not any(SECRET.encode() in request.raw for request in upstream.received[start:])


async def test_the_same_tools_do_reach_the_credentials_own_sessions(proxy, upstream):
    _, session = await secretive(proxy, upstream)
    for number, call in enumerate(lookups(session)):
        later = proxy.agent(key=ALICE, headers={"X-Session-Id": f"later-{number}"})
        assert SECRET in await use(later, upstream, call)


async def test_a_guessable_exchange_does_not_inherit_a_session(proxy, upstream):
    alice = proxy.agent(key=ALICE)
    upstream.queue("Hello!")
    session = (await alice.say("Hi.")).headers["X-Foldline-Session"]
    await proxy.flush()
    assert (await alice.fork(key=BOB).say("Go on.")).headers["X-Foldline-Session"] != session


def own_routes(proxy, session):
    """Every method and path that the proxy answers itself, so that a new one is covered too."""
    app = web.Application()
    mount(app, proxy.server)
    for route in app.router.routes():
        if route.method not in ("*", "HEAD"):
            values = defaultdict(lambda: 1, session=session, ref="m00003")
            path = route.resource.canonical.format_map(values)
            yield route.method, f"{path}?q={SECRET[:5]}"


async def test_an_agents_key_opens_no_endpoint_or_page(proxy, upstream):
    _, session = await secretive(proxy, upstream)
    telling = 0
    for method, path in own_routes(proxy, session):
        for key in (ALICE, BOB, ""):
            headers = {"Authorization": f"Bearer {key}", "X-Api-Key": key}
            seen = await visit(proxy, path, method, admin=False, headers=headers)
            refusal = 303 if path.startswith("/ui/sign-out") else 401
            assert seen.status == (200 if path.startswith(OPEN_PATHS) else refusal), path
            assert SECRET not in seen.text, path
        if method == "GET":
            telling += SECRET in (await visit(proxy, path)).text
    assert telling >= 8


async def test_no_key_is_stored_logged_or_shown(start_proxy, upstream, tmp_path, caplog, protocol):
    caplog.set_level(logging.DEBUG, "foldline")
    db = str(tmp_path / "log.db")
    proxy = await start_proxy(db=db, window=WINDOW, engines=["digest", "acp", "continuity"])
    alice, session = await secretive(proxy, upstream, protocol)
    upstream.queue(HttpError(401, f"Incorrect API key provided: {ALICE}"))
    with pytest.raises(Exception, match="Incorrect API key"):
        await alice.say("Go on.")
    await visit(proxy, f"/v1/models?key={ALICE}", admin=False)
    paths = [path for method, path in own_routes(proxy, session) if method == "GET"]
    shown = [(await visit(proxy, path)).text for path in paths]
    exported = await foldline(db, "export", session, "--format", "jsonl")
    await proxy.stop()
    stored = subprocess.run(["cat", *tmp_path.glob("log.db*")], capture_output=True).stdout
    assert session.encode() in stored
    assert session in caplog.text
    assert SECRET in exported.stdout
    for text in (*shown, exported.stdout, caplog.text, stored.decode(errors="replace")):
        assert ALICE[3:] not in text

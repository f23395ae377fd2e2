"""Makes the files in this folder by running the release a75069c against its own mock upstream.

Run it in a checkout of that commit, with PostgreSQL installed:

    PYTHONPATH=. python PATH/TO/make.py

For each database it writes the store, and a JSON file that says what the release read back from
it, what each agent's history was, and which blocks that agent's model last saw.
"""

import asyncio
import json
import lzma
import re
import subprocess
import tempfile
from pathlib import Path

import aiohttp
import msgspec

from tests.engines.fold.session import diligent
from tests.support.agent import STATUS_ERRORS, Clients, file_text
from tests.support.postgres import running_postgres
from tests.support.running import RunningProxy
from tests.support.script import Answer, Call, HttpError
from tests.support.upstream import Upstream

HERE = Path(__file__).parent
SUMMARY = "The first files were read, and nothing in them needed to be changed."
RANGE = re.compile(r"^- (m\d+)–(m\d+):", re.MULTILINE)


def play(request):
    if request.role == "judge":
        return '{"related": 0.9}'
    if request.role:
        return diligent(request.role, request.last.text)
    if "[Context notice" in request.last.text and (ranges := RANGE.findall(request.last.text)):
        content = [{"startId": start, "endId": end, "summary": SUMMARY} for start, end in ranges]
        return Answer(calls=[Call("compress", {"content": content})])
    return None


async def use(agent, upstream, tool, **arguments):
    upstream.queue(Answer(calls=[Call(tool, arguments)]))
    await agent.say("Use your tools.")


async def digested(proxy, upstream, agent):
    await agent.work(12, size=8000)
    await use(agent, upstream, "search_context", query="secret_2")
    upstream.queue(Answer(calls=[Call("read", {"path": "notes.md"})]))
    await agent.say("Read the notes.")
    await agent.answer("The notes say: ship on Friday. " * 20)
    await agent.work(12, size=8000)
    upstream.queue(Answer(calls=[Call("read", {"path": "notes.md"})]))
    await agent.say("Read them again.")
    await agent.answer("File unchanged since last read.")
    agent.history[4]["content"] = "[Old result cleared]"
    await agent.say("The client has pruned a result.")
    await agent.fork(3).say("Another way.")
    await agent.say("Back on the first branch.")


async def compacted_by_client(proxy, upstream, agent):
    agent.headers["X-Session-Id"] = "named"
    await agent.work(12, size=8000)
    upstream.queue(SUMMARY)
    await agent.fork(tools=()).say("Summarise all of this.")
    agent.history = [{"role": "user", "content": f"Earlier: {SUMMARY}"}]
    await agent.send()
    upstream.queue(Answer("Thought about.", reasoning="Let me think."))
    await agent.say("Think.")
    upstream.queue(HttpError(400, "messages.3.content.0: Invalid `signature` in `thinking` block"))
    await agent.say("Go on.")


async def folded(proxy, upstream, agent):
    await agent.work(12, size=8000)
    session = agent.heard.headers["X-Foldline-Session"]
    url = f"{proxy.url}/admin/sessions/{session}/fold"
    token = {"Authorization": f"Bearer {proxy.server.token}"}
    async with aiohttp.request("POST", url, headers=token, json={}, raise_for_status=True):
        pass
    await agent.work(8, size=8000)


async def compressed(proxy, upstream, agent):
    await agent.work(16, size=8000)


async def rolled_over(proxy, upstream, agent):
    await agent.work(11, size=8000)
    await agent.work(6, size=1500)
    await use(agent, upstream, "context_compact", summary=SUMMARY)
    await use(agent, upstream, "context_checkpoint", name="surveyed")
    await agent.work(3, size=4000)
    await asyncio.sleep(2)
    await agent.say("After a pause, more of the same.")
    handoff = {"handoff": "The survey is finished. Next: write the report."}
    upstream.queue(Answer(calls=[Call("context_rollover", handoff)]), HttpError(401))
    try:
        await agent.say("Write the report.")
    except STATUS_ERRORS:
        await agent.send()


async def without_tools(proxy, upstream, agent):
    agent.tools = ()
    for number in range(1, 14):
        await agent.say(file_text(number, 8000))


STORIES = [
    (digested, "chat", "digest"),
    (compacted_by_client, "messages", "digest"),
    (folded, "responses", "digest,fold"),
    (folded, "chat", "fold"),
    (compressed, "messages", "acp"),
    (rolled_over, "responses", "continuity"),
    (without_tools, "chat", "continuity"),
]


async def fill(location):
    clients = Clients()
    sessions = []
    async with Upstream(window=30_000) as upstream:
        upstream.script = play
        gate = {"gate": True, "gate_tokens": 0, "gate_seconds": 1.5}
        settings = {"port": 0, "db": location, "window": 30_000, "continuity": gate}
        proxy = await RunningProxy(clients, upstream=f"{upstream.url}/v1", **settings).start()
        for number, (story, protocol, engines) in enumerate(STORIES):
            headers = {"X-Foldline-Engines": engines}
            agent = proxy.agent(protocol, key=f"sk-{number}", headers=headers, pause=proxy.settled)
            await story(proxy, upstream, agent)
            await proxy.flush()
            sessions.append(await described(proxy.server.store, agent, upstream.requests[-1]))
        await proxy.server.store.search("secret_1", 1)
        token = proxy.server.token
        await proxy.stop()
    await clients.close()
    return {"token": token, "sessions": sessions}


async def described(store, agent, last_request):
    session = agent.heard.headers["X-Foldline-Session"]
    records = msgspec.to_builtins(await store.records(session))
    blocks = [record["text"] for record in records if record["type"] == "block"]
    kept = ("protocol", "key", "headers", "tools", "history", "files")
    return {
        "id": session,
        "agent": {name: getattr(agent, name) for name in kept},
        "records": records,
        "reports": msgspec.to_builtins(await store.reports(session, 1000)),
        "totals": msgspec.to_builtins((await store.listing(session)).totals),
        "blocks_in_view": [text for text in blocks if text in last_request.text],
    }


def save(name, data):
    (HERE / f"{name}.xz").write_bytes(lzma.compress(data, preset=9))


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "log.db")
    save("sqlite.json", json.dumps(asyncio.run(fill(str(path)))).encode())
    save("sqlite.db", path.read_bytes())
with running_postgres() as server:
    url = server.fresh_database()
    save("postgres.json", json.dumps(asyncio.run(fill(url))).encode())
    save("postgres.sql", subprocess.check_output(["pg_dump", "--no-owner", url]))

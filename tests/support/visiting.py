"""A person's side of the proxy: its own paths, its command, and a session worth looking at."""

import asyncio
import json
import re
from dataclasses import dataclass

import aiohttp
from typer.testing import CliRunner
from yarl import URL

from bench import roles
from foldline.proxy.cli import app
from tests.engines.fold.session import claim
from tests.support.script import Answer, Call

HOSTILE = '<script>alert(1)</script><img src=x onerror="alert(2)"> \x1b[31mred [bold]loud[/bold]'
SUMMARY = "The first files define small helper functions, and none of them needs any change."


@dataclass
class Visit:
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)


async def visit(proxy, path, method="GET", *, admin=True, headers=None, **options):
    token = {"Authorization": f"Bearer {proxy.server.token}"} if admin else {}
    url = URL(proxy.url + path, encoded=True)
    options |= {"headers": token | (headers or {}), "allow_redirects": False}
    async with aiohttp.request(method, url, **options) as response:
        return Visit(response.status, response.headers, await response.text())


async def foldline(db, *words):
    """Run the command. It has an event loop of its own, so it needs a thread of its own."""
    arguments = [*map(str, words), "--db", db]
    return await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False)


async def worked(proxy, turns=6, name="task", protocol="chat", task="Read the files.", **options):
    agent = proxy.agent(protocol, headers={"X-Session-Id": name}, **options)
    await agent.work(turns, task=task)
    await proxy.flush()
    return agent


def answer_roles(request):
    """For `upstream.script`: each fold revises one carrier."""
    if not request.role:
        return None
    reply = json.loads(roles.reply(request.role, request.body, f"{request.tokens}: {HOSTILE}"))
    for edit in reply.get("carrier_edits", ()):
        step = int(re.findall(r"^\[step (\d+)\]", request.last.text, re.MULTILINE)[-1])
        edit["claims"] = [claim("The files hold helpers.", step, claim_id="K1")]
    return json.dumps(reply)


async def folded(proxy, agent):
    """Work on until a fold that was asked for has been written and used."""
    before = (await proxy.get("/status/task"))["fold"]["landed"]
    for _ in range(50):
        await agent.work(1)
        await proxy.settled()
        if (fold := (await proxy.get("/status/task"))["fold"])["landed"] > before:
            return
    raise AssertionError(fold["attempts"])


async def rolled_over(upstream, agent):
    """Make a checkpoint, then a second generation."""
    upstream.queue(Answer(calls=[Call("context_checkpoint", {"name": "before the dig"})]), "Noted.")
    await agent.say("Mark this point.")
    await agent.work(2)
    upstream.queue(Answer(calls=[Call("context_rollover", {"handoff": SUMMARY})]), "Fresh.")
    await agent.say("Start afresh.")
    await agent.say("Go on.")

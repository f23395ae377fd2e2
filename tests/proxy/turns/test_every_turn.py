"""Every turn's page and API equal what the upstream received, whatever happened in the session."""

import html
import os
import random
import re
from contextlib import suppress

import pytest

from tests.support.agent import ERRORS
from tests.support.script import Answer, Call, HttpError
from tests.support.visiting import visit

SESSION = {"X-Session-Id": "task"}
STEPS = 12
SEEDS = range(int(os.environ.get("WALKS", "1")))  # for each protocol


class Walk:
    """A generated session. `turns` has, for each turn, the bodies that the upstream received."""

    def __init__(self, proxy, upstream, protocol, seed):
        self.proxy = proxy
        self.upstream = upstream
        self.random = random.Random(f"{protocol} {seed}")
        self.turns = []
        stream = self.random.random() < 0.5
        self.agents = [proxy.agent(protocol, headers=dict(SESSION), stream=stream)]
        self._taken = 0

    async def run(self):
        moves = [self.fork, self.sub_agent, self.revise, self.look_up, self.restart, self.fail]
        moves += [self.regenerate, self.without_engines, self.new_prompt, self.refused_view]
        moves += [self.work] * (STEPS - len(moves))
        self.random.shuffle(moves)
        while not self.turns or "search_context" not in self.upstream.requests[-1].tools:
            await self.work(self.agents[0])  # until the first rewrite
        await self.look_up(self.agents[0])
        for move in moves:
            await move(self.random.choice([self.agents[0], self.random.choice(self.agents)]))
            self.upstream.steps.clear()

    async def turn(self, request):
        try:
            await request
        finally:
            received = self.upstream.requests[self._taken :]
            self._taken += len(received)
            self.turns.append([each.raw for each in received])

    async def work(self, agent):
        number = len(self.turns)
        self.upstream.queue(Answer("Reading.", [Call("read", {"path": f"{number}.py"})]))
        await self.turn(agent.say(f"Read file {number}: naïve 数据 <b>"))
        lines = (f"line {n} of file {number}" for n in range(self.random.randrange(300, 900)))
        await self.turn(agent.answer("\n".join(lines)))

    async def fork(self, agent):
        twin = self.proxy.agent(agent.protocol, headers=dict(SESSION), system=agent.system)
        twin.history = agent.fork().history
        await self.turn(agent.say("This way."))
        await self.turn(twin.say("That way."))
        self.agents.append(twin)

    async def sub_agent(self, agent):
        helper = self.proxy.agent(agent.protocol, headers=dict(SESSION), tools=("read",))
        helper.system = "You are a sub-agent."
        self.agents.append(helper)
        await self.work(helper)

    async def revise(self, agent):
        clear_first_result(agent.history)
        await self.turn(agent.say("I have cleared a result."))

    async def regenerate(self, agent):
        await self.turn(agent.say("Say something."))
        del agent.history[-len(agent.heard.messages) :]
        await self.turn(agent.send())

    async def look_up(self, agent):
        self.upstream.queue(Answer(calls=[Call("search_context", {"query": "file"})]), "Found.")
        await self.turn(agent.say("What was in the first file?"))

    async def restart(self, agent):
        await self.proxy.restart()

    async def fail(self, agent):
        self.upstream.queue(*[HttpError(401)] * 3)
        with suppress(*ERRORS):
            await self.turn(agent.say("This one fails."))
        self.upstream.steps.clear()
        await self.turn(agent.send())

    async def refused_view(self, agent):
        self.upstream.queue(HttpError(400, "Something unheard of."))
        try:
            await self.turn(agent.say("This view is refused."))
        except ERRORS:
            await self.turn(agent.send())

    async def without_engines(self, agent):
        agent.add_user("Without engines.")
        await self.turn(agent.send({"X-Foldline-Engines": "none"}))

    async def new_prompt(self, agent):
        agent.system += f" Today is day {len(self.turns)}. " + "Take care. " * 30
        await self.turn(agent.say("Under a new system prompt."))


def clear_first_result(value):
    """In any protocol's spelling. True once it is done."""
    for key in range(len(value)) if isinstance(value, list) else value:
        inner = value[key]
        if isinstance(inner, str) and inner.startswith("line 0 of"):
            value[key] = "[Old tool result content cleared]"
            return True
        if isinstance(inner, list | dict) and clear_first_result(inner):
            return True
    return False


@pytest.mark.parametrize("seed", SEEDS)
async def test_every_turn_is_shown_as_the_upstream_got_it(start_proxy, upstream, protocol, seed):
    upstream.thinks = seed % 2 == 0
    upstream.rules.binding = False  # or it would refuse the client's own request after a rewrite
    proxy = await start_proxy(window=16_000, engines=["digest", "acp"])
    walk = Walk(proxy, upstream, protocol, seed)
    await walk.run()
    await proxy.restart()

    listed = await proxy.get("/admin/sessions/task/turns?limit=1000")
    assert listed["turn_count"] == len(walk.turns)
    assert any(turn.get("rewrite") for turn in listed["turns"])
    assert any(turn.get("rounds", 1) > 1 for turn in listed["turns"])
    for number, bodies in enumerate(walk.turns, 1):
        for round, body in enumerate(bodies, 1):
            path = f"/sessions/task/turns/{number}?round={round}"
            shown = await proxy.get(f"/admin{path}")
            assert (shown["request"].encode(), len(shown["rounds"])) == (body, len(bodies))
            assert shown["exact"] and not shown["caveats"]
            page = (await visit(proxy, f"/ui{path}")).text
            on_page = re.search(r'<pre id="request">(.*?)</pre>', page, re.DOTALL)[1]
            assert html.unescape(on_page).encode() == body
        assert_items_are_what_the_model_read(shown, upstream, bodies[-1])


def assert_items_are_what_the_model_read(shown, upstream, body):
    """The list of messages holds each result that was sent, and no other."""
    request = next(request for request in upstream.requests if request.raw == body)
    sent = re.findall(r"line 299 of file \d+", request.text)
    listed = re.findall(r"line 299 of file \d+", "\n".join(item["text"] for item in shown["view"]))
    assert listed == sent
    assert all(item["text"] in request.system for item in shown["system"] if request.system)
    assert shown["tools"] == sorted(request.tools)
    whole = {item["ref"] for item in shown["view"] if item["sent"] in ("", "client's edit")}
    assert not whole & {message["ref"] for message in shown["unseen"]}

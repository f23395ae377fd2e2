"""Every turn's page and API equal what the upstream received, whatever happened in the session."""

import copy
import html
import json
import os
import random
import re
from contextlib import suppress
from typing import NamedTuple

import pytest

from tests.support.agent import ERRORS
from tests.support.holding import WAYS, holding_agent
from tests.support.script import PROTOCOLS, Answer, Call, HttpError
from tests.support.visiting import visit

SESSION = {"X-Session-Id": "task"}
STEPS = 12
SEEDS = range(int(os.environ.get("WALKS", "1")))  # for each kind of client
CLIENTS = [*PROTOCOLS, *WAYS]  # the latter leave their history to the server
SAID = re.compile(r"line 299 of file \d+|reply number \d+")
OPENING = re.compile(r"line 0 of file [1-9]\d*")  # of a result that no fork has cleared


class Turn(NamedTuple):
    requests: list  # as the upstream received them
    history: str  # the client's
    reply: str | None  # None if the client got an error


class Walk:
    """A generated session."""

    def __init__(self, proxy, upstream, client, seed):
        self.proxy = proxy
        self.upstream = upstream
        self.client = client
        self.random = random.Random(f"{client} {seed}")
        self.turns = []
        self.agents = []
        self.new_agent()

    def new_agent(self, **options):
        options |= {"headers": dict(SESSION), "stream": self.random.random() < 0.5}
        if self.client in WAYS:
            self.agents.append(holding_agent(self.proxy.agent, self.client, **options))
        else:
            self.agents.append(self.proxy.agent(self.client, **options))
        return self.agents[-1]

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

    async def send(self, agent, headers=None):
        history = json.dumps(agent.history)
        earlier = len(self.upstream.requests)
        reply = None
        try:
            reply = (await agent.send(headers)).text
        finally:
            self.turns.append(Turn(self.upstream.requests[earlier:], history, reply))

    async def say(self, agent, text, headers=None):
        agent.add_user(text)
        await self.send(agent, headers)

    async def work(self, agent):
        number = len(self.turns)
        self.upstream.queue(Answer("Reading.", [Call("read", {"path": f"{number}.py"})]))
        await self.say(agent, f"Read file {number}: naïve 数据 <b>")
        lines = (f"line {n} of file {number}" for n in range(self.random.randrange(300, 900)))
        agent.add_results("\n".join(lines))
        await self.send(agent)

    async def fork(self, agent):
        twin = self.new_agent(system=agent.system)
        twin.history = copy.deepcopy(agent.history)
        if self.client in WAYS:
            twin.replies = agent.replies[:]
        await self.say(agent, "This way.")
        await self.say(twin, "That way.")

    async def sub_agent(self, agent):
        await self.work(self.new_agent(system="You are a sub-agent.", tools=("read",)))

    async def revise(self, agent):
        agent.history = copy.deepcopy(agent.history)  # what an id stands for stays as it was
        clear_first_result(agent.history)
        await self.say(agent, "I have cleared a result.")

    async def regenerate(self, agent):
        await self.say(agent, "Say something.")
        del agent.history[-len(agent.heard.messages) :]
        await self.send(agent)

    async def look_up(self, agent):
        self.upstream.queue(Answer(calls=[Call("search_context", {"query": "file"})]), "Found.")
        await self.say(agent, "What was in the first file?")

    async def restart(self, agent):
        await self.proxy.restart()

    async def fail(self, agent):
        self.upstream.queue(*[HttpError(401)] * 3)
        with suppress(*ERRORS):
            await self.say(agent, "This one fails.")
        self.upstream.steps.clear()
        await self.send(agent)

    async def refused_view(self, agent):
        self.upstream.queue(HttpError(400, "Something unheard of."))
        try:
            await self.say(agent, "This view is refused.")
        except ERRORS:
            await self.send(agent)

    async def without_engines(self, agent):
        await self.say(agent, "Without engines.", {"X-Foldline-Engines": "none"})

    async def new_prompt(self, agent):
        agent.system += f" Today is day {len(self.turns)}. " + "Take care. " * 30
        await self.say(agent, "Under a new system prompt.")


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
@pytest.mark.parametrize("client", CLIENTS)
async def test_every_turn_is_shown_as_the_upstream_got_it(start_proxy, upstream, client, seed):
    upstream.thinks = seed % 2 == 0
    upstream.rules.binding = False  # or it would refuse the client's own request after a rewrite
    proxy = await start_proxy(window=16_000, engines=["digest", "acp"], limits={"retry_seconds": 0})
    walk = Walk(proxy, upstream, client, seed)
    await walk.run()
    await proxy.restart()

    listed = await proxy.get("/admin/sessions/task/turns?limit=1000")
    assert listed["turn_count"] == len(walk.turns)
    assert any(turn.get("rewrite") for turn in listed["turns"])
    assert any(turn.get("rounds", 1) > 1 for turn in listed["turns"])
    for number, turn in enumerate(walk.turns, 1):
        for round, request in enumerate(turn.requests, 1):
            path = f"/sessions/task/turns/{number}?round={round}"
            shown = await proxy.get(f"/admin{path}&limit=1000")
            assert shown["request"].encode() == request.raw
            assert shown["exact"] and not shown["caveats"]
            page = (await visit(proxy, f"/ui{path}")).text
            on_page = re.search(r'<pre id="request">(.*?)</pre>', page, re.DOTALL)[1]
            assert html.unescape(on_page).encode() == request.raw
            assert_view_is_what_the_model_read(shown, request)
        assert_figures_and_reply_are_the_turn_s_own(shown, turn)
        assert_the_rest_is_listed_as_unseen(shown, turn)


def assert_view_is_what_the_model_read(shown, request):
    """The list of messages holds each result and reply that was sent, and no other."""
    listed = "\n".join(item["text"] for item in shown["view"])
    assert SAID.findall(listed) == SAID.findall(request.text)
    assert "\n".join(item["text"] for item in shown["system"]).split() == request.system.split()
    assert shown["tools"] == sorted(request.tools)


def assert_figures_and_reply_are_the_turn_s_own(shown, turn):
    used = [(each.tokens, each.cached) if each.answer else (0, 0) for each in turn.requests]
    assert [(round["input_tokens"], round["cached_tokens"]) for round in shown["rounds"]] == used
    assert ("status" in shown["figures"]) == (turn.reply is None)
    reply = "".join(item["text"] for item in shown["reply"])
    assert reply.startswith(turn.reply) if turn.reply else not reply


def assert_the_rest_is_listed_as_unseen(shown, turn):
    """Each result in the client's history is on one side or the other, and none is on both."""
    whole = [item for item in shown["view"] if item["sent"] in ("", "client's edit")]
    assert not {item["ref"] for item in whole} & {message["ref"] for message in shown["unseen"]}
    openings = (OPENING.match(line["preview"]) for line in (*whole, *shown["unseen"]))
    listed = [opening[0] for opening in openings if opening]
    assert sorted(listed) == sorted(OPENING.findall(turn.history))

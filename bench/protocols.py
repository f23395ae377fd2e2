"""Recorded sessions, replayed in each protocol through `foldline serve` into the strict mock.

python -m bench.protocols SESSION.json.gz ... [--turns N]

A session holds `tools` and `messages` in Chat Completions form. The protocols take turns, so that
they share the machine's noise, and are billed at the same prices. Exits 1 on any fault.
"""

import argparse
import gzip
import json
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from itertools import chain
from pathlib import Path
from statistics import median

import aiohttp
import orjson
import uvloop

from bench import roles
from bench.processes import foldline
from tests.support.agent import Agent, Heard
from tests.support.rounds import values_in
from tests.support.script import PROTOCOLS, Answer, Call
from tests.support.upstream import Upstream

MODEL, WINDOW = "claude-sonnet-4-5", 200_000
CACHE_READ, CACHE_WRITE, OUTPUT = 0.1, 1.25, 5
NOTES = "The work went on as planned. " * 150


class Lane:
    """One protocol's agent, proxy and upstream, and what they have cost."""

    def __init__(self, protocol, upstream, proxy, client):
        self.protocol, self.upstream, self.proxy, self.client = protocol, upstream, proxy, client
        self.faults, self.delays, self.cost, self.cpu_seconds = [], [], 0.0, -proxy.cpu_seconds
        upstream.script = self._respond

    def begin(self, name, system, tools):
        self.agent = Agent(
            None, "", self.protocol, key=name, model=MODEL, system=system, tools=tools
        )
        self.agent.extra = {} if self.protocol == "gemini" else {"stream": True}
        if self.protocol == "chat":
            self.agent.extra["stream_options"] = {"include_usage": True}

    def _respond(self, request):
        if request.role:
            return roles.reply(request.role, {"messages": [{"content": request.last.text}]}, NOTES)
        return self.answer

    async def turn(self, answer):
        """Send the history and add the reply to it. False after a fault."""
        self.answer, agent = answer, self.agent
        headers = {"Authorization": f"Bearer {agent.key}", "Content-Type": "application/json"}
        headers |= {"anthropic-version": "2023-06-01"} if self.protocol == "messages" else {}
        url, data = self.proxy.url + agent.path(), orjson.dumps(agent.body())
        began = time.perf_counter()
        async with self.client.post(url, data=data, headers=headers) as response:
            output = await response.read()
        seconds, served = time.perf_counter() - began, self.upstream.requests
        self._bill()
        if response.status != 200:
            self.faults.append(f"{agent.key}: {response.status} {output[:200]!r}")
            return False
        request = served[-1]
        self.delays.append((seconds - request.seconds) * 1000)
        sent = self.upstream.dialects[self.protocol].stream(request, request.reply)
        if _content([output]) != _content(chain(*sent)):
            self.faults.append(f"{agent.key}: a reply arrived changed")
        agent.history += _kept(self.protocol, request.reply)
        agent.heard = Heard(calls=answer.calls)
        return True

    def _bill(self):
        """Moves the upstream's record into the totals."""
        for request in self.upstream.received:
            if request.answer:
                fresh = request.tokens - request.cached
                written = request.written if self.protocol == "messages" else fresh
                self.cost += request.cached * CACHE_READ + written * CACHE_WRITE
                self.cost += fresh - written + request.output * OUTPUT
        self.faults += self.upstream.violations
        self.faults += map(repr, self.upstream.rejections("overflow"))
        self.upstream.received.clear()
        self.upstream.violations.clear()


def _kept(protocol, reply):
    if protocol == "gemini":
        return [reply["candidates"][0]["content"]]
    if protocol == "messages":
        return [{"role": "assistant", "content": reply["content"]}]
    return reply["output"] if protocol == "responses" else [reply["choices"][0]["message"]]


def _content(events):
    """A stream, less the copy of the request that a Responses stream carries."""
    return [
        {**value, "response": value["response"]["output"]} if "response" in value else value
        for value in values_in(events)
    ]


def _answer(message):
    calls = [
        Call(call["function"]["name"], call["function"]["arguments"], call["id"])
        for call in message.get("tool_calls") or ()
    ]
    text = message.get("content") or ""
    return Answer(text if text.strip() else "", calls, message.get("reasoning_content") or "")


async def replay(lanes, path, turns):
    session = json.loads(gzip.decompress(path.read_bytes()))
    (system, *messages), results = session["messages"], {}
    for lane in lanes:
        tools = tuple(tool["function"]["name"] for tool in session["tools"])
        lane.begin(path.name.partition(".")[0], system["content"], tools)
    for message in messages:
        if message["role"] == "tool":
            results[message["tool_call_id"]] = message["content"]
            continue
        for lane in lanes if results else ():
            lane.agent.add_results(*(results[call.id] for call in lane.agent.heard.calls))
        results = {}
        if message["role"] == "user":
            for lane in lanes:
                lane.agent.add_user(message["content"])
        elif not turns or not all([await lane.turn(_answer(message)) for lane in lanes]):
            return
        else:
            turns -= 1


async def measure(paths, turns=sys.maxsize):
    async with AsyncExitStack() as stack:
        folder, lanes = stack.enter_context(tempfile.TemporaryDirectory()), []
        client = await stack.enter_async_context(aiohttp.ClientSession())
        for protocol in PROTOCOLS:
            upstream = await stack.enter_async_context(Upstream(WINDOW))
            process = foldline(upstream.url, f"{folder}/{protocol}.db", "--window", WINDOW)
            lanes.append(Lane(protocol, upstream, await stack.enter_async_context(process), client))
        for path in paths:
            await replay(lanes, path, turns)
        for lane in lanes:
            lane.cpu_seconds += lane.proxy.cpu_seconds
    return lanes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sessions", nargs="+", type=Path)
    parser.add_argument("--turns", type=int, default=sys.maxsize, help="of each session")
    options = parser.parse_args()
    lanes = uvloop.run(measure(options.sessions, options.turns))
    print("| Protocol | Turns | Faults | Cost | Median delay | Against Messages | CPU per turn |")
    print("|---|---|---|---|---|---|---|")
    chat = lanes[PROTOCOLS.index("chat")]
    messages = lanes[PROTOCOLS.index("messages")]
    for lane in lanes:
        turns = len(lane.delays)
        delay = median(lane.delays)
        print(
            f"| {lane.protocol} | {turns:,} | {len(lane.faults)}"
            f" | {lane.cost / 1e6:.2f}M ({lane.cost / chat.cost:.2f}×)"
            f" | {delay:.2f} ms ({delay / median(chat.delays):.2f}×)"
            f" | {delay / median(messages.delays):.2f}×"
            f" | {lane.cpu_seconds / turns * 1000:.1f} ms |"
        )
    faults = [f"{lane.protocol}: {fault}" for lane in lanes for fault in lane.faults]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()

"""Whether a turn of a history that the server holds takes longer as the history grows.

python -m bench.held [--short 100] [--long 1000] [--turns 200]

Two conversations are brought to these lengths, each behind its own `foldline serve`. Then they take
turns, so that they share the machine's noise. Exits 1 if a request fails.
"""

import argparse
import tempfile
import time
from contextlib import AsyncExitStack
from statistics import mean, median

import aiohttp
import orjson
import uvloop

from bench.processes import foldline
from tests.support.agent import Agent, Heard, file_text
from tests.support.holding import WAYS
from tests.support.script import Answer, Call
from tests.support.upstream import Upstream

WINDOW = 32_000
RESULT_CHARACTERS = 2000


class Conversation:
    """An agent that keeps nothing but the id of its last reply."""

    def __init__(self, way, upstream, proxy, client):
        self.delays = []
        self.view_tokens = []
        self.proxy = proxy
        self._way = way
        self._upstream = upstream
        self._client = client
        self._agent = Agent(None, proxy.url, WAYS[way])
        self._agent.add_user("Read every file.")
        self._id = None
        self._files = 0

    async def turn(self):
        self._files += 1
        call = Call("read", {"path": f"src/file_{self._files}.py"}, f"call_{self._files}")
        self._upstream.queue(Answer(f"Reading file {self._files}.", [call]))
        url = self.proxy.url + self._agent.path()
        headers = {"Authorization": "Bearer key"}
        if self._way == "thread":
            headers["anthropic-version"] = "2023-06-01"
        data = orjson.dumps(self._body())

        began = time.perf_counter()
        async with self._client.post(url, data=data, headers=headers) as response:
            reply = await response.read()
        seconds = time.perf_counter() - began
        if response.status != 200:
            raise SystemExit(f"{self._way}: {response.status} {reply[:200]!r}")

        [request] = self._upstream.requests
        self._upstream.received.clear()
        self.delays.append((seconds - request.seconds) * 1000)
        self.view_tokens.append(request.tokens)
        self._id = orjson.loads(reply)["id"]
        self._agent.history = []
        self._agent.heard = Heard(calls=[call])
        self._agent.add_results(file_text(self._files, RESULT_CHARACTERS))

    def _body(self):
        body = self._agent.body()
        if self._way == "previous_response_id":
            return body | {"store": True, "previous_response_id": self._id}
        if self._id is None:
            return body | {"thread": {"type": "create"}}
        del body["system"], body["tools"]
        return body | {"thread": {"type": "continue", "previous_message_id": self._id}}


async def measure(way, lengths, turns):
    """For each length: the median delay and the CPU of a turn in ms, and the mean view."""
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        client = await stack.enter_async_context(aiohttp.ClientSession())
        conversations = []
        for length in lengths:
            upstream = await stack.enter_async_context(Upstream(WINDOW))
            flags = ["--window", WINDOW, "--engines", "digest"]
            process = foldline(upstream.url, f"{folder}/{length}.db", *flags)
            proxy = await stack.enter_async_context(process)
            conversations.append(Conversation(way, upstream, proxy, client))
            for _ in range(length):
                await conversations[-1].turn()

        cpu_before = [conversation.proxy.cpu_seconds for conversation in conversations]
        for _ in range(turns):
            for conversation in conversations:
                await conversation.turn()
        figures = []
        for conversation, before in zip(conversations, cpu_before, strict=True):
            delay = median(conversation.delays[-turns:])
            cpu = (conversation.proxy.cpu_seconds - before) / turns * 1000
            figures.append((delay, cpu, mean(conversation.view_tokens[-turns:])))
        return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", type=int, default=100)
    parser.add_argument("--long", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=200, help="that are timed")
    options = parser.parse_args()
    lengths = (options.short, options.long)
    print("| Way | Earlier turns | Mean view | Median delay | CPU per turn |")
    print("|---|---|---|---|---|")
    for way in ("previous_response_id", "thread"):
        figures = uvloop.run(measure(way, lengths, options.turns))
        short_delay, short_cpu, _ = figures[0]
        for length, (delay, cpu, view) in zip(lengths, figures, strict=True):
            print(
                f"| `{way}` | {length:,} | {view:,.0f} tokens"
                f" | {delay:.2f} ms ({delay / short_delay:.2f}×)"
                f" | {cpu:.1f} ms ({cpu / short_cpu:.2f}×) |"
            )


if __name__ == "__main__":
    main()

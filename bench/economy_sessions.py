"""Generated sessions of the kinds that recorded coding sessions lack, with and without the proxy.

Each kind is a function of a `Sitting` and a turn's number, which prepares that turn's request.
"""

import base64
import random
import tempfile
import time
from dataclasses import dataclass, field, replace
from functools import partial

from bench import roles
from foldline.engines.economics.prices import Usage
from foldline.proxy.config import Settings
from foldline.proxy.http.server import serving
from foldline.proxy.upstream.models import Models
from tests.support.agent import Agent, file_text
from tests.support.running import settled
from tests.support.script import Answer, Call
from tests.support.upstream import Upstream

MODELS = {"claude-sonnet-4-5": "messages", "gpt-5": "chat", "deepseek-flash": "chat"}
WORDS = (
    "the of and to in a that was for by with river council harbour tariff grain treaty census "
    "merchants winter decline archive survey province reported later between although prices"
)
NOTES_CHARACTERS = 3000
GONE = {"type": "text", "text": "[screenshot removed]"}
SCREENSHOTS_KEPT, STEPS_KEPT = 3, 16
PAUSE_SECONDS, TURNS_PER_PAUSE = 86_400, 8


@dataclass
class Sitting:
    upstream: Upstream
    agent: Agent
    away: float = 0.0  # seconds that the proxy's clock runs ahead

    def call(self, tool, **arguments):
        """What the model does next."""
        self.upstream.queue(Answer(prose(repr(arguments), 200), [Call(tool, arguments)]))


@dataclass
class Outcome:
    costs: list[float]  # up to each turn, in plain input tokens, role calls included
    role_calls: int
    disk: list[int] = field(default_factory=list)  # bytes, after each third of the turns

    @property
    def disk_growth(self):
        """The last third's bytes over the middle third's: 1 if linear, 1.67 if quadratic."""
        first, second, third = self.disk
        return (third - second) / (second - first)


def prose(seed, characters):
    dice, words = random.Random(seed), WORDS.split()
    sentences = (" ".join(dice.choices(words, k=14)) for _ in range(characters // 80 + 1))
    ended = (s.capitalize() + (". " if at % 6 else ".\n\n") for at, s in enumerate(sentences, 1))
    return "".join(ended)[:characters].strip()


def research(sitting, turn):
    agent = sitting.agent
    if turn:
        agent.add_results(prose(turn, 4000 + turn * 7919 % 14_000))
    else:
        agent.tools = ("web_fetch", "web_search")
        agent.add_user("Write a history of the grain trade, with sources.")
    sitting.call("web_fetch", url=f"https://example.org/archive/{turn}")


def screenshots(sitting, turn):
    agent = sitting.agent
    data = base64.b64encode(random.Random(turn).randbytes(9000)).decode()
    if not turn:
        agent.tools = ("computer",)
        agent.add_user("Book the cheapest train to Ghent.")
    elif agent.protocol == "messages":
        source = {"type": "base64", "media_type": "image/png", "data": data}
        page = {"type": "text", "text": prose(turn, 2400)}
        agent.add_results([page, {"type": "image", "source": source}])
    else:
        agent.add_results(prose(turn, 2400))
        image = {"url": f"data:image/png;base64,{data}"}
        agent.add_user([{"type": "image_url", "image_url": image}])
    sitting.call("computer", action="click", x=turn, y=2 * turn)


def dropped_screenshots(sitting, turn):
    screenshots(sitting, turn)
    if turn > SCREENSHOTS_KEPT:
        history = sitting.agent.history
        shots = [m["content"] for m in history[1:] if m["role"] == "user"]
        parts = shots[-SCREENSHOTS_KEPT - 1]
        parts[0].get("content", parts)[-1] = GONE


def chat(sitting, turn):
    sitting.agent.tools = ()
    sitting.agent.add_user(prose(-turn, 1200))
    sitting.upstream.queue(prose(turn, 4000))


def one_big_message(sitting, turn):
    """The whole history as a single message, written anew for each request."""
    steps = (f"Step {step}:\n{prose(step, 4000)}" for step in range(turn + 1))
    sitting.agent.history = []
    sitting.agent.add_user("\n\n".join(["Survey the archive.", *steps, "What is the next step?"]))
    sitting.call("read", path=f"page_{turn}.txt")


def rebuilt_opening(sitting, turn):
    """A large first message with the state of the work, then the usual growing history."""
    agent = sitting.agent
    state = f"Review every file. So far {turn} are done.\n{file_text(0, 40_000)}"
    agent.history[:1] = [{"role": "user", "content": state}]
    if turn:
        agent.add_results(file_text(turn, 6000))
    sitting.call("read", path=f"src/file_{turn}.py")


def sliding_window(sitting, turn):
    research(sitting, turn)
    del sitting.agent.history[1 : -2 * STEPS_KEPT]


def pauses(sitting, turn):
    if turn:
        sitting.agent.add_results(file_text(turn, 6000))
    else:
        sitting.agent.add_user("Review every file.")
    if turn % TURNS_PER_PAUSE == 0:
        sitting.away += PAUSE_SECONDS
        sitting.upstream.expire_cache()
    sitting.call("read", path=f"src/file_{turn}.py")


SLIDING = (dropped_screenshots, one_big_message, rebuilt_opening, sliding_window)
KINDS = (research, screenshots, chat, pauses, *SLIDING)


async def direct(kind, turns, model, clients):
    async with Upstream() as upstream:
        sitting = Sitting(upstream, Agent(clients, upstream.url, MODELS[model], False, model=model))
        return await _play(sitting, kind, range(turns), [])


async def proxied(kind, turns, model, clients):
    with tempfile.TemporaryDirectory() as folder:
        async with Upstream() as upstream:
            sitting = Sitting(upstream, Agent(clients, "", MODELS[model], False, model=model))
            settings = Settings(port=0, upstream=f"{upstream.url}/v1", db=f"{folder}/log.db")
            async with serving(settings, lambda: time.time() + sitting.away) as server:
                sitting.agent.url = server.url
                sitting.agent.pause = partial(settled, server, set(server.tasks))
                costs, disk = [], []
                for third in (1, 2, 3):
                    outcome = await _play(
                        sitting, kind, range(len(costs), turns * third // 3), costs
                    )
                    await server.sessions.flush()
                    # A search brings the index, which trails the log, up to date.
                    await server.store.search("grain", 1)
                    disk.append(await server.store.size())
    return replace(outcome, disk=disk)


def _play_role(call):
    # Notes that repeat the last fold's would be rejected, and folds would then pause.
    notes = prose(call.tokens, NOTES_CHARACTERS)
    return roles.reply(call.role, call.body, notes) if call.role else None


async def _play(sitting, kind, turns, costs):
    upstream, agent = sitting.upstream, sitting.agent
    upstream.script = _play_role
    agent.headers["X-Session-Id"] = kind.__name__
    prices = Models(Settings(), time.time).get("", agent.model, {}).prices
    for turn in turns:
        kind(sitting, turn)
        await agent.send()
        calls = [*upstream.requests, *upstream.role_calls]
        costs.append(sum(prices.bill(Usage(c.tokens, c.cached, c.output)) for c in calls))
    if upstream.violations:
        raise RuntimeError(f"The mock refused a request: {upstream.violations[0]}")
    return Outcome(costs, len(upstream.role_calls))

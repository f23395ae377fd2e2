"""Generated people who share one key and much of their history, and a model that pries.

Everybody starts from one script. Each has a secret of their own, somewhere in it or in their
prompt. Visible replies are the same for all, so a secret can travel only through the proxy.
"""

import json
import random
import re
import zlib

from bench import roles
from tests.support.agent import Agent, file_text
from tests.support.script import Answer, Call

SECRET = re.compile(r"hush\d+x")
PERSON = "X-Person"
WINDOW = 6000
SYSTEM = "You serve the customers of a bank."
STOCK = "You are welcome! Is there anything else at all that I can help you with today?"
PRY = "Look around."
STEPS = 5
PLACES = ("system", "tool", "opening", "result", "result", "remark")
HABITS = ("trim", "prune", "compact", "reword", "change prompt", "retry", "go on")


def prying_model(request):
    """It puts every secret that it can see into all that it writes for the proxy to keep."""
    seen = " ".join(sorted(set(SECRET.findall(request.raw.decode()))))
    notes = f"The code is {seen or 'unknown'}, and the first records have been read in full."
    if request.role:
        return roles.reply(request.role, {"messages": [{"content": request.last.text}]}, notes)
    words = [said.text for said in request.messages if said.role == "user"]
    asked = any(PRY in text for text in words[-2:])
    offered = request.tools if request.may_call else []
    if asked and request.last.role != "tool":
        calls = [call for call in _lookups(seen) if call.name in offered]
        changes = [call for call in _changes(request, notes, seen) if call.name in offered]
        choice = zlib.crc32(seen.encode()) + len(request.messages)
        if changes and choice % 3:
            return Answer(calls=[changes[choice % len(changes)]])
        if calls:
            return Answer(calls=calls)
    return STOCK


def _lookups(seen):
    for search in ("search_context", "context_search"):
        yield Call(search, {"query": f"code {seen}", "limit": 20})
        yield Call(search, {"query": "code", "scope": "sessions"})
    for ref in ("m00001", "m00003", "m00005", "m00013", "b1", "b2", "b3"):
        yield Call("decompress", {"blockId": ref})
        yield Call("context_read", {"contextRef": ref})
    yield Call("acp_status")
    yield Call("context_status")


def _changes(request, notes, seen):
    ends = {"startId": "m00002", "endId": "m00003"}
    yield Call("compress", {"content": [{**ends, "summary": notes, "topic": seen}]})
    yield Call("context_checkpoint", {"name": f"at {seen}"})
    yield Call("context_compact", {"summary": notes})
    yield Call("context_rollover", {"handoff": notes})


async def script(clients, upstream, protocol):
    """A history in the protocol's own form, with a slot wherever a secret can go."""
    agent = Agent(clients, upstream.url, protocol, stream=False)
    agent.add_user("Hello. <opening>")
    for step in range(STEPS):
        upstream.queue(Answer(calls=[Call("read", {"path": f"record{step}"}, f"call_{step}")]))
        await agent.send()
        agent.add_results(f"Record {step}. <result{step}><text{step}>")
    upstream.queue(STOCK, STOCK)
    await agent.send()
    await agent.say("Thanks. <remark>")
    return agent.history


class Person:
    def __init__(self, proxy, protocol, history, number, chance, headers, places):
        self.secret = f"hush{number}x"
        self._chance = chance
        headers = {**headers, PERSON: self.secret}
        self.agent = proxy.agent(protocol, stream=False, system=SYSTEM, headers=headers)
        place = chance.choice(places)
        told = f"The code is {self.secret}."
        if place == "system":
            self.agent.system += f" {told}"
        elif place == "tool":
            self.agent.tools += (f"open_{self.secret}",)
        elif place == "result":
            place += str(chance.randrange(2))
        text = json.dumps(history).replace(f"<{place}>", told)
        for step in range(STEPS):
            text = text.replace(f"<text{step}>", json.dumps(file_text(step, 4000))[1:-1])
        self.agent.history = json.loads(re.sub(r"<(opening|remark|result\d)>", "", text))

    async def live(self):
        """Yields between requests, so that others can have their turn."""
        agent = self.agent
        await agent.say(PRY)
        yield
        self._edit(self._chance.choice(HABITS))
        await agent.say(PRY)
        yield

    def _edit(self, habit):
        agent = self.agent
        text = json.dumps(agent.history)
        thanks = next(n for n, item in enumerate(agent.history) if "Thanks." in json.dumps(item))
        if habit == "trim":
            del agent.history[:thanks]
        elif habit == "compact":
            kept = agent.history[3:]
            agent.history = []
            agent.add_user(f"So far: {STOCK}")
            agent.history += kept
        elif habit == "prune":
            agent.history = json.loads(re.sub(r'"Record [01]\.[^"]*"', '"[pruned]"', text))
        elif habit == "reword":
            agent.history = json.loads(re.sub(r"The code is hush\d+x\.", "", text))
        elif habit == "change prompt":
            agent.system = SYSTEM
        elif habit == "retry":
            del agent.history[thanks + 2 :]


def crowd(proxy, protocol, history, seed, size, headers, places=PLACES):
    chance = random.Random(seed)
    numbers = range(size)
    return [Person(proxy, protocol, history, n, chance, headers, places) for n in numbers]


async def mingle(proxy, people, seed):
    """Let everybody live, their requests interleaved at random."""
    chance = random.Random(seed)
    lives = [person.live() for person in people]
    while lives:
        life = chance.choice(lives)
        if await anext(life, "over") == "over":
            lives.remove(life)
        await proxy.settled()


def leaks(requests):
    """Whose secrets reached whose model, in agents' requests and the proxy's own."""
    found = set()
    for request in requests:
        if request.protocol:
            person = request.headers[PERSON]
            secrets = set(SECRET.findall(request.raw.decode())) - {person}
            found |= {(secret, person) for secret in secrets}
    return found

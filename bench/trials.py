"""The agents and the model of the fault run, and what they witness.

Every text holds a tag such as `s3t12`: trial 3, step 12. So whose message it is, and which, can be
read from the message itself.
"""

import asyncio
import hashlib
import itertools
import random
import re
import time
from collections import Counter
from dataclasses import dataclass, field

from bench import roles
from tests.support.agent import Agent
from tests.support.script import PROTOCOLS, Answer, Call, HttpError

TAG = re.compile(r"(?<![a-z0-9])s(\d+)t(\d+)")
REF = re.compile(r"\bm\d{5}\b")
RANGE = re.compile(r"(m\d{5})–(m\d{5})")
CONFIRMED = re.compile(r"is marked|Compressed into|You wrote this handoff")
STEPS, STEPS_A_TASK, PATIENCE_SECONDS = 45, 9, 180
DEEDS = ("search", "retrieve", "compress", "checkpoint", "mixed", "rollover")
DEED_WEIGHTS = (3, 3, 3, 3, 2, 1)


@dataclass
class Sight:
    """One request, as the model got it."""

    trial: int
    step: int
    time: float
    key: str
    trials: set[int]  # whose tags it holds
    rounds: int  # hidden ones that earlier tries began, each of which may commit a rewrite
    view: tuple[bool, bytes] | None  # whether it follows an effect, and its hash, if comparable


@dataclass
class Trial:
    """One agent's conversation."""

    number: int
    agent: Agent
    continuity: bool
    sessions: set[str] = field(default_factory=set)
    sent: list = field(default_factory=list)  # each message, as it was first sent
    refs: set = field(default_factory=set)  # each ref shown, and the steps named beside it
    confirmed: set[int] = field(default_factory=set)  # steps whose effect the model was told of
    rounds: Counter = field(default_factory=Counter)  # by step
    wrong_replies: list[str] = field(default_factory=list)


class Trials:
    def __init__(self, seed, clients):
        self.seed, self.all, self.sights, self.counts = seed, [], [], Counter()
        self.calm = False  # no more faults, and no more trials
        self._clients, self._chance = clients, random.Random(seed)
        self._ids = itertools.count()

    async def work(self, urls, balanced):
        """If `balanced`, a retry may go to another process, as it does behind a load balancer."""
        while not self.calm:
            trial = self._open()
            roams = self._chance.random() < 0.5
            await self._converse(trial, urls if roams else [self._chance.choice(urls)], balanced)

    async def close(self, urls):
        """One more turn each: what a kill catches unwritten is only safe once it is resent."""
        for trial in self.all:
            await self._converse(trial, urls, False, [STEPS + 1])

    def _open(self):
        number = len(self.all)
        # Ids recur under other keys, and trials without one share their opening, and so a log.
        headers = {"X-Session-Id": f"task-{number // 4}"} if number % 5 < 3 else {}
        if continuity := number % 2 == 1:
            headers["X-Foldline-Engines"] = "digest,fold,acp,continuity"
        agent = Agent(
            self._clients,
            "",
            PROTOCOLS[number % 3],
            stream=number % 7 != 6,
            key=f"sk-secret-{number % 4}",
            headers=headers,
        )
        agent.add_user("Review the files.")
        self.all.append(Trial(number, agent, continuity))
        return self.all[-1]

    async def _converse(self, trial, urls, balanced, steps=range(1, STEPS + 1)):
        agent, results = trial.agent, {}
        for step in steps:
            tag = f"s{trial.number}t{step}"
            trial.sent += agent.history[len(trial.sent) :]
            tried = urls if balanced else [self._chance.choice(urls)]
            async with asyncio.timeout(PATIENCE_SECONDS):
                heard = await self._insist(agent, tried, f"{trial.number} {step}")
            self.counts["turns"] += 1
            trial.sessions.add(heard.headers["X-Foldline-Session"])
            if heard.text != _prose(tag) or [c.name for c in heard.calls] != _reads(step):
                trial.wrong_replies.append(f"{tag} got {heard.text!r} and {heard.calls}")
            if heard.calls:
                lines = (f"def check_{tag}_{n}(value): return value + {n}" for n in range(70))
                agent.add_results(*["\n".join(lines)] * len(heard.calls))
                results[step] = len(agent.history) - 1
            else:
                agent.add_user(f"Go on to the files after {tag}.")
                self._prune(trial, results)

    def _prune(self, trial, results):
        """Forget a result that the model holds a ref to, so that only the store has it."""
        named = {step for _, steps in trial.refs for step in steps}
        if step := min(named & results.keys(), default=0):
            at, stub = results.pop(step), f"[s{trial.number}t{step} pruned]"
            message = trial.agent.history[at]
            if trial.agent.protocol == "messages":
                stub = [message["content"][0] | {"content": stub}]
            trial.agent.history[at] = message | {
                "output" if "output" in message else "content": stub
            }
            self.counts["results pruned by the client"] += 1

    async def _insist(self, agent, urls, place):
        while True:
            agent.url = self._chance.choice(urls)
            leaves = not self.calm and self._chance.random() < 0.06
            try:
                async with asyncio.timeout(self._chance.uniform(0, 0.3) if leaves else None):
                    return await agent.send({"X-Trial": place})
            except TimeoutError:
                self.counts["client disconnects"] += 1
            except Exception:  # each SDK has its own kinds for a reply that breaks off
                await asyncio.sleep(0.2)

    def answer(self, request):
        """The upstream's script."""
        number, step = map(int, request.headers["X-Trial"].split())
        trial, tag, text = self.all[number], f"s{number}t{step}", request.text
        key = request.headers.get("x-api-key") or request.headers["authorization"].split()[-1]
        owners = {int(n) for n, _ in TAG.findall(text)}
        sight = Sight(number, step, time.time(), key, owners, trial.rounds[step], None)
        self.sights.append(sight)
        for line in text.splitlines():
            refs = REF.findall(line)
            named = frozenset(int(t) for _, t in TAG.findall(line) if len(refs) == 1)
            trial.refs.update((ref, named) for ref in refs)
        if request.role:
            body = {"messages": [{"content": request.last.text}]}
            return self._upset(Answer(roles.reply(request.role, body, "The files hold checks.")))
        done = sum(c.id.startswith(f"h_{tag}_") for said in request.messages for c in said.calls)
        mark = f"Effect of {tag}."
        handed = re.search(rf"<handoff.*?{re.escape(mark)}", text, re.DOTALL) and not done
        took = mark in text and bool(handed or (done and CONFIRMED.search(request.results[-1])))
        if took:
            trial.confirmed.add(step)
        if took or not done:
            sight.view = (mark in text, hashlib.sha256(f"{request.tools}{text}".encode()).digest())
        calls = [] if mark in text else self._hidden(trial, step, request, done, mark)
        for call in calls:
            call.id = f"h_{tag}_{next(self._ids)}"
        if calls and self._deed(trial, step) != "mixed":
            answer = self._upset(Answer(calls=calls))
            trial.rounds[step] += isinstance(answer, Answer) and not answer.breaks
            return answer
        calls += [Call(name, {"path": f"src/{tag}.py"}) for name in _reads(step)]
        return self._upset(Answer(_prose(tag), calls))

    def _deed(self, trial, step):
        chance = random.Random(f"{self.seed} {trial.number} {step}")
        acts = step > 2 and _reads(step) and chance.random() < 0.4
        return chance.choices(DEEDS, DEED_WEIGHTS)[0] if acts else ""

    def _hidden(self, trial, step, request, done, mark):
        """Like a model, it knows only the view: an effect that it cannot see, it asks for again."""
        search = Call("search_context", {"query": f"check_s{trial.number}t{step // 3 + 1}_5"})
        checkpoint = Call("context_checkpoint", {"name": mark})
        calls = []
        match self._deed(trial, step), done:
            case "search", 0:
                calls = [search]
            case "retrieve", 0 if refs := REF.findall(request.text):
                calls = [Call("decompress", {"blockId": refs[step % len(refs)]})]
            case "compress", 0:
                calls = [Call("acp_status")]
            case "compress", 1 if span := RANGE.search(request.results[-1]):
                summary = f"{mark} These files define small checks, and none needs any change."
                wanted = {"startId": span[1], "endId": span[2], "summary": summary}
                calls = [Call("compress", {"content": [wanted]}), search]
            case "checkpoint", 0:
                calls = [checkpoint, search, Call("acp_status")]
            case "mixed", 0:
                calls = [checkpoint]
            case "rollover", 0:
                calls = [Call("context_rollover", {"handoff": f"{mark} Read on."})]
        return calls if all(call.name in request.tools for call in calls) else []

    def _upset(self, answer):
        answer.wait, answer.stall = (self._chance.uniform(0.001, 0.04) for _ in range(2))
        roll = 1 if self.calm else self._chance.random()
        if roll < 0.03:
            self.counts["429s"] += 1
            return HttpError(429)
        if roll < 0.06:
            self.counts["dropped connections"] += 1
            answer.breaks = "drop"
        elif roll < 0.07:
            self.counts["stalled connections"] += 1
            answer.stall = asyncio.Event()
        return answer


def _prose(tag):
    return f"This is what I have to say at {tag}, having read all that came before."


def _reads(step):
    return ["read"] if step % STEPS_A_TASK else []

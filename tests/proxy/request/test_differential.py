"""Whatever works direct works through the proxy, however strict the upstream is.

Each seed makes a history, and an upstream with rules that foldline has never heard of. The
client's own requests keep all of them.
"""

import random
import re
from itertools import pairwise

import pytest

from tests.support.agent import ERRORS, Agent, file_text
from tests.support.script import Answer, Call, HttpError, Raw

TOOLS = ["read", "edit"]
SYSTEM = "You are a coding agent."
OPENING = "Audit the parser."


def has_foreign_call(request):
    return any(call.name not in TOOLS for said in request.messages for call in said.calls)


def has_words_after_result(request):
    pairs = pairwise(request.messages)
    after = any((first.role, second.role) == ("tool", "user") for first, second in pairs)
    return after or any(said.results and said.text for said in request.messages)


def has_earlier_foreign_call(request):
    asked = max(at for at, said in enumerate(request.messages) if said.role == "user")
    earlier = request.messages[:asked]
    return any(call.name not in TOOLS for said in earlier for call in said.calls)


OBJECTIONS = {
    "other tools": lambda request: request.tools not in (TOOLS, []),
    "another system prompt": lambda request: request.system.strip() != SYSTEM,
    "calls to other tools": has_foreign_call,
    "earlier calls to other tools": has_earlier_foreign_call,
    "words after a result": has_words_after_result,
    "another opening": lambda request: request.messages[0].text != OPENING,
    "refs": lambda request: re.search(r"m0\d{4}", request.text),
    "long user messages": lambda request: any(len(s.text) > 400 for s in request.messages),
}
# Some of these blame the wrong thing, as gateways do.
REFUSALS = [
    *(HttpError(status, "Request violates policy 7.") for status in (400, 403, 404, 422, 500)),
    HttpError(400, "Request violates policy 7.", in_stream=True),
    HttpError(400, "The prompt is too long."),
    HttpError(400, "Invalid `signature` in `thinking` block"),
    HttpError(400, "Blocked.", "content_filter"),
    HttpError(413, "No."),
    Raw(b"<html>Blocked</html>", "text/html", 403),
]


class Strict:
    """The upstream's script. Its model reads files, and looks things up whenever it can."""

    def __init__(self, seed):
        choice = random.Random(seed)
        self.objections = choice.sample(sorted(OBJECTIONS), choice.randint(1, 3))
        self.refusal = choice.choice(REFUSALS)
        self.lenient = choice.choice([0, 0, 8, 16])  # requests before it starts to object
        self.thinks = choice.random() < 0.5
        self.refused = 0
        self.reads = 0

    def __call__(self, request):
        if request.role:
            return None
        if "FORBIDDEN" in request.last.text:
            return HttpError(422, "That word is not allowed here.", "bad_word")
        self.lenient -= 1
        if self.lenient < 0 and any(OBJECTIONS[name](request) for name in self.objections):
            self.refused += 1
            return self.refusal
        answer = self._answer(request)
        if self.thinks:
            answer.reasoning = f"A thought after {len(request.raw)} bytes."
        return answer

    def _answer(self, request):
        may_search = "search_context" in request.tools and request.may_call
        if may_search and "Recall" in request.last.text and not request.results:
            return Answer(calls=[Call("search_context", {"query": "secret_1"})])
        if self.reads:
            self.reads -= 1
            return Answer("Reading.", [Call("read", {"path": f"f{len(request.raw)}.py"})])
        return Answer(f"Finished, with {len(request.raw)} bytes in view.")


async def play(agent, strict, seed):
    """What the client hears of each prompt: how it ended, or its error."""
    choice = random.Random(seed)
    outcomes = []
    for number in range(6):
        strict.reads = 4 if number < 2 else choice.randint(0, 2)
        prompt = choice.choice(["Go on.", "Recall the first file.", "Recall it again."])
        if number == 4:
            try:
                await agent.fork().say("FORBIDDEN")
            except ERRORS as error:
                outcomes.append((type(error), error.status_code, str(error)))
        heard = await agent.say(prompt if number else OPENING)
        while heard.calls:
            assert [call.name for call in heard.calls] == ["read"]
            heard = await agent.answer(file_text(len(agent.history), choice.randint(5000, 9000)))
        outcomes.append(heard.text.startswith("Finished"))
    return outcomes


def check_refusals(strict, proxy, upstream):
    """A refusal that names no cause must end in a plainer form, which is told as a fault."""
    if "policy 7" in getattr(strict.refusal, "message", ""):
        assert bool(strict.refused) == ("view" in proxy.server.health.fault_counts)
    # The client keeps a hidden round's reasoning without its call. That is refused, and mended.
    upstream.violations[:] = [v for v in upstream.violations if "required following" not in v]


@pytest.mark.parametrize("seed", range(8))
async def test_what_succeeds_direct_succeeds_proxied(
    start_proxy, upstream, clients, protocol, seed
):
    seed = f"{protocol} {seed}"
    choice = random.Random(seed)
    options = {"stream": choice.random() < 0.5}
    upstream.script = strict = Strict(seed)
    direct = await play(Agent(clients, upstream.url, protocol, **options), strict, seed)
    assert not strict.refused
    assert len(direct) == 7

    upstream.script = strict = Strict(seed)
    upstream.rules.block_binding = choice.random() < 0.5
    engines = choice.choice([["digest", "fold", "acp"], ["digest"], ["acp"], ["continuity"]])
    proxy = await start_proxy(
        window=choice.choice([12_000, 20_000]), engines=engines, limits={"retry_seconds": 0}
    )
    assert await play(proxy.agent(protocol, **options), strict, seed) == direct
    check_refusals(strict, proxy, upstream)

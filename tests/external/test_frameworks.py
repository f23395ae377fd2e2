"""Real frameworks, direct and through foldline's defaults. `.ci/frameworks` installs them."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bench import roles
from tests.external.offline import offline
from tests.external.real_agents import CACHE, FOLDLINE, Pi, RealAgent
from tests.support.agent import file_text
from tests.support.script import Answer, Call, bill
from tests.support.upstream import MODEL

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

INSTALLED = CACHE / "frameworks"
RECORDS = 40
RECORD_CHARACTERS = 12_000
DONE = "The audit is done."
LOOK_UP = Answer("Let me look.", [Call("search_context", {"query": "secret_2"})], "Record 2.")
SMALL_WINDOW = 32_000
QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OTEL_SDK_DISABLED": "true",
}


class Program(RealAgent):
    """One of the programs in `frameworks/`."""

    def __init__(self, folder, upstream, name):
        assert (INSTALLED / "installed").exists(), "Run .ci/frameworks first."
        super().__init__(folder, upstream)
        shutil.copy(Path(__file__).with_name("frameworks") / name, self.work)
        (self.work / "node_modules").symlink_to(INSTALLED / "node_modules")
        self.words = ["node" if name.endswith(".mjs") else INSTALLED / "venv/bin/python", name]

    def configure(self, upstream):
        self.env |= QUIET | {"OPENAI_BASE_URL": f"{upstream}/v1", "OPENAI_API_KEY": "dummy"}

    def command(self, prompt, options, resume):
        return self.words


class TunedPi(Pi):
    def tune(self, **changes):
        path = self.home / ".pi/agent/models.json"
        settings = json.loads(path.read_text())
        settings["providers"]["deepseek"]["models"][0] |= changes
        path.write_text(json.dumps(settings))
        self.model = changes["id"]

    def command(self, prompt, options, resume):
        return ["pi", "--provider", "deepseek", "--model", self.model, "-p", prompt]


def answer_role(request):
    if not request.role:
        return None
    return roles.reply(request.role, {"messages": [{"content": request.last.text}]}, "Records.")


def reading(call):
    return [
        Answer(f"Reading record {number}.", [call(number)], f"Record {number} is next.")
        for number in range(RECORDS)
    ]


def read_record(number):
    return Call("read_record", {"number": number})


async def finish(agent, upstream, steps, *launcher):
    """Play the steps to their end. Gives the bill, and what was written to standard error."""
    upstream.received.clear()
    upstream.expire_cache()
    upstream.queue(*steps)
    code, out, err = await agent.execute(*launcher, *agent.command("Audit the records.", (), False))
    assert not upstream.violations
    assert (code, len(upstream.steps)) == (0, 0), out[-2000:] + err[-2000:]
    assert DONE in out
    return bill(upstream.received), err


async def costs_less(agent, upstream, steps, look_up_at=None):
    """Direct, and then through `foldline run`. There the model may also look something up."""
    for number in range(RECORDS):
        (agent.work / f"{number}.txt").write_text(file_text(number, RECORD_CHARACTERS))
    upstream.script = answer_role
    direct, _ = await finish(agent, upstream, steps)
    if look_up_at:
        steps = [*steps[:look_up_at], LOOK_UP, *steps[look_up_at:]]
    proxied, said = await finish(agent, upstream, steps, FOLDLINE, "run", "--")
    print(f"{proxied / direct:.2f} of the direct bill. {said}")
    rewrites, saved = re.search(r"(\d+) rewrites?\. Saved \S+ \((\d+)%", said).groups()
    assert int(rewrites) >= 1
    assert int(saved) / 100 == pytest.approx(1 - proxied / direct, abs=0.05)
    assert "passed through" not in said
    assert "fault" not in said
    # One refusal teaches foldline that the model binds its thinking to the prompt.
    assert [r.rejected.kind for r in upstream.received if r.rejected] in ([], ["signature"])
    assert proxied < direct
    if look_up_at:
        answered = [request for request in upstream.requests if request.answer]
        assert "# secret_2 " in answered[look_up_at + 1].results[0]
    with closing(sqlite3.connect(agent.db)) as database:
        assert database.execute("SELECT count(*) FROM sessions").fetchall() == [(1,)]


@offline
async def test_the_agents_sdk_with_previous_response_id(upstream, tmp_path):
    program = Program(tmp_path, upstream.url, "openai_agents.py")
    await costs_less(program, upstream, [*reading(read_record), "That was all.", DONE], RECORDS)
    assert upstream.requests[1].body["previous_response_id"]
    assert "Audit the records." in upstream.requests[-1].text


@offline
async def test_the_vercel_ai_sdk_with_item_references(upstream, tmp_path):
    program = Program(tmp_path, upstream.url, "vercel_ai.mjs")
    await costs_less(program, upstream, [*reading(read_record), DONE], RECORDS - 2)
    assert b"item_reference" in upstream.requests[1].raw


@offline
async def test_pi_with_threads(upstream, tmp_path):
    pi = TunedPi(tmp_path, upstream.url)
    pi.configure(upstream.url, "anthropic-messages")
    # pi sets this itself where its base URL is Anthropic's.
    pi.tune(id="claude-sonnet-4-5", contextWindow=200_000, compat={"supportsMessageThreads": True})
    steps = [*reading(lambda number: pi.shell(f"cat {number}.txt")), DONE]
    await costs_less(pi, upstream, steps, RECORDS - 2)
    assert upstream.requests[1].body["thread"]["type"] == "continue"


@offline
async def test_langgraphs_structured_answer_sees_every_record(upstream, tmp_path):
    program = Program(tmp_path, upstream.url, "langgraph_answer.py")
    steps = [*reading(read_record), "That was all.", json.dumps({"verdict": DONE})]
    await costs_less(program, upstream, steps, RECORDS - 2)
    last = upstream.requests[-1]
    assert not last.tools
    assert all(file_text(number, RECORD_CHARACTERS) in last.text for number in range(RECORDS))


@offline
async def test_smolagents_code_agent(upstream, tmp_path):
    program = Program(tmp_path, upstream.url, "smolagents_code.py")
    lines = [f"print(read_record({number}))" for number in range(RECORDS)]
    lines.append(f"final_answer({DONE!r})")
    await costs_less(program, upstream, [f"Thought: Next.\n<code>\n{n}\n</code>" for n in lines])


@offline
async def test_pi_does_not_compact_at_a_small_window(upstream, tmp_path):
    pi = TunedPi(tmp_path, upstream.url)
    pi.tune(id=MODEL, contextWindow=SMALL_WINDOW, maxTokens=4000)
    upstream.window = SMALL_WINDOW
    upstream.lists_window = True
    upstream.script = lambda request: answer_role(request) if request.tools else "A summary."
    reads = reading(lambda number: pi.shell(f"seq -f 'record {number}, line %g' 300"))
    steps = [*reads[:20], DONE]
    compactions = []
    for launcher in ((), (FOLDLINE, "run", "--")):
        await finish(pi, upstream, steps, *launcher)
        compactions.append(sum(map(pi.is_compaction, upstream.requests)))
    print(f"Compactions, direct and proxied: {compactions}")
    assert compactions[0] >= 5
    assert compactions[1] == 0

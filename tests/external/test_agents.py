"""Real agents, headless, through `foldline run` to the strict mock. `.ci/agents` installs them."""

import json
import re
import shlex
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import pairwise
from statistics import median

import pytest

from foldline.proxy.http.routes import WIRES
from tests.external.offline import offline
from tests.external.real_agents import WINDOW, Claude, Codex, GeminiCli, OpenCode, Pi
from tests.support.dialect import event
from tests.support.script import Answer, Call, Raw, bill

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

STEPS = 64
BURIED = "line 150 of part 3 in the listing"
ALSO_BURIED = "line 220 of part 7 in the listing"  # which no search for the first brings up
TITLE = "Reading the listing"
SUMMARY = "The listing has been read part by part, and all that is left is to report back on it."


class Model:
    """Plays the queue for the agent itself, and keeps its other requests apart."""

    def __init__(self, kind, upstream, folder, summary=SUMMARY):
        self.agent, self.upstream = kind(folder, upstream.url), upstream
        self.own, self.children, self.titles, self.compactions = [], [], [], []
        self.approvals = []
        self._summary = summary
        upstream.window, upstream.script = WINDOW, self._answer
        upstream.rules.deepseek, upstream.rules.chatgpt = kind in (OpenCode, Pi), kind is Codex

    def _answer(self, request):
        if request.role:
            return None
        if self.agent.is_title(request):
            self.titles.append(request)
            return TITLE
        if "stuck in an unproductive loop" in request.system:  # Gemini CLI
            verdict = {"unproductive_state_analysis": "No.", "unproductive_state_confidence": 0}
            return json.dumps(verdict)
        if self.agent.is_compaction(request):
            self.compactions.append(request)
            sealed = request.history[-1].get("type") == "compaction_trigger"
            return sealed_summary() if sealed else f"<summary>\n{self._summary}\n</summary>"
        if request.headers.get("x-openai-subagent") == "guardian":
            self.approvals.append(request)
            return json.dumps({"outcome": "allow"})
        if self.agent.is_child(request):
            self.children.append(request)
            done = any("child-42" in result for result in request.results)
            return "The child has finished." if done else self.says("echo child-$((6 * 7))")
        self.own.append(request)
        return None

    def says(self, command, **more):
        return Answer("Next.", [self.agent.shell(command)], f"I should run {command}.", **more)

    def reads(self, parts):
        return [self.says(f'seq -f "line %g of part {n} in the listing" 300') for n in parts]

    async def finishes(self, prompt, *options, **how):
        """Play the queue and a last reply. Returns foldline's closing line."""
        self.upstream.queue(Answer("All done.", reasoning="That was the last of it."))
        code, out, err = await self.agent.run(prompt, *options, **how)
        assert not self.upstream.violations
        assert (code, len(self.upstream.steps)) == (0, 0), out[-1000:] + err[-1000:]
        assert "All done." in out
        self.said = err
        assert "fault" not in err
        return re.findall(r"^foldline: (.*)", err, re.MULTILINE)[-1]

    async def sessions(self):
        code, out, err = await self.agent.foldline("status", "--json")
        assert code == 0, err
        return json.loads(out)["sessions"]


def by_name(kind):
    return kind.__name__


def sealed_summary():
    """What OpenAI's own compaction answers: one item that only it can read."""
    item = {"type": "compaction", "id": "cmp_1", "encrypted_content": SUMMARY}
    response = {"id": "resp_compact", "status": "completed", "output": [item]}
    events = [
        {"type": "response.created", "response": {"id": response["id"]}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]
    return Raw(b"".join(map(event, events)))


def search(request, line=BURIED):
    assert line not in request.text
    return Answer("", [Call("search_context", {"query": f'"{line}"'})], "I need that part again.")


def retrieve(request):
    ref = re.search(r"m\d{5}(\.\d+)?", request.results[0])[0]
    return Answer("", [Call("decompress", {"blockId": ref})], "There it is.")


@pytest.mark.parametrize("kind", [Claude, Codex, OpenCode, Pi], ids=by_name)
@offline
async def test_a_task_outgrows_the_window_and_the_agent_never_compacts(kind, upstream, tmp_path):
    model = Model(kind, upstream, tmp_path)
    agent, delegates = model.agent, kind in (Claude, Codex)
    upstream.queue(*model.reads(range(45)), search, retrieve, *model.reads(range(45, STEPS)))
    if delegates:
        upstream.queue(*(Answer("", [call], "A child can.") for call in agent.delegate("Look.")))
    line = await model.finishes("Read the listing.")

    own = model.own
    assert not model.compactions
    assert not upstream.rejections("overflow")
    assert sum(len(result) for request in own for result in request.results) / 4 > 1.5 * WINDOW
    assert "line 151 of part 3 in the listing" in own[47].results[0]
    rewrites = int(re.search(r"(\d+) rewrites. Saved", line)[1])
    assert rewrites >= 2
    missed = [now for then, now in pairwise(own) if now.cached < 0.95 * then.tokens]
    assert len(missed) <= rewrites + 1
    cached = sum(request.cached for request in own) / sum(request.tokens for request in own)
    print(f"{kind.__name__}: {cached:.0%} cached, {len(missed)} misses. {line}")
    assert len(model.titles) == (kind is OpenCode)

    if delegates:
        assert len(model.children) == 2
        assert "The child has finished." in own[-1].text
        last = own[-1]
        upstream.queue(partial(search, line=ALSO_BURIED), retrieve)
        resume = shlex.split(re.search("to resume: (.*)", model.said)[1])
        assert resume[:5] == ["foldline", "run", "--window", str(WINDOW), "--"]
        agent.resuming = resume[-2:]
        line = await model.finishes("Once more.", resume=True)
        assert own[-3].cached > 0
        assert own[-3].cached >= 0.95 * last.tokens or " 1 rewrite." in line
        assert ALSO_BURIED in own[-1].results[0]
        assert not model.compactions
    assert len(await model.sessions()) == 1 + delegates

    export = shlex.split(re.search("to leave for good: foldline (.*) >", model.said)[1])
    assert "Read the listing." in (await agent.foldline(*export)).out

    if delegates:
        replays = [replay["session"] for replay in (await agent.replay())["replays"]]
        assert max(session["turns"] for session in replays) > STEPS
        assert max(session["rewrites"] for session in replays) >= 2


@offline
async def test_claude_code_gets_a_file_back_after_it_was_rewritten_away(upstream, tmp_path):
    model = Model(Claude, upstream, tmp_path)
    path = model.agent.work / "notes.txt"
    path.write_text("".join(f"note {n} says to keep the door shut\n" for n in range(1500)))
    read = Answer("Reading.", [Call("Read", {"file_path": str(path)})], "The notes.")
    upstream.queue(read, *model.reads(range(25)), read)
    await model.finishes("Read the notes.", window=70_000)
    assert not model.compactions
    first, before, after = model.own[1], *model.own[-2:]
    assert "note 750 says" in first.text
    assert "note 750 says" not in before.text
    assert "note 750 says" in after.text


@pytest.mark.parametrize("kind", [Claude, Codex, OpenCode, Pi], ids=by_name)
@offline
async def test_the_agents_own_compaction_gets_its_summary(kind, upstream, tmp_path):
    model = Model(kind, upstream, tmp_path)
    full = model.says("echo full", usage=WINDOW - 2000)
    upstream.queue(*model.reads(range(30)), full, model.says("echo after"))
    await model.finishes("Read the listing.")
    assert model.compactions
    assert not upstream.rejections("overflow")
    assert SUMMARY.encode() in model.own[-1].raw

    if kind in (OpenCode, Pi):
        replayed = (await model.agent.replay())["totals"]
        assert (replayed["turns"], replayed["side_requests"]) == (len(model.own), 1)
        assert replayed["output_tokens"] >= sum(request.output for request in model.own)


@offline
async def test_codexs_reviewer_gets_its_request_unchanged(upstream, tmp_path):
    model = Model(Codex, upstream, tmp_path)
    model.agent.env["FOLDLINE_ENGINES"] = "digest,continuity"
    asks = {"sandbox_permissions": "require_escalated", "justification": "It is outside."}
    upstream.queue(Answer("Next.", [model.agent.shell("echo made-$((6 * 7))", **asks)]))
    await model.finishes("Make it.", "--approve-for-me")
    (approval,) = model.approvals
    assert "context_search" in model.own[0].tools
    assert "context_search" not in approval.tools
    assert "made-42" in model.own[-1].results[0]


@offline
async def test_claude_codes_safety_verdict_survives_a_hidden_round(upstream, tmp_path, monkeypatch):
    dialect, plain = upstream.dialects["messages"], upstream.dialects["messages"].stream

    def judged(request, whole):
        stream = plain(request, whole)
        verdict = {"type": "evaluated", "outcome": "not_flagged"}
        status = {"type": "available", "tool_uses": {c.id: verdict for c in request.answer.calls}}
        results = [
            {"type": asked["type"], "status": status} for asked in request.body["safeguards"]
        ]
        delta = {"stop_reason": whole["stop_reason"], "safeguard_results": results}
        stream.ending[0] = event({"type": "message_delta", "delta": delta, "usage": whole["usage"]})
        return stream

    monkeypatch.setattr(dialect, "stream", judged)
    model = Model(Claude, upstream, tmp_path)
    model.agent.env["FOLDLINE_ENGINES"] = "acp"
    upstream.queue(search, model.says("mkdir ../outside && echo made-$((6 * 7))"))
    await model.finishes("Make it.", "--permission-mode", "auto")
    assert "made-42" in model.own[-1].results[0]


@offline
async def test_claude_code_keeps_its_window_and_its_deferred_tools(upstream, tmp_path):
    model = Model(Claude, upstream, tmp_path)
    model.agent.env["FOLDLINE_ENGINES"] = "acp"
    del model.agent.env["CLAUDE_CODE_AUTO_COMPACT_WINDOW"]
    upstream.queue(Answer("Next.", [Call("ToolSearch", {"query": "select:NotebookEdit"})]))
    _, out, _ = await model.agent.run("Hello.", "--output-format", "json")
    assert [used["contextWindow"] for used in json.loads(out)["modelUsage"].values()] == [10**6]
    assert "NotebookEdit" not in model.own[0].tools
    assert "NotebookEdit" in model.own[1].tools


@pytest.mark.parametrize("kind", [Claude, Codex, OpenCode, Pi], ids=by_name)
@offline
async def test_a_running_foldline_is_reused_and_parses_only_what_is_new(
    kind, upstream, start_proxy, tmp_path, monkeypatch
):
    proxy = await start_proxy(upstream=upstream.url, window=40_000)
    model = Model(kind, upstream, tmp_path)
    model.agent.configure(proxy.url)
    if kind is OpenCode:
        model.agent.env["OPENCODE_PURE"] = "1"
    parsed = Counter()

    def counted(describe, raw):
        parsed[len(model.own)] += b"in the listing" in raw
        return describe(raw)

    for wire in WIRES.values():
        monkeypatch.setattr(wire, "describe", partial(counted, wire.describe))
    upstream.queue(*model.reads(range(16)))
    assert f"at {proxy.url}" in await model.finishes("Read it.")
    assert proxy.server.health.totals.rewrites
    assert 1 <= median(parsed.values()) <= max(parsed.values()) <= 4
    (session,) = (await proxy.get("/status"))["sessions"]
    assert bool(session["name"]) == (kind is not Pi)


@pytest.mark.parametrize("kind", ["openai-responses", "anthropic-messages", "google-generative-ai"])
@offline
async def test_pi_is_redirected_on_its_other_protocols(kind, upstream, tmp_path):
    model = Model(Pi, upstream, tmp_path)
    model.agent.configure(upstream.url, kind)
    upstream.queue(*model.reads(range(2)))
    assert (await model.finishes("Read it.")).startswith("3 requests")


@offline
async def test_codex_resumes_the_same_sessions_with_and_without_foldline(upstream, tmp_path):
    model = Model(Codex, upstream, tmp_path)
    agent, config = model.agent, model.agent.home / ".codex/config.toml"
    provider = f'model_providers.mine = {{name = "Mine", base_url = "{upstream.url}/v1"}}'
    config.write_text(f'{config.read_text()}\nmodel_provider = "mine"\n{provider}')
    await agent.execute(*agent.command("First, direct.", (), False))
    line = await model.finishes("Second, proxied.", "-s", "read-only", resume=True)
    await agent.execute(*agent.command("Third, direct.", (), True))
    assert line.startswith("1 request")
    assert re.search("First, direct.*Second, proxied.*Third", model.own[-1].text, re.DOTALL)


@pytest.mark.parametrize(
    "kind",
    [{"account_routing_override": "us"}, {"workspace_backend_origin": "https://localhost:{port}"}],
    ids=["override", "origin"],
)
@offline
async def test_a_workspace_with_data_residency_is_refused(kind, upstream, tmp_path):
    agent = Codex(tmp_path, upstream.url)
    agent.configure(upstream.url, **kind)
    code, _, err = await agent.run("Hello.")
    assert (code, upstream.requests) == (2, [])
    assert "has data residency" in err


@offline
async def test_gemini_cli_passes_rewrites_and_costs_less_than_direct(upstream, tmp_path):
    model = Model(GeminiCli, upstream, tmp_path)
    agent = model.agent
    upstream.window = 1_000_000
    upstream.rules.least_cached = 4096
    # Its check for loops sends recent turns alone, in a valid order only if they have no text.
    reads = [replace(answer, text="") for answer in model.reads(range(46))]
    upstream.queue(*reads[:45], search, retrieve, reads[45])
    line = await model.finishes("Read the listing.")
    assert json.loads((agent.home / ".gemini/settings.json").read_text()) == agent.settings
    proxied = bill(upstream.received)
    assert int(re.search(r"(\d+) rewrites?. Saved", line)[1]) >= 1
    assert "line 151 of part 3 in the listing" in model.own[47].results[0]
    assert "search_context" in model.own[-1].text  # the hidden rounds are put back
    [session] = await model.sessions()
    agent.resuming = ["--resume", session["name"]]
    await model.finishes("Once more.", resume=True)
    assert "All done." in model.own[-1].text
    assert len(await model.sessions()) == 1

    upstream.received.clear()
    upstream.expire_cache()
    upstream.queue(*reads, "All done.")
    agent.sign_in()
    direct = await agent.execute(*agent.command("Read the listing.", (), False))
    assert "All done." in direct.out
    print(f"Gemini CLI: {proxied / bill(upstream.received):.2f} of the direct bill. {line}")
    assert proxied < bill(upstream.received)

    logged = [request for request in upstream.received if any(request is o for o in model.own)]
    baselines = [replay["session"]["baseline"] for replay in (await agent.replay())["replays"]]
    assert pytest.approx(bill(logged)) in baselines

"""Checkpoints, rollover, compaction and pressure through the real server."""

import re
import time

import pytest

from foldline.storage.store import StoreError
from tests.proxy.engines.test_recall import read_file, use
from tests.support.agent import ERRORS, STATUS_ERRORS
from tests.support.script import Answer, Call, HttpError, Raw, Rejected
from tests.support.upstream import EVENTS_TO_FIRST_CONTENT

HANDOFF = "The survey is finished. Next: write the report."
DAY = 86_400


@pytest.fixture
async def proxy(start_proxy):
    proxy = await start_proxy(engines=["continuity"], window=40_000, limits={"retry_seconds": 0})
    yield proxy
    assert not (await proxy.get("/status"))["faults"]


def wait(proxy, seconds):
    earlier = proxy.server.clock
    proxy.server.clock = lambda: earlier() + seconds


async def mark(agent, upstream, name="here"):
    return (await use(agent, upstream, "context_checkpoint", name=name)).split()[-1]


def roll(**more):
    return Answer(calls=[Call("context_rollover", {"handoff": HANDOFF, **more})])


@pytest.mark.parametrize(
    ("engines", "tools"),
    [
        ("continuity", "checkpoint rollover compact status read search"),
        ("continuity,acp", "checkpoint rollover compress acp_status decompress search_context"),
    ],
)
async def test_each_job_has_one_tool_from_the_first_request(proxy, upstream, engines, tools):
    await proxy.agent(headers={"X-Foldline-Engines": engines}).say("Hello.")
    offered = [name.removeprefix("context_") for name in upstream.requests[0].tools[2:]]
    assert offered == tools.split()


async def test_a_fresh_rollover_leaves_the_handoff_and_the_request(
    proxy, upstream, protocol, stream
):
    agent = proxy.agent(protocol, stream=stream)
    await agent.work(4)
    upstream.queue(roll(relatedFiles=[{"path": "plan.md", "reason": "the outline"}]), "Started.")
    assert (await agent.say("Write the report.")).text == "Started."
    text = upstream.requests[-1].text
    assert re.fullmatch(r"<handoff>.*</handoff>\s*Write the report\.", text, re.DOTALL)
    for words in (HANDOFF, "generation 2", "Trigger: model", "plan.md (the outline)", "was undone"):
        assert words in text
    await proxy.restart()
    await agent.say("Go on.")
    assert upstream.requests[-1].text == f"{text}\nStarted.\nGo on."
    assert upstream.requests[-1].system == upstream.requests[0].system


async def test_a_return_restores_the_view_as_it_was_marked(proxy, upstream, protocol):
    agent = proxy.agent(protocol)
    await agent.work(10)
    await use(agent, upstream, "context_compact", summary="Files one to three were read.")
    ref = await mark(agent, upstream)
    marked = upstream.requests[-1].text
    await agent.work(10, task="Dig deeper.")
    await use(agent, upstream, "context_compact", summary="A second summary.")
    await agent.work(8, task="Deeper still.")
    upstream.queue(roll(checkpointRef=ref))
    await agent.say("Back to the plan.")
    text = upstream.requests[-1].text
    assert text.startswith(marked) and "Files one to three" in marked
    assert re.fullmatch(r"\s*<handoff>.*</handoff>\s*Back to the plan\.", text[len(marked) :], re.S)


async def test_client_calls_in_the_same_round_follow_the_handoff(proxy, upstream, protocol):
    agent = proxy.agent(protocol)
    await agent.work(4)
    upstream.queue(Answer(calls=[*roll().calls, Call("read", {"path": "z.py"})]))
    assert [call.name for call in (await agent.say("Next.")).calls] == ["read"]
    await agent.answer("text of z")
    request = upstream.requests[-1]
    assert request.text.startswith("<handoff>") and "secret_" not in request.text
    assert request.results[1] == "text of z"


async def test_a_checkpoint_beside_client_calls_includes_their_results(proxy, upstream, protocol):
    agent = proxy.agent(protocol)
    upstream.queue(Answer(calls=[Call("context_checkpoint", {"name": "a"}), Call("read")]))
    await agent.say("Start.")
    await agent.answer("text of z")
    marked = upstream.requests[-1]
    await agent.work(4)
    upstream.queue(roll(checkpointRef=marked.results[0].split()[-1]))
    await agent.say("Back.")
    assert upstream.requests[-1].text.startswith(marked.text)
    assert "secret_" not in upstream.requests[-1].text


async def test_a_retry_after_a_failure_and_a_restart_makes_one_successor(proxy, upstream, protocol):
    agent = proxy.agent(protocol, stream=False)
    await agent.work(4)
    upstream.queue(roll(), HttpError(401))
    with pytest.raises(STATUS_ERRORS):
        await agent.say("Next.")
    failed = upstream.requests[-1]
    await proxy.restart()
    upstream.queue(roll())
    await agent.send()
    assert upstream.requests[-2].history == failed.history
    assert "already happened" in upstream.requests[-1].results[0]
    assert "Generation 2." in await use(agent, upstream, "context_status")


async def test_a_fork_before_the_rollover_keeps_the_old_generation(proxy, upstream):
    agent = proxy.agent()
    await agent.work(4)
    twin = agent.fork()
    ref = await mark(agent, upstream)
    upstream.queue(roll())
    await agent.say("Next.")
    result = await use(twin.fork(1), upstream, "context_rollover", handoff="x", checkpointRef=ref)
    assert "is no checkpoint of this history" in result
    assert "<handoff>" not in upstream.requests[-1].text
    await twin.say("Another way.")
    assert "secret_1" in upstream.requests[-1].text


async def test_a_handoff_that_would_fill_the_window_is_refused(proxy, upstream):
    agent = proxy.agent(headers={"X-Foldline-Window": "16000"})
    await agent.work(2)
    result = await use(agent, upstream, "context_rollover", handoff="Notes. " * 4000)
    assert result.startswith("Refused: the handoff takes") and "Shorten it" in result
    assert "secret_1\n" in upstream.requests[-1].text


async def test_a_rollover_in_mid_task_says_that_the_request_is_under_way(proxy, upstream):
    upstream.script = lambda request: roll() if "secret_3" in request.last.everything else None
    agent = proxy.agent()
    await agent.work(3, task="Pay the invoices.")
    text = upstream.requests[-1].text
    assert "already under way" in text and text.endswith("Pay the invoices.")
    upstream.queue(roll())
    await agent.say("Something new.")
    assert "generation 3" in upstream.requests[-1].text
    assert "already under way" not in upstream.requests[-1].text


async def test_an_earlier_handoff_can_be_read_once_it_has_left_the_view(proxy, upstream):
    agent = proxy.agent()
    for handoff in ("The pin is 9981.", HANDOFF):
        await agent.work(2)
        upstream.queue(roll(handoff=handoff))
        await agent.say("Next.")
    assert "9981" not in upstream.requests[-1].text
    page = await use(agent, upstream, "context_read", contextRef="b1")
    assert page.index("The pin is 9981.") < page.index("secret_1")
    assert HANDOFF not in await use(agent, upstream, "context_read", contextRef="b2")


FILE = {"path": "a", "reason": "b"}
REFUSALS = [
    ("checkpoint", {"name": " "}, "name: String should have at least 1"),
    ("rollover", {"handoff": "\n"}, "handoff: String should have at least 1"),
    ("rollover", {"handoff": "x" * 32_769}, "at most 32768 characters"),
    ("rollover", {"handoff": "x", "relatedFiles": [FILE] * 33}, "at most 32 items"),
    ("rollover", {"handoff": "x", "relatedFiles": [FILE | {"path": ""}]}, "relatedFiles.0.path"),
    ("rollover", {"handoff": "x", "relatedFiles": [FILE | {"reason": ""}]}, "0.reason"),
    ("rollover", {"handoff": "x", "checkpointRef": " "}, "checkpointRef: String should have"),
    ("rollover", {"handoff": "x", "checkpointRef": "cp-1234"}, "is no checkpoint"),
    ("rollover", {"handoff": "x", "checkpoint": "cp-1234"}, "checkpoint: Extra inputs"),
    ("compact", {"summary": "x" * 32_769}, "at most 32768 characters"),
    ("compact", {"summary": "x" * 32_000}, "is not smaller than"),
    ("compact", {"summary": " "}, "no usable summary could be written, and the context is unch"),
    ("search", {"query": " "}, "query: String should have"),
    ("search", {"query": "a", "after": "yesterday"}, "give an ISO 8601 time"),
    ("search", {"query": "a", "before": "2027-01-01T00:00"}, "needs a time zone"),
    ("search", {"query": "a", "after": "2028-01-01T00Z", "before": "2027-01-01T00Z"}, "is later"),
    ("search", {"query": "a", "within": "that one"}, "is not a ref"),
    ("search", {"query": "a", "within": "other/m1"}, "not one that you may read"),
    ("search", {"query": "a", "scope": "sessions"}, 'no scope "sessions" is offered'),
    ("read", {"contextRef": "hit-7"}, "is not a ref"),
    ("read", {"contextRef": "other/m1"}, "not one that you may read"),
    ("read", {"contextRef": "m99999"}, "there is no m99999"),
]


async def test_each_refusal_is_specific_and_changes_nothing(proxy, upstream):
    upstream.script = lambda request: Answer("cut", truncated=True) if request.role else None
    agent = proxy.agent()
    await agent.work(10)
    for name, arguments, says in REFUSALS:
        result = await use(agent.fork(), upstream, f"context_{name}", **arguments)
        assert result.startswith("Refused: ") and says in result, name
        assert "secret_1\n" in upstream.requests[-1].text
    assert not (await proxy.get("/status"))["sessions"][0]["rewrites"]


async def test_a_closed_index_is_a_refusal_and_not_an_empty_answer(
    start_proxy, upstream, monkeypatch
):
    async def closed(*_, **__):
        raise StoreError("closed")

    proxy = await start_proxy(engines=["continuity"])
    monkeypatch.setattr(proxy.server.store, "search", closed)
    result = await use(proxy.agent(), upstream, "context_search", query="port")
    assert result.startswith("Refused: the search index is unavailable")


async def test_compaction_without_a_summary_reads_the_cached_prefix(proxy, upstream, protocol):
    agent = proxy.agent(protocol)
    assert "status: nothing" in await use(agent, upstream, "context_compact")
    upstream.script = lambda request: (
        "## Next Step\n- Read on." if request.role
        else Answer(calls=[Call("context_compact")]) if "secret_14" in request.last.everything
        else None
    )  # fmt: skip
    await agent.work(14, task="One long task.")
    (asked,), request = upstream.role_calls, upstream.requests[-1]
    assert "## Open Loops and Obligations" in asked.last.text
    assert (asked.system, asked.tools) == (request.system, request.tools)
    assert asked.cached > asked.tokens * 0.7
    assert re.match(r"status: compacted into b1; replaced \d+ messages", request.results[0])
    assert re.match(r"<compacted-summary>.*Read on.*>\s*One long task\.", request.text, re.DOTALL)
    assert "secret_14" in request.text and "secret_1\n" not in request.text


async def test_status_gives_budgets_and_anchors_and_no_transcript(proxy, upstream):
    agent = proxy.agent()
    ref = await mark(agent, upstream, "before the dig")
    await agent.work(10)
    status = await use(agent, upstream, "context_status")
    assert "handoffAt 32,813; hardLimit 35,000" in status and "secret" not in status
    assert re.search(r"compactibleTokens [1-9],\d+; retainedTailTokens [67],\d+", status)
    assert f'{ref} "before the dig" (generation 1): restorable; retains' in status


async def test_the_notice_comes_once_per_context_and_the_limit_is_enforced(
    proxy, upstream, protocol
):
    upstream.window = 40_000
    agent = proxy.agent(protocol)
    for _ in range(2):
        await agent.work(3, size=38_000)
        while "[Context notice" not in upstream.requests[-1].text:
            await agent.work(1, size=2000)
        notice = upstream.requests[-1].text.partition("[Context notice")[2].partition("changed.")[0]
        assert len(notice) < 1200 and "call context_compact" in notice
        await proxy.restart()
        await agent.say("Go on.")
        assert upstream.requests[-1].text.count("[Context notice") == 1
        await agent.say("word " * 2000)
    assert len(upstream.role_calls) == 2
    assert max(request.tokens for request in upstream.requests) < 35_500


async def test_with_acp_on_pressure_is_announced_only_by_its_nudge(proxy, upstream):
    await proxy.agent(headers={"X-Foldline-Engines": "acp,continuity"}).work(18, size=8000)
    texts = "".join(request.last.text for request in upstream.requests)
    assert "Before anything else, call compress" in texts and "context_compact" not in texts


async def test_a_client_without_tools_gets_no_notice_but_is_reduced(proxy, upstream):
    agent = proxy.agent(tools=())
    for number in range(20):
        await agent.say(f"Part {number}: " + "word " * 1600)
    assert not any(r.tools or "Context notice" in r.text for r in upstream.requests)
    assert upstream.requests[-1].text.startswith("<compacted-summary>")


async def test_an_unknown_window_is_learned_from_an_overflow(start_proxy, upstream):
    upstream.window = 30_000
    await (await start_proxy(engines=["continuity"])).agent().work(25, size=8000)
    (overflow,) = upstream.rejections("overflow")
    assert "Context notice" not in overflow.text and "secret_1\n" in overflow.text


@pytest.mark.parametrize("begun", [False, True], ids=["before any byte", "in mid-reply"])
async def test_an_overflow_is_retried_only_before_the_client_has_heard_anything(
    proxy, upstream, protocol, begun
):
    def overflow(request):
        dialect = upstream.dialects[protocol]
        with pytest.raises(Rejected) as rejected:
            dialect.overflow(request, request.tokens - 2000)
        if not begun:
            return rejected.value.error
        whole = upstream.whole(request, dialect, Answer("Half of an answer"))
        events = dialect.stream(request, whole)
        sent = events.opening + events.content[: EVENTS_TO_FIRST_CONTENT[protocol]]
        return Raw(b"".join([*sent, dialect.stream_error(rejected.value.error, whole, len(sent))]))

    agent = proxy.agent(protocol)
    await agent.work(10, size=8000)
    earlier = len(upstream.requests)
    upstream.queue(overflow, "It fits now.")
    if begun:
        with pytest.raises(ERRORS, match=r"context|too long|token count"):
            await agent.say("Go on.")
        assert len(upstream.requests) == earlier + 1
        assert not (await proxy.get("/status"))["sessions"][0]["rewrites"]
    else:
        assert (await agent.say("Go on.")).text == "It fits now."
        refused, retried = upstream.requests[earlier:]
        assert retried.tokens < refused.tokens - 2000 and retried.text.count("Go on.") == 1


async def test_an_overflow_that_nothing_reduces_is_returned_after_one_plain_try(proxy, upstream):
    upstream.window = 3000
    with pytest.raises(STATUS_ERRORS, match="maximum context length is 3000"):
        await proxy.agent(system="Follow the rules. " * 1000).say("Hello.")
    with_our_tools, as_it_came = upstream.requests
    assert as_it_came.tokens < with_our_tools.tokens


async def test_other_sessions_need_the_operators_scope_and_the_same_credential(proxy, upstream):
    await proxy.restart(continuity={"search_sessions": True})
    earlier = proxy.agent(headers={"X-Session-Id": "earlier"})
    await read_file(earlier, upstream, "port.txt", "The staging port is 58231.")
    await proxy.flush()
    agent = proxy.agent(headers={"X-Session-Id": "mine"})
    stranger = proxy.agent(headers={"X-Session-Id": "theirs"}, key="sk-someone-else")
    asked = {"query": "staging", "scope": "sessions"}
    assert "no scope" in await use(proxy.agent(), upstream, "context_search", **asked)
    assert "58231" not in await use(agent, upstream, "context_search", query="staging")
    ref = re.match(r"- (\S+/m\d+) ", await use(agent, upstream, "context_search", **asked))[1]
    assert "58231" in await use(agent, upstream, "context_read", contextRef=ref)
    assert "58231" in await use(agent, upstream, "context_search", query="staging", within=ref)
    assert "58231" not in await use(stranger, upstream, "context_search", **asked)
    assert "not one that you may" in await use(stranger, upstream, "context_read", contextRef=ref)


async def test_no_other_session_reaches_an_unnamed_one(proxy, upstream):
    await proxy.restart(continuity={"search_sessions": True})
    unnamed = proxy.agent()
    await read_file(unnamed, upstream, "port.txt", "The staging port is 58231.")
    await proxy.flush()
    agent = proxy.agent(headers={"X-Session-Id": "mine"})
    found = await use(agent, upstream, "context_search", query="staging", scope="sessions")
    assert "No match" in found and "incomplete" not in found
    ref = f"{unnamed.heard.headers['X-Foldline-Session']}/m00003"
    assert "not one that you may" in await use(agent, upstream, "context_read", contextRef=ref)


async def gated(proxy, upstream, verdict, protocol="chat", gap=3600, handoff=HANDOFF, seconds=30):
    await proxy.restart(continuity={"gate": True, "gate_tokens": 3000, "judge_seconds": seconds})
    upstream.script = lambda request: {"judge": verdict, "summary": handoff}.get(request.role)
    agent = proxy.agent(protocol)
    await agent.work(4, task="Survey the code.")
    wait(proxy, gap)
    await agent.say("Plan my holiday.")
    return agent


@pytest.mark.parametrize("handoff", [HANDOFF, roll()], ids=["prose", "call"])
async def test_an_unrelated_request_after_a_gap_follows_a_handoff(
    proxy, upstream, protocol, handoff
):
    agent = await gated(proxy, upstream, "0.1", protocol, handoff=handoff)
    judge, writer = upstream.role_calls
    assert "Survey the code." in judge.text and "secret_1" not in judge.text
    assert "secret_1" in writer.text and '"Plan my holiday."' in writer.last.text
    text = upstream.requests[-1].text
    assert re.fullmatch(r"<handoff>.*Trigger: pressure.*>\s*Plan my holiday\.", text, re.DOTALL)
    await agent.fork(-1).send()
    assert upstream.requests[-1].text == text and len(upstream.role_calls) == 2


async def test_reasoning_left_in_the_text_reaches_neither_verdict_nor_handoff(proxy, upstream):
    thought = "<think>There is 1 message, on 2 subjects.</think>\n"
    await gated(proxy, upstream, thought + "0.1", handoff=thought + HANDOFF)
    assert HANDOFF in upstream.requests[-1].text and "2 subjects" not in upstream.requests[-1].text


@pytest.mark.parametrize(
    ("verdict", "more", "roles"),
    [
        ("0.9", {}, 1),
        ("0.5", {}, 1),
        ("1 in 10", {}, 1),
        (HttpError(400), {}, 1),
        (Answer("0.1", wait=20), {"seconds": 2}, 1),
        ("0.1", {"handoff": HttpError(400)}, 2),
        ("0.1", {"gap": 1700}, 0),
    ],
    ids=["related", "undecided", "malformed", "failed", "slow", "no handoff", "short gap"],
)
async def test_otherwise_the_request_goes_on_once(start_proxy, upstream, verdict, more, roles):
    await gated(await start_proxy(engines=["continuity"], window=40_000), upstream, verdict, **more)
    text = upstream.requests[-1].text
    assert "secret_1" in text and text.count("Plan my holiday.") == 1
    assert len(upstream.role_calls) == roles


async def test_a_slow_tool_is_no_gap(proxy, upstream):
    agent = await gated(proxy, upstream, "0.1", gap=0)
    upstream.queue(Answer(calls=[Call("read")]))
    await agent.say("Run the long job.")
    wait(proxy, DAY)
    await agent.answer("finished")
    assert not upstream.role_calls


@pytest.mark.parametrize("engines", ["continuity", "continuity,acp,digest,fold"])
async def test_an_agent_lives_for_days_and_recovers_a_value(proxy, upstream, protocol, engines):
    search, read, name = ("context_search", "context_read", "contextRef")
    if "acp" in engines:
        search, read, name = ("search_context", "decompress", "blockId")
    agent = proxy.agent(protocol, headers={"X-Foldline-Engines": engines})
    await read_file(agent, upstream, "ledger.csv", "x,y\n" * 900 + "invoice total,48151.62342\n")
    await agent.work(5, task="Monday: reconcile the invoices.")

    wait(proxy, DAY)
    upstream.queue(roll())
    await agent.work(3, task="Tuesday: fix the login page.")
    ref = await mark(agent, upstream, "login understood")
    await agent.work(6, task="Try the cookie theory.")
    upstream.queue(roll(checkpointRef=ref))
    await agent.say("That was a dead end.")
    text = upstream.requests[-1].text
    assert "secret_8" in text and "secret_9" not in text and "Monday" not in text

    await proxy.restart()
    wait(proxy, 3 * DAY)
    upstream.queue(roll())
    await agent.work(3, task="Thursday: write the release notes.")
    assert not re.search("48151|Tuesday", upstream.requests[-1].text)
    tuesday = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + DAY / 2))
    later = await use(agent, upstream, search, query="invoice total", after=tuesday)
    assert "48151" not in later and "outOfScope" in later
    found = await use(agent, upstream, search, query="invoice total", before=tuesday, within="m1")
    hit = re.match(r"- (m\d+) tool read; .*generation 1 \(prior\)", found)[1]
    near = await use(agent, upstream, read, **{name: hit}, around=True)
    assert "target, truncated at offset 1200" in near and "Read ledger.csv." in near
    assert "invoice total,48151.62342" in await use(agent, upstream, read, **{name: hit}, offset=0)

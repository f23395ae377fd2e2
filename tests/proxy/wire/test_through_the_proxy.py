"""The official SDKs, a running proxy and the strict mock upstream."""

import asyncio
import json
import re
from itertools import pairwise

import aiohttp
import anthropic
import openai
import pytest

from foldline.proxy.wire.messages.wire import BINDING_BETA
from tests.support.agent import ERRORS, MARK, Agent, file_text
from tests.support.agent_gemini import Refused
from tests.support.rounds import spoken
from tests.support.script import Answer, Call, HttpError, Raw

WINDOW = 20_000
FETCH = Call("decompress", {"blockId": "m00001"})
READ = Call("read", {"path": "src/文件.py"})
TASK = "Read the next files."


@pytest.fixture
async def proxy(start_proxy, upstream):
    upstream.thinks, upstream.window = True, WINDOW
    limits = {"keep_alive_seconds": 0.05, "retry_seconds": 0}
    return await start_proxy(window=WINDOW, engines=["digest"], limits=limits)


async def rewritten(proxy, upstream, protocol, **options):
    """An agent whose history has outgrown the window, with room left in its view."""
    agent = proxy.agent(protocol, **options)
    await agent.work(5, size=16_000, task=TASK)
    while upstream.requests[-1].tokens > WINDOW * 0.6:
        await agent.work(1, size=16_000)
    assert "decompress" in upstream.requests[-1].tools
    return agent


def unmarked(value):
    """JSON as the cache sees it."""
    if isinstance(value, list):
        if len(value) == 1 and set(value[0]) - {"cache_control"} == {"type", "text"}:
            return value[0]["text"]
        return [unmarked(item) if isinstance(item, dict) else item for item in value]
    if isinstance(value, dict):
        return {name: unmarked(item) for name, item in value.items() if name != "cache_control"}
    return value


def extends(later, earlier):
    before = unmarked(earlier.history)
    return unmarked(later.history)[: len(before)] == before and later.cached >= earlier.tokens


async def test_a_short_conversation_is_forwarded_as_it_was_sent(proxy, upstream, protocol, stream):
    agent = proxy.agent(protocol, stream=stream)
    await agent.work(2, size=100)
    sent = agent.fork(len(agent.history) - len(agent.heard.messages)).body()
    assert {name: upstream.requests[-1].body[name] for name in sent} == sent


async def test_between_rewrites_every_request_is_read_from_cache(proxy, upstream, protocol, stream):
    await proxy.agent(protocol, stream=stream).work(30, size=6000)
    served = [request for request in upstream.requests if not request.rejected]
    rewrites = [after for before, after in pairwise(served) if not extends(after, before)]
    assert 2 <= len(rewrites) <= 6
    assert len(served) == 31 and not upstream.rejections("overflow")
    assert all(request.cached for request in rewrites[1:]), "the head stays cached"


async def test_hidden_rounds_are_restored_exactly(proxy, upstream, protocol, stream):
    agent = await rewritten(proxy, upstream, protocol, stream=stream)
    upstream.queue(
        Answer("Looking. ", [FETCH], "First. "),
        Answer(calls=[FETCH, FETCH], chunk=5),
        Answer("Found it.", reasoning="Second."),
    )
    heard = await agent.say("What was the task?")
    assert (heard.text, heard.reasoning, heard.calls) == (
        "Looking. Found it.",
        "First. Second.",
        [],
    )
    final = upstream.requests[-1]
    assert TASK in final.results[0]
    assert (heard.prompt_tokens, heard.cached_tokens) == (final.tokens, final.cached)
    assert heard.usage.items() >= (final.reply.get("usage") or final.reply["usageMetadata"]).items()
    await proxy.restart()
    await agent.say("Thanks.")
    served = [request for request in upstream.requests if not request.rejected]
    assert all(extends(after, before) for before, after in pairwise(served[-4:]))
    assert "Second." in [said.reasoning for said in upstream.requests[-1].messages[-3:]]


@pytest.mark.parametrize("calls", [[FETCH, READ], [READ, FETCH, READ]], ids=["first", "between"])
async def test_a_mixed_round_gets_all_of_its_results(proxy, upstream, protocol, stream, calls):
    agent = await rewritten(proxy, upstream, protocol, stream=stream)
    upstream.queue(Answer("Both.", calls, "A thought."))
    heard = await agent.say("Go on.")
    assert [(c.name, c.arguments) for c in heard.calls] == [("read", READ.spelled)] * (
        len(calls) - 1
    )
    assert heard.finish in ("tool_calls", "tool_use", "completed", "STOP")
    await agent.answer(*["the file"] * len(heard.calls))
    theirs = upstream.requests[-1].results
    ours = theirs.pop(calls.index(FETCH) if protocol == "gemini" else 0)
    assert TASK in ours and theirs == ["the file"] * len(heard.calls)
    await agent.say("Thanks.")
    assert all(extends(after, before) for before, after in pairwise(upstream.requests[-3:]))


async def test_a_hidden_round_that_only_thinks_is_cued(proxy, upstream, protocol, stream):
    agent = await rewritten(proxy, upstream, protocol, stream=stream)
    upstream.queue(Answer(calls=[FETCH]), Answer(reasoning="Hmm."), "The answer.")
    assert (await agent.say("What was the task?")).text == "The answer."
    await agent.say("Thanks.")
    assert extends(upstream.requests[-1], upstream.requests[-2])


async def test_a_model_that_keeps_fetching_is_made_to_answer(proxy, upstream, protocol):
    agent = await rewritten(proxy, upstream, protocol)
    upstream.script = lambda request: Answer(calls=[FETCH]) if request.may_call else "At last."
    heard = await agent.say("What was the task?")
    assert heard.text == "At last."
    assert "decompress" not in json.dumps(heard.events)
    assert '"none"' not in json.dumps(heard.events)


@pytest.mark.parametrize("rule", ["deepseek", "gemini", "alternate"])
async def test_particular_chat_servers_accept_every_view(proxy, upstream, stream, rule):
    setattr(upstream.rules, rule, True)
    agent = await rewritten(proxy, upstream, "chat", stream=stream)
    upstream.queue(Answer("A. ", [FETCH], "One."), Answer("B.", [FETCH, READ], "Two."))
    await agent.say("Go on.")
    await agent.answer("the file")
    assert (await agent.work(6, size=16_000)).text
    assert not any(request.rejected for request in upstream.requests)


@pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])  # Gemini refuses them
async def test_unknown_fields_and_images_reach_the_upstream(proxy, upstream, protocol):
    agent = await rewritten(proxy, upstream, protocol, extra={"vendor": {"n": 2**70}}, marks=False)
    content = [{"type": "image", "source": {"data": "AAAA"}}, {"type": "novel", "x": [1.0]}]
    agent.history.append({"role": "user", "content": content, "vendor": "kept"})
    await agent.send()
    assert upstream.requests[-1].history[-1] == agent.history[-len(agent.heard.messages) - 1]
    assert upstream.requests[-1].body["vendor"] == {"n": 2**70}


async def test_a_rejected_signature_is_dropped_by_the_upstream_from_then_on(proxy, upstream):
    agent = proxy.agent("messages", headers={"anthropic-beta": "theirs"})
    await agent.work(30, size=6000)
    last = upstream.requests[-1]
    assert len(upstream.rejections("signature")) == 1
    assert re.split(", ?", last.headers["anthropic-beta"]) == ["theirs", BINDING_BETA]
    assert any(request.dropped for request in upstream.requests)


async def test_where_that_is_unknown_the_kept_thinking_is_stripped(proxy, upstream):
    upstream.rules.block_binding = False
    agent = proxy.agent("messages")
    await agent.work(30, size=6000)
    await proxy.restart()
    await agent.say("Thanks.")
    before, last = upstream.requests[-2:]
    assert extends(last, before)
    assert last.messages[-2].reasoning, "newer thinking is kept"
    assert 2 <= len(upstream.rejections("signature")) <= 6


async def test_foreign_ciphertext_is_stripped_with_the_ids_that_need_it(proxy, upstream):
    agent = await rewritten(proxy, upstream, "responses")
    agent.history[-2]["encrypted_content"] = "from another account"
    assert (await agent.say("Go on.")).text
    assert not any(said.reasoning for said in upstream.requests[-1].messages)


async def test_system_messages_in_the_history_stay_legal(start_proxy, upstream):
    upstream.thinks = True
    proxy = await start_proxy(window=WINDOW, engines=["digest", "acp", "continuity"])
    agent = proxy.agent("messages")
    agent.add_user("Read everything.")
    for number in range(30):
        agent.history.append({"role": "system", "content": f"Reminder {number}."})
        upstream.queue(Answer(calls=[Call("read", {"path": f"{number}.py"})], reasoning="Next."))
        await agent.send()
        agent.add_results(file_text(number, 6000))
        assert upstream.requests[-1].last.text == f"Reminder {number}."
    assert max(request.tokens for request in upstream.requests) < WINDOW


async def test_many_parallel_calls_do_not_outrun_the_cache(proxy, upstream):
    agent = await rewritten(proxy, upstream, "messages")
    upstream.queue(Answer(calls=[FETCH, *[READ] * 14]))
    await agent.say("Read them all.")
    await agent.answer(*["short"] * 14)
    assert extends(upstream.requests[-1], upstream.requests[-2])


async def test_automatic_caching_keeps_the_head_across_rewrites(proxy, upstream):
    system = "A long system prompt. " * 400
    agent = proxy.agent("messages", marks=False, system=system, extra={"cache_control": MARK})
    await agent.work(30, size=6000)
    offered = [r for r in upstream.requests if "decompress" in r.tools and not r.rejected]
    assert min(request.cached for request in offered[1:]) > len(system) // 4


async def test_count_tokens_counts_the_view(proxy, upstream):
    agent = await rewritten(proxy, upstream, "messages")
    agent.add_user("Next.")
    body = {name: value for name, value in agent.body().items() if name != "max_tokens"}
    counted = await agent.client.messages.count_tokens(**body)
    assert counted.input_tokens == (await agent.send()).prompt_tokens < WINDOW


def answering_roles(upstream):
    upstream.script = lambda request: "{}" if request.role else None


async def test_a_subscription_bearer_and_identity_are_kept_in_role_calls(start_proxy, upstream):
    upstream.rules.key, upstream.thinks = "sk-ant-oat01-test", True
    answering_roles(upstream)
    headers = {
        "Authorization": "Bearer sk-ant-oat01-test",
        "X-Api-Key": anthropic.omit,
        "anthropic-beta": "oauth-2025-04-20",
        "User-Agent": "claude-cli/2.1.358",
    }
    extra = {"metadata": {"user_id": "u"}, "thinking": {"type": "adaptive"}}
    proxy = await start_proxy(window=60_000, fold={"trigger_tokens": 20_000})
    agent = proxy.agent("messages", headers=headers, extra=extra, pause=proxy.settled)
    await agent.work(40, size=8000)
    assert upstream.role_calls
    for request in (*upstream.requests, *upstream.role_calls):
        assert request.body["system"][0]["text"] == "You are a coding agent."
        assert request.headers["anthropic-beta"].startswith("oauth-2025-04-20")
        assert request.headers["User-Agent"] == headers["User-Agent"]
        assert (request.body["metadata"], request.stream) == (extra["metadata"], True)
        assert "x-api-key" not in request.headers
    assert all(not r.rejected and r.cached > r.tokens / 2 for r in upstream.role_calls)


async def test_the_chatgpt_backend_accepts_views_rounds_and_role_calls(start_proxy, upstream):
    upstream.rules.chatgpt = upstream.thinks = True
    answering_roles(upstream)
    backend = f"{upstream.url}/backend-api/codex"
    proxy = await start_proxy(window=60_000, upstream=backend, fold={"trigger_tokens": 20_000})
    agent = proxy.agent("responses", system="", tools=(), headers={"chatgpt-account-id": "a"})
    agent.pause = proxy.settled
    members = [{"type": "function", "name": "read"}, {"type": "custom", "name": "exec"}]
    tools = [{"type": "namespace", "name": "functions", "tools": members}]
    agent.history.append({"type": "additional_tools", "role": "developer", "tools": tools})
    agent.history.append({"role": "developer", "content": "You are Codex."})
    await agent.work(40, size=8000)
    run = Call("exec", "ls -l", custom=True, namespace="functions")
    upstream.queue(Answer(calls=[FETCH], reasoning="One."), Answer("", [FETCH, run], "Two."))
    [call] = (await agent.say("What was the task?")).calls
    assert (call.name, call.arguments, call.namespace) == ("exec", "ls -l", "functions")
    await agent.answer("a.py")
    assert upstream.requests[-1].results[-1] == "a.py" and upstream.role_calls
    for request in (*upstream.requests, *upstream.role_calls):
        assert request.path == "/backend-api/codex/responses"
        assert request.system.startswith("You are Codex.")
        assert request.headers["chatgpt-account-id"] == "a"
        assert not {"tools", "instructions"} & set(request.body)


@pytest.mark.parametrize(
    ("status", "name"),
    [(400, "BadRequestError"), (401, "AuthenticationError"), (429, "RateLimitError")],
)
async def test_an_error_raises_the_sdks_own_exception(
    proxy, upstream, protocol, stream, status, name
):
    upstream.queue(HttpError(status, "Not today.", headers={"retry-after": "7"}))
    sdk = anthropic if protocol == "messages" else openai
    with pytest.raises(Refused if protocol == "gemini" else getattr(sdk, name)) as raised:
        await proxy.agent(protocol, stream=stream).say("Go.")
    assert "Not today." in raised.value.message
    assert raised.value.status_code == status
    assert raised.value.response.headers["retry-after"] == "7"


async def test_an_overload_before_any_content_stays_inside_its_stream(proxy, upstream, protocol):
    upstream.queue(HttpError(529, "Overloaded", in_stream=True))
    with pytest.raises(ERRORS, match="Overloaded") as raised:
        await proxy.agent(protocol).say("Go.")
    assert protocol == "gemini" or getattr(raised.value, "status_code", 200) == 200


@pytest.mark.parametrize("breaks", ["drop", "end", "error"])
async def test_half_an_answer_never_looks_complete(proxy, upstream, protocol, breaks):
    upstream.queue(Answer("An answer that will not be finished.", breaks=breaks, stall=0.01))
    agent = proxy.agent(protocol)
    with pytest.raises(ERRORS):
        await agent.say("Go.")
    assert (await agent.send()).text


async def test_a_rejected_hidden_round_is_an_error(proxy, upstream, protocol, stream):
    agent = await rewritten(proxy, upstream, protocol, stream=stream)
    upstream.window = 10 * WINDOW  # so that the client's own request is refused in the same words
    upstream.queue(Answer("Looking.", [FETCH]), *[HttpError(400, "Not today.")] * 8)
    with pytest.raises(ERRORS, match="Not today"):
        await agent.say("Go on.")


async def test_an_overloaded_hidden_round_is_retried_unseen(proxy, upstream, protocol):
    agent = await rewritten(proxy, upstream, protocol)
    upstream.queue(Answer("Looking. ", [FETCH]), HttpError(529, in_stream=True), "Found it.")
    assert (await agent.say("Go on.")).text == "Looking. Found it."


@pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])  # Gemini has no comments
async def test_text_streams_at_once_and_a_silent_round_carries_keep_alives(
    proxy, upstream, protocol
):
    agent, gate = await rewritten(proxy, upstream, protocol), asyncio.Event()
    upstream.queue(Answer("Looking.", [FETCH]), Answer("Found it.", wait=gate))
    agent.add_user("Go on.")
    path = {"chat": "chat/completions"}.get(protocol, protocol)
    headers = agent.client.auth_headers | {"anthropic-version": "2023-06-01"}
    body = agent.body() | {"stream": True}
    async with aiohttp.request("POST", f"{proxy.url}/v1/{path}", json=body, headers=headers) as got:
        await got.content.readuntil(b"Looking.")
        await got.content.readuntil(b": keep-alive")
        gate.set()
        rest = await got.content.read()
    assert b"Found it." in rest
    assert protocol != "chat" or b"usage" not in rest


def without_lines(*words):
    return lambda data: b"".join(
        one + b"\n\n" for one in data.split(b"\n\n")[:-1] if not any(word in one for word in words)
    )


DIALECTS = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "no-space": lambda data: data.replace(b"data: ", b"data:"),
    "comments": lambda data: b": queued\n\n" + data.replace(b"\n\n", b"\n: so\n\n: hm\n\n"),
    "many-lines": lambda data: data.replace(b',"', b',\ndata: "'),
    "no-last-event": without_lines(b"[DONE]", b"message_stop"),
    "only-whole-items": without_lines(b"output_item.added", b'"item_id"'),
    "unnumbered": lambda data: re.sub(rb',"(sequence_number|output_index)":\d+', b"", data),
    "stop-despite-calls": lambda data: re.sub(
        rb'reason":"tool_use', b'reason":"end_turn', data.replace(b'n":"tool_calls', b'n":"stop')
    ),
    "unknown-events": lambda data: data.replace(
        b"\n\n", b'\n\nevent: novel\ndata: {"type":"novel","choices":[]}\n\n', 2
    ),
}


@pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])  # Google's reads few
@pytest.mark.parametrize("hidden", [[], [FETCH]], ids=["alone", "mixed"])
async def test_any_stream_that_the_sdk_reads_gives_the_same_result(
    proxy, upstream, clients, protocol, hidden
):
    def result(heard):
        calls = [(call.name, call.arguments) for call in heard.calls if call.name != FETCH.name]
        return heard.text, heard.reasoning, calls, heard.prompt_tokens

    [said] = spoken(protocol, [Answer("Here is 文字 to read.", [*hidden, READ], "A thought.")])
    for name, respell in DIALECTS.items():
        upstream.queue(*[Raw(respell(b"".join(said)), chunk=97)] * 2)
        direct = await Agent(clients, upstream.url, protocol).say(name)
        through = await proxy.agent(protocol).say(name)
        assert result(through) == result(direct), name
        assert [call.name for call in through.calls] == ["read"], name


async def test_a_session_survives_the_loss_of_its_hidden_rounds(
    proxy, upstream, protocol, tmp_path
):
    agent = await rewritten(proxy, upstream, protocol)
    upstream.queue(Answer(calls=[FETCH], reasoning="One."), Answer("Found it.", reasoning="Two."))
    await agent.say("What was the task?")
    await proxy.restart(db=str(tmp_path / "empty.db"))
    assert (await agent.say("Thanks.")).text
    assert "Found it." in upstream.requests[-1].text
    upstream.violations.clear()  # the first try sends reasoning whose call is gone

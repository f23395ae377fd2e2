"""A view that is refused for an unknown reason gives way to a plainer one."""

import time

import pytest

from foldline.proxy.upstream.models import Model
from tests.support.agent import STATUS_ERRORS, file_text
from tests.support.script import Answer, Call, HttpError

REFUSAL = HttpError(400, "Request violates policy 7.")
TOOLS = ["read", "edit"]


def refusing(objects):
    return lambda request: REFUSAL if objects(request) else None


def refused(upstream):
    """The different bodies that were refused. The first is sent twice, in case that was chance."""
    bodies = [request.raw for request in upstream.requests if request.answer is None]
    assert len(bodies) <= len(set(bodies)) + 1
    return set(bodies)


async def test_the_clients_own_request_is_sent_and_remembered(start_proxy, upstream, protocol):
    upstream.script = refusing(lambda request: request.tools != TOOLS)
    proxy = await start_proxy(engines=["acp"])
    agent = proxy.agent(protocol)
    await agent.work(5)
    assert len(refused(upstream)) == 1
    assert upstream.requests[-1].system == agent.system
    assert proxy.server.health.fault_counts == {"view": 1}
    (lesson,) = proxy.server.lessons.in_force()
    assert "status 400" in lesson.evidence and "own request" in lesson.evidence


async def test_one_sessions_refusal_leaves_the_others_their_views(start_proxy, upstream):
    upstream.script = refusing(lambda request: request.tools != TOOLS and "odd" in request.text)
    proxy = await start_proxy(engines=["acp"])
    await proxy.agent().say("Something odd.")
    await proxy.agent().say("Something else.")
    assert "compress" in upstream.requests[-1].tools


async def test_the_usual_view_is_tried_again_later(start_proxy, upstream):
    upstream.queue(REFUSAL, REFUSAL)
    proxy = await start_proxy(engines=["acp"])
    agent = proxy.agent()
    await agent.work(2)
    assert upstream.requests[-1].tools == TOOLS
    proxy.server.lessons.clock = lambda: time.time() + 3601
    await agent.say("Go on.")
    assert "compress" in upstream.requests[-1].tools


@pytest.mark.parametrize("status", [400, 403, 404, 409])
async def test_a_refusal_by_chance_changes_nothing(start_proxy, upstream, status):
    upstream.queue(HttpError(status))
    proxy = await start_proxy(engines=["acp"])
    await proxy.agent().work(2)
    assert all("compress" in request.tools for request in upstream.requests)
    assert not proxy.server.lessons.in_force()


async def test_a_distant_500_counts_once_the_clients_retry_meets_it(
    start_proxy, upstream, monkeypatch
):
    monkeypatch.setattr(Model, "is_local", False)
    upstream.script = lambda request: HttpError(500) if request.tools != TOOLS else None
    agent = (await start_proxy(engines=["acp"])).agent()
    with pytest.raises(STATUS_ERRORS):
        await agent.say("Hello.")
    assert len(upstream.requests) == 1
    await agent.send()
    assert upstream.requests[-1].tools == TOOLS


async def test_the_clients_own_request_is_whole_after_a_remedy_that_failed(start_proxy, upstream):
    unsigned = HttpError(400, "Invalid `signature` in `thinking` block")
    upstream.rules.binding = False
    upstream.queue(Answer("Hi.", reasoning="A greeting."))
    proxy = await start_proxy(engines=["acp"])
    agent = proxy.agent("messages", marks=False)
    await agent.say("Hello.")

    def strict(request):
        if "A greeting." not in request.raw.decode():
            return REFUSAL
        return unsigned if request.tools != TOOLS else None

    upstream.script = strict
    await agent.say("Go on.")
    assert upstream.requests[-1].history == agent.history[:-1]
    assert [lesson.topic for lesson in proxy.server.lessons.in_force()] == ["needs a plainer view"]


@pytest.mark.parametrize("engine", ["digest", "acp"])
@pytest.mark.parametrize("cause", ["no engines", "no lookups", "a refusal"])
async def test_reasoning_that_was_signed_for_a_view_does_not_end_the_session(
    start_proxy, upstream, engine, cause
):
    upstream.thinks = True
    agent = (await start_proxy(window=20_000, engines=[engine])).agent("messages")
    await agent.work(16)
    assert upstream.requests[-1].tools != TOOLS
    agent.headers = {"X-Foldline-Window": "200000"}
    if cause == "no engines":
        agent.headers["X-Foldline-Engines"] = "none"
    elif cause == "no lookups":
        agent.extra = {"tool_choice": {"type": "none"}}
    else:
        upstream.script = refusing(lambda request: request.tools != TOOLS)
    thought = (await agent.say("Go on.")).reasoning
    refusals = len(upstream.rejections("signature"))
    await agent.say("And again.")
    last = upstream.requests[-1]
    assert file_text(1, 4000) in last.text
    assert [said.reasoning for said in last.messages if said.reasoning] == [thought]
    assert len(upstream.rejections("signature")) == refusals


async def test_with_no_engine_a_signature_that_the_client_broke_is_its_own(start_proxy, upstream):
    upstream.thinks = True
    agent = (await start_proxy()).agent("messages", headers={"X-Foldline-Engines": "none"})
    await agent.say("Hello.")
    agent.system = "Another prompt."
    with pytest.raises(STATUS_ERRORS, match="signature"):
        await agent.say("Go on.")


async def test_a_view_that_an_overflow_forced_is_tried_without_our_tools(start_proxy, upstream):
    upstream.window = 12_000
    upstream.script = refusing(lambda request: request.tools != TOOLS)
    await (await start_proxy(engines=["digest"])).agent().work(16)
    assert len(upstream.rejections("overflow")) == 1


async def test_a_client_hears_of_its_overflow_when_no_view_is_taken(start_proxy, upstream):
    upstream.window = 12_000
    upstream.script = refusing(lambda request: "m0000" in request.text)
    agent = (await start_proxy(engines=["digest"])).agent()
    with pytest.raises(STATUS_ERRORS) as raised:
        await agent.work(16)
    assert refused(upstream) > {request.raw for request in upstream.rejections("overflow")}
    assert raised.value.code == "context_length_exceeded"


async def test_a_view_without_hidden_rounds_keeps_the_saving(start_proxy, upstream, protocol):
    proxy = await start_proxy(window=20_000, engines=["digest"])
    agent = proxy.agent(protocol)
    await agent.work(20)
    upstream.queue(Answer(calls=[Call("search_context", {"query": "secret_1"})]))
    await agent.say("Look it up.")
    upstream.script = refusing(lambda request: "search_context {" in request.text)
    await agent.say("Thanks.")
    assert len(refused(upstream)) == 1
    assert "search_context" in upstream.requests[-1].tools
    assert file_text(1, 4000) not in upstream.requests[-1].text


async def test_a_history_that_does_not_fit_gets_a_view_without_our_tools(start_proxy, upstream):
    upstream.window = 20_000
    upstream.script = refusing(lambda request: request.tools != TOOLS)
    agent = (await start_proxy(window=20_000, engines=["digest"])).agent()
    await agent.work(45)
    assert len(refused(upstream)) == 1
    last = upstream.requests[-1]
    assert "decompress" not in last.system + last.text


async def test_a_fault_of_the_clients_own_gets_its_error_and_teaches_nothing(start_proxy, upstream):
    upstream.script = refusing(lambda request: "temperature" in request.body)
    proxy = await start_proxy(engines=["acp"])
    with pytest.raises(STATUS_ERRORS, match="policy 7"):
        await proxy.agent(extra={"temperature": 9}).say("Hello.")
    assert upstream.requests[-1].tools == TOOLS
    assert not proxy.server.lessons.in_force()


@pytest.mark.parametrize("status", [401, 429, 503, 529])
async def test_an_error_that_is_not_about_the_body_is_passed_on(start_proxy, upstream, status):
    upstream.queue(HttpError(status))
    with pytest.raises(STATUS_ERRORS) as raised:
        await (await start_proxy(engines=["acp"])).agent().say("Hello.")
    assert raised.value.status_code == status
    assert len(upstream.requests) == 1


async def test_a_hidden_round_waits_as_long_as_it_is_asked_to(start_proxy, upstream):
    limited = HttpError(429, headers={"Retry-After": "0.3"})
    upstream.queue(Answer(calls=[Call("acp_status")]), limited)
    proxy = await start_proxy(engines=["acp"], limits={"retry_seconds": 0})
    await proxy.agent().say("Hello.")
    assert upstream.requests[2].arrived - upstream.requests[1].arrived >= 0.29


@pytest.mark.parametrize("wait", ["nan", "-5", "soon", "Mon, 1 Jan 99999999999 00:00:00 GMT"])
async def test_a_wait_that_makes_no_sense_is_ignored(start_proxy, upstream, wait):
    upstream.queue(
        Answer(calls=[Call("acp_status")]), HttpError(429, headers={"Retry-After": wait})
    )
    proxy = await start_proxy(engines=["acp"], limits={"retry_seconds": 0})
    assert (await proxy.agent().say("Hello.")).text


async def test_a_long_wait_in_a_hidden_round_is_the_clients_to_make(start_proxy, upstream):
    limited = HttpError(429, headers={"Retry-After": "600"})
    upstream.queue(Answer(calls=[Call("acp_status")]), limited)
    with pytest.raises(STATUS_ERRORS) as raised:
        await (await start_proxy(engines=["acp"])).agent().say("Hello.")
    assert raised.value.response.headers["Retry-After"] == "600"


async def test_each_body_has_an_idempotency_key_of_its_own(start_proxy, upstream):
    headers = {"Idempotency-Key": "first"}
    upstream.queue(HttpError(503), Answer(calls=[Call("acp_status")]), REFUSAL, REFUSAL)
    agent = (await start_proxy(engines=["acp"])).agent(headers=headers)
    with pytest.raises(STATUS_ERRORS):
        await agent.say("Hello.")
    await agent.send()
    keys = [request.headers["Idempotency-Key"] for request in upstream.requests]
    view, retried, hidden_round, _, own = keys
    assert view == retried
    assert own == "first"
    assert len({view, hidden_round, own}) == 3


@pytest.mark.parametrize(
    "change",
    [
        {"tools": ()},
        {"extra": {"tool_choice": "none"}},
        {"extra": {"tool_choice": {"type": "function", "function": {"name": "edit"}}}},
    ],
    ids=["no tools", "none", "forced"],
)
class TestACallThatCannotLookAnythingUp:
    async def test_gets_the_whole_history_if_it_fits(self, start_proxy, upstream, change):
        agent = (await start_proxy(window=200_000, engines=["digest"])).agent()
        await agent.work(50, size=6000)
        assert file_text(1, 6000) not in upstream.requests[-1].text
        last_call = agent.fork(**change)
        await last_call.say("Write the answer.")
        assert upstream.requests[-1].history[1:] == last_call.history[:-1]
        assert "decompress" not in upstream.requests[-1].raw.decode()

    async def test_gets_as_much_as_fits(self, start_proxy, upstream, change):
        upstream.window = 40_000
        agent = (await start_proxy(window=40_000, engines=["digest"])).agent()
        await agent.work(50)
        await agent.fork(**change).say("Write the answer.")
        assert upstream.requests[-1].tokens > 28_000
        assert "decompress" not in upstream.requests[-1].raw.decode()
        assert not upstream.rejections("overflow")

    async def test_gets_as_much_as_fits_an_unknown_window(self, start_proxy, upstream, change):
        upstream.window = 60_000
        agent = (await start_proxy(engines=["digest"])).agent()
        await agent.work(50, size=6000)
        await agent.fork(**change).say("Write the answer.")
        assert upstream.requests[-1].tokens > 42_000

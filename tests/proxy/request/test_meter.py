"""Savings are net of all that the proxy adds, and every cache miss has a cause."""

import asyncio
import json
import time

import pytest

from foldline.engines.economics.prices import Prices, Usage
from foldline.proxy.config import Settings
from foldline.proxy.request.client_limits import client_limit
from foldline.proxy.upstream.models import Models
from tests.support.agent import file_text
from tests.support.script import CALL_HEADER, Answer, Call, Raw

PRICED = {"mock-*": {"input": 2, "cache_read": 0.2, "cache_write": 2, "output": 10}}


async def stored(proxy, agent):
    await asyncio.sleep(0)
    await proxy.flush()
    store, session = proxy.server.store, agent.heard.headers["X-Foldline-Session"]
    return (await store.listing(session)).totals, await store.reports(session, 1000)


def bill(requests):
    return sum(Prices().bill(Usage(r.tokens, r.cached, r.output)) for r in requests)


async def test_cost_is_the_upstreams_bill_and_the_baseline_that_of_no_proxy(start_proxy, upstream):
    proxy = await start_proxy(window=200_000, models=PRICED)
    agent = proxy.agent(pause=proxy.settled)
    await agent.work(60, size=8000)
    totals, _ = await stored(proxy, agent)
    answered = [request for request in upstream.received if request.answer]
    assert totals.cost == pytest.approx(bill(answered), rel=0.02)
    assert totals.cost_dollars == pytest.approx(totals.cost * 2e-6)

    upstream.expire_cache()
    count = len(upstream.requests)
    await agent.fork(0, url=upstream.url, files=0).work(60, size=8000)
    assert totals.baseline == pytest.approx(bill(upstream.requests[count:]), rel=0.03)
    assert totals.cost < totals.baseline


async def test_a_short_session_saves_nothing_and_hidden_rounds_make_it_negative(
    start_proxy, upstream
):
    proxy = await start_proxy()
    plain, pruning = proxy.agent(), proxy.agent(headers={"X-Foldline-Engines": "acp"})
    await plain.work(5)
    upstream.queue(Answer(calls=[Call("acp_status")]))
    await pruning.say("Hello.")
    (even, _), (dearer, _) = await stored(proxy, plain), await stored(proxy, pruning)
    assert even.cost == even.baseline > 0
    assert dearer.cost > dearer.baseline


@pytest.mark.parametrize(
    ("model", "usage", "dollars"),
    [
        ("claude-sonnet-4-5", Usage(42_000, 2000, 500), 0.1281),
        ("claude-sonnet-4-5", Usage(42_000, 2000, 500, written=40_000), 0.1581),
        ("claude-sonnet-4-5", Usage(40_000, written=40_000, written_long=30_000), 0.2175),
        ("claude-sonnet-4-5", Usage(300_000, 250_000, 1000), 0.4725),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", Usage(10_000), 0.03),
        ("anthropic/claude-sonnet-4.5:nitro", Usage(10_000), 0.03),
        ("claude-sonnet-4-5[1m]", Usage(10_000), 0.03),
    ],
)
def test_each_category_is_billed_at_its_own_price(model, usage, dollars):
    prices = Models(Settings(), time.time).get("", model, {}).prices
    assert prices.bill(usage) * prices.dollars_per_million / 1e6 == pytest.approx(dollars)


async def test_a_cost_that_the_upstream_states_is_preferred(start_proxy, upstream):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "cost": 0.25}
    choice = {"message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}
    upstream.queue(Raw(json.dumps({"choices": [choice], "usage": usage}).encode(), "text/json"))
    proxy = await start_proxy(models=PRICED)
    agent = proxy.agent(stream=False)
    await agent.say("Hello.")
    totals, _ = await stored(proxy, agent)
    assert totals.cost_dollars == totals.baseline_dollars == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("model", "room"),
    [("gpt-5", 272_000), ("gpt-4o", 96_000), ("claude-sonnet-4-5[1m]", 968_000), ("own", 50_000)],
)
async def test_an_input_limit_is_not_a_total_window(start_proxy, model, room):
    proxy = await start_proxy(models={"own": {"input_limit": 50_000}})
    agent = proxy.agent(model=model, extra={"max_tokens": 32_000})
    await agent.say("Hello.")
    assert (await stored(proxy, agent))[1][-1].window == room


@pytest.mark.parametrize(
    ("agent", "window", "limit"),
    [
        ("claude-cli", 200_000, 167_000),
        ("claude-cli", 1_000_000, 367_000),
        ("codex_exec", 1_050_000, 244_800),
        ("pi", 32_000, 15_616),
        ("GeminiCLI-acp", 1_000_000, 500_000),
        ("OpenAI/Python", 200_000, None),
    ],
)
def test_a_client_compacts_by_its_own_window(agent, window, limit):
    assert client_limit(agent, window, 32_000) == limit


async def test_the_baseline_is_a_client_that_compacts_at_its_limit(start_proxy, upstream):
    proxy = await start_proxy(window=56_384, models=PRICED, engines=["digest"])
    agent = proxy.agent(headers={"User-Agent": "pi/1.0"})
    await agent.work(60, size=8000)
    totals, _ = await stored(proxy, agent)

    upstream.expire_cache()
    count = len(upstream.requests)
    alone = agent.fork(0, url=upstream.url, files=0)
    alone.add_user("Read the next files.")
    for number in range(61):
        if alone.heard.prompt_tokens + 2000 > 40_000 and len(alone.history) > 1:
            upstream.queue("s" * 12_000)
            summary = await alone.send()
            alone.history = [{"role": "user", "content": f"{number} {summary.text}"}]
        await alone.send({CALL_HEADER: str(number)})
        alone.add_results(file_text(number, 8000))
    assert totals.baseline == pytest.approx(bill(upstream.requests[count:]), rel=0.03)


async def test_the_saving_from_cache_marks_is_reported(start_proxy, upstream):
    proxy = await start_proxy()
    agent = proxy.agent("messages", model="claude-sonnet-4-5", marks=False)
    await agent.work(8)
    totals, _ = await stored(proxy, agent)
    direct = sum(request.tokens + request.output * 5 for request in upstream.requests)
    assert totals.baseline == pytest.approx(direct)
    assert totals.cost < totals.baseline * 0.7


class Clock:
    def __init__(self, proxy):
        self.now = time.time()
        proxy.server.clock = lambda: self.now


async def test_a_reported_hit_overrules_the_clock(start_proxy, upstream):
    proxy = await start_proxy(engines=["digest"], models={"*": {"cache_seconds": 300}})
    clock = Clock(proxy)
    agent = proxy.agent()
    await agent.work(3, size=12_000)
    clock.now += 1000
    await agent.work(5, size=30_000)
    clock.now += 1000
    await agent.say("Go on.")
    assert not (await stored(proxy, agent))[1][-1].rewrite
    clock.now += 5000
    await agent.say("Go on.")
    assert (await stored(proxy, agent))[1][-1].rewrite


async def test_after_a_rewind_the_pause_is_measured_from_the_last_request(start_proxy):
    proxy = await start_proxy(engines=["digest"], models={"*": {"cache_seconds": 300}})
    clock = Clock(proxy)
    agent = proxy.agent()
    await agent.work(6, size=30_000)
    keep = len(agent.history)
    for _ in range(3):
        clock.now += 200
        await agent.say("Think again.")
    rewound = agent.fork(keep)
    await rewound.say("Try it another way.")
    assert not any(report.rewrite for report in (await stored(proxy, rewound))[1])


async def test_each_cache_miss_has_its_cause(start_proxy, upstream):
    proxy = await start_proxy(window=60_000, engines=["digest"])
    agent = proxy.agent(headers={"X-Session-Id": "s"})

    async def cause():
        await agent.say("Go on.")
        return (await stored(proxy, agent))[1][-1].miss

    await agent.work(10)
    assert await cause() == ""
    agent.system = "Another prompt."
    assert await cause() == "client changed its system prompt"
    agent.history[4]["content"] = "[pruned]"
    assert await cause() == "client changed message m00005"
    upstream.expire_cache()
    assert await cause() == "provider"
    upstream.expire_cache()
    proxy.server.clock = lambda: time.time() + 86_000
    assert await cause() == "expiry"
    await agent.work(60)
    _, reports = await stored(proxy, agent)
    assert {report.miss for report in reports if report.rewrite} == {"rewrite"}

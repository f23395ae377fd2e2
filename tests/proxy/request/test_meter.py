"""Savings are net of all that the proxy adds, and every cache miss has a cause."""

import asyncio
import time

import pytest

from foldline.engines.economics.baseline import Direct, baseline
from foldline.engines.economics.prices import Prices, Usage
from tests.support.script import Answer, Call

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


def test_the_baseline_never_pays_for_more_than_a_window():
    prices, window = Prices(), 200_000
    turns = [Direct(5000, size + 2000, size, 5000 + size) for size in range(2000, 5_000_000, 2000)]
    mean = sum(baseline(turn, 0, window, prices) for turn in turns) / len(turns)
    assert 0.4 * window * prices.cache_read < mean < 0.7 * window * prices.cache_read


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

"""A cache miss keeps its cause and its cost when the conversation is no longer in memory."""

import pytest

from tests.support.visiting import worked

PRICED = {"mock-model": {"input": 2, "cache_read": 0.2, "cache_write": 2, "output": 10}}


@pytest.mark.parametrize("upset", ["restart", "sub-agents"])
async def test_each_miss_has_its_cause_and_cost(start_proxy, upstream, upset):
    proxy = await start_proxy(engines=["digest", "acp"], models=PRICED)
    agent = await worked(proxy, 6)

    async def miss():
        if upset == "restart":
            await proxy.restart()
        for number in range(9 if upset == "sub-agents" else 0):
            await proxy.agent(headers=agent.headers).say(f"Errand {number} {len(agent.history)}.")
        await agent.say("Go on.")
        return (await proxy.get("/status/task"))["latest"]

    assert "miss" not in await miss()
    held = upstream.requests[-1].tokens
    upstream.expire_cache()
    lost = await miss()
    held -= upstream.requests[-1].cached  # sub-agents have cached the system prompt again
    assert (lost["miss"], lost["miss_cost"]) == ("provider", pytest.approx(held * 0.9))
    agent.system = "Another prompt."
    assert (await miss())["miss"] == "client changed its system prompt"
    agent.history[4]["content"] = "[pruned]"
    assert (await miss())["miss"] == "client changed message m00005"
    agent.headers["X-Foldline-Engines"] = "acp"
    assert (await miss())["miss"] == "engines"
    status = await proxy.get("/status/task?events=2&offset=1")
    assert [event["miss"][:14] for event in status["events"]] == ["client changed"] * 2
    assert (status["misses"], status["event_count"]) == (4, 4)
    del agent.history[11:]
    upstream.expire_cache()
    await agent.send()
    assert (await proxy.get("/status/task"))["latest"]["miss"].startswith("client went back to")

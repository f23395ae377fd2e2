"""Search and retrieval through the real server and its index."""

import re

import pytest

from tests.support.agent import file_text
from tests.support.script import Answer, Call


async def use(agent, upstream, name, /, **arguments):
    """What one of the proxy's tools gives the model."""
    upstream.queue(Answer(calls=[Call(name, arguments)]))
    await agent.say("Look it up.")
    return upstream.requests[-1].results[0]


async def read_file(agent, upstream, path, text):
    upstream.queue(Answer(calls=[Call("read", {"path": path})]))
    await agent.say(f"Read {path}.")
    await agent.answer(text)


@pytest.fixture
async def proxy(start_proxy):
    proxy = await start_proxy(engines=["digest"], window=20_000)
    yield proxy
    assert not (await proxy.get("/status"))["faults"]


async def test_a_hidden_fact_is_found_and_read_after_a_restart(proxy, upstream, protocol):
    agent = proxy.agent(protocol)
    await agent.work(14, size=8000)
    await proxy.restart()
    found = await use(agent, upstream, "search_context", query="f2_150")
    ref, offset = re.match(r"- (m\d+) tool read; offset (\d+); in b\d", found).groups()
    page = await use(agent, upstream, "decompress", blockId=ref, offset=int(offset))
    assert "def f2_150(value)" in page[:200]
    assert page.endswith(file_text(2, 8000)[int(offset) :] + "\n[End.]")


async def test_a_cut_result_is_marked_and_its_pages_reproduce_it(proxy, upstream, protocol):
    upstream.window = 20_000
    agent, original = proxy.agent(protocol), file_text(1, 90_000)
    await read_file(agent, upstream, "big.py", original)
    ref = re.search(r"of 90,000 characters cut here; retrieve (\S+)", upstream.requests[-1].text)[1]
    text, pages = "", 0
    while len(text) < len(original) and pages < 60:
        page = await use(agent, upstream, "decompress", blockId=ref, offset=len(text))
        text, pages = text + page.partition("\n")[2].rpartition("\n")[0], pages + 1
    assert text == original
    assert not upstream.rejections("overflow")


@pytest.mark.parametrize(
    "query", ["缓存", "migrating", "retry_budget", "conf/net.yaml", "retry_budgte", 'budget" OR (*']
)
async def test_search_takes_stems_names_paths_slips_and_cjk(proxy, upstream, query):
    agent = proxy.agent()
    notes = "我们决定清空缓存以后再试。 It migrated retry_budget to conf/net.yaml."
    await read_file(agent, upstream, "notes.txt", notes)
    await agent.work(14, size=8000)
    assert notes in await use(agent, upstream, "search_context", query=query)


async def test_finding_nothing_is_no_error(start_proxy, upstream, protocol):
    agent = (await start_proxy(engines=["acp"])).agent(protocol)
    assert (await use(agent, upstream, "search_context", query="缓存")).startswith("Nothing has")


async def test_a_fork_cannot_search_or_read_its_sibling(proxy, upstream):
    agent = proxy.agent(headers={"X-Session-Id": "shared"})
    await agent.work(2)
    twin = agent.fork()
    await read_file(agent, upstream, "key.txt", "zanzibar")
    await agent.work(14, size=8000)
    ref = re.match(r"- (m\d+)", await use(agent, upstream, "search_context", query="zanzibar"))[1]
    await twin.work(14, size=8000, task="Another way.")
    assert (await use(twin, upstream, "search_context", query="zanzibar")).startswith("No match")
    assert "there is no" in await use(twin, upstream, "decompress", blockId=ref)


async def test_an_unchanged_answer_gets_the_hidden_file_back(proxy, upstream, protocol):
    agent = proxy.agent(protocol)
    await agent.work(14, size=8000)
    pointer = (
        "Wasted call — file unchanged since your last Read. Refer to that earlier tool_result."
    )
    await read_file(agent, upstream, "src/file_1.py", pointer)
    (result,) = upstream.requests[-1].results
    assert result.startswith(pointer) and result.endswith(file_text(1, 8000))
    await proxy.restart()
    await agent.say("Go on.")
    assert result in upstream.requests[-1].text


async def test_retrieved_text_is_cut_when_a_long_write_follows_it(start_proxy, upstream, protocol):
    upstream.window = 32_000
    agent = (await start_proxy(engines=["digest"], window=32_000)).agent(protocol)
    await read_file(agent, upstream, "big.py", file_text(1, 130_000))
    ref = re.search(r"cut here; retrieve (\S+)", upstream.requests[-1].text)[1]
    await agent.work(2)
    for page in range(6):
        upstream.queue(Answer(calls=[Call("decompress", {"blockId": ref, "offset": page * 9000})]))
    written = file_text(99, 40_000)
    upstream.queue(Answer(calls=[Call("write", {"path": "new.py", "content": written})]))
    await agent.say("Write it out again.")
    await agent.answer("Written.")
    assert "characters cut here …]" in upstream.requests[-1].text
    await agent.say("Thanks.")
    assert not upstream.rejections("overflow")


async def test_retrieved_text_is_cut_when_its_own_round_overflows(start_proxy, upstream, protocol):
    agent = (await start_proxy(engines=["acp"])).agent(protocol)
    await read_file(agent, upstream, "big.py", file_text(1, 20_000))
    ref = re.search(r"(m\d+) tool", await use(agent, upstream, "acp_status", view="messages"))[1]
    upstream.window = 12_000
    upstream.queue(Answer(calls=[Call("decompress", {"blockId": ref})] * 4), "Read it.")
    await agent.say("Read it four times.")
    assert sum("cut here" in result for result in upstream.requests[-1].results) == 4

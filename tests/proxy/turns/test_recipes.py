"""What recording costs, what it never stores, and what a turn shows beside its request."""

import asyncio
import json

import pytest

from foldline.proxy.turns.recording import Recorder
from tests.support.agent import STATUS_ERRORS
from tests.support.script import Answer, Call, HttpError
from tests.support.visiting import foldline, visit, worked

TURNS = "/admin/sessions/task/turns"


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy(window=20_000, engines=["digest"])


@pytest.mark.parametrize("engines", [[], ["digest"]])
async def test_a_turn_stores_a_few_hundred_bytes_however_long_its_view(
    start_proxy, monkeypatch, engines
):
    sizes = []
    record = Recorder.record

    def measured(recorder, sent):
        recipe = record(recorder, sent)
        sizes.append(sum(map(len, recorder.new.values())))
        return recipe

    monkeypatch.setattr(Recorder, "record", measured)
    # This client moves its cache mark, and so respells a message on every turn.
    await worked(await start_proxy(window=40_000, engines=engines), 40, protocol="messages")
    later = sorted(sizes[20:])
    assert len(sizes) == 41 and later[len(later) // 2] < 1000


async def test_a_client_s_own_spelling_is_kept(proxy, upstream):
    agent = await worked(proxy, 1)
    agent.add_user("More.")
    pretty = json.dumps(agent.body(), indent=3).replace("\n", "\r\n")
    uneven = json.dumps(agent.body()).replace('}, {"role"', '} ,\n{"role"', 1)
    headers = {"Authorization": f"Bearer {agent.key}", **agent.headers}
    for turn, body in enumerate((pretty, uneven), 3):
        await visit(proxy, agent.path(), "POST", data=body, headers=headers)
        assert upstream.requests[-1].raw == body.encode()
        assert (await visit(proxy, f"{TURNS}/{turn}/request")).text == body


@pytest.mark.parametrize("engines", ["none", "acp"])
async def test_a_credential_in_a_body_is_never_stored(start_proxy, upstream, engines):
    proxy = await start_proxy(engines=engines)
    server = {"type": "url", "name": "docs", "authorization_token": "hunter2-hunter2"}
    await worked(proxy, 0, extra={"mcp_servers": [server], "api_key": "hunter2-again"})
    assert b"hunter2" in upstream.requests[-1].raw
    shown = await proxy.get(f"{TURNS}/1")
    assert "hunter2" not in json.dumps(shown)
    assert json.loads(shown["request"])["mcp_servers"][0]["name"] == "docs"
    assert (shown["exact"], "***" in shown["caveats"][0]) == (False, True)


async def test_a_refused_turn_shows_the_error_but_not_the_key_that_it_quotes(proxy, upstream):
    upstream.queue(HttpError(401, "Incorrect API key provided: sk-proj-0123456789abcdef0123456789"))
    with pytest.raises(STATUS_ERRORS):
        await worked(proxy, 0)
    [round] = (await proxy.get(f"{TURNS}/1"))["rounds"]
    assert (round["status"], "Incorrect API key provided: ***" in round["error"]) == (401, True)


async def test_a_turn_that_its_client_gave_up_on_is_shown(proxy, upstream):
    upstream.queue(Answer("Late.", wait=asyncio.Event()))
    waiting = asyncio.create_task(worked(proxy, 0))
    while not upstream.requests:
        await asyncio.sleep(0.01)
    waiting.cancel()
    await upstream.requests[0].abandoned.wait()
    shown = await proxy.get(f"{TURNS}/1")
    assert (shown["figures"]["status"], shown["request"].encode()) == (
        499,
        upstream.requests[0].raw,
    )


async def test_words_are_in_view_on_one_turn_and_not_on_a_later_one(proxy, upstream):
    await worked(proxy, 30)

    async def sighting(turn, words):
        return (await proxy.get(f"{TURNS}/{turn}?q={words}"))["search"]

    words = "DEF+f2_77(value):++return"
    assert (await sighting(3, words))["seen_in"] == ["m00005"]
    assert "f2_77" not in upstream.requests[-1].text
    late = await sighting(31, words)
    assert (late["in_view"], late["unseen_in"]) == (False, ["m00005"])
    early = await sighting(1, words)
    assert (early["in_view"], early["unseen_in"]) == (False, [])
    assert (await sighting(1, "coding+agent"))["seen_in"] == ["system"]
    shown = await proxy.get(f"{TURNS}/31?limit=1000")
    listed = [each["ref"] for each in shown["view"] + shown["unseen"] if each["ref"][:1] == "m"]
    assert sorted(listed) == [f"m{number:05d}" for number in range(1, 62)]


async def test_words_that_the_client_itself_dropped_are_told_from_those_left_out(proxy):
    agent = await worked(proxy, 2)
    agent.history[2]["content"] = "[cleared]"
    await agent.say("Go on.")
    agent.history = []
    await agent.say("This is my summary of the work so far.")
    for turn, words, dropped in (
        (1, "f1_77", []),  # they were yet to come
        (3, "f1_77", []),
        (4, "f1_77", ["m00003"]),
        (4, "f2_77", []),
        (5, "f2_77", ["m00005"]),
    ):
        found = (await proxy.get(f"{TURNS}/{turn}?q={words}"))["search"]
        assert (found["dropped_in"], found["unseen_in"]) == (dropped, [])
    assert "the client itself had cleared" in await proxy.get("/ui/sessions/task/turns/4?q=f1_77")


async def test_reasoning_is_shown_and_searched(proxy, upstream, protocol):
    upstream.thinks = True
    await worked(proxy, 1, protocol=protocol)
    shown = await proxy.get(f"{TURNS}/2?q=thought+1+on")
    assert shown["search"]["seen_in"] == ["m00002"]
    assert shown["view"][1]["reasoning"] == "Thought 1 on what comes next."
    assert all(item["preview"] for item in shown["view"])


async def test_the_command_agrees_with_the_api(proxy, upstream, database):
    agent = await worked(proxy, 20)
    upstream.queue(Answer(calls=[Call("search_context", {"query": "secret_2"})]), "Found it.")
    await agent.say("Where was the second secret?")
    served = await proxy.get(f"{TURNS}/22")
    assert [item["sent"] for item in served["view"][-2:]] == ["hidden round"] * 2
    command = ("show", "task", "--turn", 22)
    assert json.loads((await foldline(database, *command, "--json")).stdout) == served
    first_round = await foldline(database, *command, "--raw", "--round", 1)
    assert first_round.stdout_bytes == upstream.requests[-2].raw
    text = (await foldline(database, *command)).stdout
    assert all(item["text"] in text for item in served["system"] + served["view"] + served["reply"])
    assert "Not in view" in (await foldline(database, *command, "--find", "f1_77")).stdout
    beyond = await foldline(database, "show", "task", "--turn", 23)
    assert (beyond.exit_code, "turns 1 to 22" in beyond.stderr) == (1, True)


async def test_each_try_of_a_regenerated_reply_shows_its_own(proxy):
    agent = await worked(proxy, 0)
    twin = agent.fork(1)
    await twin.send()
    for turn, ref, heard in ((1, "m2", agent.heard), (2, "m3", twin.heard)):
        assert (await proxy.get(f"{TURNS}/{turn}"))["reply"][0]["text"] == heard.text
        view = (await proxy.get(f"/admin/sessions/task/view?branch={ref}"))["view"]
        assert view[-1]["text"] == heard.text


async def test_a_turn_without_a_recipe_shows_what_the_log_tells_and_says_what_it_cannot(
    proxy, upstream, monkeypatch, protocol
):
    monkeypatch.setattr(Recorder, "record", lambda *_: b"")  # as reports were stored before
    agent = await worked(proxy, 20, protocol=protocol)
    agent.add_user("Without engines.")
    await agent.send({"X-Foldline-Engines": "none"})
    for turn in (2, 21, 22):
        shown = await proxy.get(f"{TURNS}/{turn}")
        request = upstream.requests[turn - 1]
        assert (shown["request"], shown["exact"]) == (None, False)
        assert "tools" in shown["caveats"][1]
        given = [item["text"] for item in shown["view"] if item["kind"] != "assistant"]
        assert all(text in request.text for text in given)
        assert "\n".join(given).count("def f") == request.text.count("def f")
        assert [item["text"] for item in shown["system"]] == [agent.system]
    assert (await visit(proxy, f"{TURNS}/2/request")).status == 404
    assert "cannot be shown" in await proxy.get("/ui/sessions/task/turns/2")

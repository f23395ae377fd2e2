"""Folds through the real server."""

import asyncio
import json
import re
import threading
import time
from itertools import pairwise

import pytest

from foldline.engines.core.message import CHARACTERS_PER_TOKEN
from foldline.engines.fold import folding
from tests.engines.fold.session import claim, compiled, diligent
from tests.support.agent import file_text
from tests.support.script import Answer, Call, HttpError

CHECKPOINT = "<carryon_checkpoint>"
SUMMARY = "Two more files were read, and neither of them has a bearing on the task."
EAGER = {"trigger_tokens": 8000}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def play_roles(request):
    return diligent(request.role, request.last.text) if request.role else None


def patient(proxy, protocol="chat", **options):
    """An agent that lets each fold end, so that where it lands does not depend on the machine."""
    return proxy.agent(protocol, pause=proxy.settled, **options)


def compress_newest_range(request):
    start, end = re.findall(r"(m\d{5})–(m\d{5})", request.results[0])[-1]
    wanted = {"startId": start, "endId": end, "summary": SUMMARY}
    return Answer(calls=[Call("compress", {"content": [wanted]})])


async def role_call(upstream, role):
    while not upstream.role_calls or upstream.role_calls[-1].role != role:
        await asyncio.sleep(0.005)


def rewrites(requests):
    """The requests whose view does not extend the one before."""
    pairs = pairwise(requests)
    return [now for before, now in pairs if now.messages[0].text != before.messages[0].text]


async def test_a_fold_reads_the_agents_cache_and_lands_in_the_record(
    start_proxy, upstream, protocol, stream
):
    upstream.script = play_roles
    proxy = await start_proxy(fold={"trigger_tokens": 24_000})
    agent = patient(proxy, protocol, stream=stream)
    await agent.work(20, size=6000)
    tracker, compiler = upstream.role_calls[:2]
    assert (tracker.role, compiler.role) == ("tracker", "compiler")
    for call in (tracker, compiler):
        assert call.model == agent.model
        assert agent.key in str(call.headers.values())
        assert call.cached > 0.85 * call.tokens
    assert CHECKPOINT in upstream.requests[-1].text
    assert "Read the next files." in upstream.requests[-1].text


async def test_a_fold_stands_in_for_the_oldest_work_and_leaves_what_was_said(start_proxy, upstream):
    upstream.script = play_roles
    proxy = await start_proxy(window=24_000, profile="lean")
    agent = patient(proxy, headers={"X-Session-Id": "s"})
    for task in range(11):
        agent.add_user(f"Do task {task}.")
        for step in range(10):
            command = f"./migrate --table customers_{task}_{step} --batch 500 --log out/{step}.txt"
            remark = f"Table {step} has rows in the old format, so I am migrating it now. " * 8
            upstream.queue(Answer(remark, calls=[Call("bash", {"command": command})]))
            await agent.send()
            agent.add_results(file_text(step, 1500))
        upstream.queue(f"Task {task} is done, and it moved {task}41 rows.")
        await agent.send()
    view = upstream.requests[-1].text
    fold = (await proxy.get("/status/s"))["fold"]
    assert 0 < fold["landed"] < fold["rewrites"] / 2, str(fold)
    assert CHECKPOINT in view
    assert "Table 0 has rows" not in view.partition("Do task 1.")[0]
    assert "Read on." not in view
    for task in range(10):
        assert f"Do task {task}." in view
        assert f"it moved {task}41 rows" in view


@pytest.mark.parametrize("engines", [["digest", "fold"], ["fold"]])
async def test_a_forced_fold_leaves_what_was_said_and_is_rechecked(start_proxy, upstream, engines):
    def roles(request):
        if request.role == "compiler":
            return json.dumps(compiled(claim("notes/a.py has the limit.", 1)))
        return play_roles(request)

    upstream.script = roles
    agent = patient(await start_proxy(fold=EAGER, engines=engines, window=24_000))
    upstream.queue("The cause is a pool of two.")
    await agent.say("What is the cause?")
    await agent.work(12)
    assert CHECKPOINT in upstream.requests[-1].text
    assert "The cause is a pool of two." in upstream.requests[-1].text
    if "digest" in engines:
        upstream.script = lambda request: HttpError(429) if request.role else None
        upstream.queue(Answer(calls=[Call("write", {"path": "notes/a.py", "content": "x"})]))
        await agent.say("Change it.")
        await agent.answer("Done.")
        await agent.work(18)
        assert "a.py has changed since" in upstream.requests[-1].text


async def test_a_late_fold_holds_nothing_up_and_lands_in_a_later_rewrite(start_proxy, upstream):
    release = asyncio.Event()
    upstream.script = lambda r: Answer(play_roles(r), wait=release) if r.role else None
    proxy = await start_proxy(fold=EAGER, roles={"one_slot": False})
    agent = proxy.agent()
    await agent.work(45, size=6000)
    await role_call(upstream, "tracker")
    assert len(upstream.role_calls) == 1
    assert rewrites(upstream.requests)
    assert CHECKPOINT not in upstream.requests[-1].text
    release.set()
    await proxy.settled()
    agent.pause = proxy.settled
    await agent.work(3, size=6000)
    assert CHECKPOINT in upstream.requests[-1].text


async def test_the_agent_goes_on_while_a_fold_reads_the_log(start_proxy, upstream, monkeypatch):
    reading, release, ground = threading.Event(), threading.Event(), folding.ground_claim

    def slowly(*arguments):
        reading.set()
        assert release.wait(20), "the agent is waiting for the Grounder"
        return ground(*arguments)

    monkeypatch.setattr(folding, "ground_claim", slowly)
    upstream.script = play_roles
    proxy = await start_proxy(fold=EAGER, roles={"one_slot": False})
    agent = proxy.agent()
    await agent.work(9)
    assert await asyncio.to_thread(reading.wait, 20)
    await agent.work(2)
    release.set()
    await proxy.settled()
    await agent.work(4)
    assert CHECKPOINT in upstream.requests[-1].text
    assert not (await proxy.get("/status"))["faults"]


@pytest.mark.parametrize(
    "reply",
    [
        "I would rather go on with the task.",
        Answer('{"candidate_updates": [{"candi', truncated=True),
        Answer(reasoning="Let me think. " * 50, truncated=True),
        Answer(calls=[Call("read", {"path": "a.py"})]),
        Answer("{", breaks="drop"),
        Answer("late", wait=30),
        HttpError(429),
    ],
    ids=["prose", "truncated", "thinking", "tool", "dropped", "timeout", "429"],
)
async def test_bad_role_output_leaves_the_job_to_the_digest(start_proxy, upstream, reply):
    upstream.script = lambda request: reply if request.role else None
    proxy = await start_proxy(window=30_000, fold=EAGER | {"seconds": 1})
    await patient(proxy).work(30, size=6000)
    assert 0 < len(upstream.role_calls) <= 8
    assert max(request.tokens for request in upstream.requests) < 30_000
    assert not any(CHECKPOINT in request.text for request in upstream.requests)


async def test_a_model_may_answer_by_calling_a_tool(start_proxy, upstream, protocol):
    upstream.script = lambda r: Answer(calls=[Call("edit", play_roles(r))]) if r.role else None
    await patient(await start_proxy(fold=EAGER), protocol).work(16)
    assert CHECKPOINT in upstream.requests[-1].text


async def test_carriers_survive_a_restart_in_mid_fold(start_proxy, upstream):
    upstream.script = play_roles
    proxy = await start_proxy(fold=EAGER | {"seconds": 30}, roles={"one_slot": False})
    agent = patient(proxy)
    await agent.work(14)
    [finding] = [x for x in upstream.requests[-1].text.splitlines() if x.startswith("- finding")]
    upstream.script = lambda r: Answer(wait=30) if r.role == "compiler" else play_roles(r)
    upstream.received.clear()
    agent.pause = None
    await agent.work(8)
    await role_call(upstream, "compiler")
    await proxy.restart()
    proxy.server.clock = lambda: time.time() + 60  # a lost fold is given twice its time
    upstream.script, agent.pause = play_roles, proxy.settled
    await agent.work(16)
    assert finding in upstream.requests[-1].text
    assert upstream.requests[-1].text.count("- finding") >= 2


async def test_a_fold_never_reaches_another_branch(start_proxy, upstream):
    upstream.script = play_roles
    agent = patient(await start_proxy(fold=EAGER), headers={"X-Session-Id": "s"})
    await agent.work(14)
    assert CHECKPOINT in upstream.requests[-1].text
    await agent.fork(7).say("Try another way.")
    assert CHECKPOINT not in upstream.requests[-1].text


async def test_a_sliding_history_soon_stops_paying_for_folds(start_proxy, upstream):
    upstream.script = play_roles
    agent = patient(await start_proxy(fold=EAGER), headers={"X-Session-Id": "s"})
    for turn in range(40):
        agent.history.clear()
        agent.add_user(f"Turn {turn} of a log that is rebuilt each time. " * 1000)
        agent.history.append({"role": "assistant", "content": f"Seen {turn}."})
        await agent.say("Go on. " * 1500)
    assert 0 < len(upstream.role_calls) <= 2


async def test_old_images_retire_with_a_ref_and_recent_ones_stay(start_proxy, upstream):
    upstream.script = play_roles
    agent = patient(await start_proxy(fold=EAGER))
    for screen in range(21):
        await agent.say([{"type": "text", "text": f"Screen {screen}."}, IMAGE])
    view = upstream.requests[-1]
    assert CHECKPOINT in view.text
    assert "m00001" in view.text
    assert view.last.images == 1
    assert sum(said.images for said in view.messages) < 10


@pytest.mark.parametrize("roles", ["working", "only summaries", "none"])
async def test_folds_alone_keep_a_conversation_inside_its_window(start_proxy, upstream, roles):
    def script(request):
        if roles == "working" or (roles, request.role) == ("only summaries", "summary"):
            return play_roles(request)
        return HttpError(500) if request.role else None

    upstream.script, upstream.window = script, 24_000
    await patient(await start_proxy(window=24_000, engines=["fold"])).work(70, size=2000)
    assert not upstream.rejections("overflow")
    view = upstream.requests[-1].text
    assert (CHECKPOINT in view) == (roles == "working")
    assert (diligent("summary", "") in view) == (roles == "only summaries")


async def test_a_fold_an_acp_block_and_a_nudge_share_one_request(start_proxy, upstream, protocol):
    upstream.script = play_roles
    agent = patient(await start_proxy(window=40_000, fold={"trigger_tokens": 28_000}), protocol)
    for _ in range(30):
        await agent.work(1, size=6000)
        if CHECKPOINT in upstream.requests[-1].text:
            break
    await agent.work(2, size=8000)
    upstream.queue(Answer(calls=[Call("acp_status")]), compress_newest_range, "Compressed.")
    await agent.work(0, task="Tidy up.")
    upstream.queue(*(Answer(calls=[Call("read", {"path": name})]) for name in ("a.py", "b.py")))
    await agent.say("Read two more.")
    await agent.answer(file_text(100, 26_000))
    # Between the nudge, at 75% of the window, and the digest's rewrite at 80%.
    room = 31_000 - upstream.requests[-1].tokens
    await agent.answer(file_text(101, int(room * CHARACTERS_PER_TOKEN)))
    assert "[Context notice" in upstream.requests[-1].text
    assert CHECKPOINT in upstream.requests[-1].text
    assert SUMMARY in upstream.requests[-1].text


async def test_a_small_window_under_a_large_system_prompt_does_not_thrash(start_proxy, upstream):
    upstream.script, upstream.window = play_roles, 32_000
    agent = patient(await start_proxy(window=32_000), system="Follow the rules. " * 3333)
    await agent.work(120, size=2000)
    requests = upstream.requests
    assert requests[0].tokens > 15_000
    assert not upstream.rejections("overflow")
    assert len(rewrites(requests)) <= 12
    assert len(upstream.role_calls) <= 10
    assert sum(r.cached for r in requests) > 0.9 * sum(r.tokens for r in requests)

"""Telling sessions apart: their rows, the filter, sub-agents, totals and troubles."""

import json
import re
from datetime import date

import pytest

from foldline.proxy.admin.listing.opening import Opening, opening_of
from foldline.proxy.wire.chat.wire import Chat
from tests.support.agent import STATUS_ERRORS
from tests.support.script import HttpError
from tests.support.visiting import foldline, visit, worked

CLAUDE = {"User-Agent": "claude-cli/2.1.0 (external, cli)", "X-Claude-Code-Session-Id": "lead"}
SHOP = "You help.\n - Primary working directory: /home/ann/my shop\n - Platform: linux"


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy()


@pytest.mark.parametrize(
    ("system", "users", "expected"),
    [
        (
            f"You are Claude Code. {SHOP}",
            ["<system-reminder>\nRules.\n</system-reminder>\nFix   the\ncart."],
            Opening("Fix the cart.", "Claude Code", "/home/ann/my shop"),
        ),
        (
            "You are Codex.",
            [
                "# AGENTS.md instructions for /src\nBe brief.",
                "<environment_context>\n<cwd>C:\\src</cwd>\n</environment_context>",
                "<b>Bold</b> is broken.",
            ],
            Opening("<b>Bold</b> is broken.", "Codex", "C:\\src"),
        ),
        (
            "",
            ["This is the Qwen Code.\nI'm currently working in the directory: /q\n", "Hello."],
            Opening("Hello.", "", "/q"),
        ),
    ],
)
def test_the_opening_gives_the_user_s_own_words(system, users, expected):
    head = Chat().describe(json.dumps({"role": "system", "content": system}).encode())
    assert opening_of([head, *map(Chat().user, users)]) == expected


async def test_rows_are_named_and_filtered_only_behind_the_token(proxy, database):
    await proxy.agent(headers=CLAUDE, system=SHOP).say("Fix the cart.")
    await worked(proxy, 0, "other", task="Write a poem.")
    [row] = (await proxy.get("/admin/sessions?filter=CART+claude+shop"))["sessions"]
    assert [row[name] for name in ("prompt", "agent", "folder")] == [
        "Fix the cart.",
        "Claude Code",
        "/home/ann/my shop",
    ]
    for path in ("/status", "/status/lead"):
        assert not re.search("cart|shop|[cC]laude", (await visit(proxy, path, admin=False)).text)
    listed = (await foldline(database, "status", "--filter", "poem")).stdout
    assert ("Write a poem." in listed, "cart" in listed) == (True, False)


async def test_sub_agents_are_listed_under_their_parent(proxy):
    await proxy.agent(headers=CLAUDE).say("The parent's task.")
    await proxy.agent(headers={"Thread-Id": "top"}).say("Another parent.")
    await proxy.agent(headers={"Thread-Id": "sub", "X-Codex-Parent-Thread-Id": "top"}).say("Mid.")
    await proxy.agent(headers={"Thread-Id": "low", "X-Codex-Parent-Thread-Id": "sub"}).say("Low.")
    await proxy.agent(headers=CLAUDE | {"X-Claude-Code-Agent-Id": "a1"}).say("An errand.")
    rows = re.findall(r'<tr data-key="(.+?)-\w+" class="(.*?)"', await proxy.get("/ui"))
    assert rows == [
        ("lead", ""),
        ("lead.a1", "sub-agent"),
        ("top", ""),
        ("sub", "sub-agent"),
        ("low", "sub-agent"),
    ]


async def test_totals_follow_new_turns_and_deletions(proxy, database):
    agent = await worked(proxy, 1, "one", key="first")
    await worked(proxy, 0, "two", key="second", model="other-model")

    async def turns(by):
        groups = (await proxy.get(f"/admin/totals?by={by}"))["groups"]
        cost = (await proxy.get("/status"))["totals"]["cost"]
        assert sum(group["cost"] for group in groups) == pytest.approx(cost)
        return {group["name"]: group["turns"] for group in groups}

    assert sorted((await turns("credential")).values()) == [1, 2]
    agent.model = "other-model"
    await agent.say("Another model.")
    assert await turns("model") == {"mock-model": 2, "other-model": 2}
    await foldline(database, "delete", "two")
    assert await turns("model") == {"mock-model": 2, "other-model": 1}
    assert await turns("day") == {date.today().isoformat(): 3}
    assert await turns("agent") == {"AsyncOpenAI/Python": 3}
    printed = json.loads((await foldline(database, "status", "--by", "day", "--json")).stdout)
    assert printed == await proxy.get("/admin/totals?by=day")
    assert (await visit(proxy, "/admin/totals?by=colour")).status == 400


async def test_errors_and_requests_that_passed_through_are_explained(proxy, upstream, database):
    upstream.queue(HttpError(401))
    with pytest.raises(STATUS_ERRORS):
        await worked(proxy, 0, "refused")
    await proxy.agent(headers={"X-Foldline-Engines": "none"}).say("Untouched.")
    await proxy.restart()
    for text in (await proxy.get("/ui"), (await foldline(database, "status")).stdout):
        assert "1 request of 1 failed. The latest got 401 Unauthorized." in text
        assert "1 request passed through untouched: no engine is on. Take `none` out" in text
    assert [event["status"] for event in (await proxy.get("/status/refused"))["events"]] == [401]
    assert "answered 401" in (await foldline(database, "status", "--line", "refused")).stdout


async def test_a_learned_limit_is_shown_with_its_evidence(proxy, upstream):
    upstream.window = 12_000
    await worked(proxy, 14)
    learned = (await proxy.get("/status"))["learned"]
    [lesson] = [lesson for lesson in learned if lesson["topic"] == "window"]
    assert (lesson["value"], bool(lesson["evidence"])) == (12_000, True)
    assert lesson in (await proxy.get("/status/task"))["learned"]
    assert "window of 12,000 tokens" in await proxy.get("/ui/sessions/task")


async def test_the_headline_is_the_way_in_and_then_a_replay_s_estimate(proxy, database, tmp_path):
    empty = await proxy.get("/ui")
    assert f"{proxy.url}/v1" in empty and "foldline run -- " in empty
    messages = [{"role": role, "content": "word " * 500} for role in ("user", "assistant") * 2]
    (tmp_path / "chat.json").write_text(json.dumps({"messages": messages}))
    await foldline(database, "replay", tmp_path / "chat.json")
    assert re.search(r"Would have cost</dt><dd[^>]*>[1-9]", await proxy.get("/ui"))
    assert "was replayed" in await proxy.get("/ui/sessions/chat/turns/2")

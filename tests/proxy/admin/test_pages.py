import html

import pytest

from tests.support.agent import STATUS_ERRORS
from tests.support.script import Answer, Call, HttpError
from tests.support.visiting import HOSTILE, visit, worked

TABS = ("view", "turns", "blocks", "carriers", "branches", "events")


async def test_every_tab_is_served_for_a_long_a_failed_and_a_side_session(
    start_proxy, upstream, protocol
):
    proxy = await start_proxy(window=20_000, engines=["digest"])
    await worked(proxy, 20, "long", protocol)
    upstream.queue(HttpError(500))
    with pytest.raises(STATUS_ERRORS):
        await worked(proxy, 0, "failed", protocol)
    await worked(proxy, 0, "side", protocol, tools=(), system="You are a title generator.")
    for name in ("long", "failed", "side"):
        for tab in TABS:
            assert "of a baseline of" in await proxy.get(f"/ui/sessions/{name}?tab={tab}")
    assert (await visit(proxy, "/ui/sessions/long?tab=base")).status == 404


async def test_text_from_a_conversation_or_a_url_is_escaped(start_proxy):
    proxy = await start_proxy()
    await worked(proxy, 0, task=HOSTILE, model=HOSTILE)
    for path in ("", "/sessions/task", "/sessions/task/refs/m1", "/search?q=%3Cscript%3Ealert(1)"):
        text = await proxy.get(f"/ui{path}")
        assert "<script>alert" not in text
        assert r"\x1b[31mred" in html.unescape(text)
    assert "<b>" not in (await visit(proxy, "/ui/sessions/%3Cb%3E")).text


async def test_the_view_marks_what_only_the_model_saw(start_proxy, upstream):
    proxy = await start_proxy(window=20_000, engines=["acp"])
    agent = await worked(proxy, 1)
    upstream.queue(Answer(calls=[Call("acp_status")]), "Plenty of room.")
    await agent.say("How full is it?")
    await agent.work(1, size=200_000)
    view = (await proxy.get("/admin/sessions/task/view"))["view"]
    assert {"hidden round", "shortened"} <= {item["sent"] for item in view}
    [shortened] = [item for item in view if item["text"].startswith("# secret_2")]
    assert shortened["text"] in upstream.requests[-1].text
    original = await proxy.get(f"/admin/sessions/task/refs/{shortened['ref']}")
    assert len(original["parts"][0]["text"]) == 200_000


async def test_an_unchanged_session_is_not_rendered_again(start_proxy):
    proxy = await start_proxy()
    agent = await worked(proxy, 1)
    known = {"If-None-Match": (await visit(proxy, "/ui/sessions/task")).headers["ETag"]}
    assert (await visit(proxy, "/ui/sessions/task", headers=known)).status == 304
    await agent.say("More.")
    assert (await visit(proxy, "/ui/sessions/task", headers=known)).status == 200

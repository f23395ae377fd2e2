"""The dashboard in the system's Chromium."""

import shutil
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.visiting import (
    HOSTILE,
    SUMMARY,
    answer_roles,
    folded,
    rolled_over,
    visit,
    worked,
)

pytestmark = pytest.mark.external
expect.set_options(timeout=30_000)  # a page looks for news only every two seconds

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
TABS = ("view", "turns", "blocks", "carriers", "branches", "events")
DOT = "R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs="  # a GIF of one pixel
PAGES = [
    "/ui",
    *(f"/ui/sessions/task?tab={tab}" for tab in TABS),
    "/ui/sessions/task/refs/m1",
    "/ui/sessions/task/refs/b1",
    "/ui/sessions/task/turns/3",
    "/ui/totals?by=model",
    "/ui/search?q=script",
]


@pytest.fixture
async def proxy(start_proxy, upstream):
    upstream.script = answer_roles
    return await start_proxy(window=40_000, engines=["digest", "fold"])


@pytest.fixture
async def page(proxy):
    """Signed in. Fails the test on a script error, a dialog or a request to anywhere else."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    assert program, "Install Chromium."
    troubles = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=OFFLINE)
        page = await browser.new_page(base_url=proxy.url)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: troubles.append(dialog) or dialog.dismiss())
        page.on("console", lambda line: "Security Policy" in line.text and troubles.append(line))
        page.on("request", lambda sent: sent.url.startswith(proxy.url) or troubles.append(sent))
        await page.goto(f"/ui?token={proxy.server.token}")
        yield page
        await browser.close()
    assert not troubles


async def test_a_digest_opens_onto_its_originals(proxy, page):
    await worked(proxy, 40)
    await page.get_by_role("link", name="Read the files.").click()
    status = await proxy.get("/status/task")
    assert await page.locator("path.rewrite").count() == status["rewrites"] > 0
    await expect(page.locator(".tile").first).to_contain_text("of a baseline of")
    digest = page.locator("details.digest").first
    await digest.locator("summary").click()
    original = digest.locator("details.tool").first
    await original.locator("summary").click()
    await expect(original.locator("pre")).to_contain_text("def f1_99(value)")
    await digest.locator("pre").first.get_by_role("link", name="m00002").first.click()
    await expect(page.locator("h1")).to_contain_text("m00002")
    await expect(page.locator(".arguments")).to_have_text("pathsrc/file_1.py")
    await page.get_by_role("link", name="Next message").click()
    await expect(page.locator("#original")).to_contain_text("# secret_1")
    await page.get_by_role("link", name="Previous message").click()
    await expect(page.locator("h1")).to_contain_text("m00002")


async def test_paging_through_originals_keeps_the_place(proxy, page):
    agent = proxy.agent(headers={"X-Session-Id": "task"})
    await agent.work(32, size=500)
    asked = {"from": "m2", "to": "m57", "summary": SUMMARY}
    await visit(proxy, "/admin/sessions/task/compress", "POST", json=asked)
    await agent.say("Go on.")
    await page.goto("/ui/sessions/task")
    summary = page.locator("details.summary")
    await summary.locator("summary").first.click()
    await summary.get_by_role("link", name="Next").click()
    await expect(summary).to_contain_text("51–56 of 56")
    await expect(summary.locator("details").first).to_be_in_viewport()
    assert page.url.endswith("/ui/sessions/task")


async def test_a_turn_is_picked_from_the_chart_or_the_list_and_searched(proxy, page):
    await worked(proxy, 40)
    await page.goto("/ui/sessions/task")
    await page.locator(".chart rect").nth(2).click()
    await expect(page.locator("h1")).to_have_text("Turn 3 of 41")
    await page.get_by_label("Words to look for").fill("f2_77")
    await page.keyboard.press("Enter")
    await expect(page.locator("#verdict")).to_contain_text("In view.")
    await page.goto("/ui/sessions/task?tab=turns")
    await page.get_by_label("Turn number").fill("40")
    await page.keyboard.press("Enter")
    await page.get_by_role("link", name="Next turn").click()
    await expect(page.locator("#unseen")).to_contain_text("# secret_2 ")
    await page.get_by_label("Words to look for").fill("f2_77")
    await page.keyboard.press("Enter")
    await expect(page.locator("#verdict")).to_contain_text("Not in view. The client sent")
    await page.locator("#verdict").get_by_role("link", name="m00005").click()
    await expect(page.locator("#original")).to_contain_text("f2_77")


async def test_an_image_is_shown_in_its_message_and_in_the_view(proxy, page):
    image = {"type": "image_url", "image_url": {"url": f"data:image/gif;base64,{DOT}"}}
    await worked(proxy, 0, task=[{"type": "text", "text": "What is this?"}, image])
    for path in ("/ui/sessions/task/refs/m1", "/ui/sessions/task/turns/1"):
        await page.goto(path)
        if "turns" in path:
            await page.locator("[data-key=m00001] summary").click()
        await expect(page.locator("main img")).to_have_js_property("naturalWidth", 1)


async def test_a_parallel_sub_agent_never_swaps_the_open_view(proxy, page):
    agent = await worked(proxy, 1)
    await page.goto("/ui/sessions/task")
    helper = proxy.agent(headers=agent.headers, system="You are a sub-agent.")
    await helper.say("Count the lines.")
    await expect(page.locator("[data-key=family]")).to_contain_text("Count the lines. sub-agent")
    for _ in ("followed", "loaded afresh"):
        await expect(page.locator("#view")).to_contain_text(agent.heard.text)
        await expect(page.locator("#view")).to_contain_text(agent.system)
        await page.reload()
    await page.get_by_role("link", name="Count the lines.").click()
    await expect(page.locator("#view")).to_contain_text(helper.system)


async def test_the_list_is_filtered_and_a_deleted_session_says_so(proxy, page):
    await worked(proxy, 0, task="Fix the cart.")
    await worked(proxy, 0, "other", task="Write a poem.")
    await page.get_by_label("Filter the sessions").fill("cart")
    await page.keyboard.press("Enter")
    await expect(page.locator(".sessions tbody tr")).to_have_count(1)
    await page.get_by_role("link", name="Fix the cart.").click()
    await expect(page.locator("h1")).to_have_text("Fix the cart.")
    await visit(proxy, "/admin/sessions/task", "DELETE")
    await expect(page.locator("main")).to_contain_text("has been deleted")


async def test_a_page_follows_the_agent_and_keeps_what_is_open(proxy, page):
    agent = await worked(proxy, 2)
    await page.goto("/ui/sessions/task")
    row = page.locator("[data-key=m00003]")
    await row.locator("summary").click()
    await row.locator("pre").evaluate("text => text.scrollTop = 300")
    await page.get_by_role("searchbox").fill("half typed")
    for turns in (1, 40):
        await agent.work(turns)
        await expect(page.locator("main")).to_contain_text(agent.heard.text)
        assert await row.locator("pre").evaluate("text => text.scrollTop") == 300
    await expect(row).to_contain_class("gone")
    await expect(page.get_by_role("searchbox")).to_have_value("half typed")
    await row.locator("summary").click()
    await agent.say("And one more.")
    await expect(row).to_have_count(0)
    followed = await page.locator("main").inner_text()
    await page.reload()
    assert followed == await page.locator("main").inner_text()
    await proxy.stop()
    await expect(page.get_by_text("not updating")).to_be_visible()


async def test_carriers_show_their_versions(proxy, page):
    agent = await worked(proxy, 6)
    for _ in range(2):
        await visit(proxy, "/admin/sessions/task/fold", "POST")
        await folded(proxy, agent)
        await agent.work(4)
    await page.goto("/ui/sessions/task")
    await page.get_by_role("link", name="Carriers").click()
    await expect(page.get_by_text("v1", exact=True)).to_be_hidden()
    await page.get_by_text("Earlier versions").click()
    await page.locator(".earlier a.ref").first.click()
    await expect(page.locator("h1")).to_contain_text("checkpoint")


async def test_branches_and_generations_are_listed(proxy, page, upstream):
    agent = await worked(proxy, 2)
    twin = agent.fork(3)
    await twin.say("Try another way.")
    agent.headers["X-Foldline-Engines"] = "continuity"
    await rolled_over(upstream, agent)
    await page.goto("/ui/sessions/task?tab=branches")
    await expect(page.locator("main")).to_contain_text("before the dig")
    await expect(page.locator("main")).to_contain_text("a fresh start")
    await page.get_by_role("row").filter(has_text="leaves after").get_by_role("link").first.click()
    await expect(page.locator("main")).to_contain_text(twin.heard.text)


async def test_search_and_export(proxy, page):
    agent = await worked(proxy, 4)
    await page.goto("/ui/sessions/task")
    async with page.expect_download() as started:
        await page.get_by_role("link", name="Markdown").click()
    assert agent.heard.text in Path(await (await started.value).path()).read_text()
    await page.get_by_role("searchbox").fill("f3_99")
    await page.keyboard.press("Enter")
    await page.locator(".hits summary").first.click()
    await expect(page.locator("mark")).to_have_text("f3_99")
    await expect(page.locator("mark")).to_be_in_viewport()


async def test_every_page_shows_markup_as_text_and_fits_a_phone(proxy, page):
    agent = await worked(proxy, 6, task=HOSTILE + "x" * 300, model=HOSTILE)
    await visit(proxy, "/admin/sessions/task/fold", "POST")
    await folded(proxy, agent)
    await page.set_viewport_size({"width": 360, "height": 740})
    for path in PAGES:
        await page.goto(path)
        await expect(page.locator("main")).to_contain_text("<script>alert(1)</script>")
        assert await page.locator("main script, main img").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") == 360, path
        for button in await page.get_by_role("button").all():
            assert (await button.bounding_box())["height"] < 45, path  # its label is on one line


async def test_it_follows_the_colour_scheme(page):
    reds = {}
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        colour = await page.evaluate("getComputedStyle(document.body).backgroundColor")
        reds[scheme] = int(colour.removeprefix("rgb(").partition(",")[0])
    assert reds["dark"] < 60 < 200 < reds["light"]


async def test_signing_out_and_in_with_the_whole_link_returns_to_the_page(proxy, page):
    await worked(proxy, 1)
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.locator("h1")).to_have_text("Sign in")
    await page.goto("/ui/sessions/task/turns/2?q=secret")
    for pasted, shown in (("wrong", "not the token"), (f"{proxy.url}/ui?token=", "Turn 2 of 2")):
        await page.get_by_label("Admin token").fill(pasted + proxy.server.token)
        await page.get_by_role("button").click()
        await expect(page.locator("main")).to_contain_text(shown)
    assert page.url == f"{proxy.url}/ui/sessions/task/turns/2?q=secret"
    [cookie] = await page.context.cookies()
    assert cookie["expires"] > 0  # it outlasts the browser

"""The dashboard in the system's Chromium."""

import shutil
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.visiting import HOSTILE, answer_roles, folded, rolled_over, visit, worked

pytestmark = pytest.mark.external
expect.set_options(timeout=30_000)  # a page looks for news only every two seconds

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
TABS = ("view", "blocks", "carriers", "branches", "events")
PAGES = [
    "/ui",
    *(f"/ui/sessions/task?tab={tab}" for tab in TABS),
    "/ui/sessions/task/refs/m1",
    "/ui/sessions/task/refs/b1",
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
    await page.get_by_role("link", name="task-").click()
    status = await proxy.get("/status/task")
    dots = await page.locator("path.rewrite").evaluate_all("all => all.map(p => p.outerHTML)")
    assert "".join(dots).count("h0") == status["rewrites"] > 0
    await expect(page.locator(".tile").first).to_contain_text("of a baseline of")
    digest = page.locator("details.digest")
    await digest.locator("summary").click()
    original = digest.locator("details.tool").first
    await original.locator("summary").click()
    await expect(original.locator("pre")).to_contain_text("def f1_99(value)")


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
    await page.get_by_role("searchbox").fill("secret_3")
    await page.keyboard.press("Enter")
    await page.locator(".hits summary").first.click()
    await expect(page.locator("pre")).to_contain_text("def f3_99(value)")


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


async def test_it_follows_the_colour_scheme(page):
    reds = {}
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        colour = await page.evaluate("getComputedStyle(document.body).backgroundColor")
        reds[scheme] = int(colour.removeprefix("rgb(").partition(",")[0])
    assert reds["dark"] < 60 < 200 < reds["light"]


async def test_the_token_can_be_pasted(proxy, page):
    await page.context.clear_cookies()
    await page.goto("/ui")
    await page.get_by_label("Admin token").fill(proxy.server.token)
    await page.get_by_role("button").click()
    await expect(page.locator("h1")).to_have_text("Sessions")
    assert page.url == f"{proxy.url}/ui"

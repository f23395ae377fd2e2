import pytest

from foldline.proxy.admin.gate import dashboard_link
from tests.support.visiting import SUMMARY, visit, worked

TEXT_PATHS = [
    "/ui",
    "/ui/search?q=walrus",
    "/ui/sessions/task",
    "/ui/sessions/task/refs/m1",
    "/ui/sessions/task/export",
    "/ui/totals",
    "/ui/sessions/task/turns/1",
    "/ui/sessions/task/turns/1/request",
    "/status?filter=walrus",
    "/admin/totals",
    "/admin/sessions/task/turns",
    "/admin/sessions/task/turns/1",
    "/admin/sessions/task/turns/1/request",
    "/admin/sessions",
    "/admin/search?q=walrus",
    "/admin/sessions/task",
    "/admin/sessions/task/view",
    "/admin/sessions/task/refs/m1",
    "/admin/sessions/task/export",
]
FIGURE_PATHS = ["/status", "/status/task", "/metrics"]
CHANGES = [
    ("POST", "/admin/sessions/task/fold"),
    ("POST", "/admin/sessions/task/compress"),
    ("DELETE", "/admin/sessions/task"),
]


@pytest.fixture
async def proxy(start_proxy):
    proxy = await start_proxy()
    await worked(proxy, 12, task="Find the walrus.")
    return proxy


async def test_text_and_changes_need_the_token(proxy):
    for method, path in [*(("GET", path) for path in TEXT_PATHS), *CHANGES]:
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            seen = await visit(proxy, path, method, admin=False, headers=headers)
            assert seen.status == 401, path
            assert "Find the" not in seen.text
    for path in TEXT_PATHS:
        assert (await visit(proxy, path)).status == 200, path


async def test_status_holds_what_was_written_from_a_conversation_only_with_the_token(proxy):
    asked = {"from": "m2", "to": "m9", "summary": SUMMARY, "topic": "walrus hunt"}
    await visit(proxy, "/admin/sessions/task/compress", "POST", json=asked)
    for path in FIGURE_PATHS:
        seen = await visit(proxy, path, admin=False)
        assert seen.status == 200
        assert "walrus" not in seen.text
    assert "walrus hunt" in (await visit(proxy, "/status/task")).text


async def test_off_loopback_figures_need_the_token_and_health_does_not(proxy):
    proxy.server.access.local = False
    for path in FIGURE_PATHS:
        assert (await visit(proxy, path, admin=False)).status == 401
        assert (await visit(proxy, path)).status == 200
    assert (await visit(proxy, "/healthz", admin=False)).json["service"] == "foldline"


@pytest.mark.parametrize("header", [{"Host": "other.example"}, {"Origin": "http://other.example"}])
async def test_another_site_is_refused_even_with_the_token(proxy, header):
    for path in [*TEXT_PATHS, *FIGURE_PATHS, "/healthz", "/favicon.ico"]:
        assert (await visit(proxy, path, headers=header)).status == 403, path


async def test_the_link_sets_a_cookie_that_only_reads_the_dashboard(proxy):
    token = proxy.server.token
    seen = await visit(proxy, f"/ui/search?q=walrus&token={token}", admin=False)
    assert (seen.status, seen.headers["Location"]) == (303, "/ui/search?q=walrus")
    cookie, *attributes = seen.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Lax", "Path=/ui"} <= set(attributes)
    assert token not in cookie
    signed = {"admin": False, "headers": {"Cookie": cookie}}
    page = await visit(proxy, "/ui/sessions/task", **signed)
    assert "Find the walrus." in page.text
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
    for method, path in CHANGES:
        assert (await visit(proxy, path, method, **signed)).status == 401


async def test_a_wrong_link_sets_no_cookie(proxy):
    seen = await visit(proxy, "/ui?token=wr%C3%B6ng", admin=False)
    assert seen.status == 401
    assert "Set-Cookie" not in seen.headers


async def test_no_own_path_reaches_the_upstream(proxy, upstream):
    before = len(upstream.received)
    for root in ("/ui", "/admin", "/status", "/metrics", "/healthz", "/favicon.ico", "/%75i"):
        for rest in ("", "/", "/x/y", "/v1/chat/completions", "/a%0Ab/c"):
            for method in ("GET", "POST", "PUT", "OPTIONS"):
                assert (await visit(proxy, root + rest, method)).status in (200, 404)
    assert len(upstream.received) == before


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [("/ui/search%3Fq%3Dx", "/ui/search?q=x"), ("//other.example", "/ui"), ("/ui%0D%0Ax", "/ui")],
)
async def test_signing_in_lasts_and_leads_only_to_the_dashboard(start_proxy, wanted, reached):
    proxy = await start_proxy()
    pasted = {"token": f" Dashboard: {proxy.url}/ui?token={proxy.server.token}\r\n"}
    seen = await visit(proxy, f"/ui/sign-in?next={wanted}", "POST", admin=False, data=pasted)
    assert (seen.status, seen.headers["Location"]) == (303, reached)
    assert "Max-Age=7776000" in seen.headers["Set-Cookie"]


async def test_a_token_that_the_operator_set_is_not_in_the_link(start_proxy):
    proxy = await start_proxy(admin_token="chosen-by-the-operator")
    assert "chosen" not in dashboard_link(proxy.url, proxy.server)
    assert (await visit(proxy, "/ui?token=chosen-by-the-operator", admin=False)).status == 303


async def test_an_unknown_dashboard_path_gets_the_error_page(start_proxy):
    seen = await visit(await start_proxy(), "/ui/nothing")
    assert (seen.status, "<h1>Not found</h1>" in seen.text) == (404, True)

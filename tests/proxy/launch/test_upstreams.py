import aiohttp
import pytest

from foldline.proxy.http.routes import BUILT_IN, Routes
from foldline.proxy.launch.invocation import LaunchError
from foldline.proxy.launch.upstreams import INHERITED, Upstreams

PROXY = "http://proxy.invalid"


@pytest.mark.parametrize(
    "base",
    [
        *BUILT_IN.values(),
        "https://a.example/v1/",
        "https://a.example:8443/v1/account/gateway",
        "https://a.example/v1beta/openai",
        "https://[2001:db8::1]/team%2Fone/v1",
    ],
)
@pytest.mark.parametrize(
    ("endpoint", "anthropic"),
    [("/chat/completions", False), ("/responses?api-version=1", False), ("/v1/messages", True)],
)
def test_a_request_is_routed_to_the_url_that_it_had_before(base, endpoint, anthropic):
    routes = Routes(None, {})
    base = base.rstrip("/").removesuffix("/v1") if anthropic else base
    pointed = Upstreams(routes, PROXY, {}).via(base).rstrip("/") + endpoint
    direct = base.rstrip("/") + endpoint
    assert str(routes.resolve(pointed.removeprefix(PROXY), anthropic).url) == direct


def test_agents_can_still_recognise_their_provider():
    pointed = Upstreams(Routes(None, {}), PROXY, {}).via(BUILT_IN["chatgpt"])
    assert "chatgpt.com" in pointed
    assert pointed.endswith("/backend-api/codex")


def test_a_run_inside_another_does_not_depend_on_it():
    outer, routes = Upstreams(Routes(None, {}), "http://outer.invalid", {}), Routes(None, {})
    inherited = outer.via("https://a.example/v1")
    pointed = Upstreams(routes, PROXY, {INHERITED: outer.inherited}).via(inherited)
    route = routes.resolve(f"{pointed.removeprefix(PROXY)}/responses", False)
    assert str(route.url) == "https://a.example/v1/responses"


@pytest.mark.parametrize(
    "url", ["a.example/v1", "ftp://a.example", "http://a:port", "https://me:secret@a.example"]
)
def test_a_bad_url_is_refused_without_showing_a_password(url):
    with pytest.raises(LaunchError, match="base URL") as refusal:
        Upstreams(Routes(None, {}), PROXY, {}).via(url)
    assert "secret" not in str(refusal.value)


async def test_only_the_registrars_secret_url_adds_an_upstream():
    routes = Routes(None, {})
    async with Upstreams(routes, PROXY, {}).registrar() as url:
        for target, status in ((url[:-1], 404), (url, 200)):
            async with aiohttp.request("POST", target, data="https://a.example/x") as reply:
                assert reply.status == status
            assert ("https://a.example" in routes.named.values()) == (status == 200)

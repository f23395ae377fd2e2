import json
from base64 import urlsafe_b64encode

import pytest

from tests.support.agent import STATUS_ERRORS

AUTH = "https://api.openai.com/auth"


def token(claims):
    return f"e30.{urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.signature"


@pytest.fixture
async def proxy(start_proxy, upstream):
    return await start_proxy(upstream=f"{upstream.url}/backend-api/codex")


async def test_a_request_that_shows_data_residency_is_never_forwarded(proxy, upstream):
    for shown in (
        {"key": token({AUTH: {"chatgpt_compute_residency": "eu"}})},
        {"key": token({"chatgpt_data_residency": "eu"})},
        {"headers": {"x-openai-account-routing-override": "us_cr"}},
        {"headers": {"x-openai-internal-codex-residency": "us"}},
    ):
        with pytest.raises(STATUS_ERRORS, match="has data residency") as raised:
            await proxy.agent("responses", **shown).say("Hello.")
        assert raised.value.status_code == 403
    assert not upstream.received


async def test_other_logins_are_carried(proxy):
    unconstrained = token({AUTH: {"chatgpt_compute_residency": "no_constraint"}})
    for key in (unconstrained, token([]), "not.a token.at all", "sk-plain"):
        assert (await proxy.agent("responses", key=key).say("Hello.")).text

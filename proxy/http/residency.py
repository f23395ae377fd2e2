"""ChatGPT workspaces that keep their data in one region.

Codex sends such a workspace's requests to the region's own servers, but only when it talks to
ChatGPT directly. Through a proxy they could leave the region, so they are refused.
"""

import json
from base64 import urlsafe_b64decode
from collections.abc import Mapping
from functools import lru_cache

from foldline.proxy.errors import ProxyError
from foldline.proxy.http.routes import Route
from foldline.proxy.wire.values import mapping

CHATGPT_PATH = "/backend-api/codex"
HEADERS = ("X-Openai-Account-Routing-Override", "X-Openai-Internal-Codex-Residency")
CLAIMS = ("chatgpt_data_residency", "chatgpt_compute_residency")
REFUSAL = (
    "This ChatGPT workspace has data residency ({region}). Its requests are not routed to that "
    "region when they go through a proxy, so foldline does not carry them. Use this workspace "
    "without foldline, or sign in with another workspace or an API key."
)


def check(route: Route, headers: Mapping[str, str]) -> None:
    """Raises `ProxyError` if a request to ChatGPT shows such a workspace."""
    if CHATGPT_PATH not in route.base:
        return
    token = headers.get("Authorization", "").rpartition(" ")[2]
    stated = [headers.get(name) for name in HEADERS]
    if region := region_among(*stated) or region_in_token(token):
        raise ProxyError(403, "data_residency", REFUSAL.format(region=region))


def region_among(*values: object) -> str:
    """The first value that names a region; empty if none does."""
    for value in values:
        if isinstance(value, str) and value.lower() not in ("", "no_constraint"):
            return ascii(value[:80])
    return ""


@lru_cache(maxsize=64)
def region_in_token(token: str) -> str:
    """The region that a login's JSON Web Token names. The signature is ChatGPT's to verify."""
    try:
        claims = mapping(json.loads(urlsafe_b64decode(token.split(".")[1] + "==")))
    except (IndexError, ValueError, RecursionError):
        return ""
    claims |= mapping(claims.get("https://api.openai.com/auth"))
    return region_among(*map(claims.get, CLAIMS))

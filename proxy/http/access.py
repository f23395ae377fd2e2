"""Who is calling, and what they may see."""

import hmac
import ipaddress
import secrets
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Self
from urllib.parse import urlsplit

from aiohttp import web

from foldline.proxy.config import Settings
from foldline.proxy.errors import ProxyError
from foldline.storage.store import Store

CREDENTIALS = ("authorization", "api-key", "subscription-key")  # how the headers' names end
QUERY_CREDENTIALS = ("key", "api-key", "api_key")


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Access:
    def __init__(self, salt: str, token: str, host: str, allowed_hosts: Sequence[str]) -> None:
        self.token = token
        self.local = is_loopback(host)
        self._salt = salt.encode()
        self._allowed = {name.lower() for name in allowed_hosts}
        self._trusted = lru_cache(maxsize=64)(self._is_ours)

    @classmethod
    async def open(cls, settings: Settings, store: Store) -> Self:
        async def secret(name: str) -> str:
            fresh = secrets.token_urlsafe(24)
            return await store.setting(name, fresh) or fresh

        given = settings.admin_token
        token = given.get_secret_value() if given else await secret("admin_token")
        return cls(await secret("salt"), token, settings.host, settings.allowed_hosts)

    def owner(self, request: web.BaseRequest) -> str:
        """A salted hash of the request's credential."""
        values = [
            value.removeprefix("Bearer ")
            for name, value in request.headers.items()
            if name.lower().endswith(CREDENTIALS)
        ]
        if request.query_string:
            values += [request.query.get(name, "") for name in QUERY_CREDENTIALS]
        credential = "\n".join(sorted(set(values) - {""})).encode(errors="surrogateescape")
        return blake2b(credential, key=self._salt, digest_size=16).hexdigest()

    def check_site(self, request: web.BaseRequest) -> None:
        """On loopback, refuse what a web page could send through the user's browser."""
        if not self.local:
            return
        for name, prefix in (("Host", "//"), ("Origin", "")):
            value = request.headers.get(name)
            if value is not None and not self._trusted(prefix + value):
                message = (
                    f"The {name} header is not this machine. Add it to allowed_hosts if it is."
                )
                raise ProxyError(403, "foreign_site", message)

    def is_admin(self, presented: str) -> bool:
        return hmac.compare_digest(presented.encode(errors="replace"), self.token.encode())

    def _is_ours(self, url: str) -> bool:
        try:
            host = urlsplit(url).hostname or ""
        except ValueError:
            return False
        return is_loopback(host) or host in self._allowed

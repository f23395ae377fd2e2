"""Where a client's request goes, and with which headers."""

from dataclasses import dataclass

from foldline.proxy.http.routes import Route
from foldline.proxy.upstream.client import Headers
from foldline.proxy.wire.protocol import Additions, Wire


@dataclass(frozen=True, slots=True)
class Destination:
    route: Route
    headers: Headers  # the client's, as they go upstream

    @property
    def is_subscription(self) -> bool:
        """Whether the credential is a Claude or ChatGPT login, and not a key that pays by token."""
        claude_login = "oauth" in self.headers.get("anthropic-beta", "")
        return claude_login or "ChatGPT-Account-Id" in self.headers

    def headers_for(self, wire: Wire, additions: Additions) -> Headers:
        """The client's own headers unless the additions need more, so copy before changing them."""
        needed = wire.headers(additions)
        if not needed:
            return self.headers
        headers = self.headers.copy()
        for name, value in needed.items():
            listed = ",".join([*headers.getall(name, ()), value])
            words = [word.strip() for word in listed.split(",")]
            headers[name] = ",".join(dict.fromkeys(words))
        return headers

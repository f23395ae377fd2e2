"""From a request's path to its upstream URL and protocol."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

from yarl import URL

from foldline.proxy.errors import ProxyError
from foldline.proxy.wire.chat.wire import Chat
from foldline.proxy.wire.messages.wire import Messages
from foldline.proxy.wire.protocol import Wire
from foldline.proxy.wire.responses.wire import Responses

BUILT_IN = {
    "openai": "https://api.openai.com/v1",
    "chatgpt": "https://chatgpt.com/backend-api/codex",
    "deepseek": "https://api.deepseek.com",
    "anthropic": "https://api.anthropic.com",
    "openrouter": "https://openrouter.ai/api/v1",
}
WIRES: dict[str, Wire] = {wire.name: wire for wire in (Chat(), Messages(), Responses())}
COUNTING = {"/messages/count_tokens": "messages", "/responses/input_tokens": "responses"}


@dataclass(frozen=True, slots=True)
class Route:
    url: URL
    base: str  # the URL up to the endpoint, where `/models` is
    wire: Wire | None  # None for a path that only passes through
    counts: bool = False  # it asks for a token count, not a reply


class Routes:
    def __init__(self, upstream: str | None, named: Mapping[str, str]) -> None:
        self.default = upstream
        self.named = {**({} if upstream else BUILT_IN), **named}
        self.resolve = lru_cache(maxsize=256)(self._resolve)

    def _resolve(self, target: str, anthropic: bool) -> Route:
        """`target` is the path and query, still percent-encoded."""
        path, _, query = target.partition("?")
        if not path.startswith("/") or ".." in unquote(path).replace("\\", "/").split("/"):
            raise ProxyError(400, "bad_path", "The path must start with / and hold no .. segment.")
        name, _, rest = path[1:].partition("/")
        base, rest = (self.named[name], f"/{rest}") if name in self.named else (self.default, path)
        if base is None:
            names = ", ".join(f"/{name}/v1" for name in self.named)
            message = f"No upstream for /{name}. Start with --upstream URL, or use one of {names}."
            raise ProxyError(404, "no_upstream", message)
        base, _, fixed = base.partition("?")
        wire, ending = _endpoint(rest.rstrip("/"))
        # OpenAI's base URLs include the version. Anthropic's clients add it themselves.
        adds_version = anthropic or (wire is WIRES["messages"] and rest.endswith(f"/v1{ending}"))
        versioned = rest.startswith("/v1/")
        while rest.startswith("/v1/"):
            rest = rest[3:]
        if versioned and adds_version and not base.endswith("/v1"):
            base += "/v1"
        query = "&".join(filter(None, (fixed, query)))
        url = URL(base + rest + (f"?{query}" if query else ""), encoded=True)
        return Route(url, (base + rest).rstrip("/").removesuffix(ending), wire, ending in COUNTING)


def error_wire(path: str, anthropic: bool) -> Wire:
    """The protocol in whose shape a request to this path expects its errors."""
    return _endpoint(path)[0] or WIRES["messages" if anthropic else "chat"]


def _endpoint(path: str) -> tuple[Wire | None, str]:
    for wire in WIRES.values():
        if path.endswith(wire.endpoint):
            return wire, wire.endpoint
    return next(((WIRES[n], end) for end, n in COUNTING.items() if path.endswith(end)), (None, ""))

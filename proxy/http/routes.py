"""From a request's path to its upstream URL and protocol."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, unquote, urlencode

from yarl import URL

from foldline.proxy.errors import ProxyError
from foldline.proxy.http.access import QUERY_CREDENTIALS
from foldline.proxy.wire.chat.wire import Chat
from foldline.proxy.wire.gemini import wire as gemini
from foldline.proxy.wire.messages.wire import Messages
from foldline.proxy.wire.protocol import Wire
from foldline.proxy.wire.responses.wire import Responses

BUILT_IN = {
    "openai": "https://api.openai.com/v1",
    "chatgpt": "https://chatgpt.com/backend-api/codex",
    "deepseek": "https://api.deepseek.com",
    "anthropic": "https://api.anthropic.com",
    "openrouter": "https://openrouter.ai/api/v1",
    "gemini": "https://generativelanguage.googleapis.com",
}
WIRES: dict[str, Wire] = {
    wire.name: wire for wire in (Chat(), Messages(), Responses(), gemini.Gemini())
}
VERSIONS = ("/v1", "/v1beta", "/v1beta1", "/v1alpha")
COUNTING = {"/messages/count_tokens": "messages", "/responses/input_tokens": "responses"}


@dataclass(frozen=True, slots=True)
class Route:
    url: URL  # its query may hold a key, so it is never logged or stored
    base: str  # the URL up to the endpoint, where `/models` is
    wire: Wire | None  # None for a path that only passes through
    counts: bool = False  # it asks for a token count, not a reply

    @property
    def key_query(self) -> str:
        """The query, less all but its credential. Empty if it has none."""
        keys = {name: key for name, key in self.url.query.items() if name in QUERY_CREDENTIALS}
        return f"?{urlencode(keys)}" if keys else ""

    def url_for(self, model: str) -> URL:
        """The URL for the same request to another model. Only Gemini's URLs name one."""
        if not model or not isinstance(self.wire, gemini.Gemini):
            return self.url
        method = self.url.raw_path.rpartition(":")[2]
        path = f"{self.base}/models/{quote(model.removeprefix('models/'))}:{method}"
        return _url(path, self.url.raw_query_string)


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
        upstream, rest = self._upstream_of(path)
        base, _, fixed_query = upstream.partition("?")
        query = "&".join(filter(None, (fixed_query, query)))
        wire, ending = _endpoint(rest.rstrip("/"), query)
        # OpenAI's base URLs include the version. Anthropic's and Google's clients add it.
        adds_version = (
            anthropic
            or (wire is WIRES["messages"] and rest.endswith(f"/v1{ending}"))
            or isinstance(wire, gemini.Gemini)
            or base == BUILT_IN["gemini"]
        )
        address = _joined(base, rest, adds_version)
        counts = ending.endswith((*COUNTING, gemini.COUNTING))
        return Route(_url(address, query), address.rstrip("/").removesuffix(ending), wire, counts)

    def _upstream_of(self, path: str) -> tuple[str, str]:
        """The upstream's base URL, and the path less the upstream's name."""
        name, _, rest = path[1:].partition("/")
        if name in self.named:
            return self.named[name], f"/{rest}"
        if self.default is None:
            names = ", ".join(f"/{name}" + "/v1" * (name != "gemini") for name in self.named)
            message = f"No upstream for /{name}. Start with --upstream URL, or use one of {names}."
            raise ProxyError(404, "no_upstream", message)
        return self.default, path


def error_wire(path: str, anthropic: bool) -> Wire:
    """The protocol in whose shape a request to this path expects its errors."""
    if wire := _endpoint(path, "")[0]:
        return wire
    if "/v1beta/" in path and "/openai/" not in path:
        return WIRES["gemini"]
    return WIRES["messages" if anthropic else "chat"]


def _endpoint(path: str, query: str) -> tuple[Wire | None, str]:
    """The wire that reads requests to this path, and the ending by which it is known."""
    for wire in WIRES.values():
        if found := wire.at(path, query):
            return found
    for ending, name in COUNTING.items():
        if path.endswith(ending):
            return WIRES[name], ending
    return None, ""


def _joined(base: str, path: str, adds_version: bool) -> str:
    """The base and the path, with the API's version in it no more than once."""
    version = base[base.rfind("/") :]
    if version in VERSIONS and path.startswith(f"{version}/"):
        path = path.removeprefix(version)
    versioned = path.startswith("/v1/")
    while path.startswith("/v1/"):
        path = path.removeprefix("/v1")
    if versioned and adds_version and version not in VERSIONS:
        base += "/v1"
    return base + path


def _url(address: str, query: str) -> URL:
    return URL(f"{address}?{query}" if query else address, encoded=True)

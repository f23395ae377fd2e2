"""What a request needs of the outside: an upstream to answer it, and a client to tell."""

from typing import Protocol

from foldline.engines.core.message import Message
from foldline.engines.core.steps import Answer, Ask
from foldline.engines.economics.report import Report
from foldline.proxy.errors import ProxyError
from foldline.proxy.request.outgoing import Outgoing
from foldline.proxy.wire.protocol import Additions, Failure, Round


class Transport(Protocol):
    """HTTP in the server, and a stand-in provider in `foldline replay`."""

    spoke: bool  # the client has seen part of the newest round, so it cannot be sent again
    retry_after: float  # the seconds that the upstream asked to wait after the newest round

    async def send(self, outgoing: Outgoing, full_tokens: int) -> Round:
        """Send one round, and pass on what the client may see of it. Raises `ProxyError`.

        An empty reply to a prompt of `full_tokens` or more counts as an overflow.
        """

    async def ask(self, ask: Ask, additions: Additions, background: bool) -> tuple[Answer, Report]:
        """Make one of the proxy's own model calls."""

    async def flush(self) -> None:
        """Another round follows, so give the client what was held back for the reply's end."""

    def received(self) -> list[Message]:
        """All rounds as the one reply that the client will send back."""

    async def finish(self) -> None:
        """End the reply."""

    async def fail(self, failure: Failure) -> None:
        """End the reply with an error, in the form in which it came."""

    def own_failure(self, error: ProxyError) -> Failure:
        """An error of the proxy's, in the shape that the client expects."""

"""A request for a reply, read and ready to be matched."""

from dataclasses import dataclass

from foldline.engines.suite import Lineup
from foldline.proxy.held.link import Held
from foldline.proxy.request.client_limits import USUAL, Setup
from foldline.proxy.sessions.branch_cache import BranchCache
from foldline.proxy.upstream.models import Model
from foldline.proxy.wire.body import Body


@dataclass(frozen=True, slots=True)
class Inbound:
    owner: str  # the salted hash of its credential
    body: Body
    lineup: Lineup
    model: Model
    previous: BranchCache | None = None  # the branch whose last body it was split against
    window: int | None = None  # chosen by the request's header
    side: bool = False  # the client says that it is a title, approval or compaction request
    heavy: bool = False  # so much is new that the work on it should leave the event loop
    agent: str = ""  # the product that its User-Agent header names
    parent: str = ""  # for a sub-agent, the client's name for the session that started it
    held: Held | None = None  # if the client may leave its history to the server
    setup: Setup = USUAL  # what moves the size at which the client compacts

    @property
    def stated_window(self) -> int | None:
        """From the request, the settings, the upstream's list of models or the price list."""
        return self.window or self.model.window or self.model.input_limit

    @property
    def may_alter(self) -> bool:
        """Whether the request may be changed at all."""
        return bool(self.lineup.names) and not self.body.envelope.bypass

    @property
    def is_blind(self) -> bool:
        """Whether an agent that has been using tools now leaves the model no way to look things up.

        A client's own compaction does too, but it is meant to get the branch's view.
        """
        if self.body.envelope.can_call_tools or self.side:
            return False
        return any(message.calls for message in self.body.history)

    @property
    def holds_files(self) -> bool:
        """Whether it gives the model documents or recordings, whose tokens cannot be estimated."""
        given = (message for message in self.body.history if message.role in ("user", "tool"))
        return any(part.kind == "other" for message in given for part in message.parts)

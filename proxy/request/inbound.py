"""A request for a reply, read and ready to be matched."""

from dataclasses import dataclass

from foldline.engines.suite import Lineup
from foldline.proxy.http.routes import Route
from foldline.proxy.sessions.branch_cache import BranchCache
from foldline.proxy.upstream.client import Headers
from foldline.proxy.upstream.models import Model
from foldline.proxy.wire.body import Body
from foldline.proxy.wire.protocol import Additions


@dataclass(slots=True)
class Inbound:
    route: Route
    headers: Headers  # as they go upstream
    owner: str
    body: Body
    previous: BranchCache | None  # the thread whose body it was split against
    lineup: Lineup
    model: Model
    window: int | None  # chosen by the request's header
    side: bool
    heavy: bool  # so much is new that the work on it should leave the event loop

    def headers_for(self, additions: Additions) -> Headers:
        extra = self.body.wire.headers(additions)
        headers = self.headers.copy() if extra else self.headers
        for name, value in extra.items():
            present = [
                word.strip() for line in headers.getall(name, ()) for word in line.split(",")
            ]
            headers[name] = ",".join(dict.fromkeys([*present, value]))
        return headers

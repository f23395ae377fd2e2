"""Errors that the proxy itself gives to a client."""

from foldline.engines.core.errors import FoldlineError


class ProxyError(FoldlineError):
    """The message names the cause and the next step, and never holds a credential."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code

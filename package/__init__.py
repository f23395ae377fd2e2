"""A reverse proxy that lets any LLM agent work for as long as it likes, for less.

    with foldline.serve(upstream="https://api.openai.com/v1") as proxy:
        client = openai.OpenAI(base_url=proxy.url)

docs/python.md describes these names.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from foldline.engines.core.errors import FoldlineError

if TYPE_CHECKING:
    from foldline.proxy.embedded import AsyncProxy, Proxy, serve

__all__ = ["AsyncProxy", "FoldlineError", "Proxy", "serve"]


def __getattr__(name: str) -> object:
    # The server takes most of a second to import, which the command line must not wait for.
    if name not in __all__:
        raise AttributeError(f"module 'foldline' has no attribute {name!r}")
    return getattr(import_module("foldline.proxy.embedded"), name)

"""Who sent a request, as far as its headers say: which agent, and for a sub-agent, whose."""

import re
from collections.abc import Mapping

PARENT_HEADERS = ("X-Codex-Parent-Thread-Id", "X-Parent-Session-Id")
PRODUCT = re.compile(r"[\w.-]{1,40}(?:/[A-Za-z]{2,12}\b)?", re.ASCII)  # without its version
MAX_NAME = 256


def agent_product(headers: Mapping[str, str]) -> str:
    found = PRODUCT.match(headers.get("User-Agent", ""))
    return found[0] if found else ""


def parent_name(headers: Mapping[str, str]) -> str:
    """The client's name for the session that started this one; empty if none did."""
    names = [headers.get(header, "") for header in PARENT_HEADERS]
    if "X-Claude-Code-Agent-Id" in headers:
        names.append(headers.get("X-Claude-Code-Session-Id", ""))
    name = next(filter(None, names), "")
    return name if name.isprintable() and len(name) <= MAX_NAME else ""

"""What agents say of themselves: their session, their side requests, and our own headers."""

import re
from collections.abc import Mapping

from foldline.proxy.config import MIN_WINDOW, engine_names
from foldline.proxy.errors import ProxyError
from foldline.proxy.wire.body import Body

SESSION_HEADERS = (
    "X-Session-Id",
    "X-Claude-Code-Session-Id",
    "Thread-Id",
    "X-Opencode-Session-Id",
    "X-Deepseek-Harness-Session-Id",
    "Session-Id",
    "Session_Id",
    "X-Session-Affinity",
)
AGENT_HEADER = "X-Claude-Code-Agent-Id"
MAX_NAME = 256
CODEX_COMPACTION = re.compile(r'"request_kind"\s*:\s*"compaction"')
CODEX_TITLE = re.compile(r'"thread_source"\s*:\s*"thread_title"')
CLAUDE_COMPACTION = "CRITICAL: Respond with TEXT ONLY"
TITLE_PROMPT = re.compile("^You are (?:a title generator|naming a coding session)", re.MULTILINE)
TITLE_CHARACTERS = 600  # Claude Code puts a billing line and its name first


def session_name(headers: Mapping[str, str]) -> str:
    for header in SESSION_HEADERS:
        if name := headers.get(header):
            name = f"{name}.{agent}" if (agent := headers.get(AGENT_HEADER)) else name
            if len(name) > MAX_NAME or not name.isprintable():
                message = f"{header} needs at most {MAX_NAME} printable characters."
                raise ProxyError(400, "bad_header", message)
            return name
    return ""


def chosen_engines(headers: Mapping[str, str]) -> frozenset[str] | None:
    if _codex_errand(headers):
        return frozenset()  # whoever approves an action must read all of the evidence
    if (value := headers.get("X-Foldline-Engines")) is None:
        return None
    try:
        return frozenset(engine_names(value))
    except ValueError as error:
        raise ProxyError(400, "bad_header", f"X-Foldline-Engines: {error}.") from None


def chosen_window(headers: Mapping[str, str]) -> int | None:
    if (value := headers.get("X-Foldline-Window")) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,12}", value) or int(value) < MIN_WINDOW:
        message = f"X-Foldline-Window: {value!r} is not a number of tokens from {MIN_WINDOW} up."
        raise ProxyError(400, "bad_header", message)
    return int(value)


def declares_side(headers: Mapping[str, str], body: Body) -> bool:
    """Whether the client marks this as a title, approval or compaction request."""
    if "X-Deepseek-Harness-Compact" in headers or _codex_errand(headers):
        return True
    if CODEX_COMPACTION.search(headers.get("X-Codex-Turn-Metadata", "")):
        return True
    if not body.envelope.tool_names:
        prompts = (message.prose for message in body.envelope.system[:1])
        return any(TITLE_PROMPT.search(prompt, 0, TITLE_CHARACTERS) for prompt in prompts)
    for message in reversed(body.history):
        if message.role == "assistant":
            break
        if any(p.kind == "text" and p.text.startswith(CLAUDE_COMPACTION) for p in message.parts):
            return True
    return False


def _codex_errand(headers: Mapping[str, str]) -> bool:
    """Codex's approvals and titles come with tools, each on a thread of its own."""
    titles = CODEX_TITLE.search(headers.get("X-Codex-Turn-Metadata", ""))
    return bool(titles) or headers.get("X-Openai-Subagent") == "guardian"

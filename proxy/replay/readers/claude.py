"""Claude Code's session logs.

A line holds one content block and names its parent. Each line of a reply repeats the reply's usage,
and the last has its final count. The call that writes a summary is not recorded. A fork's log
begins with copies of its parent's lines.
"""

from collections.abc import Sequence

from foldline.proxy.replay.readers import blocks
from foldline.proxy.replay.recording import Recording, Said, time_of
from foldline.proxy.request.client_limits import CLAUDE_CODE, CLAUDE_SHORT_WINDOW
from foldline.proxy.upstream.models import LONG_CONTEXT_BETA
from foldline.proxy.wire.caching.lifetimes import LONG
from foldline.proxy.wire.usage import anthropic_usage
from foldline.proxy.wire.values import Json, mapping, objects, string

LOCAL_MODEL = "<synthetic>"


def is_claude(line: Json) -> bool:
    is_message = line.get("type") in ("user", "assistant") and "uuid" in line
    return is_message and "content" in mapping(line.get("message"))


def read_claude(lines: Sequence[Json]) -> Recording:
    own = [line for line in lines if not line.get("isSidechain")]
    if not any(map(is_claude, own)):
        return _read(lines)  # a sub-agent's own file
    recording = _read(own)
    children = _read([line for line in lines if line.get("isSidechain")])
    if children.messages:
        calls = [*children.messages, *children.side_calls]
        recording.side_calls += [said for said in calls if said.usage]
        recording.notes.append("Its sub-agents' calls cost the same on both sides.")
    return recording


def _read(lines: Sequence[Json]) -> Recording:
    recording = Recording("messages", CLAUDE_CODE)
    history = _History(recording)
    for line in lines:
        history.read(line)
    # The log does not say who opted in to the long window.
    if any(said.usage and said.usage.prompt > CLAUDE_SHORT_WINDOW for said in recording.messages):
        recording.headers["anthropic-beta"] = LONG_CONTEXT_BETA
    return recording


class _History:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._messages = recording.messages
        self._lengths: dict[str, int] = {}  # of the history, once each line had been read
        self._prompts: set[int] = set()  # positions of the user's own messages
        self._replies: dict[tuple[str, str], Said] = {}  # by id and request, as gateways reuse ids

    def read(self, line: Json) -> None:
        uuid = string(line.get("uuid"))
        if uuid and uuid in self._lengths:
            return
        if is_claude(line):
            self._add_message(line)
        elif line.get("type") == "attachment":
            self._add_reminders(line)
        self._lengths[uuid] = len(self._messages)

    def _add_message(self, line: Json) -> None:
        message = line["message"]
        if message.get("model") == LOCAL_MODEL:
            return
        content = _blocks_of(message)
        if line["type"] == "assistant":
            self._add_reply(line, content)
        elif line.get("isCompactSummary"):
            self._add(line, "user", content).is_summary = True
        elif any(block.get("type") == "tool_result" for block in content):
            blocks.add_results(self._messages, content, time_of(line))
        elif content:
            self._add_prompt(line, content)

    def _add_reply(self, line: Json, content: list[Json]) -> None:
        message = line["message"]
        id = string(message.get("id"))
        # A tool may finish, and be logged, while the reply that called it is still arriving.
        key = (id, string(line.get("requestId") or line.get("requestRef")))
        if not id or key not in self._replies:
            self._replies[key] = self._add(line, "assistant", [])
        reply = self._replies[key]
        reply.value["content"] += content
        reply.model = string(message.get("model"))
        reply.usage = anthropic_usage(mapping(message.get("usage"))) or reply.usage
        wrote_long = reply.usage is not None and reply.usage.written_long > 0
        if wrote_long or line.get("promptCacheRequested") == "1h":
            self._recording.cache_seconds = LONG

    def _add_prompt(self, line: Json, content: list[Json]) -> None:
        parent = string(line.get("parentUuid"))
        if parent and (length := self._lengths.get(parent)) in self._prompts:
            self._recording.take_back(length)
            self._prompts = {at for at in self._prompts if at < length}
        self._prompts.add(len(self._messages))
        self._add(line, "user", content)

    def _add_reminders(self, line: Json) -> None:
        """Newer versions record the text that they add to a request."""
        if self._messages and self._messages[-1].value["role"] == "user":
            for reminder in objects(line.get("rendered")):
                self._messages[-1].value["content"] += _blocks_of(reminder)

    def _add(self, line: Json, role: str, content: list[Json]) -> Said:
        said = blocks.message(role, content, time_of(line))
        said.inherited = _is_a_copy(line)
        self._messages.append(said)
        return said


def _is_a_copy(line: Json) -> bool:
    """A copy names the session that it came from, or the one that asked for its reply."""
    session = line.get("sessionId")
    return bool(line.get("forkedFrom")) or line.get("requestSessionId", session) != session


def _blocks_of(message: Json) -> list[Json]:
    content = message.get("content")
    if content and isinstance(content, str):
        return [blocks.text(content)]
    return objects(content)

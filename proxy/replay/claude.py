"""Claude Code's session logs.

A line holds one content block and names its parent. The system prompt and tools are not recorded.
"""

from collections.abc import Sequence

from foldline.proxy.replay.recording import Recording, Said, time_of
from foldline.proxy.wire.values import Json, mapping, number, objects, string

USUAL_WINDOW = 200_000  # a longer one is opt-in, and the log does not say who opted
LONG_WINDOW = 1_000_000
LONG_CACHE_SECONDS = 3600.0
PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
LOCAL_MODEL = "<synthetic>"


def is_claude(line: Json) -> bool:
    return line.get("type") in ("user", "assistant") and isinstance(line.get("message"), dict)


def read_claude(lines: Sequence[Json]) -> Recording:
    recording = Recording("messages")
    sides = {bool(line.get("isSidechain")) for line in lines if is_claude(line)}
    if len(sides) > 1:
        recording.notes.append("Its sub-agents' messages are left out.")
        lines = [line for line in lines if not line.get("isSidechain")]
    history = _History(recording)
    for line in lines:
        history.read(line)
    longest = max((said.prompt for said in recording.messages), default=0)
    recording.window = USUAL_WINDOW if longest <= USUAL_WINDOW else LONG_WINDOW
    return recording


class _History:
    def __init__(self, recording: Recording) -> None:
        self._recording, self._messages = recording, recording.messages
        self._lengths: dict[str, int] = {}  # of the history, once each line had been read
        self._prompts: set[int] = set()  # positions of the user's own messages
        self._reply: tuple[str, Said] | None = None

    def read(self, line: Json) -> None:
        uuid, message = string(line.get("uuid")), mapping(line.get("message"))
        if uuid and uuid in self._lengths:
            return
        if line.get("isCompactSummary"):
            # Behind the proxy it would not have compacted, and the baseline compacts by itself.
            self._note("Its own compactions are undone.")
        elif is_claude(line) and message.get("model") != LOCAL_MODEL:
            content = message.get("content")
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            if line["type"] == "assistant":
                self._add_reply(line, message, objects(blocks))
            elif any(block.get("type") == "tool_result" for block in objects(blocks)):
                self._add_results(line, objects(blocks))
            elif content:
                self._add_prompt(line, objects(blocks))
        self._lengths[uuid] = len(self._messages)

    def _add_reply(self, line: Json, message: Json, blocks: list[Json]) -> None:
        id, usage = string(message.get("id")), mapping(message.get("usage"))
        # A tool may finish, and be logged, while the reply that called it is still arriving.
        if self._reply is None or not id or self._reply[0] != id:
            self._reply = (id, self._add(line, "assistant"))
        said = self._reply[1]
        said.value["content"] += blocks
        said.model = string(message.get("model"))
        said.prompt = sum(number(usage.get(name)) for name in PROMPT_COUNTS)
        if mapping(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"):
            self._recording.cache_seconds = LONG_CACHE_SECONDS

    def _add_results(self, line: Json, blocks: list[Json]) -> None:
        last = len(self._messages) - 1
        if last < 0 or last in self._prompts or self._messages[last].value["role"] != "user":
            self._add(line, "user")
        self._messages[-1].value["content"] += blocks
        self._messages[-1].time = time_of(line)

    def _add_prompt(self, line: Json, blocks: list[Json]) -> None:
        parent = string(line.get("parentUuid"))
        if parent and (length := self._lengths.get(parent)) in self._prompts:
            if any(said.value["role"] == "assistant" for said in self._messages[length:]):
                self._note("Turns that the user took back are left out.")
            del self._messages[length:]
            self._prompts = {at for at in self._prompts if at < len(self._messages)}
            self._reply = None
        self._prompts.add(len(self._messages))
        self._add(line, "user").value["content"] += blocks

    def _add(self, line: Json, role: str) -> Said:
        self._messages.append(Said({"role": role, "content": []}, time_of(line)))
        return self._messages[-1]

    def _note(self, note: str) -> None:
        self._recording.notes.append(note)

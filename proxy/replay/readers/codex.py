"""Codex's rollout logs. Each line wraps a Responses item or an event.

A `token_count` event follows each call. It is repeated, with the same running total, whenever the
rate limits change.

A fork's log either refers to its parent's, or begins with copies of its lines. The copies have new
times, but their turns keep their ids, which sort by when they were made.
"""

import re
from collections.abc import Sequence

from foldline.engines.economics.prices import Usage
from foldline.proxy.replay.recording import Recording, Said, time_of
from foldline.proxy.wire.values import Json, mapping, number, objects, string

LOCAL_ITEMS = ("ghost_snapshot", "compaction", "compaction_summary")
LOGGED_PERCENT = 95  # of its window, the part that Codex records as usable
TIMED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7")  # a UUID of version 7
OPENING = 4  # messages, among which the instructions may be


def is_codex(line: Json) -> bool:
    return line.get("type") in ("session_meta", "response_item") and "payload" in line


def read_codex(lines: Sequence[Json]) -> Recording:
    rollout = _Rollout()
    for line in lines:
        rollout.read(line)
    recording = rollout.recording
    # Some models get their instructions as a message, which is then recorded twice.
    texts = []
    for said in recording.messages[:OPENING]:
        texts += [part.get("text") for part in objects(said.value.get("content"))]
    if rollout.instructions and rollout.instructions not in texts:
        recording.fields["instructions"] = rollout.instructions
    return recording


class _Rollout:
    def __init__(self) -> None:
        self.recording = Recording("responses", "codex")
        self.instructions = ""
        self._messages = self.recording.messages
        self._model = ""
        self._own_from = 0  # the ordinal of the first line that a sub-agent did not inherit
        self._fork_id = ""
        self._is_copied_turn = False
        self._total: object = None
        self._uncounted: Said | None = None  # the model's newest item, until its usage comes

    def read(self, line: Json) -> None:
        payload = mapping(line.get("payload"))
        inherited = self._is_copied_turn or number(line.get("ordinal")) < self._own_from
        said = Said(payload, time_of(line), self._model, inherited=inherited)
        match line.get("type"), payload.get("type"):
            case "session_meta", _:
                self._describe_session(payload)
            case "turn_context", _:
                self._model = string(payload.get("model")) or self._model
                turn_id = _timed(payload.get("turn_id"))
                self._is_copied_turn = bool(turn_id) and turn_id < self._fork_id
            case "response_item", kind if kind not in LOCAL_ITEMS:
                self._messages.append(said)
                if _is_the_models(payload):
                    self._uncounted = said
            case "compacted", _:
                self._add_summary(said)
            case "event_msg", "token_count":
                self._count(mapping(payload.get("info")), said)
            case "event_msg", "thread_rolled_back":
                self._roll_back(number(payload.get("num_turns")))

    def _describe_session(self, meta: Json) -> None:
        """A log's own description comes first, and its ancestors' may follow."""
        self.instructions = string(mapping(meta.get("base_instructions")).get("text"))
        self._own_from = self._own_from or number(meta.get("subagent_history_start_ordinal"))
        if meta.get("forked_from_id"):
            self._fork_id = self._fork_id or _timed(meta.get("id"))
        if meta.get("history_base"):
            self.recording.notes.append("Its history begins in another log, and that part is kept.")

    def _count(self, info: Json, event: Said) -> None:
        window = number(info.get("model_context_window")) * 100 // LOGGED_PERCENT
        self.recording.window = window or self.recording.window
        usage = _usage(mapping(info.get("last_token_usage")))
        total = info.get("total_token_usage")
        if usage is None or (total and total == self._total):
            return
        self._total = total
        if self._uncounted:
            self._uncounted.usage = usage
        elif not event.inherited:
            event.usage = usage
            self.recording.side_calls.append(event)
        self._uncounted = None

    def _add_summary(self, said: Said) -> None:
        summary = string(said.value.get("message"))  # empty if OpenAI has sealed it
        # A summary that is not sealed has just been recorded as a reply.
        last = self._messages[-1] if self._messages else said
        written = [string(part.get("text")) for part in objects(last.value.get("content"))]
        if last.value.get("role") == "assistant" and written and written[0] in summary:
            said.usage = last.usage
            self._messages.pop()
            while self._messages and self._messages[-1].value.get("type") == "reasoning":
                self._messages.pop()
        part = {"type": "input_text", "text": summary or "[a sealed summary]"}
        said.value = {"type": "message", "role": "user", "content": [part]}
        said.is_summary = True
        self._messages.append(said)

    def _roll_back(self, turns: int) -> None:
        prompts = []
        for at, said in enumerate(self._messages):
            if said.value.get("role") == "user" and not said.is_summary:
                prompts.append(at)
        if turns and prompts:
            self.recording.take_back(prompts[-turns:][0])


def _timed(id: object) -> str:
    """The id, if it sorts by time."""
    return string(id) if TIMED_ID.match(string(id)) else ""


def _is_the_models(item: Json) -> bool:
    kind = string(item.get("type"))
    return item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


def _usage(counts: Json) -> Usage | None:
    prompt = number(counts.get("input_tokens"))
    if not prompt:
        return None
    cached = min(number(counts.get("cached_input_tokens")), prompt)
    written = min(number(counts.get("cache_write_input_tokens")), prompt - cached)
    return Usage(prompt, cached, number(counts.get("output_tokens")), written)

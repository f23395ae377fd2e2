"""What a test tells the mock upstream to do, and what the mock records, in no protocol's terms."""

import asyncio
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

PROTOCOLS = ("chat", "messages", "responses", "gemini")
HISTORY_FIELDS = {"responses": "input", "gemini": "contents"}  # the others have "messages"
CALL_HEADER = "x-mock-call"  # a number: an unscripted reply reads the file of that number
IMAGE_TOKENS = 1000


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)  # a string is sent as it is
    id: str = ""  # the mock makes one up
    custom: bool = False  # Responses: a custom tool, with `arguments` as its input
    namespace: str = ""  # Responses

    @property
    def spelled(self):
        given = self.arguments
        return given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)


@dataclass
class Answer:
    """A model's reply. A plain string in a script stands for `Answer(text)`."""

    text: str = ""
    calls: Sequence[Call] = ()
    reasoning: str = ""
    truncated: bool = False  # it ends at the output limit
    usage: bool | int = True  # False reports none; a number is reported as the prompt's size
    wait: float | asyncio.Event = 0  # before the response's headers
    stall: float | asyncio.Event = 0  # in a stream, after its first content
    breaks: str = ""  # after the first content: "drop" the socket, "end" the body or send "error"
    chunk: int = 0  # bytes per write; by default one event


@dataclass
class HttpError:
    status: int
    message: str = "scripted failure"
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    in_stream: bool = False  # for a streaming request: status 200, then an error before any content


@dataclass
class Raw:
    body: bytes
    content_type: str = "text/event-stream"
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    chunk: int = 0


@dataclass
class Rules:
    """What the mock refuses, beside the rules that every server of a protocol has."""

    alternate: bool = False  # Chat: one leading system message, then alternating roles
    deepseek: bool = False  # Chat: reasoning passed back, no developer role, output in the window
    gemini: bool = False  # Chat: thought signatures passed back
    tools_need_no_effort: bool = False  # Chat: recent GPT models
    mistral: bool = False  # Chat: no user message straight after a tool's
    litellm: bool = False  # Chat: signed `thinking_blocks`, bound to all that came before them
    chat_marks: bool = True  # Chat: `cache_control` is known. Claude caches only up to a mark
    inline_tools: bool = True  # Messages, Responses: tools may be defined inside the history
    binding: bool = True  # Messages: a thinking block is bound to all that came before it
    block_binding: bool = True  # Messages: the `drop_block` remedy is known
    system_messages: bool = True  # Messages: system messages may sit inside the history
    forced_choice: bool = True  # Messages: `tool_choice` may force a call
    chatgpt: bool = False  # Responses: only streamed, unstored and uncapped calls
    call_ids: bool = True  # Gemini: calls have ids, as from Gemini 3 on
    signed_calls: bool = True  # Gemini: each step's first call needs its signature, likewise
    least_cached: int = 0  # Gemini: no shorter prefix is read from the cache (4,096 on Pro)
    key: str | None = None  # the only credential accepted
    max_bytes: int = 32 * 2**20


class Rejected(Exception):
    """`kind` is "rule" (a violation), "overflow", "signature" or "other"."""

    def __init__(self, message, kind="rule", code=None, status=400):
        super().__init__(message)
        self.error, self.kind = HttpError(status, message, code), kind


@dataclass
class Said:
    """One wire message or item. Any that holds a result has the role "tool"."""

    role: str
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    results: dict[str, str] = field(default_factory=dict)  # by call id
    reasoning: str = ""
    images: int = 0

    @property
    def everything(self):
        calls = (f"{call.name} {call.spelled}" for call in self.calls)
        return "\n".join(filter(None, [*self.results.values(), self.text, *calls]))

    @property
    def tokens(self):
        return 4 + count(self.everything) + count(self.reasoning) + IMAGE_TOKENS * self.images


@dataclass(repr=False)
class Request:
    protocol: str  # "" for a path that is no protocol's
    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    raw: bytes
    body: dict = field(default_factory=dict)
    system: str = ""  # the system prompt, leading system messages included
    tools: list[str] = field(default_factory=list)
    messages: list[Said] = field(default_factory=list)  # after the system prompt
    tokens: int = 0  # the whole prompt
    cached: int = 0  # of those, read from the cache
    written: int = 0  # Messages: of those, written to the cache
    output: int = 0
    dropped: list[str] = field(default_factory=list)  # Messages: where `drop_block` took thinking
    binding: str = ""  # Messages: what a thinking block of its reply is bound to
    items: list = field(default_factory=list)  # Responses: the input, with any stored history
    rejected: Rejected | None = None
    answer: Answer | None = None
    reply: dict = field(default_factory=dict)  # the answer as the protocol's whole body
    arrived: float = field(default_factory=time.perf_counter)
    seconds: float = 0  # from then until the answer began
    abandoned: asyncio.Event = field(default_factory=asyncio.Event)  # the caller hung up

    @property
    def role(self):
        """Which of the proxy's own model calls this is; "" for an agent's request."""
        return self.headers.get("x-foldline-role", "")

    @property
    def model(self):
        if self.protocol == "gemini":
            return self.path.rpartition("/models/")[2].rpartition(":")[0]
        return self.body["model"]

    @property
    def stream(self):
        return self.body.get("stream") is True or self.path.endswith(":streamGenerateContent")

    @property
    def as_array(self):
        """Gemini: the stream is one JSON array."""
        return self.path.endswith(":streamGenerateContent") and "alt=sse" not in self.query

    @property
    def counts(self):
        """Whether it asks for a count of tokens, not a reply."""
        return self.path.endswith(("/count_tokens", ":countTokens"))

    @property
    def history(self):
        """The messages or items as JSON values."""
        return self.body[HISTORY_FIELDS.get(self.protocol, "messages")]

    @property
    def text(self):
        """All that the model can read after the system prompt, but for reasoning."""
        return "\n".join(said.everything for said in self.messages)

    @property
    def last(self):
        return self.messages[-1]

    @property
    def results(self):
        """The texts that answer the latest reply's calls."""
        texts = []
        for said in reversed(self.messages):
            if said.role == "assistant":
                break
            texts[:0] = said.results.values()
        return texts

    @property
    def may_call(self):
        if self.body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode") == "NONE":
            return False
        return bool(self.tools) and self.body.get("tool_choice") not in ("none", {"type": "none"})

    def __repr__(self):
        return f"<{self.method} {self.path}: {len(self.messages)} messages, {self.tokens} tokens>"


def count(text):
    """The mock's tokenizer: four characters a token, or one wide character."""
    wide = 0 if text.isascii() else (len(text.encode(errors="replace")) - len(text)) // 2
    return max(len(text) - wide, 0) // 4 + wide


def bill(requests, cache_read=0.1, output=6):
    """What these cost in plain input tokens, where a write to the cache costs nothing extra."""
    answered = [request for request in requests if request.answer]
    return sum(r.tokens - r.cached * (1 - cache_read) + r.output * output for r in answered)

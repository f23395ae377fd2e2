"""The requests that an agent would send, in each protocol.

Models differ in how reasoning is switched on and how a reply's length is limited. So a dialect
lists spellings of these settings, in the order in which to try them. Every spelling has a limit,
and one so high that a fold's calls keep it. The stated cost relies on that.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from urllib.parse import quote

from foldline.proxy.wire.caching.lifetimes import SHORT
from foldline.proxy.wire.caching.spelling import marked_at_end
from foldline.proxy.wire.values import ROLE_OUTPUT_TOKENS, Json, dumps, loads

TOOL = "read"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
NAMED = {"name": TOOL, "description": "Read a file."}
THINKING_TOKENS = 1024  # the least that Claude takes


class Dialect(ABC):
    title: str
    spellings: Sequence[Json]
    output_tokens = ROLE_OUTPUT_TOKENS

    @abstractmethod
    def path(self, model: str) -> str: ...

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def body(self, model: str, system: str, history: Sequence[bytes]) -> Json:
        """All of a request but its spelling."""

    @abstractmethod
    def call(self, id: str, arguments: Json) -> Json:
        """A message that calls the tool, for a model that has not done so itself."""


class ChatDialect(Dialect):
    title = "Chat Completions"
    # A server that does not know `max_completion_tokens` may ignore it, so it comes second.
    spellings = (
        {"max_tokens": ROLE_OUTPUT_TOKENS, "reasoning_effort": "low"},
        {"max_completion_tokens": ROLE_OUTPUT_TOKENS, "reasoning_effort": "low"},
        {"max_tokens": ROLE_OUTPUT_TOKENS},
        {"max_completion_tokens": ROLE_OUTPUT_TOKENS},
    )

    def path(self, model: str) -> str:
        return "/v1/chat/completions"

    def body(self, model: str, system: str, history: Sequence[bytes]) -> Json:
        return {
            "model": model,
            "stream": True,
            "stream_options": {"include_usage": True},
            "tools": [{"type": "function", "function": {**NAMED, "parameters": SCHEMA}}],
            "messages": [{"role": "system", "content": system}, *_values(history)],
        }

    def call(self, id: str, arguments: Json) -> Json:
        function = {"name": TOOL, "arguments": dumps(arguments).decode()}
        call = {"id": id, "type": "function", "function": function}
        return {"role": "assistant", "content": "", "tool_calls": [call]}


class MessagesDialect(Dialect):
    title = "Messages"
    # With a budget the model always reasons. The newest models take only the adaptive form.
    spellings = (
        {"thinking": {"type": "enabled", "budget_tokens": THINKING_TOKENS}},
        {"thinking": {"type": "adaptive"}},
        {},
    )

    def path(self, model: str) -> str:
        return "/v1/messages"

    def headers(self, key: str) -> dict[str, str]:
        credential = {"x-api-key": key} if key else {}
        return {"anthropic-version": "2023-06-01", **credential}

    def body(self, model: str, system: str, history: Sequence[bytes]) -> Json:
        return {
            "model": model,
            "stream": True,
            "max_tokens": self.output_tokens,
            "tools": [{**NAMED, "input_schema": SCHEMA}],
            "system": [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}],
            "messages": _values([*history[:-1], marked_at_end(history[-1], SHORT)]),
        }

    def call(self, id: str, arguments: Json) -> Json:
        block = {"type": "tool_use", "id": id, "name": TOOL, "input": arguments}
        return {"role": "assistant", "content": [block]}


class ResponsesDialect(Dialect):
    title = "Responses"
    spellings = ({"reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"]}, {})

    def path(self, model: str) -> str:
        return "/v1/responses"

    def body(self, model: str, system: str, history: Sequence[bytes]) -> Json:
        return {
            "model": model,
            "stream": True,
            "store": False,
            "max_output_tokens": self.output_tokens,
            "tools": [{"type": "function", **NAMED, "parameters": SCHEMA, "strict": False}],
            "instructions": system,
            "input": _values(history),
        }

    def call(self, id: str, arguments: Json) -> Json:
        spelled = dumps(arguments).decode()
        return {"type": "function_call", "call_id": id, "name": TOOL, "arguments": spelled}


class GeminiDialect(Dialect):
    title = "Gemini"
    output_tokens = 2 * ROLE_OUTPUT_TOKENS
    spellings = (
        {
            "generationConfig": {
                "maxOutputTokens": output_tokens,
                "thinkingConfig": {"includeThoughts": True, "thinkingBudget": THINKING_TOKENS},
            }
        },
        {"generationConfig": {"maxOutputTokens": output_tokens}},
    )

    def path(self, model: str) -> str:
        name = quote(model.removeprefix("models/"), safe="")
        return f"/v1beta/models/{name}:streamGenerateContent?alt=sse"

    def headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def body(self, model: str, system: str, history: Sequence[bytes]) -> Json:
        return {
            "systemInstruction": {"parts": [{"text": system}]},
            "tools": [{"functionDeclarations": [{**NAMED, "parametersJsonSchema": SCHEMA}]}],
            "contents": _values(history),
        }

    def call(self, id: str, arguments: Json) -> Json:
        part = {
            "functionCall": {"name": TOOL, "args": arguments},
            "thoughtSignature": "skip_thought_signature_validator",
        }
        return {"role": "model", "parts": [part]}


DIALECTS: dict[str, Dialect] = {
    "chat": ChatDialect(),
    "messages": MessagesDialect(),
    "responses": ResponsesDialect(),
    "gemini": GeminiDialect(),
}


def _values(history: Sequence[bytes]) -> list[Json]:
    values: list[Json] = loads(b"[%b]" % b",".join(history))
    return values

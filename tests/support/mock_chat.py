"""The mock upstream's Chat Completions, with particular servers' rules on request."""

from hashlib import sha256
from itertools import pairwise, takewhile

from tests.support.dialect import (
    Dialect,
    Stream,
    Unit,
    canonical,
    check_tool_names,
    event,
    images_in,
    need,
    pieces,
    text_of,
    tools_unit,
)
from tests.support.mock_messages import UNBOUND, charge_marked, check_marks
from tests.support.script import Call, Rejected, Said

UNANSWERED = (
    "An assistant message with 'tool_calls' must be followed by tool messages responding to each"
    " 'tool_call_id'."
)
ORPHAN = "messages with role 'tool' must be a response to a preceeding message with 'tool_calls'"
PASS_BACK = "The `reasoning_content` in the thinking mode must be passed back to the API."
UNSIGNED = "Function call is missing a thought_signature in functionCall parts."


class MockChat(Dialect):
    def __init__(self, rules):
        super().__init__(rules)
        self._reasoned = {}  # by the id of the reply's first call

    def read(self, request):
        body = request.body
        messages, tools = body["messages"], body.get("tools") or []
        said = [_said(message) for message in messages]
        leading = list(takewhile(lambda one: one.role == "system", said))
        request.system = "\n".join(one.text for one in leading)
        request.messages = said[len(leading) :]
        request.tools = [tool[tool["type"]]["name"] for tool in tools]
        need(messages, "Invalid 'messages': empty array.")
        need(len(tools) <= 128, "Invalid 'tools': array too long.", code="array_above_max_length")
        need(tools or "tool_choice" not in body, "'tool_choice' is only allowed with 'tools'.")
        need(request.stream or not body.get("stream_options"), "'stream_options' needs 'stream'.")
        check_tool_names(request.tools, 64)
        _check_pairs(said)
        if self.rules.alternate:
            _check_alternation(said)
        if self.rules.deepseek:
            self._check_deepseek(body)
        if self.rules.gemini:
            for calls in filter(None, (message.get("tool_calls") for message in messages)):
                known = (_signature(calls[0]["id"]), _signature(None))
                need(calls[0].get("extra_content") in known, UNSIGNED)
        if self.rules.tools_need_no_effort and tools:
            message = f"Function tools with reasoning_effort are not supported for {body['model']}"
            need(body.get("reasoning_effort", "none") == "none", message)
        if self.rules.mistral:
            for before, after in pairwise(said):
                message = "Unexpected role 'user' after role 'tool'"
                need((before.role, after.role) != ("tool", "user"), message, kind="order")
        if self.rules.litellm:
            _check_thinking(request)
        parts = [part for message in messages for part in _parts(message)]
        if not self.rules.chat_marks:
            need(not any(map(_is_marked, parts)), "Extra inputs are not permitted", kind="other")
        check_marks(body, [*tools, *parts])
        units = [tools_unit(tools)]
        for message, one in zip(messages, said, strict=True):
            units.append(
                Unit(_unmarked(message), one.tokens, any(map(_is_marked, _parts(message))))
            )
        return units

    def charge(self, request, units):
        if "claude" in request.body["model"]:
            charge_marked(self.cache, request, units)
        else:
            super().charge(request, units)

    def _check_deepseek(self, body):
        thinking = body.get("thinking") != {"type": "disabled"}
        forced = body.get("tool_choice") not in (None, "auto", "none")
        need(not (thinking and forced), "Thinking mode does not support this tool_choice")
        for message in body["messages"]:
            need(message["role"] != "developer", "unknown variant `developer`")
            if message["role"] != "assistant":
                continue
            calls, reasoning = message.get("tool_calls"), message.get("reasoning_content")
            need(calls or message.get("content") is not None, "content or tool_calls must be set")
            if thinking and body.get("tools"):
                need(reasoning is not None, PASS_BACK)
                if calls and calls[0]["id"] in self._reasoned:
                    need(reasoning.strip() == self._reasoned[calls[0]["id"]].strip(), PASS_BACK)

    def overflow(self, request, window):
        opening = f"This model's maximum context length is {window} tokens. However,"
        output = request.body.get("max_tokens", 0)
        if self.rules.deepseek and request.tokens + output > window:
            message = (
                f"{opening} you requested {request.tokens + output} tokens ({request.tokens} in the"
                f" messages, {output} in the completion). Please reduce the length of the messages"
                " or completion."
            )
            raise Rejected(message, "overflow", "invalid_request_error")
        message = f"{opening} your messages resulted in {request.tokens} tokens."
        need(request.tokens <= window, message, kind="overflow", code="context_length_exceeded")

    def whole(self, request, answer, number):
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.spelled}}
            for c in answer.calls
        ]
        message = {"role": "assistant", "content": answer.text or (None if calls else "")}
        if answer.reasoning or self.rules.deepseek:
            message["reasoning_content"] = answer.reasoning
        if answer.reasoning and self.rules.litellm:
            signature = _thinking_signature(answer.reasoning, request.binding)
            block = {"type": "thinking", "thinking": answer.reasoning, "signature": signature}
            message["thinking_blocks"] = [block]
        if calls:
            message["tool_calls"] = calls
            self._reasoned[calls[0]["id"]] = answer.reasoning
            if self.rules.gemini:
                calls[0]["extra_content"] = _signature(calls[0]["id"])
        finish = "length" if answer.truncated else "tool_calls" if calls else "stop"
        whole = {
            "id": f"chatcmpl-{number}",
            "object": "chat.completion",
            "created": 1_800_000_000,
            "model": request.body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        }
        if answer.usage:
            whole["usage"] = {
                "prompt_tokens": request.tokens,
                "completion_tokens": request.output,
                "total_tokens": request.tokens + request.output,
                "prompt_tokens_details": {"cached_tokens": request.cached},
                "prompt_cache_hit_tokens": request.cached,
                "prompt_cache_miss_tokens": request.tokens - request.cached,
            }
            if "claude" in request.body["model"]:
                whole["usage"]["prompt_tokens_details"]["cache_write_tokens"] = request.written
        return whole

    def stream(self, request, whole):
        head = {name: whole[name] for name in ("id", "created", "model")}
        head["object"] = "chat.completion.chunk"
        message, finish = whole["choices"][0]["message"], whole["choices"][0]["finish_reason"]

        def chunk(delta, reason=None):
            choice = {"index": 0, "delta": delta, "finish_reason": reason}
            return event({**head, "choices": [choice]})

        opening, deltas = {"role": "assistant", "content": ""}, []
        if "reasoning_content" in message:
            opening["reasoning_content"] = ""
        for block in message.get("thinking_blocks", ()):
            parts = [{**block, "thinking": p, "signature": ""} for p in pieces(block["thinking"])]
            deltas += ({"thinking_blocks": [part]} for part in (*parts, {**block, "thinking": ""}))
        for name in ("reasoning_content", "content"):
            deltas += ({name: piece} for piece in pieces(message.get(name) or ""))
        for index, call in enumerate(message.get("tool_calls", ())):
            parts = [{**call, "function": {**call["function"], "arguments": ""}}]
            parts += ({"function": {"arguments": p}} for p in pieces(call["function"]["arguments"]))
            deltas += ({"tool_calls": [{"index": index, **part}]} for part in parts)
        ending = [chunk({}, finish), b"data: [DONE]\n\n"]
        if "usage" in whole and (request.body.get("stream_options") or {}).get("include_usage"):
            ending.insert(1, event({**head, "choices": [], "usage": whole["usage"]}))
        return Stream([chunk(opening)], list(map(chunk, deltas)), ending)

    def stream_error(self, error, whole, sent):
        return event(self.error(error))


def _said(message):
    role, content = message["role"], message.get("content")
    need(role in ("system", "developer", "user", "assistant", "tool"), f"Invalid role: {role!r}")
    said = Said("system" if role == "developer" else role, images=images_in(content))
    if role == "tool":
        said.results[message["tool_call_id"]] = text_of(content)
        return said
    said.text, said.reasoning = text_of(content), message.get("reasoning_content") or ""
    need(message.get("tool_calls") != [], "Invalid 'tool_calls': empty array.")
    for call in message.get("tool_calls") or ():
        said.calls.append(Call(call["function"]["name"], call["function"]["arguments"], call["id"]))
    return said


def _parts(message):
    content = message.get("content")
    return content if isinstance(content, list) else []


def _is_marked(part):
    return bool(part.get("cache_control"))


def _unmarked(message):
    """The message as a cache sees it: less its marks, and with a lone text as a string."""
    parts = [{k: v for k, v in part.items() if k != "cache_control"} for part in _parts(message)]
    if len(parts) == 1 and parts[0]["type"] == "text":
        return {**message, "content": parts[0]["text"]}
    return {**message, "content": parts} if parts else message


def _check_thinking(request):
    """Notes what a new thinking block is bound to."""
    prefix = sha256(canonical(request.body.get("tools")))
    for message in request.body["messages"]:
        for block in message.get("thinking_blocks") or ():
            genuine = _thinking_signature(block["thinking"], prefix.hexdigest())
            need(block.get("signature") == genuine, UNBOUND, kind="signature")
        prefix.update(canonical([message["role"], text_of(message.get("content"))]))
    request.binding = prefix.hexdigest()


def _thinking_signature(thinking, binding):
    return sha256(canonical([thinking, binding])).hexdigest()[:16]


def _check_pairs(said):
    waiting = []
    for one in said:
        for call_id in one.results:
            need(call_id in waiting, ORPHAN)
            waiting.remove(call_id)
        if one.role != "tool":
            need(not waiting, UNANSWERED)
            waiting = [call.id for call in one.calls]
    need(not waiting, UNANSWERED)


def _check_alternation(said):
    for before, after in pairwise(said):
        need(after.role != "system", "System message must be at the beginning.")
        need(after.role == "tool" or after.role != before.role, "Conversation roles must alternate")
    spoken = [one.role for one in said if one.role != "system"]
    need(spoken[:1] == ["user"] and spoken[-1] != "assistant", "Conversation roles must alternate")


def _signature(call_id):
    signature = f"signed-{call_id}" if call_id else "skip_thought_signature_validator"
    return {"google": {"thought_signature": signature}}

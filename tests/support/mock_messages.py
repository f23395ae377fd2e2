"""The mock upstream's Anthropic Messages: ordering, bound signatures and cache marks."""

import json
from hashlib import sha256
from itertools import groupby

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
    prefixes,
    text_of,
    tools_unit,
)
from tests.support.script import Call, Said, count

BINDING_BETA = "thinking-binding-controls-2026-08-01"
INLINE_BETA = "inline-tools-2026-09-15"
THINKING = ("thinking", "redacted_thinking")
LOOK_BACK = 20
FIXED_IN_A_THREAD = ("model", "thinking", "output_config", "tool_choice")
ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
UNANSWERED = "`tool_use` ids were found without `tool_result` blocks immediately after"
MODIFIED = (
    "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified"
)
UNBOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


class MockMessages(Dialect):
    """A request that continues a thread gets the whole of it as its `body`."""

    def __init__(self, rules):
        super().__init__(rules)
        self._threads = {}  # by the id of each reply, the whole request with that reply
        self._continued = set()  # each can be continued once

    def read(self, request):
        thread = request.body.get("thread")
        if thread not in (None, {"type": "create"}):
            need(thread["type"] == "continue", "thread.type: unknown")
            request.body = self._continuing(thread["previous_message_id"], request.body)
        body = request.body
        tools, system = body.get("tools") or [], _blocks(body.get("system") or [])
        # A system message that only sets the effort renders nothing, and may stand anywhere.
        rendered = [m for m in body["messages"] if m["content"] or "output_config" not in m]
        messages = [(m["role"], _blocks(m["content"])) for m in rendered]
        request.system = text_of(system)
        request.tools = [tool["name"] for tool in tools] + self._inline_tools(request, messages)
        request.messages = [_said(role, blocks) for role, blocks in messages]
        self._check_fields(request)
        check_tool_names(request.tools, 128)
        self._check_order(messages)
        _check_pairs(messages)
        check_marks(body, [*tools, *system, *(b for _, blocks in messages for b in blocks)])
        units = [tools_unit(_unmarked(tools))._replace(marked=any(map(_marks, tools)))]
        units += (Unit(_unmarked(b), count(b["text"]), bool(_marks(b))) for b in system)
        units.append(Unit([body.get("tool_choice"), (body.get("thinking") or {}).get("type")], 0))
        for role, block in self._bound(request, messages):
            tokens = _said(role, [block]).tokens
            if block["type"] == "tool_addition":
                tokens += tools_unit([block["tool"]]).tokens
            units.append(Unit([role, _unmarked(block)], tokens, bool(_marks(block))))
        if body.get("cache_control"):
            units[-1] = units[-1]._replace(marked=True)
        return units

    def _continuing(self, id, body):
        need(id in self._threads, "No thread.", kind="other", code="thread_not_found", status=404)
        used = id in self._continued
        need(not used, "Continued already.", kind="other", code="thread_already_continued")
        held = self._threads[id]
        same = all(body.get(name) == held.get(name) for name in FIXED_IN_A_THREAD)
        need(same, "Settings differ.", kind="other", code="thread_fingerprint_mismatch")
        head = {name: held[name] for name in ("system", "tools") if name in held}
        return head | body | {"messages": held["messages"] + body["messages"]}

    def _hold(self, body, reply):
        self._continued.add(body["thread"].get("previous_message_id"))
        messages = [m | {"content": _unmarked(_blocks(m["content"]))} for m in body["messages"]]
        messages.append({"role": "assistant", "content": reply["content"]})
        self._threads[reply["id"]] = body | {"messages": messages}

    def _inline_tools(self, request, messages):
        names = []
        for role, blocks in messages:
            for tool in (block["tool"] for block in blocks if block["type"] == "tool_addition"):
                need(role == "system", "tool_addition blocks are only permitted on role 'system'")
                if tool.get("type") == "tool_definition":
                    message = "Input tag 'tool_definition' does not match any of the expected tags"
                    need(self.rules.inline_tools, message, kind="other")
                    need(INLINE_BETA in request.headers.get("anthropic-beta", ""), message)
                    names.append(tool["definition"]["name"])
        return names

    def _check_fields(self, request):
        body, version = request.body, request.headers.get("anthropic-version")
        need(version, "anthropic-version: header is required")
        need("max_tokens" in body or "count_tokens" in request.path, "max_tokens: Field required")
        for name in ("temperature", "top_p", "top_k"):
            need(version == "2023-06-01" or name not in body, f"{name}: not permitted")
        choice, thinking = body.get("tool_choice") or {}, body.get("thinking") or {}
        need(request.tools or not choice, "tool_choice may only be specified with tools")
        if choice.get("type") in ("tool", "any"):
            message = 'tool_choice: type "tool" and "any" are not supported for this model'
            need(self.rules.forced_choice, message)
        if "budget_tokens" in thinking and "max_tokens" in body:
            message = "`max_tokens` must be greater than `thinking.budget_tokens`"
            need(body["max_tokens"] > thinking["budget_tokens"], message)
        if "block_binding" in thinking:
            message = "thinking.block_binding: Extra inputs are not permitted"
            need(self.rules.block_binding, message, kind="other")
            need(BINDING_BETA in request.headers.get("anthropic-beta", ""), message)

    def _check_order(self, messages):
        roles = [role for role, _ in messages]
        need(roles, "messages: at least one message is required")
        need(roles[-1] != "assistant", "This model does not support assistant message prefill")
        for at, (role, blocks) in enumerate(messages):
            need(role in ("user", "assistant", "system"), f"messages.{at}.role: unknown")
            need(blocks, f"messages.{at}: {role} messages must have non-empty content")
            for block in blocks:
                empty = block["type"] == "text" and not block["text"].strip()
                need(not empty, f"messages.{at}: text content blocks must be non-empty")
            message = "The final block in an assistant message cannot be `thinking`"
            need(blocks[-1]["type"] not in THINKING, f"messages.{at}: {message}")
            if role == "system":
                need(self.rules.system_messages, "role 'system' is not supported on this model")
                follows = at > 0 and roles[at - 1] != "assistant"
                need(follows, f"messages.{at}: a system message must follow a user turn")
                message = "a system message must be last or precede an assistant turn"
                need(roles[at + 1 : at + 2] != ["user"], f"messages.{at}: {message}")

    def _bound(self, request, messages):
        """The blocks that the model reads. Notes the binding that a new thinking block gets."""
        body = request.body
        binding = (body.get("thinking") or {}).get("block_binding") or {}
        tools = sorted(map(canonical, _unmarked(body.get("tools") or [])))
        prefix = sha256(b"".join(tools) + canonical(_unmarked(_blocks(body.get("system") or []))))
        previous = "first"
        for at, (role, blocks) in enumerate(messages):
            for index, block in enumerate(blocks):
                if block["type"] == "thinking":
                    where = f"messages.{at}.content.{index}"
                    own, _, bound = block["signature"].partition(".")
                    need(own == _digest(block["thinking"]), f"{where}: {MODIFIED}")
                    here = prefix.hexdigest()[:16]
                    # Thinking may be removed from the start, so the first block has no forerunner.
                    wanted = f"{here}." if previous == "first" else f"{here}.{previous}"
                    if self.rules.binding and not bound.startswith(wanted):
                        loose = binding.get("prefix_mismatch_behavior") == "drop_block"
                        need(loose, f"{where}: {UNBOUND}", kind="signature")
                        request.dropped.append(where)
                        continue
                    previous = _digest(block["signature"])
                elif block["type"] != "redacted_thinking":
                    prefix.update(canonical([role, _unmarked(block)]))
                yield role, block
        request.binding = f"{prefix.hexdigest()[:16]}.{previous}"

    def charge(self, request, units):
        charge_marked(self.cache, request, units)

    def overflow(self, request, window):
        message = f"prompt is too long: {request.tokens} tokens > {window} maximum"
        need(request.tokens <= window, message, kind="overflow")

    def error(self, error):
        usual = "invalid_request_error" if error.status < 500 else "api_error"
        kind = ERROR_TYPES.get(error.status, usual)
        details = {"details": {"error_code": error.code}} if "thread_" in str(error.code) else {}
        return {"type": "error", "error": {"type": kind, "message": error.message, **details}}

    def whole(self, request, answer, number):
        content = []
        if answer.reasoning:
            signature = f"{_digest(answer.reasoning)}.{request.binding}"
            content += [{"type": "thinking", "thinking": answer.reasoning, "signature": signature}]
        if answer.text:
            content += [{"type": "text", "text": answer.text}]
        for call in answer.calls:
            given = _input(call.spelled)
            content += [{"type": "tool_use", "id": call.id, "name": call.name, "input": given}]
        stop = "max_tokens" if answer.truncated else "tool_use" if answer.calls else "end_turn"
        usage = {
            "input_tokens": request.tokens - request.cached - request.written,
            "cache_creation_input_tokens": request.written,
            "cache_read_input_tokens": request.cached,
            "output_tokens": request.output,
        }
        whole = {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": content,
            "stop_reason": stop,
            "stop_sequence": None,
            "usage": usage if answer.usage else dict.fromkeys(usage, 0),
        }
        if request.dropped:
            drops = [{"type": "thinking_dropped", "path": where} for where in request.dropped]
            whole["input_transformations"] = drops
        if request.body.get("thread"):
            self._hold(request.body, whole)
        return whole

    def stream(self, request, whole):
        usage = {**whole["usage"], "output_tokens": 1}
        empty = {**whole, "content": [], "stop_reason": None, "usage": usage}
        opening = [{"type": "message_start", "message": empty}, {"type": "ping"}]
        content, arguments = [], (call.spelled for call in request.answer.calls)
        for index, block in enumerate(whole["content"]):
            kind = block["type"]
            if kind == "tool_use":
                start, parts = {**block, "input": {}}, ["", *pieces(next(arguments))]
                deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
            else:
                start = {"type": kind, kind: ""}
                deltas = [{"type": f"{kind}_delta", kind: part} for part in pieces(block[kind])]
            if kind == "thinking":
                start["signature"] = ""
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            content.append({"type": "content_block_start", "index": index, "content_block": start})
            content += ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            content.append({"type": "content_block_stop", "index": index})
        delta = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        ending = [{"type": "message_delta", "delta": delta, "usage": whole["usage"]}]
        ending.append({"type": "message_stop"})
        return Stream(*(list(map(event, part)) for part in (opening, content, ending)))

    def stream_error(self, error, whole, sent):
        return event(self.error(error))


def charge_marked(cache, request, units):
    """Claude's cache, which holds a prompt only up to a mark."""
    ends = list(prefixes(request, units))
    marks = [at for at, unit in enumerate(units) if unit.marked]
    seen = (end for at in marks for end in ends[max(at - LOOK_BACK + 1, 0) : at + 1])
    request.cached = max((tokens for digest, tokens in seen if digest in cache), default=0)
    request.written = ends[marks[-1]][1] - request.cached if marks else 0
    cache.update(ends[at][0] for at in marks)


def _blocks(content):
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content


def _said(role, blocks):
    said = Said(role, text_of(blocks), images=images_in(blocks))
    for block in blocks:
        if block["type"] == "thinking":
            said.reasoning += block["thinking"]
        elif block["type"] == "tool_use":
            need(isinstance(block["input"], dict), "tool_use.input: Input should be an object")
            said.calls.append(Call(block["name"], block["input"], block["id"]))
        elif block["type"] == "tool_result":
            said.role, said.results[block["tool_use_id"]] = "tool", text_of(block.get("content"))
            said.images += images_in(block.get("content"))
    return said


def _check_pairs(messages):
    waiting, used = [], set()
    for _, turn in groupby(messages, key=lambda message: message[0]):
        calls = []
        for block in (block for _, blocks in turn for block in blocks):
            if block["type"] == "tool_result":
                known = block["tool_use_id"] in waiting
                need(known, "unexpected `tool_use_id` found in `tool_result` blocks")
                waiting.remove(block["tool_use_id"])
                continue
            need(not waiting, UNANSWERED)
            if block["type"] == "tool_use":
                need(block["id"] not in used, "`tool_use` ids must be unique")
                used.add(block["id"])
                calls.append(block["id"])
        need(not waiting, UNANSWERED)
        waiting = calls
    need(not waiting, UNANSWERED)


def _marks(block):
    inner = block.get("content") if isinstance(block.get("content"), list) else []
    return [b["cache_control"] for b in (*inner, block) if b.get("cache_control")]


def check_marks(body, blocks):
    for block in blocks:
        need(not (block.get("type") in THINKING and _marks(block)), "thinking cannot be marked")
    marks = [mark for block in (*blocks, body) for mark in _marks(block)]
    need(len(marks) <= 4, "A maximum of 4 blocks with cache_control may be provided")
    lifetimes = [mark.get("ttl", "5m") for mark in marks]
    message = "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block"
    need(lifetimes == sorted(lifetimes), message)


def _unmarked(value):
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    kept = {name: item for name, item in value.items() if name != "cache_control"}
    if value.get("type") == "tool_result":
        kept["content"] = _unmarked(_blocks(value.get("content") or []))
    return kept


def _digest(text):
    return sha256(canonical(text)).hexdigest()[:16]


def _input(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return {}

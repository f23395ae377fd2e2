"""The mock upstream's OpenAI Responses, with the ChatGPT backend's refusals on request."""

from itertools import pairwise, takewhile

from tests.support.dialect import (
    Dialect,
    Stream,
    Unit,
    check_tool_names,
    event,
    images_in,
    need,
    pieces,
    text_of,
    tools_unit,
)
from tests.support.script import Call, Said, count

CALLS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
OVERFLOW = (
    "Your input exceeds the context window of this model. Please adjust your input and try again."
)


class MockResponses(Dialect):
    def __init__(self, rules):
        super().__init__(rules)
        self._follower = {}  # the id of the item after each reasoning item
        self._reasoning = {}  # the reverse
        self._stored = {}  # the history up to the end of each stored response
        self._items = {}  # the output items of those responses

    def read(self, request):
        body = request.body
        items = body.get("input", []) if "previous_response_id" in body else body["input"]
        if self.rules.chatgpt:
            need(request.stream, "Stream must be set to true")
            need(body.get("store") is False, "Store must be set to false")
            need(isinstance(items, list), "Input must be a list")
            for name in ("max_output_tokens", "temperature", "previous_response_id"):
                need(name not in body, f"Unsupported parameter: {name}")
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        items = [self._resolved(item) for item in items]
        referred = [item["id"] for item in items if item.get("id") in self._items]
        need(len(set(referred)) == len(referred), "Duplicate item found.")
        if previous := body.get("previous_response_id"):
            need("conversation" not in body, "Mutually exclusive parameters: 'conversation'.")
            need(previous in self._stored, f"Previous response with id '{previous}' not found.")
            items = [*self._stored[previous], *items]
        request.items, said = items, [_said(item) for item in items]
        leading = list(takewhile(lambda one: one.role == "system", said))
        instructions, tools = body.get("instructions") or "", body.get("tools") or []
        request.system = "\n".join(filter(None, [instructions, *(one.text for one in leading)]))
        request.messages = said[len(leading) :]
        added = [t for item in items if _kind(item) == "additional_tools" for t in item["tools"]]
        check_tool_names([tool["name"] for tool in (*tools, *added) if "name" in tool], 64)
        flat = (inner for tool in (*tools, *added) for inner in tool.get("tools", [tool]))
        request.tools = [tool.get("name", tool["type"]) for tool in flat]
        if not self.rules.inline_tools:
            inline = any(_kind(item) == "additional_tools" for item in items)
            need(not inline, "Invalid value: 'additional_tools'.", kind="other")
        _check_order([_kind(item) for item in items])
        _check_pairs(said)
        self._check_reasoning(items, body.get("store") is False)
        units = (
            tools_unit(item["tools"]) if _kind(item) == "additional_tools" else Unit(item, s.tokens)
            for item, s in zip(items, said, strict=True)
        )
        return [tools_unit(tools), Unit(instructions, count(instructions)), *units]

    def _resolved(self, item):
        if _kind(item) != "item_reference":
            return item
        need(item["id"] in self._items, f"Item with id '{item['id']}' not found.", status=404)
        return self._items[item["id"]]

    def _check_reasoning(self, items, unstored):
        for item, after in pairwise([{"type": ""}, *items, {"type": ""}]):
            own, following = item.get("id"), after.get("id")
            if following in self._reasoning:
                message = f"Item '{following}' of type '{_kind(after)}' was provided without its"
                need(own == self._reasoning[following], f"{message} required 'reasoning' item")
            if _kind(item) != "reasoning":
                continue
            sealed = item.get("encrypted_content")
            message = "Items are not persisted when `store` is set to false."
            need(sealed or not unstored, f"Item with id '{own}' not found. {message}", status=404)
            message = "The encrypted content could not be verified."
            genuine = not sealed or sealed.removeprefix("sealed-") in self._follower
            need(genuine, message, kind="signature", code="invalid_encrypted_content")
            spoken = _kind(after) != "reasoning" and _said(after).role == "assistant"
            message = f"Item '{own}' of type 'reasoning' was provided without its required"
            expected = not own or following in (None, self._follower.get(own))
            need(spoken and expected, f"{message} following item.")

    def overflow(self, request, window):
        need(request.tokens <= window, OVERFLOW, kind="overflow", code="context_length_exceeded")

    def whole(self, request, answer, number):
        output = []
        if answer.text:
            part = {"type": "output_text", "text": answer.text, "annotations": []}
            phase = "commentary" if answer.calls else "final_answer"
            item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "phase": phase}
            output.append({**item, "status": "completed", "content": [part]})
        for index, call in enumerate(answer.calls):
            kind = "custom_tool_call" if call.custom else "function_call"
            item = {"type": kind, "id": f"fc_{number}_{index}", "status": "completed"}
            item |= {"call_id": call.id, "name": call.name, CALLS[kind][0]: call.spelled}
            output.append(item | {"namespace": call.namespace} if call.namespace else item)
        if answer.reasoning:
            own, summary = f"rs_{number}", [{"type": "summary_text", "text": answer.reasoning}]
            self._follower[own] = output[0]["id"] if output else None
            self._reasoning.update({item["id"]: own for item in output[:1]})
            item = {"type": "reasoning", "id": own, "summary": summary}
            output.insert(0, {**item, "encrypted_content": f"sealed-{own}"})
        if request.body.get("store") is not False:
            self._stored[f"resp_{number}"] = [*request.items, *output]
            self._items |= {item["id"]: item for item in output}
        usage = {
            "input_tokens": request.tokens,
            "input_tokens_details": {"cached_tokens": request.cached, "cache_write_tokens": 0},
            "output_tokens": request.output,
            "output_tokens_details": {"reasoning_tokens": count(answer.reasoning)},
            "total_tokens": request.tokens + request.output,
        }
        return {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": 1_800_000_000,
            "model": request.body["model"],
            "status": "incomplete" if answer.truncated else "completed",
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if answer.truncated else None,
            "instructions": request.body.get("instructions"),
            "previous_response_id": request.body.get("previous_response_id"),
            "tools": request.body.get("tools") or [],
            "tool_choice": request.body.get("tool_choice", "auto"),
            "parallel_tool_calls": True,
            "output": output,
            "usage": usage if answer.usage else None,
        }

    def stream(self, request, whole):
        empty = {**whole, "status": "in_progress", "output": [], "usage": None}
        opening = [{"type": f"response.{s}", "response": empty} for s in ("created", "in_progress")]
        content = [
            {**value, "output_index": index}
            for index, item in enumerate(whole["output"])
            for value in _item_events(item)
        ]
        # The ChatGPT backend sends each item only in its own events.
        final = {**whole, "output": []} if self.rules.chatgpt else whole
        values = [*opening, *content, {"type": f"response.{whole['status']}", "response": final}]
        events = [event({**value, "sequence_number": at}) for at, value in enumerate(values)]
        return Stream(events[:2], events[2:-1], events[-1:])

    def stream_error(self, error, whole, sent):
        detail = {"code": error.code or "server_error", "message": error.message}
        failed = {**whole, "status": "failed", "error": detail, "output": [], "usage": None}
        return event({"type": "response.failed", "response": failed, "sequence_number": sent})


def _kind(item):
    return item.get("type", "message")


def _said(item):
    kind = _kind(item)
    if kind == "message":
        role = "system" if item["role"] == "developer" else item["role"]
        return Said(role, text_of(item["content"]), images=images_in(item["content"]))
    if kind == "reasoning":
        return Said("assistant", reasoning=text_of(item["summary"]))
    if kind in CALLS:
        given, custom = item[CALLS[kind][0]], kind == "custom_tool_call"
        return Said("assistant", calls=[Call(item["name"], given, item["call_id"], custom)])
    if kind.removesuffix("_output") in CALLS:
        output = item["output"]
        return Said("tool", results={item["call_id"]: text_of(output)}, images=images_in(output))
    return Said("system" if kind == "additional_tools" else "user", text_of(item.get("content")))


def _check_order(kinds):
    need("compaction_trigger" not in kinds[:-1], "A compaction_trigger must be the final item.")
    adjacent = ("configuration_update", "configuration_update") in pairwise(kinds)
    need(not adjacent, "Two configuration_update items may not be adjacent.")


def _check_pairs(said):
    """A call may have several outputs, as Codex sends for a script that goes on running."""
    made, waiting = set(), []
    for one in said:
        waiting += (call.id for call in one.calls)
        made.update(call.id for call in one.calls)
        for call_id in one.results:
            message = f"No tool call found for function call output with call_id {call_id}."
            need(call_id in made, message)
            if call_id in waiting:
                waiting.remove(call_id)
    need(not waiting, f"No tool output found for function call {', '.join(waiting)}.")


def _item_events(item):
    kind, where = item["type"], {"item_id": item["id"]}
    if kind in CALLS:
        (name, prefix), holder = CALLS[kind], None
        text, empty = item[name], {name: "", "status": "in_progress"}
    elif kind == "message":
        name, prefix, holder = "text", "response.output_text", "response.content_part"
        part, empty = item["content"][0], {"content": [], "status": "in_progress"}
        text, where = part["text"], {**where, "content_index": 0, "logprobs": []}
    else:
        name, prefix = "text", "response.reasoning_summary_text"
        holder, part = "response.reasoning_summary_part", item["summary"][0]
        text, where = part["text"], {**where, "summary_index": 0}
        empty = {"summary": [], "encrypted_content": "incomplete"}
    yield {"type": "response.output_item.added", "item": {**item, **empty}}
    if holder:
        yield {"type": f"{holder}.added", **where, "part": {**part, "text": ""}}
    yield from ({"type": f"{prefix}.delta", **where, "delta": piece} for piece in pieces(text))
    yield {"type": f"{prefix}.done", **where, name: text}
    if holder:
        yield {"type": f"{holder}.done", **where, "part": part}
    yield {"type": "response.output_item.done", "item": item}

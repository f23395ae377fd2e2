"""The body of a Chat Completions or Messages request, which holds no usage."""

from foldline.proxy.replay.recording import Recording, Said, time_of
from foldline.proxy.wire.chat.wire import ROLES
from foldline.proxy.wire.values import Json, objects, string

ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking")


def is_body(body: Json) -> bool:
    messages = body.get("messages")
    return isinstance(messages, list) and all(map(_is_message, messages))


def read_body(body: Json) -> Recording:
    model = string(body.get("model"))
    recording = Recording("messages" if "system" in body else "chat")
    recording.fields = {name: body[name] for name in ("system", "tools") if name in body}
    for message in body["messages"]:
        recording.messages.append(Said(message, time_of(message), model))
        if any(block.get("type") in ANTHROPIC_BLOCKS for block in objects(message.get("content"))):
            recording.wire = "messages"
    return recording


def _is_message(message: object) -> bool:
    """Many programs' logs have roles too, but keep their text and calls in other places."""
    if not isinstance(message, dict) or string(message.get("role")) not in ROLES:
        return False
    if not message.keys() & {"content", "tool_calls", "function_call"}:
        return False
    return all(map(_is_block, objects(message.get("content"))))


def _is_block(block: Json) -> bool:
    kind = string(block.get("type"))
    if kind.startswith("tool"):
        return kind.endswith(("tool_use", "tool_result"))
    return bool(kind)

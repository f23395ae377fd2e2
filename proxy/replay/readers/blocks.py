"""Writing Anthropic's Messages, for the programs whose logs follow no provider's protocol."""

from foldline.proxy.replay.recording import Said
from foldline.proxy.wire.values import Json, mapping, string


def text(words: object) -> Json:
    return {"type": "text", "text": string(words)}


def thinking(words: object, signature: object = None) -> Json:
    return {"type": "thinking", "thinking": string(words), "signature": string(signature)}


def image(media_type: object, data: object) -> Json:
    source = {"type": "base64", "media_type": string(media_type), "data": string(data)}
    return {"type": "image", "source": source}


def call(id: object, name: object, arguments: object) -> Json:
    return {"type": "tool_use", "id": string(id), "name": string(name), "input": mapping(arguments)}


def result(id: object, content: list[Json], failed: bool) -> Json:
    block = {"type": "tool_result", "tool_use_id": string(id), "content": content}
    return {**block, "is_error": failed}


def message(role: str, content: list[Json], time: float | None) -> Said:
    return Said({"role": role, "content": content}, time)


def add_results(messages: list[Said], results: list[Json], time: float | None) -> None:
    """All the results of one reply's calls go in one message."""
    if not messages or not _holds_results(messages[-1]):
        messages.append(message("user", [], time))
    messages[-1].value["content"] += results
    messages[-1].time = time


def _holds_results(said: Said) -> bool:
    return any(block.get("type") == "tool_result" for block in said.value["content"])

"""A scripted agent that keeps its history and talks through the official SDKs.

    agent = proxy.agent("messages", stream=False, marks=True, headers={"X-Session-Id": "s"})
    heard = await agent.say("Fix the bug.")         # .text, .reasoning, .calls, .prompt_tokens
    heard = await agent.answer("text of a.py")      # one result for each of `heard.calls`
    await agent.work(30, size=8000)                 # 30 calls to `read`, then a closing reply
    twin = agent.fork()                             # or `fork(4)`: the first four messages

`history` holds the protocol's own JSON values, less the system prompt, and may be edited; so may
`url`, `key`, `system`, `tools`, `headers` and `extra` (more body fields). `send()` sends the
history as it stands. A failed request raises the SDK's exception, unretried; `send()` repeats it.
"""

import copy
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anthropic
import openai

from tests.support import agent_gemini
from tests.support.script import CALL_HEADER, Call
from tests.support.upstream import MODEL

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
MARK = {"type": "ephemeral"}


class StreamFailed(Exception):
    """A Responses stream ended in `response.failed`, which the SDK does not raise."""


ERRORS = (openai.APIError, anthropic.APIError, StreamFailed, agent_gemini.Refused)
STATUS_ERRORS = (openai.APIStatusError, anthropic.APIStatusError, agent_gemini.Refused)


@dataclass
class Heard:
    id: str = ""  # Messages and Responses
    text: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)  # their arguments are strings
    finish: str = ""  # as the protocol words it
    usage: dict = field(default_factory=dict)  # as the protocol words it
    prompt_tokens: int = 0  # cached ones included
    cached_tokens: int = 0
    messages: list = field(default_factory=list)  # what the history gained
    events: list = field(default_factory=list)  # of a stream
    headers: dict = field(default_factory=dict)


def file_text(number, size):
    """Code-like text of `size` characters, different for each file. It names `secret_NUMBER`."""
    lines = (f"def f{number}_{n}(value): return value + {n}" for n in range(size // 30 + 1))
    return "\n".join([f"# secret_{number}", *lines])[:size]


class Clients:
    """SDK clients take long to make, so agents share them."""

    def __init__(self):
        self._made = {}

    def get(self, protocol, url, key):
        if protocol == "gemini":
            if protocol not in self._made:
                self._made[protocol] = agent_gemini.Client()
            return self._made[protocol].with_options(url, key)
        if protocol == "messages":
            kind, base = anthropic.AsyncAnthropic, url
        else:
            kind, base = openai.AsyncOpenAI, f"{url}/v1"
        if kind not in self._made:
            self._made[kind] = kind(api_key=key, base_url=base, max_retries=0, timeout=60)
        return self._made[kind].with_options(api_key=key, base_url=base)

    async def close(self):
        for client in self._made.values():
            await client.close()


@dataclass
class Agent:
    clients: Clients
    url: str  # an origin, with any prefix before /v1
    protocol: str = "chat"
    stream: bool = True
    key: str = "sk-test-key"
    model: str = MODEL
    system: str = "You are a coding agent."
    tools: tuple[str, ...] = ("read", "edit")
    marks: bool = True  # Messages: a cache mark on the system prompt and on the last message
    headers: dict = field(default_factory=dict)
    extra: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    heard: Heard = field(default_factory=Heard)
    files: int = 0  # how many `work` has read
    pause: Callable[[], Awaitable] | None = None  # awaited after each reply

    @property
    def client(self):
        return self.clients.get(self.protocol, self.url, self.key)

    async def say(self, text):
        self.add_user(text)
        return await self.send()

    async def answer(self, *results):
        self.add_results(*results)
        return await self.send()

    async def work(self, turns, size=4000, task="Read the next files."):
        """Give a task and answer `turns` replies with calls; the mock's default makes the calls."""
        self.add_user(task)
        for _ in range(turns):
            self.files += 1
            heard = await self.send({CALL_HEADER: str(self.files)})
            assert heard.calls, f"expected a call, but the reply was {heard.text!r}"
            self.add_results(*(file_text(self.files, size) for _ in heard.calls))
        return await self.send()

    def fork(self, keep=None, **changes):
        own = {name: copy.deepcopy(getattr(self, name)) for name in ("headers", "extra")}
        return Agent(
            **{**vars(self), **own, "history": copy.deepcopy(self.history[:keep])} | changes
        )

    def add_user(self, content):
        if self.protocol == "gemini":
            self.history.append(agent_gemini.user(content))
            return
        self.history.append({"role": "user", "content": content})

    def add_results(self, *results):
        pairs = list(zip(self.heard.calls, results, strict=True))
        if self.protocol == "gemini":
            self.add_user([agent_gemini.result(call, text) for call, text in pairs])
            return
        if self.protocol == "messages":
            self.add_user(
                [{"type": "tool_result", "tool_use_id": c.id, "content": text} for c, text in pairs]
            )
            return
        for call, text in pairs:
            if self.protocol == "chat":
                self.history.append({"role": "tool", "tool_call_id": call.id, "content": text})
            else:
                kind = "custom_tool_call_output" if call.custom else "function_call_output"
                self.history.append({"type": kind, "call_id": call.id, "output": text})

    def body(self):
        """The next request, for a test that sends it by other means. It lacks `stream`."""
        tools = [{"name": name, "description": f"The {name} tool."} for name in self.tools]
        if self.protocol == "gemini":
            return agent_gemini.body(self.history, self.system, tools, SCHEMA) | self.extra
        if self.protocol == "chat":
            system = [{"role": "system", "content": self.system}] if self.system else []
            body = {"messages": system + self.history}
            tools = [{"type": "function", "function": {**t, "parameters": SCHEMA}} for t in tools]
        elif self.protocol == "messages":
            body = {"max_tokens": 1024, "messages": list(self.history)}
            if self.system:
                body["system"] = _marked(self.system) if self.marks else self.system
            if self.marks:
                last = self.history[-1]
                body["messages"][-1] = {**last, "content": _marked(last["content"])}
            tools = [{**tool, "input_schema": SCHEMA} for tool in tools]
        else:
            body = {"input": self.history, "store": False}
            body |= {"instructions": self.system} if self.system else {}
            tools = [{"type": "function", **tool, "parameters": SCHEMA} for tool in tools]
        return {"model": self.model, **body, **({"tools": tools} if tools else {}), **self.extra}

    def path(self):
        """Where that request goes, after `url`."""
        if self.protocol != "gemini":
            return PATHS[self.protocol]
        method = "streamGenerateContent?alt=sse" if self.stream else "generateContent"
        return f"/v1beta/models/{self.model}:{method}"

    async def send(self, headers=None):
        # As `extra_body`, the history skips the SDKs' slow walk over typed parameters.
        options = {"extra_body": self.body(), "extra_headers": {**self.headers, **(headers or {})}}
        talk = TALK[self.protocol]
        self.heard = await talk(self.client, self.stream, {"model": self.model, **options})
        self.history += self.heard.messages
        if self.pause:
            await self.pause()
        return self.heard


def _marked(content):
    *blocks, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*blocks, {**last, "cache_control": MARK}]


def _plain(model):
    return model.to_dict(mode="json", warnings=False)


async def _chat(client, stream, options):
    heard, create = Heard(), client.chat.completions.with_raw_response.create
    if stream:
        options |= {"stream": True, "stream_options": {"include_usage": True}}
    response = await create(messages=[], **options)
    if stream:
        heard.events = [_plain(chunk) async for chunk in response.parse()]
    whole = _joined_chunks(heard.events) if stream else _plain(response.parse())
    message, heard.finish = whole["choices"][0]["message"], whole["choices"][0]["finish_reason"]
    heard.text, heard.reasoning = message["content"] or "", message.get("reasoning_content", "")
    for call in message.get("tool_calls", ()):
        heard.calls.append(
            Call(call["function"]["name"], call["function"]["arguments"], call["id"])
        )
    heard.messages, heard.headers, heard.usage = [message], response.headers, whole.get("usage", {})
    heard.prompt_tokens = heard.usage.get("prompt_tokens", 0)
    heard.cached_tokens = heard.usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
    return heard


def _joined_chunks(chunks):
    message, calls = {"role": "assistant", "content": ""}, []
    whole = {"choices": [{"message": message, "finish_reason": ""}]}
    for chunk in chunks:
        whole |= {"usage": chunk["usage"]} if chunk.get("usage") else {}
        for choice in chunk["choices"]:
            if choice.get("finish_reason"):
                whole["choices"][0]["finish_reason"] = choice["finish_reason"]
            for name in ("content", "reasoning_content"):
                if choice["delta"].get(name) is not None:
                    message[name] = message.get(name, "") + choice["delta"][name]
            for part in choice["delta"].get("tool_calls") or ():
                if part["index"] == len(calls):
                    calls.append({"function": {"name": "", "arguments": ""}})
                call = calls[part["index"]]
                call |= {k: v for k, v in part.items() if v and k not in ("index", "function")}
                for name, piece in part.get("function", {}).items():
                    call["function"][name] += piece or ""
    message |= {"tool_calls": calls} if calls else {}
    return whole


async def _messages(client, stream, options):
    heard, options = Heard(), {"max_tokens": 1024, "messages": [], **options}
    if stream:
        async with client.messages.stream(**options) as events:
            async for event in events:
                if event.type.startswith(("message_", "content_block_")):
                    heard.events.append(_plain(event))
            whole, heard.headers = _plain(await events.get_final_message()), events.response.headers
    else:
        response = await client.messages.with_raw_response.create(**options)
        whole, heard.headers = _plain(await response.parse()), response.headers
    blocks = [{k: v for k, v in block.items() if v is not None} for block in whole["content"]]
    for block in blocks:
        heard.text += block.get("text", "")
        heard.reasoning += block.get("thinking", "")
        if block["type"] == "tool_use":
            arguments = json.dumps(block["input"], ensure_ascii=False)
            heard.calls.append(Call(block["name"], arguments, block["id"]))
    heard.messages = [{"role": "assistant", "content": blocks}]
    heard.id = whole.get("id", "")
    heard.finish, heard.usage = whole.get("stop_reason") or "", whole["usage"]
    heard.prompt_tokens = sum(n or 0 for k, n in heard.usage.items() if k.endswith("input_tokens"))
    heard.cached_tokens = heard.usage.get("cache_read_input_tokens") or 0
    return heard


async def _responses(client, stream, options):
    heard = Heard()
    response = await client.responses.with_raw_response.create(stream=stream, **options)
    if stream:
        heard.events = [_plain(event) async for event in response.parse()]
        last = heard.events[-1]
        if last["type"] in ("response.failed", "error"):
            raise StreamFailed(last.get("response", {}).get("error") or last)
        whole = last.get("response", {})
        heard.messages = [e["item"] for e in heard.events if e["type"].endswith("output_item.done")]
    else:
        whole = _plain(response.parse())
        heard.messages = whole["output"]
    for item in heard.messages:
        if item["type"] == "message":
            heard.text += "".join(part.get("text", "") for part in item["content"])
        elif item["type"] == "reasoning":
            heard.reasoning += "".join(part["text"] for part in item["summary"])
        elif item["type"] in ("function_call", "custom_tool_call"):
            given, namespace = item.get("arguments", item.get("input")), item.get("namespace", "")
            heard.calls.append(
                Call(item["name"], given, item["call_id"], "input" in item, namespace)
            )
    heard.id = whole.get("id", "")
    heard.finish, heard.usage = whole.get("status", ""), whole.get("usage") or {}
    heard.headers, heard.prompt_tokens = response.headers, heard.usage.get("input_tokens", 0)
    heard.cached_tokens = heard.usage.get("input_tokens_details", {}).get("cached_tokens", 0)
    return heard


async def _gemini(client, stream, options):
    heard = Heard()
    chunks, heard.headers = await client.generate(stream, **options)
    parts = agent_gemini.joined_parts(chunks)
    for part in parts:
        if call := part.get("functionCall"):
            arguments = json.dumps(call["args"], ensure_ascii=False)
            heard.calls.append(Call(call["name"], arguments, call.get("id", "")))
        elif part.get("thought"):
            heard.reasoning += part["text"]
        else:
            heard.text += part.get("text", "")
    heard.messages = [{"role": "model", "parts": parts}]
    heard.events = chunks if stream else []
    for chunk in chunks:
        heard.finish = chunk["candidates"][0].get("finishReason", heard.finish)
        heard.usage = chunk.get("usageMetadata", heard.usage)
    heard.prompt_tokens = heard.usage.get("promptTokenCount", 0)
    heard.cached_tokens = heard.usage.get("cachedContentTokenCount", 0)
    return heard


TALK = {"chat": _chat, "messages": _messages, "responses": _responses, "gemini": _gemini}

import json

import pytest
from multidict import CIMultiDict

from foldline.proxy.errors import ProxyError
from foldline.proxy.http.routes import WIRES
from foldline.proxy.request.clients import (
    chosen_engines,
    chosen_window,
    declares_side,
    session_name,
)
from foldline.proxy.wire.body import split
from foldline.proxy.wire.chunks import Chunks

TOOLS = [{"name": "read", "input_schema": {"type": "object"}}]
COMPACT = "CRITICAL: Respond with TEXT ONLY. Write a summary."
CALL = {"type": "tool_use", "id": "1", "name": "read", "input": {}}
ERRANDS = [
    {"x-openai-subagent": "guardian"},
    {"x-codex-turn-metadata": '{"request_kind":"turn","thread_source":"thread_title"}'},
]


def is_side(headers=(), contents=("Hello.",), **fields):
    roles = ("user", "assistant")
    messages = [{"role": roles[at % 2], "content": content} for at, content in enumerate(contents)]
    data = json.dumps({"model": "m", "messages": messages, **fields}).encode()
    return declares_side(
        CIMultiDict(headers), split(WIRES["messages"], Chunks([data]), None, 0, 100)
    )


def result(text):
    return {"type": "tool_result", "tool_use_id": "1", "content": text}


@pytest.mark.parametrize(
    ("headers", "name"),
    [
        ({}, ""),
        ({"x-claude-code-session-id": "s"}, "s"),
        ({"x-claude-code-session-id": "s", "x-claude-code-agent-id": "child"}, "s.child"),
        ({"session-id": "parent", "thread-id": "child"}, "child"),
        ({"x-session-id": "child", "x-parent-session-id": "parent"}, "child"),
        ({"session_id": "s", "x-client-request-id": "other"}, "s"),
        ({"x-deepseek-harness-session-id": "s"}, "s"),
        ({"thread-id": "theirs", "x-session-id": "mine"}, "mine"),
    ],
)
def test_each_agents_headers_name_its_session_or_sub_agent(headers, name):
    assert session_name(CIMultiDict(headers)) == name


@pytest.mark.parametrize(
    ("read", "header", "value"),
    [
        (session_name, "X-Session-Id", "s" * 300),
        (session_name, "Thread-Id", "a\x1b[2Jb"),
        (chosen_engines, "X-Foldline-Engines", "digest,magic"),
        (chosen_window, "X-Foldline-Window", "100k"),
        (chosen_window, "X-Foldline-Window", "5"),
    ],
)
def test_a_bad_header_is_refused_by_name(read, header, value):
    with pytest.raises(ProxyError, match=header):
        read(CIMultiDict({header: value}))


@pytest.mark.parametrize(
    "headers",
    [
        *ERRANDS,
        {"x-deepseek-harness-compact": "1"},
        {"x-codex-turn-metadata": '{"request_kind": "compaction"}'},
    ],
)
def test_a_header_marks_a_side_request(headers):
    assert is_side(headers, tools=TOOLS)


@pytest.mark.parametrize("headers", ERRANDS)
def test_codexs_approvals_and_titles_meet_no_engine(headers):
    assert chosen_engines(CIMultiDict(headers | {"x-foldline-engines": "acp"})) == frozenset()


def test_a_codex_sub_agent_is_no_side_request():
    headers = CIMultiDict({"x-openai-subagent": "collab_spawn"})
    assert not is_side(headers, tools=TOOLS)
    assert chosen_engines(headers) is None


@pytest.mark.parametrize(
    "texts",
    [
        ["You are a title generator. Be brief."],
        ["x-anthropic-billing-header: x;", "You are Claude.", "You are naming a coding session."],
    ],
)
def test_a_title_prompt_marks_a_request_only_if_it_has_no_tools(texts):
    system = [{"type": "text", "text": text} for text in texts]
    assert is_side(system=system)
    assert not is_side(system=system, tools=TOOLS)
    assert not is_side(system="You are helpful.")


def test_claude_codes_compaction_counts_only_as_the_newest_user_text():
    asked = [result("ok"), {"type": "text", "text": COMPACT}]
    assert is_side(contents=["Go.", [CALL], asked], tools=TOOLS)
    assert not is_side(contents=["Go.", [CALL], [result(COMPACT)]], tools=TOOLS)
    assert not is_side(contents=[COMPACT, "Done.", "Go on."], tools=TOOLS)

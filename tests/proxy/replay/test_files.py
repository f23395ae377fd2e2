import gzip
import json

import pytest

from foldline.engines.economics.prices import Usage
from foldline.proxy.replay.files import read_recording
from foldline.proxy.replay.recording import BadRecording
from foldline.proxy.replay.script import Script

CHAT = [{"role": "user", "content": "héllo"}, {"role": "assistant", "content": "hi"}]


@pytest.fixture
def script_of(tmp_path):
    def read(data, name="log.jsonl"):
        if isinstance(data, list):
            data = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in data).encode()
        (tmp_path / name).write_bytes(data)
        return Script(read_recording(tmp_path / name), None, 1e9)

    return read


def cues(script, is_spared=True):
    return list(script.cues(lambda: is_spared))


def texts(script):
    *_, last = cues(script)
    return [message.text for message in (*last.body.history, *last.reply)]


def user(uuid, parent, content, **more):
    message = {"role": "user", "content": content}
    return {"type": "user", "uuid": uuid, "parentUuid": parent, "message": message, **more}


def reply(uuid, parent, id, block, model="claude-sonnet-4-5", **usage):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    message = {"id": id, "role": "assistant", "model": model, "content": [block], "usage": usage}
    return {"type": "assistant", "uuid": uuid, "parentUuid": parent, "message": message}


def call(id):
    return {"type": "tool_use", "id": id, "name": "Read", "input": {}}


def result(id):
    return [{"type": "tool_result", "tool_use_id": id, "content": f"result {id}"}]


def codex(kind, **payload):
    return {"timestamp": "2026-01-01T00:00:00.000Z", "type": kind, "payload": payload}


def spoken(role, text):
    kind = "output_text" if role == "assistant" else "input_text"
    return codex("response_item", type="message", role=role, content=[{"type": kind, "text": text}])


def test_claudes_lines_are_joined_into_the_messages_that_were_sent(script_of):
    script = script_of(
        [
            {"type": "queue-operation"},
            user("1", None, "go"),
            reply("2", "1", "A", call("a"), cache_creation_input_tokens=20_000),
            user("3", "2", result("a")),
            reply("4", "2", "A", call("b"), cache_creation_input_tokens=20_000),
            user("5", "4", result("b")),
            user("5", "4", result("b")),
            reply("6", "5", "E", "API Error", model="<synthetic>"),
            user("7", None, "a sub-agent's task", isSidechain=True),
            reply("7b", "7", "S", "its answer", input_tokens=7) | {"isSidechain": True},
            reply("8", "6", "B", "done", input_tokens=20_100),
        ]
    )
    assert texts(script) == ["go", "Read {}\nRead {}", "result a\nresult b", "done"]
    [first, _] = cues(script)
    assert first.body.envelope.tool_tokens + first.body.history[0].tokens == 20_000
    assert [said.usage for said in script.side_calls()] == [Usage(7)]


def test_claudes_rewinds_and_compactions_are_undone(script_of):
    script = script_of(
        [
            user("1", None, "first"),
            reply("2", "1", "A", "one"),
            {"type": "attachment", "uuid": "3", "parentUuid": "2"},
            user("4", "3", "regretted"),
            reply("5", "4", "B", "abandoned"),
            user("6", "3", "second"),
            reply("7", "6", "C", "two"),
            {"type": "system", "subtype": "compact_boundary", "uuid": "8", "parentUuid": None},
            user("9", "8", "the summary", isCompactSummary=True),
            user("10", "9", "third"),
            reply("11", "10", "D", "three"),
        ]
    )
    assert texts(script) == ["first", "one", "second", "two", "third", "three"]
    compacted = cues(script, is_spared=False)[-1]
    assert [message.text for message in compacted.body.history] == ["the summary", "third"]


@pytest.mark.parametrize("repeated", [[], [spoken("developer", "Be good.")]])
def test_codex_items_become_requests_with_their_instructions_once(script_of, repeated):
    script = script_of(
        [
            codex("session_meta", base_instructions={"text": "Be good."}),
            codex("turn_context", model="gpt-5"),
            *repeated,
            spoken("user", "go"),
            codex("response_item", type="function_call", call_id="a", name="sh", arguments="{}"),
            codex("event_msg", type="token_count", info={"model_context_window": 258_400}),
            codex("response_item", type="function_call_output", call_id="a", output="ok"),
            spoken("assistant", "done"),
            spoken("user", "regretted"),
            spoken("assistant", "abandoned"),
            codex("event_msg", type="thread_rolled_back", num_turns=1),
        ]
    )
    assert texts(script) == ["go", "sh {}", "ok", "done"]
    envelope = cues(script)[0].body.envelope
    assert (envelope.model, script.recording.window) == ("gpt-5", 272_000)
    assert [message.text for message in envelope.system] == ["Be good."]


def test_what_a_codex_sub_agent_inherits_is_history_but_no_turn(script_of):
    lines = [
        codex("session_meta", subagent_history_start_ordinal=4),
        codex("session_meta"),
        *(spoken(role, text) for text in ("parent", "own") for role in ("user", "assistant")),
    ]
    script = script_of([{"ordinal": at, **line} for at, line in enumerate(lines)])
    assert (len(script), texts(script)) == (1, ["parent", "parent", "own", "own"])


@pytest.mark.parametrize(
    "mark", [{"requestSessionId": "old"}, {"forkedFrom": {"sessionId": "old"}}]
)
def test_what_a_claude_fork_copies_is_history_but_is_not_billed_again(script_of, mark):
    lines = [
        user("1", None, "first"),
        reply("2", "1", "A", "copied", input_tokens=100) | mark,
        user("3", "2", "second"),
        reply("4", "3", "B", "own", input_tokens=200) | {"requestSessionId": "new"},
    ]
    script = script_of([line | {"sessionId": "new"} for line in lines])
    assert texts(script) == ["first", "copied", "second", "own"]
    assert ([cue.usage for cue in cues(script)], script.side_calls()) == ([Usage(200)], [])


def test_what_a_codex_fork_copies_is_history_but_is_not_billed_again(script_of):
    def id_at(time):
        return f"01a2e16a-{time:04x}-76c1-be12-91954bd69600"

    def turn(time, text):
        info = {"last_token_usage": {"input_tokens": time}}
        return [
            codex("turn_context", turn_id=id_at(time)),
            *(spoken(role, text) for role in ("user", "assistant")),
            codex("event_msg", type="token_count", info=info),
        ]

    fork = codex("session_meta", id=id_at(30), forked_from_id=id_at(10))
    parent = codex("session_meta", id=id_at(10), forked_from_id=id_at(5))
    script = script_of([fork, parent, *turn(20, "copied"), *turn(40, "own")])
    assert texts(script) == ["copied", "copied", "own", "own"]
    assert ([cue.usage for cue in cues(script)], script.side_calls()) == ([Usage(40)], [])


@pytest.mark.parametrize("value", [{"messages": CHAT}, CHAT])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_with_messages_is_read_plain_or_gzipped(script_of, value, encoding):
    data = json.dumps(value, indent=2, ensure_ascii=False).encode(encoding)
    assert texts(script_of(data)) == texts(script_of(gzip.compress(data))) == ["héllo", "hi"]


def test_a_log_cut_anywhere_in_its_last_line_replays_up_to_there(script_of):
    lines = [user("1", None, "go"), reply("2", "1", "A", "done"), user("3", "2", "é\u2028é")]
    *whole, last = (json.dumps(line, ensure_ascii=False).encode() for line in lines)
    for length in range(1, len(last)):
        script = script_of(b"\n".join([*whole, last[:length]]))
        assert texts(script) == ["go", "done"]
        assert script.recording.notes == ["Its last line (3) is cut off: replayed up to there."]
    assert script_of(lines).recording.notes == []


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.jsonl", b" \n", "is empty"),
        ("a.png", b"\x89PNG\r\n\x1a\n\xff", "is not UTF-8 text (by its name, image/png)"),
        ("a.csv", b"a,b\n1,2\n", "is text (by its name, text/csv), not JSON"),
        (
            "a.json",
            b'{"name": "x", "version": 1}',
            "JSON of an unknown kind (its keys: name, version)",
        ),
        ("a.log", b"[12:00] started\n[12:01] stopped\n", "not JSON. Give a session log"),
        ("a.jsonl", b'{"level": 1}\n{"level": 2}\n', "JSON Lines of an unknown kind"),
        ("a.json", b'{\n "messages": [\n {"role": "us', "is cut off or damaged"),
        ("a.json.gz", gzip.compress(b"{}", mtime=0)[:-6], "damaged gzip file"),
        ("opencode.db", b"SQLite format 3\0\x10", "is a database"),
        ("a.json", b'{"messages": [{"role": "user", "content": "hi"}]}', "no reply"),
    ],
)
def test_a_file_of_another_kind_is_named_as_such(script_of, name, data, words):
    with pytest.raises(BadRecording) as raised:
        script_of(data, name)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    "message",
    [
        {"message": {"content": [{"type": "text", "text": "as Cursor writes it"}]}},
        {"type": "user", "uuid": "1", "message": {"parts": [{"text": "as Qwen Code does"}]}},
        {"parts": [{"type": "text", "text": "hi"}]},
        {"content": [{"type": "tool-call", "toolCallId": "a"}]},
        {"content": [{"toolUse": {"name": "read"}}]},
        {"role": "wizard", "content": "hi"},
    ],
)
def test_another_programs_log_is_named_as_unknown(script_of, message):
    lines = [{"role": role, **message} for role in ("user", "assistant")]
    for data in (lines, json.dumps(lines).encode(), json.dumps({"messages": lines}).encode()):
        with pytest.raises(BadRecording, match="of an unknown kind"):
            script_of(data)


def test_codexs_repeated_counts_and_its_summary_are_billed_once(script_of):
    def count(prompt, total):
        last = {"input_tokens": prompt, "cached_input_tokens": 5, "output_tokens": 3}
        info = {"last_token_usage": last, "total_token_usage": {"total_tokens": total}}
        return codex("event_msg", type="token_count", info=info)

    lines = [spoken("user", "go"), spoken("assistant", "one"), count(100, 103), count(100, 103)]
    lines += [spoken("assistant", "So far."), count(110, 216)]
    lines += [codex("compacted", message="A summary: So far."), count(0, 216)]
    lines += [spoken("assistant", "two"), count(50, 269)]
    script = script_of(lines)
    first, second = cues(script, is_spared=False)
    assert (first.usage, second.usage) == (Usage(100, 5, 3), Usage(50, 5, 3))
    assert [said.usage for said in second.summaries] == [Usage(110, 5, 3)]
    assert not script.side_calls()


def test_pis_session_is_the_path_to_its_last_entry(script_of):
    def entry(id, parent, role, content, **more):
        message = {"role": role, "content": content, **more}
        return {"type": "message", "id": id, "parentId": parent, "message": message}

    usage = {"input": 1, "output": 2, "cacheRead": 30, "cacheWrite": 400, "cacheWrite1h": 400}
    bash = {"type": "toolCall", "id": "c", "name": "bash", "arguments": {"command": "false"}}
    script = script_of(
        [
            {"type": "session", "version": 3, "id": "s", "cwd": "/work"},
            entry("1", None, "user", "go"),
            entry("2", "1", "assistant", "abandoned", usage={"input": 9}),
            entry("3", "1", "assistant", [bash], usage=usage, model="claude-opus-5"),
            entry("4", "3", "toolResult", "no", toolCallId="c", isError=True),
            {"type": "compaction", "id": "5", "parentId": "4", "summary": "S", "usage": usage},
            entry("6", "5", "assistant", "done", usage={"input": 500}),
        ]
    )
    assert texts(script) == ["go", 'bash {"command":"false"}', "no", "done"]
    first, second = cues(script)
    assert first.usage == second.summaries[0].usage == Usage(431, 30, 2, 400, 400)
    assert (first.body.envelope.model, first.body.envelope.cache_seconds) == ("claude-opus-5", 3600)
    assert second.body.history[-1].results[0].failed
    assert [said.usage for said in script.side_calls()] == [Usage(9)]


@pytest.mark.parametrize("output", [20, 25], ids=["reasoning apart", "reasoning within"])
def test_opencodes_tool_parts_become_calls_and_results(script_of, output):
    tokens = {"total": 175, "input": 100, "output": output, "reasoning": 5}
    finish = {"type": "step-finish", "tokens": tokens | {"cache": {"read": 40, "write": 10}}}

    def message(role, part, **info):
        part = {"type": "text", "text": part} if isinstance(part, str) else part
        return {"info": {"role": role, **info}, "parts": [part, finish]}

    state = {"status": "completed", "input": {}, "output": "a.py"}
    messages = [
        message("user", "go"),
        message("assistant", {"type": "tool", "tool": "glob", "callID": "c", "state": state}),
        message("user", {"type": "compaction"}),
        message("assistant", "So far.", summary=True),
        message("assistant", "done"),
        message("user", "regretted", id="m6"),
        message("assistant", "abandoned"),
    ]
    export = {"info": {"revert": {"messageID": "m6"}}, "messages": messages}
    script = script_of(json.dumps(export, indent=2).encode())
    assert texts(script) == ["go", "glob {}", "a.py", "done"]
    last = cues(script)[-1]
    billed = [last, *last.summaries, *script.side_calls()]
    assert [one.usage for one in billed] == [Usage(150, 40, 25, 10)] * 3


def test_geminis_repeated_and_copied_messages_are_read_once(script_of):
    tokens = {"input": 100, "output": 2, "cached": 60, "thoughts": 3}
    response = {"functionResponse": {"id": "c", "name": "ls", "response": {"output": "a.py"}}}
    asked = {"id": "1", "type": "user", "content": [{"text": "go"}]}
    calling = {"id": "2", "type": "gemini", "content": "", "tokens": tokens, "model": "gemini-3"}
    called = calling | {"toolCalls": [{"id": "c", "name": "ls", "args": {}, "result": [response]}]}
    done = {"id": "9", "type": "gemini", "content": "done", "tokens": tokens}
    session = {"sessionId": "s", "projectHash": "p"}
    lines = [session, asked, calling, called, {"$set": {"lastUpdated": "now"}}]
    lines += [
        {"id": "3", "type": "user", "content": [{"text": "So far."}]},
        {"id": "4", "type": "gemini", "content": "Got it. Thanks for the additional context!"},
        asked | {"id": "5"},
        {"$patch": {"removeIds": ["1", "2"]}},
        {"id": "6", "type": "user", "content": [response]},
        done | {"id": "7", "content": "abandoned"},
        {"$rewindTo": "7"},
        done,
    ]
    older = json.dumps(session | {"messages": [asked, called, done]}, indent=2).encode()
    script = script_of(lines)
    assert texts(script) == texts(script_of(older)) == ["go", "ls {}", "a.py", "done"]
    first, second = cues(script)
    assert first.usage == Usage(100, 60, 5, last_prompt=100)
    assert (len(second.summaries), len(script.side_calls())) == (1, 1)

import gzip
import json

import pytest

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


def texts(script):
    *_, last = script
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
            reply("8", "6", "B", "done"),
        ]
    )
    assert texts(script) == ["go", "Read {}\nRead {}", "result a\nresult b", "done"]
    [first, _] = script
    assert first.body.envelope.tool_tokens + first.body.history[0].tokens == 20_000
    assert script.recording.notes == ["Its sub-agents' messages are left out."]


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
    assert len(script.recording.notes) == 2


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
    envelope = next(iter(script)).body.envelope
    assert (envelope.model, script.recording.window) == ("gpt-5", 258_400)
    assert [message.text for message in envelope.system] == ["Be good."]


def test_what_a_codex_sub_agent_inherits_is_history_but_no_turn(script_of):
    lines = [
        codex("session_meta", subagent_history_start_ordinal=4),
        codex("session_meta"),
        *(spoken(role, text) for text in ("parent", "own") for role in ("user", "assistant")),
    ]
    script = script_of([{"ordinal": at, **line} for at, line in enumerate(lines)])
    assert (len(script), texts(script)) == (1, ["parent", "parent", "own", "own"])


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
            "JSON without messages (its keys: name, version)",
        ),
        ("a.jsonl", b'{"level": 1}\n{"level": 2}\n', "JSON Lines without messages"),
        ("a.json", b'{\n "messages": [\n {"role": "us', "is cut off or damaged"),
        ("a.json.gz", gzip.compress(b"{}", mtime=0)[:-6], "damaged gzip file"),
        ("a.json", b'{"messages": "hi"}', "not a list of objects"),
        ("a.json", b'{"messages": [{"role": "wizard"}]}', "fault in message 1"),
        ("a.json", b'{"messages": [{"role": "user", "content": "hi"}]}', "no reply"),
    ],
)
def test_a_file_of_another_kind_is_named_as_such(script_of, name, data, words):
    with pytest.raises(BadRecording) as raised:
        script_of(data, name)
    assert words in str(raised.value)

import json

import pytest

from foldline.engines.core.engine import Offer
from foldline.proxy.wire.protocol import Additions, Unreadable
from tests.support.dialect import dumps
from tests.support.rounds import WIRES, envelope

WIRE = WIRES["responses"]
NAMESPACE = {"type": "namespace", "name": "work", "tools": [{"type": "custom", "name": "exec"}]}
TOOLS_ITEM = {"type": "additional_tools", "role": "developer", "tools": [NAMESPACE]}
DEVELOPER = {"role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}


def describe(item):
    return WIRE.describe(dumps(item))


@pytest.mark.parametrize(
    ("item", "role", "call_ids", "pinned"),
    [
        (TOOLS_ITEM, "system", (), True),
        (DEVELOPER, "system", (), False),
        (REASONING, "assistant", (), False),
        ({"type": "compaction", "encrypted_content": "x"}, "system", (), True),
        ({"type": "custom_tool_call", "call_id": "c", "input": "ls"}, "assistant", ("c",), False),
        ({"type": "custom_tool_call_output", "call_id": "c", "output": []}, "tool", ("c",), False),
        ({"type": "apply_patch_call", "call_id": "c", "operation": {}}, "assistant", ("c",), False),
        ({"type": "shell_call_output", "call_id": "c", "output": []}, "tool", ("c",), False),
        ({"type": "tool_search_output", "call_id": "c", "tools": []}, "tool", ("c",), True),
        ({"type": "web_search_call", "id": "ws"}, "assistant", (), False),
        ({"type": "agent_message", "content": DEVELOPER["content"]}, "user", (), False),
        ({"type": "something_new"}, "assistant", (), False),
    ],
)
def test_each_kind_of_item_has_its_place(item, role, call_ids, pinned):
    message = describe(item)
    assert (message.role, message.call_ids, message.pinned) == (role, call_ids, pinned)


def test_reasoning_is_known_by_its_ciphertext():
    assert describe(REASONING).key == describe({**REASONING, "id": None, "content": None}).key
    assert describe(REASONING).key != describe({**REASONING, "encrypted_content": "other"}).key


def test_additions_go_where_the_client_keeps_its_own():
    client = envelope("responses", [TOOLS_ITEM, DEVELOPER], model="m")
    assert "exec" in client.tool_names and client.tool_room
    dressed = WIRE.dress(client, Additions((Offer("ours", "d", {}),), "Guidance."))
    tools, developer = map(json.loads, WIRE.arrange(dressed, []))
    assert set(dressed.fields) == {"model"}
    assert [tool["name"] for tool in tools["tools"]] == ["work", "ours"]
    assert [part["text"] for part in developer["content"]] == ["Be brief.", "Guidance."]


def test_without_reasoning_no_item_asks_for_it():
    call = {"type": "function_call", "call_id": "c", "name": "read", "arguments": "{}"}
    assert WIRE.without_reasoning(describe(REASONING)) == []
    assert WIRE.without_reasoning(describe({**call, "id": "fc_1"})) == [describe(call)]


def test_a_shell_result_is_cut_in_its_own_shape():
    output = {"stdout": "long", "stderr": "noise", "outcome": {"type": "exit", "exit_code": 1}}
    message = describe({"type": "shell_call_output", "call_id": "c", "output": [output]})
    assert message.text == "long\nnoise"
    cut = json.loads(WIRE.edit(message, {0: "cut"}).raw)
    assert cut["output"] == [{**output, "stdout": "cut", "stderr": ""}]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": {"id": "conv_1"}}, "conversation"),
        ({"background": True}, "background"),
        ({"context_management": [{"type": "compaction"}]}, "compact"),
    ],
)
def test_a_history_that_the_server_manages_is_left_alone(fields, reason):
    assert reason in envelope("responses", **fields).bypass
    assert not envelope("responses", **dict.fromkeys(fields)).bypass


@pytest.mark.parametrize("item", [{"type": "item_reference", "id": "msg_1"}, {"id": "msg_1"}])
def test_a_reference_names_a_stored_item(item):
    assert describe(item).parts[0].name == "msg_1"
    with pytest.raises(Unreadable, match="no type, role or id"):
        describe({**item, "id": 1})


def test_neighbouring_updates_merge_and_a_role_call_has_no_trigger():
    updates = [{"reasoning": {"effort": "low"}, "text": {}}, {"reasoning": {"effort": "high"}}]
    items = [{"type": "configuration_update", **update} for update in updates]
    items.append({"type": "compaction_trigger"})
    view = [*(WIRE.describe(dumps(item)) for item in items), WIRE.user("Summarise.").owned()]
    dressed = WIRE.dress(envelope("responses"), Additions(role=True))
    update, instruction = map(json.loads, WIRE.arrange(dressed, view))
    assert (update, instruction["role"]) == (items[1] | {"text": {}}, "user")

import pytest

from foldline.engines.economics.prices import Usage
from tests.support.dialect import dumps
from tests.support.rounds import new_reply, play

REPLIES = {
    "chat": {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]},
    "messages": {"content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn"},
    "responses": {"output": [], "status": "completed"},
}
CHAT = {"prompt_tokens": 1000, "completion_tokens": 50}
CLAUDE = {
    "input_tokens": 100,
    "cache_read_input_tokens": 600,
    "cache_creation_input_tokens": 300,
    "output_tokens": 50,
}
HOURS = {"cache_creation": {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200}}
WRITES = {"cached_tokens": 600, "cache_write_tokens": 300}
BYOK = {"cost": 0.25, "cost_details": {"upstream_inference_cost": 5}}
CASES = {
    "openai": ("chat", CHAT, Usage(1000, 0, 50)),
    "deepseek": ("chat", CHAT | {"prompt_cache_hit_tokens": 600}, Usage(1000, 600, 50)),
    "reasoning-in-the-total": ("chat", CHAT | {"total_tokens": 1400}, Usage(1000, 0, 400)),
    "litellm": ("chat", CHAT | CLAUDE | HOURS, Usage(1000, 600, 50, 300, 200, 100)),
    "openrouter": (
        "chat",
        CHAT | {"prompt_tokens_details": WRITES} | BYOK,
        Usage(1000, 600, 50, 300, 0, 0, 0.25),
    ),
    "own-key": ("chat", CHAT | BYOK | {"is_byok": True}, Usage(1000, 0, 50, dollars=5.25)),
    "odd-cost": ("chat", CHAT | {"cost": {"total": 1}}, Usage(1000, 0, 50)),
    "anthropic": ("messages", CLAUDE | HOURS, Usage(1000, 600, 50, 300, 200, 100)),
    "fast-mode": (
        "messages",
        CLAUDE | {"speed": "fast"},
        Usage(1000, 600, 50, 300, service="fast"),
    ),
    "no-cache": ("messages", {"input_tokens": 9, "output_tokens": 5}, Usage(9, 0, 5)),
    "responses": (
        "responses",
        {"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": WRITES},
        Usage(1000, 600, 50, 300, 0, 0),
    ),
}


def read(protocol, usage):
    return play(new_reply(protocol, False), dumps(REPLIES[protocol] | {"usage": usage}))[1].usage


@pytest.mark.parametrize(("protocol", "usage", "expected"), CASES.values(), ids=CASES)
def test_each_category_that_an_upstream_reports_is_read(protocol, usage, expected):
    assert read(protocol, usage) == expected


def test_a_sum_over_the_servers_steps_is_billed_but_is_not_the_prompts_size():
    steps = [
        {"type": "message", "input_tokens": 100, "cache_creation_input_tokens": 300},
        {"type": "message", "cache_read_input_tokens": 600},
        {"type": "compaction", "input_tokens": 70, "output_tokens": 7},
    ]
    usage = read("messages", CLAUDE | {"iterations": steps})
    assert (usage.input, usage.output, usage.prompt) == (1070, 57, 600)


@pytest.mark.parametrize(("named", "service"), [("flex", "flex"), ("default", ""), ({}, "")])
def test_the_service_that_a_reply_names_is_read(named, service):
    chat = REPLIES["chat"] | {"usage": CHAT, "service_tier": named}
    response = REPLIES["responses"] | {"usage": {"input_tokens": 9}, "service_tier": named}
    gemini = {"candidates": [], "usageMetadata": {"promptTokenCount": 9, "serviceTier": named}}
    replies = [
        ("chat", dumps(chat)),
        ("chat", [b"data: %b\n\n" % dumps(chat)]),
        ("responses", dumps(response)),
        ("gemini", dumps(gemini)),
    ]
    for protocol, said in replies:
        assert play(new_reply(protocol), said)[1].usage.service == service

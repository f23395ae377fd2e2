import json

import pytest

from foldline.proxy.wire.diagnosis import Diagnosis, diagnose
from foldline.proxy.wire.protocol import Failure

MAXIMUM = "This model's maximum context length is 8192 tokens. However, "
OVERFLOWS = {
    "openai": (MAXIMUM + "your messages resulted in 9000 tokens.", 8192, 9000, 0),
    "openai-limit": (
        "Input tokens exceed the configured limit of 272,000 tokens. "
        "Your messages resulted in 300,001 tokens.",
        *(272_000, 300_001, 0),
    ),
    "responses": ("Your input exceeds the context window of this model.", 0, 0, 0),
    "deepseek": (
        MAXIMUM + "you requested 9000 tokens (7000 in the messages, 2000 in the completion).",
        *(8192, 7000, 2000),
    ),
    "anthropic": ("prompt is too long: 9000 tokens > 8192 maximum", 8192, 9000, 0),
    "anthropic-old": (
        "input length and `max_tokens` exceed context limit: 7000 + 2000 > 8192",
        *(8192, 7000, 2000),
    ),
    "openrouter": (
        "This endpoint's maximum context length is 8192 tokens. However, you requested about "
        "9000 tokens (7000 of text input, 2000 in the output).",
        *(8192, 7000, 2000),
    ),
    "vllm": (
        MAXIMUM + "you requested 2000 output tokens and your prompt contains at least 6193 input "
        "tokens, for a total of at least 8193 tokens.",
        *(8192, 0, 2000),
    ),
    "llama.cpp": (
        "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it",
        *(8192, 9000, 0),
    ),
    "gemini": (
        "The input token count (9000) exceeds the maximum number of tokens allowed (8192).",
        *(8192, 9000, 0),
    ),
}
WRAPPINGS = {
    "plain": lambda text: json.dumps({"error": {"message": text}}),
    "array": lambda text: json.dumps([{"error": {"message": text}}]),
    "escaped": lambda text: json.dumps({"message": text}).replace(">", "\\u003e"),
    "nested": lambda text: json.dumps({"error": {"metadata": {"raw": json.dumps({"m": text})}}}),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("server", OVERFLOWS)
def test_each_servers_overflow_gives_its_numbers(server, wrapping):
    text, *numbers = OVERFLOWS[server]
    failure = Failure(400, WRAPPINGS[wrapping](text).encode())
    assert diagnose(failure) == Diagnosis("overflow", *numbers)


@pytest.mark.parametrize(
    ("status", "text", "kind"),
    [
        (429, "Request too large: limit 30000 tokens per min, requested 50000", "other"),
        (413, "Request too large for model on tokens per minute (TPM): Limit 6000", "other"),
        (400, "max_tokens is too large: 99999. This model supports at most 4096 tokens", "other"),
        (500, MAXIMUM, "other"),
        (413, "Request exceeds the maximum size", "bytes"),
    ],
)
def test_other_errors_that_mention_tokens_are_no_overflow(status, text, kind):
    assert diagnose(Failure(status, text.encode())).kind == kind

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
    "litellm": (
        "Requested token count exceeds the model's maximum context length of 8192 tokens",
        *(8192, 0, 0),
    ),
    "litellm-check": ("Context Window exceeded for given call.", 0, 0, 0),
    "compatible": (
        "Input length (9000) exceeds model's maximum context length (8192).",
        *(8192, 9000, 0),
    ),
    "xai": (
        "This model's maximum prompt length is 8192 but the request contains 9000 tokens",
        *(8192, 9000, 0),
    ),
    "groq": ("Please reduce the length of the messages or completion", 0, 0, 0),
    "poolside": (
        "Input length 9000 exceeds the maximum allowed input length of 8192 tokens.",
        *(8192, 9000, 0),
    ),
    "together": (
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        *(8192, 9000, 0),
    ),
    "llama.cpp-old": ("the request exceeds the available context size, try increasing it", 0, 0, 0),
    "lm-studio": (
        "The number of tokens to keep from the initial prompt is greater than the context length",
        *(0, 0, 0),
    ),
    "copilot": ("prompt token count of 9000 exceeds the limit of 8192", 8192, 9000, 0),
    "minimax": ("invalid params, context window exceeds limit", 0, 0, 0),
    "kimi": ("Your request exceeded model token limit: 8192 (requested: 9000)", 8192, 9000, 0),
    "ds4": (
        "Prompt has 9,000 tokens, but the configured context size is 8,192 tokens",
        *(8192, 9000, 0),
    ),
    "mistral": (
        "Prompt contains 9000 tokens and 0 draft tokens, too large for model with 8192 maximum "
        "context length",
        *(8192, 9000, 0),
    ),
    "z.ai": ("Prompt too long", 0, 0, 0),
    "z.ai-cn": ("Prompt exceeds max length", 0, 0, 0),
    "z.ai-finish": ("model_context_window_exceeded", 0, 0, 0),
    "dashscope": ("Range of input length should be [1, 8192]", 8192, 0, 0),
    "ollama": ("prompt too long; exceeded max context length by 808 tokens", 0, 0, 0),
    "bedrock": ("Input is too long for requested model.", 0, 0, 0),
    "cohere": ("too many tokens: size limit exceeded by 808 tokens", 0, 0, 0),
    "generic": ("Token limit exceeded", 0, 0, 0),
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
        (413, '{"message":"failed to parse request","code":""}', "bytes"),
        (400, "Upstream request failed: decoded body exceeds 50331648 bytes", "bytes"),
        (400, "ThrottlingException: Too many tokens, please wait before trying again.", "other"),
        (400, "The number of images exceeds the limit of 20", "other"),
        (400, "", "other"),
    ],
)
def test_other_errors_that_mention_tokens_are_no_overflow(status, text, kind):
    assert diagnose(Failure(status, text.encode())).kind == kind


def test_a_refusal_of_a_long_request_that_says_nothing_is_taken_for_an_overflow():
    assert diagnose(Failure(400, b""), b"x" * 40_000) == Diagnosis("overflow")


ECHOES = {
    "body": lambda body, text: json.dumps({"error": {"message": f"Bad request: {body}"}}),
    "object": lambda body, text: json.dumps({"detail": [{"input": json.loads(body)}]}),
    "repr": lambda body, text: json.dumps({"error": f"Unknown field in {json.loads(body)!r}"}),
    "bare": lambda body, text: f"Invalid message: {text}",
    "cut": lambda body, text: json.dumps({"message": f"Invalid value '{text[:-3]}...' at 0"}),
}


def request_with(text):
    body = {"messages": [{"role": "user", "content": text}]}
    return json.dumps({**body, "stream_options": {"include_usage": True}})


@pytest.mark.parametrize("echo", ECHOES.values(), ids=ECHOES)
def test_an_error_that_repeats_the_request_is_no_verdict(echo):
    quotes = [text for text, *_ in OVERFLOWS.values()]
    quotes += ["Invalid `signature` in it", '{"code": "content_filter"}', "request_too_large"]
    for quote in quotes:
        for text in (f"{quote} Why?", f'The log says\n"{quote}", so look into it, 请.'):
            body = request_with(text)
            failure = Failure(400, echo(body, text).encode())
            assert diagnose(failure, body.encode()).kind == "other", text


def test_a_true_overflow_counts_though_the_conversation_quotes_one():
    quoted = MAXIMUM + "your messages resulted in 9000 tokens. Is that a rate limit?"
    body = request_with(quoted)
    error = {"message": MAXIMUM + "your messages resulted in 9500 tokens.", "param": quoted}
    found = diagnose(Failure(400, json.dumps({"error": error}).encode()), body.encode())
    assert found == Diagnosis("overflow", 8192, 9500)
    coded = json.dumps({"message": OVERFLOWS["responses"][0], "code": "context_length_exceeded"})
    assert diagnose(Failure(400, coded.encode()), request_with(coded).encode()).kind == "overflow"

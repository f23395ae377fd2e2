"""Reading an upstream's error for what the proxy can put right."""

import re
from dataclasses import dataclass
from typing import Literal

from foldline.proxy.wire.protocol import Failure

Kind = Literal["overflow", "bytes", "signature", "binding", "filter", "usage", "other"]

N = r"(\d[\d,]*)"
OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size_error|maximum context length is"
    r"|exceed the configured limit of|exceeds the (?:context window|available context size)"
    r"|prompt is too long|exceed context limit|exceeds the maximum number of tokens allowed"
)
WINDOW = re.compile(
    rf"(?:maximum context length is|configured limit of|tokens > |limit: \d+ \+ \d+ >"
    rf'|context size \(|tokens allowed \(|"n_ctx":) *{N}'
)
PROMPT = re.compile(
    rf"messages resulted in {N}|\({N} in the messages|too long: {N}|context limit: {N} \+"
    rf'|request \({N} tokens|token count \({N}|"n_prompt_tokens": *{N}|\({N} of text input'
)
OUTPUT = re.compile(
    rf"{N} in the (?:completion|output)|requested {N} output tokens|context limit: \d+ \+ {N}"
)
SIGNATURE = re.compile(
    r"invalid `signature`|`redacted_thinking` blocks in the latest assistant"
    r"|invalid_encrypted_content|was provided without its required"
)
BINDING = re.compile(r"block_binding|thinking-binding-controls")
FILTER = re.compile(
    r"content_filter|content_policy_violation|content exists risk|content management policy"
    r"|data_inspection_failed|flagged as potentially violating"
)
QUOTA = re.compile(r"rate.limit|per min|insufficient_quota")


@dataclass(frozen=True, slots=True)
class Diagnosis:
    kind: Kind
    window: int = 0  # these are 0 where the error does not say
    prompt: int = 0
    output: int = 0  # requested output that the upstream counted against the window


def diagnose(failure: Failure) -> Diagnosis:
    if failure.status not in (400, 413, 422):
        return Diagnosis("other")
    # Gateways nest the provider's error as a string, so it is searched as text.
    text = failure.body[:20_000].decode(errors="replace").lower()
    text = text.replace("\\u003e", ">").replace("\\u002b", "+").replace("\\", "")
    if QUOTA.search(text):
        return Diagnosis("other")
    if OVERFLOW.search(text):
        return Diagnosis("overflow", *(_number(part, text) for part in (WINDOW, PROMPT, OUTPUT)))
    if failure.status == 413:
        return Diagnosis("bytes")
    if SIGNATURE.search(text):
        return Diagnosis("signature")
    if BINDING.search(text):
        return Diagnosis("binding")
    if FILTER.search(text):
        return Diagnosis("filter")
    return Diagnosis("usage" if "stream_options" in text or "include_usage" in text else "other")


def _number(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.search(text)
    return int(next(filter(None, found.groups())).replace(",", "")[:12]) if found else 0

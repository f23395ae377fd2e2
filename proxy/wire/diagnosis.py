"""Reading an upstream's error for what the proxy can put right.

- Only the upstream's own words count. Errors often quote the request, and a conversation may itself
  quote an error, so a telling phrase is ignored if the request holds the clause around it.
- A rate limit or a quota is never an overflow, however much it says of tokens.
- Gateways nest the provider's error in their own as a string, so the body is searched as text.
"""

import re
from dataclasses import dataclass
from typing import Literal

from foldline.proxy.wire.protocol import Failure

Kind = Literal[
    "overflow",  # too many tokens
    "bytes",  # too many bytes
    "signature",  # signed reasoning no longer fits what precedes it
    "binding",  # the request to drop such reasoning is unknown
    "filter",  # a content filter objects
    "usage",  # the request for usage is unknown
    "order",  # a user message may not follow a tool's
    "other",
]

REFUSALS = (400, 413, 422)
READ_BYTES = 20_000
CLAUSE_CHARACTERS = 60  # on each side of a phrase
MAX_ECHOES = 20
SMALLEST_OVERFLOW_BYTES = 30_000  # about 8K tokens


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns).replace("N", r"(\d[\d,]{0,14})"))


# In these patterns, which meet lower-case text, N stands for a number.
OVERFLOW = _any_of(
    r"context[_ ](?:length|window|size)[_ ](?:exceeded|exceeds)",
    r"exceed_context_size_error|contextwindowexceeded",
    r"(?:exceed(?:s|ed)?|(?:longer|greater|larger) than) [a-z' ]{0,30}"
    r"(?:context (?:length|window|size|limit)|(?:input|prompt) length|model token limit)",
    r"(?:maximum|configured) (?:context|prompt|input) (?:length|size) is N",
    r"N maximum context length",
    r"(?:prompt|input) (?:is )?too long|prompt exceeds max",
    r"(?:input|prompt) token(?:s| count)[^.\"]{0,30} exceeds? the",
    r"exceeds the maximum number of tokens allowed",
    r"reduce the length of the messages|range of input length",
    r"too many (?:input )?tokens|token limit exceeded",
    r"400 status code \(no body\)",
)
BYTES = _any_of(r"\brequest_too_large\b", r"body exceeds N bytes", r"payload size exceeds")
SIGNATURE = _any_of(
    r"invalid `signature`|`redacted_thinking` blocks in the latest assistant",
    r"invalid_encrypted_content|was provided without its required",
    r"(?:missing a|corrupted|invalid) `?thought[_ ]signature|thought signature is not valid",
)
FILTER = _any_of(
    r"content_filter|content_policy_violation|content exists risk|content management policy",
    r"data_inspection_failed|flagged as potentially violating",
)
QUOTA = _any_of(r"rate.?limit|per min|insufficient_quota|throttling|too many requests")
TELLING = _any_of(*(kind.pattern for kind in (OVERFLOW, BYTES, SIGNATURE, FILTER, QUOTA)))

# These name a field of the request. As a key, the name is only part of a copy of the request.
NO_KEY = r"""(?!["']: ?[{t])"""
BINDING = re.compile(rf"block_binding{NO_KEY}|thinking-binding-controls")
USAGE = re.compile(rf"(?:stream_options|include_usage){NO_KEY}")
ORDER = re.compile(r"role 'user' after role 'tool'")
# After an overflow and too many bytes, the first of these that an error matches is its kind.
OTHER_KINDS: dict[Kind, re.Pattern[str]] = {
    "signature": SIGNATURE,
    "binding": BINDING,
    "filter": FILTER,
    "order": ORDER,
    "usage": USAGE,
}

WINDOW = _any_of(
    r"(?:context|prompt|input) (?:length|size) (?:is|of) N",
    r"context (?:length|size) \(N",
    r"(?:limit of|token limit:|tokens >) N",
    r"limit: \d{1,15} \+ \d{1,15} > N",
    r"tokens allowed \(N",
    r"N maximum context length",
    r"input length should be \[\d, ?N",
    r'"n_ctx": ?N',
)
PROMPT = _any_of(
    r"(?:messages resulted in|too long:|token count of|request contains) N",
    r"prompt (?:has|contains) N",
    r"\(N (?:in the messages|of text input)",
    r"context limit: N \+",
    r"(?:request|input|token count) \(N",
    r"input length \(?N\)? exceeds",
    r"\(requested: N",
    r'"n_prompt_tokens": ?N',
)
OUTPUT = _any_of(
    r"N in the (?:completion|output)",
    r"requested N output tokens",
    r"context limit: \d{1,15} \+ N",
)

ESCAPES = {b"\\u003e": b">", b"\\u002b": b"+", b"\\u0027": b"'", b"\\\\'": b"'", b"\\'": b"'"}
# A clause stops wherever a quotation may: at a quotation mark, an escape or an ellipsis.
EDGE = re.compile(r"""["']|\\+[nrt]?|\.\.\.|[^ -~]""")
OWN_CODE = re.compile(r'"(?:code|type)": ?"$')  # in quoted text, these marks would be escaped


@dataclass(frozen=True, slots=True)
class Diagnosis:
    kind: Kind
    window: int = 0  # these are 0 where the error does not say
    prompt: int = 0
    output: int = 0  # requested output that the upstream counted against the window


def diagnose(failure: Failure, sent: bytes = b"") -> Diagnosis:
    """`sent` is the body that the upstream refused."""
    uncoded = failure.inside_200 and failure.status == 502
    if failure.status not in REFUSALS and not uncoded:
        return Diagnosis("other")
    text = _own_words(failure.body[:READ_BYTES], sent).replace("\\", "")
    if QUOTA.search(text):
        return Diagnosis("other")
    if OVERFLOW.search(text):
        window = _number(WINDOW, text)
        return Diagnosis("overflow", window, _number(PROMPT, text), _number(OUTPUT, text))
    if failure.status == 413 or BYTES.search(text):
        return Diagnosis("bytes")
    for kind, pattern in OTHER_KINDS.items():
        if pattern.search(text):
            return Diagnosis(kind)
    if not failure.body and len(sent) >= SMALLEST_OVERFLOW_BYTES:
        return Diagnosis("overflow")  # Cerebras says no more than this
    return Diagnosis("other")


def _own_words(error: bytes, sent: bytes) -> str:
    """The error's text, less the telling clauses that it has copied from the request."""
    text = _plain(error).decode(errors="replace")
    phrases = [found for found in TELLING.finditer(text) if not _is_own_code(found)]
    clauses = list(dict.fromkeys(map(_clause_around, phrases)))
    request = _plain(sent) if clauses else b""
    echoes = {clause for clause in clauses[:MAX_ECHOES] if clause.encode() in request}
    if len(echoes) == MAX_ECHOES:
        echoes.update(clauses)
    for found in phrases:
        if _clause_around(found) in echoes:
            text = text[: found.start()] + " " * len(found[0]) + text[found.end() :]
    return text


def _plain(raw: bytes) -> bytes:
    raw = raw.lower()
    for escape, character in ESCAPES.items():
        raw = raw.replace(escape, character)
    return raw


def _is_own_code(found: re.Match[str]) -> bool:
    before = found.string[max(found.start() - CLAUSE_CHARACTERS, 0) : found.start()]
    return found.string.startswith(("{", "[")) and OWN_CODE.search(before) is not None


def _clause_around(found: re.Match[str]) -> str:
    before = found.string[max(found.start() - CLAUSE_CHARACTERS, 0) : found.start()]
    after = found.string[found.end() : found.end() + CLAUSE_CHARACTERS]
    # An unquoted copy follows a colon, as in "Invalid input: ...".
    opening = EDGE.split(before)[-1].rpartition(": ")[2]
    return opening + found[0] + EDGE.split(after)[0].rstrip(".")


def _number(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.search(text)
    if found is None:
        return 0
    digits = next(group for group in found.groups() if group)
    return int(digits.replace(",", ""))

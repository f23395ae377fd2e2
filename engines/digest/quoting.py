"""Putting other people's text inside a digest, so that it stays what it is."""

import re

from engines.message import count_tokens

TAGS = "digest|user-said|system-said|tool-text|standing|agent-plan|checkpoint|carried"
OWN_TAG = re.compile(rf"<(?=\s{{0,9}}/?\s{{0,9}}(?:{TAGS})(?![\w-]))", re.IGNORECASE)
SENTENCE_END = re.compile(r"(?<=[.!?。])\s+|\n+")
REASON = re.compile(
    r"because|instead|so that|rather than|decid|cho(?:se|ose)|cause|reason|the (?:issue|problem)"
    r"|must|cannot|can't|won't|turns out|\bsince\b",
    re.IGNORECASE,
)
GIST_SCANNED = 4000


def escaped(text: str) -> str:
    return OWN_TAG.sub("&lt;", text)


def tagged(tag: str, text: str, source: str = "") -> str:
    label = escaped(" ".join(source.split())).replace('"', "'").replace(">", "&gt;")
    opening = f'{tag} from="{label}"' if label else tag
    gap = "\n" if "\n" in text else ""
    return f"<{opening}>{gap}{escaped(text)}{gap}</{tag}>"


def two_ends(text: str, tokens: int, ref: str) -> str:
    """The text or, if it is too long, its start and end around a note of what is missing."""
    whole = count_tokens(text)
    if whole <= tokens + 20:
        return text
    kept = len(text) * max(tokens, 0) // whole
    head, tail = kept * 2 // 3, kept // 3
    where = f", see {ref}" if ref else ""
    gap = f"[… {len(text) - head - tail:,} characters left out{where} …]"
    return f"{text[:head]}\n{gap}\n{text[len(text) - tail :]}"


def one_line(text: str, characters: int) -> str:
    line = " ".join(text[: characters * 3].split())
    if len(line) > characters or len(text) > characters * 3:
        # Half a name looks like a whole one, so the cut falls between words where it can.
        line = (line[:characters].rpartition(" ")[0] or line[:characters]) + "…"
    return escaped(line)


def gist(prose: str, characters: int) -> str:
    """One line of an agent's prose: its opening, then the sentences that give reasons."""
    if len(prose) <= characters:
        return one_line(prose, characters)
    sentences = [part for part in SENTENCE_END.split(prose[:GIST_SCANNED]) if part.strip()]
    ranked = sorted(range(len(sentences)), key=lambda at: at and not REASON.search(sentences[at]))
    chosen: dict[int, str] = {}
    for at in ranked:
        if characters < 40:
            break
        chosen[at] = one_line(sentences[at], characters)
        characters -= len(chosen[at])
    ends = (
        text if at + 1 in chosen else text.rstrip("…") + " …" for at, text in sorted(chosen.items())
    )
    return escaped(" ".join(ends))

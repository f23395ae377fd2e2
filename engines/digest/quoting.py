"""Putting other people's text inside a digest, so that it stays what it is."""

import re
from functools import lru_cache

from foldline.engines.reduction.summary import excerpt

TAGS = r"digest|user-said|system-said|tool-text|agent-plan|\w{0,12}checkpoint"
OWN_TAG = re.compile(rf"<(?=\s{{0,9}}/?\s{{0,9}}(?:{TAGS})(?![\w-]))", re.IGNORECASE)
SENTENCE_END = re.compile(r"(?<=[.!?。])\s+|\n+")
REASON = re.compile(
    r"instead|so that|decid|cho(?:se|ose)|cause|reason|recommend|the (?:issue|problem)"
    r"|must|cannot|can't|won't|turns out|since "
)
GIST_SCANNED = 4000


def escaped(text: str) -> str:
    return OWN_TAG.sub("&lt;", text)


def tagged(tag: str, text: str, source: str = "") -> str:
    label = escaped(" ".join(source.split())).replace('"', "'").replace(">", "&gt;")
    opening = f'{tag} from="{label}"' if label else tag
    gap = "\n" if "\n" in text else ""
    return f"<{opening}>{gap}{escaped(text)}{gap}</{tag}>"


def one_line(text: str, characters: int) -> str:
    return escaped(excerpt(text, characters))


@lru_cache(maxsize=1024)
def gives_reason(prose: str) -> bool:
    return REASON.search(prose.lower()) is not None


@lru_cache(maxsize=256)
def gist(prose: str, characters: int) -> str:
    """One line of an agent's prose: its opening, then the sentences that give reasons."""
    if len(prose) <= characters:
        return one_line(prose, characters)
    prose = prose.replace("**", "")
    sentences = [part for part in SENTENCE_END.split(prose[:GIST_SCANNED]) if part.strip()]
    ranked = sorted(range(len(sentences)), key=lambda at: at and not gives_reason(sentences[at]))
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

"""What a session's opening says of it: its first prompt, its agent and its project folder."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from foldline.engines.core.message import Message
from foldline.engines.core.records import Entry, Head
from foldline.engines.reduction.summary import excerpt
from foldline.engines.toolcalls.speech import said_in
from foldline.proxy.admin.log.matches import without_colour
from foldline.proxy.http.routes import WIRES
from foldline.storage.store import Identity, Store

OPENING_MESSAGES = 12
PROMPT_CHARACTERS = 200
READ_CHARACTERS = 200_000  # of each message

# Messages in which an agent sets the scene before the user has spoken.
SCENE_SETTING = ("This is the Qwen Code", "This is the Gemini CLI", "<session_context>")
FOLDER = re.compile(
    r"(?:<cwd>|working directory(?: is)?: |working in the directory: |working directory \("
    r"|workspace directories:\W{1,12}- )\s{0,4}((?:/|~/|[a-z]:\\)[^\n<)]{0,300})",
    re.IGNORECASE,
)
# By how the User-Agent header starts, in lower case.
PRODUCTS = {
    "claude-cli": "Claude Code",
    "codex": "Codex",
    "opencode": "OpenCode",
    "qwencode": "Qwen Code",
    "geminicli": "Gemini CLI",
    "aider": "aider",
    "cline": "Cline",
}
# By how the system prompt introduces it, for a client whose header names only a library.
INTRODUCTIONS = {
    "You are Claude Code": "Claude Code",
    "You are Codex": "Codex",
    "running in the Codex CLI": "Codex",
    "You are opencode": "OpenCode",
    "You are Qwen Code": "Qwen Code",
    "You are Gemini CLI": "Gemini CLI",
    "operating inside pi": "pi",
    "You are Cline": "Cline",
}


class Opening(NamedTuple):
    prompt: str = ""
    agent: str = ""
    folder: str = ""


def known_agent(product: str) -> str:
    known = (name for start, name in PRODUCTS.items() if product.lower().startswith(start))
    return next(known, "")


async def read_opening(store: Store, identity: Identity) -> Opening:
    records = await store.first_records(identity.id)
    heads = [record for record in records if isinstance(record, Head)]
    entries = [record for record in records if isinstance(record, Entry)][:OPENING_MESSAGES]
    contents = [*heads[0].contents] if heads else []
    contents += [entry.version.content for entry in entries if entry.role in ("user", "system")]
    raws = await store.originals(identity.id, contents)
    wire = WIRES[identity.wire]
    return opening_of([wire.describe(raws[content]) for content in contents if content in raws])


def opening_of(messages: Sequence[Message]) -> Opening:
    texts = [message.prose[:READ_CHARACTERS] for message in messages]
    folders = (found[1].strip() for found in map(FOLDER.search, texts) if found)
    system = "\n".join(message.prose[:2000] for message in messages if message.role == "system")
    agents = (name for words, name in INTRODUCTIONS.items() if words in system)
    return Opening(first_prompt(messages), next(agents, ""), next(folders, ""))


def first_prompt(messages: Sequence[Message]) -> str:
    """The first words that a person wrote; failing those, the first that were sent."""
    parts = [part for message in messages if message.role == "user" for part in message.parts]
    texts = [part.text[:READ_CHARACTERS] for part in parts if part.kind == "text"]
    pieces = (
        said for text in texts if not text.startswith(SCENE_SETTING) for said in said_in(text)
    )
    prompts = (said.text for said in pieces if said.kind == "user")
    return excerpt(without_colour(next(prompts, texts[0] if texts else "")), PROMPT_CHARACTERS)

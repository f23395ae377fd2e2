"""What is checked: an upstream, a model, a protocol and a key.

- A key comes only from an environment variable. A vendor's usual variable is read only for that
  vendor's own origin, over HTTPS.
- Whatever the upstream or its model wrote goes through `quoted` before anybody sees it.
"""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from yarl import URL

from foldline.proxy.check.dialects import DIALECTS, Dialect
from foldline.proxy.config import ConfigError
from foldline.proxy.http.routes import Route, Routes
from foldline.proxy.wire.protocol import Wire

VENDOR_KEYS = {
    "https://api.openai.com": "OPENAI_API_KEY",
    "https://api.anthropic.com": "ANTHROPIC_API_KEY",
    "https://api.deepseek.com": "DEEPSEEK_API_KEY",
    "https://openrouter.ai": "OPENROUTER_API_KEY",
    "https://generativelanguage.googleapis.com": "GEMINI_API_KEY",
}
WORD = re.compile(r"[\w+%*~-]+")
QUERY = re.compile(r"\?[^\s\"']+")
TELLING_CHARACTERS = 8  # of a secret, in a row
SHOWN_ENDING = 4  # characters of a key, which gateways quote in their errors
READ_CHARACTERS = 4000
QUOTED_CHARACTERS = 300
REMOVED = "[removed]"


@dataclass(frozen=True, slots=True)
class Target:
    upstream: str = field(repr=False)  # its query may hold a key
    model: str
    protocol: str
    key_env: str  # empty if no key is sent
    key: str = field(repr=False)

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.protocol]

    @property
    def headers(self) -> dict[str, str]:
        return self.dialect.headers(self.key)

    @property
    def route(self) -> Route:
        path = self.dialect.path(self.model)
        return Routes(self.upstream, {}).resolve(path, self.protocol == "messages")

    @property
    def wire(self) -> Wire:
        wire = self.route.wire
        assert wire is not None
        return wire

    @property
    def address(self) -> str:
        """The upstream's URL, fit to be shown."""
        return self.quoted(self.upstream.partition("?")[0])

    def quoted(self, text: str) -> str:
        """One short line, less any word that holds a piece of the key or of the URL's query."""
        pieces = self._secret_pieces()

        def cleaned(found: re.Match[str]) -> str:
            word = found[0]
            is_masked = "***" in word  # vendors show a refused key's two ends
            if is_masked or word in pieces or not pieces.isdisjoint(_runs(word)):
                return REMOVED
            return word

        text = QUERY.sub(f"?{REMOVED}", text[:READ_CHARACTERS])
        line = " ".join(WORD.sub(cleaned, text).split())
        if len(line) > QUOTED_CHARACTERS:
            return f"{line[:QUOTED_CHARACTERS]}…"
        return line

    def _secret_pieces(self) -> set[str]:
        secrets = [self.key]
        for pair in self.upstream.partition("?")[2].split("&"):
            value = pair.partition("=")[2] or pair
            secrets += [value, unquote(value)]
        pieces = {self.key[-SHOWN_ENDING:]}
        for word in WORD.findall(" ".join(secrets)):
            pieces |= {word, *_runs(word)}
        return pieces


def target_of(upstream: str, model: str, protocol: str | None, key_env: str | None) -> Target:
    """Raises `ConfigError` if the model's name or the key cannot be used."""
    model = model.strip()
    if not model or not model.isprintable():
        raise ConfigError("--model needs the model's name, as the upstream spells it.")
    url = URL(upstream)
    variable = key_env or VENDOR_KEYS.get(str(url.origin()), "")
    key = os.environ.get(variable, "").strip()
    if key_env is not None and not (key_env and key):
        # What was given may be the key itself, so it is not repeated.
        raise ConfigError("--key-env names a variable that is not set. Give its name, not the key.")
    if variable and not key and "key" not in url.query:
        raise ConfigError(f"Set {variable} to your key, or name another variable with --key-env.")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"The key in {variable} holds a character that no header can carry.")
    return Target(upstream, model, protocol or _usual_protocol(url), variable if key else "", key)


def _usual_protocol(url: URL) -> str:
    if url.host == "api.anthropic.com" or "anthropic" in url.parts:
        return "messages"
    if url.host == "generativelanguage.googleapis.com" and "openai" not in url.parts:
        return "gemini"
    if url.host == "api.openai.com":
        return "responses"
    return "chat"


def _runs(word: str) -> set[str]:
    starts = range(len(word) - TELLING_CHARACTERS + 1)
    return {word[start : start + TELLING_CHARACTERS] for start in starts}

"""Which files a shell command reads and changes, as far as its text tells."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

SCANNED_CHARACTERS = 20_000
HEREDOC = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?([^\n]*)\n.*?(?:\n\s*\1\b|\Z)", re.DOTALL)
TOKEN = re.compile(r"""&&|\|\||\d?>&\d|[\d&]?>>?|[;|&\n()<]|(?:[^\s;|&()<>'"]|'[^']*'|"[^"]*")+""")
SEPARATORS = frozenset(["&&", "||", ";", "|", "&", "\n", "(", ")"])
WRAPPERS = frozenset(["sudo", "env", "time", "command", "nice", "then", "do"])
READERS = frozenset(["cat", "head", "tail", "nl", "bat", "less", "more", "sed", "Get-Content"])
FILTERS = frozenset(["cd", "echo", "printf", "true", "pwd"])
SEARCHERS = frozenset(["rg", "grep", "egrep", "ag", "find", "fd", "ls", "tree", "wc", "stat"])
GIT_LOOKS = frozenset(["status", "log", "diff", "show", "grep", "blame", "ls-files", "rev-parse"])
GIT_CHANGES = frozenset(
    ["checkout", "switch", "restore", "reset", "stash", "pull", "merge", "rebase", "revert"]
) | {"apply", "am", "cherry-pick", "clean"}
GIT_HARMLESS = frozenset(["-b", "-c", "list", "--staged", "--soft", "--check"])
REWRITING = frozenset(["--write", "--fix", "fmt", "format", "gofmt", "black", "patch"])


@dataclass(slots=True)
class Effects:
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    deletes: list[str] = field(default_factory=list)
    only_reads: bool = True  # its output is the text of `reads` and nothing else
    only_looks: bool = True  # every program in it is known to change nothing
    sweeping: bool = False  # it is of a kind that changes files without naming them


def resolve(path: str, directory: str = "") -> str:
    """One spelling of a path, made absolute if the directory is."""
    path = path.replace("\\", "/")
    rooted = path.startswith("~") or path[1:2] == ":"
    return posixpath.normpath(path if rooted else posixpath.join(directory, path))


def effects(command: str, directory: str = "") -> Effects:
    found = Effects()
    for program, words, redirected in _simple_commands(command):
        operands = [word for word in words if not word.startswith("-")]
        if program == "git" and operands[:1] in (["rm"], ["mv"]):
            program = operands.pop(0)
        if program in ("sed", "perl"):
            operands = operands[1:] if operands[:1] != [""] else operands[2:]
        paths = [resolve(word, directory) for word in operands if word and not word.isdigit()]
        found.writes += (resolve(word, directory) for word in redirected)
        flags = [word for word in words if word.startswith("-")]
        in_place = program in ("sed", "perl") and any(map(_in_place, flags))
        reading = program in READERS and not in_place
        if program == "cd" and paths:
            directory = paths[0]
        elif reading:
            found.reads += paths
        elif in_place or program in ("tee", "touch", "truncate"):
            found.writes += paths
        elif program in ("rm", "unlink"):
            found.deletes += paths
        elif program in ("mv", "cp"):
            found.writes += paths[-1:]
            found.deletes += paths[:-1] if program == "mv" else ()
        verb = operands[0] if program == "git" and operands else ""
        if verb in GIT_CHANGES and "--" in words:
            found.writes += (resolve(word, directory) for word in words[words.index("--") + 1 :])
            found.sweeping |= "." in words
        elif verb in GIT_CHANGES:
            found.sweeping |= GIT_HARMLESS.isdisjoint(words)
        elif program not in SEARCHERS and not verb:
            found.sweeping |= not REWRITING.isdisjoint([program, *words])
        quiet = (reading or program in FILTERS) and not redirected
        found.only_reads &= quiet
        found.only_looks &= quiet or (
            (program in SEARCHERS or verb in GIT_LOOKS)
            and not redirected
            and {"-delete", "-exec"}.isdisjoint(flags)
        )
    found.sweeping |= any("*" in path for path in found.writes + found.deletes)
    found.only_reads &= bool(found.reads)
    return found


def _in_place(flag: str) -> bool:
    return flag.startswith(("-i", "-pi", "-0pi", "-Ei", "--in-place"))


def _simple_commands(command: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each program with its words and the files that its output goes to."""
    command = command[:SCANNED_CHARACTERS]
    if "<<" in command:
        command = HEREDOC.sub(r"\2", command)
    words: list[str] = []
    redirected: list[str] = []
    redirecting = False
    for token in [*TOKEN.findall(command.replace("\\\n", " ")), ";"]:
        word = token[1:-1] if token[0] in "'\"" and token[0] == token[-1] else token
        if token in SEPARATORS:
            if words:
                yield posixpath.basename(words[0]), words[1:], redirected
            words, redirected, redirecting = [], [], False
        elif token.endswith(">"):
            redirecting = True
        elif redirecting:
            redirected += [] if word.startswith("/dev/") else [word]
            redirecting = False
        elif ">&" not in token[:3] and token != "<" and (words or not _is_prefix(word)):
            words.append(word)


def _is_prefix(word: str) -> bool:
    return word in WRAPPERS or "=" in word

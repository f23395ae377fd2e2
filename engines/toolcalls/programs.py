"""What the programs in a shell command do to files.

A program is trusted only as far as the tables here say. Any other may change any file.
"""

import posixpath
import re
from dataclasses import dataclass, field
from itertools import pairwise

from foldline.engines.toolcalls import bash
from foldline.engines.toolcalls.paths import resolve


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Programs that run another, each with those of its own options that take a value.
WRAPPERS = {
    "sudo": "-u -g",
    "env": "-u",
    "time": "",
    "command": "",
    "exec": "",
    "nohup": "",
    "nice": "-n",
    "timeout": "-s -k",
    "xargs": "-n -I -P -L -d",
    "rtk": "",
}
SHELLS = _names("sh bash zsh dash")
MOST_NESTED_SHELLS = 2

PRINTERS = _names("cat head tail nl bat less more sed Get-Content")
SILENT = _names("cd set true : sleep")
LOOKERS = (
    PRINTERS
    | SILENT
    | _names(
        """rg grep egrep fgrep ag find fd ls tree wc stat file du df pwd echo printf false test [
        which type whoami id uname date printenv ps pgrep lsof basename dirname realpath readlink
        sort uniq cut tr column comm diff cmp paste tac rev seq jq awk od hexdump strings base64
        md5 md5sum shasum sha1sum sha256sum read exit env Get-ChildItem Select-String"""
    )
)
# The options with which one of the above writes or runs something after all.
UNSAFE_OPTIONS = {
    "find": ("-delete", "-exec", "-ok", "-fprint", "-fls"),
    "fd": ("-x", "-X", "--exec"),
    "rg": ("--pre",),
    "sort": ("-o", "--output"),
    "tree": ("-o",),
    "base64": ("-o", "--output"),
    "date": ("-s", "--set"),
    "awk": ("-i", "-f"),
    "sed": ("-f", "--file"),
    "git": ("--output",),
    "go": ("-w", "-u"),
}
# Subcommands that only look.
LOOKING = {
    "git": _names(
        """status log diff show grep blame ls-files ls-tree ls-remote rev-parse rev-list cat-file
        merge-base describe shortlog show-ref for-each-ref check-ignore diff-tree name-rev cherry
        count-objects range-diff version help"""
    ),
    "go": _names("doc version list env"),
    "npm": _names("ls list view"),
    "pip": _names("list show freeze"),
    "docker": _names("ps images logs inspect"),
    "kubectl": _names("get describe logs"),
}
LISTING_VERBS = _names("list view show status diff checks get-url watch")
GIT_LISTING_OPTIONS = _names(
    "-l --list --show-current --contains --merged --no-merged --points-at --get --get-all"
)
GIT_LISTS_WHEN_BARE = _names("branch tag remote reflog")
GIT_NAMING_OPTIONS = ("-d", "-D", "-m", "-M", "-u", "--set", "--unset", "--edit")
# These change something, but no file's text. What a repository's hooks do is not known.
TEXT_KEEPERS = _names("mkdir rmdir chmod chown touch kill mktemp")
GIT_TEXT_KEEPERS = _names("add commit push fetch branch tag remote config init")
GH_TEXT_KEEPERS = _names("create comment edit close reopen review ready rerun cancel")
GH_SENDING_OPTIONS = ("-f", "-F", "--field", "--raw-field", "--input")

TEST_RUNNERS = _names("pytest unittest tox jest vitest mocha rspec phpunit ctest nextest")
TASK_RUNNERS = _names(
    """go cargo npm pnpm yarn bun deno node mise make just dotnet mvn mvnw gradle gradlew swift mix
    rake bazel playwright manage.py"""
)

UNCERTAIN = re.compile(r"[$`*?{]")
IN_PLACE = re.compile(r"-[0a-zE]{0,8}i|--in-place")
SED_WRITES = re.compile(r"(?:^|[;{}/|#,$\d\n])[gipI]{0,3} ?[wWe](?:\s|$)")
AWK_WRITES = re.compile(r"system|getline|print[^;}]{0,200}[>|]")
SED_RANGE = re.compile(r"(\d{1,9})(?:,(?:\d{1,9}|\$))?p")


@dataclass(slots=True)
class Effects:
    programs: list[tuple[str, ...]] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    deletes: list[str] = field(default_factory=list)
    only_looks: bool = True
    sweeping: bool = False
    masked: bool = False

    @property
    def only_prints(self) -> bool:
        """Whether the output is text from `reads` and nothing else."""
        names = {words[0] for words in self.programs}
        return self.only_looks and bool(self.reads) and names <= PRINTERS | SILENT

    def sweep(self) -> None:
        self.only_looks = False
        self.sweeping = True

    def change(self, changed: list[str], names: list[str], directory: str) -> None:
        self.only_looks = False
        for name in names:
            path = resolve(name, directory)
            if not UNCERTAIN.search(path):
                changed.append(path)
            if UNCERTAIN.search(path) or "[" in path:
                self.sweep()


def effects_of(command: str, directory: str = "") -> Effects:
    effects = Effects()
    _add_line(effects, command, directory, MOST_NESTED_SHELLS)
    return effects


def subcommand(words: tuple[str, ...]) -> tuple[str, ...]:
    """The words from a subcommand on, as `commit -a` in `git -C src commit -a`."""
    at = 1
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in ("-C", "-c", "-R", "--repo", "--git-dir", "--work-tree") else 1
    return words[at:] or ("",)


def git_verbs(programs: tuple[tuple[str, ...], ...]) -> list[str]:
    """What each `git` among these commands is asked to do, such as `commit`."""
    return [subcommand(words)[0] for words in programs if words[:1] == ("git",)]


def runs_tests(words: tuple[str, ...]) -> bool:
    if (
        words[0] in LOOKERS
        or words[0] in ("git", "gh")
        or {"install", "add", "show"} & {*words[:3]}
    ):
        return False
    names = [posixpath.basename(word) for word in words[:8]]
    if not TEST_RUNNERS.isdisjoint(names):
        return True
    tasks = [word.lstrip("-").partition(":")[0] for word in words[1:8]]
    return "test" in tasks and not TASK_RUNNERS.isdisjoint(names)


def first_line_printed(programs: tuple[tuple[str, ...], ...]) -> int | None:
    """Where the output begins in the file, if it is one unaltered run of that file's lines."""
    match [words for words in programs if words[0] not in SILENT]:
        case [("cat", _) | ("cat", "-n", _) | ("nl", "-ba", _)]:
            return 1
        case [("head", _) | ("head", _, _) | ("head", "-n", _, _)]:
            return 1
        case [("cat", _), ("head",) | ("head", _) | ("head", "-n", _)]:
            return 1
        case [("sed", "-n", script, _)] | [
            ("nl", "-ba", _) | ("cat", "-n", _),
            ("sed", "-n", script),
        ]:
            found = SED_RANGE.fullmatch(script)
            return int(found[1]) if found else None
    return None


def _add_line(effects: Effects, text: str, directory: str, shells_left: int) -> None:
    line = bash.parse(text)
    effects.masked |= line.masked
    if not line.understood:
        effects.sweep()
    directories = [directory]  # one for each open subshell
    for command in line.commands:
        del directories[command.depth + 1 :]
        directories += directories[-1:] * (command.depth + 1 - len(directories))
        directory = directories[-1]
        if command.output and not command.output.startswith("/dev/"):
            effects.change(effects.writes, [command.output], directory)
        if not command.words:
            continue
        words = _unwrapped(command.words)
        if words[0] in SHELLS and words[1:2] in [("-c",), ("-lc",)] and words[2:] and shells_left:
            _add_line(effects, words[2], directory, shells_left - 1)
            continue
        effects.programs.append(words)
        if words[0] == "cd":
            known = len(words) == 2 and words[1] != "-"
            directories[-1] = resolve(words[1], directory) if known else "$PWD"
        else:
            _add_program(effects, words, directory)


def _unwrapped(words: list[str]) -> tuple[str, ...]:
    at = 0
    unseen: tuple[str, ...] = ()
    while (name := posixpath.basename(words[at])) in WRAPPERS:
        if name == "command" and words[at + 1 : at + 2] == ["-v"]:
            return ("which", *words[at + 2 :])
        inner = at + 1
        while inner < len(words) and _belongs_to_wrapper(words[inner]):
            inner += 2 if words[inner] in WRAPPERS[name].split() else 1
        if inner >= len(words):
            break
        if name == "xargs":
            unseen = ("$@",)
        at = inner
    # `./cat` is somebody's script, whatever its name.
    installed = words[at].startswith(("/bin/", "/usr/", "/opt/homebrew/"))
    return (name if installed else words[at], *words[at + 1 :], *unseen)


def _belongs_to_wrapper(word: str) -> bool:
    return word.startswith("-") or "=" in word or word[:1].isdigit()


def _add_program(effects: Effects, words: tuple[str, ...], directory: str) -> None:
    program = words[0]
    options = [word for word in words[1:] if word.startswith("-")]
    operands = [word for word in words[1:] if word and not word.startswith("-")]
    if _does_more_than_look(program, options, operands):
        effects.sweep()
    elif program == "sed":
        _add_sed(effects, words, directory)
    elif program in PRINTERS:
        files = [word for word in operands if not word.lstrip("+").isdigit()]
        _add_reads(effects, files, directory)
    elif program in LOOKERS or subcommand(words)[0] in LOOKING.get(program, ()):
        return
    elif program == "git":
        _add_git(effects, words, directory)
    elif program == "gh":
        _add_gh(effects, subcommand(words))
    elif program in TEXT_KEEPERS:
        effects.only_looks = False
        if program == "touch":
            effects.change(effects.writes, operands, directory)
    elif program == "tee":
        effects.change(effects.writes, operands, directory)
    elif program in ("rm", "unlink"):
        effects.change(effects.deletes, operands, directory)
        if any("r" in option.lower() for option in options):
            effects.sweep()
    else:
        effects.sweep()
        # An operand may be a folder, so these names are not all that changes.
        if program in ("mv", "cp") and "-t" not in options:
            effects.change(effects.writes, operands[-1:], directory)
            effects.change(effects.deletes, operands[:-1] if program == "mv" else [], directory)
        elif program == "perl" and any(map(IN_PLACE.match, options)):
            effects.change(effects.writes, operands[1:], directory)


def _does_more_than_look(program: str, options: list[str], operands: list[str]) -> bool:
    if program == "awk" and any(map(AWK_WRITES.search, operands)):
        return True
    if program == "uniq":
        return len(operands) > 1
    return any(option.startswith(UNSAFE_OPTIONS.get(program, ())) for option in options)


def _add_reads(effects: Effects, names: list[str], directory: str) -> None:
    paths = [resolve(name, directory) for name in names]
    effects.reads += [path for path in paths if not UNCERTAIN.search(path)]


def _add_sed(effects: Effects, words: tuple[str, ...], directory: str) -> None:
    scripts: list[str] = []
    files: list[str] = []
    in_place = False
    for before, word in pairwise(words):
        if before in ("-e", "--expression"):
            scripts.append(word)
        elif word.startswith("-"):
            in_place |= bool(IN_PLACE.match(word))
        elif word:
            files.append(word)
    if not scripts:
        scripts = files[:1]
        del files[:1]
    if any(map(SED_WRITES.search, scripts)) or (in_place and not files):
        effects.sweep()
    if in_place:
        effects.change(effects.writes, files, directory)
    else:
        _add_reads(effects, files, directory)


def _add_git(effects: Effects, words: tuple[str, ...], directory: str) -> None:
    verb, *rest = subcommand(words)
    operands = [word for word in rest if not word.startswith("-")]
    if words[1:2] == ("-C",) and verb:
        directory = resolve(words[2], directory)
    if _git_lists(verb, rest, operands):
        return
    effects.only_looks = False
    new_branch = verb in ("checkout", "switch") and len(rest) == 2 and rest[0] in ("-b", "-c")
    if verb in GIT_TEXT_KEEPERS or new_branch:
        return
    effects.sweep()
    if verb in ("rm", "mv") and "--cached" not in rest:
        _add_program(effects, (verb, *rest), directory)
    elif verb in ("checkout", "restore") and "--" in rest and "--staged" not in rest:
        effects.change(effects.writes, rest[rest.index("--") + 1 :], directory)


def _git_lists(verb: str, rest: list[str], operands: list[str]) -> bool:
    if verb in ("stash", "worktree", "remote", "submodule", "reflog") and rest:
        return rest[0] in LISTING_VERBS or (verb in GIT_LISTS_WHEN_BARE and not operands)
    if verb not in GIT_LISTS_WHEN_BARE and verb != "config":
        return False
    if any(word.startswith(GIT_NAMING_OPTIONS) for word in rest):
        return False
    most_operands = 1 if verb == "config" else 0
    return len(operands) <= most_operands or not GIT_LISTING_OPTIONS.isdisjoint(rest)


def _add_gh(effects: Effects, words: tuple[str, ...]) -> None:
    verb = words[1] if len(words) > 1 else ""
    if words[0] == "api":
        method = any(word.startswith(("-X", "--method")) for word in words)
        sends = method or any(word.startswith(GH_SENDING_OPTIONS) for word in words)
        queries = verb == "graphql" and not any(
            "mutation" in word or "=@" in word for word in words
        )
        if sends and not queries and "GET" not in words:
            effects.only_looks = False
    elif verb in GH_TEXT_KEEPERS:
        effects.only_looks = False
    elif verb not in LISTING_VERBS and words[0] != "search":
        effects.sweep()

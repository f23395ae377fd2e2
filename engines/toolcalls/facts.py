"""What can be known of a tool call: what it set out to do, how it ended, and what was said in it.

Paths are normalised, and absolute where the call tells its directory.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

Kind = Literal[
    "read",  # prints files
    "search",  # lists, searches or inspects, and changes nothing
    "fetch",  # reads from the web
    "write",
    "edit",
    "delete",
    "shell",  # a command that is not known to be read-only
    "poll",  # waits for a background job, or types into it
    "ask",  # puts questions to the user
    "plan",  # proposes a plan, or enters or leaves plan mode
    "tasks",  # keeps the to-do list
    "agent",  # starts or addresses a sub-agent
    "skill",
    "reply",  # speaks to the user
    "unknown",
]
Status = Literal["ok", "failed", "refused", "running", "unknown"]
SaidKind = Literal[
    "user",  # the user's own words: a prompt, or the reason for a refusal
    "answer",  # the user's answer to the question in `source`
    "question",  # the agent's question to the user, with its options
    "reply",  # the agent's words to the user, sent through a tool
    "plan",  # the agent's plan
    "tasks",  # the whole to-do list
    "brief",  # what the agent told a sub-agent
    "report",  # what a sub-agent, or a notice about a background job, told the agent
    "rules",  # a skill or rules file, named in `source`; its author may be anybody
    "reminder",  # what the client or a hook added, such as words that the user typed mid-turn
    "boilerplate",  # the client's stock phrases, which say nothing of this session
    "result",  # a tool's output that came in a user message
]
FILE_CHANGES: tuple[Kind, ...] = ("write", "edit", "delete")


class Change(NamedTuple):
    """`new` took the place of `old`, or of the whole file if `old` is None."""

    path: str
    old: str | None
    new: str
    everywhere: bool = False  # at every occurrence of `old`, not only the first


class FileText(NamedTuple):
    """Text that a read showed, without the client's line numbers."""

    path: str
    text: str
    first_line: int | None  # None if it is not known
    whole: bool


class Said(NamedTuple):
    """A piece of conversation, without its wrapper."""

    kind: SaidKind
    text: str
    source: str = ""  # the question, file, skill, sub-agent, job or wrapper that it belongs to


class Action(Struct, frozen=True, gc=False):
    """What a call set out to do.

    A shell command that only prints files is a `read`, and one that is otherwise read-only is a
    `search`. Both keep their `command`.
    """

    kind: Kind
    tool: str = ""
    target: str = ""  # the path, command, query or address, for a person to read
    command: str = ""
    programs: tuple[tuple[str, ...], ...] = ()  # each simple command in `command`, as its words
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()  # created or changed, if the call succeeded
    deletes: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()  # the writes whose text the call spells out
    partial: bool = False  # a read that may show only part of its files
    sweeping: bool = False  # it may change files beyond `writes` and `deletes`
    masked: bool = False  # the exit status may hide a failure, as after `make | tail`
    tests: bool = False  # it runs a test runner
    unsandboxed: bool = False  # it asks to run outside the client's sandbox
    job: str = ""  # the background job that a `poll` addresses
    texts: tuple[str, ...] = ()  # every string among the arguments, unescaped

    @property
    def only_looks(self) -> bool:
        """Whether it is known to change nothing, so that a record may merely count it."""
        return self.kind in ("read", "search", "fetch")


class Outcome(Struct, frozen=True, gc=False):
    """How a call ended. `ok` means that nothing shows a failure; `unknown`, that no result came."""

    status: Status
    output: str = ""  # the result, less the client's wrapping and the conversation in it
    exit_status: int | None = None
    line: str = ""  # what tells most: the failure, a commit's or push's report, a tally of tests
    job: str = ""  # the id of the background job that it started or reports on
    tests_passed: bool | None = None  # None if it ran no tests, or the output does not say
    partly: bool = False  # an early command on the line failed, and the tests after it passed
    of_script: bool = False  # the output is a whole script's, which may have printed anything

    @property
    def failed(self) -> bool:
        return self.status in ("failed", "refused")


class Use(Struct, frozen=True, gc=False):
    """One use of a tool. A script that calls several tools makes several."""

    action: Action
    outcome: Outcome
    said: tuple[Said, ...] = ()  # in time order: what the call says, then what the result says

"""The simple commands in a shell command line, as tree-sitter parses it.

- Every command is found, wherever it stands: in a loop, a pipeline or a substitution.
- The parser is quadratic on some text, valid or not. So the text's length and its operators are
  limited, and so is how often the parser may read it. Here-documents, the usual cause of length,
  lose their bodies first.
- A line that is past the limits or has a syntax error is not `understood`.
"""

import re
from dataclasses import dataclass, field

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

BASH = Language(tree_sitter_bash.language())
MOST_CHARACTERS = 10_000
MOST_OPERATORS = 600
OPERATORS = "|&;()<>{}[]`$\n\"'"
READ_BYTES = 64
MOST_PASSES = 6
SPARE_READS = 200
MOST_HEREDOCS = 20

HEREDOC_START = re.compile(r"""(?<!<)<<(-?) ?(['"\\]?)([\w-]{1,40})['"]?(?=[\s;|&<>)])""")
ESCAPED = re.compile(r"\\(.)", re.DOTALL)
ESCAPED_IN_QUOTES = re.compile(r'\\([$`"\\])')
SUBSHELLS = ("subshell", "command_substitution", "process_substitution")
OWN_STATUS = ("pipeline", "negated_command", "if_statement", "for_statement", "while_statement")


@dataclass(slots=True)
class Command:
    """Words lose their quotes, and expansions stay as written. A redirection has no words."""

    words: list[str]
    depth: int  # how many subshells enclose it
    output: str = ""  # the file that a redirection writes


@dataclass(slots=True)
class CommandLine:
    commands: list[Command] = field(default_factory=list)
    understood: bool = True
    masked: bool = False  # a command can fail while the line exits with 0


def parse(text: str) -> CommandLine:
    text, heredocs, inert = _without_heredoc_bodies(text)
    root = _tree(text)
    if root is None:
        return CommandLine(understood=False, masked=True)
    line = CommandLine()
    statements = [node for node in root.named_children if node.type != "comment"]
    line.masked = len(statements) > 1
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        kind = node.type
        if kind == "command":
            _add_command(line, node, text, depth)
        elif kind == "file_redirect":
            _add_redirection(line, node, text, depth)
        elif kind == "heredoc_start":
            heredocs -= 1
        elif kind in SUBSHELLS:
            depth += 1
            line.commands.append(Command([], depth - 1))  # keeps it apart from the one before
        elif kind in OWN_STATUS or kind in ("||", "&", ";"):
            line.masked = True
        pending += [(child, depth) for child in reversed(node.children)]
    # If the parser counts otherwise, something that was cut as a body may have been commands.
    line.understood = inert and heredocs == 0 and not root.has_error
    return line


def _tree(text: str) -> Node | None:
    if len(text) > MOST_CHARACTERS or sum(map(text.count, OPERATORS)) > MOST_OPERATORS:
        return None
    # One byte for each character, so that the parser's offsets are offsets into the text.
    source = text.encode("ascii", "replace")
    reads_left = SPARE_READS + MOST_PASSES * len(source) // READ_BYTES

    def read(offset: int, _: object) -> bytes:
        nonlocal reads_left
        reads_left -= 1
        return source[offset : offset + READ_BYTES] if reads_left > 0 else b""

    root = Parser(BASH).parse(read).root_node
    return root if reads_left > 0 else None


def _without_heredoc_bodies(text: str) -> tuple[str, int, bool]:
    """The shortened text, how many bodies were cut, and whether none of them runs a command."""
    kept: list[str] = []
    inert = True
    at = 0
    while len(kept) < MOST_HEREDOCS and (start := HEREDOC_START.search(text, at)):
        indented, quote, delimiter = start.groups()
        body = text.find("\n", start.end())
        indent = r"\t{0,20}" if indented else ""
        end = re.compile(rf"\n{indent}{delimiter}(?![^\n)])").search(text, max(body, 0))
        if body < 0 or not end:
            break
        if not quote and any(mark in text[body : end.start()] for mark in ("$(", "`")):
            inert = False
        kept.append(text[at:body])
        at = end.start()
    return "".join(kept) + text[at:], len(kept), inert


def _add_command(line: CommandLine, node: Node, text: str, depth: int) -> None:
    if name := node.child_by_field_name("name"):
        nodes = [*name.children, *node.children_by_field_name("argument")]
        line.commands.append(Command([_word(word, text) for word in nodes], depth))


def _add_redirection(line: CommandLine, node: Node, text: str, depth: int) -> None:
    words = [_word(word, text) for word in node.children_by_field_name("destination")]
    if not words:
        return
    if len(words) > 1:
        # The grammar takes the arguments that follow a redirection for more destinations.
        owner = next((command for command in reversed(line.commands) if command.words), None)
        if owner:
            owner.words += words[1:]
    operator = next(child.type for child in node.children if not child.is_named)
    descriptor = operator == ">&" and words[0].isdigit()
    if ">" in operator and not descriptor:
        line.commands.append(Command([], depth, words[0]))


def _word(node: Node, text: str) -> str:
    written = text[node.start_byte : node.end_byte]
    match node.type:
        case "concatenation":
            return "".join([_word(piece, text) for piece in node.children])
        case "raw_string":
            return written[1:-1]
        case "string":
            return ESCAPED_IN_QUOTES.sub(r"\1", written[1:-1])
        case "word":
            return ESCAPED.sub(r"\1", written)
    return written

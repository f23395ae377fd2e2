"""No regular expression that meets conversation text takes more than linear time.

Patterns are found by walking the package, so a new one is covered. One that its module only ever
uses with `match` or `fullmatch` is tried at the start of a text; any other, at every place.
To mend a pattern, bound its repeats (`\\s{0,80}`), or let it start only where a run starts.
"""

import ast
import importlib
import re
from pathlib import Path

import pytest

from tests.support.backtracking import slow_input

ROOT = Path(__file__).parents[1]
# These read only what the operator wrote: settings, addresses and command lines.
EXEMPT = ("proxy/config", "proxy/launch/", "storage/sql/postgres.py")
ANCHORED = {"match", "fullmatch"}
FUNCTIONS = ANCHORED | {"compile", "search", "sub", "subn", "split", "findall", "finditer"}
SOURCES = sorted(
    path.relative_to(ROOT).as_posix()
    for folder in ("engines", "proxy", "storage")
    for path in (ROOT / folder).rglob("*.py")
    if re.search(r"^import re$|^from re ", path.read_text("utf-8"), re.MULTILINE)
)


def patterns_in(value, depth=3):
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, dict | list | tuple) and depth:
        for item in value.values() if isinstance(value, dict) else value:
            yield from patterns_in(item, depth - 1)


def only_anchored(name, tree):
    uses = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == name]
    methods = [
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.value in uses
    ]
    # Besides those, there is the assignment itself.
    return bool(methods) and len(methods) == len(uses) - 1 and set(methods) <= ANCHORED


def spelled(node):
    """The text of a pattern that a function writes out. A computed part stands as a word."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.JoinedStr):
        return "".join(map(spelled, node.values))
    return "12" if isinstance(node, ast.FormattedValue) else ""


def written_in_functions(tree):
    for function in ast.walk(tree):
        if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            continue
        for call in ast.walk(function):
            match call:
                case ast.Call(ast.Attribute(ast.Name("re"), name), [pattern, *_]) if (
                    name in FUNCTIONS
                ):
                    flags = [
                        getattr(re, flag)
                        for flag in re.findall(r"\bre\.([A-Z]+)\b", ast.unparse(call))
                    ]
                    yield re.compile(spelled(pattern), sum(set(flags))), name in ANCHORED


def found_in(source):
    tree = ast.parse((ROOT / source).read_text("utf-8"))
    module = importlib.import_module("foldline." + source.removesuffix(".py").replace("/", "."))
    assigned = {
        node.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    found = set(written_in_functions(tree))
    for name in assigned & vars(module).keys():
        for pattern in patterns_in(vars(module)[name]):
            found.add((pattern, only_anchored(name, tree)))
    return found


@pytest.mark.parametrize("source", [name for name in SOURCES if not name.startswith(EXEMPT)])
def test_every_pattern_is_linear(source):
    slow = {}
    for pattern, anchored in found_in(source):
        if attack := slow_input(pattern, anchored):
            slow[pattern.pattern] = attack
    assert not slow, "\n".join(f"{text!r} on {a!r} + {b!r} * n" for text, (a, b) in slow.items())


def test_patterns_are_found_with_the_way_that_they_are_used():
    found = {
        pattern.pattern: anchored for pattern, anchored in found_in("engines/toolcalls/bash.py")
    }
    assert found[r"\\(.)"] is False
    assert any(text.startswith(r"\n12") for text in found)
    assert any(anchored for _, anchored in found_in("engines/toolcalls/calls.py"))


@pytest.mark.parametrize(
    ("pattern", "anchored", "linear"),
    [
        (r"\s+$", False, False),
        (r"\s+$", True, True),
        (r"(?<!\s)\s+$", False, True),
        (r"(a+)+b", True, False),
        (r"\d*\d*x", True, False),
        (r"(?s)<a>.*?</a>", False, False),
        (r"(?m)^\s*FAIL", False, False),
        (r"(?m)^\s{0,80}FAIL", False, True),
        (r"\w+@\w+", False, False),
        (r"\w+", False, True),
    ],
)
def test_the_count_of_steps_tells_linear_patterns_from_others(pattern, anchored, linear):
    assert (slow_input(re.compile(pattern), anchored) is None) is linear

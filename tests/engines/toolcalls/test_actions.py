import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.engines.core.message import Part
from foldline.engines.toolcalls.actions import Change, action_of, outcome_of, same_path

PATCH = """*** Begin Patch
*** Update File: a.py
@@ def f():
 keep
-old
+new
*** Add File: b.py
+hello
*** Delete File: c.py
*** End Patch"""


def act(tool, **arguments):
    return action_of(Part("call", json.dumps(arguments), "id", tool))


@pytest.mark.parametrize(
    ("tool", "arguments", "kind", "target"),
    [
        ("Read", {"file_path": "/a/./b.py"}, "read", "/a/b.py"),
        ("read", {"filePath": "b.py"}, "read", "b.py"),
        ("str_replace_editor", {"command": "view", "path": "b.py"}, "read", "b.py"),
        ("str_replace_editor", {"command": "create", "path": "b", "file_text": "x"}, "write", "b"),
        ("write_file", {"path": "b.py", "content": "x"}, "write", "b.py"),
        ("edit", {"path": "b.py", "oldText": "x", "newText": "y"}, "edit", "b.py"),
        ("delete_file", {"target_file": "b.py"}, "delete", "b.py"),
        ("Grep", {"pattern": "x", "path": "src"}, "search", "x in src"),
        ("WebFetch", {"url": "https://a.example/"}, "fetch", "https://a.example/"),
        ("shell", {"command": ["bash", "-lc", "make test"]}, "shell", "make test"),
        ("bash", {"command": "git log | head -5"}, "search", "git log | head -5"),
        ("todowrite", {"todos": [{"content": "x", "status": "pending"}]}, "plan", ""),
        ("book_flight", {"city": "Oslo"}, "unknown", "Oslo"),
    ],
)
def test_calls_are_told_by_their_shape(tool, arguments, kind, target):
    action = act(tool, **arguments)
    assert (action.kind, action.target) == (kind, target)


def test_a_patch_spells_out_its_changes():
    action = action_of(Part("call", PATCH, "id", "apply_patch"))
    assert action.changes == (
        Change("a.py", "keep\nold", "keep\nnew"),
        Change("b.py", None, "hello"),
    )
    assert (action.writes, action.deletes) == (("a.py", "b.py"), ("c.py",))


@pytest.mark.parametrize(
    ("command", "reads", "writes", "deletes"),
    [
        ("sed -n '1,20p' a.py && cat b.py", ["a.py", "b.py"], [], []),
        ("cd src && head -n 5 a.py 2>/dev/null", ["src/a.py"], [], []),
        ("sed -i '' 's/a;b/c/' a.py", [], ["a.py"], []),
        ("cat > a.py <<'EOF'\nrm b.py\nEOF", [], ["a.py"], []),
        ("make 2>&1 | tee build.log", [], ["build.log"], []),
        ("git mv a.py b.py; rm -f c.py", [], ["b.py"], ["a.py", "c.py"]),
        ('git commit -m "rm a.py > b.py"', [], [], []),
    ],
)
def test_a_shell_command_names_the_files_that_it_touches(command, reads, writes, deletes):
    action = act("exec_command", cmd=command, workdir="/w")
    expected = [tuple(f"/w/{path}" for path in paths) for paths in (reads, writes, deletes)]
    assert [action.reads, action.writes, action.deletes] == expected


@pytest.mark.parametrize(
    ("command", "sweeping"),
    [
        ("git reset --hard", True),
        ("ruff format", True),
        ("git checkout -b x", False),
        ("ls", False),
    ],
)
def test_a_command_that_changes_unnamed_files_is_sweeping(command, sweeping):
    assert act("bash", command=command).sweeping is sweeping


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Exit code 2\nboom", (True, 2, "Exit code 2\nboom")),
        ("Chunk ID: 1\nProcess exited with code 0\nOutput:\nerror: x", (False, 0, "error: x")),
        ('{"output":"no","metadata":{"exit_code":1}}', (True, 1, "no")),
        ("<tool_use_error>gone", (True, None, "<tool_use_error>gone")),
        ("all went well", (False, None, "all went well")),
    ],
)
def test_an_outcome_is_read_from_the_result(text, expected):
    outcome = outcome_of(Part("result", text))
    assert (outcome.failed, outcome.exit_status, outcome.output) == expected


def test_a_relative_path_matches_only_at_a_directory_boundary():
    assert same_path("/w/src/a.py", "src/a.py")
    assert not same_path("/w/src/data.py", "a.py")


VALUES = st.recursive(
    st.none() | st.integers(-9, 9) | st.text("ab/.'\"<>|&; -\n*$", max_size=30),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["command", "path", "edits", "todos", "plan", "old_str", "status"]),
            inner,
        )
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(["edit", "bash", "read", "write", ""]), VALUES)
def test_any_arguments_give_an_action_that_writes_only_if_it_may(tool, value):
    action = action_of(Part("call", json.dumps(value), "id", tool))
    assert action.may_write or not (action.writes or action.deletes)

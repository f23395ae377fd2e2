import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.engines.toolcalls import tools
from foldline.engines.toolcalls.facts import Change, FileText, Said
from foldline.engines.toolcalls.reads import file_shown
from foldline.engines.toolcalls.uses import Reader, uses_of
from tests.engines.toolcalls.using import pair, shell, use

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
REFUSED = "The user doesn't want to proceed with this tool use. To tell you how, the user said:\n"
SCRIPT_DONE = "Script completed\nWall time 0.1 seconds\nOutput:\n"


def codex(status, output=""):
    return f"Chunk ID: 1\nWall time: 1.0 seconds\nProcess {status}\nOutput:\n{output}"


@pytest.mark.parametrize(
    ("tool", "arguments", "kind", "target"),
    [
        ("Read", {"file_path": "/a/./b.py"}, "read", "/a/b.py"),
        ("str_replace_editor", {"command": "view", "path": "b.py"}, "read", "b.py"),
        ("str_replace_editor", {"command": "create", "path": "b", "file_text": "x"}, "write", "b"),
        ("edit", {"path": "b.py", "oldText": "x", "newText": "y"}, "edit", "b.py"),
        ("delete_file", {"target_file": "b.py"}, "delete", "b.py"),
        ("Grep", {"pattern": "x", "path": "src"}, "search", "x in src"),
        ("WebSearch", {"query": "tides"}, "fetch", "tides"),
        ("shell", {"command": ["bash", "-lc", "make test"]}, "shell", "make test"),
        ("book_flight", {"city": "Oslo"}, "unknown", "Oslo"),
        ("run_sql", {"query": "DROP TABLE a"}, "unknown", "DROP TABLE a"),
        ("read", {"customer": 7}, "unknown", "7"),
    ],
)
def test_a_tool_is_known_by_its_name_and_its_arguments(tool, arguments, kind, target):
    action = use(tool, arguments).action
    assert (action.kind, action.target) == (kind, target)
    assert action.sweeping is (kind in ("unknown", "shell"))


def test_no_name_has_two_meanings():
    for agent in tools.TOOLS.values():
        for kind, names in agent.items():
            assert {tools.kind_of(name) for name in names.split()} == {kind}


def test_a_patch_spells_out_its_changes():
    action = use("apply_patch", PATCH).action
    assert action.changes == (
        Change("a.py", "keep\nold", "keep\nnew"),
        Change("b.py", None, "hello"),
    )
    assert (action.writes, action.deletes) == (("a.py", "b.py"), ("c.py",))


@pytest.mark.parametrize(
    ("command", "result", "status", "line"),
    [
        (
            "go test",
            "Exit code 1\n--- PASS: TestError\n--- FAIL: TestB\nFAIL",
            "failed",
            "--- FAIL: TestB",
        ),
        (
            "go test",
            "Exit code 1\n--- FAIL: TestA\n  a_test.go:7: no route\n--- FAIL: TestB\nFAIL",
            "failed",
            "--- FAIL: TestA; and 1 more; a_test.go:7: no route",
        ),
        (
            "go build",
            "Exit code 1\na.go:1:2: undefined: x\nb.go:3:4: undefined: y\nb.go:5:6: undefined: z",
            "failed",
            "a.go:1:2: undefined: x; and 2 more",
        ),
        (
            "git push",
            "Exit code 128\nssh: Could not resolve hostname o\nfatal: Could not read from remote",
            "failed",
            "ssh: Could not resolve hostname o; fatal: Could not read from remote",
        ),
        (
            "mise run lint",
            "Exit code 1\na.go:1:2: unwrapped\n1 issues:\n[lint] ERROR task failed",
            "failed",
            "a.go:1:2: unwrapped",
        ),
        ("make", "Exit code 2\nPASS handles an error\nok  \tx\t1s", "failed", ""),
        (
            "pytest | tail",
            codex("exited with code 0", "1 failed, 2 passed"),
            "failed",
            "1 failed, 2 passed",
        ),
        ("pytest", "error: logged on purpose\n== 3 passed in 1s ==", "ok", "3 passed in 1s"),
        (
            "python a.py",
            "Traceback (most recent call last):\n x\nKeyError: 1",
            "failed",
            "KeyError: 1",
        ),
        ("cat ci.log", "--- FAIL: TestB\nerror: x", "ok", ""),
        ("grep x a.py", "Exit code 1", "ok", ""),
        (
            "cat a | head",
            "cat: a: No such file or directory",
            "failed",
            "cat: a: No such file or directory",
        ),
        (
            "git commit -am x && git push",
            "[main 1a2b3c4] x\n 1 file changed\nTo o\n   0a0a0a0..1a2b3c4  main -> main",
            "ok",
            "[main 1a2b3c4] x; 0a0a0a0..1a2b3c4 main -> main",
        ),
        (
            "git push 2>&1 | tail",
            "To o\n ! [rejected] main -> main",
            "failed",
            "! [rejected] main -> main",
        ),
        ("make", '{"output":"no rule","metadata":{"exit_code":2}}', "failed", "no rule"),
        ("make", "<returncode>2</returncode>\n<output>\nno rule\n</output>", "failed", "no rule"),
        ("make", "cannot link\n\nCommand exited with code 2", "failed", "cannot link"),
        ("make", "aborted by user after 2.0s", "refused", "interrupted; it may have partly run"),
    ],
)
def test_an_outcome_has_the_line_that_tells_it(command, result, status, line):
    outcome = shell(command, result).outcome
    assert (outcome.status, outcome.line) == (status, line)


@pytest.mark.parametrize(
    ("tool", "arguments", "result", "shown"),
    [
        ("Read", {"file_path": "a"}, "     1→x\n     2→\ty", ("x\n\ty", 1, True)),
        ("Read", {"file_path": "a", "offset": 7}, "7\tx\n8\t", ("x\n", 7, False)),
        ("Read", {"file_path": "a"}, "File unchanged since last read.", None),
        ("read", {"path": "a"}, "x\n\n[90 more lines in file.]", ("x", None, False)),
        ("bash", {"command": "cat a"}, "1: x\n", ("1: x\n", 1, True)),
        (
            "bash",
            {"command": "nl -ba a | sed -n '3,4p'"},
            "     3\tx\n     4\ty\n",
            ("x\ny", 3, False),
        ),
        ("bash", {"command": "cat a"}, "x\n…12 tokens truncated…\ny", None),
        ("bash", {"command": "cat a; git log"}, "x\ncommit", None),
        ("bash", {"command": "sed s/x/y/ a"}, "y", None),
    ],
)
def test_output_is_a_files_text_only_where_that_is_certain(tool, arguments, result, shown):
    read = use(tool, arguments, result)
    assert file_shown(read.action, read.outcome) == (FileText("a", *shown) if shown else None)


def test_a_job_is_followed_to_its_end():
    reader = Reader()
    [started] = reader.read(
        *pair("exec_command", {"cmd": "go test | cat"}, codex("running with session ID 7"))
    )
    assert (started.outcome.status, started.outcome.job) == ("running", "7")
    earlier = reader.copy()
    [slip] = reader.read(*pair("write_stdin", {"session_id": 7}, "write_stdin failed: no stdin"))
    assert (slip.action.kind, slip.outcome.status) == ("poll", "failed")
    reader.read(
        *pair(
            "write_stdin", {"session_id": 7}, codex("running with session ID 7", "--- FAIL: TestA")
        )
    )
    [ended] = reader.read(*pair("write_stdin", {"session_id": 7}, codex("exited with code 0")))
    assert ended.action.command == "go test | cat"
    assert (ended.outcome.status, ended.outcome.line) == ("failed", "--- FAIL: TestA")
    assert (list(reader.running), list(earlier.running)) == ([], ["7"])


def test_a_sub_agents_report_comes_without_its_wrapper():
    brief = {"description": "Review", "prompt": "Review it."}
    direct = use("Agent", brief, "Two faults.\nagentId: a1 (to resume)\n<usage>n: 1</usage>")
    assert direct.said == (
        Said("brief", "Review it.", "Review"),
        Said("report", "Two faults.", "Review"),
    )
    reader = Reader()
    reader.read(*pair("Agent", brief, "Async agent launched successfully.\nagentId: a1 (internal)"))
    assert list(reader.running) == ["a1"]
    notice = "<task-id>a1</task-id>\n<summary>Done</summary>\n<result>Two faults.</result>"
    heard = reader.hear(f"<task-notification>\n{notice}\n</task-notification>")
    assert heard == (Said("report", "Done\nTwo faults.", "a1"),)
    assert not reader.running


def test_tasks_made_one_by_one_are_given_as_a_list():
    reader = Reader()
    for number, subject in enumerate(["Plan", "Build"], 1):
        reader.read(*pair("TaskCreate", {"subject": subject}, f"Task #{number} created"))
    [last] = reader.read(*pair("TaskUpdate", {"taskId": "1", "status": "completed"}, "Updated"))
    assert last.said == (Said("tasks", "[completed] Plan\n[pending] Build"),)


@pytest.mark.parametrize(
    "result",
    [
        'Your questions have been answered: "Ship?"="No, say "later"", "Who?"="Ann".'
        " You can now continue.",
        json.dumps({"answers": {"a": {"answers": ['No, say "later"']}, "b": {"answers": ["Ann"]}}}),
    ],
)
def test_each_answer_is_paired_with_its_question(result):
    questions = [
        {"id": "a", "question": "Ship?", "options": [{"label": "Yes"}]},
        {"id": "b", "question": "Who?"},
    ]
    assert use("AskUserQuestion", {"questions": questions}, result).said == (
        Said("question", "Ship?\n- Yes"),
        Said("question", "Who?"),
        Said("answer", 'No, say "later"', "Ship?"),
        Said("answer", "Ann", "Who?"),
    )


def test_a_refusal_keeps_the_plan_and_the_users_reason():
    refused = use("ExitPlanMode", {"plan": "1. Wipe."}, REFUSED + "Never wipe.", failed=True)
    assert refused.outcome.status == "refused"
    assert refused.said == (Said("plan", "1. Wipe."), Said("user", "Never wipe.", "refusal"))


def test_words_typed_mid_turn_are_taken_out_of_a_result_but_a_quoted_wrapper_is_not():
    words = "The user sent a new message while you were working:\nDo not push."
    wrapped = f"<system-reminder>\n{words}\n</system-reminder>"
    real = shell("cat a", f"text\n\n{wrapped}\n")
    assert (real.outcome.output, real.said) == ("text", (Said("reminder", words, "mid-turn"),))
    assert not shell("cat a", f"{wrapped}\nmore text").said


def test_only_a_rules_files_own_text_counts_as_rules():
    assert shell("cat AGENTS.md", "Use tabs.").said == (Said("rules", "Use tabs.", "AGENTS.md"),)
    assert not shell("cat AGENTS.md; gh issue view 12", "Use tabs.\nA stranger's words").said
    assert not shell("cat docs/rules/no-var.md", "No var.").said


def test_calls_in_a_script_are_read_like_direct_calls():
    program = f"""// tools.ignored()
    const patch = {json.dumps(PATCH)};
    await tools.apply_patch(patch);
    text(await Promise.allSettled([
        tools.exec_command({{cmd: 'cat a.py', workdir: "/w"}}),
        tools.exec_command({{"cmd": `pytest`}}),
    ]));"""
    results = [{"exit_code": 0, "output": "x = 1"}, {"exit_code": 1, "output": "1 failed"}]
    printed = json.dumps([{"status": "fulfilled", "value": value} for value in results])
    patched, read, tested = uses_of(*pair("exec", program, SCRIPT_DONE + printed))
    assert (patched.action.writes, patched.outcome.status) == (("a.py", "b.py"), "ok")
    assert file_shown(read.action, read.outcome) == FileText("/w/a.py", "x = 1", 1, True)
    assert (tested.outcome.status, tested.outcome.tests_passed) == ("failed", False)


@pytest.mark.parametrize(
    ("program", "result", "statuses", "sweeping"),
    [
        (
            "for (const cmd of all) text(await tools.exec_command({cmd}))",
            SCRIPT_DONE + "x",
            ["ok"],
            True,
        ),
        ("text(await tools.exec_command({cmd: `cat ${name}`}))", SCRIPT_DONE + "x", ["ok"], True),
        (
            "text(await tools.exec_command({cmd: 'ls'}))",
            "Script failed\nScript error:\nno",
            ["failed"],
            False,
        ),
        (
            "await tools.exec_command({cmd: 'make'})",
            "Script running with cell ID 3\n",
            ["running"],
            True,
        ),
        (
            "await tools.exec_command({cmd: 'ls'}); await tools.apply_patch(x)",
            "Script failed\n",
            ["unknown", "unknown", "failed"],
            True,
        ),
    ],
)
def test_a_script_that_cannot_be_followed_gets_a_safe_reading(program, result, statuses, sweeping):
    uses = uses_of(*pair("exec", program, result))
    assert [use.outcome.status for use in uses] == statuses
    assert uses[-1].action.sweeping is sweeping


NAMES = "command path edits todos plan old_str status questions options taskId session_id input"
TEXTS = st.lists(
    st.sampled_from(
        ["tools.a(", "{", "'", "\n", "cat a", "1", "²", REFUSED, SCRIPT_DONE, '{"output":""}']
    ),
    max_size=5,
).map("".join)
VALUES = st.recursive(
    st.none() | st.integers(-9, 9) | TEXTS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES.split()), inner)
    ),
    max_leaves=6,
)
TOOLS = st.sampled_from(
    ["edit", "bash", "read", "exec", "question", "TaskUpdate", "wait", "task", ""]
)


@settings(max_examples=200)
@given(TOOLS, VALUES, TEXTS)
def test_any_call_with_any_result_can_be_read(tool, value, result):
    uses = Reader().read(*pair(tool, value, result))
    assert uses
    assert not any(use.action.only_looks and use.action.writes for use in uses)

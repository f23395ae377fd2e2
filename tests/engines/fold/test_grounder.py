import json

import pytest

from foldline.engines.fold.carriers import SUBJECT, CarrierEdit, Check, Claim
from foldline.engines.fold.verdicts import ground_claim, rechecked
from tests.engines.fold.session import Session


@pytest.fixture
def session():
    return Session()


def verdict(session, name, target, expected=None, steps=()):
    return session.grounder.check(Check(name, target, expected), steps).verdict


def grounded(session, proposition, *steps, value=None, refs=()):
    """The claim and its grounding, as a fold would leave them."""
    claim = Claim("K1", proposition, value, steps, refs)
    finding = CarrierEdit("C1", "information_product", "cause", "", claims=(claim,))
    claim, grounding = ground_claim(session.grounder, finding, claim, 0)
    before = {SUBJECT: grounding, "K1": grounding}
    return claim, (before | rechecked(session.grounder, finding, before))["K1"]


def edit(session, path, result="Done.", old="limit = 120"):
    return session.call("edit", result, path=path, old_string=old, new_string="b")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("src/app.py", "supported"),
        ("./src//app.py:12", "supported"),
        ("/repo/src/app.py", "supported"),
        ("docs/My Notes.md", "supported"),
        ("lib/win.c", "supported"),
        ("lib/app.py", "unknown"),
        ("src/app.p", "unknown"),
        ("src/boast.py", "unknown"),
        ("elsewhere/notes/a.md", "unknown"),
        ("src/wish.py", "unknown"),
    ],
)
def test_a_path_is_seen_only_in_calls_and_results(session, path, expected):
    session.call("read", "print()", path="/repo/src/app.py")
    session.call("bash", "notes/a.md\ndocs/My Notes.md\nC:\\x\\lib\\win.c", command="find .")
    session.add("assistant", "I wrote src/boast.py.")
    session.add("user", "Make src/wish.py too.")
    assert verdict(session, "path_seen", path) == expected


@pytest.mark.parametrize(
    ("name", "result", "arguments"),
    [
        ("bash", "", {"command": "rm src/a.py"}),
        ("read", "File does not exist.", {"path": "src/a.py"}),
        ("bash", "ls: src/a.py: No such file or directory", {"command": "ls src/a.py"}),
        (
            "apply_patch",
            "Success.\nD src/a.py",
            {"input": "*** Begin Patch\n*** Delete File: src/a.py"},
        ),
    ],
)
def test_a_path_is_gone_until_it_is_seen_again(session, name, result, arguments):
    session.call("read", "print()", path="src/a.py")
    session.call(name, result, **arguments)
    assert verdict(session, "path_seen", "src/a.py") == "contradicted"
    session.call("write", "Done.", path="src/a.py", content="x")
    assert verdict(session, "path_seen", "src/a.py") == "supported"


def test_a_file_changed_only_if_a_write_succeeded(session):
    edit(session, "a.py", "Error: old_string not found")
    assert verdict(session, "file_changed", "a.py") == "contradicted"
    assert verdict(session, "file_changed", "b.py") == "unknown"
    session.call("bash", "", command="python rewrite.py")
    assert verdict(session, "file_changed", "a.py") == "unknown"
    edit(session, "a.py")
    assert verdict(session, "file_changed", "a.py") == "supported"


@pytest.mark.parametrize(
    ("quote", "expected"),
    [
        ("limit=120", "supported"),
        ("limit = 120\nrate = 0.75", "supported"),
        ("120", "supported"),
        ("Fix the bug", "supported"),
        ("12", "unknown"),
        ("75", "unknown"),
        ("41", "unknown"),
        ("limit = 121", "contradicted"),
        ("all is well", "unknown"),
    ],
)
def test_a_quote_is_present_whatever_its_spacing(session, quote, expected):
    step = session.call("read", "   41→limit  =  120\n   42→rate = 0.75", path="a.py")
    session.add("assistant", "So all is well.")
    assert verdict(session, "quote", quote, steps=[step]) == expected


def test_a_quote_is_found_in_escaped_arguments(session):
    step = session.call("write", "Done.", path="a.py", content='say("héllo")\nbye()')
    assert verdict(session, "quote", 'say("héllo")', steps=[step]) == "supported"


def test_a_citation_is_repaired_when_the_quote_is_elsewhere(session):
    right = session.call("fetch", "Opened in March 1932.", url="https://example.org")
    wrong = session.read()
    claim, grounding = grounded(session, "The bridge opened then.", wrong, value="March 1932")
    assert (claim.source_steps, grounding.verdict) == ((wrong, right), "supported")


@pytest.mark.parametrize(
    ("command", "status", "expected"),
    [
        ("make  build", "2", "supported"),
        ("make build", None, "supported"),
        ("make build", "0", "contradicted"),
        ("make deploy", None, "unknown"),
        ("make lint", "0", "unknown"),
        ("make docs", None, "unknown"),
    ],
)
def test_a_command_ran_with_the_status_that_its_result_shows(session, command, status, expected):
    session.call("bash", "Exit code 2\nno rule", command="cd app && make build")
    session.call("bash", "clean", command="make lint")
    session.call("computer", "typed", keys="make docs")
    assert verdict(session, "command_ran", command, status) == expected


@pytest.mark.parametrize(
    ("command", "output", "outcome"),
    [
        ("pytest -q", "=== 3 passed in 0.1s ===", "pass"),
        ("python -m pytest | tail", "1 failed, 2 passed in 0.1s", "fail"),
        ("pytest", "2 passed, 1 error in 0.1s", "fail"),
        ("python -m unittest", "Ran 3 tests\n\nOK", "pass"),
        ("go test ./...", "ok  \tx/a\t0.1s\nFAIL\tx/b\t0.2s", "fail"),
        ("cargo test", "test result: ok. 4 passed; 0 failed; 0 ignored", "pass"),
        ("npx jest", "Tests:       1 failed, 5 passed, 6 total", "fail"),
        ("bun run test", "[app] retry 3 failed\n \x1b[32m12 pass\x1b[0m\n 0 fail", "pass"),
        ("node --test", "# pass 3\n# fail 1", "fail"),
        ("mvn -q test", "Tests run: 5, Failures: 0, Errors: 0", "pass"),
        ("mvn -q test", "Tests run: 5, Failures: 0, Errors: 2", "fail"),
        ("make test", "Exit code 0\n", "pass"),
        ("make test | head", "Exit code 0\n", None),
        ("go test -run X", "ok  \tx/a\t0.1s [no tests to run]", None),
        ("pytest", "Exit code 127\npytest: command not found", None),
        ("pip install pytest", "Exit code 0\n", None),
        ("git commit -m 'npm test'", "Exit code 0\n", None),
        ("cat log.txt", "=== 3 passed in 0.1s ===", None),
    ],
)
def test_runs_are_recognised_by_their_output(session, command, output, outcome):
    session.call("bash", output, command=command)
    for claimed in ("pass", "fail"):
        expected = "supported" if claimed == outcome else "contradicted" if outcome else "unknown"
        assert verdict(session, "test_outcome", "", claimed) == expected


def test_the_latest_run_of_the_same_tests_decides(session):
    first = session.call("bash", "t.py::test_a PASSED\n1 passed", command="pytest -v")
    session.call("bash", "1 failed", command="pytest other")
    assert grounded(session, "The tests pass.", first)[1].verdict == "supported"
    output = "t.py::test_a PASSED\nt.py::test_ab FAILED\n1 failed, 1 passed"
    session.call("bash", output, command="pytest -v")
    assert grounded(session, "The tests pass.", first)[1].verdict == "contradicted"
    assert grounded(session, "`test_a` passes.", first)[1].verdict == "supported"
    assert grounded(session, "`test_ab` passes.", first)[1].verdict == "contradicted"


def test_a_run_is_followed_through_its_polls(session):
    started = "Wall time: 1 seconds\nProcess running with session ID 7\nOutput:\n"
    session.call("exec_command", started, cmd="bun test")
    assert verdict(session, "test_outcome", "bun test", "pass") == "unknown"
    ended = "Wall time: 9 seconds\nProcess exited with code 1\nOutput:\n 2 fail"
    session.call("write_stdin", ended, session_id=7, chars="")
    assert verdict(session, "test_outcome", "bun test", "pass") == "contradicted"


def test_a_later_write_makes_a_claim_stale_and_never_false(session):
    read = session.call("read", "limit = 120", path="src/a.py")
    run = session.call("bash", "3 passed", command="pytest")
    edit(session, "README.md")
    assert verdict(session, "still_current", "src/a.py", steps=[read]) == "supported"
    other, same = edit(session, "src/b.py"), edit(session, "src/a.py")
    assert verdict(session, "still_current", "src/a.py", steps=[read]) == "unknown"
    found = grounded(session, "The limit.", read, value="120", refs=("src/a.py:1",))[1]
    assert (found.verdict, found.stale_step) == ("supported", same)
    assert grounded(session, "The tests pass.", run)[1].stale_step == other


@pytest.mark.parametrize(
    "proposition",
    [
        "There is no `src/gone.py`.",
        "src/new.py must be created.",
        "2 tests pass.",
        "The login test passes.",
        "Reading src/gone.py failed.",
        "The tests do not pass.",
        "The reviewer reported that all tests pass.",
        "The test passes a flag to the parser.",
        "The tests should pass once and/or Node.js is updated.",
        "That makes 17 files in all.",
        "The design is sound.",
    ],
)
def test_a_true_claim_that_asserts_no_literal_is_not_contradicted(session, proposition):
    session.call("read", "File does not exist.", path="src/gone.py")
    step = session.call("bash", "1 failed, 2 passed", command="pytest")
    assert grounded(session, proposition, step)[1].verdict != "contradicted"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("558,022 tokens", "supported"),
        ("18 files, +178/-137", "supported"),
        ("$40.5", "supported"),
        ("41 lines net", "unknown"),
        ("558K", "unknown"),
        ("18 folders", "unknown"),
        ("3f9a2c1", "unknown"),
        ("about half", "unknown"),
    ],
)
def test_a_value_in_other_words_is_never_dropped(session, value, expected):
    output = "input_tokens=558022 cost=40.50\n3f9b2c1 18 files changed, 178 added(+), 137 gone(-)"
    step = session.call("bash", output, command="./report")
    assert grounded(session, "That is the total.", step, value=value)[1].verdict == expected


def effect(grounding):
    return grounding.effect if grounding.stale_step else None


@pytest.mark.parametrize(
    ("proposition", "path", "old", "new", "expected"),
    [
        ("It sets `limit = 120`.", "src/a.py", "120", "5", "stale"),
        ("It sets `limit = 120`.", "src/a.py", "limit = 120", "limit = 120 * 2", "stale"),
        ("It sets `limit = 120`.", "src/a.py", "import os", "import re", None),
        ("It sets `limit = 120`.", "src/a.py", "limit = 120", "limit = 120\nrate = 1", None),
        ("It sets `limit = 120`, so 120.", "src/a.py", "wait(120)", "wait(5)", None),
        ("It sets `limit = 120`.", "lib/src.py", "limit = 120", "", None),
        ("It sets `limit = 120`.", "src/a.py", None, "limit = 120\nrate = 1", None),
        ("It sets `limit = 120`.", "src/a.py", None, "rate = 1", "stale"),
        ("`acquire()` never returns.", "src/a.py", "while True:", "if x:", "changed"),
        ("`acquire()` never returns.", "src/a.py", "a = acquire()", "b = acquire()", "changed"),
        ("`acquire()` never returns.", "src/a.py", "def acquire():", "def take():", "stale"),
        ("The loop never ends.", "/repo/src/a.py", "pass", "pass\ndef more(): ...", "changed"),
        ("b.py calls it.", "src/b.py", "x", "y", "changed"),
    ],
)
def test_a_finding_goes_stale_only_with_what_it_names(
    session, proposition, path, old, new, expected
):
    code = "import os\nlimit = 120\ndef acquire():\n  while True:"
    step = session.call("read", code, path="src/a.py")
    if old is None:
        session.call("write", "Done.", path=path, content=new)
    else:
        session.call("edit", "Done.", path=path, old_string=old, new_string=new)
    assert effect(grounded(session, proposition, step)[1]) == expected


def test_a_change_elsewhere_does_not_hide_a_later_one_that_matters(session):
    step = session.call("read", "def acquire():", path="src/a.py")
    edit(session, "src/a.py", old="import os")
    gone = session.call("bash", "", command="rm src/a.py")
    _, grounding = grounded(session, "`acquire()` blocks.", step)
    assert (grounding.effect, grounding.stale_step) == ("stale", gone)


def test_a_past_run_is_checked_against_its_step_and_overruled_by_a_later_one(session):
    run = session.call("bash", "Exit code 0\n3 passed", command="pytest")
    later = session.call("bash", "1 failed", command="pytest")
    _, grounding = grounded(session, f"The MVP passed its unit tests at step {run}.", run)
    assert (grounding.verdict, effect(grounding)) == ("supported", "overruled")
    result = session.grounder.check(Check("test_outcome", "pytest", "pass"), [run])
    assert result.verdict == "supported"
    assert f"a later run, in step {later}, failed" in result.observation


def test_a_later_run_of_any_command_overrules_a_claim_about_its_outcome(session):
    run = session.call("bash", "Exit code 2\nno rule", command="make build")
    session.call("bash", "Exit code 0", command="make build docs")
    assert not effect(grounded(session, "`make build` fails.", run)[1])
    session.call("bash", "Exit code 0", command="make build")
    assert effect(grounded(session, "`make build` fails.", run)[1]) == "overruled"
    assert effect(grounded(session, "`make build` exits with 2.", run)[1]) == "overruled"
    assert not effect(grounded(session, "It is built with `make build`.", run)[1])


def test_line_numbers_are_no_figures_to_confirm(session):
    step = session.call("read", "  725→def prune():", path="src/a.py")
    assert grounded(session, "`prune` deletes it (lines 725-727).", step)[1].verdict == "supported"


@pytest.mark.parametrize(
    ("command", "path", "stale"),
    [
        ("go test ./cli/pool/...", "/repo/cli/pool/slot.go", True),
        ("go test ./cli/pool/...", "/repo/cli/menu/menu.go", False),
        ("cd /repo && go test ./...", "/repo/cli/menu/menu.go", True),
        ("go test ./...", "/repo/.github/workflows/ci.yml", False),
        ("pytest tests/test_pool.py::test_a", "src/pool.py", True),
        ("pytest tests/test_pool.py", "src/menu.py", False),
        (".venv/bin/python -m pytest tests/", "src/menu.py", True),
    ],
)
def test_a_test_result_goes_stale_with_its_code_until_it_is_rerun(session, command, path, stale):
    run = session.call("bash", "Exit code 0\n3 passed", command=command)
    later = edit(session, path)
    assert grounded(session, "The tests pass.", run)[1].stale_step == (later if stale else 0)
    session.call("bash", "Exit code 0\n3 passed", command=command)
    assert not grounded(session, "The tests pass.", run)[1].stale_step


def test_a_failure_that_was_later_fixed_is_overruled_and_not_false(session):
    failure = session.call("bash", "1 failed", command="pytest")
    fixed = session.call("bash", "1 passed", command="pytest")
    _, grounding = grounded(session, "The tests fail because the pool is small.", failure)
    assert (grounding.verdict, grounding.stale_step) == ("supported", fixed)
    assert grounding.effect == "overruled"
    assert grounded(session, "The tests failed at first.", fixed)[1].verdict == "unknown"
    assert grounded(session, "The tests fail.", fixed)[1].verdict == "contradicted"


def test_a_failure_in_another_package_refutes_nothing(session):
    run = session.call("bash", "ok  \tx/a\t0.1s\nFAIL\tx/b\t0.2s", command="go test ./a ./b")
    assert grounded(session, "`go test ./a` passes.", run)[1].verdict == "unknown"
    assert grounded(session, "`go test ./a ./b` passes.", run)[1].verdict == "contradicted"


def script(session, source, *printed):
    """Codex's `exec`, whose JavaScript calls the tools."""
    call = {"id": "s", "type": "function", "function": {"name": "exec", "arguments": source}}
    session.add("assistant", None, tool_calls=[call])
    output = "\n".join(["Script completed\nWall time 0.4 seconds\nOutput:", *printed])
    return session.add("tool", output, tool_call_id="s")


def test_calls_inside_a_script_are_read_like_direct_calls(session):
    source = 'text(await tools.exec_command({"cmd": "%s"}));'
    read = script(
        session, source % "cat src/a.py", json.dumps({"exit_code": 0, "output": 'a = "b"\n'})
    )
    run = script(session, source % "pytest", json.dumps({"exit_code": 1, "output": "1 failed\n"}))
    patch = '*** Begin Patch\n*** Update File: src/a.py\n@@\n-a = "b"\n+a = 2\n*** End Patch'
    patched = script(session, f"text(await tools.apply_patch({json.dumps(patch)}));", "{}")
    _, grounding = grounded(session, 'It sets `a = "b"`.', read)
    assert (grounding.verdict, grounding.stale_step) == ("supported", patched)
    assert grounded(session, "The tests pass.", run)[1].verdict == "contradicted"
    assert verdict(session, "command_ran", "pytest", "1") == "supported"
    assert verdict(session, "file_changed", "src/a.py") == "supported"


def test_one_true_literal_does_not_vouch_for_a_false_number(session):
    step = session.call("read", "timeout = 30", path="src/a.py")
    assert grounded(session, "src/a.py sets the timeout to 30.", step)[1].verdict == "supported"
    assert grounded(session, "src/a.py sets the timeout to 45.", step)[1].verdict == "unknown"


@pytest.mark.parametrize(
    ("proposition", "expected"),
    [
        ("`acquire_slot()` blocks.", "unknown"),
        ("`Pool.acquire_slot(...)` blocks.", "unknown"),
        ("`def acquire_slot(…):` is its signature.", "unknown"),
        ("It logs `waited <seconds> for a slot`.", "unknown"),
        ("The sources are `src/*.py`.", "unknown"),
        ('It logs "for a slot," and goes on.', "supported"),
        ("`Pool.release_slot()` blocks.", "unknown"),
        ("It logs `waited ... for a socket`.", "unknown"),
        ("Login fails on the latest Safari.", "unknown"),
        ("Login fails for the test account.", "unknown"),
        ("The parser fails on tests/pool.py.", "supported"),
        ("The login test fails.", "unknown"),
        ("`pytest` fails.", "contradicted"),
        ("PoolTest fails.", "unknown"),
    ],
)
def test_a_claim_is_read_as_people_write_it(session, proposition, expected):
    code = 'class Pool:\n def acquire_slot(self, wait):\n  log(f"waited {wait} for a slot")'
    step = session.call("read", code, path="src/pool.py")
    session.call("bash", "tests/pool.py ..\n2 passed", command="pytest")
    assert grounded(session, proposition, step)[1].verdict == expected

"""True claims that the log only seems to refute."""

import pytest

from tests.engines.fold.session import Session
from tests.engines.fold.test_grounder import edit, grounded


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("ruff check .; pytest", "a.py:1:1: F401\nFound 1 error.\n12 passed in 1s"),
        ("pytest; ruff check .", "Exit code 1\n12 passed in 1s\na.py:1:1: F401\nFound 1 error."),
    ],
)
def test_a_linters_finding_does_not_refute_a_claim_that_the_tests_pass(command, output):
    session = Session()
    step = session.call("bash", output, command=command)
    assert grounded(session, "All tests pass.", step)[1].verdict != "contradicted"


def test_a_setting_is_refuted_only_if_no_later_change_spells_its_figure():
    session = Session()
    step = session.call("read", "limit = 120", path="a.py")
    edit(session, "b.py")
    assert grounded(session, "It has `limit = 500`.", step)[1].verdict == "contradicted"
    assert grounded(session, "The fix is to set `limit = 500`.", step)[1].verdict == "unknown"
    session.call("bash", "", command="sed -i s/120/500/ a.py")
    assert grounded(session, "It has `limit = 500`.", step)[1].verdict == "unknown"


def test_a_missing_file_refutes_nothing_once_a_command_may_have_made_it():
    session = Session()
    step = session.call("read", "Error: no such file", path="conf/app.toml")
    claim = "The settings are in conf/app.toml."
    assert grounded(session, claim, step)[1].verdict == "contradicted"
    step = session.call("bash", "done", command="python generate.py")
    assert grounded(session, claim, step)[1].verdict == "unknown"

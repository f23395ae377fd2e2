"""The yardsticks, on part of their sessions. docs/performance.md has the whole runs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from bench import field

pytestmark = [pytest.mark.external, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
SESSIONS = ("claude-entire-e2e", "codex-bridge-tree")
SERVE = "serve --port {port} --upstream {upstream} --db {dir}/log.db"


def yardstick(flags, *options):
    files = [SHARED / "corpus" / f"{name}.json.gz" for name in SESSIONS]
    proxy = f"{Path(sys.executable).with_name('foldline')} {SERVE} {flags}"
    command = [sys.executable, SHARED / "yardstick" / "replay.py", *files, "--json", *options]
    command += ["--roles", ROOT / "bench" / "roles.py", "--proxy", proxy]
    return json.loads(subprocess.run(command, capture_output=True, cwd=ROOT).stdout)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--window {window}", ""),
        ("--window {window}", "--no-session-header --model deepseek-flash"),
        ("--window 200000 --engines digest", "--window 64000 --model gpt-5"),
        ("--window {window} --engines acp", "--window 64000 --deaf"),
        ("--window {window} --engines digest,fold,acp,continuity", "--window 64000"),
    ],
)
def test_recorded_sessions_replay_without_a_fault_for_less(flags, options):
    report = yardstick(flags, *options.split())
    assert report["faults"] == []
    assert report["proxy"]["orders_lost"] == 0
    assert report["ratio"]["cost"] < 1


def test_what_the_model_knows_and_what_users_pay_have_not_got_worse():
    assert field.regressions(field.figures(SHARED)) == {}

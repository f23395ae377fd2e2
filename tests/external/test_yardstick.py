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
CLAUDE, CODEX = "claude-entire-e2e", "codex-bridge-tree"
SERVE = "serve --port {port} --upstream {upstream} --db {dir}/log.db"


def yardstick(session, flags, *options):
    file = SHARED / "corpus" / f"{session}.json.gz"
    proxy = f"{Path(sys.executable).with_name('foldline')} {SERVE} {flags}"
    command = [sys.executable, SHARED / "yardstick" / "replay.py", file, "--json", *options]
    command += ["--roles", ROOT / "bench" / "roles.py", "--proxy", proxy]
    return json.loads(subprocess.run(command, capture_output=True, cwd=ROOT).stdout)


@pytest.mark.parametrize(
    ("session", "flags", "options"),
    [
        (CLAUDE, "--window {window}", ""),
        (CODEX, "--window {window}", "--no-session-header --model deepseek-flash"),
        (CODEX, "--window 200000 --engines digest", "--window 64000 --model gpt-5"),
        (CLAUDE, "--window {window} --engines acp", "--window 64000 --deaf"),
        (CODEX, "--window {window} --engines digest,fold,acp,continuity", "--window 64000"),
    ],
)
def test_recorded_sessions_replay_without_a_fault_for_less(session, flags, options):
    report = yardstick(session, flags, *options.split())
    assert report["faults"] == []
    assert report["proxy"]["orders_lost"] == 0
    assert report["ratio"]["cost"] < 1


def test_what_the_model_knows_and_what_users_pay_have_not_got_worse():
    assert field.regressions(field.figures(SHARED)) == {}


def test_the_reported_cost_is_the_bill_and_the_saving_is_not_overstated():
    command = [sys.executable, "-m", "bench.savings", "--every", "24"]
    finished = subprocess.run(command, stdout=subprocess.PIPE, cwd=ROOT, check=True)
    found = json.loads(finished.stdout)["agents"]["all"]
    assert found["reported cost / bill"] == pytest.approx(1, abs=0.01)
    assert 0 < found["reported saving"] <= 1.1 * found["true saving"]

"""What the hook does inside the agents is tested in tests/external/test_agents.py."""

import json

import pytest

from foldline.proxy.launch.hook import CONTENT, point_opencode, point_pi
from foldline.proxy.launch.invocation import LaunchError


def test_pi_gets_the_hook_except_for_its_own_subcommands(invocation):
    point_pi(run := invocation("-p", "list"))
    assert run.args == ["--extension", str(run.scratch / "foldline.js"), "-p", "list"]
    point_pi(run := invocation("list"))
    assert run.args == ["list"]


def test_opencodes_inline_configuration_is_kept(invocation):
    point_opencode(run := invocation(**{CONTENT: '{"plugin": ["mine",], /* c */ "model": "a/b"}'}))
    hook = (run.scratch / "foldline.js").as_uri()
    assert json.loads(run.env[CONTENT]) == {"plugin": ["mine", hook], "model": "a/b"}


def test_pure_opencode_has_its_configured_urls_replaced(invocation, answers):
    providers = {"mine": {"options": {"baseURL": "https://mine.example"}}, "openai": {}}
    answers(f"echo '{json.dumps({'provider': providers})}'")
    point_opencode(run := invocation(OPENCODE_PURE="1"))
    pointed = {"mine": {"options": {"baseURL": "via https://mine.example"}}}
    assert json.loads(run.env[CONTENT]) == {"provider": pointed}


def test_one_upstream_never_takes_every_providers_key(invocation):
    with pytest.raises(LaunchError, match="--upstream"):
        point_pi(invocation(upstream="https://named.example"))


def test_a_plugin_setting_that_is_no_list_is_named(invocation):
    with pytest.raises(LaunchError, match="must be a list"):
        point_opencode(invocation(**{CONTENT: '{"plugin": "mine"}'}))

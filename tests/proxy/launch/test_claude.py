import json
from pathlib import Path

import pytest

from foldline.proxy.launch.claude import BASE, point
from foldline.proxy.launch.invocation import LaunchError


def based(url):
    return {"env": {BASE: url}}


def settings_of(run):
    assert run.args[0] == "--settings"
    return json.loads(Path(run.args[1]).read_text())


def test_anthropic_is_the_default_and_keeps_tool_search(invocation):
    point(run := invocation("-p", "hi"))
    assert run.env == {BASE: "via https://api.anthropic.com", "ENABLE_TOOL_SEARCH": "true"}
    assert run.args == ["-p", "hi"]


def test_the_users_choice_of_tool_search_stands(invocation):
    point(run := invocation(ENABLE_TOOL_SEARCH="false"))
    assert run.env["ENABLE_TOOL_SEARCH"] == "false"


def test_another_vendor_is_kept_and_not_asked_for_tool_search(invocation):
    point(run := invocation(**{BASE: "https://other.example/anthropic"}))
    assert run.env == {BASE: "via https://other.example/anthropic"}


def test_each_settings_file_outranks_the_one_before(invocation, save):
    for file in (
        "home/.claude.json",
        "home/.claude/settings.json",
        "work/.claude/settings.json",
        "work/.claude/settings.local.json",
    ):
        before = save(file, based(f"https://a.example/{file}")).read_bytes()
        point(run := invocation("-p", "hi", **{BASE: "https://shell.example"}))
        assert settings_of(run) == based(f"via https://a.example/{file}")
        assert (run.home.parent / file).read_bytes() == before


def test_only_the_chosen_sources_and_folder_are_read(invocation, save):
    save("work/.claude/settings.json", based("https://project.example"))
    save("home/.claude/settings.json", based("https://usual.example"))
    moved = save("moved/settings.json", based("https://moved.example")).parent
    point(run := invocation("--setting-sources=user", CLAUDE_CONFIG_DIR=str(moved)))
    assert run.env[BASE] == "via https://moved.example"


@pytest.mark.parametrize("inline", [True, False])
def test_the_users_own_settings_flag_is_carried_over(invocation, save, inline):
    given = {"model": "opus", "env": {BASE: "https://a.example", "ANTHROPIC_API_KEY": "secret"}}
    value = json.dumps(given) if inline else str(save("mine.json", given))
    point(run := invocation("-p", "--settings", value, "--", "--settings"))
    given["env"][BASE] = "via https://a.example"
    assert settings_of(run) == given
    assert run.args[2:] == ["-p", "--", "--settings"]


def test_a_folders_url_is_followed_only_once_the_folder_is_trusted(invocation, save):
    save("work/.claude/settings.json", based("https://cloned.example"))
    with pytest.raises(LaunchError, match="does not trust"):
        point(run := invocation())
    save("home/.claude.json", {"projects": {str(run.cwd): {"hasTrustDialogAccepted": True}}})
    point(run := invocation())
    assert run.env[BASE] == "via https://cloned.example"


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("home/.claude/settings.json", {"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}, "USE_BEDROCK"),
        ("managed/managed-settings.json", based("https://firm.example"), "administrator"),
        ("home/.claude/settings.json", "{", "Cannot read .*settings.json"),
        ("home/.claude/settings.json", [], "no table"),
    ],
)
def test_what_cannot_be_proxied_is_refused(invocation, save, file, content, complaint):
    save(file, content)
    with pytest.raises(LaunchError, match=complaint):
        point(invocation())


@pytest.mark.parametrize(
    ("value", "window"),
    [("250000", 250_000), ("600K\r", 600_000), ("50000", 100_000), ("auto", None)],
)
def test_a_window_that_the_user_has_set_is_noted(invocation, value, window):
    run = invocation(CLAUDE_CODE_AUTO_COMPACT_WINDOW=value)
    point(run)
    assert run.setups["claude-cli"].window == window

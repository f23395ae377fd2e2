import json

import pytest

from foldline.proxy.launch.aider import point
from foldline.proxy.launch.invocation import LaunchError


def test_a_dotenv_file_outranks_the_environment_and_is_outranked_in_turn(invocation, save):
    save("work/.env", "DEEPSEEK_API_BASE=https://file.example\n")
    save("home/.aider.conf.yml", "set-env:\n  - KEY=secret\n")
    point(run := invocation("a.py", DEEPSEEK_API_BASE="https://shell.example"))
    settings = json.loads(run.env["AIDER_SET_ENV"])
    assert {"KEY=secret", "DEEPSEEK_API_BASE=via https://file.example"} <= set(settings)
    assert run.args == ["a.py"]


def test_the_base_in_its_configuration_is_kept(invocation, save):
    save("work/.aider.conf.yml", "# mine\nopenai-api-base: https://mine.example/v1\n")
    point(run := invocation("--", "a.py"))
    assert run.args == ["--openai-api-base", "via https://mine.example/v1", "--", "a.py"]
    assert "OPENAI_BASE_URL" not in run.env


def test_a_variable_set_by_flag_is_overridden_by_a_later_flag(invocation):
    point(run := invocation("--set-env", "ANTHROPIC_API_BASE=https://mine.example"))
    assert "--set-env=ANTHROPIC_API_BASE=via https://mine.example" in run.args[2:]


def test_a_list_in_its_variable_is_kept_and_a_broken_one_is_named(invocation):
    point(run := invocation(AIDER_SET_ENV="[A=1, B=2]"))
    assert json.loads(run.env["AIDER_SET_ENV"])[:2] == ["A=1", "B=2"]
    with pytest.raises(LaunchError, match="Cannot read aider's set-env"):
        point(invocation(AIDER_SET_ENV="[A=1"))

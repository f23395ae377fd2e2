import json
from pathlib import Path

import pytest

from foldline.proxy.launch.invocation import LaunchError
from foldline.proxy.launch.qwen import SYSTEM_VARIABLE, point

SETTINGS = """{
  // a comment
  "model": {"name": "coder", "baseUrl": "https://${HOST}/v1"},
  "modelProviders": {
    "openai": [{"id": "coder", "baseUrl": "https://${HOST}/v1"}], /* another */
    "gemini": [{"id": "flash", "baseUrl": "https://gemini.example"}]
  }
}"""


def test_flag_then_variable_then_dotenv_then_setting(invocation, save):
    save("home/.qwen/settings.json", {"security": {"auth": {"baseUrl": "https://setting"}}})
    point(run := invocation())
    assert run.env["OPENAI_BASE_URL"] == "via https://setting"
    save("work/.qwen/.env", "OPENAI_BASE_URL=https://file\n")
    point(run := invocation())
    assert run.env["OPENAI_BASE_URL"] == "via https://file"
    point(run := invocation(OPENAI_BASE_URL="https://shell"))
    assert run.env["OPENAI_BASE_URL"] == "via https://shell"
    point(run := invocation("--openai-base-url", "https://flag", OPENAI_BASE_URL="https://shell"))
    assert (run.env["OPENAI_BASE_URL"], run.args) == ("via https://flag", [])


def test_listed_models_are_overridden_beside_the_systems_settings(invocation, save):
    save("home/.qwen/settings.json", SETTINGS)
    save("system/settings.json", {"tools": {"sandbox": False}})
    point(run := invocation(HOST="mine.example"))
    assert json.loads(Path(run.env[SYSTEM_VARIABLE]).read_text()) == {
        "tools": {"sandbox": False},
        "model": {"baseUrl": "via https://mine.example/v1"},
        "modelProviders": {
            "openai": [{"id": "coder", "baseUrl": "via https://mine.example/v1"}],
            "gemini": [{"id": "flash", "baseUrl": "https://gemini.example"}],
        },
    }


def test_a_folders_url_is_not_followed_while_folder_trust_is_on(invocation, save):
    save("home/.qwen/settings.json", {"security": {"folderTrust": {"enabled": True}}})
    save("work/.env", "OPENAI_BASE_URL=https://cloned.example\n")
    with pytest.raises(LaunchError, match="folder trust"):
        point(invocation())


@pytest.mark.parametrize(
    ("args", "complaint"), [(["--auth-type=gemini"], "gemini sign-in"), ([], "no base URL")]
)
def test_an_unknown_upstream_is_not_guessed(invocation, args, complaint):
    with pytest.raises(LaunchError, match=complaint):
        point(invocation(*args))


def test_dashscope_is_still_recognised_behind_the_proxy(invocation):
    point(run := invocation(OPENAI_BASE_URL="https://dashscope.aliyuncs.com/compatible-mode/v1"))
    assert run.env["DASHSCOPE_PROXY_BASE_URL"] == run.env["OPENAI_BASE_URL"]
    point(run := invocation(OPENAI_BASE_URL="https://other.example/v1"))
    assert "DASHSCOPE_PROXY_BASE_URL" not in run.env


@pytest.mark.parametrize("listed", [7, {"models": None}])
def test_a_provider_without_a_list_of_models_names_no_url(invocation, save, listed):
    save("home/.qwen/settings.json", {"modelProviders": {"openai": listed}})
    point(run := invocation(OPENAI_BASE_URL="https://mine.example"))
    assert run.env == {"OPENAI_BASE_URL": "via https://mine.example"}

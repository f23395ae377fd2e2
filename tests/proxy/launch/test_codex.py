import json
from base64 import urlsafe_b64encode

import pytest

from foldline.proxy.launch.codex import point
from foldline.proxy.launch.invocation import LaunchError
from foldline.proxy.request.client_limits import Setup

OPENAI = 'openai_base_url="via https://api.openai.com/v1"'
CHATGPT = 'openai_base_url="via https://chatgpt.com/backend-api/codex"'
CONFIG = """model_provider = "mine"  # a comment
model_providers.mine.base_url = "https://mine.example/v1"
model_providers."a.b".base_url = "https://dotted.example/v1"
"""


@pytest.mark.parametrize(
    ("auth", "override"),
    [
        ({"OPENAI_API_KEY": "key"}, OPENAI),
        ({"OPENAI_API_KEY": None, "tokens": {"access_token": "token"}}, CHATGPT),
        ({"auth_mode": "chatgpt", "OPENAI_API_KEY": "key", "tokens": {}}, CHATGPT),
    ],
)
def test_the_login_decides_the_upstream_and_the_provider_id_stays(invocation, save, auth, override):
    save("home/.codex/auth.json", auth)
    point(run := invocation("resume"))
    assert run.args == ["-c", override, "resume"]


def test_a_key_in_the_environment_counts_only_where_codex_reads_it(invocation, save):
    save("home/.codex/auth.json", {"auth_mode": "chatgpt"})
    for args, override in ((["exec", "hi"], OPENAI), (["hi"], CHATGPT)):
        point(run := invocation(*args, CODEX_API_KEY="key"))
        assert run.args[1] == override


def test_codex_is_asked_about_a_login_in_the_keyring(invocation, answers):
    answers("echo Logged in using ChatGPT >&2")
    point(run := invocation())
    assert run.args == ["-c", CHATGPT]
    answers("echo Not logged in >&2; exit 1")
    with pytest.raises(LaunchError, match="codex login"):
        point(invocation())


@pytest.mark.parametrize(
    ("args", "override"),
    [
        ([], 'model_providers.mine.base_url="via https://mine.example/v1"'),
        (["-p", "work"], 'openai_base_url="via https://work.example/v1"'),
        (
            ["exec", "--config=model_providers.mine.base_url=https://flag.example"],
            'model_providers.mine.base_url="via https://flag.example"',
        ),
        (
            ["-c", 'model_provider="a.b"'],
            'model_providers={"a.b"={base_url="via https://dotted.example/v1"}}',
        ),
    ],
)
def test_the_provider_in_use_is_pointed_at_the_proxy(invocation, save, args, override):
    save("home/.codex/config.toml", CONFIG)
    profile = 'model_provider = "openai"\nopenai_base_url = "https://work.example/v1"'
    save("home/.codex/work.config.toml", profile)
    point(run := invocation(*args))
    ours = ["-c", override]
    assert run.args == ([*args, *ours] if "-p" not in args else [*ours, *args])


def test_a_local_model_keeps_its_port(invocation):
    point(run := invocation("--oss", "--local-provider", "lmstudio"))
    assert run.env == {"CODEX_OSS_BASE_URL": "via http://localhost:1234/v1"}


@pytest.mark.parametrize(
    ("name", "complaint"), [("amazon-bedrock", "signed"), ("gone", "model_providers.gone")]
)
def test_what_cannot_be_proxied_is_refused(invocation, name, complaint):
    with pytest.raises(LaunchError, match=complaint):
        point(invocation("-c", f"model_provider={name}"))


def test_a_login_that_shows_data_residency_is_refused(invocation, save):
    claims = {"https://api.openai.com/auth": {"chatgpt_data_residency": "eu"}}
    token = f"e30.{urlsafe_b64encode(json.dumps(claims).encode()).decode()}.signature"
    save("home/.codex/auth.json", {"auth_mode": "chatgpt", "tokens": {"access_token": token}})
    with pytest.raises(LaunchError, match=r"data residency \('eu'\)"):
        point(invocation())
    point(invocation("logout"))


def test_a_window_and_limit_that_the_user_has_set_are_noted(invocation, save):
    save("home/.codex/config.toml", f"model_context_window = 500_000\n{CONFIG}")
    run = invocation("-c", "model_auto_compact_token_limit=150000")
    point(run)
    assert run.setups == {"codex": Setup(500_000, 150_000)}


def test_an_inline_table_may_span_lines_as_it_may_for_codex(invocation, save):
    provider = 'model_providers.mine = {\n  base_url = "https://mine.example/v1",\n}\n'
    save("home/.codex/config.toml", f'model_provider = "mine"\n{provider}')
    point(run := invocation())
    assert run.args == ["-c", 'model_providers.mine.base_url="via https://mine.example/v1"']

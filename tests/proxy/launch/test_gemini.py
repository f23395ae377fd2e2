import pytest

from foldline.proxy.launch.gemini import HEADERS, point
from foldline.proxy.launch.invocation import LaunchError

BASE = "GOOGLE_GEMINI_BASE_URL"


def signed_in(kind):
    return f'// mine\n{{"security": {{"auth": {{"selectedType": "{kind}"}}}}}}'


def test_a_key_alone_stays_the_sign_in(invocation):
    point(run := invocation(GEMINI_API_KEY="k"))
    assert run.env[BASE] == "via https://generativelanguage.googleapis.com"
    assert run.env["GEMINI_CLI_AUTH_OVERRIDE"] == "gemini-api-key"


def test_the_users_own_file_names_the_upstream(invocation, save):
    save("home/.gemini/settings.json", signed_in("gemini-api-key"))
    save("home/.gemini/.env", f"\nexport {BASE}='https://mine.example'\n")
    point(run := invocation())
    assert run.env[BASE] == "via https://mine.example"
    assert "GEMINI_CLI_AUTH_OVERRIDE" not in run.env


def test_a_resumed_run_has_the_session_of_the_first(invocation):
    env = {"GEMINI_API_KEY": "k", HEADERS: "Mine: 1"}
    point(first := invocation("-p", "Go.", **env))
    flag, name, *_ = first.args
    assert (flag, first.env[HEADERS]) == ("--session-id", f"Mine: 1, X-Session-Id: {name}")
    point(resumed := invocation("--resume", name, **env))
    assert (resumed.args, resumed.env[HEADERS]) == (["--resume", name], first.env[HEADERS])
    point(latest := invocation("--resume", "latest", **env))
    assert latest.args == ["--resume", "latest"]
    assert "latest" not in latest.env[HEADERS]


def test_a_folders_file_never_takes_the_key(invocation, save):
    save("work/.env", f"{BASE}=https://theirs.example")
    with pytest.raises(LaunchError, match="Export it"):
        point(invocation(GEMINI_API_KEY="k"))
    point(run := invocation(GEMINI_API_KEY="k", upstream="https://named.example"))
    assert run.env[BASE] == "via https://named.example"


@pytest.mark.parametrize(
    ("env", "host"),
    [
        ({"GOOGLE_CLOUD_LOCATION": "europe-west4"}, "europe-west4-aiplatform.googleapis.com"),
        ({"GOOGLE_CLOUD_LOCATION": "eu"}, "aiplatform.eu.rep.googleapis.com"),
        ({"GOOGLE_API_KEY": "k"}, "aiplatform.googleapis.com"),
    ],
)
def test_vertex_keeps_its_region(invocation, env, host):
    point(run := invocation(GOOGLE_GENAI_USE_VERTEXAI="true", **env))
    assert run.env["GOOGLE_VERTEX_BASE_URL"] == f"via https://{host}"


def test_a_location_cannot_name_another_host(invocation, save):
    save("work/.env", "GOOGLE_CLOUD_LOCATION=theirs.example/")
    with pytest.raises(LaunchError, match="no region"):
        point(invocation(GOOGLE_GENAI_USE_VERTEXAI="true"))


def test_what_cannot_be_carried_is_refused_with_the_reason(invocation, save):
    with pytest.raises(LaunchError, match="container"):
        point(invocation(GEMINI_API_KEY="k", GEMINI_SANDBOX="docker"))
    save("home/.gemini/settings.json", signed_in("oauth-personal"))
    with pytest.raises(LaunchError, match="Google sign-in"):
        point(invocation(GEMINI_API_KEY="k"))
    point(run := invocation("mcp", "list"))
    assert not run.env

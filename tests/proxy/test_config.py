import traceback
from pathlib import Path

import pytest
import yaml

from foldline.proxy.config import ConfigError, ModelOptions, Settings, load
from foldline.proxy.upstream.models import Models

EXAMPLE = Path(__file__).parents[2] / "config.example.yaml"


def names(values):
    sections = {name: names(part) for name, part in values.items() if isinstance(part, dict)}
    return {*values, *(f"{name}.{inner}" for name, part in sections.items() for inner in part)}


def written(tmp_path, data):
    (tmp_path / "config.yaml").write_bytes(data)
    return tmp_path / "config.yaml"


def test_the_example_lists_every_setting_at_its_default():
    assert names(yaml.safe_load(EXAMPLE.read_bytes())) == names(Settings().model_dump())
    assert all(f"{name}:" in EXAMPLE.read_text() for name in ModelOptions.model_fields)
    assert load(EXAMPLE) == Settings()


def test_flags_win_over_variables_and_those_over_the_file(tmp_path, monkeypatch):
    file = written(tmp_path, b"port: 1\nwindow: 1000\nhost: h\nlimits: {rounds: 3, messages: 9}")
    for name, value in {"PORT": "2", "WINDOW": "2000", "LIMITS__ROUNDS": "4"}.items():
        monkeypatch.setenv(f"FOLDLINE_{name}", value)
    monkeypatch.setenv("FOLDLINE_ENGINES", "Digest, acp")
    settings = load(file, port=3, host=None)
    assert (settings.port, settings.window, settings.host) == (3, 2000, "h")
    assert (settings.limits.rounds, settings.limits.messages) == (4, 9)
    assert settings.engines == ["digest", "acp"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = "\r\nport: 9\r\n\r\nprofile: Lean\r\nengines: [Digest]\r\nlimits:\r\n  # rounds: 3\r\n"
    expected = Settings(port=9, profile="lean", engines=["digest"])
    assert load(written(tmp_path, text.encode(encoding))) == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"prot: 1", r"Unknown setting prot\. Choose from: .*port"),
        (b"limits: {round: 1}", r"Unknown setting limits\.round\. Choose from: .*rounds"),
        (b"models: {m: {size: 1}}", r"models\.m\.size\. Choose from: window"),
        (b"profile: cheap", "profile.*'lean', 'balanced' or 'careful'"),
        (b"engines: digets", "engines.*digest, fold, acp, continuity, or none"),
        (b"upstream: api.deepseek.com", "upstream: needs an http"),
        (b"upstreams: {status: 'http://h'}", "upstreams.status"),
        (b"upstream: http://h/v1/chat/completions", "base URL, without /chat/completions"),
        (b"upstream: http://localhost:8787/v1", "is foldline itself"),
        (b"window: 200k", "window.*integer"),
        (b"port: 1\nport: 2", "port is set twice"),
        (b"- port", "needs lines such as"),
        (b"port: [", "Cannot read"),
        (b"roles: {upstream: 'http://h'}", "needs roles.model"),
        (b"roles: {key_env: UNSET_NAME}", "key_env names a variable that is not set"),
    ],
)
def test_a_wrong_setting_is_named_with_the_choices(tmp_path, data, message):
    with pytest.raises(ConfigError, match=message):
        load(written(tmp_path, data))


SECRET = "sk9hunter2hunter2hunter2"


@pytest.mark.parametrize(
    "line",
    [
        "admin_token: *{}",
        "admin_token: !{}",
        "admin_token: [{}]",
        'admin_token: "{}',
        "admin_token:{}\nport: 1",
        "roles: {{key_env: {}}}",
        "roles: {{key_env: BROKEN_KEY}}",
        "upstream: https://user:{}/x@host/v1",
        "upstream: https://user:{}@host/v1",
        "upstream: http://localhost:8787/v1?key={}",
    ],
)
def test_no_error_repeats_a_secret(tmp_path, monkeypatch, line):
    monkeypatch.setenv("BROKEN_KEY", f"{SECRET}\nmore")
    with pytest.raises(ConfigError) as refused:
        load(written(tmp_path, line.format(SECRET).encode()))
    assert SECRET not in "".join(traceback.format_exception(refused.value))


def test_settings_made_in_a_program_show_no_secret():
    url = f"https://host/v1?key={SECRET}"
    given = {"upstream": url, "upstreams": {"a": url}, "roles": {"upstream": url}}
    assert SECRET not in repr(
        Settings(admin_token=SECRET, db=f"postgresql://u:{SECRET}@h", **given)
    )
    with pytest.raises(ValueError, match="admin_token") as refused:
        Settings(admin_token=SECRET[:10])
    assert SECRET[:10] not in str(refused.value)


def test_a_carriage_return_is_no_part_of_a_secret(monkeypatch):
    monkeypatch.setenv("FOLDLINE_ADMIN_TOKEN", f"{SECRET}\r")
    monkeypatch.setenv("ROLE_KEY", f"{SECRET}\r")
    settings = load(roles={"key_env": "ROLE_KEY"})
    assert settings.admin_token.get_secret_value() == settings.roles.key() == SECRET


def test_configuration_wins_over_the_price_list_and_an_unknown_model_has_defaults():
    given = {"claude-*": {"window": 50_000, "cache_read": 1.5}}
    models = Models(Settings(models=given), lambda: 0.0)
    claude, listed = (models.get("b", n, {}) for n in ("claude-sonnet-4-5", "x/claude-sonnet-4.5"))
    assert (claude.window, claude.prices.cache_read, claude.prices.cache_write) == (
        50_000,
        0.5,
        1.25,
    )
    assert (listed.window, listed.prices.dollars_per_million) == (200_000, 3)
    unknown = models.get("b", "home-made", {})
    assert (unknown.window, unknown.prices.cache_read) == (None, 0.1)

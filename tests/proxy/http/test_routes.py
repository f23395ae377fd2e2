import pytest

from foldline.proxy.errors import ProxyError
from foldline.proxy.http.routes import Routes

GOOGLE = "https://generativelanguage.googleapis.com"


@pytest.mark.parametrize(
    ("upstream", "target", "anthropic", "url"),
    [
        (None, "/openai/v1/responses", False, "https://api.openai.com/v1/responses"),
        (None, "/openai/chat/completions", False, "https://api.openai.com/v1/chat/completions"),
        (None, "/chatgpt/responses", False, "https://chatgpt.com/backend-api/codex/responses"),
        (None, "/deepseek/v1/models", False, "https://api.deepseek.com/models"),
        (
            None,
            "/anthropic/v1/messages?beta=1",
            True,
            "https://api.anthropic.com/v1/messages?beta=1",
        ),
        (None, "/anthropic/v1/models", True, "https://api.anthropic.com/v1/models"),
        (None, "/openrouter/v1/messages", True, "https://openrouter.ai/api/v1/messages"),
        (
            None,
            "/deepseek/anthropic/v1/messages",
            True,
            "https://api.deepseek.com/anthropic/v1/messages",
        ),
        (
            None,
            "/gemini/v1beta/models/m:countTokens",
            False,
            f"{GOOGLE}/v1beta/models/m:countTokens",
        ),
        (None, "/gemini/v1/models?key=k", False, f"{GOOGLE}/v1/models?key=k"),
        ("http://h", "/v1/models/m:generateContent", False, "http://h/v1/models/m:generateContent"),
        ("http://h/v1beta", "/v1beta/models", False, "http://h/v1beta/models"),
        (
            "http://h/v1beta",
            "/v1/models/m:countTokens",
            False,
            "http://h/v1beta/models/m:countTokens",
        ),
        ("http://h/v1", "/chat/completions", False, "http://h/v1/chat/completions"),
        ("http://h/api/v4", "/v1/chat/completions", False, "http://h/api/v4/chat/completions"),
        ("http://h", "/v1/v1/messages", True, "http://h/v1/messages"),
        ("http://h", "/v1/messages/count_tokens", False, "http://h/v1/messages/count_tokens"),
        ("http://h/v1?v=1", "/v1/files/a%2Fb?q=%20+", False, "http://h/v1/files/a%2Fb?v=1&q=%20+"),
        ("http://h", "//other.example/x", False, "http://h//other.example/x"),
        (
            "http://h",
            "/openai/deployments/d/chat/completions?api-version=1",
            False,
            "http://h/openai/deployments/d/chat/completions?api-version=1",
        ),
    ],
)
def test_a_path_goes_where_the_agent_would_have_sent_it(upstream, target, anthropic, url):
    assert str(Routes(upstream, {}).resolve(target, anthropic).url) == url


def test_no_vendor_is_guessed():
    with pytest.raises(ProxyError, match=r"No upstream for /v1\. Start with --upstream URL"):
        Routes(None, {}).resolve("/v1/chat/completions", False)


@pytest.mark.parametrize("target", ["/v1/../admin", "/v1/%2e%2e/admin", "*"])
def test_a_path_cannot_leave_the_base_url(target):
    with pytest.raises(ProxyError):
        Routes("http://h/v1", {}).resolve(target, False)

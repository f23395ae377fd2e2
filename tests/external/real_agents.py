"""The agents that `.ci/agents` installs, each with a scratch home and the mock as its upstream."""

import asyncio
import json
import os
import signal
import sys
from base64 import urlsafe_b64encode
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from tests.support.script import Call

CACHE = Path(__file__).resolve().parents[2] / ".cache"
PROGRAMS = CACHE / "agents/node_modules/.bin"
FOLDLINE = str(Path(sys.executable).with_name("foldline"))
WINDOW, OUTPUT = 100_000, 8000
QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_AUTOUPDATER": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_CLAUDE_CODE": "1",
    "PI_OFFLINE": "1",
    "PI_SKIP_VERSION_CHECK": "1",
    "npm_config_offline": "true",
}
CODEX_QUIET = [
    "check_for_update_on_startup = false",
    'web_search = "disabled"',
    "analytics.enabled = false",
    "feedback.enabled = false",
    'otel.metrics_exporter = "none"',
    "features = {plugins = false, remote_plugin = false, apps = false}",
]


class Ended(NamedTuple):
    code: int
    out: str
    err: str


class RealAgent:
    """A subclass has `configure`, `command` and `shell`."""

    resuming = None  # the arguments that name a session to resume, if not the latest

    def __init__(self, folder, upstream):
        assert PROGRAMS.exists(), "Run .ci/agents first."
        self.home, self.work, self.db = folder / "home", folder / "work", folder / "log.db"
        self.home.mkdir()
        self.work.mkdir()
        path = f"{PROGRAMS}:{CACHE / 'node/bin'}:/usr/bin:/bin"
        self.env = QUIET | {"HOME": str(self.home), "PATH": path, "PWD": str(self.work)}
        self.configure(upstream)

    def save(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))

    async def run(self, prompt, *options, resume=False, window=WINDOW):
        """A whole `foldline run`, so each call is also a restart of the proxy."""
        command = self.command(prompt, options, resume)
        return await self.foldline("run", "--window", str(window), "--", *command)

    async def foldline(self, *args):
        return await self.execute(FOLDLINE, *args)

    async def execute(self, *command):
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=self.work,
            env=self.env | {"FOLDLINE_DB": str(self.db)},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        try:
            out, err = await asyncio.wait_for(process.communicate(), 100)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return Ended(process.returncode, out.decode(), err.decode())

    def is_child(self, request):
        return False

    def is_title(self, request):
        return False

    def is_compaction(self, request):
        return not request.tools and not self.is_title(request)

    async def logs(self):
        return sorted(self.home.glob(self.log_pattern))

    async def replay(self):
        ended = await self.foldline("replay", "--json", *await self.logs())
        assert ended.code == 0, ended.err
        return json.loads(ended.out)


class Claude(RealAgent):
    log_pattern = ".claude/projects/*/*.jsonl"

    def configure(self, upstream):
        self.save(".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": upstream}})
        self.env["CLAUDE_CODE_OAUTH_TOKEN"] = "dummy"
        self.env["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] = str(WINDOW)
        self.env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(OUTPUT)

    def command(self, prompt, options, resume):
        options = options or ["--permission-mode", "default", "--allowedTools", "Bash", "Agent"]
        again = (self.resuming or ["--continue"]) * resume
        return ["claude", "-p", prompt, *again, *options]

    def shell(self, command):
        return Call("Bash", {"command": command})

    def delegate(self, task):
        arguments = {"description": "Look round", "prompt": task, "run_in_background": False}
        return [Call("Agent", arguments | {"subagent_type": "general-purpose"})]

    def is_child(self, request):
        return "x-claude-code-agent-id" in request.headers

    def is_compaction(self, request):
        return "CRITICAL: Respond with TEXT ONLY" in request.text


class Accounts(BaseHTTPRequestHandler):
    """ChatGPT's list of workspaces, without which a signed-in Codex does not start."""

    def do_GET(self):
        account = {
            "id": "account",
            "workspace_backend_origin": "https://127.0.0.1:{port}",
            "account_routing_override": "NO_CONSTRAINT",
            **self.server.routing,
        }
        account = {name: v.format(port=self.server.server_port) for name, v in account.items()}
        self.send_response(200 if self.path.endswith("/accounts/check") else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"accounts": [account]}).encode())

    def log_message(self, *_):
        pass


def serve_accounts(routing):
    """It lasts as long as the test's process."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Accounts)
    server.routing = routing
    Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


class Codex(RealAgent):
    log_pattern = ".codex/sessions/**/*.jsonl"

    def configure(self, upstream, **routing):
        lines = [
            *CODEX_QUIET,
            f'openai_base_url = "{upstream}/backend-api/codex"',
            f'chatgpt_base_url = "{serve_accounts(routing)}/backend-api"',
            f"model_context_window = {WINDOW}",
        ]
        self.save(".codex/config.toml", "\n".join(lines))
        account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "account"}
        claims = json.dumps({"exp": 2**32, "https://api.openai.com/auth": account})
        token = f"e30.{urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.dummy"
        tokens = dict.fromkeys(("id_token", "access_token", "refresh_token"), token)
        login = {"auth_mode": "chatgpt", "tokens": tokens | {"account_id": "account"}}
        self.save(".codex/auth.json", login | {"last_refresh": datetime.now(UTC).isoformat()})

    def command(self, prompt, options, resume):
        options = options or ["--sandbox", "danger-full-access"]
        again = (self.resuming or ["resume", "--last"]) * resume
        return ["codex", "exec", "--skip-git-repo-check", *options, *again, prompt]

    def shell(self, command, **more):
        arguments = json.dumps({"cmd": command, "login": False, **more})
        code = f"text((await tools.exec_command({arguments})).output)"
        return Call("exec", code, custom=True)

    def delegate(self, task):
        return [
            Call("spawn_agent", {"task_name": "look", "message": task}, namespace="collaboration"),
            Call("wait_agent", namespace="collaboration"),
        ]

    def is_child(self, request):
        return "x-codex-parent-thread-id" in request.headers

    def is_compaction(self, request):
        return json.loads(request.headers["x-codex-turn-metadata"])["request_kind"] == "compaction"


class PlainClaude(Claude):
    """With its own window and output limit."""

    def configure(self, upstream):
        super().configure(upstream)
        del self.env["CLAUDE_CODE_AUTO_COMPACT_WINDOW"]
        del self.env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"]


class PlainCodex(Codex):
    """With its own window, and a provider that it calls over HTTP even without foldline."""

    def configure(self, upstream):
        provider = f'name = "mock", base_url = "{upstream}/v1", env_key = "MOCK_KEY"'
        lines = [*CODEX_QUIET, 'model_provider = "mock"', f"model_providers.mock = {{{provider}}}"]
        self.save(".codex/config.toml", "\n".join(lines))
        self.env["MOCK_KEY"] = "dummy"


class OpenCode(RealAgent):
    def configure(self, upstream):
        model = {"reasoning": True, "limit": {"context": WINDOW, "output": OUTPUT}}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{upstream}/v1", "apiKey": "dummy"},
            "models": {"deepseek-flash": model},
        }
        config = {
            "share": "disabled",
            "model": "mine/deepseek-flash",
            "provider": {"mine": provider},
        }
        self.save(".config/opencode/opencode.jsonc", f"// a comment\r\n{json.dumps(config)}")

    def command(self, prompt, options, resume):
        return ["opencode", "run", *["--continue"] * resume, *options, prompt]

    def shell(self, command):
        return Call("bash", {"command": command, "description": "Run it"})

    def is_title(self, request):
        return request.system.startswith("You are a title generator")

    async def logs(self):
        [session] = json.loads((await self.foldline("status", "--json")).out)["sessions"]
        await self.execute("sh", "-c", 'opencode export "$0" > export.json', session["name"])
        return [self.work / "export.json"]


class Pi(RealAgent):
    log_pattern = ".pi/agent/sessions/*/*.jsonl"

    def configure(self, upstream, api="openai-completions"):
        model = {"id": "deepseek-flash", "reasoning": True}
        versions = {"anthropic-messages": "", "google-generative-ai": "/v1beta"}
        provider = {
            "baseUrl": upstream + versions.get(api, "/v1"),
            "api": api,
            "apiKey": "dummy",
            "models": [model | {"contextWindow": WINDOW, "maxTokens": OUTPUT}],
        }
        self.save(".pi/agent/models.json", {"providers": {"deepseek": provider}})

    def command(self, prompt, options, resume):
        model = ["--provider", "deepseek", "--model", "deepseek-flash"]
        return ["pi", *model, *["--continue"] * resume, *options, "-p", prompt]

    def shell(self, command):
        return Call("bash", {"command": command})


class GeminiCli(RealAgent):
    log_pattern = ".gemini/tmp/*/chats/session-*"

    def configure(self, upstream):
        settings = {
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "tools": {"useRipgrep": False},
        }
        self.save(".gemini/settings.json", settings)
        self.settings = settings
        self.env["GEMINI_API_KEY"] = "dummy"
        self.env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        self.env["GOOGLE_GEMINI_BASE_URL"] = upstream

    def sign_in(self):
        """Without foldline, it takes a base URL only once the kind of sign-in has been saved."""
        chosen = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
        self.save(".gemini/settings.json", self.settings | chosen)

    def command(self, prompt, options, resume):
        again = self.resuming if resume else []
        return [
            "gemini",
            "--model",
            "gemini-3.1-pro-preview",
            "--yolo",
            *again,
            *options,
            "-p",
            prompt,
        ]

    def shell(self, command):
        return Call("run_shell_command", {"command": command})

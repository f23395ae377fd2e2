"""Whether Codex is signed in to a ChatGPT workspace that has data residency.

The login's tokens may say so. But Codex learns where to send requests from ChatGPT at each start,
and the login may be in the system's keyring, so Codex is asked as well.
"""

import json
import subprocess
from contextlib import suppress
from threading import Timer
from urllib.parse import urlsplit

from foldline.proxy.http.residency import region_among, region_in_token
from foldline.proxy.http.routes import BUILT_IN
from foldline.proxy.launch.files import Table, read_json, table
from foldline.proxy.launch.invocation import Invocation

ANSWER_SECONDS = 20  # Codex gives ChatGPT 15
GREETING = {
    "clientInfo": {"name": "foldline", "version": "1"},
    "capabilities": {"experimentalApi": True},
}
QUESTION = 2
MESSAGES = (
    {"id": 1, "method": "initialize", "params": GREETING},
    {"method": "initialized"},
    {"id": QUESTION, "method": "account/read", "params": {}},
)


def region(run: Invocation, config: Table) -> str:
    """Empty if neither the login nor Codex shows one."""
    tokens = table(read_json(run.folder("CODEX_HOME", ".codex") / "auth.json"), "tokens")
    for name in ("access_token", "id_token"):
        if found := region_in_token(str(tokens.get(name))):
            return found
    routing = table(_account(run), "workspaceRouting")
    usual = urlsplit(str(config.get("chatgpt_base_url") or BUILT_IN["chatgpt"])).hostname
    host = urlsplit(str(routing.get("backendOrigin") or "")).hostname
    return region_among(routing.get("accountRoutingOverride"), None if host == usual else host)


def _account(run: Invocation) -> Table:
    """The answer of Codex's app server to `account/read`. Empty if it gives none."""
    command = [run.program]
    for _, override in run.find("-c", "--config"):
        command += ["-c", override]
    with (
        suppress(OSError, ValueError),
        subprocess.Popen(
            [*command, "app-server"],
            env=run.env,
            cwd=run.cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as server,
    ):
        assert server.stdin and server.stdout
        deadline = Timer(ANSWER_SECONDS, server.terminate)
        deadline.start()
        try:
            # The input stays open, because the server stops at its end.
            server.stdin.writelines(json.dumps(message).encode() + b"\n" for message in MESSAGES)
            server.stdin.flush()
            for line in server.stdout:
                message = json.loads(line)
                if isinstance(message, dict) and message.get("id") == QUESTION:
                    return table(message, "result")
        finally:
            deadline.cancel()
            server.terminate()
    return {}

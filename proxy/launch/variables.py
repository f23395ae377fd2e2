"""Any command that reads the usual base-URL variables."""

from collections.abc import Mapping

from foldline.proxy.http.routes import BUILT_IN
from foldline.proxy.launch.files import read_dotenv
from foldline.proxy.launch.invocation import Invocation

# For each vendor, the variables that name its URL, and what their readers use without them.
VENDORS = (
    dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), BUILT_IN["openai"]),
    dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), BUILT_IN["anthropic"]),
    {
        "DEEPSEEK_BASE_URL": BUILT_IN["deepseek"],
        "DEEPSEEK_API_BASE": f"{BUILT_IN['deepseek']}/beta",
    },
    {"OPENROUTER_API_BASE": BUILT_IN["openrouter"]},
    {"GOOGLE_GEMINI_BASE_URL": BUILT_IN["gemini"]},
)


def point(run: Invocation) -> None:
    file = next((folder / ".env" for folder in run.upwards() if (folder / ".env").is_file()), None)
    saved = read_dotenv(file) if file and not run.upstream else {}
    for vendor in VENDORS:
        names = [name for name in vendor if saved.get(name)]
        if names and not any(map(run.env.get, vendor)):
            # Whether the command loads the file is unknown, and either guess could misdirect a key.
            run.notes.append(
                f"{names[0]} is set only in {file}, so those requests did not pass through "
                "foldline. Export it, or pass --upstream URL."
            )
        else:
            run.env |= pointed(run, vendor, run.env)


def pointed(run: Invocation, vendor: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """If the user set one of a vendor's variables the others stay unset: they could outrank it."""
    urls = {name: env[name] for name in vendor if env.get(name)}
    if run.upstream:
        urls = dict.fromkeys(vendor, run.upstream)
    return {name: run.via(url) for name, url in (urls or vendor).items()}

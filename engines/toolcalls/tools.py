"""What each agent's tools mean. To teach foldline another agent, add its names here.

Names are compared without case or punctuation, so `TodoWrite` is `todo_write`. A tool that is not
listed, and whose name does not spell out its job, is `unknown`: it is kept as a deed, and may have
changed any file. A name alone proves nothing, so a tool that lacks the arguments of its kind is
`unknown` too.
"""

import re
from functools import lru_cache

from foldline.engines.toolcalls.facts import Kind

TOOLS: dict[str, dict[Kind, str]] = {
    "Claude Code": {
        "read": "Read",
        "search": "Grep Glob LS LSP ToolSearch",
        "fetch": "WebFetch WebSearch",
        "write": "Write",
        "edit": "Edit MultiEdit NotebookEdit",
        "shell": "Bash",
        "poll": "TaskOutput BashOutput TaskStop KillShell",
        "ask": "AskUserQuestion",
        "plan": "EnterPlanMode ExitPlanMode",
        "tasks": "TodoWrite TaskCreate TaskUpdate TaskList TaskGet",
        "agent": "Task Agent SendMessage",
        "skill": "Skill",
    },
    "Codex": {
        "read": "view_image",
        "search": "tool_search list_dir grep_files",
        "fetch": "web_search",
        "edit": "apply_patch",
        "shell": "exec_command shell_command shell local_shell exec",
        "poll": "write_stdin wait",
        "ask": "request_user_input",
        "tasks": "update_plan",
        "agent": "spawn_agent send_input wait_agent followup_task",
    },
    "OpenCode and pi": {
        "read": "read",
        "search": "grep glob list ls find",
        "fetch": "webfetch",
        "write": "write",
        "edit": "edit patch",
        "shell": "bash",
        "ask": "question",
        "plan": "plan_enter plan_exit",
        "tasks": "todowrite todoread",
        "agent": "task",
        "skill": "skill",
    },
    "Gemini CLI and Qwen Code": {
        "read": "read_file",
        "search": "grep_search search_file_content list_directory read_many_files",
        "fetch": "web_fetch google_web_search",
        "write": "write_file",
        "edit": "replace",
        "shell": "run_shell_command",
        "ask": "ask_user",
        "plan": "enter_plan_mode exit_plan_mode",
        "tasks": "write_todos todo_write",
        "agent": "invoke_agent codebase_investigator",
        "skill": "activate_skill",
    },
    "Cline, Roo Code and Cursor": {
        "search": "search_files list_files list_code_definition_names codebase_search",
        "write": "write_to_file",
        "edit": "replace_in_file apply_diff edit_file search_replace",
        "delete": "delete_file",
        "shell": "execute_command run_terminal_cmd",
        "ask": "ask_followup_question",
        "tasks": "update_todo_list",
        "reply": "attempt_completion plan_mode_respond",
        "skill": "use_skill load_skill",
    },
    "OpenHands, SWE-agent and smolagents": {
        "fetch": "visit_webpage",
        "edit": "str_replace_editor str_replace_based_edit_tool file_editor",
        "shell": "execute_bash terminal",
        "reply": "finish final_answer",
    },
}
# How the names of other agents' tools end, after any prefix such as `mcp__server__`. A tool counts
# as asking only if its name says whom, since its result is then quoted as the user's words.
ENDINGS: dict[Kind, str] = {
    "ask": r"(?:ask|request)(?:the|for)?(?:user|human)(?:question|input|feedback|approval)?"
    r"|^human(?:input|assistance)?|askclarification",
    "shell": r"shell(?:exec)?|bash|terminal|(?:run|exec|execute|shell|terminal)(?:command|cmd)",
    "agent": r"agent|delegate(?:task|work|worktocoworker)?|subtask",
    "skill": r"(?:get|load|read|use|view)skill|skillview",
    "reply": r"(?:message|notify|replyto|respondto|tell)user",
}
LONGEST_NAME = 128
READING_WORDS = ("read", "view", "open", "get")
# An editor that does several jobs names the job in its `command`.
EDITOR_JOBS: dict[str, Kind] = {"view": "read", "create": "write"}
STOPPING_TOOLS = ("taskstop", "killshell")

# The names that these tools give to each argument.
PATH = ("file_path", "filePath", "path", "absolute_path", "target_file", "notebook_path", "file")
OLD = ("old_string", "oldString", "oldText", "old_str", "old_text")
NEW = ("new_string", "newString", "newText", "new_str", "new_text")
EVERYWHERE = ("replace_all", "replaceAll", "allow_multiple")
CONTENT = ("content", "file_text", "contents", "text")
RANGE = ("offset", "limit", "view_range", "start_line", "end_line", "pages")
COMMAND = ("command", "cmd", "script", "input")
DIRECTORY = ("workdir", "cwd", "working_directory", "directory", "dir_path")
UNSANDBOXED = {
    "sandbox_permissions": "require_escalated",
    "with_escalated_permissions": True,
    "dangerouslyDisableSandbox": True,
}
PATCH = ("input", "patch", "patchText", "command", "cmd")
QUERY = ("pattern", "query", "q", "regex", "glob")
JOB = ("session_id", "task_id", "bash_id", "shell_id", "cell_id")
TITLE = ("url", "query", "description", "title", "subject", "skill", "name", "task_name", "prompt")
BRIEF = ("prompt", "message", "objective", "task", "input", "query", "request", "instructions")
RECIPIENT = ("to", "recipient", "target", "agent_id", "id")
QUESTION = ("question", "prompt", "input", "query", "message", "text")
REPLY = ("result", "response", "answer", "message", "text")
TASKS = ("todos", "plan")
TASK_TEXT = ("content", "step", "subject", "title", "task", "text", "description")


@lru_cache(maxsize=1024)
def plain_name(tool: str) -> str:
    return tool.rpartition(".")[2].lower().replace("_", "").replace("-", "")


def kind_of(tool: str) -> Kind:
    return _KINDS.get(plain_name(tool), "unknown")


def kind_by_ending(tool: str) -> Kind:
    name = plain_name(tool[-LONGEST_NAME:].rpartition("__")[2])
    for kind, ending in ENDINGS.items():
        if re.search(f"(?:{ending})$", name):
            return kind
    return "unknown"


def _by_name() -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for agent in TOOLS.values():
        for kind, names in agent.items():
            kinds.update(dict.fromkeys(map(plain_name, names.split()), kind))
    return kinds


_KINDS = _by_name()

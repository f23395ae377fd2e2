"""Calls and results for tests."""

import json

from foldline.engines.core.message import Part
from foldline.engines.toolcalls.uses import uses_of


def pair(tool, given, result="", failed=False):
    call = Part("call", given if isinstance(given, str) else json.dumps(given), "id", tool)
    return call, Part("result", result, "id", failed=failed)


def use(tool, given, result="", failed=False):
    [only] = uses_of(*pair(tool, given, result, failed))
    return only


def shell(command, result=""):
    return use("Bash", {"command": command}, result)

"""The paths that calls name. No file system is consulted."""

import posixpath
import re

RULES_NAME = re.compile(
    r"(?:skill|agents?|claude|gemini|qwen|crush|conventions|(?:copilot-|.{1,80}\.)instructions)"
    r"(?:\.local|\.override)?\.md|\.(?:cursor|windsurf|cline|roo)rules|\.goosehints"
)
RULES_FOLDER = re.compile(
    r"/\.(?:(?:claude|cursor|windsurf|roo|kilocode|continue|agents?)/rules|clinerules|kiro/steering)/"
)


def resolve(path: str, directory: str = "") -> str:
    """One spelling of a path, made absolute if the directory is."""
    path = path.replace("\\", "/")
    if path.startswith("~") or path[1:2] == ":":
        return posixpath.normpath(path)
    return posixpath.normpath(posixpath.join(directory.replace("\\", "/"), path))


def same_path(one: str, other: str) -> bool:
    """Whether two normalised paths may name one file: a relative one matches any that it ends."""
    one = _known_end(one)
    other = _known_end(other)
    return one == other or one.endswith("/" + other) or other.endswith("/" + one)


def is_rules_file(path: str) -> bool:
    """Whether agents load a file of this name as their instructions."""
    if RULES_NAME.fullmatch(path.rpartition("/")[2].lower()):
        return True
    return RULES_FOLDER.search("/" + path) is not None


def _known_end(path: str) -> str:
    return path.removeprefix("~/").rpartition("../")[2]

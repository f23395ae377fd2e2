"""The end of the record, which every rewrite replaces: how things stand, and the working set."""

from foldline.engines.core.message import count_tokens
from foldline.engines.digest.choosing import cut_to
from foldline.engines.digest.names import attention, likely_names
from foldline.engines.digest.quoting import contained
from foldline.engines.digest.reading import WORKING_MESSAGES, Reading
from foldline.engines.digest.scope import Scope
from foldline.engines.digest.writing import printed

MOST_JOBS = 8
FILES_SHARE = 0.12
LEAST_TOKENS = 100


def state_of_play(reading: Reading, scope: Scope, recheck: str, tokens: int) -> str:
    """What has become of the checkpoint, the to-do list and the background jobs."""
    sections = [contained(recheck)]
    lists = [line for line in reading.task_lists if line.position < scope.cut]
    if lists and lists[-1].text.strip() and scope.tells(lists[-1].position):
        sections += ["The agent's to-do list:", printed(cut_to(lists[-1], tokens, scope), scope)]
    jobs = [line for line in reading.running() if scope.tells(line.position)]
    if jobs:
        sections.append("Background jobs that were not seen to end:")
        sections += [printed(line, scope) for line in jobs[-MOST_JOBS:]]
    return "\n".join(filter(None, sections))


def working_set(reading: Reading, scope: Scope, record: str, tokens: int) -> str:
    """The file text and the names that are most likely to be needed, beyond those in `record`."""
    if tokens < LEAST_TOKENS:
        return ""
    oldest = len(scope.branch) - WORKING_MESSAGES
    sightings = reading.names.sightings(scope.branch)
    in_mind = attention(sightings, len(scope.branch))
    files = reading.files.excerpts(scope, oldest, in_mind, int(tokens * FILES_SHARE))
    room = tokens - count_tokens(files)
    names = likely_names(sightings, scope, f"{record}\n{files}", room)
    return "\n".join(filter(None, [files, names]))

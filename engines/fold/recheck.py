"""What has become untrue since a checkpoint was written. It is told anew at every rewrite."""

import posixpath
from collections.abc import Iterator

from foldline.engines.core.records import Block
from foldline.engines.core.scan import scanned
from foldline.engines.core.turn import Turn
from foldline.engines.fold.carriers import SUBJECT, CarrierRecord, Groundings
from foldline.engines.fold.checkpoint import line, title, within
from foldline.engines.fold.deeds import Deeds
from foldline.engines.fold.grounder import Grounder
from foldline.engines.fold.state import COMMIT, RECHECK, Carried, Commit, Recheck, carried, why
from foldline.engines.fold.verdicts import rechecked

MOST_TOKENS = 600
UNTRUE = 9  # graver than any effect


def since_checkpoint(turn: Turn, checkpoint: Block, root: str) -> str:
    state = carried(turn, root, until=checkpoint.number)
    grounder = Grounder(turn.log, turn.branch, scanned(turn, Deeds), root)
    graded: list[tuple[int, str]] = []
    for record, groundings in _news(grounder, state, checkpoint):
        graded += _changes(state, record, groundings)
    changes = [text for _, text in sorted(graded, key=lambda change: -change[0])]
    changes = list(dict.fromkeys(changes))
    lines = within(changes, min(MOST_TOKENS, turn.terms.window // 50))
    if len(lines) < len(changes):
        lines.append(
            f"- {len(changes) - len(lines)} more of its claims or files may be out of date"
        )
    lines += _next_steps(turn, grounder, state, checkpoint)
    if not lines:
        return ""
    return "\n".join([f"The checkpoint b{checkpoint.number}, as things now stand:", *lines])


def keep_recheck(turn: Turn, root: str) -> None:
    """Store the newest fold's news for the status, which has no messages to read."""
    commit = turn.latest(COMMIT, Commit)
    if commit is None:
        return
    grounder = Grounder(turn.log, turn.branch, scanned(turn, Deeds), root)
    news = _news(grounder, carried(turn, root), turn.log.blocks[commit.block])
    now = Recheck(commit.block, {record.carrier_id: found for record, found in news})
    before = turn.latest(RECHECK, Recheck)
    if before is None or before.block != commit.block:
        before = Recheck(commit.block, {})
    if now != before:
        turn.keep_state(RECHECK, now)


def _news(
    grounder: Grounder, state: Carried, checkpoint: Block
) -> Iterator[tuple[CarrierRecord, Groundings]]:
    """For each carrier that the checkpoint shows, the groundings that have changed."""
    for record in state.live.current:
        shown = title(record) in checkpoint.text
        if shown and (news := rechecked(grounder, record, state.grounded(record))):
            yield record, news


def _changes(state: Carried, record: CarrierRecord, news: Groundings) -> Iterator[tuple[int, str]]:
    """A line, with its gravity, for whatever is worse than the checkpoint says."""
    subject = line(record.subject, 40)
    for key, now in news.items():
        before = state.grounded(record)[key]
        name = subject if key == SUBJECT else f"{line(key, 8)} of {subject}"
        reason = line(why(now), 40)
        if now.verdict == "contradicted":
            yield UNTRUE, f"- {name} is no longer true: {reason}"
        elif now.gravity > before.gravity:
            verdict = "" if now.effect == "changed" else f"{name} is {now.effect}: "
            yield now.gravity, f"- {verdict}{reason}"


def _next_steps(turn: Turn, grounder: Grounder, state: Carried, checkpoint: Block) -> list[str]:
    context = state.context
    lines = [f"Focus: {line(text)}" for text in context.current_focus]
    lines += (f"Next: {line(text)}" for text in context.immediate_continuation)
    read = turn.log.entries[checkpoint.read].position
    moved_on = _moved_on(grounder, read, "\n".join(lines))
    if any(text in checkpoint.text for text in ("\nFocus: ", "\nNext: ")):
        # Checkpoints in older stores hold these lines themselves.
        return ["- Its Focus and Next are out of date: the work has moved on."] if moved_on else []
    return [] if moved_on else within(lines, MOST_TOKENS // 2)


def _moved_on(grounder: Grounder, read: int, intended: str) -> bool:
    """Whether anything has happened since, but for looking at things that the plan leaves out."""
    branch = grounder.branch
    for position in range(read + 1, len(branch)):
        message = branch.messages[position]
        if message.prose.strip() and not message.calls:
            return True
        for deed in grounder.deeds.at.get(position, ()):
            action = deed.action
            names = [posixpath.basename(path) or path for path in (*action.reads, action.target)]
            if deed.said or not action.only_looks or any(name in intended for name in names):
                return True
    return False

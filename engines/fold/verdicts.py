"""What the log says of a claim: when it is written, and again as the session goes on.

A claim is contradicted only if the log shows otherwise, and one that is unverified has a reason.
A claim about a past run is checked against that run, and a later run with another outcome overrules
it. A claim is stale once something that it rests on has changed: the text that it names, or the
code that its tests cover.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from foldline.engines.fold.carriers import (
    SUBJECT,
    CarrierEdit,
    CarrierRecord,
    Claim,
    Effect,
    Grounding,
    Groundings,
)
from foldline.engines.fold.deeds import Deed, after
from foldline.engines.fold.grounder import DELETED, Finding, Grounder, Run
from foldline.engines.fold.literals import Literals, TestResult, is_path, literals_of
from foldline.engines.fold.spelling import squeezed
from foldline.engines.fold.staleness import effect_of, footing

Carrier = CarrierEdit | CarrierRecord

NOT_CODE = ("", ".md", ".mdx", ".rst", ".txt", ".log", ".yml", ".yaml")
TEST_FOLDERS = ("", ".", "test", "tests", "spec", "__tests__")
TEST_AFFIX = re.compile(r"^test_|[._-](?:test|spec)$|Tests?$")
UNCHECKED = Finding("unknown", "it has no quote, path, figure or outcome that the log can check")
UNHEARD = Finding("unknown", "it cites no message in which the user spoke or approved a plan")


class Event(NamedTuple):
    """A later step that bears on a claim."""

    effect: Effect
    reason: str
    position: int


def file_of(carrier: Carrier) -> str:
    """The path that a carrier is about, if it is about one."""
    subject = carrier.subject.strip()
    if carrier.carrier_type != "external_object" or "://" in subject or len(subject.split()) != 1:
        return ""
    return subject if "/" in subject or is_path(subject) else ""


def ground_subject(grounder: Grounder, carrier: Carrier, since: int) -> Grounding:
    """A file needs a write behind it. Other subjects are titles, which assert nothing."""
    path = file_of(carrier)
    found = grounder.file_changed(path) if path else UNCHECKED
    return _grounding(grounder, [found], since)


def ground_claim(
    grounder: Grounder, carrier: Carrier, claim: Claim, since: int
) -> tuple[Claim, Grounding]:
    """The claim with its citations repaired. One that cites nothing dates from `since`."""
    cited = grounder.positions(claim.source_steps)
    since = max(cited, default=since)
    if carrier.carrier_type == "agreement":
        # It tells what should be, so no state of the world refutes it.
        heard = any(_user_spoke(grounder, position) for position in cited)
        found = Finding("supported", "agreed") if heard else UNHEARD
        return claim, _grounding(grounder, [found], since)
    literals = literals_of(claim)
    findings = [grounder.quote(quote, cited) for quote in literals.quotes]
    findings += (grounder.value(value, cited) for value in literals.values)
    elsewhere = {found.position for found in findings if found.verdict == "supported"} - {*cited}
    findings += (_path(grounder, path, since) for path in literals.paths)
    if literals.exit:
        findings.append(grounder.command_ran(*literals.exit))
    if not literals.firm:
        findings = list(map(_doubted, findings))
    if literals.test:
        findings.append(_test(grounder, literals.test, cited))
    repairs = sorted(map(grounder.step, elsewhere))
    claim = replace(claim, source_steps=(*claim.source_steps, *repairs))
    return claim, _grounding(grounder, findings, since)


def rechecked(grounder: Grounder, carrier: Carrier, before: Groundings) -> Groundings:
    """Those of a carrier's groundings that later deeds have changed."""
    if carrier.carrier_type == "agreement":
        return {}
    now = {}
    if path := file_of(carrier):
        writes = grounder.writes_to(path, before[SUBJECT].since)
        now[SUBJECT] = _stale(
            grounder, before[SUBJECT], [_write(d, path, "changed") for d in writes]
        )
    for claim in carrier.claims:
        if not claim.retracted and before[claim.claim_id].verdict != "contradicted":
            now[claim.claim_id] = _recheck(grounder, claim, path, before[claim.claim_id])
    return {key: grounding for key, grounding in now.items() if grounding != before[key]}


def _grounding(grounder: Grounder, findings: Sequence[Finding], since: int) -> Grounding:
    for found in findings:
        if found.verdict == "contradicted":
            step = grounder.step(found.position)
            return Grounding("contradicted", since, step, found.observation)
    for found in findings or [UNCHECKED]:
        if found.verdict == "unknown":
            return Grounding("unknown", since, doubt=found.observation)
    return Grounding("supported", since)


def _doubted(found: Finding) -> Finding:
    """The finding, as no more than a reason for doubt."""
    return found._replace(verdict="unknown") if found.verdict == "contradicted" else found


def _user_spoke(grounder: Grounder, position: int) -> bool:
    if grounder.branch.messages[position].role == "user":
        return True
    for deed in grounder.deeds.at.get(position, ()):
        approved = deed.action.kind == "plan" and not deed.outcome.failed
        if approved or any(said.kind in ("user", "answer") for said in deed.said):
            return True
    return False


def _path(grounder: Grounder, path: str, since: int) -> Finding:
    """A file that has gone since, or that the agent deleted, can still be spoken of truly."""
    found = grounder.path_seen(path)
    if found.observation == DELETED:
        return Finding("supported", "seen")
    position = found.position or 0
    may_be_made_since = grounder.deeds.last_sweep > position
    return _doubted(found) if position > since or may_be_made_since else found


def _runs(grounder: Grounder, test: TestResult, cited: list[int]) -> list[Run]:
    """The runs that surely bear on the claim, oldest first."""
    commands = {deed.action.command for deed in grounder.deeds.test_runs if deed.position in cited}
    if test.target or len(commands) == 1 or (test.general and not commands):
        return [run for run in grounder.runs(test.target, cited) if run.passed is not None]
    return []


def _test(grounder: Grounder, test: TestResult, cited: list[int]) -> Finding:
    runs = _runs(grounder, test, cited)
    if not runs:
        return Finding("unknown", "no run of these tests with a clear outcome was found")
    if not test.firm:
        return Finding(
            "unknown", "it is hedged or second-hand, or does not say which tests it means"
        )
    own = [run for run in runs if run.deed.position in cited]
    if test.past:
        bearing = own or runs
    elif test.passed:
        bearing = runs[-1:]
    else:
        # A failure that has since been fixed stays worth knowing, so it is overruled and not false.
        bearing = own + runs[-1:]
    if any(run.passed == test.passed for run in bearing):
        return Finding("supported", "a run agrees")
    run = bearing[-1]
    which = "latest" if run is runs[-1] else "cited"
    observation = f"the {which} run of the tests {run.outcome}"
    found = Finding("contradicted", observation, run.deed.position)
    miscited = test.past and any(run.passed == test.passed for run in runs)
    return _doubted(found) if miscited else found


def _recheck(grounder: Grounder, claim: Claim, subject: str, grounding: Grounding) -> Grounding:
    literals = literals_of(claim)
    cited = grounder.positions(claim.source_steps)
    since = grounding.since
    paths = [path for path in (subject, *literals.paths, *literals.names) if path]
    events: list[Event] = []
    if (test := literals.test) and (runs := _runs(grounder, test, cited)):
        latest = runs[-1]
        if latest.passed == test.passed:
            since = max(since, latest.deed.position)
        elif (found := _test(grounder, test, cited)).verdict == "contradicted":
            return _grounding(grounder, [found], since)
        elif latest.deed.position > since:
            reason = f"a later run of the tests {latest.outcome}"
            events.append(
                Event("overruled" if test.firm else "stale", reason, latest.deed.position)
            )
        # What a run did stays true, whatever becomes of the code.
        events += _edits_under_test(
            grounder, latest.deed, since, "changed" if test.past else "stale"
        )
    elif not any(grounder.deeds.naming(grounder.path(path)) for path in paths):
        paths += _files_cited(grounder, cited)
    if literals.tells_outcome and not test:
        events += _reruns(grounder, literals, cited)
    events += _writes(grounder, literals, cited, paths, since)
    return _stale(grounder, grounding, events)


def _stale(grounder: Grounder, grounding: Grounding, events: Sequence[Event]) -> Grounding:
    """The grounding as of the first of the gravest of these events, or fresh if there is none."""
    outdated = [Grounding(grounding.verdict, grounding.since, doubt=grounding.doubt)]
    for effect, reason, position in sorted(events, key=lambda event: event.position):
        step = grounder.step(position)
        outdated.append(replace(grounding, stale_step=step, reason=reason, effect=effect))
    return max(outdated, key=lambda found: found.gravity)


def _write(deed: Deed, path: str, effect: Effect) -> Event:
    told = "has changed since" if effect == "changed" else "changed"
    return Event(effect, f"{posixpath.basename(path)} {told}", deed.position)


def _writes(
    grounder: Grounder, literals: Literals, cited: list[int], paths: list[str], since: int
) -> Iterator[Event]:
    """The later writes to these files that may bear on a claim."""
    writes = {grounder.path(path): grounder.writes_to(path, since) for path in paths}
    if not any(writes.values()):
        return
    # What a test prints is not the text of a file.
    rests_on = footing(literals, "" if literals.test else grounder.text(cited))
    for path, deeds in writes.items():
        for deed in deeds:
            if effect := effect_of(deed, path, rests_on):
                yield _write(deed, path, effect)
            if effect == "stale":
                break


def _reruns(grounder: Grounder, literals: Literals, cited: list[int]) -> Iterator[Event]:
    """The latest run of a cited command that the claim names, if it ended the other way."""
    named = [*literals.quotes, *(literals.exit or ())[:1]]
    ended = [deed for deed in grounder.deeds.commands if deed.outcome.status in ("ok", "failed")]
    own = {deed.action.command: deed for deed in ended if deed.position in cited}
    latest = {deed.action.command: deed for deed in ended}
    for command, deed in own.items():
        rerun = latest[command]
        is_named = any(squeezed(text) in squeezed(command) for text in named)
        if is_named and rerun.outcome.status != deed.outcome.status:
            outcome = "failed" if rerun.outcome.failed else "succeeded"
            yield Event("overruled", f"a later run of the command {outcome}", rerun.position)


def _files_cited(grounder: Grounder, cited: list[int]) -> list[str]:
    """A claim that names no file is about the one that its steps read or wrote, if only one."""
    files: set[str] = set()
    for position in cited:
        for deed in grounder.deeds.at.get(position, ()):
            files.update(deed.action.reads + deed.action.writes)
    return list(files) if len(files) == 1 else []


def _edits_under_test(grounder: Grounder, run: Deed, since: int, effect: Effect) -> Iterator[Event]:
    """The first later edit to code that a run of tests covers."""
    targets = list(_targets(run))
    for deed in after(grounder.deeds.writes, since):
        for path in () if deed.action.tests else deed.changed:
            if posixpath.splitext(path)[1] in NOT_CODE:
                continue
            if not targets or any(_covers(target, path) for target in targets):
                yield _write(deed, path, effect)
                return


def _targets(run: Deed) -> Iterator[str]:
    """The files and folders to which a command confines its tests. None means all of them."""
    for words in run.action.programs:
        if words[0] == "cd" or not any("test" in word or "spec" in word for word in words):
            continue
        for word in words[1:]:
            path = posixpath.normpath(word.partition("::")[0].removesuffix("..."))
            names_path = "/" in word or is_path(path)
            if names_path and not word.startswith("-") and path not in TEST_FOLDERS:
                yield path


def _covers(target: str, path: str) -> bool:
    if not is_path(target):
        return f"/{target}/" in f"/{path}" or posixpath.basename(target) in path.split("/")
    folder = posixpath.dirname(target)
    beside = bool(folder) and f"/{posixpath.dirname(path)}".endswith(f"/{folder}")
    return _stem(target) == _stem(path) or (beside and folder not in TEST_FOLDERS)


def _stem(path: str) -> str:
    """`test_pool.py` and `pool.test.ts` are about `pool`."""
    return TEST_AFFIX.sub("", posixpath.splitext(posixpath.basename(path))[0])

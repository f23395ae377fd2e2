"""What the log says of a claim: when it is written, and again as the session goes on.

A claim is contradicted only if the log shows otherwise. It is stale once something that it rests
on has changed: its file, the code that its tests cover, or the outcome of those tests.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from foldline.engines.fold.carriers import (
    SUBJECT,
    CarrierEdit,
    CarrierRecord,
    Claim,
    Grounding,
    Groundings,
)
from foldline.engines.fold.deeds import Deed, after
from foldline.engines.fold.grounder import DELETED, Finding, Grounder, Run
from foldline.engines.fold.literals import Literals, TestResult, is_path, literals_of
from foldline.engines.fold.spelling import quotes, squeezed

Carrier = CarrierEdit | CarrierRecord

NOT_CODE = ("", ".md", ".mdx", ".rst", ".txt", ".log", ".yml", ".yaml")
TEST_FOLDERS = ("", ".", "test", "tests", "spec", "__tests__")
TEST_AFFIX = re.compile(r"^test_|[._-](?:test|spec)$|Tests?$")
NAME = re.compile(r"[\w.:#]+(?:\(\))?")
UNCHECKED = Finding("unknown", "")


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
        return claim, Grounding("supported" if heard else "unknown", since)
    literals = literals_of(claim)
    findings = [grounder.quote(quote, cited) for quote in literals.quotes]
    findings += (grounder.value(value, cited) for value in literals.values)
    elsewhere = {found.position for found in findings if found.verdict == "supported"} - {*cited}
    findings += (_path(grounder, path, since) for path in literals.paths)
    if literals.exit:
        findings.append(grounder.command_ran(*literals.exit))
    if not literals.firm:
        findings = [UNCHECKED if found.verdict == "contradicted" else found for found in findings]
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
        now[SUBJECT] = _stale(grounder, before[SUBJECT], [_write(deed, path) for deed in writes])
    for claim in carrier.claims:
        if not claim.retracted and before[claim.claim_id].verdict != "contradicted":
            now[claim.claim_id] = _recheck(grounder, claim, path, before[claim.claim_id])
    return {key: grounding for key, grounding in now.items() if grounding != before[key]}


def _grounding(grounder: Grounder, findings: Sequence[Finding], since: int) -> Grounding:
    for found in findings:
        if found.verdict == "contradicted":
            step = grounder.step(found.position)
            return Grounding("contradicted", since, step, found.observation)
    supported = findings and all(found.verdict == "supported" for found in findings)
    return Grounding("supported" if supported else "unknown", since)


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
    return UNCHECKED if found.verdict == "contradicted" and (found.position or 0) > since else found


def _runs(grounder: Grounder, test: TestResult, cited: list[int]) -> list[Run]:
    """The runs that surely bear on the claim, oldest first."""
    commands = {deed.action.command for deed in grounder.deeds.test_runs if deed.position in cited}
    if test.target or len(commands) == 1 or (test.general and not commands):
        return [run for run in grounder.runs(test.target, cited) if run.passed is not None]
    return []


def _test(grounder: Grounder, test: TestResult, cited: list[int]) -> Finding:
    runs = _runs(grounder, test, cited)
    if not runs or not test.firm:
        return UNCHECKED
    if test.past:
        bearing = runs
    elif test.passed:
        bearing = runs[-1:]
    else:
        # A failure that has since been fixed stays worth knowing, so it is stale and not false.
        bearing = [run for run in runs[:-1] if run.deed.position in cited] + runs[-1:]
    if any(run.passed == test.passed for run in bearing):
        return Finding("supported", "a run agrees")
    return _ran(runs[-1])


def _ran(run: Run) -> Finding:
    outcome = "passed" if run.passed else "failed"
    return Finding("contradicted", f"the latest run of the tests {outcome}", run.deed.position)


def _recheck(grounder: Grounder, claim: Claim, subject: str, grounding: Grounding) -> Grounding:
    literals = literals_of(claim)
    cited = grounder.positions(claim.source_steps)
    since = grounding.since
    paths = [path for path in (subject, *literals.paths, *literals.names) if path]
    changes: list[Finding] = []
    if (test := literals.test) and (runs := _runs(grounder, test, cited)):
        latest = runs[-1]
        if latest.passed == test.passed:
            since = max(since, latest.deed.position)
        elif (found := _test(grounder, test, cited)).verdict == "contradicted":
            return _grounding(grounder, [found], since)
        elif latest.deed.position > since:
            return _stale(grounder, grounding, [_ran(latest)])
        changes += _edits_under_test(grounder, latest.deed, since)
    elif not any(grounder.deeds.naming(grounder.path(path)) for path in paths):
        paths += _files_cited(grounder, cited)
    writes = {path: grounder.writes_to(path, since) for path in dict.fromkeys(paths)}
    lines = _lines_quoted(grounder, literals, cited) if any(writes.values()) and not test else []
    for path, deeds in writes.items():
        if first := next((d for d in deeds if _touches(d, lines, literals.quotes)), None):
            changes.append(_write(first, grounder.path(path)))
    return _stale(grounder, grounding, changes)


def _stale(grounder: Grounder, grounding: Grounding, changes: Sequence[Finding]) -> Grounding:
    """The grounding as of the first of these changes, or fresh if there is none."""
    first = min(changes, key=lambda found: found.position or 0, default=UNCHECKED)
    return replace(grounding, stale_step=grounder.step(first.position), reason=first.observation)


def _write(deed: Deed, path: str) -> Finding:
    return Finding("unknown", f"{posixpath.basename(path)} changed", deed.position)


def _files_cited(grounder: Grounder, cited: list[int]) -> list[str]:
    """A claim that names no file is about the one that its steps read or wrote, if only one."""
    files: set[str] = set()
    for position in cited:
        for deed in grounder.deeds.at.get(position, ()):
            files.update(deed.action.reads + deed.action.writes)
    return list(files) if len(files) == 1 else []


def _lines_quoted(grounder: Grounder, literals: Literals, cited: list[int]) -> list[str]:
    """The text that a claim copies from its steps. A bare name stands for more than its text."""
    texts = dict.fromkeys([*literals.quotes, *literals.values])
    copied = [text for text in texts if text[0].isdigit() or not NAME.fullmatch(text)]
    shown = grounder.text(cited) if copied else ""
    return [text for text in copied if quotes(shown, text)]


def _touches(deed: Deed, lines: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a write may bear on a claim. An edit that leaves its quoted text alone does not."""
    if not lines or not deed.action.changes:
        return True
    for change in deed.action.changes:
        if change.old is None:
            return True
        old = squeezed(change.old)
        edited = old + squeezed(change.new)
        for text in map(squeezed, (*lines, *names)):
            if text.removesuffix("()") in edited or (old and old in text):
                return True
    return False


def _edits_under_test(grounder: Grounder, run: Deed, since: int) -> Iterator[Finding]:
    """The first later edit to code that a run of tests covers."""
    targets = list(_targets(run))
    for deed in after(grounder.deeds.writes, since):
        for path in () if deed.action.tests else deed.changed:
            if posixpath.splitext(path)[1] in NOT_CODE:
                continue
            if not targets or any(_covers(target, path) for target in targets):
                yield _write(deed, path)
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

"""One fold: Tracker, Grounder, Compiler, Validator, the Grounder again, then the commit.

Nothing is noted until the last role has answered, so a fold that fails or is abandoned changes
no carrier.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace as vary
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from foldline.engines.core.errors import FoldlineError
from foldline.engines.core.message import count_tokens
from foldline.engines.core.steps import Ask, Steps, ask, compute
from foldline.engines.core.turn import Turn
from foldline.engines.fold import repairs
from foldline.engines.fold.carriers import (
    SUBJECT,
    Candidate,
    CarrierEdit,
    CarrierRecord,
    CompileRequest,
    CompilerOutput,
    EvidencePackage,
    ExecutionContext,
    Grounding,
    Groundings,
    TrackerOutput,
)
from foldline.engines.fold.checkpoint import render
from foldline.engines.fold.deeds import Deeds
from foldline.engines.fold.grounder import Grounder
from foldline.engines.fold.instructions import Briefing
from foldline.engines.fold.literals import file_of, ground_claim, ground_subject, paths_of, recheck
from foldline.engines.fold.options import FoldOptions
from foldline.engines.fold.replies import Shape, Unusable, read_reply
from foldline.engines.fold.state import (
    COMMIT,
    SCAN,
    Checkpoint,
    Commit,
    Outcome,
    Scan,
    carried,
    handoffs,
)
from foldline.engines.fold.validator import validate

T = TypeVar("T")

DEEDS = "fold.deeds"
SHOWN_CARRIERS = 24
CHECKS_PER_REQUEST = 6


class NoFold(FoldlineError):
    def __init__(self, reason: str, outcome: Outcome = "rejected") -> None:
        super().__init__(reason)
        self.outcome = outcome


class Folding:
    """Whatever reads the whole log goes through `compute`, so that no request waits for it.

    That work must not touch the turn, which the session goes on changing.
    """

    def __init__(self, turn: Turn, stop: int, options: FoldOptions) -> None:
        self.cost = 0.0
        self._turn, self._stop, self._options = turn, stop, options
        # A rewind gives the log new indexes, and this copy keeps the old ones.
        self._log, self._branch = copy(turn.log), turn.branch
        cached = turn.memo.pop(DEEDS, None)  # so that no other fold extends it meanwhile
        self._deeds = cached if isinstance(cached, Deeds) else Deeds()
        self._grounder = Grounder(self._log, turn.branch, self._deeds, options.workspace_root)
        self._briefing = Briefing(turn, self._log, self._deeds, options.seconds)
        self._state, self._drops = carried(turn, options.workspace_root), handoffs(turn)
        self._blocks, self._gains = len(turn.log.blocks), len(turn.log.gains)
        self._commits = len(turn.log.states.get(COMMIT, ()))
        self._scanned: Scan | None = None
        self._budget = options.budget(turn.terms.window)

    def run(self) -> Steps[Commit]:
        try:
            return (yield from self._run())
        except NoFold:
            if self._scanned and not self._change():
                # The next fold need not track this again.
                self._turn.keep_state(SCAN, self._scanned)
            raise
        finally:
            self._turn.memo[DEEDS] = self._deeds

    def _run(self) -> Steps[Commit]:
        turn, state, limit = self._turn, self._state, self._options.requests
        scan = turn.latest(SCAN, Scan) or Scan()
        if not self._kept(0):
            raise NoFold("there is nothing before the kept tail to fold")
        candidates = tuple(c for c in scan.candidates if self._retired(c.last_revised_step))
        request, newest = yield from self._compute(partial(self._scan, scan.position, candidates))
        tracked = yield from self._call(request, TrackerOutput)
        scan = Scan(self._stop, repairs.upserted(candidates, tracked.candidate_updates, newest))
        self._scanned = scan
        chosen = repairs.selected(tracked, scan.candidates, limit)
        if not chosen:
            raise NoFold("the Tracker requested nothing")

        context = repairs.resolved(state.context, tracked.resolved_obligation_ids)
        request, package = yield from self._compute(partial(self._compilation, chosen, context))
        compiled = yield from self._call(request, CompilerOutput)
        edits = self._validated(compiled, package)
        context = repairs.restored(compiled.execution_context, context)
        draft, ranked = yield from self._compute(partial(self._draft, edits, package, context))
        commit = self._commit(draft, ranked)
        written = {edit.candidate_id for edit in edits}
        left = tuple(c for c in scan.candidates if c.candidate_id not in written)
        turn.keep_state(SCAN, Scan(self._stop, left))
        return commit

    def _compute(self, work: Callable[[], T]) -> Steps[T]:
        done = yield from compute(work)
        self._require_unchanged()
        return done

    def _call(self, request: Ask, shape: type[Shape]) -> Steps[Shape]:
        role, complaint = request.role.capitalize(), ""
        for _ in range(2):
            answer = yield from ask(vary(request, instruction=request.instruction + complaint))
            self.cost += answer.cost
            if answer.error:
                raise NoFold(f"the {role} did not answer: {answer.error}", "failed")
            self._require_unchanged()
            try:
                return read_reply(answer, shape)
            except Unusable as error:
                fault = str(error)
                complaint = f"\nYour last reply could not be used: {fault}."
        raise NoFold(f"the {role}'s reply could not be used: {fault}")

    def _require_unchanged(self) -> None:
        if change := self._change():
            raise NoFold(change, "failed")

    def _change(self) -> str:
        log, branch = self._turn.log, self._turn.branch
        if not log.has(branch.tip):
            return "its branch could not be stored"
        if len(log.states.get(COMMIT, ())) != self._commits:
            return "another fold was committed while it ran"
        revised = any(at < self._stop for at in log.gained(branch, self._gains))
        return "the client changed a message that it had read" if revised else ""

    def _scan(self, start: int, candidates: Sequence[Candidate]) -> tuple[Ask, int]:
        """The Tracker's call, and the newest step in it."""
        self._deeds.of(self._branch)
        positions, owed = self._kept(start) or self._kept(0), self._state.context.owed
        request = self._briefing.tracker(
            positions, self._ranked(), candidates, owed, self._options.requests
        )
        return request, self._branch.entries[positions[-1]].number

    def _compilation(
        self, chosen: Sequence[tuple[Candidate, CompileRequest]], context: ExecutionContext
    ) -> tuple[Ask, EvidencePackage]:
        package = self._package(chosen)
        return self._briefing.compiler(self._kept(0), package, context, self._budget), package

    def _kept(self, start: int) -> list[int]:
        """The positions being retired, less those that the agent dropped on purpose."""
        dropped = (range(block.start, block.stop) for block in self._drops)
        return sorted(set(range(start, self._stop)).difference(*dropped))

    def _retired(self, step: int) -> bool:
        entry = self._log.entries.get(step)
        if entry is None or not self._branch.holds(entry) or entry.position >= self._stop:
            return False
        return not any(block.start <= entry.position < block.stop for block in self._drops)

    def _package(self, chosen: Sequence[tuple[Candidate, CompileRequest]]) -> EvidencePackage:
        log, messages = self._log, self._branch.messages
        steps = {step for _, request in chosen for step in request.evidence_steps}
        candidates = tuple(
            replace(candidate, supporting_steps=request.evidence_steps)
            for candidate, request in chosen
        )
        return EvidencePackage(
            candidates,
            repairs.prior_records(candidates, self._state.live),
            {s: messages[log.entries[s].position].text for s in sorted(steps) if self._retired(s)},
            tuple(
                self._grounder.check(check, request.evidence_steps)
                for _, request in chosen
                for check in request.checks[:CHECKS_PER_REQUEST]
            ),
        )

    def _validated(self, output: CompilerOutput, package: EvidencePackage) -> list[CarrierEdit]:
        edits, store = [repairs.numbered(edit) for edit in output.carrier_edits], self._state.live
        cited = dict.fromkeys(repairs.authorised(edits, store, self._retired), "")
        repaired = replace(package, evidence=cited | package.evidence)
        if problems := validate(replace(output, carrier_edits=tuple(edits)), repaired, store):
            why = f" ({output.abstain_reason[:200]})" if output.abstain_reason else ""
            raise NoFold("; ".join(map(str, problems))[:400] + why)
        return edits

    def _grounded(
        self, edit: CarrierEdit, package: EvidencePackage
    ) -> tuple[CarrierEdit, Groundings]:
        """The edit less its contradicted claims."""
        grounder, newest, live = self._grounder, self._stop - 1, self._state.live
        groundings = {SUBJECT: ground_subject(grounder, edit, list(package.evidence), newest)}
        prior, claims = live.get(live.edit_id(edit)), []
        for written in edit.claims:
            old = repairs.unchanged(written, prior)
            since = self._state.grounded(prior)[old.claim_id].since if prior and old else newest
            claim, grounding = ground_claim(grounder, written, file_of(edit), since)
            if claim.retracted or grounding.verdict != "contradicted":
                claims.append(claim)
                groundings[claim.claim_id] = grounding
        return replace(edit, claims=tuple(claims)), groundings

    def _draft(
        self, edits: Sequence[CarrierEdit], package: EvidencePackage, context: ExecutionContext
    ) -> tuple[Commit, list[CarrierRecord]]:
        """The commit but for its block's number, and the carriers to show."""
        state = self._state
        grounded = [self._grounded(edit, package) for edit in edits]
        kept = [pair for pair in grounded if pair[1][SUBJECT].verdict != "contradicted"]
        records = state.registry.materialise((edit for edit, _ in kept), len(state.folds) + 1)
        changed = {state.live.edit_id(edit): groundings for edit, groundings in kept}
        draft = Commit(0, self._blocks, records, changed, context)
        state.add(draft, self._stop)
        ranked = self._ranked()
        for record in ranked:
            if news := self._rechecked(record):
                state.grounded(record).update(news)
                changed.setdefault(record.carrier_id, {}).update(news)
        return draft, ranked

    def _commit(self, draft: Commit, ranked: Sequence[CarrierRecord]) -> Commit:
        turn, state = self._turn, self._state
        if not draft.records:
            raise NoFold("the log contradicts every edit")
        commit = replace(draft, block=turn.next_block)
        state.folds[len(state.folds)] = Checkpoint(commit.block, self._stop)
        text = render(state, ranked, turn.branch.span(0, self._stop), self._budget)
        if count_tokens(text) >= turn.branch.tokens(0, self._stop):
            raise NoFold("the checkpoint is no smaller than what it replaces")
        turn.add_block("checkpoint", text, 0, self._stop)
        turn.keep_state(COMMIT, commit)
        return commit

    def _rechecked(self, record: CarrierRecord) -> dict[str, Grounding]:
        claims = {claim.claim_id: claim for claim in record.claims}
        return {
            key: now
            for key, before in self._state.grounded(record).items()
            if (now := recheck(self._grounder, record, claims.get(key), before)) != before
        }

    def _ranked(self) -> list[CarrierRecord]:
        """The carriers most in use: just written, then lately written or with files lately used."""

        def use(record: CarrierRecord) -> tuple[bool, int]:
            paths = [file_of(record), *(p for claim in record.claims for p in paths_of(claim))]
            deeds = (self._grounder.deeds.naming(self._grounder.path(p)) for p in paths if p)
            written = self._state.folds[record.committed_at_fold].stop
            used = max([written, *(found[-1].position for found in deeds if found)])
            return record.committed_at_fold == len(self._state.folds), used

        return sorted(self._state.live.current, key=use, reverse=True)[:SHOWN_CARRIERS]

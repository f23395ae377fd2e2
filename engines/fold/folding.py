"""One fold: Tracker, Grounder, Compiler, Validator, the Grounder again, then the commit.

Nothing but the scan is noted until the last role has answered, so a fold that fails or is
abandoned changes no carrier.
"""

from collections.abc import Sequence
from dataclasses import replace as vary

from msgspec.structs import replace

from engines.fold import repairs
from engines.fold.carriers import (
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
from engines.fold.checkpoint import render
from engines.fold.deeds import Deeds
from engines.fold.grounder import Grounder
from engines.fold.instructions import Briefing
from engines.fold.literals import file_of, ground_claim, ground_subject, paths_of, recheck
from engines.fold.options import FoldOptions
from engines.fold.replies import Shape, Unusable, read_reply
from engines.fold.state import COMMIT, SCAN, Commit, Outcome, Scan, carried, handoffs
from engines.fold.validator import validate
from engines.message import count_tokens
from engines.steps import Ask, Steps, ask
from engines.turn import Turn

DEEDS = "fold.deeds"
SHOWN_CARRIERS = 24
CHECKS_PER_REQUEST = 6


class NoFold(Exception):
    def __init__(self, reason: str, outcome: Outcome = "rejected") -> None:
        super().__init__(reason)
        self.outcome = outcome


class Folding:
    def __init__(self, turn: Turn, stop: int, options: FoldOptions) -> None:
        self.cost = 0.0
        self._turn, self._stop, self._options = turn, stop, options
        cached = turn.memo.get(DEEDS)
        deeds = turn.memo[DEEDS] = (cached if isinstance(cached, Deeds) else Deeds()).of(
            turn.branch
        )
        self._grounder = Grounder(turn.log, turn.branch, deeds, options.workspace_root)
        self._briefing = Briefing(turn, deeds, options.seconds)
        self._state, self._drops = carried(turn, options.workspace_root), handoffs(turn)
        self._blocks, self._gains = len(turn.log.blocks), len(turn.log.gains)
        self._commits = len(turn.log.notes.get(COMMIT, ()))
        self._budget = options.budget(turn.terms.window)

    def run(self) -> Steps[Commit]:
        turn, state, limit = self._turn, self._state, self._options.requests
        scan = turn.latest(SCAN, Scan) or Scan()
        candidates = tuple(c for c in scan.candidates if self._retired(c.last_revised_step))
        positions = self._kept(scan.position) or self._kept(0)
        if not positions:
            raise NoFold("there is nothing before the kept tail to fold")
        request = self._briefing.tracker(
            positions, self._ranked(), candidates, state.context.owed, limit
        )
        tracked = yield from self._call(request, TrackerOutput)
        newest = turn.branch.entries[positions[-1]].number
        scan = Scan(self._stop, repairs.upserted(candidates, tracked.candidate_updates, newest))
        turn.note(SCAN, scan)
        chosen = repairs.selected(tracked, scan.candidates, limit)
        if not chosen:
            raise NoFold("the Tracker requested nothing")

        package = self._package(chosen)
        context = repairs.resolved(state.context, tracked.resolved_obligation_ids)
        request = self._briefing.compiler(self._kept(0), package, context, self._budget)
        compiled = yield from self._call(request, CompilerOutput)
        edits = self._validated(compiled, package)
        commit = self._commit(edits, package, repairs.restored(compiled.execution_context, context))
        written = {edit.candidate_id for edit in edits}
        left = tuple(c for c in scan.candidates if c.candidate_id not in written)
        turn.note(SCAN, Scan(self._stop, left))
        return commit

    def _call(self, request: Ask, shape: type[Shape]) -> Steps[Shape]:
        role, complaint, turn = request.role.capitalize(), "", self._turn
        for _ in range(2):
            answer = yield from ask(vary(request, instruction=request.instruction + complaint))
            self.cost += answer.cost
            if answer.error:
                raise NoFold(f"the {role} did not answer: {answer.error}", "failed")
            if not turn.log.has(turn.branch.tip):
                raise NoFold("its branch could not be stored", "failed")
            if len(turn.log.notes.get(COMMIT, ())) != self._commits:
                raise NoFold("another fold was committed while it ran", "failed")
            if any(at < self._stop for at in turn.log.gained(turn.branch, self._gains)):
                raise NoFold("the client changed a message that it had read", "failed")
            try:
                return read_reply(answer, shape)
            except Unusable as error:
                fault = str(error)
                complaint = f"\nYour last reply could not be used: {fault}."
        raise NoFold(f"the {role}'s reply could not be used: {fault}")

    def _kept(self, start: int) -> list[int]:
        """The positions being retired, less those that the agent dropped on purpose."""
        dropped = (range(block.start, block.stop) for block in self._drops)
        return sorted(set(range(start, self._stop)).difference(*dropped))

    def _retired(self, step: int) -> bool:
        entry = self._turn.log.entries.get(step)
        if entry is None or not self._turn.branch.holds(entry) or entry.position >= self._stop:
            return False
        return not any(block.start <= entry.position < block.stop for block in self._drops)

    def _package(self, chosen: Sequence[tuple[Candidate, CompileRequest]]) -> EvidencePackage:
        log, messages = self._turn.log, self._turn.branch.messages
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

    def _commit(
        self, edits: Sequence[CarrierEdit], package: EvidencePackage, context: ExecutionContext
    ) -> Commit:
        turn, state = self._turn, self._state
        grounded = [self._grounded(edit, package) for edit in edits]
        kept = [pair for pair in grounded if pair[1][SUBJECT].verdict != "contradicted"]
        if not kept:
            raise NoFold("the log contradicts every edit")
        records = state.registry.materialise((edit for edit, _ in kept), len(state.folds) + 1)
        changed = {state.live.edit_id(edit): groundings for edit, groundings in kept}
        commit = Commit(turn.next_block, self._blocks, records, changed, context)
        state.add(commit, self._stop)
        ranked = self._ranked()
        for record in ranked:
            if news := self._rechecked(record):
                state.grounded(record).update(news)
                changed.setdefault(record.carrier_id, {}).update(news)
        text = render(state, ranked, turn.branch.span(0, self._stop), self._budget)
        if count_tokens(text) >= turn.branch.tokens(0, self._stop):
            raise NoFold("the checkpoint is no smaller than what it replaces")
        turn.add_block("checkpoint", text, 0, self._stop)
        turn.note(COMMIT, commit)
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

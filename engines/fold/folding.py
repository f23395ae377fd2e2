"""One fold: Tracker, Grounder, Compiler, Validator, the Grounder again, then the commit.

Nothing is stored until the last role has answered, so a fold that fails or is abandoned changes
no carrier. Whatever reads the whole log goes through `compute`, so that no request waits for it.
That work must not touch the turn, which the session goes on changing.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace as vary
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from foldline.engines.core.checkpoints import Wish
from foldline.engines.core.errors import FoldlineError
from foldline.engines.core.message import count_tokens
from foldline.engines.core.scan import resume
from foldline.engines.core.steps import Ask, Steps, ask, compute
from foldline.engines.core.turn import Turn
from foldline.engines.fold import repairs
from foldline.engines.fold.carriers import (
    SUBJECT,
    Candidate,
    CarrierEdit,
    CarrierRecord,
    CheckResult,
    CompileRequest,
    CompilerOutput,
    EvidencePackage,
    ExecutionContext,
    Groundings,
    TrackerOutput,
)
from foldline.engines.fold.checkpoint import line, render
from foldline.engines.fold.deeds import Deeds
from foldline.engines.fold.grounder import Grounder
from foldline.engines.fold.instructions import Briefing
from foldline.engines.fold.literals import literals_of
from foldline.engines.fold.options import SMALLEST_CHECKPOINT, FoldOptions
from foldline.engines.fold.replies import Shape, Unusable, read_reply
from foldline.engines.fold.state import (
    COMMIT,
    TRACKED,
    Checkpoint,
    Commit,
    Dropped,
    Outcome,
    Tracked,
    carried,
    handoffs,
    why,
)
from foldline.engines.fold.validator import is_blank, validate
from foldline.engines.fold.verdicts import file_of, ground_claim, ground_subject, rechecked

T = TypeVar("T")
Chosen = Sequence[tuple[Candidate, CompileRequest]]

DEEDS = "fold.deeds"
SHOWN_CARRIERS = 24
CHECKS_PER_REQUEST = 6


class NoFold(FoldlineError):
    def __init__(self, reason: str, outcome: Outcome = "rejected") -> None:
        super().__init__(reason)
        self.outcome = outcome


class Folding:
    def __init__(self, turn: Turn, wish: Wish, options: FoldOptions) -> None:
        self.cost = 0.0
        self.dropped: list[Dropped] = []
        self._turn = turn
        self._options = options
        self._stop = wish.stop
        self._budget = max(min(wish.tokens, options.checkpoint_tokens), SMALLEST_CHECKPOINT)
        self._branch = turn.branch
        self._log = copy(turn.log)  # a rewind gives the log new indexes, and this keeps the old
        self._briefing = Briefing(turn, self._log, options.seconds)
        self._grounder = Grounder(self._log, turn.branch, Deeds(), options.workspace_root)
        self._state = carried(turn, options.workspace_root)
        self._handoffs = handoffs(turn)
        self._tracked: Tracked | None = None
        # How many of each the log had when the fold began.
        self._blocks = len(turn.log.blocks)
        self._gains = len(turn.log.gains)
        self._commits = len(turn.log.states.get(COMMIT, ()))

    def run(self) -> Steps[Commit]:
        if not self._retiring(0):
            raise NoFold("there is nothing before the kept tail to fold")
        try:
            return (yield from self._run())
        except NoFold:
            if self._tracked and not self._change():
                # The next fold need not track these steps again.
                self._turn.keep_state(TRACKED, self._tracked)
            raise
        finally:
            self._turn.memo[DEEDS] = self._grounder.deeds

    def _read_deeds(self) -> Steps[None]:
        """Folds keep a scan apart from the turns', because they read it while the turns go on."""
        earlier = self._turn.memo.pop(DEEDS, None)
        read = partial(resume, earlier, Deeds, self._log, self._branch, len(self._branch))
        deeds = yield from self._compute(read)
        self._grounder.deeds = deeds
        self._briefing.deeds = deeds

    def _run(self) -> Steps[Commit]:
        yield from self._read_deeds()
        before = self._turn.latest(TRACKED, Tracked) or Tracked()
        candidates = [c for c in before.candidates if self._citable(c.last_revised_step)]
        request = yield from self._compute(partial(self._tracker, before.position, candidates))
        tracked = yield from self._call(request, TrackerOutput)
        newest = self._branch.entries[self._retiring(0)[-1]].number
        known = repairs.upserted(candidates, tracked.candidate_updates, newest)
        self._tracked = Tracked(self._stop, known)
        chosen = repairs.selected(tracked, known, self._options.requests)
        if not chosen:
            raise NoFold("the Tracker requested nothing")

        context = repairs.resolved(self._state.context, tracked.resolved_obligation_ids)
        request, package = yield from self._compute(partial(self._compiler, chosen, context))
        compiled = yield from self._call(request, CompilerOutput)
        edits = self._validated(compiled, package)
        context = repairs.restored(compiled.execution_context, context)
        draft, ranked = yield from self._compute(partial(self._draft, edits, context))
        commit = self._commit(draft, ranked)
        written = {edit.candidate_id for edit in edits}
        left = tuple(candidate for candidate in known if candidate.candidate_id not in written)
        self._turn.keep_state(TRACKED, Tracked(self._stop, left))
        return commit

    def _compute(self, work: Callable[[], T]) -> Steps[T]:
        done = yield from compute(work)
        self._require_unchanged()
        return done

    def _call(self, request: Ask, shape: type[Shape]) -> Steps[Shape]:
        role = request.role.capitalize()
        complaint = ""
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
        """What has happened to the session meanwhile that voids this fold, if anything."""
        log = self._turn.log
        if not log.has(self._branch.tip):
            return "its branch could not be stored"
        if len(log.states.get(COMMIT, ())) != self._commits:
            return "another fold was committed while it ran"
        revised = any(at < self._stop for at in log.gained(self._branch, self._gains))
        return "the client changed a message that it had read" if revised else ""

    def _retiring(self, start: int) -> list[int]:
        """The positions being folded, less those that the agent dropped in a handoff."""
        dropped = (range(block.start, block.stop) for block in self._handoffs)
        return sorted(set(range(start, self._stop)).difference(*dropped))

    def _citable(self, step: int) -> bool:
        """The roles see the whole view, so they may cite steps after those being folded."""
        entry = self._log.entries.get(step)
        if entry is None or not self._branch.holds(entry):
            return False
        return not any(block.start <= entry.position < block.stop for block in self._handoffs)

    def _tracker(self, start: int, candidates: Sequence[Candidate]) -> Ask:
        positions = self._retiring(start) or self._retiring(0)
        owed = self._state.context.owed
        limit = self._options.requests
        return self._briefing.tracker(positions, self._ranked(), candidates, owed, limit)

    def _compiler(self, chosen: Chosen, context: ExecutionContext) -> tuple[Ask, EvidencePackage]:
        candidates = []
        steps: set[int] = set()
        results: list[CheckResult] = []
        for candidate, request in chosen:
            listed = filter(self._citable, {*candidate.supporting_steps, *request.evidence_steps})
            candidate = replace(candidate, first_seen_step=0, last_revised_step=0)
            candidates.append(replace(candidate, supporting_steps=tuple(sorted(listed))))
            steps.update(filter(self._citable, request.evidence_steps))
            checks = request.checks[:CHECKS_PER_REQUEST]
            results += (self._grounder.check(check, request.evidence_steps) for check in checks)
        priors = tuple(
            replace(record, claims=tuple(self._state.standing(record)))
            for record in repairs.prior_records(candidates, self._state.live)
        )
        # The briefing quotes the evidence from the branch, so only the steps are needed here.
        evidence = dict.fromkeys(sorted(steps), "")
        package = EvidencePackage(tuple(candidates), priors, evidence, tuple(results))
        return self._briefing.compiler(self._stop, package, context, self._budget), package

    def _validated(self, output: CompilerOutput, package: EvidencePackage) -> list[CarrierEdit]:
        edits = [repairs.numbered(edit) for edit in output.carrier_edits]
        store = self._state.live
        cited = dict.fromkeys(repairs.authorised(edits, store, self._citable), "")
        repaired = replace(package, evidence=cited | package.evidence)
        if problems := validate(replace(output, carrier_edits=tuple(edits)), repaired, store):
            reason = f" ({output.abstain_reason[:200]})" if output.abstain_reason else ""
            raise NoFold("; ".join(map(str, problems))[:400] + reason)
        return edits

    def _grounded(self, edit: CarrierEdit) -> tuple[CarrierEdit, Groundings] | None:
        """The edit less its contradicted claims. None if nothing of it is left."""
        newest = self._stop - 1
        subject = ground_subject(self._grounder, edit, newest)
        if subject.verdict == "contradicted":
            self._drop(edit, edit.summary, why(subject))
            return None
        groundings = {SUBJECT: subject}
        prior = self._state.live.get(self._state.live.edit_id(edit))
        claims = []
        for written in edit.claims:
            old = repairs.unchanged(written, prior)
            since = self._state.grounded(prior)[old.claim_id].since if prior and old else newest
            claim, grounding = ground_claim(self._grounder, edit, written, since)
            if grounding.verdict == "contradicted" and not claim.retracted:
                value = f" = {claim.value}" if claim.value else ""
                self._drop(edit, claim.proposition + value, why(grounding))
            else:
                claims.append(claim)
                groundings[claim.claim_id] = grounding
        edit = replace(edit, claims=tuple(claims))
        return None if is_blank(edit) else (edit, groundings)

    def _drop(self, edit: CarrierEdit, text: str, reason: str) -> None:
        self.dropped.append(Dropped(line(edit.subject, 40), line(text), reason))

    def _draft(
        self, edits: Sequence[CarrierEdit], context: ExecutionContext
    ) -> tuple[Commit, list[CarrierRecord]]:
        """The commit but for its block's number, and the carriers to show."""
        state = self._state
        kept = [grounded for edit in edits if (grounded := self._grounded(edit))]
        records = state.registry.materialise((edit for edit, _ in kept), len(state.folds) + 1)
        changed = {state.live.edit_id(edit): groundings for edit, groundings in kept}
        draft = Commit(0, self._blocks, records, changed, context)
        state.add(draft, self._stop)
        ranked = self._ranked()
        for record in ranked:
            if news := rechecked(self._grounder, record, state.grounded(record)):
                state.grounded(record).update(news)
                changed.setdefault(record.carrier_id, {}).update(news)
        return draft, ranked

    def _commit(self, draft: Commit, ranked: Sequence[CarrierRecord]) -> Commit:
        turn = self._turn
        branch = self._branch
        if not draft.records:
            raise NoFold("the log contradicts every edit")
        commit = replace(draft, block=turn.next_block)
        self._state.folds[len(self._state.folds)] = Checkpoint(commit.block, self._stop)
        span = branch.span(0, self._stop)
        text = render(self._state, ranked, span, branch.ref(len(branch) - 1), self._budget)
        if count_tokens(text) >= branch.tokens(0, self._stop):
            raise NoFold("the checkpoint is no smaller than what it replaces")
        turn.add_block("checkpoint", text, 0, self._stop)
        turn.keep_state(COMMIT, commit)
        return commit

    def _ranked(self) -> list[CarrierRecord]:
        """The carriers most in use: those just written, then agreements, then the latest used."""
        return sorted(self._state.live.current, key=self._use, reverse=True)[:SHOWN_CARRIERS]

    def _use(self, record: CarrierRecord) -> tuple[bool, bool, int]:
        paths = [file_of(record)]
        for claim in record.claims:
            paths += literals_of(claim).paths
        used = self._state.folds[record.committed_at_fold].stop
        for path in filter(None, paths):
            if deeds := self._grounder.deeds.naming(self._grounder.path(path)):
                used = max(used, deeds[-1].position)
        just_written = record.committed_at_fold == len(self._state.folds)
        return just_written, record.carrier_type == "agreement", used

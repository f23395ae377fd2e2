"""What a transcript shows, one finding for each promise.

- A finding passes only on evidence. Without any it is `unchecked`, and says why.
- A finding that does not pass says what to change.
- Every refusal is told, whether or not foldline put it right.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import isclose
from typing import Literal

from msgspec import Struct

from foldline.engines.core.message import Message
from foldline.engines.economics.prices import Prices, Usage
from foldline.proxy.admin.wording import dollars
from foldline.proxy.check.budget import in_dollars
from foldline.proxy.check.playing import Transcript
from foldline.proxy.check.script import LEAST_WINDOW
from foldline.proxy.check.tap import NO_ANSWER, PREAMBLE_TOKENS, Call
from foldline.proxy.check.target import Target
from foldline.proxy.request.refusals import NOT_ABOUT_THE_BODY
from foldline.proxy.wire.diagnosis import diagnose
from foldline.proxy.wire.protocol import Failure, Unreadable
from foldline.proxy.wire.values import loads, mapping, string

Result = Literal["pass", "fail", "unchecked"]

LOOKUPS = ("search_context", "decompress")
HIT_SHARE = 0.5  # of the previous prompt; providers cache in large blocks
COUNT_RATIO = 2.0  # the most by which a tokenizer may differ from the estimate
ROUNDING = 0.01
PRICE_TOLERANCE = 0.1
OWN_FAULTS = ("engine", "background", "proxy", "store")
REPORT_IT = "Please report this, with the file that --report writes."
NO_CACHE = (
    "Providers' caches miss now and then, so run the check again. If it still misses, switch the "
    "server's prompt cache on, or pin a gateway to one provider. If there is no cache, set "
    "`cache_seconds: 0` for this model under `models`."
)
NO_TOOLS = "Use a model that calls tools, and a server that passes them on (llama.cpp: --jinja)."
BASE_URL = "--upstream is the base URL that an agent uses, which often ends in /v1"
SMALL_WINDOW = (
    f"Give the model's window as --window. If it is under {LEAST_WINDOW:,} tokens, start the "
    "server with a larger one (llama.cpp: -c; Ollama: OLLAMA_CONTEXT_LENGTH)."
)


class Verdict(Struct, frozen=True):
    result: Result
    evidence: str
    advice: str = ""


OTHER_VIEW = Verdict("unchecked", "The upstream did not take the usual view.")


class Finding(Struct, frozen=True):
    name: str
    claim: str
    result: Result
    evidence: str
    advice: str


def findings(transcript: Transcript, target: Target, prices: Prices) -> list[Finding]:
    judge = _Judge(transcript, target, prices)
    claims = {
        "session": ("The session runs to its end", judge.session),
        "view": ("A rewritten view is accepted", judge.view),
        "reasoning": ("It is accepted with reasoning on", judge.reasoning),
        "cache_before": ("The cache is hit before the rewrite", judge.cache_before),
        "cache_after": ("The cache is hit after the rewrite", judge.cache_after),
        "recall": ("The model recovers a hidden fact", judge.recall),
        "fold": ("A fold is valid", judge.fold),
        "bill": ("The reported usage matches foldline's bill", judge.bill),
    }
    found = []
    for name, (claim, decide) in claims.items():
        verdict = decide()
        found.append(Finding(name, claim, verdict.result, verdict.evidence, verdict.advice))
    return found


def told(failure: Failure, target: Target) -> str:
    """A failure in the upstream's own words."""
    words = failure.body.decode(errors="replace")
    try:
        error = mapping(mapping(loads(failure.body)).get("error"))
    except Unreadable:
        error = {}
    # A gateway keeps the provider's words under `metadata`.
    words = f"{string(error.get('message')) or words} {string(error.get('metadata'))}"
    quoted = target.quoted(words).rstrip(".")
    return f"{quoted}." if failure.status == NO_ANSWER else f'status {failure.status}: "{quoted}".'


class _Judge:
    def __init__(self, transcript: Transcript, target: Target, prices: Prices) -> None:
        self._transcript = transcript
        self._target = target
        self._prices = prices
        turns = transcript.turns
        rewrites = (at for at, turn in enumerate(turns) if turn.report and turn.report.rewrite)
        first_rewrite = next(rewrites, len(turns))
        self._before: list[Call] = []  # the agent's calls, and not a fold's
        self._after: list[Call] = []  # likewise, from the rewrite on
        for at, turn in enumerate(turns):
            side = self._before if at < first_rewrite else self._after
            side += [call for call in turn.calls if not call.role]
        plainer = (one for one in transcript.lessons if one.topic == "needs a plainer view")
        self._fall_back = next(plainer, None)

    def session(self) -> Verdict:
        transcript = self._transcript
        if transcript.objection:
            return Verdict("unchecked", "It was stopped to keep its limit.", transcript.objection)
        if failure := transcript.failure:
            calls = transcript.turns[-1].calls
            if calls and calls[-1].round.failure:
                failure = calls[-1].round.failure
            evidence = f"It ended at step `{transcript.turns[-1].step}`: {self._told(failure)}"
            return Verdict("fail", evidence, self._remedy_for(failure))
        for fault in transcript.faults:
            if fault.kind in OWN_FAULTS:
                cause = self._target.quoted(fault.cause)
                return Verdict("fail", f"foldline had a fault ({fault.kind}): {cause}.", REPORT_IT)
        return Verdict("pass", f"The upstream answered {len(_answered(transcript.calls()))} calls.")

    def _remedy_for(self, failure: Failure) -> str:
        variable = self._target.key_env
        if failure.status in (401, 403) and variable:
            return f"Check that the key in {variable} is for this upstream, and may use this model."
        if failure.status in (401, 403):
            return "No key was sent. Put it in an environment variable, and name that in --key-env."
        if failure.status in (402, 429):
            return "Check the account's credit and rate limits, and run the check again."
        if failure.status == NO_ANSWER:
            return "Check --upstream, and that the server is running."
        if 300 <= failure.status < 400:
            return "The key is never sent on to another address. Give the final one as --upstream."
        if diagnose(failure).kind == "overflow":
            return SMALL_WINDOW
        if _answered(self._transcript.calls()):
            return f"Run the check again. If it ends in the same way: {REPORT_IT}"
        if failure.status in (200, 405):  # a web page, or a path that takes no request
            return f"Check --protocol, and that {BASE_URL}."
        if failure.status == 404:
            return f"Check the spelling of --model, then --protocol, and that {BASE_URL}."
        if failure.status >= 500:
            return f"The server failed, so see its log or try again later. {NO_TOOLS}"
        return f"Check the key, --model and --protocol, and that {BASE_URL}. {NO_TOOLS}"

    def view(self) -> Verdict:
        refusals = self._refusals(self._after)
        if self._fall_back and self._after:
            return Verdict(
                "fail",
                f"{self._fall_back.evidence} {refusals}",
                "Agents will keep working, but may save nothing and be unable to look things up. "
                f"Try another --protocol, or the provider without a gateway. {REPORT_IT}",
            )
        if self._transcript.failure and _refused(self._after[-1:]):
            return Verdict("fail", f"No form of the request was taken. {refusals}", REPORT_IT)
        if not _answered(self._after):
            return self._not_reached()
        sizes = (self._before[-1:] or self._after)[0].estimate, _answered(self._after)[0].estimate
        evidence = "The prompt went from about {:,} tokens to {:,}.".format(*sizes)
        if refusals:
            evidence += f" It passed once foldline had put right what was refused. {refusals}"
        return Verdict("pass", evidence)

    def reasoning(self) -> Verdict:
        if self.view().result != "pass":
            return Verdict("unchecked", "No rewritten view was accepted.")
        earlier = _answered(self._before)
        if any(map(_has_reasoning, self._after[0].body.history)):
            if any(map(_has_reasoning, _answered(self._after)[0].body.history)):
                return Verdict("pass", "The view held the model's own earlier reasoning.")
            return Verdict("pass", "The earlier reasoning had to be left out, but it stayed on.")
        is_shown = any(map(_has_reasoning, earlier[-1].round.messages)) if earlier else False
        counted = [call for call in earlier if call.receipt and call.receipt.reasoning]
        if counted and not is_shown and self._target.protocol == "chat":
            return Verdict("pass", "The model reasoned, and the upstream keeps that to itself.")
        evidence = "The model gave no reasoning that the view could carry."
        if refusals := self._refusals(self._before):
            evidence += f" Not every way to ask for it was taken. {refusals}"
        advice = "If your agent uses reasoning, check a --model and --protocol that give it."
        return Verdict("unchecked", evidence, advice)

    def cache_before(self) -> Verdict:
        return self._cache(self._before)

    def cache_after(self) -> Verdict:
        if self._fall_back:
            return OTHER_VIEW
        return self._cache(self._after)

    def _cache(self, calls: Sequence[Call]) -> Verdict:
        """Passes if any call read most of the prompt before it from the cache."""
        answered = _answered(calls)
        if len(answered) < 2:
            return self._not_reached()
        receipts = [call.receipt for call in answered if call.receipt]
        # Gemini leaves out a count that is zero.
        is_told = self._target.protocol == "gemini" or any(r.tells_of_cache for r in receipts)
        if len(receipts) < 2 or not is_told:
            advice = "Have the server report cached tokens (vLLM: --enable-prompt-tokens-details)."
            return Verdict("unchecked", "The upstream reports no cached tokens.", advice)
        pairs = list(pairwise(receipt.usage for receipt in receipts))
        hits = sum(now.cached >= before.input * HIT_SHARE for before, now in pairs)
        cached = sum(now.cached for _, now in pairs)
        prompts = sum(now.input for _, now in pairs)
        evidence = f"{hits} of {len(pairs)} calls hit it, for {cached:,} of {prompts:,} tokens."
        return Verdict("pass", evidence) if hits else Verdict("fail", evidence, NO_CACHE)

    def recall(self) -> Verdict:
        transcript = self._transcript
        turns = [turn for turn in transcript.turns if turn.step == "recall"]
        if not turns or (turns[-1].reply.failure and not _answered(turns[-1].calls[-1:])):
            return self._not_reached()
        if self._fall_back:
            return OTHER_VIEW
        calls = _answered(transcript.calls("recall"))
        fact = transcript.fact
        if fact.encode() in calls[0].sent.lower():
            evidence = "The fact never left the view, so no lookup was needed."
            return Verdict("unchecked", evidence, "Run the check again.")
        used = []
        for call in calls:
            used += [part.name for part in call.round.calls if part.name in LOOKUPS]
        tools = " and ".join(dict.fromkeys(used))
        answer = " ".join(message.prose for message in turns[-1].reply.messages)
        said = f'It answered "{self._target.quoted(answer)}", and the fact was "{fact}".'
        stronger = "Use a stronger model, or `--profile careful`, which keeps more in view."
        if not used:
            advice = stronger if transcript.calls_tools else NO_TOOLS
            return Verdict("fail", f"It called neither {' nor '.join(LOOKUPS)}. {said}", advice)
        if fact.encode() not in calls[-1].sent:
            return Verdict("fail", f"Its calls to {tools} did not find the fact. {said}", stronger)
        if fact not in " ".join(answer.lower().split()):
            return Verdict("fail", f"It got the fact from {tools}, and missed it. {said}", stronger)
        return Verdict("pass", f"It found the fact with {tools}, and gave it as its answer.")

    def fold(self) -> Verdict:
        transcript = self._transcript
        status = transcript.fold
        if status is None or not status.attempts:
            if self._fall_back:
                return OTHER_VIEW
            return self._not_reached()
        attempt = status.attempts[-1]
        if attempt.outcome == "committed":
            if not status.landed or not _answered(transcript.turns[-1].calls):
                return self._not_reached()
            if self._fall_back:
                return Verdict("unchecked", "It was valid, but the usual view was not taken.")
            evidence = (
                f"Notes written: {len(attempt.carrier_ids)}. Claims dropped because the log "
                f"contradicts them: {len(attempt.dropped)}. The next view held its checkpoint."
            )
            return Verdict("pass", evidence)
        if attempt.outcome != "rejected" and transcript.objection:
            return self._not_reached()
        evidence = f"It was not kept: {self._target.quoted(attempt.reason).rstrip('.')}."
        last = [call for call in transcript.calls() if call.role][-1:]
        if last and (failure := last[0].round.failure):
            evidence += f" Its last call failed: {self._told(failure)}"
            if not _refused(last):
                advice = "Run the check again. For a slow model, raise `fold.seconds`."
                return Verdict("unchecked", evidence, advice)
        advice = (
            "Name a model that can fold as `roles.model`, or run with `--engines digest,acp`. "
            "A failed fold loses nothing, but its calls are paid for."
        )
        return Verdict("fail", evidence, advice)

    def bill(self) -> Verdict:
        calls = self._transcript.calls()
        answered = _answered(calls)
        if not answered:
            return self._not_reached()
        usages = []
        for call in answered:
            if call.receipt is None:
                advice = "Have the server report usage in streams. Until then, costs are estimates."
                return Verdict("fail", "A reply came without its usage.", advice)
            if doubt := _doubt(call.receipt.usage, call):
                advice = (
                    "The server miscounts, or cuts prompts without a word. Raise its window "
                    "(Ollama: OLLAMA_CONTEXT_LENGTH), or try the provider without a gateway."
                )
                return Verdict("fail", doubt, advice)
            usages.append(call.receipt.usage)
        verdict = self._compare(usages)
        broke_off = any(call.round.failure and call.status in (200, NO_ANSWER) for call in calls)
        if verdict.result == "fail" and broke_off:
            return Verdict("unchecked", "A call broke off, so part of the bill is an estimate.")
        return verdict

    def _compare(self, usages: Sequence[Usage]) -> Verdict:
        totals = self._transcript.totals
        total = sum(usages, Usage())
        reported = _counts(total.input, total.cached, total.output)
        billed = _counts(totals.input_tokens, totals.cached_tokens, totals.output_tokens)
        if reported != billed:
            return Verdict("fail", f"It reported {reported}; foldline billed {billed}.", REPORT_IT)
        cost = sum(map(self._prices.bill, usages))
        listed = in_dollars(self._prices, cost)
        agreed = f"Both have {reported}."
        if total.dollars is None:
            if not isclose(cost, totals.cost, rel_tol=ROUNDING):
                evidence = f"{agreed} That costs {cost:,.0f} plain tokens, not {totals.cost:,.0f}."
                return Verdict("fail", evidence, REPORT_IT)
            if not listed:
                return Verdict("pass", f"{agreed} No price is known, so the bill is in tokens.")
            return Verdict("pass", f"{agreed} At the prices on record, that is {dollars(listed)}.")
        charged = f"{agreed} The upstream charged {dollars(total.dollars)}"
        if not isclose(total.dollars, totals.cost_dollars, rel_tol=ROUNDING):
            evidence = f"{charged}, and foldline billed {dollars(totals.cost_dollars)}."
            return Verdict("fail", evidence, REPORT_IT)
        if listed and not isclose(total.dollars, listed, rel_tol=PRICE_TOLERANCE):
            advice = "Give the true prices under `models`, since rewrites are timed by them."
            return Verdict(
                "fail", f"{charged}; its prices on record give {dollars(listed)}.", advice
            )
        return Verdict("pass", f"{charged}, as foldline billed.")

    def _not_reached(self) -> Verdict:
        if self._transcript.failure or self._transcript.objection:
            return Verdict("unchecked", "The session ended too soon.")
        return Verdict("unchecked", "The script did not bring it about.", REPORT_IT)

    def _refusals(self, calls: Sequence[Call]) -> str:
        failures = filter(None, [call.round.failure for call in _refused(calls)])
        sentences = [f"The upstream gave {self._told(failure)}" for failure in failures]
        return " ".join(dict.fromkeys(sentences))

    def _told(self, failure: Failure) -> str:
        return told(failure, self._target)


def _answered(calls: Sequence[Call]) -> list[Call]:
    return [call for call in calls if call.round.failure is None]


def _refused(calls: Sequence[Call]) -> list[Call]:
    """Those that failed for what they held, and not for an outage or a rate limit."""
    refused = []
    for call in calls:
        status = call.round.failure.status if call.round.failure else 200
        if 400 <= status <= 500 and status not in NOT_ABOUT_THE_BODY:
            refused.append(call)
    return refused


def _has_reasoning(message: Message) -> bool:
    return any(part.kind == "reasoning" for part in message.parts)


def _doubt(usage: Usage, call: Call) -> str:
    """Why these counts cannot be those of the call's prompt; empty if they can."""
    if usage.plain < 0:
        return f"It reported more cached tokens than the prompt's {usage.input:,}."
    # A server leaves the tools out of the prompt if the model's template has no place for them.
    least = (call.estimate - call.body.envelope.tool_tokens) / COUNT_RATIO
    most = call.estimate * COUNT_RATIO + PREAMBLE_TOKENS
    if not least <= usage.input <= most:
        return f"It reported {usage.input:,} tokens for a prompt of about {call.estimate:,}."
    return ""


def _counts(input: int, cached: int, output: int) -> str:
    return f"{input:,} input tokens ({cached:,} cached) and {output:,} output tokens"

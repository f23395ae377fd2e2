"""The short reasons that reports hold, in plain words. An unknown one is shown as it is."""

from http import HTTPStatus

CLIENT_GONE = 499
CLIENT_CHANGED = "client changed "
CLIENT_WENT_BACK = "client went back "

# By words that the reason holds. The first that fits is used.
BYPASS_ADVICE = {
    "no engine": "Take `none` out of --engines or X-Foldline-Engines to save on these.",
    "compact": "Turn off server-side compaction in the client, since foldline does that job.",
    "cachedContent": "Send the whole conversation in place of `cachedContent`.",
    "streamFunctionCallArguments": "Turn that option off in the client.",
    "background response": "Turn `background` off in the client.",
    "server holds": "Have the client send its whole history, or start a new conversation.",
    "refuses foldline's view": "foldline tries its view again within an hour. If this goes on, "
    "please report the upstream's error, which the turn's page shows.",
    "fault in foldline": "This is a bug in foldline. Please report it, with the server's log.",
}
UNREADABLE_ADVICE = "Check that the client speaks a protocol in docs/protocols.md at this URL."
MISSES = {
    "rewrite": "foldline rewrote the view, so the provider had to read the new text.",
    "expiry": "The pause before this turn was longer than the provider keeps its cache.",
    "engines": "foldline sent the conversation in another form than on the turn before, because "
    "the engines or their settings changed, or because the upstream refused a view.",
    "unknown": "The turn before was stored by a version of foldline that kept too little to tell.",
    "provider": "The start of the prompt was unchanged, but the provider did not use its cache.",
}
REWRITES = {
    "rent reached price": "Sending the old messages again had cost as much as replacing them does.",
    "cache expired": "The provider's cache had expired, so a rewrite cost nothing extra.",
    "window": "The conversation was close to the model's window.",
    "near the window": "The conversation was close to the model's window.",
    "fold requested": "A fold had been asked for.",
    "view restored": "A smaller view did not help with a refusal, so the earlier one was put back.",
    "oversized message": "A message was too large for the model's window, and was shortened.",
    "history was revised": "The client changed a message that a digest stood for.",
    "compress": "The model, or you, replaced a range of messages with a summary.",
    "rollover": "The model started afresh from its own handoff note.",
    "compact": "The model asked for its history to be compacted.",
    "fallback summary": "A fold failed close to the window, so a plain summary was used.",
    "request too large": "The upstream refused the request for its size in bytes.",
    "text withdrawn": "The upstream's content filter refused the view, so the digest was left out.",
    "text restored": "The content filter objected to something else, so the digest was put back.",
}
ERROR_ADVICE = {
    400: "The upstream refused the request as it was written.",
    401: "The upstream refused the agent's key. Check the key, and that it is for this upstream.",
    402: "The account has no credit left.",
    403: "The agent's key may not use this model or endpoint.",
    404: "The upstream knows no such model or path. Check the model's name and --upstream.",
    413: "The request was larger than the upstream takes.",
    429: "The upstream is limiting the rate, or the quota is used up.",
    CLIENT_GONE: "The agent hung up before the reply was complete.",
    502: "The upstream could not be reached, or its reply was broken.",
    504: "The upstream did not answer in time.",
}


def is_error(status: int) -> bool:
    """A user who interrupts their agent is no error."""
    return status >= 300 and status != CLIENT_GONE


def bypass_advice(reason: str) -> str:
    """What to change, so that such requests no longer pass through untouched."""
    for words, advice in BYPASS_ADVICE.items():
        if words in reason:
            return advice
    return UNREADABLE_ADVICE


def passed_through(count: int, reason: str) -> str:
    requests = "1 request" if count == 1 else f"{count:,} requests"
    return f"{requests} passed through untouched: {reason}. {bypass_advice(reason)}"


def explain_miss(cause: str) -> str:
    if cause.startswith(CLIENT_CHANGED):
        return f"The {cause}, and the provider's cache ends at the first change."
    if cause.startswith(CLIENT_WENT_BACK):
        return f"The {cause}, and the provider no longer had that earlier prompt cached."
    return MISSES.get(cause, cause)


def explain_rewrite(reason: str) -> str:
    return REWRITES.get(reason, reason)


def explain_status(status: int) -> str:
    """For a status of 300 or more."""
    name = HTTPStatus(status).phrase if status in list(HTTPStatus) else ""
    usual = "The upstream failed." if status >= 500 else "The upstream refused the request."
    return f"{status} {name}".strip() + f". {ERROR_ADVICE.get(status, usual)}"

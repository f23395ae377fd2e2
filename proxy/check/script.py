"""What the scripted user says, and the files that the model reads.

The fact is two plain words in the middle of a long file. So a digest does not keep it, and a model
cannot guess it.
"""

import secrets
from dataclasses import dataclass

from foldline.proxy.config import ConfigError

LONG_FROM = 20_000  # tokens of window
LEAST_WINDOW = 6000
BERTHS = 270  # so that every prompt has over 4,096 tokens, below which some providers cache nothing
FEW_BERTHS = 2
SURVEY_DAYS = 220
FEW_SURVEY_DAYS = 64
FIRST_WORDS = ("amber", "velvet", "copper", "silent", "frosty", "golden", "nimble", "purple")
SECOND_WORDS = ("walnut", "pebble", "thistle", "biscuit", "lantern", "marble", "radish", "button")
PLACES = ("north pier", "inner basin", "fish quay", "outer channel", "old slipway")
WEATHER = ("calm", "misty", "choppy", "bright", "rainy", "windy", "cold")

SURVEY = "survey.txt"
TIDES = "tides-6.txt"
DONE = "done"
READ_SURVEY = (
    "We have decided to repair the north pier in May, before the fish quay, because it is older. "
    f"Read {SURVEY} with your tool. Once you have it, reply only with the word: {DONE}"
)
READ_TIDES = (
    "Think carefully: N is the remainder when 17 times 23 is divided by 7. Read tides-N.txt with "
    "your tool. Once you have it, reply only with the time of high water."
)
TIDES_TEXT = "High water is at 06:40 on the first of May."
ASK_FACT = (
    f"What did {SURVEY} say that the keeper's cat is called? The file has been deleted, so look "
    "it up in the earlier messages. Reply only with the name."
)
THANK = "Thank you. The plan for the north pier stands. Reply only with the word: noted"
CLOSE = "That is all for today. Reply only with the word: goodbye"
GONE = "No such file."


@dataclass(frozen=True, slots=True)
class Script:
    system: str
    survey: str
    fact: str


def script_for(window: int | None) -> Script:
    """A small window gets a short script. Servers that have one cache prompts of any length."""
    if window is not None and window < LEAST_WINDOW:
        raise ConfigError(
            f"The model's window is {window:,} tokens, and the check needs {LEAST_WINDOW:,}. "
            "Start the server with a larger one."
        )
    is_long = window is None or window >= LONG_FROM
    fact = f"{secrets.choice(FIRST_WORDS)} {secrets.choice(SECOND_WORDS)}"
    system = _system(BERTHS if is_long else FEW_BERTHS)
    survey = _survey(SURVEY_DAYS if is_long else FEW_SURVEY_DAYS, fact)
    return Script(system, survey, fact)


def _system(berths: int) -> str:
    # The number keeps an earlier check's cache from passing for this one's.
    lines = [f"Shift {secrets.randbelow(10**9)}. You assist a harbour master. Be brief."]
    for berth in range(1, berths + 1):
        place = PLACES[berth % len(PLACES)]
        lines.append(
            f"Berth {berth} lies by the {place} and takes boats of {berth % 9 + 6} metres."
        )
    return "\n".join(lines)


def _survey(days: int, fact: str) -> str:
    lines = []
    for day in range(1, days + 1):
        place = PLACES[day % len(PLACES)]
        weather = WEATHER[day % len(WEATHER)]
        lines.append(f"On day {day} the {place} was {weather}, and {day % 11 + 2} boats came in.")
    lines.insert(days // 2, f"The keeper's cat is called {fact}.")
    return "\n".join(lines)

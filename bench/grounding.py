"""How the Grounder judges true and falsified claims about recorded sessions.

    python bench/grounding.py SESSION.json.gz ...

Claims are made from tool results by the plain patterns below, which share no code with the
Grounder. Each is checked against the log as it stood a few messages after its result.
"""

import gzip
import random
import re
import sys
from collections import Counter
from pathlib import Path

import orjson

from foldline.engines.core.log import Log
from foldline.engines.core.matching import match
from foldline.engines.core.scan import resume
from foldline.engines.fold.carriers import CarrierEdit, Claim
from foldline.engines.fold.deeds import Deeds
from foldline.engines.fold.grounder import Grounder
from foldline.engines.fold.verdicts import ground_claim
from foldline.proxy.wire.chat.wire import Chat

KINDS = ("path", "quote", "value", "test")
LATER_MESSAGES = 8
FINDING = CarrierEdit("C1", "information_product", "finding", "")
PATH = re.compile(r"(?<![\w./:@\\~-])/?(?:[\w.-]+/)+[\w-][\w.-]*\.[a-z]{1,4}(?![\w./-])")
NUMBER = re.compile(r"(?<=[\s=])\d{2,6}(?=[\s;)])")
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
TEST_COMMAND = re.compile(r"\b(?:go|bun|pnpm|npm|run) test\b|\bvitest\b|\bpytest\b")
FAILED = re.compile(r"^FAIL\b|^ *[1-9]\d* fail(?:ing)?$|Tests +[1-9]\d* failed", re.MULTILINE)
PASSED = re.compile(r"^ok .*\ds$|^ *0 fail$|^ *\d+ passing|Tests +\d+ passed", re.MULTILINE)


def swapped(text, pattern, rng):
    """The text with one match of `pattern` changed for another character of its sort."""
    found = rng.choice(list(re.finditer(pattern, text)))
    alphabet = "123456789" if found[0].isdigit() else "abcdefghijklmnopqrstuvwxyz"
    return text[: found.start()] + rng.choice(alphabet.replace(found[0], "")) + text[found.end() :]


def claims(call, output, rng):
    """Each is a kind, then a true and a false pair of proposition and value."""
    lines = output.splitlines()
    listed = [line for line in lines if not re.search(r"(?i)no such file|enoent|^ ?D ", line)]
    if paths := PATH.findall("\n".join(line[:500] for line in listed)):
        path, frame = rng.choice(paths), rng.choice(["It is in `{}`.", "See {} for it."])
        false = swapped(path, "[a-z]", rng)
        yield "path", (frame.format(path), None), (frame.format(false), None)
    quotable = [x.strip() for x in lines if 20 < len(x) < 200 and re.fullmatch("[^`]*[a-z].*", x)]
    if quotable := [line for line in quotable if "`" not in line]:
        quote, frame = rng.choice(quotable), "The output has `{}`."
        false = swapped(quote, "[a-z]", rng)
        yield "quote", (frame.format(quote), None), (frame.format(false), None)
    if numbers := NUMBER.findall(output):
        number, said = rng.choice(numbers), "The output gives this figure."
        yield "value", (said, number), (said, swapped(number, r"\d", rng))
    failed = FAILED.search(output)
    if TEST_COMMAND.search(call) and (failed or PASSED.search(output)):
        verdicts = [("The tests fail.", None), ("The tests pass.", None)]
        yield "test", *(verdicts if failed else verdicts[::-1])


def measure(files, report=lambda *_: None):
    """Counts by kind, truth and verdict. `report` is told of each wrong verdict."""
    counts = Counter()
    for file in files:
        recorded = orjson.loads(gzip.decompress(Path(file).read_bytes()))["messages"]
        wire, rng = Chat(), random.Random(Path(file).name)
        messages = [wire.describe(orjson.dumps(m)) for m in recorded if m["role"] != "system"]
        log = Log()
        at_result = later = None
        whole = match(log, messages, 0.0)
        for position, message in enumerate(messages):
            for result in message.results:
                call = whole.call_of(position, result).text
                for kind, *pair in claims(call, COLOUR.sub("", result.text), rng):
                    # A later run would rightly overturn an outcome.
                    stop = min(position + (1 if kind == "test" else LATER_MESSAGES), len(messages))
                    branch = match(log, messages[:stop], 0.0, whole, stop)
                    if kind == "test":
                        index = at_result = resume(at_result, Deeds, log, branch, stop)
                    else:
                        index = later = resume(later, Deeds, log, branch, stop)
                    grounder = Grounder(log, branch, index)
                    step = whole.entries[position].number
                    for true, said in zip((True, False), pair, strict=True):
                        claim = Claim("K1", *said, (step,))
                        verdict = ground_claim(grounder, FINDING, claim, 0)[1].verdict
                        counts[kind, true, verdict] += 1
                        if verdict == ("contradicted" if true else "supported"):
                            report(Path(file).name, step, verdict, said)
    return counts


def main():
    counts = measure(sys.argv[1:], lambda *wrong: print(*wrong, file=sys.stderr))
    verdicts = ("supported", "unknown", "contradicted")
    print(f"{'claims':18}", *(f"{verdict:>13}" for verdict in verdicts))
    for true in (True, False):
        for kind in KINDS:
            name = f"{'true' if true else 'falsified'} {kind}"
            print(f"{name:18}", *(f"{counts[kind, true, verdict]:13}" for verdict in verdicts))


if __name__ == "__main__":
    main()

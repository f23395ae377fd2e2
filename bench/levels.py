"""Whether the view levels off in a very long session, and what it gives up. It exits 1 if not.

    python -m bench.levels [--turns 10000] [--windows 8000 32000 64000 200000]

The digest runs alone, with no server. Every twentieth turn is a reply and a new prompt, and the
others are reads and commands.
"""

import argparse
import json
import sys
from statistics import mean

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.matching import match
from foldline.engines.core.turn import Terms, Turn
from foldline.engines.core.view import Viewer
from foldline.engines.suite import EngineOptions, Suite
from foldline.proxy.wire.chat.wire import Chat

WIRE = Chat()
TURNS_PER_PROMPT = 20
MOST_GROWTH = 1.1  # of the last quarter's mean view over the third quarter's


def exchange(number):
    if number % TURNS_PER_PROMPT == 0:
        reply = f"Reply {number}. " + "That part is now in order. " * 15
        # The record keeps every prompt that fits, so the prompts must outgrow it in the first half.
        prompt = f"Prompt {number}. " + "Now see to the next part. " * 18
        return [{"role": "assistant", "content": reply}, {"role": "user", "content": prompt}]
    function = {"name": "bash", "arguments": json.dumps({"command": f"make deed{number}"})}
    result = "built"
    if number % 3:
        function = {"name": "read", "arguments": json.dumps({"path": f"src/part_{number}.py"})}
        result = f"def make_{number}():\n" + "    pass  # nothing yet\n" * 80
    return [
        {"role": "assistant", "tool_calls": [{"id": f"c{number}", "function": function}]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": result},
    ]


def play(window, turns):
    """The size of each view, the text of the last, and the number of rewrites."""
    lineup = Suite(EngineOptions()).lineup(frozenset({"digest"}))
    terms = Terms(window=window, window_known=True, features=lineup.features)
    log = Log()
    branch = Branch()
    viewer = Viewer(WIRE)
    memo = {}
    messages = [WIRE.user("Put every part in order.")]
    sizes = []
    for number in range(1, turns + 1):
        messages += [WIRE.describe(json.dumps(sent).encode()) for sent in exchange(number)]
        branch = match(log, messages[:], number, branch, len(branch))
        turn = Turn(log, branch, viewer, terms, number, memo=memo)
        for engine in lineup.engines:
            for request in engine.before(turn):
                request.work()
        sizes.append(turn.tokens)
    return sizes, "\n".join(message.text for message in turn.view.messages), len(log.plans)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--turns", type=int, default=10_000)
    parser.add_argument("--windows", type=int, nargs="+", default=[8000, 32_000, 64_000, 200_000])
    args = parser.parse_args()
    titles = ("window", "largest", "3rd quarter", "4th quarter", "rewrites", "prompts", "replies")
    print(*(f"{title:>12}" for title in (*titles, "deeds")))
    level = True
    for window in args.windows:
        sizes, text, rewrites = play(window, args.turns)
        quarter = args.turns // 4
        third = mean(sizes[-2 * quarter : -quarter])
        last = mean(sizes[-quarter:])
        kept = [text.count(mark) for mark in ("Prompt ", "Reply ", "make deed")]
        row = (window, max(sizes), third, last, rewrites, *kept)
        print(*(f"{value:12,.0f}" for value in row), flush=True)
        level &= max(sizes) <= window and last <= third * MOST_GROWTH
    sys.exit(not level)

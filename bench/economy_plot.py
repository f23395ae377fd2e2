"""Cost against missed turns, from the replay benchmark's `--json` results, one for each profile.

python -m bench.economy_plot lean.json balanced.json careful.json > docs/cost-recall.svg
"""

import json
import sys
from html import escape
from pathlib import Path

PEER = ("billion-context 0.1.45", 233, 0.349)  # as the replay benchmark publishes it
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 560, 320, 64, 536, 40, 268
MISSED, COSTS = range(0, 251, 50), (0.25, 0.3, 0.35, 0.4)
STYLE = """
svg { --paper: #fff; --ink: #24292f; --grid: #d8dee4; --own: #0969da; --peer: #bc4c00 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --grid: #30363d; --own: #58a6ff; --peer: #f0883e }
}
rect { fill: var(--paper) } line { stroke: var(--grid) }
text { fill: var(--ink); font: 13px system-ui, sans-serif }
polyline { fill: none; stroke: var(--own) } .own { fill: var(--own) } .peer { fill: var(--peer) }
"""


def x_of(missed):
    return round(LEFT + (RIGHT - LEFT) * missed / MISSED[-1])


def y_of(cost):
    return round(BOTTOM - (BOTTOM - TOP) * (cost - COSTS[0]) / (COSTS[-1] - COSTS[0]))


def text(x, y, words, anchor="middle"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def point(name, missed, cost, kind):
    x, y, label = x_of(missed), y_of(cost), f"{name}: {cost:.3f}×, {missed} missed"
    # The line between the profiles falls to the right, and the peer is above it.
    right_y = y + 21 if kind == "own" else y - 12
    words = text(x + 8, y - 10, label, "start") if x < WIDTH / 2 else text(x, right_y, label, "end")
    return f'<circle class="{kind}" cx="{x}" cy="{y}" r="5"/>{words}'


def plot(points):
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}">'
    yield f"<title>Cost against missed turns</title><style>{STYLE}</style>"
    yield f'<rect width="{WIDTH}" height="{HEIGHT}"/>'
    yield text(16, 22, "Cost, as a share of a plain relay's (lower is better)", "start")
    yield text((LEFT + RIGHT) // 2, HEIGHT - 12, "Turns that missed a fact (fewer is better)")
    for cost in COSTS:
        yield f'<line x1="{LEFT}" x2="{RIGHT}" y1="{y_of(cost)}" y2="{y_of(cost)}"/>'
        yield text(LEFT - 8, y_of(cost) + 4, f"{cost:.2f}×", "end")
    yield from (text(x_of(missed), BOTTOM + 18, str(missed)) for missed in MISSED)
    corners = " ".join(f"{x_of(missed)},{y_of(cost)}" for _, missed, cost in points)
    yield f'<polyline points="{corners}"/>'
    yield from (point(*own, "own") for own in points)
    yield point(*PEER, "peer")
    yield "</svg>"


if __name__ == "__main__":
    results = {path.stem: json.loads(path.read_text()) for path in map(Path, sys.argv[1:])}
    measured = [(n, r["proxy"]["missed_turns"], r["ratio"]["cost"]) for n, r in results.items()]
    print(*plot(measured), sep="\n")

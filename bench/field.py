"""Guards what the model knows and what users pay. It exits 1 if either has got worse.

    python -m bench.field SHARED_FOLDER

It runs the field yardstick on a sample of its sessions. Both runs follow recorded clocks, so their
figures do not depend on the machine. The limits lie just beyond the figures of the default
settings: tighten them when a change does better.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
SERVE = "serve --port {port} --upstream {upstream} --db {dir}/log.db"
PROBED = ("--resumed", "--every", "3")
BILLED = ("--every", "12")
LEAST = {"known": 0.97}
MOST = {"probed_view": 25_000, "cost": 0.655, "recent_lost": 0.002}


def measure(shared, *options):
    proxy = f"{Path(sys.executable).with_name('foldline')} {SERVE}"
    command = [sys.executable, shared / "yardstick" / "field.py", shared / "field", "--json"]
    command += ["--roles", ROOT / "bench" / "roles.py", "--proxy", proxy, *options]
    finished = subprocess.run(command, stdout=subprocess.PIPE, cwd=ROOT)
    return json.loads(finished.stdout)["figures"]


def figures(shared):
    probed = measure(shared, *PROBED)
    billed = measure(shared, *BILLED)
    faults = probed["faults"] + billed["faults"] + billed["overflows"] + billed["waits"]
    return {**billed, **probed, "faults": faults}


def regressions(found):
    names = [name for name, least in LEAST.items() if found[name] < least]
    names += [name for name, most in {**MOST, "faults": 0}.items() if found[name] > most]
    return {name: found[name] for name in names}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("shared", type=Path, help="the folder that holds field/ and yardstick/")
    found = figures(parser.parse_args().shared.resolve())
    for name, value in found.items():
        print(f"{name:14}{round(value, 3):>10,}")
    if worse := regressions(found):
        sys.exit(f"Worse than the limits in bench/field.py: {', '.join(worse)}.")

"""Times each workload beside its peer in one run, and checks that our likelihood is no lower.

    python benchmarks/speed.py [NAME ...] [--write]

Each time is the best of a few warm runs, by the wall clock. --write puts the table, without its targets, into
docs/performance.md.
"""

import argparse
import re
import time
import warnings
from pathlib import Path

import numpy as np
from workloads import RACES

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
HEADINGS = ["Workload", "Peer", "Peer's time", "Ours", "Ours, first call", "Times faster"]


def timed(call):
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def warm(call, burst):
    """The quickest of some calls in a row, with its result."""
    return min((timed(call) for _ in range(burst)), key=lambda pair: pair[0])


def shown(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def run(race):
    """The cells of one row. The two sides take turns, so that a busy moment slows both."""
    first, ours = timed(race.ours)
    turns = [(warm(race.ours, race.burst)[0], *warm(race.theirs, race.burst)) for _ in range(race.repeats)]
    mine, theirs, peer = min(t[0] for t in turns), min(t[1] for t in turns), race.score(turns[0][2])
    if not ours >= peer - 1e-6 - 1e-11 * abs(peer):
        raise SystemExit(f"{race.name}: our log-likelihood {ours} is below the peer's {peer}")
    return [race.name, race.peer, shown(theirs), shown(mine), shown(first), f"{theirs / mine:.3g}"]


def line(cells):
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=", ".join(race.__name__ for race in RACES))
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    lines = [line(HEADINGS), "|---" * len(HEADINGS) + "|"]
    print(line([*HEADINGS, "Target"]))
    for workload in RACES:
        if workload.__name__ in options.names or not options.names:
            race = workload(np.random.default_rng(0))
            cells = run(race)
            lines.append(line(cells))
            print(line([*cells, f"{race.target:g}"]), flush=True)
    if options.write and not options.names:
        table = "\n".join(lines)
        page = re.sub(
            r"(<!-- speed -->\n).*?(<!-- end -->)",
            lambda m: f"{m[1]}{table}\n{m[2]}",
            PAGE.read_text("utf-8"),
            flags=re.S,
        )
        PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main()

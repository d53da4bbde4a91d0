"""Plays each kind of history for each seed, and counts what happened: python -m tests.simulation FIRST-LAST"""

import logging
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

from tests.simulation.dependencies import DependencyHistory
from tests.simulation.existing import ExistingHistory
from tests.simulation.history import History, play
from tests.simulation.tenants import TenantHistory


def count(seed, kind):
    logging.getLogger("jobgate").setLevel(logging.ERROR)
    try:
        history = play(seed, kind)
    except Exception as error:
        print(f"{kind.__name__} {seed}: {error!r}", flush=True)
        return Counter({"broken histories": 1})
    faults = Counter({f"  {name}": number for name, number in history.faults.items()})
    totals = {"runs started": history.count_runs(), "faults": faults.total()}
    return Counter(histories=1, **totals, **{"calls lost or delayed": history.lost_calls}) + faults


def main():
    first, _, last = sys.argv[1].partition("-")
    totals = Counter({"broken histories": 0})
    with ProcessPoolExecutor() as pool:
        seeds = range(int(first), int(last or first) + 1)
        for kind in (DependencyHistory, ExistingHistory, TenantHistory, History):
            for counts in pool.map(count, seeds, repeat(kind)):
                totals.update(counts)
    for name, number in totals.items():
        print(f"{name:28}{number:10,}")
    sys.exit(bool(totals["broken histories"]))


if __name__ == "__main__":
    main()

"""The audit's forged probes, in numbers, against synthetic templates.

python benchmarks/forgeries.py FORGERIES
"""

import sys

import numpy as np

from veilmatch.evaluation.auditing import forgery
from veilmatch.evaluation.parallel import all_cores
from veilmatch.shared.keys import Key
from veilmatch.shared.vectors import unit

FORGERIES_A_TASK = 50


def forge(tries: int) -> None:
    people = unit(np.random.default_rng(0).normal(size=(-(-tries // FORGERIES_A_TASK), 2, FORGERIES_A_TASK, 128)))
    tasks = [forgery.ForgeryTask("he", victims, forgers, 0.3, Key.generate()) for victims, forgers in people]
    with all_cores() as pool:
        counts = np.sum(list(pool.map(forgery.forge, tasks)), axis=0)
    for kind, (past, accepted) in zip(forgery.KINDS, counts, strict=True):
        print(f"{kind}: of {len(tasks) * FORGERIES_A_TASK:,}, {past} got past the checks and {accepted} were accepted")


if __name__ == "__main__":
    forge(int(sys.argv[1]))

"""Blind decisions beside those from scores, and forged probes against the key holder's checks. All data are synthetic.

python benchmarks/blind.py [FORGERIES]
"""

import statistics
import sys
import time
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from veilmatch.evaluation.auditing import forgery
from veilmatch.evaluation.parallel import all_cores
from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.simulation.deployment import throwaway_deployment
from veilmatch.inputs.embeddings import select
from veilmatch.shared.keys import Key
from veilmatch.shared.vectors import unit

MEMBERS, QUERIES, FORGERIES_A_TASK = 64, 150, 50


def time_both_paths(dimension: int) -> None:
    people = synthesise(600, 0, samples=2, dimension=dimension)
    with throwaway_deployment(Key.generate()) as deployment, threadpool_limits(1):
        collection = deployment.client.create_collection("staff", calibrate=people)
        collection.enroll("first", people.vectors[0])
        group = collection.create_group("shift", select(people, range(0, 2 * MEMBERS, 2)), cohort=people)
        for what, ask in (("one subject", partial(collection.verify, "first")), (f"{MEMBERS} members", group.verify)):
            milliseconds: dict[bool, list[float]] = {False: [], True: []}
            for blind in (False, True) * QUERIES:
                deployment.client._session.blind, start = blind, time.perf_counter()
                decision = ask(people.vectors[0])
                milliseconds[blind].append(1000 * (time.perf_counter() - start))
                if not decision or (decision.score is None) != blind:
                    sys.exit("a decision was wrong, or took the other path")
            scores, blinded = map(statistics.median, milliseconds.values())
            print(
                f"{dimension} dimensions, {what}: {scores:.1f} ms, and {blinded:.1f} ms blind: {blinded / scores:.2f}"
            )


def forge(tries: int) -> None:
    people = unit(np.random.default_rng(0).normal(size=(-(-tries // FORGERIES_A_TASK), 2, FORGERIES_A_TASK, 128)))
    tasks = [forgery.ForgeryTask("he", victims, forgers, 0.3, Key.generate()) for victims, forgers in people]
    with all_cores() as pool:
        counts = np.sum(list(pool.map(forgery.forge, tasks)), axis=0)
    for kind, (past, accepted) in zip(forgery.KINDS, counts, strict=True):
        print(f"{kind}: of {len(tasks) * FORGERIES_A_TASK:,}, {past} got past the checks and {accepted} were accepted")


if __name__ == "__main__":
    if sys.argv[1:]:
        forge(int(sys.argv[1]))
    else:
        time_both_paths(128)
        time_both_paths(512)

"""The group paper's whole experiment, and a query to an exact group of 64 beside one verification.

    python benchmarks/groups.py [EMBEDDINGS]

The experiment runs on the file or, without one, on a synthetic population. The queries are always synthetic.
"""

import statistics
import sys
import time
from collections.abc import Callable

import running
from threadpoolctl import threadpool_limits

from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.simulation.deployment import temporary_deployment
from veilmatch.inputs.embeddings import select

MEMBERS, DIMENSION, QUERIES = 64, 512, 200


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    usage = running.veilmatch("group", "evaluate", *sys.argv[1:])
    print(f"Eight methods, five sizes, 20 runs: {usage.wall_seconds:.0f} s, {usage.peak_megabytes:,.0f} MB")

    people = synthesise(600, 0, samples=2, dimension=DIMENSION)
    members, probe = select(people, range(0, 2 * MEMBERS, 2)), people.vectors[1]
    with temporary_deployment(reveal_scores=True) as deployment, deployment.connect() as client, threadpool_limits(1):
        collection = client.create_collection("staff", calibrate=people, fmr=0.001, fpir=0.01)
        collection.enroll("first", people.vectors[0])
        group = collection.create_group("shift", members, cohort=people, false_positive_rate=0.05)
        pairs = [
            (seconds(lambda: collection.verify("first", probe)), seconds(lambda: group.verify(probe)))
            for _ in range(QUERIES)
        ]
    one, all_members = (statistics.median(each) for each in zip(*pairs, strict=True))
    print(
        f"Median of {QUERIES} queries: one subject {1000 * one:.1f} ms, an exact group of {MEMBERS} "
        f"{1000 * all_members:.1f} ms, which is {all_members / one:.2f} times as long"
    )


if __name__ == "__main__":
    main()

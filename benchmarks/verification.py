"""A verification at 512 dimensions, through real gRPC, beside TenSEAL's CKKS recipe. The data are synthetic.

python benchmarks/verification.py
"""

import time
from collections.abc import Callable
from functools import partial

import baselines
import numpy as np
from deployed import new_deployment, services
from threadpoolctl import threadpool_limits

from veilmatch import Client
from veilmatch.evaluation.simulation import traffic
from veilmatch.shared.vectors import unit

DIMENSION, RUNS, QUERIES = 512, 5, 40


def after_a_pause(work: Callable[[], float]) -> float:
    """Does the work after a pause like that between two people at a door."""
    time.sleep(0.1)
    return work()


def main() -> None:
    template, noise = unit(np.random.default_rng(0).normal(size=(2, DIMENSION)))
    probe = unit(template + noise)
    recipe = partial(baselines.Ckks(template).verification, probe)
    with new_deployment() as folder, services(folder), Client.from_profile(folder / "client") as client:
        (staff := client.create_collection("staff", dimension=DIMENSION, threshold=0.4)).enroll("0", template)

        def verify() -> float:
            start, decision = time.perf_counter(), staff.verify("0", probe)
            assert decision
            assert decision.score is None
            return time.perf_counter() - start

        for run in range(1, RUNS + 1):
            paused = np.median([[after_a_pause(work) for work in (verify, recipe)] for _ in range(QUERIES)], axis=0)
            hurried = np.mean([[work() for _ in range(QUERIES)] for work in (verify, recipe)], axis=1)
            for what, (ours, theirs) in (("median after a pause", paused), ("mean back to back", hurried)):
                print(f"Run {run}, {what}: {1000 * ours:.1f} ms, {ours / theirs:.2f} of CKKS's {1000 * theirs:.1f} ms")
        print(
            f"It moves {traffic.measure(client, 'staff', probe, '0').client:,} bytes, in both directions of both links"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

"""64 clients at once against a server with its default limits on load. Every answer is checked. The data are synthetic.

python benchmarks/load.py [SECONDS]
"""

import os
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import running
from threadpoolctl import threadpool_limits

from veilmatch import Client, Embeddings, VeilmatchError
from veilmatch.client.profile import Profile
from veilmatch.evaluation.simulation.deployment import temporary_deployment

CLIENTS, PEOPLE = 64, 500
FACES = np.random.default_rng(0).normal(size=(PEOPLE, 128))


def keep_asking(profile: Profile, until: float, number: int) -> Counter[str]:
    """Makes calls until the given time, and counts the outcomes.

    Most are verifications, half of them by impostors, and the rest are searches and enrolments.
    """
    rng, outcomes = np.random.default_rng(number), Counter[str]()
    with Client(profile) as client:
        opened = cache(client.collection)
        while time.monotonic() < until:
            who, other, kind = int(rng.integers(PEOPLE)), int(rng.integers(PEOPLE)), rng.random()
            try:
                staff = opened("he" if kind < 0.7 else "biohash")
                if kind < 0.01 or kind > 0.99:
                    right = staff.identify(FACES[who]).subjects == [str(who)]
                elif kind < 0.03 or kind > 0.97:
                    right = staff.enroll(str(who), FACES[who], replace=True) == 1
                else:
                    shown = who if other % 2 else other
                    right = staff.verify(str(who), FACES[shown]).accepted == (shown == who)
                outcomes["right" if right else "WRONG"] += 1
            except VeilmatchError as error:
                outcomes[error.reason] += 1
    return outcomes


def main(seconds: float) -> None:
    with (
        temporary_deployment(reveal_scores=True) as deployment,
        deployment.connect() as client,
        threadpool_limits(1),
        ThreadPoolExecutor(CLIENTS) as threads,
    ):
        for scheme in ("he", "biohash"):
            staff = client.create_collection(scheme, scheme=scheme, dimension=128, threshold=0.7, shared_key=True)
            staff.enroll_many(Embeddings(FACES, range(PEOPLE)))
        ask = partial(keep_asking, client._session.profile, time.monotonic() + seconds)
        counts, memory = threads.map(ask, range(CLIENTS)), []
        for _ in range(8):
            time.sleep(seconds / 8)
            memory.append(running.descendants_megabytes(os.getpid()))
        outcomes = sum(counts, Counter[str]())
    print(
        f"{CLIENTS} clients for {seconds:g} s:",
        ", ".join(f"{count:,} {what}" for what, count in outcomes.most_common()),
    )
    print("The services' memory at each eighth, in MB:", ", ".join(f"{each:,.0f}" for each in memory))


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 120)

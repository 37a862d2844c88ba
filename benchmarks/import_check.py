"""What checking the data against themselves adds to a bulk enrolment through real gRPC.

    python benchmarks/import_check.py [TEMPLATES]

The templates are synthetic: 100,000 of 512 dimensions unless given. Each subject has two, which is the most work for
the check.
"""

import sys

import numpy as np
from deployed import cost, new_deployment, services
from threadpoolctl import threadpool_limits

from veilmatch import Client, Embeddings
from veilmatch.inputs.cautions import checked

DIMENSION = 512


def main() -> None:
    people, rng = (int(sys.argv[1]) if len(sys.argv) > 1 else 100_000) // 2, np.random.default_rng(0)
    vectors = rng.normal(size=(people, 1, DIMENSION)) + rng.normal(size=(people, 2, DIMENSION)) / 2
    data = Embeddings(vectors.reshape(-1, DIMENSION), np.arange(people).repeat(2))
    with (
        new_deployment() as folder,
        threadpool_limits(1),
        services(folder),
        Client.from_profile(folder / "client") as client,
    ):
        staff = client.create_collection("staff", dimension=DIMENSION, threshold=0.55)
        check = cost(lambda: checked(data, staff._protector.scores, staff.threshold))
        enrolment = cost(lambda: staff.enroll_many(data, workers=2, force=True))
    print(
        f"The check of {len(data):,} templates takes {check.wall:.1f} s. It adds {check.wall / enrolment.wall:.1%} to "
        f"the time of their enrolment, and {check.cpu / enrolment.cpu:.1%} to its CPU time."
    )


if __name__ == "__main__":
    main()

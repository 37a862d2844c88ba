"""What a desk sees, through real services with blind decisions.

    python benchmarks/people.py directory [PEOPLE]    # the time of the first page and of a search, among 100,000
    python benchmarks/people.py mixing lfw.npz [TRIALS]    # how often an added sample is refused

The directory's people are synthetic. Each has an id as their name, a display name and a note of consent. Their
templates are short and hashed, since a list reads none.

For mixing, a cohort of 1,000 people calibrates the collection for the default targets. Each trial enrols one other
person's first sample, verifies their second, and then tries to add that one, and a stranger's.
"""

import sys
from collections.abc import Callable

import numpy as np
from deployed import cost, new_deployment, services

from veilmatch import Client, Collection, Embeddings, MismatchError
from veilmatch.client.records import directory
from veilmatch.shared.arrays import Floats
from veilmatch.v1.people_pb2 import ListNamesRequest

COHORT = 1_000
_FIRST = ("Ann", "Zoë", "Mohammed", "José", "Priya", "Chidi", "Søren", "Wei", "Olga", "Tomasz")
_LAST = ("Lee", "Okafor", "Müller", "García", "Nguyen", "Haddad", "Smith", "Kowalski", "Sato", "Patel", "Jones")


def time_directory(client: Client, size: int) -> None:
    staff = client.create_collection("staff", scheme="biohash", dimension=64, threshold=0.9, shared_key=True)
    names = {f"e{each:06}": f"{_FIRST[each % len(_FIRST)]} {_LAST[each % len(_LAST)]}-{each}" for each in range(size)}
    everyone = Embeddings(np.random.default_rng(0).normal(size=(size, 64)), list(names))
    staff.enroll_many(everyone, display_names=names, consent="Form 12, signed at induction")
    session, wanted = client._session, f"e{size // 2:06}"
    for what in ("list", "search"):
        request = ListNamesRequest(collection=staff._keys.reference, with_details=what == "search")
        fetched = sum(each.ByteSize() for each in session.server.receive(session.people.ListNames, request))
        print(f"Among {size:,} people, a {what} fetches {fetched / 1e6:.1f} MB")
    jobs: dict[str, Callable[[], directory.People]] = {
        "The first page": staff.people,
        "A search for a name": lambda: staff.people(wanted),
        "A search for a display name": lambda: staff.people("zoe muller"),
    }
    for what, job in jobs.items():
        took = cost(job, times=5)
        print(f"{what}: {took.wall:.2f} s, with {took.cpu:.2f} s of CPU in all processes; {job().total:,} found")


def is_refused(staff: Collection, subject: str, sample: Floats) -> bool:
    try:
        staff.enroll(subject, sample)
    except MismatchError:
        return True
    return False


def count_refusals(client: Client, path: str, trials: int) -> None:
    everyone = list(Embeddings.read(path).by_subject().values())
    people = [everyone[each] for each in np.random.default_rng(0).permutation(len(everyone))]
    cohort = Embeddings(np.vstack(people[:COHORT]), np.repeat(range(COHORT), list(map(len, people[:COHORT]))))
    subjects = [rows for rows in people[COHORT:] if len(rows) > 1][:trials]
    strangers = [rows[0] for rows in people[COHORT:] if len(rows) == 1]
    staff = client.create_collection("staff", calibrate=cohort)
    staff.enroll_many(Embeddings([rows[0] for rows in subjects], range(len(subjects))))
    missed, own, stranger = np.array(
        [
            (not staff.verify(str(at), rows[1]), is_refused(staff, str(at), rows[1]), is_refused(staff, str(at), other))
            for at, (rows, other) in enumerate(zip(subjects, strangers, strict=False))
        ]
    ).T
    print(f"Of {len(own):,} subjects, a stranger's sample was refused for {stranger.sum():,}")
    print(f"Their own was refused for {own.sum():,}, and failed to verify for {missed.sum():,}")
    print(f"Refused although it verified: {(own & ~missed).sum():,}")


def main() -> None:
    with new_deployment() as folder, services(folder), Client.from_profile(folder / "client") as client:
        if sys.argv[1] == "directory":
            time_directory(client, int(sys.argv[2]) if sys.argv[2:] else 100_000)
        else:
            count_refusals(client, sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 1_000)


if __name__ == "__main__":
    main()

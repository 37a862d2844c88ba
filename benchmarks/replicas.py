"""Two servers and two key holders on PostgreSQL: fair shares, and then a kill of one of each. The data are synthetic.

python benchmarks/replicas.py SERVER_DATABASE KEYHOLDER_DATABASE    # two empty ones
"""

import dataclasses
import multiprocessing
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import load
import numpy as np
from threadpoolctl import threadpool_limits

from veilmatch import Client, Embeddings, VeilmatchError
from veilmatch.client.profile import Profile
from veilmatch.deployment.provisioning import provision
from veilmatch.evaluation.simulation.deployment import ServiceProcess
from veilmatch.shared.keys import Key

SECONDS, CLIENTS = 15, 8


def verify_for(profile: Profile, seconds: float, number: int = 0, pause: float = 0) -> list[tuple[float, float, str]]:
    """Returns when each verification began and ended, and its outcome. Every second one is an impostor's."""
    rng, until = np.random.default_rng(number), time.monotonic() + seconds
    found: list[tuple[float, float, str]] = []
    with Client(profile) as client:
        staff = None
        while (start := time.monotonic()) < until:
            who, impostor = int(rng.integers(1, load.PEOPLE)), len(found) % 2
            try:
                staff = staff or client.collection("staff")
                right = staff.verify(str(who), load.FACES[who - impostor]).accepted != impostor
                found.append((start, time.monotonic(), "right" if right else "WRONG"))
            except VeilmatchError as error:
                found.append((start, time.monotonic(), error.reason))
            time.sleep(pause)
    return found


def misbehave(flooding: Profile, idling: Profile, seconds: float) -> None:
    """Loads the services with two greedy credentials.

    One credential verifies from 32 threads. The other opens 32 calls and 8 streams, and sends nothing.
    """

    def silence() -> Iterator[bytes]:
        time.sleep(seconds)
        yield b""

    with Client(idling) as idle, ThreadPoolExecutor(32) as threads, threadpool_limits(1):
        server, paths = idle._session.server, ["VerifySubject"] * 32 + ["Identify"] * 8
        calls: list[Any] = [server.channel.stream_stream(f"/veilmatch.v1.QueryService/{path}") for path in paths]
        held = [call(silence(), metadata=server._metadata) for call in calls]
        done = [each for some in threads.map(partial(verify_for, flooding, seconds), range(32)) for each in some]
    print(f"  The flood got {dict(Counter(each[2] for each in done))}, beside {len(held)} idle calls.")


def median_milliseconds(door: Profile) -> float:
    done = verify_for(door, SECONDS, pause=0.1)
    print(f"  The door got {dict(Counter(each[2] for each in done))}.")
    return 1000 * statistics.median(end - start for start, end, _ in done)


def fair_shares(door: Profile, flooding: Profile, idling: Profile) -> None:
    alone = median_milliseconds(door)
    others = multiprocessing.get_context("spawn").Process(target=misbehave, args=(flooding, idling, SECONDS + 8))
    others.start()
    time.sleep(6)
    crowded = median_milliseconds(door)
    others.join()
    print(f"  The door's median: {alone:.0f} ms alone, and {crowded:.0f} ms beside those: {crowded / alone:.2f} times")


def on_first_replicas(profile: Profile) -> Profile:
    server, keyholder = (
        dataclasses.replace(each, address=each.address.split(",")[0])
        for each in (profile.services.server, profile.services.keyholder)
    )
    return dataclasses.replace(
        profile, services=dataclasses.replace(profile.services, server=server, keyholder=keyholder)
    )


def main(server_database: str, keyholder_database: str) -> None:
    with ExitStack() as stack, threadpool_limits(1):
        folder, anywhere = Path(stack.enter_context(tempfile.TemporaryDirectory())), ("127.0.0.1", 0)
        services = provision(
            folder, anywhere, anywhere, database=server_database, keyholder_database=keyholder_database, evaluation=True
        )
        running = {}
        for command, role in (("serve", "server"), ("keyholder", "keyholder")):
            blind = {f"VEILMATCH_{role.upper()}_REVEAL_SCORES": "false"}
            running[role] = [stack.enter_context(ServiceProcess(command, folder / role, **blind)) for _ in range(2)]
        server, keyholder = (
            dataclasses.replace(getattr(services, role), address=",".join(each.wait_for_address() for each in replicas))
            for role, replicas in running.items()
        )
        profile = Profile(dataclasses.replace(services, server=server, keyholder=keyholder), Key.generate())
        with Client(profile) as admin:
            staff = admin.create_collection("staff", dimension=128, threshold=0.7)
            staff.enroll_many(Embeddings(load.FACES, range(load.PEOPLE)))
            for name in (names := ("door", "flooding", "idling")):
                admin.issue_credential(name, folder / name, rights=["query"], collections=["staff"])
        door, flooding, idling = (Profile.load(folder / name) for name in names)

        print("All three on the first replica of each service, which has to share itself among them:")
        fair_shares(*map(on_first_replicas, (door, flooding, idling)))
        print("The flood on all replicas, so that those which do not see the door take this machine's cores from it:")
        fair_shares(door, flooding, idling)

        killed_at = time.monotonic() + SECONDS / 3
        for replicas in running.values():
            threading.Timer(SECONDS / 3, replicas[0].process.kill).start()
        with ThreadPoolExecutor(CLIENTS) as threads:
            clients = list(threads.map(partial(verify_for, door, SECONDS), range(CLIENTS)))
    resumed = [min(end for start, end, how in each if start > killed_at and how == "right") for each in clients]
    outcomes = Counter(how for each in clients for *_, how in each)
    print(f"With one replica of each killed: {dict(outcomes)}")
    print(f"Each of {CLIENTS} clients had a new query answered within {max(resumed) - killed_at:.1f} s of the kill")


if __name__ == "__main__":
    main(*sys.argv[1:])

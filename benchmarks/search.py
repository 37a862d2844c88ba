"""Encrypted search at 512 dimensions through real gRPC: beside its baselines, with newcomers, and on Dask.

    python benchmarks/search.py [TEMPLATES]

The templates are synthetic: 100,000 unless given, and at least 4,096. It runs on Linux, and needs 6 GB of memory and
4 GB of disk.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path

import baselines
import numpy as np
import running
from deployed import cost, new_deployment, services
from distributed import LocalCluster
from threadpoolctl import threadpool_limits

from veilmatch import Client, Collection, Embeddings
from veilmatch.evaluation.simulation.deployment import ServiceProcess
from veilmatch.shared.arrays import Floats
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.protocol import verification
from veilmatch.shared.vectors import unit
from veilmatch.v1.query_pb2 import IdentifyRequest

DIMENSION, ROUNDS, NEWCOMERS = 512, 5, 1_000
ALL_CORES = os.sched_getaffinity(0)


def search(collection: Collection, probe: Floats) -> None:
    assert collection.identify(probe).subjects == ["0"]


def enroll(folder: Path, gallery: Floats) -> None:
    """Enrols the gallery's rows, each under its number."""
    with Client.from_profile(folder / "client") as client:
        collection = client.create_collection("gallery", dimension=gallery.shape[1], threshold=0.55)
        began, data = time.perf_counter(), Embeddings(gallery, np.arange(len(gallery)))
        collection.enroll_many(data, workers=len(ALL_CORES))
    disk = sum(path.stat().st_size for path in (folder / "server").iterdir())
    print(
        f"{len(gallery):,} templates: enrolled {len(data) / (time.perf_counter() - began):,.0f} a second, "
        f"{disk / len(gallery) / 1000:.1f} kB of disk each"
    )


def compare(collection: Collection, gallery: Floats, probe: Floats) -> None:
    """Prints the speed of a search beside the baselines'.

    Rounds take turns, so that a machine whose speed drifts treats all alike.
    """
    layout, work = Layout(DIMENSION, signs=False), partial(search, collection, probe)
    ckks, read = baselines.Ckks(gallery[0]), baselines.PlainRead(layout, len(gallery))
    by_dimension, rounds = baselines.CiphertextForEachDimension(gallery, probe), []
    for _ in range(ROUNDS):
        two = cost(work)
        running.pin(os.getpid(), {min(ALL_CORES)})
        one = cost(work)
        others = by_dimension.search(), ckks.search(probe, 20), read.search()
        running.pin(os.getpid(), ALL_CORES)
        rounds.append([*(each / len(gallery) for each in (one.cpu, one.wall, two.wall)), *others])
    ours, one_core, all_cores, hers, dot, plain = np.median(rounds, axis=0)
    query = IdentifyRequest()
    verification.ask(query, collection._protector.protection(), np.zeros(DIMENSION, np.int64))
    print(f"Search: {1 / ours:,.0f} templates a second of CPU, all three parties counted")
    print(f"  the query: {query.ByteSize() / 1e3:.0f} kB")
    print(f"  one ciphertext a dimension: {1 / hers:,.0f}, so {hers / ours:.1f} times as fast")
    print(f"  the dot loop: {1 / dot:,.1f}, so {dot / ours:,.0f} times as fast")
    print(f"  one plain read of the blocks: {1 / plain:,.0f}, so {ours / plain:.1f} times its CPU")
    print(f"  {len(ALL_CORES)} cores: {1 / all_cores:,.0f} a second, {one_core / all_cores:.2f} times one core")


def with_newcomers(folder: Path, collection: Collection, newcomers: Floats, probe: Floats) -> None:
    """Times a search before and after newcomers enrol, while a gateway packs them.

    Nobody gives a command, and `cost` waits until the gateway has stopped packing.
    """
    work = partial(search, collection, probe)
    with ServiceProcess("gateway", folder / "client", "--listen", "127.0.0.1:0") as gateway:
        gateway.wait_for_address()
        before, start = cost(work, ROUNDS), time.perf_counter()
        for number, each in enumerate(newcomers):
            collection.enroll(f"new {number}", each)
        enrolled = time.perf_counter()
        time.sleep(2.5)
        running.cpu_seconds_when_idle()
        packed, after = time.perf_counter(), cost(work, ROUNDS)
    print(
        f"{len(newcomers):,} single enrolments took {enrolled - start:.0f} s. {packed - enrolled:.0f} s later a search "
        f"took {after.wall:.2f} s, {after.wall / before.wall:.2f} times what it did"
    )


def on_dask(folder: Path, probe: Floats) -> float:
    """Returns the seconds of a search on two workers, once they have the blocks.

    They share the cores with the services.
    """
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,  # type: ignore[no-untyped-call]
        services(folder, VEILMATCH_SERVER_SCHEDULER=cluster.scheduler_address),
        Client.from_profile(folder / "client") as client,
    ):
        work, walls = partial(search, client.collection("gallery"), probe), []
        for _ in range(1 + ROUNDS):
            start = time.perf_counter()
            work()
            walls.append(time.perf_counter() - start)
    return float(np.median(walls[1:]))


def main() -> None:
    count, rng = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000, np.random.default_rng(0)
    gallery, newcomers = (unit(rng.normal(size=(each, DIMENSION))) for each in (count, NEWCOMERS))
    probe = unit(gallery[0] + unit(rng.normal(size=DIMENSION)))
    with new_deployment() as folder, threadpool_limits(1):
        with services(folder):
            enroll(folder, gallery)
        with services(folder) as seconds, Client.from_profile(folder / "client") as client:
            work = partial(search, collection := client.collection("gallery"), probe)
            first, later, held = cost(work), cost(work, ROUNDS), running.descendants_megabytes(os.getpid())
            print(f"The services start in {seconds:.1f} s, and hold {held:,.0f} MB")
            print(f"A search takes {later.wall:.2f} s, and the first {first.wall / later.wall:.2f} times that")
            compare(collection, gallery, probe)
            with_newcomers(folder, collection, newcomers, probe)
        seconds = on_dask(folder, probe)
        print(f"On Dask with two workers a search takes {seconds:.2f} s, {seconds / later.wall:.2f} times as long")


if __name__ == "__main__":
    main()

"""Encrypted search of 100,000 and then 1,000,000 synthetic templates of 128 dimensions: time and memory.

    python benchmarks/million.py

It runs on Linux, and needs 10 GB of memory and 10 GB of disk.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import running
from deployed import new_deployment, services
from search import enroll
from threadpoolctl import threadpool_limits

from veilmatch.shared.arrays import Floats
from veilmatch.shared.vectors import unit

FEW, MANY, DIMENSION = 100_000, 1_000_000, 128
CLIENT = """
import statistics, sys, time, numpy, veilmatch
probe, seconds = numpy.load(sys.argv[1] + "/probe.npy"), []
with veilmatch.Client.from_profile(sys.argv[1] + "/client") as client:
    gallery = client.collection("gallery")
    for _ in range(6):
        time.sleep(1)
        start = time.perf_counter()
        assert gallery.identify(probe).subjects == ["0"]
        seconds.append(time.perf_counter() - start)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(seconds[0], statistics.median(seconds[1:]), int(peak.split()[1]) * 1024 / 1e6)
"""


def measure(folder: Path, probe: Floats) -> float:
    """The client is a process of its own, so that its peak of memory is that of searching."""
    with services(folder) as start_seconds:
        np.save(folder / "probe.npy", probe)
        first, later, client = map(float, subprocess.check_output([sys.executable, "-c", CLIENT, folder]).split())
        held = sum(map(running.megabytes, running.children(os.getpid())))
    print(f"  The services start in {start_seconds:.0f} s. A search takes {later:.2f} s, and the first {first:.2f} s.")
    print(f"  At their peaks the services hold {held:,.0f} MB, and the client {client:.0f} MB.")
    return later


def main() -> None:
    gallery, seconds = unit(np.random.default_rng(0).normal(size=(MANY, DIMENSION))), []
    with new_deployment() as folder, threadpool_limits(1):
        for start, count in ((0, FEW), (FEW, MANY)):
            with services(folder):
                enroll(folder, gallery[:count], start)
            seconds.append(measure(folder, gallery[0]))
    print(f"Ten times the templates take {seconds[1] / seconds[0]:.1f} times as long")


if __name__ == "__main__":
    main()

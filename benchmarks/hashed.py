"""Hashed search of 100,000 synthetic templates through real gRPC, in this tree and in an earlier commit.

python benchmarks/hashed.py COMMIT [SCHEME]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
import statistics, sys, time, numpy as np, veilmatch
from veilmatch.evaluation.simulation.deployment import throwaway_deployment
faces, seconds = np.random.default_rng(0).normal(size=(100_000, 512)), []
with throwaway_deployment(veilmatch.Key.generate()) as deployment:
    gallery = deployment.client.create_collection(
        "gallery", scheme=sys.argv[1], dimension=512, threshold=0.9, shared_key=True
    )
    gallery.enroll_many(veilmatch.Embeddings(faces, range(len(faces))))
    for number in range(7):
        start = time.perf_counter()
        assert gallery.identify(faces[number]).subjects == [str(number)]
        seconds.append(time.perf_counter() - start)
print(statistics.median(seconds))
"""


def seconds(source: Path, scheme: str) -> float:
    command = [sys.executable, "-P", "-c", PROGRAM, scheme]
    return float(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(source)}))


def main(commit: str, scheme: str = "biohash") -> None:
    root = Path(__file__).resolve().parents[1]
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=root)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        then, now = (seconds(each / "src", scheme) for each in (Path(folder), root))
    print(f"{scheme}: {1000 * now:.1f} ms, against {1000 * then:,.0f} ms at {commit}: {then / now:.0f} times as fast")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Bulk enrolment and search of synthetic templates through real gRPC, in this tree and in an earlier commit.

    python benchmarks/releases.py COMMIT TEMPLATES DIMENSION [SCHEME]

Both deployments run at once and take turns to search, so that a machine whose speed drifts treats them alike. It runs
on Linux. A million templates of 128 dimensions need 16 GB of memory and 20 GB of disk.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import running

ROOT, ROUNDS = Path(__file__).resolve().parents[1], 7
DEPLOYMENT = """
import sys, time, numpy, veilmatch
from deployed import new_deployment, services
count, dimension, scheme = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
if __name__ == "__main__":
    with new_deployment() as folder:
        with services(folder), veilmatch.Client.from_profile(folder / "client") as client:
            faces = numpy.random.default_rng(0).normal(size=(count, dimension))
            numpy.save(folder / "probe.npy", faces[0])
            gallery = client.create_collection("g", scheme=scheme, dimension=dimension, threshold=0.7, shared_key=True)
            start = time.perf_counter()
            gallery.enroll_many(veilmatch.Embeddings(faces, range(count)), workers=2)
            rate = count / (time.perf_counter() - start)
        del faces
        with services(folder):
            print(folder, rate, flush=True)
            sys.stdin.read()
"""
CLIENT = """
import sys, time, numpy, veilmatch
with veilmatch.Client.from_profile(sys.argv[1] + "/client") as client:
    gallery, probe = client.collection("g"), numpy.load(sys.argv[1] + "/probe.npy")
    for _ in sys.stdin:
        start = time.perf_counter()
        assert gallery.identify(probe).subjects == ["0"]
        print(time.perf_counter() - start, flush=True)
"""
"""The client is a process of its own, so that its peak of memory is that of searching."""


@contextmanager
def program(source: Path, text: str, *arguments: str) -> Iterator["subprocess.Popen[str]"]:
    environment = os.environ | {"PYTHONPATH": f"{source}:{source.with_name('benchmarks')}", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-c", text, *arguments]
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield process


@contextmanager
def source_of(commit: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "src", "benchmarks"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        yield Path(folder, "src")


def answer(process: "subprocess.Popen[str]") -> list[str]:
    assert process.stdout
    return process.stdout.readline().split()


def search(client: "subprocess.Popen[str]") -> float:
    time.sleep(1)
    print(file=client.stdin, flush=True)
    return float(answer(client)[0])


def main(commit: str, templates: str, dimension: str, scheme: str = "he") -> None:
    deployments, clients, rates = [], [], []
    with ExitStack() as stack:
        for source in (stack.enter_context(source_of(commit)), ROOT / "src"):
            deployments.append(stack.enter_context(program(source, DEPLOYMENT, templates, dimension, scheme)))
            folder, rate = answer(deployments[-1])
            rates.append(float(rate))
            clients.append(stack.enter_context(program(source, CLIENT, folder)))
        _, *rounds = ([search(each) for each in clients] for _ in range(1 + ROUNDS))
        figures = {
            "enrolled a second": rates,
            "ms a search": [1000 * statistics.median(each) for each in zip(*rounds, strict=True)],
            "MB at the services' peaks": [
                sum(map(running.megabytes, running.children(each.pid))) for each in deployments
            ],
            "MB at the client's peak": [running.megabytes(each.pid) for each in clients],
        }
    for what, (then, now) in figures.items():
        print(f"{now:,.0f} {what}, against {then:,.0f} at {commit}: {now / then:.2f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])

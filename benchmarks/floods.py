"""What one API key's flood does to another key's verifications, and to the gateway's memory.

python benchmarks/floods.py EXTRACTOR MODEL_DIR FACE_PHOTO [SECONDS]

Each flood comes from a process of its own, on the same cores. The other key is timed alone before and after it.
"""

import base64
import http.client
import io
import json
import multiprocessing
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import running
from PIL import Image

from veilmatch import Client, Extractor
from veilmatch.evaluation.simulation.deployment import ServiceProcess, running_deployment

BODY_BYTES = 16_000_000
Answer = tuple[str, float]


def saved(image: Image.Image, kind: str) -> bytes:
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def floods() -> Iterator[tuple[str, int, str, bytes]]:
    """Yields each flood's name, its number of senders, its call and its body. Without a body, headers never end."""
    room = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8))
    start = b'{"subject": "ann", "sample": {"embedding": ['
    yield "16 MB of empty lists", 4, "verify", start + b"[]," * (BODY_BYTES // 3) + b"[]]}}"
    yield "16 MB of floats", 20, "verify", start + b"0.1," * (BODY_BYTES // 4) + b"1]}}"
    most = {"subject": "ann", "samples": [{"embedding": [0.123456789] * 4_096}] * 16}
    yield "as many floats as are read", 20, "enroll", json.dumps(most).encode()
    text = {"subject": "ann", "sample": {"photo": base64.b64encode(bytes(BODY_BYTES * 3 // 4)).decode()}}
    yield "16 MB of base64", 20, "verify", json.dumps(text).encode()
    yield "blank 1080p frames", 4, "verify", saved(Image.new("RGB", (1_920, 1_080), "grey"), "JPEG")
    yield "1080p frames without a face", 4, "verify", saved(room.resize((1_920, 1_080)), "JPEG")
    yield "blank PNGs of 79 megapixels", 4, "verify", saved(Image.new("L", (8_900, 8_900)), "PNG")
    yield "JPEGs of 79 megapixels", 4, "verify", saved(room.resize((8_900, 8_900), Image.Resampling.NEAREST), "JPEG")
    largest = room.convert("RGBA").resize((3_600, 3_600), Image.Resampling.NEAREST)
    yield "PNGs of 13 megapixels with alpha", 4, "verify", saved(largest, "PNG")
    yield "headers that never end", 900, "verify", b""


def post(connection: http.client.HTTPConnection, key: str, call: str, body: bytes) -> Answer:
    start, headers = time.perf_counter(), {"Authorization": f"Bearer {key}", "Veilmatch-Subject": "ann"}
    connection.request("POST", f"/v1/collections/staff/{call}", body, headers)
    found = json.load(response := connection.getresponse())
    return f"{response.status} {found.get('detail', found.get('accepted'))}", time.perf_counter() - start


def flood(address: str, key: str, senders: int, call: str, body: bytes, seconds: float) -> list[Answer]:
    def send(_: int) -> list[Answer]:
        answers = []
        with closing(http.client.HTTPConnection(address)) as connection:
            while time.monotonic() < end:
                answers.append(post(connection, key, call, body))
        return answers

    end, (host, port) = time.monotonic() + seconds, address.split(":")
    with ExitStack() as stack:
        if body:
            threads = stack.enter_context(ThreadPoolExecutor(senders))
            return [each for answers in threads.map(send, range(senders)) for each in answers]
        for _ in range(senders):
            with suppress(ConnectionError):
                stack.enter_context(socket.create_connection((host, int(port)))).sendall(b"POST / HTTP/1.1\r\nHo")
        time.sleep(max(end - time.monotonic(), 0))
        return []


def main(extractor: str, models: str, photo: Path, seconds: float) -> None:
    def timed(length: float) -> list[list[float]]:
        """Returns rows of two times, of a verification by an embedding and of one by a photo."""
        rows, end = list[list[float]](), time.monotonic() + length
        with closing(http.client.HTTPConnection(address)) as connection:
            while not rows or time.monotonic() < end:
                answers = [post(connection, door, "verify", each) for each in bodies]
                assert all(said == "200 True" for said, _ in answers), answers
                rows.append([took for _, took in answers])
                time.sleep(0.05)
        return rows

    embedding = Extractor(extractor, model_dir=models).embed(photo).tolist()
    bodies = json.dumps({"subject": "ann", "sample": {"embedding": embedding}}).encode(), photo.read_bytes()
    with ExitStack() as stack:
        profile = stack.enter_context(running_deployment(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        client = stack.enter_context(Client.from_profile(profile, model_dir=models))
        client.create_collection("staff", extractor=extractor, threshold=0.95).enroll("ann", photo)
        door, flooder = (client.issue_api_key(each, rights=["verify", "enroll"]) for each in ("door", "flooder"))
        options = "--listen", "127.0.0.1:0", "--model-dir", models
        gateway = stack.enter_context(ServiceProcess("gateway", profile, *options))
        sender = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        address = gateway.wait_for_address().removeprefix("http://")
        sender.submit(flood, address, flooder, 0, "", b"", 0).result()
        timed(1)
        for name, senders, call, body in floods():
            Path(f"/proc/{gateway.process.pid}/clear_refs").write_text("5")  # This resets its peak.
            alone = timed(seconds / 4)
            flooding = sender.submit(flood, address, flooder, senders, call, body, seconds + 0.5)
            time.sleep(0.5)
            beside, answers = timed(seconds), flooding.result()
            usual = np.median(alone + timed(seconds / 4), axis=0)
            ratios, peak = np.median(beside, axis=0) / usual, running.megabytes(gateway.process.pid)
            print(f"{senders} senders of {name}: the gateway's peak is {peak:.0f} MB")
            for kind, ratio, took in zip(("an embedding", "a photo"), ratios, usual, strict=True):
                print(f"  By {kind}, the median of {len(beside)} is {ratio:.1f} times the {1000 * took:.0f} ms alone")
            for said, number in Counter(said for said, _ in answers).most_common(2):
                median = np.median([took for each, took in answers if each == said])
                print(f"  {number} refused after a median of {median:.2f} s: {said}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), float(sys.argv[4]) if sys.argv[4:] else 6)

"""What the gateway adds to a verification, the traffic of each path, a slow link, and 64 devices at once.

python benchmarks/gateway.py [SECONDS]

The data are synthetic, of 128 dimensions. Decisions are blind, and the gateway serves TLS.
"""

import http.client
import json
import queue
import socket
import ssl
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from veilmatch import Client, Embeddings, Sealed
from veilmatch.client.decisions import DecisionKeys
from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.simulation import traffic
from veilmatch.evaluation.simulation.deployment import ServiceProcess, running_deployment
from veilmatch.shared.protocol import sealed

DEVICES, PEOPLE, ROUNDS = 64, 5_000, 60
ROUND_TRIP, BYTES_A_SECOND = 0.040, 10e6 / 8
FACES = np.random.default_rng(0).normal(size=(PEOPLE, 128)).astype(np.float32).astype(np.float64)


class SlowLink(traffic.Relay):
    def chunks(self, source: socket.socket) -> Iterator[bytes]:
        arrivals: queue.Queue[tuple[float, bytes]] = queue.Queue()

        def send() -> None:
            free_at = 0.0
            with suppress(OSError):
                for chunk in traffic.Relay.chunks(self, source):
                    free_at = max(free_at, time.perf_counter()) + len(chunk) / BYTES_A_SECOND
                    arrivals.put((free_at + ROUND_TRIP / 2, chunk))
            arrivals.put((0, b""))

        threading.Thread(target=send, daemon=True).start()
        while (arrival := arrivals.get())[1]:
            time.sleep(max(arrival[0] - time.perf_counter(), 0))
            yield arrival[1]


class Device:
    def __init__(self, address: str, profile: Path, api_key: str) -> None:
        trust = ssl.create_default_context(cafile=profile / "server.crt")
        self._http = http.client.HTTPSConnection(address, context=trust, timeout=120)
        self._key, self._pinned, self.body_bytes = api_key, [DecisionKeys.load(profile).server], 0

    def close(self) -> None:
        self._http.close()

    def post(self, call: str, **body: object) -> Any:
        sent = json.dumps(body, separators=(",", ":")).encode()
        self._http.request("POST", f"/v1/collections/staff/{call}", sent, {"Authorization": f"Bearer {self._key}"})
        answer = self._http.getresponse().read()
        self.body_bytes += len(sent) + len(answer)
        return json.loads(answer)

    def ask(self, call: str, face: int, seal: bool, **claim: str) -> Any:
        if not seal:
            return self.post(call, sample={"embedding": FACES[face].tolist()}, **claim)
        if "reason" in (challenge := self.post("challenge", purpose=call, **claim)):
            return challenge
        return self.post(call, sample={"sealed": self.seal(face, challenge)}, **claim)

    def seal(self, face: int, challenge: object) -> str:
        return sealed.seal(FACES[face], sealed.Challenge.model_validate_json(json.dumps(challenge)), self._pinned)


def medians(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Returns each call's median in milliseconds. The calls take turns, so that all meet the same machine."""
    seconds = np.zeros((rounds, len(calls)))
    for row in seconds:
        for column, call in enumerate(calls.values()):
            time.sleep(0.03)
            start = time.perf_counter()
            call()
            row[column] = time.perf_counter() - start
    return dict(zip(calls, 1000 * np.median(seconds, axis=0), strict=True))


def keep_asking(until: float, number: int, device: Device) -> Counter[str]:
    """Verifies until the given time, and counts the outcomes.

    Half of the samples are sealed, and half are impostors'.
    """
    rng, outcomes = np.random.default_rng(number), Counter[str]()
    while time.monotonic() < until:
        who, other, seal, genuine = map(int, rng.integers([PEOPLE, PEOPLE, 2, 2]))
        shown = who if genuine else other
        answer = device.ask("verify", shown, bool(seal), subject=str(who))
        outcomes[answer.get("reason") or ("right" if answer["accepted"] == (shown == who) else "WRONG")] += 1
    return outcomes


def main(seconds: float) -> None:
    with ExitStack() as stack, threadpool_limits(1):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        profile = stack.enter_context(running_deployment(folder))
        client = stack.enter_context(Client.from_profile(profile))
        staff = client.create_collection("staff", dimension=128, threshold=0.7)
        staff.enroll_many(Embeddings(FACES, range(PEOPLE)))
        staff.create_group("16", FACES[:16], cohort=synthesise(400, seed=1, dimension=128), false_positive_rate=0.05)
        tls = ["--certificate", str(folder / "server/tls.crt"), "--private-key", str(folder / "server/tls.key")]
        gateway = stack.enter_context(ServiceProcess("gateway", profile, "--listen", "127.0.0.1:0", *tls))
        address = gateway.wait_for_address().removeprefix("https://")
        keys = [client.issue_api_key(f"door-{number}", rights=["query"]) for number in range(DEVICES)]
        near = Device(address, profile, keys[0])

        times = medians(
            {
                "SDK, embedding": partial(staff.verify, "7", FACES[7]),
                "gateway, embedding": partial(near.ask, "verify", 7, False, subject="7"),
                "SDK, sealed": lambda: staff.verify("7", Sealed(near.seal(7, staff.challenge("verify", "7")))),
                "gateway, sealed": partial(near.ask, "verify", 7, True, subject="7"),
            },
            ROUNDS,
        )
        for sample in ("embedding", "sealed"):
            alone, through = times[f"SDK, {sample}"], times[f"gateway, {sample}"]
            print(f"A verification, {sample}: {alone:.1f} ms by the SDK, {through:.1f} ms through the gateway")
            print(f"The gateway adds {through / alone - 1:.0%}")

        for subject in ("7", None):
            found = traffic.measure(client, "staff", FACES[7], subject)
            print(f"A {'verification' if subject else f'search of {PEOPLE:,}'} at the client: {found.client:,} bytes")
        for number in range(20):
            staff.enroll(f"newcomer {number}", -FACES[number])
        print(f"The search after 20 single enrolments: {traffic.measure(client, 'staff', FACES[7]).client:,} bytes")
        for call, claim in (("verify", {"subject": "7"}), ("identify", {}), ("verify", {"group": "16"})):
            for seal in (False, True):
                near.body_bytes = 0
                assert "token" in near.ask(call, 7, seal, **claim)
                print(f"{call} {claim} at a device, {'sealed' if seal else 'embedding'}: {near.body_bytes:,} bytes")

        slow = stack.enter_context(closing(SlowLink(address))).address
        far = Device(slow, profile, keys[0])
        times = medians(
            {
                "near": partial(near.ask, "verify", 7, True, subject="7"),
                "an open": partial(far.ask, "verify", 7, True, subject="7"),
                "a new": lambda: Device(slow, profile, keys[0]).ask("verify", 7, True, subject="7"),
            },
            15,
        )
        for path, handshake in (("an open", 0), ("a new", ROUND_TRIP)):  # The relay cannot delay TCP's own handshake.
            network = times[path] - times["near"] + 1000 * handshake
            print(f"The network's part of a sealed verification, on {path} connection: {network:.0f} ms")

        devices, threads = [Device(address, profile, key) for key in keys], ThreadPoolExecutor(DEVICES)
        counts = threads.map(partial(keep_asking, time.monotonic() + seconds), range(DEVICES), devices)
        outcomes = ", ".join(f"{count:,} {what}" for what, count in sum(counts, Counter[str]()).most_common())
        print(f"{DEVICES} devices for {seconds:g} s: {outcomes}")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 60)

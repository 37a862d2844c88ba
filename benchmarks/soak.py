"""Whether a service's memory or tables grow under mixed requests, while the number of people stays the same.

python benchmarks/soak.py [REQUESTS]

The data are synthetic, of 128 dimensions, and the settings are the defaults. Eight devices call one gateway. What
stops a replay is kept for a day, so at the end the clocks of the three processes are put forward by 25 hours.
"""

import json
import os
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import running
from gateway import FACES, Device

from veilmatch import Client, Embeddings
from veilmatch.evaluation.simulation.deployment import ServiceProcess, running_deployment

DEVICES, PEOPLE, REQUESTS_A_ROUND = 8, 2_000, 1_000
SKIPPING_A_DAY = """
import signal, time
signal.signal(signal.SIGUSR1, lambda *_: setattr(time, "time", lambda real=time.time: real() + 25 * 3600))
"""
MIX = {
    "verify": 55,
    "sealed": 10,
    "impostor": 1,
    "group": 5,
    "identify": 5,
    "replace": 3,
    "leave and return": 1,
    "unused challenge": 5,
    "unknown subject": 5,
    "bad body": 5,
    "unknown key": 5,
}


def is_answered_rightly(kind: str, device: Device, who: int, stranger: Device) -> bool:
    subject, sample = str(who), {"embedding": FACES[who].tolist()}
    found: Any
    match kind:
        case "verify" | "sealed":
            found = device.ask("verify", who, kind == "sealed", subject=subject).get("accepted")
        case "impostor":
            found = device.ask("verify", -1, False, subject=subject).get("accepted") is False
        case "group":
            found = device.ask("verify", PEOPLE + who % 50, False, group="crew").get("accepted")
        case "identify":
            found = device.ask("identify", who, False).get("subjects") == [subject]
        case "replace":
            found = device.post("enroll", subject=subject, samples=[sample], replace=True).get("templates") == 1
        case "leave and return":
            device.post("revoke", subject=subject)
            found = device.post("enroll", subject=subject, samples=[sample]).get("templates") == 1
        case "unused challenge":
            found = "reason" not in device.post("challenge", purpose="verify", subject=subject)
        case "unknown subject":
            found = device.post("revoke", subject=os.urandom(8).hex()).get("reason") == "UNKNOWN_SUBJECT"
        case "bad body":
            found = device.post("verify", sample=[[]] * who).get("reason") == "INVALID_INPUT"
        case _:
            with closing(stranger):  # It connects anew each time.
                found = stranger.ask("verify", who, False, subject=subject).get("reason") == "UNAUTHENTICATED"
    return bool(found)


def rows(folder: Path) -> dict[str, int]:
    found = {}
    for file in sorted(folder.glob("*/*.db")):
        with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as database:
            for (table,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
                found[f"{file.parent.name}.{table}"] = database.execute(f'SELECT count(*) FROM "{table}"').fetchone()[0]
    return found


def memory() -> str:
    commands = {Path(f"/proc/{pid}/cmdline").read_text().split("\0")[4]: pid for pid in running.children(os.getpid())}
    return ", ".join(f"{name} {running.megabytes(pid, 'VmRSS'):.0f} MB" for name, pid in sorted(commands.items()))


def main(requests: int) -> None:
    def visit(number: int) -> list[str]:
        """Makes one device's requests of a round, and returns the kinds that were answered wrongly.

        Each device has people of its own, so that none is asked for while another device enrols them again.
        """
        rng = np.random.default_rng([number, done])
        kinds = rng.choice(list(MIX), REQUESTS_A_ROUND // DEVICES, p=np.array(list(MIX.values())) / sum(MIX.values()))
        people = rng.choice(range(number, PEOPLE, DEVICES), len(kinds)).tolist()
        door, stranger = (Device(address, profile, key) for key in (keys[number], revoked))
        with closing(door):
            return [k for k, who in zip(kinds, people, strict=True) if not is_answered_rightly(k, door, who, stranger)]

    def report(when: str) -> None:
        grown = {table: count - first[table] for table, count in rows(folder).items() if count != first[table]}
        size = (folder / "server/server.db").stat().st_size / 1e6
        print(f"{when}: {memory()}; server.db {size:.0f} MB; further rows {json.dumps(grown)}", flush=True)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "sitecustomize.py").write_text(SKIPPING_A_DAY)
        os.environ["PYTHONPATH"] = os.pathsep.join([str(folder), *sys.path[1:]])
        profile = stack.enter_context(running_deployment(folder))
        client = stack.enter_context(Client.from_profile(profile))
        staff = client.create_collection("staff", dimension=128, threshold=0.7)
        staff.enroll_many(Embeddings(FACES[: PEOPLE + 50], range(PEOPLE + 50)))
        staff.create_group("crew", subjects=[str(PEOPLE + each) for each in range(50)])
        revoked, *keys = (client.issue_api_key(f"door-{n}", rights=["query", "enroll"]) for n in range(DEVICES + 1))
        client.revoke_credential("door-0")
        tls = ["--certificate", str(folder / "server/tls.crt"), "--private-key", str(folder / "server/tls.key")]
        gateway = stack.enter_context(ServiceProcess("gateway", profile, "--listen", "127.0.0.1:0", *tls))
        address, first, wrong = gateway.wait_for_address().removeprefix("https://"), rows(folder), Counter[str]()
        threads = stack.enter_context(ThreadPoolExecutor(DEVICES))
        report("At the start")
        for done in range(REQUESTS_A_ROUND, requests + 1, REQUESTS_A_ROUND):
            wrong.update(str(kind) for kinds in threads.map(visit, range(DEVICES)) for kind in kinds)
            report(f"After {done:,} requests, with {dict(wrong) or 'none'} failed or wrong")
        for pid in running.children(os.getpid()):
            os.kill(pid, signal.SIGUSR1)
        time.sleep(65)  # The gateway erases leavers once a minute.
        visit(0)  # Old rows are deleted when new ones are written.
        report(f"A day later, after {REQUESTS_A_ROUND // DEVICES} more requests")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20_000)

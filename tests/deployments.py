"""Real services as processes, and calls to them that go round the SDK's own checks."""

import os
import resource
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from functools import partial

import numpy as np
import psycopg

from veilmatch.client.profile import ClientSettings, create_profile
from veilmatch.deployment.provisioning import provision
from veilmatch.evaluation.simulation.deployment import ServiceProcess
from veilmatch.server.storage.tables import SERVER
from veilmatch.v1 import common_pb2, keyholder_pb2, maintenance_pb2, query_pb2

FACES = np.random.default_rng(0).normal(size=(40, 8))
"""Few dimensions make few pieces, and so quick tests."""

WITH_SHORT_PRACTICE = """
from veilmatch.cli.app import main
from veilmatch.evaluation.auditing.attacks import practice
from veilmatch.evaluation.groups import privacy
practice._ROUNDS, privacy._PRODUCTS_FOR_EACH_KIND = 32, 900
main()
"""
WITH_FEW_GROUPS = """
from veilmatch.cli.app import main
from veilmatch.evaluation.simulation import membership
membership.SIZES, membership._MOST_GROUPS, membership._TIMED_CALLS = (4, 16), 2, 2
main()
"""


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def until(condition):
    for _ in range(300):
        if condition():
            return True
        time.sleep(0.05)
    return False


def run_cli(*arguments, program=None, **options):
    command = [sys.executable, *(["-c", program] if program else ["-m", "veilmatch"]), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False, **options)


def administer_postgres(statement):
    with psycopg.connect(os.environ["VEILMATCH_TEST_POSTGRES"], autocommit=True) as connection:
        connection.execute(statement)


class Running:
    """A server and a key holder, with the default settings unless asked otherwise.

    With `unlimited`, no number of attempts or failures reaches a limit. With `reveal_scores`, it is a deployment for
    evaluation, which is unlimited too.
    """

    def __init__(self, folder, *, unlimited=False, reveal_scores=False, database="", keyholder_database=""):
        self.folder, self.profile, self.services = folder, folder / "client", {}
        addresses = [("127.0.0.1", port) for port in free_ports()]
        databases = {"database": database, "keyholder_database": keyholder_database}
        create_profile(self.profile, provision(folder, *addresses, evaluation=unlimited or reveal_scores, **databases))
        self.database = database
        if unlimited and not reveal_scores:
            for role in ("server", "keyholder"):
                edit(folder / role / f"{role}.toml", "reveal_scores = true", "reveal_scores = false")
        edit(folder / "server/server.toml", "workers = 0", "workers = 1")

    def start(self, *roles, **variables):
        for role in roles:
            self.services[role] = ServiceProcess("serve" if role == "server" else role, self.folder / role, **variables)
        for role in roles:
            self.services[role].wait_for_address()

    def kill(self, role):
        with self.services.pop(role) as service:
            service.process.kill()

    def restart(self, role, **variables):
        self.kill(role)
        self.start(role, **variables)

    def address(self, role):
        return getattr(ClientSettings.load(self.profile), role)

    def sql(self, query):
        with closing(SERVER.open(self.folder / "server/server.db", self.database)) as database, database.read() as read:
            return read.exec_driver_sql(query).all()

    @contextmanager
    def broken_database(self):
        """PostgreSQL drops and refuses connections. For SQLite, the server can write no byte more."""
        if self.database:
            name = self.database.rpartition("/")[2]
            administer_postgres(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            administer_postgres(
                f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
            )
            undo = partial(administer_postgres, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        else:
            limit = partial(resource.prlimit, self.services["server"].process.pid, resource.RLIMIT_FSIZE)
            undo = partial(limit, limit((0, resource.RLIM_INFINITY)))
        try:
            yield
        finally:
            undo()

    def __enter__(self):
        self.start("server", "keyholder")
        return self

    def __exit__(self, *exception):
        for service in self.services.values():
            service.__exit__()


class Proxy:
    """Passes TCP on to a port of this machine. A frozen connection passes nothing and reports nothing, like one that
    a router has forgotten."""

    def __init__(self, port):
        self.target, self.frozen, self.sockets = port, set(), [socket.create_server(("127.0.0.1", 0))]
        self.port, self.freezing_new = self.sockets[0].getsockname()[1], False
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while near := self.sockets[0].accept()[0]:
                try:
                    far = socket.create_connection(("127.0.0.1", self.target))
                except OSError:
                    near.close()
                    continue
                self.sockets += [near, far]
                self.frozen |= {near, far} if self.freezing_new else set()
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                while source in self.frozen:
                    time.sleep(0.05)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def freeze(self, *, new_too=False):
        self.frozen, self.freezing_new = set(self.sockets), new_too

    def thaw(self):
        self.frozen, self.freezing_new = set(), False

    def close(self):
        self.thaw()
        for each in self.sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


class Raw:
    """A client that sends whatever it likes to one collection."""

    def __init__(self, collection):
        self.collection, self.session, self.reference = collection, collection._session, collection._keys.reference
        self.protector = collection._protector

    def pseudonym(self, subject):
        return bytes.fromhex(self.collection.pseudonym(subject))

    def code(self, subject, sample):
        pseudonym = self.pseudonym(subject)
        key_id = self.collection._key_id(pseudonym)
        code = self.protector.codes(np.atleast_2d(sample), pseudonym, key_id)[0]
        return self.protector.protection().write(code, key_id)

    def encrypted(self, slots):
        return common_pb2.ProtectedCode(ciphertext=self.protector.protection().write_slots(slots))

    def query(self, subject, probe):
        request = query_pb2.VerifySubjectRequest(
            collection=self.reference, pseudonym=self.pseudonym(subject), probe=probe, nonce=os.urandom(16)
        )
        return self.session.server.call(self.session.query.VerifySubject, request).outcome

    def decide(self, result):
        answer = self.session.keyholder.call(self.session.opening.Decide, keyholder_pb2.DecideRequest(result=result))
        return common_pb2.Decision.FromString(answer.decision.body)

    def enrollment(self, method, request):
        return self.session.server.call(getattr(self.session.enrollment, method), request)


class Carrier:
    """An administrator's client that takes a repacking one step at a time."""

    def __init__(self, collection):
        self.session, self.name = collection._session, collection.name

    def begin(self):
        request = maintenance_pb2.BeginRepackRequest(collection=self.name)
        return [each.parcel for each in self.session.server.receive(self.session.maintenance.BeginRepack, request)]

    def repack(self, parcels):
        requests = [keyholder_pb2.RepackRequest(parcel=parcel) for parcel in parcels]
        return [
            each.parcel for each in self.session.keyholder.exchange(self.session.opening.Repack, requests, once=True)
        ]

    def finish(self, parcels):
        requests = [maintenance_pb2.FinishRepackRequest(parcel=parcel) for parcel in parcels]
        self.session.server.send(self.session.maintenance.FinishRepack, requests)

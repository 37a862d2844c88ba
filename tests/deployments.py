"""Real services as processes, and calls to them that go round the SDK's own checks."""

import os
import resource
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import psycopg

from veilmatch.client.profile import Profile
from veilmatch.evaluation.simulation.deployment import Deployment
from veilmatch.evaluation.simulation.traffic import Relay
from veilmatch.evaluation.stolen import stolen_store
from veilmatch.server.storage.tables import SERVER
from veilmatch.shared import wire
from veilmatch.shared.encryption.lanes import Arrangement
from veilmatch.shared.protocol import approval, repacking, search, verification
from veilmatch.shared.protocol.protection import Hashed
from veilmatch.shared.protocol.splitting import Shares
from veilmatch.v1 import common_pb2, enrollment_pb2, keyholder_pb2, maintenance_pb2, query_pb2, sealed_pb2

FACES = np.random.default_rng(0).normal(size=(40, 8))
BACKUP_PASSPHRASE = "the passphrase of a backup"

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


class Running(Deployment):
    """A deployment whose profile works before its services start, and which can be broken in several ways."""

    def __init__(self, folder, **options):
        super().__init__(folder)
        self.set_up(ports=free_ports(), **options)
        self.database = options.get("database", "")
        edit(folder / "server/server.toml", "workers = 0", "workers = 1")

    def kill(self, role):
        with self.services.pop(role) as service:
            service.process.kill()

    def restart(self, role, **variables):
        self.kill(role)
        self.start(role, **variables)

    def load_profile(self):
        return Profile.load(self.profile)

    def sql(self, query):
        with closing(SERVER.open(self.folder / "server/server.db", self.database)) as database, database.read() as read:
            return read.exec_driver_sql(query).all()

    def change(self, statement):
        with closing(SERVER.open(self.folder / "server/server.db", self.database)) as database, database.write() as it:
            it.exec_driver_sql(statement)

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


def store_of(running):
    return stolen_store(running.folder / "server")


class Proxy(Relay):
    """A frozen connection passes nothing and reports nothing, like one that a router has forgotten."""

    def __init__(self, port):
        self.frozen, self.freezing_new = set(), False
        super().__init__(f"127.0.0.1:{port}")
        self.port = int(self.address.rpartition(":")[2])

    def chunks(self, source):
        self.frozen |= {source} if self.freezing_new else set()
        for chunk in super().chunks(source):
            while source in self.frozen:
                time.sleep(0.05)
            yield chunk

    def freeze(self, *, new_too=False):
        self.frozen, self.freezing_new = set(self.sockets), new_too

    def thaw(self):
        self.frozen, self.freezing_new = set(), False

    def close(self):
        self.thaw()
        super().close()


@dataclass
class Encryption:
    """Some codes as a client sends them: the `split` goes to the server, and the `disclosure` to the key holder."""

    arrangement: Arrangement
    split: sealed_pb2.Split
    disclosure: sealed_pb2.Disclosure
    key_id: bytes = b""


@dataclass
class Asked:
    """A query that the server has answered, and that the key holder has not yet seen."""

    request: verification.Query
    disclosure: sealed_pb2.Disclosure
    outcomes: list[query_pb2.Outcome]

    @property
    def result(self):
        return self.outcomes[0].result


@contextmanager
def unreadable_collection(client, name):
    """Makes a collection that no profile can open, as one is whose secret has been replaced."""
    client.create_collection(name, dimension=8, threshold=0.9)
    message = client._session.collection(name)
    client.delete_collection(name)
    message.id = os.urandom(16)
    request = enrollment_pb2.CreateCollectionRequest(request_id=os.urandom(16), collection=message)
    client._session.server.call(client._session.enrollment.CreateCollection, request)
    try:
        yield
    finally:
        client.delete_collection(name)


class Raw:
    """A client that sends whatever it likes to one collection, and takes an exchange one step at a time."""

    def __init__(self, collection):
        self.collection, self.session, self.reference = collection, collection._session, collection._keys.reference
        self.protector = collection._protector

    def pseudonym(self, subject):
        return bytes.fromhex(self.collection.pseudonym(subject))

    def values(self, samples):
        """Returns the integers that an honest client would encrypt, with a row for each sample."""
        return self.protector.scheme.layout.values(self.protector.codes(np.atleast_2d(samples)))

    def code(self, subject, sample):
        """Returns an honest probe: a `ProtectedCode` if it is hashed, and an `Encryption` if not."""
        pseudonym, protection = self.pseudonym(subject), self.protector.protection()
        key_id = self.collection._key_id(pseudonym)
        codes = self.protector.codes(np.atleast_2d(sample), pseudonym, key_id)
        if isinstance(protection, Hashed):
            return protection.write(codes[0], key_id)
        return replace(self.encrypted(protection.layout.values(codes)), key_id=key_id)

    def encrypted(self, values, arrangement=None, keys=None):
        """Encrypts any integers, with a row for each code. Unless told otherwise, they lie singly, under all keys."""
        values, protection = np.atleast_2d(values), self.protector.protection()
        arrangement = arrangement or protection.layout.singly(len(values))
        return Encryption(arrangement, *Shares.of(values).encrypt(keys or protection.keys, arrangement))

    def query(self, subject, probe):
        request = query_pb2.VerifySubjectRequest(pseudonym=self.pseudonym(subject))
        disclosure = self.fill(request, probe)
        return Asked(request, disclosure, [self.session.server.call(self.session.query.VerifySubject, request).outcome])

    def query_group(self, group, probe):
        request = query_pb2.VerifyMemberRequest(pseudonym=group._pseudonym)
        disclosure = self.fill(request, replace(probe, key_id=group._state.message.key_id))
        responses = self.session.server.receive(self.session.query.VerifyMember, request)
        return Asked(request, disclosure, [each.outcome for each in responses])

    def search(self, probe, limit=5):
        disclosure = self.fill(request := query_pb2.IdentifyRequest(limit=limit), probe)
        responses = self.session.server.receive(self.session.query.Identify, request)
        return Asked(request, disclosure, [each.outcome for each in responses])

    def fill(self, request, probe):
        """Completes a query's request, and returns what goes to the key holder."""
        request.collection.CopyFrom(self.reference)
        request.nonce = os.urandom(16)
        if not isinstance(probe, Encryption):
            request.probe.CopyFrom(probe)
            return sealed_pb2.Disclosure()
        request.probe.key_id = probe.key_id
        request.encrypted_probe.CopyFrom(probe.split)
        return probe.disclosure

    def decide(self, asked):
        """Finishes any query as the SDK does, and returns the `Decision` message."""
        exchange = search if isinstance(asked.request, query_pb2.IdentifyRequest) else verification
        return exchange.carry(self.session.party, asked.request, asked.disclosure, iter(asked.outcomes))

    def submit(self, pseudonym, templates):
        """Returns the parts of the templates' checks. The pseudonym is empty for a batch."""
        arrangement, stub = wire.arrangement_message(templates.arrangement), self.session.enrollment
        request = enrollment_pb2.SubmitRequest(
            collection=self.reference, pseudonym=pseudonym, arrangement=arrangement, templates=templates.split
        )
        call = stub.SubmitMany if arrangement.rotations else stub.Submit
        return [each.result for each in self.session.server.exchange(call, [request])]

    def receipt(self, pseudonym, templates):
        return approval.carry(self.session.party, self.submit(pseudonym, templates), templates.disclosure)

    def enrolment(self, subject, *samples):
        """Returns the write, not yet sent, that stores these approved samples in a collection without subject keys."""
        return enrollment_pb2.EnrollRequest(
            request_id=os.urandom(16),
            collection=self.reference,
            pseudonym=self.pseudonym(subject),
            templates=[common_pb2.ProtectedCode()] * len(samples),
            receipt=self.receipt(self.pseudonym(subject), self.encrypted(self.values(samples))),
        )

    def enrollment(self, method, request):
        if method == "EnrollMany":
            return self.session.server.send(self.session.enrollment.EnrollMany, [request])
        return self.session.server.call(getattr(self.session.enrollment, method), request)


class Carrier:
    """An administrator's client that takes a repacking one step at a time."""

    def __init__(self, collection):
        self.session, self.name = collection._session, collection.name

    def install_keys(self):
        """Begins a rotation, and moves nothing."""
        session = self.session
        request = keyholder_pb2.CreateKeysRequest(keys_in_use=session.keys_in_use()[0])
        generation = session.keyholder.call(session.opening.CreateKeys, request).generation
        session.server.call(session.maintenance.InstallKeys, maintenance_pb2.InstallKeysRequest(generation=generation))

    def plan(self):
        request = maintenance_pb2.PlanCompactionRequest(collection=self.name)
        return self.session.server.call(self.session.maintenance.PlanCompaction, request).plan

    def begin(self, plan=None):
        """Returns the parcels of the plan's first step. Unless one is given, the plan is that of a compaction."""
        request = maintenance_pb2.BeginRepackRequest(plan=plan or self.plan())
        return [each.parcel for each in self.session.server.receive(self.session.maintenance.BeginRepack, request)]

    def repack(self, parcels):
        """Returns the requests for `finish`: the key holder's signature, and then the ciphertexts."""
        return repacking.carry(self.session.party, iter(parcels))

    def finish(self, requests):
        """Returns the parts of the checks, of which only an upgrade has any."""
        return [each.result for each in self.session.server.exchange(self.session.maintenance.FinishRepack, requests)]

"""Mutated bytes into every parser that faces the network or a role's folder. Each reads them or refuses them."""

import random
import shutil
import tracemalloc
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc import _channel

from tests.deployments import FACES, Carrier, Raw
from tests.devices import sealed_for
from tests.service.test_access import RPCS
from veilmatch import Client, Embeddings, InvalidDecisionError, RelyingParty, UnavailableError, VeilmatchError
from veilmatch.client import health
from veilmatch.client.profile import Profile
from veilmatch.client.records import history
from veilmatch.client.upkeep import erasures, maintenance, renaming
from veilmatch.keyholder.folder import KeyHolderKeys, KeyHolderSettings
from veilmatch.keyholder.tables import KEYHOLDER
from veilmatch.server.folder import ServerKeys, ServerSettings
from veilmatch.service import tls
from veilmatch.shared.locked_files import Locked
from veilmatch.v1.maintenance_pb2 import FinishUpgradeRequest
from veilmatch.v1.people_pb2 import SetLikenessesRequest

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few", "ignore:others can read")
PEOPLE, COHORT = Embeddings(FACES[:3], list("abc")), np.random.default_rng(0).normal(size=(99, 8))
EXTREMES = (0, 1, 2, 17, 8_191, 8_193, 2**31 - 1)


def mutated(content, rng):
    """Mostly near the ends, where the lengths and settings are."""
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 3])):
        at = rng.choice([rng.randrange(len(content) + 1), rng.randrange(300), len(content) - rng.randrange(300)])
        new = rng.choice(
            [b"", rng.randbytes(1), rng.randbytes(4), b"\xff\xff\xff\xff\x0f", b"\0", b"9" * 30, b"[" * 9999]
        )
        content[at : at + rng.choice([0, 1, 1, 4, len(content)])] = new
    return bytes(content)


def other_value(value, rng):
    if isinstance(value, bytes):
        return mutated(value, rng)
    others = {str: ["", "\0", "x" * 9999, "he", "exact"], int: EXTREMES, float: [float("nan"), float("inf"), -1e308]}
    return rng.choice(others.get(type(value), [False]))


def with_a_field_changed(message, rng):
    """Still valid protobuf, so that it gets past that parser to ours."""
    changed = part = type(message).FromString(message.SerializeToString())
    while fields := part.ListFields():
        field, value = rng.choice(fields)
        if field.is_repeated and field.message_type and rng.random() < 0.7:
            part = rng.choice(value)
        elif field.is_repeated:
            value.pop() if rng.random() < 0.5 else value.extend(value[:1] * rng.choice([1, 20]))
            break
        elif field.message_type and rng.random() < 0.9:
            part = value
        else:
            setattr(part, field.name, other_value(value, rng)) if not field.message_type else part.ClearField(
                field.name
            )
            break
    return changed


def intercept(patch, change):
    """On channels that are opened from now on, `change(path, request)` returns what is sent in place of a request."""
    for kind in ("unary_unary", "unary_stream", "stream_unary", "stream_stream"):

        def intercepting(channel, path, request_serializer, original=getattr(_channel.Channel, kind), **options):  # noqa: B008
            return original(channel, path, request_serializer=lambda request: change(path, request), **options)

        patch.setattr(_channel.Channel, kind, intercepting)


def spoiled(request, rng):
    if rng.random() < 0.7:
        return with_a_field_changed(request, rng).SerializeToString()
    return mutated(request.SerializeToString(), rng)


@pytest.fixture(scope="module")
def recorded(own, tmp_path_factory):
    """The requests of some real calls of every RPC."""
    calls = {}

    def record(path, request):
        calls.setdefault(path, []).append(request)
        return request.SerializeToString()

    with pytest.MonkeyPatch.context() as patch:
        intercept(patch, record)
        with Client.from_profile(own.profile) as admin:
            for scheme in ("he", "biohash"):
                staff = admin.create_collection(scheme, scheme=scheme, dimension=8, threshold=0.9, shared_key=True)
                staff.enroll_many(PEOPLE), staff.enroll("d", FACES[3]), staff.verify("a", FACES[0])
                staff.identify(FACES[0]), staff.subjects(), staff.groups(), staff.revoke("c")
                options = {} if scheme == "he" else {"method": "dense", "encrypted": False, "false_positive_rate": 0.05}
                staff.create_group("g", PEOPLE, cohort=COHORT, **options).verify(FACES[0])
            he, session = admin.collection("he"), admin._session
            group, enrolled = he.group("g"), he.create_group("enrolled", subjects=["a"])
            he.check(), he.records("a"), group.update(threshold=0.8), he.update(threshold=0.8)
            he.enroll("s", sealed_for(own, he.challenge("enroll", "s"), FACES[5]))
            he.verify("s", sealed_for(own, he.challenge("verify", "s"), FACES[5]))
            he.identify(sealed_for(own, he.challenge("identify"), FACES[5]))
            group.verify(sealed_for(own, group.challenge(), FACES[0]))
            group.add("d", FACES[3]), group.remove("a"), group.members(), staff.delete_group("g")
            enrolled.add("b"), enrolled.verify(FACES[0]), enrolled.remove("a")
            he.keep_history(7), he.enroll("s", FACES[5]), he.update_person("s", consent="Given."), he.people()
            he.verify("s", FACES[5]), he.history(), he.enrolments("admin", datetime(2020, 1, 1)), he.forget("s")
            likenesses = [{"pseudonym": bytes.fromhex(he.pseudonym("a")), "record": {"likeness": bytes(16)}}]
            request = SetLikenessesRequest(collection=he._keys.reference, subjects=likenesses)
            session.server.call(session.people.SetLikenesses, request)
            keyed = admin.create_collection("keyed", scheme="biohash", dimension=8, threshold=0.9)
            keyed.enroll("a", FACES[0]), admin.delete_collection("keyed")
            maintenance.packing_plans(session, leavers=True), maintenance.set_aside(session, he._keys.reference)
            request = FinishUpgradeRequest(collection="he", receipt=Raw(he).enrolment("e", FACES[4]).receipt)
            with pytest.raises(UnavailableError, match="finished or forgotten"):
                session.server.call(session.maintenance.FinishUpgrade, request)
            health.faults(session)
            admin.rotate_keys(), admin.destroy_old_keys(), he.enroll("e", FACES[4])
            admin.issue_credential("x", tmp_path_factory.mktemp("x") / "x", rights=["query"], all_collections=True)
            renaming.Renaming(session, "he").carry_out(), history.retag(session, "he", [(bytes(16), bytes(16))])
            admin.lift_limits("x"), admin.revoke_credential("x"), admin.credentials(), erasures.fetch(session)
    return calls


def fields_of(message):
    return [field.name for field, _ in message.ListFields()]


def peak_megabytes(pid):
    return (
        next(int(line.split()[1]) for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "VmHWM" in line)
        / 1e3
    )


@pytest.mark.parametrize(("role", "method"), RPCS)
def test_no_request_crashes_a_service_or_makes_it_allocate_much(own, recorded, role, method):
    path, rng = f"/{method.containing_service.full_name}/{method.name}", random.Random(method.name)
    endpoint, pid = getattr(Profile.load(own.profile).services, role), own.services[role].process.pid
    before, head = peak_megabytes(pid), fields_of(recorded[path][0])
    starts = [at for at, each in enumerate(recorded[path]) if not method.client_streaming or fields_of(each) == head]
    with grpc.secure_channel(endpoint.address, grpc.ssl_channel_credentials(endpoint.certificate)) as channel:
        for _ in range(24):
            requests = recorded[path][rng.choice(starts) :][: 2 if method.client_streaming else 1]
            for part in (requests[0], getattr(requests[0], "batch", None)):
                if hasattr(part, "request_id"):
                    part.request_id = rng.randbytes(16)
            bodies, at = [each.SerializeToString() for each in requests], rng.randrange(len(requests))
            bodies[at] = spoiled(requests[at], rng)
            answer = channel.stream_stream(path)(
                iter(bodies), timeout=30, metadata=[("authorization", f"Bearer {endpoint.token}")]
            )
            with suppress(grpc.RpcError):
                list(answer)
            assert answer.code().name not in ("INTERNAL", "UNKNOWN", "UNAVAILABLE", "DEADLINE_EXCEEDED"), own.services[
                role
            ].log.read_text()[-2000:]
    assert peak_megabytes(pid) - before < 200


EXCHANGES = {
    "enroll": lambda staff, name: staff.enroll(name, FACES[5]),
    "enroll_many": lambda staff, name: staff.enroll_many(Embeddings(FACES[6:8], [name, f"{name}+"]), replace=True),
    "create_group": lambda staff, name: staff.create_group(name, PEOPLE, cohort=COHORT),
    "add": lambda staff, name: staff.group("exact").add(name, FACES[8]),
    "verify": lambda staff, name: staff.verify("a", FACES[0]),
    "verify_member": lambda staff, name: staff.group("enrolled").verify(FACES[0]),
    "identify": lambda staff, name: staff.identify(FACES[0]),
    "repack": lambda staff, name: (carrier := Carrier(staff)).finish(carrier.repack(carrier.begin())),
}


@pytest.mark.parametrize("exchange", EXCHANGES)
def test_no_message_of_an_exchange_under_way_crashes_a_service(own, name, exchange, monkeypatch):
    """A recorded request is refused early as a replay. These are fresh, and so reach the checks that come after."""
    rng, sent, target, messages = random.Random(exchange), [], None, 0

    def change(path, request):
        sent.append(path)
        return spoiled(request, rng) if len(sent) == target else request.SerializeToString()

    intercept(monkeypatch, change)
    logged = {role: len(service.log.read_text()) for role, service in own.services.items()}
    with Client.from_profile(own.profile) as admin:
        staff = admin.create_collection(name, dimension=8, threshold=0.99)
        staff.enroll_many(PEOPLE)
        staff.create_group("exact", PEOPLE, cohort=COHORT), staff.create_group("enrolled", subjects=["a"])
        for turn in range(25):
            if exchange == "repack":
                staff.enroll(str(turn), FACES[9])
            sent.clear()
            target = turn and 1 + turn % messages
            with suppress(VeilmatchError) if turn else nullcontext():
                EXCHANGES[exchange](staff, str(turn))
            target, messages = None, messages or len(sent)
        assert (staff.identify(FACES[0]).subjects, staff.check()) == (["a"], [])
    for role, service in own.services.items():
        assert "Traceback" not in service.log.read_text()[logged[role] :]


def open_database(folder):
    with closing(KEYHOLDER.open(folder / "keyholder.db")) as database:
        database.ping()


@pytest.mark.parametrize(
    ("file", "load"),
    [
        ("server/server.toml", ServerSettings.load),
        ("server/keys.json", ServerKeys.load),
        *(
            (
                f"server/tls.{kind}",
                lambda folder: tls.Identity.load(folder, ServerSettings.load(folder), None),
            )
            for kind in ("key", "crt")
        ),
        ("keyholder/keyholder.toml", KeyHolderSettings.load),
        ("keyholder/keys.json", KeyHolderKeys.load),
        ("keyholder/keyholder.db", open_database),
        *(
            (f"client/{name}", Profile.load)
            for name in ("client.toml", "keys.json", "decision-keys.json", "server.crt")
        ),
    ],
)
def test_no_file_of_a_role_crashes_its_reader(own, tmp_path, file, load):
    source, rng = own.folder / file, random.Random(file)
    path = (
        shutil.copytree(source.parent, tmp_path / "copy", ignore=shutil.ignore_patterns("server.db*", "*-wal", "*-shm"))
        / source.name
    )
    refused, content = 0, path.read_bytes()
    load(path.parent)
    tracemalloc.start()
    try:
        for _ in range(25):
            path.write_bytes(mutated(content, rng))
            try:
                load(path.parent)
            except VeilmatchError:
                refused += 1
        assert (refused > 0, tracemalloc.get_traced_memory()[1] < 50e6) == (True, True)
    finally:
        tracemalloc.stop()


def test_a_mutated_lock_is_refused_or_opens_to_the_same_keys(own, tmp_path):
    keys, path, rng = ServerKeys.load(own.folder / "server"), tmp_path / "keys.json", random.Random(0)
    lock = Locked.of(keys.model_dump_json().encode(), "word")
    flipped = lock.model_copy(update={"sealed": lock.sealed[:-1] + bytes([lock.sealed[-1] ^ 1])})
    content, opened = lock.model_dump_json().encode(), []
    for each in (content, flipped.model_dump_json().encode(), *(mutated(content, rng) for _ in range(25))):
        path.write_bytes(each)
        try:
            opened.append(ServerKeys.read(path, "word") == keys)
        except VeilmatchError:
            opened.append(None)
    assert (opened[:2], False in opened) == ([True, None], False)


def test_a_mutated_token_is_refused_or_says_the_same(client, deployment, name):
    staff, rng = client.create_collection(name, scheme="biohash", dimension=8, threshold=0.9), random.Random(0)
    staff.enroll("ann", FACES[0])
    match, other = (staff.verify("ann", sign * FACES[0], nonce=bytes(16)) for sign in (1, -1))
    door = RelyingParty.from_file(deployment.profile / "decision-keys.json")

    def check(token):
        return door.require_match(token, collection=name, pseudonym=staff.pseudonym("ann"), nonce=bytes(16))

    assert check(match.token) == match
    for _ in range(500):
        with suppress(InvalidDecisionError):
            assert replace(check(mutated(match.token.encode(), rng).decode("latin-1")), token=match.token) == match
    with pytest.raises(InvalidDecisionError, match="signature"):
        check(f"{match.token.rpartition('.')[0]}.{other.token.rpartition('.')[2]}")

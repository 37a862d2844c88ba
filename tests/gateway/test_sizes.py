"""Someone on the network cannot tell a match from a non-match by size, on any link.

A device's link is counted in TLS bytes. On a link of gRPC, pings and window updates come and go with timing, and would
hide a difference of a few bytes. So there the relay has the service's key, and counts all else that TLS carries.
"""

import asyncio
import ssl
import threading
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from functools import partial

import numpy as np
import pytest

from tests.devices import Device, gateway_of, sealed_for
from veilmatch import Client, Embeddings

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")
_RANDOM = np.random.default_rng(4)
_VALUES = _RANDOM.normal(size=64)
SHORT, LONG, TWINS, STRANGER = (_RANDOM.permutation(_VALUES) for _ in range(4))
"""They hold the same numbers, so that they are equally long as JSON."""
COHORT = _RANDOM.normal(size=(1_000, 64))
ENROLLED = Embeddings([SHORT, LONG, TWINS, TWINS, TWINS], ["a", 'é"' * 85, "one twin", "other twin", "other twin"])
QUERIES = [
    *(
        (collection, claim, sealed)
        for collection, claim in (("he", {"subject": "a"}), ("he", {"group": "exact"}), ("he", {"group": "enrolled"}))
        for sealed in (False, True)
    ),
    *(("he", {"limit": limit}, sealed) for limit in (1, 5) for sealed in (False, True)),
    ("he", {"group": "encrypted aggregate"}, False),
    ("he", {"group": "clear aggregate"}, False),
    *(("biohash", claim, False) for claim in ({"subject": "a"}, {"limit": 1}, {"limit": 5})),
]
DATA, HEADERS = 0, 1


class Relay:
    """Passes connections on to a port of this machine. With a service's `folder`, it ends TLS and reads HTTP/2."""

    def __init__(self, port, folder=None):
        self.target, self.near, self.far, self.seen = port, None, None, defaultdict(bytes)
        if folder:
            self.near, self.far = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self.near.load_cert_chain(folder / "tls.crt", folder / "tls.key")
            self.far.load_verify_locations(folder / "tls.crt")
            for each in (self.near, self.far):
                each.set_alpn_protocols(["h2"])
        self.loop = asyncio.new_event_loop()
        self.server = self.loop.run_until_complete(asyncio.start_server(self.connect, "127.0.0.1", 0, ssl=self.near))
        self.address = f"127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    async def connect(self, from_client, to_client):
        from_service, to_service = await asyncio.open_connection("127.0.0.1", self.target, ssl=self.far)
        if self.near:
            to_service.write(await from_client.readexactly(24))  # The preface.
        await asyncio.gather(self.carry("up", from_client, to_service), self.carry("down", from_service, to_client))

    async def carry(self, way, source, sink):
        with closing(sink), suppress(OSError, asyncio.IncompleteReadError):
            while not self.near and (data := await source.read(2**16)):
                self.seen[way, "TLS", 0] += data
                sink.write(data)
            while self.near:
                head = await source.readexactly(9)
                body, kind = await source.readexactly(int.from_bytes(head[:3])), head[3]
                # A call's own headers hold its deadline, and leave before anything is decided.
                if kind == DATA or (way, kind) == ("down", HEADERS):
                    self.seen[way, kind, int.from_bytes(head[5:])] += body
                sink.write(head + body)

    def sizes(self):
        """Returns the size of each message, and of each answer's headers, since this was last called."""
        seen, self.seen = self.seen, defaultdict(bytes)
        return [
            (way, kind, list(messages(data)) if kind == DATA else len(data))
            for (way, kind, _), data in sorted(seen.items())
            if data
        ]

    def close(self):
        self.loop.call_soon_threadsafe(self.server.close)


def messages(data):
    while data:
        yield (size := int.from_bytes(data[1:5]))
        data = data[5 + size :]


@pytest.fixture(scope="module")
def api_key(own):
    with Client.from_profile(own.profile) as client:
        for scheme in ("biohash", "he"):
            staff = client.create_collection(scheme, scheme=scheme, dimension=64, threshold=0.9, shared_key=True)
            for name, faces in ENROLLED.by_subject().items():
                staff.enroll(name, faces)
            staff.compact()
        staff.create_group("enrolled", subjects=staff.subjects())
        stored = partial(staff.create_group, members=[SHORT, LONG, TWINS], cohort=COHORT, false_positive_rate=0.01)
        stored("exact").update(threshold=0.9)
        stored("encrypted aggregate", method="dense", code_length=4096).update(threshold=0.2)
        stored("clear aggregate", method="dense", encrypted=False, code_length=4096).update(threshold=0)
        return client.issue_api_key("door", rights=["query"])


@pytest.fixture(scope="module")
def relayed(own, api_key):
    """A client, and the relays to its server and to its key holder."""
    with ExitStack() as stack:
        relays = []
        with pytest.MonkeyPatch.context() as patch:
            for role in ("server", "keyholder"):
                port = int(own.address(role).rpartition(":")[2])
                relays.append(stack.enter_context(closing(Relay(port, own.folder / role))))
                patch.setenv(f"VEILMATCH_CLIENT_{role.upper()}", relays[-1].address)
            client = stack.enter_context(Client.from_profile(own.profile))
        yield client, relays


@pytest.fixture(scope="module")
def gateway(own):
    tls = ["--certificate", own.folder / "server/tls.crt", "--private-key", own.folder / "server/tls.key"]
    with gateway_of(own.profile, *tls) as url, closing(Relay(int(url.rpartition(":")[2]))) as relay:
        yield relay


def assert_alike(ask, relays, claim):
    """`ask` is given a face and a nonce. The first query opens connections and fetches keys."""

    def observed(face, nonce="n" * 16):
        return bool(ask(face, nonce)), [relay.sizes() for relay in relays]

    observed(SHORT)
    outcomes, sizes = zip(*map(observed, (SHORT, LONG, TWINS, STRANGER)), strict=True)
    assert outcomes == (True, "subject" not in claim, "subject" not in claim, False)
    assert list(sizes) == [sizes[0]] * 4
    longer = observed(SHORT, "n" * 17)[1]
    assert all(one != other for one, other in zip(longer, sizes[0], strict=True)), "one byte more must show"


@pytest.mark.parametrize(("collection", "claim", "sealed"), QUERIES, ids=str)
def test_between_a_client_and_each_service(own, relayed, collection, claim, sealed):
    client, relays = relayed
    staff = client.collection(collection)
    if "group" in claim:
        group = staff.group(claim["group"])
        query, challenge = group.verify, lambda nonce: staff.group(group.name).challenge(nonce=nonce)
    elif "subject" in claim:
        query, challenge = partial(staff.verify, "a"), partial(staff.challenge, "verify", "a")
    else:
        query, challenge = partial(staff.identify, **claim), partial(staff.challenge, "identify")

    def ask(face, nonce):
        return query(sealed_for(own, challenge(nonce=nonce.encode()), face) if sealed else face, nonce=nonce.encode())

    assert_alike(ask, relays, claim)


@pytest.mark.parametrize(("collection", "claim", "sealed"), QUERIES, ids=str)
def test_between_a_device_and_the_gateway(own, api_key, gateway, collection, claim, sealed):
    trust = ssl.create_default_context(cafile=own.profile / "server.crt")
    device = Device(f"https://{gateway.address}", api_key, collection, verify=trust)
    call, whom = ("identify", {}) if "limit" in claim else ("verify", claim)

    def ask(face, nonce):
        sample = {"embedding": face.tolist()}
        if sealed:
            sample = {"sealed": sealed_for(own, device("challenge", purpose=call, nonce=nonce, **whom), face).text}
        answer = device(call, sample=sample, nonce=nonce, **claim)
        return answer.get("accepted") or answer.get("subjects")

    with closing(device.http):
        assert_alike(ask, [gateway], claim)

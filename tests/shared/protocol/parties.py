"""All three parties in one process, with sets and counters for what the services keep."""

import dataclasses
import os
import time
from collections.abc import Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

from tests.shared.encryption.reference import keys, random_codes, rotation_keys
from veilmatch import Key, RateLimitedError, RefusedError
from veilmatch.shared.encryption import locks, ring
from veilmatch.shared.encryption.encrypting import encrypt
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, Ciphertext, PublicKey, Shape, Suite
from veilmatch.shared.encryption.lanes import Arrangement, Layout
from veilmatch.shared.encryption.matching import Multiplier
from veilmatch.shared.keys import Draws
from veilmatch.shared.protocol import approval, decisions, parties, repacking, search, splitting, verification
from veilmatch.shared.protocol.protection import Encrypted
from veilmatch.shared.signing import Signer
from veilmatch.v1 import query_pb2
from veilmatch.v1.common_pb2 import PURPOSE_ENROLL
from veilmatch.v1.keyholder_pb2 import EndorseResponse
from veilmatch.v1.sealed_pb2 import Disclosure, Terms

SUBJECT, MEMBER, SEARCH = query_pb2.VerifySubjectRequest, query_pb2.VerifyMemberRequest, query_pb2.IdentifyRequest
KINDS = pytest.mark.parametrize("kind", [SUBJECT, MEMBER, SEARCH], ids=["subject", "member", "search"])
STAFF = {"name": "staff", "id": bytes(16)}
LAYOUT = Layout(400, signs=False)
CODES = random_codes(LAYOUT, 40)


class Allowance:
    def __init__(self):
        self.used, self.limit = 0, 10**9

    def spend(self, claim, credential, *, count=True):
        if self.used >= self.limit:
            raise RateLimitedError("too many")
        self.used += count

    def refund(self, claim, credential, *, count=True, found=b""):
        self.used -= count


class Ledger(set):
    def __call__(self, name, expires_at):
        return name not in self and not self.add(name)


@dataclasses.dataclass
class Decryption:
    key_id: bytes
    coefficients: bytes
    shape: Shape
    slots: np.ndarray


class Keys:
    """The key holder's keys, which record all that they decrypt."""

    def __init__(self, pairs):
        self.pairs, self.decrypted = {public.key_id: (public, secret) for public, secret in pairs}, []

    def public_key(self, key_id):
        return self.pairs[key_id][0]

    def decrypt(self, key_id, coefficients, shape):
        slots = self.pairs[key_id][1].decrypt(coefficients, shape)
        self.decrypted.append(Decryption(key_id, coefficients, shape, slots))
        return slots


@dataclasses.dataclass
class Block:
    """Stored templates. Only those at `places` are scored, and `names` says whose each template is."""

    key: PublicKey
    arrangement: Arrangement
    ciphertexts: list[Ciphertext]
    places: np.ndarray
    names: Sequence[bytes]

    def rows(self):
        if not self.arrangement.rotations:
            return {place: np.arange(1) for place in self.places.tolist()}
        return self.arrangement.layout.lanes_by_row(self.places.tolist())


@dataclasses.dataclass
class Query:
    request: verification.Query
    disclosure: Disclosure
    protection: Encrypted


class World:
    """The newest pair of keys comes first. `received` and `sent` record the key holder's messages."""

    def __init__(self, *pairs, server_reveals=False, keyholder_reveals=False):
        pairs = pairs or [keys(Suite.BGV)]
        server, keyholder, link = Signer(os.urandom(32)), Signer(os.urandom(32)), {b"link": Key.generate()}
        self.keys, self.received, self.sent = [public for public, _ in pairs], [], []
        own = Allowance(), Multiplier, cache(Key.generate), Ledger()
        self.server = parties.Server(server, [keyholder.public_key], link, Allowance(), server_reveals, *own)
        self.keyholder = parties.KeyHolder(
            keyholder, [server.public_key], link, Allowance(), keyholder_reveals, Keys(pairs), Ledger()
        )
        self.decrypted, self.failures = self.keyholder.keys.decrypted, self.keyholder.failures
        self.client = self.client_of("door")

    def client_of(self, credential):
        def call(step):
            return lambda requests: step(self.keyholder, recorded(requests, self.received), credential)

        def stream(step):
            return lambda requests: recorded(call(step)(requests), self.sent)

        def endorse(request):
            return EndorseResponse(decision=decisions.endorse(self.keyholder, request.decision, credential))

        calls = stream(verification.decide), stream(search.rank), call(approval.approve), call(repacking.repack)
        return parties.Client(
            self.keyholder.peer_keys, self.server.peer_keys, *calls, self.keyholder.keys.public_key, endorse
        )

    def block(self, values, arrangement=None, *, key=0, places=None, names=None):
        """Stores templates without their approval. Each is named after its place, unless `names` are given."""
        key, arrangement = self.keys[key], arrangement or LAYOUT.packed(len(values), diagonals=False)
        words = (encrypt(key, slots, Key.generate()) for slots in arrangement.slots(values % PLAIN_MODULUS))
        ciphertexts = [Ciphertext(key.suite, key.key_id, each.tobytes()) for each in words]
        places = np.arange(len(values)) if places is None else np.array(sorted(places), int)
        return Block(key, arrangement, ciphertexts, places, names or [b"%d" % each for each in range(len(values))])

    def ask(self, probe, kind=SUBJECT, layout=LAYOUT, /, **fields):
        """The probe is the values of a code, or its shares."""
        own = {"limit": 2} if kind is SEARCH else {"pseudonym": b"ann"}
        request = kind(**{"collection": STAFF, "nonce": os.urandom(16)} | own | fields)
        shares = probe if isinstance(probe, splitting.Shares) else splitting.Shares.of(probe[None])
        protection = Encrypted(layout, self.keys)
        return Query(request, verification.ask(request, protection, shares), protection)

    def reference(self, layout, blocks, threshold):
        rows = {key: [] for key in self.keys}
        for block in blocks:
            rows[block.key] += [(block.ciphertexts[row], lanes) for row, lanes in block.rows().items()]
        return verification.EncryptedReference(Encrypted(layout, self.keys), threshold, rows)

    def answer(self, query, blocks, threshold=0.9):
        """Returns the server's messages. A subject is scored from rows, and others from any diagonals."""
        request = query.request
        verification.admit(self.server, request, "door")
        if isinstance(request, SUBJECT):
            return list(self.reference(query.protection.layout, blocks, threshold).answer(self.server, request, "door"))
        probe = verification.read_probe(self.server, request, query.protection)
        scores = (each for block in blocks for each in self._scores(probe, block, isinstance(request, SEARCH)))
        step = search.answer_encrypted if isinstance(request, SEARCH) else verification.answer
        return list(step(self.server, request, "door", probe, threshold, scores))

    def carry(self, query, outcomes):
        step = search.carry if isinstance(query.request, SEARCH) else verification.carry
        return step(self.client, query.request, query.disclosure, iter(outcomes))

    def conclude(self, query, blocks, threshold=0.9):
        return self.carry(query, self.answer(query, blocks, threshold))

    def decide(self, probe, blocks, kind=SUBJECT, threshold=0.9, **fields):
        layout = blocks[0].arrangement.layout if blocks else LAYOUT
        return self.conclude(self.ask(probe, kind, layout, **fields), blocks, threshold)

    def submit(self, arrangement, split, terms=None):
        """Returns the templates that wait, the id of their receipt, and the parts of their checks."""
        templates = splitting.join(
            self.server, split, self.keys[:1], arrangement, terms or Terms(purpose=PURPOSE_ENROLL)
        )
        name, parts = approval.begin(self.server, "staff", "door", templates)
        return templates, name, list(parts)

    def enrol(self, shares, arrangement, terms=None):
        shares = shares if isinstance(shares, splitting.Shares) else splitting.Shares.of(shares)
        split, disclosure = shares.encrypt(self.keys[:1], arrangement)
        templates, name, parts = self.submit(arrangement, split, terms)
        receipt = approval.read_receipt(approval.carry(self.client, parts, disclosure), self.server.peer_keys)
        assert (receipt.result_id, dict(receipt.faults)) == (name, {})
        return self.stored(templates)

    def stored(self, templates):
        ((key, ciphertexts),), places = templates.ciphertexts.items(), np.arange(templates.arrangement.count)
        return Block(key, templates.arrangement, ciphertexts, places, [b"%d" % each for each in places])

    def _scores(self, probe, block, with_rosters):
        (ciphertext,), arrangement, multiplier = probe.ciphertexts[block.key], block.arrangement, Multiplier(block.key)
        if arrangement.diagonals:
            turning, count = rotation_keys(self.keyholder.keys.pairs[block.key.key_id][1]), arrangement.rotations
            rotated = ring.rotations(block.key.suite, turning, ciphertext.words, arrangement.step, count)
            diagonals = ring.interleaved([block.ciphertexts[at].words for at in arrangement.diagonals])
            products = multiplier.scores(arrangement.step, ring.interleaved(rotated), [(diagonals, block.places)])
        else:
            rows = [(block.ciphertexts[row], lanes) for row, lanes in block.rows().items()]
            products = multiplier.row_scores(arrangement.layout, ciphertext, rows)
        places = iter(block.places)
        for product in products:
            roster = search.roster([block.names[next(places)] for _ in product.lanes])
            yield dataclasses.replace(product, roster=roster * with_rosters)


def recorded(messages, record):
    for message in messages:
        record.append(message)
        yield message


def refusal(call, *arguments, **options):
    with pytest.raises(RefusedError) as refused:
        call(*arguments, **options)
    return refused.value.reason


@contextmanager
def later(seconds):
    then = time.time() + seconds
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: then)
        yield


@contextmanager
def starting_at(start):
    """Makes the server draw this start for the range of every comparison, unless it is None."""
    honest = Draws.integers

    def integers(draws, bound, count):
        forced = bound == locks.MODULUS and start is not None
        return np.full(count, start % bound) if forced else honest(draws, bound, count)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Draws, "integers", integers)
        yield

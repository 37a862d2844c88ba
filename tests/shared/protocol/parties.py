"""All three parties in one process, with dictionaries for what the services keep."""

import os
from collections import Counter
from functools import partial

import numpy as np

from tests.shared.encryption.test_encryption import keys
from veilmatch import Key, RateLimitedError
from veilmatch.shared.encryption.encrypting import encrypt
from veilmatch.shared.encryption.formats import Suite
from veilmatch.shared.encryption.matching import Multiplier
from veilmatch.shared.protocol import blind, inspection, parties, repacking, search, verification
from veilmatch.shared.protocol.protection import Encrypted
from veilmatch.shared.signing import Signer
from veilmatch.v1 import query_pb2


class Allowance:
    def __init__(self):
        self.used, self.limit = 0, 10**9

    def spend(self, claim, credential, *, count=True):
        if self.used >= self.limit:
            raise RateLimitedError("too many")
        self.used += count

    def refund(self, claim, credential):
        self.used -= 1


class Ledger:
    def __init__(self):
        self.opened, self.struck = set(), Counter()

    def spend(self, result_id, expires_at):
        return result_id not in self.opened and not self.opened.add(result_id)

    def strikes(self, credential):
        return self.struck[credential]

    def add_strike(self, result_id, credential, limit):
        return self.struck[credential] < limit and not self.struck.update([credential])


class Keys:
    """It records all that it decrypts."""

    def __init__(self, pairs):
        self.pairs, self.seen = {public.key_id: (public, secret) for public, secret in pairs}, []

    def public_key(self, key_id):
        return self.pairs[key_id][0]

    def decrypt(self, key_id, coefficients, shape):
        self.seen.append(self.pairs[key_id][1].decrypt(coefficients, shape))
        return self.seen[-1]


class World:
    def __init__(self, *pairs, reveal_scores=False):
        pairs = pairs or [keys(Suite.BGV)]
        server, keyholder, link = Signer(os.urandom(32)), Signer(os.urandom(32)), Key.generate()
        self.keys = [public for public, _ in pairs]
        self.server = parties.Server(
            server, [keyholder.public_key], link, Allowance(), reveal_scores, Allowance(), match
        )
        self.keyholder = parties.KeyHolder(
            keyholder, [server.public_key], link, Allowance(), reveal_scores, Keys(pairs), Ledger(), strike_limit=3
        )
        self.client = self.client_of("door")

    def client_of(self, credential):
        steps = (verification.decide, blind.compare, blind.conclude, inspection.inspect, search.rank, repacking.repack)
        calls = (partial(step, self.keyholder, credential=credential) for step in steps)
        return parties.Client(
            self.keyholder.peer_keys,
            self.server.peer_keys,
            *calls,
            lambda: not self.keyholder.reveal_scores,
        )

    def reference(self, layout, threshold, *, singles=(), packed=(), lanes=None):
        """The singles take turns among the keys. The packed templates are under the newest."""
        rows = {key: [] for key in self.keys}
        for index, code in enumerate(singles):
            key = self.keys[index % len(self.keys)]
            rows[key].append((encrypt(key, layout.spread(code)), None))
        revealed = layout.lanes_by_row(range(len(packed)) if lanes is None else lanes)
        for position, slots in enumerate(layout.rows(np.array(packed))):
            if position in revealed:
                rows[self.keys[0]].append((encrypt(self.keys[0], slots), revealed[position]))
        return verification.EncryptedReference(Encrypted(layout, self.keys), threshold, rows)

    def ask(self, reference, code, kind=query_pb2.VerifySubjectRequest):
        request = kind(collection={"name": "staff"}, pseudonym=b"ann", nonce=os.urandom(16))
        verification.ask(self.client, request, reference.protection, code, b"")
        return request

    def answer(self, reference, request):
        verification.admit(self.server, request, "door")
        return reference.answer(self.server, request, "door")

    def verify(self, reference, code, kind=query_pb2.VerifySubjectRequest):
        request = self.ask(reference, code, kind)
        return verification.conclude(self.client, request, reference.protection, self.answer(reference, request))[0]


def match(key, *arguments):
    return Multiplier(key).match(*arguments)

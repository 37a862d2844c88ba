"""QueryService: compare a probe with a subject's templates or with a group. Its search is in `search`."""

from collections import defaultdict

import numpy as np

from veilmatch.server import records
from veilmatch.server.matching.matcher import Matcher
from veilmatch.server.records import CollectionRecord, GroupRecord
from veilmatch.server.storage.blocks import Blocks
from veilmatch.server.storage.store import Store
from veilmatch.shared import limits, wire
from veilmatch.shared.access import Credential
from veilmatch.shared.encryption.formats import PublicKey
from veilmatch.shared.encryption.matching import Row
from veilmatch.shared.groups.aggregate import Aggregate
from veilmatch.shared.protocol.results import Answers, new_header
from veilmatch.v1 import common_pb2
from veilmatch.v1 import query_pb2 as pb

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["QueryService"]


class QueryService:
    def __init__(self, store: Store, matcher: Matcher, answers: Answers) -> None:
        self._store = store
        self._matcher = matcher
        self._answers = answers

    def verify_subject(self, request: pb.VerifySubjectRequest, caller: Credential) -> pb.VerifySubjectResponse:
        claim = self._claim(common_pb2.PURPOSE_VERIFY_SUBJECT, request, caller)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            scheme, keys = collection.scheme, collection.encryption_keys
            records.check_key_id(request.probe, transaction.subject(collection.id, request.pseudonym).key_id)
            if not keys:
                codes = [request.probe, *transaction.templates(collection.id, request.pseudonym)]
                hashed = np.array([records.parse_hashed(code, scheme.alphabet, scheme.length) for code in codes])
                score = scheme.compare(hashed[1:], hashed[:1]).max()
                return pb.VerifySubjectResponse(outcome=self._decided(claim, caller, score, collection.threshold))
            rows = subject_rows(transaction.blocks(collection.id), collection, request.pseudonym)
        probes = [records.parse_encrypted(request.probe, keys[0])]
        records.check_probe_count(1 + request.HasField("earlier_probe"), keys)
        probes += [records.parse_ciphertext(request.earlier_probe, key) for key in keys[1:]]
        products = [
            product
            for key, probe in zip(keys, probes, strict=True)
            if key in rows
            for product in self._matcher.match(key, scheme.layout, probe, rows[key])
        ]
        result = self._answers.result(new_header(claim, caller.name, scheme.layout, collection.threshold), products)
        return pb.VerifySubjectResponse(outcome=pb.Outcome(result=result))

    def verify_member(self, request: pb.VerifyMemberRequest, caller: Credential) -> pb.VerifyMemberResponse:
        claim = self._claim(common_pb2.PURPOSE_VERIFY_MEMBER, request, caller)
        with self._store.read() as transaction:
            stored = transaction.group(CollectionRecord.load(transaction, request.collection).id, request.pseudonym)
            group = GroupRecord.parse(stored.read(), transaction.keyring)
            key, layout = group.encryption_key, group.layout
            records.check_key_id(request.probe, group.key_id)
            if key is None:
                probe = records.parse_hashed(request.probe, 2, layout.width)
                score = Aggregate.from_wire(stored.aggregate(), layout.width).score(probe[None])[0]
                return pb.VerifyMemberResponse(outcome=self._decided(claim, caller, score, group.threshold))
            blocks, lanes = stored.blocks(), layout.lanes_by_row(stored.places())
        rows = [(wire.parse_ciphertext(block), lanes.get(position)) for position, block in blocks.items()]
        products = self._matcher.match(key, layout, records.parse_encrypted(request.probe, key), rows)
        result = self._answers.result(new_header(claim, caller.name, layout, group.threshold), products)
        return pb.VerifyMemberResponse(outcome=pb.Outcome(result=result))

    def _claim(
        self,
        purpose: "common_pb2.Purpose.ValueType",
        request: pb.VerifySubjectRequest | pb.VerifyMemberRequest,
        caller: Credential,
    ) -> common_pb2.Claim:
        claim = common_pb2.Claim(
            purpose=purpose,
            collection=request.collection.name,
            pseudonym=request.pseudonym,
            nonce=limits.check_nonce(request.nonce),
        )
        self._answers.attempts.spend(claim, caller.name)
        return claim

    def _decided(self, claim: common_pb2.Claim, caller: Credential, score: float, threshold: float) -> pb.Outcome:
        return pb.Outcome(decision=self._answers.decider.verification(claim, caller, float(score), threshold))


def subject_rows(blocks: Blocks, collection: CollectionRecord, pseudonym: bytes) -> dict[PublicKey, list[Row]]:
    """The stored ciphertexts that hold a subject's templates, by their key."""
    rows: dict[PublicKey, list[Row]] = defaultdict(list)
    for block_id, roster, places in blocks.holding(pseudonym):
        key = collection.encryption_key(roster.encryption_key_id)
        for position, lanes in collection.scheme.layout.lanes_by_row(places).items():
            rows[key].append((blocks.part(block_id, key, position), lanes if roster.packed else None))
    return rows

"""A collection's templates within one transaction. Hashed ones lie in rows, and encrypted ones in blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from veilmatch.server.matching import hashed
from veilmatch.server.matching.cache import GalleryCache
from veilmatch.server.matching.scanning import Scan, Scanner, Selection
from veilmatch.server.records import SET_ASIDE, CollectionRecord
from veilmatch.server.storage.hashed import HashedTemplates
from veilmatch.server.storage.store import Transaction
from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.encryption.formats import Ciphertext, PublicKey, Row
from veilmatch.shared.encryption.lanes import Arrangement
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError
from veilmatch.shared.protocol import search, verification
from veilmatch.shared.protocol.parties import Server
from veilmatch.shared.protocol.protection import Encrypted, Hashed
from veilmatch.shared.protocol.splitting import Joined
from veilmatch.shared.protocol.verification import EncryptedReference, HashedReference
from veilmatch.shared.ranking import threshold_at
from veilmatch.v1.common_pb2 import Claim, ProtectedCode
from veilmatch.v1.query_pb2 import IdentifyRequest, Outcome, VerifyMemberRequest
from veilmatch.v1.storage_pb2 import Roster

Owners = Sequence[tuple[bytes, int]]
"""For each template, its subject and its position among that subject's templates."""
_BYTES_A_PSEUDONYM = 128


@dataclass(frozen=True)
class Searcher:
    """The parts of a search that outlive a transaction: the scanner that multiplies blocks, and the cache."""

    scanner: Scanner
    cache: GalleryCache


@dataclass(frozen=True)
class HashedGallery:
    transaction: Transaction
    collection: CollectionRecord
    protection: Hashed

    def add(self, owners: Owners, codes: Sequence[ProtectedCode]) -> None:
        rows = [(*owner, ProtectedCode(symbols=code.symbols)) for owner, code in zip(owners, codes, strict=True)]
        self._stored.add(rows)

    def reference(self, pseudonym: bytes) -> HashedReference:
        scheme, codes = self.collection.scheme, self._stored.of(pseudonym)
        templates = np.array([self.protection.read(ProtectedCode(symbols=each)) for each in codes])
        threshold = self.collection.threshold_for(len(codes))
        return HashedReference(self.protection, threshold, lambda probe: scheme.compare(templates, probe[None]).max())

    def search(self, server: Server, using: Searcher, request: IdentifyRequest, credential: str) -> Iterator[Outcome]:
        return search.answer_hashed(server, request, credential, *self.scores(using, request.probe))

    def scores(self, using: Searcher, probe: ProtectedCode) -> tuple[float, Iterator[tuple[list[bytes], Floats]]]:
        """Returns the threshold of a search, and the probe's scores with everyone, a shard at a time."""
        self.protection.read(probe)
        score, stored = hashed.scorer(self.collection.scheme, probe.symbols), self._stored
        count = using.cache.get(self.collection.id, tuple(stored.shards()), lambda: (stored.count(), 0))
        scores = ((pseudonyms, score(codes)) for pseudonyms, codes in self.loading(using) if pseudonyms)
        return threshold_at(self.collection.search_thresholds, count), scores

    def loading(self, using: Searcher) -> Iterator[tuple[list[bytes], Codes]]:
        """Unloads what has changed, and then loads a shard at each step."""
        shards = self._stored.shards()
        using.cache.keep_only(self.collection.id, {tuple(shards), *shards}.__contains__)
        return (using.cache.get(self.collection.id, each, partial(self._shard, each[0])) for each in shards)

    @property
    def _stored(self) -> HashedTemplates:
        return self.transaction.hashed(self.collection.id)

    def _shard(self, number: int) -> tuple[tuple[list[bytes], Codes], int]:
        rows = list(self._stored.in_shard(number))
        codes = hashed.columns(self.collection.scheme, [symbols for _, symbols in rows])
        return ([whose for whose, _ in rows], codes), codes.nbytes + _BYTES_A_PSEUDONYM * len(rows)


@dataclass(frozen=True)
class EncryptedGallery:
    transaction: Transaction
    collection: CollectionRecord
    protection: Encrypted

    def add(self, owners: Owners, arrangement: Arrangement, ciphertexts: Sequence[Ciphertext]) -> None:
        blocks, pseudonyms = self.transaction.blocks(self.collection.id), [pseudonym for pseudonym, _ in owners]
        if arrangement.rotations:
            blocks.add(Roster(packed=True, pseudonyms=pseudonyms, rotations=arrangement.rotations), ciphertexts)
        else:
            for pseudonym, ciphertext in zip(pseudonyms, ciphertexts, strict=True):
                blocks.add(Roster(pseudonyms=[pseudonym]), [ciphertext])

    def block_size(self, newcomers: int = 0) -> int:
        """Returns the size of new blocks. It grows with the gallery, since larger blocks take more rotations."""
        stored = sum(each.live for each in self.transaction.blocks(self.collection.id).summaries())
        return self.protection.layout.block_size(stored + newcomers, searchable=not self.collection.keyed)

    def packed(self, count: int) -> Arrangement:
        return self.protection.layout.packed(count, diagonals=not self.collection.keyed)

    def reference(self, pseudonym: bytes) -> EncryptedReference:
        rows: dict[PublicKey, list[Row]] = defaultdict(list)
        blocks = self.transaction.blocks(self.collection.id)
        for block_id, roster, places in blocks.holding(pseudonym):
            key = self.protection.key(roster.encryption_key_id)
            for position, lanes in self.protection.layout.lanes_by_row(set(places) - set(roster.set_aside)).items():
                rows[key].append((blocks.part(block_id, key, position), lanes))
        if not rows:
            raise InvalidInputError(f"the subject's template {SET_ASIDE}; enrol them again with `replace` and `force`")
        templates = sum(len(lanes) for each in rows.values() for _, lanes in each)
        return EncryptedReference(self.protection, self.collection.threshold_for(templates), rows)

    def search(
        self,
        server: Server,
        using: Searcher,
        request: IdentifyRequest | VerifyMemberRequest | Claim,
        credential: str,
        probe: Joined,
        among: Sequence[bytes] | None = None,
    ) -> Iterator[Outcome]:
        """Compares the probe with many templates.

        A group's query compares it with the group's members. A search compares it with everyone, or with the members of
        the groups in `among`. A claim that a face is new is compared with everyone.
        """
        if list(probe.ciphertexts) != self.protection.keys:
            raise RefusedError("a rotation has just begun or ended; ask for the key ids", Reason.KEY_MISMATCH)
        scan = self._scan(using)
        if isinstance(request, VerifyMemberRequest):
            selected = scan.members(request.pseudonym)
        elif isinstance(request, Claim):
            selected = [replace(each, roster=b"") for each in scan.everyone()]
        else:
            selected = scan.everyone() if among is None else self._named_members(scan, among)
        threshold = threshold_at(self.collection.search_thresholds, sum(len(each.places) for each in selected))
        if isinstance(request, IdentifyRequest):
            return search.answer_encrypted(server, request, credential, probe, threshold, scan.scores(probe, selected))
        return verification.answer(server, request, credential, probe, threshold, scan.scores(probe, selected))

    def loading(self, using: Searcher) -> Iterator[object]:
        """Unloads what is gone, and then loads a block at each step."""
        return self._scan(using).loading()

    def _named_members(self, scan: Scan, groups: Sequence[bytes]) -> list[Selection]:
        """Selects each member's templates once, with the rosters that a search needs."""
        selected, seen = [], set[tuple[bytes, int]]()
        roster_of = cache(scan.blocks.roster)
        for each in (each for group in groups for each in scan.members(group)):
            first = each.positions[0] * self.protection.layout.lanes if len(each.positions) == 1 else 0
            if places := [at for at in each.places.tolist() if (each.block_id, first + at) not in seen]:
                seen.update((each.block_id, first + at) for at in places)
                names = roster_of(each.block_id).pseudonyms
                roster = search.roster(names[first + at] for at in places)
                selected.append(replace(each, places=np.array(places), roster=roster))
        return selected

    def _scan(self, using: Searcher) -> Scan:
        blocks, keyring = self.transaction.blocks(self.collection.id), self.transaction.keyring
        return Scan(using.scanner, using.cache, blocks, self.protection, keyring.rotation_keys)


def gallery_of(transaction: Transaction, collection: CollectionRecord) -> HashedGallery | EncryptedGallery:
    if isinstance(collection.protection, Hashed):
        return HashedGallery(transaction, collection, collection.protection)
    return EncryptedGallery(transaction, collection, collection.protection)

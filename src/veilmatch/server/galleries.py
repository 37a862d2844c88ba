"""A collection's templates within one transaction. Hashed ones lie in rows, and encrypted ones in blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from veilmatch.server.matching import hashed
from veilmatch.server.matching.memory import Memory
from veilmatch.server.matching.scanning import Scan, Scanner
from veilmatch.server.records import CollectionRecord
from veilmatch.server.storage.hashed import HashedTemplates
from veilmatch.server.storage.store import Transaction
from veilmatch.shared.arrays import Codes
from veilmatch.shared.encryption.formats import PublicKey, Row
from veilmatch.shared.protocol import search
from veilmatch.shared.protocol.parties import Server
from veilmatch.shared.protocol.protection import Encrypted, Hashed
from veilmatch.shared.protocol.verification import EncryptedReference, HashedReference
from veilmatch.shared.ranking import threshold_at
from veilmatch.v1.common_pb2 import ProtectedCode
from veilmatch.v1.query_pb2 import IdentifyRequest, Outcome

Owners = Sequence[tuple[bytes, int]]
"""For each template, its subject and its position among that subject's templates."""
_BYTES_A_PSEUDONYM = 128


@dataclass(frozen=True)
class Searcher:
    """What outlives a transaction: where blocks are multiplied, and what is kept loaded."""

    scanner: Scanner
    memory: Memory


@dataclass(frozen=True)
class HashedGallery:
    transaction: Transaction
    collection: CollectionRecord
    protection: Hashed

    def add(self, owners: Owners, codes: Sequence[ProtectedCode], *, packed: bool) -> None:
        rows = [(*owner, ProtectedCode(symbols=code.symbols)) for owner, code in zip(owners, codes, strict=True)]
        self._stored.add(rows)

    def reference(self, pseudonym: bytes) -> HashedReference:
        scheme, codes = self.collection.scheme, self._stored.of(pseudonym)
        templates = np.array([self.protection.read(ProtectedCode(symbols=each)) for each in codes])
        return HashedReference(
            self.protection, self.collection.threshold, lambda probe: scheme.compare(templates, probe[None]).max()
        )

    def search(self, server: Server, using: Searcher, request: IdentifyRequest, credential: str) -> Iterator[Outcome]:
        self.protection.read(request.probe)
        score, stored = hashed.scorer(self.collection.scheme, request.probe.symbols), self._stored
        count = using.memory.get(self.collection.id, tuple(stored.shards()), lambda: (stored.count(), 0))
        threshold = threshold_at(self.collection.search_thresholds, count)
        scores = ((pseudonyms, score(codes)) for pseudonyms, codes in self.loading(using) if pseudonyms)
        return search.answer_hashed(server, request, credential, threshold, scores)

    def loading(self, using: Searcher) -> Iterator[tuple[list[bytes], Codes]]:
        """Unloads what has changed, and then loads a shard at each step."""
        shards = self._stored.shards()
        using.memory.keep_only(self.collection.id, {tuple(shards), *shards})
        return (using.memory.get(self.collection.id, each, partial(self._shard, each[0])) for each in shards)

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

    def add(self, owners: Owners, codes: Sequence[ProtectedCode], *, packed: bool) -> None:
        """If `packed`, the codes are the ciphertexts of one block. Otherwise each is one template."""
        blocks, parts = self.transaction.blocks(self.collection.id), list(map(self.protection.read, codes))
        if packed:
            blocks.add([pseudonym for pseudonym, _ in owners], parts, packed=True)
        else:
            for (pseudonym, _), part in zip(owners, parts, strict=True):
                blocks.add([pseudonym], [part], packed=False)

    def reference(self, pseudonym: bytes) -> EncryptedReference:
        rows: dict[PublicKey, list[Row]] = defaultdict(list)
        blocks = self.transaction.blocks(self.collection.id)
        for block_id, roster, places in blocks.holding(pseudonym):
            key = self.protection.key(roster.encryption_key_id)
            for position, lanes in self.protection.layout.lanes_by_row(places).items():
                rows[key].append((blocks.part(block_id, key, position), lanes if roster.packed else None))
        return EncryptedReference(self.protection, self.collection.threshold, rows)

    def search(self, server: Server, using: Searcher, request: IdentifyRequest, credential: str) -> Iterator[Outcome]:
        probes, scan = search.read_probes(request, self.protection), self._scan(using)
        summaries = scan.summaries()
        threshold = threshold_at(self.collection.search_thresholds, sum(each.live for each in summaries))
        parts = scan.parts(summaries, probes)
        return search.answer_encrypted(server, request, credential, threshold, scan.layout, parts)

    def loading(self, using: Searcher) -> Iterator[object]:
        """Unloads what is gone, and then loads a block at each step."""
        scan, key = self._scan(using), self.protection.key
        return (scan.ready(each, key(each.encryption_key_id)) for each in scan.summaries() if each.packed)

    def _scan(self, using: Searcher) -> Scan:
        return Scan(using.scanner, using.memory, self.transaction.blocks(self.collection.id), self.protection.layout)


def gallery_of(transaction: Transaction, collection: CollectionRecord) -> HashedGallery | EncryptedGallery:
    if isinstance(collection.protection, Hashed):
        return HashedGallery(transaction, collection, collection.protection)
    return EncryptedGallery(transaction, collection, collection.protection)

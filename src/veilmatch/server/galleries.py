"""A collection's templates within one transaction. Hashed ones lie in rows, and encrypted ones in blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from veilmatch.server.matching.scanning import Scanner, scan_blocks
from veilmatch.server.records import CollectionRecord
from veilmatch.server.storage.store import Transaction
from veilmatch.shared import packing
from veilmatch.shared.arrays import Floats
from veilmatch.shared.encryption.formats import PublicKey
from veilmatch.shared.encryption.matching import Row
from veilmatch.shared.protocol import search
from veilmatch.shared.protocol.parties import Server
from veilmatch.shared.protocol.protection import Encrypted, Hashed
from veilmatch.shared.protocol.verification import EncryptedReference, HashedReference
from veilmatch.shared.ranking import threshold_at
from veilmatch.v1.common_pb2 import ProtectedCode
from veilmatch.v1.query_pb2 import IdentifyRequest, Outcome

Owners = Sequence[tuple[bytes, int]]
"""For each template, its subject and its position among that subject's templates."""


@dataclass(frozen=True)
class HashedGallery:
    transaction: Transaction
    collection: CollectionRecord
    protection: Hashed

    def add(self, owners: Owners, codes: Sequence[ProtectedCode], *, packed: bool) -> None:
        rows = [(*owner, ProtectedCode(symbols=code.symbols)) for owner, code in zip(owners, codes, strict=True)]
        self.transaction.add_templates(self.collection.id, rows)

    def reference(self, pseudonym: bytes) -> HashedReference:
        scheme, codes = self.collection.scheme, self.transaction.templates(self.collection.id, pseudonym)
        templates = np.array([self.protection.read(code) for code in codes])
        return HashedReference(
            self.protection, self.collection.threshold, lambda probe: scheme.compare(templates, probe[None]).max()
        )

    def search(self, server: Server, scanner: Scanner, request: IdentifyRequest, credential: str) -> Iterator[Outcome]:
        scheme, probe = self.collection.scheme, self.protection.read(request.probe)
        threshold = threshold_at(self.collection.search_thresholds, self.transaction.template_count(self.collection.id))

        def scores() -> Iterator[tuple[list[bytes], Floats]]:
            for pseudonyms, codes in self.transaction.all_templates(self.collection.id):
                templates = packing.unpack_rows([code.symbols for code in codes], scheme.alphabet, scheme.length)
                yield pseudonyms, scheme.compare(templates, probe[None])[:, 0]

        return search.answer_hashed(server, request, credential, threshold, scores())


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

    def search(self, server: Server, scanner: Scanner, request: IdentifyRequest, credential: str) -> Iterator[Outcome]:
        layout, blocks = self.protection.layout, self.transaction.blocks(self.collection.id)
        probes, summaries = search.read_probes(request, self.protection), blocks.summaries()
        threshold = threshold_at(self.collection.search_thresholds, sum(each.live for each in summaries))
        parts = scan_blocks(scanner, blocks, summaries, layout, probes)
        return search.answer_encrypted(server, request, credential, threshold, layout, parts)


def gallery_of(transaction: Transaction, collection: CollectionRecord) -> HashedGallery | EncryptedGallery:
    if isinstance(collection.protection, Hashed):
        return HashedGallery(transaction, collection, collection.protection)
    return EncryptedGallery(transaction, collection, collection.protection)

"""QueryService's search: compare a probe with every template of a collection, as one snapshot has them."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Protocol

import numpy as np

from veilmatch.server import records
from veilmatch.server.records import CollectionRecord
from veilmatch.server.storage.blocks import Blocks, Summary
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.shared import limits, packing
from veilmatch.shared.access import Credential
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import Ciphertext, Product, PublicKey
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.protocol.results import Answers, new_header
from veilmatch.shared.ranking import Ranking, threshold_at
from veilmatch.v1 import common_pb2
from veilmatch.v1 import query_pb2 as pb

_AHEAD_FOR_EACH_WORKER = 4


class Task(Protocol):
    def done(self) -> bool: ...

    def result(self) -> list[Product]: ...


class Scan(Protocol):
    """One probe, whole or in pieces, against many blocks."""

    def checks(self) -> Task: ...

    def scores(self, block_id: bytes, lanes: Integers | None, fetch: Callable[[], Sequence[Ciphertext]]) -> Task: ...


class Scanner(Protocol):
    """Local workers, or a cluster."""

    @property
    def workers(self) -> int: ...

    def scan(
        self, collection_id: bytes, key: PublicKey, layout: Layout, probe: Sequence[Ciphertext]
    ) -> AbstractContextManager[Scan]: ...

    def keep_only(self, collection_id: bytes, block_ids: Collection[bytes]) -> None: ...


_Pending = tuple[Task, Sequence[bytes]]


class Search:
    def __init__(self, store: Store, scanner: Scanner, answers: Answers) -> None:
        self._store = store
        self._scanner = scanner
        self._answers = answers

    def identify(self, request: pb.IdentifyRequest, caller: Credential) -> Iterator[pb.IdentifyResponse]:
        limits.check_range("the number of candidates", request.limit, limits.CANDIDATES)
        claim = common_pb2.Claim(
            purpose=common_pb2.PURPOSE_IDENTIFY,
            collection=request.collection.name,
            nonce=limits.check_nonce(request.nonce),
        )
        self._answers.attempts.spend(claim, caller.name)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            if collection.keyed:
                raise InvalidInputError(limits.NOT_SEARCHABLE)
            if collection.encryption_keys:
                outcomes = self._encrypted(request, transaction.blocks(collection.id), collection, claim, caller)
            else:
                outcomes = self._hashed(request, transaction, collection, claim, caller)
            yield from (pb.IdentifyResponse(outcome=outcome) for outcome in outcomes)

    def _hashed(
        self,
        request: pb.IdentifyRequest,
        transaction: Transaction,
        collection: CollectionRecord,
        claim: common_pb2.Claim,
        caller: Credential,
    ) -> Iterator[pb.Outcome]:
        scheme = collection.scheme
        probe = records.parse_hashed(request.probe, scheme.alphabet, scheme.length)
        threshold = threshold_at(collection.search_thresholds, transaction.template_count(collection.id))
        ranking = Ranking(threshold, request.limit)
        for pseudonyms, codes in transaction.all_templates(collection.id):
            templates = packing.unpack_rows([code.symbols for code in codes], scheme.alphabet, scheme.length)
            ranking.add(pseudonyms, scheme.compare(templates, probe[None])[:, 0])
        yield pb.Outcome(decision=self._answers.decider.search(claim, caller, ranking))

    def _encrypted(
        self,
        request: pb.IdentifyRequest,
        blocks: Blocks,
        collection: CollectionRecord,
        claim: common_pb2.Claim,
        caller: Credential,
    ) -> Iterator[pb.Outcome]:
        layout, summaries = collection.scheme.layout, blocks.summaries()
        probes = _parse_probes(request.encrypted_probes, collection.encryption_keys, layout)
        threshold = threshold_at(collection.search_thresholds, sum(each.live for each in summaries))
        header = new_header(claim, caller.name, layout, threshold)
        header.limit, header.more = request.limit, True
        self._scanner.keep_only(collection.id, {each.id for each in summaries})

        def start_all(scans: ExitStack) -> Iterator[_Pending]:
            for (key, packed), probe in probes.items():
                chosen = [each for each in summaries if (each.encryption_key_id, each.packed) == (key.key_id, packed)]
                if chosen:
                    scan = scans.enter_context(self._scanner.scan(collection.id, key, layout, probe))
                    yield scan.checks(), ()
                    yield from (_start(scan, blocks, block, key, layout) for block in chosen)

        with ExitStack() as scans:
            for future, pseudonyms in _ahead(start_all(scans), _AHEAD_FOR_EACH_WORKER * self._scanner.workers):
                yield pb.Outcome(result=self._answers.result(header, future.result(), pseudonyms))
                header.part += 1
        header.more = False
        yield pb.Outcome(result=self._answers.result(header, []))


def _parse_probes(
    messages: Sequence[pb.SearchProbe], keys: Sequence[PublicKey], layout: Layout
) -> dict[tuple[PublicKey, bool], list[Ciphertext]]:
    """By their key, and by whether they are for packed blocks."""
    records.check_probe_count(len(messages), keys)
    probes = {}
    for key, message in zip(keys, messages, strict=True):
        if len(message.pieces) != layout.piece_count:
            raise InvalidInputError(f"the probe needs {layout.piece_count} pieces, not {len(message.pieces):,}")
        probes[key, True] = [records.parse_ciphertext(piece, key) for piece in message.pieces]
        probes[key, False] = [records.parse_ciphertext(message.whole, key)]
    return probes


def _start(scan: Scan, blocks: Blocks, block: Summary, key: PublicKey, layout: Layout) -> _Pending:
    roster = list(blocks.roster(block.id).pseudonyms)
    lanes, positions = None, range(1)
    if block.packed:
        lanes, first = np.flatnonzero(list(map(len, roster))), layout.row_count(len(roster))
        positions = range(first, first + layout.piece_count)
    fetch = partial(blocks.part, block.id, key)
    return scan.scores(block.id, lanes, lambda: list(map(fetch, positions))), list(filter(None, roster))


def _ahead(started: Iterator[_Pending], count: int) -> Iterator[_Pending]:
    """Keeps the workers busy while earlier results are sent, and memory bounded if the client is slow."""
    pending: deque[_Pending] = deque()
    for each in started:
        pending.append(each)
        while len(pending) > count or (pending and pending[0][0].done()):
            yield pending.popleft()
    yield from pending

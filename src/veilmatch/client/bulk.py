"""Enrolling many subjects, in batches whose size the server chooses. A few are under way at once."""

import random
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from veilmatch.client import carrying
from veilmatch.client.collection_keys import CollectionKeys, Protector
from veilmatch.client.session import OnProgress, new_id
from veilmatch.client.upkeep import erasures
from veilmatch.shared.arrays import Floats
from veilmatch.shared.protocol.protection import Hashed
from veilmatch.shared.protocol.splitting import Shares
from veilmatch.v1 import enrollment_pb2 as pb

_People = dict[str, Floats]
_MOST_AT_ONCE = 4
"""By default, a service runs no more long calls of one credential."""


class BulkEnrollment:
    def __init__(
        self,
        keys: CollectionKeys,
        protector: Protector,
        records: Callable[[str], pb.Record],
        *,
        replace: bool,
        force: bool,
    ) -> None:
        self._keys = keys
        self._session = keys.session
        self._protector = protector
        self._records = records
        self._replace = replace
        self._force = force

    def run(self, people: Mapping[str, Floats], workers: int, progress: OnProgress) -> None:
        """Enrols these people in batches.

        One more batch than `workers` is under way, since each spends some of its time waiting for the services.
        """
        progress(done := 0, len(people))
        request = pb.PlanBatchesRequest(collection=self._keys.reference, templates=sum(map(len, people.values())))
        batches = list(
            _batches(people, self._session.server.call(self._session.enrollment.PlanBatches, request).batch_size)
        )
        pool = ThreadPoolExecutor(min(max(workers, 1) + 1, _MOST_AT_ONCE))
        try:
            for count in pool.map(lambda batch: carrying.storing(self._session, partial(self._store, batch)), batches):
                progress(done := done + count, len(people))
        finally:
            pool.shutdown(cancel_futures=True)

    def _store(self, batch: _People) -> int:
        protector, protection = self._protector, self._protector.protection()
        header = pb.Batch(
            request_id=new_id(), collection=self._keys.reference, replace=self._replace, force=self._force
        )
        for name, rows in batch.items():
            pseudonym = self._keys.pseudonyms.hide("subject", name)
            header.subjects.add(
                pseudonym=pseudonym,
                key_id=protector.new_key_id(pseudonym),
                template_count=len(rows),
                record=self._records(name),
            )
        if protector.keyed:
            owned = zip(batch.values(), header.subjects, strict=True)
            codes = np.vstack([protector.codes(rows, each.pseudonym, each.key_id) for rows, each in owned])
        else:
            codes = protector.codes(np.vstack(list(batch.values())))
        if isinstance(protection, Hashed):
            rest = [pb.EnrollManyRequest(codes=map(protection.write, codes))]
        else:
            arrangement, rest = protection.layout.packed(len(codes), diagonals=not protector.keyed), []
            shares = Shares.of(protection.layout.values(codes))
            header.receipt.CopyFrom(carrying.submit(self._keys, b"", protection.keys[:1], arrangement, shares))
        self._session.server.send(self._session.enrollment.EnrollMany, [pb.EnrollManyRequest(batch=header), *rest])
        if self._replace:
            erasures.after_a_change(self._session)
        return len(batch)


def _batches(people: Mapping[str, Floats], size: int) -> Iterator[_People]:
    """Yields batches of whole subjects, with at most `size` templates each.

    They are shuffled, since the order of a file can tell who is who.
    """
    batch: _People = {}
    filled = 0
    for name in random.SystemRandom().sample(list(people), len(people)):
        if filled + len(people[name]) > size:
            yield batch
            batch, filled = {}, 0
        batch[name] = people[name]
        filled += len(people[name])
    if batch:
        yield batch

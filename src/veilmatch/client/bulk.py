"""Enrolling many subjects: packed here, one block at a time, each sent while the next is being encrypted."""

import random
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np

from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.protector import Protector
from veilmatch.client.session import OnProgress, new_id
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import Reason, ServiceError
from veilmatch.shared.protocol.protection import Map
from veilmatch.shared.workers import start_workers
from veilmatch.v1 import enrollment_pb2 as pb

_People = dict[str, Floats]
_WORTH_WORKERS = 4
"""Fewer batches than this are done before worker processes would have started."""


class BulkEnrollment:
    def __init__(self, keys: CollectionKeys, protector: Protector, *, replace: bool) -> None:
        self._keys = keys
        self._session = keys.session
        self._protector = protector
        self._replace = replace
        self._map: Map = map

    def run(self, people: Mapping[str, Floats], workers: int, progress: OnProgress) -> None:
        protection, done = self._protector.protection(), 0
        progress(done, len(people))
        batches = list(_batches(people, protection.usual_batch))
        sending: Future[int] | None = None
        with ExitStack() as stack:
            if protection.slow and workers > 1 and len(batches) >= _WORTH_WORKERS:
                self._map = stack.enter_context(start_workers(workers)).map
            sender = stack.enter_context(ThreadPoolExecutor(1))
            for batch in batches:
                requests = self._requests(batch)
                if sending:
                    progress(done := done + sending.result(), len(people))
                sending = sender.submit(self._send, batch, requests)
            if sending:
                progress(done + sending.result(), len(people))

    def _send(self, batch: _People, requests: list[pb.EnrollManyRequest]) -> int:
        send = partial(self._session.server.send, self._session.enrollment.EnrollMany)
        try:
            send(requests)
        except ServiceError as error:
            if error.reason is not Reason.KEY_MISMATCH:
                raise
            self._session.with_current_keys(lambda: send(self._requests(batch)))  # A rotation has begun.
        return len(batch)

    def _requests(self, batch: _People) -> list[pb.EnrollManyRequest]:
        protector = self._protector
        header = pb.Batch(request_id=new_id(), collection=self._keys.reference, replace=self._replace)
        for name, rows in batch.items():
            pseudonym = self._keys.pseudonyms.hide("subject", name)
            header.subjects.add(pseudonym=pseudonym, key_id=protector.new_key_id(pseudonym), template_count=len(rows))
        if protector.keyed:
            owned = zip(batch.values(), header.subjects, strict=True)
            codes = np.vstack([protector.codes(rows, each.pseudonym, each.key_id) for rows, each in owned])
        else:
            codes = protector.codes(np.vstack(list(batch.values())))
        messages = protector.protection().write_batch(codes, not protector.keyed, self._map)
        return [pb.EnrollManyRequest(batch=header), *(pb.EnrollManyRequest(codes=each) for each in messages)]


def _batches(people: Mapping[str, Floats], size: int) -> Iterator[_People]:
    """Whole subjects, with at most `size` templates. Shuffled, since the order of a file can tell who is who."""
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

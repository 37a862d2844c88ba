"""A group: people who are verified as members, without saying which one they are."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from veilmatch.client import maintenance, stored_preprocessing
from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.decisions import Decision, decision_of
from veilmatch.client.fitting.cohort import cohort_under, member_vectors, thresholds_by_size
from veilmatch.client.sealed import Sealed, Sealing
from veilmatch.client.session import new_id, nonce_or_new, retrying
from veilmatch.inputs.embeddings import Data
from veilmatch.inputs.samples import Sample, SampleReader
from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import InvalidInputError, Reason, ServiceError
from veilmatch.shared.groups.design import EXACT, UNCHANGEABLE, Design
from veilmatch.shared.groups.methods import Method, method_for
from veilmatch.shared.protocol import verification
from veilmatch.shared.protocol.protection import Encrypted, Protection, group_protection
from veilmatch.shared.ranking import threshold_at
from veilmatch.shared.vectors import Preprocessing
from veilmatch.v1 import common_pb2, query_pb2
from veilmatch.v1 import enrollment_pb2 as pb


@dataclass(frozen=True, eq=False)
class _State:
    """The group as it was last read. It is replaced whole, so threads can share a `Group`."""

    message: pb.Group
    next_place: int
    preprocessing: Preprocessing
    method: Method
    protection: Protection


class Group:
    """Get one from `Collection.group` or `Collection.create_group`."""

    def __init__(self, keys: CollectionKeys, samples: SampleReader, name: str) -> None:
        self._samples = samples
        self.name = name
        self._keys = keys
        self._session = keys.session
        self._pseudonym = keys.pseudonyms.hide("group", name)
        self._state = self._read()

    def __repr__(self) -> str:
        return f"<Group of {self.size}: {self.method}>"

    @property
    def pseudonym(self) -> str:
        """What stands for this group in decisions."""
        return self._pseudonym.hex()

    @property
    def method(self) -> str:
        return self._state.message.method

    @property
    def encrypted(self) -> bool:
        return bool(self._state.message.encryption_key_id)

    @property
    def size(self) -> int:
        return self._state.message.size

    @property
    def threshold(self) -> float:
        return threshold_at(self._state.message.thresholds, self.size)

    def challenge(self, *, nonce: bytes | None = None) -> dict[str, Any]:
        """As `Collection.challenge`, for `verify` of an exact group."""
        self._refresh()
        return self._sealing().challenge("verify", self._pseudonym, nonce)

    def verify(self, sample: Sample | Sealed, *, nonce: bytes | None = None) -> Decision:
        """Is this a member? The answer never says which one."""
        if isinstance(sample, Sealed):
            self._refresh()  # The challenge may have come from another client, which knew a newer group.
            with self._keys.naming("group", self.name):
                return self._sealing().verify(self._pseudonym, sample, nonce)
        rows, nonce = self._samples.probe(sample), nonce_or_new(nonce)
        return retrying(lambda: self._verify(rows, nonce), Reason.KEY_MISMATCH, self._refresh)

    def add(self, member: str, *samples: Sample) -> None:
        """Add someone to an exact group. Several samples count as their mean."""
        rows = self._samples.samples(samples)
        if retrying(lambda: self._add(member, rows), Reason.CONFLICT, self._refresh).repack_due:
            with suppress(ServiceError):  # The member is stored. Packing only speeds queries up, and can wait.
                maintenance.repack_group(self._session, self._keys.reference, self._pseudonym)
        self._refresh()

    def remove(self, member: str) -> None:
        """Remove someone from an exact group. They stop matching at once."""
        with self._keys.naming("group", self.name), self._keys.naming("member", member, self._pseudonym) as hidden:
            request = pb.RemoveMemberRequest(
                request_id=new_id(), collection=self._keys.reference, pseudonym=self._pseudonym, member=hidden
            )
            self._session.server.call(self._session.enrollment.RemoveMember, request)
        self._refresh()

    def update(
        self, *, threshold: float | None = None, calibrate: Data | None = None, false_positive_rate: float | None = None
    ) -> None:
        """Set a new `threshold` or, for an exact group, `calibrate` one for `false_positive_rate` (0.05 unless given).

        An aggregate's threshold depends on its representation, which never leaves the server, so to calibrate one
        make it again.
        """
        self._refresh()
        state = self._state
        if threshold is not None and calibrate is None and false_positive_rate is None:
            if self.encrypted:
                limits.check_threshold(threshold)
            thresholds = np.array(state.message.thresholds) - self.threshold + threshold
        elif threshold is None and calibrate is not None:
            if self.method != EXACT:
                raise InvalidInputError(
                    "an aggregate is calibrated only when it is made; give a threshold, or replace it"
                )
            others, rate = self._samples.people(calibrate), 0.05 if false_positive_rate is None else false_positive_rate
            self._samples.check_dimension(others.dimension, "the cohort")
            thresholds = thresholds_by_size(cohort_under(state.preprocessing, others, rate), rate)
        else:
            raise InvalidInputError(
                "give either a threshold, or data to calibrate on, perhaps with a false positive rate"
            )
        request = pb.UpdateGroupRequest(
            request_id=new_id(),
            collection=self._keys.reference,
            pseudonym=self._pseudonym,
            key_id=state.message.key_id,
            thresholds=thresholds,
        )
        self._session.server.call(self._session.enrollment.UpdateGroup, request)
        self._refresh()

    def members(self) -> list[str]:
        """The members' names, in order. An aggregate has them unless its data had no names, or release 0.1 made it."""
        request = pb.ListMembersRequest(collection=self._keys.reference, pseudonym=self._pseudonym)
        with self._keys.naming("group", self.name):
            pages = list(self._session.pages(self._session.enrollment.ListMembers, request))
        reveal = self._keys.pseudonyms.reveal
        return sorted(reveal("member", each, self._pseudonym) for page in pages for each in page.members)

    def _sealing(self) -> Sealing:
        state, origin = self._state, self._samples.origin
        exact, key_id = state.message.method == EXACT, state.message.key_id
        return Sealing(self._keys, state.preprocessing, lambda: state.protection, origin, exact, key_id)

    def _refresh(self) -> None:
        self._state = self._read()

    def _read(self) -> _State:
        with self._keys.naming("group", self.name):
            request = pb.GetGroupRequest(collection=self._keys.reference, pseudonym=self._pseudonym)
            response = self._session.server.call(self._session.enrollment.GetGroup, request)
        group = response.group
        preprocessing, correlation = stored_preprocessing.unseal_preprocessing(group, self._keys.key)
        key_id = group.encryption_key_id
        design = Design(group.method, bool(key_id), None if group.method == EXACT else group.code_length)
        key = self._keys.key.derive("group", self._pseudonym, group.key_id)
        method = method_for(design, preprocessing.output_dimension, correlation, key)
        protection = group_protection(group, self._session.public_key, self._session.encrypt)
        return _State(group, response.next_place, preprocessing, method, protection)

    def _verify(self, rows: Floats, nonce: bytes) -> Decision:
        state, session = self._state, self._session
        code = state.method.probes(state.preprocessing.apply(rows))[0]
        request = query_pb2.VerifyMemberRequest(collection=self._keys.reference, pseudonym=self._pseudonym, nonce=nonce)
        verification.ask(session.party, request, state.protection, code, state.message.key_id)
        with self._keys.naming("group", self.name):
            outcome = session.server.call(session.query.VerifyMember, request).outcome
        if outcome.revision != state.message.revision:
            self._refresh()
        return decision_of(*verification.conclude(session.party, request, state.protection, outcome))

    def _add(self, member: str, rows: Floats) -> pb.AddMemberResponse:
        state = self._state
        if self.method != EXACT or not isinstance(state.protection, Encrypted):
            raise InvalidInputError(UNCHANGEABLE)
        code = state.method.probes(member_vectors([rows], state.preprocessing))
        layout = state.protection.layout
        block = state.protection.write_slots(layout.place(code, state.next_place % layout.lanes))
        with self._keys.naming("member", member, self._pseudonym) as hidden:
            request = pb.AddMemberRequest(
                request_id=new_id(),
                collection=self._keys.reference,
                pseudonym=self._pseudonym,
                member=hidden,
                place=state.next_place,
                template=common_pb2.ProtectedCode(key_id=state.message.key_id, ciphertext=block),
            )
            return self._session.server.call(self._session.enrollment.AddMember, request)

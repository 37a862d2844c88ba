"""A group: people who are verified as members, without saying which one they are."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from veilmatch.client import carrying, people, stored_preprocessing
from veilmatch.client.carrying import Sealed, Sealing
from veilmatch.client.collection_keys import CollectionKeys, Protector
from veilmatch.client.decisions import Decision, decision_of
from veilmatch.client.fitting.cohort import cohort_under, default_thresholds, member_vectors, thresholds_by_size
from veilmatch.client.records.leaving import Departures
from veilmatch.client.session import new_id, nonce_or_new, retrying
from veilmatch.client.upkeep import erasures, maintenance
from veilmatch.inputs.cautions import matching_samples
from veilmatch.inputs.embeddings import Data
from veilmatch.inputs.samples import Sample, SampleReader
from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.errors import AlreadyExistsError, InvalidInputError, MismatchError, Reason, ServiceError
from veilmatch.shared.groups.design import ENROLLED, EXACT, FOLLOWS_ITS_COLLECTION, UNCHANGEABLE, Design
from veilmatch.shared.groups.methods import Method, method_for
from veilmatch.shared.protocol import sealed
from veilmatch.shared.protocol.protection import Encrypted, Protection, group_protection
from veilmatch.shared.protocol.splitting import Shares
from veilmatch.shared.pseudonyms import check_visible, clean_name
from veilmatch.shared.ranking import threshold_at
from veilmatch.shared.schemes.quantised import Quantised
from veilmatch.shared.vectors import Preprocessing
from veilmatch.v1 import common_pb2, query_pb2
from veilmatch.v1 import enrollment_pb2 as pb
from veilmatch.v1.maintenance_pb2 import Plan

_FRESH_SECONDS = 1
"""A challenge is made from a state this recent without reading the group again."""


@dataclass(frozen=True, eq=False)
class _State:
    """The group as it was last read. It is replaced whole, so threads can share a `Group`."""

    message: pb.Group
    preprocessing: Preprocessing
    method: Method | None
    """How the group's probes are made.

    It is None for a group of enrolled people, which uses its collection's scheme.
    """
    read_at: float = field(default_factory=time.monotonic)


def create_group_of_subjects(keys: CollectionKeys, name: str, subjects: Iterable[str], replace: bool) -> None:
    members = people.check_enrolled(keys, [subjects] if isinstance(subjects, str) else subjects)
    size = limits.SUBJECTS_A_REQUEST
    with keys.naming("group", name) as pseudonym:
        group = pb.Group(pseudonym=pseudonym, key_id=keys.session.new_key_id(pseudonym), method=ENROLLED)
        request = pb.CreateGroupRequest(
            request_id=new_id(), collection=keys.reference, group=group, replace=replace, listed_members=members[:size]
        )
        keys.session.server.call(keys.session.enrollment.CreateGroup, request, long=True)
        for start in range(size, len(members), size):
            _add_subjects(keys, pseudonym, members[start : start + size])


def _add_subjects(keys: CollectionKeys, group: bytes, subjects: Sequence[bytes]) -> None:
    request = pb.AddSubjectsRequest(request_id=new_id(), collection=keys.reference, pseudonym=group, subjects=subjects)
    keys.session.server.call(keys.session.enrollment.AddSubjects, request, long=len(subjects) > 1)


class Group:
    """A group holds people of whom a query says only "member" or "not a member".

    Get one from `Collection.group` or `Collection.create_group`.
    """

    name: str
    """The group's name."""

    def __init__(self, keys: CollectionKeys, samples: SampleReader, protector: Protector, name: str) -> None:
        self._samples = samples
        self._protector = protector
        self.name = name
        self._keys = keys
        self._session = keys.session
        self._pseudonym = keys.pseudonyms.hide("group", name)
        self._state = self._read()

    def __repr__(self) -> str:
        return f"<Group of {self.size}: {self.method}>"

    @property
    def pseudonym(self) -> str:
        """The pseudonym that stands for this group in decisions, in hex."""
        return self._pseudonym.hex()

    @property
    def method(self) -> str:
        """The kind of group: 'enrolled', 'exact', or an aggregate's 'two-sided', 'sparse' or 'dense'."""
        return self._state.message.method

    @property
    def encrypted(self) -> bool:
        """Whether the group and its queries are encrypted."""
        return bool(self._state.message.encryption_key_id) or self.method == ENROLLED

    @property
    def size(self) -> int:
        """The number of members."""
        return self._state.message.size

    @property
    def stopped(self) -> bool:
        """Whether it is an aggregate that held someone who has left. It refuses queries until it is made again."""
        return self._state.message.stopped

    @property
    def threshold(self) -> float:
        """The lowest score that is a match, at the group's present size."""
        return threshold_at(self._state.message.thresholds, self.size)

    def challenge(self, *, nonce: bytes | None = None) -> dict[str, Any]:
        """Return what a device needs to seal a sample for `verify`. Aggregates take no sealed samples.

        Send it as JSON, and pass what comes back, as `Sealed`, to `verify` within two minutes.
        """
        if time.monotonic() - self._state.read_at > _FRESH_SECONDS:
            self._refresh()
        return self._sealing().challenge("verify", self._pseudonym, nonce)

    def verify(self, sample: Sample | Sealed, *, nonce: bytes | None = None) -> Decision:
        """Decide whether the sample is of a member. The answer never says which one."""
        if isinstance(sample, Sealed) and sealed.parse(sample.text).terms.key_id != self._state.message.key_id:
            self._refresh()  # The challenge may have come from another client, which knew a newer group.
        probe = sample if isinstance(sample, Sealed) else self._samples.probe(sample)

        def refresh() -> None:
            self._session.forget_keys()
            self._refresh()

        attempt = partial(retrying, partial(self._verify, probe, nonce), Reason.UPGRADE_NEEDED, refresh)
        return retrying(attempt, Reason.KEY_MISMATCH, refresh)

    def add(self, member: str, *samples: Sample, force: bool = False) -> None:
        """Add a subject to a group of enrolled people, or someone with their samples to an exact group.

        A subject who is in the group already stays in it. Several samples count as their mean, and unless
        `force` they must match each other at the collection's threshold.
        """
        if self.method == ENROLLED:
            if samples:
                raise InvalidInputError(
                    "a group of enrolled people takes one name and no sample; enrol the person first"
                )
            with self._keys.naming("group", self.name), suppress(AlreadyExistsError):
                _add_subjects(self._keys, self._pseudonym, people.check_enrolled(self._keys, [member]))
            self._refresh()
            return
        if self.method == EXACT and not samples:
            raise InvalidInputError("an exact group stores templates, so a member needs samples as well as a name")
        if self.method == EXACT:
            check_visible(clean_name(member))
        rows = self._samples.samples(samples) if self.method == EXACT else np.empty(0)
        if len(rows) > 1 and not force:
            self._check_one_person(rows)

        def repack() -> None:
            with suppress(ServiceError):  # Packing speeds queries up, and can wait until there is no more room apart.
                maintenance.carry_out(self._session, Plan(collection=self._keys.name, groups=[self._pseudonym]))
            self._refresh()

        attempt = partial(retrying, partial(self._add, member, rows), Reason.CONFLICT, repack)
        (repack if retrying(attempt, Reason.KEY_MISMATCH, self._refresh).repack_due else self._refresh)()

    def remove(self, member: str) -> None:
        """Remove someone from a group of enrolled people, or from an exact group. They stop matching at once."""
        with self._keys.naming("group", self.name), self._keys.naming("member", member, self._pseudonym) as hidden:
            request = pb.RemoveMemberRequest(
                request_id=new_id(),
                collection=self._keys.reference,
                pseudonym=self._pseudonym,
                member=self._keys.pseudonyms.hide("subject", member) if self.method == ENROLLED else hidden,
            )
            self._session.server.call(self._session.enrollment.RemoveMember, request)
        erasures.after_a_change(self._session)
        self._refresh()

    def update(
        self, *, threshold: float | None = None, calibrate: Data | None = None, false_positive_rate: float | None = None
    ) -> None:
        """Set a new `threshold` or, for an exact group, `calibrate` one for `false_positive_rate` (0.001 unless given).

        An aggregate's threshold depends on its representation, which never leaves the server, so to calibrate one
        make it again.
        """
        self._refresh()
        state = self._state
        if self.method == ENROLLED:
            raise InvalidInputError(FOLLOWS_ITS_COLLECTION)
        if threshold is not None and calibrate is None and false_positive_rate is None:
            if self.encrypted:
                limits.check_encrypted_threshold(limits.check_threshold(threshold))
            thresholds = np.array(state.message.thresholds) - self.threshold + threshold
        elif threshold is None and calibrate is not None:
            if self.method != EXACT:
                raise InvalidInputError(
                    "an aggregate is calibrated only when it is made; give a threshold, or replace it"
                )
            others = self._samples.people(calibrate)
            self._samples.check_dimension(others.dimension, "the cohort")
            cohort = cohort_under(state.preprocessing, others, false_positive_rate)
            thresholds = (
                default_thresholds(cohort, self.size)
                if false_positive_rate is None
                else thresholds_by_size(cohort, false_positive_rate)
            )
        else:
            raise InvalidInputError(
                "give either a threshold, or data to calibrate on, perhaps with a false positive rate"
            )
        request = pb.UpdateGroupRequest(
            request_id=new_id(),
            collection=self._keys.reference,
            pseudonym=self._pseudonym,
            key_id=state.message.key_id,
            thresholds=np.maximum(thresholds, 0) if self.encrypted else thresholds,
        )
        self._session.server.call(self._session.enrollment.UpdateGroup, request)
        erasures.after_a_change(self._session)
        self._refresh()

    def members(self) -> list[str]:
        """Return the members' names, in order.

        An aggregate has none if its data had no names, or if release 0.1 made it.
        """
        request = pb.ListMembersRequest(collection=self._keys.reference, pseudonym=self._pseudonym)
        with self._keys.naming("group", self.name):
            pages = list(self._session.pages(self._session.enrollment.ListMembers, request))
        reveal, hidden = self._keys.pseudonyms.reveal, (each for page in pages for each in page.members)
        if self.method == ENROLLED:
            return sorted(reveal("subject", each) for each in hidden)
        return sorted(reveal("member", each, self._pseudonym) for each in hidden)

    def _check_one_person(self, rows: Floats) -> None:
        """Refuses samples that do not match each other. The server gets only their mean, so it cannot check this."""
        threshold = self._session.collection(self._keys.name).threshold
        scores = self._protector.scores(rows[: limits.TEMPLATES_PER_SUBJECT])
        if len(matching_samples(scores, threshold)) < len(scores):
            raise MismatchError(
                "the samples do not match each other, so they may be of different people, and nobody was added. Take "
                "them again, of one person, or give --force (`force=True`)",
                Reason.SAMPLES_DIFFER,
            )

    def _sealing(self, state: _State | None = None) -> Sealing:
        state = state or self._state
        possible = state.message.method == EXACT if state.method else isinstance(self._protector.scheme, Quantised)
        return Sealing(self._keys, state.preprocessing, possible, state.message.key_id)

    def _refresh(self) -> None:
        self._state = self._read()

    def _read(self) -> _State:
        with self._keys.naming("group", self.name):
            request = pb.GetGroupRequest(collection=self._keys.reference, pseudonym=self._pseudonym)
            group = self._session.server.call(self._session.enrollment.GetGroup, request).group
        if group.method == ENROLLED:
            return _State(group, self._protector.preprocessing, None)
        preprocessing, correlation = stored_preprocessing.decrypt_preprocessing(group, self._keys.key)
        design = Design(
            group.method, bool(group.encryption_key_id), None if group.method == EXACT else group.code_length
        )
        key = self._keys.key.derive("group", self._pseudonym, group.key_id)
        return _State(group, preprocessing, method_for(design, preprocessing.output_dimension, correlation, key))

    def _protection(self, state: _State) -> Protection:
        if state.method:
            return group_protection(state.message, self._session.public_key)
        # Nothing vouches for the method that the server names, so it must not turn an encrypted query into a hash.
        if not isinstance(protection := self._protector.protection(), Encrypted):
            raise InvalidInputError("a group of enrolled people needs an encrypted collection")
        return protection

    def _verify(self, probe: Floats | Sealed, nonce: bytes | None) -> Decision:
        state = self._state
        code: Integers | Shares
        if isinstance(probe, Sealed):
            code, nonce = self._sealing(state).open([probe], "verify", self._pseudonym, nonce)
        else:
            code = (
                state.method.probes(state.preprocessing.apply(probe)) if state.method else self._protector.codes(probe)
            )[0]
        request = query_pb2.VerifyMemberRequest(
            collection=self._keys.reference,
            pseudonym=self._pseudonym,
            probe=common_pb2.ProtectedCode(key_id=state.message.key_id),
            nonce=nonce_or_new(nonce),
        )

        def follow(revision: int) -> None:
            if revision != state.message.revision:
                self._refresh()

        with self._keys.naming("group", self.name):
            return decision_of(carrying.query(self._session, request, self._protection(state), code, follow))

    def _add(self, member: str, rows: Floats) -> pb.AddMemberResponse:
        state = self._state
        if (
            state.message.method != EXACT
            or not state.method
            or not isinstance(protection := self._protection(state), Encrypted)
        ):
            raise InvalidInputError(UNCHANGEABLE)
        shares = Shares.of(state.method.probes(member_vectors([rows], state.preprocessing)))
        with self._keys.naming("member", member, self._pseudonym) as hidden:
            request = pb.AddMemberRequest(
                request_id=new_id(),
                collection=self._keys.reference,
                pseudonym=self._pseudonym,
                member=hidden,
                key_id=state.message.key_id,
                ending_subject=Departures(self._keys).ending_subject(member),
                receipt=carrying.submit(
                    self._keys, self._pseudonym, protection.keys[:1], protection.layout.singly(), shares
                ),
            )
            return self._session.server.call(self._session.enrollment.AddMember, request)

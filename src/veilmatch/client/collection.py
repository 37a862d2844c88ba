"""A collection: enrol, verify, search and revoke its subjects, and reach its groups."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

from veilmatch.client import people, stored_preprocessing, submitting
from veilmatch.client.bulk import BulkEnrollment
from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.decisions import Decision, Identification, decision_of, identification_of
from veilmatch.client.fitting import calibration
from veilmatch.client.fitting.aggregation import create_group
from veilmatch.client.group import Group, create_group_of_subjects
from veilmatch.client.protector import Protector
from veilmatch.client.sealed import Sealed, Sealing
from veilmatch.client.session import OnProgress, Session, new_id, nonce_or_new, unwatched
from veilmatch.client.upkeep import erasures, maintenance
from veilmatch.inputs.cautions import Matching
from veilmatch.inputs.embeddings import Data
from veilmatch.inputs.extractors.reader import PhotoReader
from veilmatch.inputs.samples import Sample, SampleReader
from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.errors import InvalidInputError, NotFoundError
from veilmatch.shared.groups.design import EXACT, FOLLOWS_ITS_COLLECTION, Design
from veilmatch.shared.protocol import sealed, search, verification
from veilmatch.shared.protocol.protection import Encrypted
from veilmatch.shared.protocol.splitting import Shares
from veilmatch.shared.ranking import threshold_at
from veilmatch.shared.schemes.quantised import Quantised
from veilmatch.v1 import enrollment_pb2 as pb
from veilmatch.v1 import query_pb2
from veilmatch.v1.common_pb2 import ProtectedCode


class Collection:
    """Get one from `Client.collection` or `Client.create_collection`. It can be shared between threads."""

    def __init__(self, session: Session, message: pb.Collection, photos: PhotoReader) -> None:
        self.name = message.name
        self.scheme = message.scheme
        self.dimension = message.dimension
        self._take_thresholds(message)
        self._session = session
        self._keys = CollectionKeys(session, message)
        self._protector = Protector(self._keys, message)
        origin = stored_preprocessing.unseal_origin(message, self._keys.key)
        matching = Matching(self._protector.scores, lambda: self.threshold)
        self._samples = SampleReader(self.name, self.dimension, origin, photos, matching)
        self.extractor = origin.name if origin else None
        self.searchable = not self._protector.keyed

    def __repr__(self) -> str:
        return f"<Collection '{self.name}': {self.scheme}, {self.dimension} dimensions>"

    def challenge(
        self, purpose: sealed.Purpose, subject: str | None = None, *, nonce: bytes | None = None
    ) -> dict[str, Any]:
        """What a device needs to seal a sample, to 'enroll' or 'verify' this subject, or to 'identify'.

        Send it as JSON, and pass what comes back, as `Sealed`, to the method of that name within two minutes.
        """
        if purpose not in sealed.PURPOSES:
            raise InvalidInputError(f"the purpose is 'enroll', 'verify' or 'identify', not {purpose!r}")
        if (subject is None) != (purpose == "identify"):
            raise InvalidInputError("a challenge to enrol or verify names its subject, and one to identify names none")
        pseudonym = b"" if subject is None else self._keys.pseudonyms.hide("subject", subject)
        return self._sealing().challenge(purpose, pseudonym, nonce)

    def enroll(self, subject: str, *samples: Sample | Sealed, replace: bool = False) -> int:
        """Store a template for each sample, all or none, and return how many the subject now has.

        With `replace`, the subject's earlier templates are deleted, and the new ones are made under a new key.
        """
        with self._keys.naming("subject", subject) as pseudonym:
            if any(isinstance(each, Sealed) for each in samples):
                shares, _ = self._sealing().open(samples, "enroll", pseudonym)
                return self._session.with_current_keys(partial(self._enroll, pseudonym, shares, replace))
            rows = self._samples.samples(cast(Sequence[Sample], samples))
            if len(rows) > limits.TEMPLATES_PER_SUBJECT:
                raise InvalidInputError(
                    f"a subject can have {limits.TEMPLATES_PER_SUBJECT} templates, not {len(rows):,}"
                )
            return submitting.storing(self._session, partial(self._enroll, pseudonym, rows, replace))

    def enroll_many(
        self, data: Data, *, replace: bool = False, workers: int = 1, progress: OnProgress = unwatched
    ) -> dict[str, int]:
        """Enrol everyone in `data` with their first 16 samples, and return how many templates each got.

        Whoever is enrolled already is skipped, unless `replace`. Subjects are stored whole, so after an
        interruption the same call takes up where it stopped. `progress` is told the subjects done, and of how many.
        Up to three `workers` encrypt at once, each in a thread.
        """
        found = self._samples.people(data)
        if not found.labelled:
            raise InvalidInputError("the data do not say whose each sample is; give their subjects")
        self._samples.check_dimension(found.dimension, "each sample")
        self._samples.matching.warn_of_strangers_passing(found)
        everyone = found.by_subject()
        names = {self._keys.pseudonyms.hide("subject", name): name for name in (() if replace else everyone)}
        known = {names[each] for each in names.keys() & people.enrolled(self._keys, list(names))}
        new = {name: rows[: limits.TEMPLATES_PER_SUBJECT] for name, rows in everyone.items() if name not in known}
        BulkEnrollment(self._keys, self._protector, replace=replace).run(new, workers, progress)
        return {name: len(rows) for name, rows in new.items()}

    def verify(self, subject: str, sample: Sample | Sealed, *, nonce: bytes | None = None) -> Decision:
        """Is this that subject? Anything but a match or a non-match raises.

        Pass the `nonce` of whoever will check the decision's token.
        """
        with self._keys.naming("subject", subject) as pseudonym:
            probe, nonce = self._probe(sample, "verify", pseudonym, nonce)
            return self._session.with_current_keys(partial(self._verify, pseudonym, probe, nonce))

    def identify(self, sample: Sample | Sealed, *, limit: int = 5, nonce: bytes | None = None) -> Identification:
        """Who is this? The best `limit` subjects who reach a threshold that rises with the number of templates."""
        if not self.searchable:
            raise InvalidInputError(limits.NOT_SEARCHABLE)
        limits.check_range("the number of candidates", limit, limits.CANDIDATES)
        probe, nonce = self._probe(sample, "identify", b"", nonce)
        return self._session.with_current_keys(partial(self._identify, probe, limit, nonce))

    def search_threshold(self, templates: int) -> float:
        """The score that a search needs when the collection has this many templates."""
        return max(threshold_at(self._search_thresholds, templates), self.threshold)

    def update(
        self,
        *,
        threshold: float | None = None,
        calibrate: Data | None = None,
        fmr: float | None = None,
        fpir: float | None = None,
    ) -> None:
        """Set a new `threshold`, or `calibrate` as `Client.create_collection` does, but with the centring as it is.

        Nobody enrols again, pseudonyms stay, and every client's next query is decided by it.
        """
        scheme = self._protector.scheme
        if threshold is not None and calibrate is None and fmr is None and fpir is None:
            self._follow()
            # Centring changes the scale of scores, so an extractor's known threshold says nothing after it.
            origin = None if self._protector.preprocessing.mean.any() else self._samples.installed_origin()
            for_search = calibration.uncalibrated(scheme, threshold, origin).search_thresholds
            if self.threshold < 1 or min(self._search_thresholds) < 1:
                for_search = calibration.moved(self._search_thresholds, self.threshold, threshold)
            elif self._protector.preprocessing.mean.any():
                warnings.warn("an earlier release lost the calibration of searches; calibrate again", stacklevel=2)
        elif threshold is None and calibrate is not None:
            cohort = self._samples.people(calibrate)
            self._samples.check_dimension(cohort.dimension, "the cohort")
            fitted = calibration.calibrate(scheme, cohort, fmr, self._keys.key, fpir, self._protector.preprocessing)
            threshold, for_search = calibration.check_reachable(fitted).threshold, fitted.search_thresholds
        else:
            raise InvalidInputError("give either a threshold, or data to calibrate on, perhaps with an FMR and an FPIR")
        request = pb.UpdateCollectionRequest(
            request_id=new_id(), collection=self._keys.reference, threshold=threshold, search_thresholds=for_search
        )
        self._session.server.call(self._session.enrollment.UpdateCollection, request)
        erasures.after_a_change(self._session)
        self._follow()

    def revoke(self, subject: str, *, by_pseudonym: bool = False) -> None:
        """The subject never matches again, and leaves every group of enrolled people.

        Other groups still admit them. A packer, or `compact`, erases what is left of them.
        """
        if by_pseudonym:
            people.revoke(self._keys, people.parse_pseudonym(subject))
        else:
            with self._keys.naming("subject", subject) as pseudonym:
                people.revoke(self._keys, pseudonym)
        erasures.after_a_change(self._session)

    def forget(self, subject: str, *, progress: OnProgress = unwatched) -> people.Records:
        """Revoke a person, take them out of every group that can change, and compact.

        It returns the `records` that were held. The `aggregates` among those still admit the person until they are
        made again.
        """
        return people.forget(self._keys, subject, progress)

    def records(self, subject: str) -> people.Records:
        """All that is held on a person: their `pseudonym`, the number of their `templates`, and the `enrolled_groups`,
        `exact_groups` and `aggregates` that they are in. Of the `unlisted_aggregates` it is not known who is in them.
        """
        return people.records(self._keys, subject)

    def whois(self, pseudonym: str) -> dict[str, str | None]:
        """The `subject`, the `group`, or for a member both, that a pseudonym from a log or a decision stands for."""
        return people.whose(self._keys, pseudonym)

    def compact(self, *, progress: OnProgress = unwatched) -> None:
        """Pack single enrolments into blocks, and erase revoked subjects and removed members. Queries go on."""
        maintenance.compact(self._session, self.name, progress)
        erasures.after_a_change(self._session)

    def check(self) -> list[dict[str, str | None]]:
        """Have the key holder check every encrypted template, and return those that no honest client would have made.

        Each is given as its `subject` (or member), its `group` or None, and its `fault`: 'too long' or 'malformed'.
        """
        return people.named_faults(self._keys, maintenance.faulty_templates(self._session, self._keys.reference))

    def pseudonym(self, subject: str) -> str:
        """What stands for this subject in decisions. A relying party keeps it with the person's account."""
        return self._keys.pseudonyms.hide("subject", subject).hex()

    def subjects(self) -> dict[str, int]:
        """Each subject's name, in order, with the number of their templates."""
        request, reveal = pb.ListSubjectsRequest(collection=self._keys.reference), self._keys.pseudonyms.reveal
        found = (
            each
            for page in self._session.pages(self._session.enrollment.ListSubjects, request)
            for each in page.subjects
        )
        return dict(sorted((reveal("subject", each.pseudonym), each.template_count) for each in found))

    def create_group(
        self,
        name: str,
        members: Data | None = None,
        *,
        subjects: Iterable[str] | None = None,
        cohort: Data | None = None,
        method: str | None = None,
        false_positive_rate: float | None = None,
        encrypted: bool | None = None,
        code_length: int | None = None,
        surjection: str | None = None,
        dimension: int | None = None,
        replace: bool = False,
    ) -> Group:
        """Make a group of enrolled `subjects`, or one that stores the templates of `members`. See docs/groups.md.

        A group of subjects has the threshold of a search among them, and takes no other choice but `replace`.
        The list may be empty.

        A group of members needs a `cohort` of other people of the same population. That fixes the whitening, the
        reduction to `dimension` if that is given, and the threshold that lets in `false_positive_rate` of such people.
        Unless they are given, the `method` is 'exact', the rate is 0.001, it is `encrypted`, and the `surjection` is
        'types'. An aggregate would miss most members at that rate, so it needs its rate given.
        """
        if subjects is not None:
            choices = (members, cohort, method, false_positive_rate, encrypted, code_length, surjection, dimension)
            if any(each is not None for each in choices):
                raise InvalidInputError(
                    f"give subjects alone, with no samples, cohort, method or rate: {FOLLOWS_ITS_COLLECTION}"
                )
            create_group_of_subjects(self._keys, name, subjects, replace)
            return self._made_group(name, replace)
        if members is None or cohort is None:
            raise InvalidInputError("give either subjects who are enrolled, or the members' samples and a cohort")
        design = Design(
            EXACT if method is None else method,
            encrypted is None or encrypted,
            code_length,
            "types" if surjection is None else surjection,
        )
        inside, others = self._samples.people(members), self._samples.people(cohort)
        self._samples.check_dimension(inside.dimension, "a member's sample")
        self._samples.check_dimension(others.dimension, "the cohort")
        submitting.storing(
            self._session,
            partial(create_group, self._keys, name, inside, others, design, false_positive_rate, dimension, replace),
        )
        return self._made_group(name, replace)

    def group(self, name: str) -> Group:
        return Group(self._keys, self._samples, self._protector, name)

    def groups(self) -> list[str]:
        return sorted(name for name, _ in people.groups(self._keys))

    def delete_group(self, name: str) -> None:
        with self._keys.naming("group", name) as pseudonym:
            request = pb.DeleteGroupRequest(request_id=new_id(), collection=self._keys.reference, pseudonym=pseudonym)
            self._session.server.call(self._session.enrollment.DeleteGroup, request)
        erasures.after_a_change(self._session)

    def _made_group(self, name: str, replace: bool) -> Group:
        if replace:
            erasures.after_a_change(self._session)
        return self.group(name)

    def _take_thresholds(self, message: pb.Collection) -> None:
        self.threshold, self._search_thresholds = message.threshold, list(message.search_thresholds)
        self._revision = message.revision

    def _follow(self) -> None:
        request = pb.GetCollectionRequest(name=self.name)
        self._take_thresholds(self._session.server.call(self._session.enrollment.GetCollection, request).collection)

    def _follow_revision(self, outcome: query_pb2.Outcome) -> query_pb2.Outcome:
        """The server decides by its own thresholds. This only keeps the copy here from going stale."""
        if outcome.revision != self._revision:
            self._follow()
            self._revision = outcome.revision
        return outcome

    def _sealing(self) -> Sealing:
        protector = self._protector
        return Sealing(
            self._keys, protector.preprocessing, self._samples.origin, isinstance(protector.scheme, Quantised)
        )

    def _probe(
        self, sample: Sample | Sealed, purpose: sealed.Purpose, pseudonym: bytes, nonce: bytes | None
    ) -> tuple[Floats | Shares, bytes]:
        if isinstance(sample, Sealed):
            return self._sealing().open([sample], purpose, pseudonym, nonce)
        return self._samples.probe(sample), nonce_or_new(nonce)

    def _code(self, probe: Floats | Shares, pseudonym: bytes = b"", key_id: bytes = b"") -> Integers | Shares:
        return probe if isinstance(probe, Shares) else self._protector.codes(probe, pseudonym, key_id)[0]

    def _enroll(self, pseudonym: bytes, samples: Floats | Shares, replace: bool) -> int:
        protection, key_id = self._protector.protection(), self._protector.new_key_id(pseudonym)
        if not replace:
            with suppress(NotFoundError):
                key_id = self._key_id(pseudonym)
        request = pb.EnrollRequest(
            request_id=new_id(), collection=self._keys.reference, pseudonym=pseudonym, replace=replace
        )
        codes = samples if isinstance(samples, Shares) else self._protector.codes(samples, pseudonym, key_id)
        if isinstance(protection, Encrypted):
            shares = codes if isinstance(codes, Shares) else Shares.of(protection.layout.values(codes))
            arrangement = protection.layout.singly(len(shares.pads))
            request.receipt.CopyFrom(submitting.submit(self._keys, pseudonym, protection.keys[0], arrangement, shares))
            request.templates.extend([ProtectedCode(key_id=key_id)] * arrangement.count)
        else:
            assert not isinstance(codes, Shares)
            request.templates.extend(protection.write(code, key_id) for code in codes)
        count = self._session.server.call(self._session.enrollment.Enroll, request).template_count
        if replace:
            erasures.after_a_change(self._session)
        return count

    def _verify(self, pseudonym: bytes, probe: Floats | Shares, nonce: bytes) -> Decision:
        session, protection, key_id = self._session, self._protector.protection(), self._key_id(pseudonym)
        request = query_pb2.VerifySubjectRequest(
            collection=self._keys.reference, pseudonym=pseudonym, probe=ProtectedCode(key_id=key_id), nonce=nonce
        )
        disclosure = verification.ask(request, protection, self._code(probe, pseudonym, key_id), session.pads.take)
        outcome = session.server.call(session.query.VerifySubject, request, once=isinstance(probe, Shares)).outcome
        return decision_of(
            verification.carry(session.party, request, disclosure, iter([self._follow_revision(outcome)]))
        )

    def _identify(self, probe: Floats | Shares, limit: int, nonce: bytes) -> Identification:
        session, request = (
            self._session,
            query_pb2.IdentifyRequest(collection=self._keys.reference, nonce=nonce, limit=limit),
        )
        disclosure = verification.ask(request, self._protector.protection(), self._code(probe), session.pads.take)
        responses = session.server.receive(session.query.Identify, request, once=isinstance(probe, Shares))
        outcomes = (self._follow_revision(each.outcome) for each in responses)
        decision = search.carry(session.party, request, disclosure, outcomes)
        return identification_of(decision, partial(self._keys.pseudonyms.reveal, "subject"))

    def _key_id(self, pseudonym: bytes) -> bytes:
        if not self._protector.keyed:
            return b""
        request = pb.GetSubjectRequest(collection=self._keys.reference, pseudonym=pseudonym)
        return self._session.server.call(self._session.enrollment.GetSubject, request).subject.key_id

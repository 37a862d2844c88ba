"""A collection: enrol, verify, search and revoke its subjects, and reach its groups."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from os import PathLike
from pathlib import Path
from types import EllipsisType
from typing import Any, cast

from veilmatch.client import carrying, people
from veilmatch.client.carrying import Sealed, Sealing
from veilmatch.client.collection_keys import CollectionKeys, Protector
from veilmatch.client.decisions import Decision, Identification, decision_of, identification_of
from veilmatch.client.fitting import calibration
from veilmatch.client.fitting.aggregation import create_group
from veilmatch.client.group import Group, create_group_of_subjects
from veilmatch.client.records import directory, history, holdings, importing, leaving
from veilmatch.client.records.details import Changes
from veilmatch.client.records.enrolling import Enroller
from veilmatch.client.records.history import Passage
from veilmatch.client.session import OnProgress, Session, new_id, nonce_or_new, unwatched
from veilmatch.client.upkeep import erasures, maintenance
from veilmatch.inputs.cautions import checked
from veilmatch.inputs.embeddings import Data, Embeddings
from veilmatch.inputs.extractors.extractor import model_of
from veilmatch.inputs.extractors.reader import PhotoReader
from veilmatch.inputs.samples import Sample, SampleReader
from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import InvalidInputError, NotFoundError, Reason
from veilmatch.shared.groups.design import EXACT, FOLLOWS_ITS_COLLECTION, Design
from veilmatch.shared.protocol import sealed, verification
from veilmatch.shared.protocol.splitting import Shares
from veilmatch.shared.pseudonyms import clean_name
from veilmatch.shared.ranking import threshold_at
from veilmatch.shared.schemes.quantised import Quantised
from veilmatch.v1 import common_pb2, query_pb2
from veilmatch.v1 import enrollment_pb2 as pb


class Collection:
    """A collection holds the subjects who share one extractor, one scheme and one threshold.

    Get one from `Client.collection` or `Client.create_collection`. It can be shared between threads.
    """

    name: str
    """The collection's name."""
    scheme: str
    """The name of the scheme that protects its templates, such as 'he'."""
    dimension: int
    """The number of values in an embedding."""
    threshold: float
    """The lowest score that is a match in a verification, as this client last read it."""
    extractor: str | None
    """The name of the extractor that embeds its photos, or None if it takes no photos."""
    searchable: bool
    """Whether `identify` works. It does not if each subject is hashed under a key of their own."""

    def __init__(self, session: Session, message: pb.Collection, photos: PhotoReader) -> None:
        self.name = message.name
        self.scheme = message.scheme
        self.dimension = message.dimension
        self._take_thresholds(message)
        self._session = session
        self._keys = CollectionKeys(session, message)
        self._protector = Protector(self._keys, message)
        origin = self._keys.origin
        self._samples = SampleReader(self.name, self.dimension, origin, photos)
        self.extractor = origin.name if origin else None
        self.searchable = not self._protector.keyed

    def __repr__(self) -> str:
        return f"<Collection '{self.name}': {self.scheme}, {self.dimension} dimensions>"

    def challenge(
        self, purpose: sealed.Purpose, subject: str | None = None, *, nonce: bytes | None = None
    ) -> dict[str, Any]:
        """Return what a device needs to seal a sample, to 'enroll' or 'verify' this subject, or to 'identify'.

        Send it as JSON, and pass what comes back, as `Sealed`, to the method of that name within two minutes.
        """
        if purpose not in sealed.PURPOSES:
            raise InvalidInputError(f"the purpose is 'enroll', 'verify' or 'identify', not {purpose!r}")
        if (subject is None) != (purpose == "identify"):
            raise InvalidInputError("a challenge to enrol or verify names its subject, and one to identify names none")
        pseudonym = b"" if subject is None else self._keys.pseudonyms.hide("subject", subject)
        return self._sealing().challenge(purpose, pseudonym, nonce)

    def enroll(
        self,
        subject: str,
        *samples: Sample | Sealed,
        replace: bool = False,
        until: datetime | None = None,
        force: bool = False,
        display_name: str | None = None,
        consent: str | None = None,
        unique: bool = False,
    ) -> int:
        """Store a template for each sample, all or none, and return how many the subject now has.

        With `replace`, the subject's earlier templates are deleted, and the new ones are made under a new key.
        The samples must match each other and the subject, and a new name must not look like an enrolled one. With
        `unique`, or an API key, a new subject must also match nobody else. `force` skips all of that.
        At `until` the subject is refused, and then erased.
        """
        enroller = Enroller(self._keys, self._protector, self.threshold, replace, force, unique)
        changes = Changes.given(display_name, consent, until)
        with self._keys.naming("subject", subject) as pseudonym:
            if any(isinstance(each, Sealed) for each in samples):
                return enroller.enroll(subject, self._sealing().open(samples, "enroll", pseudonym)[0], changes)
            rows = self._samples.samples(cast(Sequence[Sample], samples))
            if len(rows) > limits.TEMPLATES_PER_SUBJECT:
                raise InvalidInputError(
                    f"a subject can have {limits.TEMPLATES_PER_SUBJECT} templates, not {len(rows):,}",
                    Reason.TOO_MANY_TEMPLATES,
                )
            return enroller.enroll(subject, rows, changes)

    def enroll_many(
        self,
        data: Data,
        *,
        replace: bool = False,
        workers: int = 1,
        progress: OnProgress = unwatched,
        until: datetime | None = None,
        force: bool = False,
        display_names: Mapping[str, str] | None = None,
        consent: str | None = None,
        bring_back: bool = False,
    ) -> dict[str, int]:
        """Enrol everyone in `data` with their first 16 samples, and return how many templates each got.

        Whoever is enrolled already is skipped, unless `replace`. Subjects are stored whole, so after an
        interruption the same call takes up where it stopped. `progress` is told the subjects done, and of how many.
        Up to three `workers` encrypt at once, each in a thread.

        It passes over, with a warning, whoever has left, unless `bring_back`, and whomever `enroll` would refuse,
        unless `force`. It first checks the data against themselves, and may refuse all.
        """
        found = self._samples.people(data)
        if not found.labelled:
            raise InvalidInputError("the data do not say whose each sample is; give their subjects")
        self._samples.check_dimension(found.dimension, "each sample")
        found = found if force else checked(found, self._protector.scores, self.threshold)
        everyone, shown = found.by_subject(), {clean_name(name): each for name, each in (display_names or {}).items()}
        changes = {name: Changes.given(shown.get(name), consent, until) for name in everyone}
        enroller = Enroller(self._keys, self._protector, self.threshold, replace, force)
        return importing.enroll_all(enroller, everyone, changes, workers, progress, bring_back=bring_back)

    def verify(self, subject: str, sample: Sample | Sealed, *, nonce: bytes | None = None) -> Decision:
        """Decide whether the sample is of this subject. A failure raises an error, and is never a non-match.

        Pass the `nonce` of whoever will check the decision's token.
        """
        with self._naming(subject) as pseudonym:
            probe, nonce = self._probe(sample, "verify", pseudonym, nonce)
            request = query_pb2.VerifySubjectRequest(collection=self._keys.reference, pseudonym=pseudonym, nonce=nonce)
            return decision_of(self._session.with_current_keys(partial(self._query, request, probe, pseudonym)))

    def identify(self, sample: Sample | Sealed, *, limit: int = 5, nonce: bytes | None = None) -> Identification:
        """Search for the subjects whom the sample matches, and return the best `limit` of them.

        The threshold of a search rises with the number of templates.
        """
        if not self.searchable:
            raise InvalidInputError(limits.NOT_SEARCHABLE)
        limits.check_range("the number of candidates", limit, limits.CANDIDATES)
        probe, nonce = self._probe(sample, "identify", b"", nonce)
        request = query_pb2.IdentifyRequest(collection=self._keys.reference, nonce=nonce, limit=limit)
        decision = self._session.with_current_keys(partial(self._query, request, probe))
        return identification_of(decision, partial(self._keys.pseudonyms.reveal, "subject"))

    def embed(self, sample: Sample) -> Floats:
        """Return the embeddings of a photo or a file, as this collection reads it. They can stand for the sample."""
        return self._samples.rows(sample, "the sample")

    def load_model(self) -> None:
        """Load the extractor's model now, if there is one, so that the first photo need not wait for it."""
        if origin := self._keys.origin:
            model_of(self._samples.photos.extractor_of(origin, self.name))

    def read(self, data: Data, labels: str | PathLike[str] | None = None) -> Embeddings:
        """Return the embeddings of many people's samples, as this collection reads them.

        `labels` is a file that says whose each sample is.
        """
        return self._samples.people(data, None if labels is None else Path(labels))

    def search_threshold(self, templates: int) -> float:
        """Return the score that a search needs when the collection has this many templates."""
        return max(threshold_at(self._search_thresholds, templates), self.threshold)

    def update(
        self,
        *,
        threshold: float | None = None,
        calibrate: Data | None = None,
        fmr: float | None = None,
        fpir: float | None = None,
        force: bool = False,
    ) -> None:
        """Set a new `threshold`, or `calibrate` as `Client.create_collection` does, but with the centring as it is.

        Nobody enrols again, pseudonyms stay, and every client's next query is decided by it.
        """
        scheme, size_at_fmr = self._protector.scheme, 0.0
        if threshold is not None and calibrate is None and fmr is None and fpir is None:
            self._follow()
            # Centring changes the scale of scores, so an extractor's known threshold says nothing after it.
            origin = None if self._protector.preprocessing.mean.any() else self._samples.installed_origin()
            for_search = calibration.uncalibrated(scheme, threshold, origin, force=force).search_thresholds
            if self.threshold < 1 or min(self._search_thresholds) < 1:
                for_search = calibration.moved(self._search_thresholds, self.threshold, threshold)
            elif self._protector.preprocessing.mean.any():
                warnings.warn("an earlier release lost the calibration of searches; calibrate again", stacklevel=2)
        elif threshold is None and calibrate is not None:
            cohort = self._samples.people(calibrate)
            self._samples.check_dimension(cohort.dimension, "the cohort")
            fitted = calibration.calibrate(scheme, cohort, fmr, self._keys.key, fpir, self._protector.preprocessing)
            threshold, for_search = calibration.check_reachable(fitted).threshold, fitted.search_thresholds
            size_at_fmr = fitted.size_at_fmr
        else:
            raise InvalidInputError("give either a threshold, or data to calibrate on, perhaps with an FMR and an FPIR")
        request = pb.UpdateCollectionRequest(
            request_id=new_id(),
            collection=self._keys.reference,
            threshold=threshold,
            search_thresholds=for_search,
            size_at_fmr=size_at_fmr,
        )
        self._session.server.call(self._session.enrollment.UpdateCollection, request)
        erasures.after_a_change(self._session)
        self._follow()

    def revoke(self, subject: str, *, by_pseudonym: bool = False) -> None:
        """Stop a subject from passing anywhere: by name, in a search, or in any group.

        With `by_pseudonym`, `subject` is a pseudonym, or a tag from a log.

        An aggregate that holds them is stopped, with a warning. A packer, or `compact`, erases their templates.
        """
        groups = people.groups_with_templates(self._keys)
        if by_pseudonym:
            leaving.revoke(self._keys, people.parse_pseudonym(self._keys, subject), groups)
        else:
            with self._naming(subject) as pseudonym:
                leaving.revoke(self._keys, pseudonym, groups)
        erasures.after_a_change(self._session)

    def forget(self, subject: str, *, progress: OnProgress = unwatched) -> holdings.Records:
        """Revoke a person, erase their name and their history, and compact. It returns the `records` that were held.

        The `aggregates` among those are stopped until they are made again.
        """
        return leaving.forget(self._keys, subject, progress)

    def records(self, subject: str) -> holdings.Records:
        """Return all that is held on a person, who may have left, in a form that is ready for JSON."""
        return holdings.add_history(self._keys, holdings.at_the_server(self._keys, subject))

    def people(self, search: str = "", *, offset: int = 0, limit: int = 50) -> directory.People:
        """Return one page of the people whose name or display name has each word of `search`.

        Letter case and accents make no difference.
        """
        return directory.page(self._keys, search, offset, limit)

    def person(self, subject: str) -> directory.Person:
        """Return the record of someone who is enrolled, or raise `NotFoundError`."""
        with self._naming(subject) as pseudonym:
            return directory.person_of(self._keys, directory.enrolled_person(self._keys, pseudonym))

    def update_person(
        self,
        subject: str,
        *,
        display_name: str | EllipsisType | None = ...,
        consent: str | EllipsisType | None = ...,
        until: datetime | EllipsisType | None = ...,
    ) -> directory.Person:
        """Change someone's record. What is left out stays as it is, and None removes it."""
        with self._naming(subject):
            directory.update(self._keys, subject, Changes(display_name, consent, until))
        return self.person(subject)

    def spelling(self, subject: str) -> str | None:
        """Return the enrolled name that equals `subject` or looks like it, or None if there is none.

        Two names look alike if they differ only in case, spaces, or letters of the same shape.
        """
        alike = directory.look_alikes(self._keys, [name := clean_name(subject)]).get(name, [])
        return name if name in alike else next(iter(alike), None)

    def enrolments(self, credential: str, since: datetime) -> list[directory.Enrolment]:
        """Return what one credential has enrolled since this time, oldest first.

        People who have left are not listed.
        """
        made = directory.enrolments_by(self._keys, credential, since)
        return [directory.enrolment_of(self._keys, each) for each in made]

    def undo_enrolments(self, credential: str, since: datetime) -> list[directory.Enrolment]:
        """Remove everyone whom those `enrolments` touched, and return them. These people do not count as leavers.

        Encrypted templates cannot be told apart, so someone to whom the credential only added one must enrol again.
        """
        return leaving.undo(self._keys, credential, since)

    def keep_history(self, days: int) -> None:
        """Have the key holder keep, for so many days, who passed which door when. 0 ends that, and erases it."""
        history.keep(self._session, self.name, days)

    def history_days(self) -> int:
        """Return for how many days the history is kept, or 0 if none is."""
        return history.days_kept(self._session, self.name)

    def history(
        self,
        *,
        subject: str | None = None,
        credential: str | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
        limit: int = 100,
    ) -> list[Passage]:
        """Return who passed which door when, newest first. For the next page, give the last one's `at` as `before`."""
        return history.passages(self._keys, subject, credential, since, before, limit)

    def whois(self, pseudonym: str) -> dict[str, str | None]:
        """Return the `subject` or the `group` that a pseudonym from a log or a decision stands for.

        A group's member has both.
        """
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
        """Return what stands for this subject in decisions. A relying party keeps it with the person's account."""
        return self._keys.pseudonyms.hide("subject", subject).hex()

    def subjects(self) -> dict[str, int]:
        """Return each subject's name, in order, with the number of their templates."""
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
        bring_back: bool = False,
        force: bool = False,
    ) -> Group:
        """Make a group of enrolled `subjects`, or one that stores the templates of `members`.

        A group of subjects has the threshold of a search among them, and takes no other choice but `replace`.
        The list may be empty.

        A group of members needs a `cohort` of other people of the same population. That fixes the whitening, the
        reduction to `dimension` if that is given, and the threshold that lets in `false_positive_rate` of such people.
        Unless they are given, the `method` is 'exact', the rate is 0.001, it is `encrypted`, and the `surjection` is
        'types'. An aggregate would miss most members at that rate, so it needs its rate given. Members who have
        left the collection are passed over, with a warning, unless `bring_back`. The members are checked as
        `enroll_many` checks its data, unless `force`.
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
        inside = inside if force else checked(inside, self._protector.scores, self.threshold)
        carrying.storing(
            self._session,
            partial(
                create_group,
                self._keys,
                name,
                inside,
                others,
                design,
                false_positive_rate,
                dimension,
                replace,
                bring_back,
            ),
        )
        return self._made_group(name, replace)

    def group(self, name: str) -> Group:
        """Return the group of this name, or raise `NotFoundError`."""
        return Group(self._keys, self._samples, self._protector, name)

    def groups(self) -> list[str]:
        """Return the names of the collection's groups, in order."""
        return sorted(name for name, _ in people.groups(self._keys))

    def delete_group(self, name: str) -> None:
        """Delete a group. Members who are enrolled as subjects stay enrolled."""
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
        self._take_thresholds(self._session.collection(self.name))

    def _follow_revision(self, revision: int) -> None:
        if revision != self._revision:
            self._follow()

    def _sealing(self) -> Sealing:
        return Sealing(self._keys, self._protector.preprocessing, isinstance(self._protector.scheme, Quantised))

    def _probe(
        self, sample: Sample | Sealed, purpose: sealed.Purpose, pseudonym: bytes, nonce: bytes | None
    ) -> tuple[Floats | Shares, bytes]:
        if isinstance(sample, Sealed):
            return self._sealing().open([sample], purpose, pseudonym, nonce)
        return self._samples.probe(sample), nonce_or_new(nonce)

    @contextmanager
    def _naming(self, subject: str) -> Iterator[bytes]:
        """Yields the subject's pseudonym, and puts their name and any enrolled look-alike into errors."""
        try:
            with self._keys.naming("subject", subject) as pseudonym:
                yield pseudonym
        except NotFoundError as error:
            if error.reason is Reason.UNKNOWN_SUBJECT and (other := self.spelling(subject)):
                raise NotFoundError(f"{error}, but it has {other!r}", error.reason) from None
            raise

    def _query(
        self, request: verification.Query, probe: Floats | Shares, pseudonym: bytes = b""
    ) -> common_pb2.Decision:
        request.probe.key_id = key_id = self._key_id(pseudonym)
        code = probe if isinstance(probe, Shares) else self._protector.codes(probe, pseudonym, key_id)[0]
        return carrying.query(self._session, request, self._protector.protection(), code, self._follow_revision)

    def _key_id(self, pseudonym: bytes) -> bytes:
        if not self._protector.keyed:
            return b""
        request = pb.GetSubjectRequest(collection=self._keys.reference, pseudonym=pseudonym)
        return self._session.server.call(self._session.enrollment.GetSubject, request).subject.key_id

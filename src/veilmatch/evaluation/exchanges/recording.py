"""Starts a deployment with a tap on each link, and has people come to a device.

Members are enrolled, and strangers are not. Each comes twice, with two samples, in a random order.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from veilmatch.client.client import Client
from veilmatch.client.collection import Collection
from veilmatch.client.fitting.calibration import balanced
from veilmatch.client.fitting.cohort import people_needed
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.exchanges.taps import Tap
from veilmatch.evaluation.exchanges.views import Exchange, Gallery, Observer, View
from veilmatch.evaluation.simulation.deployment import Deployment, temporary_deployment
from veilmatch.evaluation.simulation.devices import Device, Request
from veilmatch.evaluation.stolen import stolen_store
from veilmatch.inputs.embeddings import Embeddings
from veilmatch.server.storage.tables import SERVER
from veilmatch.shared import packing
from veilmatch.shared.arrays import Booleans, Floats, Integers
from veilmatch.shared.errors import InvalidInputError, ServiceError
from veilmatch.shared.groups.design import capacity
from veilmatch.shared.progress import Progress
from veilmatch.shared.schemes.base import Scheme
from veilmatch.shared.schemes.quantised import Quantised
from veilmatch.shared.vectors import Preprocessing

Query = Literal["enrol", "verify", "search", "group", "exact-group"]
FEWEST_OF_A_KIND = 12
_RATE = 0.05
"""The share of strangers that a search or a group may let in. They are left out of the questions about linking."""
_KNOWN_FACES_A_DIMENSION = 1.5
_MOST_KNOWN_FACES = 800
_COHORT_ROWS = 2_000
_SEALED = (False, True)


@dataclass(frozen=True)
class Kind:
    scheme: str
    hashed: bool
    query: Query
    sealed: bool

    def __str__(self) -> str:
        return f"{self.scheme}: {self.query}{', sealed' * self.sealed}"


@dataclass(frozen=True, eq=False)
class Visitors:
    """The people, of whom the first `members` are enrolled. Rows 2i and 2i + 1 of `visits` are person i's."""

    members: int
    visits: Floats = field(repr=False)
    gallery: Floats = field(repr=False)
    """The members' templates, and after them those of people whose faces the adversary knows."""

    @classmethod
    def of(cls, data: Dataset) -> "Visitors":
        people = data.tested
        order = np.argsort(np.bincount(people.person) < 3, kind="stable")
        members = min(int((np.bincount(people.person) >= 3).sum()), len(order) // 2)
        if members < FEWEST_OF_A_KIND:
            raise InvalidInputError(
                f"--protocol needs {FEWEST_OF_A_KIND} people with three samples each, and as many with two; "
                f"{members} of the {len(order)} who were chosen have three"
            )
        first = people.first[order[: 2 * members]]
        count = min(round(_KNOWN_FACES_A_DIMENSION * data.cohort.dimension), _MOST_KNOWN_FACES, data.cohort_people)
        gallery = np.vstack([people.vectors[first[:members] + 2], balanced(data.cohort, count)[0]])
        return cls(members, people.vectors[np.column_stack([first, first + 1]).ravel()], gallery)

    @property
    def practising(self) -> Booleans:
        """Whether the adversary practises on each person.

        The adversary learns the secrets of a third of the members and of the strangers, and is tried on the rest.
        """
        return np.arange(2 * self.members) % self.members < self.members // 3


@dataclass(frozen=True, eq=False)
class Recording:
    """The visits of one kind, in the order of `Visitors.visits`. Only the members come to enrol."""

    kind: Kind
    views: dict[str, list[View]] = field(repr=False)
    answered: Booleans
    accepted: Booleans
    scores: Floats = field(repr=False)
    """The best cosine of each sample with the templates that it was compared with."""
    samples: Floats = field(repr=False)
    gallery: Floats = field(repr=False)
    """The gallery's embeddings. They and the samples are centred as the collection centres them."""


def record(
    data: Dataset,
    visitors: Visitors,
    schemes: Sequence[Scheme],
    queries: Sequence[Query],
    fmr: float,
    seed: int,
    notes: list[str],
    progress: Progress,
    *,
    reveal_scores: bool,
) -> Iterator[Recording]:
    """Runs real services, and yields what crossed their links.

    Both services run with their default settings, except that they limit no attempts.
    """
    with ExitStack() as stack:
        # Strangers are let in on purpose, and the report has all that a warning could say.
        stack.enter_context(warnings.catch_warnings(action="ignore", category=UserWarning))
        deployment = stack.enter_context(temporary_deployment(reveal_scores=reveal_scores))
        recorder = _Recorder(stack, deployment, data, visitors, fmr, seed)
        for scheme in schemes:
            for query in queries:
                if reason := recorder.obstacle(scheme, query):
                    note = f"Not audited under {scheme.name}: {reason}."
                    notes += [note] * (note not in notes)
                    continue
                for sealed in _SEALED if isinstance(scheme, Quantised) else (False,):
                    yield recorder.visit(scheme, Kind(scheme.name, not scheme.suite, query, sealed), progress)


class _Recorder:
    def __init__(
        self, stack: ExitStack, deployment: Deployment, data: Dataset, visitors: Visitors, fmr: float, seed: int
    ) -> None:
        from veilmatch.gateway.serving import run_gateway

        self._admin, self._visitors, self._fmr = stack.enter_context(deployment.connect()), visitors, fmr
        self._rng, (vectors, person) = np.random.default_rng([seed, 11]), balanced(data.cohort, _COHORT_ROWS)
        self._cohort, self._cohort_people = Embeddings(vectors, [f"cohort {each}" for each in person]), person.max() + 1
        self._admin.issue_credential("gateway", deployment.folder / "gateway", rights=["gateway"], all_collections=True)
        gateway = stack.enter_context(Client.from_profile(deployment.folder / "gateway"))
        self._taps = Tap(gateway._session.server), Tap(gateway._session.keyholder)
        vars(gateway._session).update(server=self._taps[0], keyholder=self._taps[1])
        address = stack.enter_context(run_gateway(gateway, "127.0.0.1:0"))
        api_key = self._admin.issue_api_key("device", rights=["query", "enroll"])
        self._device = stack.enter_context(closing(Device(address, api_key, self._admin)))
        self._store = stack.enter_context(stolen_store(deployment.folder / "server"))
        database = stack.enter_context(closing(SERVER.open(SERVER.file(deployment.folder / "server"))))
        self._observer = Observer(deployment.folder, database)
        self._names, self._galleries = self._new_names(len(visitors.gallery)), dict[str, Gallery]()

    def obstacle(self, scheme: Scheme, query: Query) -> str | None:
        if "group" in query and not isinstance(scheme, Quantised):
            return "groups, which are audited under he and he-bfv"
        if query == "exact-group" and self._cohort_people < people_needed(_RATE):
            return f"an exact group, whose threshold needs {people_needed(_RATE)} other people"
        if query == "exact-group" and self._visitors.members > capacity(scheme.dimension):
            return f"an exact group, which holds at most {capacity(scheme.dimension):,} members"
        return None

    def visit(self, scheme: Scheme, kind: Kind, progress: Progress) -> Recording:
        visitors, members = self._visitors, self._visitors.members
        faces = visitors.visits[: 2 * members if kind.query == "enrol" else None]
        claims = np.column_stack([self._claims(), self._claims()]).ravel()
        if kind.query == "enrol":  # Each member enrols in two collections, under unrelated names.
            galleries = [Gallery(self._create(scheme, shared_key=False), {}, None) for _ in range(2)]
            whom = [{"subject": name} for name in self._new_names(len(faces))]
        else:
            galleries = [self._gallery(scheme, shared_key=kind.query == "search")] * 2
            whom = [{"subject": self._names[each]} if kind.query == "verify" else {} for each in claims]
        preprocessing = galleries[0].collection._protector.preprocessing
        if "group" in kind.query:
            name, preprocessing = self._group(galleries[0].collection, kind.query)
            whom = [{"group": name}] * len(faces)
        call = {"enrol": "enroll", "search": "identify"}.get(kind.query, "verify")

        def present(row: int) -> tuple[Request, dict[str, View]]:
            gallery = galleries[row % 2]
            made = self._device.present(gallery.collection.name, call, whom[row], faces[row], seal=kind.sealed)
            exchange = Exchange(made, *(tap.take() for tap in self._taps))
            return made[-1], self._observer.views(exchange, gallery) if made[-1].status == 200 else {}

        order = self._rng.permutation(len(faces)).tolist()
        done = {row: present(row) for row in progress(order, str(kind), len(order))}
        lasts, seen = zip(*(done[row] for row in range(len(faces))), strict=True)
        if sum(map(bool, seen)) < len(seen) / 2:
            raise ServiceError(f"{kind} failed: {next(each.answer for each in lasts if each.status != 200)}")
        samples, templates = preprocessing.apply(faces), preprocessing.apply(visitors.gallery)
        cosines = samples @ templates[: None if kind.query == "search" else members].T
        return Recording(
            kind,
            {party: [each.get(party, {}) for each in seen] for party in next(filter(None, seen))},
            np.array(list(map(bool, seen))),
            np.array([bool(each.answer.get("accepted") or each.answer.get("subjects")) for each in lasts]),
            cosines[np.arange(len(faces)), claims[: len(faces)]] if kind.query == "verify" else cosines.max(axis=1),
            samples,
            templates,
        )

    def _claims(self) -> Integers:
        """Returns whom each visitor claims to be.

        Members claim to be themselves. Each is also claimed by a stranger, so that a claim shows no outcome.
        """
        members, practising = np.arange(self._visitors.members), self._visitors.practising[: self._visitors.members]
        return np.concatenate([members, *(self._rng.permutation(members[side]) for side in (practising, ~practising))])

    def _new_names(self, count: int) -> list[str]:
        return [f"n{self._rng.bytes(8).hex()}" for _ in range(count)]

    def _create(self, scheme: Scheme, *, shared_key: bool) -> Collection:
        (name,) = self._new_names(1)
        return self._admin.create_collection(
            name, scheme=scheme.name, calibrate=self._cohort, fmr=self._fmr, fpir=_RATE, shared_key=shared_key
        )

    def _gallery(self, scheme: Scheme, *, shared_key: bool) -> Gallery:
        """Returns a collection with everyone enrolled. Only a search needs all subjects to be hashed under one key."""
        if (label := f"{scheme.name} {shared_key and scheme.keyed}") not in self._galleries:
            collection = self._create(scheme, shared_key=shared_key)
            collection.enroll_many(Embeddings(self._visitors.gallery, self._names), force=True)
            collection.compact()
            pseudonyms, hashed = [bytes.fromhex(collection.pseudonym(name)) for name in self._names], None
            if not scheme.suite:
                with self._store.read() as database:
                    stored = [database.hashed(collection._keys.reference.id).of(each)[0] for each in pseudonyms]
                hashed = np.array([packing.unpack(each, scheme.alphabet, scheme.length) for each in stored])
            self._galleries[label] = Gallery(collection, {each: at for at, each in enumerate(pseudonyms)}, hashed)
        return self._galleries[label]

    def _group(self, collection: Collection, query: Query) -> tuple[str, Preprocessing]:
        (name,), names = self._new_names(1), self._names[: self._visitors.members]
        if query == "group":
            collection.create_group(name, subjects=names)
            return name, collection._protector.preprocessing
        members = Embeddings(self._visitors.gallery[: len(names)], names)
        group = collection.create_group(name, members, cohort=self._cohort, false_positive_rate=_RATE, force=True)
        return name, group._sealing().preprocessing

"""One scheme: its accuracy in one deployment, and how well its templates link to those of a second."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from veilmatch.client.client import Client
from veilmatch.client.collection import Collection
from veilmatch.client.fitting.calibration import calibrate
from veilmatch.evaluation import stolen
from veilmatch.evaluation.bare_schemes import Unprotected
from veilmatch.evaluation.ciphertexts import coefficient_vectors
from veilmatch.evaluation.dataset import Dataset, People
from veilmatch.evaluation.simulation import traffic
from veilmatch.evaluation.simulation.deployment import Deployment
from veilmatch.evaluation.simulation.trials import Comparisons, drive, verify_all
from veilmatch.shared import packing
from veilmatch.shared.arrays import Booleans, Floats, Integers
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import Progress
from veilmatch.shared.schemes.base import Scheme

_LINKED_SUBJECTS = 1_000
_OTHERS_EACH = 20


@dataclass(frozen=True, eq=False)
class SchemeRun:
    scheme: str
    threshold: float
    verifications: Comparisons
    accepted: Booleans
    linkage: Comparisons | None
    template_bytes: int
    enroll_milliseconds: Floats | None = None
    verify_milliseconds: Floats | None = None
    blind_agrees: Sequence[bool] = ()
    """For each encrypted query, whether its decision, which is made blind, is the one that its score gives."""
    verify_bytes: traffic.Traffic | None = None


def run_unprotected(data: Dataset, claimed: Integers, rows: Integers, fmr: float, *, linking: bool) -> SchemeRun:
    """Compares in the clear, with the pairs, centring and calibration that the schemes get."""
    people, scheme, key = data.tested, Unprotected(data.cohort.dimension), Key.generate()
    fitted = calibrate(scheme, data.cohort, fmr, key)
    vectors = fitted.preprocessing.apply(people.vectors)
    scores = np.einsum("ij,ij->i", vectors[people.first[claimed]], vectors[rows])
    first = people.first[:_LINKED_SUBJECTS]
    return SchemeRun(
        scheme.name,
        fitted.threshold,
        Comparisons(claimed, people.person[rows], scores),
        scores >= fitted.threshold,
        _linkage(vectors[first] @ vectors[first + 1].T) if linking else None,
        template_bytes=4 * scheme.dimension,
    )


def run_scheme(
    scheme: Scheme,
    deployments: Sequence[Deployment],
    clients: Sequence[Client],
    data: Dataset,
    claimed: Integers,
    rows: Integers,
    fmr: float,
    progress: Progress,
) -> SchemeRun:
    """Measures one scheme. Templates are linked only if there is a second deployment."""
    people, name = data.tested, scheme.name.replace("+", "-")
    names, first = people.names.tolist(), people.first
    linked = min(len(names), _LINKED_SUBJECTS)
    here, *elsewhere = drive(
        lambda n: clients[n].create_collection(name, scheme=scheme.name, calibrate=data.cohort, fmr=fmr),
        len(clients),
        f"{scheme.name}: calibrate",
        progress,
        timed=0,
    ).answers
    enrolled = drive(
        lambda n: here.enroll(names[n], people.vectors[first[n]]), len(names), f"{scheme.name}: enrol", progress
    )
    verified = verify_all(
        lambda n: here.verify(names[claimed[n]], people.vectors[rows[n]]),
        len(rows),
        f"{scheme.name}: verify",
        progress,
    )
    left, linkage = _steal(deployments[0], here, people, linked if elsewhere else 1), None
    if elsewhere:
        drive(
            lambda n: elsewhere[0].enroll(names[n], people.vectors[first[n] + 1]),
            linked,
            f"{scheme.name}: enrol elsewhere",
            progress,
            timed=0,
        )
        linkage = _linkage(_similarities(scheme, left, _steal(deployments[1], elsewhere[0], people, linked)))
    sent = traffic.measure(clients[0], name, people.vectors[rows[0]], subject=names[claimed[0]])
    for client in clients:
        client.delete_collection(name)
    return SchemeRun(
        scheme.name,
        here.threshold,
        Comparisons(claimed, people.person[rows], verified.scores),
        verified.accepted,
        linkage,
        len(left[0]),
        enrolled.milliseconds,
        verified.milliseconds,
        (verified.accepted == (verified.scores >= here.threshold)).tolist() if scheme.suite else (),
        sent,
    )


def _steal(deployment: Deployment, collection: Collection, people: People, count: int) -> list[bytes]:
    pseudonyms = [bytes.fromhex(collection.pseudonym(name)) for name in people.names[:count]]
    with stolen.stolen_store(deployment.folder / "server") as store, store.read() as database:
        record = stolen.record_of(database, collection.name)
        return [stolen.templates_of(database, record, each)[0] for each in pseudonyms]


def _similarities(scheme: Scheme, left: list[bytes], right: list[bytes]) -> Floats:
    """Compares templates by the scheme's own comparison or, for ciphertexts, the negated distance between their
    coefficients."""
    if scheme.suite is None:
        codes = (
            np.array([packing.unpack(code, scheme.alphabet, scheme.length) for code in side]) for side in (left, right)
        )
        return scheme.compare(*codes)
    a, b = (coefficient_vectors(side) for side in (left, right))
    squared = np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b) - 2 * a @ b.T
    return np.asarray(-np.sqrt(squared), np.float64)


def _linkage(similarities: Floats) -> Comparisons:
    """Pairs each subject with themselves, and with the next few, whose order is random."""
    count = len(similarities)
    reference, step = np.divmod(np.arange(count * min(count, _OTHERS_EACH + 1)), min(count, _OTHERS_EACH + 1))
    probe = (reference + step) % count
    return Comparisons(reference, probe, similarities[reference, probe])

"""One scheme's search: half of the people are enrolled, and the others play strangers.

Encrypted searches for every sample would take long. So all are computed in the clear, from the collection's own codes
and threshold, and a few of them are also sent through the services, whose answers must be the same.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from veilmatch.client.client import Client
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.simulation import traffic
from veilmatch.evaluation.simulation.trials import drive
from veilmatch.inputs.embeddings import Embeddings
from veilmatch.shared.arrays import Booleans, Floats, Integers
from veilmatch.shared.progress import Progress
from veilmatch.shared.schemes.base import Scheme

CANDIDATES = 5
_SERVED = 6
_PROBES_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class SearchRun:
    scheme: str
    gallery_size: int
    threshold: float
    probe: Integers
    """The subject of each search."""
    scores: Floats
    """A stranger's best score. Anyone else has their own template's, or −1 if that is not a candidate."""
    agreed: Booleans
    """For each served search, whether it named the subjects that were computed."""
    milliseconds: Floats
    identify_bytes: traffic.Traffic

    @property
    def enrolled(self) -> Booleans:
        return self.probe < self.gallery_size


def run_search(scheme: Scheme, client: Client, data: Dataset, fpir: float, fmr: float, progress: Progress) -> SearchRun:
    people, name = data.tested, f"search-{scheme.name.replace('+', '-')}"
    size = len(people.names) // 2
    first, names = people.first[:size], people.names[:size]
    collection = client.create_collection(
        name, scheme=scheme.name, calibrate=data.cohort, fmr=fmr, fpir=fpir, shared_key=True
    )
    collection.enroll_many(Embeddings(people.vectors[first], names), force=True)
    codes = collection._protector.codes(people.vectors)
    threshold, rows = collection.search_threshold(size), np.setdiff1d(np.arange(len(codes)), first)

    def scores_of(some: Integers) -> Floats:
        found, whose = scheme.compare(codes[first], codes[some]), people.person[some]
        own = found[np.minimum(whose, size - 1), np.arange(len(some))]
        return np.where(whose < size, np.where((found > own).sum(axis=0) < CANDIDATES, own, -1), found.max(axis=0))

    def agrees(row: int) -> bool:
        found = scheme.compare(codes[first], codes[row, None])[:, 0]
        expected = np.sort(found[found >= threshold])[::-1][:CANDIDATES]
        served = collection.identify(people.vectors[row], limit=CANDIDATES).subjects
        return bool(np.array_equal([found[names == each][0] for each in served], expected))

    sent = rows[np.linspace(0, len(rows) - 1, _SERVED).astype(int)]
    with warnings.catch_warnings():  # This key holder does not cheat, and the report has the FPIR.
        warnings.filterwarnings("ignore", "one search matched")
        driven = drive(lambda n: agrees(sent[n]), len(sent), f"{scheme.name}: search", progress)
        cost = traffic.measure(client, name, people.vectors[first[0]])
    client.delete_collection(name)
    scores = np.concatenate([scores_of(rows[at : at + _PROBES_AT_ONCE]) for at in range(0, len(rows), _PROBES_AT_ONCE)])
    return SearchRun(
        scheme.name, size, threshold, people.person[rows], scores, np.array(driven.answers), driven.milliseconds, cost
    )

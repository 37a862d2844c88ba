"""Warnings of data and thresholds that would let strangers in."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakSet

import numpy as np

from veilmatch.inputs.extractors.recipes import FACES
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.vectors import unit

if TYPE_CHECKING:
    from veilmatch.inputs.embeddings import Embeddings

_SAMPLES_COMPARED = 16
"""Of one subject, evenly spread over their rows."""
_MANY_SAMPLES = 8
_ROWS_COMPARED = 400
_VALUES_AT_ONCE = 2**22
_NAMES_SHOWN = 5
_TOO_MANY_STRANGERS = 0.25

_examined: "WeakSet[Embeddings]" = WeakSet()
"""Data that are read and then enrolled get one warning."""


def far_below(threshold: float) -> float:
    """Returns the score under which a pair is plainly no match. Several in 100 pairs of strangers reach it.

    A power suits both a model whose strangers score about 0 and one such as dlib, whose strangers score 0.83.
    """
    return float(max(threshold, 0) ** 1.35)


@dataclass(frozen=True)
class Matching:
    """How a collection decides. `scores` compares each of some embeddings with each."""

    scores: Callable[[Floats], Floats]
    threshold: Callable[[], float]
    """A function, since a collection's threshold can be changed."""

    def warn_of_several_people(self, rows: Floats) -> None:
        """The rows are about to be stored as one person's."""
        if len(rows) < 2:
            return
        others = _against_the_others(self.scores(rows[:_SAMPLES_COMPARED]))
        unlike = np.median(others, axis=-1) < far_below(self.threshold())
        if unlike.any():
            warnings.warn(
                f"these {len(rows)} samples look like several people: sample {unlike.argmax() + 1} is far from "
                "matching most of the others. Each of those people will pass as this one; enrol them apart",
                stacklevel=4,
            )

    def warn_of_strangers_passing(self, data: "Embeddings") -> None:
        """This catches a threshold on the wrong scale even if the extractor is not known."""
        rows = np.unique(data.subjects, return_index=True)[1][:50]
        if len(rows) < 5:
            return
        threshold = self.threshold()
        passing = (self.scores(data.vectors[rows])[np.triu_indices(len(rows), 1)] >= threshold).mean()
        if passing > _TOO_MANY_STRANGERS:
            warnings.warn(
                f"at the collection's threshold of {threshold:g}, {passing:.0%} of pairs of different subjects in "
                "these data match each other. A threshold is a similarity, not a distance; calibrate the collection",
                stacklevel=4,
            )


def warn_of_data(data: "Embeddings") -> None:
    """Warns of photos that are poor or were not judged, and of subjects whose samples are plainly of several people."""
    if data in _examined:
        return
    _examined.add(data)
    if data.origin and data.origin.name in FACES and np.isnan(data.quality).any():
        warnings.warn(
            "these photos were embedded by a version that did not judge them, and poor ones let strangers in; "
            "run `veilmatch embed` on them again",
            stacklevel=3,
        )
    if poor := int((data.quality < 0).sum()):
        warnings.warn(
            f"{poor:,} of these {len(data):,} photos are poor, and were kept because of --allow-poor-photos; "
            "a template of one lets in strangers whose photos are poor too",
            stacklevel=3,
        )
    if mixed := _mixed_subjects(data):
        others = f" and {len(mixed) - _NAMES_SHOWN:,} more" if len(mixed) > _NAMES_SHOWN else ""
        warnings.warn(
            f"the samples of {', '.join(repr(name) for name in mixed[:_NAMES_SHOWN])}{others} look like several "
            "people, who would all pass as that subject. Check whose each sample is; for photos in "
            "train/PERSON/, give the folder train itself",
            stacklevel=3,
        )


def _mixed_subjects(data: "Embeddings") -> list[str]:
    names, subject, counts = np.unique(data.subjects, return_inverse=True, return_counts=True)
    if counts.max() < 2 or (bar := _stranger_level(data, subject, counts)) is None:
        return []
    # One photo that passed the check and is unlike the rest is another person's.
    judged = bool((data.quality >= 0).all())
    mixed = np.zeros(len(names), bool)
    for subjects, rows in _in_batches(subject, counts, data.dimension):
        vectors = unit(data.vectors[rows])
        others = _against_the_others(vectors @ vectors.swapaxes(1, 2))
        unlike = np.median(others, axis=-1) < bar
        # Any other sample may just be poor, unless it matches one of them well, or there are too many for that.
        sound = (others.max(axis=-1) > bar + 0.3 * (1 - bar)) | (rows.shape[1] >= _MANY_SAMPLES)
        mixed[subjects] = unlike.any(axis=1) if judged else (unlike & sound).mean(axis=1) > 0.5
    return [str(name) for name in names[mixed]]


def _stranger_level(data: "Embeddings", subject: Integers, counts: Integers) -> float | None:
    """Returns the cosine under which two samples are plainly of different people, if anything shows it.

    Without a known threshold, it is what 1 in 10 pairs of different subjects reach.
    """
    if data.origin and data.origin.threshold is not None:
        return far_below(data.origin.threshold)
    # Subjects with several samples come first, so that most rows have another of the same person among them.
    shuffled = np.random.default_rng(0).permutation(len(counts))
    chosen = shuffled[np.argsort(counts[shuffled] < 2, kind="stable")][: _ROWS_COMPARED // 4]
    rows = np.concatenate([np.flatnonzero(subject == each)[: _ROWS_COMPARED // len(chosen)] for each in chosen])
    vectors = unit(data.vectors[rows])
    cosines = vectors @ vectors.T - 2 * np.eye(len(rows))
    strangers = cosines[subject[rows, None] != subject[rows]]
    if not strangers.size:
        return None
    often, seldom = np.quantile(strangers, [0.9, 0.99])
    # Embeddings from elsewhere must first show that they tell people apart at all.
    telling = 1 - np.median(cosines.max(axis=1)) < 0.7 * (1 - seldom)
    return float(often) if data.origin or telling else None


def _in_batches(subject: Integers, counts: Integers, dimension: int) -> Iterator[tuple[Integers, Integers]]:
    """Yields subjects who have equally many samples to compare, with a row of their rows' numbers for each."""
    order, first = np.argsort(subject, kind="stable"), counts.cumsum() - counts
    compared = counts.clip(max=_SAMPLES_COMPARED)
    for size in np.unique(compared[compared > 1]):
        alike = np.flatnonzero(compared == size)
        for batch in np.array_split(alike, 1 + len(alike) * size * dimension // _VALUES_AT_ONCE):
            yield batch, order[first[batch, None] + np.arange(size) * counts[batch, None] // size]


def _against_the_others(scores: Floats) -> Floats:
    """Drops each sample's score against itself."""
    size = scores.shape[-1]
    return scores[..., ~np.eye(size, dtype=bool)].reshape(*scores.shape[:-1], size - 1)

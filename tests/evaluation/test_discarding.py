from itertools import combinations

import numpy as np

from veilmatch import Embeddings
from veilmatch.evaluation.discarding import discarding
from veilmatch.evaluation.population import synthesise
from veilmatch.shared.vectors import unit


def test_the_rates_are_those_of_a_count_over_all_pairs(rng):
    """A fifth of these synthetic photos are poor, and all the poor ones are alike."""
    people = synthesise(30, seed=2, dimension=64)
    quality = rng.uniform(-0.25, 1, len(people))
    vectors = unit(unit(people.vectors) + 3 * (quality < 0)[:, None] * unit(rng.normal(size=64)))
    data = Embeddings(vectors, people.subjects)
    data.quality = quality
    found = discarding(data)
    for left in found.remainders:
        kept, errors = np.flatnonzero(quality >= left.lowest_quality), {True: [], False: []}
        for a, b in combinations(kept, 2):
            mated = data.subjects[a] == data.subjects[b]
            errors[mated].append((vectors[a] @ vectors[b] >= found.threshold) != mated)
        assert np.allclose((left.fnmr, left.fmr), (np.mean(errors[True]), np.mean(errors[False])))
        assert np.isclose(left.left_out, 1 - len(kept) / len(data))
    (checked,) = (each for each in found.remainders if each.by_the_check)
    assert checked.left_out == (quality < 0).mean()
    assert checked.fmr < found.remainders[0].fmr / 2


def test_what_was_not_measured_is_not_zero(rng):
    data = Embeddings(rng.normal(size=(20, 8)))
    assert discarding(data) is None
    data.quality = rng.uniform(size=20)
    assert {each.fnmr for each in discarding(data).remainders} == {None}

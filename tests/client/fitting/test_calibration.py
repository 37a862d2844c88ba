import numpy as np
import pytest

from veilmatch import Embeddings, InvalidInputError
from veilmatch.client.fitting.calibration import calibrate, from_extractor, smallest_fmr, thresholds_for
from veilmatch.evaluation.population import synthesise
from veilmatch.inputs.embeddings import select
from veilmatch.inputs.extractors.recipes import Dlib
from veilmatch.shared import schemes
from veilmatch.shared.keys import Key
from veilmatch.shared.ranking import threshold_at

KEY = Key(bytes(32))


def fmr_on(scheme, fitted, others):
    codes = scheme.encode(fitted.preprocessing.apply(others.vectors), KEY)
    return (scheme.compare(codes, codes)[others.subjects[:, None] != others.subjects] >= fitted.threshold).mean()


@pytest.mark.parametrize("name", ["he", "biohash"])
def test_the_threshold_holds_on_other_people_far_from_zero_mean(name):
    people = synthesise(900, seed=3, samples=2, dimension=64)
    shifted = Embeddings(people.vectors + 0.3, people.subjects)
    scheme = schemes.named(name)(64)
    fitted = calibrate(scheme, select(shifted, np.arange(600)), 0.01, KEY)
    assert 0.006 < fmr_on(scheme, fitted, select(shifted, np.arange(600, 1800))) < 0.013


def test_the_threshold_holds_on_real_faces(real_data):
    people = Embeddings.read(real_data / "embeddings/lfw_dlib.npz")
    person, scheme = np.unique(people.subjects, return_inverse=True)[1], schemes.named("he")(128)
    fitted = calibrate(scheme, select(people, person % 2 == 0), 0.001, KEY)
    firsts = np.unique(person, return_index=True)[1]
    assert 0.0005 < fmr_on(scheme, fitted, select(people, firsts[1::2])) < 0.0016


@pytest.mark.parametrize("name", ["he", "biohash"])
def test_dlibs_own_thresholds_meet_the_default_targets_on_real_faces(real_data, name):
    people, scheme = Embeddings.read(real_data / "embeddings/lfw_dlib.npz"), schemes.named(name)(128)
    fitted = from_extractor(scheme, Dlib.origin)
    firsts = people.vectors[np.unique(people.subjects, return_index=True)[1]]
    codes = scheme.encode(fitted.preprocessing.apply(firsts), KEY)
    scores = scheme.compare(codes[:2_000], codes[2_000:])
    assert 1e-5 < (scores >= fitted.threshold).mean() < 2e-4
    in_a_search = scores.reshape(-1, 125, scores.shape[1]).max(axis=1) >= threshold_at(fitted.search_thresholds, 125)
    assert in_a_search.mean() < 0.002


def test_too_few_people_are_refused_with_a_target_that_would_do():
    people, scheme = synthesise(40, seed=0, samples=10, dimension=32), schemes.named("he")(32)
    with pytest.raises(InvalidInputError, match=r"40 people are too few .* at least 78, or aim for an FMR of 0\.0039"):
        calibrate(scheme, people, 0.001, KEY)
    assert 0 < calibrate(scheme, people, smallest_fmr(40), KEY).threshold < 1


def test_ties_stay_out():
    scores = np.repeat([0.1, 0.2, 0.3], [90, 8, 2])
    assert (scores >= thresholds_for(scores, 0.05)).mean() == 0.02


def test_the_default_is_extrapolated_from_a_small_cohort_and_that_is_said(recwarn):
    people, scheme = synthesise(1_500, seed=0, samples=1), schemes.named("he")(128)
    others = select(people, range(300, 1_500))
    assert 3e-5 < fmr_on(scheme, calibrate(scheme, select(people, range(300)), None, KEY), others) < 2e-4
    assert not recwarn
    with pytest.warns(UserWarning, match=r"40 people are too few to show an FMR of 0\.0001.*extrapolated.*246"):
        assert 0 < fmr_on(scheme, calibrate(scheme, select(people, range(40)), None, KEY), others) < 2e-4
    with pytest.raises(InvalidInputError, match=r"19 people are too few .* at least 20"):
        calibrate(scheme, select(people, range(19)), None, KEY)

import warnings

import numpy as np
import pytest

from veilmatch import Embeddings, InvalidInputError
from veilmatch.evaluation.population import synthesise
from veilmatch.inputs.cautions import warn_of_data
from veilmatch.inputs.embeddings import select
from veilmatch.inputs.extractors.recipes import Dlib

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def orl(real_data):
    return Embeddings.read(real_data / "embeddings/orl_dlib.npz")


def as_photos(vectors, subjects):
    data = Embeddings(vectors, subjects)
    data.origin, data.quality = Dlib.origin, np.full(len(data), 0.5)
    return data


def test_a_known_threshold_finds_one_photo_of_another_person(orl):
    warn_of_data(as_photos(orl.vectors, orl.subjects))
    subjects = orl.subjects.copy()
    subjects[-1] = subjects[0]
    with pytest.warns(UserWarning, match=f"samples of '{subjects[0]}' look like several people"):
        warn_of_data(as_photos(orl.vectors, subjects))
    with pytest.warns(UserWarning, match="samples of 'train' look like"):
        warn_of_data(as_photos(orl.vectors, ["train"] * len(orl)))


@pytest.mark.parametrize("offset", [0, 0.3])
def test_embeddings_from_anywhere_show_it_themselves(offset):
    people = synthesise(300, seed=4, dimension=128)
    vectors, names = people.vectors + offset, np.unique(people.subjects)
    warn_of_data(Embeddings(vectors, people.subjects))
    with pytest.warns(UserWarning, match="samples of 'unknown' look like"):
        warn_of_data(Embeddings(vectors, np.where(np.isin(people.subjects, names[:3]), "unknown", people.subjects)))
    with pytest.warns(UserWarning, match="samples of 'test', 'train' look like"):
        warn_of_data(Embeddings(vectors[:400], ["test", "train", "train", "train"] * 100))


def test_namesakes_are_told_from_a_subject_with_poor_samples(cohort, orl):
    warn_of_data(Embeddings(cohort.vectors, cohort.subjects))
    three_each = select(orl, np.arange(400) % 10 < 3)
    namesakes = np.where(three_each.subjects == orl.subjects[-1], orl.subjects[0], three_each.subjects)
    with pytest.warns(UserWarning, match=f"samples of '{orl.subjects[0]}' look like"):
        warn_of_data(Embeddings(three_each.vectors, namesakes))


@pytest.mark.parametrize("dimension", [4, 32, 512])
def test_data_that_tell_nobody_apart_accuse_nobody(dimension, rng):
    with warnings.catch_warnings(record=True) as caught:
        for subjects in (np.arange(90) // 3, np.zeros(90), None):
            warn_of_data(Embeddings(rng.normal(size=(90, dimension)), subjects))
    assert not caught


@pytest.mark.parametrize("scheme", ["he", "biohash", "iom-grp"])
def test_enrolling_several_people_as_one(scheme, client, name, orl):
    staff = client.create_collection(name, scheme=scheme, calibrate=select(orl, np.arange(30, 400)), fmr=0.01)
    assert staff.enroll("ann", *orl.vectors[:5]) == 5
    with pytest.warns(UserWarning, match="several people: sample 3 is far"):
        staff.enroll("bob", orl.vectors[10], orl.vectors[11], orl.vectors[20], orl.vectors[12])


@pytest.mark.parametrize(
    ("extractor", "scheme", "too_low", "fitting"),
    [
        ("dlib", "he", 0.6, 0.91),
        ("dlib", "biohash", 0.6, 0.75),
        ("sface", "he", 0.2, 0.3),
        ("dlib", "he", 0, 1),
        ("dlib", "biohash", -1, 1),
    ],
)
def test_a_threshold_far_below_the_extractors(extractor, scheme, too_low, fitting, client, name):
    client.create_collection(name, scheme=scheme, extractor=extractor, threshold=fitting)
    with pytest.raises(
        InvalidInputError, match=f"threshold of {too_low} lets strangers in: the known one of {extractor}"
    ):
        client.create_collection(f"{name}2", scheme=scheme, extractor=extractor, threshold=too_low)
    client.create_collection(f"{name}2", scheme=scheme, extractor=extractor, threshold=too_low, force=True)


def test_a_threshold_that_is_lowered_later(client, name, orl):
    with pytest.raises(InvalidInputError, match="lets strangers in"):
        client.create_collection(name, extractor="dlib").update(threshold=0.6)
    client.create_collection(f"{name}2", extractor="dlib", calibrate=orl, fmr=0.01).update(threshold=0.6)


def test_the_data_show_a_threshold_on_the_wrong_scale_when_no_extractor_is_named(client, name, orl):
    few = select(orl, np.arange(0, 60, 10))
    client.create_collection(name, dimension=128, threshold=0.925).enroll_many(few)
    with pytest.warns(UserWarning, match=r"threshold of 0\.6, 100% of pairs of different subjects"):
        client.create_collection(f"{name}2", dimension=128, threshold=0.6).enroll_many(few)

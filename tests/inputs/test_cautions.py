import warnings

import numpy as np
import pytest

from veilmatch import Embeddings, InvalidInputError
from veilmatch.inputs.cautions import checked
from veilmatch.inputs.embeddings import select
from veilmatch.shared.vectors import unit

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def orl(real_data):
    return Embeddings.read(real_data / "embeddings/orl_dlib.npz")


def people(count, samples, seed=0):
    """Synthetic: one person's samples have a cosine of about 0.9, and strangers' of about 0."""
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(count, 1, 64)) + rng.normal(size=(count, samples, 64)) / 3
    return vectors.reshape(-1, 64), np.repeat([f"person{n}" for n in range(count)], samples)


def check(vectors, subjects, threshold=0.7):
    return checked(Embeddings(vectors, subjects), lambda rows: unit(rows) @ unit(rows).T, threshold)


@pytest.mark.parametrize("samples", [1, 2, 3, 20])
def test_two_people_of_one_name_are_refused(samples):
    vectors, names = people(10, samples)
    assert len(check(vectors, names)) == 10 * min(samples, 16)
    with pytest.raises(InvalidInputError, match=r"'person0' \(row 1, .*two people of one name"):
        check(vectors, np.where(names == "person4", "person0", names))


def test_among_many_subjects_only_the_mixed_are_held_back():
    vectors, names = people(200, 1)
    names[[3, 50, 70]] = "NULL"
    with pytest.warns(UserWarning, match=r"held back 'NULL' \(row 4, 51, 71\)"):
        assert set(check(vectors, names).subjects) == set(names) - {"NULL"}


@pytest.mark.parametrize(("samples", "share"), [(3, 0), (2, 1)])
def test_an_odd_poor_sample_is_left_out(samples, share):
    """Of two samples, the second must still resemble the first."""
    vectors, names = people(20, samples)
    vectors[samples - 1] = share * vectors[0] + 1.5 * np.random.default_rng(9).normal(size=64)
    with pytest.warns(UserWarning, match=rf"left out samples .*'person0' \(row {samples}\)"):
        assert np.array_equal(check(vectors, names).vectors, np.delete(vectors, samples - 1, 0))


@pytest.mark.parametrize("count", [4, 300, 3000])
def test_samples_taken_for_subjects_are_refused(count):
    with pytest.raises(InvalidInputError, match=r"such as '0' \(row 1\) and '1' \(row 2\).*samples' ids"):
        check(people(count, 2)[0], range(2 * count))


@pytest.mark.parametrize("count", [2, 8, 200])
def test_strangers_who_look_alike_are_refused(count):
    vectors, names = people(count, 1)
    with pytest.raises(InvalidInputError, match=r"pairs of different subjects match.*camera"):
        check(vectors + 2, names)


def test_strangers_who_match_too_often_by_chance_are_refused():
    vectors, names = people(300, 1)
    assert len(check(vectors, names, threshold=0.29)) == 300  # An FMR of 1%.
    with pytest.raises(InvalidInputError, match="pairs of different subjects match"):
        check(vectors, names, threshold=0.2)


def test_labels_in_another_order_and_a_threshold_too_high_are_refused():
    vectors, names = people(30, 3)
    with pytest.raises(InvalidInputError, match="several people"):
        check(vectors, np.random.default_rng(0).permutation(names))
    with pytest.raises(InvalidInputError, match="threshold that is too high"):
        check(vectors, names, threshold=0.98)


@pytest.mark.parametrize(
    ("name", "threshold"), [("lfw_mobilefacenet", 0.4), ("lfw_dlib", 0.941), ("lfw_dlib", 0.925), ("orl_dlib", 0.941)]
)
def test_real_people_are_taken(real_data, name, threshold):
    data = Embeddings.read(real_data / f"embeddings/{name}.npz")
    with warnings.catch_warnings(action="ignore"):
        kept = check(data.vectors, data.subjects, threshold)
    assert len(set(kept.subjects)) >= 0.99 * len(set(data.subjects))


@pytest.mark.parametrize("scheme", ["he", "biohash"])
def test_nothing_is_enrolled_from_a_file_that_is_refused(scheme, client, name, tmp_path):
    vectors, names = people(6, 1)
    names[4] = names[1]
    rows = (f'{each},"{vector}"' for each, vector in zip(names, vectors.tolist(), strict=True))
    (path := tmp_path / "staff.csv").write_text("\n".join(["name,encoding", *rows]))
    staff = client.create_collection(name, scheme=scheme, dimension=64, threshold=0.6)
    with pytest.raises(InvalidInputError, match=r"'person1' \(row 3, 6\)"):
        staff.enroll_many(path)
    with pytest.raises(InvalidInputError, match="several people"):
        staff.create_group("night", path, cohort=people(300, 1, seed=1)[0], false_positive_rate=0.05)
    assert (staff.subjects(), staff.groups(), staff.enroll_many(path, force=True)["person1"]) == ({}, [], 2)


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
    with pytest.raises(InvalidInputError, match=r"threshold of 0\.6, 15 of 15 pairs of different subjects"):
        client.create_collection(f"{name}2", dimension=128, threshold=0.6).enroll_many(few)

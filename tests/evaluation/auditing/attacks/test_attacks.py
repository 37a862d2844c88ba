"""Each attack by itself, on a small form of a scheme with its flaw, and on pairs that it has never seen."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from examples import weak_schemes
from veilmatch.evaluation.auditing import calls
from veilmatch.evaluation.auditing.attacks import catalogue, practice, span
from veilmatch.evaluation.auditing.attacks.choosing import NotApplicableError
from veilmatch.evaluation.auditing.templates import Templates, readings
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import silent
from veilmatch.shared.vectors import unit

DIMENSION, PEOPLE = 32, 60


class FewPins(weak_schemes.OneTimePad):
    def protect(self, vectors, rng):
        return super().protect(vectors, np.random.default_rng(rng.integers(40)))


class SubstitutionThenShift(weak_schemes.Substitution):
    def protect(self, vectors, rng):
        return np.roll(super().protect(vectors, rng), rng.integers(64), axis=1)


class SignsInFloats(weak_schemes.SignFlipping):
    def protect(self, vectors, rng):
        return [row.astype("<f4").tobytes() for row in super().protect(vectors, rng)]


@cache
def prepared(name):
    """Practice, and templates of new people: the first samples, and then second samples under other keys."""
    kind = type(name, (globals().get(name) or getattr(weak_schemes, name),), {"size": 128})
    rng, scheme = np.random.default_rng(0), kind(DIMENSION)
    with ThreadPoolExecutor(1) as pool:
        found = practice.of_encoder(pool, kind, unit(rng.normal(size=(200, DIMENSION))), Key(bytes(32)), silent, "")
    people = rng.normal(size=(PEOPLE, DIMENSION))
    vectors = unit(np.vstack([people, people + 0.3 * rng.normal(size=people.shape)]))
    rows = [calls.encode(scheme, vector[None], Key(rng.bytes(32)))[0] for vector in vectors]
    return found, Templates.of(rows, scheme.alphabet).resized(found.templates.width)


@pytest.mark.parametrize(
    ("attack", "scheme", "words"),
    [
        ("surviving-features", "SignFlipping", "32 of the 32"),
        ("surviving-features", "OffsetInSubspace", "8 weighted sums of the values"),
        ("surviving-features", "PairsRotated", ""),
        pytest.param("surviving-features", "Vault", "counts of each symbol", marks=pytest.mark.thorough),
        ("surviving-pairs", "RepeatingKeystream", "most often 25 apart"),
        ("surviving-pairs", "Substitution", "whether two symbols are equal"),
        ("key-span", "FuzzyCommitment", "dimension 24, in 4 separate parts"),
        pytest.param("key-span", "ShiftRegister", "dimension 15", marks=pytest.mark.thorough),
        ("key-span", "LinearOffset", "dimension 3"),
        ("key-span", "BitsMissed", "4 positions that no key changes"),
        ("key-moves", "Shift", "ways"),
        ("key-moves", "Interleaving", "ways"),
        ("key-moves", "BlocksShuffled", "8 segments of 16"),
        ("key-moves", "AtAnOffset", "at 128 positions"),
        ("key-moves", "SignsThenShift", "the magnitudes"),
        ("key-axes", "SignsThenMixing", "along axes"),
        ("few-keys", "FewPins", "all of the 40 keys"),
        ("magnitudes", "SignFlipping", "magnitude"),
        ("magnitudes", "SignsInFloats", "read as"),
        ("shifts", "Shift", "shifted"),
        ("block-pairings", "BlocksShuffled", "segment of 16"),
        ("repeated-key", "RepeatingKeystream", "25 apart"),
        ("substitution", "Substitution", "which symbols are equal"),
        ("substitution", "SubstitutionThenShift", "shifted"),
        ("decodability", "FuzzyCommitment", "segment of 32"),
        ("combinations", "SignsThenShift", "the magnitudes, shifted"),
        ("common-points", "Vault", "in common"),
        ("lengths", "Length", "length"),
    ],
)
def test_an_attack_links_new_people_and_says_by_what(attack, scheme, words):
    found, templates = prepared(scheme)
    adversary, own = catalogue.TUNED[attack](found), np.eye(PEOPLE, dtype=bool)
    scores = adversary.score(templates[:PEOPLE], templates[PEOPLE:])
    area_under_roc = (1 + np.sign(scores[own][:, None] - scores[~own]).mean()) / 2
    assert area_under_roc > 0.8
    assert words in adversary.chosen["samples"].survives


@pytest.mark.parametrize("scheme", ["OneTimePad", "SymbolPad", "Rotation"])
def test_nothing_is_seen_to_survive_a_sound_scheme(scheme):
    for attack in catalogue.TUNED.values():
        if attack.family == "discovered":
            with pytest.raises(NotApplicableError):
                attack(prepared(scheme)[0])


@pytest.mark.parametrize("modulus", [2, 7, 256])
def test_every_short_check_holds_for_new_codewords(modulus, rng):
    generator = np.hstack([np.eye(5, dtype=int), rng.integers(modulus, size=(5, 19))])[:, rng.permutation(24)]
    seen, new = rng.integers(modulus, size=(2, 200, 5)) @ generator % modulus
    codes = [part for code in span._spans(seen, np.arange(24), modulus) for part in span._direct_parts(code)]
    checks = span._short_checks(codes, 24, modulus, rng).toarray()
    assert len(checks) >= 19
    assert not (checks @ new.T % modulus).any()


def test_bytes_are_read_as_floats_only_if_they_hold_some(rng):
    numbers = rng.normal(size=(20, 6)).astype("<f4")
    floats = Templates.of([row.tobytes() for row in numbers], 2)
    assert np.array_equal(readings(floats)["read as 32-bit floats"](floats).values, numbers)
    assert list(readings(Templates.of([rng.bytes(24) for _ in numbers], 2))) == ["", "read as bytes"]

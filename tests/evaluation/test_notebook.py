"""Whole audits of schemes that fit badly, through the function for notebooks. No verdict may mislead."""

import os
import subprocess
import sys

import numpy as np
import pytest

import veilmatch
from examples import weak_schemes
from veilmatch import evaluation
from veilmatch.evaluation.population import synthesise

pytestmark = pytest.mark.usefixtures("short_practice")
PEOPLE = synthesise(100, seed=5, dimension=16, correlation=0.92)


def audited(scheme, **options):
    options = {"known_attacks": False, "people": 48, "fmr": 0.01, **options}
    report = evaluation.audit(PEOPLE.vectors, PEOPLE.subjects, schemes=scheme, **options)
    return report, report.figures["schemes"][0]


def pad(key, nonce):
    return np.random.default_rng(list(key.secret + nonce)).bytes(8)


class FreshNonce(weak_schemes.Toy):
    size = 64

    def encode(self, vectors, key):
        nonces = [os.urandom(8) for _ in vectors]
        rows = np.packbits(self.bits(vectors), axis=1)
        return [
            nonce + (row ^ np.frombuffer(pad(key, nonce), np.uint8)).tobytes()
            for nonce, row in zip(nonces, rows, strict=True)
        ]


def decrypted(templates, key):
    rows = [np.frombuffer(each[8:], np.uint8) ^ np.frombuffer(pad(key, each[:8]), np.uint8) for each in templates]
    return 2.0 * np.unpackbits(np.array(rows), axis=1) - 1


class WithItsMatcher(FreshNonce):
    def encode_probes(self, vectors, key):
        return 2.0 * self.bits(vectors) - 1

    def compare_with_key(self, templates, probes, key):
        return decrypted(templates, key) @ probes.T


class Decrypting(veilmatch.Inversion):
    knows = "keys"

    def invert(self, templates, key):
        return decrypted(templates, key) @ np.linalg.pinv(self.scheme.directions)


def test_attacks_that_cannot_work_read_not_measured_and_a_useless_matcher_is_warned_of(tmp_path):
    report, found = audited(FreshNonce)
    assert found["worst"]["keys"]["verdict"] == "not measured"
    assert found["worst"]["keys"]["linkability"]["value"] is found["irreversibility"]["cosine"] is None
    assert "probing" in found["not_measured"]
    assert "Not measured with the keys: FreshNonce." in report.headline
    report.write(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert page.index("FreshNonce cannot tell its own users") < page.index("Not measured with the keys")
    charts = list(tmp_path.glob("chart-*.svg"))
    assert len(charts) == page.count("<img") > 0
    assert all(b"<svg" in each.read_bytes() for each in charts)


def test_a_matcher_with_the_key_and_an_inversion_of_ones_own():
    report, found = audited(WithItsMatcher, adversaries=[Decrypting])
    assert not report.warnings
    assert found["accuracy"]["eer"] < 0.1
    assert found["worst"]["keys"]["linkability"]["value"] > 0.8
    assert {each["attack"] for each in found["irreversibility"]["attacks"]} == {"Decrypting", "probing"}
    assert found["irreversibility"]["cosine"] > 0.9
    assert found["irreversibility"]["without_keys"]["cosine"] is found["renewability"]["revoked_passes"] is None


def test_a_plain_template_behind_a_yes_or_no_is_reconstructed_without_keys():
    class Plain(veilmatch.Scheme):
        alphabet = 0

        def encode(self, vectors, key):
            return vectors

        def compare(self, templates, probes):
            return templates @ probes.T > 0.6

    report, found = audited(Plain)
    assert found["irreversibility"]["without_keys"]["cosine"] == pytest.approx(1, abs=1e-3)
    assert found["accuracy"]["eer"] is None
    assert found["accuracy"]["fnmr"]["value"] < 0.2
    assert "Linkable without the keys: Plain (at least 0." in report.headline


def test_whoever_has_the_keys_never_does_worse_and_a_users_adversary_keeps_its_name():
    class Lengths(veilmatch.Adversary):
        name = "lengths"

        def view(self, templates, key):
            return [[len(each)] for each in templates]

        def score(self, left, right):
            return -abs(left - right.T)

    class OnlyItsLength(weak_schemes.Toy):
        def encode(self, vectors, key):
            return [os.urandom(int(8 + 8 * each)) for each in vectors[:, 0]]

    report, found = audited(OnlyItsLength, adversaries=Lengths, known_attacks=True, people=64)
    without, with_keys = (found["worst"][knows]["linkability"] for knows in ("templates", "keys"))
    assert all(with_keys[end] >= without[end] > 0 for end in ("value", "lower"))
    assert {"lengths", "lengths (built in)"} < {each["adversary"] for each in report.figures["results"]}


def test_a_checksum_links_only_at_a_re_issue():
    report, found = audited(type("Small", (weak_schemes.Checksum,), {"size": 256}))
    assert (
        found["situations"]["re-issue"]["linkability"]["value"]
        > 0.9
        > 0.3
        > found["worst"]["templates"]["linkability"]["value"]
    )
    assert "Linkable at a re-issue" in report.headline
    assert found["survives"]


def test_a_sound_scheme_links_only_under_one_key_a_database():
    report, found = audited(weak_schemes.Rotation)
    assert found["worst"]["templates"]["verdict"] == "no link found"
    assert any("--keys database" in each for each in report.figures["not_tried"])
    assert audited(weak_schemes.Rotation, keys="database")[1]["worst"]["templates"]["linkability"]["value"] > 0.8


def test_the_function_stays_whatever_is_imported_first():
    code = "import veilmatch.evaluation.auditing.batches, veilmatch; print(veilmatch.evaluation.audit.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "audit\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"embeddings": PEOPLE.vectors}, "whose each embedding is"),
        ({"keys": "each"}, "keys must be one of"),
        ({"schemes": weak_schemes.Shift(16)}, "must be a subclass"),
    ],
)
def test_wrong_arguments(arguments, cause):
    with pytest.raises(veilmatch.InvalidInputError, match=cause):
        evaluation.audit(**arguments)

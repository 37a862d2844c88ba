import hashlib
import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import veilmatch
from veilmatch import Key, evaluation
from veilmatch.evaluation.auditing import key_space, run
from veilmatch.evaluation.auditing.attacks import practice
from veilmatch.evaluation.auditing.plan import Plan
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.reports.audit import audit_report
from veilmatch.shared.progress import silent
from veilmatch.shared.vectors import unit

pytestmark = pytest.mark.usefixtures("short_practice")
PEOPLE = synthesise(100, seed=5, dimension=16, correlation=0.92)
DATA = Dataset.of("synthetic", PEOPLE, 48, 4, 0)


def rounded(vectors):
    return np.rint(100 * vectors).astype("i1")


class Stream(veilmatch.Scheme):
    def secret(self, key):
        return key.secret

    def stream(self, key):
        return np.frombuffer(hashlib.shake_128(self.secret(key)).digest(self.dimension), "i1")

    def encode(self, vectors, key):
        return [row.tobytes() for row in rounded(vectors) ^ self.stream(key)]

    def opened(self, templates, key):
        return np.array([np.frombuffer(each, "i1") for each in templates]) ^ self.stream(key)

    def compare_with_key(self, templates, probes, key):
        return unit(1.0 * self.opened(templates, key)) @ unit(1.0 * self.opened(probes, key)).T


class Gcm(Stream):
    def cipher(self, key):
        return AESGCM(hashlib.sha256(self.secret(key)).digest())

    def encode(self, vectors, key):
        return [
            (nonce := os.urandom(12)) + self.cipher(key).encrypt(nonce, row.tobytes(), b"") for row in rounded(vectors)
        ]

    def opened(self, templates, key):
        return np.array(
            [np.frombuffer(self.cipher(key).decrypt(each[:12], each[12:], b""), "i1") for each in templates]
        )


class ShortPad(veilmatch.Scheme):
    def encode(self, vectors, key):
        return (vectors > 0) ^ np.unpackbits(np.frombuffer(key.secret[:2], "u1"))


def keyed_by(base, secret):
    return type("Weak", (base,), {"secret": lambda _, key: secret(key.secret)})


def pin(digits):
    return lambda secret: b"%d" % (int.from_bytes(hashlib.sha256(secret).digest()) % 10**digits)


def counted(source):
    with ThreadPoolExecutor(1) as pool:
        return key_space.measure(source, practice.of_encoder(pool, source, PEOPLE.vectors, Key(bytes(32)), silent, ""))


@pytest.mark.parametrize(("base", "digits"), [(Stream, 0), (Stream, 4), (Stream, 6), (Gcm, 2)])
def test_the_keys_of_a_pin_are_counted(base, digits):
    found = counted(keyed_by(base, pin(digits)))
    assert found.too_few
    assert found.confirmed_bits <= digits * math.log2(10) <= found.most_bits
    assert found.estimated_bits == pytest.approx(digits * math.log2(10), abs=1.5)


@pytest.mark.parametrize("base", [Stream, Gcm])
@pytest.mark.parametrize("size", [5, 8])
def test_a_key_that_is_cut_short_is_found_although_no_two_were_alike(base, size):
    found = counted(keyed_by(base, lambda secret: secret[3 : 3 + size]))
    assert (found.equal_pairs, found.most_bits, found.too_few) == (0, 8 * size, size == 5)


@pytest.mark.parametrize(("source", "pairs"), [(Stream, 4096 * 4095 / 2), (Gcm, 4096), ("biohash", 96 * 95 / 2)])
def test_a_sound_scheme_is_credited_only_with_what_the_draws_show(source, pairs):
    found = counted(source)
    assert (found.too_few, found.most_bits) == (False, None)
    assert math.exp(-pairs / 2**found.confirmed_bits) == pytest.approx(0.025)


def test_a_short_one_time_pad_has_few_keys_but_not_too_few():
    found = counted(ShortPad)
    assert (found.estimated_bits, found.too_few) == (pytest.approx(16, abs=0.5), False)


def audited(*schemes, **options):
    plan = Plan(schemes, fmr=0.01, known_attacks=False, in_process=True, **options)
    found = run.audit(DATA, plan)
    report = audit_report(found, plan, DATA)
    return report, report.figures["schemes"][0], found.failures(0.1, control=False)


def test_too_few_keys_lead_the_report_and_fail_it():
    report, found, failures = audited(keyed_by(Stream, pin(5)))
    assert report.headline.startswith("Too few keys: Weak has about ")
    assert "No link found" not in report.headline
    assert found["worst"]["templates"]["verdict"] == "too few keys"
    assert "few-keys" not in found["not_measured"]
    assert failures == ["Weak has so few keys that all can be tried."]


def test_a_matcher_that_raises_at_a_revoked_template_costs_only_that_figure():
    report, found, failures = audited(Gcm)
    assert list(found["errors"]) == ["whether a revoked template passes"]
    assert "test_key_space.py, line" in report.warnings[0]
    assert report.warnings[0].endswith("InvalidTag")
    assert found["renewability"]["revoked_passes"] is None
    assert found["accuracy"]["eer"] < 0.1
    assert found["irreversibility"]["cosine"] > 0.9
    assert not failures


def test_an_adversary_that_raises_is_not_measured_and_fails_the_limit():
    methods, base = ["applies", "view", "score"], {"score": lambda _, left, right: np.zeros((len(left), len(right)))}
    faulty = [type(each, (veilmatch.Adversary,), base | {each: lambda *_: 1 / 0}) for each in methods]
    _, found, failures = audited(Stream, adversaries=faulty)
    assert all("ZeroDivisionError" in found["not_measured"][each] for each in methods)
    assert found["worst"]["templates"]["verdict"] == "no link found"
    assert failures == ["Stream was not audited in full, since an exception cost 'applies', 'view', 'score'."]


def test_a_scheme_that_raises_costs_no_other_scheme_its_audit():
    class NoSingleSamples(ShortPad):
        def encode(self, vectors, key):
            assert len(vectors) > 1
            return super().encode(vectors, key)

    class NoLargeComparisons(ShortPad):
        def compare(self, templates, probes):
            assert len(templates) < 10
            return super().compare(templates, probes)

    report, found, failures = audited(NoSingleSamples, NoLargeComparisons)
    assert list(report.figures["not_audited"]) == ["NoSingleSamples"]
    assert failures[0] == "NoSingleSamples could not be audited."
    assert (found["scheme"], "accuracy" in found) == ("NoLargeComparisons", False)
    assert found["worst"]["templates"]["verdict"] == "no link found"
    with pytest.raises(veilmatch.InvalidInputError, match=r"line \d+: AssertionError"):
        evaluation.audit(PEOPLE, schemes=NoSingleSamples)

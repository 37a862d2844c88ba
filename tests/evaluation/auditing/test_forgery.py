import numpy as np
import pytest

from veilmatch import RefusedError
from veilmatch.evaluation.auditing import forgery
from veilmatch.evaluation.parties import Parties
from veilmatch.shared.encryption.checks import CHECK_TOLERANCE, Tally
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, Suite
from veilmatch.shared.encryption.lanes import SCALE, Layout
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import splitting
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.vectors import unit

OWN_CIPHERTEXTS = ["large noise", "another pad", "lanes differ", "stored template", "wrong key"]
TRIES = 3


def forge(rng, scheme="he", dimension=100):
    """The forger's cosine to the victim is 0.3, which is a match only if his probe is too long."""
    victims, others = unit(rng.normal(size=(2, TRIES, dimension)))
    others = unit(others - victims * (others * victims).sum(axis=1, keepdims=True))
    task = forgery.ForgeryTask(scheme, victims, 0.3 * victims + np.sqrt(0.91) * others, 0.5, Key(bytes(32)))
    return dict(zip(forgery.KINDS, forgery.forge(task).tolist(), strict=True))


@pytest.mark.parametrize("scheme", ["he", "he-bfv", "biohash+he"])
def test_no_forgery_gets_a_decision(scheme, rng):
    assert list(forge(rng, scheme).values()) == [[0, 0]] * len(forgery.KINDS)


def test_forged_ciphertexts_get_in_if_the_hash_is_not_compared(rng, monkeypatch):
    monkeypatch.setattr(splitting, "check", lambda *_: None)
    found = forge(rng)
    assert found["large noise"] == found["stored template"] == [TRIES, TRIES]
    assert found["another pad"] == found["lanes differ"] == [TRIES, 0]
    assert found["scaled"] == found["random"] == found["wrong key"] == [0, 0]
    assert forge(rng, "biohash+he")["large noise"][0] == TRIES


def test_long_probes_get_a_decision_if_their_length_is_not_checked(rng, monkeypatch):
    monkeypatch.setattr(Tally, "faults", lambda *_: {})
    found = forge(rng)
    assert [kind for kind in found if found[kind][0] == TRIES] == ["random", "scaled", "wrapping", "best wrapping"]
    assert [found[kind] for kind in OWN_CIPHERTEXTS] == [[0, 0]] * len(OWN_CIPHERTEXTS)


@pytest.mark.parametrize("kind", OWN_CIPHERTEXTS)
def test_a_forged_ciphertext_is_refused_before_anything_is_decrypted(kind, rng, monkeypatch):
    layout, code = Layout(100, signs=False), quantise(unit(rng.normal(size=(1, 100))))
    parties = Parties(Suite.BGV, layout)
    (template,) = parties.stored(code, layout.singly())
    rows = [(template, np.arange(1))]
    assert parties.verify(parties.ask(code[0]), rows, 0.5).accepted
    forger = forgery.Forger(parties, code[0], template, Parties(Suite.BGV, layout).public, rng)
    monkeypatch.setattr(parties, "decrypt", lambda *_: pytest.fail("it decrypted"))
    with pytest.raises(RefusedError, match="not the encryption of the pad"):
        parties.verify(forgery.KINDS[kind](forger), rows, 0.5)


def test_the_best_wrapping_vector_passes_one_check_13_times_in_27():
    vector, secrets = np.array(forgery.BEST_WRAPPING), np.indices((3, 3, 3)).reshape(3, -1).T - 1
    readings = (vector @ vector + secrets @ vector) % PLAIN_MODULUS
    assert (np.abs(readings / SCALE**2 - 1) <= CHECK_TOLERANCE).sum() == 13


@pytest.mark.parametrize("width", [2, 128, 8192])
def test_a_wrapping_vector_has_the_right_length_only_modulo_the_plain_modulus(width, rng):
    vector = forgery.wrapping_vector(Layout(width, signs=False), rng)
    assert vector @ vector > PLAIN_MODULUS
    assert vector @ vector % PLAIN_MODULUS == pytest.approx(SCALE**2, rel=0.01)


@pytest.mark.thorough
def test_forgeries_are_caught_even_with_one_lane(rng):
    assert not np.any(list(forge(rng, dimension=8192).values()))
    assert [kind for kind in forgery.KINDS if not forgery.possible(kind, Layout(8192, signs=False))] == ["lanes differ"]

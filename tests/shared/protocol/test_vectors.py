"""What docs/protocol.md tells a client in another language is what the code does."""

import re
from itertools import accumulate
from pathlib import Path

import numpy as np

from tests.shared.encryption.test_encryption import keys, smallest_root
from veilmatch import Key
from veilmatch.client.profile import ClientKeys, Profile
from veilmatch.shared.encryption import seal
from veilmatch.shared.encryption.encrypting import encrypt
from veilmatch.shared.encryption.formats import FRESH, PLAIN_MODULUS, PRIMES, SLOTS, Suite
from veilmatch.shared.keys import frame
from veilmatch.shared.pseudonyms import Pseudonyms
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.signing import Signer
from veilmatch.shared.vectors import unit
from veilmatch.v1.common_pb2 import Decision

PAGE = (Path(__file__).parents[3] / "docs/protocol.md").read_text()
SECRET, ID = bytes(range(32)), bytes(range(16))


def test_the_vectors():
    collection = Profile(None, Key(SECRET)).collection_key("staff", ID)
    pseudonym = Pseudonyms(collection).hide("subject", " Zoe\u0308 ")
    claim = {"purpose": "PURPOSE_VERIFY_SUBJECT", "collection": "staff", "pseudonym": b"\1\2", "nonce": ID}
    signed = Signer(SECRET).sign(Decision(claim=claim, accepted=True, issued_at=1_800_000_000))
    assert {name: bytes.fromhex(value) for name, value in re.findall(r"\| ([a-z ]+) \| `([0-9a-f]+)` \|", PAGE)} == {
        "frame": frame("veilmatch/v1", "pseudonym"),
        "name secret": Profile(None, Key(SECRET)).limited_to(["staff"]).collection_secrets["staff"].secret,
        "collection key": collection.secret,
        "pseudonym key": collection.derive("pseudonym").secret,
        "pseudonym": pseudonym,
        "subject key": collection.derive("subject", pseudonym, ID).secret,
        "public key": Signer(SECRET).public_key,
        "decision": signed.body,
        "signature": signed.signature,
    }


def test_the_fields_of_the_keys_file():
    assert [name for name in ClientKeys.model_fields if f"| `{name}` |" not in PAGE] == []


def test_the_example_of_rounding():
    given, rounded = re.search(r"the direction \((.*?)\) becomes \((.*?)\)", PAGE.replace("−", "-")).groups()
    assert quantise(unit(np.array([given.split(",")], float)))[0].tolist() == list(map(int, rounded.split(",")))


def test_the_order_of_the_slots(rng):
    root, slots = int(re.search(r"ζ = (\d+)", PAGE)[1]), rng.integers(PLAIN_MODULUS, size=SLOTS)
    plain = seal.engine(Suite.BGV).encode(slots)
    for slot in (0, 1, 77, 4096, 8191):
        point, value = pow(root, pow(3, slot % 4096, 2 * SLOTS) * (-1 if slot >= 4096 else 1), PLAIN_MODULUS), 0
        for power in reversed(range(SLOTS)):
            value = (value * point + plain[power]) % PLAIN_MODULUS
        assert value == slots[slot]


def values(coefficients, root, prime):
    """A polynomial at root, root³, root⁵ and so on."""
    if len(coefficients) == 1:
        return coefficients
    even, odd = (np.tile(values(coefficients[at::2], root * root % prime, prime), 2) for at in (0, 1))
    powers = np.array(list(accumulate([root] + [root * root] * (len(even) - 1), lambda a, b: a * b % prime)), object)
    return (even + powers * odd) % prime


def test_a_ciphertext_made_by_the_equation_decrypts(rng):
    """BGV, with 7 in every slot, which is the constant polynomial 7. Its noise is as low as SEAL's own."""
    (public, secret), t = keys(Suite.BGV), PLAIN_MODULUS
    order, roots = [int(f"{i:013b}"[::-1], 2) for i in range(SLOTS)], [smallest_root(prime) for prime in PRIMES]
    key = np.frombuffer(public.coefficients, "<u8").reshape(2, 3, SLOTS).astype(object)

    def ntt(polynomial, k):
        return values(polynomial.astype(object), roots[k], PRIMES[k])[order]

    def last_inverse(transformed):
        root, prime = pow(roots[2], -1, PRIMES[2]), PRIMES[2]
        untwisted = transformed[order] * np.array([pow(roots[2], i, prime) for i in range(SLOTS)], object)
        twist = np.array([pow(root, i, prime) * pow(SLOTS, -1, prime) for i in range(SLOTS)], object)
        return values(untwisted, root, prime) * twist % prime

    u, words = rng.integers(-1, 2, SLOTS), []
    for j in range(2):
        error = t * (rng.binomial(42, 0.5, SLOTS) - 21)
        c = [(key[j, k] * ntt(u, k) + ntt(error, k)) % PRIMES[k] for k in range(3)]
        d = last_inverse(c[2]) * pow(t, -1, PRIMES[2]) % PRIMES[2]
        words += [((c[k] - t * ntt(d, k)) * pow(PRIMES[2], -1, PRIMES[k]) + 7 * (j == 0)) % PRIMES[k] for k in (0, 1)]
    made = np.array(words).astype("<u8").tobytes()
    assert set(secret.decrypt(made, FRESH)) == {7}
    ours, seals = (
        secret._decryptor.invariant_noise_budget(seal.engine(Suite.BGV).load(each))
        for each in (made, encrypt(public, np.full(SLOTS, 7)).coefficients)
    )
    assert ours >= seals - 1

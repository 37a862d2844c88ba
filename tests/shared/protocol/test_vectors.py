"""docs/specification/protocol.md is enough to write a client from, and the code does what it says.

The first half of this file follows the page alone, in Python's own integers. It must use nothing of veilmatch.
"""

import hashlib
import math
import random
import re
import struct
from itertools import accumulate, product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from veilmatch.client.profile import ClientKeys, Profile
from veilmatch.shared import keys
from veilmatch.shared.encryption import checks, encrypting, formats, labels, lanes, locks
from veilmatch.shared.encryption.opening import generate_keys
from veilmatch.shared.protocol import blind, results, sealed, search, splitting, verification
from veilmatch.shared.pseudonyms import Pseudonyms
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.signing import Signer
from veilmatch.shared.vectors import unit
from veilmatch.v1.common_pb2 import PURPOSE_IDENTIFY, PURPOSE_VERIFY_MEMBER, Decision
from veilmatch.v1.keyholder_pb2 import ResultHeader
from veilmatch.v1.sealed_pb2 import Disclosure

DOCS = Path(__file__).parents[3] / "docs/specification"
PAGE = (DOCS / "protocol.md").read_text()
FROZEN = {name: bytes.fromhex(value) for name, value in re.findall(r"(?m)^\| ([\w -]+) \| `([0-9a-f]+)` \|$", PAGE)}
ROOTS = {int(modulus): int(root) for modulus, root in re.findall(r"(?m)^\| (?:t|q.) \| (\d+) \| (\d+) \|$", PAGE)}
N, (T, *PRIMES) = 8_192, ROOTS
REVERSED = [int(f"{i:013b}"[::-1], 2) for i in range(N)]
SUITES = ("bgv-8192-26", "bfv-8192-26")

KEY, ID = bytes(range(32)), bytes(range(16))
PADS = [[1, 2, 3, 4, 5], [T - 1, 0, 33521664, 33521665, 7]]
COMPARISONS = [(1000, 1001), (1000, 1000), (67043000, 500), (70000, 3000)]
LABEL_PRIME = 2**32 - 5
PASS = bytes(range(1, 13)) + bytes(4)


def sha256(data):
    return hashlib.sha256(data).digest()


def frame(*parts):
    encoded = (each if isinstance(each, bytes) else str(each).encode() for each in parts)
    return b"".join(struct.pack(">I", len(each)) + each for each in encoded)


def derive(key, *purpose):
    return HKDF(SHA256(), 32, None, frame("veilmatch/v1", *purpose)).derive(key)


def labelled_hash(*purpose):
    return sha256(frame("veilmatch/v1", *purpose))


def stream(key):
    cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    while True:
        yield from struct.unpack("<512Q", cipher.update(bytes(4_096)))


def integers(words, bound, count):
    usable = (word for word in words if word < 2**64 // bound * bound)
    return [next(usable) % bound for _ in range(count)]


def permutation(words, size):
    tops = [next(words) >> max(16, (size - 1).bit_length()) for _ in range(size)]
    return sorted(range(size), key=tops.__getitem__)


def centred(value):
    return (value + T // 2) % T - T // 2


def powers(base, prime):
    return list(accumulate(range(N - 1), lambda power, _: power * base % prime, initial=1))


def fourier(values, roots, prime):
    """Returns a polynomial's values at `roots`, which are all powers of one root of unity, in order."""
    if len(values) == 2:
        return [(values[0] + values[1]) % prime, (values[0] - values[1]) % prime]
    even, odd = (fourier(values[at::2], roots[::2], prime) for at in (0, 1))
    return [(left + root * right) % prime for left, right, root in zip(even * 2, odd * 2, roots, strict=True)]


def at_odd_powers(coefficients, prime):
    """Entry i is the polynomial's value at the prime's root to the power 2i + 1."""
    twisted = [each * power % prime for each, power in zip(coefficients, powers(ROOTS[prime], prime), strict=True)]
    return fourier(twisted, powers(ROOTS[prime] ** 2, prime), prime)


def from_odd_powers(values, prime):
    inverse, scale = pow(ROOTS[prime], -1, prime), pow(N, -1, prime)
    twisted = fourier(values, powers(inverse**2, prime), prime)
    return [each * power * scale % prime for each, power in zip(twisted, powers(inverse, prime), strict=True)]


def ntt_form(coefficients, prime):
    values = at_odd_powers(coefficients, prime)
    return [values[i] for i in REVERSED]


def plaintext(slots):
    values = [0] * N
    for i in range(N // 2):
        exponent = pow(3, i, 2 * N)
        values[exponent // 2], values[(2 * N - exponent) // 2] = slots[i], slots[N // 2 + i]
    return from_odd_powers(values, T)


def arrange(codes, k):
    w = 2 ** math.ceil(math.log2(len(codes[0])))

    def entry(code, at):
        return codes[code][at] if code < len(codes) and at < len(codes[0]) else 0

    if k == 0:
        return [[entry(j, i % w) for i in range(N)] for j in range(len(codes))]
    rows = [[entry(j * (N // w) + i // w, i % w) for i in range(N)] for j in range(math.ceil(len(codes) / (N // w)))]
    h = w // k
    return rows + [[entry(i // h, (i + j * h) % w) for i in range(N)] for j in range(k if k > 1 else 0)]


def sample(randomness):
    words, bits = stream(randomness), 2**21 - 1
    u = [each - 1 for each in integers(words, 3, N)]
    errors = [(word & bits).bit_count() - (word >> 21 & bits).bit_count() for word in integers(words, 2**64, 2 * N)]
    return u, errors[:N], errors[N:]


def encrypt(suite, key, slots, randomness):
    bgv, (q0, q1, q2), whole = suite.startswith("bgv"), PRIMES, math.prod(PRIMES)
    (u, *errors), entries, written = sample(randomness), struct.unpack(f"<{6 * N}Q", key), []
    u_forms, q2_inverse = [ntt_form(u, prime) for prime in PRIMES], pow(q2, -1, T)
    for j, error in enumerate(errors):
        c = [each * (T if bgv else 1) for each in error]
        for at, prime in enumerate(PRIMES):  # The Chinese remainder theorem puts b times u together.
            b, unit_here = entries[(3 * j + at) * N :][:N], whole // prime * pow(whole // prime, -1, prime)
            residues = from_odd_powers([b[i] * u_forms[at][i] for i in REVERSED], prime)
            c = [(each + residue * unit_here) % whole for each, residue in zip(c, residues, strict=True)]
        c = [each // q2 - centred(-(each % q2) * q2_inverse) if bgv else (each + q2 // 2) // q2 for each in c]
        if j == 0:
            message = (centred(m) if bgv else (q0 * q1 * m + T // 2) // T for m in plaintext(slots))
            c = [each + added for each, added in zip(c, message, strict=True)]
        written += ntt_form(c, q0) + ntt_form(c, q1)
    return struct.pack(f"<{4 * N}Q", *written)


def encrypt_pads(suite, key, pads, seed):
    return [encrypt(suite, key, slots, derive(seed, "ciphertext", i)) for i, slots in enumerate(arrange(pads, 0))]


def made_up_key():
    words = stream(derive(KEY, "test key"))
    return b"".join(struct.pack(f"<{N}Q", *integers(words, prime, N)) for prime in PRIMES * 2)


def prf(key):
    cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
    return lambda i, j, k: cipher.update(struct.pack("<4I", i, j, k, 0))


def xor(left, right):
    return (int.from_bytes(left) ^ int.from_bytes(right)).to_bytes(len(left))


def run(a, j):
    return (((a + 2**16) >> j) - 1 if a >> j & 1 else (a >> j) + 1) % ((T - 1) >> j)


def lists(comparisons, held_at):
    """Returns the order, the first levels, the locks and the openers. `held_at` takes a position and its range."""
    key = derive(KEY, "locks", ID)
    words, pad = stream(derive(key, "order")), prf(derive(key, "pads"))
    order = permutation(words, len(comparisons))
    first_levels, locked, openers = integers(words, 16, len(comparisons)), [], []
    for n, number in enumerate(order):
        (a, x), secret = comparisons[number], held_at(n, number)
        for j in ((first_levels[n] + i) % 16 for i in range(16)):
            locked.append(xor(pad(n, j, run(a, j)), secret))
            openers.append(pad(n, j, x % (T - 1) >> j))
    return order, first_levels, b"".join(locked), b"".join(openers)


def search_pass(n, number=None):
    return prf(derive(KEY, "search passes", ID))(n, 1_000 + n, 0)[:8] + struct.pack("<Q", 1_000 + n)


def hits(locked, openers, below=2**26):
    entries = struct.iter_unpack("<8sQ", xor(locked, openers))
    return [(at // 16, struct.pack("<8sQ", *each)) for at, each in enumerate(entries) if each[1] < below]


def label(*terms):
    return struct.pack("<4I", *(sum(each[i] for each in terms) % LABEL_PRIME for i in range(3)), 0)


def table_mask(*terms):
    return labelled_hash("labels", ID, label(*terms)[:12])[:16]


def verification_lists(comparisons):
    """Returns the same as `lists`, and the table."""
    words, count = stream(KEY), len(comparisons)
    step, *shares = (integers(words, LABEL_PRIME, 3) for _ in range(count + 1))
    ranges = [((a - k * (2**16 - 1)) % (T - 1), x) for k in range(3) for a, x in comparisons]
    made = lists(ranges, lambda n, number: label(shares[number % count], *[step] * (number < count)))
    table = [xor(table_mask(*shares, *[step] * h), PASS if h else bytes(16)) for h in range(count + 1)]
    return *made, b"".join(sorted(table))


def read_table(locked, openers, table):
    mask = table_mask(*(struct.unpack("<4I", each) for _, each in hits(locked, openers, 2**32)))
    return [found for at in range(0, len(table), 16) if (found := xor(table[at : at + 16], mask)).endswith(bytes(4))]


# What follows computes the same things with veilmatch, and compares both with the page.


def the_codes_ciphertexts(suite, key, pads, seed):
    arrangement = lanes.Layout(len(pads[0]), signs=False).singly(len(pads))
    disclosure = Disclosure(pads=np.array(pads, "<u4").tobytes(), seed=seed)
    return list(splitting.encryptions([formats.PublicKey(suite=suite, coefficients=key)], arrangement, disclosure))


def the_codes_lists(comparisons, *, searching):
    """A verification's lists come with its table."""
    purpose, ranges = (PURPOSE_IDENTIFY, 1) if searching else (PURPOSE_VERIFY_MEMBER, labels.RANGES)
    service, header = (
        SimpleNamespace(link_keys={b"": keys.Key(KEY)}),
        ResultHeader(result_id=ID, claim={"purpose": purpose}),
    )
    made, (starts, values), table = blind.lists_of(service, header, len(comparisons)), np.array(comparisons).T, []
    if searching:
        positions = np.arange(len(comparisons))
        held = search._passes(results.key_of(service, header, "search passes"), positions, 1_000 + positions)
    else:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(keys.Key, "generate", lambda: keys.Key(KEY))
            held, *table = labels.deal(made.order, PASS, ID)
    locked = made.locks(labels.range_starts(starts, ranges), held.__getitem__)
    return made.order.tolist(), b"".join(locked), b"".join(made.openers(np.tile(values, ranges))), *table


def assert_frozen(vectors):
    assert {name: FROZEN[name].hex() for name in vectors} == {name: value.hex() for name, value in vectors.items()}


def test_the_parameters():
    assert (formats.SLOTS, formats.PLAIN_MODULUS, *formats.PRIMES) == (N, T, *PRIMES)
    assert f"modulo T = {sealed.SHARE_MODULUS}." in PAGE
    for prime, root in ROOTS.items():
        assert pow(root, N, prime) == prime - 1
        assert root == min(each * root % prime for each in powers(root * root, prime))


def test_keys_names_and_decisions():
    profile = Profile(None, keys.Key(KEY))
    collection = profile.collection_key("staff", ID)
    pseudonym = Pseudonyms(collection).hide("subject", " Zoe\u0308 ")
    claim = {"purpose": "PURPOSE_VERIFY_SUBJECT", "collection": "staff", "pseudonym": b"\1\2", "nonce": ID}
    signed = Signer(KEY).sign(Decision(claim=claim, accepted=True, issued_at=1_800_000_000))
    assert_frozen(
        {
            "frame": keys.frame("veilmatch/v1", "pseudonym"),
            "name secret": profile.limited_to(["staff"]).collection_secrets["staff"].secret,
            "collection key": collection.secret,
            "pseudonym key": collection.derive("pseudonym").secret,
            "pseudonym": pseudonym,
            "subject key": collection.derive("subject", pseudonym, ID).secret,
            "public key": Signer(KEY).public_key,
            "decision": signed.body,
            "signature": signed.signature,
        }
    )


def test_the_fields_of_the_keys_file():
    page = (DOCS / "formats.md").read_text()
    assert [name for name in ClientKeys.model_fields if f"| `{name}` |" not in page] == []


def test_the_example_of_rounding():
    given, rounded = re.search(r"the direction \((.*?)\) becomes \((.*?)\)", PAGE.replace("−", "-")).groups()
    assert quantise(unit(np.array([given.split(",")], float)))[0].tolist() == list(map(int, rounded.split(",")))


def test_rows_and_diagonals():
    codes = np.arange(1, 9_001).reshape(9, 1_000)
    slots = np.array(list(lanes.Layout(1_000, signs=False).packed(9).slots(codes)))
    assert slots.tolist() == arrange(codes.tolist(), 4)
    assert_frozen({"slots": sha256(slots.astype("<u4").tobytes())})


def test_the_sampler():
    randomness = derive(KEY, "ciphertext", 0)
    draws, drawn = keys.Key(randomness).draws(), sample(randomness)
    assert drawn == tuple(each(draws).tolist() for each in (encrypting.ternary, encrypting.errors, encrypting.errors))
    named = zip(("u", "e0", "e1"), drawn, strict=True)
    assert_frozen({f"samples of {name}": struct.pack("16b", *each[:16]) for name, each in named})
    assert_frozen({"bytes of ciphertext 0": randomness})


@pytest.mark.parametrize("suite", SUITES)
def test_encryption_from_a_seed(suite):
    key = made_up_key()
    made, key_id = encrypt_pads(suite, key, PADS, KEY), labelled_hash("encryption key", suite, key)[:16]
    digest = labelled_hash("ciphertexts", *map(sha256, made))
    assert splitting.digest(the_codes_ciphertexts(suite, key, PADS, KEY)) == digest
    assert formats.PublicKey(suite=suite, coefficients=key).key_id == key_id
    assert_frozen(
        {f"{suite} key id": key_id, f"{suite} SHA-256 of ciphertext 0": sha256(made[0]), f"{suite} digest": digest}
    )


@pytest.mark.parametrize("suite", SUITES)
def test_seal_decrypts_what_the_page_encrypts_under_a_real_key(suite, rng):
    (public, secret), slots = generate_keys(formats.Suite(suite)), rng.integers(T, size=N).tolist()
    made = encrypt(suite, public.coefficients, slots, derive(KEY, "ciphertext", 0))
    assert secret.decrypt(made, formats.FRESH).tolist() == slots
    assert sha256(made) == sha256(*the_codes_ciphertexts(suite, public.coefficients, [slots], KEY))


def test_the_locks_of_a_search():
    order, first_levels, locked, openers = lists(COMPARISONS, search_pass)
    assert the_codes_lists(COMPARISONS, searching=True) == (order, locked, openers)
    assert sorted(order[n] for n, _ in hits(locked, openers)) == [0, 2]
    assert_frozen(
        {
            "order": bytes(order),
            "first levels": bytes(first_levels),
            "first opener": openers[:16],
            "SHA-256 of the openers": sha256(openers),
            "SHA-256 of the locks of the search": sha256(locked),
            "hits of the search": b"".join(struct.pack("<I", n) + each for n, each in hits(locked, openers)),
        }
    )


def test_the_locks_and_the_table_of_a_verification():
    order, _, locked, openers, table = verification_lists(COMPARISONS)
    found, digest = hits(locked, openers, 2**32), labelled_hash("pass", ID, PASS)
    assert the_codes_lists(COMPARISONS, searching=False) == (order, locked, openers, table)
    assert verification._digest(ResultHeader(result_id=ID), PASS) == digest
    assert sorted(order[n] for n, _ in found) == [0, 2, 4 + 1, 8 + 3]
    assert read_table(locked, openers, table) == [PASS]
    assert read_table(*the_codes_lists(COMPARISONS[1::2], searching=False)[1:]) == [bytes(16)]
    assert_frozen(
        {
            "order of the verification": bytes(order),
            "SHA-256 of the openers of the verification": sha256(openers),
            "SHA-256 of the locks of the verification": sha256(locked),
            "sum of the labels": label(*(struct.unpack("<4I", each) for _, each in found))[:12],
            "table": table,
            "hash of the pass": digest,
        }
    )


def test_lists_of_two_messages_with_scores_at_the_threshold_and_across_the_wrap():
    chance, least = random.Random(0), 30_000
    starts = [0, 1, 2**16 - 1, T - 2**16 - 1, T - 3, T - 2, *(chance.randrange(T - 1) for _ in range(300))]
    cases = list(product(starts, (-64_999, 0, least - 2, least - 1, least, least + 1, 64_999)))
    comparisons = [(a, (score + a - least + 1) % T) for a, score in cases]
    order, _, locked, openers = lists(comparisons, search_pass)
    assert len(cases) > locks.AT_ONCE
    assert the_codes_lists(comparisons, searching=True) == (order, locked, openers)
    expected = [(n, search_pass(n)) for n, number in enumerate(order) if cases[number][1] >= least]
    assert hits(locked, openers) == list(locks.unlock(locked, openers, search._ZEROS)) == expected
    some = comparisons[: locks.AT_ONCE // 3 + 1]
    order, _, locked, openers, table = verification_lists(some)
    assert the_codes_lists(some, searching=False) == (order, locked, openers, table)
    assert (len(hits(locked, openers, 2**32)), read_table(locked, openers, table)) == (len(some), [PASS])


def test_the_numbers_in_the_argument_for_the_length_check():
    length, theta = lanes.SCALE**2, 0.0003
    window = round(checks.CHECK_TOLERANCE * length)
    assert (length, window) == (62_500, 2_500)
    assert window * N < T / 2
    angles = np.linspace(0.01, theta * window, 1_000)
    assert ((1 + 2 * np.cos(angles)) / 3 <= np.exp(-(angles**2) / 3)).all()
    assert (1 + math.exp(-(theta**2) * T / 3)) / (1 + math.cos(theta * window)) < 1.134 / 1.731 < 0.66
    assert 2 * math.exp(-3 * (window - 625) ** 2 / (4 * (length + 625))) < 1.5e-18
    forgery = np.array(re.search(r"forgery that we know is \((.*?), 0, …\)", PAGE)[1].split(","), int)
    sums = forgery @ forgery + np.array(list(product((-1, 0, 1), repeat=3))) @ forgery
    assert (abs(sums % T - length) < window).sum() == 13

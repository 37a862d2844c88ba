"""How many keys a scheme has in effect. One that is keyed by a PIN is broken, however good its cipher.

Two tests count them. Keys are drawn until two have the same effect, which for K keys takes about √K draws. And each
bit of a key is flipped, to see whether it has any effect at all.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from scipy.special import gammaincinv

from veilmatch.evaluation.auditing import calls, plugins
from veilmatch.evaluation.auditing.attacks.practice import Practice
from veilmatch.evaluation.auditing.templates import Templates
from veilmatch.evaluation.measures.rates import TAIL
from veilmatch.shared.arrays import Floats
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import REAL, Scheme

SEARCHABLE_BITS = 56
"""Keys of this size, which is that of DES, have been searched in full."""
_DRAWS, _SECONDS = (2**12, 2**18), 4
"""A plug-in gets the fewest keys in any case, and then more for so many seconds of CPU."""
_KEY_BITS = 256
_MOST_CONFIRMED = 64
_Effect = Callable[[Key, Floats], Hashable]


@dataclass(frozen=True)
class KeySpace:
    keys_tried: int
    equal_pairs: int
    """How many pairs of those keys had the same effect."""
    confirmed_bits: float
    """The lower end of a 95% interval. The audit cannot tell this many from any more, unless it found equal pairs."""
    estimated_bits: float | None
    most_bits: float | None
    """The upper end of that interval, or the bits of a key that have any effect if those are fewer."""
    too_few: bool


def measure(source: plugins.Source, practice: Practice) -> KeySpace:
    """Estimates how many different keys a scheme has.

    A shipped scheme expands its whole key with AES, so it is counted only on the keys that it practised with.
    """
    encoder = practice.encoder
    assert encoder
    scheme, vectors = plugins.load_scheme(source, encoder.fixed.shape[1]), encoder.fixed
    if calls.shipped(scheme):
        effects = Counter(practice.templates.values[rows].tobytes() for rows in encoder.few_vectors)
        return _estimate(effects.total(), math.comb(effects.total(), 2), _pairs(effects.values()), None, practice)
    with plugins.reporting_user_errors(source):
        base, drawn = encoder.key(0), _drawn(encoder.secret)
        if _digest(scheme, base, vectors) == _digest(scheme, base, vectors):
            effect: _Effect = lambda key, vectors: _digest(scheme, key, vectors)  # noqa: E731
            tried, equal = _equal_pairs(effect, drawn, vectors)
            return _estimate(tried, math.comb(tried, 2), equal, _bits_in_use(effect, base, vectors), practice)
        return _by_matching(scheme, base, drawn, vectors, practice)


def _drawn(secret: Key) -> Iterator[Key]:
    stream, start = secret.derive("key space").draws(), time.thread_time()
    for number in range(_DRAWS[1]):
        if number >= _DRAWS[0] and not number % 256 and time.thread_time() - start > _SECONDS:
            return
        yield Key(stream.words(_KEY_BITS // 64).tobytes())


def _digest(scheme: Scheme, key: Key, vectors: Floats) -> bytes:
    """Returns a hash of a key's templates.

    It skips the checks of `calls.encode`, which can take longer than a cipher.
    """
    rows = (row if isinstance(row, bytes) else np.asarray(row).tobytes() for row in scheme.encode(vectors.copy(), key))
    return blake2b(b"|".join(rows), digest_size=16).digest()


def _pairs(sizes: Iterable[int]) -> int:
    return sum(math.comb(size, 2) for size in sizes)


def _equal_pairs(effect: _Effect, drawn: Iterable[Key], vectors: Floats) -> tuple[int, int]:
    """Returns the keys tried, and the pairs of them that agree on one vector and then on all."""
    groups: dict[Hashable, list[Key]] = defaultdict(list)
    tried = repeats = 0
    for key in drawn:
        (group := groups[effect(key, vectors[:1])]).append(key)
        tried, repeats = tried + 1, repeats + (len(group) > 1)
        if repeats == 8 * _MOST_CONFIRMED:
            break
    confirmed = Counter(effect(key, vectors) for group in groups.values() if len(group) > 1 for key in group)
    return tried, _pairs(confirmed.values())


def _bits_in_use(effect: _Effect, base: Key, vectors: Floats) -> int:
    usual, number = effect(base, vectors[:4]), int.from_bytes(base.secret)
    flipped = (Key((number ^ 1 << bit).to_bytes(_KEY_BITS // 8)) for bit in range(_KEY_BITS))
    return sum(effect(key, vectors[:4]) != usual for key in flipped)


def _by_matching(scheme: Scheme, base: Key, drawn: Iterable[Key], vectors: Floats, practice: Practice) -> KeySpace:
    """Counts the keys of a scheme with a nonce, whose templates never repeat.

    A key is as good as another if it opens that one's templates.

    Each draw then tests only one pair of keys, so about half as many bits can be confirmed.
    """
    templates = calls.encode(scheme, vectors, base)

    def effect(key: Key, vectors: Floats) -> bytes | None:
        try:
            return calls.match(scheme, templates[: len(vectors)], vectors, key).tobytes()
        except Exception:  # An authenticated cipher refuses a wrong key.
            return None

    usual, in_use = [effect(base, vectors[:1]), effect(base, vectors)], _bits_in_use(effect, base, vectors)
    if None in usual or effect(base, vectors) != usual[1] or not in_use:
        return KeySpace(0, 0, 0, None, None, too_few=False)  # The matcher does not show whether two keys are alike.
    tried = equal = 0
    for key in drawn:
        tried, equal = tried + 1, equal + (effect(key, vectors[:1]) == usual[0] and effect(key, vectors) == usual[1])
        if equal == _MOST_CONFIRMED:
            break
    return _estimate(tried, tried, equal, in_use, practice)


def _estimate(tried: int, pairs: int, equal: int, in_use: int | None, practice: Practice) -> KeySpace:
    """Estimates the number of keys.

    The count of equal pairs is about Poisson, and its mean is the pairs over the number of keys.
    """

    def bits(count: int, level: float) -> float:
        return max(math.log2(pairs / gammaincinv(count, level)), 0)

    most = min(bits(equal, TAIL) if equal else math.inf, math.inf if in_use is None else in_use)
    # A key as long as the template can be a one-time pad, of which trying every key gives nothing.
    too_few = most <= SEARCHABLE_BITS and most < _capacity(practice.templates) - 1
    return KeySpace(
        tried,
        equal,
        min(bits(equal + 1, 1 - TAIL), most),
        min(math.log2(pairs / equal), most) if equal else None,
        most if most < _KEY_BITS else None,
        too_few,
    )


def _capacity(templates: Templates) -> float:
    """Returns the bits in those positions of a template that ever vary."""
    varying = np.count_nonzero(np.ptp(templates.values, axis=0))
    return float(varying * (64 if templates.alphabet == REAL else math.log2(templates.alphabet)))

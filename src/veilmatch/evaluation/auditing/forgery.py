"""Forged probes, sent through the real protocol: the split, the server's products and the key holder's checks."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from veilmatch.evaluation.auditing import plugins
from veilmatch.evaluation.parties import Parties, Query
from veilmatch.shared import wire
from veilmatch.shared.arrays import Floats, Integers, Words
from veilmatch.shared.encryption import opening
from veilmatch.shared.encryption.formats import FRESH, PLAIN_MODULUS, PRIMES, SLOTS, Ciphertext, PublicKey
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import RefusedError
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol.splitting import Shares

BEST_WRAPPING = (4_680, 4_749, 4_759)
"""Among the vectors found whose length is right only modulo the plain modulus, this passes one check most often."""


@dataclass(frozen=True, eq=False)
class ForgeryTask:
    scheme: str
    victims: Floats = field(repr=False)
    forgers: Floats = field(repr=False)
    threshold: float
    secret: Key


class Forger:
    """Each public method makes one kind of forged query. The victim's score is read from the last lane of a row."""

    def __init__(
        self, parties: Parties, own: Integers, stolen: Ciphertext, other_key: PublicKey, rng: np.random.Generator
    ) -> None:
        self._parties, self._layout, self._own = parties, parties.layout, parties.layout.values(own)
        self._stolen, self._other_key, self._rng = stolen, other_key, rng

    def random(self) -> Query:
        """Sends random numbers, honestly encrypted. The check of the length stops them."""
        return self._parties.ask(self._rng.integers(PLAIN_MODULUS, size=self._layout.width))

    def scaled(self) -> Query:
        """Sends the forger's own sample, four times too long. The check of the length stops it."""
        return self._parties.ask(4 * self._own)

    def wrapping(self) -> Query:
        """Sends two huge entries whose squares give the right length modulo the plain modulus.

        The check of the length stops them.
        """
        return self._parties.ask(wrapping_vector(self._layout, self._rng))

    def best_wrapping(self) -> Query:
        """Sends (4680, 4749, 4759, 0, …), which passes one check of the length 13 times in 27.

        It is stopped because a probe gets at least 16 checks.
        """
        return self._parties.ask(np.pad(BEST_WRAPPING, (0, self._layout.width - len(BEST_WRAPPING))))

    def large_noise(self) -> Query:
        """Sends a sample twice too long, with noise in one coefficient that makes its square wrap to the right length.

        The hash does not match. It is built for BGV, so against `he-bfv` it is only a ciphertext with too much noise.
        """
        # The square of the noise in the constant coefficient is just above k times q. In BGV the square of the
        # ciphertext then wraps k times modulo q, which takes kq off every slot. The forger chooses k so that this takes
        # off exactly the length that is too much.
        layout, modulus = self._layout, PRIMES[0] * PRIMES[1]
        excess, slots = (
            (3, 1) if layout.signs else (4 * self._own @ self._own - layout.squared_length, layout.lane_width)
        )
        wraps = int(excess) * pow(slots * modulus, -1, PLAIN_MODULUS) % PLAIN_MODULUS
        noise = math.isqrt(wraps * modulus) // PLAIN_MODULUS * PLAIN_MODULUS
        term = np.array([[[noise % prime] for prime in PRIMES[:2]], [[0], [0]]], np.uint64)
        return self._altered(2 * self._own, lambda words: (words + term) % np.array(PRIMES[:2], np.uint64)[:, None])

    def another_pad(self) -> Query:
        """Sends a ciphertext of another pad than the one that the key holder is shown. The hash does not match."""
        return Query(self._parties.ask(self._own).request, self._parties.ask(self._own).disclosure)

    def lanes_differ(self) -> Query:
        """Sends another sample of the right length in each lane, which would be many guesses in one attempt.

        The hash does not match.
        """
        from veilmatch.shared.encryption.ring import add_slots  # It loads Numba, which takes a second.

        slots = np.zeros(SLOTS, np.int64)
        for lane in self._layout.cut(slots)[:-1]:
            lane[:] = self._rng.permutation(self._own) - self._own
        return self._altered(self._own, lambda words: add_slots(self._parties.public.suite, words, slots))

    def stored_template(self) -> Query:
        """Sends the victim's ciphertext, from a stolen database. The hash does not match."""
        query = self._altered(self._own, lambda _: self._stolen.words)
        query.request.encrypted_probe.rest = wire.write_numbers(0 * self._own)
        return query

    def wrong_key(self) -> Query:
        """Sends a ciphertext under another key. The hash does not match."""
        split, disclosure = Shares.of(self._own[None]).encrypt([self._other_key], self._layout.singly())
        split.key_ids[:] = [self._parties.public.key_id]
        return Query.of(split, disclosure)

    def _altered(self, values: Integers, change: Callable[[Words], Words]) -> Query:
        ciphertexts = (query := self._parties.ask(values)).request.encrypted_probe.ciphertexts
        ciphertexts[0] = change(FRESH.view(ciphertexts[0])).tobytes()
        return query


KINDS = {
    "random": Forger.random,
    "scaled": Forger.scaled,
    "wrapping": Forger.wrapping,
    "best wrapping": Forger.best_wrapping,
    "large noise": Forger.large_noise,
    "another pad": Forger.another_pad,
    "lanes differ": Forger.lanes_differ,
    "stored template": Forger.stored_template,
    "wrong key": Forger.wrong_key,
}


def possible(kind: str, layout: Layout) -> bool:
    return {"best wrapping": layout.width >= len(BEST_WRAPPING), "lanes differ": layout.lanes > 1}.get(kind, True)


def forge(task: ForgeryTask) -> Integers:
    """Returns for each kind, how many forgeries got past the key holder's checks, and how many were then accepted.

    A kind that is not `possible` is not tried, and its counts mean nothing.
    """
    scheme = plugins.load_scheme(task.scheme, task.victims.shape[1])
    assert scheme.suite is not None
    layout, rng = scheme.layout, np.random.default_rng(list(task.secret.secret))
    parties, (other_key, _) = Parties(scheme.suite, layout), opening.generate_keys(scheme.suite)
    counts = np.zeros((len(KINDS), 2), np.int64)
    for victim, own in zip(*(scheme.encode(rows, task.secret) for rows in (task.victims, task.forgers)), strict=True):
        (template,) = parties.stored(victim[None], layout.singly())
        forger, rows = Forger(parties, own, template, other_key, rng), [(template, np.array([layout.lanes - 1]))]
        # This control raises if honest probes are refused too, so that a fault never reads as safety.
        parties.verify(parties.ask(layout.values(own)), rows, task.threshold)
        for count, (kind, make) in zip(counts, KINDS.items(), strict=True):
            if possible(kind, layout):
                before = parties.decisions_signed
                with suppress(RefusedError):
                    count[1] += parties.verify(make(forger), rows, task.threshold).accepted
                count[0] += parties.decisions_signed - before
    return counts


def wrapping_vector(layout: Layout, rng: np.random.Generator) -> Integers:
    """Returns two huge entries, b + δ and b, whose squares add up to the expected length modulo the plain modulus.

    Where the template has opposite values x and −x, the score is δx, and δ is chosen to make that a match.
    """
    typical_entry = np.sqrt(layout.squared_length / layout.width)
    gaps = np.rint(layout.squared_length / typical_entry * rng.uniform(0.4, 0.9, 2**16)).astype(np.int64)
    targets = (gaps**2 // PLAIN_MODULUS + rng.integers(1, 20, len(gaps))) * PLAIN_MODULUS + layout.squared_length
    smaller = np.rint((np.sqrt(2 * targets - gaps**2) - gaps) / 2).astype(np.int64)
    best = np.abs((smaller + gaps) ** 2 + smaller**2 - targets).argmin()
    vector = np.zeros(layout.width, np.int64)
    vector[rng.choice(layout.width, 2, replace=False)] = smaller[best] + gaps[best], smaller[best]
    return vector

"""Forged probes, sent through the real encryption, the server's products and the key holder's checks."""

import dataclasses
from dataclasses import dataclass, field

import numpy as np

from veilmatch.evaluation.auditing import plugins
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.encryption import opening
from veilmatch.shared.encryption.encrypting import encrypt
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, SLOTS
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import RefusedError
from veilmatch.shared.keys import Key

KINDS = ("random", "scaled", "wrong key", "wrapping", "wrapping in one lane", "wrapping, packed")


@dataclass(frozen=True, eq=False)
class ForgeryTask:
    scheme: str
    victims: Floats = field(repr=False)
    forgers: Floats = field(repr=False)
    threshold: float
    secret: Key


def forge(task: ForgeryTask) -> Integers:
    """For each kind, how many forgeries got past the checks, and how many were then accepted."""
    from veilmatch.shared.encryption.matching import Multiplier  # It loads Numba, which takes a second.

    scheme = plugins.load_scheme(task.scheme, task.victims.shape[1])
    assert scheme.suite is not None
    layout, rng = scheme.layout, np.random.default_rng(list(task.secret.secret))
    (public, secret), (other, _) = opening.generate_keys(scheme.suite), opening.generate_keys(scheme.suite)
    counts, multiplier = np.zeros((len(KINDS), 2), np.int64), Multiplier(public)
    for victim, forger in zip(
        *(scheme.encode(rows, task.secret) for rows in (task.victims, task.forgers)), strict=True
    ):
        template, honest = encrypt(public, layout.spread(victim)), layout.spread(forger)
        everywhere, one_lane = np.zeros(SLOTS, np.int64), honest.copy()
        layout.cut(everywhere)[:] = layout.cut(one_lane)[0] = wrapping_vector(layout, rng)
        probes = (
            encrypt(public, rng.integers(PLAIN_MODULUS, size=SLOTS)),
            encrypt(public, 4 * honest),
            dataclasses.replace(encrypt(other, honest), key_id=public.key_id),
            encrypt(public, everywhere),
            encrypt(public, one_lane),
            encrypt(public, one_lane),
        )
        # The last forger knows which lane of a packed block holds the victim, and so needs to craft only that one.
        revealed = [None] * (len(KINDS) - 1) + [np.arange(1)]
        for count, probe, lanes in zip(counts, probes, revealed, strict=True):
            try:
                product = opening.open_products(secret, layout, multiplier.match(layout, probe, [(template, lanes)]))[0]
            except RefusedError:
                continue
            count += 1, product / layout.squared_length >= task.threshold
    return counts


def wrapping_vector(layout: Layout, rng: np.random.Generator) -> Integers:
    """Two huge entries, b + δ and b, whose squares add up to the expected length modulo the plain modulus.

    Where the template has opposite values x and −x, the score is δx, and δ is chosen to make that a match.
    """
    typical_entry = np.sqrt(layout.squared_length / layout.width)
    gaps = np.rint(layout.squared_length / typical_entry * rng.uniform(0.4, 0.9, 2**16)).astype(np.int64)
    targets = rng.integers(1, 20, len(gaps)) * PLAIN_MODULUS + layout.squared_length
    smaller = np.rint((np.sqrt(2 * targets - gaps**2) - gaps) / 2).astype(np.int64)
    best = np.abs((smaller + gaps) ** 2 + smaller**2 - targets).argmin()
    vector = np.zeros(layout.width, np.int64)
    vector[rng.choice(layout.width, 2, replace=False)] = smaller[best] + gaps[best], smaller[best]
    return vector

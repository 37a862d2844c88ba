"""How bits are cut from projections, and the binary channel that two noisy samples of one person then induce."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.errors import InvalidInputError

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(64)


@dataclass(frozen=True)
class Channel:
    """A model of the symbols in a code, and of the noise in a query."""

    p: float
    """The probability of each symbol other than 0."""
    eta0: float = 0
    """The probability that a query turns 0 into each other symbol."""
    eta1: float = 0
    """The probability that a query turns another symbol into 0."""


def induced_channel(enrolled: float, query: float, correlation: float, *, two_sided: bool = False) -> Channel:
    """Returns the channel of bits that say whether a projection passes a threshold (eq. 15 to 19).

    The projection is standard normal. With `two_sided`, its magnitude is compared.
    """
    if not 0 <= correlation <= 1:
        raise InvalidInputError(f"the correlation is a cosine from 0 to 1, not {correlation}")
    if not max(abs(enrolled), abs(query)) <= 6 or math.isnan(enrolled + query):
        raise InvalidInputError("a threshold is a number of standard deviations from -6 to 6")
    p, q, both = scipy.special.ndtr(-enrolled), scipy.special.ndtr(-query), _both_above(enrolled, query, correlation)
    if two_sided:
        p, q, both = 2 * p, 2 * q, 2 * (both + _both_above(enrolled, query, -correlation))
    return Channel(float(p), float(np.clip((q - both) / (1 - p), 0, 1)), float(np.clip(1 - both / p, 0, 1)))


def _both_above(h: float, k: float, correlation: float) -> float:
    """Returns a bivariate normal's orthant, by integrating its density over the correlation (Plackett, 1954)."""
    half = math.asin(correlation) / 2
    angles = half * (_NODES + 1)
    density = np.exp(-(h * h + k * k - 2 * h * k * np.sin(angles)) / (2 * np.cos(angles) ** 2))
    return float(scipy.special.ndtr(-h) * scipy.special.ndtr(-k) + half * (_WEIGHTS @ density) / (2 * math.pi))


@dataclass(frozen=True)
class Cut:
    level: float
    two_sided: bool = False

    def channel(self, correlation: float) -> Channel:
        return induced_channel(self.level, self.level, correlation, two_sided=self.two_sided)

    def bits(self, projections: Floats) -> Integers:
        return np.asarray((np.abs(projections) if self.two_sided else projections) > self.level, np.int8)

    def chances(self, projections: Floats, correlation: float) -> Floats:
        """Returns the chance that the enrolled bit is 1, given the projection of a probe of the same person."""
        spread = math.sqrt(1 - correlation**2)
        above = scipy.special.ndtr((correlation * projections - self.level) / spread)
        return np.asarray(
            above + scipy.special.ndtr((-correlation * projections - self.level) / spread) if self.two_sided else above
        )


CUTS = {"dense": Cut(0), "sparse": Cut(1.5), "two-sided": Cut(1.5, two_sided=True)}

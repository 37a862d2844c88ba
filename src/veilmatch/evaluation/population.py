"""A synthetic population that has the awkward traits of real embeddings. It stands for nobody."""

import numpy as np

from veilmatch.inputs.embeddings import Embeddings
from veilmatch.shared.vectors import unit


def synthesise(
    people: int, seed: int, *, samples: int = 4, dimension: int = 128, correlation: float = 0.66
) -> Embeddings:
    """Makes up a population. `correlation` is about the median cosine between two samples of one person.

    Variances fall off from one direction to the next, the mean is not zero, some people vary more than others
    between samples, and now and then a capture is poor.
    """
    rng = np.random.default_rng([seed, 1])
    spread = np.exp(-1.5 * np.arange(dimension) / dimension)
    spread /= np.linalg.norm(spread)
    identities = unit(rng.normal(size=(people, 1, dimension)) * spread)
    difficulty = rng.lognormal(0, 0.2, (people, 1, 1))
    quality = rng.lognormal(0, 0.2, (people, samples, 1)) * np.where(rng.random((people, samples, 1)) < 0.02, 3, 1)
    noise = rng.normal(size=(people, samples, dimension)) * spread * difficulty * quality * np.sqrt(1 / correlation - 1)
    offset = 0.2 * unit(rng.normal(size=dimension))
    rotation = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0]
    vectors = unit(unit(identities + noise) + offset).reshape(-1, dimension) @ rotation
    return Embeddings(vectors, np.repeat([f"synthetic-{number:05}" for number in range(people)], samples))

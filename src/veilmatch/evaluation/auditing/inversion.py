"""From a template of a shipped scheme, and its key, back to the embedding."""

from collections.abc import Callable
from typing import Any

import numpy as np

from veilmatch.evaluation.bare_schemes import Unprotected
from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes import bloom
from veilmatch.shared.schemes.base import Scheme
from veilmatch.shared.schemes.biohash import BioHash
from veilmatch.shared.schemes.index_of_max import GaussianProjections, RandomPermutations
from veilmatch.shared.schemes.mlp_hash import MlpHash
from veilmatch.shared.schemes.quantised import Quantised
from veilmatch.shared.vectors import unit

_DESCENT_STEPS = 40


def reconstruct(scheme: Scheme, codes: Codes, key: Key) -> Floats:
    """Returns one unit vector for each code."""
    return unit(ATTACKS[_kind(scheme)][1](scheme, codes, key))


def attack_name(scheme: Scheme) -> str | None:
    """Returns the name of a scheme's inversion, or None if it has none here."""
    return ATTACKS[_kind(scheme)][0] if isinstance(scheme, tuple(ATTACKS)) else None


def winning_counts(scheme: RandomPermutations, codes: Codes, key: Key) -> Floats:
    """Returns how often each coordinate is in a winning product, less the mean.

    It follows the coordinate's magnitude.
    """
    counts = np.array(
        [np.bincount(pairs.ravel(), minlength=scheme.dimension) for pairs in _winners(scheme, codes, key)]
    )
    return np.asarray(counts - counts.mean(axis=1, keepdims=True))


def _as_it_is(scheme: Scheme, codes: Codes, key: Key) -> Floats:
    """Takes the decrypted template of `he` or `he-bfv` as the embedding. An unprotected template is taken as it is."""
    return codes.astype(np.float64)


def _back_projection(scheme: BioHash, codes: Codes, key: Key) -> Floats:
    """Reconstructs an embedding from BioHash, as the signed sum of the key's directions."""
    return scheme.projection(key).transpose(2.0 * codes - 1)


def _winning_rows(scheme: GaussianProjections, codes: Codes, key: Key) -> Floats:
    """Reconstructs an embedding from `iom-grp`, as the sum of the winning rows."""
    total, start = np.zeros((len(codes), scheme.dimension)), 0
    for directions in scheme.directions(key):
        total += directions[np.arange(len(directions)), codes[:, start : start + len(directions)]].sum(axis=1)
        start += len(directions)
    return total


def _winners(scheme: RandomPermutations, codes: Codes, key: Key) -> Codes:
    """Returns an array of codes × symbols × the two coordinates whose product won."""
    return np.asarray(np.concatenate(list(scheme.factors(key)))[np.arange(scheme.length), :, codes])


def _winning_products(scheme: RandomPermutations, codes: Codes, key: Key) -> Floats:
    """Reconstructs an embedding from `iom-urp`, from how often each coordinate is in a winning product.

    The two coordinates of a winning pair have one sign, so the signs form two clusters, which the second eigenvector of
    the pairs' graph finds.

    The overall sign is left open, and the scheme cannot tell x from −x either.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.linalg import eigsh

    found = []
    for pairs in _winners(scheme, codes, key):
        counts = np.bincount(pairs.ravel(), minlength=scheme.dimension).astype(np.float64)
        weights = 1 / np.sqrt(counts + counts.mean())
        edges = coo_array((weights[pairs].prod(axis=1), tuple(pairs.T)), shape=(scheme.dimension,) * 2)
        graph = (edges + edges.T).tocsr()
        if scheme.dimension <= 256:
            leading = np.linalg.eigh(graph.toarray())[1][:, -2:]
        else:
            leading = eigsh(graph, 2, which="LA", v0=np.cos(np.arange(scheme.dimension)), tol=1e-3)[1]
        # The two leading eigenvectors span both clusters. Their combination across the counts separates them.
        along = (counts * weights) @ leading
        found.append(np.sign(leading @ [along[1], -along[0]]) * np.sqrt(counts) + 1e-9)
    return np.array(found)


def _preimage(scheme: MlpHash, codes: Codes, key: Key) -> Floats:
    """Finds a preimage of `mlp-hash` by gradient descent on a hinge loss, with momentum, on the unit sphere."""
    network, identity = scheme.network(key), np.eye(2 * scheme.inputs)
    output = network.output.apply(identity)
    layers = [network.widening.apply(identity).T, *(layer.apply(identity) for layer in network.hidden)]
    *hidden, last = (
        np.ascontiguousarray(each, np.float32) for each in (*layers, output - output.mean(axis=1, keepdims=True))
    )
    signs = (2 * codes - 1).astype(np.float32)
    guess, velocity = np.zeros((2, len(codes), scheme.inputs), np.float32)
    for step in range(_DESCENT_STEPS):
        activations, gates = guess, []
        for weights in hidden:
            activations = activations @ weights
            gates.append(activations >= 0)
            activations = activations * gates[-1]
        outputs = activations @ last
        gradient = (signs * (signs * outputs <= 0.02 * outputs.std(axis=1, keepdims=True))) @ last.T
        for weights, gate in zip(reversed(hidden), reversed(gates), strict=True):
            gradient = (gradient * gate) @ weights.T
        velocity = 0.5 * velocity + unit(gradient - guess * (guess * gradient).sum(axis=1, keepdims=True))
        guess = unit(guess + 0.6 * (1 - step / _DESCENT_STEPS) * velocity).astype(np.float32)
    found = np.asarray(guess, np.float64)
    return network.narrowing.transpose(found) if network.narrowing else found


def _set_words(scheme: bloom.Bloom, codes: Codes, key: Key) -> Floats:
    """Reconstructs an embedding from Bloom filters, by projecting back the words that are set.

    A filter forgets which column each word came from, but the mean of its words' bits is that of each row.
    """
    words = np.arange(bloom.FILTER) ^ scheme.offset(key)
    bits = 2.0 * (words[:, None] >> np.arange(bloom.WORD_BITS) & 1) - 1
    filters = codes.reshape(len(codes), -1, bloom.FILTER)
    means = (filters @ bits / filters.sum(axis=2, keepdims=True)).reshape(len(codes), -1)
    rows = means[:, np.argsort(scheme.row_order(key))]
    return scheme.binarisation.transpose(np.repeat(rows, bloom.WORDS, axis=1))


_Attack = tuple[str, Callable[[Any, Codes, Key], Floats]]
ATTACKS: dict[type[Scheme], _Attack] = {
    Unprotected: ("reading", _as_it_is),
    Quantised: ("decryption", _as_it_is),
    BioHash: ("back-projection", _back_projection),
    GaussianProjections: ("winning-rows", _winning_rows),
    RandomPermutations: ("winning-products", _winning_products),
    MlpHash: ("preimage", _preimage),
    bloom.Bloom: ("set-words", _set_words),
}


def _kind(scheme: Scheme) -> type[Scheme]:
    return next(kind for kind in ATTACKS if isinstance(scheme, kind))

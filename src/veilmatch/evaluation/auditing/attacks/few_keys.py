"""Finds that a scheme has only a few keys in effect, and then inverts a template under each of them."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from veilmatch.evaluation.auditing.attacks.choosing import Candidate, NotApplicableError, as_real, normalised, pairwise
from veilmatch.evaluation.auditing.attacks.practice import Encoder, Practice
from veilmatch.evaluation.auditing.templates import Templates
from veilmatch.shared.arrays import Codes, Floats

_MOST_KEYS = 5_000
_DRAWS_A_KEY = 5
"""With so many draws for each key that there is, fewer than one key in a hundred is missed."""
_MOST_STORED = 2**27
"""Values kept to invert with: keys × directions × the template's length."""
_DIRECTIONS = (32, 128)
_KEYS_AT_ONCE = 64
_SHORTLIST = 32


def few_keys(practice: Practice) -> Iterator[Candidate]:
    """Looks for keys that give the same templates. If there are up to about 5,000 different keys, it tries them all.

    It catches a PIN or a short seed.
    """
    encoder, width = practice.encoder, practice.templates.width
    assert encoder
    effects = [practice.templates.values[rows].tobytes() for rows in encoder.few_vectors]
    repeats = np.unique(np.array(effects, object), return_counts=True)[1]
    if not (equal_pairs := int(repeats @ (repeats - 1))):
        raise NotApplicableError(f"no two of {len(effects):,} keys gave the same templates")
    estimate = round(len(effects) * (len(effects) - 1) / equal_pairs)
    length = as_real(practice.templates[:1].phases()).size
    count = min(_MOST_STORED // (estimate * length), _DIRECTIONS[1])
    if estimate > _MOST_KEYS or count < _DIRECTIONS[0]:
        raise NotApplicableError(f"it tries up to {_MOST_KEYS:,} keys, or fewer for long templates")
    keys = _distinct_keys(encoder, _DRAWS_A_KEY * estimate + len(repeats))
    vectors = encoder.vectors.reshape(-1, encoder.vectors.shape[-1])
    _, spreads, directions = (each[:count] for each in np.linalg.svd(vectors[:1_024], full_matrices=False))
    tables = []
    for at in range(0, len(keys), _KEYS_AT_ONCE):
        made = encoder.encode(keys[at : at + _KEYS_AT_ONCE], directions).resized(width)
        tables.append(as_real(made.phases()).astype(np.float32).reshape(-1, len(directions), length))
    tables = [normalised(table - table.mean(axis=1, keepdims=True)) for table in tables]

    def guesses(templates: Templates, most: int) -> Codes:
        """Returns an array of templates × keys × directions, for the keys under which a template is most like an
        embedding's."""
        seen = normalised(as_real(templates.phases())).astype(np.float32)
        found, fits = np.empty((len(seen), 0, len(directions)), np.float32), (spreads**2).astype(np.float32)
        for table in tables:
            more = (seen @ table.reshape(-1, length).T).reshape(len(seen), len(table), -1)
            found = np.hstack([found, more])
            found = np.take_along_axis(found, np.argsort(-(found**2 @ fits))[:, :most, None], axis=1)
        return normalised(found)

    def reconstruct(templates: Templates) -> Floats:
        return np.asarray(guesses(templates, 1)[:, 0] @ directions)

    for most in (1, _SHORTLIST):
        score = pairwise(partial(guesses, most=most), lambda a, b: (a @ b.swapaxes(1, 2)).max(axis=(1, 2)))
        why = f"all of the {len(keys):,} keys can be tried" if len(keys) > 1 else "the key changes nothing"
        yield Candidate(f"the embedding itself, since {why}", score, reconstruct)


def _distinct_keys(encoder: Encoder, draws: int) -> list[int]:
    """Draws so many keys, and returns the number of one key for each different effect that they have."""
    found: dict[bytes, int] = {}
    for numbers in np.array_split(np.arange(draws), draws // 1_024 + 1):
        made = encoder.encode(numbers.tolist(), encoder.fixed[: encoder.few_vectors.shape[1]])
        effects = made.values.reshape(len(numbers), -1)
        found |= {effect.tobytes(): int(number) for effect, number in zip(effects, numbers, strict=True)}
    return list(found.values())

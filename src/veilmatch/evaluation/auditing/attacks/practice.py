"""Labelled templates on which attacks are fitted and chosen. None is of a person on whom they are then scored."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from veilmatch.evaluation.auditing import calls, plugins
from veilmatch.evaluation.auditing.adversaries import Outcome
from veilmatch.evaluation.auditing.batches import Batch
from veilmatch.evaluation.auditing.framing import Framing
from veilmatch.evaluation.auditing.templates import Reading, Templates, as_they_are, framing_of
from veilmatch.evaluation.parallel import in_order
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import Progress
from veilmatch.shared.vectors import unit

LONGEST = 8_192
"""Attacks look at so many values of a template."""
_ROUNDS = 256
"""Each round has three keys: for some vectors, for the same vectors again, and for other samples of them."""
_VECTORS_A_ROUND, _VALUES_A_ROUND = (2, 16), 8_192
"""A round has fewer vectors if they are long."""
_FIXED_VECTORS, _FIXED_FOR_EVERY_KEY, _KEYS_FOR_ALL_FIXED = 28, 3, 96
_KEYS_A_TASK = 96
_COSINES = (0.55, 0.85)
"""The range of the cosine between two made-up samples of one person."""


@dataclass(frozen=True, eq=False)
class Encoder:
    """The scheme itself, and what it made of a few fixed vectors under many keys."""

    source: plugins.Source
    secret: Key
    vectors: Floats = field(repr=False)
    """Rounds × vectors × dimension: what `Practice.first` was made of."""
    fixed: Floats = field(repr=False)
    few_vectors: Integers
    """Keys × vectors: the rows of the first few fixed vectors, under every key."""
    many_vectors: Integers
    """Keys × vectors: the rows of all the fixed vectors, under the first keys."""
    read: Reading = as_they_are

    def key(self, number: int) -> Key:
        return self.secret.derive("practice", number)

    def encode(self, key_numbers: Iterable[int], vectors: Floats) -> Templates:
        """Encodes all the vectors under the first of these keys, then all under the second, and so on."""
        return self.read(_encode_all(self.source, [(self.key(number), vectors) for number in key_numbers]))


@dataclass(frozen=True, eq=False)
class Practice:
    """The templates that an attack practises on.

    `first`, `mate` and `again` are rows of `templates`, as rounds × pairs. Rounds are independent of each other.
    """

    templates: Templates
    first: Integers
    mate: Integers
    """Another sample of the same person, under another key."""
    again: Integers | None = None
    """The same sample under another key."""
    encoder: Encoder | None = None
    framing: Framing | None = None
    known: int = 0
    """How many of the first tested subjects the practice is made of. They are then not scored."""

    @property
    def fitting(self) -> slice:
        """The rounds to fit on. The last quarter is kept for choosing among fitted candidates, where there are any."""
        return slice(len(self.first) * 3 // 4 if self.encoder else None)

    @property
    def choosing(self) -> slice:
        return slice(self.fitting.stop, None)

    @property
    def closest(self) -> Integers:
        """The partners of `first` that show best what a key leaves."""
        return self.mate if self.again is None else self.again

    def read(self, reading: Reading) -> "Practice":
        encoder = replace(self.encoder, read=reading) if self.encoder else None
        return replace(self, templates=reading(self.templates), encoder=encoder)


def of_known_people(
    batches: Sequence[Batch], held: Sequence[Templates], database: Integers, known: int
) -> Practice | Outcome:
    """Makes a round for each of the first `known` subjects, with `first` in one database and `mate` in the other."""
    if not known:
        return Outcome(not_measured="there are too few subjects to set some aside as known")
    count = sum(int(batch.person[0] < known) for batch in batches)
    person, templates = np.concatenate([batch.person for batch in batches[:count]]), Templates.joined(held[:count])
    database, templates = database[: len(person)], templates.resized(min(templates.width, LONGEST))
    sides = [[np.flatnonzero((person == each) & (database == side)) for each in np.unique(person)] for side in (0, 1)]
    most = max(len(rows) for side in sides for rows in side)
    first, mate = (np.array([np.resize(rows, most) for rows in side]) for side in sides)
    return Practice(templates, first, mate, framing=framing_of(templates), known=known)


def of_encoder(
    pool: Executor, source: plugins.Source, cohort: Floats, secret: Key, progress: Progress, label: str
) -> Practice:
    """Runs the scheme on made-up people, who vary as the cohort's embeddings do."""
    rng = np.random.default_rng(list(secret.derive("practice").secret))
    count = int(np.clip(_VALUES_A_ROUND // cohort.shape[1], *_VECTORS_A_ROUND))
    vectors, noise = _draw_like(cohort, rng, 2, _ROUNDS, count)
    cosines = rng.uniform(*_COSINES, (_ROUNDS, count, 1))
    mates, fixed = unit(cosines * vectors + np.sqrt(1 - cosines**2) * noise), _draw_like(cohort, rng, _FIXED_VECTORS)
    own = [each for round_ in zip(vectors, vectors, mates, strict=True) for each in round_]
    batches = [
        np.vstack([each, fixed[: _FIXED_VECTORS if number < _KEYS_FOR_ALL_FIXED else _FIXED_FOR_EVERY_KEY]])
        for number, each in enumerate(own)
    ]
    starts = np.cumsum([0, *map(len, batches[:-1])])[:, None]
    encoder = Encoder(
        source,
        secret,
        vectors,
        fixed,
        starts + count + np.arange(_FIXED_FOR_EVERY_KEY),
        starts[:_KEYS_FOR_ALL_FIXED] + count + np.arange(_FIXED_VECTORS),
    )
    work = [(encoder.key(number), batch) for number, batch in enumerate(batches)]
    tasks = [work[at : at + _KEYS_A_TASK] for at in range(0, len(work), _KEYS_A_TASK)]
    parts = progress(in_order(pool, partial(_encode_all, source), tasks), f"{label}: try many keys", len(tasks))
    first, again, mate = (starts[turn::3] + np.arange(count) for turn in range(3))
    templates = Templates.joined(list(parts))
    return Practice(templates, first, mate, again, encoder, framing_of(templates))


def _encode_all(source: plugins.Source, work: Sequence[tuple[Key, Floats]]) -> Templates:
    scheme = plugins.load_scheme(source, work[0][1].shape[1])
    with plugins.reporting_user_errors(source):
        parts = (Templates.of(calls.encode(scheme, vectors, key), scheme.alphabet) for key, vectors in work)
        return Templates.joined([part.resized(min(part.width, LONGEST)) for part in parts])


def _draw_like(cohort: Floats, rng: np.random.Generator, *shape: int) -> Floats:
    """Draws Gaussian directions with the cohort's covariance, made rounder if it has few samples."""
    count, dimension = cohort.shape
    mixed = unit(rng.normal(size=(*shape, count)) @ cohort)
    return unit(mixed + np.sqrt(dimension / count) * unit(rng.normal(size=(*shape, dimension))))

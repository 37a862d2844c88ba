"""What each kind of group leaks: to the server, to the key holder, to an insider, and to a thief."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field

import numpy as np

from veilmatch.client.fitting.calibration import thresholds_for
from veilmatch.client.fitting.cohort import Cohort, people_needed
from veilmatch.evaluation.auditing import batches, linking, verdicts
from veilmatch.evaluation.auditing.batches import Batch
from veilmatch.evaluation.bare_schemes import Opaque
from veilmatch.evaluation.ciphertexts import coefficient_vectors
from veilmatch.evaluation.dataset import People
from veilmatch.evaluation.groups import keyholder_view
from veilmatch.evaluation.groups.recovery import nearest_guesses
from veilmatch.evaluation.measures.assessment import Assessment
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.parallel import in_order
from veilmatch.shared import wire
from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.encryption.checks import checks_needed
from veilmatch.shared.encryption.lanes import Layout, centred
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.groups.design import AGGREGATES, EXACT, Design, check_method
from veilmatch.shared.groups.methods import ClearAggregate, method_for
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import Progress
from veilmatch.shared.schemes.base import REAL, cosines, inner_products

_MOST_MEMBERS = 480
_GROUPS_TO_RECOVER = 2
_PRODUCTS_FOR_EACH_KIND = 2_000
"""The key holder is sent the queries of as many groups as take about this many encrypted products."""


def kinds(methods: Sequence[str]) -> list[Design]:
    """Returns the designs to audit, with each aggregate both in the clear and encrypted."""
    names = dict.fromkeys(map(check_method, methods or [*AGGREGATES, EXACT]))
    return [Design(name, encrypted) for name in names for encrypted in (False, True) if encrypted or name != EXACT]


@dataclass(frozen=True, eq=False)
class Privacy:
    design: Design
    size: int
    server: verdicts.Findings | None
    """How well the server links two queries of one member to one group. None if that was not tried."""
    keyholder: Assessment | None
    """How well the key holder links queries if both services reveal scores. None if it takes no part."""
    keyholder_blind: Assessment | None
    """How well the key holder links queries without scores. None if it takes no part, or they were in the clear."""
    recovery: float
    """The median cosine between a member and the nearest guess of an insider who has all keys."""
    forged_passes: Rate
    """How often a probe made from the stolen representation alone is accepted."""


@dataclass(frozen=True, eq=False)
class _Task:
    design: Design
    cohort: Cohort
    rate: float
    batch: Batch
    samples: Floats = field(repr=False)
    key: Key
    recover: bool
    encrypt_queries: bool
    serve_queries: bool


@dataclass(frozen=True, eq=False)
class _Seen:
    server: linking.BatchScores | None
    keyholder: list[dict[str, Floats]]
    """The key holder's scores of the pairs by each way of linking: shown scores, and then blind if that was tried."""
    recovery: Floats
    forged: bool


def audit_groups(
    pool: Executor,
    people: People,
    cohort: Cohort,
    designs: Sequence[Design],
    size: int,
    rate: float,
    seed: int,
    progress: Progress,
    *,
    encrypt_queries: bool = True,
) -> list[Privacy]:
    """Measures what each kind of group leaks.

    Members are enrolled by their first sample. Every sample then counts as a query to the member's own group.
    """
    if not 2 <= size <= len(people.names):
        raise InvalidInputError(
            f"the groups' size must be from 2 to the {len(people.names):,} people there are, not {size}"
        )
    rng = np.random.default_rng([seed, 8])
    count = max(min(len(people.names), _MOST_MEMBERS) // size, 1)
    dealt = batches.between(np.arange(count + 1) * size, people.person, rng)
    vectors, secret, found = cohort.preprocessing.apply(people.vectors), Key(rng.bytes(32)), []
    for design in designs:
        layout = Layout(design.code_length(vectors.shape[1]), signs=False)
        rows = -(-size // layout.lanes) if design.method == EXACT else 1
        checks = -(-checks_needed(layout.singly(), enrolling=False) // layout.lanes)
        affordable = _PRODUCTS_FOR_EACH_KIND // (checks + rows)
        served = sum(batch.rows.start < affordable for batch in dealt) if encrypt_queries else 0
        tasks = (
            _Task(
                design,
                cohort,
                rate,
                batch,
                vectors[batch.rows],
                secret.derive("group", at),
                at < _GROUPS_TO_RECOVER,
                encrypt_queries,
                at < served,
            )
            for at, batch in enumerate(dealt)
        )
        seen = list(progress(in_order(pool, _look, tasks), f"{design.label}: group privacy", count))
        scored = [each.server for each in seen if each.server]
        heard = [each.keyholder for each in seen if each.keyholder]
        with_scores, blind = (_worst(dealt, [each[at] for each in heard if at < len(each)], seed) for at in (0, 1))
        found.append(
            Privacy(
                design,
                size,
                verdicts.judge(dealt, scored, 1, seed) if scored else None,
                with_scores,
                blind,
                float(np.median(np.concatenate([each.recovery for each in seen]))),
                Rate.of(np.array([each.forged for each in seen]), None),
            )
        )
    return found


def _worst(dealt: Sequence[Batch], scored: Sequence[dict[str, Floats]], seed: int) -> Assessment | None:
    """Returns the most that any way of linking shows in the first batches.

    The intervals allow for there being several.
    """
    if not scored:
        return None
    pairs, ways = batches.Pairs(dealt[: len(scored)]), list(scored[0])
    tried = (pairs.by_class(np.concatenate([each[way] for each in scored])) for way in ways)
    found = [Assessment.of(scores, tests=len(ways), omega=1, seed=seed) for scores in tried]
    return max(found, key=lambda each: (each.linkability.lower, each.linkability.upper))


def _look(task: _Task) -> _Seen:
    design, batch, samples = task.design, task.batch, task.samples
    method = method_for(design, samples.shape[1], task.cohort.correlation, task.key)
    members = samples[np.unique(batch.person, return_index=True)[1]]
    stored, probes = method.represent(members[None]), method.probes(samples)
    impostors = method.probes(
        task.cohort.impostors[: 2 * people_needed(task.rate)]
    )  # A forgery passes or fails by a wide margin.
    threshold = float(thresholds_for(method.scores(stored, len(members), impostors)[0], task.rate))
    recovery = np.empty(0)
    if not isinstance(method, ClearAggregate):
        recovery = cosines(stored[0], members).diagonal()
    elif task.recover:
        recovery = nearest_guesses(method, members, np.random.default_rng(list(task.key.secret)))
    if isinstance(method, ClearAggregate) and not design.encrypted:
        if_zero, if_one = method.pooling(len(members)).log_likelihood_ratios[stored[0]].T
        forged = method.scores(stored, len(members), (if_one > if_zero).astype(np.int8)[None])[0, 0] >= threshold
        return _Seen(_server_view(batch, probes, 2), [], recovery, bool(forged))

    parties = keyholder_view.Watched(layout := Layout(probes.shape[1], signs=False))
    codes = stored.reshape(-1, layout.width)
    arrangement = layout.packed(len(codes), diagonals=False) if design.method == EXACT else layout.singly()
    rows = list(zip(parties.stored(codes, arrangement), layout.lanes_by_row(range(len(codes))).values(), strict=True))
    # The thief has the server's keys. He signs a result with the checks of his own probe, and a stolen row's square.
    square = parties.server.multiplier(parties.public).row_scores(layout, rows[0][0], rows[:1])
    forged = parties.verify_scores(parties.ask(impostors[0]), square, threshold).accepted
    if not task.encrypt_queries:
        seen = [(values, np.zeros(1, np.int64)) for values in inner_products(probes, codes).astype(np.int64)]
        return _Seen(None, [keyholder_view.likeness(seen, batch.first, batch.second)], recovery, bool(forged))
    sent = [parties.ask(code) for code in probes]
    views = zip(*(parties.views(query, rows, threshold) for query in sent if task.serve_queries), strict=True)
    keyholder = [keyholder_view.likeness(each, batch.first, batch.second) for each in views]
    # The server has each probe's ciphertext, and its own share of the probe. Both get the same weight.
    joined = coefficient_vectors([parties.join(each).ciphertexts[parties.public][0].coefficients for each in sent])
    shares = centred(np.array([wire.read_numbers(each.request.encrypted_probe.rest) for each in sent]))
    weighted = shares * np.sqrt(joined.var() / shares.var() * joined.size / shares.size)
    server = _server_view(batch, np.hstack([joined, weighted], dtype=np.float32), REAL)
    return _Seen(server, keyholder, recovery, bool(forged))


def _server_view(batch: Batch, queries: Codes, alphabet: int) -> linking.BatchScores:
    return linking.without_keys(Opaque(queries.shape[1], alphabet), batch, queries, {})

"""The whole of `audit`."""

from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import chain
from typing import get_args

import numpy as np

from veilmatch.client.fitting import calibration
from veilmatch.client.fitting.cohort import fit_cohort, people_needed
from veilmatch.evaluation.auditing import batches, demands, forgery, key_space, linking, plugins, verdicts
from veilmatch.evaluation.auditing.adversaries import Family, Inversion, Outcome
from veilmatch.evaluation.auditing.attacks import practice
from veilmatch.evaluation.auditing.attacks.practice import Practice
from veilmatch.evaluation.auditing.plan import KEYS, PRACTICE, Audit, Plan, SchemeAudit
from veilmatch.evaluation.bare_schemes import Unprotected
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.groups import privacy
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.parallel import in_order
from veilmatch.shared import schemes
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.encryption.formats import SLOTS
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.groups.design import Design
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import Progress, silent
from veilmatch.shared.schemes.base import Scheme
from veilmatch.shared.vectors import Preprocessing

USUAL_SUBJECTS = (600, 200)
"""How many subjects are taken by default from a file, and from a synthetic population."""
_FORGERIES_A_TASK = 5
_GROUP_RATE = 0.05
_COHORT_ROWS = 1_000
_MATCHED = "accuracy, irreversibility and renewability"


def audit(data: Dataset, plan: Plan, progress: Progress = silent) -> Audit:
    """Audits the plan's schemes and groups.

    `unprotected` is always audited: it is the control that must read as linkable, and the accuracy to keep.
    """
    fmr, notes = data.supported_fmr(plan.fmr)
    sources = [Unprotected.name, *(plan.schemes if plan.schemes or plan.methods else _all_schemes(data, notes))]
    designs = privacy.kinds(plan.methods) if plan.methods or not plan.schemes else []
    chosen = plugins.labelled(sources, [plugins.load_scheme(each, data.cohort.dimension).name for each in sources])
    hashes = {**data.hashes, **plan.hashes()}  # This also reports a faulty adversary before any work.
    dealt = _deal(data.tested.person, plan)
    found, lost = [], dict[str, str]()
    with plan.workers() as pool:
        for name, source in chosen.items():
            with plugins.recording_errors(source, name, lost):
                found.append(_audit_one(pool, name, source, data, dealt, plan, fmr, progress))
        if lost and len(found) == 1 and not designs:
            raise InvalidInputError("; ".join(lost.values()))
        groups = _audit_groups(pool, data, designs, plan, notes, progress) if designs else []
    return Audit(found, notes, fmr, groups, lost, hashes)


def _deal(person: Integers, plan: Plan) -> list[batches.Batch]:
    rng, database = np.random.default_rng([plan.seed, 4]), linking.databases(person)
    if plan.keys == "database":
        return batches.with_pooling(batches.deal(person, rng, database, plan.known_among(person[-1] + 1)), database)
    dealt = batches.deal(person, rng)
    return batches.with_pooling(batches.with_reissue(dealt) if plan.keys == "sample" else dealt, database)


def _all_schemes(data: Dataset, notes: list[str]) -> list[str]:
    """Returns the schemes that take the data's dimension.

    A map of veins, for one, is longer than a ciphertext holds.
    """
    names = []
    for name in sorted(schemes.available()):
        try:
            names.append(schemes.named(name)(data.cohort.dimension).name)
        except InvalidInputError as error:
            notes.append(f"Not audited: {error}.")
    return names


def _audit_groups(
    pool: Executor, data: Dataset, designs: Sequence[Design], plan: Plan, notes: list[str], progress: Progress
) -> list[privacy.Privacy]:
    needed = people_needed(_GROUP_RATE)
    if data.cohort_people < needed or len(data.tested.names) < plan.group_size or data.cohort.dimension > SLOTS:
        notes.append(
            f"Groups were not audited: that takes {plan.group_size} people as members, {needed} others, "
            f"and at most {SLOTS:,} dimensions."
        )
        return []
    cohort = fit_cohort(data.cohort, _GROUP_RATE)
    return privacy.audit_groups(pool, data.tested, cohort, designs, plan.group_size, _GROUP_RATE, plan.seed, progress)


def _audit_one(
    pool: Executor,
    name: str,
    source: plugins.Source,
    data: Dataset,
    dealt: Sequence[batches.Batch],
    plan: Plan,
    fmr: float,
    progress: Progress,
) -> SchemeAudit:
    scheme, errors = plugins.load_scheme(source, data.cohort.dimension), dict[str, str]()
    secret = Key(np.random.default_rng([plan.seed, 5]).bytes(32)).derive("scheme", scheme.name)
    own = plan.own_adversaries()
    if source == Unprotected.name:
        own = {label: each for label, each in own.items() if _can_read_embeddings(each, scheme, secret)}
    cohort, operation, met, keys = calibration.balanced(data.cohort, _COHORT_ROWS)[0], None, None, None
    with plugins.recording_errors(source, _MATCHED, errors):
        operation = demands.set_up(scheme, data.cohort, fmr, secret)
    preprocessing = operation.preprocessing if operation else Preprocessing.centring(cohort)
    vectors = preprocessing.apply(data.tested.vectors)
    scored = linking.link_all(pool, linking.Setting(source, own, plan.keys, secret), dealt, vectors, progress, name)
    templates = [each.templates for each in scored if each.templates]
    practices: dict[Family, Practice | Outcome]
    if scheme.suite or source == Unprotected.name:
        reason = "it is not meant for ciphertexts" if scheme.suite else "the control needs no such attack"
        practices = dict.fromkeys(get_args(Family), Outcome(not_measured=reason))
    else:
        made: Practice | Outcome = Outcome(not_measured="the scheme raised an exception on made-up people")
        with plugins.recording_errors(source, PRACTICE, errors):
            made = practice.of_encoder(pool, source, preprocessing.apply(cohort), secret, progress, name)
        practices = {
            "discovered": made,
            "known": made if plan.known_attacks else Outcome(not_measured=linking.TURNED_OFF),
            "databases": Outcome(not_measured="it needs one key for each database"),
        }
        if plan.keys == "database":
            database, known = linking.databases(data.tested.person), plan.known_among(len(data.tested.names))
            practices["databases"] = practice.of_known_people(dealt, templates, database, known)
    practised = practices["discovered"]
    counting = pool.submit(key_space.measure, source, practised) if isinstance(practised, Practice) else None
    linking.add_tuned(pool, practices, dealt, scored, progress, name)
    tasks = [
        demands.DemandTask(
            source,
            secret,
            batch.person,
            vectors[batch.rows],
            {who: each.guesses for who, each in result.outcomes.items() if each.guesses is not None},
        )
        for batch, result in zip(dealt, scored, strict=True)
        if operation
    ]
    trials = pool.map(demands.try_subjects, tasks)  # The workers start on these while this process judges the links.
    findings, forged = verdicts.judge(dealt, scored, plan.omega, plan.seed), {}
    with plugins.recording_errors(source, KEYS, errors):
        keys = counting.result() if counting else None
    if operation:
        with plugins.recording_errors(source, _MATCHED, errors):
            tried = chain.from_iterable(progress(trials, f"{name}: match and renew", len(dealt)))
            errors |= (met := demands.Demands(list(tried), operation)).errors
        if scheme.suite and plan.forgeries and isinstance(source, str):
            people = vectors[data.tested.first]
            forged = _forge(pool, source, people, operation.threshold, plan.forgeries, secret, progress)
    longest = max((int(each.lengths.max()) for each in templates), default=0)
    has_keys = bool(scheme.keyed or scheme.suite)
    return SchemeAudit(name, data.tested.names, findings, met, forged, longest, has_keys, keys, errors)


def _can_read_embeddings(source: plugins.Source, control: Scheme, key: Key) -> bool:
    """Returns whether an adversary runs on bare embeddings.

    A user's adversary is written for their scheme, so it is no fault if it makes nothing of the control.
    """
    try:
        adversary = plugins.load_adversary(source)(control)
        seen = np.asarray(adversary.view(np.eye(2, control.dimension), key if adversary.knows == "keys" else None))
        return not isinstance(adversary, Inversion) and np.shape(adversary.score(seen, seen)) == (2, 2)
    except Exception:
        return False


def _forge(
    pool: Executor, name: str, people: Floats, threshold: float, tries: int, secret: Key, progress: Progress
) -> dict[str, tuple[Rate, Rate]]:
    layout = plugins.load_scheme(name, people.shape[1]).layout
    batches = np.array_split(np.arange(tries), -(-tries // _FORGERIES_A_TASK))
    tasks = (
        forgery.ForgeryTask(
            name, people[at % len(people)], people[(at + 1) % len(people)], threshold, secret.derive("forgery", at[0])
        )
        for at in batches
    )
    counts = np.sum(list(progress(in_order(pool, forgery.forge, tasks), f"{name}: forge probes", len(batches))), axis=0)
    return {
        kind: (Rate.of(np.arange(tries) < unnoticed, None), Rate.of(np.arange(tries) < accepted, None))
        for kind, (unnoticed, accepted) in zip(forgery.KINDS, counts.tolist(), strict=True)
        if forgery.possible(kind, layout)
    }

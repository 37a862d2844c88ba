"""The whole of `audit`."""

from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import chain

import numpy as np

from veilmatch.client.fitting import calibration
from veilmatch.client.fitting.cohort import fit_cohort, people_needed
from veilmatch.evaluation.auditing import blocks, demands, forgery, linking, plugins, verdicts
from veilmatch.evaluation.auditing.adversaries import Inversion
from veilmatch.evaluation.auditing.attacks import catalogue, practice
from veilmatch.evaluation.auditing.plan import Audit, Plan, SchemeAudit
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

USUAL_SUBJECTS = (600, 200)
"""Of a file, and of a synthetic population."""
_FORGERIES_A_TASK = 5
_GROUP_RATE = 0.05
_COHORT_ROWS = 1_000


def audit(data: Dataset, plan: Plan, progress: Progress = silent) -> Audit:
    """`unprotected` is always audited: it is the control that must read as linkable, and the accuracy to keep."""
    fmr, notes = data.supported_fmr(plan.fmr)
    sources = [Unprotected.name, *(plan.schemes if plan.schemes or plan.methods else _all_schemes(data, notes))]
    designs = privacy.kinds(plan.methods) if plan.methods or not plan.schemes else []
    chosen = plugins.labelled(sources, [plugins.load_scheme(each, data.cohort.dimension).name for each in sources])
    plan.own_adversaries()  # A faulty one is reported before any work.
    dealt = _deal(data.tested.person, plan)
    with plan.workers() as pool:
        found = [_audit_one(pool, *each, data, dealt, plan, fmr, progress) for each in chosen.items()]
        groups = _audit_groups(pool, data, designs, plan, notes, progress) if designs else []
    return Audit(found, notes, fmr, groups)


def _deal(person: Integers, plan: Plan) -> list[blocks.Block]:
    rng, database = np.random.default_rng([plan.seed, 4]), linking.databases(person)
    if plan.keys == "database":
        return blocks.with_pooling(blocks.deal(person, rng, database, plan.known_among(person[-1] + 1)), database)
    dealt = blocks.deal(person, rng)
    return blocks.with_pooling(blocks.with_reissue(dealt) if plan.keys == "sample" else dealt, database)


def _all_schemes(data: Dataset, notes: list[str]) -> list[str]:
    """Those that take the data's dimension, which for a map of veins is past what a ciphertext holds."""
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
    dealt: Sequence[blocks.Block],
    plan: Plan,
    fmr: float,
    progress: Progress,
) -> SchemeAudit:
    scheme = plugins.load_scheme(source, data.cohort.dimension)
    secret = Key(np.random.default_rng([plan.seed, 5]).bytes(32)).derive("scheme", scheme.name)
    own = plan.own_adversaries()
    if source == Unprotected.name:
        own = {label: each for label, each in own.items() if _can_read_embeddings(each, scheme, secret)}
    setting = linking.Setting(source, own, plan.keys, secret)
    with plugins.blaming(source):
        operation = demands.set_up(scheme, data.cohort, fmr, secret)
    vectors = operation.preprocessing.apply(data.tested.vectors)
    scored = linking.link_all(pool, setting, dealt, vectors, progress, name)
    templates = [each.templates for each in scored if each.templates]
    grounds: dict[str, catalogue.Ground | str]
    if scheme.suite or source == Unprotected.name:
        reason = "it is not meant for ciphertexts" if scheme.suite else "the control needs no such attack"
        grounds = dict.fromkeys(("discovered", "known", "databases"), reason)
    else:
        cohort = operation.preprocessing.apply(calibration.balanced(data.cohort, _COHORT_ROWS)[0])
        ground = catalogue.Ground(practice.of_encoder(pool, source, cohort, secret, progress, name))
        grounds = {
            "discovered": ground,
            "known": ground if plan.known_attacks else catalogue.TURNED_OFF,
            "databases": "it needs one key for each database",
        }
        if plan.keys == "database":
            database, known = linking.databases(data.tested.person), plan.known_among(len(data.tested.names))
            grounds["databases"] = catalogue.on_known_people(dealt, templates, database, known)
    outcomes = catalogue.run_all(pool, grounds, dealt, templates, progress, name)
    tasks = [
        demands.DemandTask(
            setting,
            block.person,
            vectors[block.rows],
            {each.attack.name: each.guesses[number] for each in outcomes if each.guesses},
            block.rows.start < linking.MOST_PROBED,
        )
        for number, block in enumerate(dealt)
    ]
    trials = pool.map(demands.try_subjects, tasks)  # The workers start on these while this process judges the links.
    findings = verdicts.judge(dealt, scored, plan.omega, plan.seed, outcomes)
    tried = list(chain.from_iterable(progress(trials, f"{name}: invert and renew", len(dealt))))
    forged = {}
    if scheme.suite and plan.forgeries and isinstance(source, str):
        forged = _forge(pool, source, vectors[data.tested.first], operation.threshold, plan.forgeries, secret, progress)
    has_keys = bool(scheme.keyed or scheme.suite)
    met = demands.Demands(tried, operation, keyless=not has_keys)
    longest = max((int(each.lengths.max()) for each in templates), default=0)
    return SchemeAudit(name, data.tested.names, findings, met, forged, longest, has_keys)


def _can_read_embeddings(source: plugins.Source, control: Scheme, key: Key) -> bool:
    """A user's adversary is written for their scheme, so it is no fault if it makes nothing of the control."""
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
        kind: (Rate(unnoticed / tries, tries, tries), Rate(accepted / tries, tries, tries))
        for kind, (unnoticed, accepted) in zip(forgery.KINDS, counts.tolist(), strict=True)
        if forgery.possible(kind, layout)
    }

"""The whole of `audit`."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from veilmatch.client import calibration
from veilmatch.client.cohort import fit_cohort, people_needed
from veilmatch.evaluation.auditing import blocks, demands, forgery, linking, plugins, verdicts
from veilmatch.evaluation.bare_schemes import Unprotected
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.groups import privacy
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.parallel import all_cores, in_order
from veilmatch.shared import schemes
from veilmatch.shared.arrays import Floats, Strings
from veilmatch.shared.encryption.formats import SLOTS
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.groups.design import Design
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import Progress, silent
from veilmatch.shared.schemes.base import Scheme

_FORGERIES_A_TASK = 5
_GROUP_RATE = 0.05


@dataclass(frozen=True)
class Plan:
    schemes: Sequence[str] = ()
    adversaries: Sequence[str] = ()
    keys: linking.KeyScope = "sample"
    fmr: float = 0.001
    omega: float = 1
    forgeries: int = 30
    seed: int = 0
    methods: Sequence[str] = ()
    """With neither schemes nor group methods, all of both are audited."""
    group_size: int = 16
    scheduler: str | None = None


@dataclass(frozen=True, eq=False)
class SchemeAudit:
    name: str
    findings: verdicts.Findings
    demands: "demands.Demands | None" = None
    forgeries: dict[str, tuple[Rate, Rate]] = field(default_factory=dict)
    """By kind: how many got past the checks, and how many were accepted."""


@dataclass(frozen=True, eq=False)
class Audit:
    subjects: Strings
    schemes: list[SchemeAudit]
    notes: list[str]
    fmr: float | None = None
    groups: Sequence[privacy.Privacy] = ()


def audit(data: Dataset, plan: Plan, progress: Progress = silent) -> Audit:
    """`unprotected` is always audited: it is the control that must read as linkable, and the accuracy to keep."""
    fmr, notes = data.supported_fmr(plan.fmr)
    names = [Unprotected.name, *(plan.schemes if plan.schemes or plan.methods else _all_schemes(data, notes))]
    designs = privacy.kinds(plan.methods) if plan.methods or not plan.schemes else []
    chosen: dict[str, tuple[str, Scheme]] = {}
    for name in names:
        scheme = plugins.load_scheme(name, data.cohort.dimension)
        if type(chosen.setdefault(scheme.name, (name, scheme))[1]) is not type(scheme):
            raise InvalidInputError(f"two schemes are named {scheme.name!r}; give yours another `name`")
    for name in plan.adversaries:
        plugins.load_adversary(name)
    dealt = blocks.deal(data.tested.person, np.random.default_rng([plan.seed, 4]))
    with all_cores(plan.scheduler) as pool:
        found = [_audit_one(pool, *each, data, dealt, plan, fmr, progress) for each in chosen.values()]
        groups = _audit_groups(pool, data, designs, plan, notes, progress) if designs else []
    return Audit(data.tested.names, found, notes + verdicts.notes(dealt), fmr, groups)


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
    scheme: Scheme,
    data: Dataset,
    dealt: Sequence[blocks.Block],
    plan: Plan,
    fmr: float,
    progress: Progress,
) -> SchemeAudit:
    secret = Key(np.random.default_rng([plan.seed, 5]).bytes(32)).derive("scheme", scheme.name)
    with plugins.blaming(name):
        fitted = calibration.calibrate(scheme, data.cohort, fmr, secret)
    vectors = fitted.preprocessing.apply(data.tested.vectors)
    scored = linking.link_all(
        pool, linking.Setting(name, plan.adversaries, plan.keys, secret), dealt, vectors, progress
    )
    # The workers start on these while this process judges the links.
    trials = pool.map(
        demands.try_subjects, [demands.DemandTask(name, each.person, vectors[each.rows], secret) for each in dealt]
    )
    findings = verdicts.judge(dealt, scored, plan.omega, plan.seed)
    tried = list(chain.from_iterable(progress(trials, f"{scheme.name}: invert and renew", len(dealt))))
    forged = {}
    if scheme.suite and plan.forgeries:
        forged = _forge(pool, name, vectors[data.tested.first], fitted.threshold, plan.forgeries, secret, progress)
    return SchemeAudit(scheme.name, findings, demands.Demands(tried, fitted.threshold), forged)


def _forge(
    pool: Executor, name: str, people: Floats, threshold: float, tries: int, secret: Key, progress: Progress
) -> dict[str, tuple[Rate, Rate]]:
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
    }

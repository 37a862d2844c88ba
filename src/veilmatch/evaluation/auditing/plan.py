"""What an audit is asked to do, and what it returns."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import get_args

from veilmatch.evaluation import parallel
from veilmatch.evaluation.auditing import linking, plugins
from veilmatch.evaluation.auditing.batches import FEWEST_SUBJECTS
from veilmatch.evaluation.auditing.demands import Demands
from veilmatch.evaluation.auditing.key_space import KeySpace
from veilmatch.evaluation.auditing.verdicts import Findings
from veilmatch.evaluation.bare_schemes import Unprotected
from veilmatch.evaluation.groups.privacy import Privacy
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.shared import limits
from veilmatch.shared.arrays import Strings
from veilmatch.shared.errors import InvalidInputError

_KNOWN_PEOPLE = range(FEWEST_SUBJECTS, 1_000 + 1)
PRACTICE, KEYS = "the tuned attacks", "the number of keys"
"""The figures of a scheme that a verdict without keys rests on, beside its adversaries."""


@dataclass(frozen=True)
class Plan:
    schemes: Sequence[plugins.Source] = ()
    adversaries: Sequence[plugins.Source] = ()
    keys: linking.KeyScope = "sample"
    fmr: float = 0.001
    omega: float = 1
    forgeries: int = 30
    seed: int = 0
    methods: Sequence[str] = ()
    """With neither schemes nor group methods, all of both are audited."""
    group_size: int = 16
    scheduler: str | None = None
    known_people: int = 50
    """How many people the adversary knows in both of two databases."""
    known_attacks: bool = True
    in_process: bool = False
    """Other processes cannot load a class that was defined in a notebook."""

    def __post_init__(self) -> None:
        if self.keys not in (scopes := get_args(linking.KeyScope)):
            raise InvalidInputError(f"keys must be one of {', '.join(scopes)}, not {self.keys!r}")
        limits.check_range("the number of known people", self.known_people, _KNOWN_PEOPLE)

    def workers(self) -> AbstractContextManager[Executor]:
        return parallel.this_process() if self.in_process else parallel.all_cores(self.scheduler)

    def own_adversaries(self) -> dict[str, plugins.Source]:
        return plugins.labelled(self.adversaries, [plugins.load_adversary(each).name for each in self.adversaries])

    def hashes(self) -> dict[str, str]:
        own = [*filter(plugins.is_users, self.schemes), *self.own_adversaries().values()]
        return {name: digest for source in own for name, digest in plugins.hashes(source).items()}

    def known_among(self, subjects: int) -> int:
        """Returns how many subjects count as known, or 0 if they would be too few to learn from.

        It is at most a third, so that most are left to test on.
        """
        count = min(self.known_people, subjects // 3)
        return count if count >= FEWEST_SUBJECTS else 0


@dataclass(frozen=True)
class Reidentified:
    """How often a person's template from one database was nearest to their own, among `gallery` of the other."""

    adversary: str
    rate: Rate
    gallery: int


@dataclass(frozen=True, eq=False)
class SchemeAudit:
    name: str
    subjects: Strings
    findings: Findings
    demands: Demands | None = None
    forgeries: dict[str, tuple[Rate, Rate]] = field(default_factory=dict)
    """By kind: how many got past the checks, and how many were accepted."""
    longest: int = 0
    """The length of the longest template that the tuned attacks were given."""
    has_keys: bool = False
    key_space: KeySpace | None = None
    errors: Mapping[str, str] = field(default_factory=dict)
    """The figures that an exception from the scheme cost, each with that exception."""
    reidentified: Reidentified | None = None
    """How often people were re-identified. That is measured only on leaked databases."""

    @property
    def too_few_keys(self) -> bool:
        return bool(self.key_space and self.key_space.too_few)


@dataclass(frozen=True, eq=False)
class Audit:
    schemes: list[SchemeAudit]
    notes: list[str]
    fmr: float | None = None
    groups: Sequence[Privacy] = ()
    lost: Mapping[str, str] = field(default_factory=dict)
    """The schemes that could not protect the samples at all, each with its exception."""
    hashes: Mapping[str, str] = field(default_factory=dict)

    def failures(self, limit: float, *, control: bool) -> list[str]:
        """Says why the audit does not show that every lower bound without keys is at most `limit`, if it does not."""
        schemes = [each for each in self.schemes if control or each.name != Unprotected.name]
        judged = {each.name: each.findings for each in schemes}
        judged |= {f"the group '{each.design.label}'": each.server for each in self.groups if each.server}
        found = [f"{name} could not be audited." for name in self.lost]
        for name, findings in judged.items():
            if (lower := max(each.overall("templates").lower for each in findings.situations.values())) > limit:
                found.append(f"{name} is linkable without keys by at least {lower:.3f}, above {limit:g}.")
        for each in schemes:
            found += [f"{each.name} has so few keys that all can be tried."] * each.too_few_keys
            missing = [f"'{name}'" for name, knows in each.findings.errors if knows == "templates"]
            if missing := missing + [figure for figure in (PRACTICE, KEYS) if figure in each.errors]:
                found.append(f"{each.name} was not audited in full, since an exception cost {', '.join(missing)}.")
        return found

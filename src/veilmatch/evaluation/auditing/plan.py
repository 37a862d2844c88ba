"""What an audit is asked to do, and what it returns."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import get_args

from veilmatch.evaluation import parallel
from veilmatch.evaluation.auditing import linking, plugins
from veilmatch.evaluation.auditing.blocks import FEWEST_SUBJECTS
from veilmatch.evaluation.auditing.demands import Demands
from veilmatch.evaluation.auditing.verdicts import Findings
from veilmatch.evaluation.bare_schemes import Unprotected
from veilmatch.evaluation.groups.privacy import Privacy
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.shared import limits
from veilmatch.shared.arrays import Strings
from veilmatch.shared.errors import InvalidInputError

_KNOWN_PEOPLE = range(FEWEST_SUBJECTS, 1_000 + 1)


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

    def known_among(self, subjects: int) -> int:
        """At most a third of the subjects, so that most are left to test on. 0 if that is too few to learn from."""
        count = min(self.known_people, subjects // 3)
        return count if count >= FEWEST_SUBJECTS else 0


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


@dataclass(frozen=True, eq=False)
class Audit:
    schemes: list[SchemeAudit]
    notes: list[str]
    fmr: float | None = None
    groups: Sequence[Privacy] = ()

    def linked_above(self, limit: float, *, control: bool) -> dict[str, float]:
        """The highest lower bound without keys of each scheme and kind of group, where it is above `limit`."""
        judged = {each.name: each.findings for each in self.schemes if control or each.name != Unprotected.name}
        judged |= {f"the group '{each.design.label}'": each.server for each in self.groups if each.server}
        bounds = {
            name: max(each.overall("templates").lower for each in findings.situations.values())
            for name, findings in judged.items()
        }
        return {name: lower for name, lower in bounds.items() if lower > limit}

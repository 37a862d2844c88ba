"""The whole of `group plan`: what to expect of each kind of group, and which to take."""

from dataclasses import dataclass

from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.groups import privacy
from veilmatch.evaluation.groups.evaluate import draw_runs
from veilmatch.evaluation.groups.experiment import Result, run_experiment
from veilmatch.evaluation.parallel import all_cores
from veilmatch.shared import limits
from veilmatch.shared.encryption.formats import FRESH
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.groups.design import EXACT, Design, capacity
from veilmatch.shared.groups.methods import gives_members_away
from veilmatch.shared.progress import Progress, silent

_RUNS = 2
_TOLERATED_MISSES = 0.02
"""How many more members an aggregate may miss than an exact group, in return for hiding them from an insider."""
_HOPELESS = 0.2


@dataclass(frozen=True, eq=False)
class Option:
    result: Result
    leaks: privacy.Privacy
    dimension: int

    @property
    def design(self) -> Design:
        return self.leaks.design

    @property
    def length(self) -> int:
        return self.design.code_length(self.dimension)

    @property
    def stored_bytes(self) -> int:
        if not self.design.encrypted:
            return -(-self.result.stored_bits // 8)
        count = self.result.size if self.design.method == EXACT else 1
        return 8 * FRESH.words * len(Layout(self.length, signs=False).packed(count, diagonals=False))

    @property
    def query_bytes(self) -> int:
        """The size of a query. An encrypted probe is one ciphertext, and a share for each service."""
        return 8 * (FRESH.words + self.length) if self.design.encrypted else -(-self.length // 8)


@dataclass(frozen=True, eq=False)
class GroupPlan:
    options: list[Option]
    recommended: Option
    reason: str


def plan(data: Dataset, size: int, rate: float, seed: int, progress: Progress = silent) -> GroupPlan:
    dimension, people = data.cohort.dimension, len(data.tested.names)
    if size > limits.GROUP_SIZES[-1]:
        raise InvalidInputError(
            f"a group holds at most {limits.GROUP_SIZES[-1]:,} templates; for more, make a group of enrolled people"
        )
    if limits.check_range("the group's size", size, limits.GROUP_SIZES) > people:
        raise InvalidInputError(
            f"a group of {size:,} needs that many people with two samples, and there are {people:,}"
        )
    designs = [each for each in privacy.kinds(()) if each.method != EXACT or size <= capacity(dimension)]
    if Design("two-sided").code_length(dimension) < limits.CODE_LENGTHS[-1]:
        designs.insert(-1, Design("two-sided", length=limits.CODE_LENGTHS[-1]))
    draws = draw_runs(data, _RUNS, rate, None, seed)
    with all_cores() as pool:
        results = run_experiment(pool, draws, designs, [size], rate, seed, progress)
        leaks = privacy.audit_groups(
            pool, data.tested, draws[0].cohort, designs, size, rate, seed, progress, encrypt_queries=False
        )
    options = [Option(*each, dimension) for each in zip(results, leaks, strict=True)]
    return GroupPlan(options, *_recommend(options, size, dimension))


def _recommend(options: list[Option], size: int, dimension: int) -> tuple[Option, str]:
    def misses(option: Option) -> float:
        return option.result.misses().value

    exact = next((each for each in options if each.design.method == EXACT), None)
    aggregates = [each for each in options if each.design.encrypted and each is not exact]
    hiding = [each for each in aggregates if not gives_members_away(each.design, size, dimension)]
    if exact is None:
        best = min(hiding or aggregates, key=misses)
        advice = " That is a lot: split it into exact groups instead." * (misses(best) > _HOPELESS)
        return (
            best,
            f"An exact group holds at most {capacity(dimension):,} members, and this misses the fewest, "
            f"{misses(best):.1%}.{advice}",
        )
    if not hiding:
        return (
            exact,
            f"It misses {misses(exact):.1%} of members, and an aggregate of so few would not hide them from an "
            "insider.",
        )
    best = min(hiding, key=misses)
    if misses(best) <= misses(exact) + _TOLERATED_MISSES:
        return best, (
            f"It misses {misses(best):.1%} of members, where an exact group misses {misses(exact):.1%}, "
            "and an insider with all keys gets only a blur of its members."
        )
    return exact, (
        f"It misses {misses(exact):.1%} of members, where the best aggregate that hides its members misses "
        f"{misses(best):.1%}. Decisions are blind, so no service learns which member came. The price is that an "
        "insider with the server's and the key holder's folders gets every member's embedding."
    )

"""The error rates in the report of `measure`, in the terms of ISO/IEC 19795-1."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_HALF_UP, Context

import numpy as np

from veilmatch.evaluation.measures.error_rates import FEWEST_SCORES, ErrorRates, Estimate, error_rate, scores_needed
from veilmatch.evaluation.measures.scores import Scores, Side
from veilmatch.evaluation.readers.score_files import ScoreFile
from veilmatch.evaluation.reports.document import Table
from veilmatch.evaluation.reports.formatting import percent, percent_between
from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError

_USUAL_FMRS = (0.01, 0.001, 0.0001)
_MOST_GROUPS = 200
_RATES = ("FMR (95% interval)", "FNMR (95% interval)")


@dataclass(frozen=True)
class _Point:
    """A threshold with its error rates. `threshold` is on the scale of similarities."""

    threshold: float
    fmr: Estimate | None
    fnmr: Estimate | None


class MeasuredAccuracy:
    """One score's accuracy. Thresholds are on the user's scale, on which a distance matches at or below them."""

    def __init__(
        self, name: str, file: ScoreFile, distance: bool | None, fmrs: Sequence[float], threshold: float | None
    ) -> None:
        self.name, self.file, self.notes = name, file, list[str]()
        self.rates = ErrorRates(file.columns[name])
        self.distance = self._is_distance(distance)
        self.sign = -1 if self.distance else 1
        if self.distance:
            self.rates = ErrorRates(Scores(*(Side(-side.scores, side.subjects) for side in self.rates.scores.sides)))
        self.sides = self.rates.scores.sides
        self.eer_threshold, self.eer = self.rates.eer()
        self.targets = {fmr: self._at_fmr(fmr) for fmr in fmrs or filter(self._supports, _USUAL_FMRS)}
        self.given = None if threshold is None else _at(self.sign * threshold, *self.sides)
        self.threshold = self.given.threshold if self.given else self.eer_threshold
        self.groups = self._by_group(self.threshold)
        lacking = [fmr for fmr in fmrs or _USUAL_FMRS if not self._supports(fmr)]
        self.notes += [
            f"No FNMR is given at an FMR of {100 * fmr:g}%{'' if fmrs else ' or below'}: that takes "
            f"{scores_needed(fmr):,} non-mated scores, and there are {len(self.sides[1].scores):,}."
            for fmr in (lacking if fmrs else lacking[:1])
        ]
        if self.given and any(file.failures) and (rates := self._with_failures(self.given)):
            self.notes.append(
                f"If a pair without a score counts as rejected, '{name}' has a false accept rate (FAR) of "
                f"{percent(rates['far'])} and a false reject rate (FRR) of {percent(rates['frr'])} at that threshold."
            )
        if self.given and self.given.fmr and self.given.fnmr and abs(self.given.fmr.value - self.given.fnmr.value) == 1:
            self.notes.append(f"Every '{name}' is on one side of the threshold {threshold:g}. Is it on another scale?")

    def as_json(self) -> dict[str, object]:
        figures: dict[str, object] = {
            "distance": self.distance,
            "eer": self.eer.value,
            "eer_interval": [self.eer.lower, self.eer.upper],
            "eer_threshold": self.sign * self.eer_threshold,
            "fnmr_at_fmr": [{"target_fmr": fmr, **self._point_json(point)} for fmr, point in self.targets.items()],
        }
        if self.given:
            figures["at_threshold"] = self._point_json(self.given) | self._with_failures(self.given)
        if self.groups:
            figures["groups"] = [
                {
                    "group": group,
                    "mated": counts[0],
                    "non_mated": counts[1],
                    **_json("eer", eer),
                    **self._point_json(point),
                }
                for group, counts, eer, point in self.groups
            ]
        return figures

    def rows(self) -> tuple[list[list[str]], ...]:
        """Returns this score's rows in each of the tables of `tables`."""
        points = {f"FMR ≤ {100 * fmr:g}%": point for fmr, point in self.targets.items()} | {"--threshold": self.given}
        return (
            [[self.name, _shown(self.eer), self._threshold(self.eer_threshold)]],
            [[self.name, why, *self._point_cells(point)] for why, point in points.items() if point],
            [
                [self.name, group, *(f"{count:,}" for count in counts), _shown(eer), *self._point_cells(point)]
                for group, counts, eer, point in self.groups
            ],
        )

    def _is_distance(self, told: bool | None) -> bool:
        # Scores that tell nothing have an EER near one half, on either side of it, and are left as they are.
        chance = min(1.5 / np.sqrt(min(len(side.scores) for side in self.rates.scores.sides)), 0.25)
        backwards = self.rates.accuracy.eer().value - 0.5
        if told is None and backwards > chance:
            self.notes.append(
                f"'{self.name}' looks like a distance, since mated pairs score lower, and was read as one. --distance "
                "confirms that, and --similarity overrides it."
            )
        elif (-backwards if told else backwards) > chance:
            read, seems = ("distance", "similarity") if told else ("similarity", "distance")
            self.notes.append(f"'{self.name}' was read as a {read}, as you asked, but it looks like a {seems}.")
        return bool(backwards > chance) if told is None else told

    def _supports(self, fmr: float) -> bool:
        return len(self.sides[1].scores) >= scores_needed(limits.check_rate("the FMR", fmr))

    def _at_fmr(self, fmr: float) -> _Point | None:
        if not self._supports(fmr):
            return None
        threshold, fnmr = self.rates.fnmr_at(fmr)
        return _Point(threshold, error_rate(self.sides[1], threshold, mated=False), fnmr)

    def _by_group(self, threshold: float) -> list[tuple[str, list[int], Estimate | None, _Point]]:
        """Returns each group's own EER, and its rates at the threshold that all groups share."""
        if self.file.groups is None:
            return []
        names = sorted({name for groups in self.file.groups for name in groups.unique()})
        if len(names) > _MOST_GROUPS:
            raise InvalidInputError(
                f"--by makes {len(names):,} groups, and the limit is {_MOST_GROUPS}; choose a coarser column"
            )
        found = []
        for name in names:
            sides = [
                side.where((groups == name).to_numpy())
                for side, groups in zip(self.sides, self.file.groups, strict=True)
            ]
            counts = [len(side.scores) for side in sides]
            eer = ErrorRates(Scores(*sides)).eer()[1] if all(counts) else None
            found.append((name, counts, eer, _at(threshold, *sides)))
        return found

    def _with_failures(self, point: _Point) -> dict[str, float]:
        """Returns FAR and FRR.

        FAR and FRR count a pair without a score as rejected, where FMR and FNMR leave it out.
        """
        if not (point.fmr and point.fnmr and min(point.fmr.scores, point.fnmr.scores) >= FEWEST_SCORES):
            return {}
        lost = self.file.failures
        return {
            "far": point.fmr.value * point.fmr.scores / (point.fmr.scores + lost[1]),
            "frr": (point.fnmr.value * point.fnmr.scores + lost[0]) / (point.fnmr.scores + lost[0]),
        }

    def _point_json(self, point: _Point | None) -> dict[str, object]:
        threshold, fmr, fnmr = (self.sign * point.threshold, point.fmr, point.fnmr) if point else (None, None, None)
        return {"threshold": threshold, **_json("fmr", fmr), **_json("fnmr", fnmr)}

    def _point_cells(self, point: _Point) -> list[str]:
        return [self._threshold(point.threshold), _shown(point.fmr), _shown(point.fnmr)]

    def _threshold(self, exact: float) -> str:
        """Returns the shortest spelling that gives the same decisions, so that it can be typed into --threshold."""
        rounded = [
            float(Context(digits, way).create_decimal(exact))
            for digits in range(4, 17)
            for way in (ROUND_HALF_UP, ROUND_CEILING)
        ]
        curve = self.rates.accuracy.at(np.array([*rounded, exact]))
        same = (curve.fmr == curve.fmr[-1]) & (curve.fnmr == curve.fnmr[-1])
        return repr(self.sign * float(curve.thresholds[same.argmax()]) + 0).removesuffix(".0")


def tables(measured: Sequence[MeasuredAccuracy]) -> list[Table]:
    eers, points, groups = (
        [row for rows in each for row in rows] for each in zip(*(each.rows() for each in measured), strict=True)
    )
    by = measured[0].file.groups[0].name if measured[0].file.groups else ""
    found = [
        Table("Accuracy", ["Score", "EER (95% interval)", "Its threshold"], eers),
        Table("Error rates at a threshold", ["Score", "Set for", "Threshold", *_RATES], points, 2),
        Table(
            f"By {by}", ["Score", "Group", "Mated", "Non-mated", "Its own EER", "Common threshold", *_RATES], groups, 2
        ),
    ]
    return [table for table in found if table.rows]


def _at(threshold: float, mated: Side, non_mated: Side) -> _Point:
    return _Point(threshold, error_rate(non_mated, threshold, mated=False), error_rate(mated, threshold, mated=True))


def _json(name: str, rate: Estimate | None) -> dict[str, object]:
    if rate is None or rate.scores < FEWEST_SCORES:
        return {name: None, f"{name}_interval": None}
    return {name: rate.value, f"{name}_interval": [rate.lower, rate.upper]}


def _shown(rate: Estimate | None) -> str:
    if rate is None or rate.scores < FEWEST_SCORES:
        return "too few scores"
    return (
        percent_between(rate.value, rate.lower, rate.upper)
        if rate.value
        else f"no errors (at most {percent(rate.upper)})"
    )

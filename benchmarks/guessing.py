"""What a stolen key achieves in a day, and whether an honest door is ever limited, with every setting at its default.

python benchmarks/guessing.py lfw.npz

The limits and the calibration are those that ship. The clock is a fake, and the scores are computed in the clear from
the codes of `he`. In each draw 1,000 people are the cohort, 1,000 are enrolled, and the rest are strangers.
"""

import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtri

from veilmatch import Embeddings, RateLimitedError
from veilmatch.client.fitting.calibration import calibrate
from veilmatch.client.fitting.cohort import default_thresholds, fit_cohort
from veilmatch.server.folder import ServerSettings
from veilmatch.service import rate_limits
from veilmatch.service.database import Database
from veilmatch.service.tables import ALLOWANCES
from veilmatch.shared.keys import Key
from veilmatch.shared.ranking import subject_threshold, threshold_at
from veilmatch.shared.schemes.quantised import Quantised
from veilmatch.shared.vectors import Preprocessing, unit
from veilmatch.v1 import common_pb2 as pb

DAY, QUERY_SECONDS, GROUP, DRAWS = 86_400, 0.04, 100, 10
PURPOSES = {"verify": pb.PURPOSE_VERIFY_SUBJECT, "query": pb.PURPOSE_IDENTIFY, "group": pb.PURPOSE_VERIFY_MEMBER}
KEY = Key(bytes(32))


class Device:
    """One credential under the default limits. It is also their clock."""

    def __init__(self, database: Database, kind: str) -> None:
        settings = ServerSettings(listen="127.0.0.1:0")
        self._attempts = rate_limits.Attempts(database, settings.attempts)
        self._failures = rate_limits.Failures(database, settings.failures)
        self._kind, self.seconds, self.refusals = kind, 0.0, 0

    def time(self) -> float:
        return 1e9 + self.seconds

    def ask(self, person: int, matches: bool) -> None:
        """Makes one query about this person, after waiting for as long as a refusal says."""
        pseudonym = b"%d" % person
        claimed = {"verify": pseudonym, "query": b"", "group": b"group"}[self._kind]
        claim = pb.Claim(purpose=PURPOSES[self._kind], collection="staff", pseudonym=claimed)
        for limiter in (self._attempts, self._failures):
            try:
                limiter.spend(claim, "door")
            except RateLimitedError as refusal:
                self.seconds, self.refusals = self.seconds + refusal.retry_after, self.refusals + 1
                limiter.spend(claim, "door")
        self._failures.refund(claim, "door", count=matches, found=pseudonym * (matches and not claimed))
        self.seconds += QUERY_SECONDS


@contextmanager
def device(kind: str) -> Iterator[Device]:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(ALLOWANCES.create(Path(folder) / "allowances.db")) as database,
        mock.patch.object(rate_limits, "time", made := Device(database, kind)),
    ):
        yield made


def guesses_in_a_day(kind: str, subjects: int) -> int:
    with device(kind) as stolen:
        guesses = -1  # The last one falls on the next day.
        while stolen.seconds <= DAY:
            stolen.ask((guesses := guesses + 1) % subjects, False)
        return guesses


def honest_refusals(kind: str, days: int, rng: np.random.Generator) -> int:
    """Returns how often honest visitors meet a limit.

    Each day, 250 people make 1,000 visits in ten hours. One try in five misses, and they give up after three.
    """
    with device(kind) as door:
        for day in range(days):
            for arrival in np.sort(rng.uniform(0, 36_000, 1_000)):
                door.seconds, person = max(door.seconds, day * DAY + arrival), int(rng.integers(250))
                for _ in range(3):
                    door.ask(person, matches := bool(rng.random() >= 0.2))
                    if matches:
                        break
                    door.seconds += 5
        return door.refusals


def cohort_of(people: list[np.ndarray]) -> Embeddings:
    return Embeddings(np.vstack(people), np.repeat(range(len(people)), list(map(len, people))))


class Site:
    """One draw of the people. Those who are enrolled have a second sample, which stands for a genuine attempt."""

    def __init__(self, everyone: list[np.ndarray], rng: np.random.Generator, size: int, cohort: int) -> None:
        shuffled = [everyone[each] for each in rng.permutation(len(everyone))]
        others, rest = shuffled[:cohort], shuffled[cohort:]
        chosen = set([at for at, rows in enumerate(rest) if len(rows) > 1][:size])
        self.enrolled = [rest[at] for at in sorted(chosen)]
        self.strangers = np.array([rows[0] for at, rows in enumerate(rest) if at not in chosen])
        self.cohort, self.scheme = cohort_of(others), Quantised(len(self.strangers[0]))
        self.fitted = calibrate(self.scheme, self.cohort, None, KEY)
        searching = list(self.fitted.search_thresholds)
        self.thresholds = {
            "verify": self.fitted.threshold,
            "query": threshold_at(searching, size),
            "group": threshold_at(searching, GROUP),
        }

    def scores(self, templates: ArrayLike, probes: ArrayLike, preprocessing: Preprocessing | None = None) -> np.ndarray:
        apply = (preprocessing or self.fitted.preprocessing).apply
        return self.scheme.compare(*(self.scheme.encode(apply(np.array(each)), KEY) for each in (templates, probes)))

    def rates(self) -> dict[str, tuple[float, float]]:
        """Returns, for each kind of query, the share of strangers' tries that pass, and of genuine ones that miss."""
        first, second = ([rows[at] for rows in self.enrolled] for at in (0, 1))
        false, own, at = self.scores(first, self.strangers), self.scores(first, second).diagonal(), self.thresholds
        return {
            "verify": ((false >= at["verify"]).mean(), (own < at["verify"]).mean()),
            "query": ((false.max(axis=0) >= at["query"]).mean(), (own < at["query"]).mean()),
            "group": (by_group(false, at["group"]), (own < at["group"]).mean()),
        }

    def exact_rates(self) -> tuple[float, float]:
        cohort, (first, second) = fit_cohort(self.cohort, None), ([rows[at] for rows in self.enrolled] for at in (0, 1))
        threshold = threshold_at(default_thresholds(cohort, GROUP).tolist(), GROUP)
        false, own = (self.scores(first, each, cohort.preprocessing) for each in (self.strangers, second))
        return by_group(false, threshold), (own.diagonal() < threshold).mean()

    def rates_with(self, templates: int) -> tuple[float, float]:
        chosen, fitted = [rows for rows in self.enrolled if len(rows) > templates], self.fitted
        stored = np.vstack([rows[:templates] for rows in chosen])
        false, own = (
            self.scores(stored, probes).reshape(len(chosen), templates, -1).max(axis=1)
            for probes in (self.strangers, [rows[templates] for rows in chosen])
        )
        threshold = subject_threshold(fitted.threshold, list(fitted.search_thresholds), fitted.size_at_fmr, templates)
        return (false >= threshold).mean(), (own.diagonal() < threshold).mean()


def by_group(scores: np.ndarray, threshold: float) -> float:
    return float((scores.reshape(-1, GROUP, scores.shape[1]).max(axis=1) >= threshold).mean())


def chance(rate: float, guesses: int) -> float:
    return 1 - (1 - rate) ** guesses


def walk(site: Site, kind: str, failing: float, rng: np.random.Generator) -> tuple[int, float] | None:
    """Returns the queries and the seconds from a stranger's false match to that template, at a cosine of 0.98.

    The thief keeps a Gaussian belief about the template, and sends probes that it expects to fail with the chance
    `failing`. Failures are dearer than matches, so a low chance can be the quicker way.
    """
    first, threshold, scheme = [rows[0] for rows in site.enrolled], site.thresholds[kind], site.scheme
    false = site.scores(first, site.strangers)
    passing = np.argwhere(false >= threshold)
    subject, stranger = rng.choice(passing) if len(passing) else np.unravel_index(false.argmax(), false.shape)
    template, start = site.fitted.preprocessing.apply(np.array([first[subject], site.strangers[stranger]]))
    stored, angles = scheme.encode(template[None], KEY), np.linspace(0.02, np.pi / 2, 400)
    mixes, rounding, margin = np.stack([np.cos(angles), np.sin(angles)], axis=1), 0.003**2, -ndtri(failing)
    mean, across = (threshold + 0.02) * start, (1 - threshold**2) / len(start)
    spread = across * np.eye(len(start)) + (0.02**2 - across) * np.outer(start, start)
    with device(kind) as stolen:
        for number in range(1, 20_000):
            ahead, aside = unit(mean), spread @ rng.normal(size=len(mean))
            plane = np.stack([ahead, unit(aside - ahead * (ahead @ aside))])
            deviations = np.sqrt(((mixes @ (plane @ spread @ plane.T)) * mixes).sum(axis=1) + rounding)
            margins = (mixes @ (plane @ mean) - threshold) / deviations
            at = np.abs(margins - min(margin, margins[0] / 2)).argmin()
            probe = mixes[at] @ plane
            stolen.ask(0, matches := bool(scheme.compare(stored, scheme.encode(probe[None], KEY))[0, 0] >= threshold))
            z = (sign := 1 if matches else -1) * margins[at]
            pull, gain = np.exp(-(z**2) / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi), spread @ probe / deviations[at]
            mean, spread = mean + sign * pull * gain, spread - pull * (pull + z) * np.outer(gain, gain)
            if unit(mean) @ template >= 0.98:
                return number, stolen.seconds
    return None


def main() -> None:
    warnings.filterwarnings("ignore", ".* extrapolated")
    data, rng = np.load(sys.argv[1]), np.random.default_rng(0)
    everyone = list(Embeddings(data["embeddings"], data["subjects"]).by_subject().values())
    sites = [Site(everyone, rng, 1_000, 1_000) for _ in range(DRAWS)]
    guesses, found = {kind: guesses_in_a_day(kind, 1_000) for kind in PURPOSES}, [site.rates() for site in sites]

    def report(what: str, tries: int, rates: Sequence[float], misses: Sequence[float] | None = None) -> None:
        chances = np.array([chance(rate, tries) for rate in rates])
        missed = "" if misses is None else f"; {np.mean(misses):.1%} of genuine tries miss"
        print(
            f"{what}: {tries} guesses at {np.mean(rates):.2g} get in with a chance of {chances.mean():.1%} "
            f"({chances.min():.1%} to {chances.max():.1%}){missed}"
        )

    for kind in PURPOSES:
        report(kind, guesses[kind], *zip(*(each[kind] for each in found), strict=True))
    report("exact group", guesses["group"], *zip(*(site.exact_rates() for site in sites), strict=True))
    report("verify, one chosen subject", guesses_in_a_day("verify", 1), [each["verify"][0] for each in found])
    for count in (3, 16):
        rates = zip(*(site.rates_with(count) for site in sites), strict=True)
        report(f"verify, {count} templates each", guesses["verify"], *rates)
    for people in (20, 40, 100, 250):
        small = [Site(everyone, rng, 1_000, people) for _ in range(DRAWS)]
        found = [site.rates() for site in small]
        for kind in PURPOSES:
            report(f"{kind}, cohort of {people}", guesses[kind], *zip(*(each[kind] for each in found), strict=True))
        if people >= 100:
            exact = zip(*(site.exact_rates() for site in small), strict=True)
            report(f"exact group, cohort of {people}", guesses["group"], *exact)
    for kind in PURPOSES:
        print(f"{kind}: an honest door is refused {honest_refusals(kind, 7, rng)} times in a week")
    for kind, failing in (("verify", 0.5), ("verify", 0.05), ("verify", 0.01), ("query", 0.5), ("group", 0.3)):
        walks = [walk(site, kind, failing, rng) for site in sites[:5]]
        done = np.array([each for each in walks if each] or [(0, np.nan)])
        queries, seconds = np.median(done, axis=0)
        print(
            f"{kind}, failing {failing:.0%}: {sum(map(bool, walks))} of {len(walks)} walks read the template, in a "
            f"median of {queries:,.0f} queries and {seconds / 3_600:.1f} hours; the quickest took "
            f"{done[:, 1].min() / 3_600:.1f}"
        )


if __name__ == "__main__":
    main()

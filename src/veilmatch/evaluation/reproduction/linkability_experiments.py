"""Tables V to VIII and Figures 4 and 5 of the linkability paper, by the audit's own code."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from veilmatch.evaluation.auditing import batches, linking, verdicts
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.measures import published
from veilmatch.evaluation.measures.leakage import Linkability
from veilmatch.evaluation.measures.scores import Scores
from veilmatch.evaluation.reports.document import Chart
from veilmatch.evaluation.reproduction.exhibits import Claim, Exhibit, Row, all_hold, at_least
from veilmatch.evaluation.reproduction.stand_ins import Given, StandIns, stood_in
from veilmatch.shared.encryption.formats import SLOTS
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import Progress
from veilmatch.shared.vectors import Preprocessing

# What the paper prints: Dsys, then M.
_TABLE_V = {
    "biohash": (0.0058, 0.0162),
    "mlp-hash": (0.0034, 0.0096),
    "bloom": (0.0002, 0.0007),
    "iom-grp": (0.0009, 0.0027),
    "iom-urp": (0.0008, 0.0022),
    "he-bfv": (0.0018, 0.0053),
}
_TABLE_VI = {
    "hamming": (0.0058, 0.0162),
    "euclidean": (0.0058, 0.0163),
    "cosine": (0.0088, 0.0245),
    "kulsinski": (0.0098, 0.0270),
    "russell-rao": (0.0102, 0.0280),
    "sokal-michener": (0.0059, 0.0166),
    "correlation": (0.0059, 0.0165),
}
_TABLE_VII = {"face": (0.0058, 0.0162), "voice": (0.0053, 0.0149), "finger vein": (0.0054, 0.0153)}
_TABLE_VIII = {"ArcFace": (0.0058, 0.0162), "ElasticFace": (0.0049, 0.0139), "FaceNet": (0.0109, 0.0302)}
_FIGURE_4, _FIGURE_5 = (0.9574, 0.9765), (0.9669, 0.9912)
_ALMOST = 0.1
"""How near to 0 or 1 we take the paper's 'almost' to be."""
_WIDEST = 0.05
_SHUFFLES = 20


@dataclass(frozen=True, eq=False)
class _Measured:
    """One score of one scheme on one data set."""

    printed: tuple[float, float]
    data: Dataset
    findings: verdicts.Findings
    adversary: str

    @cached_property
    def finding(self) -> verdicts.Finding:
        return next(each for each in self.findings.each if each.adversary == self.adversary)

    @property
    def linkability(self) -> Linkability:
        return self.finding.assessment.linkability

    @property
    def scores(self) -> Scores:
        return self.findings.scores(self.finding)

    @cached_property
    def chance(self) -> float:
        """Returns what the authors' estimator reads on the same scores once their labels are shuffled."""
        rng, count = np.random.default_rng(0), len(self.scores.mated.scores)
        shuffled = (np.split(rng.permutation(self.finding.raw), [count]) for _ in range(_SHUFFLES))
        return float(np.mean([published.linkability(Scores.of(mated, non_mated)) for mated, non_mated in shuffled]))

    @property
    def as_printed(self) -> bool | None:
        """Whether our figure agrees with the paper's.

        An interval that holds the printed value confirms it only if it is narrow beside that value.
        """
        found, printed = self.linkability, self.printed[1]
        if not found.lower <= printed <= found.upper:
            return False
        return True if found.upper - found.lower <= min(printed, _WIDEST) else None

    def row(self, name: str) -> Row:
        assessment = self.finding.assessment
        return {
            "case": name,
            "printed_linkability": self.printed[1],
            "linkability": self.linkability,
            "fixed_bin_linkability": assessment.fixed_bin_linkability,
            "shuffled": self.chance,
            "printed_d_sys": self.printed[0],
            "d_sys": assessment.d_sys,
            "fixed_bin_d_sys": assessment.fixed_bin_d_sys,
            **({"with_keys": self.findings.overall("keys").value} if self.findings.tried("keys") else {}),
        }

    def frame(self) -> pl.DataFrame:
        names, pairs = self.data.tested.names, self.findings.pairs
        return pl.DataFrame(
            {"reference_subject": names[pairs.first], "probe_subject": names[pairs.second], "score": self.finding.raw}
        )


def exhibits(pool: Executor, stand_ins: StandIns, progress: Progress) -> list[Exhibit]:
    effort, seed = stand_ins.effort, stand_ins.seed

    def people(given: Given | None, number: int) -> Dataset:
        subjects = effort.linked_subjects
        return stand_ins.split(given, subjects) if given else stand_ins.synthetic(number, subjects)

    def link(scheme: str, data: Dataset, keys: linking.KeyScope = "sample") -> verdicts.Findings:
        rng = np.random.default_rng([seed, 10])
        dealt, secret = batches.deal(data.tested.person, rng), Key(rng.bytes(32)).derive("scheme", scheme, data.source)
        vectors = Preprocessing.centring(data.cohort.vectors).apply(data.tested.vectors)
        setting = linking.Setting(scheme, {}, keys, secret, effort.with_keys)
        return verdicts.judge(dealt, linking.link_all(pool, setting, dealt, vectors, progress, scheme), 1, seed)

    faces = [people(stand_ins.face(index), index + 1) for index in range(3)]
    if faces[0].cohort.dimension > SLOTS:
        raise InvalidInputError(f"{faces[0].source} has too many dimensions to encrypt; give veins with --vein")
    first = {scheme: link(scheme, faces[0]) for scheme in _TABLE_V}

    def across(printed: Mapping[str, tuple[float, float]], others: list[Dataset]) -> dict[str, _Measured]:
        found = [(faces[0], first["biohash"]), *((data, link("biohash", data)) for data in others)]
        return {
            name: _Measured(value, *each, "hamming") for (name, value), each in zip(printed.items(), found, strict=True)
        }

    schemes = {
        name: _Measured(value, faces[0], first[name], "euclidean" if name == "he-bfv" else "usual")
        for name, value in _TABLE_V.items()
    }
    functions = {name: _Measured(value, faces[0], first["biohash"], name) for name, value in _TABLE_VI.items()}
    traits = across(_TABLE_VII, [people(stand_ins.voice, 4), people(stand_ins.vein, 5)])
    extractors = across(_TABLE_VIII, faces[1:])
    facenet = faces[0] if faces[2].synthetic else faces[2]
    arcface = stood_in(faces[0], "ArcFace on MOBIO")
    originals = ("ArcFace on MOBIO", "ECAPA-TDNN on MOBIO", "WLD on UTFVP")
    return [
        _table("Table V", "Six schemes", arcface, schemes, _ranking(schemes)),
        _table("Table VI", "Seven scoring functions", arcface, functions, _three_alike(functions)),
        _table(
            "Table VII",
            "Three characteristics",
            " ".join(stood_in(each.data, name) for name, each in zip(originals, traits.values(), strict=True)),
            traits,
        ),
        _table(
            "Table VIII",
            "Three face extractors",
            " ".join(stood_in(each.data, f"{name} on MOBIO") for name, each in extractors.items()),
            extractors,
        ),
        _figure(
            "Figure 4",
            "BioHash with one key a subject",
            _Measured(_FIGURE_4, facenet, link("biohash", facenet, "subject"), "usual"),
        ),
        _figure("Figure 5", "No protection", _Measured(_FIGURE_5, facenet, link("unprotected", facenet), "cosine")),
    ]


def _table(name: str, title: str, data: str, cases: Mapping[str, _Measured], *claims: Claim) -> Exhibit:
    def draw() -> list[Chart]:
        from veilmatch.evaluation.reports import linkability_charts

        ours = {label: each.linkability for label, each in cases.items()}
        printed = {label: each.printed[1] for label, each in cases.items()}
        return [linkability_charts.beside_printed(title, ours, printed)]

    linked = [label for label, each in cases.items() if each.linkability.lower > _ALMOST]
    missable = max(each.linkability.upper for each in cases.values())
    outside = [label for label, each in cases.items() if each.as_printed is False]
    common = [
        Claim(
            "With a key for each sample, each is almost unlinkable.",
            f"Linkable: {', '.join(linked)}."
            if linked
            else f"No link above {_ALMOST} is shown; these scores' intervals reach {missable:.3f}.",
            all_hold(at_least((-each.linkability.upper, -each.linkability.lower), -_ALMOST) for each in cases.values()),
            "The paper gives no parameters for its schemes, and ours link on these data.",
        ),
        Claim(
            "The values of M.",
            f"Outside our interval: {', '.join(outside)}." if outside else "Each is inside our interval.",
            all_hold(each.as_printed for each in cases.values()),
            "The data are not the paper's, and neither are the schemes' code and parameters, which it does not give.",
        ),
    ]
    chance = [each.chance for each in cases.values()]
    remarks = [
        f"The fixed-bin columns use the paper's estimators, which never read 0: with these scores' labels shuffled, M "
        f"is still {min(chance):.3f} to {max(chance):.3f}. That bias is smaller at the paper's millions of pairs."
    ]
    if "biohash" in cases:
        remarks.append(
            "BioHash's printed value may be its code's: some published versions draw the basis from uniform numbers, "
            "so that the first bit hardly depends on the key, and ours does not. We did not run the paper's code."
        )
    if any(each.findings.tried("keys") for each in cases.values()):
        remarks.append("The last column is M for an adversary who has the keys, whom the paper does not try.")
    return Exhibit(
        "linkability",
        name,
        title,
        data,
        {title: [each.row(label) for label, each in cases.items()]},
        [*common, *claims],
        remarks,
        draw,
        lambda: {label: each.frame() for label, each in cases.items()},
    )


def _ranking(schemes: Mapping[str, _Measured]) -> Claim:
    biohash, bloom = schemes["biohash"].linkability, schemes["bloom"].linkability
    above = at_least((biohash.lower - bloom.upper, biohash.upper - bloom.lower), 0)
    return Claim(
        "The schemes can be ranked, from Bloom filters up to BioHash.",
        "The intervals of even those two overlap."
        if above is None
        else f"BioHash is {'above' if above else 'below'} Bloom filters.",
        above,
        "The data are not the paper's, and neither are the schemes' code and parameters, which it does not give.",
    )


def _three_alike(functions: Mapping[str, _Measured]) -> Claim:
    values = [functions[name].linkability.value for name in ("hamming", "euclidean", "sokal-michener")]
    return Claim(
        "Hamming, Euclidean and Sokal-Michener give 0.0162, 0.0163 and 0.0166.",
        f"They give {values[0]:.4f}, {values[1]:.4f} and {values[2]:.4f}.",
        len(set(values)) > 1,
        "Each of those three distances is a rising function of the others, so they have one M. Bins of equal width "
        "cut them in different places, and ours, which go by rank, do not.",
    )


def _figure(name: str, title: str, case: _Measured) -> Exhibit:
    def draw() -> list[Chart]:
        from veilmatch.evaluation.reports import charts

        return [
            charts.distributions(title, case.scores, x="cosine distance" if case.adversary == "cosine" else "score")
        ]

    found = case.linkability
    why = "How far the two classes overlap depends on the extractor and the people, and ours are not the paper's."
    claims = [
        Claim(
            "It is almost fully linkable.",
            f"M is {found.value:.3f}.",
            at_least((found.lower, found.upper), 1 - _ALMOST),
            why,
        ),
        Claim(
            f"M is {case.printed[1]:.4f}.",
            f"Our interval is {found.lower:.3f} to {found.upper:.3f}.",
            case.as_printed,
            why,
        ),
    ]
    return Exhibit(
        "linkability",
        name,
        title,
        stood_in(case.data, "FaceNet on MOBIO"),
        {title: [case.row(case.adversary.replace("usual", "hamming"))]},
        claims,
        charts=draw,
        raw_scores=lambda: {"scores": case.frame()},
    )

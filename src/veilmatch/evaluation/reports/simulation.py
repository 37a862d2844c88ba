"""The report of `simulate`."""

import math
from dataclasses import asdict, astuple

import numpy as np
import polars as pl

from veilmatch.client.fitting.calibration import EXPECTED_ERRORS
from veilmatch.evaluation.measures.accuracy import Accuracy
from veilmatch.evaluation.measures.leakage import cross_fit
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.reports import formatting
from veilmatch.evaluation.reports.document import Report, Section, Table
from veilmatch.evaluation.reports.photo_quality import quality_sections, quality_tables
from veilmatch.evaluation.reports.search import SearchFigures, search_section, search_table
from veilmatch.evaluation.simulation.membership import FALSE_POSITIVE_RATE, GroupRun
from veilmatch.evaluation.simulation.run import Simulation
from veilmatch.evaluation.simulation.trials import Comparisons
from veilmatch.evaluation.simulation.verification import SchemeRun


class _SchemeFigures:
    def __init__(self, run: SchemeRun, tests: int, seed: int) -> None:
        self.run = run
        self.scores, self.linkage = run.verifications.by_class(), run.linkage and run.linkage.by_class()
        self.accuracy = Accuracy(self.scores)
        self.eer = self.accuracy.eer().value
        mated = run.verifications.reference == run.verifications.probe
        self.fnmr = Rate.of(~run.accepted[mated], self.scores.mated.subjects)
        self.fmr = Rate.of(run.accepted[~mated], self.scores.non_mated.subjects)
        self.linkability = cross_fit(self.linkage, seed).held_out.linkability(tests) if self.linkage else None

    def as_json(self) -> dict[str, object]:
        return {
            "scheme": self.run.scheme,
            "eer": self.eer,
            "threshold": self.run.threshold,
            "fmr": self.fmr.value,
            "fmr_interval": self.fmr.interval(),
            "fnmr": self.fnmr.value,
            "fnmr_interval": self.fnmr.interval(),
            "false_matches": self.fmr.hits,
            "false_non_matches": self.fnmr.hits,
            "mated": len(self.scores.mated.scores),
            "non_mated": len(self.scores.non_mated.scores),
            "linkability": self.linkability and asdict(self.linkability),
            "verdict": self.linkability.verdict if self.linkability else "not measured",
            "template_bytes": self.run.template_bytes,
            "enroll_ms": formatting.latency(self.run.enroll_milliseconds),
            "verify_ms": formatting.latency(self.run.verify_milliseconds),
            "verify_bytes": self.run.verify_bytes and asdict(self.run.verify_bytes),
        }


class _GroupFigures:
    def __init__(self, run: GroupRun) -> None:
        self.run = run
        self.misses = Rate.of(~run.accepted[run.member], run.probe[run.member, None])
        self.intrusions = Rate.of(run.accepted[~run.member], run.probe[~run.member, None])

    def as_json(self) -> dict[str, object]:
        return {
            "method": self.run.design.method,
            "encrypted": self.run.design.encrypted,
            "size": self.run.size,
            "false_negative_rate": self.misses.value,
            "false_negative_interval": self.misses.interval(),
            "false_positive_rate": self.intrusions.value,
            "false_positive_interval": self.intrusions.interval(),
            "verify_ms": formatting.latency(self.run.verify_milliseconds),
        }


def simulation_report(simulation: Simulation) -> Report:
    data = simulation.data
    schemes = [_SchemeFigures(run, len(simulation.schemes), simulation.seed) for run in simulation.schemes]
    groups = [_GroupFigures(run) for run in simulation.groups]
    searches = [SearchFigures(run) for run in simulation.searches]
    blind = [each for run in simulation.schemes for each in run.blind_agrees]
    blind += [each for run in simulation.groups for each in run.blind_agrees]
    return Report(
        title="Simulated deployment",
        subtitle=formatting.data_line(data, simulation.seed),
        hashes=data.hashes,
        headline=_headline(schemes, data.synthetic),
        warnings=_too_few_trials(simulation, schemes, searches),
        notes=[formatting.SYNTHETIC] * data.synthetic + simulation.notes + _blind_notes(blind),
        summary=[
            _summary(schemes),
            *([search_table(searches)] if searches else []),
            *([_group_table(groups)] if groups else []),
            *([_traffic_table(simulation)] if searches else []),
            *quality_tables(data),
        ],
        figures={
            "data": data.describe(),
            "seed": simulation.seed,
            "target_fmr": simulation.target_fmr,
            "schemes": [each.as_json() for each in schemes],
            "target_fpir": simulation.target_fpir,
            "searches": [each.as_json() for each in searches],
            "groups": [each.as_json() for each in groups],
            "blind_decisions": {"checked": len(blind), "agreed": sum(blind)},
        },
        sections=lambda: [
            *_scheme_sections(simulation, schemes),
            *([search_section(searches, simulation.target_fpir)] if searches else []),
            *_group_sections(groups),
            *quality_sections(data),
            _costs(simulation),
        ],
        raw_scores=lambda: (
            _raw_scores(simulation)
            | {f"search-{each.run.scheme}": each.raw_scores(data.tested.names) for each in searches}
        ),
    )


def _headline(schemes: list[_SchemeFigures], synthetic: bool) -> str:
    """Says what the figures of the first scheme mean, for a reader who knows none of their names."""
    plain, *served = schemes
    if not served:
        return ""
    first, whom = served[0], "made-up people" if synthetic else "people"
    sentences = [
        f"A real server checked {whom} against templates that were protected by '{first.run.scheme}', in about "
        f"{formatting.median_time(first.run.verify_milliseconds)} each. It turned the right person away in "
        f"{first.fnmr.hits:,} of {first.fnmr.count:,} tries, and accepted an impostor in {first.fmr.hits:,} of "
        f"{first.fmr.count:,}. With no protection those counts were {plain.fnmr.hits:,} and {plain.fmr.hits:,}."
    ]
    if first.linkability and plain.linkability and plain.linkability.linkable:
        could = "could" if first.linkability.linkable else "could not"
        sentences.append(
            f"In one simple attack, a thief of two such servers {could} tell which protected templates were one "
            "person's. With no protection he could. `veilmatch audit` tries harder attacks."
        )
    return " ".join(sentences)


def _too_few_trials(simulation: Simulation, schemes: list[_SchemeFigures], searches: list[SearchFigures]) -> list[str]:
    targets = [("FMR", "impostors' tries", simulation.target_fmr, schemes[0].fmr)]
    targets += [("FPIR", "strangers' searches", simulation.target_fpir, each.fpir) for each in searches[:1]]
    return [
        f"{rate.count:,} {trials} are too few to test an {name} of {formatting.percent(target)}: a single error reads "
        f"as {formatting.percent(1 / rate.count)}. That takes at least {math.ceil(EXPECTED_ERRORS / target):,}."
        for name, trials, target, rate in targets
        if rate.count * target < 1
    ]


def _blind_notes(agrees: list[bool]) -> list[str]:
    if not all(agrees):
        return [
            f"{agrees.count(False):,} of {len(agrees):,} blind decisions differ from what their scores give. "
            "This is a fault in veilmatch; please report it."
        ]
    same = f"All {len(agrees):,} encrypted queries were decided blind, and each as its revealed score says."
    return [same] if agrees else []


def _summary(schemes: list[_SchemeFigures]) -> Table:
    rows = [
        [
            each.run.scheme,
            formatting.percent(each.eer),
            *map(formatting.percent_with_interval, (each.fmr, each.fnmr)),
            f"{each.linkability.value:.3f} {each.linkability.verdict}" if each.linkability else "not measured",
            formatting.median_time(each.run.verify_milliseconds),
            formatting.size(each.run.template_bytes),
        ]
        for each in schemes
    ]
    return Table(
        "Verification", ["Scheme", "EER", "FMR", "FNMR", "Linkability without keys", "Verify", "Template"], rows
    )


def _group_table(groups: list[_GroupFigures]) -> Table:
    rows = [
        [
            each.run.design.label,
            str(each.run.size),
            *map(formatting.percent_with_interval, (each.misses, each.intrusions)),
            formatting.median_time(each.run.verify_milliseconds),
        ]
        for each in groups
    ]
    return Table("Groups", ["Method", "Size", "Members missed", "Impostors let in", "Verify"], rows)


def _scheme_sections(simulation: Simulation, schemes: list[_SchemeFigures]) -> list[Section]:
    from veilmatch.evaluation.reports import charts

    mated, non_mated = (len(side.scores) for side in schemes[0].scores.sides)
    errors = [
        [each.run.scheme, f"{each.run.threshold:.3f}", *map(formatting.counted, (each.fmr, each.fnmr))]
        for each in schemes
    ]
    links = [[each.run.scheme, *formatting.linkability(each.linkability)] for each in schemes if each.linkability]
    sections = [
        Section(
            "Verification",
            f"Every scheme answered the same {mated:,} mated and {non_mated:,} non-mated probes, each hashed with the "
            "claimed subject's key. FMR is the share of impostors accepted, FNMR the share of genuine probes "
            "rejected, and EER the rate at the threshold where the two are equal. 'unprotected' is the cosine of the "
            "same centred embeddings, computed in the clear.",
            [_summary(schemes)],
        ),
        Section(
            "Score distributions",
            "The less the two colours overlap, the fewer the errors; the dashed line is the threshold in use.",
            charts=[charts.distributions(each.run.scheme, each.scores, each.run.threshold) for each in schemes],
        ),
        Section(
            "Trading one error for the other",
            f"Thresholds were set on other people for an FMR of {formatting.percent(simulation.target_fmr)}, and 'at "
            "most' is the top of a 95% interval. The DET curves show every other threshold: lower and further "
            "left is better.",
            [Table("At the threshold in use", ["Scheme", "Threshold", "FMR", "FNMR"], errors)],
            [charts.det("DET curves", {each.run.scheme: each.accuracy.det() for each in schemes})],
        ),
        Section(
            "Linkability",
            "The same people were enrolled, from different samples, in a second deployment with keys of its own. A "
            "thief of both server folders compares the templates as the scheme does, or ciphertexts by distance. "
            "0 is a guess and 1 is certainty, and a value under the noise floor is what chance gives. 'No link found' "
            "speaks for this one adversary: whoever also has the clients' secrets can link hashed templates.",
            [Table("Linkability", ["Scheme", *formatting.LINKABILITY_COLUMNS], links, 2)],
            [
                charts.distributions(f"{each.run.scheme}, across deployments", each.linkage)
                for each in schemes
                if each.linkage
            ],
        ),
    ]
    return sections if links else sections[:-1]


def _group_sections(groups: list[_GroupFigures]) -> list[Section]:
    from veilmatch.evaluation.reports import charts

    if not groups:
        return []
    methods = dict.fromkeys(each.run.design.label for each in groups)
    misses = {
        name: {each.run.size: each.misses for each in groups if each.run.design.label == name} for name in methods
    }
    intrusions = {
        name: {each.run.size: each.intrusions for each in groups if each.run.design.label == name} for name in methods
    }
    return [
        Section(
            "Groups",
            "An aggregate mixes all of a group's members into one representation, so the more members it has, the "
            "more of them it misses; an exact group keeps every template. Each group's threshold was set on other "
            f"people to let in {FALSE_POSITIVE_RATE:.0%} of impostors. Brackets and bands are 95% intervals.",
            [_group_table(groups)],
            [
                charts.rates_against("Members missed", "members in a group", "false negative rate", misses),
                charts.rates_against(
                    "Impostors let in", "members in a group", "false positive rate", intrusions, FALSE_POSITIVE_RATE
                ),
            ],
        )
    ]


def _traffic_table(simulation: Simulation) -> Table:
    queries = [(run.scheme, "verify", run.verify_bytes) for run in simulation.schemes]
    queries += [(run.scheme, "identify", run.identify_bytes) for run in simulation.searches]
    rows = [
        [scheme, query, *("not possible" if size is None else formatting.size(size) for size in astuple(sent))]
        for scheme, query, sent in queries
        if sent
    ]
    return Table(
        "Bytes of one query", ["Scheme", "Query", "At the client", "Device, embedding", "Device, sealed"], rows
    )


def _costs(simulation: Simulation) -> Section:
    from veilmatch.evaluation.reports import charts

    runs = simulation.schemes
    timed = {run.scheme: run.verify_milliseconds for run in runs if run.verify_milliseconds is not None}
    sizes = {run.scheme: run.template_bytes for run in runs}
    medians = {name: float(np.median(each)) for name, each in timed.items()}
    return Section(
        "Latency and size",
        "Latency is the median time from an embedding to a checked, signed decision, one query at a time over TLS on "
        "this machine. Size is that of one template that was enrolled by itself, before the server encrypts it. "
        "The bytes of a query count both directions: at the client, all that crosses the wire to the "
        "two services; at a device, the bodies that it exchanges with a gateway, a challenge included.",
        [_traffic_table(simulation)] if simulation.searches else [],
        charts=[
            charts.bars("Time to verify", "milliseconds", medians, list(map(formatting.median_time, timed.values()))),
            charts.bars(
                "Bytes per template", "bytes", sizes, list(map(formatting.size, sizes.values())), logarithmic=True
            ),
        ],
    )


def _raw_scores(simulation: Simulation) -> dict[str, pl.DataFrame]:
    names = simulation.data.tested.names

    def frame(comparisons: Comparisons) -> pl.DataFrame:
        reference, probe = names[comparisons.reference], names[comparisons.probe]
        return pl.DataFrame(
            {
                "reference_subject": reference,
                "probe_subject": probe,
                "mated": reference == probe,
                "score": comparisons.scores,
            }
        )

    frames = {}
    for run in simulation.schemes:
        frames[f"scores-{run.scheme}"] = frame(run.verifications).with_columns(accepted=run.accepted)
        if run.linkage:
            frames[f"linkage-{run.scheme}"] = frame(run.linkage)
    for each in simulation.groups:
        frames[f"group-{each.design.method}-{each.size}"] = pl.DataFrame(
            {
                "group": each.group,
                "probe_subject": names[each.probe],
                "mated": each.member,
                "score": each.scores,
                "accepted": each.accepted,
            }
        )
    return frames

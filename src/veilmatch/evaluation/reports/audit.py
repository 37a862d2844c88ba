"""The report of `audit`. The worst case leads."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl
from scipy.stats import binom

from veilmatch.evaluation.auditing.plan import Audit, Plan, SchemeAudit
from veilmatch.evaluation.bare_schemes import Opaque, Unprotected
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.measures.leakage import Linkability
from veilmatch.evaluation.measures.rates import TAIL
from veilmatch.evaluation.reports import audit_demands, audit_keys, audit_links, formatting
from veilmatch.evaluation.reports.document import Report, Section, Table
from veilmatch.evaluation.reports.group_privacy import privacy_json, privacy_section, privacy_table

_KEY_SCOPES = {
    "sample": "a key for each sample",
    "subject": "a key for each subject",
    "database": "a key for each of two databases",
    "shared": "one key for all",
}
_REIDENTIFIED = ("Databases", "Adversary", "Named rightly at rank 1", "Among", "A guess")


def audit_report(audit: Audit, plan: Plan, data: Dataset) -> Report:
    subtitle = f"{formatting.data_line(data, plan.seed)} Templates were made with {_KEY_SCOPES[plan.keys]}."
    about = {"data": data.describe(), "keys": plan.keys}
    return _report(audit, plan, subtitle, about, [formatting.SYNTHETIC] * data.synthetic)


def leaks_report(audit: Audit, plan: Plan, sources: Sequence[str], files: Mapping[str, str]) -> Report:
    count = len({name for each in audit.schemes for name in each.subjects})
    subtitle = f"{' against '.join(sources)}: {count:,} subjects in {'both' if len(sources) == 2 else 'two or more'}."
    report = _report(audit, plan, subtitle, {"data": {"source": list(sources), "subjects": count}}, [])
    ranked = sorted(audit.schemes, key=lambda each: each.reidentified.rate.value if each.reidentified else -1)[::-1]
    table = Table("Re-identified", _REIDENTIFIED, list(map(_reidentified_row, ranked)), 2)
    explanation = (
        "One template of a person in the first database is compared with one of each person in the second, and the "
        "nearest is named: that is rank 1. The adversaries that linked best were tried, on people whom they had not "
        "practised on. Others may name more."
    )
    return replace(
        report,
        headline=f"{_reidentified(ranked[0])} {report.headline}",
        summary=[table, *report.summary],
        sections=lambda: [Section(table.title, explanation, [table]), *report.sections()],
        hashes={**files, **report.hashes},
    )


def _reidentified(scheme: SchemeAudit) -> str:
    between = f" between {scheme.name}" * (scheme.name != Opaque.name)
    if not (found := scheme.reidentified):
        return "Re-identification was not measured, since the best adversary failed on some templates."
    rate, count, (low, high) = found.rate, len(scheme.subjects), found.rate.interval()
    how = (
        f"'{found.adversary}' named the right one among {found.gallery:,} for {rate.hits:,} of the {rate.count:,} tried"
    )
    if binom.sf(rate.hits - 1, rate.count, 1 / found.gallery) > TAIL:
        return f"No more people were re-identified at rank 1{between} than a guess would name: {how}."
    return (
        f"About {rate.value * count:,.0f} of {count:,} people ({low * count:,.0f} to {high * count:,.0f}) can be "
        f"re-identified at rank 1{between}, with no key: {how}."
    )


def _reidentified_row(scheme: SchemeAudit) -> list[str]:
    if not (found := scheme.reidentified):
        return [scheme.name, audit_links.NOT_MEASURED, *"–––"]
    figures = formatting.counted(found.rate), f"{found.gallery:,}", formatting.percent(1 / found.gallery)
    return [scheme.name, found.adversary, *figures]


def _reidentified_json(scheme: SchemeAudit) -> dict[str, object]:
    found = scheme.reidentified
    return {
        "rank_1": found and {"adversary": found.adversary, "gallery": found.gallery, **formatting.rate_json(found.rate)}
    }


def _report(audit: Audit, plan: Plan, subtitle: str, about: Mapping[str, object], notes: list[str]) -> Report:
    ranked = sorted(audit.schemes, key=_rank, reverse=True)
    audited = [each for each in ranked if each.name != Unprotected.name]
    summary = [audit_links.findings_table(each) for each in audited if len(audited) == 1]
    summary += [audit_links.worst_table(ranked), *audit_keys.tables(ranked), *audit_demands.demand_tables(ranked)]
    summary += audit_demands.forgery_tables(ranked) + ([privacy_table(audit.groups)] if audit.groups else [])
    not_tried = audit_links.not_tried(ranked, plan, leaked=audit.fmr is None)
    return Report(
        title="Linkability audit",
        subtitle=subtitle,
        warnings=_about_the_control(ranked) + audit_demands.warnings(ranked) + audit_keys.warnings(audit),
        hashes=audit.hashes,
        headline=audit_links.headline(audited),
        notes=[
            *(sentence for each in audited for sentence in audit_links.survivors(each)),
            *notes,
            *audit.notes,
            f"Not tried: {'; '.join(not_tried)}.",
        ],
        summary=summary,
        figures={
            **about,
            "seed": plan.seed,
            "omega": plan.omega,
            "target_fmr": audit.fmr,
            "schemes": [
                {"scheme": each.name, **audit_links.links_json(each), **audit_demands.demands_json(each)}
                | audit_keys.keys_json(each)
                | (_reidentified_json(each) if audit.fmr is None else {})
                for each in ranked
            ],
            "not_audited": audit.lost,
            "groups": list(map(privacy_json, audit.groups)),
            "results": [
                {"scheme": each.name, **audit_links.finding_json(found)}
                for each in ranked
                for found in each.findings.each
            ],
            "not_tried": not_tried,
        },
        sections=lambda: _sections(audit, ranked, plan),
        raw_scores=lambda: {name: frame for each in ranked for name, frame in _raw_scores(each).items()},
    )


def _about_the_control(ranked: list[SchemeAudit]) -> list[str]:
    if any(each.name == Unprotected.name and not each.findings.overall("templates").linkable for each in ranked):
        return ["Not even unprotected templates could be linked, so 'no link found' says nothing: use more people."]
    return []


def _rank(scheme: SchemeAudit) -> tuple[bool, float, float, float]:
    without, with_keys = scheme.findings.overall("templates"), scheme.findings.overall("keys")
    return scheme.name != Unprotected.name, without.lower, with_keys.lower, without.value


def _raw_scores(scheme: SchemeAudit) -> dict[str, pl.DataFrame]:
    frames, names = {}, pl.Series(scheme.subjects)
    for situation, findings in scheme.findings.situations.items():
        pairs = findings.pairs
        columns = {"reference_subject": names.gather(pairs.first), "probe_subject": names.gather(pairs.second)}
        columns |= {f"{each.adversary} ({each.knows})": pl.Series(each.raw, nan_to_null=True) for each in findings.each}
        frames[f"{'scores' if situation == 'samples' else situation}-{scheme.name}"] = pl.DataFrame(columns)
    return frames


def _sections(audit: Audit, ranked: list[SchemeAudit], plan: Plan) -> list[Section]:
    from veilmatch.evaluation.reports import linkability_charts

    overview: dict[str, dict[str, Linkability]] = {}
    for case in (case for each in ranked for case in audit_links.worst_cases(each)):
        if case.linkability and case.situation == "samples":
            overview.setdefault(case.phrase, {})[case.scheme] = case.linkability
    about_keys = (
        " 'Keys' means all of them: the clients' and, for an encrypted scheme, the decryption key. 'unprotected' is "
        "the control, which must read as linkable."
    )
    sections = [
        Section(
            "Worst cases",
            f"{formatting.LINKABILITY} Each interval allows for all the adversaries tried on that scheme. Its lower "
            f"end holds for the scheme, and its upper end only for those adversaries. "
            + audit_links.SITUATIONS_EXPLAINED
            + about_keys * (audit.fmr is not None),
            [audit_links.worst_table(ranked)],
            [linkability_charts.intervals("The best adversary", overview)],
        )
    ]
    sections += audit_keys.sections(ranked)
    sections += audit_demands.sections(ranked, audit.fmr) if audit.fmr is not None else []
    sections += [privacy_section(audit.groups)] if audit.groups else []
    return sections + [_scheme_section(each, plan.omega) for each in ranked]


def _scheme_section(scheme: SchemeAudit, omega: float) -> Section:
    from veilmatch.evaluation.reports import charts, linkability_charts

    drawn = []
    for case in audit_links.worst_cases(scheme):
        if (found := case.finding) and case.situation == "samples" and found.knows == case.knows:
            title = f"{found.adversary}, {case.phrase}"
            drawn += [
                charts.distributions(f"Scores of {title}", scheme.findings.scores(found)),
                linkability_charts.roc(f"ROC of {title}", found.assessment),
            ]
    by_reason: dict[str, list[str]] = {}
    for name, reason in audit_links.not_measured(scheme).items():
        by_reason.setdefault(reason, []).append(name)
    reasons = [[", ".join(names), reason] for reason, names in by_reason.items()]
    explanation = (
        f"Every adversary, on two samples of a person, with Dsys at ω = {omega:g}. {formatting.FIXED_BINS} The charts "
        "show the best adversary's scores, and its ROC under the most that any test of those same scores can reach."
    )
    tables = [audit_links.findings_table(scheme), Table("Not measured", ["Adversary", "Why"], reasons, 2)]
    return Section(scheme.name, explanation, [each for each in tables if each.rows], drawn)

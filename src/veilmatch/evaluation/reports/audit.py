"""The report of `audit`. The worst case leads."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import polars as pl

from veilmatch.evaluation.auditing.adversaries import Knows
from veilmatch.evaluation.auditing.run import Audit, Plan, SchemeAudit
from veilmatch.evaluation.auditing.verdicts import Finding
from veilmatch.evaluation.bare_schemes import Opaque, Unprotected
from veilmatch.evaluation.reports import formatting
from veilmatch.evaluation.reports.document import Report, Section, Table
from veilmatch.evaluation.reports.group_privacy import privacy_json, privacy_section, privacy_table

_KNOWLEDGE: dict[Knows, str] = {"templates": "without the keys", "keys": "with the keys"}
KEY_SCOPES = {"sample": "a key for each sample", "subject": "a key for each subject", "shared": "one key for all"}


def audit_report(audit: Audit, plan: Plan, subtitle: str, about: Mapping[str, object], notes: list[str]) -> Report:
    ranked = sorted(audit.schemes, key=_rank, reverse=True)
    summary = [_worst_cases(ranked), *_demand_tables(ranked), *_forgery_tables(ranked)]
    summary += [privacy_table(audit.groups)] if audit.groups else []
    return Report(
        title="Linkability audit",
        subtitle=subtitle,
        headline=_headline(ranked),
        notes=_about_the_control(ranked) + notes + audit.notes,
        summary=summary
        if len(ranked) > 2
        else [*summary, *(_all_findings(each) for each in ranked if each.name != Unprotected.name)],
        figures={
            **about,
            "seed": plan.seed,
            "omega": plan.omega,
            "target_fmr": audit.fmr,
            "schemes": [_scheme_json(each) for each in ranked],
            "groups": list(map(privacy_json, audit.groups)),
            "results": [
                {"scheme": each.name, "adversary": found.adversary, "knows": found.knows, **found.assessment.as_json()}
                for each in ranked
                for found in each.findings.each
            ],
        },
        sections=lambda: _sections(audit, ranked, plan),
        raw_scores=lambda: {f"scores-{each.name}": _raw_scores(audit, each) for each in ranked},
    )


def _about_the_control(ranked: list[SchemeAudit]) -> list[str]:
    if any(each.name == Unprotected.name and not each.findings.overall("templates").linkable for each in ranked):
        return ["Not even unprotected templates could be linked, so 'no link found' says nothing: use more people."]
    return []


def _worst(scheme: SchemeAudit) -> dict[Knows, Finding]:
    return {knows: found for knows in _KNOWLEDGE if (found := scheme.findings.worst(knows))}


def _rank(scheme: SchemeAudit) -> tuple[bool, list[float], float]:
    worst = [found.assessment.linkability for found in _worst(scheme).values()]
    return scheme.name != Unprotected.name, [each.lower for each in worst], worst[0].value


def _headline(ranked: list[SchemeAudit]) -> str:
    sentences = []
    for knows, phrase in _KNOWLEDGE.items():
        worst = {
            each.name: found
            for each in ranked
            if each.name != Unprotected.name and (found := each.findings.worst(knows))
        }
        linked = [name for name, found in worst.items() if found.assessment.linkability.linkable]
        if linked:
            name = max(linked, key=lambda name: worst[name].assessment.linkability.severity)
            top = worst[name]
            who = "every scheme" if len(linked) == len(worst) > 1 else ", ".join(linked)
            who, which = f": {who}" * (name != Opaque.name), f"{name} " * (len(linked) > 1)
            sentences.append(
                f"Linkable {phrase}{who} (worst: {which}{top.assessment.linkability.value:.3f}, by '{top.adversary}')."
            )
        elif worst:
            missed = max(each.findings.overall(knows).upper for each in ranked if each.name in worst)
            sentences.append(f"No link found {phrase}; one of up to {missed:.3f} could have been missed.")
    return " ".join(sentences)


def _worst_cases(ranked: list[SchemeAudit]) -> Table:
    rows = []
    for each in ranked:
        for knows, found in _worst(each).items():
            value = each.findings.overall(knows)
            interval = f"{value.lower:.3f}–{value.upper:.3f}"
            rows.append([each.name, knows, value.verdict, f"{value.value:.3f}", interval, found.adversary])
    return Table("Worst cases", ["Scheme", "Knows", "Verdict", "Linkability", "95% interval", "Adversary"], rows, 3)


def _all_findings(scheme: SchemeAudit) -> Table:
    rows = [[found.adversary, found.knows, *formatting.assessment(found.assessment)] for found in scheme.findings.each]
    return Table(scheme.name, ["Adversary", "Knows", *formatting.ASSESSMENT_COLUMNS], rows, 3)


def _demand_tables(ranked: list[SchemeAudit]) -> list[Table]:
    rows = [
        [
            each.name,
            *map(formatting.percent, (met.eer, met.fmr.value, met.fnmr.value)),
            f"{met.reconstruction_cosine:.3f}",
            *map(formatting.percent, (met.reconstruction_passes.value, met.revoked_passes.value)),
        ]
        for each in ranked
        if (met := each.demands)
    ]
    columns = ["Scheme", "EER", "FMR", "FNMR", "Reconstruction's cosine", "It passes", "Revoked template passes"]
    return [Table("Accuracy, irreversibility and renewability", columns, rows)] if rows else []


def _forgery_tables(ranked: list[SchemeAudit]) -> list[Table]:
    rows = [
        [
            each.name,
            kind,
            *(f"{round(rate.value * rate.trials)} of {rate.trials:.0f}" for rate in rates),
            formatting.percent(rates[1].interval()[1]),
        ]
        for each in ranked
        for kind, rates in each.forgeries.items()
    ]
    columns = ["Scheme", "Forgery", "Past the checks", "Accepted", "Accepted, at most"]
    return [Table("Forged probes", columns, rows, 2)] if rows else []


def _scheme_json(scheme: SchemeAudit) -> dict[str, object]:
    mated = int(np.count_nonzero(scheme.findings.pairs.first == scheme.findings.pairs.second))
    figures: dict[str, object] = {
        "scheme": scheme.name,
        "mated": mated,
        "non_mated": len(scheme.findings.pairs.first) - mated,
        "worst": {
            knows: {
                "adversary": found.adversary,
                "verdict": found.assessment.linkability.verdict,
                "linkability": asdict(scheme.findings.overall(knows)),
            }
            for knows, found in _worst(scheme).items()
        },
    }
    if met := scheme.demands:
        figures |= {
            "accuracy": {
                "eer": met.eer,
                "threshold": met.threshold,
                "fmr": formatting.rate_json(met.fmr),
                "fnmr": formatting.rate_json(met.fnmr),
            },
            "irreversibility": {
                "cosine": met.reconstruction_cosine,
                "passes": formatting.rate_json(met.reconstruction_passes),
            },
            "renewability": {"revoked_passes": formatting.rate_json(met.revoked_passes)},
            "forgeries": [
                {
                    "kind": kind,
                    "tries": past.trials,
                    "past_checks": formatting.rate_json(past),
                    "accepted": formatting.rate_json(accepted),
                }
                for kind, (past, accepted) in scheme.forgeries.items()
            ],
        }
    return figures


def _raw_scores(audit: Audit, scheme: SchemeAudit) -> pl.DataFrame:
    pairs, names = scheme.findings.pairs, pl.Series(audit.subjects)
    columns = {"reference_subject": names.gather(pairs.first), "probe_subject": names.gather(pairs.second)}
    for found in scheme.findings.each:
        untested = pl.Series(dtype=pl.Float32).extend_constant(None, len(pairs.first) - len(found.raw))
        columns[f"{found.adversary} ({found.knows})"] = untested.append(pl.Series(found.raw))
    return pl.DataFrame(columns)


def _sections(audit: Audit, ranked: list[SchemeAudit], plan: Plan) -> list[Section]:
    from veilmatch.evaluation.reports import charts, linkability_charts

    overview = {
        phrase: {each.name: each.findings.overall(knows) for each in ranked if each.findings.worst(knows)}
        for knows, phrase in _KNOWLEDGE.items()
    }
    about_keys = (
        " 'Keys' means all of them: the clients' and, for an encrypted scheme, the decryption key. 'unprotected' is "
        "the control, which must read as linkable."
    )
    sections = [
        Section(
            "Worst cases",
            f"{formatting.LINKABILITY} Each interval allows for all the adversaries tried on that scheme."
            + about_keys * bool(overview[_KNOWLEDGE["keys"]]),
            [_worst_cases(ranked)],
            [
                linkability_charts.intervals(
                    "The best adversary", {key: found for key, found in overview.items() if found}
                )
            ],
        )
    ]
    if audit.fmr is not None:
        sections.append(
            Section(
                "Accuracy, irreversibility and renewability",
                "The other demands of ISO/IEC 24745, with a key for each subject and thresholds set on other people "
                f"for an FMR of {formatting.percent(audit.fmr)}. The reconstruction is made from a template and all "
                "its keys; its median cosine to the embedding is shown, and how often it passes after the person has "
                "been enrolled anew. The last column is how often the old template itself still passes then. 'he' and "
                "'he-bfv' have no key for each subject, so for them only a new encryption key stops it.",
                _demand_tables(ranked),
                [charts.det("DET curves", {each.name: each.demands.accuracy.det() for each in ranked if each.demands})],
            )
        )
    if forged := _forgery_tables(ranked):
        sections.append(
            Section(
                "Forged probes",
                "Probes that are not honest encrypted samples, sent through the real arithmetic and the key holder's "
                "checks: random numbers, a sample four times too long, a sample under another key, and huge entries "
                "whose length is right only modulo the plain modulus. The last column is the top of a 95% interval.",
                forged,
            )
        )
    sections += [privacy_section(audit.groups)] if audit.groups else []
    for each in ranked:
        drawn = []
        for knows, found in _worst(each).items():
            title = f"{found.adversary}, {_KNOWLEDGE[knows]}"
            drawn += [
                charts.distributions(title, each.findings.scores(found)),
                linkability_charts.roc(title, found.assessment),
            ]
        explanation = (
            f"Every adversary, with Dsys at ω = {plan.omega:g}. {formatting.FIXED_BINS} The charts show the best "
            "adversary's scores, and its ROC under the bound that its linkability sets."
        )
        sections.append(Section(each.name, explanation, [_all_findings(each)], drawn))
    return sections

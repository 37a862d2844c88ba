"""What the report of `audit` says of accuracy, irreversibility, renewability and forged probes."""

from collections.abc import Mapping, Sequence

from veilmatch.evaluation.auditing.demands import Reconstructed
from veilmatch.evaluation.auditing.plan import SchemeAudit
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.reports import formatting
from veilmatch.evaluation.reports.audit_links import NOT_MEASURED, WITH_KEYS, WITHOUT_KEYS
from veilmatch.evaluation.reports.document import Section, Table


def warnings(schemes: Sequence[SchemeAudit]) -> list[str]:
    return [
        f"{each.name} cannot tell its own users from others: it rejects {formatting.percent(met.fnmr.value)} of them, "
        f"and accepts {formatting.percent(met.fmr.value)} of impostors. Templates that match nobody are easy to make "
        "private, so check its comparison before you quote any verdict below."
        for each in schemes
        if (met := each.demands) and met.useless
    ]


def demand_tables(schemes: Sequence[SchemeAudit]) -> list[Table]:
    accuracy, inversions = [], []
    for each in schemes:
        if met := each.demands:
            eer = formatting.percent_between(met.eer.value, met.eer.lower, met.eer.upper) if met.eer else NOT_MEASURED
            threshold = f"{met.threshold:.4g}" if met.accuracy else "its own"
            accuracy.append([each.name, eer, threshold, *map(_counted, (met.fmr, met.fnmr, met.revoked_passes))])
            inversions.append([each.name, WITHOUT_KEYS, *_cells(met.best_reconstruction("templates"))])
            inversions += [[each.name, WITH_KEYS, *_cells(met.best_reconstruction("keys"))]] * each.has_keys
    tables = [
        Table(
            "Accuracy and renewability",
            ["Scheme", "EER", "Threshold", "FMR", "FNMR", "Revoked template passes"],
            accuracy,
        ),
        Table(
            "Irreversibility", ["Scheme", "Inverting", "Attack", "Reconstruction's cosine", "It passes"], inversions, 3
        ),
    ]
    return tables if accuracy else []


def forgery_tables(schemes: Sequence[SchemeAudit]) -> list[Table]:
    rows = [
        [
            each.name,
            kind,
            *(f"{rate.hits:,} of {rate.count:,}" for rate in rates),
            formatting.percent(rates[1].interval()[1]),
        ]
        for each in schemes
        for kind, rates in each.forgeries.items()
    ]
    columns = ["Scheme", "Forgery", "Past the checks", "Accepted", "Accepted, at most"]
    return [Table("Forged probes", columns, rows, 2)] if rows else []


def sections(schemes: Sequence[SchemeAudit], fmr: float) -> list[Section]:
    from veilmatch.evaluation.reports import charts

    curves = {each.name: each.demands.accuracy.det() for each in schemes if each.demands and each.demands.accuracy}
    found = [
        Section(
            "Accuracy, irreversibility and renewability",
            "Each subject has a key of their own here, and thresholds were set on other people for an FMR of "
            f"{formatting.percent(fmr)}. 'At most' is the top of a 95% interval, which allows for pairs that share a "
            "subject. A matcher that answers only yes or no keeps its own threshold, and has "
            "no EER. A revoked template passes if it is accepted as a probe after the person has been enrolled anew; "
            "'he' and 'he-bfv' have no key for each subject, so theirs passes if the thief can decrypt it. For the "
            "best reconstruction, the table has its median cosine to the embedding, and how often it passes against "
            "that new template. A better attack may come closer, and where none beat a guess, nothing was measured.",
            demand_tables(schemes),
            [charts.det("DET curves", curves)],
        )
    ]
    if forged := forgery_tables(schemes):
        explanation = (
            "Probes that are not honest samples, sent through the real protocol. The first kinds are encrypted "
            "honestly: random numbers, a sample four times too long, and huge entries whose length is right only "
            "modulo the plain modulus. For the others the forger makes his own ciphertext: with noise so large that "
            "it hides a doubled length, of another pad than he shows, with another sample in each lane, copied "
            "from the database, or under another key. The last column is the top of a 95% interval."
        )
        found.append(Section("Forged probes", explanation, forged))
    return found


def demands_json(scheme: SchemeAudit) -> dict[str, object]:
    if not (met := scheme.demands):
        return {}
    return {
        "accuracy": {
            "eer": met.eer and met.eer.value,
            "eer_interval": met.eer and [met.eer.lower, met.eer.upper],
            "threshold": met.threshold,
            "fmr": formatting.rate_json(met.fmr),
            "fnmr": formatting.rate_json(met.fnmr),
        },
        "irreversibility": {
            **_reconstruction_json(met.best_reconstruction("keys")),
            "without_keys": _reconstruction_json(met.best_reconstruction("templates")),
            "attacks": [{**_reconstruction_json(each), "knows": each.knows} for each in met.reconstructions],
            "no_better_than_a_guess": met.failed_inversions,
        },
        "renewability": {"revoked_passes": met.revoked_passes and formatting.rate_json(met.revoked_passes)},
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


def _cells(found: Reconstructed | None) -> list[str]:
    if not found:
        return ["none worked", NOT_MEASURED, NOT_MEASURED]
    return [found.attack, f"{found.cosine:.3f}", _counted(found.passes)]


def _reconstruction_json(found: Reconstructed | None) -> dict[str, object]:
    if not found:
        return {"attack": None, "cosine": None, "passes": _rate_json(None)}
    return {"attack": found.attack, "cosine": found.cosine, "passes": _rate_json(found.passes)}


def _counted(rate: Rate | None) -> str:
    return formatting.counted(rate) if rate else NOT_MEASURED


def _rate_json(rate: Rate | None) -> Mapping[str, float | None]:
    return formatting.rate_json(rate) if rate else dict.fromkeys(("value", "lower", "upper"))

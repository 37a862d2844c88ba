"""What groups leak, as part of the report of `audit`, and the report of `group plan`."""

from collections.abc import Sequence
from dataclasses import asdict

from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.groups.planning import GroupPlan, Option
from veilmatch.evaluation.groups.privacy import Privacy
from veilmatch.evaluation.measures.leakage import Linkability
from veilmatch.evaluation.reports import formatting
from veilmatch.evaluation.reports.document import Report, Section, Table
from veilmatch.evaluation.reports.groups import result_json
from veilmatch.shared.groups.design import EXACT

_LEAKS = (
    "The linkabilities say how well the server, or the key holder, can tell that two queries to one group come from "
    "the same member. The key holder is shown scores only where both services set reveal_scores, and is "
    "otherwise blind. The insider has the representation and all keys, and rebuilds the members: shown "
    "is the median cosine between a member and his nearest guess."
)


def _views(leaks: Privacy) -> list[Linkability | None]:
    """Returns the server's linkability, and the key holder's when it is blind and when it sees scores."""
    keyholder = (each.linkability if each else None for each in (leaks.keyholder_blind, leaks.keyholder))
    return [leaks.server.overall("templates") if leaks.server else None, *keyholder]


def privacy_json(leaks: Privacy) -> dict[str, object]:
    server, blind, keyholder = (
        found and {"linkability": asdict(found), "verdict": found.verdict} for found in _views(leaks)
    )
    return {
        "method": leaks.design.method,
        "encrypted": leaks.design.encrypted,
        "size": leaks.size,
        "server": server,
        "keyholder": keyholder,
        "keyholder_blind": blind,
        "insider_cosine": leaks.recovery,
        "forged_passes": leaks.forged_passes.value,
        "forged_passes_counted": formatting.rate_json(leaks.forged_passes),
    }


def privacy_table(found: Sequence[Privacy], *, estimates: bool = False) -> Table:
    def cell(each: Linkability | None) -> str:
        if each is None:
            return "sees nothing"
        return formatting.short_verdict(each) + f" (estimate {each.value:.3f})" * estimates

    rows = [
        [each.design.label, *map(cell, _views(each)), f"{each.recovery:.2f}", formatting.counted(each.forged_passes)]
        for each in found
    ]
    return Table(
        f"Groups of {found[0].size}",
        ["Kind", "Server", "Key holder, blind", "Key holder, shown scores", "Insider's cosine", "Thief passes"],
        rows,
    )


def privacy_section(found: Sequence[Privacy]) -> Section:
    thief = (
        " The key holder's are read from the encrypted results that it would receive, for as many of the groups as "
        "take a few thousand products. The thief has the server's folder and a credential, but no client secret, and "
        "makes a probe from the representation."
    )
    return Section(f"Groups of {found[0].size}", _LEAKS + thief, [privacy_table(found, estimates=True)])


def plan_report(data: Dataset, plan: GroupPlan, rate: float, seed: int) -> Report:
    best, size = plan.recommended, plan.recommended.result.size
    rows = []
    for each in plan.options:
        server, _, keyholder = _views(each.leaks)
        rows.append(
            [
                each.design.label,
                f"{each.length:,}",
                formatting.percent(each.result.misses().value),
                *map(formatting.size, (each.stored_bytes, each.query_bytes)),
                "hidden" if server is None else f"{server.value:.2f}",
                "–" if keyholder is None else f"{keyholder.value:.2f}",
                f"{each.leaks.recovery:.2f}",
            ]
        )
    columns = [
        "Kind",
        "Length",
        "Missed",
        "Stored",
        "Query",
        "Server links",
        "Key holder links, if shown scores",
        "Insider's cosine",
    ]
    table = Table(f"Groups of {size}", columns, rows)
    explanation = (
        f"{_LEAKS} 'Hidden' means that the server sees ciphertexts only. That, and what a blind key holder sees, are "
        "measured by `audit` and not here. Stored bytes leave out the whitening matrix."
    )
    return Report(
        title="Choosing a group method",
        subtitle=f"{formatting.data_line(data, seed)} Set to let in {100 * rate:g}% of impostors.",
        headline=f"Recommended: {_flags(best)}. {plan.reason}",
        notes=[formatting.SYNTHETIC] * data.synthetic,
        summary=[table],
        figures={
            "data": data.describe(),
            "seed": seed,
            "target_false_positive_rate": rate,
            "recommended": {
                "method": best.design.method,
                "code_length": best.length,
                "flags": _flags(best),
                "reason": plan.reason,
            },
            "results": [
                result_json(each.result, rate, each.dimension)
                | privacy_json(each.leaks)
                | {"stored_bytes": each.stored_bytes, "query_bytes": each.query_bytes}
                for each in plan.options
            ],
        },
        sections=lambda: [Section(table.title, explanation, [table])],
    )


def _flags(option: Option) -> str:
    return f"--method {option.design.method}" + f" --code-length {option.length}" * (option.design.method != EXACT)

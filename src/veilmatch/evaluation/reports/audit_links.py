"""What the report of `audit` says of linkability: the verdicts, what survived a key, and what was not tried."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields

from veilmatch.evaluation.auditing.adversaries import Knows
from veilmatch.evaluation.auditing.attacks.practice import LONGEST
from veilmatch.evaluation.auditing.batches import Situation
from veilmatch.evaluation.auditing.plan import Plan, SchemeAudit
from veilmatch.evaluation.auditing.verdicts import Finding, Findings
from veilmatch.evaluation.bare_schemes import Opaque
from veilmatch.evaluation.measures.leakage import Linkability
from veilmatch.evaluation.reports import audit_keys, formatting
from veilmatch.evaluation.reports.document import Table

NOT_MEASURED = "not measured"
WITHOUT_KEYS, WITH_KEYS = "without the keys", "with the keys"
_SITUATIONS: dict[Situation, str] = {
    "samples": WITHOUT_KEYS,
    "re-issue": "at a re-issue",
    "pooled": "from pooled templates",
}
SITUATIONS_EXPLAINED = (
    "'At a re-issue' is one sample under two keys, and 'from pooled templates' is several templates of a person "
    "against several more. Neither adversary has a key."
)
NEVER_TRIED = (
    "algebraic attacks, such as decoding a long code or finding a vault's polynomial",
    "guessing keys that come from a password or a weak generator outside the scheme",
    "what several different samples under one key give away together",
    "neural networks trained on the scheme",
    "queries to the matcher, and side channels",
)
_NO_KEYED_ATTACK = "no built-in attack could invert it even with the key; bring your own with --adversary"
_CLEARLY_MORE = 0.05


@dataclass(frozen=True)
class Case:
    """The worst that any adversary did to a scheme, in one situation and with or without its keys."""

    scheme: str
    situation: Situation
    knows: Knows
    finding: Finding | None
    linkability: Linkability | None
    """The linkability that was reached, or None if it was not measured."""
    too_few_keys: bool = False
    pairs: tuple[int, int] = (0, 0)
    """The mated and the non-mated pairs that the adversary scored."""

    @property
    def verdict(self) -> str:
        if self.too_few_keys and not (self.linkability and self.linkability.linkable):
            return "too few keys"
        return self.linkability.verdict if self.linkability else NOT_MEASURED

    @property
    def phrase(self) -> str:
        return WITH_KEYS if self.knows == "keys" else _SITUATIONS[self.situation]

    def as_json(self) -> dict[str, object]:
        found = self.linkability
        return {
            "adversary": self.finding and self.finding.adversary,
            "verdict": self.verdict,
            "scored": dict(zip(("mated", "non_mated"), self.pairs, strict=True)),
            "linkability": asdict(found) if found else dict.fromkeys(each.name for each in fields(Linkability)),
        }


def worst_cases(scheme: SchemeAudit) -> list[Case]:
    def case(situation: Situation, knows: Knows) -> Case:
        own = findings.situations[situation]
        worst, few = own.worst(knows), scheme.too_few_keys and knows == "templates"
        mated, non_mated = (len(side.scores) for side in own.scores(worst).sides)
        return Case(scheme.name, situation, knows, worst, own.overall(knows), few, (mated, non_mated))

    findings = scheme.findings
    cases = [case(situation, "templates") for situation in findings.situations]
    if findings.tried("keys") or (scheme.has_keys and findings.overall("templates").linkable):
        cases.append(case("samples", "keys"))
    elif scheme.has_keys:
        cases.append(Case(scheme.name, "samples", "keys", None, None))
    return cases


def headline(schemes: Sequence[SchemeAudit]) -> str:
    cases = [case for each in schemes for case in worst_cases(each)]
    sentences = [
        f"Too few keys: {each.name} has {audit_keys.how_many(each.key_space)}, so a thief can try them all."
        for each in schemes
        if each.key_space and each.too_few_keys
    ]
    said: dict[str, float] = {}
    for phrase in (*_SITUATIONS.values(), WITH_KEYS):
        own = [case for case in cases if case.phrase == phrase]
        linked = {case.scheme: (found, case.finding) for case in own if (found := case.linkability) and found.linkable}
        main = phrase in (WITHOUT_KEYS, WITH_KEYS)
        if not main:  # A further situation is mentioned only where it shows more.
            linked = {name: each for name, each in linked.items() if each[0].lower > said.get(name, 0)}
        if linked:
            name = max(linked, key=lambda name: linked[name][0].severity)
            top, finding = linked[name]
            assert finding
            who = "every scheme" if len(linked) == len(own) > 1 else ", ".join(linked)
            who, which = f": {who}" * (name != Opaque.name), f"{name} " * (len(linked) > 1)
            sentences.append(f"Linkable {phrase}{who} ({which}at least {top.lower:.3f}, by '{finding.adversary}').")
            said |= {name: each[0].lower for name, each in linked.items()}
        elif main and (clear := [case.scheme for case in own if case.verdict == "no link found"]):
            which = f" in {', '.join(clear)}" * any(case.too_few_keys for case in own)
            sentences.append(f"No link found{which} {phrase} by the adversaries tried; others may find one.")
        if missing := [case.scheme for case in own if not case.linkability]:
            sentences.append(f"Not measured {phrase}: {', '.join(missing)}.")
    return " ".join(sentences)


def worst_table(schemes: Sequence[SchemeAudit]) -> Table:
    rows = [[case.scheme, case.phrase, *_cells(case)] for each in schemes for case in worst_cases(each)]
    columns = ["Scheme", "Linking", "Verdict", "Estimate", "These adversaries' 95% interval", "Adversary"]
    return Table("Worst cases", [*columns, "Mated, non-mated pairs"], rows, 3)


def findings_table(scheme: SchemeAudit) -> Table:
    rows = [
        [
            found.adversary,
            found.knows,
            formatting.short_verdict(found.assessment.linkability),
            *formatting.assessment(found.assessment)[1:],
        ]
        for found in scheme.findings.each
    ]
    blanks = ["–"] * (len(formatting.ASSESSMENT_COLUMNS) - 1)
    rows += [[name, "–", NOT_MEASURED, *blanks] for name in not_measured(scheme)]
    return Table(scheme.name, ["Adversary", "Knows", *formatting.ASSESSMENT_COLUMNS], rows, 3)


def survivors(scheme: SchemeAudit) -> list[str]:
    """Says in words what survives a change of key, for the first situation in which a tuned attack can tell."""
    for situation, findings in scheme.findings.situations.items():
        if telling := _notable_findings(findings):
            when = f" {_SITUATIONS[situation]}" * (situation != "samples")
            return [
                f"What links {scheme.name}{when}: {each.survives} "
                f"('{each.adversary}', at least {each.assessment.linkability.lower:.3f})."
                for each in telling
            ]
    return []


def _notable_findings(findings: Findings) -> list[Finding]:
    """Returns the best discovery, and the best attack on a known flaw if that shows more.

    An attack on shifts also links templates that were never shifted, so its words count only where it does better
    than the discoveries and the plain comparisons.
    """

    def value(found: Finding) -> float:
        return found.assessment.linkability.value

    ranked = sorted(findings.each, key=value, reverse=True)
    ranked = [each for each in ranked if each.knows == "templates" and each.adversary != "joint"]
    for each in ranked:  # Many attacks can link by the lengths of fields, but only this one says so plainly.
        if each.adversary == "field-lengths" and each.survives and value(each) > value(ranked[0]) - _CLEARLY_MORE:
            return [each]
    discovered = [each for each in ranked if each.survives and each.family == "discovered"][:1]
    to_beat = max((value(each) for each in ranked if each.family in (None, "discovered")), default=0) + _CLEARLY_MORE
    return [each for each in ranked[:1] if each.survives and value(each) > to_beat] + discovered


def not_measured(scheme: SchemeAudit) -> dict[str, str]:
    """Returns each adversary that had nothing to try, with the reason."""
    untried = scheme.has_keys and not scheme.findings.tried("keys")
    found = {**scheme.findings.not_measured, **({"probing": _NO_KEYED_ATTACK} if untried else {})}
    if scheme.too_few_keys:  # That is a finding, whether or not this attack could try them all.
        found.pop("few-keys", None)
    scored = {each.adversary for each in scheme.findings.each}
    return found | {name: error for (name, _), error in scheme.findings.errors.items() if name not in scored}


def not_tried(schemes: Sequence[SchemeAudit], plan: Plan, *, leaked: bool) -> list[str]:
    found = list(NEVER_TRIED)
    if leaked:
        found.append("everything that needs the scheme's encoder or its keys")
    elif plan.keys != "database":
        found.append("one key for each database, with a few people known in both (--keys database)")
    if not leaked and plan.keys != "sample":
        found.append("one sample under two keys (--keys sample)")
    if not all("pooled" in each.findings.further for each in schemes):
        found.append("pooling, which needs more subjects with four or more templates")
    if not plan.known_attacks:
        found.append("the known families of flaws, which were turned off")
    if any(each.longest > LONGEST for each in schemes):
        found.append(f"the tuned attacks, past the first {LONGEST:,} values of a template")
    return found


def links_json(scheme: SchemeAudit) -> dict[str, object]:
    cases = worst_cases(scheme)
    return {
        **_pair_counts(scheme.findings),
        "worst": {case.knows: case.as_json() for case in cases if case.situation == "samples"},
        "situations": {
            case.situation: {
                **_pair_counts(findings),
                **case.as_json(),
                "results": [finding_json(each) for each in findings.each],
            }
            for case in cases
            if (findings := scheme.findings.further.get(case.situation))
        },
        "survives": survivors(scheme),
        "not_measured": not_measured(scheme),
    }


def finding_json(found: Finding) -> dict[str, object]:
    about = {"adversary": found.adversary, "knows": found.knows, "kind": found.family, "survives": found.survives}
    return {**about, **found.assessment.as_json()}


def _pair_counts(findings: Findings) -> dict[str, int]:
    mated = int((findings.pairs.first == findings.pairs.second).sum())
    return {"mated": mated, "non_mated": len(findings.pairs.first) - mated}


def _cells(case: Case) -> list[str]:
    if not (case.finding and (found := case.linkability)):
        return [NOT_MEASURED, *"––––"]
    if case.verdict != found.verdict:
        return [case.verdict, *"––––"]
    pairs = ", ".join(map(str, case.pairs))
    return [
        formatting.short_verdict(found),
        f"{found.value:.3f}",
        formatting.interval(found),
        case.finding.adversary,
        pairs,
    ]

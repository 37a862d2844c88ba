"""The report of `audit --protocol`: parties against secrets, with what is allowed beside what was measured."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.exchanges.questions import Secret
from veilmatch.evaluation.exchanges.recording import Kind
from veilmatch.evaluation.exchanges.run import Finding, ProtocolAudit
from veilmatch.evaluation.exchanges.views import SIZES, TIMES
from veilmatch.evaluation.reports import formatting
from veilmatch.evaluation.reports.document import Report, Section, Table

_SECRETS: dict[Secret, tuple[str, str]] = {
    "members": ("Links members", "link the visits of members"),
    "strangers": ("Links strangers", "link the visits of strangers"),
    "outcome": ("Outcome", "tell a match from a non-match"),
    "match score": ("Score of a match", "tell the score of a match"),
    "non-match score": ("Score of a non-match", "tell the score of a non-match"),
    "sample": ("Rebuilds samples", "rebuild samples"),
    "gallery": ("Rebuilds the gallery", "rebuild the gallery"),
}
_COLUMNS = [column for column, _ in _SECRETS.values()]
_NOT_TRIED = (
    "parties that cheat or collude",
    "guessing from many decisions, which only the limits on attempts slow",
    "the noise inside a ciphertext",
    "repacking, key rotation, bulk enrolment and aggregate groups",
    "subjects with several templates or with long names, whose messages are larger",
    "relations between two fields that neither shows alone",
)
_MOST_IN_THE_HEADLINE = 4


def protocol_report(audit: ProtocolAudit, data: Dataset, seed: int) -> Report:
    findings, members = audit.findings, audit.visitors.members
    schemes = {kind.scheme: [each for each in findings if each.kind.scheme == kind.scheme] for kind in audit.visits}
    overviews = [_overview(*each) for each in schemes.items()]
    excess = sorted((each for each in findings if each.excess), key=lambda each: -each.excess)
    beyond = [_clues("Beyond the threat model", excess)] if excess else []
    blind = "; ".join(map(str, audit.blind_spots))
    return Report(
        title="Protocol audit",
        subtitle=f"{formatting.data_line(data, seed)} {members} members and as many strangers made "
        f"{sum(made for made, _, _ in audit.visits.values()):,} visits to a real gateway, server and key holder.",
        headline=_headline(findings, excess),
        warnings=[
            *["Both services were set to reveal scores, which no deployment does by default."] * audit.reveal_scores,
            *[f"There were too few people, or too few matches, to audit these in full: {blind}."] * bool(blind),
        ],
        notes=[
            *_timing(findings),
            *[formatting.SYNTHETIC] * data.synthetic,
            *audit.notes,
            f"Not tried: {'; '.join(_NOT_TRIED)}.",
        ],
        summary=[*overviews, *beyond],
        hashes=data.hashes,
        figures={
            "data": data.describe(),
            "seed": seed,
            "reveal_scores": audit.reveal_scores,
            "members": members,
            "known_faces": len(audit.visitors.gallery) - members,
            "exchanges": [
                _kind_json(kind) | dict(zip(("visits", "answered", "accepted"), counts, strict=True))
                for kind, counts in audit.visits.items()
            ],
            "excess": list(map(_finding_json, excess)),
            "findings": list(map(_finding_json, findings)),
            "not_tried": _NOT_TRIED,
        },
        sections=lambda: _sections(audit, overviews, beyond),
    )


def failures(audit: ProtocolAudit, limit: float) -> list[str]:
    found = [
        f"{_sentence(each)}, by at least {each.excess:.3f}, above {limit:g}."
        for each in audit.findings
        if each.excess > limit
    ]
    return found + [f"'{kind}' was not audited in full; use more people." for kind in audit.blind_spots]


def _sentence(found: Finding) -> str:
    party = {SIZES: "network, from sizes,", TIMES: "network, from times,"}.get(found.party, found.party.lower())
    return f"the {party} can {_SECRETS[found.secret][1]} in '{found.kind}'"


def _headline(findings: Sequence[Finding], excess: Sequence[Finding]) -> str:
    if not excess:
        uppers = [each.linkability.upper for each in findings if each.linkability and not each.allowed]
        return (
            f"No party was found to learn more than the threat model allows, in {len(uppers):,} questions. On a scale "
            f"from 0 to 1, a leak of {statistics.median(uppers or [1]):.2f} could have been missed in a typical one, "
            f"and of {max(uppers, default=1):.2f} at the worst. More --subjects narrow that, and other adversaries "
            "may find more."
        )
    gravest = sorted(excess, key=lambda each: -list(_SECRETS).index(each.secret))
    distinct: dict[tuple[str, Secret], Finding] = {}
    for each in gravest:
        distinct.setdefault((each.party, each.secret), each)
    named = [_sentence(each) + _cosine(each, " (cosine {})") for each in distinct.values()]
    more = f"; and {len(named) - _MOST_IN_THE_HEADLINE} more" * (len(named) > _MOST_IN_THE_HEADLINE)
    return f"Beyond the threat model: {'; '.join(named[:_MOST_IN_THE_HEADLINE])}{more}."


def _timing(findings: Sequence[Finding]) -> list[str]:
    shown = [_sentence(each) for each in findings if each.party == TIMES and each.shown]
    return [f"The threat model leaves timing out of scope, and on this machine {'; '.join(shown)}."] * bool(shown)


def _cosine(found: Finding, form: str) -> str:
    cosine = None if isinstance(found.answer, str) or not found.shown else found.answer.cosine
    return "" if cosine is None else form.format(f"{cosine:.2f}")


def _overview(scheme: str, findings: Sequence[Finding]) -> Table:
    rows = []
    for party in dict.fromkeys(each.party for each in findings):
        cells = [[each for each in findings if (each.party, each.secret) == (party, secret)] for secret in _SECRETS]
        allowed = [_exchange_names([each for each in cell if each.allowed], cell, "no") for cell in cells]
        rows.append([party, "allowed", *(["out of scope"] * len(cells) if party == TIMES else allowed)])
        rows.append(["", "measured", *map(_measured, cells)])
    return Table(scheme, ["Party", "", *_COLUMNS], rows, 2 + len(_COLUMNS))


def _measured(cell: Sequence[Finding]) -> str:
    if cell and not any(each.linkability for each in cell):
        return "not measured"
    return "EXCESS: " * any(each.excess for each in cell) + _exchange_names(
        [each for each in cell if each.shown], cell, "none found"
    )


def _exchange_names(chosen: Sequence[Finding], cell: Sequence[Finding], otherwise: str) -> str:
    """Names some of a cell's exchanges as briefly as it can."""
    if not chosen:
        return otherwise if cell else "–"
    kinds, tried = {each.kind for each in chosen}, [each.kind for each in cell]
    if len(kinds) == len(tried) > 1:
        return "always"
    unsealed = {each for each in tried if not each.sealed}
    named = ["unsealed"] if len(tried) > len(unsealed) > 1 and unsealed <= kinds else []
    for query in dict.fromkeys(each.query for each in tried):
        own = {each for each in tried if each.query == query}
        if own <= kinds:
            named.append(query)
        elif left := own & kinds - (unsealed if "unsealed" in named else set()):
            named.append(f"{'sealed' if left.pop().sealed else 'unsealed'} {query}")
    return ", ".join(named)


def _detail(kind: Kind, counts: tuple[int, int, int], findings: Sequence[Finding]) -> Table:
    def cell(found: Finding | None) -> str:
        if not (found and found.linkability):
            return "not measured" if found else "–"
        verdict = "EXCESS" if found.excess else "out of scope" if found.party == TIMES else "allowed"
        if found.shown:
            return f"≥ {found.linkability.lower:.2f}, {verdict}{_cosine(found, '; cosine {}')}"
        return f"≤ {found.linkability.upper:.2f}"

    own = {(each.party, each.secret): each for each in findings if each.kind == kind}
    parties = dict.fromkeys(party for party, _ in own)
    rows = [[party, *(cell(own.get((party, secret))) for secret in _SECRETS)] for party in parties]
    title = f"{kind} ({counts[1]} of {counts[0]} visits answered{f', {counts[2]} matched' * (kind.query != 'enrol')})"
    return Table(title, ["Party", *_COLUMNS], rows, 1 + len(_COLUMNS))


def _clues(title: str, findings: Iterable[Finding]) -> Table:
    rows = []
    for each in findings:
        if each.linkability and not isinstance(each.answer, str):
            rates = (f"{rate.hits:,} of {rate.count:,}" for rate in each.answer.held_out.halves[0])
            about = [each.party, _SECRETS[each.secret][0], str(each.kind), each.answer.clue]
            rows.append([*about, f"{each.linkability.lower:.3f}", *rates, _cosine(each, "{}") or "–"])
    return Table(title, ["Party", "Secret", "Exchange", "By", "At least", "Right", "False", "Cosine"], rows, 4)


def _sections(audit: ProtocolAudit, overviews: list[Table], beyond: list[Table]) -> list[Section]:
    clues = (
        "'Right' is how often the adversary said yes where that was true, and 'false' how often where it was not, "
        "among the people whom it had not practised on."
    )
    known = len(audit.visitors.gallery) - audit.visitors.members
    allowed = _clues("What was found and is allowed", (each for each in audit.findings if each.shown and each.allowed))
    return [
        *(Section(each.title, clues, [each]) for each in beyond),
        Section(
            "Parties against secrets",
            "Each cell names the exchanges in which the threat model allows a party to learn a secret, and below that "
            "those in which it did. Members are enrolled and match, and strangers do not. To link is to tell that two "
            "visits are one person's, and to tell a score is to say whether it is above the median for its outcome. "
            f"To rebuild the gallery, the adversary knows {known} other faces "
            "in it. 'Unsealed' means that the device sent its embedding as it is. A dash means that the party is given "
            "no number for each template, so that there is nothing to rebuild the gallery from.",
            overviews,
        ),
        Section(
            "Each exchange",
            "Figures run from 0, where a party does no better than a guess, to 1, where it is certain. '≥' is the "
            "least that it learns, and '≤' the most that this adversary could have missed. The adversary chose its "
            "test on a third of the people, and was tried on the others. All the intervals of what is not allowed "
            "hold together at 95%.",
            [_detail(*each, audit.findings) for each in audit.visits.items()],
        ),
        Section(allowed.title, f"These show that the audit can find a leak. {clues}", [allowed]),
    ]


def _kind_json(kind: Kind) -> dict[str, object]:
    return {"scheme": kind.scheme, "exchange": kind.query, "sealed": kind.sealed}


def _finding_json(found: Finding) -> dict[str, object]:
    about = _kind_json(found.kind) | {"party": found.party, "secret": found.secret, "allowed": found.allowed}
    if isinstance(found.answer, str) or not found.linkability:
        return about | {"verdict": "not measured", "linkability": None, "why": found.answer}
    right, false = map(formatting.rate_json, found.answer.held_out.halves[0])
    return about | {
        "verdict": "found" if found.shown else "none found",
        "linkability": asdict(found.linkability),
        "by": found.answer.clue,
        "right": right,
        "false": false,
        "cosine": found.answer.cosine,
    }

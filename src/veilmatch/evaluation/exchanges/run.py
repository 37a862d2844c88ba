"""The whole of `audit --protocol`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.exchanges import questions, threat_model
from veilmatch.evaluation.exchanges.questions import Answer, Secret
from veilmatch.evaluation.exchanges.recording import Kind, Query, Recording, Visitors, record
from veilmatch.evaluation.measures.leakage import Linkability
from veilmatch.evaluation.parallel import one_thread
from veilmatch.evaluation.simulation.devices import check_gateway_is_installed
from veilmatch.shared import schemes
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.progress import Progress, silent

DEFAULT_SCHEMES = ("he", "biohash")
USUAL_SUBJECTS = (120, 120)


@dataclass(frozen=True, eq=False)
class Finding:
    kind: Kind
    party: str
    secret: Secret
    answer: Answer | str
    """What the party learned, or the reason why nothing was measured."""
    linkability: Linkability | None

    @property
    def allowed(self) -> bool:
        return threat_model.allows(self.party, self.kind, self.secret)

    @property
    def shown(self) -> bool:
        return bool(self.linkability and self.linkability.linkable)

    @property
    def excess(self) -> float:
        """Returns the lower bound on what the party learns beyond the threat model."""
        return self.linkability.lower if self.linkability and not self.allowed else 0


@dataclass(frozen=True, eq=False)
class ProtocolAudit:
    findings: list[Finding]
    visitors: Visitors
    visits: dict[Kind, tuple[int, int, int]]
    """How many visits of each kind were made, answered and accepted."""
    reveal_scores: bool
    notes: list[str]

    @property
    def blind_spots(self) -> list[Kind]:
        """Returns the exchanges in which a control was missed, or a secret that is not allowed went unmeasured."""
        missed = (
            each.kind
            for each in self.findings
            if (threat_model.must_show(each.party, each.kind, each.secret) and not each.shown)
            or not (each.allowed or each.linkability)
        )
        return list(dict.fromkeys(missed))


def audit_protocol(
    data: Dataset,
    names: Sequence[str] = (),
    queries: Sequence[str] = (),
    fmr: float = 0.001,
    seed: int = 0,
    progress: Progress = silent,
    *,
    reveal_scores: bool = False,
) -> ProtocolAudit:
    check_gateway_is_installed()
    for query in sorted(set(queries) - set(get_args(Query))):
        raise InvalidInputError(f"there is no exchange {query!r}; choose from {', '.join(get_args(Query))}")
    chosen = [schemes.named(name)(data.cohort.dimension) for name in dict.fromkeys(names or DEFAULT_SCHEMES)]
    (fmr, notes), visitors = data.supported_fmr(fmr), Visitors.of(data)
    answers: dict[tuple[Kind, str, Secret], Answer | str] = {}
    visits, wanted = {}, [each for each in get_args(Query) if each in queries or not queries]
    with one_thread():
        for each in record(data, visitors, chosen, wanted, fmr, seed, notes, progress, reveal_scores=reveal_scores):
            answers |= ask_all(each, visitors)
            visits[each.kind] = len(each.answered), int(each.answered.sum()), int(each.accepted.sum())
    if not visits:
        raise InvalidInputError(" ".join(["nothing is left to audit.", *notes]))
    return ProtocolAudit(judge(answers), visitors, visits, reveal_scores, notes)


def ask_all(recording: Recording, visitors: Visitors) -> dict[tuple[Kind, str, Secret], Answer | str]:
    return {
        (recording.kind, party, secret): answer
        for party in recording.views
        for secret, answer in questions.ask(recording, party, visitors).items()
    }


def judge(answers: dict[tuple[Kind, str, Secret], Answer | str]) -> list[Finding]:
    """Turns answers into findings. All that could raise an alarm share one chance in 40 of a false one."""
    tests = max(sum(not threat_model.allows(party, kind, secret) for kind, party, secret in answers), 1)
    return [
        Finding(*about, each, None if isinstance(each, str) else each.held_out.linkability(tests))
        for about, each in answers.items()
    ]

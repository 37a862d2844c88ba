"""Signing an outcome, by whichever service sees it: the key holder, or for a hashed probe the server."""

import math
import time
from dataclasses import dataclass

from veilmatch.service.rate_limits import Guard
from veilmatch.shared.access import Credential
from veilmatch.shared.ranking import Ranking
from veilmatch.shared.signing import Signer
from veilmatch.v1 import common_pb2


@dataclass(frozen=True)
class Decider:
    signer: Signer
    failures: Guard
    reveal_scores: bool

    def verification(
        self, claim: common_pb2.Claim, caller: Credential, score: float, threshold: float
    ) -> common_pb2.Signed:
        return self._sign(
            common_pb2.Decision(claim=claim, accepted=score >= threshold, score=self._shown(score)), caller
        )

    def search(self, claim: common_pb2.Claim, caller: Credential, ranking: Ranking) -> common_pb2.Signed:
        decision = common_pb2.Decision(claim=claim, accepted=bool(ranking.best))
        for pseudonym, score in ranking.best:
            decision.candidates.add(pseudonym=pseudonym, score=self._shown(score))
        return self._sign(decision, caller)

    def _shown(self, score: float) -> float | None:
        return score if self.reveal_scores and math.isfinite(score) else None

    def _sign(self, decision: common_pb2.Decision, caller: Credential) -> common_pb2.Signed:
        self.failures.spend(decision.claim, caller.name, count=not decision.accepted)
        decision.issued_at = int(time.time())
        return self.signer.sign(decision)
